"""The compiled loops of SMO. The equality is sum(x) = constant, so one variable rises as another falls."""

from __future__ import annotations

import numpy as np
from numba import njit

from karush.backends.boxed.split import CENTRE, HIGH, LOW, LOWER, UPPER
from karush.function import Array

# The least curvature of a pair, as a share of its diagonal entries: duplicate points have none.
FLATTEST = 1e-12


@njit(cache=True, inline="always")
def _sides(table: Array, j: int, here: float) -> tuple[float, float]:
    """What the kink and the bounds add to the slope of variable j, just above and just below where it is."""
    centre, low, high = table[CENTRE, j], table[LOW, j], table[HIGH, j]
    above = (high if here >= centre else low) if here < table[UPPER, j] else np.inf
    below = (high if here > centre else low) if here > table[LOWER, j] else -np.inf
    return above, below


@njit(cache=True)
def slopes(table: Array, x: Array, gradient: Array) -> tuple[Array, Array]:
    """The slopes just above and just below x. It is optimal when no slope below exceeds a slope above."""
    rise, fall = np.empty(len(x)), np.empty(len(x))
    for j in range(len(x)):
        above, below = _sides(table, j, x[j])
        rise[j], fall[j] = gradient[j] + above, gradient[j] + below
    return rise, fall


@njit(cache=True, error_model="numpy")
def exchange(hessian: Array, table: Array, x: Array, gradient: Array, target: float, limit: int) -> bool:
    """Step on pairs, updating x and the gradient. Says whether the worst violation fell to the target."""
    size = len(x)
    above, below, gains, diagonal = np.empty(size), np.empty(size), np.empty(size), np.diag(hessian)
    flattest = FLATTEST * (diagonal + (FLATTEST * diagonal.max() or 1.0))
    for k in range(size):
        above[k], below[k] = _sides(table, k, x[k])
    for _ in range(limit):
        i, least = 0, np.inf
        for k in range(size):
            if gradient[k] + above[k] < least:
                i, least = k, gradient[k] + above[k]
        row, violating = hessian[i], 0
        for k in range(size):
            difference = max(gradient[k] + below[k] - least, 0.0)
            violating += difference > target
            gains[k] = difference**2 / max(diagonal[i] + diagonal[k] - 2 * row[k], flattest[k])
        if not violating:
            return True
        j, best = 0, -1.0
        for k in range(size):
            if gains[k] > best:
                j, best = k, gains[k]
        ceiling, floor = table[UPPER, i], table[LOWER, j]
        if x[i] < table[CENTRE, i] and table[LOW, i] < table[HIGH, i]:
            ceiling = min(ceiling, table[CENTRE, i])
        if x[j] > table[CENTRE, j] and table[LOW, j] < table[HIGH, j]:
            floor = max(floor, table[CENTRE, j])
        step = (gradient[j] + below[j] - least) / max(diagonal[i] + diagonal[j] - 2 * row[j], flattest[j])
        step = min(step, ceiling - x[i], x[j] - floor)
        x[i] = ceiling if step >= ceiling - x[i] else min(x[i] + step, ceiling)
        x[j] = floor if step >= x[j] - floor else max(x[j] - step, floor)
        above[i], below[i] = _sides(table, i, x[i])
        above[j], below[j] = _sides(table, j, x[j])
        other = hessian[j]
        for k in range(size):
            gradient[k] += step * (row[k] - other[k])
    return False


@njit(cache=True, fastmath={"contract"})
def add_rows(total: Array, matrix: Array, rows: Array, amounts: Array) -> None:
    for k in range(len(rows)):
        row, amount = matrix[rows[k]], amounts[k]
        for j in range(len(total)):
            total[j] += amount * row[j]
