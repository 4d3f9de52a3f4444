"""The result of a solve, under the user's names."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from karush.backends.operators import to_dense
from karush.backends.run import Step
from karush.compiler.certificate import Certificate
from karush.compiler.room import CarefulEvaluator
from karush.dsl.problem import Constraint, Problem
from karush.dsl.syntax import canonical_name
from karush.errors import KarushError
from karush.extras import require
from karush.function import Array
from karush.labels import Axes, column_labels, size_labels

if TYPE_CHECKING:
    from karush.model import Model

WITHOUT_SOLUTION = ("infeasible", "unbounded", "unattained")


class Named(dict[str, Any]):
    """Arrays by name, where a Greek letter is the same name as its spelling."""

    def __missing__(self, name: str) -> Any:
        if isinstance(name, str) and canonical_name(name) in self:
            return self[canonical_name(name)]
        raise KeyError(f"{name!r} is not one of {', '.join(self) or 'the names: there are none'}")


@dataclass(eq=False, repr=False)
class Solution:
    """`status` is optimal, infeasible, unbounded, unattained, local or unfinished.

    When the model is infeasible, `duals` holds the ray that proves it. When it is unbounded or unattained, `variables`
    is a feasible point and `direction` the ray along which the objective keeps improving.
    """

    status: str
    value: float
    variables: Named
    duals: Named
    certificate: Certificate
    backend: str
    history: list[Step]
    message: str
    seconds: float
    model: Model
    problem: Problem
    data: dict[str, Any]  # parameters and sizes, as they were solved with
    axes: Axes = field(default_factory=dict)
    direction: Named | None = None
    slopes: list[Array] = field(default_factory=list)  # the duals of the objective's terms, for a warm start

    @property
    def iterations(self) -> int:
        return len(self.history)

    @cached_property
    def _evaluate(self) -> CarefulEvaluator:
        return CarefulEvaluator(self.data | self.variables)

    def __getitem__(self, name: str) -> Any:
        """A variable or a `let`."""
        found = Named(dict(self.problem.lets) | self.variables)[name]
        return found if canonical_name(name) in self.variables else self._evaluate(found)

    @cached_property
    def labels(self) -> dict[str, list[str]]:
        """Column names, for the variables that have them."""
        return column_labels(self.problem, self.axes)

    def labelled(self, name: str) -> Any:
        """A variable, `let` or multiplier as a pandas Series or DataFrame, with the data's row and column labels."""
        pandas, problem = require("pandas", "pandas"), self.problem
        shapes = {c.label: c.reported_shape or c.shape for c in problem.all_constraints}
        shapes |= {label: node.shape for label, node in problem.lets}
        shapes |= {declared.symbol.label: declared.symbol.shape for declared in problem.variables}
        shape, name = Named(shapes)[name], canonical_name(name)
        values = to_dense(self[name]) if name in self.variables or name in dict(problem.lets) else self.duals[name]
        if len(shape) > 2:
            raise KarushError(f"{name} has {len(shape)} axes, and a table has two.", hint=f"Use duals[{name!r}].")
        labels = [size_labels(problem, self.axes).get(dim) for dim in shape]
        if len(shape) == 2:
            return pandas.DataFrame(values, *labels, copy=True)
        return pandas.Series(values, *labels, name=name, copy=True) if shape else float(values)

    @cached_property
    def active(self) -> Named:
        """For each constraint, which rows hold with equality, to the square root of the tolerance."""
        with np.errstate(all="ignore"):
            return Named({constraint.label: self._tight(constraint) for constraint in self.problem.all_constraints})

    def _tight(self, constraint: Constraint) -> Array:
        below, above = (np.asarray(to_dense(self._evaluate(side))) for side in constraint.sides)
        shape = np.shape(self.duals[constraint.label])
        if constraint.comparison == "=":
            return np.full(shape, True)
        names = constraint.lhs.variables | constraint.rhs.variables
        sizes = [np.abs(side[np.isfinite(side)]).max(initial=0.0) for side in (below, above)]
        # Against a side of zero, the size of the other side says nothing when all of its rows are tight.
        size = max(sizes) if min(sizes) else max([*sizes, *(np.abs(self.variables[name]).max() for name in names)])
        slack = above - below
        if constraint.comparison in ("<<", ">>") and slack.ndim == 2:
            slack = np.full(shape, np.linalg.eigvalsh(slack)[0])
        return np.reshape(slack <= np.sqrt(self.certificate.tol) * 1e-1 * size, shape)

    def report(self, path: str | Path | None = None) -> str:
        """One self-contained HTML page on the model and this solution, also written to `path` if that is given."""
        from karush.files import write_atomically
        from karush.report import report_html

        page = report_html(self)
        if path is not None:
            write_atomically(path, page)
        return page

    def _repr_html_(self) -> str:
        from karush.report.results import notebook_html

        return notebook_html(self)

    def __str__(self) -> str:
        from karush.terminal import solution_text

        return solution_text(self)

    __repr__ = __str__
