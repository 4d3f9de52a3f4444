"""The quadratic model of the losses on a working set, minimised together with the penalty.

Sweeps find the face on which the minimiser lies, and Newton steps on that face deal with ill conditioning. Neither is
given much more time than the other has had.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from karush.backends.boxed import CALL, ENTRY, count, face
from karush.backends.boxed.split import RADIUS, group_norms
from karush.backends.coordinate import sweeps
from karush.backends.coordinate.columns import ONE, VISIT, Columns, submatrix
from karush.backends.coordinate.store import Store
from karush.backends.operators import to_dense
from karush.backends.run import Run
from karush.function import Array

ROUNDS = 12
FEWEST_PASSES = 6
# A step on the face was useful if it lowered the model at this share of the sweeps' last rate, which only falls.
USEFUL_SHARE = 0.2
# The sweeps' next turn, beside the time of a step that was useful and of one that was not.
SHORT_TURN, LONG_TURN = 0.25, 3.0
# The sweeps use a Gram matrix if it costs no more than this many passes without one.
GRAM_PASSES = 10
LONGEST_CALL = 0.2  # seconds
CONJUGATE_STEPS = 30
# Sweeps gather speed, so conjugate gradients are tried only if the sweeps seem to need this many times as long.
CONJUGATE_WAIT = 3
HALVINGS = 12


@dataclass
class Pace:
    """What a run has learnt about sharing its time."""

    turn: float = CALL  # the seconds of sweeping between two steps on the face
    factoring: float = np.inf  # the seconds of a Newton step, once its Gram matrix is known
    spent: float = 0.0  # the seconds of iterating so far, which a factorisation may cost too


class Model:
    """gradient . d + d' (A' diag(weights) A + diag(diagonal) + forms) d / 2, where d is the move from the first x."""

    def __init__(
        self,
        store: Store,
        variables: Array,
        table: Array,
        group: Array,
        x: Array,
        gradient: Array,
        weights: Array,
        diagonal: Array,
        forms: list[Any],
        pace: Pace,
    ) -> None:
        self.pace, self.rank = pace, len(x) if forms else store.rows
        self.store, self.variables, self.table, self.group = store, variables, table, group
        self.x, self.base, self.diagonal, self.row_weights = x.copy(), gradient - diagonal * x, diagonal, weights
        self.columns, self.weights, self.gram = store.columns(variables), weights, None
        self.entries, size = self.columns.entries, len(x)
        is_smaller = size**2 <= 4 * self.entries + CALL / ENTRY / GRAM_PASSES and size <= face.LARGEST_FACE
        if forms or (
            is_smaller
            and store.gram_time(variables, weights) <= GRAM_PASSES * self.entries * 2 * self.columns.entry_time
        ):
            gram = sum(forms[1:], forms[0]) if forms else None
            if store.rows or gram is None:
                gram = store.gram(variables, weights) if gram is None else store.gram(variables, weights) + gram
            self.gram, self.columns, self.weights = gram, Columns.of_symmetric(gram), ONE
            self.entries, self.curvature = self.columns.entries, gram.diagonal() + diagonal
        elif len(weights) == 1:
            self.curvature = weights * store.lengths[variables] ** 2 + diagonal
        else:
            self.curvature = self.columns.squares(weights) + diagonal
        self.is_gram = self.gram is not None
        self.state = np.zeros(size if self.is_gram else store.rows)
        self.has_groups = count(table[RADIUS]) > 0
        self.edges, self.bend = np.arange(size + 1), self.curvature
        if self.has_groups:
            self.edges = np.flatnonzero(np.r_[True, (group[1:] != group[:-1]) | (group[1:] < 0), True])
            self.bend = sweeps.group_curvature(
                self.columns.layout, self.weights, len(self.state), self.is_gram, diagonal, self.edges, self.curvature
            )

    def minimise(self, rough: float, fine: float, allowance: float, run: Run) -> float:
        """Until a pass gains the share `rough` of the first, and on towards `fine` for up to `allowance` seconds.

        Returns the share that it came to.
        """
        pace, opening, seconds = self.pace, 0.0, 0.0
        pace.turn = min(pace.turn, pace.factoring)
        entry = self.columns.entry_time
        one_pass = (self.entries + VISIT * len(self.x)) * entry
        coupling = self.columns.layout, self.weights, self.is_gram, self.state
        problem = *coupling, self.base, self.diagonal, self.bend, self.table, self.edges, self.x
        for attempt in range(ROUNDS):
            passes = max(1, min(max(FEWEST_PASSES, int(pace.turn / one_pass)), int(LONGEST_CALL / one_pass)))
            share = fine if seconds + passes * one_pass <= allowance else rough
            seed = (run.settings.seed + ROUNDS * len(run.history) + attempt) % 2**32
            first, gain, last_work, work = sweeps.sweep(
                problem, 0.0 if attempt else share, share * opening, passes, seed
            )
            opening, seconds = opening or first, seconds + work * entry
            pace.spent += work * entry
            if gain <= (rough if seconds > allowance else fine) * opening:
                break
            run.check_clock()
            one_pass, is_rough = last_work * entry, gain <= rough * opening
            # What the sweeps would need to finish, at their present rate.
            goal = (fine if is_rough or allowance == np.inf else rough) * opening
            needed = work * entry * np.log(goal / gain) / np.log(gain / first) if gain < first else np.inf
            limit = min(needed, allowance - seconds if is_rough else np.inf)
            fall, price = self._step_on_face(fine * opening, limit, run)
            if price <= limit:
                seconds += price
                is_useful = fall / price >= USEFUL_SHARE * gain / 2 / one_pass
                pace.turn = min(price, pace.factoring) * (SHORT_TURN if is_useful else LONG_TURN)
            elif limit < needed:
                break
            else:
                pace.turn = needed
        return gain / opening if opening else 0.0

    def _image(self, columns: Columns, move: Array) -> Array:
        image = columns.combine(move)
        image *= self.weights
        return image

    def _reading(self, columns: Columns, free: Array, state: Array) -> Array:
        return state[free] if self.is_gram else columns.project(state)

    def _step_on_face(self, target: float, limit: float, run: Run) -> tuple[float, float]:
        """Returns the fall in the model and the estimated seconds. It does nothing if those are above the limit."""
        is_free = face.is_free(self.table, self.x)
        if self.has_groups:
            lengths = group_norms(self.x, self.group)
            is_free &= (self.group < 0) | (lengths > 0)
        if not len(free := np.flatnonzero(is_free)):
            return 0.0, CALL
        columns = self.columns.only(free)
        iteration = 2 * columns.entries * columns.entry_time + CALL / 2
        price = self._direct_price(free, max(CONJUGATE_STEPS * iteration, self.pace.spent))
        if (least := price if price < np.inf else CONJUGATE_STEPS * iteration * CONJUGATE_WAIT) > limit:
            return 0.0, least
        x, table = self.x[free], self.table[:, free]
        below, above, kink = face.face_of(table, x)
        slope = self.base[free] + self.diagonal[free] * x + self._reading(columns, free, self.state) + kink
        norms = _Norms(table[RADIUS], self.group[free], x) if self.has_groups else None
        gradient = slope if norms is None else slope + norms.gradient
        if price < np.inf:
            hessian, self.pace.factoring = self._hessian(free), self._factoring_time(free)
            goal = face.descend(hessian if norms is None else norms.added_to(hessian), gradient, x, below, above, 0 * x)
        else:
            move, steps = self._conjugate_gradients(columns, free, gradient, norms, below - x, above - x, target, run)
            goal, price = x + move, (steps + 2) * iteration
            self.pace.spent += price
        for _ in range(HALVINGS):
            trial = np.minimum(np.maximum(goal, below), above)
            move = trial - x
            image = self._image(columns, move)
            change = move @ (slope + (self._reading(columns, free, image) + self.diagonal[free] * move) / 2)
            if (change := change + (0.0 if norms is None else norms.change(move))) < 0:
                self.x[free] = trial
                self.state += image
                return -change, min(price, limit)
            goal = (x + goal) / 2
        return 0.0, min(price, limit)

    def _factoring_time(self, free: Array) -> float:
        # Each variable beyond the rank must be walked off the face.
        surplus = len(free) - count(self.diagonal[free]) - self.rank
        return face.newton_time(len(free)) + max(0, surplus) * len(free) ** 2 * ENTRY

    def _direct_price(self, free: Array, most: float) -> float:
        """The seconds for a Newton step by factorisation, or infinity if they are more than `most`."""
        price = self._factoring_time(free)
        if not self.is_gram and price <= most:
            price += self.store.gram_time(self.variables[free], self.row_weights)
        return price if price <= most else np.inf

    def _hessian(self, free: Array) -> Array:
        if self.gram is None:
            hessian = self.store.gram(self.variables[free], self.row_weights)
        elif scipy.sparse.issparse(self.gram):
            hessian = to_dense(self.gram[free][:, free])
        else:
            hessian = submatrix(self.gram, free)
        hessian.flat[:: len(free) + 1] += self.diagonal[free]
        return hessian

    def _conjugate_gradients(
        self,
        columns: Columns,
        free: Array,
        gradient: Array,
        norms: _Norms | None,
        least: Array,
        most: Array,
        target: float,
        run: Run,
    ) -> tuple[Array, int]:
        """Towards the minimiser on the face, until that is near or the move strays far outside the face."""
        diagonal = self.diagonal[free]
        curvature = self.curvature[free] + (0.0 if norms is None else norms.bend)
        inverse = 1 / np.where(curvature > 0, curvature, np.inf)
        move, residual = np.zeros(len(free)), -gradient
        direction = inverse * residual
        first = size = residual @ direction
        steps = 0
        while (steps := steps + 1) < CONJUGATE_STEPS:
            product = self._reading(columns, free, self._image(columns, direction)) + diagonal * direction
            if norms is not None:
                product += norms.times(direction)
            if not (bend := direction @ product) > 0:
                break
            move += size / bend * direction
            residual -= size / bend * product
            size, previous = residual @ (inverse * residual), size
            outside = move - np.minimum(np.maximum(move, least), most)
            if size <= target / 4 or outside @ (curvature * outside) > max(size, first / 4):
                break
            direction = inverse * residual + size / previous * direction
            run.check_clock()
        return move, steps


class _Norms:
    """The group norms near a point at which none of them is zero."""

    def __init__(self, radius: Array, group: Array, x: Array) -> None:
        self.radius, self.group, self.x = radius, group, x
        self.lengths = np.where(group < 0, np.inf, group_norms(x, group))
        self.unit, self.bend = x / self.lengths, radius / self.lengths
        self.gradient = radius * self.unit

    def times(self, direction: Array) -> Array:
        along = np.bincount(self.group + 1, self.unit * direction)[self.group + 1]
        return self.bend * (direction - along * self.unit)

    def added_to(self, hessian: Array) -> Array:
        hessian -= np.outer(self.bend * self.unit, self.unit) * (self.group[:, None] == self.group)
        hessian.flat[:: len(hessian) + 1] += self.bend
        return hessian

    def change(self, move: Array) -> float:
        """As a difference of squares over a sum of lengths, which keeps its digits when the move is small."""
        total = self.lengths + group_norms(self.x + move, self.group)
        return float(self.radius @ (move * (2 * self.x + move) / total))
