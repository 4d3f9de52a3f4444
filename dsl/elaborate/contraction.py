"""Sums and products over indices, kept unevaluated until the cheapest matrix form is clear.

A product is summed one axis at a time, first over whichever leaves the fewest axes. So `sum_i sum_j a_i a_j X_i . X_j`
becomes two products with X, and no n x n matrix.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple, TypeAlias

from karush.dsl import atoms
from karush.dsl.algebra import Sum, Transpose
from karush.dsl.arrays import Diag
from karush.dsl.elaborate import matrices
from karush.dsl.elaborate.sizes import Site
from karush.dsl.elaborate.tables import Axis, Layout, Table, collapse, combine, common_layout, length, place
from karush.dsl.nodes import Node, Number


class Times(NamedTuple):
    factors: tuple[Formula, ...]
    summed: frozenset[Axis]
    axes: frozenset[Axis]


class Plus(NamedTuple):
    terms: tuple[Formula, ...]
    axes: frozenset[Axis]


class Minus(NamedTuple):
    operand: Formula
    axes: frozenset[Axis]


Formula: TypeAlias = Table | Times | Plus | Minus


def _axes(parts: Sequence[Formula]) -> frozenset[Axis]:
    return frozenset().union(*(part.axes for part in parts))


def plus(*terms: Formula) -> Formula:
    return Plus(terms, _axes(terms))


def minus(operand: Formula) -> Formula:
    return Minus(operand, operand.axes)


def times(*factors: Formula, summed: Sequence[Axis] | frozenset[Axis] = ()) -> Formula:
    """The product, summed over some axes. Nested products merge, and signs come out."""
    flat: list[Formula] = []
    over, negative = set(summed), False
    for factor in factors:
        while isinstance(factor, Minus):
            factor, negative = factor.operand, not negative
        if isinstance(factor, Times):
            flat += factor.factors
            over |= factor.summed
        else:
            flat.append(factor)
    result = Times(tuple(flat), frozenset(over), _axes(flat) - over)
    return minus(result) if negative else result


def renamed(formula: Formula, names: Mapping[Axis, Axis]) -> Formula:
    if formula.axes.isdisjoint(names):
        return formula
    match formula:
        case Table(node, layout):
            return Table(node, tuple(tuple(names.get(axis, axis) for axis in group) for group in layout))
        case Times(factors, summed):
            return times(*(renamed(factor, names) for factor in factors), summed=summed)
        case Plus(terms):
            return plus(*(renamed(term, names) for term in terms))
    return minus(renamed(formula.operand, names))


def degree(formula: Formula) -> int:
    """How many tables that hold a variable are multiplied together in it."""
    match formula:
        case Table(node):
            return not node.is_constant
        case Times(factors):
            return sum(map(degree, factors))
        case Plus(terms):
            return max(map(degree, terms))
    return degree(formula.operand)


def lower(at: Site, formula: Formula) -> Table:
    """The formula as one array."""
    match formula:
        case Table():
            return formula
        case Minus(operand):
            table = lower(at, operand)
            return Table(matrices.negate(at, table.node), table.layout)
        case Plus(terms):
            tables = [lower(at, term.operand if isinstance(term, Minus) else term) for term in terms]
            layout = common_layout(tables)
            nodes = [place(at, table, layout) for table in tables]
            signed = [matrices.negate(at, n) if isinstance(term, Minus) else n for term, n in zip(terms, nodes)]
            return Table(matrices.add(at, signed), layout)
    if (spread := _distributed(formula)) is not None:
        return lower(at, spread)
    return _contract(at, [lower(at, factor) for factor in formula.factors], set(formula.summed))


def _distributed(product: Times) -> Formula | None:
    """Multiply out one bracket, where summing its terms apart avoids a larger array or keeps a quadratic form whole."""
    brackets = [factor for factor in product.factors if isinstance(factor, Plus) and factor.axes & product.summed]
    if len(brackets) != 1:
        return None
    (bracket,) = brackets
    others = [factor for factor in product.factors if factor is not bracket]
    if any(map(degree, others)) and degree(bracket):
        return None
    too_wide = len(bracket.axes) > 2 and all(len(term.axes) <= 2 for term in bracket.terms)
    if not (too_wide or (degree(bracket) > 1 and not product.axes)):
        return None
    parts = (
        times(*(term if factor is bracket else factor for factor in product.factors), summed=product.summed)
        for term in bracket.terms
    )
    return plus(*parts)


def _contract(at: Site, tables: list[Table], summed: set[Axis]) -> Table:
    if absent := summed - _axes(tables):
        tables.insert(0, Table(matrices.count(at, length(absent))))
        summed -= absent
    derived: Table | None = None
    while summed:
        axis = min(summed, key=lambda k: (len(_axes([t for t in tables if k in t.axes])), -k.number))
        involved = [table for table in tables if axis in table.axes]
        tables = [table for table in tables if axis not in table.axes]
        private = summed - _axes(tables)
        if all(table.axes == involved[0].axes <= private for table in involved):
            result = _total(at, involved, involved[-1] is derived)
        else:
            result = _eliminate(at, involved, axis)
        summed -= _axes(involved) - result.axes
        tables.append(derived := result)
    return _multiply(at, tables)


def _multiply(at: Site, tables: Sequence[Table]) -> Table:
    """The entrywise product. Tables with the same axes are multiplied first, before any is repeated."""
    alike: dict[frozenset[Axis], list[Table]] = {}
    for table in tables:
        alike.setdefault(table.axes, []).append(table)

    def pair(left: Table, right: Table) -> Table:
        if len(left.layout) == len(right.layout) == 1 and left.axes.isdisjoint(right.axes):
            left, right = sorted((left, right), key=lambda table: table.layout)
            return Table(matrices.outer(at, left.node, right.node), left.layout + right.layout)
        return combine(at, [left, right], lambda a, b: matrices.times(at, a, b))

    scalars = alike.pop(frozenset(), [])
    arrays = [reduce(pair, (reduce(pair, same) for same in alike.values()))] if alike else []
    return reduce(pair, scalars + arrays)


def _total(at: Site, tables: list[Table], ends_in_product: bool) -> Table:
    """The sum of all entries of a product: an inner product where there are weights, or the form `x' (P x)`."""
    weights = [table for table in tables if table.node.is_constant]
    if len(tables) > 1 and (ends_in_product or len(weights) == len(tables)):
        sides = [tables[:-1], tables[-1:]]
    elif 0 < len(weights) < len(tables):
        sides = [weights, [table for table in tables if not table.node.is_constant]]
        sides = sides if tables[0] is weights[0] else sides[::-1]
    else:
        return Table(_sum_of(at, _multiply(at, tables).node))
    inner = combine(at, [_multiply(at, side) for side in sides], lambda a, b: matrices.dot(at, a, b))
    return Table(inner.node)


def _sum_of(at: Site, node: Node) -> Node:
    if type(node) is Sum:
        return at(Sum, node.args[0])
    if isinstance(node, atoms.Power):
        norm, exponent = node.args
        if isinstance(norm, atoms.Norm) and exponent == norm.args[1] == Number(2):
            return at(atoms.Power, at(atoms.Norm, *norm.args), exponent)
    return at(Sum, node)


def _eliminate(at: Site, tables: list[Table], axis: Axis) -> Table:
    """Sum a product over one axis: by a matrix product where there is one."""
    by_rest: dict[frozenset[Axis], list[Table]] = {}
    for table in tables:
        by_rest.setdefault(table.axes - {axis}, []).append(table)
    vectors = by_rest.pop(frozenset(), [])
    sides = [_multiply(at, same) for same in by_rest.values()]
    layouts: list[Layout] = [(tuple(sorted(rest)), (axis,)) for rest in by_rest]
    weight = _multiply(at, vectors).node if vectors else None
    if len(sides) == 1 and weight is not None:
        return Table(matrices.matmul(at, place(at, sides[0], layouts[0]), weight), layouts[0][:1])
    if len(sides) != 2 or sides[0].axes & sides[1].axes != {axis}:
        return collapse(at, _multiply(at, tables), [axis], Sum)

    def factors(first: int) -> tuple[Node, Node]:
        return place(at, sides[first], layouts[first]), place(at, sides[1 - first], layouts[1 - first][::-1])

    first = min((0, 1), key=lambda k: (sum(isinstance(node, Transpose) for node in factors(k)), layouts[k]))
    left, right = factors(first)
    right = right if weight is None else matrices.matmul(at, at(Diag, weight), right)
    return Table(matrices.matmul(at, left, right), (layouts[first][0], layouts[1 - first][0]))
