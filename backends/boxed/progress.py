"""How far a point is from optimal, estimated as the certificate will measure it, and when to stop trying."""

from __future__ import annotations

import numpy as np
from numba import njit

from karush.backends.boxed.split import CENTRE, HIGH, LINEAR, LOW, LOWER, RADIUS, RIDGE, UPPER, group_norms
from karush.backends.run import Run
from karush.function import Array

# What the tolerance is multiplied by when the certificate refuses.
AIM = 0.1
# Rounds in which the error may fail to halve while the value stands still.
IDLE_ROUNDS = 4
# While the error does not fall, the last move is tried as a ray this often.
ROUNDS_PER_RAY = 4
VALUE_ROUNDING = 1e-14


@njit(cache=True, error_model="numpy")
def assess(
    table: Array, group: Array, groups: int, x: Array, gradient: Array, spread: Array, tol: float
) -> tuple[Array, float, float]:
    """Each variable's urgency, the relative error in stationarity, and the absolute duality gap.

    `gradient` leaves out only the kinks and norms. Urgency is infinite for a free variable; for another it is the
    slope at which the objective falls as it leaves its breakpoint. `spread` is the size of the terms in the gradient,
    for variables with no size of their own.
    """
    lengths, pushes = np.zeros(groups), np.zeros(groups)
    for j in range(len(x) if groups else 0):
        if group[j] >= 0:
            lengths[group[j]] += x[j] ** 2
    urgency, error, gap = np.empty(len(x)), 0.0, 0.0
    for j in range(len(x)):
        here, centre, slope, owner = x[j], table[CENTRE, j], gradient[j], group[j] if groups else -1
        if owner >= 0 and lengths[owner] > 0:
            slope += table[RADIUS, j] * here / np.sqrt(lengths[owner])
        low, high, lower, upper = table[LOW, j], table[HIGH, j], table[LOWER, j], table[UPPER, j]
        up = -slope - (high if here >= centre else low) if here < upper else -np.inf
        down = slope + (high if here > centre else low) if here > lower else -np.inf
        fall = max(up, down)
        if owner >= 0 and lengths[owner] == 0:
            pushes[owner] += max(fall, 0.0) ** 2
            continue
        urgency[j] = np.inf if owner >= 0 or (lower < here < upper and (here != centre or low == high)) else fall
        if not fall <= 0:
            room = upper - here if up > down else here - lower
            if fall < high - low and (here < centre if up > down else here > centre):
                room = min(room, abs(here - centre))
            size = abs(table[LINEAR, j]) + max(high, -low) + table[RADIUS, j] + table[RIDGE, j] * abs(here)
            size += min(size, abs(gradient[j] - table[LINEAR, j] - table[RIDGE, j] * here))
            relative = fall / (size if size > 0 else spread[j])
            if relative <= tol or room == np.inf:
                error, room = max(error, relative), min(room, abs(here))
            gap += fall * room
    for j in range(len(x) if groups else 0):
        if group[j] >= 0 and lengths[group[j]] == 0:
            urgency[j] = np.sqrt(pushes[group[j]]) - table[RADIUS, j]
            error = max(error, urgency[j] / table[RADIUS, j])
    return urgency, error, gap


@njit(cache=True, fastmath={"reassoc"})
def kink_value(table: Array, x: Array) -> float:
    total = 0.0
    for j in range(len(x)):
        beyond = x[j] - table[CENTRE, j]
        total += beyond * (table[HIGH, j] if beyond > 0 else table[LOW, j])
    return total


@njit(cache=True, fastmath={"reassoc"})
def _entrywise_penalty(table: Array, x: Array) -> tuple[float, bool]:
    """Also returns whether there are norms to add."""
    total, has_norms = 0.0, False
    for j in range(len(x)):
        total += (table[RIDGE, j] * x[j] / 2 + table[LINEAR, j]) * x[j]
        has_norms |= table[RADIUS, j] != 0
    return total + kink_value(table, x), has_norms


def penalty(table: Array, group: Array, x: Array) -> float:
    """The separable part's value, on any set of variables that holds its groups whole."""
    total, has_norms = _entrywise_penalty(table, x)
    if has_norms:
        length = group_norms(x, group)
        total += float(table[RADIUS] @ (x * x / np.where(length > 0, length, np.inf)))
    return total


def relative_error(stationarity: float, gap: float, value: float) -> float:
    return max(stationarity, gap / abs(value) if value else np.inf if gap else 0.0)


class Patience:
    """Watches the rounds of a run, and says when more of them are pointless."""

    def __init__(self, run: Run, table: Array, routed_rounds: int) -> None:
        """A routed run must halve its error in every `routed_rounds`."""
        self.run, self.table, self.routed_rounds = run, table, routed_rounds
        self.error = self.value = np.inf
        self.idle = self.since_halving = 0
        self.previous: Array | None = None

    def complaint(self, x: Array, value: float, error: float) -> str | None:
        if not np.isfinite(value):
            return "the objective is not finite at the point it reached"
        has_halved = error < self.error / 2
        has_changed = abs(value - self.value) > VALUE_ROUNDING * abs(value)
        self.error, self.value = error if has_halved else self.error, value
        self.idle = 0 if has_halved or has_changed else self.idle + 1
        self.since_halving = 0 if has_halved else self.since_halving + 1
        previous, self.previous = self.previous, x.copy()
        if previous is not None and self.since_halving % ROUNDS_PER_RAY == ROUNDS_PER_RAY - 1:
            move = x - previous
            ray = np.where(np.isinf(np.where(move > 0, self.table[UPPER], self.table[LOWER])), move, 0.0)
            if ray.any() and self.run.judge.unbounded(ray):
                return "the objective falls without limit"
        if self.idle >= IDLE_ROUNDS:
            return "rounding stopped its progress"
        if self.run.settings.routed and self.since_halving >= self.routed_rounds:
            return "it converged too slowly"
        return None
