"""The variables that are still in play, improved one working set at a time."""

from __future__ import annotations

from math import isqrt

import numpy as np

from karush.backends.boxed import CALL, ENTRY, count, face
from karush.backends.boxed.pieces import Piece
from karush.backends.boxed.progress import assess, kink_value
from karush.backends.boxed.split import LOWER, RIDGE, UPPER
from karush.backends.operators import to_dense
from karush.backends.smo import pairs
from karush.backends.smo.rows import rows_of
from karush.function import Array

# A working set is left once its worst violation is this share of what it was: less if the stage is closing, which is
# when few variables that are not free want to move.
ROUGH_SHARE, CLOSE_SHARE, CLOSING_SHARE = 0.1, 1e-2, 0.1
FEW_WAITING = 0.25
# The share of the cache that holds rows; the rest holds the working set's block.
RING_SHARE = 0.6
LONGEST_CALL = 0.2  # seconds
# Pair steps for each variable of a working set before a Newton step is tried, and how often that is repeated.
STEPS_PER_VARIABLE = 3
LOCAL_ROUNDS = 4
# The share of a move's variables that were free and stay free, above which the face counts as found.
SETTLED_SHARE = 0.7
# What a variable outside the equality trades with: no cost, no curvature and no bounds.
SLACK = np.zeros((8, 1))
SLACK[LOWER], SLACK[UPPER] = -np.inf, np.inf


def _least(values: Array, wanted: int) -> Array:
    chosen = np.argpartition(values, wanted)[:wanted] if wanted < len(values) else np.arange(len(values))
    return chosen[values[chosen] < np.inf]


def _on_face(hessian: Array, table: Array, x: Array, gradient: Array, normal: Array) -> Array:
    below, above, kink = face.face_of(table, x)
    return face.descend(hessian, gradient + kink, x, below, above, normal)


