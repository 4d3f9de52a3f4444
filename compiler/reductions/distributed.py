"""Smooth terms on Dask data, turned into small ones that any back end for smooth objectives can take.

A sum of squares becomes its triangular factor, in one pass. Any other term becomes a function of all of x whose value,
gradient and Hessian take one pass together.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from karush.backends.first_order.batches import has_row_settings, take_rows
from karush.backends.first_order.metric import jacobi
from karush.backends.linalg.dense import Packing
from karush.backends.operators import Blocks, Kronecker, Matrix, Operator, Product, Scaled, Total, to_dense
from karush.backends.operators.distributed import Distributed, distributed_in, persisted, refuse_to_gather
from karush.backends.program import Affine, Candidate, Program, Term
from karush.backends.smooth import Smooth, is_square, square_weights
from karush.compiler.lowering.expressions import SQUARE
from karush.compiler.reductions.blocks import Reduction
from karush.compiler.reductions.nested import whole_term
from karush.function import Array, Function, Hessian

LARGEST_HESSIAN = 5000  # variables


def _affines(program: Program) -> Iterator[Affine]:
    yield from (piece.argument for piece in (*program.terms, *program.quadratics))
    for constraint in program.constraints:
        yield from (constraint.affine, *(term.argument for term in constraint.terms))


def is_distributed(program: Program) -> bool:
    return bool(
        distributed_in([*(affine.matrix for affine in _affines(program)), *(q.form for q in program.quadratics)])
    )


class Hole(Operator):
    """Where a block of the data goes in the operator for its rows."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self.shape = shape


def _cut(operator: Operator, rows: slice, run: slice) -> Operator:
    """These rows of the operator, which must depend on that run of the data's rows alone."""
    count = rows.stop - rows.start
    if not distributed_in(operator):
        return take_rows(operator, np.arange(rows.start, rows.stop))
    match operator:
        case Distributed() if rows == run:
            return Hole((count, operator.shape[1]))
        case Blocks():
            return Blocks(
                (count, operator.shape[1]), [(place, _cut(part, rows, run)) for place, part in operator.parts]
            )
        case Scaled():
            left = np.asarray(operator.left)
            return Scaled(_compact(left[rows]) if left.ndim else left, _cut(operator.inner, rows, run), operator.right)
        case Total():
            return Total([_cut(summand, rows, run) for summand in operator.summands])
        case Product() if not distributed_in(operator.inner):
            return Product(_cut(operator.outer, rows, run), operator.inner)
        case Kronecker() if count == (run.stop - run.start) * operator.right.shape[0]:
            return Kronecker(_cut(operator.left, run, run), operator.right)
    raise refuse_to_gather("a term mixes different rows of the array")


def _filled(operator: Any, block: Matrix) -> Any:
    match operator:
        case Hole():
            return block
        case Blocks():
            return Blocks(operator.shape, [(place, _filled(part, block)) for place, part in operator.parts])
        case Scaled():
            return Scaled(operator.left, _filled(operator.inner, block), operator.right)
        case Total():
            return Total([_filled(summand, block) for summand in operator.summands])
        case Product():
            return Product(_filled(operator.outer, block), operator.inner)
        case Kronecker():
            return Kronecker(_filled(operator.left, block), operator.right)
    return operator


def _compact(vector: Array) -> Array:
    """A constant vector travels as one number."""
    return np.asarray(vector[0]) if vector.min() == vector.max() else vector


@dataclass(frozen=True)
class Share:
    """One block's part of a term, without the block."""

    function: Function
    matrix: Operator
    offset: Array
    weight: Array
    groups: int

    def term(self, block: Matrix) -> Term:
        argument = Affine(_filled(self.matrix, block), np.broadcast_to(self.offset, self.matrix.shape[:1]))
        return Term(self.function, argument, np.broadcast_to(self.weight, self.groups))


def _shares(term: Term) -> tuple[Distributed, list[tuple[Share]]]:
    data, *others = distributed_in(term.argument.matrix)
    if others:
        raise refuse_to_gather(f"one term holds both {data.name} and {others[0].name} (join them with hstack)")
    if term.groups % data.shape[0] or has_row_settings(term):
        raise refuse_to_gather(f"a term is not a sum of one function over the rows of {data.name}")
    each, found = term.groups // data.shape[0], []
    for run in data.runs:
        groups = slice(run.start * each, run.stop * each)
        rows = slice(groups.start * term.width, groups.stop * term.width)
        offset, weight = _compact(term.argument.offset[rows]), term.weight[groups]
        found.append(
            (Share(term.function, _cut(term.argument.matrix, rows, run), offset, _compact(weight), len(weight)),)
        )
    return data, found


