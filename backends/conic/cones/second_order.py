"""Second-order cones, ||v[1:]|| <= v[0], with the scaling of Nesterov and Todd.

H = W^2 is eta^2 times the identity, but for two eigenvectors (1, +-axis) / sqrt(2) with eigenvalues eta^2 rho^(+-2).
"""

from __future__ import annotations

import numpy as np

from karush.backends.conic.cones.base import Cone, dot, step_within
from karush.backends.conic.problem import Batch
from karush.function import Array

WIDEST_DENSE = 5  # wider cones enter the KKT system as a diagonal and two extra unknowns


def _length(v: Array) -> Array:
    return np.sqrt(dot(v, v))


def _normalised(v: Array) -> tuple[Array, Array]:
    """v scaled so that v[0]^2 - ||v[1:]||^2 = 1, and the scale."""
    length = _length(v[1:])
    size = np.sqrt((v[0] - length) * (v[0] + length))
    return v / size, size


def _pace(unit: Array, size: Array, move: Array) -> float:
    along = unit[0] * move[0] - dot(unit[1:], move[1:])
    across = move[1:] - (along + move[0]) / (unit[0] + 1) * unit[1:]
    return float(((_length(across) - along) / size).max())


class SecondOrder(Cone):
    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        self.degree = batch.cones
        self.extra = 2 * batch.cones if batch.width > WIDEST_DENSE else 0
        self.triangle = np.tril_indices(0 if self.extra else batch.width)

    def centre(self) -> Array:
        centre = np.zeros(self.size)
        centre[: self.degree] = 1.0
        return centre

    def margin(self, v: Array) -> float:
        v = v.reshape(self.shape)
        return float((v[0] - _length(v[1:])).min())

    def barrier_force(self, s: Array) -> Array:
        unit, size = _normalised(s.reshape(self.shape))
        return (np.vstack([unit[0], -unit[1:]]) / size).ravel()

    def scale(self, s: Array, z: Array) -> None:
        self.s = s
        self.s_unit, self.s_size = s, s_size = _normalised(s.reshape(self.shape))
        self.z_unit, self.z_size = z, z_size = _normalised(z.reshape(self.shape))
        gamma = np.sqrt((1 + dot(s, z)) / 2)
        tail = (s[1:] - z[1:]) / (2 * gamma)
        length = _length(tail)
        self.axis = tail / np.maximum(length, np.finfo(float).tiny)
        self.rho, self.eta = length + np.sqrt(1 + length**2), np.sqrt(s_size / z_size)
        # lambda = W z = inv(W) s, scaled like the two units
        self.middle = gamma, ((gamma + z[0]) * s[1:] + (gamma + s[0]) * z[1:]) / (s[0] + z[0] + 2 * gamma)

    def _power(self, v: Array, exponent: int) -> Array:
        """W^exponent v."""
        stretch, along = self.rho**exponent, dot(self.axis, v[1:])
        plus, minus = (v[0] + along) * stretch / 2, (v[0] - along) / stretch / 2
        result = np.empty(self.shape)
        result[0], result[1:] = plus + minus, v[1:] + (plus - minus - along) * self.axis
        return result * self.eta**exponent

    def apply(self, dz: Array) -> Array:
        return self._power(dz.reshape(self.shape), 2).ravel()

    def shift(self, target: float, ds: Array, dz: Array) -> Array:
        a, b = self._power(ds.reshape(self.shape), -1), self._power(dz.reshape(self.shape), 1)
        head, tail = dot(a, b) - target, a[0] * b[1:] + b[0] * a[1:]
        # Divide that Jordan product by lambda.
        quotient = np.empty(self.shape)
        quotient[0] = self.middle[0] * head - dot(self.middle[1], tail)
        quotient[1:] = (tail - quotient[0] * self.middle[1]) / self.middle[0]
        return self.s + (self._power(quotient, 1) / np.sqrt(self.s_size * self.z_size)).ravel()

    def step(self, ds: Array, dz: Array, limit: float) -> float:
        primal = _pace(self.s_unit, self.s_size, ds.reshape(self.shape))
        return step_within(max(primal, _pace(self.z_unit, self.z_size, dz.reshape(self.shape))), limit)

    def pattern(self) -> tuple[Array, Array]:
        if not self.extra:
            return super().pattern()
        rows, extras = np.arange(self.size), self.size + np.arange(self.extra)
        first = self.size + rows % self.degree
        return np.concatenate([rows, rows, rows, extras]), np.concatenate([rows, first, first + self.degree, extras])

    def values(self) -> Array:
        """H = eta^2 I + u u' - v v'."""
        ones = np.ones(self.degree)
        u = np.vstack([ones, self.axis]) * (self.eta * np.sqrt((self.rho**2 - 1) / 2))
        v = np.vstack([ones, -self.axis]) * (self.eta * np.sqrt((1 - self.rho**-2) / 2))
        if self.extra:
            return np.concatenate([np.tile(self.eta**2, self.shape[0]), u.ravel(), v.ravel(), -ones, ones])
        rows, columns = self.triangle
        return (u[rows] * u[columns] - v[rows] * v[columns] + (rows == columns)[:, None] * self.eta**2).ravel()
