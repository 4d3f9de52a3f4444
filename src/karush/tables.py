"""What is shown of a solution, as tables of text. The terminal and HTML each set them in their own way."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from karush.dsl.printing import to_text
from karush.labels import entry_axes
from karush.solution import WITHOUT_SOLUTION, Solution

ROWS_SHOWN = 20
COLUMNS_SHOWN = 7
VALUES_IN_A_LINE = 5
GAP = "\N{HORIZONTAL ELLIPSIS}"


class Marked(NamedTuple):
    text: str
    role: Literal["code", "aside", "yes", "no"]


Cell: TypeAlias = str | Marked


class Table(NamedTuple):
    headings: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    holds_numbers: bool = True  # in every column but the first


def effort(solution: Solution) -> str:
    count = solution.iterations
    return f"{solution.backend} ({count:,} iteration{'s' * (count != 1)}, {solution.seconds:.3f} s)"


def arrays(solution: Solution, values: dict[str, Any], heading: str = "value") -> Iterator[Table]:
    """One table for the scalars, and one for each other variable."""
    if scalars := [(name, number(value)) for name, value in values.items() if not np.ndim(value)]:
        yield Table(("variable", heading), scalars)
    for name, value in values.items():
        if np.ndim(value):
            yield array(solution, name, value, heading)


def array(solution: Solution, name: str, values: np.ndarray, heading: str) -> Table:
    axes = entry_axes(solution.problem, solution.axes, name, values.shape)
    if values.ndim == 1:
        return Table((sized(name, values), heading), list(_entries(values, axes[0])))
    columns = abridge(values.shape[1], COLUMNS_SHOWN)
    rows = [
        [
            GAP if i is None else str(axes[0][i]),
            *(GAP if i is None or j is None else number(values[i, j]) for j in columns),
        ]
        for i in abridge(len(values), ROWS_SHOWN)
    ]
    return Table((sized(name, values), *(GAP if j is None else str(axes[1][j]) for j in columns)), rows)


def _entries(values: np.ndarray, labels: Sequence[Any]) -> Iterator[tuple[Cell, Cell]]:
    """Of a long vector, the largest that are not zero."""
    shown = np.sort(np.argsort(-abs(values), kind="stable")[:ROWS_SHOWN])
    shown = shown if len(values) <= ROWS_SHOWN else shown[values[shown] != 0]
    yield from ((str(labels[i]), number(values[i])) for i in shown)
    if rest := len(values) - len(shown):
        is_zero = np.count_nonzero(values) == len(shown)
        yield Marked(f"the other {rest:,}" if len(shown) else "all", "aside"), "0" if is_zero else "no larger in size"


def constraints(solution: Solution) -> Table:
    """The multipliers or, if the model is infeasible, the weights that prove it. It may have no rows."""
    problem = solution.problem
    written = {c.label: Marked(to_text(replace(c, label=""), problem.lets), "code") for c in problem.all_constraints}
    duals = {} if solution.status in ("unbounded", "unattained") else solution.duals
    if solution.status == "infeasible":
        weights = [(written[name], sized(name, m), in_a_line(m)) for name, m in duals.items() if np.any(m)]
        return Table(("constraint", "multiplier", "weight"), weights, holds_numbers=False)
    rows = [
        (written[name], _count(solution.active[name]), sized(name, m), in_a_line(_without_dust(solution, name)))
        for name, m in duals.items()
    ]
    return Table(("constraint", "active", "multiplier", "value"), rows, holds_numbers=False)


def _without_dust(solution: Solution, name: str) -> np.ndarray:
    """An interior-point method leaves 1e-10 where an inactive row's multiplier is 0."""
    multiplier = np.asarray(solution.duals[name])
    largest = max(np.abs(each).max(initial=0) for each in solution.duals.values())
    is_dust = ~solution.active[name] & (abs(multiplier) <= solution.certificate.tol * largest)
    return np.where(is_dust, 0, multiplier)


def _count(active: np.ndarray) -> str:
    return ("yes" if active.all() else "no") if active.size == 1 else f"{active.sum():,} of {active.size:,}"


def certificate(solution: Solution) -> Table:
    """It has no rows if there is no solution to measure."""
    primal, dual, gap, tol = solution.certificate
    measures = {"primal residual": primal, "dual residual": dual, "gap": gap}
    rows = [(name, f"{measure:.1e}", verdict(abs(measure) <= tol)) for name, measure in measures.items()]
    return Table(("certificate", "relative", f"within {tol:g}"), [] if solution.status in WITHOUT_SOLUTION else rows)


def verdict(holds: bool) -> Marked:
    return Marked("yes", "yes") if holds else Marked("no", "no")


def in_a_line(values: Any, limit: int = VALUES_IN_A_LINE) -> str:
    flat = np.ravel(values)
    if len(flat) > limit:
        return f"from {number(flat.min())} to {number(flat.max())}"
    return ", ".join(map(number, flat))


def abridge(size: int, limit: int) -> list[int | None]:
    """The positions to show; None stands for those left out."""
    return list(range(size)) if size <= limit else [*range(limit - 2), None, size - 1]


def sized(name: str, values: Any) -> str:
    return f"{name}{list(np.shape(values))}" if np.ndim(values) else name


def number(value: float) -> str:
    return f"{value + 0.0:.6g}"  # adding zero turns -0 into 0
