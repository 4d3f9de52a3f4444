"""Products and sums of operators, in the simplest form that does not blow up the data."""

from __future__ import annotations

import numpy as np
import scipy.sparse

from karush.backends.operators import Diagonal, Kronecker, Matrix, Operator, Product, Scaled, Total, to_dense
from karush.backends.operators.base import is_one, scale_rows
from karush.function import Array, filled

# A product is multiplied out if the result is at most this many times the size of its factors, or is tiny.
GROWTH = 3
TINY = 10_000


class Identity(Diagonal):
    def __init__(self, size: int) -> None:
        super().__init__(filled(size, 1.0))


def selection(positions: Array, columns: int) -> Operator:
    """Row r picks entry positions[r]; a negative position gives a row of zeros."""
    picked = positions >= 0
    if len(positions) == columns and (positions == np.arange(columns)).all():
        return Identity(columns)
    pointers = np.concatenate([[0], np.cumsum(picked)])
    return Matrix(scipy.sparse.csr_array((np.ones(pointers[-1]), positions[picked], pointers), (len(picked), columns)))


def ones(rows: int, columns: int) -> Operator:
    return Identity(1) if rows == columns == 1 else Matrix(filled((rows, columns), 1.0))


def scaled(left: float | Array, operator: Operator, right: float | Array = 1.0) -> Operator:
    if isinstance(operator, Diagonal):
        return Diagonal(left * operator.values if is_one(right) else left * operator.values * right)
    if isinstance(operator, Scaled):
        return Scaled(left * operator.left, operator.inner, operator.right * right)
    if isinstance(operator, Matrix) and not operator.is_sparse and 1 in operator.shape:
        array = scale_rows(left, operator.array)
        return Matrix(array if is_one(right) else array * right)
    return Scaled(left, operator, right)


def _core(operator: Operator) -> Operator:
    return operator.inner if isinstance(operator, Scaled) else operator


def is_sparse(operator: Operator) -> bool:
    core = _core(operator)
    return isinstance(core, Diagonal) or (isinstance(core, Matrix) and core.is_sparse)


def _is_plain(operator: Operator) -> bool:
    return isinstance(_core(operator), Matrix | Diagonal)


def compose(outer: Operator, inner: Operator) -> Operator:
    if isinstance(inner, Identity):
        return outer
    if isinstance(outer, Diagonal):
        return inner if isinstance(outer, Identity) else scaled(outer.values, inner)
    if isinstance(inner, Diagonal):
        return scaled(1.0, outer, inner.values)
    if not (is_sparse(outer) and is_sparse(inner)):
        if outer.shape[0] == 1:
            return Matrix((inner.T @ to_dense(outer.explicit())[0])[None, :])
        if inner.shape[1] == 1:
            return Matrix((outer @ to_dense(inner.explicit())[:, 0])[:, None])
    if isinstance(outer, Kronecker) and isinstance(inner, Kronecker) and outer.left.shape[1] == inner.left.shape[0]:
        return Kronecker(compose(outer.left, inner.left), compose(outer.right, inner.right))
    if isinstance(outer, Kronecker) and isinstance(inner, Product) and isinstance(inner.outer, Kronecker):
        return Product(compose(outer, inner.outer), inner.inner)
    product = Product(outer, inner)
    entries = product.entries if is_sparse(outer) and is_sparse(inner) else outer.shape[0] * inner.shape[1]
    if _is_plain(outer) and _is_plain(inner) and entries <= max(TINY, GROWTH * (outer.entries + inner.entries)):
        return _tidy(product.explicit())
    return product


def _tidy(matrix: Array) -> Operator:
    return Matrix(matrix if isinstance(matrix, np.ndarray) else scipy.sparse.csr_array(matrix))


def kronecker(left: Operator, right: Operator) -> Operator:
    if right.shape == (1, 1) and isinstance(right, Identity):
        return left
    if left.shape == (1, 1) and isinstance(left, Identity):
        return right
    if isinstance(left, Diagonal) and isinstance(right, Diagonal):
        return Diagonal(np.outer(left.values, right.values).ravel())
    return Kronecker(left, right)


def _scales(operator: Operator) -> tuple[float | Array, float | Array]:
    return (operator.left, operator.right) if isinstance(operator, Scaled) else (1.0, 1.0)


def add(first: Operator, second: Operator) -> Operator:
    if isinstance(first, Diagonal) and isinstance(second, Diagonal):
        return Diagonal(first.values + second.values)
    (left, right), (other_left, other_right) = _scales(first), _scales(second)
    if _core(first) is _core(second) and np.all(right == other_right):
        return scaled(left + other_left, _core(first), right)
    if _is_plain(first) and _is_plain(second):
        return _tidy(first.explicit() + second.explicit())
    return Total([part for item in (first, second) for part in getattr(item, "summands", [item])])


def multiple(first: Operator, second: Operator) -> Array | None:
    """The vector s such that first = diag(s) second, where their structure shows one; NaN where both rows are zero."""
    if isinstance(first, Diagonal) and isinstance(second, Diagonal):
        return first.values / second.values
    if first.shape[1] == 1:
        return to_dense(first.explicit())[:, 0] / to_dense(second.explicit())[:, 0]
    (left, right), (other_left, other_right) = _scales(first), _scales(second)
    if _core(first) is _core(second) and np.all(right == other_right):
        return np.broadcast_to(np.divide(left, other_left), first.shape[:1])
    return None
