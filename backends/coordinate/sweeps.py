"""The compiled sweeps of coordinate descent, over blocks that are single variables or groups."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import njit

from karush.backends.boxed.split import CENTRE, HIGH, LOW, LOWER, RADIUS, UPPER
from karush.backends.coordinate.columns import VISIT, Layout, add, dot, inline, loop, prefetch, prefetch_column
from karush.function import Array

# The power method's limit, and the growth at which it stops. A step is downhill with half the true eigenvalue.
POWER_STEPS, POWER_GROWTH = 8, 1.03
SECULAR_STEPS = 50
# A step this small beside its variable is rounding.
ROUNDING = 4e-16
# How far a variable with no curvature and no breakpoint ahead moves, beside its own size.
RUNAWAY = 1e6
# A block is hot if it gains this many times the mean. After a pass, hot blocks are repeated for a share of its work,
# while they still gain a share of what it did.
HOT, HOT_WORK, HOT_SHARE = 4.0, 0.5, 0.02
# A variable is set aside if its slope would have to change by this share of the steepest that the last pass met.
MARGIN = 0.3
AHEAD = 2  # blocks
# A pass starts beyond the last one's end, by a share of its move that is MOMENTUM, or k / (k + RUN_UP) after
# k passes without a turn. There is none while the gain is SETBACK times its lowest, and such a pass can only descend.
MOMENTUM, RUN_UP, SETBACK = 0.5, 8, 2.0


@njit(cache=True, error_model="numpy")
def group_curvature(
    layout: Layout, weights: Array, rows: int, is_gram: bool, diagonal: Array, edges: Array, curvature: Array
) -> Array:
    """The Hessian's diagonal, raised in each group until it lies above the group's whole block."""
    image, raised = np.zeros(rows), curvature.copy()
    for block in range(len(edges) - 1):
        first, last = edges[block], edges[block + 1]
        unit = np.where(curvature[first:last] > 0, curvature[first:last], np.inf) ** -0.5
        direction, largest = 1.5 + np.cos(np.arange(first, last) * 2.4), 1.0
        for _ in range(POWER_STEPS if last - first > 1 and unit.any() else 0):
            direction *= unit / np.sqrt((direction**2).sum())
            for j in range(first, last):
                add(layout, j, direction[j - first], weights, image)
            for j in range(first, last):
                coupled = image[j] if is_gram else dot(layout, j, image)
                direction[j - first] = (coupled + diagonal[j] * direction[j - first]) * unit[j - first]
            image[:] = 0.0
            previous, largest = largest, max(largest, np.sqrt((direction**2).sum()))
            if abs(largest / previous - 1) < ROUNDING**0.5 or 1 < previous <= largest < POWER_GROWTH * previous:
                break
        raised[first:last] *= largest
    return raised


@inline
def _minimiser(table: Array, j: int, here: float, slope: float, curvature: float) -> float:
    """Of one variable's parabola plus its kink, within its bounds."""
    centre, left, right = table[CENTRE, j], slope + table[LOW, j], slope + table[HIGH, j]
    if curvature > 0:
        best = min(max(centre, here - right / curvature), here - left / curvature)
    elif table[RADIUS, j] > 0:
        best = 0.0
    else:
        best = np.inf if right < 0 else -np.inf if left > 0 else centre if left < right else here
    best = min(max(best, table[LOWER, j]), table[UPPER, j])
    return best if abs(best) < np.inf else here + np.sign(best) * RUNAWAY * max(1.0, abs(here))


@inline
def _shrink(trial: Array, curvature: Array, first: int, last: int, radius: float) -> None:
    """The prox of a group's norm in a diagonal metric, by Newton's method on the length of the result."""
    length = 0.0
    for _ in range(SECULAR_STEPS):
        total, slope = 0.0, 0.0
        for j in range(first, last):
            inverse = curvature[j] / (curvature[j] * length + radius)
            total, slope = total + (inverse * trial[j]) ** 2, slope + inverse * (inverse * trial[j]) ** 2
        if not total > 1 + 8 * ROUNDING:
            break
        length += total * (np.sqrt(total) - 1) / slope
    for j in range(first, last):
        trial[j] *= curvature[j] * length / (curvature[j] * length + radius)


@inline
def _is_stuck(table: Array, j: int, here: float, slope: float, margin: float) -> bool:
    centre, low, high = table[CENTRE, j], table[LOW, j], table[HIGH, j]
    cannot_rise = here >= table[UPPER, j] or slope + (high if here >= centre else low) > margin
    return cannot_rise and (here <= table[LOWER, j] or slope + (high if here > centre else low) < -margin)


