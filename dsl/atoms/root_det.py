"""root_det(X), the geometric mean of the eigenvalues: det(X)^(1/n)."""

from __future__ import annotations

from math import isqrt
from typing import Any

import numpy as np

from karush.dsl.atoms.base import Conjugate, MatrixFunction
from karush.dsl.atoms.geometric_mean import NegativeGeometricMean
from karush.dsl.atoms.numerics import EPSILON, Homogeneous
from karush.dsl.atoms.settings import ZERO
from karush.dsl.atoms.symmetric import (
    NegativeLogDet,
    clip_semidefinite,
    determinant_factors,
    eigenvalues,
    on_eigenvalues,
)
from karush.dsl.constants import Inv
from karush.dsl.nodes import Node, Size
from karush.dsl.problem import Constraint
from karush.dsl.properties import Curvature, Facts, Sign
from karush.function import Array, Cones, Function

ON_SPECTRUM = NegativeGeometricMean()


class NegativeRootDet(Homogeneous):
    has_domain = True

    def value(self, z: Array) -> Array:
        values = eigenvalues(z)
        is_rounding = values.min() >= -values.size * EPSILON * values.max()
        return ON_SPECTRUM.value(np.maximum(values, 0) if is_rounding else values)

    def gradient(self, z: Array) -> Array:
        return on_eigenvalues(z, ON_SPECTRUM.gradient)

    def into_dual_set(self, u: Array) -> Array:
        return on_eigenvalues(u, ON_SPECTRUM.into_dual_set)

    def clip(self, z: Array) -> Array:
        return clip_semidefinite(z)

    def interior(self, groups: int, width: int) -> Array:
        return NegativeLogDet().interior(groups, width)

    def cone_form(self, cones: Cones, z: Any) -> Any:
        return ON_SPECTRUM.cone_form(cones, determinant_factors(cones, z).reshape(1, isqrt(z.shape[1])))


class RootDet(MatrixFunction):
    name = "root_det"
    summary = "det(X)^(1/n), for a positive semidefinite X of order n"
    template = "np.exp(np.mean(scipy.special.xlogy(1, np.linalg.eigvalsh({0} + {0}.T) / 2)))"
    bends = Curvature.CONCAVE
    known_sign = Sign.NONNEGATIVE
    symmetric_operands = (0,)

    def domain(self, facts: Facts) -> tuple[Constraint, ...]:
        return (Constraint(self.args[0], ">>", ZERO),)

    def pullback(self, index: int, weight: Node) -> Node:
        (x,) = self.args
        return weight * self / Size(x.shape[0]) * Inv(x.T)

    def joint_conjugate(self, slopes: tuple[Node, ...], weight: Node, facts: Facts) -> Conjugate:
        (u,) = slopes
        return Conjugate(ZERO, (Constraint(RootDet(-u), ">=", weight / Size(u.shape[0])),))

    def function_of(self, shapes: list[tuple[int, ...]], *settings: Any) -> tuple[Function, float]:
        return NegativeRootDet(), -1.0
