"""Factors a quasi-definite matrix [G A'; A -H] again and again, with one pattern and changing values.

The few rows that are dense form a border, and the rest is factored as L D L' in an order that is found once:

    [S   B]     S sparse, by qdldl or, where it fills in, by supernodes
    [B'  C]     C - B' inv(S) B dense, by LAPACK

A small or dense matrix is all border. The sparse part is not pivoted, so the caller regularises and refines.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
from scipy.linalg import lapack

from karush.backends.loading import loading_time
from karush.function import Array

ALWAYS_DENSE = 80  # up to this order LAPACK wins whatever the pattern
DENSE_SPEED = 30.0  # LAPACK's operations in the time of one sparse operation
SUPERNODAL_SPEED, DENSE_SUPERNODAL_SPEED = 3.0, 8.0  # the same for supernodes: as a rule, and within a dense corner
MOST_PIVOTED_WORK = 2e8  # pivoting multiplies the fill, and beyond this would take minutes
CALL_COST = 1e5  # operations in the time that Python spends around one solve
SOLVE_COST = 8.0  # sparse operations per row in a pair of triangular solves
HEAVY_WORK, HEAVY_WORK_PER_ENTRY = 2e6, 40  # from both of these on, factors are worked on in dense panels
WORTH_LOADING_NUMBA = 5e7


class QuasiDefinite:
    """The pattern names each off-diagonal pair once, in either triangle; repeated entries add up.

    `fixed` holds the values of the leading entries, which never change; `factor` takes those of the others.
    """

    def __init__(self, size: int, rows: Array, columns: Array, fixed: Array | None = None) -> None:
        fixed = np.zeros(0) if fixed is None else fixed
        self.order, self.inner = _border_last(size, rows, columns)
        self.border = size - self.inner
        if self.order is not None:
            rank = np.argsort(self.order)
            rows, columns = rank[rows], rank[columns]
        low, high = np.minimum(rows, columns).astype(np.int64), np.maximum(rows, columns).astype(np.int64)
        # One flat store holds S's upper triangle, then the rows of the border up to the diagonal.
        inside = high < self.inner
        self.sparse, places = _sparse_part(self.inner, low[inside], high[inside])
        self.split = self.sparse.entries if self.sparse else 0
        positions = self.split + (high - self.inner) * size + low
        positions[inside] = places
        self.base = np.bincount(positions[: len(fixed)], fixed, self.split + self.border * size).astype(float)
        self.positions = positions[len(fixed) :]

    def factor(self, values: Array, pivoting: bool = False) -> bool:
        """False if the matrix is seen to be singular. `pivoting` is stable but slow, and False where far too slow."""
        store = self.base.copy()
        np.add.at(store, self.positions, values)
        if self.sparse and not self.sparse.factor(store[: self.split], pivoting):
            return False
        return self._factor_border(store[self.split :].reshape(self.border, -1)) if self.border else True

    def _factor_border(self, rows: Array) -> bool:
        self.coupling, lower = rows[:, : self.inner], rows[:, self.inner :]
        corner = lower + lower.T
        np.fill_diagonal(corner, lower.diagonal())
        if self.sparse:
            self.reduced = np.array([self.sparse.solve(row) for row in self.coupling])
            corner -= self.reduced @ self.coupling.T
        # Partial pivoting compares rows, so they must be in like units.
        self.scale = 1 / np.sqrt(np.abs(corner).max(axis=1) + np.finfo(float).tiny)
        corner *= self.scale
        corner *= self.scale[:, None]
        self.lu, self.pivots, info = lapack.dgetrf(corner.T, overwrite_a=True)
        return info == 0

    def _solve_border(self, right: Array) -> Array:
        return self.scale * lapack.dgetrs(self.lu, self.pivots, self.scale * right, trans=1)[0]

    def solve(self, right: Array) -> Array:
        if not self.sparse:
            return self._solve_border(right)
        if self.order is None:
            return self.sparse.solve(right)
        head, tail = right[self.order[: self.inner]], right[self.order[self.inner :]]
        tail = self._solve_border(tail - self.reduced @ head)
        result = np.empty(len(right))
        result[self.order] = np.concatenate([self.sparse.solve(head) - tail @ self.reduced, tail])
        return result

    @cached_property
    def solves_per_factorisation(self) -> float:
        """About how many solves take as long as one factorisation. Known once it has been factored."""
        size = self.inner + self.border
        work, entries = self.sparse.effort if self.sparse else (0.0, 0.0)
        work /= SUPERNODAL_SPEED if self.sparse and self.sparse.ldl and self.sparse.supernodal else 1
        one_solve = SOLVE_COST * self.inner + 2 * entries
        work += self.border * one_solve + 2 * self.border**2 * size / DENSE_SPEED
        return work / (one_solve + self.border * size + CALL_COST)


class _Sparse:
    """L D L' of a sparse matrix, given by the upper triangle."""

    solve: Callable[[Array], Array]

    def __init__(self, upper: Any) -> None:
        self.upper, self.entries = upper, len(upper.data)
        self.ldl: Any = None

    def factor(self, values: Array, pivoting: bool) -> bool:
        if pivoting and self._pivoted_work() > MOST_PIVOTED_WORK:
            return False
        self.upper.data = values
        try:
            self.solve = self._pivoted() if pivoting else self._unpivoted()
        except RuntimeError:
            return False
        return True

    def _unpivoted(self) -> Callable[[Array], Array]:
        if self.ldl is None:
            import qdldl

            self.ldl = qdldl.Solver(self.upper, upper=True)
            return self.ldl.solve
        if self.supernodal is None:
            self.ldl.update(self.upper, upper=True)
            return self.ldl.solve
        self.supernodal.factor(self.upper.data)
        return self.supernodal.solve

    @cached_property
    def supernodal(self) -> Any:
        """Takes over from qdldl, in the order that it found, where L fills in."""
        work, entries = self.effort
        if work < max(WORTH_LOADING_NUMBA if loading_time() else HEAVY_WORK, HEAVY_WORK_PER_ENTRY * entries):
            return None
        from karush.backends.linalg.supernodal import Supernodal

        pattern, _, order = self.ldl.factors()
        return Supernodal(self.upper, pattern, order)

    def _pivoted_work(self) -> float:
        """Any row may be taken as a pivot, and then joins all its columns into one dense block."""
        degrees = np.diff(self.upper.indptr) + np.bincount(self.upper.indices)
        return max(self.effort[0] if self.ldl else 0.0, (degrees**3.0).sum() / DENSE_SUPERNODAL_SPEED)

    def _pivoted(self) -> Callable[[Array], Array]:
        from scipy.sparse.linalg import splu

        return splu((self.upper + scipy.sparse.triu(self.upper, 1).T).tocsc(), diag_pivot_thresh=0.01).solve

    @cached_property
    def effort(self) -> tuple[float, float]:
        """The operations in a factorisation, and the entries of L."""
        counts = np.diff((self.ldl.factors()[0] if self.ldl else self.upper).indptr).astype(float)
        return float(counts @ counts), float(counts.sum())


