"""Geometric means: geo_mean(x), sqrt(x .* y) and x^a y^(1 - a)."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

import numpy as np

from karush.dsl.algebra import gather
from karush.dsl.atoms.base import Atom, Conjugate, Entrywise, Reduction
from karush.dsl.atoms.numerics import EDGE, EPSILON, Homogeneous, OnHalfLine, flat, quiet
from karush.dsl.atoms.power import Sqrt
from karush.dsl.atoms.settings import ONE, TWO, ZERO, at_least, folded, nonnegative
from karush.dsl.nodes import Node, Number
from karush.dsl.problem import Constraint
from karush.dsl.properties import Curvature, Facts, Monotonicity, Sign
from karush.errors import ConvexityError
from karush.function import Array, Cones, Function, Hessian


class NegativeGeometricMean(Homogeneous, OnHalfLine):
    """Minus the product of z^shares along each row. The shares are positive and add up to 1; by default, equal."""

    def __init__(self, shares: Array | None = None) -> None:
        self._shares = shares

    def shares(self, z: Any) -> Array:
        return np.full(z.shape[1], 1 / z.shape[1]) if self._shares is None else self._shares

    @quiet
    def mean(self, z: Array) -> Array:
        return np.exp(np.log(z) @ self.shares(z))[:, None]

    def value(self, z: Array) -> Array:
        return np.where(z.min(axis=1) >= 0, -self.mean(z)[:, 0], np.inf)

    def gradient(self, z: Array) -> Array:
        z = np.maximum(z, EDGE)
        return -self.mean(z) * self.shares(z) / z

    @quiet
    def hessian(self, z: Array) -> Hessian:
        z = np.maximum(z, EDGE)
        return Hessian(-self.gradient(z) / z, np.sqrt(self.mean(z)) * self.shares(z) / z)

    def into_dual_set(self, u: Array) -> Array:
        u = np.where(u < 0, u, -EPSILON)
        return u / np.minimum(self.mean(-u / self.shares(u)), 1)

    def cone_form(self, cones: Cones, z: Any) -> Any:
        (groups, width), shares = z.shape, self.shares(z)
        mean = cones.variable(groups, 1)
        if width == 2:
            cones.power(z[:, 0], z[:, 1], mean[:, 0], float(shares[0]))
        else:  # the sum of mean log(z / mean) is not negative
            logs = cones.variable(groups, width)
            cones.exponential(flat(logs, z.shape), flat(mean, z.shape), flat(z, z.shape))
            cones.nonnegative((logs * shares).sum(1))
        return -mean[:, 0]


class MeanOfProduct(Atom):
    bends = Curvature.CONCAVE
    trend = Monotonicity.INCREASING

    def sign(self, facts: Facts) -> Sign:
        return Sign.POSITIVE if all(Sign.NONZERO in facts.sign(arg) for arg in self.operands) else Sign.NONNEGATIVE

    def domain(self, facts: Facts) -> tuple[Constraint, ...]:
        return nonnegative(*self.operands)

    def function(self, *settings: Any) -> tuple[Function, float]:
        return NegativeGeometricMean(), -1.0


class GeoMean(MeanOfProduct, Reduction):
    name = "geo_mean"
    summary = "geometric mean, for x >= 0; also by rows or cols"
    template = "np.exp(np.mean(scipy.special.xlogy(1, {0}), AXIS))"

    def pullback(self, index: int, weight: Node) -> Node:
        return self.repeated(weight * self / self.group_size) / self.args[0]

    def joint_conjugate(self, slopes: tuple[Node, ...], weight: Node, facts: Facts) -> Conjugate:
        return Conjugate(ZERO, (Constraint(GeoMean(-slopes[0], axis=self.axis), ">=", weight / self.group_size),))


class MeanOfTwo(MeanOfProduct, Entrywise):
    arity = 2

    @property
    def shares(self) -> tuple[Node, Node]:
        first = self.settings[0] if self.settings else Number(Fraction(1, 2))
        return first, folded(ONE - first)

    def pullback(self, index: int, weight: Node) -> Node:
        if index > 1:
            return super().pullback(index, weight)
        return gather(self.shares[index] * weight * self / self.args[index], self.args[index])


class RootProduct(MeanOfTwo):
    """sqrt(x .* y) for x, y >= 0."""

    template = "np.sqrt({0} * {1})"

    @property
    def spelling(self) -> Node:
        return Sqrt(self.args[0] * self.args[1])

    def requirements(self, facts: Facts) -> tuple[Constraint, ...]:
        return nonnegative(*self.args)

    def joint_conjugate(self, slopes: tuple[Node, ...], weight: Node, facts: Facts) -> Conjugate:
        u, v = slopes
        return Conjugate(ZERO, (Constraint(TWO * RootProduct(-u, -v), ">=", weight), *nonnegative(-u, -v)))


class PowerProduct(MeanOfTwo):
    name = "power_product"
    summary = "power_product(x, y, a): x^a y^(1 - a), for x, y >= 0 and 0 < a < 1"
    template = "{0} ** {2} * {1} ** (1 - {2})"

    def requirements(self, facts: Facts) -> tuple[Constraint, ...]:
        return tuple(need for share in self.shares for need in at_least(share, 0, facts))

    def joint_conjugate(self, slopes: tuple[Node, ...], weight: Node, facts: Facts) -> Conjugate:
        scaled = (-slope / share for slope, share in zip(slopes, self.shares))
        return Conjugate(ZERO, (Constraint(PowerProduct(*scaled, self.args[2]), ">=", weight),))

    def function(self, *settings: Any) -> tuple[Function, float]:
        shares = np.unique(settings[0])
        if len(shares) != 1 or not 0 < shares[0] < 1:
            raise ConvexityError("power_product needs one exponent, strictly between 0 and 1.", self.span)
        return NegativeGeometricMean(np.array([shares[0], 1 - shares[0]])), -1.0
