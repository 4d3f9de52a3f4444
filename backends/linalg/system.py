"""The one linear system behind every Newton step. With a diagonal D and pieces A' S A, it finds dx and each u in

    D dx + force + sum of A' u = 0,        u = S A dx + load        (for an equality:  A dx + load = 0).

A load is the piece's share of the right-hand side, left in its own rows, where no digits are lost to cancellation.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from karush.backends.linalg.curvature import Curvature, GroupHessian, diagonal_or_form
from karush.backends.linalg.dense import DenseFactors, end_to_end
from karush.backends.linalg.factor import Cholesky
from karush.backends.linalg.gram import Cache
from karush.backends.linalg.iterative import conjugate_gradients, iteration_seconds
from karush.backends.linalg.layout import Layout, choose_layout
from karush.backends.linalg.preconditioners import preconditioner
from karush.backends.program import Program
from karush.function import Array, Hessian

LEAST_SHIFT = 1e-15
REFINEMENTS = 4
EXPECTED_CG_ITERATIONS = 40
MOST_CG_ITERATIONS = 2000
# A kept row with less than this share of the greatest stiffness is given that much.
LEAST_STIFFNESS = 1e-40
ANY_DIAGONAL = np.zeros(0)


class Solution(NamedTuple):
    step: Array
    moves: list[Array]  # A dx
    duals: list[Array]  # u


def outline(program: Program) -> list[Curvature]:
    """Pieces with the structure of a Program's Newton matrix, for estimates. Their values mean nothing."""
    pieces = [Curvature(q.argument.matrix, diagonal_or_form(q.form)) for q in program.quadratics]
    for constraint in program.constraints:
        pieces.append(Curvature(constraint.affine.matrix, None if constraint.kind == "equality" else ANY_DIAGONAL))
    for term in program.all_terms:
        form = ANY_DIAGONAL if term.width == 1 else GroupHessian(Hessian(), term.weight, term.width)
        pieces.append(Curvature(term.argument.matrix, form))
    return pieces


def plan(blocks: Sequence[slice], pieces: Sequence[Curvature]) -> tuple[Layout, float]:
    """The best factorisation, and the seconds that conjugate gradients are expected to take in its place."""
    layout = choose_layout(blocks, pieces)
    if any(piece.stiffness is None for piece in pieces):
        return layout, np.inf
    return layout, EXPECTED_CG_ITERATIONS * iteration_seconds(blocks[-1].stop, pieces)


