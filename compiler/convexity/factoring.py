"""Factors a scalar formula as a rational function of its symbols, exponentials, logarithms and roots.

SymPy's own `factor` expands first, and can take minutes. Here every intermediate result is cancelled and kept small.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from typing import Any

import sympy
from sympy.polys.polyutils import decompose_power

MOST_GENERATORS, MOST_TERMS, HIGHEST_DEGREE = 8, 80, 40


class TooLarge(Exception):
    pass


def _generators(formula: sympy.Expr) -> Iterator[sympy.Expr]:
    base, power = decompose_power(formula)
    if formula.is_Add or formula.is_Mul or power != 1:
        for part in formula.args if power == 1 else (base,):
            yield from _generators(part)
    elif not formula.is_Rational:
        yield formula


def _as_fraction(formula: sympy.Expr) -> Any:
    generators = sorted(set(_generators(formula)), key=sympy.default_sort_key)
    if not 0 < len(generators) <= MOST_GENERATORS:
        raise TooLarge
    field, *elements = sympy.field(generators, sympy.QQ)
    known = dict(zip(generators, elements))

    def small(fraction: Any) -> Any:
        parts = (fraction.numer, fraction.denom)
        if sum(map(len, parts)) > MOST_TERMS or any(max(part.degrees()) > HIGHEST_DEGREE for part in parts):
            raise TooLarge
        return fraction

    @cache
    def convert(part: sympy.Expr) -> Any:
        if part in known or part.is_Rational:
            return known[part] if part in known else field(part)
        base, power = decompose_power(part)
        if abs(power) > HIGHEST_DEGREE:
            raise TooLarge
        result = field.zero if part.is_Add else field.one
        for piece in part.args if power == 1 else (base,) * abs(power):
            result = small(result + convert(piece) if part.is_Add else result * convert(piece))
        return 1 / result if power < 0 else result

    return convert(formula)


def factored(formula: sympy.Expr) -> sympy.Expr:
    """The formula as a product, or as it is if that would take long."""
    try:
        fraction = _as_fraction(sympy.expand_power_exp(formula))
        # Powers of a root may have become rational, as sqrt(z)^2 does, so a second pass can cancel more.
        if any(generator.is_Pow for generator in fraction.field.symbols) and not fraction.as_expr().is_number:
            fraction = _as_fraction(fraction.as_expr())
    except (TooLarge, ZeroDivisionError):
        return formula
    parts = []
    for polynomial, side in ((fraction.numer, 1), (fraction.denom, -1)):
        number, factors = polynomial.factor_list()
        parts += [sympy.QQ.to_sympy(number) ** side, *(part.as_expr() ** (side * power) for part, power in factors)]
    return sympy.Mul(*parts)
