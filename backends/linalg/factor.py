"""Dense factorisations that balance their matrix first, and put up with a deficient rank."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.linalg import blas, lapack

from karush.function import Array

Solver = Callable[[Array], Array]

# NumPy and SciPy each have a pool of threads, which fight for the cores. From this order on, stay with NumPy's.
THREADED_FROM = 100
SHIFT_GROWTH = 100.0


def unit_scale(sizes: Array) -> Array:
    """1 / sqrt(sizes); an entry that has no size takes the largest one."""
    if np.count_nonzero(sizes > 0) < len(sizes):
        sizes = np.where(sizes > 0, sizes, max(sizes.max(), 0.0) or 1.0)
    return sizes**-0.5


def _upper_factor(matrix: Array) -> Array | None:
    if len(matrix) < THREADED_FROM:
        upper, info = lapack.dpotrf(matrix.T, clean=False)
        return None if info else upper
    try:
        return np.linalg.cholesky(matrix).T
    except np.linalg.LinAlgError:
        return None


class Cholesky:
    """Solves with a semidefinite matrix, whose diagonal grows by the share `shift`, or more if that is needed."""

    def __init__(self, matrix: Array, shift: float) -> None:
        self.scale = unit_scale(matrix.diagonal())
        balanced = matrix * self.scale
        balanced *= self.scale[:, None]
        while shift < SHIFT_GROWTH:
            balanced.flat[:: len(matrix) + 1] += shift
            if (upper := _upper_factor(balanced)) is not None:
                self.upper = upper
                return
            shift *= SHIFT_GROWTH
        raise np.linalg.LinAlgError("the Newton matrix is not finite, or not semidefinite")

    def __call__(self, right: Array) -> Array:
        half = blas.dtrsv(self.upper, self.scale * right, trans=1, overwrite_x=True)
        return self.scale * blas.dtrsv(self.upper, half, overwrite_x=True)

    def condition(self) -> float:
        """An estimate of the balanced matrix's condition number."""
        reciprocal = lapack.dpocon(self.upper, len(self.upper) ** 0.5)[0]
        return 1 / reciprocal if reciprocal > 0 else np.inf


def saddle_scales(top: Array, bottom: Array, squares: Array) -> tuple[Array, Array]:
    """Scales that balance [C E'; E -S], from the diagonals of C and S and the squared entries of E."""
    curved = top > 0
    rows = unit_scale(bottom + squares @ np.divide(1.0, top, out=np.zeros(len(top)), where=curved))
    return unit_scale(top if curved.all() else np.where(curved, top, squares.T @ rows**2)), rows


def saddle_solver(top: Array, coupling: Array, bottom: Array, shift: float) -> Solver:
    """Solves with [top coupling'; coupling -bottom], for semidefinite top and bottom."""
    if not len(bottom):
        return Cholesky(top, shift) if len(top) else np.copy
    if not len(top):
        negated = Cholesky(bottom, shift)
        return lambda right: -negated(right)
    size = len(top)
    scale = np.concatenate(saddle_scales(top.diagonal(), bottom.diagonal(), coupling**2))
    matrix = np.empty((len(scale), len(scale)))
    matrix[:size, :size], matrix[size:, size:] = top, -bottom
    matrix[size:, :size], matrix[:size, size:] = coupling, coupling.T
    matrix *= scale
    matrix *= scale[:, None]
    diagonal = np.einsum("ii->i", matrix)
    diagonal[:size] += shift
    diagonal[size:] -= shift
    factors, pivots, info = lapack.dgetrf(matrix.T, overwrite_a=True)
    if info:
        if shift > 1:
            raise np.linalg.LinAlgError("the Newton matrix is singular")
        return saddle_solver(top, coupling, bottom, SHIFT_GROWTH * shift)
    return lambda right: scale * lapack.dgetrs(factors, pivots, scale * right, overwrite_b=True)[0]
