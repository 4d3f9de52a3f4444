"""The cone program:  minimise x'Px / 2 + q'x + constant  subject to  Ax + s = b,  s in the cones.

Its dual variable z lies in the dual cones, and Px + q + A'z = 0 at the optimum.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from karush.function import Array

BYTES_PER_ENTRY = 200  # at the peak, for each entry of the KKT matrix


class Kind(IntEnum):
    """The kinds of cone, in the order of their rows."""

    ZERO = 0
    SECOND_ORDER = 1
    EXPONENTIAL = 2
    POWER = 3
    NONNEGATIVE = 4
    SEMIDEFINITE = 5


class Batch(NamedTuple):
    """Cones of one kind and width. Their rows hold the first entry of every cone, then the second, and so on.

    A semidefinite cone holds its lower triangle by rows, with the entries off the diagonal times sqrt(2).
    """

    kind: Kind
    width: int
    alpha: float  # of a power cone
    rows: slice

    @property
    def cones(self) -> int:
        return (self.rows.stop - self.rows.start) // self.width


class Entries(NamedTuple):
    """The entries of a sparse matrix, by rows."""

    rows: Array
    columns: Array
    values: Array

    @classmethod
    def of(cls, matrix: Any) -> Entries:
        """From a dense or a sparse array."""
        if isinstance(matrix, np.ndarray):
            rows, columns = np.nonzero(matrix)
            return cls(rows, columns, matrix[rows, columns])
        matrix = matrix.tocsr()
        rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
        return cls(rows, matrix.indices.astype(np.intp), matrix.data)

    @classmethod
    def joined(cls, parts: list[Any]) -> Entries:
        if not parts:
            return cls(np.zeros(0, int), np.zeros(0, int), np.zeros(0))
        return cls(*(np.concatenate(arrays) for arrays in zip(*parts)))

    def where(self, chosen: Array) -> Entries:
        return Entries(self.rows[chosen], self.columns[chosen], self.values[chosen])

    def times(self, vector: Array, height: int) -> Array:
        return np.bincount(self.rows, self.values * vector[self.columns], height).astype(float, copy=False)

    def diagonal(self, size: int) -> Array:
        return np.bincount(self.rows, self.values * (self.rows == self.columns), size).astype(float, copy=False)

    def matrix(self, height: int, width: int) -> Any:
        """For use in products: entries that share a place may be kept apart."""
        if (self.rows[1:] < self.rows[:-1]).any():
            return csr_array((self.values, (self.rows, self.columns)), (height, width))
        return csr_array(
            (self.values, self.columns, np.searchsorted(self.rows, np.arange(height + 1))), (height, width)
        )


@dataclass(frozen=True)
class ConeProgram:
    """Among the non-negative rows, those with one entry come last."""

    P: Entries
    q: Array
    constant: float
    A: Entries
    b: Array
    batches: tuple[Batch, ...]
    units: Array  # a first guess at the size of each variable

    def rows_of(self, kind: Kind) -> Array:
        """A mask."""
        mask = np.zeros(len(self.b), bool)
        for batch in self.batches:
            mask[batch.rows] = batch.kind == kind
        return mask
