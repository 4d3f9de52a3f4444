"""Cheap approximate inverses of a Newton matrix."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from karush.backends.linalg.curvature import Curvature, GroupHessian
from karush.backends.linalg.factor import Solver, unit_scale
from karush.backends.linalg.gram import Cache
from karush.backends.operators import Matrix, Operator
from karush.function import Array

# Beside a ridge, the data's own diagonal counts for this share: in full it would spread the ridge's equal eigenvalues.
DATA_SHARE = 1e-2


def _diagonal_of(stiffness: Array | Operator | None) -> Array:
    if isinstance(stiffness, GroupHessian):
        return stiffness.diagonal()
    if isinstance(stiffness, Matrix):
        return stiffness.array.diagonal()
    if isinstance(stiffness, Operator):
        probe = np.random.default_rng(0).choice([-1.0, 1.0], stiffness.shape[0])
        return np.full(len(probe), probe @ (stiffness @ probe) / len(probe))
    assert stiffness is not None
    return stiffness


def diagonals(diagonal: Array, pieces: Sequence[Curvature]) -> tuple[Array, Array]:
    """About the matrix's diagonal: what comes entry by entry, and what comes through data."""
    own, through_data = diagonal.copy(), np.zeros(len(diagonal))
    for piece in pieces:
        for place, part in piece.matrix.parts:
            is_own = part.is_selection and part.shape[1] > 1
            (own if is_own else through_data)[place] += part.gram_diagonal(_diagonal_of(piece.stiffness))
    return own, through_data


def preconditioner(diagonal: Array, pieces: Sequence[Curvature], cache: Cache) -> Solver:
    own, through_data = diagonals(diagonal, pieces)
    inverse = unit_scale(own + DATA_SHARE * through_data) ** 2
    return lambda residual: inverse * residual
