"""The compiled loops of SMO. The equality is sum(x) = constant, so one variable rises as another falls."""

from __future__ import annotations

import numpy as np
from numba import njit

from karush.backends.boxed.split import CENTRE, HIGH, LOW, LOWER, UPPER
from karush.function import Array

# The least curvature of a pair, as a share of its diagonal entries: duplicate points have none.
FLATTEST = 1e-12
MAGNITUDE = 2**63 - 1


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


@njit(cache=True)
def extremes(rise: Array, fall: Array, is_tied: Array) -> tuple[float, float, float]:
    """The slope that the tied variables share, and the worst violations among them and among the others."""
    least, most, loose_rise, loose_fall, total, free = np.inf, -np.inf, 0.0, 0.0, 0.0, 0
    for j in range(len(rise)):
        if is_tied[j]:
            least, most = min(least, rise[j]), max(most, fall[j])
            if rise[j] == fall[j]:
                total, free = total + rise[j], free + 1
        else:
            loose_rise, loose_fall = min(loose_rise, rise[j]), max(loose_fall, fall[j])
    if not free:
        for end in (least, most):
            if np.isfinite(end):
                total, free = total + end, free + 1
    return total / max(free, 1), most - least, loose_fall - loose_rise


@njit(cache=True)
def without_units(t: Array, unit: Array, table: Array) -> Array:
    """t / unit, with every variable that is at one of the table's bounds or kinks exactly there."""
    x = t / unit
    for row in (CENTRE, LOWER, UPPER):
        for j in range(len(x)):
            if t[j] == table[row, j] * unit[j]:
                x[j] = table[row, j]
    return x


@njit(cache=True)
def _argmin(bits: Array) -> int:
    """Of floats seen as integers, whose order differs only in sign. Unlike np.argmin, it uses vector instructions."""
    least, found = MAGNITUDE, 0
    for k in range(len(bits)):
        least = min(least, bits[k] ^ (bits[k] >> 63 & MAGNITUDE))
    least ^= least >> 63 & MAGNITUDE
    for k in range(len(bits)):
        found = max(found, k if bits[k] == least else 0)
    return found


@njit(cache=True, error_model="numpy", fastmath={"contract"})
def exchange(hessian: Array, table: Array, x: Array, gradient: Array, target: float, limit: int) -> int:
    """Step on pairs, updating x and the gradient, until the worst violation falls to the target. Returns the steps."""
    size = len(x)
    above, below, scores, diagonal = np.empty(size), np.empty(size), np.empty(size), np.empty(size)
    for k in range(size):
        above[k], below[k] = _sides(table, k, x[k])
        diagonal[k] = hessian[k, k]
    flattest = FLATTEST * (FLATTEST * diagonal.max() or 1.0)
    i, j, step, bits = 0, 0, 0.0, scores.view(np.int64)
    for steps in range(limit + 1):
        row, other = hessian[i], hessian[j]
        for k in range(size):
            gradient[k] += step * (np.float64(row[k]) - other[k])
            scores[k] = gradient[k] + above[k]
        i = _argmin(bits)
        least, row, own, violating = scores[i], hessian[i], diagonal[i], 0
        least_bend = FLATTEST * own + flattest
        for k in range(size):
            difference = max(gradient[k] + below[k] - least, 0.0)
            scores[k] = -(difference**2) / max(own + diagonal[k] - 2 * np.float64(row[k]), least_bend)
            violating += difference > target
        j = _argmin(bits)
        if not violating or not scores[j] < 0 or steps == limit:
            break
        step = (gradient[j] + below[j] - least) / max(own + diagonal[j] - 2 * np.float64(row[j]), least_bend)
        ceiling, floor = table[UPPER, i], table[LOWER, j]
        if x[i] < table[CENTRE, i] and table[LOW, i] < table[HIGH, i]:
            ceiling = min(ceiling, table[CENTRE, i])
        if x[j] > table[CENTRE, j] and table[LOW, j] < table[HIGH, j]:
            floor = max(floor, table[CENTRE, j])
        step = min(step, ceiling - x[i], x[j] - floor)
        x[i] = ceiling if step >= ceiling - x[i] else min(x[i] + step, ceiling)
        x[j] = floor if step >= x[j] - floor else max(x[j] - step, floor)
        above[i], below[i] = _sides(table, i, x[i])
        above[j], below[j] = _sides(table, j, x[j])
    return steps


@njit(cache=True, fastmath={"contract"})
def add_rows(total: Array, matrix: Array, rows: Array, amounts: Array) -> None:
    for k in range(len(rows)):
        row, amount = matrix[rows[k]], amounts[k]
        for j in range(len(total)):
            total[j] += amount * row[j]


@njit(cache=True, fastmath={"contract"})
def gather(block: Array, places: Array, matrix: Array, rows: Array, columns: Array, scale: Array, adds: bool) -> None:
    """Set, or add to, these places of a block's rows: the matrix's entries times the scale on both sides."""
    for k in range(len(places)):
        target, row, own = block[places[k]], matrix[rows[k]], scale[places[k]]
        for j in range(len(columns)):
            target[j] = own * scale[j] * row[np.uint64(columns[j])] + (target[j] if adds else 0.0)
