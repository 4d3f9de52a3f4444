"""The normal form: a sum of terms, each a number times powers of factors, multiplied entry by entry."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from fractions import Fraction
from functools import reduce
from typing import NamedTuple, TypeAlias

from karush.dsl.algebra import Add, Div, Mul, Neg
from karush.dsl.arrays import Ones, Zeros
from karush.dsl.atoms import Power
from karush.dsl.nodes import Node, Number, Shape, Size, Symbol

Factors: TypeAlias = tuple[tuple[Node, int], ...]

# A fraction with a larger denominator is easier to read as a decimal.
LARGEST_DENOMINATOR = 10**4


class Term(NamedTuple):
    """With scalar factors alone, it stands for that value in every entry."""

    coefficient: Fraction = Fraction(1)
    factors: Factors = ()

    @property
    def key(self) -> frozenset[tuple[Node, int]]:
        return frozenset(self.factors)

    @property
    def single(self) -> Node | None:
        """The only factor, if there is just one."""
        return self.factors[0][0] if len(self.factors) == 1 and self.factors[0][1] == 1 else None

    def times(self, other: Term) -> Term:
        powers = dict(self.factors)
        for factor, exponent in other.factors:
            powers[factor] = powers.get(factor, 0) + exponent
        return Term(self.coefficient * other.coefficient, tuple(item for item in powers.items() if item[1]))

    def scaled(self, number: Fraction | int) -> Term:
        return Term(self.coefficient * number, self.factors)

    def raised(self, exponent: int) -> Term:
        return Term(self.coefficient**exponent, tuple((factor, k * exponent) for factor, k in self.factors))

    def split(self, test: Callable[[Node], object]) -> tuple[Term, Term]:
        """The coefficient with the factors that pass, and the other factors."""
        passing = tuple(item for item in self.factors if test(item[0]))
        return Term(self.coefficient, passing), Term(factors=tuple(f for f in self.factors if f not in passing))

    def scalar_and_array(self) -> tuple[Term, Term]:
        return self.split(lambda factor: not factor.shape)


Terms: TypeAlias = tuple[Term, ...]


def opaque(node: Node) -> Terms:
    return (Term(factors=((node, 1),)),)


def exact(value: Fraction | float) -> Fraction:
    """0.1 as the tenth that was meant."""
    return Fraction(repr(float(value))) if isinstance(value, float) else value


def combined(terms: Iterable[Term]) -> Terms:
    """Like terms added up, in the order in which they first appear."""
    found: dict[frozenset[tuple[Node, int]], Term] = {}
    for term in terms:
        earlier = found.get(term.key)
        found[term.key] = Term(earlier.coefficient + term.coefficient, earlier.factors) if earlier else term
    return tuple(term for term in found.values() if term.coefficient)


def scaled(terms: Iterable[Term], scale: Term) -> Terms:
    return combined(scale.times(term) for term in terms)


def filled(kind: type[Node], shape: Shape) -> Node:
    return kind(*(Number(int(dim)) if dim.is_Integer else Size(dim) for dim in shape))


def build(terms: Terms, shape: Shape = ()) -> Node:
    """The expression for these terms. It is given `shape` by a vector of ones only if no term has it."""
    if not terms:
        return filled(Zeros, shape) if shape else Number(0)
    if shape and not any(factor.shape for term in terms for factor, _ in term.factors):
        scale = terms[0] if len(terms) == 1 else opaque(build(terms))[0]
        return build((scale.times(opaque(filled(Ones, shape))[0]),))
    leader = next((term for term in terms if term.coefficient > 0), terms[0])
    ordered = [leader, *(term for term in terms if term is not leader)]
    parts = [_product(term) if term.coefficient > 0 else Neg(_product(term.scaled(-1))) for term in ordered]
    return parts[0] if len(parts) == 1 else Add(*parts)


def _numeral(value: Fraction) -> tuple[Node, int]:
    """A numerator and a denominator; decimals stay decimals."""
    bottom = value.denominator
    decimal = bottom % 5 == 0 and 10**30 % bottom == 0
    if (decimal or bottom > LARGEST_DENOMINATOR or value > 2**53) and abs(_exponent(value)) < 300:
        return Number(float(value)), 1
    return Number(value.numerator), bottom


def _exponent(value: Fraction) -> float:
    return math.log10(value.numerator) - math.log10(value.denominator)


def _multiplied(nodes: list[Node]) -> Node:
    nodes = [node for node in nodes if node != Number(1)]
    scalars, arrays = [node for node in nodes if not node.shape], [node for node in nodes if node.shape]
    return reduce(Mul, scalars + ([reduce(Mul, arrays)] if arrays else [])) if nodes else Number(1)


def _product(term: Term) -> Node:
    """1/2 ||w||^2, lam/2 ||w||^2 or ||u||^2 / (4 lam): numbers first, then data, then unknowns."""
    factors = sorted(term.factors, key=lambda item: (not item[0].is_constant, not isinstance(item[0], Symbol | Size)))
    powers = [(factor if abs(k) == 1 else Power(factor, abs(k)), k > 0) for factor, k in factors]
    above = [power for power, on_top in powers if on_top]
    below = [power for power, on_top in powers if not on_top]
    top, bottom = _numeral(term.coefficient)
    if below:
        return Div(_multiplied([top, *above]), _multiplied([Number(bottom), *below]))
    if bottom == 1:
        return _multiplied([top, *above])
    data = [power for power in above if power.is_constant and isinstance(power, Symbol | Size) and not power.shape]
    if not data:
        return _multiplied([Number(term.coefficient), *above])
    return _multiplied([Div(_multiplied([top, *data]), bottom), *(power for power in above if power not in data)])
