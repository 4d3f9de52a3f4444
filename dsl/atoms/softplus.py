"""softplus(x) = log(1 + exp(x)), the logistic loss."""

from __future__ import annotations

from typing import Any

import numpy as np

from karush.dsl import atoms
from karush.dsl.atoms.base import Conjugate, Entrywise
from karush.dsl.atoms.derivatives import Sigmoid
from karush.dsl.atoms.numerics import EPSILON, increasing_root, quiet, x_log_x
from karush.dsl.atoms.settings import ONE
from karush.dsl.nodes import Node
from karush.dsl.properties import Facts, Monotonicity, Sign
from karush.function import Array, Cones, Function, Hessian


def _decay(z: Array) -> Array:
    """exp(-|z|), in one new array."""
    result = np.copysign(z, -1.0)
    return np.exp(result, out=result)


class Logistic(Function):
    smooth = True
    smoothness = 0.25
    fades = True

    def value(self, z: Array) -> Array:
        result = _decay(z[:, 0])
        np.log1p(result, out=result)
        result += np.maximum(z[:, 0], 0)
        return result

    @quiet
    def gradient(self, z: Array) -> Array:
        result = z * -1.0
        np.exp(result, out=result)
        result += 1
        return np.reciprocal(result, out=result)

    def hessian(self, z: Array) -> Hessian:
        result = _decay(z)
        result /= np.square(1 + result)
        return Hessian(result)

    def conjugate(self, u: Array) -> tuple[Array, Array]:
        u = np.clip(u, 0, 1)
        return u, (x_log_x(u) + (1 - u) * np.log1p(-np.minimum(u, 1 - EPSILON / 2)))[:, 0]

    def prox(self, z: Array, step: Array) -> Array:
        def equation(v: Array) -> tuple[Array, Array]:
            chance = self.gradient(v)
            return v - z + step * chance, 1 + step * chance * (1 - chance)

        return increasing_root(equation, z - step, z)

    def recession(self, direction: Array) -> tuple[Array, Array]:
        return direction, np.maximum(direction[:, 0], 0)

    def cone_form(self, cones: Cones, z: Any) -> Any:
        groups = z.shape[0]
        top, share = cones.variable(groups), cones.variable(groups)
        cones.exponential(z[:, 0] - top, np.ones(groups), share)
        cones.exponential(-top, np.ones(groups), 1.0 - share)
        return top


class Softplus(Entrywise):
    name = "softplus"
    summary = "log(1 + exp(x))"
    template = "np.maximum({0}, 0) + np.log1p(np.exp(-np.abs({0})))"
    trend = Monotonicity.INCREASING
    known_sign = Sign.POSITIVE

    def pullback(self, index: int, weight: Node) -> Node:
        return weight * Sigmoid(self.args[0])

    def joint_conjugate(self, slopes: tuple[Node, ...], weight: Node, facts: Facts) -> Conjugate:
        (u,) = slopes
        if weight == ONE:
            value: Node = -(atoms.Entr(u) + atoms.Entr(1 - u))
        else:
            value = atoms.RelEntr(u, weight) + atoms.RelEntr(weight - u, weight)
        return Conjugate(value, maximisers=(atoms.Log(u / (weight - u)),))

    def function(self, *settings: Any) -> tuple[Function, float]:
        return Logistic(), 1.0
