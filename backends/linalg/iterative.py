"""Preconditioned conjugate gradients on a Newton matrix that is never formed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from karush.backends.linalg.curvature import Curvature
from karush.backends.linalg.factor import Solver
from karush.backends.linalg.layout import CALL, ENTRY, READ, product_seconds
from karush.backends.operators import Operator
from karush.function import Array


class Iterated(NamedTuple):
    step: Array
    has_converged: bool


def iteration_seconds(size: int, pieces: Sequence[Curvature]) -> float:
    forms = sum(piece.stiffness.work for piece in pieces if isinstance(piece.stiffness, Operator))
    return 2 * product_seconds(pieces) + READ * forms + 3 * (CALL + ENTRY * size)


def conjugate_gradients(
    diagonal: Array, pieces: Sequence[Curvature], right: Array, precondition: Solver, accuracy: float, limit: int
) -> Iterated:
    """Stops when the residual, in the preconditioner's norm, has fallen to the share `accuracy`."""
    step, residual = np.zeros(len(right)), right.copy()
    direction = precondition(residual)
    size = residual @ direction
    target = accuracy**2 * size
    for iteration in range(limit):
        product = diagonal * direction
        for piece in pieces:
            piece.matrix.add_transposed(piece.resist(piece.matrix @ direction), product)
        bend = direction @ product
        if not bend > 0:
            return Iterated(step if iteration else direction, True)
        step += size / bend * direction
        residual -= size / bend * product
        preconditioned = precondition(residual)
        previous, size = size, residual @ preconditioned
        if size <= target:
            return Iterated(step, True)
        direction = preconditioned + size / previous * direction
    return Iterated(step, False)
