"""The cones, one to a file, and their product."""

from __future__ import annotations

import numpy as np

from karush.backends.conic.cones.base import Cone
from karush.backends.conic.cones.exponential import Exponential
from karush.backends.conic.cones.nonnegative import Nonnegative
from karush.backends.conic.cones.power import Power
from karush.backends.conic.cones.second_order import SecondOrder
from karush.backends.conic.cones.semidefinite import Semidefinite
from karush.backends.conic.problem import ConeProgram, Kind
from karush.function import Array

CONES: dict[Kind, type[Cone]] = {
    Kind.SECOND_ORDER: SecondOrder,
    Kind.EXPONENTIAL: Exponential,
    Kind.POWER: Power,
    Kind.NONNEGATIVE: Nonnegative,
    Kind.SEMIDEFINITE: Semidefinite,
}


class Product:
    """All the cones of a program, on whole vectors. The zero cone needs no class: there s, H and the shift are 0."""

    def __init__(self, problem: ConeProgram) -> None:
        self.parts = [CONES[batch.kind](batch) for batch in problem.batches if batch.kind != Kind.ZERO]
        self.size, self.degree = len(problem.b), sum(cone.degree for cone in self.parts)
        self.is_symmetric = all(cone.is_symmetric for cone in self.parts)
        self.orthant = next((cone for cone in self.parts if isinstance(cone, Nonnegative)), None)
        self.is_flat = self.parts == [self.orthant]  # no cone is curved
        self.matrices = [cone for cone in self.parts if isinstance(cone, Semidefinite)]
        self.vectors = [cone for cone in self.parts if cone not in self.matrices]

    def centre(self) -> Array:
        centre = np.zeros(self.size)
        for cone in self.parts:
            centre[cone.rows] = cone.centre()
        return centre

    def margin(self, v: Array) -> float:
        return min((cone.margin(v[cone.rows]) for cone in self.parts), default=0.0)

    def barrier_force(self, s: Array) -> Array:
        force = np.zeros(self.size)
        for cone in self.parts:
            force[cone.rows] = cone.barrier_force(s[cone.rows])
        return force

    def scale(self, s: Array, z: Array) -> None:
        for cone in self.parts:
            cone.scale(s[cone.rows], z[cone.rows])

    def shift(self, target: float, ds: Array, dz: Array) -> Array:
        shift = np.zeros(self.size)
        for cone in self.parts:
            shift[cone.rows] = cone.shift(target, ds[cone.rows], dz[cone.rows])
        return shift

    def step(self, ds: Array, dz: Array, limit: float) -> float:
        # Backwards, so that the cones that must search for their step begin from the others' exact one.
        for cone in reversed(self.parts):
            limit = cone.step(ds[cone.rows], dz[cone.rows], limit)
        return limit
