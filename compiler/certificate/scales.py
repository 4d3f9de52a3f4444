"""The sizes against which residuals are measured. None of them is 1, so a change of units changes no verdict.

A residual is compared with the sum of the sizes of its own terms. Where those all tend to zero (a row whose variables
vanish, a column whose multipliers do) it is compared with a small share of the typical term, once rows and columns are
equilibrated. Sizes stop growing with the point once it is far beyond anything in the data, since an iterate that has
run away would excuse every residual.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from karush.backends.operators import Blocks, Matrix, Operator, Product, Scaled
from karush.backends.program import Affine, Constraint, Program, Term
from karush.compiler.certificate.point import Point, as_symmetric, excess
from karush.function import Array, Function

# The share of the typical term that a row or column may lean on: less if it has a constant to give it a scale.
SHARE_WITHOUT_CONSTANT = 1e-2
SHARE_WITH_CONSTANT = 1e-5
BALANCING_ROUNDS = 2
# The relative error with which a function's argument can be computed at all.
ROUNDING = 1e-15
# A constant this small beside the largest is taken for the rounding of a zero.
NOISE = 1e-13
# An entry is typically no larger than this many times the constants in its own rows.
NEAR = 1e2
# Beyond these multiples of the data's level a point excuses no more error, and no more rounding.
FAR, FARTHEST = 1e5, 1e10
# A loose limit raises the level by at most this factor, and not at all if it is the least one and this far out.
LOOSE, INFINITE = 1e2, 1e15
BULK = 0.2


def ratio(residual: Array, size: Array | float) -> Array:
    """|residual| / size, with 0 / 0 as 0 and anything undefined as infinite."""
    quotient = np.abs(residual) / np.where(np.isinf(size), 0.0, size)
    quotient[residual == 0] = 0.0
    quotient[np.isnan(quotient)] = np.inf
    return quotient


def worst(residual: Array, size: Array | float) -> float:
    return float(ratio(residual, size).max(initial=0.0))


def relative_excess(constraint: Constraint, g: Array, sizes: Array) -> float:
    """How far g lies outside what the constraint allows, beside the sizes of its entries' terms."""
    if constraint.kind != "semidefinite":
        return worst(excess(constraint, g), sizes)
    # Each row and column has units of its own, or one large diagonal entry would excuse all the others.
    sizes = as_symmetric(sizes)
    diagonal = sizes.diagonal()
    # Beside a diagonal entry that is always zero, the rest of the row must be as good as zero.
    stand_ins = np.sqrt(ROUNDING) * (sizes**2 * _quotient(1.0, diagonal)).max(axis=1)
    balance = _quotient(1.0, np.sqrt(np.where(diagonal > 0, diagonal, stand_ins)))
    if as_symmetric(g)[balance == 0].any():
        return np.inf
    balance = np.outer(balance, balance)
    return worst(excess(constraint, g * balance.ravel()), float(np.linalg.norm(np.minimum(sizes * balance, 1.0))))


def share(constant: Array) -> Array:
    return np.where(constant == 0, SHARE_WITHOUT_CONSTANT, SHARE_WITH_CONSTANT)


def _counts(operator: Operator) -> tuple[Array, Array]:
    """About how many entries each row and each column has."""
    rows, columns = operator.shape
    if isinstance(operator, Scaled):
        return _counts(operator.inner)
    if isinstance(operator, Blocks):
        by_row, by_column = np.zeros(rows), np.zeros(columns)
        for place, part in operator.parts:
            in_rows, by_column[place] = _counts(part)
            by_row += in_rows
        return by_row, by_column
    layout = getattr(operator.array, "format", "") if isinstance(operator, Matrix) else ""
    if isinstance(operator, Matrix) and layout in ("csr", "csc"):
        major = np.diff(operator.array.indptr)
        minor = np.bincount(operator.array.indices, minlength=columns if layout == "csr" else rows)
        return (major, minor) if layout == "csr" else (minor, major)
    return np.full(rows, operator.entries / max(1, rows)), np.full(columns, operator.entries / max(1, columns))


def _quotient(top: Array | float, bottom: Array) -> Array:
    return np.divide(top, bottom, out=np.zeros(len(bottom)), where=bottom > 0)


