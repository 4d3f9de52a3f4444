"""Arithmetic on values that may depend on indices. Where none does, it is that of matrix notation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple, TypeAlias

from karush.dsl import atoms
from karush.dsl.algebra import Neg, Sum, quoted
from karush.dsl.elaborate import contraction, matrices
from karush.dsl.elaborate.contraction import Formula, Minus, Plus, Times, lower, renamed
from karush.dsl.elaborate.sizes import Site
from karush.dsl.elaborate.tables import Axis, Table, collapse, combine, fill
from karush.dsl.nodes import Dim, Node, Number, Shape, describe_shape
from karush.errors import ShapeError

# A value's own axes come after those of all indices.
_FIRST_OWN = 1e15


class Field(NamedTuple):
    """A scalar, vector or matrix of this `shape` for each value of the indices in the formula."""

    formula: Formula
    shape: Shape
    text: str
    is_row: bool = False

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def own(self) -> tuple[Axis, ...]:
        return own_axes(self.shape)

    @property
    def indices(self) -> frozenset[Axis]:
        return self.formula.axes.difference(self.own)


Value: TypeAlias = Node | Field


def own_axes(shape: Shape) -> tuple[Axis, ...]:
    return tuple(Axis(_FIRST_OWN + place, dim) for place, dim in enumerate(shape))


def new_axis(at: Site, dim: Dim) -> Axis:
    at.sizes.progress += 1
    return Axis(at.sizes.progress, dim)


def as_field(value: Value) -> Field:
    if isinstance(value, Field):
        return value
    node = matrices.upright(value)
    layout = tuple((axis,) for axis in own_axes(node.shape))
    return Field(Table(node, layout), node.shape, value.span.text if value.span else "", node is not value)


def made(at: Site, formula: Formula, shape: Shape = (), is_row: bool = False) -> Value:
    """A field, or a plain node once no index is left."""
    field = Field(formula, shape, at.span.text, is_row)
    if field.indices:
        return field
    node = fill(at, lower(at, formula), tuple((axis,) for axis in field.own))
    return matrices.transpose(at, node) if is_row else node


def settled(at: Site, value: Value) -> Value:
    """The value as one array, so that it can be used many times."""
    return value._replace(formula=lower(at, value.formula)) if isinstance(value, Field) else value


def nodes_of(values: Sequence[Value]) -> list[Node] | None:
    """The values, if none depends on an index."""
    nodes = [value for value in values if not isinstance(value, Field)]
    return nodes if len(nodes) == len(values) else None


def is_constant(value: Value) -> bool:
    return not contraction.degree(value.formula) if isinstance(value, Field) else value.is_constant


def quote(value: Value) -> str:
    return f"`{value.text}`" if isinstance(value, Field) else quoted(value)


def _misfit(at: Site, left: Field, right: Field) -> ShapeError:
    described = (f"`{side.text}` is {describe_shape(side.shape)}" for side in (left, right))
    return ShapeError(f"The sizes do not fit: {' and '.join(described)}.", at.span, "Only scalars broadcast.")


def aligned(at: Site, values: Sequence[Value]) -> tuple[list[Formula], Shape, bool]:
    """The formulas of values that must share one shape, that shape, and whether they are rows."""
    fields = list(map(as_field, values))
    arrays = [field for field in fields if field.shape]
    for other in arrays[1:]:
        if other.rank != arrays[0].rank or not all(map(at.sizes.equate, arrays[0].shape, other.shape)):
            raise _misfit(at, arrays[0], other)
    shape = arrays[0].shape if arrays else ()
    return [field.formula for field in fields], shape, bool(arrays) and all(field.is_row for field in arrays)


def entrywise(at: Site, operation: Callable[..., Node], values: Sequence[Value], **options: Any) -> Value:
    if (nodes := nodes_of(values)) is not None:
        return matrices.entrywise(at, operation, nodes, **options)
    formulas, shape, is_row = aligned(at, values)
    tables = [lower(at, formula) for formula in formulas]
    return made(at, combine(at, tables, lambda *nodes: at(operation, *nodes, **options)), shape, is_row)


def add(at: Site, terms: Sequence[Value]) -> Value:
    if nodes := nodes_of(terms):
        return matrices.add(at, nodes)
    negated = [isinstance(term, Neg) for term in terms]
    formulas, shape, is_row = aligned(at, [term.args[0] if isinstance(term, Neg) else term for term in terms])
    signed = (contraction.minus(formula) if flag else formula for formula, flag in zip(formulas, negated))
    return made(at, contraction.plus(*signed), shape, is_row)


def negate(at: Site, value: Value) -> Value:
    if isinstance(value, Field):
        return made(at, contraction.minus(value.formula), value.shape, value.is_row)
    return matrices.negate(at, value)


def times(at: Site, left: Value, right: Value) -> Value:
    if nodes := nodes_of([left, right]):
        return matrices.times(at, *nodes)
    formulas, shape, is_row = aligned(at, [left, right])
    return made(at, contraction.times(*formulas), shape, is_row)


def divide(at: Site, top: Value, bottom: Value) -> Value:
    if nodes := nodes_of([top, bottom]):
        return matrices.divide(at, *nodes)
    formulas, shape, is_row = aligned(at, [top, bottom])
    if isinstance(formulas[0], Times) and len(formulas[0].axes) > 1 and is_constant(bottom):
        return times(at, top, divide(at, Number(1, at.span), bottom))  # the product stays open to factoring
    tables = [lower(at, formula) for formula in formulas]
    return made(at, combine(at, tables, lambda a, b: matrices.divide(at, a, b)), shape, is_row)


def transpose(at: Site, value: Value) -> Value:
    if not isinstance(value, Field):
        return matrices.transpose(at, value)
    if value.rank < 2:
        return made(at, value.formula, value.shape, bool(value.rank) and not value.is_row)
    swapped = dict(zip(value.own, own_axes(value.shape[::-1])[::-1]))
    return made(at, renamed(value.formula, swapped), value.shape[::-1])


def dot(at: Site, left: Value, right: Value) -> Value:
    if nodes := nodes_of([left, right]):
        return matrices.dot(at, *nodes)
    sides = as_field(left), as_field(right)
    if sides[0].rank != sides[1].rank:
        raise _misfit(at, *sides)
    formulas, shape, _ = aligned(at, sides)
    inner = {axis: new_axis(at, axis.length) for axis in own_axes(shape)}
    return made(at, contraction.times(*(renamed(f, inner) for f in formulas), summed=list(inner.values())))


def product(at: Site, factors: Sequence[Value]) -> Value:
    if nodes := nodes_of(factors):
        return matrices.product(at, nodes)
    for place, factor in enumerate(factors[:-1]):
        if place and matrices.is_ones(factor):
            return product(at, [*factors[:place], _pair(at, factor, factors[place + 1]), *factors[place + 2 :]])
    return reduce(lambda left, right: _pair(at, left, right), factors)


def _pair(at: Site, first: Value, second: Value) -> Value:
    if nodes := nodes_of([first, second]):
        return matrices.product(at, nodes)
    left, right = as_field(first), as_field(second)
    if matrices.is_ones(first) and right.rank == 1:
        return total(at, right, right.own)
    if matrices.is_ones(first) or matrices.is_ones(second):
        raise matrices.lone_ones(at)
    if not (left.rank and right.rank):
        return times(at, left, right)
    if left.rank == 1 and not left.is_row:
        if not right.is_row:
            raise matrices.two_vectors(at, left.text, right.text)
        shape = left.shape + right.shape
        column = renamed(right.formula, {right.own[0]: own_axes(shape)[1]})
        return made(at, contraction.times(left.formula, column), shape)
    if right.is_row or not at.sizes.equate(left.shape[-1], right.shape[0]):
        raise _misfit(at, left, right)
    inner, shape = new_axis(at, right.shape[0]), left.shape[:-1] + right.shape[1:]
    moved = dict(zip(right.own, (inner, *own_axes(shape)[-1:])))
    formula = contraction.times(
        renamed(left.formula, {left.own[-1]: inner}), renamed(right.formula, moved), summed=[inner]
    )
    return made(at, formula, shape, left.is_row and right.rank == 2)


def total(at: Site, value: Value, axes: Sequence[Axis]) -> Value:
    """The sum over some indices, or over all of the value's own axes."""
    field = as_field(value)
    if field.rank and axes == field.own:
        inner = {axis: new_axis(at, axis.length) for axis in axes}
        return made(at, contraction.times(renamed(field.formula, inner), summed=list(inner.values())))
    return made(at, contraction.times(field.formula, summed=axes), field.shape, field.is_row)


