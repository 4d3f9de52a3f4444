"""The quadratic model of the losses on a working set, minimised together with the penalty.

Sweeps find the face on which the minimiser lies, and Newton steps on that face deal with ill conditioning. Neither is
given much more time than the other has had.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse

from karush.backends.boxed import CALL, ENTRY, face
from karush.backends.boxed.split import RADIUS, group_norms
from karush.backends.coordinate import sweeps
from karush.backends.coordinate.columns import ONE, Columns, Store
from karush.backends.operators import to_dense
from karush.backends.run import Run
from karush.function import Array

ROUNDS = 12
# Sweeps between two steps on the face, which is also how many a Gram matrix must be cheaper than.
EPOCHS = 10
LONGEST_CALL = 0.2  # seconds
CONJUGATE_STEPS = 30
CONJUGATE_SHARE = 1e-4
HALVINGS = 12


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
    ) -> None:
        self.store, self.variables, self.table, self.group = store, variables, table, group
        self.x, self.base, self.diagonal, self.row_weights = x.copy(), gradient - diagonal * x, diagonal, weights
        self.columns, self.weights, self.gram = store.columns(variables), weights, None
        self.entries, size = self.columns.entries, len(x)
        is_smaller = size**2 <= 4 * self.entries + CALL / ENTRY / EPOCHS and size <= face.LARGEST_FACE
        if forms or (is_smaller and store.gram_time(variables, weights) <= 4 * EPOCHS * self.entries * ENTRY):
            gram = sum(forms[1:], forms[0]) if forms else None
            if store.rows or gram is None:
                gram = store.gram(variables, weights) if gram is None else store.gram(variables, weights) + gram
            self.gram, self.columns, self.weights = gram, Columns.of_symmetric(gram), ONE
            self.entries, self.curvature = self.columns.entries, gram.diagonal() + diagonal
        else:
            self.curvature = sweeps.squares(*self.columns, weights, store.rows) + diagonal
        self.is_gram = self.gram is not None
        self.state = np.zeros(size if self.is_gram else store.rows)
        self.has_groups = bool(table[RADIUS].any())
        self.edges, self.bend = np.arange(size + 1), self.curvature
        if self.has_groups:
            self.edges = np.flatnonzero(np.r_[True, (group[1:] != group[:-1]) | (group[1:] < 0), True])
            self.bend = self.curvature.copy()
            sweeps.raise_to_group_curvature(
                *self.columns, self.weights, len(self.state), self.is_gram, diagonal, self.edges, self.bend
            )

    def minimise(self, share: float, spent: float, run: Run) -> float:
        """Until a sweep gains this share of what the first one did. Adds its estimated seconds to those spent."""
        target = -1.0
        for attempt in range(ROUNDS):
            seconds = min(max(EPOCHS * self.entries * ENTRY, CALL), LONGEST_CALL)
            gain, target, work = sweeps.sweep(
                *self.columns, self.weights, self.is_gram, self.state, self.base, self.diagonal, self.bend, self.table,
                self.edges, self.x, share, target, seconds / ENTRY, run.settings.seed + ROUNDS * len(run.history) + attempt,
            )  # fmt: skip
            spent += work * ENTRY
            if not gain > target:
                break
            run.check_clock()
            spent = self._step_on_face(spent, run)
        return spent

    def _image(self, columns: Columns, move: Array) -> Array:
        image = sweeps.combine(*columns, move, len(self.state))
        image *= self.weights
        return image

    def _reading(self, columns: Columns, free: Array, state: Array) -> Array:
        return state[free] if self.is_gram else sweeps.project(*columns, state)

    def _step_on_face(self, spent: float, run: Run) -> float:
        is_free = face.is_free(self.table, self.x)
        if self.has_groups:
            lengths = group_norms(self.x, self.group)
            is_free &= (self.group < 0) | (lengths > 0)
        if not len(free := np.flatnonzero(is_free)):
            return spent
        x, columns, table = self.x[free], self.columns.only(free), self.table[:, free]
        below, above, kink = face.face_of(table, x)
        slope = self.base[free] + self.diagonal[free] * x + self._reading(columns, free, self.state) + kink
        norms = _Norms(table[RADIUS], self.group[free], x) if self.has_groups else None
        gradient = slope if norms is None else slope + norms.gradient
        direct = face.newton_time(len(free))
        if not self.is_gram and direct < np.inf:
            direct += self.store.gram_time(self.variables[free], self.row_weights)
        iterative = CONJUGATE_STEPS * (2 * columns.entries * ENTRY + CALL / 2)
        if direct <= max(iterative, spent):
            hessian = self._hessian(free)
            goal = face.descend(hessian if norms is None else norms.added_to(hessian), gradient, x, below, above, 0 * x)
        else:
            goal = x + self._conjugate_gradients(columns, free, gradient, norms, below - x, above - x, run)
            spent += iterative
        for _ in range(HALVINGS):
            trial = np.minimum(np.maximum(goal, below), above)
            move = trial - x
            image = self._image(columns, move)
            change = move @ (slope + (self._reading(columns, free, image) + self.diagonal[free] * move) / 2)
            if change + (0.0 if norms is None else norms.change(move)) < 0:
                self.x[free] = trial
                self.state += image
                break
            goal = (x + goal) / 2
        return spent

    def _hessian(self, free: Array) -> Array:
        if self.gram is None:
            hessian = self.store.gram(self.variables[free], self.row_weights)
        elif scipy.sparse.issparse(self.gram):
            hessian = to_dense(self.gram[free][:, free])
        else:
            hessian = sweeps.submatrix(self.gram, free)
        hessian.flat[:: len(free) + 1] += self.diagonal[free]
        return hessian

    def _conjugate_gradients(
        self, columns: Columns, free: Array, gradient: Array, norms: _Norms | None, least: Array, most: Array, run: Run
    ) -> Array:
        """Towards the minimiser on the face, until that is near or the move strays far outside the face."""
        diagonal = self.diagonal[free]
        curvature = self.curvature[free] + (0.0 if norms is None else norms.bend)
        inverse = 1 / np.where(curvature > 0, curvature, np.inf)
        move, residual = np.zeros(len(free)), -gradient
        direction = inverse * residual
        first = size = residual @ direction
        for _ in range(CONJUGATE_STEPS):
            product = self._reading(columns, free, self._image(columns, direction)) + diagonal * direction
            if norms is not None:
                product += norms.times(direction)
            if not (bend := direction @ product) > 0:
                break
            move += size / bend * direction
            residual -= size / bend * product
            size, previous = residual @ (inverse * residual), size
            outside = move - np.minimum(np.maximum(move, least), most)
            if size <= CONJUGATE_SHARE * first or outside @ (curvature * outside) > max(size, first / 4):
                break
            direction = inverse * residual + size / previous * direction
            run.check_clock()
        return move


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
