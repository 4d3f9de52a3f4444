"""Damped Newton steps on  minimise f(x) subject to A x + b = 0,  from any start (Boyd and Vandenberghe, chapter 10)."""

from __future__ import annotations

import numpy as np

from karush.backends.linalg.curvature import Curvature
from karush.backends.linalg.system import NewtonSystem, Solution
from karush.backends.newton.hessians import Hessians
from karush.backends.newton.search import backtrack, minimise
from karush.backends.program import Candidate, Program
from karush.backends.run import Run
from karush.backends.smooth import Line, Smooth

ITERATIONS = 200
PATIENCE = 5  # refused offers in a row that are no better than the last
INFEASIBLE_PATIENCE = 40
LOOSEST_ACCURACY = 0.3  # of conjugate gradients
SMALL_VALUE = 1e-2  # a value is measured against at least this share of the first decrement
FLAT_DIRECTION = 1e-3  # curvature explains less than this share of the descent
RECEDING = 1e-9


class Newton:
    def __init__(self, program: Program, run: Run) -> None:
        self.program, self.run, self.smooth = program, run, Smooth(program)
        self.point, self.strays = self.smooth.inside(run.start.x if run.start else np.zeros(program.size))
        self.equalities = [Curvature(constraint.affine.matrix, None) for constraint in program.constraints]
        self.multipliers = [np.zeros(constraint.rows) for constraint in program.constraints]
        self.is_feasible = not self.equalities and self.strays is None
        self.is_textbook = bool(run.settings.options["exact"])
        pieces = [*self.point.curvatures, *self.equalities]
        self.system = NewtonSystem(program.blocks, pieces, run.cache, not self.is_textbook)
        self.hessians = Hessians(self.system, self.point, self.is_textbook, run.settings.seed)

    def direction(self, accuracy: float) -> tuple[Solution, Line, float]:
        """The Newton step, the line along it, and the tilt that turns the objective into the Lagrangian."""
        point, count = self.point, len(self.point.arguments)
        loads, force = point.slopes, self.program.linear.copy()
        if self.strays:
            loads = [load + piece.resist(stray) for load, piece, stray in zip(loads, self.system.pieces, self.strays)]
        for piece, multiplier in zip(self.equalities, self.multipliers):
            piece.matrix.add_transposed(multiplier, force)
        residuals = [constraint(point.x) for constraint in self.program.constraints]
        found = self.system.solve(force, [*loads, *residuals], accuracy)
        self.multipliers = [old + change for old, change in zip(self.multipliers, found.duals[count:])]
        moves = found.moves[:count]
        tilt = sum(multiplier @ move for multiplier, move in zip(self.multipliers, found.moves[count:]))
        if self.strays:
            moves = [move + stray for move, stray in zip(moves, self.strays)]
            tilt -= sum(dual @ stray for dual, stray in zip(found.duals, self.strays))
        return found, point.along(found.step, moves), float(tilt)

    def advance(self, line: Line, tilt: float, descent: float) -> float:
        search = minimise if self.is_feasible and descent > 0 and not self.is_textbook else backtrack
        step, self.point = search(line, tilt, descent)
        if step == 1:
            self.is_feasible, self.strays = True, None
        elif self.strays:
            self.strays = [(1 - step) * stray for stray in self.strays]
        return step

    def candidate(self) -> Candidate:
        return Candidate(self.point.x, dict(zip(self.program.constraints, self.multipliers)))

    def proves_no_optimum(self, found: Solution, line: Line, descent: float) -> bool:
        """A singular system answers with a huge step along its null space, which is the ray that is wanted."""
        if not abs(line.bend(line.origin)) < FLAT_DIRECTION * abs(descent) and self.is_feasible:
            return False
        changes = dict(zip(self.program.constraints, found.duals[len(line.moves) :]))
        if changes and self.run.judge.infeasible(Candidate(self.point.x, changes)):
            return True
        return self.run.judge.unbounded(found.step)


def runs_off(line: Line) -> bool:
    """Whether the objective never rises along the line, while some term that has no minimum falls."""
    smooth, is_falling = line.origin.smooth, False
    rise, size = float(smooth.program.linear @ line.direction), 0.0
    if not any(term.function.fades or term.function.falls_without_limit for term in smooth.terms):
        return False
    if any(move.any() for move in line.moves[len(smooth.terms) :]):
        return False
    for term, move in sorted(zip(smooth.terms, line.moves), key=lambda pair: pair[0].function.fades):
        moved, reach = move.reshape(term.groups, -1), np.abs(move).max()
        nearest, slopes = term.function.recession(moved)
        if np.abs(nearest - moved).max() > RECEDING * reach:
            return False
        rise, size = rise + term.weight @ slopes, size + term.weight @ np.abs(moved).sum(axis=1)
        is_falling |= reach > 0
    return is_falling and rise <= RECEDING * size


def solve(program: Program, run: Run) -> str | None:
    newton, tol = Newton(program, run), run.settings.tol
    step, rate, error, first, threshold = 1.0, 1.0, np.inf, 0.0, tol
    least, refusals = np.inf, 0
    for iteration in run.iterations(ITERATIONS):
        newton.hessians.update(newton.point, newton.equalities, rate, step)
        accuracy = min(LOOSEST_ACCURACY, max(error**0.5, tol / (2 * error))) if newton.system.is_iterative else tol
        found, line, tilt = newton.direction(accuracy)
        descent = -line.slope(newton.point) - tilt
        if not np.isfinite(descent):
            return "the derivatives are not finite"
        step = newton.advance(line, tilt, descent)
        first = first or abs(descent)
        # The Newton decrement, relative to the value, is about the relative size of the gradient.
        previous, error = error, (abs(descent) / (abs(newton.point.value) + SMALL_VALUE * first or 1.0)) ** 0.5
        rate = min(1.0, error / previous) if iteration and previous else 1.0
        is_stuck = step == 0 or (rate > 0.9 and iteration > 0 and error < tol**0.5)
        is_near = error * (accuracy if newton.hessians.is_constant else rate) <= threshold
        verdict = run.judge.optimal(newton.candidate()) if (is_near and newton.is_feasible) or is_stuck else None
        run.record(newton.point.x, newton.point.value, error if verdict is None else verdict, step)
        if verdict is not None:
            if verdict <= tol:
                return None
            refusals, least = (0, verdict) if verdict < least / 2 else (refusals + 1, least)
        if (verdict is not None or not 0.1 < step < 10) and newton.proves_no_optimum(found, line, descent):
            return None
        if rate > 0.5 and iteration > 1 and newton.is_feasible and verdict is None and runs_off(line):
            return "the iterates run off to infinity"
        if step == 0 or refusals >= PATIENCE:
            return "it made no more progress"
        if not newton.is_feasible and iteration >= INFEASIBLE_PATIENCE and step < tol:
            return "it found no point inside the objective's domain that meets the constraints"
    return f"it did not converge in {ITERATIONS} iterations"
