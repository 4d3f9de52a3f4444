"""The matrix of an expression that is linear in one symbol. It turns a Hessian-vector product into the Hessian.

A matrix is laid out by columns, as `vec` does. A scalar expression has one row, which is kept as a vector.
"""

from collections.abc import Callable
from functools import cache, reduce
from math import prod

import sympy

from karush.dsl.algebra import Add, Div, MatMul, Mean, Mul, Neg, Outer, Sum, Transpose, spread
from karush.dsl.arrays import (
    Block,
    Conv,
    Cumsum,
    Diag,
    Diff,
    Eye,
    Index,
    Kron,
    Ones,
    Range,
    Rearrangement,
    Reshape,
    Stack,
    Vec,
    Zeros,
)
from karush.dsl.atoms.derivatives import zeros
from karush.dsl.constants import Compare
from karush.dsl.nodes import Dim, Node, Number, Size, Symbol, substitute, walk

Matrices = Callable[[Node], Node]


def matrix_of(expression: Node, direction: Symbol) -> Node:
    """M such that vec(expression) = M vec(direction)."""
    width = _count(direction)

    @cache
    def matrix(node: Node) -> Node:
        if node == direction:
            return _eye(width)
        moving = [k for k, arg in enumerate(node.args) if direction.label in arg.variables]
        if not moving:
            return zeros((_count(node), width) if node.shape else (width,))
        if isinstance(node, Add) and len(moving) > 1 and (factors := _split(node, direction)):
            rest, stand_in, shared = factors
            outer = matrix_of(rest, stand_in)
            return _compose(outer, matrix(shared)) if node.shape else matrix(shared).T @ outer
        if isinstance(node, Stack) and len(moving) == 1 and _is_slice(part := node.args[moving[0]], direction):
            run = node.pullback(moving[0], node).args[1]
            return Index(_eye(node.shape[0]), Range(1, Size(node.shape[0])), run) @ matrix(part)
        if isinstance(node, Stack):
            rows = [matrix(part) if part.shape else matrix(part).T for part in node.args]
            return Block(*rows, widths=(1,) * len(rows))
        return _total([_through(node, index, matrix) for index in moving])

    return matrix(expression)


def _is_slice(node: Node, direction: Symbol) -> bool:
    """Whether it is a run of the direction's entries, times scalars."""
    if isinstance(node, Neg | Mul) and not any(scale.shape for scale in node.args[:-1]):
        return _is_slice(node.args[-1], direction)
    return isinstance(node, Index) and node.rank == 1 and node.args[0] == direction


def _total(parts: list[Node]) -> Node:
    """Their sum, with the diagonal matrices made one."""
    diagonals = {k: entries for k, part in enumerate(parts) if (entries := _diagonal(part)) is not None}
    if len(diagonals) > 1:
        parts = [Diag(Add(*diagonals.values())), *(part for k, part in enumerate(parts) if k not in diagonals)]
    return Add(*parts) if len(parts) > 1 else parts[0]


def _diagonal(matrix: Node) -> Node | None:
    """v, if this is diag(v) times scalars."""
    if isinstance(matrix, Neg | Mul) and not any(scale.shape for scale in matrix.args[:-1]):
        entries = _diagonal(matrix.args[-1])
        return None if entries is None else matrix.rebuilt(*matrix.args[:-1], entries)
    return matrix.args[0] if isinstance(matrix, Diag) and matrix.rank == 2 else None


def _split(node: Node, direction: Symbol) -> tuple[Node, Symbol, Node] | None:
    """A sum as a function of one array that all its terms share: A X + B X is then (A + B) X."""
    terms = [set(walk(term)) for term in node.args if direction.label in term.variables]
    for shared in reversed(list(walk(node))):
        is_map = shared.shape and shared.args and not isinstance(shared, Mul | Div)  # scalings stay inside
        if is_map and direction.label in shared.variables and all(shared in term for term in terms):
            stand_in = Symbol(f"{direction.label}'", shared.shape, is_variable=True)
            rest = substitute(node, {shared: stand_in})
            if direction.label not in rest.variables:
                return rest, stand_in, shared
    return None


