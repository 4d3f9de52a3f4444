"""exp(x) and log(x)."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy

from karush.dsl import atoms
from karush.dsl.atoms.base import Conjugate, Entrywise
from karush.dsl.atoms.numerics import EDGE, TINY, OnHalfLine, quiet, x_log_x
from karush.dsl.atoms.perspective import HasPerspective, Perspective
from karush.dsl.atoms.settings import ONE, limits, nonnegative, over
from karush.dsl.nodes import Node
from karush.dsl.problem import Constraint
from karush.dsl.properties import Curvature, Facts, Monotonicity, Sign
from karush.function import Array, Cones, Function, Hessian


class Exponential(HasPerspective):
    smooth = True
    fades = True

    def value(self, z: Array) -> Array:
        return self.gradient(z)[:, 0]

    @quiet
    def gradient(self, z: Array) -> Array:
        return np.exp(z)

    def hessian(self, z: Array) -> Hessian:
        return Hessian(self.gradient(z))

    def conjugate(self, u: Array) -> tuple[Array, Array]:
        u = np.maximum(u, 0)
        return u, (x_log_x(u) - u)[:, 0]

    @quiet
    def prox(self, z: Array, step: Array) -> Array:
        drop = scipy.special.wrightomega(z + np.log(step))
        return np.where(drop > 1, np.log(drop / step), z - drop)

    def recession(self, direction: Array) -> tuple[Array, Array]:
        return np.minimum(direction, 0), np.zeros(len(direction))

    def perspective_form(self, cones: Cones, z: Any, scale: Any) -> Any:
        top = cones.variable(z.shape[0])
        cones.exponential(z[:, 0], scale, top)
        return top


@quiet
def log_prox(z: Array, step: Array) -> Array:
    """The positive root of v^2 - z v = step, without cancellation."""
    larger = (np.abs(z) + np.hypot(z, 2 * np.sqrt(step))) / 2
    return np.where(z >= 0, larger, step / larger)


class NegativeLog(OnHalfLine):
    falls_without_limit = True

    @quiet
    def value(self, z: Array) -> Array:
        return -np.log(np.maximum(z[:, 0], 0))

    def gradient(self, z: Array) -> Array:
        return -1 / np.maximum(z, TINY)

    def hessian(self, z: Array) -> Hessian:
        return Hessian(np.square(1 / np.maximum(z, EDGE)))

    def conjugate(self, u: Array) -> tuple[Array, Array]:
        u = np.minimum(u, -TINY)
        return u, -1 - np.log(-u[:, 0])

    def prox(self, z: Array, step: Array) -> Array:
        return log_prox(z, step)

    def recession(self, direction: Array) -> tuple[Array, Array]:
        return self.clip(direction), np.zeros(len(direction))

    def cone_form(self, cones: Cones, z: Any) -> Any:
        top = cones.variable(z.shape[0])
        cones.exponential(-top, np.ones(z.shape[0]), z[:, 0])
        return top


class Exp(Entrywise):
    name = "exp"
    summary = "exponential"
    template = "np.exp({0})"
    trend = Monotonicity.INCREASING
    known_sign = Sign.POSITIVE

    def pullback(self, index: int, weight: Node) -> Node:
        return weight * self

    def joint_conjugate(self, slopes: tuple[Node, ...], weight: Node, facts: Facts) -> Conjugate:
        (u,) = slopes
        entropy = -atoms.Entr(u) if weight == ONE else atoms.RelEntr(u, weight)
        return Conjugate(entropy - u, maximisers=(Log(over(u, weight)),))

    def function(self, *settings: Any) -> tuple[Function, float]:
        return Exponential(), 1.0


class ExpPerspective(Perspective, Entrywise):
    name = "persp_exp"
    summary = "persp_exp(x, t): t exp(x / t), for t >= 0"
    template = "np.exp({0} / np.maximum({1}, 1e-300) + np.log(np.maximum({1}, 1e-300)))"
    of = Exp


class Log(Entrywise):
    name = "log"
    summary = "natural logarithm, for x > 0"
    template = "np.log({0})"
    bends = Curvature.CONCAVE
    trend = Monotonicity.INCREASING

    def sign(self, facts: Facts) -> Sign:
        low, high = limits(self.args[0], facts)
        if low >= 1:
            return Sign.POSITIVE if low > 1 else Sign.NONNEGATIVE
        return Sign.NEGATIVE if high < 1 else Sign.NONPOSITIVE if high == 1 else Sign.UNKNOWN

    def domain(self, facts: Facts) -> tuple[Constraint, ...]:
        return nonnegative(self.args[0])

    def pullback(self, index: int, weight: Node) -> Node:
        return weight / self.args[0]

    def joint_conjugate(self, slopes: tuple[Node, ...], weight: Node, facts: Facts) -> Conjugate:
        (u,) = slopes
        value = -Log(-u) if weight == ONE else atoms.RelEntr(weight, -u)
        return Conjugate(value - weight, maximisers=(-(weight / u),))

    def function(self, *settings: Any) -> tuple[Function, float]:
        return NegativeLog(), -1.0