class NewtonSystem:
    """Built for the structure of some pieces; `factor` then takes their current values.

    Where conjugate gradients look cheaper they are tried, until they once take longer than a factorisation would.
    """

    def __init__(
        self, blocks: Sequence[slice], pieces: Sequence[Curvature], cache: Cache, may_iterate: bool = True
    ) -> None:
        self.layout, iterating = plan(blocks, pieces)
        self.is_iterative = may_iterate and iterating < self.layout.seconds
        self.patience = int(min(MOST_CG_ITERATIONS, 2 * EXPECTED_CG_ITERATIONS * self.layout.seconds / iterating))
        self.cache = cache
        self.rows = end_to_end([pieces[position].matrix.shape[0] for position in self.layout.kept])
        if self.layout.is_sparse:
            from karush.backends.linalg.sparse import SparseFactors

            self.factors: DenseFactors | SparseFactors = SparseFactors(self.layout)
        else:
            self.factors = DenseFactors(blocks, self.layout, cache)

    @property
    def is_plain(self) -> bool:
        """Whether it is one Cholesky factorisation of the whole matrix, which needs no refinement."""
        return not (self.is_iterative or self.layout.kept or self.layout.eliminated or self.layout.is_sparse)

    def cholesky(self) -> Cholesky:
        """The factorisation of a plain system."""
        assert isinstance(self.factors, DenseFactors) and isinstance(self.factors.reduced, Cholesky)
        return self.factors.reduced

    def factor(
        self, diagonal: Array, pieces: Sequence[Curvature], shift: float = LEAST_SHIFT, is_alike: bool = False
    ) -> None:
        """If the matrix `is_alike` to the last one, their preconditioner is the same."""
        self.diagonal, self.pieces, self.shift = diagonal, pieces, shift
        if self.is_iterative:
            if not is_alike:
                self.precondition = preconditioner(diagonal, pieces, self.cache)
            return
        self.compliance = np.zeros(self.rows[-1].stop if self.rows else 0)
        for rows, position in zip(self.rows, self.layout.kept):
            stiffness = pieces[position].stiffness
            if isinstance(stiffness, np.ndarray):
                self.compliance[rows] = 1 / np.maximum(stiffness, LEAST_STIFFNESS * (stiffness.max() or 1.0))
        self.factors.factor(diagonal, pieces, self.compliance, shift)

    def solve(self, force: Array, loads: Sequence[Array | None], accuracy: float = 1e-10) -> Solution:
        """A load of None is zero. `accuracy` is the relative residual at which to stop iterating or refining."""
        if self.is_iterative:
            right = self._folded(force, loads, ())
            found = conjugate_gradients(self.diagonal, self.pieces, right, self.precondition, accuracy, self.patience)
            if found.has_converged or self.patience == MOST_CG_ITERATIONS:
                return self._completed(found.step, right[:0], loads, found.moves)
            self.is_iterative = False
            self.factor(self.diagonal, self.pieces, self.shift)
        kept = self.layout.kept
        on_variables, on_rows = self._folded(force, loads, kept), np.zeros(len(self.compliance))
        for rows, position in zip(self.rows, kept):
            if (load := loads[position]) is not None:
                on_rows[rows] = -load if self.pieces[position].stiffness is None else -load * self.compliance[rows]
        step, duals = self.factors.solve(on_variables, on_rows)
        if self.is_plain:
            return self._completed(step, duals, loads)
        return self._refined(step, duals, force, loads, on_rows, accuracy)

    def _folded(self, force: Array, loads: Sequence[Array | None], kept: tuple[int, ...]) -> Array:
        total = force.copy()
        for position, (piece, load) in enumerate(zip(self.pieces, loads)):
            if load is not None and position not in kept:
                piece.matrix.add_transposed(load, total)
        return -total

    def _completed(
        self, step: Array, found: Array, loads: Sequence[Array | None], moves: list[Array] | None = None
    ) -> Solution:
        kept = () if self.is_iterative else self.layout.kept
        moves, duals = moves or [piece.matrix @ step for piece in self.pieces], []
        for position, (piece, move, load) in enumerate(zip(self.pieces, moves, loads)):
            if position in kept:
                duals.append(found[self.rows[kept.index(position)]])
            else:
                duals.append(piece.resist(move) if load is None else piece.resist(move) + load)
        return Solution(step, moves, duals)

    def _refined(
        self, step: Array, duals: Array, force: Array, loads: Sequence[Array | None], on_rows: Array, accuracy: float
    ) -> Solution:
        best, least = None, np.inf
        for remaining in range(REFINEMENTS, -1, -1):
            solution = self._completed(step, duals, loads)
            residuals, error = self._residuals(solution, duals, force, on_rows)
            has_stalled = not error < least / 2
            if best is None or error < least:
                best, least = solution, error
            if has_stalled or error <= accuracy or not remaining:
                break
            corrections = self.factors.solve(*residuals)
            step, duals = step + corrections[0], duals + corrections[1]
        assert best is not None
        return best

    def _residuals(
        self, solution: Solution, duals: Array, force: Array, on_rows: Array
    ) -> tuple[tuple[Array, Array], float]:
        """The residuals, and how much work they do along the solution as a share of what the terms do."""
        step, own = solution.step, self.diagonal * solution.step
        of_variables, of_rows = -force - own, on_rows + self.compliance * duals
        work = float(step @ own + np.abs(step) @ np.abs(force))
        for piece, move, dual in zip(self.pieces, solution.moves, solution.duals):
            piece.matrix.add_transposed(-dual, of_variables)
            work += float(np.abs(move) @ np.abs(dual))
        for rows, position in zip(self.rows, self.layout.kept):
            of_rows[rows] -= solution.moves[position]
        wasted = float(np.abs(of_variables) @ np.abs(step) + np.abs(of_rows) @ np.abs(duals))
        return (of_variables, of_rows), wasted / (work or 1.0)
