"""entr(x), rel_entr(x, y) and kl_div(x, y)."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
import scipy

from karush.dsl.algebra import gather
from karush.dsl.atoms.base import Conjugate, Entrywise
from karush.dsl.atoms.exponential import Exp, ExpPerspective, Log
from karush.dsl.atoms.numerics import EDGE, TINY, Homogeneous, OnHalfLine, quiet, rank_one, x_log_x
from karush.dsl.atoms.settings import ZERO, can_divide_by, limits, nonnegative, over, times
from karush.dsl.nodes import Node
from karush.dsl.problem import Constraint
from karush.dsl.properties import Curvature, Facts, Monotonicity, Sign
from karush.function import Array, Cones, Function, Hessian


class NegativeEntropy(OnHalfLine):
    def value(self, z: Array) -> Array:
        return np.where(z >= 0, x_log_x(z), np.inf)[:, 0]

    def gradient(self, z: Array) -> Array:
        return np.log(np.maximum(z, TINY)) + 1

    def hessian(self, z: Array) -> Hessian:
        return Hessian(1 / np.maximum(z, EDGE))

    @quiet
    def conjugate(self, u: Array) -> tuple[Array, Array]:
        return u, np.exp(u[:, 0] - 1)

    def prox(self, z: Array, step: Array) -> Array:
        return step * scipy.special.wrightomega(z / step - 1 - np.log(step))

    def cone_form(self, cones: Cones, z: Any) -> Any:
        top = cones.variable(z.shape[0])
        cones.exponential(-top, z[:, 0], np.ones(z.shape[0]))
        return top


class RelativeEntropy(Homogeneous, OnHalfLine):
    """x log(x / y) + tilt (y - x)."""

    def __init__(self, tilt: float = 0.0) -> None:
        self.tilt = np.array([-tilt, tilt])

    def value(self, z: Array) -> Array:
        return scipy.special.rel_entr(z[:, 0], z[:, 1]) + z @ self.tilt

    @quiet
    def gradient(self, z: Array) -> Array:
        x, y = np.maximum(z, TINY).T
        ratio = np.maximum(x / y, TINY)
        return np.column_stack([np.log(ratio) + 1, -ratio]) + self.tilt

    def hessian(self, z: Array) -> Hessian:
        x, y = np.maximum(z, EDGE).T
        return rank_one(np.column_stack([1 / np.sqrt(x), -np.sqrt(x) / y]))

    @quiet
    def into_dual_set(self, u: Array) -> Array:
        # The set is b + exp(a - 1) <= 0. Lower whichever of a and b needs to move less.
        a, b = (u - self.tilt).T
        excess_a, excess_b = a - 1 - np.log(np.maximum(-b, 0)), b + np.exp(a - 1)
        by_a = excess_a < excess_b
        return u - np.maximum(np.column_stack([np.where(by_a, excess_a, 0), np.where(by_a, 0, excess_b)]), 0)

    def cone_form(self, cones: Cones, z: Any) -> Any:
        top = cones.variable(z.shape[0])
        cones.exponential(-top, z[:, 0], z[:, 1])
        return top + (z * self.tilt).sum(1) if self.tilt.any() else top


def _scaled_exp(x: Node, weight: Node, facts: Facts) -> Node:
    """weight exp(x / weight)."""
    return times(weight, Exp(over(x, weight))) if can_divide_by(weight, facts) else ExpPerspective(x, weight)


class Entr(Entrywise):
    name = "entr"
    summary = "-x log(x), for x >= 0"
    template = "scipy.special.entr({0})"
    bends = Curvature.CONCAVE

    def sign(self, facts: Facts) -> Sign:
        low, high = limits(self.args[0], facts)
        return Sign.NONNEGATIVE if high <= 1 else Sign.NONPOSITIVE if low >= 1 else Sign.UNKNOWN

    def domain(self, facts: Facts) -> tuple[Constraint, ...]:
        return nonnegative(self.args[0])

    def pullback(self, index: int, weight: Node) -> Node:
        return -(weight * (Log(self.args[0]) + 1))

    def joint_conjugate(self, slopes: tuple[Node, ...], weight: Node, facts: Facts) -> Conjugate:
        (u,) = slopes
        point = Exp(over(u, weight) - 1)
        value = times(weight, point) if can_divide_by(weight, facts) else ExpPerspective(u - weight, weight)
        return Conjugate(value, maximisers=(point,))

    def function(self, *settings: Any) -> tuple[Function, float]:
        return NegativeEntropy(), -1.0


class Divergence(Entrywise):
    arity = 2
    tilted: ClassVar[bool] = False  # whether y - x is added

    def monotonicity(self, index: int, facts: Facts) -> Monotonicity:
        return Monotonicity.DECREASING if index == 1 and not self.tilted else Monotonicity.NONE

    def domain(self, facts: Facts) -> tuple[Constraint, ...]:
        return nonnegative(*self.args)

    def pullback(self, index: int, weight: Node) -> Node:
        ratio = self.args[0] / self.args[1]
        slopes = (Log(ratio), 1 - ratio) if self.tilted else (Log(ratio) + 1, -ratio)
        return gather(weight * slopes[index], self.args[index])

    def _shifted(self, slopes: tuple[Node, ...], weight: Node) -> tuple[Node, Node]:
        """(a, b) such that the conjugate is zero where weight exp(a / weight) <= b."""
        u, v = slopes
        return (u, weight - v) if self.tilted else (u - weight, -v)

    def joint_conjugate(self, slopes: tuple[Node, ...], weight: Node, facts: Facts) -> Conjugate:
        a, b = self._shifted(slopes, weight)
        if can_divide_by(weight, facts):
            return Conjugate(ZERO, (Constraint(_scaled_exp(a, weight, facts), "<=", b),))
        return Conjugate(ZERO, (Constraint(a + RelEntr(weight, b), "<=", ZERO),))

    def conjugate_with_data(self, slopes: tuple[Node, ...], weight: Node, facts: Facts) -> Conjugate | None:
        x, y = self.args
        a, b = self._shifted(slopes, weight)
        if y.is_constant:
            growth = _scaled_exp(a, weight, facts)
            value = times(y, growth - weight if self.tilted else growth)
            return Conjugate(value, maximisers=(times(y, Exp(over(a, weight))), y))
        if x.is_constant:
            # Where x is 0, rel_entr still holds b >= 0, which a weight of 0 on log(b) would not.
            mass = times(weight, x)
            value = RelEntr(mass, b) + times(weight, Entr(x))
            return Conjugate(value if self.tilted else value - mass, maximisers=(x, mass / b))
        return None

    def function(self, *settings: Any) -> tuple[Function, float]:
        return RelativeEntropy(float(self.tilted)), 1.0


class RelEntr(Divergence):
    name = "rel_entr"
    summary = "rel_entr(x, y): x log(x / y), for x, y >= 0"
    template = "scipy.special.rel_entr({0}, {1})"


class KlDiv(Divergence):
    name = "kl_div"
    summary = "kl_div(x, y): x log(x / y) - x + y, for x, y >= 0"
    template = "scipy.special.kl_div({0}, {1})"
    known_sign = Sign.NONNEGATIVE
    tilted = True
