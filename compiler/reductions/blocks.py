"""Taking one block of variables out of a Program."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from karush.backends.operators import Blocks, Diagonal, Operator
from karush.backends.program import Affine, Candidate, Constraint, Program, Quadratic, Term
from karush.compiler.lowering.compose import add, scaled
from karush.function import Array


@dataclass(frozen=True)
class Reduction:
    program: Program
    restore: Callable[[Candidate], Candidate]
    forward: Callable[[Candidate], Candidate | None]  # for a warm start

    def then(self, later: Reduction) -> Reduction:
        return Reduction(
            later.program,
            lambda candidate: self.restore(later.restore(candidate)),
            lambda candidate: (halfway := self.forward(candidate)) and later.forward(halfway),
        )


def part_on(affine: Affine, block: slice) -> Operator | None:
    return next((part for place, part in affine.matrix.parts if place.start == block.start), None)


def diagonal_on(affine: Affine, block: slice) -> Array | None:
    """The block's coefficients, if each row holds one entry of it, in order."""
    part = part_on(affine, block)
    return part.values if isinstance(part, Diagonal) and part.values.all() else None


def rescaled(affine: Affine, scale: Array, shift: Array | float = 0.0) -> Affine:
    is_plain = bool((scale == 1).all())
    parts = [(place, part if is_plain else scaled(scale, part)) for place, part in affine.matrix.parts]
    return Affine(Blocks(affine.matrix.shape, parts), scale * affine.offset + shift)


def combined(first: Affine, second: Affine) -> Affine:
    parts = {place.start: (place, part) for place, part in first.matrix.parts}
    for place, part in second.matrix.parts:
        parts[place.start] = place, add(parts[place.start][1], part) if place.start in parts else part
    return Affine(Blocks(first.matrix.shape, [parts[start] for start in sorted(parts)]), first.offset + second.offset)


@dataclass(frozen=True)
class Uses:
    """Where a block appears, apart from the linear cost and its bounds."""

    terms: list[Term]
    constraints: list[Constraint]

    @staticmethod
    def of(program: Program, block: slice) -> Uses | None:
        """None if it appears inside a quadratic form or a constraint's function, where no rewrite follows it."""
        inner = [q.argument for q in program.quadratics] + [t.argument for c in program.constraints for t in c.terms]
        if any(part_on(affine, block) for affine in inner):
            return None
        terms = [term for term in program.terms if part_on(term.argument, block)]
        return Uses(terms, [c for c in program.constraints if part_on(c.affine, block)])


class Removal:
    """Moves the parts of a Program to the layout of x without one block, and candidates between the two."""

    def __init__(self, program: Program, block: slice) -> None:
        self.original, self.block, self.length = program, block, block.stop - block.start
        self.terms: dict[Term, Term] = {}
        self.constraints: dict[Constraint, Constraint] = {}

    def cut(self, vector: Array) -> Array:
        return np.concatenate([vector[: self.block.start], vector[self.block.stop :]])

    def _place(self, place: slice) -> slice:
        return place if place.start < self.block.start else slice(place.start - self.length, place.stop - self.length)

    def affine(self, affine: Affine) -> Affine:
        parts = [(self._place(place), part) for place, part in affine.matrix.parts if place.start != self.block.start]
        return Affine(Blocks((affine.rows, self.original.size - self.length), parts), affine.offset)

    def solved_for_block(self, affine: Affine, coefficients: Array) -> Affine:
        """The value of the block at which `affine` is zero."""
        return rescaled(self.affine(affine), -1 / coefficients)

    def _term(self, term: Term) -> Term:
        self.terms[term] = replace(term, argument=self.affine(term.argument))
        return self.terms[term]

    def program(
        self,
        dropped: Collection[Term | Constraint],
        value: Affine | None,
        terms: Sequence[Term],
        constraints: Sequence[Constraint] = (),
        constant: float = 0.0,
    ) -> Program:
        """The rest of the Program plus new parts. The block's linear cost is charged on `value`, if that is given."""
        old = self.original
        for constraint in old.constraints:
            if constraint not in dropped:
                self.constraints[constraint] = replace(
                    constraint,
                    affine=self.affine(constraint.affine),
                    terms=tuple(map(self._term, constraint.terms)),
                    epigraph=constraint.epigraph and self._place(constraint.epigraph),
                )
        linear, cost = self.cut(old.linear), old.linear[self.block]
        if value is not None and cost.any():
            linear, constant = linear + value.matrix.T @ cost, constant + float(cost @ value.offset)
        return Program(
            tuple(self._place(place) for place in old.blocks if place.start != self.block.start),
            linear,
            old.constant + constant,
            self.cut(old.lower),
            self.cut(old.upper),
            tuple(Quadratic(quadratic.form, self.affine(quadratic.argument)) for quadratic in old.quadratics),
            (*(self._term(term) for term in old.terms if term not in dropped), *terms),
            (*self.constraints.values(), *constraints),
        )

    def restored(self, candidate: Candidate, value: Array) -> Candidate:
        x = np.concatenate([candidate.x[: self.block.start], value, candidate.x[self.block.start :]])
        multipliers = {
            old: candidate.multipliers[new] for old, new in self.constraints.items() if new in candidate.multipliers
        }
        slopes = {old: candidate.slopes[new] for old, new in self.terms.items() if new in candidate.slopes}
        return Candidate(x, multipliers, slopes)

    def forwarded(self, candidate: Candidate) -> Candidate:
        multipliers = {
            new: candidate.multipliers[old] for old, new in self.constraints.items() if old in candidate.multipliers
        }
        slopes = {new: candidate.slopes[old] for old, new in self.terms.items() if old in candidate.slopes}
        return Candidate(self.cut(candidate.x), multipliers, slopes)


def slope_of(term: Term, candidate: Candidate) -> Array:
    if term in candidate.slopes:
        return candidate.slopes[term].ravel()
    return (term.weight[:, None] * term.function.gradient(term.at(candidate.x))).ravel()
