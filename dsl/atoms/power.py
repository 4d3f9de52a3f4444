"""x^p, |x|^p and sqrt(x)."""

from __future__ import annotations

from fractions import Fraction
from math import floor, inf
from typing import Any

import numpy as np

from karush.dsl import atoms
from karush.dsl.algebra import gather
from karush.dsl.atoms.base import Conjugate, Entrywise
from karush.dsl.atoms.derivatives import signed_power, zeros
from karush.dsl.atoms.numerics import EDGE, OnHalfLine, increasing_root, quiet
from karush.dsl.atoms.perspective import HasPerspective, Perspective, perspective_of
from karush.dsl.atoms.piecewise import Absolute, Even, Square, square_conjugate, within
from karush.dsl.atoms.settings import (
    ONE,
    ZERO,
    at_least,
    can_divide_by,
    dual_exponent,
    folded,
    known,
    limits,
    literal,
    nonnegative,
    over,
    times,
)
from karush.dsl.nodes import Node, Number
from karush.dsl.problem import Constraint
from karush.dsl.properties import Curvature, Facts, Monotonicity, Sign
from karush.errors import ConvexityError
from karush.function import Array, Cones, Function, Hessian

# The Hessian of |z|^p is infinite at 0 for p < 2; it is taken at this distance from there.
FLATTEST = 1e-100


class AbsolutePower(HasPerspective):
    """|z|^p for p > 1."""

    smooth = True

    def __init__(self, exponent: float) -> None:
        self.degree = self.exponent = exponent

    @quiet
    def value(self, z: Array) -> Array:
        return np.abs(z[:, 0]) ** self.exponent

    @quiet
    def gradient(self, z: Array) -> Array:
        return self.exponent * np.sign(z) * np.abs(z) ** (self.exponent - 1)

    @quiet
    def hessian(self, z: Array) -> Hessian:
        p = self.exponent
        return Hessian(p * (p - 1) * np.maximum(np.abs(z), FLATTEST) ** (p - 2))

    @quiet
    def conjugate(self, u: Array) -> tuple[Array, Array]:
        p = self.exponent
        return u, (p - 1) * np.abs(u[:, 0] / p) ** (p / (p - 1))

    @quiet
    def prox(self, z: Array, step: Array) -> Array:
        p, size = self.exponent, np.abs(z)
        highest = np.fmin(size, (size / (p * step)) ** (1 / (p - 1)))
        return np.sign(z) * _power_prox(p, size, p * step, highest)

    def perspective_form(self, cones: Cones, z: Any, scale: Any) -> Any:
        top = cones.variable(z.shape[0])
        cones.power(top, scale, z[:, 0], 1 / self.exponent)
        return top


def _power_prox(p: float, z: Array, pull: Array, highest: Array) -> Array:
    """The root of v + pull v^(p - 1) = z between 0 and `highest`."""
    return increasing_root(
        lambda v: (v + pull * v ** (p - 1) - z, 1 + pull * (p - 1) * v ** (p - 2)), np.zeros_like(z), highest
    )


class HalfLinePower(OnHalfLine):
    """z^p on z >= 0, negated for 0 < p < 1. The exponent is neither 0 nor 1."""

    def __init__(self, exponent: float) -> None:
        self.degree = self.exponent = exponent
        self.falls_without_limit, self.fades = 0 < exponent < 1, exponent < 0
        self.side = -1.0 if self.falls_without_limit else 1.0

    @quiet
    def value(self, z: Array) -> Array:
        return np.where(z >= 0, self.side * np.abs(z) ** self.exponent, np.inf)[:, 0]

    @quiet
    def gradient(self, z: Array) -> Array:
        p = self.exponent
        return self.side * p * np.maximum(z, 0 if p > 1 else EDGE) ** (p - 1)

    @quiet
    def hessian(self, z: Array) -> Hessian:
        p = self.exponent
        return Hessian(abs(p * (p - 1)) * np.maximum(z, FLATTEST) ** (p - 2))

    @quiet
    def conjugate(self, u: Array) -> tuple[Array, Array]:
        p = self.exponent
        u = u if p > 1 else np.minimum(u, -EDGE if p > 0 else 0)
        return u, self.side * (p - 1) * np.abs(np.maximum(u[:, 0] / (self.side * p), 0)) ** (p / (p - 1))

    def prox(self, z: Array, step: Array) -> Array:
        p = self.exponent
        if p > 1:
            return AbsolutePower(p).prox(self.clip(z), step)
        return _power_prox(p, z, -abs(p) * step, self.clip(z) + (abs(p) * step) ** (1 / (2 - p)))

    def recession(self, direction: Array) -> tuple[Array, Array]:
        return self.clip(direction) * (self.exponent < 1), np.zeros(len(direction))

    def cone_form(self, cones: Cones, z: Any) -> Any:
        p, x, one = self.exponent, z[:, 0], np.ones(z.shape[0])
        if p > 1:
            cones.nonnegative(x)
            return AbsolutePower(p).cone_form(cones, z)
        top = cones.variable(z.shape[0])
        if p > 0:
            cones.power(x, one, top, p)
        else:
            cones.power(top, x, one, 1 / (1 - p))
        return top


