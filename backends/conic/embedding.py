"""The homogeneous embedding of a cone program, and its Newton system (after Goulart and Chen, 2024).

    P x + A'z + q tau = 0,    A x + s - b tau = 0,    kappa + q'x + b'z + x'Px / tau = 0,

with s and z in their cones and tau, kappa >= 0. With tau > 0, (x, s, z) / tau is optimal; else z or x is a ray.

A step is written as (dx, dz) = w + theta (x, z) with theta = dtau / tau. Every right side then shrinks with the
residuals, and the last equation holds no difference of large numbers.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from karush.backends.conic.cones import Product
from karush.backends.conic.cones.base import step_within
from karush.backends.conic.kkt import KKT
from karush.backends.conic.krylov import refine
from karush.backends.conic.problem import ConeProgram
from karush.function import Array

# A step may miss its equations by this share of the residuals that it is to remove, and where those are tiny, by this
# share of what would show in complementarity, within these limits relative to the iterate.
FORCING = 1e-2
LEAST_ERROR, MOST_ERROR = 1e-15, 1e-10


class Point(NamedTuple):
    """An iterate, or a step. `v` is x followed by z."""

    v: Array
    s: Array
    tau: float
    kappa: float

    def moved(self, step: Point, length: float) -> Point:
        v, s = self.v + length * step.v, self.s + length * step.s
        return Point(v, s, self.tau + length * step.tau, self.kappa + length * step.kappa)


class Aim(NamedTuple):
    """Remove this share of the residuals, with ds + H dz = -shift and kappa dtau + tau dkappa = -last_shift."""

    share: float
    shift: Array
    last_shift: float


def largest(v: Array) -> float:
    return abs(v[blas.idamax(v)]) if len(v) else 0.0


class Embedding:
    def __init__(self, problem: ConeProgram) -> None:
        self.problem, self.cones = problem, Product(problem)
        self.kkt = KKT(problem, self.cones)
        self.x, self.z = slice(0, len(problem.q)), slice(len(problem.q), None)
        self.data = np.concatenate([problem.q, -problem.b])
        self.signs = np.concatenate([-np.ones(len(problem.q)), np.ones(len(problem.b))])
        first = self.cones.matrices[0].rows.start if self.cones.matrices else len(problem.b)
        self.matrix_rows = slice(first, None)
        self.is_linear = self.cones.is_flat and not len(problem.P.rows)


class Linearisation:
    """The embedding at one point."""

    def __init__(self, embedding: Embedding, point: Point) -> None:
        self.embedding, self.point = embedding, point
        self.x, self.z = point.v[embedding.x], point.v[embedding.z]
        self.product = embedding.kkt.matrix @ point.v  # Px + A'z, then Ax
        self.residual = self.product + point.tau * embedding.data
        self.residual[embedding.z] += point.s
        self.dual_residual = largest(self.residual[embedding.x])
        self.primal_residual = largest(self.residual[embedding.z])
        self.primal_size = max(largest(self.x), largest(point.s)) or point.tau
        self.dual_size = max(largest(self.z), largest(self.product[embedding.x])) or point.tau
        self.gap = point.s @ self.z
        self.complementarity = self.gap + point.tau * point.kappa
        self.mu = self.complementarity / (embedding.cones.degree + 1)

    def value(self) -> float:
        """The objective at x / tau."""
        embedding, problem, tau = self.embedding, self.embedding.problem, self.point.tau
        value = problem.q @ self.x / tau + problem.constant
        if len(problem.P.rows):
            value += (self.x @ self.product[embedding.x] - self.z @ self.product[embedding.z]) / tau / (2 * tau)
        return value

    def prepare(self) -> None:
        """Call after each factorisation."""
        embedding = self.embedding
        self.column = -self.residual  # of theta, moved to the right side
        self.column[embedding.z] += 2 * self.point.s
        self.row = embedding.signs * self.residual  # of the last equation
        self.response = embedding.kkt.solve(self.column)
        self.pivot = self.complementarity + self.row @ self.response

    def _solve(self, right: Array, last: float = 0.0) -> Array:
        """A direction: w, with theta after it."""
        w, direction = self.embedding.kkt.solve(right), np.empty(len(right) + 1)
        direction[-1] = theta = (last - self.row @ w) / self.pivot
        np.add(w, theta * self.response, out=direction[:-1])
        return direction

    def _product(self, direction: Array) -> Array:
        return self.embedding.kkt.product(direction[:-1]) - direction[-1] * self.column

    def _right(self, aim: Aim) -> Array:
        right = -aim.share * self.residual
        right[self.embedding.z] += aim.shift
        return right

    def direction(self, aim: Aim) -> Array:
        return self._solve(self._right(aim), aim.share * self.complementarity - aim.last_shift - self.z @ aim.shift)

    def refined(self, direction: Array, aim: Aim) -> tuple[Array, float]:
        """A direction that meets the unregularised equations, and its error as a multiple of what is allowed."""
        embedding, weights = self.embedding, np.empty(len(self.residual))
        floor = LEAST_ERROR + min(FORCING * self.mu / (self.primal_size * self.dual_size), MOST_ERROR)
        weights[embedding.x] = 1 / (FORCING * self.dual_residual + floor * self.dual_size)
        weights[embedding.z] = 1 / (FORCING * self.primal_residual + floor * self.primal_size)
        weights[embedding.z][embedding.matrix_rows] = 0.0
        return refine(self._product, self._solve, self._right(aim), direction, weights)

    def step(self, direction: Array, aim: Aim) -> Point:
        embedding, point = self.embedding, self.point
        w, theta = direction[:-1], direction[-1]
        ds, wz = -theta * point.s - aim.shift, w[embedding.z]
        for cone in embedding.cones.vectors:
            ds[cone.rows] -= cone.apply(wz[cone.rows])
        if embedding.cones.matrices:
            # Here H is too ill-conditioned to undo its own inverse, so ds comes from the primal equation.
            primal = (embedding.kkt.matrix @ w + (aim.share + theta) * self.residual)[embedding.z]
            ds[embedding.matrix_rows] = (theta * point.s - primal)[embedding.matrix_rows]
        return Point(w + theta * point.v, ds, theta * point.tau, -aim.last_shift / point.tau - theta * point.kappa)

    def _limit(self, step: Point, limit: float) -> float:
        return step_within(-min(step.tau / self.point.tau, step.kappa / self.point.kappa), limit)

    def longest(self, step: Point, limit: float) -> float:
        """The length, up to the limit, at which the step meets the boundary."""
        return self.embedding.cones.step(step.s, step.v[self.embedding.z], self._limit(step, limit))

    def moved_apart(self, step: Point, share: float) -> Point:
        """In a linear program (x, s) and z can each go their own share of the way, and be scaled to one tau after."""
        embedding, point, orthant = self.embedding, self.point, self.embedding.cones.orthant
        assert orthant is not None
        limit, dx, dz = self._limit(step, 1 / share), step.v[embedding.x], step.v[embedding.z]
        primal, dual = (
            share * step_within(pace, limit) for pace in orthant.paces(step.s[orthant.rows], dz[orthant.rows])
        )
        primal_tau, dual_tau = point.tau + primal * step.tau, point.tau + dual * step.tau
        tau, kappa = min(primal_tau, dual_tau), point.kappa + (dual if primal_tau < dual_tau else primal) * step.kappa
        v = np.concatenate([(self.x + primal * dx) * (tau / primal_tau), (self.z + dual * dz) * (tau / dual_tau)])
        return Point(v, (point.s + primal * step.s) * (tau / primal_tau), tau, kappa)
