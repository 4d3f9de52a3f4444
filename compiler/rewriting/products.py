"""Products and quotients of variable expressions that are atoms in disguise."""

from __future__ import annotations

from collections.abc import Callable
from fractions import Fraction
from functools import wraps

from karush.compiler.rewriting.forms import (
    added,
    combined,
    fixed,
    from_form,
    linear_form,
    polynomial_degree,
    ratio,
    scaled,
    varying,
    weighted,
    weighted_terms,
)
from karush.compiler.rewriting.logarithms import log_of_sum, logarithm
from karush.compiler.rewriting.monomials import HALF, Factors, monomial, product
from karush.compiler.rewriting.rules import Action, Context, Stage, rule
from karush.compiler.rewriting.sums import Summand, entries_of, reduced, roots
from karush.dsl import atoms
from karush.dsl.algebra import Div, Mul, Sum, spread
from karush.dsl.atoms import Abs, Exp, Huber, Log, LogSumExp, Norm, Power, Sqrt
from karush.dsl.atoms.power import raised
from karush.dsl.atoms.scaled_losses import HuberPerspective, LogSumExpPerspective
from karush.dsl.nodes import Node, Number, walk
from karush.dsl.properties import Sign

MOST_DISTRIBUTED = 3  # factors in a product that is multiplied out
PERSPECTIVES: dict[type[Node], type[Node]] = {
    Exp: atoms.ExpPerspective,
    Huber: HuberPerspective,
    LogSumExp: LogSumExpPerspective,
}


def product_rule(reason: str) -> Callable[[Callable[[Factors, Context], Node | None]], Action]:
    """Register a rule that sees only the factors which hold variables."""

    def register(action: Callable[[Factors, Context], Node | None]) -> Action:
        @wraps(action)
        def on_factors(node: Node, context: Context) -> Node | None:
            whole = monomial(node, context)
            found = action(whole.varying, context)
            return found and weighted(whole.weight, found)

        return rule(reason, Mul, Div, Power, Sqrt)(on_factors)

    return register


def _split(factors: Factors) -> tuple[Factors, Factors]:
    """The numerator and the denominator."""
    return {b: p for b, p in factors.items() if p > 0}, {b: -p for b, p in factors.items() if p < 0}


@product_rule("exponents add")
def exponentials(factors: Factors, context: Context) -> Node | None:
    if not factors or not all(isinstance(base, Exp) for base in factors):
        return None
    return Exp(added(scaled(power, base.args[0]) for base, power in factors.items()))


@product_rule("a single power")
def single_power(factors: Factors, context: Context) -> Node | None:
    if len(factors) != 1:
        return None
    ((base, power),) = factors.items()
    return raised(base, Number(power))


@product_rule("a square over a positive quantity")
def square_over(factors: Factors, context: Context) -> Node | None:
    top, bottom = _split(factors)
    if len(top) != 1 or not bottom or not context.grant(Sign.NONNEGATIVE, *bottom):
        return None
    for side in (1, -1):
        if parts := roots(scaled(side, product(top)), Fraction(2), context):
            return scaled(side, added(_square_over(part, product(bottom)) for part in parts))
    return None


def _square_over(part: Summand, below: Node) -> Node:
    entries, is_summed, axis = part
    if entries.is_constant and not is_summed:
        return weighted(raised(entries, Number(2)), Power(below, -1))
    if not is_summed:
        return atoms.SquareOver(entries, below)
    if axis is None and below.shape:
        return atoms.SquareOver(Norm(entries, 2), below)
    return atoms.QuadOverLin(entries, below, axis=axis)


@rule("squares over one positive quantity", Sum, stage=Stage.ALWAYS)
def sum_of_squares_over(node: Sum, context: Context) -> Node | None:
    (entries,) = node.args
    if isinstance(entries, Div) and entries.args[1].variables and not entries.args[1].shape:
        return Div(node.rebuilt(entries.args[0]), entries.args[1])
    return None


@product_rule("a perspective, t f(x / t)")
def power_perspective(factors: Factors, context: Context) -> Node | None:
    top, bottom = _split(factors)
    if len(top) != 1 or not bottom:
        return None
    ((base, power),) = top.items()
    if power <= 1 or not context.grant(Sign.NONNEGATIVE, *bottom, *([] if power % 2 == 0 else [base])):
        return None
    scale = product({below: own / (power - 1) for below, own in bottom.items()})
    return atoms.PowerPerspective(base.args[0] if isinstance(base, Abs) else base, scale, Number(power))


