"""Equilibration: scales rows, columns, objective and right side so that the data's units leave no trace."""

from __future__ import annotations

import os
from dataclasses import replace

import numpy as np

from karush.backends.conic.problem import ConeProgram, Entries, Kind
from karush.function import Array

GEOMETRIC_PASSES = int(os.environ.get("GP", 4))
RUIZ_PASSES = int(os.environ.get("RP", 2))
FAR = float(os.environ.get("FAR", 1e2))


class Scaling:
    """The scaled program has x = columns * its x, z = rows * its z / worth, and an objective `worth` times as large."""

    def __init__(self, problem: ConeProgram) -> None:
        A, P, q, b = problem.A, problem.P, problem.q, problem.b
        groups = _groups(problem)
        is_linear = problem.rows_of(Kind.NONNEGATIVE)
        is_bound = is_linear & (np.bincount(A.rows, minlength=len(b)) == 1)
        rows, columns = _balance(problem, groups, is_bound)
        bounds = A.where(is_bound[A.rows])
        rows[bounds.rows] = 1 / np.abs(bounds.values * columns[bounds.columns])

        sides = np.abs(rows * b)
        is_loose = is_linear & (b > 0)
        unit = max(_typical(sides[~is_loose]), np.median(sides[is_loose]) / FAR if is_loose.any() else 0.0)
        if not unit:
            slope, bend = _typical(columns * q), _typical(_diagonal(P, len(q)) * columns**2)
            unit = slope / bend if slope and bend else 1.0
        rows, columns = rows / unit, columns * unit
        # A limit far beyond all the others would drag the starting point out with it.
        rows[is_loose] /= np.maximum(sides[is_loose] / (unit * FAR), 1.0)
        worth = 1 / (max(_typical(columns * q), _typical(_diagonal(P, len(q)) * columns**2)) or 1.0)

        self.rows, self.columns, self.worth = rows, columns, worth
        self.problem = replace(
            problem,
            P=P._replace(values=worth * P.values * columns[P.rows] * columns[P.columns]),
            q=worth * columns * q,
            constant=worth * problem.constant,
            A=A._replace(values=A.values * rows[A.rows] * columns[A.columns]),
            b=rows * b,
        )

    def primal(self, x: Array) -> Array:
        return self.columns * x

    def dual(self, z: Array) -> Array:
        return self.rows * z / self.worth


def _typical(values: Array) -> float:
    """The size of the entries that are not zero; 0 if there are none."""
    sizes = np.abs(values[values != 0])
    if not len(sizes):
        return 0.0
    mode = os.environ.get("TY", "mean")
    return float(sizes.mean() if mode == "mean" else np.exp(np.log(sizes).mean()) if mode == "geo" else sizes.max())


def _diagonal(P: Entries, size: int) -> Array:
    return np.bincount(P.rows, P.values * (P.rows == P.columns), size)


def _groups(problem: ConeProgram) -> Array:
    """For each row, the first row of its cone: a cone's rows share one scale."""
    groups = np.arange(len(problem.b))
    for batch in problem.batches:
        groups[batch.rows] = batch.rows.start + np.tile(np.arange(batch.cones), batch.width)
    return groups


def _balance(problem: ConeProgram, groups: Array, is_bound: Array) -> tuple[Array, Array]:
    """Scales that bring the geometric mean, and then the largest entry, of each row and column of A near 1.

    The right side joins A as a column, and the linear and the quadratic costs as two rows.
    """
    height, width, A = len(problem.b), len(problem.q), problem.A
    A = A.where(~is_bound[A.rows])
    sides, costs, bends = np.where(is_bound, 0.0, problem.b), problem.q, np.sqrt(np.abs(_diagonal(problem.P, width)))
    parts = [(groups[A.rows], A.columns, A.values), (groups, np.full(height, width), sides)]
    parts += [(np.full(width, height + k), np.arange(width), row) for k, row in enumerate((costs, bends))]
    entries = Entries.joined(parts)
    i, j, values = entries.where(entries.values != 0)
    sizes = np.abs(values)
    row_counts, column_counts = np.bincount(i, minlength=height + 2), np.bincount(j, minlength=width + 1)
    rows, columns = np.ones(height + 2), np.ones(width + 1)
    for _ in range(GEOMETRIC_PASSES):
        rows = _quotient(row_counts, np.bincount(i, sizes * columns[j], height + 2))
        columns = _quotient(column_counts, np.bincount(j, sizes * rows[i], width + 1))
    inside = (i < height) & (j < width)
    i, j, sizes = i[inside], j[inside], sizes[inside]
    for _ in range(RUIZ_PASSES):
        scaled = sizes * rows[i] * columns[j]
        rows /= _largest(i, scaled, height + 2) ** 0.5
        columns /= _largest(j, scaled, width + 1) ** 0.5
    return rows[groups], columns[:width]


def _quotient(counts, totals):
    return np.divide(counts, totals, out=np.ones(len(counts)), where=totals > 0)


def _largest(index: Array, values: Array, size: int) -> Array:
    largest = np.zeros(size)
    np.maximum.at(largest, index, values)
    return np.where(largest > 0, largest, 1.0)
