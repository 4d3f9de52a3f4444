"""Products, quotients and powers in one normal form: a number times powers of bases."""

from __future__ import annotations

from dataclasses import dataclass, field
from fractions import Fraction
from functools import reduce

from karush.compiler.rewriting.forms import exact, from_form, linear_form, negated, ratio, scaled, weighted
from karush.compiler.rewriting.rules import Context
from karush.dsl.algebra import Add, Div, Mul
from karush.dsl.atoms import Abs, AbsPower, Exp, Power, Sigmoid, Sqrt
from karush.dsl.atoms.power import raised
from karush.dsl.atoms.settings import ONE
from karush.dsl.nodes import Node, Number
from karush.dsl.properties import Sign

Factors = dict[Node, Fraction]
HALF = Fraction(1, 2)
# A number is not multiplied out beyond this power.
LARGEST_FOLDED_POWER = 16


@dataclass
class Monomial:
    coefficient: Fraction = Fraction(1)
    factors: Factors = field(default_factory=dict)

    @property
    def varying(self) -> Factors:
        return {base: power for base, power in self.factors.items() if base.variables}

    @property
    def fixed(self) -> Factors:
        return {base: power for base, power in self.factors.items() if base.is_constant}

    @property
    def weight(self) -> Node:
        """The part that holds no variable."""
        return scaled(self.coefficient, product(self.fixed))

    @property
    def node(self) -> Node:
        return weighted(self.weight, product(self.varying))

    def multiply(self, base: Node, power: Fraction) -> None:
        """Take in one more factor, joining it to a base that it is a multiple of."""
        for known in self.factors:
            multiple = ratio(linear_form(base), linear_form(known))
            if multiple == 1 or (multiple and power.denominator == 1 and abs(power) <= LARGEST_FOLDED_POWER):
                self.coefficient *= multiple ** int(power)
                base = known
                break
        self.factors[base] = self.factors.get(base, 0) + power
        if not self.factors[base]:
            del self.factors[base]

    def times(self, other: Monomial, power: Fraction | int = 1) -> Monomial:
        """self * other^power. For a fractional power, every part of `other` must be non-negative."""
        result, power = Monomial(self.coefficient, dict(self.factors)), Fraction(power)
        if power.denominator == 1 and abs(power) <= LARGEST_FOLDED_POWER:
            result.coefficient *= other.coefficient ** int(power)
        elif other.coefficient != 1:
            result.multiply(Number(other.coefficient), power)
        for base, own in other.factors.items():
            result.multiply(base, own * power)
        return result


def product(factors: Factors) -> Node:
    def multiplied(side: int) -> Node:
        powers = [raised(base, Number(side * power)) for base, power in factors.items() if side * power > 0]
        return reduce(Mul, powers) if powers else ONE

    top, bottom = multiplied(1), multiplied(-1)
    return top if bottom == ONE else Div(top, bottom)


def as_power(node: Node) -> tuple[Node, Fraction] | None:
    """The base and the numeric exponent of a power, however it is spelt."""
    if isinstance(node, Sqrt):
        return node.args[0], HALF
    if isinstance(node, Power | AbsPower) and (power := exact(node.args[1])):
        return (Abs(node.args[0]) if isinstance(node, AbsPower) else node.args[0]), power
    return None


def monomial(node: Node, context: Context) -> Monomial:
    form = linear_form(node)
    if len(form) == 1 and node not in form:
        ((term, coefficient),) = form.items()
        return Monomial(coefficient).times(Monomial() if term == ONE else monomial(term, context))
    if node == ONE:
        return Monomial()
    if isinstance(node, Sigmoid) and node.variables:
        return Monomial(factors={Add(ONE, Exp(negated(node.args[0]))): Fraction(-1)})
    if isinstance(node, Abs) and node.variables and Sign.NONNEGATIVE in context.sign(node.args[0]):
        return monomial(node.args[0], context)
    if isinstance(node, Mul | Div):
        left, right = (monomial(arg, context) for arg in node.args)
        if isinstance(node, Mul) or _can_divide_by(right, context):
            return left.times(right, 1 if isinstance(node, Mul) else -1)
    elif node.variables and (found := as_power(node)):
        inner = monomial(found[0], context)
        ready = inner if found[1].denominator == 1 else _with_nonnegative_bases(inner, context)
        if ready and (found[1] > 0 or _can_divide_by(ready, context)):
            return Monomial().times(ready, found[1])
    elif node.variables and context.sign(node).weak == Sign.NONPOSITIVE:
        return Monomial(Fraction(-1), {negated(node): Fraction(1)})
    return Monomial(factors={node: Fraction(1)})


def _can_divide_by(divisor: Monomial, context: Context) -> bool:
    """Dividing by 1/x would fill the hole at x = 0, unless that is an end of the range of x."""
    return all(power > 0 or context.sign(base).weak for base, power in divisor.varying.items())


def _with_nonnegative_bases(inner: Monomial, context: Context) -> Monomial | None:
    result = Monomial(inner.coefficient)
    for base, power in inner.factors.items():
        is_unsigned_even = power % 2 == 0 and Sign.NONNEGATIVE not in context.sign(base)
        result.factors[Abs(base) if is_unsigned_even else base] = power
    return result if result.coefficient > 0 and context.grant(Sign.NONNEGATIVE, *result.factors) else None


def over_one_denominator(node: Node, context: Context) -> Node:
    """1 + x/y as (y + x)/y, and 1 - 1/(1 + e) as e/(1 + e). Anything else comes back as it is."""
    terms = [Monomial(k).times(monomial(term, context)) for term, k in linear_form(node).items()]
    divisors = [base for term in terms for base, power in term.varying.items() if power == -1]
    if len(terms) < 2 or not divisors:
        return node
    divisor = Monomial(factors={divisors[0]: Fraction(1)})
    top = reduce(Node.__add__, (term.times(divisor).node for term in terms))
    return Div(from_form(linear_form(top)), divisors[0])
