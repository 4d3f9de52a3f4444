"""Conjugates of quadratics that are not plain sums of squares. None of them needs a matrix to be invertible."""

from __future__ import annotations

from collections.abc import Iterator

from karush.compiler.calculus import gradient, hessian
from karush.compiler.duality.backward import Weighted, is_linear_step
from karush.compiler.duality.context import SLOPE_LETTERS, Context
from karush.compiler.duality.draft import Draft
from karush.compiler.duality.equations import at_zero
from karush.compiler.rewriting.forms import is_affine
from karush.compiler.rewriting.quadratic_forms import is_plain_form
from karush.dsl.algebra import Bilinear, Dot, Linear, quoted, spread
from karush.dsl.arrays import Block, Stack, Vec
from karush.dsl.atoms import Norm, Power
from karush.dsl.atoms.quadratic import ConvexQuadratic
from karush.dsl.atoms.settings import ZERO
from karush.dsl.constants import Inv, MatrixRoot
from karush.dsl.nodes import Node, Symbol, substitute
from karush.dsl.problem import Constraint
from karush.dsl.properties import Sign
from karush.errors import KarushError

POINT_LETTERS = "zqhruv"


def is_quadratic(node: Node) -> bool:
    return isinstance(node, ConvexQuadratic | Bilinear)


def conjugate_quadratic(draft: Draft, node: Node, weight: Node) -> Iterator[Weighted]:
    quadratic = node.spelling if isinstance(node, ConvexQuadratic) else node
    if is_plain_form(quadratic):
        yield from _conjugate_form(draft, quadratic, weight)
    elif weight.is_constant:
        yield from _by_tangent(draft, quadratic, weight)
    else:
        yield from _as_squares(draft.context, quadratic, weight)


def _conjugate_form(draft: Draft, form: Node, weight: Node) -> Iterator[Weighted]:
    """a . (P a), or a . (a P) for one form in each row."""
    context, (point, image) = draft.context, form.args
    from_left = image.args[1] == point
    matrix = image.args[not from_left]

    def times(factor: Node, operand: Node) -> Node:
        return factor @ operand if from_left else operand @ factor.T

    side = -1 if weight.variables and Sign.NONPOSITIVE in context.sign(weight) else 1
    matrix, weight = context.simplify(matrix * side), context.simplify.bare(weight * side)
    if Sign.NONNEGATIVE not in context.sign(weight) and weight.variables:
        draft.require(Constraint(weight, ">=", ZERO))
    declared = context.simplify.declared.get(matrix)
    if declared and declared.structure == "pd" and (weight.variables or Sign.POSITIVE in context.sign(weight)):
        slope = context.fresh(point.shape, SLOPE_LETTERS)
        draft.inner.append(slope)
        draft.value -= Dot(slope, times(Inv(matrix), slope)) / (4 * weight)
        if weight.is_constant:
            draft.recover(point, times(Inv(matrix), slope) / (2 * weight))
        yield point, slope
        return
    touch = context.fresh(point.shape, POINT_LETTERS)
    draft.inner.append(touch)
    draft.points.append(touch)
    # A multiplier goes inside the new variable, which keeps the slope linear.
    height, tangent = Dot(touch, times(matrix, touch)), times(matrix, touch) + times(matrix.T, touch)
    draft.value -= height / weight if weight.variables else weight * height
    yield point, tangent if weight.variables else weight * tangent


def _own_variables(context: Context, node: Node) -> list[Symbol]:
    return [x for x in context.variables if x.label in node.variables]


def _by_tangent(draft: Draft, quadratic: Node, weight: Node) -> Iterator[Weighted]:
    """A convex quadratic is the greatest of its tangents, and the one at z has the offset q(0) - q_2(z)."""
    context, variables = draft.context, _own_variables(draft.context, quadratic)
    copies: dict[Node, Node] = {}
    for x in variables:
        copies[x] = touch = context.fresh(x.shape, POINT_LETTERS, context.simplify.is_declared_symmetric(x))
        draft.inner.append(touch)
        draft.points.append(touch)
    weight = spread(weight, quadratic.shape)
    curved = substitute(_curved_part(context, quadratic, variables), copies)
    draft.value += Dot(weight, at_zero(quadratic, *variables)) - Dot(weight, curved)
    for x in variables:
        yield x, substitute(gradient(Dot(weight, quadratic), x), copies)


def _curved_part(context: Context, node: Node, variables: list[Symbol]) -> Node:
    """The terms of degree two."""

    def linear_parts(factor: Node) -> Node:
        if factor.is_constant:
            return factor
        if is_affine(factor):
            return context.simplify.shortest(factor - at_zero(factor, *variables))
        return factor.rebuilt(*map(linear_parts, factor.args))

    if is_affine(node):
        return spread(ZERO, node.shape)
    if not is_linear_step(node):
        return linear_parts(node)
    summed = len(node.operands) if isinstance(node, Linear) else 0
    parts = (_curved_part(context, a, variables) if a.variables or k < summed else a for k, a in enumerate(node.args))
    return node.rebuilt(*parts)


def _as_squares(context: Context, quadratic: Node, weight: Node) -> Iterator[Weighted]:
    """Under a multiplier, q is q(0) + q'(0) x + 1/2 ||sqrtm(H) x||^2, and a square has a perspective."""
    if quadratic.shape:
        raise KarushError(
            f"There is no dual for several quadratics such as {quoted(quadratic)} under one constraint.",
            quadratic.span,
            "Write each as a sum of squares, such as ||R x||^2.",
        )
    variables, side = _own_variables(context, quadratic), -1 if Sign.NONPOSITIVE in context.sign(weight) else 1
    blocks = [_hessian_block(context, quadratic * side, x, y) for x in variables for y in variables]
    entries = [Vec(x) if x.rank == 2 else x for x in variables]
    matrix = Block(*blocks, widths=(len(variables),) * len(variables)) if variables[1:] else blocks[0]
    point = Stack(*entries) if variables[1:] else entries[0]
    squares = Power(Norm(MatrixRoot(matrix) @ point, 2), 2) if point.shape else matrix * Power(point, 2)
    yield squares, weight * side / 2
    yield at_zero(quadratic, *variables), weight
    for x in variables:
        yield x, weight * at_zero(gradient(quadratic, x), *variables)


def _hessian_block(context: Context, quadratic: Node, row: Symbol, column: Symbol) -> Node:
    block = hessian(quadratic, row, column, context.written)
    return block.T if column.shape and not row.shape else block
