"""Inner products that are quadratic forms, and their relatives with an inverse in the middle.

Each side of an inner product is peeled into a chain of linear maps on a shared core. The maps between the two cores
then read as one matrix, from which matching ends (A' ... A) are moved back into the core.
"""

from __future__ import annotations

from functools import reduce
from typing import Literal, NamedTuple

from karush.compiler.rewriting.forms import (
    added,
    difference,
    linear_form,
    negated,
    polynomial_degree,
    scaled,
    weighted,
)
from karush.compiler.rewriting.rules import Context, Stage, rule
from karush.dsl import atoms
from karush.dsl.algebra import Div, Dot, MatMul, Mul, Neg, Outer, Sum, Transpose, spread
from karush.dsl.arrays import Diag, Eye, Trace
from karush.dsl.atoms import Power
from karush.dsl.atoms.base import total
from karush.dsl.atoms.settings import ONE
from karush.dsl.constants import Inv, MatrixRoot
from karush.dsl.nodes import Node, Size


def transposed(matrix: Node) -> Node:
    if isinstance(matrix, Transpose) and matrix.args[0].rank == 2:
        return matrix.args[0]
    if isinstance(matrix, MatMul):
        return MatMul(*map(transposed, matrix.args[::-1]))
    return Transpose(matrix)


def chain(matrix: Node) -> list[Node]:
    """The factors of a matrix product."""
    if isinstance(matrix, Transpose) and isinstance(matrix.args[0], MatMul | Transpose) and matrix.args[0].rank == 2:
        return chain(transposed(matrix.args[0]))
    return [factor for arg in matrix.args for factor in chain(arg)] if isinstance(matrix, MatMul) else [matrix]


class Map(NamedTuple):
    """Multiplication by `factor`: from the left, from the right, or entry by entry."""

    side: Literal["left", "right", "entries"]
    factor: Node

    def __call__(self, node: Node) -> Node:
        if self.side == "entries":
            return Mul(self.factor, node)
        return MatMul(self.factor, node) if self.side == "left" else MatMul(node, self.factor)

    @property
    def adjoint(self) -> Map:
        return self if self.side == "entries" else Map(self.side, transposed(self.factor))


def _maps(matrix: Node, side: Literal["left", "right"], rank: int) -> list[Map]:
    """Multiplication by a matrix as simpler maps, the last to act first."""
    factors = chain(matrix)
    if len(factors) > 1:
        return [m for factor in (factors if side == "left" else factors[::-1]) for m in _maps(factor, side, rank)]
    if isinstance(matrix, Eye):
        return []
    if isinstance(matrix, Mul):
        for factor, other in (matrix.args, matrix.args[::-1]):
            if not factor.shape:
                return [Map("entries", factor), *_maps(other, side, rank)]
            if isinstance(factor, Outer) and rank == 1 and other.shape:
                return [Map("entries", factor.args[0]), *_maps(other, side, rank), Map("entries", factor.args[1])]
    if isinstance(matrix, Diag) and rank == 1:
        return [Map("entries", matrix.args[0])]
    return [Map(side, matrix)]


def _peel(node: Node) -> tuple[list[Map], Node] | None:
    """The outermost maps by data, or by the inverse of a variable matrix, and what they act on."""
    if isinstance(node, Neg):
        return [Map("entries", negated(ONE))], node.args[0]
    if isinstance(node, Div) and node.args[1].is_constant and node.args[0].shape == node.shape:
        return [Map("entries", Div(ONE, node.args[1]))], node.args[0]
    if isinstance(node, Mul):
        for factor, inner in (node.args, node.args[::-1]):
            if factor.is_constant and inner.variables and inner.shape == node.shape:
                return [Map("entries", factor)], inner
    if isinstance(node, MatMul):
        left, right = node.args
        if all(factor.is_constant or isinstance(factor, Inv) for factor in chain(left)):
            return _maps(left, "left", node.rank), right
        if right.rank == 2 and right.is_constant:
            return _maps(right, "right", node.rank), left
    return None


def _layers(node: Node) -> list[tuple[list[Map], Node]]:
    """Each way to read the node as maps on a core, from the outside in."""
    layers: list[tuple[list[Map], Node]] = [([], node)]
    while found := _peel(layers[-1][1]):
        layers.append((layers[-1][0] + found[0], found[1]))
    return layers


class QuadraticForm(NamedTuple):
    """weight * core . middle(core), where no middle stands for the identity."""

    weight: Node
    core: Node
    middle: Map | None

    @property
    def node(self) -> Node:
        if self.middle is None:
            return weighted(self.weight, total(Power(self.core, 2)))
        if self.middle.side == "entries":
            return weighted(self.weight, Dot(self.middle.factor, Power(self.core, 2)))
        return weighted(self.weight, Dot(self.core, self.middle(self.core)))

    def squares(self, context: Context) -> Node | None:
        """An array, shaped like the core, whose entries are weighted squares that add up to the form."""
        if self.middle is None:
            return weighted(self.weight, Power(self.core, 2))
        side, factor = self.middle
        if side == "entries":
            return weighted(weighted(self.weight, factor), Power(self.core, 2))
        for weight, matrix in ((self.weight, factor), (negated(self.weight), negated(factor))):
            if matrix.is_constant and context.grant_psd(matrix):
                root = MatrixRoot(matrix)
                return weighted(weight, Power(Map(side, root if side == "left" else root.T)(self.core), 2))
        return None


