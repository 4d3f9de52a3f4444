"""Proves the sign of a scalar SymPy formula on a box. The formula must be smooth throughout the box.

The tools, in order: interval arithmetic; factoring; counting the roots of a polynomial; the value at one end with the
sign of the derivative; and cutting the box in two.
"""

from __future__ import annotations

from functools import reduce
from math import inf, isfinite
from typing import TypeAlias

import numpy as np
import sympy

from karush.compiler.convexity.factoring import HIGHEST_DEGREE, factored
from karush.compiler.convexity.intervals import ANYTHING, Interval
from karush.dsl.properties import Sign

Box: TypeAlias = dict[sympy.Symbol, Interval]

# Limits on the search, which keep a failure quick.
DEPTH, STEPS, OPERATIONS = 5, 40, 1000
DIFFERENTIATED_OPERATIONS = 60
BISECTIONS = 120
# An end of an interval that is this near zero, but not zero, may be so by rounding.
ROUNDING = 1e-13


def enclosure(formula: sympy.Expr, box: Box) -> Interval:
    if formula.is_Symbol:
        return box[formula]
    if formula.is_number:
        value = float(formula) if formula.is_extended_real else inf
        return Interval(value, value) if isfinite(value) else ANYTHING
    parts = [enclosure(part, box) for part in formula.args]
    if formula.is_Add or formula.is_Mul:
        return reduce(Interval.plus if formula.is_Add else Interval.times, parts)
    if formula.is_Pow and formula.exp.is_number:
        return parts[0].power(float(formula.exp))
    if formula.is_Pow and parts[0].sign == Sign.POSITIVE:
        return parts[0].through(np.log).times(parts[1]).through(np.exp).meet(Interval.of_sign(Sign.POSITIVE))
    if isinstance(formula, sympy.exp):
        return parts[0].through(np.exp).meet(Interval.of_sign(Sign.POSITIVE))
    if isinstance(formula, sympy.Abs):
        return parts[0].absolute()
    return parts[0].through(np.log) if isinstance(formula, sympy.log) else ANYTHING


def rational(value: float) -> sympy.Expr:
    return sympy.Rational(repr(float(value)))


def value_at(formula: sympy.Expr, symbol: sympy.Symbol, place: float) -> sympy.Expr | None:
    """The formula with a number for the symbol, unless some part of it is singular there."""
    value = formula.subs(symbol, rational(place))
    singular = (sympy.nan, sympy.zoo, sympy.oo, -sympy.oo, sympy.I)
    parts = (part.subs(symbol, rational(place)) for part in formula.atoms(sympy.Pow, sympy.log))
    return None if any(part.has(*singular) for part in (value, *parts)) else value


def inner_point(interval: Interval) -> float:
    """The simplest number strictly inside."""
    low, high = interval[:2]
    simple = next((point for point in (0.0, 1.0, -1.0) if low < point < high), None)
    if simple is not None:
        return simple
    return (low + high) / 2 if isfinite(high - low) else 2 * low if isfinite(low) else 2 * high


class SignProver:
    def __init__(self) -> None:
        self._steps = 0

    def sign(self, formula: sympy.Expr, box: Box, depth: int = 0) -> Sign:
        found = enclosure(formula, box).sign
        self._steps += 1
        if Sign.NONZERO in found or formula.is_number:
            return found
        if depth > DEPTH or self._steps > STEPS or sympy.count_ops(formula) > OPERATIONS:
            return found
        formula, box = _in_exponentials(formula, box)
        product = Sign.POSITIVE
        for factor in sympy.Mul.make_args(_factored(formula, box)):
            product *= self._of_factor(factor, box, depth)
            if not product.weak:
                return found
        return found | product

    def _of_factor(self, factor: sympy.Expr, box: Box, depth: int) -> Sign:
        found = enclosure(factor, box).sign
        if Sign.NONZERO in found or factor.is_number:
            return found
        if factor.is_Pow and factor.exp.is_Integer:
            base = self._of_factor(factor.base, box, depth)
            return Sign.NONNEGATIVE | (base & Sign.NONZERO) if factor.exp.is_even else base
        if factor.is_Pow:
            return Sign.NONNEGATIVE | (self.sign(factor.base, box, depth + 1) & Sign.NONZERO)
        if isinstance(factor, sympy.log):
            return self.sign(factor.args[0] - 1, box, depth + 1)
        if found.weak or not factor.is_Add:
            return found
        symbols = sorted(factor.free_symbols, key=str)
        if len(symbols) == 1 and _is_expanded_polynomial(factor):
            return _of_polynomial(sympy.Poly(factor, *symbols), box[symbols[0]])
        if len(symbols) == 1 and not depth and (found := _by_bisection(factor, symbols[0], box[symbols[0]])):
            return found
        if sympy.count_ops(factor) > DIFFERENTIATED_OPERATIONS:
            return Sign.UNKNOWN
        return next(filter(None, (self._by_monotony(factor, symbol, box, depth) for symbol in symbols)), Sign.UNKNOWN)

    def _by_monotony(self, formula: sympy.Expr, symbol: sympy.Symbol, box: Box, depth: int) -> Sign:
        low, high, low_is_open, high_is_open = box[symbol]
        slope = self.sign(formula.diff(symbol), box, depth + 1)
        for place, outwards, is_open in ((low, slope, low_is_open), (high, -slope, high_is_open)) if slope.weak else ():
            if isfinite(place):
                value = value_at(formula, symbol, place)
                start = Sign.UNKNOWN if value is None else self.sign(value, box, depth + 1)
            else:
                start = _sign_of_limit(formula, symbol, place)
            if total := start + (outwards if is_open else outwards.weak):
                return total
        cut = inner_point(box[symbol])
        if slope.weak or cut not in (0, 1):
            return Sign.UNKNOWN
        halves = (Interval(low, cut, low_is_open, False), Interval(cut, high, False, high_is_open))
        first = self._of_factor(formula, box | {symbol: halves[0]}, depth + 1) if depth < DEPTH else Sign.UNKNOWN
        both = first & self._of_factor(formula, box | {symbol: halves[1]}, depth + 1) if first.weak else first
        return both if both.weak else Sign.UNKNOWN


