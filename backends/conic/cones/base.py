"""What the interior-point method asks of a cone.

Linearised complementarity reads  ds + H dz = -shift.  The scaling H is positive definite, with H z = s.
"""

from __future__ import annotations

import numpy as np

from karush.backends.conic.problem import Batch
from karush.function import Array


class Cone:
    """A batch of like cones. Vectors come and go flat, in the order of the batch's rows."""

    is_symmetric = True
    degree: int  # the barrier parameter of the whole batch
    extra = 0  # unknowns that it adds to the KKT system

    def __init__(self, batch: Batch) -> None:
        self.rows, self.shape = batch.rows, (batch.width, batch.cones)
        self.size = batch.width * batch.cones

    def centre(self) -> Array:
        """The point e for which s = z = e lies on the central path with mu = 1."""
        raise NotImplementedError

    def margin(self, v: Array) -> float:
        """The largest t with v - t e in a symmetric cone."""
        raise NotImplementedError

    def barrier_force(self, s: Array) -> Array:
        """Minus the gradient of the logarithmic barrier at s. On the central path, z is mu times this."""
        raise NotImplementedError

    def scale(self, s: Array, z: Array) -> None:
        """Moves to this interior pair, which the methods below refer to."""
        raise NotImplementedError

    def apply(self, dz: Array) -> Array:
        """H dz."""
        raise NotImplementedError

    def shift(self, target: float, ds: Array, dz: Array) -> Array:
        """Aims at the central point with mu = target, allowing for the curvature along the predicted (ds, dz)."""
        raise NotImplementedError

    def step(self, ds: Array, dz: Array, limit: float) -> float:
        """The longest step, up to the limit, that stays in the cones."""
        raise NotImplementedError

    def pattern(self) -> tuple[Array, Array]:
        """Where H has entries, in one triangle. The extra unknowns are numbered after the rows."""
        width, cones = self.shape
        rows, columns = (index[:, None] * cones + np.arange(cones) for index in np.tril_indices(width))
        return rows.ravel(), columns.ravel()

    def values(self) -> Array:
        """The entries of H, in the order of `pattern`."""
        raise NotImplementedError


def dot(a: Array, b: Array) -> Array:
    """One inner product per cone."""
    return np.einsum("wc,wc->c", a, b)


def step_within(pace: float, limit: float) -> float:
    """The step, given the share of the way to the boundary that a unit step covers."""
    return limit if pace * limit <= 1 else 1 / pace