def _derivatives(block: Matrix, share: Share, x: Array, blocks: tuple[slice, ...], order: str) -> Array:
    """The value, the gradient and what is wanted of the Hessian, end to end."""
    zeros = np.zeros(len(x))
    point = Smooth(Program(blocks, zeros, 0.0, zeros, zeros, terms=(share.term(block),))).at(x)
    parts = [[point.value], point.gradient]
    if order == "diagonal":
        parts.append(jacobi(point.curvatures, len(x)))
    elif order == "whole":
        parts.append(Packing(blocks).fold(zeros, point.curvatures, {}).ravel())
    return np.concatenate(parts)


class MapReduced(Function):
    smooth = True

    def __init__(self, term: Term, blocks: tuple[slice, ...], is_second_order: bool) -> None:
        self.data, shares = _shares(term)
        self.shares = persisted([share for (share,) in shares])
        self.blocks, self.size, self.has_domain = blocks, blocks[-1].stop, term.function.has_domain
        self.order = "whole" if is_second_order else "none"
        self._last: tuple[Array, Array] | None = None

    def _pass(self, x: Array, order: str) -> Array:
        last = self._last
        if last is None or not np.array_equal(last[0], x) or (order != "none" and len(last[1]) == self.size + 1):
            last = x.copy(), self.data.fold(_derivatives, [(share, x, self.blocks, order) for share in self.shares])
        self._last = last
        return last[1]

    def value(self, z: Array) -> Array:
        return self._pass(z[0], self.order)[:1]

    def gradient(self, z: Array) -> Array:
        return self._pass(z[0], self.order)[None, 1 : self.size + 1]

    def hessian(self, z: Array) -> Hessian:
        if self.order == "none":
            return Hessian(self._pass(z[0], "diagonal")[None, self.size + 1 :])
        return Hessian(blocks=self._pass(z[0], self.order)[self.size + 1 :].reshape(1, self.size, self.size))


def _triangle(block: Matrix, share: Share) -> Array:
    term = share.term(block)
    columns = [to_dense(part.explicit()) for _, part in term.argument.matrix.parts]
    rows = np.column_stack([*columns, term.argument.offset])
    rows *= np.sqrt(square_weights(term) / 2)[:, None]
    return _merged(rows)


def _merged(*triangles: Array) -> Array:
    return np.linalg.qr(np.vstack(triangles) if triangles[1:] else triangles[0], mode="r")


def _factored(term: Term) -> Term:
    """The same sum of squares with no more rows than columns. Unlike a Gram matrix, this loses no digits."""
    data, shares = _shares(term)
    triangle, parts, start = data.fold(_triangle, shares, _merged), [], 0
    for place, part in term.argument.matrix.parts:
        parts.append((place, Matrix(np.ascontiguousarray(triangle[:, start : start + part.shape[1]]))))
        start += part.shape[1]
    matrix = Blocks((len(triangle), term.argument.matrix.shape[1]), parts)
    return Term(SQUARE, Affine(matrix, triangle[:, -1].copy()), np.ones(len(triangle)))


def summarise(program: Program, is_second_order: bool) -> Reduction:
    """Raises BackendError where the Dask data is anywhere but in the objective's smooth terms."""
    remote = [term for term in program.terms if distributed_in(term.argument.matrix)]
    rest = replace(program, terms=tuple(term for term in program.terms if term not in remote))
    if is_distributed(rest):
        raise refuse_to_gather("the array is in a constraint, a quadratic form or a function nested in another")
    if not all(term.function.smooth for term in remote):
        raise refuse_to_gather("its loss is not smooth (backend='cutting-plane' takes a regularised one that is not)")
    is_small = program.size <= LARGEST_HESSIAN
    if is_second_order and not is_small:
        raise refuse_to_gather(f"past {LARGEST_HESSIAN} variables, it needs backend='lbfgs' or 'projected'")
    terms = [
        _factored(term)
        if is_small and is_square(term) and term.groups == distributed_in(term.argument.matrix)[0].shape[0]
        else whole_term(MapReduced(term, program.blocks, is_second_order), program.blocks)
        for term in remote
    ]

    def carried(candidate: Candidate) -> Candidate:
        slopes = {term: slope for term, slope in candidate.slopes.items() if term not in (*remote, *terms)}
        return replace(candidate, slopes=slopes)

    return Reduction(replace(rest, terms=(*rest.terms, *terms)), carried, carried)
