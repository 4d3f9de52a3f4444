"""k-means: minimise the sum of weight_i min_j ||X_i - M_j||^2, by Lloyd's alternation from k-means++ seeds.

Each point keeps a lower limit on how much nearer its own centre is than any other (Hamerly, 2010), and is looked at
again only once the centres have moved that far.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.sparse

from karush.backends.operators import to_dense
from karush.backends.operators.base import CHUNK_ENTRIES, row_chunks
from karush.backends.run import Run
from karush.function import Array

ITERATIONS = 10_000
ROUNDING = 1e-13  # of a squared distance, as a share of the squared lengths that it is worked out from


class Lloyd:
    def __init__(self, points: Any, weights: Array, count: int) -> None:
        self.weights, self.count, self.is_sparse = weights, count, scipy.sparse.issparse(points)
        # Distances lose fewer digits about the mean.
        self.origin = np.zeros(points.shape[1]) if self.is_sparse else np.ones(len(weights)) @ points / len(weights)
        self.points = points.tocsr() if self.is_sparse else np.subtract(points, self.origin, order="C")
        rows = self.points
        self.squares = (rows * rows).sum(axis=1) if self.is_sparse else np.einsum("ij,ij->i", rows, rows)

    def _excess(self, centres: Array, points: Any) -> Array:
        """Squared distances less the points' own squared lengths, with one row for each centre."""
        found = np.ascontiguousarray((-2 * centres) @ points.T)
        found += np.einsum("ij,ij->i", centres, centres)[:, None]
        return found

    def seeds(self, rng: np.random.Generator) -> Array:
        """Each is the best of a few points that are drawn by squared distance (Arthur and Vassilvitskii, 2007)."""
        chosen, nearest, chances = list[int](), np.full(len(self.weights), np.inf), self.weights
        for _ in range(self.count):
            running = np.cumsum(np.maximum(chances, 0.0))
            draws = rng.random(2 + int(np.log(self.count)) if chosen else 1)
            drawn = np.asarray(running.searchsorted(draws * running[-1]))
            trials = self._excess(to_dense(self.points[drawn]), self.points)
            best = (np.minimum(trials, nearest, out=trials) @ self.weights).argmin()
            nearest = trials[best]
            chances = self.weights * (nearest + self.squares)
            chosen.append(drawn[best])
        return to_dense(self.points[chosen]) + self.origin

    def _assign(self, centres: Array, rows: Array | None, labels: Array) -> tuple[Array, Array]:
        """The nearest centre of these points, and its lead in distance. A tie leaves a point where it is."""
        found, leads, step = labels.copy(), np.empty(len(labels)), max(64, CHUNK_ENTRIES // 2 // self.count)
        for start in range(0, len(labels), step):
            run = slice(start, start + step)
            taken = run if rows is None else rows[run]
            excess, squares, own = self._excess(centres, self.points[taken]), self.squares[taken], found[run]
            columns, best = np.arange(len(own)), excess.min(axis=0)
            moved = np.flatnonzero(excess[own, columns] > best + ROUNDING * (squares + np.abs(best)))
            own[moved] = excess[:, moved].argmin(axis=0)
            excess[own, columns] = np.inf
            leads[run] = np.sqrt(np.abs(excess.min(axis=0) + squares)) - np.sqrt(np.abs(best + squares))
        return found, leads

    def _totals(self, labels: Array, rows: Array | None = None) -> Array:
        """For each cluster, the weighted sum of its points among these, and then its weight."""
        points, weights = (self.points, self.weights) if rows is None else (self.points[rows], self.weights[rows])
        members = scipy.sparse.csc_array((weights, labels, np.arange(len(labels) + 1)), (self.count, len(labels)))
        return np.column_stack([to_dense(members @ points), np.bincount(labels, weights, self.count)])

    def _distances(self, centres: Array, labels: Array) -> Array:
        """Squared, and free of cancellation."""
        chunks = row_chunks(*self.points.shape)
        if self.is_sparse:
            own = [self.points[run].multiply(centres[labels[run]]).sum(axis=1) for run in chunks]
            return np.maximum(self.squares - 2 * np.concatenate(own) + (centres**2).sum(axis=1)[labels], 0.0)
        offsets = (self.points[run] - centres[labels[run]] for run in chunks)
        return np.concatenate([np.einsum("ij,ij->i", offset, offset) for offset in offsets])

    def _improve(self, centres: Array, labels: Array, leads: Array, costs: Array) -> bool:
        """At a fixed point, it pays to fill an empty cluster, or to move a point that two centres share."""
        costs = np.where(costs > ROUNDING * self.weights * self.squares, costs, 0.0)
        empty = np.flatnonzero(np.bincount(labels, self.weights, self.count) == 0)
        row = (costs if len(empty) else costs * (leads <= 0)).argmax()
        if not costs[row] or not (len(empty) or leads[row] <= 0):
            return False
        others = self._excess(centres, self.points[[row]])[:, 0]
        others[labels[row]] = np.inf
        labels[row] = empty[0] if len(empty) else others.argmin()
        return True

    def solve(self, start: Array, run: Run) -> tuple[Array, float, bool]:
        """The centres, their cost, and whether each is the mean of the points that are strictly nearest to it."""
        centres, whole = start - self.origin, float(self.weights @ self.squares)
        labels, leads = self._assign(centres, None, np.zeros(len(self.weights), dtype=np.intp))
        totals, is_fresh = self._totals(labels), True
        for _ in run.iterations(ITERATIONS):
            masses = totals[:, -1:]
            means = np.where(masses > ROUNDING * masses.sum(), totals[:, :-1] / masses, centres)
            moves, centres = np.linalg.norm(means - centres, axis=1), means
            value = whole - float(np.vdot(totals[:, :-1], means))
            run.record((centres + self.origin).ravel(), value, float(moves.max()), 1.0)
            leads -= (moves + moves.max())[labels]
            rows = np.flatnonzero(leads <= 0)
            if 2 * len(rows) > len(labels):
                rows, (found, leads) = np.arange(len(labels)), self._assign(centres, None, labels)
            else:
                found, leads[rows] = self._assign(centres, rows, labels[rows])
            changed, found = rows[found != labels[rows]], found[found != labels[rows]]
            if len(changed):
                totals += self._totals(found, changed) - self._totals(labels[changed], changed)
                labels[changed], is_fresh = found, False
                continue
            if is_fresh:
                costs = self.weights * self._distances(centres, labels)
                if not self._improve(centres, labels, leads, costs):
                    return centres + self.origin, float(costs.sum()), True
            # The running sums and leads carry rounding, so the last word is had afresh.
            totals, leads, is_fresh = self._totals(labels), np.zeros(len(labels)), True
        return centres + self.origin, self.cost(centres + self.origin), False

    def cost(self, centres: Array) -> float:
        labels = self._assign(centres - self.origin, None, np.zeros(len(self.weights), dtype=np.intp))[0]
        return float(self.weights @ self._distances(centres - self.origin, labels))
