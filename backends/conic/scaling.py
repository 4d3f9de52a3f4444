"""Equilibration: scales rows, columns, objective and right side so that the data's units leave no trace."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from karush.backends.conic.problem import ConeProgram, Entries, Kind
from karush.function import Array

MEAN_PASSES, LARGEST_PASSES = 6, 2
FAR = 1e2  # an inequality that is this many units from binding at x = 0 counts as far


class Scaling:
    """The scaled program has x = columns * its x, z = rows * its z / worth, and an objective `worth` times as large."""

    def __init__(self, problem: ConeProgram, keep_units: bool = False) -> None:
        A, P, q, b = problem.A, problem.P, problem.q, problem.b
        is_linear, bends = problem.rows_of(Kind.NONNEGATIVE), P.diagonal(len(q))
        is_bound = is_linear & (np.bincount(A.rows, minlength=len(b)) == 1)
        rows, columns = _in_units(problem) if keep_units else _balance(problem, is_bound, bends)
        bounds = A.where(is_bound[A.rows])
        rows[bounds.rows] = 1 / np.abs(bounds.values * columns[bounds.columns])

        sides, is_loose = np.abs(rows * b), is_linear & (b > 0)
        slope, bend = _typical(columns * q), _typical(bends * columns**2)
        unit = max(_typical(sides[~is_loose]), np.median(sides[is_loose]) / FAR if is_loose.any() else 0.0)
        unit = 1.0 if keep_units else unit or (slope / bend if slope and bend else 1.0)
        # A limit far beyond all the others would drag the starting point out with it.
        rows[is_loose] /= np.maximum(sides[is_loose] / (unit * FAR), 1.0)

        self.rows, self.columns = rows, columns = rows / unit, columns * unit
        self.worth = worth = 1 / (max(slope * unit, bend * unit**2) or 1.0)
        self.problem = replace(
            problem,
            P=P._replace(values=worth * P.values * columns[P.rows] * columns[P.columns]),
            q=worth * columns * q,
            constant=worth * problem.constant,
            A=A._replace(values=A.values * rows[A.rows] * columns[A.columns]),
            b=rows * b,
            units=np.ones(len(q)),
        )

    def primal(self, x: Array) -> Array:
        return self.columns * x

    def dual(self, z: Array) -> Array:
        return self.rows * z / self.worth


def _typical(values: Array) -> float:
    """The mean size of the entries that are not zero; 0 if there are none."""
    return float(np.abs(values).sum() / max(np.count_nonzero(values), 1))


def _groups(problem: ConeProgram) -> Array:
    """For each row, the first row of its cone: a cone's rows share one scale."""
    groups = np.arange(len(problem.b))
    for batch in problem.batches:
        if batch.width > 1:
            groups[batch.rows] = batch.rows.start + np.tile(np.arange(batch.cones), batch.width)
    return groups


def _balance(problem: ConeProgram, is_bound: Array, bends: Array) -> tuple[Array, Array]:
    """Scales that bring the mean entry, and then the largest, of each row and column of A near 1.

    Unlike the largest entry, the mean leads to the same result from any units; unlike the geometric mean, it is not
    swayed by entries that are only rounding. The right side joins A as a column, and the two costs as rows.
    """
    height, width, groups = len(problem.b), len(problem.q), _groups(problem)
    A = problem.A.where(~is_bound[problem.A.rows])
    A = Entries(groups[A.rows], A.columns, np.abs(A.values))
    sides, costs = np.abs(problem.b) * ~is_bound, np.abs([problem.q, np.sqrt(np.abs(bends))])
    border = [(groups, np.full(height, width), sides)]
    border += [(np.full(width, height + k), np.arange(width), cost) for k, cost in enumerate(costs)]
    whole = Entries.joined([A, *border])
    whole = whole.where(whole.values != 0)
    transposed = Entries(whole.columns, whole.rows, whole.values)
    row_counts = np.bincount(whole.rows, minlength=height + 2)
    column_counts = np.bincount(whole.columns, minlength=width + 1)
    columns = np.append(problem.units, 1.0)
    for _ in range(MEAN_PASSES):
        rows = _quotient(row_counts, whole.times(columns, height + 2))
        columns = _quotient(column_counts, transposed.times(rows, width + 1))
    for _ in range(LARGEST_PASSES):
        sizes = A.values * rows[A.rows] * columns[A.columns]
        rows /= np.sqrt(_largest(A.rows, sizes, height + 2))
        columns /= np.sqrt(_largest(A.columns, sizes, width + 1))
    return rows[groups], columns[:width]


def _in_units(problem: ConeProgram) -> tuple[Array, Array]:
    """Scales under which the columns have the program's own units, and each row's largest term is 1."""
    groups, A = _groups(problem), problem.A
    terms = np.abs(np.concatenate([A.values * problem.units[A.columns], problem.b]))
    return 1 / _largest(np.concatenate([groups[A.rows], groups]), terms, len(groups))[groups], problem.units


def _quotient(counts: Array, totals: Array) -> Array:
    return np.divide(counts, totals, out=np.ones(len(counts)), where=totals > 0)


def _largest(index: Array, values: Array, size: int) -> Array:
    largest = np.zeros(size)
    np.maximum.at(largest, index, values)
    return np.where(largest > 0, largest, 1.0)
