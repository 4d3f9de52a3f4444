"""Exponential cones, y exp(x / y) <= z. The dual holds (u, v, w) with u < 0 < w and v - u + u log(-u / w) >= 0."""

from __future__ import annotations

import numpy as np

from karush.backends.conic.cones.nonsymmetric import Nonsymmetric
from karush.function import Array

CENTRE = (-1.0513839437502288, 0.5564096186043385, 1.2589678864644602)  # its own shadow
NEWTON_STEPS = 4


def _primal_room(s: Array) -> Array:
    return np.log(s[2] / s[1]) - s[0] / s[1]


def _face(z: Array) -> Array:
    return z[1] - z[0] + z[0] * np.log(-z[0] / z[2])


class Exponential(Nonsymmetric):
    curved, log_weights = (0, 2), (1.0, 1.0)

    def centre(self) -> Array:
        return np.repeat(CENTRE, self.shape[1])

    def holds(self, s: Array, z: Array) -> Array:
        return (s[1] > 0) & (_primal_room(s) > 0) & (z[2] > 0) & (_face(z) > 0)

    def faces(self, z: Array) -> tuple[list[tuple[Array, Array]], Array, Array]:
        ratio = -z[0] / z[2]
        return [(_face(z), np.array([np.log(ratio), np.ones(len(ratio)), ratio]))], -z[0], self._spread(-1.0, 0.0)

    def dual_shadow(self, s: Array) -> Array:
        # With p = -1 / (u y), the three equations come down to p + log(1 + p) = room.
        room = _primal_room(s)
        p = np.maximum(room / 2, room - np.log1p(room))
        for _ in range(NEWTON_STEPS):
            p += (room - p - np.log1p(p)) * (1 + p) / (2 + p)
        u, w = -1 / (p * s[1]), (1 + 1 / p) / s[2]
        return np.array([u, 1 / s[1] + u - u * np.log(-u / w), w])
