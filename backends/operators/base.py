"""Linear maps that remember what they are, so that dense data stays dense and sparse data sparse."""

from __future__ import annotations

from functools import cached_property, reduce
from operator import iadd
from typing import Any

import numpy as np
import scipy.sparse

from karush.function import Array

# Rows of a dense matrix are worked on in pieces of about this many entries, which stay in cache.
CHUNK_ENTRIES = 1 << 17
MOST_PICKS = 5_000
# A sparse Gram matrix that takes this many multiplications is worth loading compiled code for.
COMPILED_FROM = 200_000
# A product is worth remembering if the matrix has this many entries for each row and column.
REMEMBERED_DEPTH = 12
# Up to this share of the columns, it is quicker to pick out those that a product needs.
FEW_COLUMNS = 0.3


def to_dense(matrix: Any) -> Array:
    return matrix if isinstance(matrix, np.ndarray) or not scipy.sparse.issparse(matrix) else matrix.toarray()


def scale_rows(scale: float | Array, array: Any) -> Any:
    if array.ndim == 1 or not isinstance(scale, np.ndarray) or not scale.ndim:
        return scale * array
    return array * scale.reshape(-1, 1)


def is_one(scale: float | Array) -> bool:
    return not isinstance(scale, np.ndarray) and scale == 1