def quadratic_form(left: Node, right: Node, across: str | None = None) -> QuadraticForm | None:
    """left . right as a form in one core. No map may act from the side named by `across`."""
    for outer, core in _layers(left):
        for inner, other in _layers(right):
            if core.shape == other.shape and not difference(core, other):
                maps = [m.adjoint for m in outer[::-1]] + inner
                return None if any(m.side == across for m in maps) else _form_of(core, maps)
    return None


def _form_of(core: Node, maps: list[Map]) -> QuadraticForm | None:
    weight = reduce(weighted, (m.factor for m in maps if not m.factor.shape), ONE)
    maps = [m for m in maps if m.factor.shape]
    if all(m.side != "entries" for m in maps):  # maps from the left and from the right commute
        sides = [[m for m in maps if m.side == side] for side in ("left", "right")]
    else:
        sides = [maps]
    maps = []
    for side in sides:
        while len(side) > 1 and side[0].adjoint == side[-1] and side[-1].factor.is_constant:
            core, side = side[-1](core), side[1:-1]
        maps += side
    kinds = {m.side for m in maps}
    if len(kinds) > 1 and core.rank == 1:
        maps, kinds = [m if m.side == "left" else Map("left", Diag(m.factor)) for m in maps], {"left"}
    if len(kinds) != 1:
        return None if kinds else QuadraticForm(weight, core, None)
    factors = [m.factor for m in (maps[::-1] if kinds == {"right"} else maps)]
    return QuadraticForm(weight, core, Map(maps[0].side, reduce(Mul if kinds == {"entries"} else MatMul, factors)))


def is_plain_form(node: Node) -> bool:
    """Whether it is a . (P a) or a . (a P), with P data."""
    if not isinstance(node, Dot) or not isinstance(node.args[1], MatMul):
        return False
    core, image = node.args
    return any(core == one and other.is_constant for one, other in (image.args, image.args[::-1]))


def _is_product(node: Node) -> bool:
    return all(arg.variables for arg in node.args)


def inner_product(node: Node) -> tuple[Node, Node] | None:
    """The two sides of anything that is an inner product of two variable arrays."""
    if isinstance(node, Sum) and type(node) is Sum and node.options["axis"] is None and isinstance(node.args[0], Mul):
        left, right = node.args[0].args
        return inner_product(Dot(left, right)) if left.shape == right.shape else None
    if isinstance(node, Trace):
        return _sides_of_trace(node.args[0])
    if not isinstance(node, Dot):
        return None
    if _is_product(node):
        return node.args[0], node.args[1]
    data, other = node.args if node.args[0].is_constant else node.args[::-1]
    if isinstance(other, Outer | MatMul | Mul) and _is_product(other) and other.args[0].shape:
        return (other.args[0], other.pullback(0, data)) if other.args[1].shape else None
    return None


def _sides_of_trace(matrix: Node) -> tuple[Node, Node] | None:
    factors = chain(matrix)
    places = [k for k, factor in enumerate(factors) if factor.variables]
    if len(places) == 1 and isinstance(outer := factors[places[0]], Outer) and _is_product(outer):
        others = factors[places[0] + 1 :] + factors[: places[0]]
        return outer.args[1], reduce(lambda image, factor: MatMul(factor, image), others[::-1], outer.args[0])
    if len(places) < 2:
        return None
    first, *others = factors[places[0] :] + factors[: places[0]]
    before, after = others[: places[-1] - places[0]], others[places[-1] - places[0] :]
    image = reduce(lambda image, factor: MatMul(factor, image), before[-2::-1], before[-1])
    return transposed(first), reduce(MatMul, after, image)


def form_in(node: Node) -> QuadraticForm | None:
    sides = inner_product(node)
    return quadratic_form(*sides) if sides else None


def form_by_axis(node: Node) -> QuadraticForm | None:
    """Where the node holds one quadratic form for each row (or column) of a matrix, the sum of those forms."""
    if type(node) is not Sum or node.options["axis"] is None or not isinstance(entries := node.args[0], Mul):
        return None
    if not _is_product(entries) or entries.args[0].shape != entries.args[1].shape:
        return None
    return quadratic_form(
        entries.args[0], entries.args[1], across="left" if node.options["axis"] == "rows" else "right"
    )


def squares_by_axis(node: Node, context: Context) -> Node | None:
    """Squares with the same sums along the node's axis."""
    form = form_by_axis(node)
    return form.squares(context) if form else None


