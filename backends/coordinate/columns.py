"""Columns in the one layout that serves dense data, sparse data and a mixture, and the compiled loops that read it."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

from karush.backends.boxed import DENSE_ENTRY, ENTRY
from karush.function import Array, filled

FAST = {"reassoc", "contract"}
NO_INDICES = np.empty(0, np.uint32)
ONE = np.ones(1)
# What it costs to visit a column at all, in entries; and how many entries stay in cache.
VISIT = 20
CACHED_ENTRIES = 1 << 22
# The doubles in a cache line, and how far into a column to fetch ahead before the processor sees the pattern itself.
LINE, PREFETCHED = 8, 96

Layout: TypeAlias = tuple[Array, Array, Array, Array, int]


class Columns(NamedTuple):
    """Column j is scales[j] data[start:end] in the rows offset + indices[start:end], where places[j] holds the three.

    A column of length `span` is dense, and its indices are never read. The offset lets the columns of X W share X.
    """

    data: Array
    indices: Array
    places: Array
    scales: Array
    span: int
    rows: int

    @staticmethod
    def of_symmetric(matrix: Any) -> Columns:
        size = matrix.shape[0]
        places = np.zeros((size, 3), np.intp)
        if isinstance(matrix, np.ndarray):
            data, indices, limits = matrix.ravel(), NO_INDICES, np.arange(size + 1) * size
        else:
            matrix.sum_duplicates()
            data, indices, limits = matrix.data, matrix.indices.astype(np.uint32), matrix.indptr
        places[:, 0], places[:, 1] = limits[:-1], limits[1:]
        return Columns(data, indices, places, filled(size, 1.0), size, size)

    @property
    def layout(self) -> Layout:
        return self.data, self.indices, self.places, self.scales, self.span

    def only(self, chosen: Array) -> Columns:
        return self._replace(places=self.places.take(chosen, 0), scales=self.scales[chosen])

    @property
    def entries(self) -> int:
        return int((self.places[:, 1] - self.places[:, 0]).sum())

    @property
    def entry_time(self) -> float:
        if len(self.indices) or len(self.places) * self.span**2 > CACHED_ENTRIES * self.rows:
            return ENTRY
        return DENSE_ENTRY + ENTRY * VISIT / (VISIT + self.span)

    def combine(self, amounts: Array) -> Array:
        _combine(self.layout, amounts, result := np.zeros(self.rows), ONE)
        return result

    def project(self, vector: Array) -> Array:
        """The inner product of each column with a vector."""
        _project(self.layout, vector, result := np.empty(len(self.places)))
        return result

    def squares(self, weights: Array) -> Array:
        """The weighted sum of squares of each column, where a single weight stands for all."""
        _squares(self.layout, weights, result := np.empty(len(self.places)))
        return result

    def sparse(self) -> Any:
        limits = np.concatenate([[0], np.cumsum(self.places[:, 1] - self.places[:, 0])])
        values, rows = np.empty(limits[-1]), np.empty(limits[-1], np.int64)
        _pack(self.layout, limits, values, rows)
        return scipy.sparse.csc_array((values, rows, limits), (self.rows, len(self.places)))


# These loops make no arrays, and counting references to arrays would cost more than a short column does.
loop = njit(cache=True, fastmath=FAST, error_model="numpy", _nrt=False)  # type: ignore[call-overload]
inline = njit(cache=True, fastmath=FAST, error_model="numpy", inline="always")


def _prefetch(typing: Any, array: Any, position: Any) -> Any:
    """A hint that this entry of a contiguous array will soon be read. It is harmless past the array's end."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start = context.make_array(array)(context, builder, arguments[0]).data
        pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        hint = builder.module.declare_intrinsic(
            "llvm.prefetch", [pointer], ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        )
        builder.call(hint, [builder.bitcast(builder.gep(start, [arguments[1]]), pointer), word(0), word(3), word(1)])

    return types.void(array, types.intp), emit


prefetch: Any = intrinsic(_prefetch)


@inline
def prefetch_column(layout: Layout, j: int) -> None:
    data, indices, places, _, _ = layout
    for k in range(places[j, 0], min(places[j, 1], places[j, 0] + PREFETCHED), 2 * LINE):
        prefetch(data, k)
        prefetch(data, k + LINE)
        prefetch(indices, k)


@inline
def _place(places: Array, j: int) -> tuple[Any, Any, Any]:
    """Unsigned, which spares the loops their test for negative positions."""
    return np.uint64(places[j, 0]), np.uint64(places[j, 1] - places[j, 0]), np.uint64(places[j, 2])


@inline
def dot(layout: Layout, j: int, vector: Array) -> float:
    data, indices, places, scales, span = layout
    total, (first, count, offset) = 0.0, _place(places, j)
    if count == span:
        for i in range(count):
            total += data[first + i] * vector[offset + i]
    else:
        for k in range(first, first + count):
            total += data[k] * vector[offset + indices[k]]
    return scales[j] * total


@inline
def add(layout: Layout, j: int, amount: float, weights: Array, vector: Array) -> None:
    """vector += amount weights column, where a single weight stands for all."""
    data, indices, places, scales, span = layout
    first, count, offset = _place(places, j)
    amount *= scales[j] * (weights[0] if len(weights) == 1 else 1.0)
    if count == span:
        for i in range(count):
            vector[offset + i] += amount * data[first + i] * (1.0 if len(weights) == 1 else weights[offset + i])
    else:
        for k in range(first, first + count):
            row = offset + indices[k]
            vector[row] += amount * data[k] * (1.0 if len(weights) == 1 else weights[row])


@loop
def _combine(layout: Layout, amounts: Array, result: Array, one: Array) -> None:
    for j in range(len(amounts)):
        if amounts[j] != 0:
            add(layout, j, amounts[j], one, result)


@loop
def _project(layout: Layout, vector: Array, result: Array) -> None:
    for j in range(len(result)):
        result[j] = dot(layout, j, vector)


@loop
def _squares(layout: Layout, weights: Array, result: Array) -> None:
    data, indices, places, scales, span = layout
    for j in range(len(result)):
        total, (first, count, offset) = 0.0, _place(places, j)
        if len(weights) == 1:
            for k in range(first, first + count):
                total += weights[0] * data[k] ** 2
        elif count == span:
            for i in range(count):
                total += weights[offset + i] * data[first + i] ** 2
        else:
            for k in range(first, first + count):
                total += weights[offset + indices[k]] * data[k] ** 2
        result[j] = scales[j] ** 2 * total


@loop
def _pack(layout: Layout, limits: Array, values: Array, rows: Array) -> None:
    data, indices, places, scales, span = layout
    for j in range(len(places)):
        (first, count, offset), target = _place(places, j), np.uint64(limits[j])
        for i in range(count):
            values[target + i] = scales[j] * data[first + i]
            rows[target + i] = offset + (i if count == span else np.uint64(indices[first + i]))


@loop
def scale_entries(data: Array, indices: Array, by_row: Array) -> None:
    for k in range(len(data)):
        data[k] *= by_row[indices[k]]


@njit(cache=True)
def submatrix(matrix: Array, chosen: Array) -> Array:
    result = np.empty((len(chosen), len(chosen)))
    for i in range(len(chosen)):
        row = matrix[chosen[i]]
        for j in range(len(chosen)):
            result[i, j] = row[np.uint64(chosen[j])]
    return result
