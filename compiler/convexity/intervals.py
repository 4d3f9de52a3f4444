"""Intervals of the real line, with open or closed ends."""

from __future__ import annotations

from collections.abc import Callable
from math import inf, isnan
from typing import NamedTuple

import numpy as np

from karush.dsl.properties import Sign


class Interval(NamedTuple):
    low: float = -inf
    high: float = inf
    low_is_open: bool = False
    high_is_open: bool = False

    @staticmethod
    def of_sign(sign: Sign) -> Interval:
        low, high = 0.0 if Sign.NONNEGATIVE in sign else -inf, 0.0 if Sign.NONPOSITIVE in sign else inf
        is_strict = Sign.NONZERO in sign
        return Interval(low, high, is_strict and low == 0, is_strict and high == 0)

    @property
    def sign(self) -> Sign:
        if self.low == self.high == 0:
            return Sign.ZERO
        if self.low >= 0:
            return Sign.POSITIVE if self.low > 0 or self.low_is_open else Sign.NONNEGATIVE
        if self.high <= 0:
            return Sign.NEGATIVE if self.high < 0 or self.high_is_open else Sign.NONPOSITIVE
        return Sign.UNKNOWN

    def meet(self, other: Interval) -> Interval:
        low, low_is_open = max((self.low, self.low_is_open), (other.low, other.low_is_open))
        high, high_is_closed = min((self.high, not self.high_is_open), (other.high, not other.high_is_open))
        return Interval(low, high, low_is_open, not high_is_closed)

    def hull(self, other: Interval) -> Interval:
        low, low_is_open = min((self.low, self.low_is_open), (other.low, other.low_is_open))
        high, high_is_closed = max((self.high, not self.high_is_open), (other.high, not other.high_is_open))
        return Interval(low, high, low_is_open, not high_is_closed)

    def plus(self, other: Interval) -> Interval:
        low, high = self.low + other.low, self.high + other.high
        return Interval(
            -inf if isnan(low) else low,
            inf if isnan(high) else high,
            self.low_is_open or other.low_is_open,
            self.high_is_open or other.high_is_open,
        )

    def scaled(self, factor: float) -> Interval:
        if factor < 0:
            return Interval(factor * self.high, factor * self.low, self.high_is_open, self.low_is_open)
        return self._replace(low=factor * self.low, high=factor * self.high) if factor else Interval(0.0, 0.0)

    def times(self, other: Interval) -> Interval:
        corners = [a * b if a and b else 0.0 for a in self[:2] for b in other[:2]]
        return Interval(min(corners), max(corners)).meet(Interval.of_sign(self.sign * other.sign))

    def through(self, increasing: Callable[[float], float]) -> Interval:
        """The image under a strictly increasing function, which gives NaN below its domain."""
        with np.errstate(all="ignore"):
            low, high = float(increasing(np.float64(self.low))), float(increasing(np.float64(self.high)))
        return Interval(-inf if isnan(low) else low, inf if isnan(high) else high, self.low_is_open, self.high_is_open)

    def absolute(self) -> Interval:
        if self.low >= 0 or self.high <= 0:
            return self if self.low >= 0 else self.scaled(-1)
        return Interval(0.0, max(-self.low, self.high))

    def power(self, exponent: float) -> Interval:
        """Of the points at which the power is defined."""
        if exponent == 0:
            return Interval(1.0, 1.0)
        if exponent < 0:
            return self.power(-exponent).reciprocal()
        if exponent % 2 == 1:
            return self.through(lambda x: x**exponent)
        base = self.absolute() if exponent % 2 == 0 else self.meet(Interval(0.0))
        return base.through(lambda x: x**exponent)

    def reciprocal(self) -> Interval:
        if self.low >= 0:
            low, high = (1 / end if end else inf for end in (self.high, self.low))
            return Interval(low, high, self.high_is_open or low == 0, self.low_is_open)
        return self.scaled(-1).reciprocal().scaled(-1) if self.high <= 0 else ANYTHING


ANYTHING = Interval()
