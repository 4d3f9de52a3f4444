"""Helpers that the nodes' NumPy source may call. Emitted programs carry copies, so they use NumPy and SciPy alone."""

from typing import Any

import numpy as np
import scipy.sparse


def as_array(value: Any) -> Any:
    return scipy.sparse.csr_array(value, dtype=float) if scipy.sparse.issparse(value) else np.asarray(value, float)


def dense(array: Any) -> Any:
    return array.toarray() if scipy.sparse.issparse(array) else array


def pick(array: Any, *indices: Any) -> Any:
    """Index from 1 on each axis; None takes the whole axis."""
    if scipy.sparse.issparse(array):
        array = array.tocsr()
    for axis, index in reversed(list(enumerate(indices))):
        if index is not None:
            index = np.asarray(index)
            wrong = (index < 1) | (index > array.shape[axis]) | (index != np.floor(index))
            if wrong.any():
                raise IndexError(f"index {index[wrong].flat[0]:g} is not one of 1..{array.shape[axis]}")
            array = array[(slice(None),) * axis + (index.astype(int)[()] - 1,)]
            array = dense(array) if array.ndim < 2 else array
    return array


def block(rows: list[list[Any]]) -> Any:
    """A block matrix in which vectors are columns. It is sparse if that saves much."""
    rows = [[part if np.ndim(part) == 2 else np.reshape(part, (-1, 1)) for part in row] for row in rows]
    parts = [part for row in rows for part in row]
    if 4 * sum(part.size for part in parts) > sum(part.shape[0] * part.shape[1] for part in parts):
        return np.block([[dense(part) for part in row] for row in rows])
    return scipy.sparse.vstack([scipy.sparse.hstack(list(map(scipy.sparse.coo_array, row))) for row in rows], "csr")


def kron(left: Any, right: Any) -> Any:
    if scipy.sparse.issparse(left) or scipy.sparse.issparse(right):
        return scipy.sparse.csr_array(scipy.sparse.kron(left, right))
    return np.kron(left, right)


def root_factor(matrix: Any) -> Any:
    """A square F with F' F = (P + P') / 2, by Cholesky's method with pivots, on P scaled to a unit diagonal."""
    sizes = np.sqrt(np.abs(matrix.diagonal()))
    if scipy.sparse.issparse(matrix) and matrix.count_nonzero() == np.count_nonzero(matrix.diagonal() > 0):
        return scipy.sparse.diags_array(sizes, format="csr")
    sizes[sizes == 0] = 1.0
    balanced = dense(matrix + matrix.T) / (2 * np.outer(sizes, sizes))
    upper, order, rank, _ = scipy.linalg.lapack.dpstrf(balanced)
    upper[rank:] = 0.0
    factor = np.triu(upper)[:, np.argsort(order)]
    left_over = order[rank:] - 1
    unexplained = balanced[np.ix_(left_over, left_over)] - factor[:, left_over].T @ factor[:, left_over]
    if np.abs(unexplained).max(initial=0.0) > 1e-4:
        raise np.linalg.LinAlgError("the matrix is not positive semidefinite")
    return factor * sizes


def centred(points: Any) -> Any:
    """Distances lose fewer digits about the mean. Sparse points stay as they are."""
    return points if scipy.sparse.issparse(points) else points - points.mean(axis=0)


def rbf_profile(inner: Any, left_squares: Any, right_squares: Any, gamma: float) -> Any:
    """Turn a block of inner products into kernel values, in place."""
    inner *= 2 * gamma
    inner -= gamma * left_squares[:, None]
    inner -= gamma * right_squares
    return np.exp(inner, out=inner)


def rbf_between(left: Any, right: Any, gamma: float) -> Any:
    if not (scipy.sparse.issparse(left) or scipy.sparse.issparse(right)):
        left, right = left - right.mean(axis=0), centred(right)
    return rbf_profile(dense(left @ right.T), (left * left).sum(axis=1), (right * right).sum(axis=1), gamma)


def poly_profile(inner: Any, left_squares: Any, right_squares: Any, degree: float, constant: float) -> Any:
    inner += constant
    inner **= degree
    return inner


def kernel_matrix(profile: Any, points: Any, *settings: float) -> Any:
    inner = dense(points @ points.T)
    squares = inner.diagonal().copy()
    return profile(inner, squares, squares, *settings)
