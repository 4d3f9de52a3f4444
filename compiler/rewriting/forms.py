"""Normal forms, so that a rule sees `2 (x + 1)` and `2 + x + x` alike: degrees, and sums with numeric coefficients.

A form forgets broadcasting. Where the shape matters, `spread` puts it back.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import wraps
from math import inf, isfinite
from typing import Any, TypeAlias, TypeVar, cast

from karush.dsl.algebra import Add, Bilinear, Div, Linear, Mul, Neg
from karush.dsl.arrays import Ones, Zeros
from karush.dsl.atoms import Power
from karush.dsl.atoms.settings import ONE, ZERO, literal
from karush.dsl.nodes import Node, Number, Size, Symbol, walk

# Terms and their coefficients. The number in a sum is the coefficient of ONE.
Form: TypeAlias = dict[Node, Fraction]
Result = TypeVar("Result")


def remembered(function: Callable[[Node], Result]) -> Callable[[Node], Result]:
    """Keep the result on the node: a shared cache would mix up equal nodes from different texts."""

    @wraps(function)
    def recall(node: Node) -> Result:
        notes = cast(dict[str, Any], vars(node))
        if function.__name__ not in notes:
            notes[function.__name__] = function(node)
        return notes[function.__name__]

    return recall


@remembered
def polynomial_degree(node: Node) -> float:
    """The degree in the variables as written, and inf for anything but affine maps, products and squares."""
    if node.is_constant:
        return 0
    if isinstance(node, Symbol):
        return 1
    if isinstance(node, Linear):
        return max(map(polynomial_degree, node.args))
    if isinstance(node, Bilinear):
        return sum(map(polynomial_degree, node.args))
    if isinstance(node, Div) and node.args[1].is_constant:
        return polynomial_degree(node.args[0])
    if isinstance(node, Power) and literal(node.args[1]) == 2:
        return 2 * polynomial_degree(node.args[0])
    return inf


def is_affine(node: Node) -> bool:
    return polynomial_degree(node) <= 1


def parameters_in(node: Node) -> list[Symbol]:
    return [part for part in walk(node) if isinstance(part, Symbol) and part.is_constant]


def variables_in(node: Node) -> list[Symbol]:
    return [part for part in walk(node) if isinstance(part, Symbol) and part.variables]


def size_names(node: Node) -> set[str]:
    dims = (dim for part in walk(node) for dim in ((part.dim,) if isinstance(part, Size) else part.shape))
    return {size.name for dim in dims for size in dim.free_symbols}


def exact(node: Node) -> Fraction | None:
    """The value of arithmetic on finite numbers, with each decimal taken as it was written."""
    form = linear_form(node) if node.is_constant and not node.shape else {node: Fraction(1)}
    return form.get(ONE, Fraction(0)) if form.keys() <= {ONE} else None


def combined(parts: Iterable[tuple[Fraction | int, Form]]) -> Form:
    total: Form = {}
    for factor, form in parts:
        for term, coefficient in form.items():
            total[term] = total.get(term, 0) + factor * coefficient
    return {term: coefficient for term, coefficient in total.items() if coefficient}


@remembered
def linear_form(node: Node) -> Form:
    match node:
        case Number() if isinstance(node.value, Fraction) or isfinite(node.value):
            return (
                {ONE: Fraction(str(node.value)) if isinstance(node.value, float) else node.value} if node.value else {}
            )
        case Size() if node.dim.is_Integer:
            return linear_form(Number(int(node.dim)))
        case Ones():
            return {ONE: Fraction(1)}
        case Zeros():
            return {}
        case Add() | Neg():
            return combined((-1 if isinstance(node, Neg) else 1, linear_form(arg)) for arg in node.args)
        case Mul():
            for factor, other in (node.args, node.args[::-1]):
                if factor.is_constant and (form := linear_form(factor)).keys() == {ONE}:
                    return combined([(form[ONE], linear_form(other))])
        case Div() if divisor := exact(node.args[1]):
            return combined([(1 / divisor, linear_form(node.args[0]))])
    return {node: Fraction(1)}


def difference(left: Node, right: Node) -> Form:
    return combined([(1, linear_form(left)), (-1, linear_form(right))])


def varying(form: Form) -> Form:
    return {term: coefficient for term, coefficient in form.items() if term.variables}


def fixed(form: Form) -> Form:
    return {term: coefficient for term, coefficient in form.items() if term.is_constant}


def ratio(form: Form, other: Form) -> Fraction | None:
    """The k with form = k other."""
    if form.keys() != other.keys():
        return None
    ratios = {form[term] / other[term] for term in form}
    return ratios.pop() if len(ratios) == 1 else None


def scaled(factor: Fraction | int, node: Node) -> Node:
    if factor < 0:
        return negated(scaled(-factor, node))
    return node if factor == 1 or node == ZERO else Number(factor) if node == ONE else Mul(Number(factor), node)


def negated(node: Node) -> Node:
    return node.args[0] if isinstance(node, Neg) else node if node == ZERO else Neg(node)


def weighted(weight: Node, node: Node) -> Node:
    if value := exact(weight):
        return scaled(value, node)
    if isinstance(weight, Neg):
        return negated(weighted(weight.args[0], node))
    return weight if node == ONE else Mul(weight, node)


def added(terms: Iterable[Node]) -> Node:
    kept = [term for term in terms if term != ZERO]
    return Add(*kept) if len(kept) > 1 else kept[0] if kept else ZERO


def from_form(form: Form) -> Node:
    return added(scaled(coefficient, term) for term, coefficient in form.items())


def is_scaling(node: Node) -> bool:
    """Whether it is a sum, a negation, or an entrywise product with data."""
    if isinstance(node, Mul):
        return any(arg.is_constant for arg in node.args)
    return isinstance(node, Add | Neg) or (isinstance(node, Div) and node.args[1].is_constant)


def weighted_terms(node: Node, weight: Node = ONE) -> list[tuple[Node, Node]]:
    """(weight, term) pairs that add up to the node. Unlike in a form, a weight may be data."""
    if node.is_constant or not is_scaling(node):
        return [(weight, node)]
    if isinstance(node, Add):
        return [pair for arg in node.args for pair in weighted_terms(arg, weight)]
    if isinstance(node, Neg):
        return weighted_terms(node.args[0], negated(weight))
    if isinstance(node, Div):
        return weighted_terms(node.args[0], Div(weight, node.args[1]))
    factor, term = node.args if node.args[0].is_constant else node.args[::-1]
    return weighted_terms(term, weighted(weight, factor))
