"""The piecewise linear and quadratic functions of one number: |x|, [x]_+, huber and the square."""

from __future__ import annotations

from typing import Any

import numpy as np

from karush.dsl import atoms
from karush.dsl.algebra import gather
from karush.dsl.atoms.base import Conjugate, Entrywise
from karush.dsl.atoms.derivatives import Clip, Signum, Step
from karush.dsl.atoms.numerics import Homogeneous
from karush.dsl.atoms.settings import TWO, ZERO, at_least, can_divide_by, times
from karush.dsl.nodes import Node, Number
from karush.dsl.problem import Constraint
from karush.dsl.properties import Facts, Monotonicity, Sign
from karush.function import Array, Cones, Function, Hessian, Piecewise, filled


class Kinked(Homogeneous):
    """Two slopes that meet at zero."""

    piecewise: Piecewise

    def value(self, z: Array) -> Array:
        return np.where(z[:, 0] > 0, self.piecewise.upper, self.piecewise.lower) * z[:, 0]

    def gradient(self, z: Array) -> Array:
        return self.into_dual_set(np.sign(z))

    def into_dual_set(self, u: Array) -> Array:
        return np.minimum(np.maximum(u, self.piecewise.lower), self.piecewise.upper)

    def prox(self, z: Array, step: Array) -> Array:
        return z - np.clip(z, step * self.piecewise.lower, step * self.piecewise.upper)

    def cone_form(self, cones: Cones, z: Any) -> Any:
        top = cones.variable(z.shape[0])
        for slope in self.piecewise[:2]:
            cones.nonnegative(top - z[:, 0] * slope if slope else top)
        return top


class Absolute(Kinked):
    piecewise = Piecewise(-1.0, 1.0, 0.0)

    def value(self, z: Array) -> Array:
        return np.abs(z[:, 0])


class Hinge(Kinked):
    piecewise = Piecewise(0.0, 1.0, 0.0)

    def value(self, z: Array) -> Array:
        return np.maximum(z[:, 0], 0)


def square_over_form(cones: Cones, rows: Any, divisor: Any) -> Any:
    """||rows[g]||^2 / divisor[g], by a rotated second-order cone."""
    top = cones.variable(rows.shape[0])
    cones.rotated(top, divisor, rows)
    return top


class Square(Function):
    smooth = True
    degree = 2.0
    piecewise = Piecewise(-np.inf, np.inf, 0.5)
    smoothness = 2.0

    def value(self, z: Array) -> Array:
        return np.square(z[:, 0])

    def gradient(self, z: Array) -> Array:
        return 2 * z

    def hessian(self, z: Array) -> Hessian:
        return Hessian(filled(z.shape, 2.0))

    def conjugate(self, u: Array) -> tuple[Array, Array]:
        return u, np.square(u[:, 0]) / 4

    def prox(self, z: Array, step: Array) -> Array:
        return z / (1 + 2 * step)

    def cone_form(self, cones: Cones, z: Any) -> Any:
        return square_over_form(cones, z, 1.0)


class SquaredHinge(Function):
    """[z]_+^2. It is smooth although its inner atom is not, so the lowering fuses the two."""

    smooth = True
    degree = 2.0
    piecewise = Piecewise(0.0, np.inf, 0.5)
    smoothness = 2.0

    def value(self, z: Array) -> Array:
        return np.square(np.maximum(z[:, 0], 0))

    def gradient(self, z: Array) -> Array:
        return 2 * np.maximum(z, 0)

    def hessian(self, z: Array) -> Hessian:
        return Hessian(2.0 * (z > 0))

    def conjugate(self, u: Array) -> tuple[Array, Array]:
        return Square().conjugate(np.maximum(u, 0))

    def prox(self, z: Array, step: Array) -> Array:
        return np.where(z > 0, z / (1 + 2 * step), z)

    def recession(self, direction: Array) -> tuple[Array, Array]:
        return np.minimum(direction, 0), np.zeros(len(direction))

    def cone_form(self, cones: Cones, z: Any) -> Any:
        above = cones.variable(*z.shape)
        cones.nonnegative(above - z)
        return Square().cone_form(cones, above)


