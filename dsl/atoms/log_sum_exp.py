"""log_sum_exp(x), the smooth maximum."""

from __future__ import annotations

from typing import Any

import numpy as np

from karush.dsl import atoms
from karush.dsl.atoms.base import Conjugate, Reduction
from karush.dsl.atoms.derivatives import Softmax
from karush.dsl.atoms.numerics import flat, normalised, row_sums, x_log_x
from karush.dsl.atoms.perspective import HasPerspective
from karush.dsl.atoms.settings import ONE
from karush.dsl.nodes import Node
from karush.dsl.problem import Constraint
from karush.dsl.properties import Facts, Monotonicity, Sign
from karush.function import Array, Cones, Function, Hessian

# NumPy reduces and broadcasts over rows shorter than this much faster when they are stored as columns.
SHORT_ROW = 32


def _shifted_exp(z: Array) -> tuple[Array, Array]:
    """exp(z - top) and top, the largest entry of each row."""
    result = np.array(z, dtype=float, order="F" if z.shape[1] < SHORT_ROW else "K")
    top = result.max(axis=1)
    result -= top[:, None]
    return np.exp(result, out=result), top


class SmoothMaximum(HasPerspective):
    smooth = True
    smoothness = 0.5
    fades = True

    def value(self, z: Array) -> Array:
        terms, top = _shifted_exp(z)
        return top + np.log(row_sums(terms))

    def gradient(self, z: Array) -> Array:
        terms, _ = _shifted_exp(z)
        terms /= row_sums(terms)[:, None]
        return np.ascontiguousarray(terms)

    def hessian(self, z: Array) -> Hessian:
        chances = self.gradient(z)
        return Hessian(diagonal=chances, downdate=chances)

    def expansion(self, z: Array) -> tuple[Array, Array, Hessian]:
        terms, top = _shifted_exp(z)
        totals = row_sums(terms)
        chances = np.divide(terms, totals[:, None], order="C")
        return top + np.log(totals), chances, Hessian(diagonal=chances, downdate=chances)

    def conjugate(self, u: Array) -> tuple[Array, Array]:
        u = normalised(u)
        return u, row_sums(x_log_x(u))

    def recession(self, direction: Array) -> tuple[Array, Array]:
        return direction, direction.max(axis=1)

    def perspective_form(self, cones: Cones, z: Any, scale: Any) -> Any:
        top, shares = cones.variable(z.shape[0]), cones.variable(*z.shape)
        scales = flat(scale.reshape(z.shape[0], 1), z.shape)
        cones.exponential(flat(z - top.reshape(z.shape[0], 1), z.shape), scales, flat(shares, z.shape))
        cones.nonnegative(scale - shares.sum(1))
        return top


class LogSumExp(Reduction):
    name = "log_sum_exp"
    summary = "log(sum(exp(x))); also by rows or cols"
    template = "scipy.special.logsumexp({0}, AXIS)"
    trend = Monotonicity.INCREASING

    def sign(self, facts: Facts) -> Sign:
        sign = facts.sign(self.args[0])
        return sign & Sign.POSITIVE if Sign.NONNEGATIVE in sign else Sign.UNKNOWN

    def pullback(self, index: int, weight: Node) -> Node:
        return self.repeated(weight) * Softmax(self.args[0], axis=self.axis)

    def joint_conjugate(self, slopes: tuple[Node, ...], weight: Node, facts: Facts) -> Conjugate:
        (u,) = slopes
        value = -self.summed(atoms.Entr(u)) if weight == ONE else self.summed(atoms.RelEntr(u, self.repeated(weight)))
        return Conjugate(value, (Constraint(self.summed(u), "=", weight),))

    def function(self, *settings: Any) -> tuple[Function, float]:
        return SmoothMaximum(), 1.0