def reduction(at: Site, field: Field, operation: Callable[..., Node], *settings: Node) -> Value:
    """A norm, maximum or the like of all the value's own entries."""
    if operation is Sum:
        return total(at, field, field.own)
    return made(at, collapse(at, lower(at, field.formula), field.own, operation, *settings))


def squared_distance(at: Site, field: Field) -> Value | None:
    """`||X_i - M_j||^2` multiplied out, which needs no array over i, j and the entries. One side must be data."""
    formula = field.formula
    if not (isinstance(formula, Plus) and len(formula.terms) == 2 and field.rank == 1 and len(formula.axes) == 3):
        return None
    if any(len(term.axes) != 2 or field.own[0] not in term.axes for term in formula.terms):
        return None
    if all(map(contraction.degree, formula.terms)):
        return None
    two = Number(2, at.span)
    tables = [lower(at, term.operand if isinstance(term, Minus) else term) for term in formula.terms]
    sides = [field._replace(formula=table) for table in tables]
    squares = [entrywise(at, atoms.Power, [reduction(at, side, atoms.Norm, two), two]) for side in sides]
    cross = times(at, two, dot(at, *sides))
    opposed = sum(isinstance(term, Minus) for term in formula.terms) == 1
    return add(at, [squares[0], negate(at, cross) if opposed else cross, squares[1]])