class HuberLoss(Function):
    smooth = True
    smoothness = 2.0

    def __init__(self, threshold: float | Array) -> None:
        self.threshold = np.array(threshold, float).reshape(-1, 1)
        steepest = 2 * (self.threshold[:, 0] if np.ndim(threshold) else float(threshold))
        self.piecewise = Piecewise(-steepest, steepest, 0.5)

    def inner(self, z: Array) -> Array:
        return np.minimum(np.maximum(z, -self.threshold), self.threshold)

    def value(self, z: Array) -> Array:
        inner = self.inner(z)
        return (inner * (2 * z - inner))[:, 0]

    def gradient(self, z: Array) -> Array:
        return 2 * self.inner(z)

    def hessian(self, z: Array) -> Hessian:
        return Hessian(2.0 * (np.abs(z) < self.threshold))

    def conjugate(self, u: Array) -> tuple[Array, Array]:
        half = self.inner(u / 2)
        return 2 * half, np.square(half[:, 0])

    def prox(self, z: Array, step: Array) -> Array:
        return z - 2 * step * self.inner(z / (1 + 2 * step))

    def recession(self, direction: Array) -> tuple[Array, Array]:
        return direction, (2 * self.threshold * np.abs(direction))[:, 0]

    def cone_form(self, cones: Cones, z: Any) -> Any:
        inner = cones.variable(*z.shape)
        return Square().cone_form(cones, inner) + Absolute().cone_form(cones, z - inner) * (2 * self.threshold[:, 0])


def square_conjugate(slope: Node, weight: Node, facts: Facts) -> Conjugate:
    divisor = times(Number(4), weight)
    value = atoms.Power(slope, 2) / divisor if can_divide_by(weight, facts) else atoms.SquareOver(slope, divisor)
    return Conjugate(value, maximisers=(slope / times(TWO, weight),))


def within(slope: Node, limit: Node) -> Constraint:
    """|slope| <= limit, as a textbook writes it."""
    is_one_limit = slope.rank == 1 and not limit.shape
    return Constraint(atoms.Norm(slope, np.inf) if is_one_limit else Abs(slope), "<=", limit)


class Even(Entrywise):
    """A function of |x| that grows with it."""

    known_sign = Sign.NONNEGATIVE

    def monotonicity(self, index: int, facts: Facts) -> Monotonicity:
        return Monotonicity.away_from_zero(facts.sign(self.args[0]))


class Abs(Even):
    name = "abs"
    summary = "absolute value, |x|"
    template = "np.abs({0})"
    has_kinks = True

    def sign(self, facts: Facts) -> Sign:
        return Sign.NONNEGATIVE | (facts.sign(self.args[0]) & Sign.NONZERO)

    def pullback(self, index: int, weight: Node) -> Node:
        return weight * Signum(self.args[0])

    def joint_conjugate(self, slopes: tuple[Node, ...], weight: Node, facts: Facts) -> Conjugate:
        return Conjugate(ZERO, (within(slopes[0], weight),))

    def function(self, *settings: Any) -> tuple[Function, float]:
        return Absolute(), 1.0


class Pos(Entrywise):
    name = "pos"
    summary = "positive part, [x]_+"
    template = "np.maximum({0}, 0)"
    trend = Monotonicity.INCREASING
    known_sign = Sign.NONNEGATIVE
    has_kinks = True

    def pullback(self, index: int, weight: Node) -> Node:
        return weight * Step(self.args[0])

    def joint_conjugate(self, slopes: tuple[Node, ...], weight: Node, facts: Facts) -> Conjugate:
        return Conjugate(ZERO, (Constraint(slopes[0], ">=", ZERO), Constraint(slopes[0], "<=", weight)))

    def function(self, *settings: Any) -> tuple[Function, float]:
        return Hinge(), 1.0


class Huber(Even):
    name = "huber"
    summary = "huber(x, M): x^2 where |x| <= M, and 2 M |x| - M^2 beyond"
    template = "np.clip({0}, -{1}, {1}) * (2 * {0} - np.clip({0}, -{1}, {1}))"

    def requirements(self, facts: Facts) -> tuple[Constraint, ...]:
        return at_least(self.args[1], 0, facts)

    def pullback(self, index: int, weight: Node) -> Node:
        x, threshold = self.args
        half = Clip(x, -threshold, threshold) if index == 0 else Pos(Abs(x) - threshold)
        return gather(TWO * weight * half, self.args[index])

    def joint_conjugate(self, slopes: tuple[Node, ...], weight: Node, facts: Facts) -> Conjugate:
        steepest = times(weight, times(TWO, self.args[1]))
        return Conjugate(square_conjugate(slopes[0], weight, facts).value, (within(slopes[0], steepest),))

    def function(self, *settings: Any) -> tuple[Function, float]:
        return HuberLoss(settings[0]), 1.0
