"""Inverses of matrices that are singular, or would be but for rounding."""

from typing import Any

import numpy as np


def _units(matrix: Any) -> Any:
    """Dividing the rows and the columns by these leaves ones on the diagonal."""
    units = np.sqrt(np.abs(matrix.diagonal()))
    return np.where(units > 0, units, 1.0)


def is_singular(matrix: Any) -> bool:
    """To working precision, whatever the units of its rows and columns."""
    units = _units(matrix)
    return not np.isfinite(matrix).all() or np.linalg.matrix_rank(matrix / np.outer(units, units)) < len(matrix)


def inverse_form(matrix: Any, target: Any, size: float | None, tol: float) -> float:
    """t' pinv(M) t for a psd M, and +inf if t misses its range by more than tol size. With no size it cannot.

    A plain pseudo-inverse would invert the tiny eigenvalues, of either sign, that rounding leaves in place of zeros.
    """
    units = _units(matrix)
    eigenvalues, vectors = np.linalg.eigh(matrix / np.outer(units, units))
    parts = np.abs(vectors.T @ (target / units))
    rounding = max(len(parts) * np.finfo(float).eps * eigenvalues[-1], -2 * eigenvalues[0])
    is_kept = eigenvalues > rounding
    if size is not None:
        # Along a flat direction, an error in t would be magnified without limit.
        is_flat = eigenvalues <= max(tol * eigenvalues[-1], rounding)
        allowance = max(tol, rounding) * size * (np.abs(vectors.T) @ (1 / units))
        parts = np.maximum(parts - is_flat * allowance, 0.0)
        if parts[~is_kept].any():
            return np.inf
    return float(np.sum(parts[is_kept] ** 2 / eigenvalues[is_kept]))
