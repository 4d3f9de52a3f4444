"""The p-norm of the entries of an array, or of each row or column."""

from __future__ import annotations

from math import inf
from typing import Any

import numpy as np

from karush.dsl.atoms.base import Conjugate, Reduction
from karush.dsl.atoms.derivatives import MaxMask, NormSlope, Signum, Unit
from karush.dsl.atoms.numerics import TINY, Homogeneous, flat, project_on_simplex, row_sums
from karush.dsl.atoms.piecewise import Abs, Absolute
from karush.dsl.atoms.power import checked_exponent
from karush.dsl.atoms.settings import ZERO, at_least, dual_exponent, limits, literal
from karush.dsl.nodes import Node
from karush.dsl.problem import Constraint
from karush.dsl.properties import Curvature, Facts, Monotonicity, Sign
from karush.function import Array, Cones, Function


def row_norms(z: Array, p: float) -> Array:
    """Shape (groups, 1). Powers are taken of entries scaled to at most 1, so none overflows."""
    if p == 2:
        return np.sqrt(np.einsum("gw,gw->g", z, z))[:, None]
    sizes = np.abs(z)
    if p == 1:
        return row_sums(sizes)[:, None]
    top = sizes.max(axis=1, keepdims=True, initial=0)
    return top if p == inf else top * row_sums((sizes / np.maximum(top, TINY)) ** p)[:, None] ** (1 / p)


class PNorm(Homogeneous):
    """For 1 < p < inf; the subclasses cover the ends."""

    def __init__(self, exponent: float) -> None:
        self.exponent = exponent
        self.dual_exponent = inf if exponent == 1 else 1 / (1 - 1 / exponent)

    def value(self, z: Array) -> Array:
        return row_norms(z, self.exponent)[:, 0]

    def gradient(self, z: Array) -> Array:
        return np.sign(z) * (np.abs(z) / np.maximum(row_norms(z, self.exponent), TINY)) ** (self.exponent - 1)

    def into_dual_set(self, u: Array) -> Array:
        return u / np.maximum(row_norms(u, self.dual_exponent), 1)

    def cone_form(self, cones: Cones, z: Any) -> Any:
        top, shares = cones.variable(z.shape[0], 1), cones.variable(*z.shape)
        cones.power(flat(shares, z.shape), flat(top, z.shape), flat(z, z.shape), 1 / self.exponent)
        cones.nonnegative(top[:, 0] - shares.sum(1))
        return top[:, 0]


class EuclideanNorm(PNorm):
    is_euclidean_norm = True

    def __init__(self) -> None:
        super().__init__(2.0)

    def prox(self, z: Array, step: Array) -> Array:
        length = row_norms(z, 2)
        return z * (np.maximum(length - step, 0) / np.maximum(length, TINY))

    def cone_form(self, cones: Cones, z: Any) -> Any:
        top = cones.variable(z.shape[0])
        cones.second_order(top, z)
        return top


class OneNorm(PNorm):
    def __init__(self) -> None:
        super().__init__(1.0)

    def into_dual_set(self, u: Array) -> Array:
        return np.clip(u, -1, 1)

    def prox(self, z: Array, step: Array) -> Array:
        return Absolute().prox(z, step)

    def cone_form(self, cones: Cones, z: Any) -> Any:
        return Absolute().cone_form(cones, z.reshape(z.shape[0] * z.shape[1], 1)).reshape(*z.shape).sum(1)


class InfinityNorm(PNorm):
    largest_of = (1.0, -1.0)

    def __init__(self) -> None:
        super().__init__(inf)

    def gradient(self, z: Array) -> Array:
        largest = np.abs(z) == row_norms(z, inf)
        return np.sign(z) * largest / largest.sum(axis=1, keepdims=True)

    def prox(self, z: Array, step: Array) -> Array:
        return np.where(row_norms(z, 1) <= step, 0, z - np.sign(z) * project_on_simplex(np.abs(z), step))

    def cone_form(self, cones: Cones, z: Any) -> Any:
        top = cones.variable(z.shape[0], 1)
        cones.nonnegative(top - z)
        cones.nonnegative(top + z)
        return top[:, 0]


class Norm(Reduction):
    name = "norm"
    summary = "norm(x, p): the p-norm, for p >= 1 or inf; also by rows or cols"
    known_sign = Sign.NONNEGATIVE
    has_kinks = True

    def numpy(self) -> str:
        if self.axis:
            return f"np.linalg.norm({{0}}, {{1}}, axis={int(self.axis == 'rows')})"
        entries = "{0}" if self.args[0].rank == 1 else "np.ravel({0})"
        if literal(self.args[1]) in (1, 2, inf):
            return f"np.linalg.norm({entries}, {{1}})"
        top = "np.max(np.abs({0}), initial=1e-300)"
        return f"{top} * np.linalg.norm({entries} / {top}, {{1}})"

    def curvature(self, facts: Facts) -> Curvature:
        p = self.args[1]
        return Curvature.CONVEX if p.is_constant and limits(p, facts)[1] >= 1 else Curvature.UNKNOWN

    def monotonicity(self, index: int, facts: Facts) -> Monotonicity:
        return Monotonicity.away_from_zero(facts.sign(self.args[0]))

    def requirements(self, facts: Facts) -> tuple[Constraint, ...]:
        return at_least(self.args[1], 1, facts)

    def pullback(self, index: int, weight: Node) -> Node:
        if index:
            return super().pullback(index, weight)
        x, p = self.args
        value = literal(p)
        if value == 1 or not x.shape:
            slope: Node = Signum(x)
        elif value == 2:
            slope = Unit(x, axis=self.axis)
        elif value == inf:
            slope = Signum(x) * MaxMask(Abs(x), axis=self.axis)
        else:
            slope = NormSlope(x, p, axis=self.axis)
        return self.repeated(weight) * slope

    def joint_conjugate(self, slopes: tuple[Node, ...], weight: Node, facts: Facts) -> Conjugate:
        dual = Norm(slopes[0], dual_exponent(self.args[1], facts), axis=self.axis)
        return Conjugate(ZERO, (Constraint(dual, "<=", weight),))

    def function(self, *settings: Any) -> tuple[Function, float]:
        p = float(np.ravel(settings[0])[0])
        special = {1.0: OneNorm, 2.0: EuclideanNorm, inf: InfinityNorm}.get(p)
        return special() if special else PNorm(checked_exponent(self, p)), 1.0
