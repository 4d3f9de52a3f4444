"""The Gram matrix of sparse rows, added up straight into a dense array."""

from __future__ import annotations

import numba
import numpy as np

from karush.function import Array


@numba.njit(cache=True, nogil=True)
def _add_pairs(starts: Array, indices: Array, data: Array, weights: Array, half: Array) -> None:
    # Unsigned positions spare the compiled loop its test for negative ones.
    for row in range(len(weights)):
        end = np.uint64(starts[row + 1])
        for first in range(np.uint64(starts[row]), end):
            scaled, target = weights[row] * data[first], half[np.uint64(indices[first])]
            target[np.uint64(indices[first])] += scaled * data[first] / 2
            for second in range(first + np.uint64(1), end):
                target[np.uint64(indices[second])] += scaled * data[second]


def dense_gram(starts: Array, indices: Array, data: Array, weights: Array, columns: int) -> Array:
    """A' diag(weights) A, for A in compressed rows whose entries may come in any order."""
    half = np.zeros((columns, columns))
    _add_pairs(starts, indices, data, np.ascontiguousarray(weights), half)
    return half + half.T
