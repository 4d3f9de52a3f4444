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
from karush.backends.linalg.iterative import ConjugateGradients, iteration_seconds, rows_to_keep
from karush.backends.linalg.layout import Layout, choose_layout
from karush.backends.linalg.preconditioners import preconditioner
from karush.backends.program import Program
from karush.backends.run import Run
from karush.function import Array, Hessian

LEAST_SHIFT = 1e-15
UNCERTAINTY = 4.0  # of an estimate of time
REFINEMENTS = 4
REFINED = 1e-9  # the relative residual at which refinement stops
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
    return choose_layout(blocks, pieces), EXPECTED_CG_ITERATIONS * iteration_seconds(blocks[-1].stop, pieces)


class NewtonSystem:
    """Built for the structure of some pieces; `factor` then takes their current values.

    Where conjugate gradients look cheaper they are tried, until they once take longer than a factorisation would.
    """

    def __init__(
        self, blocks: Sequence[slice], pieces: Sequence[Curvature], run: Run, may_iterate: bool = True
    ) -> None:
        self.blocks, self.pieces, self.cache, self.check_clock = blocks, pieces, run.cache, run.check_clock
        layout, self.iterating = plan(blocks, pieces)
        self.patience = int(min(MOST_CG_ITERATIONS, 2 * EXPECTED_CG_ITERATIONS * layout.seconds / self.iterating))
        self.use(layout, may_iterate and self.iterating < layout.seconds)

    def use(self, layout: Layout, is_iterative: bool) -> None:
        self.layout, self.is_iterative = layout, is_iterative
        self.kept = rows_to_keep(self.pieces) if is_iterative else layout.kept
        self.rows = end_to_end([self.pieces[position].matrix.shape[0] for position in self.kept])
        if layout.is_sparse and not is_iterative:
            from karush.backends.linalg.sparse import SparseFactors

            self.factors: DenseFactors | SparseFactors = SparseFactors(layout)
        else:
            self.factors = DenseFactors(self.blocks, layout, self.cache)

    @property
    def is_plain(self) -> bool:
        """Whether it is one Cholesky factorisation of the whole matrix, which needs no refinement."""
        return not (self.is_iterative or self.kept or self.layout.eliminated or self.layout.is_sparse)

    def cholesky(self) -> Cholesky:
        """The factorisation of a plain system."""
        assert isinstance(self.factors, DenseFactors) and isinstance(self.factors.reduced, Cholesky)
        return self.factors.reduced

    def check_time_to_factor(self) -> None:
        """A factorisation cannot be interrupted, so one that is sure to overrun the time limit is not begun."""
        self.check_clock(self.layout.refactoring / UNCERTAINTY if not self.layout.is_sparse else 0.0)

    def factor(
        self, diagonal: Array, pieces: Sequence[Curvature], shift: float = LEAST_SHIFT, is_alike: bool = False
    ) -> None:
        """If the matrix `is_alike` to the last one, their preconditioner is the same."""
        self.diagonal, self.pieces, self.shift = diagonal, pieces, shift
        self.compliance = np.zeros(self.rows[-1].stop if self.rows else 0)
        for rows, position in zip(self.rows, self.kept):
            stiffness = pieces[position].stiffness
            if isinstance(stiffness, np.ndarray):
                self.compliance[rows] = 1 / np.maximum(stiffness, LEAST_STIFFNESS * (stiffness.max() or 1.0))
        if not self.is_iterative:
            self.check_time_to_factor()
            self.factors.factor(diagonal, pieces, self.compliance, shift)
            return
        if not is_alike:
            folded = [piece for position, piece in enumerate(pieces) if position not in self.kept]
            self.precondition = preconditioner(diagonal, folded, self.cache)
        self.iteration = ConjugateGradients(diagonal, pieces, self.kept, self.compliance, self.precondition)

    def solve(self, force: Array, loads: Sequence[Array | None], accuracy: float = REFINED) -> Solution:
        """A load of None is zero. `accuracy` is the relative residual at which conjugate gradients stop."""
        on_variables, on_rows = self._folded(force, loads), np.zeros(len(self.compliance))
        for rows, position in zip(self.rows, self.kept):
            if (load := loads[position]) is not None:
                on_rows[rows] = -load if self.pieces[position].stiffness is None else -load * self.compliance[rows]
        if self.is_iterative:
            found = self.iteration.solve(on_variables, on_rows, accuracy, self.patience, self.check_clock)
            if found.has_converged or self.patience == MOST_CG_ITERATIONS:
                return self._completed(found.step, found.multipliers, loads, found.moves)
            self.use(self.layout, is_iterative=False)
            self.factor(self.diagonal, self.pieces, self.shift)
            return self.solve(force, loads)
        step, duals = self.factors.solve(on_variables, on_rows)
        if self.is_plain:
            return self._completed(step, duals, loads)
        return self._refined(step, duals, force, loads, on_rows)

    def _folded(self, force: Array, loads: Sequence[Array | None]) -> Array:
        total = force.copy()
        for position, (piece, load) in enumerate(zip(self.pieces, loads)):
            if load is not None and position not in self.kept:
                piece.matrix.add_transposed(load, total)
        return -total

    def _completed(
        self, step: Array, found: Array, loads: Sequence[Array | None], moves: list[Array] | None = None
    ) -> Solution:
        moves, duals = moves or [piece.matrix @ step for piece in self.pieces], []
        for position, (piece, move, load) in enumerate(zip(self.pieces, moves, loads)):
            if position in self.kept:
                duals.append(found[self.rows[self.kept.index(position)]])
            else:
                duals.append(piece.resist(move) if load is None else piece.resist(move) + load)
        return Solution(step, moves, duals)

    def _refined(
        self, step: Array, duals: Array, force: Array, loads: Sequence[Array | None], on_rows: Array
    ) -> Solution:
        best, least = None, np.inf
        for remaining in range(REFINEMENTS, -1, -1):
            solution = self._completed(step, duals, loads)
            residuals, error = self._residuals(solution, duals, force, on_rows)
            has_stalled = not error < least / 2
            if best is None or error < least:
                best, least = solution, error
            if has_stalled or error <= REFINED or not remaining:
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
        for rows, position in zip(self.rows, self.kept):
            of_rows[rows] -= solution.moves[position]
        wasted = float(np.abs(of_variables) @ np.abs(step) + np.abs(of_rows) @ np.abs(duals))
        return (of_variables, of_rows), wasted / (work or 1.0)
