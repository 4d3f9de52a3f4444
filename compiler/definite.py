"""Whether a matrix is positive (semi)definite, to within the rounding of its entries."""

from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse

# With its diagonal scaled to 1, a semidefinite matrix may have eigenvalues down to minus an allowance times its largest
# row norm. The coarse one is for entries that were plainly stored to few digits or in single precision.
ALLOWANCE = 1e-8
COARSE_ALLOWANCE = 1e-5
COARSE_DIGITS = 7
# A diagonal entry is scaled as if it were at least this share of the largest: below that it is rounding noise.
NOISE = 1e-10
ASYMMETRY = 1e-6
DENSE_UP_TO = 128  # rows in use, up to which a sparse matrix is sooner checked as a dense one


def asymmetry(matrix: Any) -> float:
    """The largest gap between mirrored entries as a share of the largest entry, or 0 if it is within rounding."""
    if not matrix.shape[0] or (not scipy.sparse.issparse(matrix) and scipy.linalg.issymmetric(matrix)):
        return 0.0
    gap, scale = abs(matrix - matrix.T).max(), abs(matrix).max()
    return float(gap / scale) if gap > ASYMMETRY * scale else 0.0


def psd_violation(matrix: Any, strict: bool = False) -> str | None:
    """Why the symmetric part of a dense or sparse matrix is not semidefinite (definite, if `strict`), or None."""
    diagonal = np.asarray(matrix.diagonal(), dtype=float)
    if not diagonal.size:
        return None
    floor, worst = NOISE * max(diagonal.max(), 0.0), int(diagonal.argmin())
    if diagonal[worst] <= 0 if strict else diagonal[worst] < -COARSE_ALLOWANCE * floor:
        return f"its diagonal entry {worst + 1} is {diagonal[worst]:.6g}"
    if not floor:
        return "its diagonal is zero but the rest is not" if abs(matrix + matrix.T).max() else None
    if scipy.sparse.issparse(matrix) and np.count_nonzero(diagonal) == matrix.count_nonzero() and diagonal[worst] >= 0:
        return None
    scale = 1 / np.sqrt(diagonal if strict else np.maximum(diagonal, floor))
    scaled, used = _scaled(matrix, scale)
    if strict:
        is_definite = _stays_definite(scaled, -len(scale) * np.finfo(float).eps)
        return None if is_definite else "it has an eigenvalue that is not positive"
    size = np.sqrt(min((scaled * scaled).sum(axis=1).max(), len(scale)))
    # Where a diagonal entry is only noise, so is its row.
    noise = COARSE_ALLOWANCE * (diagonal[used] < floor)
    if _stays_definite(scaled, ALLOWANCE * size + noise):
        return None
    if _is_coarse(matrix) and _stays_definite(scaled, COARSE_ALLOWANCE * size + noise):
        return None
    return "it has a negative eigenvalue"


def _scaled(matrix: Any, scale: Any) -> tuple[Any, Any]:
    """The symmetric part, with rows and columns scaled, on the rows that are in use; and which those are."""
    if not scipy.sparse.issparse(matrix):
        half = matrix * scale[:, None] * (scale / 2)
        return half + half.T, slice(None)
    entries, is_used = matrix.tocoo(), np.zeros(len(scale), bool)
    is_used[entries.row] = is_used[entries.col] = True
    number, size = np.cumsum(is_used) - 1, np.count_nonzero(is_used)
    values = entries.data * scale[entries.row] * (scale[entries.col] / 2)
    half = scipy.sparse.coo_array((values, (number[entries.row], number[entries.col])), (size, size))
    half = half.toarray() if size <= DENSE_UP_TO else half.tocsr()
    return half + half.T, is_used


def _is_coarse(matrix: Any) -> bool:
    entries = matrix.data if scipy.sparse.issparse(matrix) else matrix
    entries = abs(entries[entries != 0])
    with np.errstate(all="ignore"):
        digits = entries / 10 ** (np.floor(np.log10(entries)) + 1 - COARSE_DIGITS)
        return bool((entries.astype(np.float32) == entries).all() or np.allclose(digits, digits.round(), 0, 1e-6))


def _stays_definite(matrix: Any, shift: Any) -> bool:
    """Whether the matrix, with `shift` added to its diagonal, is diagonally dominant or has a Cholesky factor."""
    diagonal = matrix.diagonal()
    if (diagonal + shift > abs(matrix).sum(axis=1) - abs(diagonal)).all():
        return True
    if not scipy.sparse.issparse(matrix):
        shifted = matrix.copy()
        np.fill_diagonal(shifted, diagonal + shift)
        return not scipy.linalg.lapack.dpotrf(shifted.T, overwrite_a=True, clean=False)[1]
    import qdldl

    places = np.arange(len(diagonal) + 1)
    added = scipy.sparse.csr_array((np.broadcast_to(shift, diagonal.shape), places[:-1], places), matrix.shape)
    shifted = scipy.sparse.csc_matrix((matrix + added).T)
    try:
        return bool((qdldl.Solver(shifted).factors()[1] > 0).all())
    except (RuntimeError, ValueError):  # a pivot is exactly zero
        return False
