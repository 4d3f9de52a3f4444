"""The Newton matrix with its diagonal variables eliminated, and the rest factored as a dense matrix.

[D   B   F']   eliminated
[B'  C   E']   core
[F   E  -R ]   kept rows
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np

from karush.backends.linalg.curvature import Curvature
from karush.backends.linalg.factor import Cholesky, Solver, saddle_solver
from karush.backends.linalg.gram import Cache, cross, gram, sandwich
from karush.backends.linalg.layout import Layout
from karush.backends.operators import Operator, to_dense
from karush.backends.operators.base import CHUNK_ENTRIES, gram_chunk
from karush.function import Array

# An eliminated variable with no curvature of its own is given this share of what it has through the kept rows.
BORROWED_CURVATURE = 1e-9


def end_to_end(lengths: Sequence[int]) -> list[slice]:
    ends = list(accumulate(lengths, initial=0))
    return [slice(start, stop) for start, stop in zip(ends, ends[1:])]


class Packing:
    """Some of the blocks of x, packed together."""

    def __init__(self, blocks: Sequence[slice]) -> None:
        self.blocks = blocks
        places = end_to_end([block.stop - block.start for block in blocks])
        self.places = {block.start: place for block, place in zip(blocks, places)}
        self.size = places[-1].stop if places else 0

    def parts(self, piece: Curvature) -> list[tuple[slice, Operator]]:
        return [(self.places[block.start], part) for block, part in piece.matrix.parts if block.start in self.places]

    def gather(self, x: Array) -> Array:
        return np.concatenate([x[:0], *(x[block] for block in self.blocks)])

    def scatter(self, packed: Array, x: Array) -> None:
        for block in self.blocks:
            x[block] = packed[self.places[block.start]]

    def fold(self, diagonal: Array, pieces: Sequence[Curvature], cache: Cache) -> Array:
        """The dense matrix that a diagonal and some pieces make on these blocks."""
        matrix = np.zeros((self.size, self.size))
        on_diagonal = matrix.reshape(-1)[:: self.size + 1]
        for block in self.blocks:
            on_diagonal[self.places[block.start]] = diagonal[block]
        for piece in pieces:
            for chunk in _without_idle_rows(piece):
                self._add(chunk, matrix, on_diagonal, cache if chunk is piece else {})
        return matrix

    def _add(self, piece: Curvature, matrix: Array, on_diagonal: Array, cache: Cache) -> None:
        parts, stiffness = self.parts(piece), piece.stiffness
        assert stiffness is not None
        for position, (place, part) in enumerate(parts):
            if isinstance(stiffness, np.ndarray) and part.is_selection:
                on_diagonal[place] += part.gram_diagonal(stiffness)
            else:
                matrix[place, place] += sandwich(part, stiffness, cache)
            for other_place, other in parts[:position]:
                block = cross(part, stiffness, other)
                matrix[place, other_place] += block
                matrix[other_place, place] += block.T


def _without_idle_rows(piece: Curvature) -> Iterator[Curvature]:
    """The piece; or, where most of its rows have no stiffness, the others a chunk at a time."""
    matrix, stiffness = piece
    if matrix.work > CHUNK_ENTRIES and isinstance(stiffness, np.ndarray):
        used = np.flatnonzero(stiffness != 0)
        if len(used) < len(stiffness) / 2 and matrix.rows(used[:1]):
            step = 2 * gram_chunk(len(used), matrix.work // len(stiffness))
            for start in range(0, len(used), step):
                chosen = used[start : start + step]
                yield Curvature(matrix.rows(chosen) or matrix, stiffness[chosen])
            return
    yield piece


class DenseFactors:
    def __init__(self, blocks: Sequence[slice], layout: Layout, cache: Cache) -> None:
        self.kept, self.cache = layout.kept, cache
        self.core = Packing([block for block in blocks if block not in layout.eliminated])
        self.gone = Packing(layout.eliminated)

    def factor(self, diagonal: Array, pieces: Sequence[Curvature], compliance: Array, shift: float) -> None:
        if not self.kept and not self.gone.size:
            self.reduced: Solver = Cholesky(self.core.fold(diagonal, pieces, self.cache), shift)
            return
        kept = [pieces[position] for position in self.kept]
        rows = end_to_end([piece.matrix.shape[0] for piece in kept])
        folded = [piece for position, piece in enumerate(pieces) if position not in self.kept]
        top, bottom = self.core.fold(diagonal, folded, self.cache), np.diag(compliance)
        coupling = np.zeros((len(compliance), self.core.size))
        for own, piece in zip(rows, kept):
            for place, part in self.core.parts(piece):
                coupling[own, place] = to_dense(part.explicit())
        if self.gone.size:
            self.links = [(own, *found) for own, piece in zip(rows, kept) for found in self.gone.parts(piece)]
            self._fold_eliminated(diagonal, folded, compliance)
            self._eliminate(top, coupling, bottom)
        self.reduced = saddle_solver(top, coupling, bottom, shift)

    def _fold_eliminated(self, diagonal: Array, folded: Sequence[Curvature], compliance: Array) -> None:
        """Finds inv(D), and B if there is one."""
        pivots = self.gone.gather(diagonal)
        self.border: Array | None = None
        for piece in folded:
            for place, part in self.gone.parts(piece):
                assert isinstance(piece.stiffness, np.ndarray)
                pivots[place] += part.gram_diagonal(piece.stiffness)
                for core_place, other in self.core.parts(piece):
                    if self.border is None:
                        self.border = np.zeros((self.gone.size, self.core.size))
                    self.border[place, core_place] += cross(part, piece.stiffness, other)
        if not pivots.min() > 0:
            stiffness, borrowed = (
                np.divide(1.0, compliance, np.zeros(len(compliance)), where=compliance > 0),
                0 * pivots,
            )
            for own, place, part in self.links:
                borrowed[place] += part.gram_diagonal(stiffness[own])
            pivots = np.where(pivots > 0, pivots, BORROWED_CURVATURE * (borrowed.mean() or pivots.mean() or 1.0))
        self.inverse = 1 / pivots

    def _eliminate(self, top: Array, coupling: Array, bottom: Array) -> None:
        for position, (own, place, part) in enumerate(self.links):
            inverse = self.inverse[place]
            bottom[own, own] += gram(part.T, inverse, self.cache)
            for other_rows, other_place, other in self.links[:position]:
                if other_place == place:
                    block = cross(part.T, inverse, other.T)
                    bottom[own, other_rows] += block
                    bottom[other_rows, own] += block.T
            if self.border is not None:
                coupling[own] -= part @ (inverse[:, None] * self.border[place])
        if self.border is not None:
            balanced = np.sqrt(self.inverse)[:, None] * self.border
            top -= balanced.T @ balanced

    def solve(self, on_variables: Array, on_rows: Array) -> tuple[Array, Array]:
        size = self.core.size
        if not self.gone.size:
            found = self.reduced(np.concatenate([on_variables, on_rows]) if self.kept else on_variables)
            return found[:size], found[size:]
        remaining = self.gone.gather(on_variables)
        alone = self.inverse * remaining
        right = np.concatenate([self.core.gather(on_variables), on_rows])
        for own, place, part in self.links:
            right[size:][own] -= part @ alone[place]
        if self.border is not None:
            right[:size] -= alone @ self.border
        found = self.reduced(right)
        for own, place, part in self.links:
            remaining[place] -= part.T @ found[size:][own]
        if self.border is not None:
            remaining -= self.border @ found[:size]
        step = np.empty(len(on_variables))
        self.core.scatter(found[:size], step)
        self.gone.scatter(self.inverse * remaining, step)
        return step, found[size:]
