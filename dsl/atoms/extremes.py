"""Largest and smallest entries: max, min and sum_largest."""

from __future__ import annotations

import operator
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from karush.dsl.algebra import NUMPY_AXIS, Add, gather
from karush.dsl.atoms.base import Atom, Conjugate, Entrywise, Reduction
from karush.dsl.atoms.derivatives import MaxMask, Step, TopMask
from karush.dsl.atoms.numerics import Homogeneous, increasing_root, project_on_simplex, row_sums
from karush.dsl.atoms.piecewise import Hinge
from karush.dsl.atoms.settings import ZERO, at_least, times
from karush.dsl.nodes import Node
from karush.dsl.problem import Constraint
from karush.dsl.properties import Curvature, Facts, Monotonicity, Sign
from karush.function import Array, Cones, Function


class LargestEntry(Homogeneous):
    """max(side z): with side -1, the negative of the smallest entry."""

    def __init__(self, side: float = 1.0) -> None:
        self.side, self.largest_of = side, (side,)

    def value(self, z: Array) -> Array:
        return (self.side * z).max(axis=1)

    def gradient(self, z: Array) -> Array:
        largest = self.side * z == self.value(z)[:, None]
        return self.side * largest / largest.sum(axis=1, keepdims=True)

    def into_dual_set(self, u: Array) -> Array:
        return self.side * project_on_simplex(self.side * u, 1.0)

    def prox(self, z: Array, step: Array) -> Array:
        return z - self.side * project_on_simplex(self.side * z, step)

    def cone_form(self, cones: Cones, z: Any) -> Any:
        top = cones.variable(z.shape[0], 1)
        cones.nonnegative(top - z * self.side)
        return top[:, 0]


class LargestEntries(Homogeneous):
    """The sum of the `count` largest entries, which need not be a whole number of them."""

    def __init__(self, count: float) -> None:
        self.count = count

    def value(self, z: Array) -> Array:
        return np.sort(z, axis=1) @ np.clip(self.count - np.arange(z.shape[1])[::-1], 0, 1)

    def gradient(self, z: Array) -> Array:
        return np.clip(self.count - np.argsort(np.argsort(-z, axis=1), axis=1), 0.0, 1.0)

    def into_dual_set(self, u: Array) -> Array:
        def shortfall(level: Array) -> tuple[Array, Array]:
            shares = np.clip(u - level[:, None], 0, 1)
            return self.count - row_sums(shares), row_sums((shares > 0) & (shares < 1))

        # The level lies just under the entry that completes the count. Measuring from there keeps it near 1.
        u = u - np.sort(u, axis=1)[:, [-int(np.clip(np.ceil(self.count), 1, u.shape[1]))]] + 2
        return np.clip(u - increasing_root(shortfall, np.ones(len(u)), np.full(len(u), 2.0))[:, None], 0, 1)

    def prox(self, z: Array, step: Array) -> Array:
        return z - step * self.into_dual_set(z / step)

    def cone_form(self, cones: Cones, z: Any) -> Any:
        groups, width = z.shape
        level = cones.variable(groups, 1)
        excess = Hinge().cone_form(cones, (z - level).reshape(groups * width, 1))
        return excess.reshape(groups, width).sum(1) + level[:, 0] * self.count


class Extreme(Atom):
    trend = Monotonicity.INCREASING
    has_kinks = True
    side: ClassVar[float] = 1.0  # -1 for a minimum

    def curvature(self, facts: Facts) -> Curvature:
        return Curvature.CONVEX if self.side > 0 else Curvature.CONCAVE

    def sign(self, facts: Facts) -> Sign:
        signs = [facts.sign(arg) for arg in self.args]
        outward = Sign.NONNEGATIVE if self.side > 0 else Sign.NONPOSITIVE
        return reduce(
            operator.or_, (sign & ~-outward for sign in signs if outward in sign), reduce(operator.and_, signs)
        )

    def oriented(self, node: Node) -> Node:
        return node if self.side > 0 else -node

    def is_share(self, slope: Node) -> Constraint:
        return Constraint(slope, ">=" if self.side > 0 else "<=", ZERO)

    def function(self, *settings: Any) -> tuple[Function, float]:
        return LargestEntry(self.side), self.side


