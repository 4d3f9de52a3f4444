"""The compiled loops of coordinate descent.

Column j is data[starts[j]:ends[j]], in the rows that `indices` gives. One as long as the state is dense, and its
indices are never read, so the same loops serve dense data, sparse data and a mixture.
"""

from __future__ import annotations

from typing import Any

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
# What it costs to visit a variable at all, in entries.
VISIT = 20
# A block is hot if it gains this many times the mean. After a pass, hot blocks are repeated for a share of its work,
# while they still gain a share of what it did.
HOT, HOT_WORK, HOT_SHARE = 4.0, 0.5, 0.02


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
    passes: int,
    seed: int,
) -> tuple[float, float, float, float]:
    """Minimise over one block after another, in random order, until a pass gains little or enough are done.

    The slope of variable j is base + diagonal x, plus state[j] if the columns are those of a Gram matrix, and else
    plus its column's product with the state. A pass's gain is the sum of curvature step^2, and it is little below the
    target, or below `share` of the first pass's. Returns the first and the last gain (zero if that is only rounding),
    and the entries visited in the last pass and in all.
    """
    order, hot, trial = np.arange(len(edges) - 1), np.empty(len(edges) - 1, np.intp), np.empty(len(x))
    problem = data, indices, starts, ends, weights, is_gram, state, base, diagonal, curvature, table, edges, x, trial
    gains, random = np.empty(len(order)), np.array([2 * seed + 1], np.uint64)
    live, margin, opening, gain, last_work, work = len(order), np.inf, 0.0, 0.0, 0.0, 0.0
    for done in range(passes):
        live, gain, margin, last_work = _one_pass(problem, order, live, margin, gains, random)
        opening, work = opening if done else gain, work + last_work
        if gain <= max(share * opening, target):
            break
        # A few variables that fight each other, such as near duplicates, are cheap to settle by themselves.
        count, level = 0, HOT * gain / max(live, 1)
        for block in order[:live]:
            hot[count] = block
            count += gains[block] > level
        allowed, repeated = work + HOT_WORK * last_work, np.inf
        while count > 1 and work < allowed and repeated > HOT_SHARE * gain:
            count, repeated, _, extra = _one_pass(problem, hot, count, np.inf, gains, random)
            work += extra
    return opening, gain, last_work, work


# It makes no arrays, and counting references to them would cost more than a short column does.
@njit(cache=True, fastmath=FAST, error_model="numpy", _nrt=False)
def _one_pass(
    problem: tuple[Any, ...], order: Array, live: int, margin: float, gains: Array, random: Array
) -> tuple[int, float, float, float]:
    """Over the first `live` blocks of `order`. Returns how many stay, the gain, the steepest slope and the work."""
    data, indices, starts, ends, weights, is_gram, state, base, diagonal, curvature, table, edges, x, trial = problem
    for k in range(live - 1, 0, -1):
        random[0] = random[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = ((random[0] >> np.uint64(32)) * np.uint64(k + 1)) >> np.uint64(32)
        order[k], order[other] = order[other], order[k]
    gain, noise, steepest, work, kept = 0.0, 0.0, 0.0, 0.0, 0
    for position in range(live):
        block = order[position]
        first, last = edges[block], edges[block + 1]
        bend, length, slope, own = curvature[first], 0.0, 0.0, 0.0
        for j in range(first, last):
            slope = base[j] + diagonal[j] * x[j]
            slope += state[j] if is_gram else _dot(data, indices, starts[j], ends[j], state)
            trial[j] = _minimiser(table, j, x[j], slope, bend)
            length += trial[j] ** 2
            work += VISIT if is_gram else VISIT + ends[j] - starts[j]
        radius, shrink = table[RADIUS, first], 1.0
        if radius > 0:
            shrink = 1 - radius / (bend * np.sqrt(length)) if bend * np.sqrt(length) > radius else 0.0
        for j in range(first, last):
            step = shrink * trial[j] - x[j]
            if step != 0:
                _add(data, indices, starts[j], ends[j], step, weights, state)
                own, noise = own + bend * step**2, noise + bend * (ROUNDING * x[j]) ** 2
                steepest, work = max(steepest, bend * abs(step)), work + ends[j] - starts[j]
                x[j] = shrink * trial[j]
        gains[block], gain = own, gain + own
        # A lone variable that would stay put even if its slope changed by the margin is set aside.
        if own > 0 or radius > 0 or margin == np.inf or not _is_stuck(table, first, x[first], slope, margin):
            order[kept] = block
            kept += 1
    return kept, gain if gain > noise else 0.0, steepest, work


@njit(cache=True, inline="always")
def _is_stuck(table: Array, j: int, here: float, slope: float, margin: float) -> bool:
    centre, low, high = table[CENTRE, j], table[LOW, j], table[HIGH, j]
    cannot_rise = here >= table[UPPER, j] or slope + (high if here >= centre else low) > margin
    return cannot_rise and (here <= table[LOWER, j] or slope + (high if here > centre else low) < -margin)


@njit(cache=True)
def pack(data: Array, indices: Array, starts: Array, ends: Array, rows: int) -> tuple[Array, ...]:
    """The columns as the three arrays of a compressed sparse matrix."""
    limits = np.zeros(len(starts) + 1, np.int64)
    limits[1:] = np.cumsum(ends - starts)
    values, places = np.empty(limits[-1]), np.empty(limits[-1], np.int64)
    for j in range(len(starts)):
        count = ends[j] - starts[j]
        for i in range(count):
            values[limits[j] + i] = data[starts[j] + i]
            places[limits[j] + i] = i if count == rows else np.int64(indices[starts[j] + i])
    return values, places, limits


@njit(cache=True)
def row_counts(data: Array, indices: Array, starts: Array, ends: Array, rows: int) -> Array:
    counts, full = np.zeros(rows), 0
    for j in range(len(starts)):
        if ends[j] - starts[j] == rows:
            full += 1
        else:
            for row in indices[starts[j] : ends[j]]:
                counts[row] += 1
    return counts + full


@njit(cache=True)
def submatrix(matrix: Array, chosen: Array) -> Array:
    result = np.empty((len(chosen), len(chosen)))
    for i in range(len(chosen)):
        row = matrix[chosen[i]]
        for j in range(len(chosen)):
            result[i, j] = row[np.uint64(chosen[j])]
    return result


@njit(cache=True)
def rescale(data: Array, indices: Array, limits: Array, by_column: Array, by_row: Array) -> None:
    for j in range(len(by_column)):
        for k in range(np.uint64(limits[j]), np.uint64(limits[j + 1])):
            data[k] *= by_column[j] * by_row[np.uint64(indices[k])]
