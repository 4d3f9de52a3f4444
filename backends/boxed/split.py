"""A Program's objective, sorted into the parts that couple variables and the part that does not.

The separable part of variable j is

    ridge x^2 / 2 + linear x + max(low (x - centre), high (x - centre)),   lower <= x <= upper,

and a group of variables may add radius ||x_group||. Its numbers are the rows of one table, for compiled loops to read.
"""

from __future__ import annotations

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import scipy.sparse

from karush.backends.boxed import count
from karush.backends.operators import Diagonal, Operator, Scaled
from karush.backends.program import Affine, Program, Quadratic, Term
from karush.backends.smooth import is_square
from karush.function import Array

LOWER, UPPER, CENTRE, LOW, HIGH, RIDGE, LINEAR, RADIUS = range(8)


class Selection(NamedTuple):
    """Row rows[k] of a matrix is scale[k] times x[variables[k]], no variable comes twice, and other rows are zero."""

    rows: Array | slice
    variables: Array | slice
    scale: Array


def peel(operator: Operator) -> tuple[float | Array, Operator, float | Array]:
    """The operator as diag(left) core diag(right)."""
    if not isinstance(operator, Scaled):
        return 1.0, operator, 1.0
    left, core, right = peel(operator.inner)
    return operator.left * left, core, right * operator.right


def diagonal_of(operator: Operator) -> Array | None:
    if isinstance(operator, Diagonal):
        return operator.values.copy()
    left, core, right = peel(operator)
    return left * right * core.values if isinstance(core, Diagonal) else None


def selection_of(argument: Affine) -> Selection | None:
    matrix = argument.matrix
    if len(matrix.parts) == 1 and (scale := diagonal_of(matrix.parts[0][1])) is not None and count(scale) == len(scale):
        return Selection(slice(None), matrix.parts[0][0], scale)
    if matrix.entries > argument.rows * max(1, len(matrix.parts)):
        return None
    cells = scipy.sparse.coo_array(matrix.sparse())
    cells.eliminate_zeros()
    if not len(np.unique(cells.row)) == len(np.unique(cells.col)) == cells.nnz:
        return None
    return Selection(cells.row, cells.col, cells.data)


def _as_quadratic(term: Term) -> Quadratic | None:
    piecewise = term.function.piecewise
    if piecewise is None or term.width != 1 or not is_square(term):
        return None
    return Quadratic(Diagonal(term.weight / piecewise.softness), term.argument)


