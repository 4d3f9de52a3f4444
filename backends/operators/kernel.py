"""A kernel matrix that is computed a block at a time and never held whole."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from karush.backends.operators.base import Operator, row_chunks, to_dense
from karush.function import Array


class Kernel(Operator):
    """k(X_i, X_j). `profile(inner, left_squares, right_squares)` turns inner products into kernel values in place."""

    def __init__(self, points: Any, profile: Callable[[Array, Array, Array], Array]) -> None:
        self.points, self.profile, self.shape = points, profile, (points.shape[0],) * 2
        self.squares = np.asarray((points * points).sum(axis=1))

    def block(self, rows: Any, columns: Any) -> Array:
        inner = to_dense(self.points[rows] @ self.points[columns].T)
        return self.profile(inner, self.squares[rows], self.squares[columns])

    def _product(self, v: Array, entrywise: Callable[[Array], Array]) -> Array:
        used = np.flatnonzero(v if v.ndim == 1 else v.any(axis=1))
        pieces = row_chunks(self.shape[0], len(used))
        return np.concatenate([entrywise(self.block(piece, used)) @ v[used] for piece in pieces])

    def __matmul__(self, v: Array) -> Array:
        return self._product(v, np.asarray)

    @property
    def T(self) -> Operator:
        return self

    def explicit(self) -> Array:
        return self.block(slice(None), slice(None))

    @property
    def entries(self) -> int:
        return self.shape[0] ** 2

    def magnitude(self, v: Array) -> Array:
        return self._product(v, np.abs)

    def columns(self, indices: Array) -> Array:
        return self.block(slice(None), indices)