class Line(Function):
    """z^p for p = 0 or 1, which data can ask for."""

    smooth = True
    smoothness = 0.0

    def __init__(self, exponent: float) -> None:
        self.degree = self.slope = exponent

    def value(self, z: Array) -> Array:
        return self.cone_form(None, z)

    def gradient(self, z: Array) -> Array:
        return np.full(z.shape, self.slope)

    def hessian(self, z: Array) -> Hessian:
        return Hessian(np.zeros(z.shape))

    def conjugate(self, u: Array) -> tuple[Array, Array]:
        return self.gradient(u), np.full(len(u), self.slope - 1)

    def prox(self, z: Array, step: Array) -> Array:
        return z - step * self.slope

    def recession(self, direction: Array) -> tuple[Array, Array]:
        return direction, self.slope * direction[:, 0]

    def cone_form(self, cones: Cones | None, z: Any) -> Any:
        return z[:, 0] * self.slope + (1 - self.slope)


def raised(x: Node, p: Node) -> Node:
    """x^p in its plainest spelling."""
    value = literal(p)
    return ONE if value == 0 or x == ONE else x if value == 1 else Sqrt(x) if value == 0.5 else Power(x, folded(p))


def _absolute_conjugate(u: Node, p: Node, weight: Node, facts: Facts) -> Conjugate:
    if known(p, facts) == 1:
        return Conjugate(ZERO, (within(u, weight),))
    if known(p, facts) == 2:
        return square_conjugate(u, weight, facts)
    q, ratio = dual_exponent(p, facts), u / times(p, weight)
    value = times(weight, AbsPower(ratio, q)) if can_divide_by(weight, facts) else PowerPerspective(u / p, weight, q)
    return Conjugate(times(folded(p - 1), value), maximisers=(signed_power(ratio, ONE / (p - 1)),))


def _root_conjugate(u: Node, p: Node, weight: Node, facts: Facts) -> Conjugate:
    """That of -weight z^p, for 0 < p < 1."""
    point = raised(times(p, weight) / -u, ONE / (1 - p))
    if known(p, facts) == 0.5:
        return Conjugate(atoms.SquareOver(weight, 4 * -u), nonnegative(-u), (point,))
    if can_divide_by(weight, facts):
        value = times(weight, raised(-u / times(p, weight), p / (p - 1)))
    else:
        value = PowerPerspective(weight, -u / p, folded(ONE / (1 - p)))
    return Conjugate(times(folded(ONE - p), value), nonnegative(-u), (point,))


def _reciprocal_conjugate(u: Node, p: Node, weight: Node, facts: Facts) -> Conjugate:
    """That of weight z^p, for p < 0."""
    ratio, share = over(-u, folded(-p)), folded(p / (p - 1))
    if can_divide_by(weight, facts):
        value = times(raised(weight, ONE - share), raised(ratio, share))
    else:
        value = atoms.PowerProduct(ratio, weight, share)
    return Conjugate(-times(folded(ONE - p), value), maximisers=(raised(weight / ratio, ONE / (1 - p)),))


def _grows_from_one(p: Node, facts: Facts) -> bool:
    """Whether p >= 1 is possible, and so is what the rules will ask for."""
    low, high = limits(p, facts)
    return low >= 1 or high > 1


