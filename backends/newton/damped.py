"""Damped Newton steps on  minimise f(x) subject to A x + b = 0,  from any start (Boyd and Vandenberghe, chapter 10)."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from karush.backends.linalg.curvature import Curvature
from karush.backends.linalg.system import NewtonSystem, Solution
from karush.backends.newton.hessians import SLOW, Hessians
from karush.backends.newton.ridge import Ridge
from karush.backends.newton.search import backtrack, minimise
from karush.backends.offers import Offers
from karush.backends.program import Candidate, Program
from karush.backends.run import Run
from karush.backends.smooth import Line, Smooth
from karush.function import Array

ITERATIONS = 200
PATIENCE = 5  # refused offers in a row that are no better than the last
INFEASIBLE_PATIENCE = 40
KINKED_PATIENCE = 12  # about what the interior-point method takes on any Huber loss
LOOSEST_ACCURACY = 0.3  # of conjugate gradients
SMALL_VALUE = 1e-2  # a value is measured against at least this share of the first step's descent
FLAT_DIRECTION = 1e-3  # curvature explains less than this share of the descent
RECEDING = 1e-9
LEVEL = 1e-12  # a relative change in the value that may be rounding
STUCK = 0.9  # the share of the error that a step leaves
ODD_STEP = 10.0  # a step this far from 1 hints at a singular system


class Newton:
    def __init__(self, program: Program, run: Run) -> None:
        self.program, self.run, self.smooth = program, run, Smooth(program)
        self.point, self.strays = self.smooth.inside(run.start.x if run.start else np.zeros(program.size))
        self.equalities = [Curvature(constraint.affine.matrix, None) for constraint in program.constraints]
        self.multipliers = [np.zeros(constraint.rows) for constraint in program.constraints]
        self.is_feasible = not self.equalities and self.strays is None
        self.is_textbook = bool(run.settings.options.get("exact"))
        pieces = [*self.point.curvatures, *self.equalities]
        self.system = NewtonSystem(program.blocks, pieces, run, not self.is_textbook)
        self.hessians = Hessians(self.system, self.point, self.is_textbook, run.settings.seed)
        is_inexact = self.system.is_iterative or not self.hessians.is_exact
        self.ridge = ridge if is_inexact and self.is_feasible and (ridge := Ridge(program)).applies else None

    def ridge_gap(self) -> float:
        return self.ridge.gap(self.point) / (abs(self.point.value) or 1.0) if self.ridge else np.inf

    def direction(self, accuracy: float) -> tuple[Solution, Line, float]:
        """The Newton step, the line along it, and the tilt that turns the objective into the Lagrangian."""
        point, count = self.point, len(self.point.arguments)
        loads: Sequence[Array | None] = point.slopes
        force = self.program.linear.copy()
        if self.strays:
            loads = [u + piece.resist(stray) for u, piece, stray in zip(point.slopes, self.system.pieces, self.strays)]
        elif self.ridge and (self.system.is_iterative or self.system.is_plain):
            loads, force = [None] * count, point.gradient
        for piece, multiplier in zip(self.equalities, self.multipliers):
            piece.matrix.add_transposed(multiplier, force)
        residuals = [constraint(point.x) for constraint in self.program.constraints]
        found = self.system.solve(force, [*loads, *residuals], accuracy)
        self.multipliers = [old + change for old, change in zip(self.multipliers, found.duals[count:])]
        moves = found.moves[:count]
        tilt = float(sum(multiplier @ move for multiplier, move in zip(self.multipliers, found.moves[count:])))
        if self.strays:
            moves = [move + stray for move, stray in zip(moves, self.strays)]
            tilt -= sum(dual @ stray for dual, stray in zip(found.duals, self.strays))
        return found, point.along(found.step, moves), tilt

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
        changes = dict(zip(self.program.constraints, found.duals[len(line.moves) :]))
        if changes and self.run.judge.infeasible(Candidate(self.point.x, changes)):
            return True
        return abs(line.bend(line.origin)) < FLAT_DIRECTION * abs(descent) and self.run.judge.unbounded(found.step)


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


class Progress:
    """Tracks the Newton decrement relative to the value, which is about the relative size of the gradient."""

    def __init__(self, tol: float) -> None:
        self.tol, self.first, self.value, self.is_level = tol, 0.0, np.inf, False
        self.error, self.rate = np.inf, 1.0  # before the last step, and the share that the step before it left

    def update(self, descent: float, step: float, value: float) -> None:
        previous, self.first = self.error, self.first or abs(step * descent)
        self.error = (abs(descent) / (abs(value) + SMALL_VALUE * self.first or 1.0)) ** 0.5
        self.is_level, self.value = abs(self.value - value) <= LEVEL * (abs(value) + SMALL_VALUE * self.first), value
        self.rate = min(1.0, self.error / previous) if 0 < previous < np.inf else 1.0

    @property
    def is_stuck(self) -> bool:
        return self.rate > STUCK and self.is_level


def _accuracy(newton: Newton, progress: Progress) -> float:
    """What to ask of conjugate gradients: more as the point nears the optimum, but no more than is needed."""
    if not newton.system.is_iterative:
        return progress.tol
    enough = progress.tol / (progress.error or 1.0)
    if newton.ridge:
        enough = max(enough, (progress.tol / (newton.ridge_gap() or 1.0)) ** 0.5)
    wanted = 0.0 if newton.hessians.is_constant else progress.error**0.5
    return min(LOOSEST_ACCURACY, max(wanted, enough / 2, progress.tol / 10))


def _worth_offering(newton: Newton, progress: Progress, accuracy: float) -> Candidate | None:
    # With true Hessians the rate itself squares at each step.
    rate = progress.rate ** (2 if newton.hessians.is_exact and not newton.system.is_iterative else 1)
    left = progress.error * (accuracy if newton.hessians.is_constant else rate)
    if progress.is_stuck or (newton.is_feasible and left <= progress.tol):
        return newton.candidate()
    if newton.ridge and newton.ridge_gap() <= progress.tol:
        return newton.ridge.candidate(newton.point)
    return None


def solve(program: Program, run: Run, may_hand_over: bool = False) -> str | None:
    newton, progress, offers = Newton(program, run), Progress(run.settings.tol), Offers(run)
    step, blocked = 1.0, 0
    for iteration in run.iterations(ITERATIONS):
        newton.hessians.update(newton.point, newton.equalities, progress.rate, step)
        accuracy = _accuracy(newton, progress)
        found, line, tilt = newton.direction(accuracy)
        descent = -line.slope(newton.point) - tilt
        if not np.isfinite(descent):
            return "the derivatives are not finite"
        step = newton.advance(line, tilt, descent)
        progress.update(descent, step, newton.point.value)
        candidate = _worth_offering(newton, progress, accuracy) if step else newton.candidate()
        is_proved = candidate is not None and offers.make(candidate)
        run.record(newton.point.x, newton.point.value, offers.error if candidate else progress.error, step)
        is_odd = candidate is not None or not 1 / ODD_STEP < step < ODD_STEP
        if is_proved or (is_odd and newton.proves_no_optimum(found, line, descent)):
            return None
        if progress.rate > SLOW and iteration > 1 and newton.is_feasible and not candidate and runs_off(line):
            return "the iterates run off to infinity"
        blocked = blocked + 1 if step < 1 / ODD_STEP and not newton.is_feasible else 0
        is_crawling = blocked >= PATIENCE or (newton.hessians.damping and iteration >= KINKED_PATIENCE)
        if may_hand_over and is_crawling:
            return "the edge of a domain or a near kink cut its steps short"
        if step == 0 or (offers.refusals >= PATIENCE and progress.is_level):
            return "it made no more progress"
        if not newton.is_feasible and iteration >= INFEASIBLE_PATIENCE and step < progress.tol:
            return "it found no point inside the objective's domain that meets the constraints"
    return f"it did not converge in {ITERATIONS} iterations"
