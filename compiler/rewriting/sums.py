"""A function of a sum as a reduction: logarithms of sums become log-sum-exp, and roots of sums become norms."""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

from karush.compiler.rewriting.forms import (
    added,
    exact,
    is_affine,
    linear_form,
    polynomial_degree,
    weighted,
    weighted_terms,
)
from karush.compiler.rewriting.monomials import as_power, monomial, product
from karush.compiler.rewriting.quadratic_forms import form_in, squares_by_axis
from karush.compiler.rewriting.rules import Context, rule
from karush.compiler.rewriting.spellings import power_of_norm
from karush.dsl.algebra import Div, Dot, MatMul, Mean, Mul, Sum, Transpose, spread
from karush.dsl.arrays import Block, Reshape, Stack, Vec
from karush.dsl.atoms import Abs, AbsPower, Norm, Power, Sqrt
from karush.dsl.atoms.hypot import Hypot
from karush.dsl.atoms.power import raised
from karush.dsl.atoms.power_sum import PowerSum
from karush.dsl.nodes import Node, Number, Shape, Size
from karush.dsl.properties import Sign

Reducer = Callable[[Node, str | None], Node]


class Summand(NamedTuple):
    """An array that enters a sum entry by entry, or else summed along `axis` (None for all of it)."""

    entries: Node
    is_summed: bool = False
    axis: str | None = None


def entries_of(term: Node, context: Context) -> Summand:
    """The entries that a term adds up, where it is a sum of any kind."""
    if term.is_constant:
        return Summand(term)
    if isinstance(term, Power) and (powers := power_of_norm(term, context)):
        return entries_of(powers, context)
    if isinstance(term, Sum):
        entries = Div(term.args[0], term.count_reduced) if isinstance(term, Mean) else term.args[0]
        return Summand(entries, True, term.options["axis"])
    return Summand(Mul(*term.args), True) if isinstance(term, Dot) else Summand(term)


def opened(term: Node, context: Context) -> Summand:
    """As `entries_of`, but a quadratic form comes as squares."""
    if (form := form_in(term)) and (squares := form.squares(context)):
        return Summand(squares, True)
    if squares := squares_by_axis(term, context):
        return Summand(squares, True, term.options["axis"])
    return entries_of(term, context)


def summands(node: Node, context: Context) -> list[Summand]:
    """The terms of a sum; those that hold no variable come last, as one."""
    found, constants = [], []
    for weight, term in weighted_terms(node):
        entries, is_summed, axis = opened(term, context)
        if term.is_constant:
            constants.append(weighted(weight, term))
        elif not is_summed or (axis is None and weight.shape):
            found.append(Summand(weighted(weight, term)))
        else:
            weights = spread(weight, entries.shape, axis) if weight.shape else weight
            found.append(Summand(weighted(weights, entries), True, axis))
    constant = added(constants)
    return [*found, Summand(constant)] if linear_form(constant) else found


def reduced(parts: list[Summand], shape: Shape, reducer: Reducer) -> Node:
    """Put the parts side by side, and reduce them to one result for each entry of `shape`."""
    if len(parts) == 1:
        return reducer(parts[0].entries, parts[0].axis)
    if not shape:
        return reducer(Stack(*(Vec(part.entries) if part.entries.rank == 2 else part.entries for part in parts)), None)
    columns: list[Node] = []
    for entries, is_summed, axis in parts:
        if axis is not None:
            columns.append(entries if axis == "rows" else Transpose(entries))
        else:
            column = spread(reducer(entries, None) if is_summed else entries, shape)
            columns.append(column if len(shape) == 1 else Vec(column))
    results = reducer(Block(*columns, widths=(len(columns),)), "rows")
    return results if len(shape) == 1 else Reshape(results, *map(Size, shape))


