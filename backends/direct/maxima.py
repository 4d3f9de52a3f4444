"""A largest entry in the objective, such as ||z||_inf, as a new variable t with the linear inequalities side z <= t."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import scipy.sparse

from karush.backends.operators import Blocks, Matrix, Operator, Scaled
from karush.backends.program import Affine, Candidate, Constraint, Program, Term


def _spreading(term: Term) -> Operator:
    """Minus each group's t, at each of its entries."""
    if term.groups == 1:
        return Matrix(np.full((term.width, 1), -1.0))
    entries = np.arange(term.argument.rows + 1)
    return Matrix(scipy.sparse.csr_array((-np.ones(len(entries) - 1), entries[:-1] // term.width, entries)))


class Maxima:
    """`program` has no such terms left, and their variables after those of the original."""

    def __init__(self, original: Program) -> None:
        self.program, self.size = original, original.size
        largest = [term for term in original.terms if term.function.largest_of]
        self.ceilings: dict[Term, list[Constraint]] = {}
        if largest:
            self.program = self._lifted(original, largest)

    def _lifted(self, original: Program, largest: list[Term]) -> Program:
        ends = self.size + np.cumsum([term.groups for term in largest])
        blocks, total = [slice(int(end) - term.groups, int(end)) for term, end in zip(largest, ends)], int(ends[-1])

        def widened(affine: Affine) -> Affine:
            return Affine(Blocks((affine.rows, total), affine.matrix.parts), affine.offset)

        def ceiling(term: Term, block: slice, side: float) -> Constraint:
            parts = [(place, Scaled(side, part)) for place, part in term.argument.matrix.parts]
            matrix = Blocks((term.argument.rows, total), [*parts, (block, _spreading(term))])
            return Constraint("inequality", Affine(matrix, side * term.argument.offset))

        self.ceilings = {t: [ceiling(t, b, side) for side in t.function.largest_of] for t, b in zip(largest, blocks)}
        self.terms = {t: replace(t, argument=widened(t.argument)) for t in original.all_terms if t not in largest}
        self.constraints = {
            c: replace(c, affine=widened(c.affine), terms=tuple(self.terms[term] for term in c.terms))
            for c in original.constraints
        }
        return Program(
            (*original.blocks, *blocks),
            np.concatenate([original.linear, *(term.weight for term in largest)]),
            original.constant,
            np.pad(original.lower, (0, total - self.size), constant_values=-np.inf),
            np.pad(original.upper, (0, total - self.size), constant_values=np.inf),
            tuple(replace(quadratic, argument=widened(quadratic.argument)) for quadratic in original.quadratics),
            tuple(self.terms[term] for term in original.terms if term not in largest),
            (*self.constraints.values(), *(row for rows in self.ceilings.values() for row in rows)),
        )

    def restore(self, candidate: Candidate) -> Candidate:
        if not self.ceilings:
            return candidate
        found = candidate.multipliers
        slopes = {old: candidate.slopes[new] for old, new in self.terms.items() if new in candidate.slopes}
        for term, rows in self.ceilings.items():
            slopes[term] = (term.function.largest_of @ np.array([found[row] for row in rows])).reshape(term.groups, -1)
        return Candidate(candidate.x[: self.size], {old: found[new] for old, new in self.constraints.items()}, slopes)
