"""The vocabulary in which operations state their sign, monotonicity and curvature."""

from __future__ import annotations

from enum import Enum, Flag
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from karush.dsl.nodes import Node


class Sign(Flag):
    """Facts that hold for every entry. Test with `Sign.NONNEGATIVE in sign`; `a & b` keeps what both have."""

    UNKNOWN = 0
    NONNEGATIVE = 1
    NONPOSITIVE = 2
    NONZERO = 4
    ZERO = NONNEGATIVE | NONPOSITIVE
    POSITIVE = NONNEGATIVE | NONZERO
    NEGATIVE = NONPOSITIVE | NONZERO

    def __neg__(self) -> Sign:
        return self * Sign.NEGATIVE

    def __mul__(self, other: Sign) -> Sign:
        if Sign.ZERO in (self, other):
            return Sign.ZERO
        nonzero = self & other & Sign.NONZERO
        if not (self & Sign.ZERO and other & Sign.ZERO):
            return nonzero
        return nonzero | (Sign.NONNEGATIVE if self & other & Sign.ZERO else Sign.NONPOSITIVE)

    def __add__(self, other: Sign) -> Sign:
        side = self & other & Sign.ZERO
        return side | ((self | other) & Sign.NONZERO) if side else Sign.UNKNOWN

    @property
    def weak(self) -> Sign:
        return self & Sign.ZERO


class Curvature(Enum):
    CONSTANT = "constant"
    AFFINE = "affine"
    CONVEX = "convex"
    CONCAVE = "concave"
    UNKNOWN = "neither convex nor concave"


class Monotonicity(Enum):
    INCREASING = "increasing"
    DECREASING = "decreasing"
    NONE = "not monotone"

    @staticmethod
    def away_from_zero(sign: Sign) -> Monotonicity:
        """That of a function such as |x| on an argument of this sign."""
        if Sign.NONNEGATIVE in sign:
            return Monotonicity.INCREASING
        return Monotonicity.DECREASING if Sign.NONPOSITIVE in sign else Monotonicity.NONE


class Facts(Protocol):
    """What the declarations, the constraints and any data say about a model's expressions."""

    def sign(self, node: Node) -> Sign: ...

    def interval(self, node: Node) -> tuple[float, float]:
        """Closed limits on every entry; they coincide for a known number."""
        ...