def _through(node: Node, index: int, matrix: Matrices) -> Node:
    """The share of one argument in the matrix of `node`."""
    arg = node.args[index]
    if isinstance(node, Diff) and isinstance(arg, Stack) and arg.args == (Number(0), *arg.args[1:2], Number(0)):
        middle = arg.args[1]  # this is the adjoint of diff, which reads better as one
        return -(Diff(_eye(node.shape[0])).T @ (matrix(middle) if middle.shape else matrix(middle).T))
    if isinstance(node, Diag) and node.rank == 1 and (found := _diagonal_of_products(arg, matrix)) is not None:
        return found
    inner = matrix(arg)
    if not node.shape:
        slope = node.pullback(index, Number(1))
        return inner.T @ _flat(slope) if arg.shape else slope * inner
    if not arg.shape:
        at_one = [Number(1) if k == index else _at_rest(node, other) for k, other in enumerate(node.args)]
        return Outer(_flat(node.rebuilt(*at_one)), inner)
    match node:
        case Add():
            return inner
        case Neg():
            return -inner
        case Mul() | Div():
            factor = node.args[1 - index] if isinstance(node, Mul) else Number(1) / node.args[1]
            return _compose(Diag(_flat(factor)), inner) if factor.shape else factor * inner
        case Index() | Diff() if arg.rank == 1:
            return Diff(inner) if isinstance(node, Diff) else _rows(inner, node.args[1])
        case Index() if all(isinstance(run, Range) for run in node.args[1:]):
            return _compose(_picker(node), inner)
        case Block() if arg.rank == 2:
            picker = _picker(node.pullback(index, node))
            return _compose(Kron(*(each if isinstance(each, Eye) else each.T for each in picker.args)), inner)
        case Vec() | Reshape() if _count(node) == _count(arg):
            return inner
        case Transpose():
            return inner if arg.rank == 1 else _rows(inner, Vec(_numbering(arg).T))
        case Kron():
            ones = [spread(Number(1), each.shape) for each in node.args]
            scale = Kron(*(ones[k] if k == index else node.args[k] for k in (0, 1)))
            copies = Kron(*(_numbering(arg) if k == index else ones[k] for k in (0, 1)))
            return _compose(Diag(_flat(scale)), _rows(inner, _flat(copies)))
    if isinstance(node, Rearrangement):
        return _rearranged(node, index, inner)
    return _compose(_own_matrix(node, index), inner)


def _diagonal_of_products(square: Node, matrix: Matrices) -> Node | None:
    """diag(A diag(v) B) is (A .* B') v. None unless every term has that form."""
    is_scaled = isinstance(square, Mul) and not square.args[0].shape and isinstance(matrix(square.args[0]), Zeros)
    if is_scaled or isinstance(square, Add | Neg):
        terms = square.args[is_scaled:]
        parts = [part for term in terms if (part := _diagonal_of_products(term, matrix)) is not None]
        return square.rebuilt(*square.args[:is_scaled], *parts) if len(parts) == len(terms) else None
    factors = _factors(square)
    moving = [k for k, factor in enumerate(factors) if not isinstance(matrix(factor), Zeros)]
    if len(moving) != 1 or moving[0] in (0, len(factors) - 1) or not isinstance(middle := factors[moving[0]], Diag):
        return None
    left, right = reduce(MatMul, factors[: moving[0]]), reduce(MatMul, factors[moving[0] + 1 :])
    return _compose(left * right.T, matrix(middle.args[0]))


def _factors(node: Node) -> list[Node]:
    return [factor for arg in node.args for factor in _factors(arg)] if isinstance(node, MatMul) else [node]


def _picker(block: Node) -> Node:
    """The matrix of taking a submatrix."""
    assert isinstance(block, Index)
    eyes = map(_eye, block.args[0].shape)
    return Kron(*[eye if block.is_whole(k) else _rows(eye, block.args[k + 1]) for k, eye in enumerate(eyes)][::-1])