def _sparse_part(size: int, rows: Array, columns: Array) -> tuple[_Sparse | None, Array]:
    """The upper triangle with a full diagonal, and where each of the given entries lies in it."""
    if not size:
        return None, rows
    keys = np.concatenate([columns * size + rows, np.arange(size) * (size + 1)])
    keys, places = np.unique(keys, return_inverse=True)
    starts = np.searchsorted(keys, np.arange(size + 1) * size)
    upper = scipy.sparse.csc_matrix((np.zeros(len(keys)), keys % size, starts), (size, size))
    return _Sparse(upper), places[: len(rows)]


def _border_last(size: int, rows: Array, columns: Array) -> tuple[Array | None, int]:
    """An order that puts the border last (None if no row need move), and the number of rows before it."""
    if size <= ALWAYS_DENSE:
        return None, 0
    degree = np.bincount(rows, minlength=size) + np.bincount(columns, minlength=size)
    if DENSE_SPEED * degree.max() < size:
        return None, size
    order = np.argsort(degree, kind="stable")
    rank = np.argsort(order)
    inner, apart = np.arange(size + 1.0), rows != columns
    border, ends = size - inner, (rank[rows[apart]], rank[columns[apart]])
    later = np.bincount(np.minimum(*ends) + 1, minlength=size + 1).astype(float)  # each row's neighbours after it
    entries = np.cumsum(np.bincount(np.maximum(*ends) + 1, minlength=size + 1), dtype=float)
    # The sparse part is priced as if it did not fill in, so a border is taken only where it surely pays.
    work = later @ later * (entries / max(entries[-1], 1)) ** 2
    cost = work + (border + 1) * (SOLVE_COST * inner + 2 * entries) + 2 * border * size
    cost += (2 * border**2 * inner + 2 / 3 * border**3) / DENSE_SPEED
    best = int(np.argmin(cost))
    # Where most of the work lies within the dense corner, it may be done sooner as supernodes.
    in_corner = later[best + 1 :] @ later[best + 1 :]
    if WORTH_LOADING_NUMBA <= work[-1] <= min(2 * in_corner, DENSE_SUPERNODAL_SPEED * cost[best]):
        return None, size
    return (order if 0 < best < size else None), best