class Split:
    """Build it with `split_of`. It ignores the Program's constraints."""

    def __init__(self, program: Program) -> None:
        self.table = np.zeros((8, program.size))
        self.table[LOWER], self.table[UPPER], self.table[LINEAR] = program.lower, program.upper, program.linear
        self.group = np.full(program.size, -1)
        self.groups, self.constant, self.is_bounded = 0, program.constant, program.is_bounded
        self.kinks: list[tuple[Term, Selection]] = []
        self.norms: list[tuple[Term, Selection]] = []
        self.ridges: list[Term | Quadratic] = []
        self.quadratics: list[Quadratic] = []  # with the terms that are squares
        self.smooth: list[Term] = []
        self.rough: list[Term] = []
        for quadratic in program.quadratics:
            self._add_quadratic(quadratic, quadratic)
        # Norms come last, since the kinks decide whether they can be taken.
        for term in sorted(program.terms, key=lambda term: term.function.is_euclidean_norm and term.width > 1):
            if (square := _as_quadratic(term)) is not None:
                self._add_quadratic(square, term)
            elif term.function.smooth:
                self.smooth.append(term)
            elif not self._add_penalty(term):
                self.rough.append(term)

    def _add_quadratic(self, quadratic: Quadratic, source: Term | Quadratic) -> None:
        weights = diagonal_of(quadratic.form)
        selection = None if weights is None else selection_of(quadratic.argument)
        if weights is None or selection is None:
            self.quadratics.append(quadratic)
            return
        rows, variables, scale = selection
        offset, force = quadratic.argument.offset, weights[rows] * scale
        self.table[RIDGE, variables] += force * scale
        self.table[LINEAR, variables] += force * offset[rows]
        self.constant += float(weights @ offset**2) / 2
        self.ridges.append(source)

    def _add_penalty(self, term: Term) -> bool:
        selection = selection_of(term.argument)
        if selection is None:
            return False
        if term.width == 1:
            return self._add_kink(term, selection)
        return term.function.is_euclidean_norm and self._add_norm(term, selection)

    def _add_kink(self, term: Term, selection: Selection) -> bool:
        if (slopes := _slope_range(term, selection)) is None:
            return False
        table, (rows, variables, scale) = self.table, selection
        centre = 0.0 - term.argument.offset[rows] / scale
        if self.kinks:
            has_kink = table[LOW, variables] < table[HIGH, variables]
            if (has_kink & (table[CENTRE, variables] != centre)).any():
                return False
        table[CENTRE, variables] = centre
        table[LOW, variables] += slopes[0]
        table[HIGH, variables] += slopes[1]
        if len(scale) < term.groups:
            values = term.weight * term.function.value(term.argument.offset[:, None])
            self.constant += float(np.delete(values, rows).sum())
        self.kinks.append((term, selection))
        return True

    def _add_norm(self, term: Term, selection: Selection) -> bool:
        rows, variables, scale = selection
        owner = np.arange(term.argument.rows)[rows] // term.width
        radius, own = term.weight[owner] * np.abs(scale), self.table[:, variables]
        common = np.zeros(term.groups)
        common[owner] = radius
        # Shrinking a group after the entrywise step is the exact prox only if the entrywise part is a cone.
        is_conic = not own[CENTRE].any() and np.isin(own[LOWER], (0, -np.inf)).all()
        is_conic = is_conic and np.isin(own[UPPER], (0, np.inf)).all()
        if not is_conic or term.argument.offset.any() or own[RADIUS].any() or (common[owner] != radius).any():
            return False
        self.table[RADIUS, variables], self.group[variables] = radius, self.groups + owner
        self.groups += term.groups
        self.norms.append((term, selection))
        return True

    def slopes(self, x: Array, gradient: Array) -> dict[Term, Array]:
        """Slopes of the kinks and norms that cancel as much as they can of `gradient`, that of all else at x."""
        table, found = self.table, {}
        wanted = -gradient
        if self.norms:
            length = group_norms(x, self.group)
            pull = table[RADIUS] * x / np.where(length > 0, length, np.inf)
            wanted -= pull
        low, high = table[LOW], table[HIGH]
        taken = np.minimum(np.maximum(wanted, low), high)
        if self.kinks and self.is_bounded:
            # Where a bound takes up the rest, the kink keeps its own slope.
            is_held = ((x == table[LOWER]) | (x == table[UPPER])) & (x != table[CENTRE])
            taken = np.where(is_held, np.where(x > table[CENTRE], high, low), taken)
        for term, selection in self.kinks:
            slopes, (_, variables, scale) = _slope_range(term, selection), selection
            assert slopes is not None
            width = high[variables] - low[variables]
            share = (taken[variables] - low[variables]) / np.where(width > 0, width, 1.0)
            found[term] = _by_rows(term, selection, (slopes[0] + share * (slopes[1] - slopes[0])) / scale)
        if self.norms:
            rest = wanted - taken
            rest[np.where(rest > 0, x == table[UPPER], x == table[LOWER])] = 0.0
            pull = np.where(length > 0, pull, rest)
            for term, selection in self.norms:
                found[term] = _by_rows(term, selection, pull[selection.variables] / selection.scale)
        return found


def _slope_range(term: Term, selection: Selection) -> tuple[Array, Array] | None:
    """The slopes of an entrywise term in its variables, to the left and to the right of its one kink."""
    piecewise = term.function.piecewise or ((-1.0, 1.0, 0.0) if term.function.is_euclidean_norm else None)
    if piecewise is None or piecewise[2]:
        return None
    rows, _, scale = selection
    first, second = (term.weight * piecewise[0])[rows] * scale, (term.weight * piecewise[1])[rows] * scale
    return np.minimum(first, second), np.maximum(first, second)


def _by_rows(term: Term, selection: Selection, slopes: Array) -> Array:
    if len(slopes) == term.argument.rows:
        result = np.empty(len(slopes))
    else:
        result = (term.weight[:, None] * term.function.gradient(term.argument.offset.reshape(term.groups, -1))).ravel()
    result[selection.rows] = slopes
    return result.reshape(term.groups, -1)


def group_norms(x: Array, group: Array) -> Array:
    """For each variable, the length of its group's part of x. Those in no group count as one more group."""
    return np.sqrt(np.bincount(group + 1, x * x))[group + 1]


_known: WeakKeyDictionary[Program, Split] = WeakKeyDictionary()


def split_of(program: Program) -> Split:
    """Remembered, since the router asks several back ends about one Program."""
    if (split := _known.get(program)) is None:
        split = _known[program] = Split(program)
    return split
