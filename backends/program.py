"""The Program: a model with its data, as arrays, operators and functions of one flat vector x.

    minimise    linear . x + constant + sum of z' M z / 2 (quadratics) + sum of weight . f(Z) (terms)
    subject to  lower <= x <= upper,  and for each constraint  g(x) = 0,  g(x) <= 0  or  g(x) << 0

with z and Z affine in x. The Lagrangian adds multiplier . g(x), so an inequality's multiplier is never negative.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from karush.backends.operators import Blocks, Operator
from karush.function import Array, Function


@dataclass(frozen=True, eq=False)
class Affine:
    """matrix x + offset. Each part of the matrix covers exactly one of the Program's `blocks`."""

    matrix: Blocks
    offset: Array

    def __call__(self, x: Array) -> Array:
        return self.matrix @ x + self.offset

    @property
    def rows(self) -> int:
        return len(self.offset)


@dataclass(frozen=True, eq=False)
class Term:
    """weight[g] f(Z[g]) for each group g, where Z is the argument cut into rows. Every weight is positive."""

    function: Function
    argument: Affine
    weight: Array

    @property
    def groups(self) -> int:
        return len(self.weight)

    @property
    def width(self) -> int:
        return self.argument.rows // len(self.weight)

    def at(self, x: Array) -> Array:
        return self.argument(x).reshape(self.groups, -1)


@dataclass(frozen=True, eq=False)
class Quadratic:
    """z' form z / 2 at z = argument(x); the form is symmetric and positive semidefinite."""

    form: Operator
    argument: Affine


@dataclass(frozen=True, eq=False)
class Constraint:
    """g(x) = affine(x) + the terms. Only an inequality has terms; each row sums an equal run of a term's groups.

    For "semidefinite", g(x) is a symmetric matrix by rows, and -g(x) must be positive semidefinite.
    """

    kind: Literal["equality", "inequality", "semidefinite"]
    affine: Affine
    terms: tuple[Term, ...] = ()
    label: str = ""
    # Set where the constraint only says that these entries of x, which stand in for a nested function, lie above it.
    epigraph: slice | None = None

    @property
    def rows(self) -> int:
        return self.affine.rows

    def __call__(self, x: Array) -> Array:
        total = self.affine(x)
        for term in self.terms:
            total += (term.weight * term.function.value(term.at(x))).reshape(self.rows, -1).sum(axis=1)
        return total


@dataclass(frozen=True, eq=False)
class Program:
    blocks: tuple[slice, ...]  # the variables, end to end; a matrix is stored by rows
    linear: Array
    constant: float
    lower: Array
    upper: Array
    quadratics: tuple[Quadratic, ...] = ()
    terms: tuple[Term, ...] = ()
    constraints: tuple[Constraint, ...] = ()

    @property
    def size(self) -> int:
        return len(self.linear)

    @property
    def all_terms(self) -> list[Term]:
        """Those of the objective, then those of the constraints."""
        terms = list(self.terms)
        for constraint in self.constraints:
            terms += constraint.terms
        return terms

    @property
    def affines(self) -> list[Affine]:
        """Every affine map: the arguments of all terms and quadratics, then those of the constraints."""
        arguments = [term.argument for term in self.all_terms] + [quadratic.argument for quadratic in self.quadratics]
        return arguments + [constraint.affine for constraint in self.constraints]

    @property
    def is_bounded(self) -> bool:
        """Whether any entry of x has a finite bound."""
        return bool(np.count_nonzero(np.isfinite(self.lower)) or np.count_nonzero(np.isfinite(self.upper)))

    def objective(self, x: Array) -> float:
        total = self.linear @ x + self.constant
        for quadratic in self.quadratics:
            z = quadratic.argument(x)
            total += z @ (quadratic.form @ z) / 2
        return float(total + sum(term.weight @ term.function.value(term.at(x)) for term in self.terms))


@dataclass(frozen=True, eq=False)
class Candidate:
    """A point with the dual values that would prove it optimal. Bounds need none: they take up what is left.

    A term's slope, of shape (groups, width), is the dual vector of its argument: at the optimum, the gradient times the
    weight and, in a constraint, times the row's multiplier. The certificate measures its Fenchel-Young gap, so any
    slope will do that balances stationarity. A term that has none here is given its gradient.
    """

    x: Array
    multipliers: dict[Constraint, Array] = field(default_factory=dict)  # shape (rows,); zero where left out
    slopes: dict[Term, Array] = field(default_factory=dict)
    doubt: float = 0.0  # the back end's own estimate of the relative gap, which the certificate's is never below
