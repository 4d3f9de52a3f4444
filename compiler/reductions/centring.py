"""Centring columns that are nearly multiples of another, as a year or a timestamp is of the intercept.

What tells such columns apart is in their last digits, where neither a back end nor a column-by-column test of the
gradient sees it. The free entry x[pivot] is therefore replaced by x[pivot] + means . x, which is exact.
"""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import scipy.sparse
from scipy.linalg import lapack

from karush.backends.operators import Blocks, Matrix, Operator, Scaled, to_dense
from karush.backends.program import Affine, Candidate, Constraint, Program, Quadratic, Term
from karush.compiler.lowering.compose import is_sparse
from karush.compiler.reductions.blocks import combined
from karush.function import Array, filled

Value = TypeVar("Value")
SAMPLED_ROWS, FEWEST_ROWS, MOST_COLUMNS = 16, 3, 4000
# A column is centred if less than this share of it differs from the pivot. Replacing an entry that is also used
# elsewhere makes those uses dense, so that is done only where accuracy needs it.
SPREAD, SPREAD_IF_SHARED = 3e-3, 1e-4
# Columns that differ by less are copies, and what centring left of them would be rounding.
LEAST_SPREAD = 1e-13


def _is_table(part: Operator) -> bool:
    core = part.inner if isinstance(part, Scaled) else part
    return isinstance(core, Matrix) and core.shape[1] <= min(MOST_COLUMNS, core.entries / core.shape[0] * 50)


def _sample(affine: Affine, fewest: int = 2) -> tuple[Array, Array] | None:
    """Some evenly spaced rows of the columns that have no zero among them, and where those columns are in x."""
    tables = [(place, part) for place, part in affine.matrix.parts if _is_table(part)]
    if not tables or affine.rows < FEWEST_ROWS or sum(part.shape[1] for _, part in tables) < fewest:
        return None
    rows = _evenly_spaced(affine.rows)
    sample = np.concatenate([to_dense(taken.explicit()) for _, part in tables if (taken := part.rows(rows))], axis=1)
    columns = np.concatenate([np.arange(place.start, place.stop) for place, _ in tables])
    full = np.logical_and.reduce(sample, axis=0).nonzero()[0]
    return (sample.take(full, axis=1), columns[full]) if len(full) >= fewest else None


@lru_cache
def _evenly_spaced(rows: int) -> Array:
    count = min(SAMPLED_ROWS, rows)
    return np.arange(count) * (rows - 1) // (count - 1)


def _may_hold_multiples(sample: Array) -> bool:
    """Columns within SPREAD of a multiple of each other grow alike from the first row to the last, to twice that."""
    growth = sample[-1] / sample[0]
    growth.sort()
    return bool(np.count_nonzero(growth[1:] - growth[:-1] <= 3 * SPREAD * np.abs(growth[1:])))


def _spreads(sample: Array, pivot: int) -> tuple[Array, Array]:
    quotients = sample / sample[:, [pivot]]
    means = quotients.mean(axis=0)
    return means, np.abs(quotients - means).max(axis=0) / np.abs(quotients[0])


_collinear: WeakKeyDictionary[Affine, bool] = WeakKeyDictionary()


def is_collinear(program: Program) -> bool:
    """Whether a loss with no penalty has columns that nearly depend on each other, or on a constant."""
    if len(program.terms) != 1 or program.quadratics:
        return False
    if (affine := program.terms[0].argument) not in _collinear:  # it is asked before the solve and after it
        _collinear[affine] = (found := _sample(affine, 1)) is not None and _nearly_dependent(found[0])
    return _collinear[affine]


def _nearly_dependent(sample: Array) -> bool:
    columns = filled((len(sample), sample.shape[1] + 1), 1.0)
    columns[:, 1:] = sample / np.abs(sample).max(axis=0)
    largest, *others = lapack.dgesdd(columns, compute_uv=False)[1].tolist()
    return any(LEAST_SPREAD * largest < value < SPREAD_IF_SHARED * largest for value in others)