def _sign_of_limit(formula: sympy.Expr, symbol: sympy.Symbol, infinity: float) -> Sign:
    """Where putting infinity for the symbol gives a number: SymPy makes NaN of inf - inf and of 0 inf."""
    if formula.free_symbols != {symbol} or any(power.exp.has(symbol) for power in formula.atoms(sympy.Pow)):
        return Sign.UNKNOWN
    limit = formula.xreplace({symbol: sympy.oo if infinity > 0 else -sympy.oo})
    return enclosure(limit, {}).sign.weak if limit.is_finite and limit.is_real else Sign.UNKNOWN


def _factored(formula: sympy.Expr, box: Box) -> sympy.Expr:
    positive = {
        s: sympy.Dummy(positive=True) for s in sorted(formula.free_symbols, key=str) if box[s].sign == Sign.POSITIVE
    }
    return factored(formula.xreplace(positive)).xreplace({new: old for old, new in positive.items()})


def _in_exponentials(formula: sympy.Expr, box: Box) -> tuple[sympy.Expr, Box]:
    """Where a symbol z appears only as exp(k z), the formula in u = exp(z)."""
    for symbol in formula.free_symbols if formula.has(sympy.exp) else ():
        new = sympy.Dummy(positive=True)
        changed = formula.subs(symbol, sympy.log(new))
        if not changed.has(sympy.log(new)) and all(end in (0, inf, -inf) for end in box[symbol][:2]):
            formula, box = changed, box | {new: box[symbol].through(np.exp).meet(Interval.of_sign(Sign.POSITIVE))}
    return formula, box


def _is_expanded_polynomial(formula: sympy.Expr) -> bool:
    powers = (term.as_coeff_Mul(rational=True)[1].as_base_exp() for term in formula.args if not term.is_Rational)
    return all(base.is_Symbol and power.is_Integer and 0 < power <= HIGHEST_DEGREE for base, power in powers)


def _of_polynomial(polynomial: sympy.Poly, interval: Interval) -> Sign:
    ends = [rational(end) if isfinite(end) else None for end in interval[:2]]
    at_ends = [end is not None and polynomial.eval(end) == 0 for end in ends]
    if polynomial.count_roots(*ends) > sum(at_ends):
        return Sign.UNKNOWN
    sign = Sign.POSITIVE if polynomial.eval(rational(inner_point(interval))) > 0 else Sign.NEGATIVE
    return sign.weak if any(is_root and not is_open for is_root, is_open in zip(at_ends, interval[2:])) else sign


def _by_bisection(formula: sympy.Expr, symbol: sympy.Symbol, interval: Interval) -> Sign:
    pending, common = [interval], Sign.ZERO | Sign.NONZERO
    for _ in range(BISECTIONS):
        piece = pending.pop(0)
        found = enclosure(formula, {symbol: piece})
        if found.low > ROUNDING or found.high < -ROUNDING:
            common &= found.sign
        else:
            cut = inner_point(piece)
            pending += [
                Interval(piece.low, cut, piece.low_is_open),
                Interval(cut, piece.high, False, piece.high_is_open),
            ]
        if not common.weak or not pending:
            return common if common.weak else Sign.UNKNOWN
    return Sign.UNKNOWN
