"""Operators made of other operators, and never multiplied out until a back end asks."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any

import numpy as np
import scipy.sparse

from karush.backends.operators.base import Diagonal, Operator, to_dense
from karush.function import Array


class Product(Operator):
    def __init__(self, outer: Operator, inner: Operator) -> None:
        self.outer, self.inner, self.shape = outer, inner, (outer.shape[0], inner.shape[1])

    def __matmul__(self, v: Array) -> Array:
        return self.outer @ (self.inner @ v)

    @property
    def T(self) -> Operator:
        return Product(self.inner.T, self.outer.T)

    def explicit(self) -> Any:
        inner = self.inner.explicit()
        if scipy.sparse.issparse(inner) and 2 * inner.nnz < inner.shape[0]:
            # Most of the outer operator meets only zeros, as in A' diag(p) A, and may be too large to form.
            used = np.unique(inner.tocoo().row)
            return self.outer.columns(used) @ inner.tocsr()[used]
        return self.outer.explicit() @ inner

    @property
    def entries(self) -> int:
        paths = self.outer.entries * self.inner.entries // max(1, self.inner.shape[0])
        return min(paths, self.shape[0] * self.shape[1])

    @property
    def work(self) -> int:
        return self.outer.work + self.inner.work

    def magnitude(self, v: Array) -> Array:
        return self.outer.magnitude(self.inner.magnitude(v))

    def gram(self, weights: Array) -> Any:
        if self.inner.shape[0] ** 2 > self.outer.entries:
            return super().gram(weights)
        inner = self.inner.explicit()
        return inner.T @ self.outer.gram(weights) @ inner

    def gram_diagonal(self, weights: Array) -> Array:
        if self.inner.is_selection and self.inner.T.is_selection or self.outer.is_selection:
            return self.inner.gram_diagonal(self.outer.gram_diagonal(weights))
        return super().gram_diagonal(weights)

    def rows(self, indices: Array) -> Operator | None:
        outer = self.outer.rows(indices)
        return outer and Product(outer, self.inner)

    @property
    def is_selection(self) -> bool:
        return self.outer.is_selection and self.inner.is_selection


class Total(Operator):
    def __init__(self, summands: Sequence[Operator]) -> None:
        self.summands, self.shape = tuple(summands), summands[0].shape

    def __matmul__(self, v: Array) -> Array:
        return reduce(add, (summand @ v for summand in self.summands))

    @property
    def T(self) -> Operator:
        return Total([summand.T for summand in self.summands])

    def explicit(self) -> Any:
        return reduce(add, (summand.explicit() for summand in self.summands))

    @property
    def entries(self) -> int:
        return min(sum(summand.entries for summand in self.summands), self.shape[0] * self.shape[1])

    @property
    def work(self) -> int:
        return sum(summand.work for summand in self.summands)

    def magnitude(self, v: Array) -> Array:
        return reduce(add, (summand.magnitude(v) for summand in self.summands))


class Kronecker(Operator):
    """V -> left V right', on a matrix V that is stored by rows."""

    def __init__(self, left: Operator, right: Operator) -> None:
        self.left, self.right = left, right
        self.shape = (left.shape[0] * right.shape[0], left.shape[1] * right.shape[1])

    def _through(self, on_left: Any, on_right: Any, v: Array) -> Array:
        if v.ndim == 2:
            (rows, down), (columns, across), count = self.left.shape, self.right.shape, v.shape[1]
            half = on_left(v.reshape(down, across * count)).reshape(rows, across, count)
            whole = on_right(half.swapaxes(0, 1).reshape(across, rows * count))
            return whole.reshape(columns, rows, count).swapaxes(0, 1).reshape(rows * columns, count)
        return on_right(on_left(v.reshape(self.left.shape[1], self.right.shape[1])).T).T.ravel()

    def __matmul__(self, v: Array) -> Array:
        if v.ndim == 1 and isinstance(self.right, Diagonal):
            # The diagonal goes on whichever side of the product is shorter.
            matrix, scale = v.reshape(self.left.shape[1], -1), self.right.values
            is_tall = self.left.shape[0] > self.left.shape[1]
            return (self.left @ (matrix * scale) if is_tall else (self.left @ matrix) * scale).ravel()
        return self._through(self.left.__matmul__, self.right.__matmul__, v)

    @property
    def T(self) -> Operator:
        return Kronecker(self.left.T, self.right.T)

    def explicit(self) -> Any:
        left, right = self.left.explicit(), self.right.explicit()
        if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
            return np.kron(left, right)
        return scipy.sparse.csr_array(scipy.sparse.kron(left, right, format="coo"))

    def columns(self, indices: Array) -> Any:
        down, across = np.divmod(indices, self.right.shape[1])
        left, right = self.left.columns(down), self.right.columns(across)
        if isinstance(left, np.ndarray) and isinstance(right, np.ndarray):
            return (left[:, None, :] * right).reshape(self.shape[0], len(indices))
        return super().columns(indices)

    @property
    def entries(self) -> int:
        return self.left.entries * self.right.entries

    @property
    def work(self) -> int:
        return self.left.work * self.right.shape[1] + self.right.work * self.left.shape[0]

    def magnitude(self, v: Array) -> Array:
        return self._through(self.left.magnitude, self.right.magnitude, v)

    def gram(self, weights: Array) -> Any:
        if not isinstance(self.right, Diagonal) or self.left.entries < self.left.shape[0] * self.left.shape[1]:
            return super().gram(weights)
        size, width = self.left.shape[1], self.right.shape[0]
        result, by_column = np.zeros((size, width, size, width)), weights.reshape(-1, width) * self.right.values**2
        for column, own in enumerate(by_column.T):
            is_repeated = column and np.array_equal(own, by_column[:, 0])
            result[:, column, :, column] = result[:, 0, :, 0] if is_repeated else to_dense(self.left.gram(own))
        return result.reshape(size * width, -1)

    def gram_diagonal(self, weights: Array) -> Array:
        by_left = [self.left.gram_diagonal(column) for column in weights.reshape(self.left.shape[0], -1).T]
        if isinstance(self.right, Diagonal):
            return (np.array(by_left).T * self.right.values**2).ravel()
        return np.concatenate([self.right.gram_diagonal(row) for row in np.array(by_left).T])

    @property
    def is_selection(self) -> bool:
        return self.left.is_selection and self.right.is_selection