def find_centring(program: Program, cache: dict[Any, Any]) -> Centring | None:
    """Along a path, `cache` keeps the matrices and bounds in which there was nothing to centre."""
    affines = program.affines
    parts = [(place, part) for affine in affines for place, part in affine.matrix.parts]
    looked_at = parts, np.isfinite(program.lower).tobytes(), np.isfinite(program.upper).tobytes()
    if cache.get(Centring) == looked_at:
        return None
    for affine in affines:
        if (found := _sample(affine)) is None or not _may_hold_multiples(found[0]):
            continue
        sample, columns = found
        # An intercept's entries are all of one size.
        unevenness = np.ptp(np.abs(sample), axis=0) / np.abs(sample[0])
        unevenness[np.isfinite(program.lower[columns]) | np.isfinite(program.upper[columns])] = np.inf
        if not np.isfinite(unevenness[pivot := int(unevenness.argmin())]):
            continue
        means, spreads = _spreads(sample, pivot)
        spreads[spreads < LEAST_SPREAD] = np.inf
        if spreads.min() > SPREAD:
            continue
        entry = int(columns[pivot])
        uses = [part for other in affines for place, part in other.matrix.parts if place.start <= entry < place.stop]
        is_shared = not all(map(_is_table, uses))
        if all(_is_table(part) or is_sparse(part) for part in uses) and not (
            is_shared and spreads.min() > SPREAD_IF_SHARED
        ):
            shift = np.zeros(program.size)
            shift[columns] = np.where(spreads <= SPREAD, means, 0.0)
            return Centring(program, entry, shift)
    cache[Centring] = looked_at
    return None


class Centring:
    def __init__(self, original: Program, pivot: int, means: Array) -> None:
        self.original, self.pivot, self.means = original, pivot, means
        self.terms = {term: replace(term, argument=self._affine(term.argument)) for term in original.all_terms}
        self.constraints = {
            old: replace(old, affine=self._affine(old.affine), terms=tuple(self.terms[term] for term in old.terms))
            for old in original.constraints
        }
        self.program = replace(
            original,
            linear=original.linear - original.linear[pivot] * means,
            quadratics=tuple(Quadratic(old.form, self._affine(old.argument)) for old in original.quadratics),
            terms=tuple(self.terms[term] for term in original.terms),
            constraints=tuple(self.constraints.values()),
        )

    def _affine(self, affine: Affine) -> Affine:
        column = affine.matrix @ (1.0 * (np.arange(self.original.size) == self.pivot))
        if not column.any():
            return affine
        left = scipy.sparse.csr_array(-column[:, None])
        blocks = [block for block in self.original.blocks if self.means[block].any()]
        parts = [(block, Matrix(left @ scipy.sparse.csr_array(self.means[None, block]))) for block in blocks]
        return combined(affine, Affine(Blocks(affine.matrix.shape, parts), np.zeros(affine.rows)))

    def point(self, centred: Array, sign: float = 1.0) -> Array:
        x = centred.copy()
        x[self.pivot] -= sign * (self.means @ centred)
        return x

    def forward(self, candidate: Candidate) -> Candidate:
        multipliers = {self.constraints[old]: part for old, part in candidate.multipliers.items()}
        slopes = {self.terms[old]: part for old, part in candidate.slopes.items()}
        return Candidate(self.point(candidate.x, -1.0), multipliers, slopes)

    def by_constraint(self, parts: dict[Constraint, Array]) -> dict[Constraint, Array]:
        return {old: parts[new] for old, new in self.constraints.items() if new in parts}

    def by_term(self, parts: dict[Term, Value]) -> dict[Term, Value]:
        return {old: parts[new] for old, new in self.terms.items() if new in parts}

    def restore(self, candidate: Candidate) -> Candidate:
        return Candidate(
            self.point(candidate.x), self.by_constraint(candidate.multipliers), self.by_term(candidate.slopes)
        )
