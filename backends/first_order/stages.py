"""Subgradient steps, on the whole objective or on mini-batches, averaged over stages that grow longer.

Over a stage the subgradients add up to the distance moved, so their mean is nearly a dual solution. With the mean point
it gives the certificate a duality gap.
"""

from __future__ import annotations

from collections.abc import Callable
from math import ceil

import numpy as np

from karush.backends.first_order.batches import LEAST_SAMPLE, Batches
from karush.backends.first_order.choices import Choices
from karush.backends.first_order.domain import NO_START, first_point
from karush.backends.first_order.metric import WHITENED_UP_TO, Metric, jacobi, stiff_pieces
from karush.backends.first_order.progress import Progress
from karush.backends.first_order.simple import Simple
from karush.backends.first_order.slopes import balanced, mended
from karush.backends.program import Candidate, Constraint, Program, Term
from karush.backends.run import Run
from karush.backends.smooth import Point
from karush.function import Array

SUBGRADIENT_TOL = 1e-2
STEPS = 200_000
LEAST_PASSES = 30
FIRST_STAGE = 20  # steps
STAGE_GROWTH = 1.15
# The squared distance between the means of two stages, over the variance within one: 12 on a straight line, 4 on a
# random walk, and nearly 0 about a fixed centre.
DRIFTING, SETTLED = 6.0, 1.0
SCHEDULES: dict[str, Callable[[int], float]] = {
    "adaptive": lambda _: 1.0,
    "constant": lambda _: 1.0,
    "sqrt": lambda passes: (1 + passes) ** -0.5,
    "harmonic": lambda passes: 1 / (1 + passes),
}


class Stepper:
    """Steps in a metric that is fitted to a sample of the data."""

    def __init__(self, program: Program, simple: Simple, run: Run, batch: int | None) -> None:
        self.program, self.simple, self.run, self.choices = program, simple, run, Choices(run.settings.options)
        self.batches = Batches(program, simple.others, batch, run.settings.seed)
        self.schedule = self.choices.word("schedule", tuple(SCHEDULES))
        self.preconditions = self.choices.preconditions()
        self.metric = Metric(simple.suited(np.ones(program.size)))

    def first_point(self) -> Point | None:
        """Of a sample, unless a domain makes every row count."""
        has_domain = any(term.function.has_domain for term in self.simple.others)
        smooth = self.batches.whole if has_domain else self.batches.sample(LEAST_SAMPLE)
        return first_point(smooth, self.run, self.simple.project)

    def rescale(self, x: Array) -> tuple[float, float]:
        """Fit the metric at x. Gives a step that suits a batch, and the longest that its smooth terms can stand."""
        size, batches = len(x), self.batches
        if self.preconditions:
            pieces = stiff_pieces(batches.representative().at(x))
            whitens = self.simple.is_empty and size <= WHITENED_UP_TO
            self.metric = Metric(self.simple.suited(jacobi(pieces, size)), pieces if whitens else ())
        point = batches.sample(batches.size).at(x)
        pieces = stiff_pieces(point)
        kinked = [piece for piece, term in zip(pieces, point.smooth.terms) if not term.function.smooth]
        smooth = [piece for piece in pieces if all(piece is not other for other in kinked)]
        longest = 1 / (self.metric.largest_curvature(smooth, batches.rng) or 1e-30)
        return 1 / (self.metric.largest_curvature(pieces, batches.rng) or 1.0) if kinked else min(longest, 1e6), longest

    def step(self, x: Array, gradient: Array, length: float) -> Candidate:
        self.run.check_clock()
        return self.simple.step(x - length * self.metric.solve(gradient), length)

    def penalty(self, x: Array) -> float:
        return sum(float(p.term.weight @ p.term.function.value(p.term.at(x))) for p in self.simple.penalties)