def _own_matrix(node: Node, index: int) -> Node:
    """The matrix of an array operation in one of its array arguments."""
    arg, other = node.args[index], node.args[-1 - index]
    rows, cols = arg.shape[0], arg.shape[-1]
    match node:
        case MatMul() if index == 1:
            return other if arg.rank == 1 else Kron(_eye(cols), other)
        case MatMul():
            return Kron(other.T, _eye(rows))
        case Outer():
            length = Size(other.shape[0])
            column = Ones(length, 1) if isinstance(other, Ones) else Reshape(other, length, 1)
            return Kron(_eye(rows), column) if index else Kron(column, _eye(rows))
        case Sum():
            by_rows = node.options["axis"] == "rows"
            adder = Kron(Ones(1, Size(cols)), _eye(rows)) if by_rows else Kron(_eye(cols), Ones(1, Size(rows)))
            return adder / node.count_reduced if isinstance(node, Mean) else adder
        case Diff():
            return Kron(_eye(cols), Diff(_eye(rows)))
        case Cumsum():
            places = spread(_numbering(arg), (rows, rows), "rows")
            return Compare(places, places.T, test=">=")
        case Conv():  # padded copies, cut into columns one entry shorter, slide down a step each
            copies = Kron(Ones(Size(rows)), Stack(other, zeros(arg.shape)))
            return Reshape(Index(copies, Range(1, Size(node.shape[0] * rows))), Size(node.shape[0]), Size(rows))
    weight = Symbol("(weight)", node.shape, is_variable=True)
    return matrix_of(node.pullback(index, weight), weight).T


def _rearranged(node: Rearrangement, index: int, inner: Node) -> Node:
    """Rearrange the entries' numbers, and pick those rows; number 0 picks a row of zeros."""
    numbered = [_numbering(arg) if k == index else _at_rest(node, arg) for k, arg in enumerate(node.args)]
    places = _flat(node.rebuilt(*numbered))
    if isinstance(node, Index | Reshape | Vec) or (isinstance(node, Diag) and node.rank == 1):
        return _rows(inner, places)
    return _rows(Block(zeros((sympy.S.One, inner.shape[1])), inner, widths=(1, 1)), places + 1)


def _at_rest(node: Node, arg: Node) -> Node:
    """An argument as it is held while another moves: zero in a sum or a block, and itself in a product."""
    return zeros(arg.shape) if isinstance(node, Add | Block) else arg


def _compose(outer: Node, inner: Node) -> Node:
    """outer @ inner, with neighbouring diagonal matrices, and neighbouring Kronecker products, made one."""
    first, *rest = inner.args if isinstance(inner, MatMul) else (inner,)
    merged: Node | None = outer if isinstance(first, Eye) else None
    if isinstance(outer, Ones) and isinstance(first, Ones):
        merged = Size(outer.shape[1]) * Ones(Size(outer.shape[0]), Size(first.shape[1]))
    if isinstance(outer, Diag) and isinstance(first, Diag):
        merged = Diag(outer.args[0] * first.args[0])
    if isinstance(outer, Kron) and isinstance(first, Kron):
        pairs = list(zip(outer.args, first.args))
        if all(left.shape[1] == right.shape[0] for left, right in pairs):
            merged = Kron(*(_compose(left, right) for left, right in pairs))
    return outer @ inner if merged is None else merged @ rest[0] if rest else merged


def _count(node: Node) -> Dim:
    return sympy.expand(prod(node.shape)) if node.rank != 1 else node.shape[0]


def _eye(size: Dim) -> Node:
    return Eye(Size(size))


def _flat(node: Node) -> Node:
    return Vec(node) if node.rank == 2 else node


def _numbering(node: Node) -> Node:
    numbers = Range(1, Size(_count(node)))
    return Reshape(numbers, *map(Size, node.shape)) if node.rank == 2 else numbers


def _rows(matrix: Node, places: Node) -> Node:
    return Index(matrix, places, Range(1, Size(matrix.shape[1])))
