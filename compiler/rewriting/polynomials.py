"""Quadratics with cross terms, rewritten exactly as sums of squares; and sums that are convex only when merged."""

from __future__ import annotations

from collections import defaultdict
from fractions import Fraction

from karush.compiler.rewriting.forms import (
    Form,
    added,
    combined,
    from_form,
    is_affine,
    linear_form,
    polynomial_degree,
    scaled,
    weighted,
    weighted_terms,
)
from karush.compiler.rewriting.rules import Context, rule
from karush.compiler.rewriting.sums import entries_of
from karush.dsl.algebra import Add, Mul, Sum, spread
from karush.dsl.atoms import Power, Sqrt
from karush.dsl.atoms.settings import ONE
from karush.dsl.nodes import Node, Shape

# A symmetric matrix over the terms of affine expressions, by rows.
Gram = dict[Node, Form]
MOST_TERMS = 40


def _add_product(gram: Gram, factor: Fraction, left: Form, right: Form) -> None:
    for rows, columns in ((left, right), (right, left)):
        for term, coefficient in rows.items():
            gram[term] = combined([(1, gram.get(term, {})), (factor * coefficient / 2, columns)])


def completed_squares(node: Node) -> Node | None:
    """Lagrange's reduction, in exact arithmetic, with each affine term taken as a variable of its own."""
    gram: Gram = {}
    rest: Form = {}
    for term, coefficient in linear_form(node).items():
        sides = (term.args[0],) * 2 if isinstance(term, Power) else term.args
        if polynomial_degree(term) == 2 and isinstance(term, Mul | Power) and all(map(is_affine, sides)):
            _add_product(gram, coefficient, *map(linear_form, sides))
        else:
            rest[term] = coefficient
    if not 0 < len(gram) <= MOST_TERMS:
        return None
    linear = {term: k for term, k in rest.items() if term in gram or term == ONE}
    _add_product(gram, Fraction(1), linear, {ONE: Fraction(1)})
    terms = []
    while pivot := next((term for term, row in gram.items() if term.variables and term in row), None):
        row, size = gram[pivot], gram[pivot][pivot]
        terms.append(scaled(size, Power(from_form(combined([(1 / size, row)])), 2)))
        _add_product(gram, -1 / size, row, row)
    products = [(left, right, k) for left, row in gram.items() for right, k in row.items()]
    if any(left.variables and right.variables for left, right, _ in products):
        return None
    left_over = combined((k, linear_form(weighted(*sorted((a, b), key=_is_variable)))) for a, b, k in products)
    return added([*terms, from_form(combined([(1, left_over), (1, rest), (-1, linear)]))])


def _is_variable(node: Node) -> tuple[bool, bool]:
    return bool(node.variables), node != ONE


@rule("by completing the squares", Add, Mul)
def complete_squares(node: Node, context: Context) -> Node | None:
    return completed_squares(node)


@rule("by completing the squares", Sqrt)
def complete_squares_under_root(node: Node, context: Context) -> Node | None:
    squares = completed_squares(node.args[0])
    return squares and node.rebuilt(spread(squares, node.shape))


@rule("sums over the same entries, taken together", Add)
def merge_sums(node: Node, context: Context) -> Node | None:
    by_shape: dict[Shape, list[Node]] = defaultdict(list)
    others = []
    for weight, term in weighted_terms(node):
        entries, is_summed, axis = entries_of(term, context)
        if is_summed and axis is None and not weight.shape and not is_affine(term):
            by_shape[entries.shape].append(weighted(weight, entries))
        else:
            others.append(weighted(weight, term))
    if all(len(group) < 2 for group in by_shape.values()):
        return None
    return added([*(Sum(added(group)) for group in by_shape.values()), *others])
