"""The compiled loops of coordinate descent.

Column j is data[starts[j]:ends[j]], in the rows that `indices` gives. One as long as the state is dense, and its
indices are never read, so the same loops serve dense data, sparse data and a mixture.
"""

from __future__ import annotations

import numpy as np
from numba import njit

from karush.backends.boxed.split import CENTRE, HIGH, LOW, LOWER, RADIUS, UPPER
from karush.function import Array

FAST = {"reassoc", "contract"}
POWER_STEPS = 5
POWER_MARGIN = 1.05
# A step this small beside its variable is rounding.
ROUNDING = 4e-16
# How far a variable with no curvature and no breakpoint ahead moves, beside its own size.
RUNAWAY = 1e6


@njit(cache=True, fastmath=FAST, inline="always")
def _dot(data: Array, indices: Array, start: int, end: int, vector: Array) -> float:
    total, first, count = 0.0, np.uint64(start), np.uint64(end - start)
    if end - start == len(vector):
        for i in range(count):
            total += data[first + i] * vector[i]
    else:
        for k in range(first, first + count):
            total += data[k] * vector[indices[k]]
    return total


@njit(cache=True, fastmath=FAST, inline="always")
def _add(data: Array, indices: Array, start: int, end: int, amount: float, weights: Array, vector: Array) -> None:
    """vector += amount weights column, where a single weight stands for all."""
    first, count = np.uint64(start), np.uint64(end - start)
    if len(weights) == 1:
        amount *= weights[0]
    if end - start == len(vector):
        for i in range(count):
            vector[i] += amount * data[first + i] * (1.0 if len(weights) == 1 else weights[i])
    else:
        for k in range(first, first + count):
            vector[indices[k]] += amount * data[k] * (1.0 if len(weights) == 1 else weights[indices[k]])


@njit(cache=True, fastmath=FAST)
def combine(data: Array, indices: Array, starts: Array, ends: Array, amounts: Array, rows: int) -> Array:
    """The sum of the columns times their amounts."""
    result, one = np.zeros(rows), np.ones(1)
    for j in range(len(starts)):
        if amounts[j] != 0:
            _add(data, indices, starts[j], ends[j], amounts[j], one, result)
    return result


@njit(cache=True, fastmath=FAST)
def project(data: Array, indices: Array, starts: Array, ends: Array, vector: Array) -> Array:
    """The inner product of each column with a vector."""
    result = np.empty(len(starts))
    for j in range(len(starts)):
        result[j] = _dot(data, indices, starts[j], ends[j], vector)
    return result


@njit(cache=True, fastmath=FAST)
def squares(data: Array, indices: Array, starts: Array, ends: Array, weights: Array, rows: int) -> Array:
    """The weighted sum of squares of each column."""
    result = np.empty(len(starts))
    for j in range(len(starts)):
        total, first, count = 0.0, np.uint64(starts[j]), np.uint64(ends[j] - starts[j])
        if len(weights) == 1:
            for k in range(first, first + count):
                total += data[k] ** 2
            total *= weights[0]
        elif count == rows:
            for i in range(count):
                total += data[first + i] ** 2 * weights[i]
        else:
            for k in range(first, first + count):
                total += data[k] ** 2 * weights[indices[k]]
        result[j] = total
    return result


@njit(cache=True)
def raise_to_group_curvature(
    data: Array,
    indices: Array,
    starts: Array,
    ends: Array,
    weights: Array,
    rows: int,
    is_gram: bool,
    diagonal: Array,
    edges: Array,
    curvature: Array,
) -> None:
    """Give each member of a group the largest eigenvalue of the group's Hessian, by the power method."""
    image = np.zeros(rows)
    for block in range(len(edges) - 1):
        first, last = edges[block], edges[block + 1]
        largest = curvature[first:last].max()
        direction = np.sqrt(curvature[first:last]) * (1.5 + np.cos(np.arange(first, last) * 2.4))
        for _ in range(POWER_STEPS if last - first > 1 and largest > 0 else 0):
            direction /= np.sqrt((direction**2).sum())
            for j in range(first, last):
                _add(data, indices, starts[j], ends[j], direction[j - first], weights, image)
            for j in range(first, last):
                coupled = image[j] if is_gram else _dot(data, indices, starts[j], ends[j], image)
                direction[j - first] = coupled + diagonal[j] * direction[j - first]
            image[:] = 0.0
            largest = max(largest, POWER_MARGIN * np.sqrt((direction**2).sum()))
        curvature[first:last] = largest