def row_chunks(rows: int, columns: int) -> list[slice]:
    step = max(1, CHUNK_ENTRIES // max(1, columns))
    return [slice(start, start + step) for start in range(0, rows, step)]


def gram_chunk(rows: int, columns: int) -> int:
    """How many rows to take at a time: enough that adding up the pieces' Gram matrices costs little."""
    return max(CHUNK_ENTRIES // max(1, columns), min(4 * columns, rows // 4 + 1))


def _own_product(matrix: Array) -> Array:
    # NumPy sees that a product is symmetric, and takes half the time, only if both sides share their memory.
    return matrix.T @ matrix


class Operator:
    """A matrix A. `A @ v` and `A.T @ u` take a vector, or a dense matrix of columns, and return a new array."""

    shape: tuple[int, int]

    def __matmul__(self, v: Array) -> Array:
        raise NotImplementedError

    @property
    def T(self) -> Operator:
        raise NotImplementedError

    def explicit(self) -> Any:
        """A as a dense or a sparse array, whichever is natural. It may share the user's data: never write to it."""
        raise NotImplementedError

    @property
    def entries(self) -> int:
        """About how many numbers `explicit` holds."""
        raise NotImplementedError

    @property
    def work(self) -> int:
        """About how many multiplications a product with a vector takes."""
        return self.entries

    def magnitude(self, v: Array) -> Array:
        """|A| v: the sizes of the terms in a product, for v >= 0."""
        return abs(self.explicit()) @ v

    def columns(self, indices: Array) -> Any:
        """These columns, as a dense or a sparse array."""
        matrix = self.explicit()
        return (matrix.tocsc() if scipy.sparse.issparse(matrix) else matrix)[:, indices]

    def gram(self, weights: Array) -> Any:
        """A' diag(weights) A for weights >= 0, as a new dense or sparse array."""
        matrix = self.explicit()
        return matrix.T @ scale_rows(weights, matrix)

    def gram_diagonal(self, weights: Array) -> Array:
        """The diagonal of `gram`."""
        return Matrix(self.explicit()).gram_diagonal(weights)

    def rows(self, indices: Array) -> Operator | None:
        """A copy of these rows, or None where they cannot be had cheaply."""
        return None

    @property
    def is_selection(self) -> bool:
        """Whether no row has more than one entry, so that `gram` is diagonal."""
        return self.shape[1] == 1

    @property
    def gram_work(self) -> float:
        """About how many multiplications `gram` takes."""
        return self.entries**2 / max(1, 2 * self.shape[0])


class Matrix(Operator):
    """A dense or a sparse array, held without a copy.

    A large one remembers its last product on each side. The certificate often asks for those that the back end has just
    had, and so does the next solve along a path.
    """

    def __init__(self, array: Any) -> None:
        self.array, self.shape = array, array.shape
        self.is_sparse = not isinstance(array, np.ndarray)
        self._transposed: Matrix | None = None
        self._is_large = array.size > CHUNK_ENTRIES and array.size > REMEMBERED_DEPTH * sum(self.shape)
        self._products: dict[bool, tuple[Array, Array]] = {}
        self._side = False

    def __matmul__(self, v: Array) -> Array:
        if v.ndim == 1 and not (self._is_large or self.is_sparse):
            return self.array.dot(v)
        if v.ndim == 1 and v.dtype == np.float64 and (picks := self._picks) is not None:
            if self.array.format == "csr":
                return self.array.data * v[picks]
            return np.bincount(picks, self.array.data * v, self.shape[0])
        if not self._is_large or v.ndim != 1 or v.dtype != np.float64:
            return self.array @ v
        last = self._products.get(self._side)
        if last is not None and np.array_equal(last[0], v):
            return last[1].copy()
        if last is not None and last[0][-1] == -v[-1] and np.array_equal(last[0], -v):  # as from a dual to its primal
            return -last[1]
        self._products[self._side] = v.copy(), (product := self._product(v))
        return product.copy()

    @cached_property
    def _picks(self) -> Array | None:
        """Where a small selection, or its transpose, has its entries. Indexing is quicker than a call into SciPy."""
        array = self.array
        if not self.is_sparse or array.format not in ("csr", "csc") or not 0 < array.size <= MOST_PICKS:
            return None
        is_one_each = array.size == len(array.indptr) - 1 and np.diff(array.indptr).all()
        return array.indices.astype(np.intp) if is_one_each else None

    def _product(self, v: Array) -> Array:
        count = np.count_nonzero(v != 0)
        if not count:
            return np.zeros(self.shape[0])
        if self.is_sparse or not self.array.flags.f_contiguous or count > FEW_COLUMNS * len(v):
            return self.array @ v
        used = np.flatnonzero(v != 0)
        return reduce(iadd, (v[used[run]] @ self.array.T[used[run]] for run in row_chunks(int(count), self.shape[0])))

    @property
    def T(self) -> Operator:
        if self._transposed is None:
            other = Matrix(self.array.T)
            other._products, other._side = self._products, not self._side
            if self._is_large and getattr(self.array, "format", None) in ("csr", "csc"):
                other.array.has_canonical_format = self.array.has_canonical_format  # or SciPy would look again
            self._transposed = other
        return self._transposed

    def explicit(self) -> Any:
        return self.array

    @property
    def entries(self) -> int:
        return self.array.size

    def magnitude(self, v: Array) -> Array:
        if self.is_sparse:
            return self._sizes @ v
        if self.entries <= CHUNK_ENTRIES:
            return np.abs(self.array) @ v
        if self.array.flags.f_contiguous:
            pieces = row_chunks(self.shape[1], self.shape[0])
            return sum((np.abs(self.array[:, piece]) @ v[piece] for piece in pieces), np.zeros(()))
        return np.concatenate([np.abs(self.array[piece]) @ v for piece in row_chunks(*self.shape)])

    def gram(self, weights: Array) -> Any:
        if self.is_sparse:
            return self._sparse_gram(weights)
        if self.entries <= CHUNK_ENTRIES:
            return _own_product(self.array * np.sqrt(weights)[:, None])
        if weights.min() == weights.max() and self.array.flags.forc:
            return weights[0] * _own_product(self.array)
        rows, columns = self.shape
        step, roots = gram_chunk(rows, columns), np.sqrt(weights)[:, None]
        pieces = (self.array[start : start + step] * roots[start : start + step] for start in range(0, rows, step))
        return reduce(iadd, map(_own_product, pieces))

    def _sparse_gram(self, weights: Array) -> Any:
        if self.gram_work < max(COMPILED_FROM, self.shape[1] ** 2 / 8):
            return super().gram(weights)
        from karush.backends.operators.sparse_gram import dense_gram

        return dense_gram(self._by_rows.indptr, self._by_rows.indices, self._by_rows.data, weights, self.shape[1])

    @cached_property
    def _sizes(self) -> Any:
        return self.array if self.array.data.min(initial=0.0) >= 0 else abs(self.array)

    @cached_property
    def _by_rows(self) -> Any:
        return self.array.tocsr()

    def gram_diagonal(self, weights: Array) -> Array:
        if self.is_sparse:
            return self._squares_transposed @ weights
        return np.einsum("ij,ij,i->j", self.array, self.array, weights)

    @cached_property
    def _squares_transposed(self) -> Any:
        matrix = self._by_rows
        return scipy.sparse.csc_array((matrix.data**2, matrix.indices, matrix.indptr), self.shape[::-1])

    def rows(self, indices: Array) -> Operator:
        if self.is_sparse:
            return Matrix(self._by_rows[indices])
        if self.array.flags.f_contiguous:
            return Matrix(self.array.T.take(indices, axis=1).T)
        return Matrix(self.array.take(indices, axis=0) if self.array.flags.c_contiguous else self.array[indices])

    @cached_property
    def is_selection(self) -> bool:
        if not self.is_sparse or self.entries > self.shape[0]:
            return self.shape[1] == 1
        return bool(np.diff(self._by_rows.indptr).max(initial=0) <= 1)


class Diagonal(Operator):
    def __init__(self, values: Array) -> None:
        self.values, self.shape = values, (len(values), len(values))

    def __matmul__(self, v: Array) -> Array:
        return self.values * v if v.ndim == 1 else scale_rows(self.values, v)

    @property
    def T(self) -> Operator:
        return self

    def explicit(self) -> Any:
        positions = np.arange(len(self.values) + 1)
        return scipy.sparse.csr_array((self.values, positions[:-1], positions), self.shape)

    @property
    def entries(self) -> int:
        return len(self.values)

    def magnitude(self, v: Array) -> Array:
        return scale_rows(np.abs(self.values), v)

    def gram_diagonal(self, weights: Array) -> Array:
        return weights * np.square(self.values)

    @property
    def is_selection(self) -> bool:
        return True


class Scaled(Operator):
    """diag(left) A diag(right), with each scale a number or a vector."""

    def __init__(self, left: float | Array, inner: Operator, right: float | Array = 1.0) -> None:
        self.left, self.inner, self.right, self.shape = left, inner, right, inner.shape
        self._has_left, self._has_right = not is_one(left), not is_one(right)
        self._transposed: Scaled | None = None

    def __matmul__(self, v: Array) -> Array:
        product = self.inner @ (scale_rows(self.right, v) if self._has_right else v)
        return scale_rows(self.left, product) if self._has_left else product

    @property
    def T(self) -> Operator:
        if self._transposed is None:
            self._transposed = Scaled(self.right, self.inner.T, self.left)
        return self._transposed

    def explicit(self) -> Any:
        matrix = scale_rows(self.left, self.inner.explicit())
        return matrix * self.right if self._has_right else matrix

    @property
    def entries(self) -> int:
        return self.inner.entries

    @property
    def work(self) -> int:
        return self.inner.work

    def magnitude(self, v: Array) -> Array:
        return scale_rows(np.abs(self.left), self.inner.magnitude(scale_rows(np.abs(self.right), v)))

    def columns(self, indices: Array) -> Any:
        right = np.broadcast_to(self.right, self.shape[1:])[indices]
        return scale_rows(self.left, self.inner.columns(indices)) * right

    def gram(self, weights: Array) -> Any:
        return scale_rows(self.right, self.inner.gram(weights * self.left**2)) * self.right

    def gram_diagonal(self, weights: Array) -> Array:
        return self.inner.gram_diagonal(weights * self.left**2) * self.right**2

    def rows(self, indices: Array) -> Operator | None:
        inner = self.inner.rows(indices)
        left = self.left[indices] if isinstance(self.left, np.ndarray) and self.left.ndim else self.left
        return inner and Scaled(left, inner, self.right)

    @property
    def is_selection(self) -> bool:
        return self.inner.is_selection


class Window(Operator):
    """Places a vector in some of the rows of a longer one, which is zero elsewhere; or, transposed, cuts it out."""

    def __init__(self, length: int, place: slice, cuts: bool = False) -> None:
        self.length, self.place, self.cuts = length, place, cuts
        self.shape = (place.stop - place.start, length) if cuts else (length, place.stop - place.start)

    def __matmul__(self, v: Array) -> Array:
        if self.cuts:
            return v[self.place].copy()
        result = np.zeros((self.length, *v.shape[1:]), v.dtype)
        result[self.place] = v
        return result

    @property
    def T(self) -> Operator:
        return Window(self.length, self.place, not self.cuts)

    def explicit(self) -> Any:
        return scipy.sparse.eye_array(*self.shape, k=self.place.start * (1 if self.cuts else -1), format="csr")

    @property
    def entries(self) -> int:
        return min(self.shape)

    def magnitude(self, v: Array) -> Array:
        return self @ v

    def gram_diagonal(self, weights: Array) -> Array:
        return self.T @ weights

    @property
    def is_selection(self) -> bool:
        return True
