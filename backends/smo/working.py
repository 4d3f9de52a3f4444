"""The variables that are still in play, improved one working set at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from karush.backends.boxed import CALL, ENTRY, face
from karush.backends.boxed.pieces import Piece
from karush.backends.boxed.progress import assess
from karush.backends.boxed.split import HIGH, LOWER, RIDGE, UPPER, penalty
from karush.backends.smo import pairs
from karush.backends.smo.rows import rows_of
from karush.function import Array

# A working set is left once its worst violation is this share of what it was.
LOCAL_SHARE = 0.1
# Pair steps for each variable of a working set before a Newton step is tried, and how often that is repeated.
STEPS_PER_VARIABLE = 3
LOCAL_ROUNDS = 4
# The share of a move's variables that were free and stay free, above which the face counts as found.
SETTLED_SHARE = 0.7
# What a variable outside the equality trades with: no cost, no curvature and no bounds.
SLACK = np.zeros((8, 1))
SLACK[LOWER], SLACK[UPPER] = -np.inf, np.inf


def _least(values: Array, count: int) -> Array:
    chosen = np.argpartition(values, count)[:count] if count < len(values) else np.arange(len(values))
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
        dtype: Any,
        cache_bytes: float,
    ) -> None:
        self.pieces, self.variables = pieces, variables
        self.table, self.is_tied, self.x, self.gradient = table.take(variables, 1), is_tied[variables], x, gradient
        self.rows = [rows_of(piece, variables, dtype, cache_bytes / len(pieces)) for piece in pieces]
        self.recent = np.empty(0, np.intp)
        self.settled_time = 0.0

    def step(self, size: int, survey: Survey) -> float:
        """Solve one working set, or take a Newton step once that is cheaper than the last few. Returns the gain."""
        free = np.flatnonzero(survey.urgency == np.inf)
        price = face.newton_time(len(free)) + sum(rows.time(len(free)) for rows in self.rows)
        if self.settled_time >= price and len(free) > 1:
            self.settled_time = 0.0
            return self._newton(free)
        chosen = self._working_set(size, survey)
        hessian = self._hessian([rows.piece for rows in self.rows], chosen, chosen)
        table, x, gradient = self.table.take(chosen, 1), self.x[chosen], self.gradient[chosen]
        if not survey.is_about_tied:
            hessian, table = np.pad(hessian, (0, 1)), np.hstack([table, SLACK])
            x, gradient = np.append(x, 0.0), np.append(gradient, 0.0)
        share = LOCAL_SHARE if len(chosen) < len(self.x) else LOCAL_SHARE**2
        for _ in range(LOCAL_ROUNDS):
            if pairs.exchange(hessian, table, x, gradient, share * survey.violation, STEPS_PER_VARIABLE * len(x)):
                break
            if len(inside := np.flatnonzero(face.is_free(table, x))) > 1:
                slab = hessian[inside]
                goal = _on_face(slab[:, inside], table[:, inside], x[inside], gradient[inside], np.ones(len(inside)))
                gradient += (goal - x[inside]) @ slab
                x[inside] = goal
        return self._move(chosen, x[: len(chosen)])

    def _working_set(self, size: int, survey: Survey) -> Array:
        """The worst violators on each side, and those of the last set that are free: they damp the zigzag."""
        is_eligible = self.is_tied == survey.is_about_tied
        if len(self.x) <= 2 * size:
            return np.flatnonzero(is_eligible)
        kept = self.recent[(survey.urgency[self.recent] == np.inf) & is_eligible[self.recent]][: size // 2]
        rise, fall = np.where(is_eligible, survey.rise, np.inf), np.where(is_eligible, -survey.fall, np.inf)
        rise[kept] = fall[kept] = np.inf
        each = max(1, (size - len(kept)) // 2)
        self.recent = np.concatenate([np.union1d(_least(rise, each), _least(fall, each)), kept])
        return self.recent

    def _hessian(self, pieces: list[Piece], within: Array, chosen: Array) -> Array:
        blocks = [np.asarray(piece.dense_block(within), float, order="C") for piece in pieces]
        hessian = sum(blocks[1:], blocks[0]) if blocks else np.zeros((len(chosen), len(chosen)))
        hessian.flat[:: len(chosen) + 1] += self.table[RIDGE, chosen]
        return hessian

    def _newton(self, free: Array) -> float:
        hessian = self._hessian(self.pieces, self.variables[free], free)
        goal = _on_face(hessian, self.table[:, free], self.x[free], self.gradient[free], 1.0 * self.is_tied[free])
        gain = self._move(free, goal)
        self.settled_time = 0.0
        return gain

    def _move(self, chosen: Array, goal: Array) -> float:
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
        if np.count_nonzero(are_free & face.is_free(table, x)) >= SETTLED_SHARE * len(moved):
            self.settled_time += 6 * CALL + (15 * len(chosen) ** 2 + (60 + len(moved) / 2) * len(self.x)) * ENTRY
        kinks = np.zeros_like(table)
        kinks[: HIGH + 1] = table[: HIGH + 1]
        none = np.full(len(x), -1)
        return penalty(kinks, none, x) - penalty(kinks, none, goal) - float(move @ (slope + self.gradient[moved])) / 2


class Survey:
    """The optimality conditions at a point, with the equality's multiplier chosen to suit them."""

    def __init__(self, table: Array, is_tied: Array, x: Array, gradient: Array, spread: Array, tol: float) -> None:
        self.rise, self.fall = rise, fall = pairs.slopes(table, x, gradient)
        least, most = rise.min(initial=np.inf, where=is_tied), fall.max(initial=-np.inf, where=is_tied)
        if len(level := rise[(rise == fall) & is_tied]):
            self.multiplier = -float(level.mean())
        else:
            ends = [end for end in (least, most) if np.isfinite(end)]
            self.multiplier = -float(np.mean(ends)) if ends else 0.0
        loose = 0.0
        if not is_tied.all():
            loose = fall.max(initial=0.0, where=~is_tied) - rise.min(initial=0.0, where=~is_tied)
        self.is_about_tied = bool(most - least > loose)
        self.violation = float(max(most - least, loose))
        self.balanced = gradient + self.multiplier * is_tied
        self.urgency, self.stationarity, self.gap = assess(table, NO_GROUPS, 0, x, self.balanced, spread, tol)


NO_GROUPS = np.empty(0, np.intp)
