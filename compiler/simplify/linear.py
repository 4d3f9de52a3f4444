"""Identities of products, transposes, sums and indexing. A rule gives a better expression, or None."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from karush.compiler.simplify.stacks import padded
from karush.compiler.simplify.terms import build, filled
from karush.dsl.algebra import Add, Div, Dot, MatMul, Mul, Outer, Sum, Transpose
from karush.dsl.arrays import Diag, Diff, Eye, Index, Ones, Range, Reshape, Stack, Trace, Vec, as_dim
from karush.dsl.atoms import Norm, Power, TopProjector
from karush.dsl.atoms.base import Entrywise
from karush.dsl.atoms.derivatives import PerEntry
from karush.dsl.constants import Inv, KernelMatrix, Pinv
from karush.dsl.nodes import Node, Number, Size

if TYPE_CHECKING:
    from karush.compiler.simplify.simplifier import Simplifier

# A column of a larger identity matrix is not written out.
LONGEST_LITERAL = 6


def _is_diagonal(node: Node) -> bool:
    return isinstance(node, Diag) and node.rank == 2


def _is_unit_vector(node: Node) -> bool:
    return isinstance(node, Index) and isinstance(node.args[0], Eye) and node.rank == 1 and node.is_whole(0)


def _is_literal(node: Node | None) -> bool:
    return isinstance(node, Stack) and not any(part.shape for part in node.args)


def _transpose(simplifier: Simplifier, node: Node) -> Node | None:
    (matrix,) = node.args
    if matrix.rank != 2:
        return None if matrix.rank else matrix
    if simplifier.is_declared_symmetric(matrix) or isinstance(matrix, Eye | Diag | KernelMatrix | TopProjector):
        return matrix
    match matrix:
        case Transpose() if matrix.args[0].rank == 2:
            return matrix.args[0]
        case Index() if simplifier(matrix.args[0].T) == matrix.args[0] and not isinstance(matrix.args[0], Eye):
            return Index(matrix.args[0], *matrix.args[:0:-1])
        case Ones():
            return filled(Ones, node.shape)
        case Outer():
            return Outer(*matrix.args[::-1])
        case MatMul():
            return matrix.args[1].T @ matrix.args[0].T
    if isinstance(matrix, Add | Mul | Div | Inv | Pinv | Entrywise | PerEntry):
        flipped = [arg.T if arg.rank == 2 else arg for arg in matrix.args]
        if isinstance(matrix, Add | Mul | Div) or all(
            simplifier(a) == simplifier(b) for a, b in zip(flipped, matrix.args)
        ):
            return matrix.rebuilt(*flipped)
    return None


def _matrix_product(simplifier: Simplifier, node: Node) -> Node | None:
    left, right = node.args
    if isinstance(left, Eye) or isinstance(right, Eye):
        return right if isinstance(left, Eye) else left
    if isinstance(left, MatMul):
        return left.args[0] @ (left.args[1] @ right)
    if _is_diagonal(left) and (right.rank == 1 or _is_diagonal(right)):
        return left.args[0] * right if right.rank == 1 else Diag(left.args[0] * right.args[0])
    if isinstance(left, Outer):
        column, row = left.args
        return Dot(row, right) * column if right.rank == 1 else Outer(column, right.T @ row)
    if isinstance(right, Outer):
        return Outer(left @ right.args[0], right.args[1])
    if isinstance(right, Ones) and right.rank == 1 and left.variables:
        return Sum(left, axis="rows")
    if _is_unit_vector(right):
        return Index(left, Range(1, Size(left.shape[0])), right.args[2])
    if right.rank == 2 and (found := _with_scaled_columns(simplifier, left)):
        return found[0] @ (right * Outer(found[1], filled(Ones, right.shape[1:])))
    return padded(left, right)


def _with_scaled_columns(simplifier: Simplifier, matrix: Node) -> tuple[Node, Node] | None:
    """(M, v) for M .* (ones(n) v'), which is M diag(v)."""
    if not isinstance(matrix, Mul):
        return None
    scales, rest = simplifier.factored(simplifier.terms(matrix)).split(
        lambda factor: isinstance(factor, Outer) and isinstance(factor.args[0], Ones)
    )
    if not scales.single or not rest.factors:
        return None
    return build((rest.scaled(scales.coefficient),), matrix.shape), scales.single.args[1]


def _inner_product(simplifier: Simplifier, node: Node) -> Node | None:
    left, right = node.args
    if not left.rank:
        return left * right
    if left == right:
        return Power(Norm(left, 2), 2)
    for one, other in (node.args, node.args[::-1]):
        if isinstance(one, Ones):
            return Sum(other)
        if isinstance(one, Eye):
            return Trace(other)
        if _is_diagonal(one):
            return Dot(one.args[0], Diag(other))
        if isinstance(one, Outer):
            return Dot(one.args[0], other @ one.args[1])
        if _is_unit_vector(one):
            return Index(other, one.args[2])
    if _is_literal(left) and _is_literal(right):
        return Add(*(a * b for a, b in zip(left.args, right.args)))
    if left.is_constant == right.is_constant:
        swap = isinstance(left, MatMul) and not isinstance(right, MatMul)
    else:
        swap = right.is_constant
    return Dot(right, left) if swap else None


def _sum(simplifier: Simplifier, node: Node) -> Node | None:
    assert isinstance(node, Sum)
    (array,), axis = node.args, node.options["axis"]
    if not array.shape:
        return array
    if isinstance(array, Ones):
        return node.count_reduced
    if isinstance(array, Outer) and axis:
        kept, summed = array.args if axis == "rows" else array.args[::-1]
        return Sum(summed) * kept
    if isinstance(array, Transpose) and array.args[0].rank == 2:
        return Sum(array.args[0], axis={None: None, "rows": "cols", "cols": "rows"}[axis])
    if axis:
        found = _with_scaled_columns(simplifier, array) if axis == "rows" else None
        return found[0] @ found[1] if found else None
    if isinstance(array, Stack):
        return Add(*map(Sum, array.args))
    if isinstance(array, MatMul) and array.rank == 1 and array.args[0].variables and array.args[1].is_constant:
        return Dot(array.args[1], Sum(array.args[0], axis="cols"))
    if isinstance(array, Sum) and array.name == "sum":
        return Sum(array.args[0])
    if isinstance(array, Power) and array.args[1] == Number(2) and array.args[0].shape:
        return None if _holds_atom(array.args[0]) else Power(Norm(array.args[0], 2), 2)
    if isinstance(array, Mul) and array.args[0].is_constant and array.args[0].shape == array.args[1].shape:
        return Dot(*array.args)
    return None


def _holds_atom(node: Node) -> bool:
    return not node.is_constant and (hasattr(node, "conjugate") or any(map(_holds_atom, node.args)))


def _outer(simplifier: Simplifier, node: Node) -> Node | None:
    column, row = node.args
    if isinstance(column, Ones) and isinstance(row, Ones):
        return Number(1)
    is_placed = _is_unit_vector(column) and row.variables
    return padded(column, row.T) if is_placed else None


def _diag(simplifier: Simplifier, node: Node) -> Node | None:
    (array,) = node.args
    if isinstance(array, Ones | Eye):
        return Eye(Size(node.shape[0])) if node.rank == 2 else Number(1)
    if isinstance(array, Outer):
        return Mul(*array.args)
    return array.args[0] if _is_diagonal(array) else None


def _trace(simplifier: Simplifier, node: Node) -> Node | None:
    (matrix,) = node.args
    if isinstance(matrix, Outer):
        return Dot(*matrix.args)
    return Sum(Diag(matrix)) if isinstance(matrix, Eye | Diag) else None


def _index(simplifier: Simplifier, node: Node) -> Node | None:
    assert isinstance(node, Index)
    source = node.args[0]
    if isinstance(source, Ones):
        return Number(1)
    if all(map(node.is_whole, range(source.rank))):
        return source
    if isinstance(source, Diff) and isinstance(stack := source.args[0], Stack) and len(stack.args) == 3:
        first, middle, _ = stack.args  # the inside of diff([a; x; b]) is diff(x)
        if middle.shape and not first.shape and isinstance(run := node.args[1], Range):
            return Diff(middle) if tuple(map(as_dim, run.args)) == (2, middle.shape[0]) else None
    position = None if node.args[-1].shape else simplifier.number(node.args[-1])
    length = source.shape[-1]
    if position is not None and length.is_Integer and position in range(1, int(length) + 1):
        if _is_literal(source):
            return source.args[int(position) - 1]
        if _is_unit_vector(node) and 1 < length <= LONGEST_LITERAL:
            return Stack(*(int(k == position) for k in range(1, int(length) + 1)))
    return None


def _stack(simplifier: Simplifier, node: Node) -> Node | None:
    values = {simplifier.terms(part) for part in node.args}
    uniform = len(values) == 1 and not any(factor.shape for term in next(iter(values)) for factor, _ in term.factors)
    if uniform:
        return build(values.pop())
    is_negated = all(term.coefficient < 0 for terms in values for term in terms)
    return -Stack(*(-part for part in node.args)) if is_negated else None


def _refolded(simplifier: Simplifier, node: Node) -> Node | None:
    array = node.args[0]
    if isinstance(array, Ones):
        return Number(1)
    if isinstance(array, Vec | Reshape) and array.args[0].shape == node.shape:
        return array.args[0]
    return array if array.shape == node.shape else None


LINEAR_RULES: dict[str, Callable[[Simplifier, Node], Node | None]] = {
    "Transpose": _transpose,
    "MatMul": _matrix_product,
    "Dot": _inner_product,
    "Outer": _outer,
    "Sum": _sum,
    "Mean": lambda _, node: Number(1) if isinstance(node.args[0], Ones) else None,
    "Diff": lambda _, node: Number(0) if isinstance(node.args[0], Ones) else None,
    "Diag": _diag,
    "Trace": _trace,
    "Index": _index,
    "Stack": _stack,
    "Vec": _refolded,
    "Reshape": _refolded,
}
