"""The homogeneous embedding of a cone program, and its Newton system (after Goulart and Chen, 2024).

    P x + A'z + q tau = 0,    A x + s - b tau = 0,    kappa + q'x + b'z + x'Px / tau = 0,

with s and z in their cones and tau, kappa >= 0. If tau > 0 then (x, s, z) / tau is optimal; if kappa > 0, z or x is a ray.

A step is written as (dx, dz) = w + theta (x, z) with theta = dtau / tau. Every right side then shrinks with the
residuals, and the last equation holds no difference of large numbers.
"""

from __future__ import annotations

import os
from typing import NamedTuple

import numpy as np

from karush.backends.conic.cones import Product
from karush.backends.conic.kkt import KKT
from karush.backends.conic.krylov import refine
from karush.backends.conic.problem import ConeProgram
from karush.function import Array

# A step may miss its equations by this share of the residuals that it is meant to remove.
FORCING = float(os.environ.get("FO", 1e-2))
ROUNDING = 1e-15


class Point(NamedTuple):
    """An iterate, or a step. `v` is x followed by z."""

    v: Array
    s: Array
    tau: float
    kappa: float

    def moved(self, step: Point, length: float) -> Point:
        return Point(*(here + length * change for here, change in zip(self, step)))  # type: ignore[arg-type]


def largest(v: Array) -> float:
    return float(np.abs(v).max(initial=0.0))


class Embedding:
    def __init__(self, problem: ConeProgram) -> None:
        self.problem, self.cones = problem, Product(problem)
        self.kkt = KKT(problem, self.cones)
        self.x, self.z = slice(0, len(problem.q)), slice(len(problem.q), None)
        self.data = np.concatenate([problem.q, -problem.b])
        self.signs = np.concatenate([-np.ones(len(problem.q)), np.ones(len(problem.b))])
        first = self.cones.matrices[0].rows.start if self.cones.matrices else len(problem.b)
        self.matrix_rows = slice(first, None)


class Linearisation:
    """The embedding at one point."""

    def __init__(self, embedding: Embedding, point: Point) -> None:
        self.embedding, self.point = embedding, point
        self.x, self.z = point.v[embedding.x], point.v[embedding.z]
        self.product = embedding.kkt.matrix @ point.v
        self.residual = self.product + point.tau * embedding.data
        self.residual[embedding.z] += point.s
        self.dual_residual, self.primal_residual = (largest(self.residual[part]) for part in (embedding.x, embedding.z))
        self.primal_size = max(largest(self.x), largest(point.s)) or point.tau
        self.dual_size = max(largest(self.z), largest(self.product[embedding.x])) or point.tau
        self.gap = float(point.s @ self.z)
        self.complementarity = self.gap + point.tau * point.kappa
        self.mu = self.complementarity / (embedding.cones.degree + 1)

    def value(self) -> float:
        """The objective at x / tau."""
        embedding, tau = self.embedding, self.point.tau
        curved = (
            self.x @ self.product[embedding.x] - self.z @ self.product[embedding.z]
            if len(embedding.problem.P.rows)
            else 0
        )
        return float(curved / (2 * tau) + embedding.problem.q @ self.x) / tau + embedding.problem.constant

    def prepare(self) -> None:
        """Call after each factorisation."""
        embedding = self.embedding
        self.column = -self.residual  # of theta, moved to the right side
        self.column[embedding.z] += 2 * self.point.s
        self.row = embedding.signs * self.residual  # of the last equation
        self.response = embedding.kkt.solve(self.column)
        self.pivot = self.complementarity + float(self.row @ self.response)

    def _solve(self, right: Array, last: float = 0.0) -> Array:
        """w, with theta after it."""
        w, solution = self.embedding.kkt.solve(right), np.empty(len(right) + 1)
        solution[-1] = theta = (last - self.row @ w) / self.pivot
        np.add(w, theta * self.response, out=solution[:-1])
        return solution

    def _product(self, solution: Array) -> Array:
        return self.embedding.kkt.product(solution[:-1]) - solution[-1] * self.column

    def direction(self, share: float, shift: Array, last_shift: float) -> Array:
        """Removes this share of the residuals, with ds + H dz = -shift and kappa dtau + tau dkappa = -last_shift."""
        return self._solve(self._right(share, shift), share * self.complementarity - last_shift - self.z @ shift)

    def _right(self, share: float, shift: Array) -> Array:
        right = -share * self.residual
        right[self.embedding.z] += shift
        return right

    def refined(self, solution: Array, share: float, shift: Array) -> tuple[Array, float]:
        """A direction that meets the unregularised equations, and its error as a multiple of what is allowed."""
        embedding = self.embedding
        weights = np.empty(len(self.residual))
        primal, dual, FL = self.primal_size, self.dual_size, float(os.environ.get("FL", 1e-2))
        floor = ROUNDING + min(FL * self.mu / (primal * dual), float(os.environ.get("CAP", 1e-10)))
        weights[embedding.x] = 1 / (FORCING * self.dual_residual + floor * dual)
        weights[embedding.z] = 1 / (FORCING * self.primal_residual + floor * primal)
        weights[embedding.z][embedding.matrix_rows] = 0.0
        return refine(self._product, self._solve, self._right(share, shift), solution, weights)

    def step(self, solution: Array, share: float, shift: Array, last_shift: float) -> Point:
        embedding, point = self.embedding, self.point
        w, theta = solution[:-1], float(solution[-1])
        ds, wz = -theta * point.s - shift, w[embedding.z]
        for cone in embedding.cones.vectors:
            ds[cone.rows] -= cone.apply(wz[cone.rows])
        if embedding.cones.matrices:
            # Here H is too ill-conditioned to undo its own inverse, so ds comes from the primal equation.
            primal = (embedding.kkt.matrix @ w + (share + theta) * self.residual)[embedding.z]
            ds[embedding.matrix_rows] = (theta * point.s - primal)[embedding.matrix_rows]
        return Point(w + theta * point.v, ds, theta * point.tau, -last_shift / point.tau - theta * point.kappa)

    def longest(self, step: Point, limit: float) -> float:
        pace = -min(step.tau / self.point.tau, step.kappa / self.point.kappa)
        return self.embedding.cones.step(step.s, step.v[self.embedding.z], 1 / pace if pace * limit > 1 else limit)