class Blocks(Operator):
    """Operators side by side, each on its own slice of x and zero elsewhere. The slices are disjoint and in order."""

    def __init__(self, shape: tuple[int, int], parts: Sequence[tuple[slice, Operator]]) -> None:
        self.shape, self.parts = shape, tuple(parts)

    def __matmul__(self, v: Array) -> Array:
        total = None
        for columns, part in self.parts:
            total = part @ v[columns] if total is None else total + part @ v[columns]
        return np.zeros((self.shape[0], *v.shape[1:])) if total is None else total

    @property
    def T(self) -> Operator:
        return _Stacked(self)

    def add_transposed(self, u: Array, total: Array) -> None:
        """total += A' u, in place."""
        for columns, part in self.parts:
            total[columns] += part.T @ u

    def gram_diagonal(self, weights: Array) -> Array:
        result = np.zeros(self.shape[1])
        for columns, part in self.parts:
            result[columns] = part.gram_diagonal(weights)
        return result

    def rows(self, indices: Array) -> Blocks | None:
        parts = [(columns, taken) for columns, part in self.parts if (taken := part.rows(indices))]
        return Blocks((len(indices), self.shape[1]), parts) if len(parts) == len(self.parts) else None

    def explicit(self) -> Any:
        if 4 * self.entries > self.shape[0] * self.shape[1]:
            matrix = np.zeros(self.shape)
            for columns, part in self.parts:
                matrix[:, columns] = to_dense(part.explicit())
            return matrix
        return self.sparse()

    def sparse(self) -> scipy.sparse.csr_array:
        placed = []
        for columns, part in self.parts:
            own = scipy.sparse.csr_array(part.explicit())
            placed.append(scipy.sparse.csr_array((own.data, own.indices + columns.start, own.indptr), self.shape))
        return reduce(add, placed) if placed else scipy.sparse.csr_array(self.shape)

    @property
    def entries(self) -> int:
        return sum(part.entries for _, part in self.parts)

    @property
    def work(self) -> int:
        return sum([part.work for _, part in self.parts])

    def magnitude(self, v: Array) -> Array:
        return sum(
            (part.magnitude(v[columns]) for columns, part in self.parts), np.zeros((self.shape[0], *v.shape[1:]))
        )


class _Stacked(Operator):
    """The transpose of `Blocks`."""

    def __init__(self, blocks: Blocks) -> None:
        self.blocks, self.shape = blocks, blocks.shape[::-1]

    def __matmul__(self, v: Array) -> Array:
        result = np.zeros((self.shape[0], *v.shape[1:]))
        for rows, part in self.blocks.parts:
            result[rows] = part.T @ v
        return result

    @property
    def T(self) -> Operator:
        return self.blocks

    def explicit(self) -> Any:
        return self.blocks.explicit().T

    @property
    def entries(self) -> int:
        return self.blocks.entries

    def magnitude(self, v: Array) -> Array:
        result = np.zeros((self.shape[0], *v.shape[1:]))
        for rows, part in self.blocks.parts:
            result[rows] = part.T.magnitude(v)
        return result
