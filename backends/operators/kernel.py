"""A kernel matrix that is computed a tile at a time and never held whole."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from math import log
from typing import Any

import numpy as np

from karush.backends.operators.base import Operator
from karush.function import Array

# A tile of this side stays in cache. Sparse products have a high fixed cost, so theirs are larger.
TILE_SIDE = 320
SPARSE_TILE_SIDE = 1536
# Sparse points get a dense working copy if at least this share of them is filled and the copy is this small.
DENSE_SHARE = 0.05
DENSE_COPY_ENTRIES = 1 << 24
# Failing that, a feature is copied if this share of the points have it.
COMMON_SHARE = 0.04
# Sizes need not be exact, so no more entries than this are worked out for them.
MAGNITUDE_ENTRIES = 1 << 20


def _runs(count: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


class Kernel(Operator):
    """k(X_i, X_j). `profile(inner, left_squares, right_squares)` turns inner products into kernel values in place.

    `gamma` says that k is exp(-gamma ||X_i - X_j||^2), for which there is a quicker way. A Kernel remembers its last
    product with a vector, and works out a nearby one from the difference alone.
    """

    def __init__(
        self, points: Any, profile: Callable[[Array, Array, Array], Array], gamma: float | None = None
    ) -> None:
        self.points, self.profile, self.gamma, self.shape = points, profile, gamma, (points.shape[0],) * 2
        self._last: tuple[Array, Array] | None = None

    @cached_property
    def _rows(self) -> Any:
        if isinstance(self.points, np.ndarray):
            return np.ascontiguousarray(self.points)
        cells = self.points.shape[0] * self.points.shape[1]
        is_worth_copying = cells <= min(DENSE_COPY_ENTRIES, self.points.nnz / DENSE_SHARE)
        return self.points.toarray(order="C") if is_worth_copying else self.points.tocsr()

    @cached_property
    def squares(self) -> Array:
        rows = self._rows
        return np.einsum("ij,ij->i", rows, rows) if isinstance(rows, np.ndarray) else (rows * rows).sum(axis=1)

    @cached_property
    def _lifted(self) -> Array:
        return np.column_stack([self._rows, np.ones_like(self.squares), self.squares])

    @cached_property
    def _halves(self) -> tuple[Array, Any]:
        """Of sparse points, the few common features, which take most of a sparse product's time; and the rest."""
        count, features = self._rows.shape
        filled = np.bincount(self._rows.indices, minlength=features)
        common = np.flatnonzero(filled >= COMMON_SHARE * count)[: DENSE_COPY_ENTRIES // max(1, count)]
        filled[common] = 0
        return self._rows[:, common].toarray(), self._rows[:, np.flatnonzero(filled)]

    def _inner(self, rows: Any, columns: Any) -> Array:
        if isinstance(self._rows, np.ndarray):
            return self._rows[rows] @ self._rows[columns].T
        common, rare = self._halves
        inner = (rare[rows] @ rare[columns].T).toarray()
        inner += common[rows] @ common[columns].T
        return inner

    def _against(self, rows: Any) -> Callable[[Any], Array]:
        """The values in these rows, as a function of the columns."""
        squares = self.squares[rows]
        if self.gamma is None or not isinstance(self._rows, np.ndarray):
            return lambda run: self.profile(self._inner(rows, run), squares, self.squares[run])
        # With two more coordinates, one matrix product gives the whole exponent.
        left = np.column_stack([2 * self._rows[rows], -squares, -np.ones_like(squares)]) * (self.gamma / log(2))
        return lambda run: np.exp2(exponent := left @ self._lifted[run].T, out=exponent)

    def subset(self, indices: Array, dtype: Any = np.float64) -> Kernel:
        """The kernel of these points alone, worked out in the given precision."""
        return Kernel(self._rows[indices].astype(dtype, copy=False), self.profile, self.gamma)

    def block(self, rows: Any, columns: Any) -> Array:
        return self._against(rows)(columns)

    @property
    def _side(self) -> int:
        return TILE_SIDE if isinstance(self._rows, np.ndarray) else SPARSE_TILE_SIDE

    def tiles(self, rows: Array, start: int = 0) -> Iterator[tuple[slice, Array]]:
        """A few rows from column `start` on, as runs of columns with their values."""
        values, step = self._against(rows), max(self._side, self._side**2 // len(rows))
        for first in range(start, self.shape[0], step):
            run = slice(first, first + step)
            yield run, values(run)

    def _sweep(self, signed: Array, sizes: Array) -> Array:
        """K signed beside |K| sizes, for matrices of columns. Each pair of points that is needed is visited once."""
        weights, split = np.hstack([signed, sizes]), signed.shape[1]
        is_used = weights.any(axis=1)
        order = np.argsort(~is_used, kind="stable")
        ordered, weights, used = self.subset(order), weights[order].T.copy(), int(is_used.sum())
        total = np.zeros_like(weights)
        for rows in _runs(used, self._side):
            for columns, tile in ordered.tiles(np.arange(rows.start, rows.stop), rows.start):
                mirrored = slice(max(rows.stop, columns.start), min(used, columns.stop))
                within = slice(mirrored.start - columns.start, mirrored.stop - columns.start)
                tile_sizes = tile if self.gamma is not None or split == len(weights) else np.abs(tile)
                for kind, values in ((slice(split), tile), (slice(split, None), tile_sizes)):
                    total[kind, columns] += weights[kind, rows] @ values
                    if mirrored.start < mirrored.stop:
                        total[kind, rows] += weights[kind, mirrored] @ values[:, within].T
        return total.T[np.argsort(order)]

    def __matmul__(self, v: Array) -> Array:
        if v.ndim == 2:
            return self._sweep(v, v[:, :0])
        wanted = np.column_stack([v, np.abs(v)])
        known, result = np.zeros_like(wanted), np.zeros_like(wanted)
        if (last := self._last) is not None:
            is_nearer = np.count_nonzero(v != last[0][:, 0]) < np.count_nonzero(v)
            # A much larger vector would leave its own rounding behind.
            if is_nearer and last[0][:, 1].sum() <= 2 * wanted[:, 1].sum():
                known, result = last
        if (change := wanted - known).any():
            result = result + self._sweep(change[:, :1], change[:, 1:])
        self._last = wanted, result
        return result[:, 0].copy()

    def magnitude(self, v: Array) -> Array:
        """On a large kernel, a lower limit: what the last product tells, and the largest of the other terms."""
        if v.ndim == 2:
            return np.column_stack([self.magnitude(column) for column in v.T])
        known, most = np.zeros(len(v)), max(1, MAGNITUDE_ENTRIES // max(1, len(v)))
        if (last := self._last) is not None and (is_used := last[0][:, 1] > 0).any():
            share = (v[is_used] / last[0][is_used, 1]).min()
            known, v = share * np.abs(last[1][:, 1]), np.maximum(v - share * last[0][:, 1], 0.0)
        rest, largest = np.zeros((len(v), 1)), np.argsort(v)[-most:]
        rest[largest, 0] = v[largest]
        return known + self._sweep(rest[:, :0], rest)[:, 0] if rest.any() else known

    @property
    def T(self) -> Operator:
        return self

    def explicit(self) -> Array:
        return self.block(slice(None), slice(None))

    @property
    def entries(self) -> int:
        return self.shape[0] ** 2

    def columns(self, indices: Array) -> Array:
        return self.block(slice(None), indices)
