"""The complementary pairs s z = 0 of a Program, and how each kind is eliminated from the Newton equations.

All slacks s lie end to end in one array, and their multipliers z in another. Newton's equation for a pair is
z ds + s dz = z shift, where the *shift* is the change in s that would give the product wanted.
"""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np
import scipy.sparse

from karush.backends.linalg.curvature import Curvature
from karush.backends.operators import Blocks, Matrix, Operator, Scaled, Total
from karush.backends.program import Constraint, Program, Term
from karush.function import Array


def by_row(values: Array, rows: int) -> Array:
    """Sums over the run of entries that belongs to each row of a constraint."""
    return values if len(values) == rows else values.reshape(rows, -1).sum(axis=1)


def by_entry(values: Array, entries: int) -> Array:
    return values if len(values) == entries else np.repeat(values, entries // len(values))


class Bounds:
    """sign (x[index] - limit) + s = 0."""

    def __init__(self, program: Program) -> None:
        lower, upper = np.flatnonzero(program.lower > -np.inf), np.flatnonzero(program.upper < np.inf)
        self.index, self.size = np.concatenate([lower, upper]), program.size
        self.sign = np.repeat([-1.0, 1.0], [len(lower), len(upper)])
        self.limit = np.concatenate([program.lower[lower], program.upper[upper]])
        self.place = slice(0, len(self.index))

    def values(self, x: Array) -> Array:
        return self.sign * (x[self.index] - self.limit)

    def total(self, values: Array) -> Array:
        return np.bincount(self.index, values, self.size) if len(values) else np.zeros(self.size)


class Edge:
    """Keeps a smooth term's argument above the edge of its domain, as if that were a bound: s = argument - edge.

    Without it a term such as the entropy, which is finite on its edge, would block the early steps.
    """

    def __init__(self, position: int, edge: Array, start: int) -> None:
        self.position, self.edge, self.place = position, edge, slice(start, start + len(edge))
        self.slope: Array | None = None  # the term's, as the last Newton step predicted it


def edge_of(term: Term) -> Array | None:
    if term.width > 1 or not term.function.has_domain:
        return None
    far = -np.finfo(float).max
    edge = term.function.clip(np.full((term.groups, 1), far))[:, 0]
    return edge if (edge > far).all() else None


class Kink:
    """A piecewise term, with its argument split as  softness u + p - n  and its slope u held between two limits.

    The slacks are p and n, and their multipliers are the distances from u to the upper and the lower limit. In a
    constraint both limits are proportional to the row's multiplier, and the term adds  upper p - lower n  to the row.
    """

    def __init__(self, term: Term, start: int, rows: slice | None = None) -> None:
        piecewise, count = term.function.piecewise, term.groups
        assert piecewise is not None
        self.term, self.matrix, self.rows = term, term.argument.matrix, rows
        self.lower, self.upper = term.weight * piecewise.lower, term.weight * piecewise.upper
        self.width = self.upper - self.lower
        self.softness = piecewise.softness / term.weight if piecewise.softness else None
        self.above, self.below = slice(start, start + count), slice(start + count, start + 2 * count)
        self.argument: Array = term.argument.offset  # at the current x
        self.moves: list[Array] = []  # of the argument, along the last two Newton directions

    def slope(self, z: Array) -> Array:
        floor = self.lower if self.rows is None else self.lower * by_entry(z[self.rows], len(self.lower))
        return floor + z[self.below]

    def value(self, s: Array, z: Array) -> Array:
        value = self.upper * s[self.above] - self.lower * s[self.below]
        return value if self.softness is None else value + self.softness * self.slope(z) ** 2 / 2

    def linearise(self, s: Array, slope: Array, ratio: Array) -> Curvature:
        """`ratio` is s / z."""
        self.residual = self.argument - s[self.above] + s[self.below]
        compliance = ratio[self.above] + ratio[self.below]
        if self.softness is not None:
            self.residual -= self.softness * slope
            compliance += self.softness
        self.stiffness = 1 / compliance
        if self.rows is not None:
            # How a rise in the row's multiplier is shared between the two distances.
            self.to_lower = self.width * ratio[self.above] * self.stiffness
            self.to_upper = self.width * ratio[self.below] * self.stiffness
            self.gradient = self.lower + self.to_lower
            self.yielding = self.to_lower * self.width * ratio[self.below]
        return Curvature(self.matrix, self.stiffness)

    def excess(self, shift: Array) -> Array:
        return self.residual - shift[self.above] + shift[self.below]

    def row_change(self, shift: Array) -> Array:
        """What the term adds to its row if neither x nor the multiplier moves."""
        return self.gradient * self.excess(shift) + self.upper * shift[self.above] - self.lower * shift[self.below]

    def recover(self, dual: Array, dz: Array) -> None:
        dz[self.above], dz[self.below] = -dual, dual
        if self.rows is not None:
            rise = by_entry(dz[self.rows], len(dual))
            dz[self.above] += self.to_upper * rise
            dz[self.below] += self.to_lower * rise


def jacobian(constraint: Constraint, gradients: list[tuple[Blocks, Array]]) -> Blocks:
    """The derivative of a constraint's rows, from each term's matrix and its gradient in its own argument."""
    if not gradients:
        return constraint.affine.matrix
    found = {place.start: (place, [part]) for place, part in constraint.affine.matrix.parts}
    for matrix, gradient in gradients:
        for place, part in matrix.parts:
            found.setdefault(place.start, (place, []))[1].append(_summed_rows(gradient, part, constraint.rows))
    parts = [(place, _total(summands)) for _, (place, summands) in sorted(found.items())]
    return Blocks(constraint.affine.matrix.shape, parts)


def _summed_rows(gradient: Array, part: Operator, rows: int) -> Operator:
    if rows == 1:
        return Matrix((part.T @ gradient)[None, :])
    if rows == len(gradient):
        return Scaled(gradient, part)
    starts = np.arange(0, len(gradient) + 1, len(gradient) // rows)
    sums: Any = scipy.sparse.csr_array((gradient, np.arange(len(gradient)), starts), (rows, len(gradient)))
    return Matrix(sums @ part.explicit())


def _total(summands: list[Operator]) -> Operator:
    return reduce(lambda first, second: Matrix(Total([first, second]).explicit()), summands)
