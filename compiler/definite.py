"""Whether a matrix is positive (semi)definite, to within the rounding of its entries."""

from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse

# With its diagonal scaled to 1, a semidefinite matrix may have eigenvalues down to -ALLOWANCE times its largest row
# norm. That admits entries that were stored to six digits.
ALLOWANCE = 1e-5
# A diagonal entry is scaled as if it were at least this share of the largest: below that it is rounding noise.
NOISE = 1e-10
ASYMMETRY = 1e-6


def asymmetry(matrix: Any) -> float:
    """The largest difference between mirrored entries as a share of the largest entry, or 0 if it is within rounding."""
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
    if diagonal[worst] <= 0 if strict else diagonal[worst] < -ALLOWANCE * floor:
        return f"its diagonal entry {worst + 1} is {diagonal[worst]:.6g}"
    if not floor:
        return "its diagonal is zero but the rest is not" if abs(matrix + matrix.T).max() else None
    scale = 1 / np.sqrt(diagonal if strict else np.maximum(diagonal, floor))
    scaled = matrix * scale[:, None] * (scale / 2)
    scaled = scaled + scaled.T
    row_sums = abs(scaled).sum(axis=1)
    if strict:
        shift = -len(scale) * np.finfo(float).eps
    else:
        shift = ALLOWANCE * np.sqrt(min((scaled * scaled).sum(axis=1).max(), len(scale)))
    if (2 * scaled.diagonal() + shift > row_sums).all() or _factorises(scaled, shift):
        return None
    return "it has an eigenvalue that is not positive" if strict else "it has a negative eigenvalue"


def _factorises(matrix: Any, shift: float) -> bool:
    """Whether matrix + shift I has a Cholesky factor. A dense matrix is overwritten."""
    if not scipy.sparse.issparse(matrix):
        matrix[np.diag_indices_from(matrix)] += shift
        return not scipy.linalg.lapack.dpotrf(matrix.T, overwrite_a=True, clean=False)[1]
    import qdldl

    shifted = scipy.sparse.csc_matrix(matrix + shift * scipy.sparse.eye_array(matrix.shape[0]))
    try:
        return bool((qdldl.Solver(shifted).factors()[1] > 0).all())
    except (RuntimeError, ValueError):  # a pivot is exactly zero
        return False