@njit(cache=True, error_model="numpy", inline="always")
def _minimiser(table: Array, j: int, here: float, slope: float, curvature: float) -> float:
    """Of one variable's parabola plus its kink, within its bounds."""
    centre, left, right = table[CENTRE, j], slope + table[LOW, j], slope + table[HIGH, j]
    if curvature > 0:
        best = min(max(centre, here - right / curvature), here - left / curvature)
    else:
        best = np.inf if right < 0 else -np.inf if left > 0 else centre if left < right else here
    best = min(max(best, table[LOWER, j]), table[UPPER, j])
    return best if abs(best) < np.inf else here + np.sign(best) * RUNAWAY * max(1.0, abs(here))


@njit(cache=True, fastmath=FAST, error_model="numpy")
def sweep(
    data: Array,
    indices: Array,
    starts: Array,
    ends: Array,
    weights: Array,
    is_gram: bool,
    state: Array,
    base: Array,
    diagonal: Array,
    curvature: Array,
    table: Array,
    edges: Array,
    x: Array,
    share: float,
    target: float,
    budget: float,
    seed: int,
) -> tuple[float, float, float]:
    """Minimise over one block after another, in random order, until a pass gains little or the budget is spent.

    The slope of variable j is base + diagonal x, plus state[j] if the columns are those of a Gram matrix, and else
    plus its column's product with the state. A pass's gain is the sum of curvature step^2. A negative target becomes
    `share` of the first pass's gain. Returns the last gain, the target, and the entries visited.
    """
    order, trial = np.arange(len(edges) - 1), np.empty(len(x))
    live, work, margin, random = len(order), 0.0, np.inf, np.uint64(2 * seed + 1)
    while True:
        gain, noise, largest, position = 0.0, 0.0, 0.0, 0
        for k in range(live - 1, 0, -1):
            random = random * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
            other = ((random >> np.uint64(32)) * np.uint64(k + 1)) >> np.uint64(32)
            order[k], order[other] = order[other], order[k]
        while position < live:
            first, last = edges[order[position]], edges[order[position] + 1]
            bend, length, slope = curvature[first], 0.0, 0.0
            for j in range(first, last):
                slope = base[j] + diagonal[j] * x[j]
                slope += state[j] if is_gram else _dot(data, indices, starts[j], ends[j], state)
                trial[j] = _minimiser(table, j, x[j], slope, bend)
                length += trial[j] ** 2
                work += 20 if is_gram else 20 + ends[j] - starts[j]
            radius, shrink = table[RADIUS, first], 1.0
            if radius > 0:
                shrink = 1 - radius / (bend * np.sqrt(length)) if bend * np.sqrt(length) > radius else 0.0
            for j in range(first, last):
                step = shrink * trial[j] - x[j]
                if step != 0:
                    _add(data, indices, starts[j], ends[j], step, weights, state)
                    gain, noise = gain + bend * step**2, noise + bend * (ROUNDING * x[j]) ** 2
                    largest, work = max(largest, bend * abs(step)), work + ends[j] - starts[j]
                    x[j], radius = shrink * trial[j], 1.0
            # A lone variable that stayed put, and would even if its slope changed by the margin, is set aside.
            here = x[first]
            if radius == 0 and margin < np.inf and _is_stuck(table, first, here, slope, margin):
                live -= 1
                order[position], order[live] = order[live], order[position]
            else:
                position += 1
        margin = largest
        target = max(share * gain if target < 0 else target, noise)
        if not gain > target or work >= budget:
            return gain, target, work


@njit(cache=True, inline="always")
def _is_stuck(table: Array, j: int, here: float, slope: float, margin: float) -> bool:
    centre, low, high = table[CENTRE, j], table[LOW, j], table[HIGH, j]
    cannot_rise = here >= table[UPPER, j] or slope + (high if here >= centre else low) > margin
    return cannot_rise and (here <= table[LOWER, j] or slope + (high if here > centre else low) < -margin)


@njit(cache=True)
def pack(data: Array, indices: Array, starts: Array, ends: Array, scale: Array, rows: int) -> tuple[Array, ...]:
    """The columns times the scale, as the three arrays of a compressed sparse matrix."""
    limits = np.zeros(len(starts) + 1, np.int64)
    limits[1:] = np.cumsum(ends - starts)
    values, places = np.empty(limits[-1]), np.empty(limits[-1], np.int64)
    for j in range(len(starts)):
        count = ends[j] - starts[j]
        for i in range(count):
            row = i if count == rows else np.int64(indices[starts[j] + i])
            values[limits[j] + i] = data[starts[j] + i] * scale[row if len(scale) > 1 else 0]
            places[limits[j] + i] = row
    return values, places, limits


@njit(cache=True)
def submatrix(matrix: Array, chosen: Array) -> Array:
    result = np.empty((len(chosen), len(chosen)))
    for i in range(len(chosen)):
        row = matrix[chosen[i]]
        for j in range(len(chosen)):
            result[i, j] = row[np.uint64(chosen[j])]
    return result