class Power(Entrywise):
    name = "power"
    summary = "power(x, p): x^p; a fractional p implies x >= 0, and an odd or negative one needs the sign of x"
    template = "{0} ** {1}"

    def _is_whole(self, facts: Facts) -> bool:
        p = known(self.args[1], facts)
        return p is not None and p % 1 == 0

    def _is_fractional(self, facts: Facts) -> bool:
        low, high = limits(self.args[1], facts)
        if low == high or high - low > 1 or abs(low) == inf:
            return low == high and low % 1 != 0
        ends = (self.args[1] - floor(low), Number(floor(low) + 1) - self.args[1])
        return all(Sign.POSITIVE in facts.sign(end) or limits(end, facts)[0] > 0 for end in ends)

    def _is_even(self, facts: Facts) -> bool:
        p = known(self.args[1], facts)
        return p is not None and p % 2 == 0

    def _needs_no_sign(self, facts: Facts) -> bool:
        p = known(self.args[1], facts)
        return p is not None and (p == 1 or (p >= 0 and p % 2 == 0))

    def canonical(self, facts: Facts) -> Node:
        x, p = self.args
        if self._is_whole(facts) and not self._needs_no_sign(facts) and facts.sign(x).weak == Sign.NONPOSITIVE:
            mirrored = self.rebuilt(-x, p)
            return mirrored if self._is_even(facts) else -mirrored
        return self

    def sign(self, facts: Facts) -> Sign:
        base = facts.sign(self.args[0])
        if self._is_even(facts) or self._is_fractional(facts) or Sign.NONNEGATIVE in base:
            return Sign.NONNEGATIVE | (base & Sign.NONZERO)
        return base if self._is_whole(facts) else Sign.UNKNOWN

    def curvature(self, facts: Facts) -> Curvature:
        p = self.args[1]
        if p.variables or (p.shape and known(p, facts) is None):
            return Curvature.UNKNOWN
        if known(p, facts) in (0, 1):
            return Curvature.AFFINE
        return Curvature.CONVEX if _grows_from_one(p, facts) or limits(p, facts)[1] <= 0 else Curvature.CONCAVE

    def monotonicity(self, index: int, facts: Facts) -> Monotonicity:
        x, p = self.args
        if known(p, facts) in (0, 1) or self.curvature(facts) is Curvature.CONCAVE:
            return Monotonicity.INCREASING
        if limits(p, facts)[1] <= 0:
            return Monotonicity.DECREASING
        sign = facts.sign(x)
        return Monotonicity.away_from_zero(sign if self._is_even(facts) else sign & Sign.NONNEGATIVE)

    def domain(self, facts: Facts) -> tuple[Constraint, ...]:
        return nonnegative(self.args[0]) if self._is_fractional(facts) else ()

    def requirements(self, facts: Facts) -> tuple[Constraint, ...]:
        x, p = self.args
        of_base = () if self._needs_no_sign(facts) or self._is_fractional(facts) else nonnegative(x)
        return of_base + (() if limits(p, facts)[1] <= 0 else at_least(p, int(_grows_from_one(p, facts)), facts))

    def pullback(self, index: int, weight: Node) -> Node:
        x, p = self.args
        if literal(p) == 0:
            return zeros(self.args[index].shape)
        slope = self * atoms.Log(x) if index else times(folded(p), raised(x, p - 1))
        return gather(weight * slope, self.args[index])

    def joint_conjugate(self, slopes: tuple[Node, ...], weight: Node, facts: Facts) -> Conjugate:
        (u,), p = slopes, self.args[1]
        if (value := known(p, facts)) in (0, 1):
            return Conjugate(ZERO if value else -weight, (Constraint(u, "=", weight if value else ZERO),))
        if self.curvature(facts) is Curvature.CONCAVE:
            return _root_conjugate(u, p, weight, facts)
        if not _grows_from_one(p, facts):
            return _reciprocal_conjugate(u, p, weight, facts)
        return _absolute_conjugate(u if self._is_whole(facts) else atoms.Pos(u), p, weight, facts)

    def function(self, *settings: Any) -> tuple[Function, float]:
        p = np.asarray(settings[0], float).item(0)
        if p in (0, 1):
            return Line(p), 1.0
        if p > 1 and p % 1 == 0:  # an odd power is known to have a non-negative base
            return absolute_power(self, p), 1.0
        function = HalfLinePower(p)
        return function, function.side


