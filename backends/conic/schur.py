"""The Schur complement of a batch of semidefinite cones: for each cone, the matrix of <F_i, W F_j W>.

A sparse F_j is a small dense matrix on the few rows I that it touches, so that W F_j W = W[:, I] F_j[I, I] W[I, :].
Matrices that touch about as many rows are worked on together, whichever cone they belong to.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from karush.backends.conic.cones.semidefinite import triangle
from karush.backends.conic.problem import BYTES_PER_ENTRY, Entries
from karush.backends.memory import require_memory
from karush.function import Array

CHUNK_ENTRIES = 1 << 17  # of the products that are held at one time
GATHER_COST = 12  # of picking out and multiplying one entry, beside one operation of a matrix product
DENSE_SHARE = 0.1
MOST_GRAM_ENTRIES = 3e7


class Bundle(NamedTuple):
    cones: Array  # (matrices,)
    slots: Array  # (matrices,)
    support: Array  # (matrices, k), padded with row 0
    blocks: Array  # (matrices, k, k), padded with zeros


def _rank_in_group(groups: Array) -> Array:
    """0, 1, 2, ... along each run of a sorted array."""
    return np.arange(len(groups)) - np.searchsorted(groups, groups)


class Schur:
    """`entries` has a row for each packed entry of the batch, and a column for each unknown of the KKT system."""

    def __init__(self, entries: Entries, order: int, cones: int) -> None:
        packed, cone = np.divmod(entries.rows, cones)
        span = int(entries.columns.max(initial=0)) + 1
        keys, matrix = np.unique(cone * span + entries.columns, return_inverse=True)
        cone_of, unknown_of = np.divmod(keys, span)
        slot_of = _rank_in_group(cone_of)
        self.order, self.cones, self.slots = order, cones, int(slot_of.max(initial=0)) + 1
        require_memory(BYTES_PER_ENTRY * cones * self.slots**2 / 2)
        unknowns = np.full((cones, self.slots), -1)
        unknowns[cone_of, slot_of] = unknown_of
        self.wanted = np.tri(self.slots, dtype=bool) & (unknowns >= 0)[:, :, None]
        where, row, column = np.nonzero(self.wanted)
        self.pattern = unknowns[where, row], unknowns[where, column]

        rows, columns, weights = triangle(order)
        used, place = np.unique(packed, return_inverse=True)
        self.used = rows[used], columns[used]
        inner = Entries(cone * self.slots + slot_of[matrix], cone * len(used) + place, entries.values * weights[packed])
        self.inner = inner.matrix(cones * self.slots, cones * len(used))
        if len(packed) > DENSE_SHARE * self.inner.shape[0] * self.inner.shape[1]:
            self.inner = self.inner.toarray()
        self.bundles = self._bundle(
            matrix, rows[packed], columns[packed], entries.values / weights[packed], cone_of, slot_of
        )
        # Against a full F the entries of W cancel, and only its root keeps the digits that a late iteration needs.
        is_full = any(2 * bundle.support.shape[1] > order for bundle in self.bundles)
        self.is_gram = is_full and cones * self.slots * len(rows) <= MOST_GRAM_ENTRIES

    def _bundle(
        self, matrix: Array, rows: Array, columns: Array, values: Array, cones: Array, slots: Array
    ) -> list[Bundle]:
        keys, place = np.unique(np.array([rows, columns]) + matrix * self.order, return_inverse=True)
        owner, touched = np.divmod(keys, self.order)
        rank = _rank_in_group(owner)
        row, column = rank[place.reshape(2, -1)]
        widths = np.minimum(2 ** np.ceil(np.log2(np.bincount(owner))).astype(int), self.order)
        bundles = []
        for width in np.unique(widths):
            chosen = widths == width
            number, count = np.cumsum(chosen) - 1, int(chosen.sum())
            support, blocks = np.zeros((count, width), int), np.zeros((count, width, width))
            own = chosen[owner]
            support[number[owner[own]], rank[own]] = touched[own]
            own = chosen[matrix]
            at = number[matrix[own]]
            blocks[at, row[own], column[own]] = blocks[at, column[own], row[own]] = values[own]
            whole, step = Bundle(cones[chosen], slots[chosen], support, blocks), self._chunk(width)
            bundles += [Bundle(*(part[start : start + step] for part in whole)) for start in range(0, count, step)]
        return bundles

    def _is_gathered(self, width: int) -> bool:
        """Whether to work out only the entries of W F W that some F reads."""
        return GATHER_COST * len(self.used[0]) * width < self.order**2 * (width + GATHER_COST) / 2

    def _chunk(self, width: int) -> int:
        each = max(len(self.used[0]), self.order) * width if self._is_gathered(width) else self.order**2
        return max(1, CHUNK_ENTRIES // each)

    def values(self, root: Array) -> Array:
        """In the order of `pattern`, for W = root root' of shape (cones, order, order)."""
        if self.is_gram:
            return self.gram(root, np.ones(root.shape))
        (rows, columns), scaling = self.used, root @ root.mT
        products = np.zeros((self.cones, self.slots, len(rows)))
        for cones, slots, support, blocks in self.bundles:
            outer = scaling[cones[:, None], support]
            half = blocks @ outer
            if self._is_gathered(support.shape[1]):
                left, right = np.ascontiguousarray(outer.T)[rows], np.ascontiguousarray(half.T)[columns]
                products[cones, slots] = np.einsum("ukm,ukm->mu", left, right)
            else:
                products[cones, slots] = (outer.mT @ half).reshape(len(cones), -1).take(rows * self.order + columns, 1)
        return (self.inner @ products.mT.reshape(-1, self.slots)).reshape(self.wanted.shape)[self.wanted]

    def gram(self, basis: Array, weights: Array) -> Array:
        """The same for the map V -> Q (weights * Q'VQ) Q', as inner products of the matrices Q'FQ."""
        rows, columns, packing = triangle(self.order)
        turned = np.zeros((self.cones, self.slots, len(rows)))
        for cones, slots, support, blocks in self.bundles:
            outer = basis[cones[:, None], support]
            turned[cones, slots] = (
                (outer.mT @ (blocks @ outer)).reshape(len(cones), -1).take(rows * self.order + columns, 1)
            )
        turned *= (np.sqrt(weights[:, rows, columns]) * packing)[:, None, :]
        return (turned @ turned.mT)[self.wanted]
