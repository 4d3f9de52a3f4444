"""Matrix notation: sums, products and transposes of whole arrays.

A row, `x'`, is Transpose(vector) for as long as it lasts. Products use it up: `x' y` is Dot and `x y'` is Outer.
"""

import sys
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import reduce
from typing import Any

from karush.dsl import limits
from karush.dsl.algebra import Add, Div, Dot, MatMul, Mul, Neg, Outer, Sum, Transpose, quoted
from karush.dsl.elaborate.refusals import ReadingError
from karush.dsl.elaborate.sizes import Site
from karush.dsl.nodes import Dim, Node, Number, describe_shape, walk
from karush.errors import ParseError, ShapeError


def is_row(node: Node) -> bool:
    return isinstance(node, Transpose) and node.args[0].rank == 1


def upright(node: Node) -> Node:
    return node.args[0] if is_row(node) else node


def transpose(at: Site, node: Node) -> Node:
    if isinstance(node, Transpose):
        return node.args[0]
    if isinstance(node, Outer):
        return at(Outer, *node.args[::-1])
    return at(Transpose, node) if node.rank else node


def entrywise(at: Site, operation: Callable[..., Node], args: Sequence[Node], **options: Any) -> Node:
    """An operation on arrays of one shape and scalars. On rows alone it gives a row."""
    rows = [arg for arg in args if is_row(arg)]
    if rows and len(rows) == sum(bool(arg.rank) for arg in args):
        return at(Transpose, entrywise(at, operation, [upright(arg) for arg in args], **options))
    return at(operation, *(aligned(at, args) if len(args) > 1 else args), **options)


def aligned(at: Site, args: Sequence[Node]) -> Sequence[Node]:
    """The arguments, once they are known to be scalars and arrays of one shape."""
    arrays = [arg for arg in args if arg.rank]
    for other in arrays[1:]:
        if other.rank != arrays[0].rank:
            _refuse_mixed_ranks(at, args)
        row, matrix = (other, arrays[0]) if is_row(other) else (arrays[0], other)
        if is_row(row) and at.sizes.current(matrix.shape[0]) != 1:
            raise misfit(at, matrix, row, f"Only scalars broadcast: `ones(m) {quoted(row).strip('`')}` repeats it.")
        if not all(map(at.sizes.equate, arrays[0].shape, other.shape)):
            raise misfit(at, arrays[0], other, "Check the declared sizes.")
    return args


def misfit(at: Site, left: Node, right: Node, hint: str) -> ShapeError:
    described = (f"{quoted(side)} is {describe_shape(at.sizes.refreshed(side).shape)}" for side in (left, right))
    return ShapeError(f"The sizes do not fit: {' and '.join(described)}.", at.span, hint)


def _refuse_mixed_ranks(at: Site, args: Sequence[Node]) -> None:
    by_rank = {arg.rank: arg for arg in args}
    if 1 in by_rank and 2 in by_rank:
        vector, matrix = by_rank[1], by_rank[2]
        name = quoted(vector.args[0] if isinstance(vector, Neg) else vector).strip("`")
        name = name if name.isidentifier() else f"({name})"
        hint = f"Only scalars broadcast: `ones(m) {name}'` repeats it as rows, and `{name} ones(n)'` as columns."
        kind = "a row" if is_row(matrix) else describe_shape(matrix.shape)
        message = f"{quoted(matrix)} is {kind}, but {quoted(vector)} is {describe_shape(vector.shape)}."
        raise ShapeError(message, at.span, "Transpose one of them." if is_row(matrix) else hint)


def add(at: Site, terms: Sequence[Node]) -> Node:
    return entrywise(at, Add, terms)


def negate(at: Site, node: Node) -> Node:
    return entrywise(at, Neg, [node])


def _coefficient(node: Node) -> tuple[list[Node], Node]:
    """The scalars that multiply a node, and its last factor."""
    if not isinstance(node, Mul) or node.args[0].rank:
        return [], node
    (first, second), (rest, last) = _coefficient(node.args[0]), _coefficient(node.args[1])
    return [*first, second, *rest], last


def times(at: Site, left: Node, right: Node) -> Node:
    """Entry by entry. Scalars gather on the left, so that one product has one tree however it is bracketed."""
    if left.rank and right.rank:
        return entrywise(at, Mul, [left, right])
    if left.rank:
        left, right = right, left
    if is_row(right):
        return at(Transpose, times(at, left, upright(right)))
    scalars, last = _coefficient(right)
    if len(scalars) > limits.TREE_DEPTH:
        raise ParseError(f"A product may have {limits.TREE_DEPTH} factors at most.", at.span, "Write a power.")
    return reduce(lambda product, factor: at(Mul, product, factor), [*scalars, last], left)


def count(at: Site, dim: Dim) -> Node:
    """A size as a number, in the tree that its text would give."""
    if dim.is_Add:
        first, *rest = sorted(dim.as_ordered_terms(), key=lambda term: term.could_extract_minus_sign())
        signed = [negate(at, count(at, -t)) if t.could_extract_minus_sign() else count(at, t) for t in rest]
        return add(at, [count(at, first), *signed])
    factors = [dim.base] * int(dim.exp) if dim.is_Pow else dim.as_ordered_factors()
    return _scaled(at, [count(at, factor) for factor in factors]) if len(factors) > 1 else at.size(dim)


