"""Dense products A' S B of operators, which hold at most a chunk of the data a second time."""

from __future__ import annotations

from typing import Any

import numpy as np

from karush.backends.operators import Diagonal, Matrix, Operator, Scaled, Window, to_dense
from karush.backends.operators.base import CHUNK_ENTRIES, is_one, scale_rows
from karush.function import Array

Cache = dict[Any, Any]

WORTH_KEEPING = 10_000  # multiplications in a Gram matrix, below which the search for it takes longer


def _identity(array: Any) -> tuple[Any, ...]:
    """The same for each view of the same data, such as X.T taken twice."""
    entries = array if isinstance(array, np.ndarray) else array.data
    return "gram", entries.__array_interface__["data"], entries.strides, array.shape, type(array)


def gram(operator: Operator, weights: Array, cache: Cache) -> Array:
    """A' diag(weights) A, which must not be written to. With equal weights it is worked out once for each A."""
    if isinstance(operator, Scaled):
        inner = gram(operator.inner, weights * operator.left**2, cache)
        return inner if is_one(operator.right) else scale_rows(operator.right, inner) * operator.right
    if isinstance(operator, Matrix) and operator.gram_work > WORTH_KEEPING and weights.min() == weights.max():
        key = _identity(operator.array)
        if key not in cache:
            cache[key] = operator.array, to_dense(operator.gram(np.ones(len(weights))))
        return weights[0] * cache[key][1]
    return to_dense(operator.gram(weights))


def cross(left: Operator, stiffness: Array | Operator, right: Operator) -> Array:
    """left' stiffness right."""
    if right.shape[1] > left.shape[1]:
        return cross(right, stiffness, left).T
    form = Diagonal(stiffness) if isinstance(stiffness, np.ndarray) else stiffness
    if isinstance(left, Diagonal) and isinstance(right, Diagonal):
        return left.values[:, None] * to_dense(form.explicit()) * right.values
    if isinstance(left, Window) and isinstance(right, Window):
        return to_dense(form.explicit())[left.place, right.place]
    rows, columns = right.shape
    step = max(1, CHUNK_ENTRIES // rows, columns // 8 if right.entries * 2 > rows * columns else 1)
    if columns <= step and isinstance(right, Matrix):
        return left.T @ (form @ to_dense(right.array))
    pieces = (right @ np.eye(columns, min(step, columns - start), -start) for start in range(0, columns, step))
    return np.hstack([left.T @ (form @ piece) for piece in pieces])


def sandwich(operator: Operator, stiffness: Array | Operator, cache: Cache) -> Array:
    """A' stiffness A."""
    if isinstance(stiffness, np.ndarray):
        return gram(operator, stiffness, cache)
    return cross(operator, stiffness, operator)
