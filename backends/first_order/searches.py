"""SciPy's line-search methods, made to cope with a function's domain and with values that rounding has blurred."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from karush.backends.first_order.choices import Choices
from karush.backends.first_order.domain import NO_START, first_point
from karush.backends.first_order.metric import jacobi, stiff_pieces
from karush.backends.first_order.progress import Progress
from karush.backends.program import Candidate, Program
from karush.backends.run import Run
from karush.backends.smooth import Smooth
from karush.function import Array

ITERATIONS = 50_000
FIRST_ROUND = 100  # iterations before the units are renewed; each later round is four times as long
IDLE_ROUNDS = 3
LINE_TRIALS = 40
VALUE_ROUNDING = 1e-13


class Sample(NamedTuple):
    x: Array
    value: float
    gradient: Array


def without_bound_forces(sample: Sample, lower: Array, upper: Array) -> Array:
    return np.where(np.where(sample.gradient > 0, sample.x <= lower, sample.x >= upper), 0.0, sample.gradient)


class Search:
    """One run of a SciPy method from `start`, in which a unit step of each variable is `units` long."""

    def __init__(self, sample: Callable[[Array], Sample], start: Sample, units: Array, bounds: tuple[Array, Array]):
        self.sample, self.start, self.bounds = sample, start, bounds
        # SciPy's first step has length 1, so that is made the length of the step that the units suggest.
        reach = float(np.linalg.norm(units * without_bound_forces(start, *bounds))) or 1.0
        self.units, self.scale = units * reach, reach**2
        self.limits = [(bound - start.x) / self.units for bound in bounds]
        self.accepted = self.last = start
        self.level = self.last_level = 0.0  # the values as SciPy sees them
        self.lowest, self.is_ended = (0.0, start), False

    def _place(self, v: Array) -> Array:
        (lower, upper), (low, high) = self.bounds, self.limits
        return np.where(v <= low, lower, np.where(v >= high, upper, self.start.x + self.units * v))

    def _evaluate(self, v: Array) -> tuple[float, Array]:
        x, base = self._place(v), self.accepted
        found = self.last if np.array_equal(x, self.last.x) else self.sample(x)
        if not np.isfinite(found.value + found.gradient.sum()):
            # Outside the domain, a parabola that is least a quarter of the way here sends the line search back.
            rise = abs(base.gradient @ (x - base.x))
            return self.level + rise / self.scale, -3 * self.units * base.gradient / self.scale
        rise, by_slopes = found.value - base.value, (found.gradient + base.gradient) @ (x - base.x) / 2
        rise = by_slopes if abs(rise - by_slopes) <= VALUE_ROUNDING * abs(base.value) else rise
        self.last, self.last_level = found, self.level + rise / self.scale
        if self.last_level < self.lowest[0]:
            self.lowest = self.last_level, found
        return self.last_level, self.units * found.gradient / self.scale

    def run(self, method: str, options: Mapping[str, Any], on_step: Callable[[Sample, float], bool]) -> Sample:
        """`on_step` is shown each iterate with the length of its step, and may end the run."""
        from scipy.optimize import Bounds, minimize

        def callback(v: Array) -> None:
            self._evaluate(v)
            length = float(np.linalg.norm(self.last.x - self.accepted.x))
            self.accepted, self.level = self.last, self.last_level
            self.is_ended = on_step(self.accepted, length)
            if self.is_ended:
                raise StopIteration

        is_bounded = any(np.isfinite(bound).any() for bound in self.bounds)
        bounds = Bounds(*self.limits) if is_bounded else None
        options = {
            "gtol": 0.0,
            **({"ftol": 0.0, "maxfun": np.inf, "maxls": LINE_TRIALS} if method == "L-BFGS-B" else {}),
            **options,
        }
        start = np.zeros(len(self.units))
        minimize(self._evaluate, start, jac=True, method=method, bounds=bounds, callback=callback, options=options)
        if not self.is_ended and self.lowest[1].value < self.accepted.value - VALUE_ROUNDING * abs(self.accepted.value):
            # A line search that fails has often been somewhere better.
            on_step(self.lowest[1], float(np.linalg.norm(self.lowest[1].x - self.accepted.x)))
            return self.lowest[1]
        return self.accepted


def solve(program: Program, run: Run, method: str, **options: Any) -> str | None:
    smooth, bounds = Smooth(program), (program.lower, program.upper)
    preconditions = Choices(run.settings.options).preconditions()
    point = first_point(smooth, run, lambda x: np.clip(x, *bounds))
    if point is None:
        return NO_START
    progress = Progress(program, run, point.x, point.value)

    def sample(x: Array) -> Sample:
        run.check_clock()
        point = smooth.at(x)
        return Sample(x, point.value, point.gradient if point.value < np.inf else x)

    def on_step(found: Sample, length: float) -> bool:
        free = without_bound_forces(found, *bounds)
        estimate = progress.relative(float(free @ (free / diagonal)), found.value)
        return progress.step(found.x, found.value, float(np.linalg.norm(free)), length, estimate)

    budget, allowed, idle = len(run.history) + len(run.iterations(ITERATIONS)), FIRST_ROUND, 0
    while len(run.history) < budget:
        diagonal, before = jacobi(stiff_pieces(point), program.size), len(run.history)
        units = (diagonal if preconditions else np.full(program.size, diagonal.max())) ** -0.5
        search = Search(sample, Sample(point.x, point.value, point.gradient), units, bounds)
        found = search.run(method, {"maxiter": min(allowed, budget - before), **options}, on_step)
        if progress.has_ended or run.offer(Candidate(found.x)):
            return None
        if progress.is_unbounded(search.last.x):
            return None
        idle += not found.value < point.value
        if idle == IDLE_ROUNDS or len(run.history) == before:
            return "its line search made no more progress"
        point, allowed = smooth.at(found.x), 4 * allowed
    return f"it did not converge in {ITERATIONS} iterations"
