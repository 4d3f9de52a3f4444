"""Proximal gradient steps on f + h, with f smooth and h simple. Without h it is plain gradient descent.

Acceleration is FISTA (Beck and Teboulle, 2009), restarted when the momentum points uphill.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from karush.backends.first_order.choices import Choices
from karush.backends.first_order.domain import NO_START, first_point
from karush.backends.first_order.metric import Metric, jacobi, stiff_pieces
from karush.backends.first_order.progress import Progress
from karush.backends.first_order.simple import Simple
from karush.backends.program import Candidate, Program
from karush.backends.run import Run
from karush.backends.smooth import Line, Point, Smooth
from karush.function import Array

ITERATIONS = 100_000
ARMIJO = 1e-4  # the share of the promised decrease that a step must deliver
HALVINGS = 200
GROWTH = 1.1  # of an accelerated step, before backtracking
FIXED_SHARE = 0.95  # the power method finds the largest curvature from below
LONGEST_STEP = 1e60
FIRST_REFRESH = 4  # the preconditioner is renewed at the powers of this


class Move(NamedTuple):
    point: Point
    candidate: Candidate
    length: float


class Descent:
    def __init__(self, program: Program, simple: Simple, run: Run, rules: tuple[str, ...]) -> None:
        choices = Choices(run.settings.options)
        self.rule, self.preconditions = choices.step(rules), choices.preconditions()
        self.accelerates = choices.switch("accelerate")
        self.searches = self.rule != "fixed" and isinstance(self.rule, str)
        self.simple, self.smooth, self.run = simple, Smooth(program, simple.others), run
        self.metric = Metric(simple.suited(np.ones(program.size)))
        self.rng = np.random.default_rng(run.settings.seed)

    def value(self, point: Point) -> float:
        terms = (piece.term for piece in self.simple.penalties)
        return point.value + sum(float(t.weight @ t.function.value(t.function.clip(t.at(point.x)))) for t in terms)

    def rescale(self, point: Point) -> float:
        """Take units from this point, and give the first step to try in them."""
        pieces = stiff_pieces(point)
        if self.preconditions:
            self.metric = Metric(self.simple.suited(jacobi(pieces, len(point.x))))
        if not self.searches:
            for position, term in enumerate(self.smooth.terms):
                if term.function.smoothness < np.inf:
                    stiffest = np.repeat(term.function.smoothness * term.weight, term.width)
                    pieces[position] = pieces[position]._replace(stiffness=stiffest)
        self.safe = FIXED_SHARE / (self.metric.largest_curvature(pieces, self.rng) or 1.0)
        return self.safe if isinstance(self.rule, str) else self.rule

    def trial(self, base: Point, length: float) -> Move:
        candidate = self.simple.step(base.x - length * self.metric.solve(base.gradient), length)
        return Move(self.smooth.at(candidate.x), candidate, length)

    def move(self, base: Point, length: float) -> Move:
        if self.rule == "exact":
            return self.trial(base, line_minimum(base.along(-self.metric.solve(base.gradient)), length) or length)
        move = self.trial(base, length)
        for _ in range(HALVINGS if self.searches else 0):
            if self._is_short_enough(base, move):
                break
            move = self.trial(base, move.length / 2)
        return move

    def _is_short_enough(self, base: Point, move: Move) -> bool:
        change, point = move.point.x - base.x, move.point
        allowed = (0.5 if self.accelerates else 1 - ARMIJO) * self.metric.square(change) / move.length
        if not np.isfinite(point.value):
            return False
        if point.value - base.value - base.gradient @ change <= allowed and abs(point.value) < 1e12 * allowed:
            return not self.accelerates or bool(np.isfinite(point.gradient).all())
        # By convexity this implies the test above, and rounding hides less of it.
        return bool((point.gradient - base.gradient) @ change <= allowed)

    def next_length(self, base: Point, move: Move) -> float:
        """Backtracking starts from the step of Barzilai and Borwein (1988), which fits the curvature just met."""
        if not self.searches or self.rule == "exact":
            return move.length
        if self.accelerates:
            return GROWTH * move.length
        change, turn = move.point.x - base.x, move.point.gradient - base.gradient
        turn = np.where(change == 0, 0.0, turn)
        fitted = change @ turn / (turn @ self.metric.solve(turn))
        return min(LONGEST_STEP, fitted if 0 < fitted < np.inf else 2 * move.length)

    def solve(self) -> str | None:
        point = first_point(self.smooth, self.run, self.simple.project)
        if point is None:
            return NO_START
        progress = Progress(self.smooth.program, self.run, point.x, self.value(point))
        base, momentum, refresh, length = point, 1.0, FIRST_REFRESH, self.rescale(point)
        for iteration in self.run.iterations(ITERATIONS):
            if iteration == refresh and self.searches and self.preconditions:
                base, momentum, refresh, length = point, 1.0, FIRST_REFRESH * refresh, self.rescale(point)
            move = self.move(base, length)
            value = self.value(move.point)
            if progress.has_diverged(value) or not np.isfinite(value):
                return self._why_diverged(progress, move)
            change = move.point.x - base.x
            mapped = self.metric.diagonal * change / move.length
            estimate = progress.relative(mapped @ change / move.length, value)
            if progress.step(move.point.x, value, _norm(mapped), move.length, estimate, lambda m=move: m.candidate):  # type: ignore[misc]
                return None
            if base is point and not change.any():
                return "its steps no longer change the point"
            length, travel, point = self.next_length(base, move), move.point.x - point.x, move.point
            base, momentum = self._ahead(point, travel, momentum if mapped @ travel > 0 else 1.0)
        return f"it did not converge in {ITERATIONS} iterations"

    def _ahead(self, point: Point, travel: Array, momentum: float) -> tuple[Point, float]:
        following = (1 + np.sqrt(1 + 4 * momentum**2)) / 2
        if not self.accelerates or momentum == 1:
            return point, following
        ahead = self.smooth.at(point.x + (momentum - 1) / following * travel)
        return (ahead, following) if np.isfinite(ahead.value + ahead.gradient.sum()) else (point, 1.0)

    def _why_diverged(self, progress: Progress, move: Move) -> str | None:
        if self.searches or move.point.value == -np.inf:
            return None if progress.is_unbounded(progress.best) else "no step along the gradient lowers the objective"
        advice = f"one of at most {self.safe:.3g}, or " if self.safe < move.length else ""
        return f"the step size {move.length:.3g} diverges (try {advice}step='armijo')"


def _norm(vector: Array) -> float:
    return float(np.sqrt(vector @ vector))


def line_minimum(line: Line, guess: float, accuracy: float = 1e-10) -> float:
    """The step at which a convex function's slope changes sign, to this relative accuracy."""
    from scipy.optimize import brentq

    def slope(step: float) -> float:
        point = line.at(step)
        found = line.slope(point) if point.value < np.inf else np.inf
        return found if found < np.inf else -first

    first, low, high = line.slope(line.origin), 0.0, guess
    if not first < 0:
        return 0.0
    while slope(high) < 0:
        if high > LONGEST_STEP:
            return high
        low, high = high, 4 * high
    found = brentq(slope, low, high, xtol=accuracy * high / 4, disp=False)
    return found if line.at(found).value < np.inf else max(low, found / 2)
