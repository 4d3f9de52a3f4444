"""Numerical tools that the atoms' Functions share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from karush.function import Array, Function, Hessian

# Infinite values outside a domain, and overflow on the way to a finite limit, are expected.
quiet = np.errstate(all="ignore")

TINY = float(np.finfo(float).tiny)
EPSILON = float(np.finfo(float).eps)
# How near the edge of a domain a divisor is taken to be, so that its square is still a number.
EDGE = 1e-150
ROOT_STEPS = 200


def x_log_x(x: Array) -> Array:
    """For x >= 0."""
    return x * np.log(np.maximum(x, TINY))


def row_sums(z: Array) -> Array:
    """Several times faster than `sum` over short rows."""
    return z @ np.ones(z.shape[1])


def normalised(u: Array) -> Array:
    """Each row made into probabilities, by scaling: small entries keep their relative accuracy."""
    u = np.maximum(u, TINY)
    return u / row_sums(u)[:, None]


@quiet
def increasing_root(equation: Callable[[Array], tuple[Array, Array]], low: Array, high: Array) -> Array:
    """Where an increasing function, given with its derivative, is zero: Newton's method kept inside a bracket."""
    point, last_move = (low + high) / 2, high - low
    for _ in range(ROOT_STEPS):
        value, slope = equation(point)
        low, high = np.where(value <= 0, point, low), np.where(value >= 0, point, high)
        move = value / slope
        settled = (np.abs(move) <= 4 * EPSILON * np.abs(point)) | (high - low <= 4 * EPSILON * np.abs(point))
        if settled.all():
            break
        trusted = (point - move > low) & (point - move < high) & (np.abs(move) <= last_move / 2)
        following = np.where(settled, point, np.where(trusted, point - move, (low + high) / 2))
        point, last_move = following, np.abs(following - point)
    return point


def project_on_simplex(z: Array, total: Array | float) -> Array:
    """The nearest rows with non-negative entries that add up to `total`."""
    z = z - z.max(axis=1, keepdims=True)
    levels = (np.cumsum(-np.sort(-z, axis=1), axis=1) - total) / np.arange(1, z.shape[1] + 1)
    return np.maximum(z - levels.max(axis=1, keepdims=True), 0)


def flat(entries: Any, shape: tuple[int, ...]) -> Any:
    """An expression of a cone form, broadcast to `shape` and laid end to end."""
    return (entries + np.zeros(shape)).reshape(int(np.prod(shape)))


def rank_one(vectors: Array) -> Hessian:
    return Hessian(blocks=vectors[:, :, None] * vectors[:, None, :])


class Homogeneous(Function):
    """f(t z) = t f(z): the conjugate is zero on a set, and f is its own final slope."""

    degree = 1.0

    def into_dual_set(self, u: Array) -> Array:
        """A point near u at which the conjugate is zero."""
        raise NotImplementedError

    def conjugate(self, u: Array) -> tuple[Array, Array]:
        return self.into_dual_set(u), np.zeros(len(u))

    def recession(self, direction: Array) -> tuple[Array, Array]:
        direction = self.clip(direction)
        slope = self.value(direction)
        finite = np.isfinite(slope)
        return np.where(finite[:, None], direction, 0), np.where(finite, slope, 0)


class OnHalfLine(Function):
    """A smooth function of z >= 0."""

    smooth = True
    has_domain = True

    def clip(self, z: Array) -> Array:
        return np.maximum(z, 0)

    def interior(self, groups: int, width: int) -> Array:
        return np.ones((groups, width))