@rule("a quadratic form", Dot, Sum, Trace, stage=Stage.ALWAYS)
def as_quadratic_form(node: Node, context: Context) -> Node | None:
    form = form_in(node)
    if form is None or (form.middle and form.middle.factor.variables):
        return None
    return form.node


@rule("a quadratic form in each row is a sum of squares", Sum)
def forms_by_axis(node: Node, context: Context) -> Node | None:
    squares = squares_by_axis(node, context)
    return squares and node.rebuilt(squares)


@rule("a quadratic form is a sum of squares", Dot)
def form_of_nonlinear_core(node: Node, context: Context) -> Node | None:
    form = form_in(node)
    squares = form.squares(context) if form and polynomial_degree(form.core) > 1 else None
    return squares and total(squares)


@rule("x' inv(P) x is convex in x and P together, where P is positive definite", Dot, Trace, Sum)
def matrix_fraction(node: Node, context: Context) -> Node | None:
    if isinstance(node, Trace):
        factors = chain(node.args[0])
        places = [k for k, factor in enumerate(factors) if isinstance(factor, Inv) and factor.variables]
        if len(places) != 1:
            return None
        inverse, *others = factors[places[0] :] + factors[: places[0]]
        root = _gram_root(others, inverse, context)
        return root and atoms.MatrixFrac(root, inverse.args[0])
    form = quadratic_form(*node.args) if isinstance(node, Dot) else form_in(node)
    if form and form.middle and form.middle.side == "left" and isinstance(form.middle.factor, Inv):
        return weighted(form.weight, atoms.MatrixFrac(form.core, form.middle.factor.args[0]))
    return None


@rule("x' inv(P) x is convex in x and P together, where P is positive definite", Dot, Sum, Diag)
def fractions_by_row(node: Node, context: Context) -> Node | None:
    if isinstance(node, Diag):
        first, *rest = chain(node.args[0])
        is_form = len(rest) == 2 and isinstance(rest[0], Inv) and rest[1] == transposed(first)
        return atoms.RowFractions(first, rest[0].args[0]) if is_form else None
    product = node.args[0] if type(node) is Sum else node
    axis = node.options.get("axis")
    for core, image in (product.args, product.args[::-1]) if isinstance(product, Dot | Mul) else ():
        if not isinstance(image, MatMul) or core.rank != 2 or core not in image.args:
            continue
        by_rows = image.args[0] == core
        inverse = image.args[by_rows]
        inverse = inverse.args[0] if isinstance(inverse, Transpose) else inverse
        if isinstance(inverse, Inv) and axis in (None, "rows" if by_rows else "cols"):
            if axis is None:
                return atoms.MatrixFrac(transposed(core) if by_rows else core, inverse.args[0])
            return atoms.RowFractions(core if by_rows else transposed(core), inverse.args[0])
    return None


@rule("the largest eigenvalue of inv(P) is 1 / lambda_min(P)", atoms.LambdaMax)
def top_eigenvalue_of_inverse(node: Node, context: Context) -> Node | None:
    (inverse,) = node.args
    # Through the logarithm, whose domain keeps P positive definite.
    return atoms.Exp(-atoms.Log(atoms.LambdaMin(inverse.args[0]))) if isinstance(inverse, Inv) else None


def _gram_root(factors: list[Node], square: Node, context: Context) -> Node | None:
    """B such that B B' is the product of the factors, or has the same symmetric part."""
    if not factors:
        return Eye(Size(square.shape[0]))
    half = len(factors) // 2
    if factors[half:] == [transposed(factor) for factor in factors[:half][::-1]]:
        return reduce(MatMul, factors[:half])
    matrix = reduce(MatMul, factors)
    return MatrixRoot(matrix).T if matrix.is_constant and context.grant_psd(matrix) else None


@rule("the largest eigenvalue of X' X is the square of the spectral norm", atoms.LambdaMax)
def top_eigenvalue_of_gram(node: Node, context: Context) -> Node | None:
    factors = chain(node.args[0])
    root = _gram_root(factors, node.args[0], context) if len(factors) % 2 == 0 else None
    return root and Power(atoms.SpectralNorm(root), 2)


@rule("multiplied out", Dot)
def distribute_inner_product(node: Node, context: Context) -> Node | None:
    if not _is_product(node):
        return None
    for side in (1, 0):
        maps, core = _layers(node.args[side])[-1]
        if len(form := linear_form(core)) > 1:
            pieces = {reduce(lambda x, m: m(x), maps[::-1], spread(term, core.shape)): k for term, k in form.items()}
            other = node.args[1 - side]
            return added(scaled(k, Dot(other, piece)) for piece, k in pieces.items())
    return None


@rule("an inner product is a sum of products", Dot)
def entry_by_entry(node: Node, context: Context) -> Node | None:
    return total(Mul(*node.args))
