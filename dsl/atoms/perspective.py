"""The perspective t f(x / t) of an atom f. A dual needs it where a multiplier weighs f's conjugate.

An atom gets one by subclassing `Perspective` in its own file, and by giving its Function a `perspective_form`.
"""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from karush.dsl.algebra import Dot, gather
from karush.dsl.atoms.base import Atom, Conjugate
from karush.dsl.atoms.numerics import EDGE, Homogeneous, quiet
from karush.dsl.atoms.settings import ZERO, nonnegative
from karush.dsl.nodes import Node
from karush.dsl.problem import Constraint
from karush.dsl.properties import Curvature, Facts, Monotonicity, Sign
from karush.function import Array, Cones, Function, Hessian


class HasPerspective(Function):
    def perspective_form(self, cones: Cones, z: Any, scale: Any) -> Any:
        """The cone form of scale f(z / scale)."""
        raise NotImplementedError

    def cone_form(self, cones: Cones, z: Any) -> Any:
        return self.perspective_form(cones, z, np.ones(z.shape[0]))


class PerspectiveOf(Homogeneous):
    """t f(z / t), with t in the last column."""

    smooth = True
    has_domain = True

    def __init__(self, inner: HasPerspective) -> None:
        self.inner = inner

    @staticmethod
    def split(z: Array) -> tuple[Array, Array]:
        scale = np.maximum(z[:, -1:], EDGE)
        return z[:, :-1] / scale, scale

    @quiet
    def value(self, z: Array) -> Array:
        ratio, scale = self.split(z)
        direction, slope = self.inner.recession(z[:, :-1])
        limit = np.where((direction == z[:, :-1]).all(axis=1) & (z[:, -1] == 0), slope, np.inf)
        return np.where(z[:, -1] > 0, scale[:, 0] * self.inner.value(ratio), limit)

    @quiet
    def gradient(self, z: Array) -> Array:
        ratio, _ = self.split(z)
        slope = self.inner.gradient(ratio)
        return np.column_stack([slope, self.inner.value(ratio) - (slope * ratio).sum(axis=1)])

    @quiet
    def hessian(self, z: Array) -> Hessian:
        ratio, scale = self.split(z)
        inner, width = self.inner.hessian(ratio), ratio.shape[1]
        lift = np.concatenate([np.broadcast_to(np.eye(width), (len(z), width, width)), -ratio[:, :, None]], axis=2)
        bent = np.stack([inner.apply(lift[:, :, k]) for k in range(width + 1)], axis=2)
        return Hessian(blocks=lift.transpose(0, 2, 1) @ bent / scale[:, :, None])

    def into_dual_set(self, u: Array) -> Array:
        found = self.inner.conjugate(u[:, :-1])
        assert found is not None
        return np.column_stack([found[0], np.minimum(u[:, -1], -found[1])])

    def clip(self, z: Array) -> Array:
        return np.column_stack([self.inner.clip(z[:, :-1]), np.maximum(z[:, -1], 0)])

    def interior(self, groups: int, width: int) -> Array:
        return np.column_stack([self.inner.interior(groups, width - 1), np.ones(groups)])

    def cone_form(self, cones: Cones, z: Any) -> Any:
        return self.inner.perspective_form(cones, z[:, :-1], z[:, -1])


class Perspective(Atom):
    """Its arguments are x, t and the settings of f, which is the atom `of`."""

    arity = 2
    of: ClassVar[type[Atom]]

    @property
    def plain(self) -> Atom:
        """f(x), with x as large as the result."""
        x, scale, *settings = self.args
        return self.of(x if x.shape or not self.shape else x + 0 * scale, *settings, span=self.span)

    def sign(self, facts: Facts) -> Sign:
        return self.plain.sign(facts).weak

    def curvature(self, facts: Facts) -> Curvature:
        return self.plain.curvature(facts)

    def monotonicity(self, index: int, facts: Facts) -> Monotonicity:
        return self.plain.monotonicity(0, facts) if index == 0 else Monotonicity.NONE

    def domain(self, facts: Facts) -> tuple[Constraint, ...]:
        return self.plain.domain(facts) + nonnegative(self.args[1])

    def requirements(self, facts: Facts) -> tuple[Constraint, ...]:
        return self.plain.requirements(facts)

    def pullback(self, index: int, weight: Node) -> Node:
        x, scale, *settings = self.args
        at_ratio = self.of(x / scale, *settings)
        if index > 1:
            return at_ratio.pullback(index - 1, scale * weight)
        if index == 0:
            return gather(at_ratio.pullback(0, weight), x)
        slope = at_ratio.pullback(0, weight)
        tangent = slope * (x / scale) if slope.shape == self.shape else Dot(slope, x / scale)
        return gather(weight * at_ratio - tangent, scale)

    def joint_conjugate(self, slopes: tuple[Node, ...], weight: Node, facts: Facts) -> Conjugate:
        inner = self.plain.joint_conjugate(slopes[:1], weight, facts)
        return Conjugate(ZERO, (*inner.constraints, Constraint(slopes[1] + inner.value, "<=", ZERO)))

    def function(self, *settings: Any) -> tuple[Function, float]:
        return perspective_of(*self.plain.function(*settings))


def perspective_of(inner: Function, sign: float) -> tuple[Function, float]:
    assert isinstance(inner, HasPerspective)
    return PerspectiveOf(inner), sign