def _by_degree(terms: Sequence[Term], sizes: Mapping[Any, Array], linear: Array) -> dict[float, Array]:
    """The sizes, row by row, of the homogeneous parts of a sum whose terms have arguments of these sizes."""
    parts = {1.0: linear}
    for term in terms:
        if (degree := term.function.degree) is not None:
            values = term.weight * sizes[term].reshape(term.groups, -1).max(axis=1) ** degree
            parts[degree] = parts.get(degree, 0.0) + values.reshape(len(linear), -1).sum(axis=1)
    return parts


def _is_met(constraint: Constraint) -> Array:
    return (constraint.affine.offset < 0) & (constraint.kind == "inequality")


class Scales:
    def __init__(self, program: Program) -> None:
        self.program = program

    @cached_property
    def units(self) -> Array:
        """A unit for each entry of x, in which the rows and columns of all the Program's matrices are balanced."""
        program = self.program
        matrices: list[Operator] = [term.argument.matrix for term in program.terms]
        for quadratic in program.quadratics:
            # A form that is costly to apply says no more about units than its argument does.
            is_cheap = isinstance(getattr(quadratic.form, "inner", quadratic.form), Matrix)
            matrices.append(
                Product(quadratic.form, quadratic.argument.matrix) if is_cheap else quadratic.argument.matrix
            )
        for constraint in program.constraints:
            matrices += [constraint.affine.matrix, *(term.argument.matrix for term in constraint.terms)]
        counts = [_counts(matrix) for matrix in matrices]
        cost = np.abs(program.linear)
        per_column = sum((columns for _, columns in counts), 1.0 * (cost > 0))

        row_scales, cost_scale = [np.ones(matrix.shape[0]) for matrix in matrices], 1.0
        for remaining in range(BALANCING_ROUNDS, -1, -1):
            total = sum((matrix.T.magnitude(scale) for matrix, scale in zip(matrices, row_scales)), cost_scale * cost)
            units = _quotient(per_column, total)
            if remaining:
                row_scales = [_quotient(rows, m.magnitude(units)) for m, (rows, _) in zip(matrices, counts)]
                cost_scale = np.count_nonzero(cost) / (cost @ units or 1.0)
        return units

    @cached_property
    def _constants(self) -> list[tuple[Blocks, Array, Array]]:
        """Each matrix, the size of its rows at x = units, and the multiple of that which matches their constants."""
        program = self.program
        parts = [(term.argument, term.groups) for term in program.all_terms]
        parts += [(quadratic.argument, quadratic.argument.rows) for quadratic in program.quadratics]
        parts += [(c.affine, 1 if c.kind == "semidefinite" else c.rows) for c in program.constraints]
        found = []
        for affine, groups in parts:
            sizes = affine.matrix.magnitude(self.units)
            # A constant entry of a norm's argument, or of a matrix, is measured by the other entries.
            largest = np.repeat(sizes.reshape(groups, -1).max(axis=1), affine.rows // groups)
            found.append((affine.matrix, sizes, _quotient(np.abs(affine.offset), np.where(sizes > 0, sizes, largest))))
        return found

    @cached_property
    def _bound_levels(self) -> Array:
        bounds = np.nan_to_num(np.abs([self.program.lower, self.program.upper]), posinf=0.0)
        return _quotient(bounds.max(axis=0), self.units)

    @cached_property
    def level(self) -> float:
        """The largest multiple of `units` that the data gives a reason for; infinite if it gives none.

        A limit that the origin meets may only stand for infinity, so it counts for no more than LOOSE times the rest.
        """
        firm, loose = 0.0, []
        for levels, is_loose in self._reasons():
            levels = np.where(np.isfinite(levels), levels, 0.0)
            firm = max(firm, (levels * ~is_loose).max(initial=0.0))
            loose.append(levels[is_loose & (levels > 0)])
        limits = np.concatenate(loose)
        if len(limits):
            # Beside the least limit, either the other constants are rounding or all the limits stand for infinity.
            firm = limits.min() if not firm or firm < limits.min() < INFINITE else firm
            firm = max(firm, min(limits.max(), LOOSE * firm))
        return float(firm) or np.inf

    def _reasons(self) -> Iterator[tuple[Array, Array | np.bool_]]:
        """Levels at which something happens in the Program, and whether each is that of a loose limit."""
        program, units = self.program, self.units
        yield _quotient(np.abs(program.lower), units), program.lower < 0
        yield _quotient(np.abs(program.upper), units), program.upper > 0
        sizes = {}
        for part, (_, rows, levels) in zip(
            (*program.all_terms, *program.quadratics, *program.constraints), self._constants
        ):
            sizes[part] = rows
            yield levels, _is_met(part) if isinstance(part, Constraint) else np.False_
            if isinstance(part, Term) and part.function.degree is None:  # it bends where its argument is about 1
                yield _quotient(1.0, rows), np.False_
        objective = _by_degree(program.terms, sizes, np.abs(program.linear[None]) @ units)
        for quadratic in program.quadratics:
            objective[2] = objective.get(2, 0.0) + sizes[quadratic][None] @ quadratic.form.magnitude(sizes[quadratic])
        sums: list[tuple[dict[float, Array], Array | np.bool_]] = [(objective, np.False_)]
        for c in program.constraints:
            if c.terms:
                sums.append((_by_degree(c.terms, sizes, sizes[c]) | {0: np.abs(c.affine.offset)}, _is_met(c)))
        for parts, is_met in sums:
            for p, q in combinations(sorted(parts), 2):  # where parts of two degrees are equal
                yield _quotient(parts[p], parts[q]) ** (1 / (q - p)), is_met & (p == 0)

    @cached_property
    def local_levels(self) -> Array:
        """For each entry, the mean level of the constants in its own rows and bounds; `level` where it has none."""
        least = NOISE * self.level
        total, weight = self._bound_levels.copy(), 1.0 * (self._bound_levels > least)
        for matrix, sizes, levels in self._constants:
            if (levels > least).any():
                shares = _quotient(1.0 * (levels > least), sizes)
                total += self.units * matrix.T.magnitude(shares * levels)
                weight += self.units * matrix.T.magnitude(shares)
        return np.minimum(np.where(weight > 0, _quotient(total, weight), np.inf), self.level)

    def levels_of(self, x: Array) -> Array:
        return _quotient(np.abs(x), self.units)

    def bulk(self, x: Array) -> Array:
        """Where x is near its largest: a guess at the entries that are running off."""
        levels = self.levels_of(x)
        return levels >= BULK * levels.max()

    def typical_level(self, x: Array) -> float:
        return float(self.levels_of(x).sum() / max(1, np.count_nonzero(self.units)))

    def capped(self, x: Array, multiple: float) -> Array:
        """|x|, but at most this multiple of the data's level."""
        return np.fmin(np.abs(x), np.where(self.units > 0, multiple * self.level * self.units, np.inf))

    def column_sizes(self, own: Array, constant: Array) -> Array:
        units = self.units
        return own + share(constant) * np.mean(own * units) / np.where(units > 0, units, np.inf)


class Sizes:
    """The sizes of the terms in each row at one point."""

    def __init__(self, scales: Scales, point: Point) -> None:
        self.scales, self.point = scales, point

    @cached_property
    def extent(self) -> Array:
        return self.scales.capped(self.point.x, FAR)

    @cached_property
    def rounding_extent(self) -> Array:
        return self.scales.capped(self.point.x, FARTHEST)

    @cached_property
    def typical(self) -> Array:
        """For each entry, the average size of the entries of x, in that entry's unit."""
        scales = self.scales
        return scales.units * np.minimum(scales.typical_level(self.point.x), NEAR * scales.local_levels)

    def of_rows(self, affine: Affine) -> Array:
        return own_sizes(affine, self.extent) + share(affine.offset) * affine.matrix.magnitude(self.typical)

    def of_groups(self, term: Term) -> Array:
        return self.of_rows(term.argument).reshape(term.groups, -1)

    @cached_property
    def of_forms(self) -> list[tuple[Array, Array]]:
        """For each quadratic, the sizes of the terms in z and in M z."""
        quadratics = self.scales.program.quadratics
        extents = [own_sizes(quadratic.argument, self.rounding_extent) for quadratic in quadratics]
        return [(extent, quadratic.form.magnitude(extent)) for quadratic, extent in zip(quadratics, extents)]


def own_sizes(affine: Affine, extent: Array) -> Array:
    return affine.matrix.magnitude(extent) + np.abs(affine.offset)


def curvature_sizes(function: Function, z: Array, extent: Array) -> Array:
    """About how far the gradient moves when each entry of z moves by its extent."""
    hessian = function.hessian(z)
    if hessian.blocks is not None:
        change = np.einsum("gvw,gw->gv", np.abs(hessian.blocks), extent)
    else:
        change = np.abs(hessian.apply(extent)) if hessian.diagonal is None else hessian.diagonal * extent
    return np.where(np.isfinite(change), change, 0.0)