def checked_exponent(atom: Node, p: Any) -> float:
    exponent = np.asarray(p, float).item(0)
    if not 1 <= exponent < inf:
        hint = "A dual in p/(p - 1) needs p > 1: for p = 1, derive it with the data given." if exponent == inf else None
        message = f"The exponent here must be finite and at least 1, and it is {exponent:g}."
        raise ConvexityError(message, atom.span, hint)
    return exponent


def absolute_power(atom: Node, p: Any) -> Function:
    exponent = checked_exponent(atom, p)
    return Absolute() if exponent == 1 else Square() if exponent == 2 else AbsolutePower(exponent)


class AbsPower(Even):
    name = "abs_power"
    summary = "abs_power(x, p): |x|^p, for p >= 1"
    template = "np.abs({0}) ** {1}"

    def canonical(self, facts: Facts) -> Node:
        x, p = self.args
        is_root = not _grows_from_one(p, facts) and Sign.NONNEGATIVE in facts.sign(x)
        return Power(x, p, span=self.span) if is_root else self

    def curvature(self, facts: Facts) -> Curvature:
        p = self.args[1]
        is_one_number = p.is_constant and (not p.shape or known(p, facts) is not None)
        return Curvature.CONVEX if is_one_number and _grows_from_one(p, facts) else Curvature.UNKNOWN

    def requirements(self, facts: Facts) -> tuple[Constraint, ...]:
        return at_least(self.args[1], 1, facts)

    def is_smooth(self, facts: Facts) -> bool:
        return limits(self.args[1], facts)[0] > 1 or Sign.POSITIVE in facts.sign(self.args[1] - 1)

    def pullback(self, index: int, weight: Node) -> Node:
        x, p = self.args
        slope = self * atoms.Log(atoms.Abs(x)) if index else times(folded(p), signed_power(x, p - 1))
        return gather(weight * slope, self.args[index])

    def joint_conjugate(self, slopes: tuple[Node, ...], weight: Node, facts: Facts) -> Conjugate:
        return _absolute_conjugate(slopes[0], self.args[1], weight, facts)

    def function(self, *settings: Any) -> tuple[Function, float]:
        return absolute_power(self, settings[0]), 1.0


class PowerPerspective(Perspective, Entrywise):
    name = "persp_power"
    summary = "persp_power(x, t, p): |x|^p / t^(p - 1), for t >= 0 and p > 1"
    template = "np.abs({0}) * (np.abs({0}) / np.maximum({1}, 1e-300)) ** ({2} - 1)"
    of = AbsPower

    def monotonicity(self, index: int, facts: Facts) -> Monotonicity:
        return Monotonicity.DECREASING if index else super().monotonicity(index, facts)

    def function(self, *settings: Any) -> tuple[Function, float]:
        exponent = checked_exponent(self, settings[0])
        if exponent == 1:
            raise ConvexityError("persp_power needs an exponent above 1.", self.span, "With 1, write |x|.")
        return perspective_of(AbsolutePower(exponent), 1.0)


class Sqrt(Entrywise):
    name = "sqrt"
    summary = "square root, for x >= 0"
    template = "np.sqrt({0})"
    bends = Curvature.CONCAVE
    trend = Monotonicity.INCREASING

    def sign(self, facts: Facts) -> Sign:
        return Sign.NONNEGATIVE | (facts.sign(self.args[0]) & Sign.NONZERO)

    def domain(self, facts: Facts) -> tuple[Constraint, ...]:
        return nonnegative(self.args[0])

    def pullback(self, index: int, weight: Node) -> Node:
        return weight / (2 * self)

    def joint_conjugate(self, slopes: tuple[Node, ...], weight: Node, facts: Facts) -> Conjugate:
        return _root_conjugate(slopes[0], Number(Fraction(1, 2)), weight, facts)

    def function(self, *settings: Any) -> tuple[Function, float]:
        return HalfLinePower(0.5), -1.0
