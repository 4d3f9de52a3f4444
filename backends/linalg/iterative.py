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
    moves: list[Array]
    has_converged: bool


def iteration_seconds(size: int, pieces: Sequence[Curvature]) -> float:
    forms = sum(piece.stiffness.work for piece in pieces if isinstance(piece.stiffness, Operator))
    return 2 * product_seconds(pieces) + READ * forms + 3 * (CALL + ENTRY * size)


def conjugate_gradients(
    diagonal: Array, pieces: Sequence[Curvature], right: Array, precondition: Solver, accuracy: float, limit: int
) -> Iterated:
    """Stops when the residual, in the preconditioner's norm, has fallen to the share `accuracy`."""
    step, residual = np.zeros(len(right)), right.copy()
    moves = [np.zeros(piece.matrix.shape[0]) for piece in pieces]
    direction = precondition(residual)
    size = residual @ direction
    target = accuracy**2 * size
    for iteration in range(limit):
        product, turns = diagonal * direction, [piece.matrix @ direction for piece in pieces]
        for piece, turn in zip(pieces, turns):
            piece.matrix.add_transposed(piece.resist(turn), product)
        bend = direction @ product
        if not bend > 0:
            return Iterated(step, moves, True) if iteration else Iterated(direction, turns, True)
        for total, part in zip([step, *moves], [direction, *turns]):
            total += size / bend * part
        residual -= size / bend * product
        preconditioned = precondition(residual)
        previous, size = size, residual @ preconditioned
        if size <= target:
            return Iterated(step, moves, True)
        direction = preconditioned + size / previous * direction
    return Iterated(step, moves, False)
