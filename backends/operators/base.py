"""Linear maps that remember what they are, so that dense data stays dense and sparse data sparse."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse

from karush.function import Array

# Rows of a dense matrix are worked on in pieces of about this many entries, which stay in cache.
CHUNK_ENTRIES = 1 << 17


def to_dense(matrix: Any) -> Array:
    return matrix.toarray() if scipy.sparse.issparse(matrix) else matrix


def scale_rows(scale: float | Array, array: Any) -> Any:
    if np.ndim(scale) == 0 or array.ndim == 1:
        return scale * array
    return array * np.reshape(scale, (-1, 1))


def row_chunks(rows: int, columns: int) -> list[slice]:
    step = max(1, CHUNK_ENTRIES // max(1, columns))
    return [slice(start, start + step) for start in range(0, rows, step)]


class Operator:
    """A matrix A. `A @ v` and `A.T @ u` take a vector, or a dense matrix of columns, and return a new array."""

    shape: tuple[int, int]

    def __matmul__(self, v: Array) -> Array:
        raise NotImplementedError

    @property
    def T(self) -> Operator:
        raise NotImplementedError

    def explicit(self) -> Any:
        """A itself, as a dense or a sparse array, whichever is natural. It may share the user's data: never write to it."""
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


class Matrix(Operator):
    """A dense or a sparse array, held without a copy."""

    def __init__(self, array: Any) -> None:
        self.array, self.shape = array, array.shape
        self.is_sparse = not isinstance(array, np.ndarray)
        self._transposed: Matrix | None = None

    def __matmul__(self, v: Array) -> Array:
        return self.array @ v

    @property
    def T(self) -> Operator:
        if self._transposed is None:
            self._transposed = Matrix(self.array.T)
        return self._transposed

    def explicit(self) -> Any:
        return self.array

    @property
    def entries(self) -> int:
        return self.array.size

    def magnitude(self, v: Array) -> Array:
        if self.is_sparse or self.entries <= CHUNK_ENTRIES:
            return abs(self.array) @ v
        if self.array.flags.f_contiguous:
            pieces = row_chunks(self.shape[1], self.shape[0])
            return sum((np.abs(self.array[:, piece]) @ v[piece] for piece in pieces), np.zeros(()))
        return np.concatenate([np.abs(self.array[piece]) @ v for piece in row_chunks(*self.shape)])


class Diagonal(Operator):
    def __init__(self, values: Array) -> None:
        self.values, self.shape = values, (len(values), len(values))

    def __matmul__(self, v: Array) -> Array:
        return scale_rows(self.values, v)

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


class Scaled(Operator):
    """diag(left) A diag(right), with each scale a number or a vector."""

    def __init__(self, left: float | Array, inner: Operator, right: float | Array = 1.0) -> None:
        self.left, self.inner, self.right, self.shape = left, inner, right, inner.shape

    def __matmul__(self, v: Array) -> Array:
        return scale_rows(self.left, self.inner @ scale_rows(self.right, v))

    @property
    def T(self) -> Operator:
        return Scaled(self.right, self.inner.T, self.left)

    def explicit(self) -> Any:
        matrix = scale_rows(self.left, self.inner.explicit())
        return matrix if np.ndim(self.right) == 0 and self.right == 1 else matrix * self.right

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
