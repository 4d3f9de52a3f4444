"""Power cones, x^alpha y^beta >= |z| with beta = 1 - alpha. The dual has (u / alpha)^alpha (v / beta)^beta >= |w|."""

from __future__ import annotations

import numpy as np

from karush.backends.conic.cones.nonsymmetric import Nonsymmetric
from karush.backends.conic.problem import Batch
from karush.function import Array

NEWTON_STEPS = 6
MOST_ROOM = 80.0  # beyond this the last entry of s is zero to rounding


class Power(Nonsymmetric):
    curved = (0, 1)

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        self.alpha, self.beta = batch.alpha, 1 - batch.alpha
        self.log_weights = self.beta, self.alpha

    def _mean(self, x: Array, y: Array) -> Array:
        return x**self.alpha * y**self.beta

    def _dual_mean(self, u: Array, v: Array) -> Array:
        return self._mean(u / self.alpha, v / self.beta)

    def centre(self) -> Array:
        return np.repeat(np.sqrt([1 + self.alpha, 1 + self.beta, 0.0]), self.shape[1])

    def holds(self, s: Array, z: Array) -> Array:
        return (self._mean(s[0], s[1]) > np.abs(s[2])) & (self._dual_mean(z[0], z[1]) > np.abs(z[2]))

    def faces(self, z: Array) -> tuple[list[tuple[Array, Array]], Array, Array]:
        mean, share = self._dual_mean(z[0], z[1]), self.alpha * self.beta
        gradient, last = self._spread(self.alpha * mean / z[0], self.beta * mean / z[1]), np.eye(3)[:, 2:]
        return [(mean + z[2], gradient + last), (mean - z[2], gradient - last)], share * mean, share * gradient

    def dual_shadow(self, s: Array) -> Array:
        # With t = mean^2 / w^2 - 1, the three equations come down to one, which Newton's method solves in log(t).
        alpha, beta = self.alpha, self.beta
        a, b = (1 + alpha) / (2 * alpha), (1 + beta) / (2 * beta)
        room = np.minimum(2 * np.log(self._mean(s[0], s[1]) / np.abs(s[2])), MOST_ROOM)
        t = np.expm1(room) / 2
        for _ in range(NEWTON_STEPS):
            value = 2 * alpha * np.log1p(a * t) + 2 * beta * np.log1p(b * t) - np.log1p(t)
            slope = (1 + alpha) / (1 + a * t) + (1 + beta) / (1 + b * t) - 1 / (1 + t)
            t *= np.exp((room - value) / (t * slope))
        u, v = 2 * alpha * (1 / t + a) / s[0], 2 * beta * (1 / t + b) / s[1]
        return np.array([u, v, -s[2] * self._dual_mean(u, v) ** 2 * t / (2 + 2 * t)])