class Active:
    def __init__(
        self,
        pieces: list[Piece],
        variables: Array,
        table: Array,
        is_tied: Array,
        x: Array,
        gradient: Array,
        size: int,
        memory: Array,
    ) -> None:
        self.pieces, self.variables = pieces, variables
        self.table, self.is_tied, self.x, self.gradient = table.take(variables, 1), is_tied[variables], x, gradient
        split = max(int((1 - RING_SHARE) * len(memory)), (min(2 * size, len(x)) + 1) ** 2)
        self.memory, spare = memory[:split], memory[split:]
        each = len(spare) // max(1, len(pieces))
        rings = (spare[k * each : (k + 1) * each] for k in range(len(pieces)))
        self.rows = [rows_of(piece, variables, ring) for piece, ring in zip(pieces, rings)]
        self.size, self.largest = (
            size,
            isqrt(split) - 1 if all(rows.has_cheap_blocks for rows in self.rows) else 2 * size,
        )
        self.recent = np.empty(0, np.intp)
        self.settled_time = 0.0

    def step(self, survey: Survey, share: float) -> float:
        """Solve one working set, or take a Newton step once the last few have cost as much. Returns the gain.

        The worst violation need not fall to less than `share` of what it is.
        """
        free = np.flatnonzero(survey.urgency == np.inf)
        price = face.newton_time(len(free)) + sum(rows.time(len(free)) for rows in self.rows)
        if self.settled_time >= price and len(free) > 1:
            return self._newton(free)
        wanting = count(survey.urgency > 0)
        chosen = self._working_set(survey, free, wanting - len(free))
        table, x, gradient = self.table.take(chosen, 1), self.x[chosen], self.gradient[chosen]
        if not survey.is_about_tied:
            table, x, gradient = np.hstack([table, SLACK]), np.append(x, 0.0), np.append(gradient, 0.0)
        # The fewer variables are left out, the less of the work can be undone by them.
        is_complete = count(survey.urgency[chosen] > 0) == wanting
        is_closing = len(chosen) == len(self.x) or wanting - len(free) <= CLOSING_SHARE * len(free)
        share = max(share, CLOSE_SHARE if is_complete and is_closing else ROUGH_SHARE)
        seconds = self._solve(self._block(chosen, len(x)), table, x, gradient, share * survey.violation)
        return self._move(chosen, x[: len(chosen)], seconds)

    def _solve(self, hessian: Array, table: Array, x: Array, gradient: Array, target: float) -> float:
        """Improve x in place. Returns the estimated seconds."""
        size = len(x)
        is_small = size <= 2 * self.size + 1 and hessian.dtype == np.float64
        limit = min(STEPS_PER_VARIABLE * size * (1 if is_small else LOCAL_ROUNDS), int(LONGEST_CALL / size / ENTRY))
        steps = 0
        for _ in range(LOCAL_ROUNDS if is_small else 1):
            steps += (taken := pairs.exchange(hessian, table, x, gradient, target, limit))
            if taken < limit or not is_small:
                break
            if len(inside := np.flatnonzero(face.is_free(table, x))) > 1:
                slab = hessian[inside]
                goal = _on_face(slab[:, inside], table[:, inside], x[inside], gradient[inside], np.ones(len(inside)))
                gradient += (goal - x[inside]) @ slab
                x[inside] = goal
        return 6 * CALL + (size + steps) * size * ENTRY

    def _working_set(self, survey: Survey, free: Array, waiting: int) -> Array:
        """The worst violators on each side, with the latest free variables, or all of them once few others wait."""
        is_eligible = self.is_tied == survey.is_about_tied
        if len(self.x) <= 2 * self.size:
            return np.flatnonzero(is_eligible)
        kept = free[is_eligible[free]]
        new = max(self.size - len(kept), self.size // 2, 2 * waiting)
        if waiting > FEW_WAITING * len(kept) or len(kept) + new > self.largest:
            is_kept = (survey.urgency[self.recent] == np.inf) & is_eligible[self.recent]
            kept = self.recent[is_kept][: self.size // 2]
            new = self.size - len(kept)
        rise, fall = np.where(is_eligible, survey.rise, np.inf), np.where(is_eligible, -survey.fall, np.inf)
        rise[kept] = fall[kept] = np.inf
        each = max(1, new // 2)
        self.recent = np.concatenate([np.union1d(_least(rise, each), _least(fall, each)), kept])
        return np.sort(self.recent)

    def _block(self, chosen: Array, size: int) -> Array:
        """The Hessian on a working set, with a row and a column of zeros if there is a slack."""
        block, real = self.memory[: size**2].reshape(size, size), len(chosen)
        block[real if self.rows else 0 :] = block[:, real:] = 0.0
        for position, rows in enumerate(self.rows):
            rows.write_block(chosen, block, adds=position > 0)
        block.ravel()[:: size + 1][:real] += self.table[RIDGE, chosen]
        return block

    def _newton(self, free: Array) -> float:
        blocks = [np.ascontiguousarray(to_dense(piece.block(self.variables[free]))) for piece in self.pieces]
        hessian = sum(blocks[1:], blocks[0]) if blocks else np.zeros((len(free), len(free)))
        hessian.flat[:: len(free) + 1] += self.table[RIDGE, free]
        goal = _on_face(hessian, self.table[:, free], self.x[free], self.gradient[free], 1.0 * self.is_tied[free])
        self.settled_time = 0.0
        return self._move(free, goal, 0.0)

    def _move(self, chosen: Array, goal: Array, seconds: float) -> float:
        has_moved = goal != self.x[chosen]
        moved, goal = chosen[has_moved], goal[has_moved]
        if not len(moved):
            return 0.0
        table, x, slope = self.table[:, moved], self.x[moved], self.gradient[moved]
        move, are_free = goal - x, face.is_free(table, goal)
        self.x[moved] = goal
        self.gradient[moved] += table[RIDGE] * move
        for rows in self.rows:
            self.gradient += rows.change(moved, move, are_free)
        if count(are_free & face.is_free(table, x)) >= SETTLED_SHARE * len(moved):
            self.settled_time += seconds
        return kink_value(table, x) - kink_value(table, goal) - float(move @ (slope + self.gradient[moved])) / 2


class Survey:
    """The optimality conditions at a point, with the equality's multiplier chosen to suit them."""

    def __init__(self, table: Array, is_tied: Array, x: Array, gradient: Array, spread: Array, tol: float) -> None:
        self.rise, self.fall = rise, fall = pairs.slopes(table, x, gradient)
        level, tied, loose = pairs.extremes(rise, fall, is_tied)
        self.multiplier, self.is_about_tied, self.violation = -level, tied > loose, max(tied, loose)
        self.balanced = gradient + self.multiplier * is_tied
        self.urgency, self.stationarity, self.gap = assess(table, NO_GROUPS, 0, x, self.balanced, spread, tol)


NO_GROUPS = np.empty(0, np.intp)
