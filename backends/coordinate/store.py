"""The columns of the losses' matrices, read in place or copied as they are first needed, with their Gram matrix."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from karush.backends.boxed import ENTRY, FLOP
from karush.backends.boxed.face import LARGEST_FACE
from karush.backends.boxed.pieces import identity_of
from karush.backends.boxed.split import diagonal_of, peel
from karush.backends.coordinate.columns import NO_INDICES, ONE, Columns, scale_entries, submatrix
from karush.backends.linalg.dense import end_to_end
from karush.backends.operators import Blocks, Kronecker, Matrix, Operator, Product, Scaled, to_dense
from karush.backends.operators.base import is_one, row_chunks
from karush.function import Array, filled

# What it costs to get an entry ready for a sparse Gram matrix, beside an entry of a plain loop.
SPARSE_SETUP = 15
# The mean square of the rows' lengths, beside the square of their mean.
UNEVENNESS = 1.5
# The Gram matrix starts again once it holds this many more columns than three times those asked for.
SPARE_MEMBERS = 200
GRAM_ROWS = 2048
# The share of the cost of the whole Gram matrix that may go on extending it piecemeal.
WHOLE_SHARE = 0.2


def _signature(operator: Operator) -> Any:
    left, core, right = peel(operator)
    inner = identity_of(core) if (values := diagonal_of(core)) is None else values.tobytes()
    if isinstance(core, Kronecker):
        inner = _signature(core.left), _signature(core.right)
    return np.asarray(left).tobytes(), inner, np.asarray(right).tobytes()


class Layered(NamedTuple):
    """The map W -> X W on `layers` columns, where variable j is entry order[j] of W by rows."""

    matrix: Operator
    layers: int
    order: Array


def _layered(operator: Operator) -> Layered:
    (left, core, right), order = peel(operator), np.arange(operator.shape[1])
    plain = Layered(operator, 1, order)
    if isinstance(core, Product) and core.inner.entries == core.inner.shape[0] == len(order):
        cells = scipy.sparse.coo_array(core.inner.explicit())
        if (cells.data == 1).all() and len(np.unique(cells.row)) == len(np.unique(cells.col)) == len(order):
            core, order = core.outer, cells.row[np.argsort(cells.col)]
    if isinstance(core, Kronecker) and np.ndim(left) == np.ndim(right) == 0:
        values = diagonal_of(core.right)
        if values is not None and len(values) > 1 and (values == values[0]).all():
            return Layered(Scaled(left * right * values[0], core.left), len(values), order)
    return plain


class Store:
    """Several matrices, one above another. Where each is X W on k columns, X is held once for all k layers."""

    def __init__(self, matrices: list[Blocks], blocks: tuple[slice, ...]) -> None:
        # Variable j is column slot[j] // layers of the stored matrix, in layer slot[j] % layers.
        self.layers, self.slot = 1, np.arange(blocks[-1].stop)
        found = [(place, _layered(part)) for place, part in matrices[0].parts] if len(matrices) == 1 else []
        counts = {layered.layers for _, layered in found}
        if len(counts) == 1 and not any(block.stop % min(counts) for block in blocks):
            self.layers = min(counts)
            for place, layered in found:
                self.slot[place] = place.start + layered.order
        self.matrices, self.blocks, size = matrices, blocks, blocks[-1].stop // self.layers
        self.rows = sum(matrix.shape[0] for matrix in matrices)
        self.span = self.rows // self.layers
        self.data, self.indices, self.filled, self.is_dense = np.empty(0), NO_INDICES, 0, True
        self.places, self.is_missing, self.norms = np.zeros((size, 3), np.intp), np.ones(size, bool), np.zeros(size)
        self.scales = filled(size, 1.0)
        self.is_borrowed = len(found) == 1 and found[0][1].matrix.shape[1] == blocks[-1].stop and self._borrow()
        self._extending = 0.0  # the seconds spent on reading the Gram matrix's members again
        self._by_column: dict[int, Any] = {}
        self._weights, self._members, self._gram = np.empty(0), np.empty(0, np.intp), np.empty((0, 0))
        self._position = np.full(blocks[-1].stop, -1)

    def _borrow(self) -> bool:
        """Read the one matrix whole: where it lies if that is by columns, and from one copy if it is sparse."""
        left, core, right = peel(self.matrices[0].parts[0][1])
        if not isinstance(core, Matrix):
            return False
        array = core.array
        if core.is_sparse and array.format in ("csr", "csc") and array.has_canonical_format:
            array = array.tocsc(copy=bool(np.ndim(left)))
            data, indices, limits = array.data, _unsigned(array.indices), array.indptr
        elif not core.is_sparse and array.flags.f_contiguous and not np.ndim(left):
            data, indices, limits = array.T.ravel(), NO_INDICES, np.arange(array.shape[1] + 1) * self.span
        else:
            return False
        # Numba would compile every loop again for another kind of array.
        if not (data.flags.carray and indices.flags.carray and data.dtype == np.float64):
            return False
        if np.ndim(left):
            scale_entries(data, indices, np.array(left))
        self.data, self.indices, self.filled, self.is_dense = data, indices, len(data), not core.is_sparse
        self.places[:, 0], self.places[:, 1] = limits[:-1], limits[1:]
        self.scales[:] = right if np.ndim(left) else left * right
        return True

    @staticmethod
    def shared(matrices: list[Blocks], blocks: tuple[slice, ...], cache: dict[Any, Any]) -> Store:
        """The last run's store if it holds the same matrices, as it does along a path."""
        signature = blocks, [(m.shape, [(place, _signature(part)) for place, part in m.parts]) for m in matrices]
        if Store not in cache or cache[Store][0] != signature:
            cache[Store] = signature, Store(matrices, blocks)
        return cache[Store][1]

    @property
    def lengths(self) -> Array:
        """The length of each variable's column, or zero if it has not been needed yet."""
        return self.norms if self.layers == 1 else self.norms[self.slot // self.layers]

    def by_layers(self, vector: Array) -> Array:
        """From the order of the matrices' rows to that of the stored columns."""
        return vector.reshape(-1, self.layers).T.ravel()

    def times(self, variables: Array, amounts: Array) -> Array:
        return self.columns(variables).combine(amounts).reshape(self.layers, -1).T.ravel()

    def transposed_times(self, variables: Array, vector: Array) -> Array:
        return self.columns(variables).project(self.by_layers(vector))

    def columns(self, variables: Array) -> Columns:
        held = self.slot[variables] // self.layers
        if len(missing := held[self.is_missing[held]]):
            missing = np.unique(missing) if self.layers > 1 else missing
            for block in () if self.is_borrowed else self.blocks:
                start, stop = block.start // self.layers, block.stop // self.layers
                if len(wanted := missing[(start <= missing) & (missing < stop)]):
                    self._append(wanted, self._fetch(block, wanted - start))
            self.norms[missing], self.is_missing[missing] = np.sqrt(self._held(missing).squares(ONE)), False
        columns = self._held(held)
        if self.layers > 1:
            columns.places[:, 2] = self.slot[variables] % self.layers * self.span
        return columns

    def _held(self, held: Array) -> Columns:
        return Columns(self.data, self.indices, self.places.take(held, 0), self.scales[held], self.span, self.rows)

    def _fetch(self, block: slice, wanted: Array) -> Any:
        """These columns as the rows of a new dense or CSR array."""
        parts = [next((part for place, part in matrix.parts if place == block), None) for matrix in self.matrices]
        operators = [_layered(part).matrix if part and self.layers > 1 else part for part in parts]
        heights = [matrix.shape[0] // self.layers for matrix in self.matrices]
        if all(operator is None or _is_dense(peel(operator)[1]) for operator in operators):
            rows = self._next_rows(wanted, is_whole=2 * (block.stop - block.start) > len(self.slot))
            for operator, piece in zip(operators, end_to_end(heights)):
                if operator is None:
                    rows[:, piece] = 0.0
                else:
                    self._rows_of(operator, wanted, rows[:, piece])
            return rows
        stack = [
            np.zeros((len(wanted), height)) if operator is None else self._rows_of(operator, wanted)
            for operator, height in zip(operators, heights)
        ]
        if len(stack) == 1:
            return stack[0]
        if all(isinstance(rows, np.ndarray) for rows in stack):
            return np.hstack(stack)
        return scipy.sparse.hstack([scipy.sparse.csr_array(rows) for rows in stack], format="csr")

    def _next_rows(self, wanted: Array, is_whole: bool) -> Array:
        """Where these dense columns will be stored. Room for all of a matrix costs nothing until it is written."""
        end = self.filled + len(wanted) * self.span
        self.data = _with_room(self.data, self.filled, end, len(self.places) * self.span if is_whole else 0)
        return self.data[self.filled : end].reshape(len(wanted), self.span)

    def _rows_of(self, operator: Operator, wanted: Array, room: Array | None = None) -> Any:
        left, core, right = peel(operator)
        if isinstance(core, Kronecker):
            outer, inner = np.divmod(wanted, core.right.shape[1])
            rows = _kronecker_rows(self._rows_of(core.left, outer), self._rows_of(core.right, inner))
        elif isinstance(core, Matrix) and not core.is_sparse:
            rows = np.empty((len(wanted), core.shape[0])) if room is None else room
            for run in row_chunks(core.shape[0], len(wanted)):
                rows[:, run] = core.array[run].T[wanted]
        elif isinstance(core, Matrix):
            if id(core) not in self._by_column:
                self._by_column[id(core)] = scipy.sparse.csr_array(core.array.T)
            rows = self._by_column[id(core)][wanted]
        else:
            rows = core.columns(wanted).T.copy()
        right = right[wanted] if isinstance(right, np.ndarray) and right.ndim else right
        if isinstance(rows, np.ndarray):
            if not is_one(right):
                rows *= np.reshape(right, (-1, 1))
            if not is_one(left):
                rows *= left
            return rows
        rows = scipy.sparse.csr_array(rows)
        rows.sum_duplicates()
        rows.data *= np.repeat(right, np.diff(rows.indptr)) if np.ndim(right) else right
        scale_entries(rows.data, _unsigned(rows.indices), np.full(rows.shape[1], left))
        return rows

    def _append(self, held: Array, rows: Any) -> None:
        is_dense = isinstance(rows, np.ndarray)
        values = rows.ravel() if is_dense else rows.data
        start, end = self.filled, self.filled + len(values)
        if not start and not is_dense:
            self.data, self.indices = values, _unsigned(rows.indices)
        elif not np.may_share_memory(values, self.data):
            self.data = _with_room(self.data, start, end)
            self.data[start:end] = values
            if not is_dense:
                self.indices = _with_room(self.indices, start, end)
                self.indices[start:end] = rows.indices
        limits = start + (np.arange(len(held) + 1) * self.span if is_dense else rows.indptr.astype(np.intp))
        self.places[held, 0], self.places[held, 1] = limits[:-1], limits[1:]
        self.filled, self.is_dense = end, self.is_dense and is_dense

    def by_groups(self, variables: Array, rows: slice, vectors: Array) -> Array:
        """For each group of these rows and each of these columns, the inner product with the group's vector."""
        sample, layer = np.divmod(np.arange(rows.start, rows.stop), self.layers)
        mixing = vectors.ravel(), layer * self.span + sample, np.arange(0, vectors.size + 1, vectors.shape[1])
        by_column = scipy.sparse.csr_array(mixing, (len(vectors), self.rows)).tocsc()
        return (by_column @ self.columns(variables).sparse()).toarray()

    def _unknown(self, variables: Array, weights: Array) -> Array:
        is_crowded = len(self.slot) > len(self._members) > min(LARGEST_FACE, 3 * len(variables) + SPARE_MEMBERS)
        # Only plain dense columns can be added to a Gram matrix for much less than it costs to start again.
        must_start_again = (not self.is_dense or self.layers > 1) and (self._position[variables] < 0).any()
        if is_crowded or must_start_again or not (weights is self._weights or np.array_equal(weights, self._weights)):
            self._position[self._members] = -1
            self._weights, self._members, self._extending = weights, self._members[:0], 0.0
        return variables[self._position[variables] < 0]

    def gram_time(self, variables: Array, weights: Array) -> float:
        if not (new := len(self._unknown(variables, weights))):
            return 0.0
        if self.is_dense:
            return self._dense_time(new)
        entries = self.columns(variables).entries
        return (UNEVENNESS * entries**2 / self.rows + SPARSE_SETUP * (entries + new**2 / 4)) * ENTRY

    def _dense_time(self, new: int) -> float:
        known = len(self._members)
        return (new * (new + 2 * known) / self.layers * FLOP + (new + known) * 2 * ENTRY) * self.span

    def _dense_gram(self, variables: Array, others: Array | None, weights: Array) -> Array:
        """Of these columns with the others, or with themselves, a run of rows at a time."""
        table = self.data[: self.filled].reshape(-1, self.span)
        sides = [variables] if others is None else [variables, others]
        held = [self.places[self.slot[side] // self.layers, 0] // self.span for side in sides]
        gram, roots = np.zeros((len(held[0]), len(held[-1]))), np.sqrt(weights)
        for start in range(0, self.span, GRAM_ROWS):
            pieces = [table[side, start : start + GRAM_ROWS] for side in held]
            for piece in pieces if len(weights) > 1 else ():
                piece *= roots[start : start + GRAM_ROWS]
            gram += pieces[0] @ pieces[-1].T
        gram *= self.scales[self.slot[sides[0]] // self.layers, None] * (weights[0] if len(weights) == 1 else 1.0)
        gram *= self.scales[self.slot[sides[-1]] // self.layers]
        return gram

    def _extend_gram(self, new: Array, weights: Array) -> None:
        known, total = len(self._members), len(self._members) + len(new)
        if not self.is_dense:
            gram = Matrix(self.columns(new).sparse()).gram(np.broadcast_to(weights, self.rows).copy())
            self._gram = np.ascontiguousarray(to_dense(gram))
        elif self.layers > 1:
            self._gram = np.zeros((total, total))
            for layer in range(self.layers):
                own = np.flatnonzero(self.slot[new] % self.layers == layer)
                part = weights if len(weights) == 1 else weights.reshape(self.layers, -1)[layer]
                self._gram[np.ix_(own, own)] = self._dense_gram(new[own], None, part)
        elif not known:
            self._gram = self._dense_gram(new, None, weights)
        else:
            if total > len(self._gram):
                self._gram, old = np.empty((min(total + known, len(self.slot)),) * 2), self._gram
                self._gram[:known, :known] = old[:known, :known]
            self._gram[known:total, known:total] = self._dense_gram(new, None, weights)
            self._gram[known:total, :known] = self._dense_gram(new, self._members, weights)
            self._gram[:known, known:total] = self._gram[known:total, :known].T

    def _or_all(self, new: Array) -> Array:
        """Each extension reads all the members again, so once they have cost much it is cheaper to finish the job."""
        self._extending += len(self._members) * self.span * 2 * ENTRY
        rest = np.flatnonzero(self._position < 0)
        if self._extending < WHOLE_SHARE * self._dense_time(len(rest)):
            return new
        self.columns(rest)
        return rest

    def gram(self, variables: Array, weights: Array) -> Array:
        """A' diag(weights) A on these stored columns, as a new dense array."""
        if not self.rows:
            return np.zeros((len(variables), len(variables)))
        if len(new := self._unknown(variables, weights)):
            if self.is_dense and len(self._members) and len(self.slot) <= min(LARGEST_FACE, self.rows):
                new = self._or_all(new)
            self._extend_gram(new, weights)
            self._position[new] = len(self._members) + np.arange(len(new))
            self._members = np.concatenate([self._members, new])
        return submatrix(self._gram, self._position[variables])


def _is_dense(operator: Operator) -> bool:
    return isinstance(operator, Matrix) and not operator.is_sparse


def _unsigned(indices: Array) -> Array:
    return indices.astype(np.int32, copy=False).view(np.uint32)


def _with_room(array: Array, kept: int, needed: int, most: int = 0) -> Array:
    if needed <= len(array):
        return array
    larger = np.empty(max(needed, most or 4 * needed), array.dtype)
    larger[: min(kept, len(array))] = array[:kept]
    return larger


def _kronecker_rows(outer: Any, inner: Any) -> Any:
    """The Kronecker product of each row of one array with the same row of the other."""
    outer, inner = scipy.sparse.csr_array(outer), scipy.sparse.coo_array(inner)
    spread = outer[inner.row].tocoo()
    places = inner.row[spread.row], spread.col.astype(np.intp) * inner.shape[1] + inner.col[spread.row]
    shape = outer.shape[0], outer.shape[1] * inner.shape[1]
    return scipy.sparse.csr_array((spread.data * inner.data[spread.row], places), shape)
