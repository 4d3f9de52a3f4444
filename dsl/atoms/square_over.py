"""A square over a positive number: x^2 ./ y and ||x||^2 / y."""

from __future__ import annotations

from typing import Any

import numpy as np

from karush.dsl.algebra import NUMPY_AXIS, gather
from karush.dsl.atoms.base import Atom, Conjugate, Entrywise, Reduction
from karush.dsl.atoms.norm import Norm
from karush.dsl.atoms.numerics import row_sums
from karush.dsl.atoms.perspective import HasPerspective, PerspectiveOf
from karush.dsl.atoms.piecewise import square_over_form
from karush.dsl.atoms.power import Power
from karush.dsl.atoms.settings import TWO, ZERO, can_divide_by, nonnegative, times
from karush.dsl.nodes import Node, Number, Shape
from karush.dsl.problem import Constraint
from karush.dsl.properties import Facts, Monotonicity, Sign
from karush.function import Array, Cones, Function, Hessian


class SquaredLength(HasPerspective):
    smooth = True

    def value(self, z: Array) -> Array:
        return row_sums(z * z)

    def gradient(self, z: Array) -> Array:
        return 2 * z

    def hessian(self, z: Array) -> Hessian:
        return Hessian(np.full(z.shape, 2.0))

    def conjugate(self, u: Array) -> tuple[Array, Array]:
        return u, self.value(u) / 4

    def perspective_form(self, cones: Cones, z: Any, scale: Any) -> Any:
        return square_over_form(cones, z, scale)


class SquareRatio(PerspectiveOf):
    """||x||^2 / y, with y in the last column. Long rows are better served by the cone form than by a dense Hessian."""

    fades = True

    def __init__(self, smooth: bool = True) -> None:
        super().__init__(SquaredLength())
        self.smooth = smooth


class SquareOverPositive(Atom):
    """Its value at 0 / 0 is 0, which closes it."""

    arity = 2
    known_sign = Sign.NONNEGATIVE

    def squared(self, x: Node) -> Node:
        raise NotImplementedError

    @property
    def spelling(self) -> Node:
        return self.squared(self.args[0]) / self.args[1]

    def monotonicity(self, index: int, facts: Facts) -> Monotonicity:
        return Monotonicity.DECREASING if index else Monotonicity.away_from_zero(facts.sign(self.args[0]))

    def requirements(self, facts: Facts) -> tuple[Constraint, ...]:
        return nonnegative(self.args[1])

    def square_conjugate(self, slope: Node, weight: Node, facts: Facts) -> Node:
        divisor = times(Number(4), weight)
        if can_divide_by(weight, facts):
            return self.squared(slope) / divisor
        return type(self)(slope, divisor, **self.options)

    def joint_conjugate(self, slopes: tuple[Node, ...], weight: Node, facts: Facts) -> Conjugate:
        return Conjugate(ZERO, (Constraint(self.square_conjugate(slopes[0], weight, facts) + slopes[1], "<=", ZERO),))

    def conjugate_with_data(self, slopes: tuple[Node, ...], weight: Node, facts: Facts) -> Conjugate | None:
        if not self.args[1].is_constant:
            return None
        return Conjugate(self.args[1] * self.square_conjugate(slopes[0], weight, facts))


class SquareOver(SquareOverPositive, Entrywise):
    template = "{0} ** 2 / np.where({0} == 0, 1, {1})"

    def squared(self, x: Node) -> Node:
        return Power(x, 2)

    def pullback(self, index: int, weight: Node) -> Node:
        ratio = self.args[0] / self.args[1]
        return gather(-(weight * Power(ratio, 2)) if index else TWO * weight * ratio, self.args[index])

    def function(self, *settings: Any) -> tuple[Function, float]:
        return SquareRatio(), 1.0


class QuadOverLin(SquareOverPositive, Reduction):
    def infer_shape(self) -> Shape:
        shape = super().infer_shape()
        if self.args[1].shape not in ((), shape):
            raise self.misfit("A squared norm is divided by a scalar, or by one number for each row or column.")
        return shape

    def numpy(self) -> str:
        top = f"np.sum({{0}} ** 2, axis={NUMPY_AXIS[self.axis]})"
        return f"{top} / np.where({top} == 0, 1, {{1}})"

    def squared(self, x: Node) -> Node:
        return Power(Norm(x, 2, axis=self.axis) if x.shape else x, 2)

    def pullback(self, index: int, weight: Node) -> Node:
        x, y = self.args
        return gather(-(weight * self / y), y) if index else TWO * self.repeated(weight / y) * x

    def function(self, *settings: Any) -> tuple[Function, float]:
        return SquareRatio(smooth=False), 1.0
