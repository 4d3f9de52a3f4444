"""log(sum(w .* exp(x))) with weights that may be zero, as in a sum over a risk set."""

from __future__ import annotations

from typing import Any

import numpy as np

from karush.dsl import atoms
from karush.dsl.algebra import mismatch, reduced_shape
from karush.dsl.atoms.base import Conjugate, Reduction
from karush.dsl.atoms.log_sum_exp import SmoothMaximum
from karush.dsl.atoms.numerics import TINY, flat, row_sums, x_log_x
from karush.dsl.atoms.settings import at_least, times
from karush.dsl.nodes import Node, Shape
from karush.dsl.problem import Constraint
from karush.dsl.properties import Facts, Monotonicity
from karush.errors import DataError
from karush.function import Array, Cones, Function, Hessian


class WeightedMaximum(SmoothMaximum):
    """The weights come by rows of the operand, which `by_columns` says are the Function's columns."""

    def __init__(self, weights: Array, by_columns: bool) -> None:
        self.weights, self.by_columns = weights, by_columns
        self._layouts: dict[tuple[int, ...], tuple[Array, Array]] = {}

    def laid_out(self, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """Which entries count, and the logarithms of their weights."""
        if shape not in self._layouts:
            weights = self.weights.reshape(shape[::-1]).T if self.by_columns else self.weights.reshape(shape)
            counts = weights > 0
            if not counts.any(axis=1).all():
                raise DataError("The weights in a sum of exponentials are all zero, so it has no logarithm.")
            self._layouts[shape] = counts, np.log(np.where(counts, weights, 1.0))
        return self._layouts[shape]

    def shifted(self, z: Array) -> Array:
        counts, offsets = self.laid_out(z.shape)
        return np.where(counts, z + offsets, -np.inf)

    def value(self, z: Array) -> Array:
        return super().value(self.shifted(z))

    def gradient(self, z: Array) -> Array:
        return super().gradient(self.shifted(z))

    def expansion(self, z: Array) -> tuple[Array, Array, Hessian]:
        return super().expansion(self.shifted(z))

    def conjugate(self, u: Array) -> tuple[Array, Array]:
        counts, offsets = self.laid_out(u.shape)
        u = np.maximum(u, TINY) * counts
        u /= row_sums(u)[:, None]
        return u, row_sums(x_log_x(u) - u * offsets)

    def recession(self, direction: Array) -> tuple[Array, Array]:
        return direction, np.where(self.laid_out(direction.shape)[0], direction, -np.inf).max(axis=1)

    def cone_form(self, cones: Cones, z: Any) -> Any:
        # An entry with no weight gets the share exp(0), which is then allowed for.
        counts, offsets = self.laid_out(tuple(z.shape))
        top, shares = cones.variable(z.shape[0]), cones.variable(*z.shape)
        exponents = (z - top.reshape(z.shape[0], 1) + offsets) * counts.astype(float)
        cones.exponential(flat(exponents, z.shape), flat(1.0, z.shape), flat(shares, z.shape))
        cones.nonnegative(1.0 + (~counts).sum(axis=1) - shares.sum(1))
        return top


class WeightedLogSumExp(Reduction):
    name = "weighted_log_sum_exp"
    summary = "weighted_log_sum_exp(x, w): log(sum(w .* exp(x))), for data w >= 0; also by rows or cols"
    template = "scipy.special.logsumexp({0}, b={1}, AXIS)"
    trend = Monotonicity.INCREASING

    def infer_shape(self) -> Shape:
        if self.args[0].shape != self.args[1].shape:
            raise mismatch(self, *self.args)
        return reduced_shape(self, self.args[0])

    def requirements(self, facts: Facts) -> tuple[Constraint, ...]:
        return at_least(self.args[1], 0, facts)

    def pullback(self, index: int, weight: Node) -> Node:
        shares = atoms.Exp(self.args[0] - self.repeated(self))
        return self.repeated(weight) * (shares if index else self.args[1] * shares)

    def joint_conjugate(self, slopes: tuple[Node, ...], weight: Node, facts: Facts) -> Conjugate:
        (u,) = slopes
        value = self.summed(atoms.RelEntr(u, times(self.repeated(weight), self.args[1])))
        return Conjugate(value, (Constraint(self.summed(u), "=", weight),))

    def function(self, *settings: Any) -> tuple[Function, float]:
        return WeightedMaximum(np.asarray(settings[0]), self.axis == "cols"), 1.0
