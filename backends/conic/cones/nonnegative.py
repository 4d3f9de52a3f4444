"""The non-negative orthant, where H = diag(s / z)."""

from __future__ import annotations

import numpy as np

from karush.backends.conic.cones.base import Cone, step_within
from karush.backends.conic.problem import Batch
from karush.function import Array


class Nonnegative(Cone):
    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        self.degree = self.size

    def centre(self) -> Array:
        return np.ones(self.size)

    def margin(self, v: Array) -> float:
        return float(v.min())

    def barrier_force(self, s: Array) -> Array:
        return 1 / s

    def scale(self, s: Array, z: Array) -> None:
        self.s, self.z, self.ratio = s, z, s / z

    def apply(self, dz: Array) -> Array:
        return self.ratio * dz

    def shift(self, target: float, ds: Array, dz: Array) -> Array:
        return self.s + (ds * dz - target) / self.z

    def step(self, ds: Array, dz: Array, limit: float) -> float:
        return step_within(max(self.paces(ds, dz)), limit)

    def paces(self, ds: Array, dz: Array) -> tuple[float, float]:
        """The share of the way to the boundary that a unit step takes s, and z."""
        return -(ds / self.s).min(), -(dz / self.z).min()

    def values(self) -> Array:
        return self.ratio
