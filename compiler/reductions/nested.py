"""Smooth functions nested in others, composed into one smooth function of the model's own variables."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from karush.backends.linalg.curvature import GroupHessian
from karush.backends.operators import Blocks, Operator, Window
from karush.backends.program import Affine, Candidate, Constraint, Program, Quadratic, Term
from karush.backends.smooth import Point, Smooth
from karush.compiler.reductions.blocks import Reduction
from karush.function import Array, Function, Hessian

# Past this many entries in the Jacobian, a first-order method goes without a preconditioner.
LARGEST_JACOBIAN = 1 << 22


def whole_term(function: Function, blocks: Sequence[slice]) -> Term:
    """The function of all of x."""
    size = blocks[-1].stop
    matrix = Blocks((size, size), [(block, Window(size, block)) for block in blocks])
    return Term(function, Affine(matrix, np.zeros(size)), np.ones(1))


class Composition(Function):
    """An objective with each stand-in set to its function's value. Derivatives follow by the chain rule."""

    smooth = True

    def __init__(self, outer: Program, inner: Sequence[Constraint], size: int, has_hessian: bool) -> None:
        self.outer, self.size, self.has_hessian = Smooth(outer), size, has_hessian
        self.inner = [(constraint, constraint.epigraph, constraint.terms[0]) for constraint in inner]
        self.has_domain = any(t.function.has_domain for t in (*outer.terms, *(term for _, _, term in self.inner)))

    def lifted(self, x: Array) -> Array:
        whole = np.concatenate([x, np.zeros(self.outer.program.size - self.size)])
        for _, place, term in self.inner:
            whole[place] = term.weight * term.function.value(term.at(whole))
        return whole

    def adjoint(self, point: Point) -> Array:
        """The derivative in every entry of x, each stand-in's being its constraint's multiplier."""
        total = point.gradient.copy()
        for _, place, term in reversed(self.inner):
            slope = (total[place] * term.weight)[:, None] * term.function.gradient(term.at(point.x))
            term.argument.matrix.add_transposed(slope.ravel(), total)
        return total

    def value(self, z: Array) -> Array:
        whole = self.lifted(z[0])
        return np.array([self.outer.at(whole).value if np.isfinite(whole).all() else np.inf])

    def gradient(self, z: Array) -> Array:
        return self.adjoint(self.outer.at(self.lifted(z[0])))[None, : self.size]

    def hessian(self, z: Array) -> Hessian:
        if not self.has_hessian:
            return Hessian()
        point = self.outer.at(self.lifted(z[0]))
        adjoint, jacobian, total = self.adjoint(point), np.eye(len(point.x), self.size), np.zeros((self.size,) * 2)
        for _, place, term in self.inner:
            moved, argument = term.argument.matrix @ jacobian, term.at(point.x)
            slope = term.weight[:, None] * term.function.gradient(argument)
            jacobian[place] = np.einsum("gw,gwx->gx", slope, moved.reshape(*slope.shape, -1))
            weight = np.maximum(adjoint[place], 0.0) * term.weight
            total += moved.T @ (GroupHessian(term.function.hessian(argument), weight, term.width) @ moved)
        for matrix, stiffness in point.curvatures:
            moved = matrix @ jacobian
            total += moved.T @ (stiffness @ moved if isinstance(stiffness, Operator) else (moved.T * stiffness).T)
        return Hessian(blocks=total[None])

    def interior(self, groups: int, width: int) -> Array:
        innermost = [term for _, _, term in self.inner if not _reaches(term.argument, self.size)]
        return Smooth(self.outer.program, innermost).inside(np.zeros(self.outer.program.size))[0].x[None, : self.size]


def _reaches(affine: Affine, size: int) -> bool:
    return any(place.start >= size for place, _ in affine.matrix.parts)


def compose_nested(program: Program, is_second_order: bool) -> Reduction | None:
    inner = [constraint for constraint in program.constraints if constraint.epigraph is not None]
    if not inner:
        return None
    size = program.size - sum(constraint.rows for constraint in inner)
    written = [constraint for constraint in program.constraints if constraint.epigraph is None]
    outer = [term for term in program.terms if _reaches(term.argument, size)]
    in_constraints = [affine for c in written for affine in (c.affine, *(term.argument for term in c.terms))]
    if (
        not all(term.function.smooth for term in (*outer, *(constraint.terms[0] for constraint in inner)))
        or any(_reaches(affine, size) for affine in in_constraints)
        or np.isfinite([program.lower[size:], program.upper[size:]]).any()
    ):
        return None

    def narrowed(affine: Affine) -> Affine:
        return Affine(Blocks((affine.rows, size), affine.matrix.parts), affine.offset)

    plain = [*(term for term in program.terms if term not in outer), *(term for c in written for term in c.terms)]
    terms = {term: replace(term, argument=narrowed(term.argument)) for term in plain}
    constraints = {c: replace(c, affine=narrowed(c.affine), terms=tuple(terms[t] for t in c.terms)) for c in written}
    cost = np.where(np.arange(program.size) < size, 0.0, program.linear)
    nested = tuple(quadratic for quadratic in program.quadratics if _reaches(quadratic.argument, size))
    top = replace(program, linear=cost, constant=0.0, quadratics=nested, terms=tuple(outer), constraints=())
    function = Composition(top, inner, size, is_second_order or program.size * size <= LARGEST_JACOBIAN)
    blocks = tuple(block for block in program.blocks if block.start < size)
    reduced = Program(
        blocks,
        program.linear[:size],
        program.constant,
        program.lower[:size],
        program.upper[:size],
        tuple(Quadratic(q.form, narrowed(q.argument)) for q in program.quadratics if q not in nested),
        (*(terms[term] for term in program.terms if term in terms), whole_term(function, blocks)),
        tuple(constraints.values()),
    )

    def restore(candidate: Candidate) -> Candidate:
        x = function.lifted(candidate.x)
        adjoint = function.adjoint(function.outer.at(x))
        multipliers = {old: candidate.multipliers[c] for old, c in constraints.items() if c in candidate.multipliers}
        slopes = {old: candidate.slopes[term] for old, term in terms.items() if term in candidate.slopes}
        return Candidate(x, multipliers | {c: adjoint[c.epigraph] for c in inner}, slopes)

    return Reduction(reduced, restore, lambda candidate: Candidate(candidate.x[:size]))
