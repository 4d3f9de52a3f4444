"""Smooth terms on Dask data, turned into small ones that any back end for smooth objectives can take.

A sum of squares becomes its triangular factor, in one pass. Any other term becomes a function of all of x whose value,
gradient and Hessian take one pass together.
"""

from __future__ import annotations

import sys
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from karush.backends.first_order.batches import has_row_settings, take_rows
from karush.backends.first_order.metric import jacobi
from karush.backends.linalg.curvature import Curvature, stiffness_of
from karush.backends.linalg.dense import Packing
from karush.backends.operators import Blocks, Kronecker, Matrix, Operator, Product, Scaled, Total, to_dense
from karush.backends.operators.distributed import Distributed, distributed_in, persisted, refuse_to_gather
from karush.backends.program import Affine, Candidate, Program, Term
from karush.backends.smooth import is_square, square_weights
from karush.compiler.lowering.expressions import SQUARE
from karush.compiler.reductions.blocks import Reduction
from karush.compiler.reductions.nested import whole_term
from karush.function import Array, Function, Hessian

LARGEST_HESSIAN = 5000  # variables


def is_distributed(program: Program) -> bool:
    return "dask" in sys.modules and bool(
        distributed_in([*(affine.matrix for affine in program.affines), *(q.form for q in program.quadratics)])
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
    portion: float  # of all the rows

    def term(self, block: Matrix) -> Term:
        argument = Affine(_filled(self.matrix, block), np.broadcast_to(self.offset, self.matrix.shape[:1]))
        return Term(self.function, argument, np.broadcast_to(self.weight, self.groups))


def _shares(term: Term) -> tuple[Distributed, list[Share]]:
    data, *others = distributed_in(term.argument.matrix)
    if others:
        raise refuse_to_gather(f"one term holds both {data.name} and {others[0].name} (join them with hstack)")
    if term.groups % data.shape[0] or has_row_settings(term):
        raise refuse_to_gather(f"a term is not a sum of one function over the rows of {data.name}")
    each, found = term.groups // data.shape[0], []
    for run in data.runs:
        groups = slice(run.start * each, run.stop * each)
        rows = slice(groups.start * term.width, groups.stop * term.width)
        matrix, offset, weight = _cut(term.argument.matrix, rows, run), term.argument.offset[rows], term.weight[groups]
        portion = len(weight) / term.groups
        found.append(Share(term.function, matrix, _compact(offset), _compact(weight), len(weight), portion))
    return data, found


def _stiffness(term: Term, z: Array, needed: float) -> Array | Operator:
    """Where a loss like huber is curved in too few rows to fix a step, the slopes of its chords fill in."""
    found = stiffness_of(term.function.hessian(z), term.weight, term.width)
    if term.function.piecewise is None or not isinstance(found, np.ndarray):
        return found
    chords = term.weight * np.nan_to_num(term.function.gradient(z) / z)[:, 0]
    return found + (chords - found).clip(0.0) / (1 + 8 * (np.count_nonzero(found) / needed) ** 2)


def _derivatives(block: Matrix, share: Share, x: Array, blocks: tuple[slice, ...], order: str) -> Array:
    """The value, the gradient and what is wanted of the Hessian, end to end."""
    # Not by way of a Point: before Python 3.12, the client's thread holds the lock of its cached properties.
    term = share.term(block)
    matrix, function, z = term.argument.matrix, term.function, term.at(x)
    parts: list[Any] = [
        [term.weight @ function.value(z)],
        matrix.T @ (term.weight[:, None] * function.gradient(z)).ravel(),
    ]
    if order != "none":
        pieces = [Curvature(matrix, _stiffness(term, z, share.portion * len(x)))]
        is_whole = order == "whole"
        parts.append(Packing(blocks).fold(0 * x, pieces, {}).ravel() if is_whole else jacobi(pieces, len(x)))
    return np.concatenate(parts)


class MapReduced(Function):
    smooth = True

    def __init__(self, term: Term, blocks: tuple[slice, ...], is_second_order: bool) -> None:
        self.data, shares = _shares(term)
        self.shares = persisted(shares)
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
    return np.asarray(np.linalg.qr(np.vstack(triangles) if triangles[1:] else triangles[0], mode="r"))


def _factored(term: Term) -> Term:
    """The same sum of squares with no more rows than columns. Unlike a Gram matrix, this loses no digits."""
    data, shares = _shares(term)
    triangle, parts, start = data.fold(_triangle, [(share,) for share in shares], _merged), [], 0
    for place, part in term.argument.matrix.parts:
        parts.append((place, Matrix(np.ascontiguousarray(triangle[:, start : start + part.shape[1]]))))
        start += part.shape[1]
    matrix = Blocks((len(triangle), term.argument.matrix.shape[1]), parts)
    return Term(SQUARE, Affine(matrix, triangle[:, -1].copy()), np.ones(len(triangle)))


def _is_length(term: Term) -> bool:
    return term.function.is_euclidean_norm and term.groups == 1


def _summary(term: Term, program: Program, is_second_order: bool) -> Term:
    if _is_length(term):
        return replace(term, argument=_factored(Term(SQUARE, term.argument, np.ones(term.width))).argument)
    is_one_per_row = term.groups == distributed_in(term.argument.matrix)[0].shape[0]
    if is_square(term) and is_one_per_row and program.size <= LARGEST_HESSIAN:
        return _factored(term)
    return whole_term(MapReduced(term, program.blocks, is_second_order), program.blocks)


def summarise(program: Program, is_second_order: bool) -> Reduction:
    """Raises BackendError where the Dask data is anywhere but in the objective's smooth terms."""
    remote = [term for term in program.terms if distributed_in(term.argument.matrix)]
    rest = replace(program, terms=tuple(term for term in program.terms if term not in remote))
    if is_distributed(rest):
        raise refuse_to_gather("the array is in a constraint, a quadratic form or a function nested in another")
    if not all(term.function.smooth or _is_length(term) for term in remote):
        raise refuse_to_gather("its loss is not smooth (backend='cutting-plane' takes a regularised one that is not)")
    if program.size > LARGEST_HESSIAN and (is_second_order or any(map(_is_length, remote))):
        raise refuse_to_gather(f"past {LARGEST_HESSIAN} variables, it needs a smooth loss and backend='lbfgs'")
    terms = [_summary(term, program, is_second_order) for term in remote]

    def carried(candidate: Candidate) -> Candidate:
        slopes = {term: slope for term, slope in candidate.slopes.items() if term not in (*remote, *terms)}
        return replace(candidate, slopes=slopes)

    return Reduction(replace(rest, terms=(*rest.terms, *terms)), carried, carried)
