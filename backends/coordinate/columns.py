"""The columns of the losses' matrices, copied as they are first needed into the layout that the sweeps read."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from karush.backends.boxed import DENSE_ENTRY, ENTRY, FLOP
from karush.backends.boxed.face import LARGEST_FACE
from karush.backends.boxed.pieces import identity_of
from karush.backends.boxed.split import peel
from karush.backends.coordinate import sweeps
from karush.backends.operators import Blocks, Kronecker, Matrix, Operator, to_dense
from karush.function import Array

NO_INDICES = np.empty(0, np.uint32)
ONE = np.ones(1)
# What it costs to get an entry ready for a sparse Gram matrix, beside an entry of a plain loop.
SPARSE_SETUP = 15
CACHED_ENTRIES = 1 << 22


class Columns(NamedTuple):
    data: Array
    indices: Array
    starts: Array
    ends: Array

    @staticmethod
    def of_symmetric(matrix: Any) -> Columns:
        if isinstance(matrix, np.ndarray):
            starts = np.arange(len(matrix)) * len(matrix)
            return Columns(matrix.ravel(), NO_INDICES, starts, starts + len(matrix))
        matrix.sum_duplicates()
        limits = matrix.indptr.astype(np.intp)
        return Columns(matrix.data, matrix.indices.astype(np.uint32), limits[:-1], limits[1:])

    def only(self, chosen: Array) -> Columns:
        return Columns(self.data, self.indices, self.starts[chosen], self.ends[chosen])

    @property
    def entries(self) -> int:
        return int((self.ends - self.starts).sum())

    @property
    def entry_time(self) -> float:
        if len(self.indices) or (entries := self.entries) > CACHED_ENTRIES:
            return ENTRY
        return DENSE_ENTRY + ENTRY * sweeps.VISIT / (sweeps.VISIT + entries / len(self.starts))


def _signature(operator: Operator) -> Any:
    left, core, right = peel(operator)
    inner = (_signature(core.left), _signature(core.right)) if isinstance(core, Kronecker) else identity_of(core)
    return np.asarray(left).tobytes(), inner, np.asarray(right).tobytes()


class Store:
    """Several matrices, one above another. It also keeps the Gram matrix of the columns lately asked for."""

    def __init__(self, matrices: list[Blocks], blocks: tuple[slice, ...]) -> None:
        self.matrices, self.blocks, size = matrices, blocks, blocks[-1].stop
        self.rows = sum(matrix.shape[0] for matrix in matrices)
        self.data, self.indices, self.filled, self.is_dense = np.empty(0), NO_INDICES, 0, True
        self.starts, self.ends, self.norms = np.full(size, -1), np.full(size, -1), np.zeros(size)
        self._by_column: dict[int, Any] = {}
        self._weights, self._members, self._gram = np.empty(0), np.empty(0, np.intp), np.empty((0, 0))
        self._position = np.full(size, -1)

    @staticmethod
    def shared(matrices: list[Blocks], blocks: tuple[slice, ...], cache: dict[Any, Any]) -> Store:
        """The last run's store if it holds the same matrices, as it does along a path."""
        signature = blocks, [(m.shape, [(place, _signature(part)) for place, part in m.parts]) for m in matrices]
        if Store not in cache or cache[Store][0] != signature:
            cache[Store] = signature, Store(matrices, blocks)
        return cache[Store][1]

    def columns(self, variables: Array) -> Columns:
        missing = variables[self.starts[variables] < 0]
        if len(missing):
            for block in self.blocks:
                if len(wanted := missing[(block.start <= missing) & (missing < block.stop)]):
                    self._append(wanted, self._fetch(block, wanted - block.start))
            fresh = self.starts[missing], self.ends[missing]
            self.norms[missing] = np.sqrt(sweeps.squares(self.data, self.indices, *fresh, ONE, self.rows))
        return Columns(self.data, self.indices, self.starts[variables], self.ends[variables])

    def _fetch(self, block: slice, wanted: Array) -> Any:
        """These columns as the rows of a new dense or CSR array."""
        layers = []
        for matrix in self.matrices:
            parts = [part for place, part in matrix.parts if place == block]
            layers.append(self._rows_of(parts[0], wanted) if parts else np.zeros((len(wanted), matrix.shape[0])))
        if len(layers) <= 1:
            return layers[0] if layers else np.zeros((len(wanted), 0))
        if all(isinstance(layer, np.ndarray) for layer in layers):
            return np.hstack(layers)
        return scipy.sparse.hstack([scipy.sparse.csr_array(layer) for layer in layers], format="csr")

    def _rows_of(self, operator: Operator, wanted: Array) -> Any:
        left, core, right = peel(operator)
        if isinstance(core, Kronecker):
            outer, inner = np.divmod(wanted, core.right.shape[1])
            rows = _kronecker_rows(self._rows_of(core.left, outer), self._rows_of(core.right, inner))
        elif isinstance(core, Matrix) and not core.is_sparse:
            rows = core.array.T[wanted]
        elif isinstance(core, Matrix):
            if id(core) not in self._by_column:
                self._by_column[id(core)] = scipy.sparse.csr_array(core.array.T)
            rows = self._by_column[id(core)][wanted]
        else:
            rows = core.columns(wanted).T.copy()
        right = right[wanted] if isinstance(right, np.ndarray) and right.ndim else right
        if isinstance(rows, np.ndarray):
            for scale in (np.reshape(right, (-1, 1)), left):
                if np.size(scale) != 1 or scale != 1:
                    rows *= scale
            return rows
        rows = scipy.sparse.csr_array(rows)
        rows.sum_duplicates()
        sweeps.rescale(
            rows.data, rows.indices, rows.indptr, np.full(rows.shape[0], right), np.full(rows.shape[1], left)
        )
        return rows

    def _append(self, variables: Array, rows: Any) -> None:
        is_dense = isinstance(rows, np.ndarray)
        values = rows.ravel() if is_dense else rows.data
        start, end = self.filled, self.filled + len(values)
        if not start:
            self.data = values
            self.indices = NO_INDICES if is_dense else rows.indices.astype(np.int32, copy=False).view(np.uint32)
        else:
            self.data = _with_room(self.data, start, end)
            self.data[start:end] = values
            if not is_dense:
                self.indices = _with_room(self.indices, start, end)
                self.indices[start:end] = rows.indices
        limits = start + (np.arange(len(variables) + 1) * self.rows if is_dense else rows.indptr.astype(np.intp))
        self.starts[variables], self.ends[variables] = limits[:-1], limits[1:]
        self.filled, self.is_dense = end, self.is_dense and is_dense

    def _sparse(self, variables: Array) -> Any:
        return scipy.sparse.csc_array(sweeps.pack(*self.columns(variables), self.rows), (self.rows, len(variables)))

    def by_groups(self, variables: Array, rows: slice, vectors: Array) -> Array:
        """For each group of these rows and each of these columns, the inner product with the group's vector."""
        limits = np.arange(0, vectors.size + 1, vectors.shape[1])
        mixing = (vectors.ravel(), np.arange(rows.start, rows.stop), limits)
        return (scipy.sparse.csr_array(mixing, (len(vectors), self.rows)).tocsc() @ self._sparse(variables)).toarray()

    def _scaled_rows(self, variables: Array, scale: Array) -> Array:
        rows = self.data[: self.filled].reshape(-1, self.rows)[self.starts[variables] // self.rows]
        return rows if len(scale) == 1 else np.multiply(rows, scale, out=rows)

    def _unknown(self, variables: Array, weights: Array) -> Array:
        is_crowded = len(self._members) > min(LARGEST_FACE, 3 * len(variables) + 200)
        # Sparse columns are multiplied row by row, and adding a few costs nearly as much as starting again.
        must_start_again = not self.is_dense and (self._position[variables] < 0).any()
        if is_crowded or must_start_again or not np.array_equal(weights, self._weights):
            self._position[self._members] = -1
            self._weights, self._members = weights, self._members[:0]
        return variables[self._position[variables] < 0]

    def gram_time(self, variables: Array, weights: Array) -> float:
        if not (new := len(self._unknown(variables, weights))):
            return 0.0
        if self.is_dense:
            known = len(self._members)
            return (new * (new + 2 * known) * FLOP + (new + known) * 2 * ENTRY) * self.rows
        counts = sweeps.row_counts(*self.columns(variables), self.rows)
        return float(counts @ counts + SPARSE_SETUP * (counts.sum() + new**2 / 4)) * ENTRY

    def _extend_gram(self, new: Array, weights: Array) -> None:
        known, total = len(self._members), len(self._members) + len(new)
        if not self.is_dense:
            gram = Matrix(self._sparse(new)).gram(np.broadcast_to(weights, self.rows).copy())
            self._gram = np.ascontiguousarray(to_dense(gram))
            return
        if total > len(self._gram):
            self._gram, old = np.empty((total + min(total, known + 100),) * 2), self._gram
            self._gram[:known, :known] = old[:known, :known]
        root, common = np.sqrt(weights), weights[0] if len(weights) == 1 else 1.0
        rows = self._scaled_rows(new, root)
        self._gram[known:total, known:total] = common * (rows @ rows.T)
        if known:
            self._gram[known:total, :known] = common * (rows @ self._scaled_rows(self._members, root).T)
            self._gram[:known, known:total] = self._gram[known:total, :known].T

    def gram(self, variables: Array, weights: Array) -> Array:
        """A' diag(weights) A on these stored columns, as a new dense array."""
        if not self.rows:
            return np.zeros((len(variables), len(variables)))
        if len(new := self._unknown(variables, weights)):
            self._extend_gram(new, weights)
            self._position[new] = len(self._members) + np.arange(len(new))
            self._members = np.concatenate([self._members, new])
        return sweeps.submatrix(self._gram, self._position[variables])


def _with_room(array: Array, kept: int, needed: int) -> Array:
    if needed <= len(array):
        return array
    larger = np.empty(4 * needed, array.dtype)
    larger[: min(kept, len(array))] = array[:kept]
    return larger


def _kronecker_rows(outer: Any, inner: Any) -> Any:
    """The Kronecker product of each row of one array with the same row of the other."""
    outer, inner = scipy.sparse.csr_array(outer), scipy.sparse.coo_array(inner)
    spread = outer[inner.row].tocoo()
    places = inner.row[spread.row], spread.col.astype(np.intp) * inner.shape[1] + inner.col[spread.row]
    shape = outer.shape[0], outer.shape[1] * inner.shape[1]
    return scipy.sparse.csr_array((spread.data * inner.data[spread.row], places), shape)