class Means:
    """Sums over one stage, of points, slopes and multipliers."""

    def __init__(self, batches: Batches, origin: Array, metric: Metric) -> None:
        self.batches, self.origin, self.metric = batches, origin, metric
        self.count, self.moved, self.squares = 0, np.zeros(len(origin)), 0.0
        self.slopes: dict[Term, Array] = {t: np.zeros((t.groups, t.width)) for t in batches.whole.program.terms}
        self.multipliers: dict[Constraint, Array] = {}

    def add(self, point: Point, groups: Array, following: Candidate) -> None:
        move = following.x - self.origin
        self.count, self.moved, self.squares = (
            self.count + 1,
            self.moved + move,
            self.squares + self.metric.square(move),
        )
        for position, (term, slope) in enumerate(zip(self.batches.whole.terms, point.slopes)):
            rows = groups if position < len(self.batches.sampled) else slice(None)
            self.slopes[term][rows] += slope.reshape(-1, term.width)
        for term, slope in following.slopes.items():
            self.slopes[term] = self.slopes.get(term, 0.0) + slope
        for constraint, multiplier in following.multipliers.items():
            self.multipliers[constraint] = self.multipliers.get(constraint, 0.0) + multiplier

    def candidate(self) -> Candidate:
        multipliers = {constraint: total / self.count for constraint, total in self.multipliers.items()}
        slopes = {term: total / self.count for term, total in self.slopes.items()}
        return Candidate(self.origin + self.moved / self.count, multipliers, slopes)

    def drift(self, earlier: Array) -> float:
        mean = self.moved / self.count
        variance = self.squares / self.count - self.metric.square(mean)
        return self.metric.square(self.origin + mean - earlier) / variance if variance > 0 else 0.0


def split(program: Program) -> Simple:
    """Beside a loss with kinks, a penalty takes subgradient steps too where that lets the data be whitened."""
    simple = Simple(program)
    is_free = not (program.constraints or program.is_bounded) and program.size <= WHITENED_UP_TO
    has_domain = any(piece.term.function.has_domain for piece in simple.penalties)
    return Simple(program, takes_penalties=False) if is_free and not (simple.leaves_smooth or has_domain) else simple


class Stages(Stepper):
    def solve(self, rules: tuple[str, ...]) -> str | None:
        rule, averages, point = self.choices.step(rules), self.choices.switch("average", True), self.first_point()
        if point is None:
            return NO_START
        x, batches, run = point.x, self.batches, self.run
        self.progress = Progress(self.program, run, x, self.program.objective(x), has_kinks=True, checks=False)
        suited, longest = self.rescale(x)
        length, longest = (suited, longest) if isinstance(rule, str) else (rule, np.inf)
        adapts = self.schedule == "adaptive"
        centre, steps, self.passes = x, float(FIRST_STAGE), 0
        allowed = np.inf if run.settings.max_iter else max(STEPS / batches.per_pass, LEAST_PASSES)
        while self.passes < allowed:
            means = Means(batches, x, self.metric)
            x = self._stage(x, length, ceil(steps / batches.per_pass), means)
            candidate, drift = means.candidate(), means.drift(centre)
            if not np.isfinite(x).all() or self.progress.has_diverged(self.program.objective(candidate.x)):
                if not (adapts and isinstance(rule, str)):
                    return f"the step size {length:.3g} diverges (the data suggest {suited:.3g})"
                x, length, longest = self.progress.best, length / 4, length / 2
                continue
            centre, steps = candidate.x, steps * STAGE_GROWTH
            offered = candidate if averages else Candidate(x, candidate.multipliers, candidate.slopes)
            if run.offer(balanced(self.program, mended(self.program, offered))) or (
                drift > DRIFTING and self.progress.is_unbounded(centre)
            ):
                return None
            if adapts:
                length = min(longest, length * (2.0 if drift > DRIFTING else 0.5 if drift < SETTLED else 1.0))
                if self.simple.leaves_smooth and isinstance(rule, str):
                    length, longest = length / longest, self.rescale(centre)[1]
                    length *= longest
        return f"it did not converge in {self.passes} passes over the data"

    def _stage(self, x: Array, length: float, passes: int, means: Means) -> Array:
        """Each pass is recorded, with the mean of the values that its batches had."""
        batches = self.batches
        for _ in range(passes):
            total, force, own = 0.0, np.zeros(len(x)), length * SCHEDULES[self.schedule](self.passes)
            self.passes += 1
            for groups in batches.passes(1):
                point = batches.of(groups, batches.per_pass).at(x)
                following = self.step(x, point.gradient, own)
                means.add(point, groups, following)
                total, force, x = total + point.value, force + point.gradient, following.x
            value = total / batches.per_pass + self.penalty(point.x)
            if self.progress.has_diverged(value) or not np.isfinite(x).all():
                return np.full(len(x), np.nan)
            self.progress.step(point.x, value, float(np.linalg.norm(force)) / batches.per_pass, own, np.inf)
        return x