def _root(term: Node, power: Fraction, context: Context) -> Node | None:
    """An array a with |a|^power = term."""
    whole = monomial(term, context)
    if whole.coefficient < 0 or not context.grant(Sign.NONNEGATIVE if power > 0 else Sign.POSITIVE, whole.weight):
        return None
    factors = {}
    for base, own in whole.varying.items():
        if own == power >= 1 and (isinstance(base, Abs) or own % 2 == 0):
            base = base.args[0] if isinstance(base, Abs) else base
        elif own % 2 == 0 and Sign.NONNEGATIVE not in context.sign(base):
            base = Abs(base)
        elif not context.grant(Sign.NONNEGATIVE, base):
            return None
        factors[base] = own / power
    return spread(weighted(raised(whole.weight, Number(1 / power)), product(factors)), term.shape)


def roots(node: Node, power: Fraction, context: Context) -> list[Summand] | None:
    """Parts whose absolute values, raised to the power, add up to the node."""
    parts = []
    for part in summands(node, context):
        root = _root(part.entries, power, context)
        if root is None:
            return None
        parts.append(part._replace(entries=root))
    return parts


@rule("a root of a sum of powers is a norm", Sqrt, Power)
def root_of_sum(node: Node, context: Context) -> Node | None:
    found = as_power(node)
    if found is None or not 0 < found[1] < 1 or is_affine(found[0]):
        return None
    inner, power = found[0], 1 / found[1]
    if power < 2 and polynomial_degree(inner) == 2:
        context.settle(inner)
        return Power(Sqrt(inner), Number(2 / power))
    parts = roots(inner, power, context)
    if not parts or (len(parts) == 1 and not parts[0].is_summed):
        return None
    context.settle(inner)
    if power == 2 and len(parts) == 2 and parts[1].entries.is_constant and not parts[0].is_summed:
        return Hypot(parts[0].entries, parts[1].entries)
    return reduced(parts, inner.shape, lambda entries, axis: Norm(entries, Number(power), axis=axis))


@rule("a root of a sum of squares is a norm", Sqrt)
def root_of_mixed_squares(node: Node, context: Context) -> Node | None:
    """sqrt(G x^2), as a sum over the members of each group gives."""
    (inner,) = node.args
    if not isinstance(inner, MatMul) or inner.args[0].variables or [arg.rank for arg in inner.args] != [2, 1]:
        return None
    weights, root = inner.args[0], _root(inner.args[1], Fraction(2), context)
    if root is None or not context.grant(Sign.NONNEGATIVE, weights):
        return None
    context.settle(inner)
    return Norm(Sqrt(weights) * spread(root, weights.shape, "cols"), 2, axis="rows")


@rule("a root of a sum of powers is a norm", Power)
def root_with_named_power(node: Node, context: Context) -> Node | None:
    inner, share = node.args
    if not isinstance(share, Div) or exact(share.args[0]) != 1 or type(inner) is not Sum:
        return None
    power, (entries,) = share.args[1], inner.args
    if not isinstance(entries, Power | AbsPower) or entries.args[1] != power:
        return None
    base = entries.args[0]
    if isinstance(entries, AbsPower) or Sign.NONNEGATIVE in context.sign(base):
        return Norm(base.args[0] if isinstance(base, Abs) else base, power, axis=inner.options["axis"])
    return None


@rule("sum(x^p)^(1/p) is concave for p < 1", Power, Div)
def concave_power_sum(node: Node, context: Context) -> Node | None:
    whole = monomial(node, context)
    if len(whole.varying) != 1:
        return None
    ((inner, share),) = whole.varying.items()
    parts = None if 0 < share <= 1 or is_affine(inner) else roots(inner, 1 / share, context)
    if not parts or (len(parts) == 1 and not parts[0].is_summed):
        return None
    mean = reduced(parts, inner.shape, lambda entries, axis: PowerSum(entries, Number(1 / share), axis=axis))
    return weighted(whole.weight, mean)


@rule("sum(x^p)^(1/p) is concave for p < 1", Norm)
def concave_norm(node: Norm, context: Context) -> Node | None:
    entries, power = node.args
    is_concave = 0 < context.interval(power)[0] <= context.interval(power)[1] < 1
    return PowerSum(entries, power, axis=node.axis) if is_concave and context.grant(Sign.NONNEGATIVE, entries) else None
