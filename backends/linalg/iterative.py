"""Preconditioned conjugate gradients on a Newton matrix that is never formed.

A few equalities are kept by projection (Gould, Hribar and Nocedal, 2001).
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from karush.backends.linalg.curvature import Curvature
from karush.backends.linalg.factor import Cholesky, Solver
from karush.backends.linalg.layout import CALL, ENTRY, READ, product_seconds
from karush.backends.operators import Operator
from karush.function import Array

MOST_EQUALITIES = 64
REDUNDANCY = 1e-14  # the shift that lets equalities repeat each other


class Iterated(NamedTuple):
    step: Array
    moves: list[Array]  # of every piece
    multipliers: Array  # of the equalities, end to end
    has_converged: bool


def iteration_seconds(size: int, pieces: Sequence[Curvature]) -> float:
    equalities = sum(piece.matrix.shape[0] for piece in pieces if piece.stiffness is None)
    if equalities > min(MOST_EQUALITIES, size / 4):
        return np.inf
    forms = sum(piece.stiffness.work for piece in pieces if isinstance(piece.stiffness, Operator))
    return 2 * product_seconds(pieces) + READ * (forms + 3 * equalities * size) + 3 * (CALL + ENTRY * size)


class ConjugateGradients:
    def __init__(self, diagonal: Array, pieces: Sequence[Curvature], precondition: Solver) -> None:
        self.diagonal, self.pieces, self.precondition = diagonal, pieces, precondition
        equalities = [matrix for matrix, stiffness in pieces if stiffness is None]
        self.normals = [row for matrix in equalities for row in (matrix.T @ np.eye(matrix.shape[0])).T]
        if self.normals:
            self.rows, self.images = np.array(self.normals), np.array(list(map(precondition, self.normals)))
            self.schur = Cholesky(self.images @ self.rows.T, REDUNDANCY)

    def _times(self, v: Array) -> tuple[Array, list[Array]]:
        product, moves = self.diagonal * v, [piece.matrix @ v for piece in self.pieces]
        for piece, move in zip(self.pieces, moves):
            if piece.stiffness is not None:
                piece.matrix.add_transposed(piece.resist(move), product)
        return product, moves

    def _projected(self, residual: Array, multipliers: Array) -> Array:
        """Moves into the multipliers what they can take of the residual, in place, and preconditions the rest."""
        if self.normals:
            taken = self.schur(self.images @ residual)
            multipliers += taken
            residual -= taken @ self.rows
        return self.precondition(residual)

    def solve(
        self, right: Array, on_rows: Array, accuracy: float, limit: int, check_clock: Callable[[], None]
    ) -> Iterated:
        """Stops when the residual, in the preconditioner's norm, has fallen to the share `accuracy`."""
        step, residual, multipliers = np.zeros(len(right)), right.copy(), np.zeros(len(on_rows))
        moves = [np.zeros(piece.matrix.shape[0]) for piece in self.pieces]
        if on_rows.any():
            step = self.schur(on_rows) @ self.images
            product, moves = self._times(step)
            residual -= product
        direction = self._projected(residual, multipliers)
        size = residual @ direction
        target = accuracy**2 * size
        for iteration in range(limit):
            check_clock()
            product, turns = self._times(direction)
            bend = direction @ product
            # Along a direction with no curvature, the line search must find the length.
            length = size / bend if bend > 0 else float(not iteration)
            for total, part in zip([step, residual, *moves], [direction, -product, *turns]):
                total += length * part
            preconditioned = self._projected(residual, multipliers)
            previous, size = size, residual @ preconditioned
            if size <= target or not bend > 0:
                return Iterated(step, moves, multipliers, True)
            direction = preconditioned + size / previous * direction
        return Iterated(step, moves, multipliers, False)