def divide(at: Site, top: Node, bottom: Node) -> Node:
    if isinstance(bottom, Number):
        if not bottom.value:
            raise ParseError("This divides by zero.", at.span)
        if isinstance(top, Number) and isinstance(top.value, Fraction) and isinstance(bottom.value, Fraction):
            ratio = top.value / bottom.value
            if max(abs(ratio.numerator), ratio.denominator) <= sys.maxsize:
                return Number(ratio, at.span)
    return entrywise(at, Div, [top, bottom])


def dot(at: Site, left: Node, right: Node) -> Node:
    left, right = upright(left), upright(right)
    if not (left.rank or right.rank):
        return times(at, left, right)
    if left.rank != right.rank or not all(map(at.sizes.equate, left.shape, right.shape)):
        raise misfit(at, left, right, "An inner product needs two arrays of one shape. Other products are `A x`.")
    return _bilinear(at, Dot, left, right)


def outer(at: Site, left: Node, right: Node) -> Node:
    return _bilinear(at, Outer, left, right)


def _bilinear(at: Site, operation: type[Node], left: Node, right: Node) -> Node:
    (before, first), (after, second) = _coefficient(left), _coefficient(right)
    return _scaled(at, [*before, *after, at(operation, first, second)])


def _scaled(at: Site, parts: Sequence[Node]) -> Node:
    return reduce(lambda left, right: times(at, left, right), parts)


def matmul(at: Site, left: Node, right: Node) -> Node:
    """It associates to the right, so that `X X' v` never forms `X X'`."""
    (before, left), (after, right) = _coefficient(left), _coefficient(right)
    if before or after:
        return _scaled(at, [*before, *after, matmul(at, left, right)])
    if isinstance(left, MatMul):
        return matmul(at, left.args[0], matmul(at, left.args[1], right))
    if not at.sizes.equate(left.shape[1], right.shape[0]):
        fits = [left.shape[0] == right.shape[0], right.rank == 2 and left.shape[1] == right.shape[-1]]
        turned = [quoted(side) for side, fit in zip((left, right), fits) if fit]
        hint = f"Transposing {turned[0]} would make them fit." if turned else "Check the declared sizes."
        raise misfit(at, left, right, hint)
    return at(MatMul, left, right)


def two_vectors(at: Site, left: str, right: str) -> ReadingError:
    left, right = (text if " " not in text else f"({text})" for text in (left, right))
    hint = (
        f"Write `{left}' {right}` for the inner product, `{left} .* {right}` for entry by entry, "
        f"or `{left} {right}'` for the outer product."
    )
    return ReadingError(f"`{left}` and `{right}` cannot be multiplied: the first is a vector.", at.span, hint)


def product(at: Site, factors: Sequence[Node]) -> Node:
    """Factors side by side. A row opens an inner product, which the next vector closes. Row of ones: Transpose(1)."""
    scalars: list[Node] = []
    arrays: list[Node] = []
    for factor in factors:
        found, array = _coefficient(factor)
        scalars += found
        if not (array.rank or is_ones(array)):
            scalars.append(array)
            continue
        arrays.append(array)
        rows = [place for place, earlier in enumerate(arrays) if is_row(earlier) or is_ones(earlier)]
        if array.rank == 1 and rows:
            scalars.append(_chain(at, arrays[rows[-1] :]))
            del arrays[rows[-1] :]
    parts = scalars + ([_chain(at, arrays)] if arrays else [])
    return _scaled(at, parts)


def is_ones(node: object) -> bool:
    return isinstance(node, Transpose) and not node.rank


def lone_ones(at: Site) -> ShapeError:
    return ShapeError("`1'` must have a vector after it.", at.span, "A row of ones is `ones(n)'`.")


def _chain(at: Site, arrays: list[Node]) -> Node:
    if is_ones(arrays[-1]):
        raise lone_ones(at)
    result = arrays[-1]
    for left in reversed(arrays[:-1]):
        result = _pair(at, left, result)
    return result


def _pair(at: Site, left: Node, right: Node) -> Node:
    if is_ones(left):
        return at(Sum, right) if right.rank == 1 else at(Transpose, at(Sum, right, axis="cols"))
    if left.rank == 1:
        if not is_row(right):
            raise two_vectors(at, quoted(left).strip("`"), quoted(right).strip("`"))
        return outer(at, left, upright(right))
    if is_row(left):
        if right.rank == 1:
            return dot(at, left, right)
        return at(Transpose, matmul(at, _reversed(at, right), upright(left)))
    return matmul(at, left, right)


def _reversed(at: Site, matrix: Node) -> Node:
    if isinstance(matrix, MatMul) and not any(map(is_row, walk(matrix))):
        return matmul(at, _reversed(at, matrix.args[1]), _reversed(at, matrix.args[0]))
    return transpose(at, matrix)
