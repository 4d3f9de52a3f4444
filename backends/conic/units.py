"""Finds the unit of each block of variables and rows, and moves the cones to suit.

t >= |z|^3 with z near 1e6 puts 1e18, 1 and 1e6 in one cone, which no common scale can mend. But a cone has other maps
onto itself: a power cone's first two entries scale freely, an exponential cone's last entry scales if its first is
shifted, and a matrix may be scaled by rows and columns alike. The logarithms of all these scales, and of the variables'
units, are fitted by least squares so that each block of the data comes out near 1.
"""

from __future__ import annotations

import numpy as np

from karush.backends.conic.problem import Entries
from karush.backends.linalg.sparse_ldl import QuasiDefinite
from karush.function import Array

# Where the data leaves a choice, the scales of one cone stay alike; failing that, a scale stays 1.
LIKENESS, NEUTRALITY = 1e-4, 1e-9


class Dials:
    """The free scales. A class of rows has the scale first^share * second^(1 - share), for two of the dials."""

    def __init__(self) -> None:
        self.leaders: list[int] = []  # for each dial, the first one of its cone
        self.classes: list[tuple[Array, Array, Array]] = []
        self.class_count = 0
        self.row_classes: list[Array] = []
        self.shears: list[tuple[Array, Array, Array]] = []  # the three rows of exponential cones
        self.rotations: list[tuple[Array, Array]] = []  # rows x and y, to become (x + y) / 2 and (x - y) / 2

    def new(self, each: int, sets: int = 1) -> Array:
        """Sets of dials, each for one cone or batch of cones; returns the first of every set."""
        firsts = len(self.leaders) + each * np.arange(sets)
        self.leaders += np.repeat(firsts, each).tolist()
        return firsts

    @property
    def has_symmetries(self) -> bool:
        """Whether any cone has more than one scale."""
        return len(set(self.leaders)) < len(self.leaders)

    def assign(self, rows: int, first: Array, second: Array, share: float) -> None:
        """The next rows form as many classes as there are dials given, in turn."""
        self.classes.append((first, second, np.full(len(first), share)))
        self.row_classes.append(self.class_count + np.arange(rows) % max(len(first), 1))
        self.class_count += len(first)

    def fit(
        self, A: Entries, b: Array, q: Array, bends: Array, blocks: Array, sizes: Array | None
    ) -> tuple[Entries, Array]:
        """The map of the rows, and each variable's unit, which is its size where that is known.

        `bends` is P's diagonal, and `blocks` numbers each variable's block.
        """
        dials, count = len(self.leaders), int(blocks.max(initial=0)) + 1
        # The objective is two more classes, with one more dial; a last unknown, held at 0, serves the constants.
        objective, nothing = dials + count, dials + count + 1
        classes = Entries.joined([*self.classes, ([objective] * 2, [nothing] * 2, [1.0, 0.5])])
        row_classes = np.concatenate([np.zeros(0, int), *self.row_classes])
        data = Entries.joined(
            [
                (row_classes[A.rows], blocks[A.columns], A.values if sizes is None else A.values * sizes[A.columns]),
                (row_classes, np.full(len(b), count), np.where(np.isfinite(b), b, 0.0)),
                (np.full(len(q), self.class_count), blocks, q),
                (np.full(len(q), self.class_count + 1), blocks, np.sqrt(np.abs(bends))),
            ]
        )
        own, block, size = _mean_sizes(data, self.class_count + 2, count + 1)
        first, second, share = classes.where(own)
        unknowns = np.array([first, second, np.where((block < count) & (sizes is None), dials + block, nothing)])
        weights = np.array([share, 1 - share, np.ones(len(share))]) * (unknowns != nothing)
        logs = self._least_squares(unknowns, weights, -np.log(size), nothing + 1)
        scales = np.exp(classes.values * logs[classes.rows] + (1 - classes.values) * logs[classes.columns])
        return self._row_map(scales[row_classes]), np.exp(logs[dials + blocks]) if sizes is None else sizes

    def _least_squares(self, unknowns: Array, weights: Array, targets: Array, size: int) -> Array:
        left, right = np.repeat(unknowns, 3, axis=0).ravel(), np.tile(unknowns, (3, 1)).ravel()
        products = (weights[:, None] * weights).ravel()
        leaders, everyone = np.array(self.leaders, int), np.arange(size)
        led = np.flatnonzero(leaders != np.arange(len(leaders)))
        likeness = np.full(len(led), LIKENESS)
        normal = Entries.joined(
            [
                Entries(left, right, products).where(left >= right),
                (led, led, likeness),
                (leaders[led], leaders[led], likeness),
                (led, leaders[led], -likeness),
                (everyone, everyone, np.full(size, NEUTRALITY)),
            ]
        )
        factors = QuasiDefinite(size, normal.rows, normal.columns)
        factors.factor(normal.values)
        return factors.solve(np.bincount(unknowns.ravel(), (weights * targets).ravel(), size).astype(float))

    def _row_map(self, scales: Array) -> Entries:
        rows, diagonal, mixed = np.arange(len(scales)), scales.copy(), []
        for x, y, z in self.shears:
            mixed.append((x, y, scales[y] * np.log(scales[z] / scales[y])))
        for x, y in self.rotations:
            diagonal[x], diagonal[y] = scales[x] / 2, -scales[y] / 2
            mixed += [(x, y, scales[y] / 2), (y, x, scales[x] / 2)]
        return Entries.joined([(rows, rows, diagonal), *mixed])


def _mean_sizes(data: Entries, height: int, width: int) -> Entries:
    """Entries that share a place become one, with the mean size of those that are not zero."""
    data = data.where(data.values != 0)
    keys = data.rows * width + data.columns
    # Sorting is the slower way, and is kept for tables too large to count in.
    places, keys = (
        (np.arange(height * width), keys) if height * width < 8 * len(keys) else np.unique(keys, return_inverse=True)
    )
    counts, totals = np.bincount(keys, minlength=len(places)), np.bincount(keys, np.abs(data.values), len(places))
    return Entries(*np.divmod(places, width), totals / np.maximum(counts, 1)).where(counts > 0)
