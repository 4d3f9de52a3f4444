"""power_sum(x, p) = sum(x^p)^(1/p) for p < 1: concave, as in harmonic means and CES utilities."""

from __future__ import annotations

from typing import Any

import numpy as np

from karush.dsl.atoms.base import Conjugate, Reduction
from karush.dsl.atoms.numerics import EDGE, EPSILON, Homogeneous, OnHalfLine, flat, quiet
from karush.dsl.atoms.power import raised
from karush.dsl.atoms.settings import ONE, ZERO, folded, limits, nonnegative
from karush.dsl.nodes import Node
from karush.dsl.problem import Constraint
from karush.dsl.properties import Curvature, Facts, Monotonicity, Sign
from karush.errors import ConvexityError
from karush.function import Array, Cones, Function, Hessian


@quiet
def _power_sum(z: Array, p: float) -> Array:
    """One column. The entry that dominates is taken out first, so that no power overflows."""
    unit = z.max(axis=1, keepdims=True) if p > 0 else z.min(axis=1, keepdims=True)
    return np.where(unit > 0, unit * ((z / unit) ** p).sum(axis=1, keepdims=True) ** (1 / p), 0.0)


class NegativePowerSum(Homogeneous, OnHalfLine):
    def __init__(self, exponent: float) -> None:
        self.exponent = exponent
        self.fades, self.falls_without_limit = exponent < 0, exponent > 0

    def value(self, z: Array) -> Array:
        return np.where(z.min(axis=1) >= 0, -_power_sum(z, self.exponent)[:, 0], np.inf)

    @quiet
    def gradient(self, z: Array) -> Array:
        z = np.maximum(z, EDGE)
        return -((z / _power_sum(z, self.exponent)) ** (self.exponent - 1))

    @quiet
    def hessian(self, z: Array) -> Hessian:
        z, bend = np.maximum(z, EDGE), 1 - self.exponent
        slope = -self.gradient(z)
        return Hessian(bend * slope / z, slope * np.sqrt(bend / _power_sum(z, self.exponent)))

    def into_dual_set(self, u: Array) -> Array:
        u = np.where(u < 0, u, -EPSILON)
        return u / np.minimum(_power_sum(-u, self.exponent / (self.exponent - 1)), 1)

    def cone_form(self, cones: Cones, z: Any) -> Any:
        p, level, shares = self.exponent, cones.variable(z.shape[0], 1), cones.variable(*z.shape)
        entries, levels, parts = (flat(array, z.shape) for array in (z, level, shares))
        if p > 0:
            cones.power(entries, levels, parts, p)
        else:
            cones.power(parts, entries, levels, 1 / (1 - p))
        cones.zero(shares.sum(1) - level[:, 0])
        return -level[:, 0]


class PowerSum(Reduction):
    name = "power_sum"
    summary = "power_sum(x, p): sum(x^p)^(1/p), for x >= 0 and p < 1; also by rows or cols"
    template = "np.sum({0} ** {1}, AXIS) ** (1 / {1})"
    trend = Monotonicity.INCREASING
    known_sign = Sign.NONNEGATIVE

    def curvature(self, facts: Facts) -> Curvature:
        return Curvature.CONCAVE if limits(self.args[1], facts)[0] < 1 else Curvature.UNKNOWN

    def domain(self, facts: Facts) -> tuple[Constraint, ...]:
        return nonnegative(self.args[0])

    def requirements(self, facts: Facts) -> tuple[Constraint, ...]:
        return () if limits(self.args[1], facts)[1] <= 1 else (Constraint(self.args[1], "<=", ONE),)

    def pullback(self, index: int, weight: Node) -> Node:
        if index:
            return super().pullback(index, weight)
        return self.repeated(weight) * raised(self.args[0] / self.repeated(self), self.args[1] - 1)

    def joint_conjugate(self, slopes: tuple[Node, ...], weight: Node, facts: Facts) -> Conjugate:
        p = self.args[1]
        return Conjugate(ZERO, (Constraint(PowerSum(-slopes[0], folded(p / (p - 1)), axis=self.axis), ">=", weight),))

    def function(self, *settings: Any) -> tuple[Function, float]:
        exponent = float(np.ravel(settings[0])[0])
        if not -np.inf < exponent < 1 or not exponent:
            raise ConvexityError(f"The exponent must be below 1 and not 0, and it is {exponent:g}.", self.span)
        return NegativePowerSum(exponent), -1.0
