"""A piece of the Hessian on the variables that are still in play: its blocks, and how a move changes the gradient."""

from __future__ import annotations

import numpy as np

from karush.backends.boxed import ENTRY, FLOP
from karush.backends.boxed.pieces import Factored, Given, Piece
from karush.backends.operators import Kernel, to_dense
from karush.backends.smo.pairs import add_rows, gather
from karush.function import Array

# Single precision is used if it gives a sample of a kernel's values to this share of the largest.
SINGLE_ERROR = 2e-5
SAMPLE = 48
ROWS_AT_ONCE = 256
FIRST_SLOTS, FIRST_ENTRIES = 512, 1 << 22
NEVER, EVICTED = -1, -2
# A dense factor with more columns than this is worth a cache of its products, like any other kernel.
WIDE_FACTOR = 128


def _distinct(points: Array) -> tuple[Array, Array]:
    """The distinct points in order, and where each one is among them. They are usually so already."""
    if np.count_nonzero(points[1:] <= points[:-1]):
        return np.unique(points, return_inverse=True)
    return points, np.arange(len(points))


class Rows:
    has_cheap_blocks = True

    def __init__(self, piece: Piece, points: Array) -> None:
        self.piece, self.points = piece, points

    def _product(self, rows: Array, amounts: Array, are_free: Array) -> Array:
        """The sum of these rows of K times their amounts. Those of free variables will probably be wanted again."""
        raise NotImplementedError

    def _held(self, points: Array) -> tuple[Array, Array]:
        """An array that holds whole rows of K, and the place there of each of these: negative if it has none."""
        return np.empty((0, 0)), np.full(len(points), -1)

    def write_block(self, chosen: Array, block: Array, adds: bool) -> None:
        points, scale = self.piece.point[chosen], self.piece.scale[chosen]
        matrix, slots = self._held(points)
        if len(known := np.flatnonzero(slots >= 0)):
            gather(block, known, matrix, slots[known], points, scale, adds)
        missing = np.flatnonzero(slots < 0)
        for start in range(0, len(missing), ROWS_AT_ONCE):
            batch = missing[start : start + ROWS_AT_ONCE]
            values = np.ascontiguousarray(to_dense(self.piece.source.block(points[batch], points)))
            gather(block, batch, values, np.arange(len(batch)), np.arange(len(points)), scale, adds)

    def time(self, rows: int) -> float:
        """The seconds that a product with so many rows takes."""
        return rows * len(self.points) * ENTRY

    def change(self, moved: Array, move: Array, are_free: Array) -> Array:
        rows, which = _distinct(self.piece.point[moved])
        amounts = np.bincount(which, move * self.piece.scale[moved])
        return self.piece.scale * self._product(rows, amounts, np.bincount(which, are_free) > 0)[self.piece.point]


class GivenRows(Rows):
    def __init__(self, source: Given, point: Array, scale: Array) -> None:
        super().__init__(Piece(source, point, scale), np.arange(source.array.shape[0]))
        self.array = source.array

    def _held(self, points: Array) -> tuple[Array, Array]:
        return (self.array, points) if isinstance(self.array, np.ndarray) else super()._held(points)

    def _product(self, rows: Array, amounts: Array, are_free: Array) -> Array:
        if not isinstance(self.array, np.ndarray):
            return self.array[rows].T @ amounts
        total = np.zeros(len(self.array))
        add_rows(total, self.array, rows, amounts)
        return total


class FactoredRows(Rows):
    def __init__(self, source: Factored, point: Array, scale: Array) -> None:
        points, point = _distinct(point)
        self.source = (
            Factored(source.factor[points], source.weights) if len(points) < source.factor.shape[0] else source
        )
        super().__init__(Piece(self.source, point, scale), points)
        self.has_cheap_blocks = isinstance(source.factor, np.ndarray)

    def time(self, rows: int) -> float:
        return self.source.factor.size * ENTRY

    def _product(self, rows: Array, amounts: Array, are_free: Array) -> Array:
        factor = self.source.factor
        return factor @ (self.source.weights * (factor[rows].T @ amounts))


class KernelRows(Rows):
    """Keeps the rows of free variables in a ring. Fresh memory is slow, so it grows only as misses show the need."""

    def __init__(self, source: Kernel, point: Array, scale: Array, memory: Array) -> None:
        points, point = _distinct(point)
        self.kernel, self.dtype, count = source.subset(points, memory.dtype), memory.dtype, len(points)
        super().__init__(Piece(self.kernel, point, scale), points)
        slots = min(count, len(memory) // count)
        self.ring, self.next = memory[: slots * count].reshape(slots, count), 0
        self.length, self.wasted = min(slots, max(FIRST_SLOTS, FIRST_ENTRIES // count)), 0.0
        self.slot, self.owner = np.full(count + 1, NEVER), np.full(slots, count)

    def time(self, rows: int) -> float:
        return rows * (len(self.points) * 2 * ENTRY + 2 * self.kernel.points.size * FLOP)

    def _product(self, rows: Array, amounts: Array, are_free: Array) -> Array:
        total, is_known = np.zeros(len(self.points)), self.slot[rows] >= 0
        add_rows(total, self.ring, self.slot[rows[is_known]], amounts[is_known])
        missing = np.flatnonzero(~is_known)
        self.wasted += self.time(int(np.count_nonzero(self.slot[rows] == EVICTED)))
        if self.wasted > self.length * len(self.points) * 2 * ENTRY and self.length < len(self.ring):
            self.next, self.length, self.wasted = self.length, min(2 * self.length, len(self.ring)), 0.0
        for start in range(0, len(missing), ROWS_AT_ONCE):
            batch = missing[start : start + ROWS_AT_ONCE]
            batch = batch[np.argsort(~are_free[batch], kind="stable")]
            slots = self._claim(rows[batch[are_free[batch]]][: self.length])
            weights = amounts[batch].astype(self.dtype)
            for columns, tile in self.kernel.tiles(rows[batch]):
                total[columns] += weights @ tile
                self.ring[slots, columns] = tile[: len(slots)]
        return total

    def _held(self, points: Array) -> tuple[Array, Array]:
        return self.ring, self.slot[points]

    def _claim(self, rows: Array) -> Array:
        slots = (self.next + np.arange(len(rows))) % max(1, self.length)
        self.slot[self.owner[slots]] = EVICTED
        self.slot[rows], self.owner[slots], self.next = slots, rows, self.next + len(rows)
        return slots


def rows_of(piece: Piece, variables: Array, memory: Array) -> Rows:
    source, point, scale = piece.source, piece.point[variables], piece.scale[variables]
    if isinstance(source, Factored) and isinstance(source.factor, np.ndarray) and len(source.weights) > WIDE_FACTOR:
        source = Kernel(source.factor * np.sqrt(source.weights), lambda inner, *_: inner)
    if isinstance(source, Kernel):
        return KernelRows(source, point, scale, memory)
    return GivenRows(source, point, scale) if isinstance(source, Given) else FactoredRows(source, point, scale)


def suits_single_precision(kernel: Kernel) -> bool:
    spaced = np.linspace(0, kernel.shape[0] - 1, SAMPLE).astype(np.intp)
    sample = np.append(spaced, np.argmax(kernel.squares))
    exact, rough = (kernel.subset(sample, dtype).explicit() for dtype in (np.float64, np.float32))
    return bool(np.abs(exact - rough).max() <= SINGLE_ERROR * np.median(exact.diagonal()))
