"""The sizes against which residuals are measured. None of them is 1, so a change of units changes no verdict.

A residual is compared with the sum of the sizes of its own terms. Where those all tend to zero (a row whose variables
vanish, a column whose multipliers do) it is compared with a small share of the typical term, once rows and columns are
equilibrated.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from karush.backends.operators import Blocks, Matrix, Operator, Product, Scaled
from karush.backends.program import Affine, Program
from karush.function import Array

# The share of the typical term that a row or column may lean on: less if it has a constant to give it a scale.
SHARE_WITHOUT_CONSTANT = 1e-2
SHARE_WITH_CONSTANT = 1e-5
BALANCING_ROUNDS = 2


def ratio(residual: Array, size: Array) -> Array:
    """|residual| / size, with 0 / 0 as 0 and anything undefined as infinite."""
    quotient = np.abs(residual) / size
    quotient[residual == 0] = 0.0
    quotient[np.isnan(quotient)] = np.inf
    return quotient


def worst(residual: Array, size: Array) -> float:
    return float(ratio(residual, size).max(initial=0.0))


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


def _reciprocal_mean(total: Array, count: Array) -> Array:
    return np.divide(count, total, out=np.zeros(len(total)), where=total > 0)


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
            units = _reciprocal_mean(total, per_column)
            if remaining:
                row_scales = [_reciprocal_mean(m.magnitude(units), rows) for m, (rows, _) in zip(matrices, counts)]
                cost_scale = np.count_nonzero(cost) / (cost @ units or 1.0)
        return units

    def typical_point(self, x: Array) -> Array:
        """For each entry, the average size of the entries of x, in that entry's unit."""
        used = self.units > 0
        return self.units * (np.mean(np.abs(x[used]) / self.units[used]) if used.any() else 0.0)

    def row_sizes(self, affine: Affine, x: Array, typical: Array) -> Array:
        own = affine.matrix.magnitude(np.abs(x)) + np.abs(affine.offset)
        return own + share(affine.offset) * affine.matrix.magnitude(typical)

    def column_sizes(self, own: Array, constant: Array) -> Array:
        units = self.units
        return own + share(constant) * np.mean(own * units) / np.where(units > 0, units, np.inf)
