"""hypot(x, c) = sqrt(x^2 + c^2), a smooth stand-in for |x|."""

from __future__ import annotations

from typing import Any

import numpy as np

from karush.dsl import atoms
from karush.dsl.algebra import gather
from karush.dsl.atoms.base import Conjugate
from karush.dsl.atoms.numerics import EDGE, increasing_root
from karush.dsl.atoms.piecewise import Absolute, Even
from karush.dsl.atoms.settings import nonnegative, times
from karush.dsl.nodes import Node
from karush.dsl.properties import Facts, Sign
from karush.function import Array, Cones, Function, Hessian


class Hyperbola(Function):
    """sqrt(z^2 + floor^2), with a floor that is a number or one for each group."""

    fades = True

    def __init__(self, floor: float | Array) -> None:
        self.smooth = bool(np.all(floor != 0))
        self.floor = np.maximum(np.abs(floor), EDGE).reshape(-1, 1)
        self.smoothness = 1 / float(np.min(self.floor))

    def value(self, z: Array) -> Array:
        return np.hypot(z, self.floor)[:, 0]

    def gradient(self, z: Array) -> Array:
        return z / np.hypot(z, self.floor)

    def hessian(self, z: Array) -> Hessian:
        length = np.hypot(z, self.floor)
        return Hessian(np.square(self.floor / length) / length)

    def conjugate(self, u: Array) -> tuple[Array, Array]:
        u = np.clip(u, -1, 1)
        return u, -(self.floor * np.sqrt((1 - u) * (1 + u)))[:, 0]

    def prox(self, z: Array, step: Array) -> Array:
        def equation(v: Array) -> tuple[Array, Array]:
            return v - z + step * self.gradient(v), 1 + step * self.hessian(v).apply(np.ones_like(v))

        return increasing_root(equation, np.minimum(z, 0), np.maximum(z, 0))

    def recession(self, direction: Array) -> tuple[Array, Array]:
        return direction, np.abs(direction[:, 0])

    def cone_form(self, cones: Cones, z: Any) -> Any:
        top = cones.variable(z.shape[0])
        cones.second_order(top, cones.concatenate([z, self.floor + np.zeros(z.shape)], 1))
        return top


class Hypot(Even):
    name = "hypot"
    summary = "hypot(x, c): sqrt(x^2 + c^2), with c data"
    template = "np.hypot({0}, {1})"

    def sign(self, facts: Facts) -> Sign:
        return Sign.NONNEGATIVE | (facts.sign(self.args[1]) & Sign.NONZERO)

    def is_smooth(self, facts: Facts) -> bool:
        return Sign.NONZERO in facts.sign(self.args[1])

    def pullback(self, index: int, weight: Node) -> Node:
        return gather(weight * self.args[index] / self, self.args[index])

    def joint_conjugate(self, slopes: tuple[Node, ...], weight: Node, facts: Facts) -> Conjugate:
        (u,), floor = slopes, self.args[1]
        floor = floor if Sign.NONNEGATIVE in facts.sign(floor) else atoms.Abs(floor)
        if weight.is_constant:
            width: Node = atoms.Sqrt(times(weight, weight) - atoms.Power(u, 2))
            return Conjugate(-times(floor, width), maximisers=(times(floor, u) / width,))
        width = atoms.RootProduct(weight - u, weight + u)
        return Conjugate(-times(floor, width), nonnegative(weight - u, weight + u), (times(floor, u) / width,))

    def function(self, *settings: Any) -> tuple[Function, float]:
        return Hyperbola(settings[0]) if np.any(settings[0]) else Absolute(), 1.0
