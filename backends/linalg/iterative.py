"""Preconditioned conjugate gradients on a Newton matrix that is never formed.

A few rows are kept by projection (Gould, Hribar and Nocedal, 2001): equalities, and dense rows that may grow stiff.
Such a row reads  A dx - w = right side,  with a new unknown w that has the row's stiffness.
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
FEW_ROWS = 16
REDUNDANCY = 1e-14  # the shift that lets equalities repeat each other


class Iterated(NamedTuple):
    step: Array
    moves: list[Array]  # of every piece
    multipliers: Array  # of the kept rows, end to end
    has_converged: bool


def iteration_seconds(size: int, pieces: Sequence[Curvature]) -> float:
    equalities = sum(piece.matrix.shape[0] for piece in pieces if piece.stiffness is None)
    if equalities > min(MOST_EQUALITIES, size / 4):
        return np.inf
    forms = sum(piece.stiffness.work for piece in pieces if isinstance(piece.stiffness, Operator))
    return 2 * product_seconds(pieces) + READ * (forms + 3 * equalities * size) + 3 * (CALL + ENTRY * size)


def rows_to_keep(pieces: Sequence[Curvature]) -> tuple[int, ...]:
    return tuple(
        position
        for position, (matrix, stiffness) in enumerate(pieces)
        if stiffness is None or (isinstance(stiffness, np.ndarray) and matrix.shape[0] <= FEW_ROWS < matrix.entries)
    )


class ConjugateGradients:
    """Its vectors hold dx and then w."""

    def __init__(
        self, diagonal: Array, pieces: Sequence[Curvature], kept: Sequence[int], compliance: Array, precondition: Solver
    ) -> None:
        self.pieces, self.kept, self.compliance, self.size = pieces, kept, compliance, len(diagonal)
        self.diagonal = np.append(diagonal, np.divide(1.0, compliance, out=0 * compliance, where=compliance > 0))
        self.on_variables = precondition
        if kept:
            normals = [pieces[position].matrix.T @ np.eye(pieces[position].matrix.shape[0]) for position in kept]
            self.rows = np.hstack([np.hstack(normals).T, -np.eye(len(compliance))])
            self.images = np.array([self._precondition(row) for row in self.rows])
            self.schur = Cholesky(self.images @ self.rows.T, REDUNDANCY)

    def _precondition(self, v: Array) -> Array:
        found = self.on_variables(v[: self.size])
        return np.append(found, self.compliance * v[self.size :]) if self.kept else found

    def _times(self, v: Array) -> tuple[Array, list[Array]]:
        product, moves = self.diagonal * v, [piece.matrix @ v[: self.size] for piece in self.pieces]
        for position, (piece, move) in enumerate(zip(self.pieces, moves)):
            if position not in self.kept:
                piece.matrix.add_transposed(piece.resist(move), product)
        return product, moves

    def _projected(self, residual: Array, multipliers: Array) -> Array:
        """Moves into the multipliers what they can take of the residual, in place, and preconditions the rest."""
        if self.kept:
            taken = self.schur(self.images @ residual)
            multipliers += taken
            residual -= taken @ self.rows
        return self._precondition(residual)

    def solve(
        self, right: Array, on_rows: Array, accuracy: float, limit: int, check_clock: Callable[[], None]
    ) -> Iterated:
        """Stops when the residual, in the preconditioner's norm, has fallen to the share `accuracy`."""
        step, multipliers = np.zeros(len(self.diagonal)), np.zeros(len(on_rows))
        residual = np.append(right, multipliers)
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
                return Iterated(step[: self.size], moves, multipliers, True)
            direction = preconditioned + size / previous * direction
        return Iterated(step[: self.size], moves, multipliers, False)