@loop
def _one_pass(
    problem: tuple[Any, ...], scratch: tuple[Array, ...], order: Array, live: int, margin: float, last_x: Array
) -> tuple[int, float, float, float]:
    """Over the first `live` blocks of `order`. Returns how many stay, the gain, the next margin and the work."""
    layout, weights, is_gram, state, base, diagonal, curvature, table, edges, x = problem
    places, scales, (trial, gains, random) = layout[2], layout[3], scratch
    for k in range(live - 1, 0, -1):
        random[0] = random[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = ((random[0] >> np.uint64(32)) * np.uint64(k + 1)) >> np.uint64(32)
        order[k], order[other] = order[other], order[k]
    gain, noise, steepest, work, kept = 0.0, 0.0, 0.0, 0.0, 0
    for position in range(live):
        # In a random order, most of the time would go on waiting for memory.
        if position + 2 * AHEAD < live:
            coming = order[position + 2 * AHEAD]
            for array in (x, base, diagonal, curvature, scales):
                prefetch(array, coming)
            prefetch(table, len(table) * coming)
            prefetch(places, 3 * coming)
            prefetch(edges, coming)
            if not is_gram:
                prefetch_column(layout, edges[order[position + AHEAD]])
        block = order[position]
        first, last, slope, own = edges[block], edges[block + 1], 0.0, 0.0
        for j in range(first, last):
            slope = base[j] + diagonal[j] * x[j] + (state[j] if is_gram else dot(layout, j, state))
            trial[j] = _minimiser(table, j, x[j], slope, curvature[j])
            work += VISIT if is_gram else VISIT + places[j, 1] - places[j, 0]
        radius = table[RADIUS, first]
        if radius > 0:
            _shrink(trial, curvature, first, last, radius)
        for j in range(first, last):
            step, bend = trial[j] - x[j], curvature[j]
            if step != 0:
                add(layout, j, step, weights, state)
                own, noise = own + bend * step**2, noise + bend * (ROUNDING * x[j]) ** 2
                steepest, work = max(steepest, bend * abs(step)), work + places[j, 1] - places[j, 0]
                x[j] = trial[j]
        gains[block], gain = own, gain + own
        # A lone variable that would stay put even if its slope changed by the margin is set aside, once at rest.
        is_moving = own > 0 or x[first] != last_x[first]
        if is_moving or radius > 0 or margin == np.inf or not _is_stuck(table, first, x[first], slope, margin):
            order[kept] = block
            kept += 1
    return kept, gain if gain > noise else 0.0, MARGIN * steepest, work


@loop
def _extrapolate(values: Array, previous: Array, momentum: float) -> None:
    for j in range(len(values)):
        values[j], previous[j] = values[j] + momentum * (values[j] - previous[j]), values[j]


@loop
def _has_turned(x: Array, start: Array, previous: Array, curvature: Array) -> bool:
    """Whether the pass from `start` went against the move since the pass before (O'Donoghue and Candes, 2015)."""
    total = 0.0
    for j in range(len(x)):
        total += curvature[j] * (x[j] - start[j]) * (x[j] - previous[j])
    return total < 0


@njit(cache=True, error_model="numpy")
def sweep(
    problem: tuple[Any, ...], share: float, target: float, passes: int, seed: int
) -> tuple[float, float, float, float]:
    """Minimise over one block after another, in random order, until a pass gains little or enough are done.

    The slope of variable j is base + diagonal x, plus state[j] if the columns are those of a Gram matrix, and else
    plus its column's product with the state. A pass's gain is the sum of curvature step^2, and it is little below the
    target, or below `share` of the first pass's. Returns the first and the last gain (zero if that is only rounding),
    and the entries visited in the last pass and in all.
    """
    state, curvature, x, order = problem[3], problem[6], problem[-1], np.arange(len(problem[-2]) - 1)
    hot, gains = order.copy(), np.empty(len(order))
    scratch = np.empty(len(x)), gains, np.full(1, 2 * seed + 1, np.uint64)
    live, margin, opening, gain, last_work, work = len(order), np.inf, 0.0, 0.0, 0.0, 0.0
    last_state, last_x, start, lowest, straight = state.copy(), x.copy(), x.copy(), np.inf, 0
    for done in range(passes):
        if done and last_work < len(state):
            last_x = x  # from here on momentum would cost more than a pass
        elif done and last_x is not x:
            straight = 0 if gain > SETBACK * lowest or _has_turned(x, start, last_x, curvature) else straight + 1
            momentum = max(MOMENTUM, straight / (straight + RUN_UP)) if straight > 1 else 0.0
            _extrapolate(x, last_x, momentum)
            _extrapolate(state, last_state, momentum)
            start, lowest = x.copy(), min(lowest, gain)
        live, gain, margin, last_work = _one_pass(problem, scratch, order, live, margin, last_x)
        opening, work = opening if done else gain, work + last_work
        if gain <= max(share * opening, target):
            break
        # A few variables that fight each other, such as near duplicates, are cheap to settle by themselves.
        count, level = np.intp(0), HOT * gain / max(live, 1)
        for position in range(live):
            hot[count] = order[position]
            count += gains[order[position]] > level
        allowed, repeated = work + HOT_WORK * last_work, np.inf
        while count > 1 and work < allowed and repeated > HOT_SHARE * gain:
            count, repeated, _, extra = _one_pass(problem, scratch, hot, count, np.inf, x)
            work += extra
    return opening, gain, last_work, work
