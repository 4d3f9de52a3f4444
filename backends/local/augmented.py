"""A local minimum of  f(x)  subject to  g(x) = 0, g(x) <= 0 or g(x) << 0,  and bounds, with f and g smooth.

The method is the augmented Lagrangian, with L-BFGS-B inside (Nocedal and Wright, chapter 17). A point that meets the
first-order conditions is then nudged both ways and solved from again, so that a saddle or a maximum is left.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import isqrt
from typing import Any, NamedTuple

import numpy as np

from karush.backends.first_order.searches import Sample, Search, without_bound_forces
from karush.backends.run import Run
from karush.function import Array

ROUNDS = 60
FIRST_INNER, MOST_INNER = 100, 3000  # iterations in a round
PROBES, PROBE = 4, 1e-4  # sizes come from this many random moves, each this share of the point
EXACT_UNITS_UP_TO = 50  # variables, each of which is then probed alone
AIM = 1e-3  # the share of the tolerance at which the inner method stops
FIRST_PENALTY, PENALTY_GROWTH, MOST_PENALTY = 10.0, 8.0, 1e14
NUDGE, ESCAPES = 1e-2, 10
RUNAWAY, FADED = 1e40, 1e-140  # a point this large, or a gradient this small, is on its way to infinity
RUNS_OFF = "the iterates run off to infinity, so the model may have no minimum"
ENOUGH = 1e-2  # the share of the tolerance at which the rounds stop
# An entry counts as zero at these shares of its start: the second, once rounding has stopped all progress.
ZERO, STALLED_ZERO = 1e-14, 1e-6
IDLE_ROUNDS = 4
NOISE = 1e-26
REGROWN = 30  # the penalties are set afresh once the point has grown by this factor


class Reading(NamedTuple):
    value: float
    sides: list[Array]
    gradient: Callable[[Sequence[Array]], Array]  # of the Lagrangian, for these multipliers


@dataclass(frozen=True)
class SmoothProblem:
    read: Callable[[Array], Reading]
    kinds: Sequence[str]  # of the constraints: equality, inequality or semidefinite
    blocks: Sequence[slice]
    lower: Array
    upper: Array


class Stationary(NamedTuple):
    x: Array
    value: float
    multipliers: list[Array]
    bound_forces: Array
    errors: tuple[float, float, float]  # relative: feasibility, stationarity and complementary slackness
    value_size: float


def _outside(kind: str, side: Array) -> Array:
    """The part of g that breaks the constraint. It is also the nearest multiplier of the right sign."""
    if kind != "semidefinite" or not np.isfinite(side).all():
        return side if kind == "equality" else np.maximum(side, 0.0)
    matrix = side.reshape(isqrt(len(side)), -1)
    values, vectors = np.linalg.eigh(matrix + matrix.T)
    return ((vectors * np.maximum(values / 2, 0.0)) @ vectors.T).ravel()


def _worst(residual: Array, size: Array) -> float:
    return float(np.nan_to_num(np.where(residual == 0, 0.0, np.abs(residual) / size), nan=np.inf).max(initial=0.0))


def _mean_change(before: Array | float, after: Sequence[Array | float]) -> Array:
    changes = np.abs(np.array(after) - before)
    return np.where(np.isfinite(changes), changes, 0.0).mean(axis=0) / PROBE


class Augmented:
    def __init__(self, problem: SmoothProblem, start: Array, unit: float, run: Run, rng: np.random.Generator) -> None:
        """`unit` is the size to assume for a variable that starts at zero."""
        self.problem, self.run, self.rng, self.tol = problem, run, rng, run.settings.tol
        self.bounds, self.start = (problem.lower, problem.upper), start
        self.reach = np.concatenate([np.full(len(x), np.abs(x).mean() or unit) for x in self._parts(start)])
        self.reason, self.least_growth = "", 1.0
        self.settled: Stationary | None = None  # the point that is being nudged

    def _parts(self, x: Array) -> list[Array]:
        return [x[block] for block in self.problem.blocks]

    def extent(self, x: Array, zero: float = ZERO) -> Array:
        """The size of each entry: its own, with a share of its variable's, and of the start's in case all are zero."""
        return np.concatenate([np.abs(p) + 1e-2 * np.abs(p).mean() for p in self._parts(x)]) + zero * self.reach

    def _probes(self, x: Array, extent: Array) -> list[Reading]:
        moves = PROBE * extent * self.rng.normal(size=(PROBES // 2, len(x)))
        return [self.problem.read(np.clip(x + move, *self.bounds)) for move in (*moves, *-moves)]

    def _side_sizes(self, here: Reading, probes: list[Reading]) -> list[Array]:
        found = []
        for k, (kind, side) in enumerate(zip(self.problem.kinds, here.sides)):
            size = np.abs(side) + _mean_change(side, [probe.sides[k] for probe in probes])
            found.append(np.full(len(side), size.max()) if kind == "semidefinite" else size)
        return found

    def examine(self, x: Array, multipliers: list[Array], zero: float = ZERO) -> tuple[Stationary, Array]:
        """The first-order conditions, each against how much it changes when x moves by its own size."""
        here, extent = self.problem.read(x), self.extent(x, zero)
        probes, gradient = self._probes(x, extent), here.gradient(multipliers)
        own = self.problem.read(x).gradient([0 * m for m in multipliers]) if multipliers else gradient
        sizes = np.abs(own) + np.abs(gradient - own) + _mean_change(gradient, [p.gradient(multipliers) for p in probes])
        sizes += 1e-2 * np.mean(sizes * extent) / extent
        residual = without_bound_forces(Sample(x, here.value, gradient), *self.bounds)
        outside = [_outside(kind, side) for kind, side in zip(self.problem.kinds, here.sides)]
        primal = max(map(_worst, outside, self._side_sizes(here, probes)), default=0.0)
        value_size = float(np.mean(sizes * extent))
        slack = sum(abs(m[m != 0] @ side[m != 0]) for m, side in zip(multipliers, here.sides))
        errors = (primal, _worst(residual, sizes), float(slack and slack / value_size))
        errors = errors if np.isfinite(here.value) else (np.inf, np.inf, np.inf)
        return Stationary(x, here.value, multipliers, gradient - residual, errors, value_size), sizes

    def _penalties(self, x: Array) -> list[Array]:
        """Weights under which a constraint's typical size costs as much as the objective's."""
        here, extent = self.problem.read(x), self.extent(x)
        probes = self._probes(x, extent + np.abs(x).mean() if x.any() else self.reach)
        scale = float(_mean_change(here.value, [probe.value for probe in probes])) or abs(here.value) or 1.0
        sizes = [np.where(np.isfinite(size) & (size > 0), size, 1.0) for size in self._side_sizes(here, probes)]
        return [FIRST_PENALTY * scale / (size + size.mean()) ** 2 for size in sizes]

    def _shifted(self, sides: list[Array], multipliers: list[Array], penalties: list[Array]) -> list[Array]:
        return [_outside(k, m + p * g) for k, m, p, g in zip(self.problem.kinds, multipliers, penalties, sides)]

    def _units(self, sample: Callable[[Array], Sample], first: Sample) -> Array:
        """From the curvature along each entry; in a large problem, along each variable as a whole."""
        x, extent = first.x, self.extent(first.x, STALLED_ZERO)
        is_small = len(x) <= EXACT_UNITS_UP_TO
        stiffness = np.abs(first.gradient) / (extent + self.reach)
        for block in [slice(k, k + 1) for k in range(len(x))] if is_small else self.problem.blocks:
            move = np.zeros(len(x))
            move[block] = PROBE * extent[block].mean() * self.rng.choice([-1.0, 1.0], len(x[block]))
            turn = np.abs(sample(x + move).gradient - first.gradient)[block].mean() / np.abs(move[block]).mean()
            stiffness[block] = stiffness[block].mean() + (turn if np.isfinite(turn) else 0.0)
        stiffness = np.maximum(stiffness, 1e-8 * np.mean(stiffness * extent**2) / extent**2)
        return np.where(stiffness > 0, stiffness, 1.0) ** -0.5

    def _inner(self, at: Stationary, penalties: list[Array], target: Array, iterations: int) -> tuple[Any, bool]:
        """The point reached, or None where the iterates ran off; and whether they used up their number."""

        def sample(x: Array) -> Sample:
            self.run.check_clock()
            self._latest = reading = self.problem.read(x)
            pulls = self._shifted(reading.sides, at.multipliers, penalties)
            extra = sum(((u - m) * (u + m) / p).sum() for u, m, p in zip(pulls, at.multipliers, penalties)) / 2
            return Sample(x, reading.value + extra, reading.gradient(pulls))

        def on_step(found: Sample, length: float) -> bool:
            free = np.abs(without_bound_forces(found, *self.bounds))
            self.run.record(found.x, float(self._latest.value), float(np.linalg.norm(free)), length)
            return bool((free <= target).all()) or self._has_run_off(found)

        first = sample(at.x)
        search = Search(sample, first, self._units(sample, first), self.bounds)
        limit = len(self.run.history) + iterations
        found = search.run("L-BFGS-B", {"maxiter": iterations, "maxcor": 20}, on_step)
        return None if self._has_run_off(found) else found.x, len(self.run.history) >= limit

    def _has_run_off(self, found: Sample) -> bool:
        return bool((np.abs(found.x) > RUNAWAY * self.reach).any() or 0 < np.abs(found.gradient).max() < FADED)

    def descend(self, x: Array, multipliers: list[Array]) -> Stationary:
        (at, sizes), penalties = self.examine(x, multipliers), self._penalties(x)
        iterations, idle, least = FIRST_INNER, 0, np.inf
        self.reason = f"it did not converge in {ROUNDS} rounds"
        growth, size, is_falling = self.least_growth, self.extent(x).mean(), False
        for count in range(ROUNDS):
            weights = [growth * penalty for penalty in penalties]
            # The inner accuracy need only keep ahead of the constraints'.
            accuracy = max(AIM * self.tol, min(AIM, AIM * at.errors[0]) if multipliers else 0.0)
            x, is_cut_short = self._inner(at, weights, accuracy * sizes * (not is_falling), iterations)
            if x is None and (not multipliers or growth > MOST_PENALTY):
                self.reason = RUNS_OFF
                return at
            if x is None:
                growth = self.least_growth = growth * PENALTY_GROWTH ** (1 + (growth > PENALTY_GROWTH**2))
                continue
            before, pulls = at, self._shifted(self.problem.read(x).sides, at.multipliers, weights)
            at, sizes = self.examine(x, pulls)
            error, iterations = max(at.errors), min(MOST_INNER, 2 * iterations)
            idle = 0 if error < least / 2 or at.value < before.value - self.tol * abs(at.value) else idle + 1
            least, unmet = min(least, error), max(at.errors[0], at.errors[2])
            # Beside large terms that cancel, a small gradient can still lower the value by much of itself.
            is_tiny = not multipliers and NOISE * at.value_size < abs(at.value) < self.tol * at.value_size
            is_falling = is_tiny and at.value < before.value - self.tol * abs(at.value)
            if not is_falling and (error <= ENOUGH * self.tol or (error <= self.tol and idle)):
                break
            if self.extent(x).mean() > REGROWN * size:
                penalties, growth, self.least_growth, size = self._penalties(x), 1.0, 1.0, self.extent(x).mean()
            is_slow = unmet > max(ENOUGH * self.tol, max(before.errors[0], before.errors[2]) / 4)
            if is_slow and count and (not is_cut_short or unmet > at.errors[1]):
                growth = min(MOST_PENALTY, growth * PENALTY_GROWTH)
            if idle >= IDLE_ROUNDS and not is_cut_short and (unmet <= self.tol or growth == MOST_PENALTY):
                at = self.examine(x, pulls, STALLED_ZERO)[0]
                self.reason = "it made no more progress" if at.errors[0] <= self.tol else "it found no feasible point"
                break
            if idle >= IDLE_ROUNDS and max((loose := self.examine(x, pulls, STALLED_ZERO)[0]).errors) <= AIM * self.tol:
                return loose
        return at

    def solve(self) -> Stationary:
        found = self.descend(self.start, [np.zeros(len(side)) for side in self.problem.read(self.start).sides])
        for _ in range(ESCAPES):
            self.settled = found if max(found.errors) <= self.tol else None
            if (lower := self._escape(found)) is None:
                return found
            found = lower
        self.reason = "each point that it stopped at had a lower one nearby"
        return found._replace(errors=(found.errors[0], np.inf, found.errors[2]))

    def _escape(self, found: Stationary) -> Stationary | None:
        """A better point that a nudge leads to. None where both nudges lead back, or nowhere."""
        reason, is_solved = self.reason, max(found.errors) <= self.tol
        has_moved = np.abs(found.x).mean() > STALLED_ZERO * self.reach.mean()
        move = NUDGE * (self.extent(found.x) if has_moved else self.reach) * self.rng.normal(size=len(found.x))
        for sign in (1.0, -1.0):
            x = np.clip(found.x + sign * move, *self.bounds)
            if not np.isfinite(self.problem.read(x).value):
                continue
            other = self.descend(x, found.multipliers if is_solved else [0 * m for m in found.multipliers])
            if not is_solved:
                if max(other.errors) <= self.tol:
                    return other
                break
            margin = self.tol * (abs(found.value) + AIM * found.value_size)
            if self.reason == RUNS_OFF or (other.errors[0] <= self.tol and other.value < found.value - margin):
                return other
        self.reason = reason
        return None
