"""Positive semidefinite cones of one order, with the scaling of Nesterov and Todd.

With R' Z R = inv(R) S inv(R)' = diag(lambda) and W = R R', the scaling is H(V) = W V W. It is never formed.
"""

from __future__ import annotations

from functools import lru_cache
from math import isqrt

import numpy as np

from karush.backends.conic.cones.base import Cone, step_within
from karush.backends.conic.problem import Batch
from karush.function import Array


def order_of(width: int) -> int:
    return isqrt(2 * width)


@lru_cache(maxsize=16)
def triangle(order: int) -> tuple[Array, Array, Array]:
    """The row, column and weight of each packed entry. The weights make packing keep inner products."""
    rows, columns = np.tril_indices(order)
    return rows, columns, np.where(rows == columns, 1.0, np.sqrt(2))


@lru_cache(maxsize=16)
def _packed_places(order: int) -> Array:
    rows, columns, _ = triangle(order)
    places = np.empty((order, order), int)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return places


def unpack(packed: Array) -> Array:
    """From shape (cones, width) to (cones, order, order)."""
    order = order_of(packed.shape[1])
    return (packed / triangle(order)[2]).take(_packed_places(order), axis=1)


def pack(matrices: Array) -> Array:
    """The symmetric part of each."""
    order = matrices.shape[1]
    rows, columns, weights = triangle(order)
    return (matrices + matrices.mT).reshape(len(matrices), -1).take(rows * order + columns, axis=1) * (weights / 2)


class Semidefinite(Cone):
    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        self.order = order_of(batch.width)
        self.degree = self.order * batch.cones

    def matrices(self, v: Array) -> Array:
        return unpack(v.reshape(self.shape).T)

    def flat(self, matrices: Array) -> Array:
        return pack(matrices).T.ravel()

    def centre(self) -> Array:
        rows, columns, _ = triangle(self.order)
        return np.repeat(rows == columns, self.shape[1]).astype(float)

    def margin(self, v: Array) -> float:
        return float(np.linalg.eigvalsh(self.matrices(v)).min())

    def barrier_force(self, s: Array) -> Array:
        return self.flat(np.linalg.inv(self.matrices(s)))

    def scale(self, s: Array, z: Array) -> None:
        self.s = s
        s_factor, z_factor = np.linalg.cholesky(self.matrices(s)), np.linalg.cholesky(self.matrices(z))
        left, self.spectrum, right = np.linalg.svd(z_factor.mT @ s_factor)
        root = np.sqrt(self.spectrum)[:, None, :]
        self.root, self.inverse_root = s_factor @ right.mT / root, z_factor @ left / root  # R and inv(R)'
        self.geometric_means = root * root.mT

    def _through(self, factor: Array, v: Array) -> Array:
        return self.flat(factor @ (factor.mT @ self.matrices(v) @ factor) @ factor.mT)

    def apply(self, dz: Array) -> Array:
        return self._through(self.root, dz)

    def apply_inverse(self, ds: Array) -> Array:
        return self._through(self.inverse_root, ds)

    def _scaled(self, ds: Array, dz: Array) -> tuple[Array, Array]:
        return self.inverse_root.mT @ self.matrices(ds) @ self.inverse_root, self.root.mT @ self.matrices(
            dz
        ) @ self.root

    def shift(self, target: float, ds: Array, dz: Array) -> Array:
        product = np.matmul(*self._scaled(ds, dz)) - target * np.eye(self.order)
        quotient = (product + product.mT) / (self.spectrum[:, :, None] + self.spectrum[:, None, :])
        return self.s + self.flat(self.root @ quotient @ self.root.mT)

    def step(self, ds: Array, dz: Array, limit: float) -> float:
        return step_within(-np.linalg.eigvalsh(np.array(self._scaled(ds, dz)) / self.geometric_means).min(), limit)