@product_rule("a perspective, t f(x / t)")
def perspective(factors: Factors, context: Context) -> Node | None:
    if len(factors) != 2:
        return None
    for scale, base in (tuple(factors), tuple(factors)[::-1]):
        function = raised(base, Number(factors[base]))
        if factors[scale] == 1 and scale in walk(function) and context.grant(Sign.NONNEGATIVE, scale):
            return _perspective(function, scale, context)
    return None


def _perspective(function: Node, scale: Node, context: Context) -> Node | None:
    entries, is_summed, axis = entries_of(function, context)
    if is_summed and not scale.shape:
        return Sum(Mul(scale, entries), axis=axis)
    function = (isinstance(function, Log) and log_of_sum(function, context)) or function
    kind = PERSPECTIVES.get(type(function))
    if kind is None or function.options.get("axis") or (isinstance(function, LogSumExp) and scale.shape):
        return None
    terms = weighted_terms(function.args[0])
    argument = added(weighted(weight, monomial(Mul(term, scale), context).node) for weight, term in terms)
    if polynomial_degree(argument) == 2:  # x exp(x) is no true perspective, and is better as one smooth term
        return None
    return kind(spread(argument, function.args[0].shape), scale, *function.args[1:])


@product_rule("a weighted geometric mean")
def geometric_mean(factors: Factors, context: Context) -> Node | None:
    if len(factors) < 2 or min(factors.values()) < 0 or not context.grant(Sign.NONNEGATIVE, *factors):
        return None
    (mean, weight), *others = factors.items()
    if len(others) > 1 and len(set(factors.values())) == 1:
        parts, shape = [Summand(base) for base in factors], product(factors).shape
        mean = reduced(parts, shape, lambda entries, axis: atoms.GeoMean(entries, axis=axis))
        return raised(mean, Number(weight * len(factors)))
    for base, power in others:
        share = weight / (weight + power)
        mean = atoms.RootProduct(mean, base) if share == HALF else atoms.PowerProduct(mean, base, Number(share))
        weight += power
    return raised(mean, Number(weight))


@product_rule("by division, a constant plus a reciprocal")
def linear_fraction(factors: Factors, context: Context) -> Node | None:
    if sorted(factors.values()) != [-1, 1]:
        return None
    top, bottom = sorted(factors, key=lambda base: -factors[base])
    above, below = linear_form(top), linear_form(bottom)
    if quotient := ratio(varying(above), varying(below)):
        remainder = from_form(combined([(1, fixed(above)), (-quotient, fixed(below))]))
        return Number(quotient) + weighted(remainder, Power(bottom, -1))
    lines = _line(top), _line(bottom)
    if not lines[0] or not lines[1] or lines[0][0] != lines[1][0] or not context.grant(Sign.POSITIVE, lines[1][1]):
        return None
    slope = Div(lines[0][1], lines[1][1])
    return slope + Mul(added([lines[0][2], -Mul(slope, lines[1][2])]), Power(bottom, -1))


def _line(node: Node) -> tuple[Node, Node, Node] | None:
    """(t, a, b) such that the node is a t + b, with a and b data."""
    terms = weighted_terms(node)
    bases = {term for _, term in terms if term.variables}
    if len(bases) != 1:
        return None
    slope = added(weight for weight, term in terms if term.variables)
    return bases.pop(), slope, added(weighted(weight, term) for weight, term in terms if term.is_constant)


@product_rule("multiplied out")
def distribute(factors: Factors, context: Context) -> Node | None:
    for base, power in factors.items():
        terms = weighted_terms(base)
        if 1 < len(factors) <= MOST_DISTRIBUTED and power == 1 and len(terms) > 1:
            others = product({other: own for other, own in factors.items() if other is not base})
            return added(weighted(weight, weighted(term, others)) for weight, term in terms)
    return None


@product_rule("a product of positive factors is the exponential of their logarithms")
def log_convex(factors: Factors, context: Context) -> Node | None:
    if len(factors) < 2 or not context.grant(Sign.NONNEGATIVE, *factors):
        return None
    # A factor above the line that can reach zero would take that point out of the domain.
    if not context.grant(Sign.POSITIVE, *_split(factors)[0]):
        return None
    exponent = logarithm(product(factors), context)
    return exponent and Exp(exponent)