class ExtremeArgument(Extreme, Entrywise):
    arity = None

    def numpy(self) -> str:
        pair = "np.maximum" if self.side > 0 else "np.minimum"
        return reduce(lambda left, right: f"{pair}({left}, {right})", (f"{{{k}}}" for k in range(len(self.args))))

    def pullback(self, index: int, weight: Node) -> Node:
        # A tie goes to the first argument in this order, which makes the derivative of max(x, 0) step(x).
        order = sorted(range(len(self.args)), key=lambda k: not self.args[k].is_constant)
        for other in order:
            lead = self.oriented(self.args[index] - self.args[other])
            if other != index:
                weight = weight * (Step(lead) if order.index(other) < order.index(index) else 1 - Step(-lead))
        return gather(weight, self.args[index])

    def joint_conjugate(self, slopes: tuple[Node, ...], weight: Node, facts: Facts) -> Conjugate:
        return Conjugate(ZERO, (Constraint(Add(*slopes), "=", self.oriented(weight)), *map(self.is_share, slopes)))

    def conjugate_with_data(self, slopes: tuple[Node, ...], weight: Node, facts: Facts) -> Conjugate | None:
        data = [arg for arg in self.args if arg.is_constant]
        free = [slope for arg, slope in zip(self.args, slopes) if not arg.is_constant]
        if not data or not free:
            return None
        level = type(self)(*data) if data[1:] else data[0]
        used = Add(*free) if free[1:] else free[0]
        value = ZERO if level == ZERO else level * (used - self.oriented(weight))
        return Conjugate(value, (*map(self.is_share, free), Constraint(self.oriented(used), "<=", weight)))


class Maximum(ExtremeArgument):
    """max(a, b, ...), entry by entry."""


class Minimum(ExtremeArgument):
    """min(a, b, ...), entry by entry."""

    side = -1.0


class ExtremeEntry(Extreme, Reduction):
    def pullback(self, index: int, weight: Node) -> Node:
        return self.repeated(weight) * MaxMask(self.oriented(self.args[0]), axis=self.axis)

    def joint_conjugate(self, slopes: tuple[Node, ...], weight: Node, facts: Facts) -> Conjugate:
        (u,) = slopes
        return Conjugate(ZERO, (Constraint(self.summed(u), "=", self.oriented(weight)), self.is_share(u)))


class Max(ExtremeEntry):
    name = "max"
    summary = "largest entry; also by rows or cols; max(a, b, ...) entry by entry"
    template = "np.max({0}, AXIS)"


class Min(ExtremeEntry):
    name = "min"
    summary = "smallest entry; also by rows or cols; min(a, b, ...) entry by entry"
    template = "np.min({0}, AXIS)"
    side = -1.0


class SumLargest(Reduction):
    name = "sum_largest"
    summary = "sum_largest(x, k): the sum of the k largest entries; also by rows or cols"
    trend = Monotonicity.INCREASING
    has_kinks = True

    def numpy(self) -> str:
        mask = TopMask(*self.args, axis=self.axis).numpy()
        return f"np.sum({{0}} * {mask}, axis={NUMPY_AXIS[self.axis]})"

    def sign(self, facts: Facts) -> Sign:
        return facts.sign(self.args[0]).weak

    def requirements(self, facts: Facts) -> tuple[Constraint, ...]:
        return (*at_least(self.args[1], 0, facts), Constraint(self.args[1], "<=", self.group_size))

    def pullback(self, index: int, weight: Node) -> Node:
        return super().pullback(index, weight) if index else self.repeated(weight) * TopMask(*self.args, axis=self.axis)

    def joint_conjugate(self, slopes: tuple[Node, ...], weight: Node, facts: Facts) -> Conjugate:
        (u,) = slopes
        shared_out = Constraint(self.summed(u), "=", times(self.args[1], weight))
        return Conjugate(ZERO, (shared_out, Constraint(u, ">=", ZERO), Constraint(u, "<=", self.repeated(weight))))

    def function(self, *settings: Any) -> tuple[Function, float]:
        return LargestEntries(float(np.ravel(settings[0])[0])), 1.0
