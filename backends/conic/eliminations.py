"""Unknowns of the KKT system [P A'; A -H] that are solved for by hand, before it is factored.

Unknowns are numbered with x first and z after it.
"""

from __future__ import annotations

from typing import Protocol

import numpy as np

from karush.backends.conic.cones import Nonnegative, Product, Semidefinite
from karush.backends.conic.problem import ConeProgram, Entries
from karush.backends.conic.schur import Schur
from karush.function import Array


class Elimination(Protocol):
    unknowns: Array
    pattern: tuple[Array, Array]

    def values(self) -> Array:
        """What it adds to the matrix of the other unknowns."""

    def reduce(self, right: Array) -> None:
        """Updates the right side of the other unknowns in place."""

    def recover(self, right: Array, solution: Array) -> None:
        """Fills in its own unknowns, from the others."""


def _rows(A: Entries, rows: slice) -> Entries:
    start, stop = np.searchsorted(A.rows, [rows.start, rows.stop])
    return Entries(A.rows[start:stop] - rows.start, A.columns[start:stop], A.values[start:stop])


class Bounds:
    """Inequalities in one variable add to the diagonal of P."""

    def __init__(self, problem: ConeProgram, cone: Nonnegative, first: int) -> None:
        self.cone, self.size, self.first = cone, len(problem.q), first - cone.rows.start
        _, self.columns, self.coefficients = _rows(problem.A, slice(first, cone.rows.stop))
        self.place = slice(self.size + first, self.size + cone.rows.stop)
        self.unknowns, self.pattern = np.arange(self.place.start, self.place.stop), (self.columns, self.columns)

    def values(self) -> Array:
        self.ratio = self.cone.ratio[self.first :]
        self.weights = self.coefficients / self.ratio
        return self.weights * self.coefficients

    def reduce(self, right: Array) -> None:
        right[: self.size] += np.bincount(self.columns, self.weights * right[self.place], self.size)

    def recover(self, right: Array, solution: Array) -> None:
        solution[self.place] = self.weights * solution.take(self.columns) - right[self.place] / self.ratio


class MatrixInequalities:
    """Semidefinite rows A add A' inv(H) A to P."""

    def __init__(self, problem: ConeProgram, cone: Semidefinite) -> None:
        self.cone, self.size, entries = cone, len(problem.q), _rows(problem.A, cone.rows)
        self.matrix = entries.matrix(cone.size, self.size)
        self.transposed, self.schur = self.matrix.T, Schur(entries, cone.order, cone.shape[1])
        self.place = slice(self.size + cone.rows.start, self.size + cone.rows.stop)
        self.unknowns, self.pattern = np.arange(self.place.start, self.place.stop), self.schur.pattern

    def values(self) -> Array:
        return self.schur.values(self.cone.inverse_root)

    def reduce(self, right: Array) -> None:
        right[: self.size] += self.transposed @ self.cone.apply_inverse(right[self.place])

    def recover(self, right: Array, solution: Array) -> None:
        solution[self.place] = self.cone.apply_inverse(self.matrix @ solution[: self.size] - right[self.place])


class MatrixVariables:
    """Semidefinite rows y = a * x whose entries are variables of their own, with an objective c ||y||^2 / 2 at most.

    Both x and z go. The other rows F y in which they occur gain -F G F', where G = inv(inv(H) + c I).
    """

    def __init__(self, problem: ConeProgram, cone: Semidefinite, curvature: Array) -> None:
        size, A = len(problem.q), problem.A
        _, self.columns, self.coefficients = _rows(A, cone.rows)
        self.cone, self.curvature = cone, curvature
        self.is_curved = bool(curvature.any())
        self.place = slice(size + cone.rows.start, size + cone.rows.stop)
        row_of = np.full(size, -1)
        row_of[self.columns] = np.arange(cone.size)
        others = A.where((row_of[A.columns] >= 0) & ((A.rows < cone.rows.start) | (A.rows >= cone.rows.stop)))
        rows = row_of[others.columns]
        entries = Entries(rows, size + others.rows, others.values / self.coefficients[rows])
        self.transposed = entries.matrix(cone.size, size + len(problem.b))
        self.matrix, self.schur = self.transposed.T, Schur(entries, cone.order, cone.shape[1])
        self.unknowns = np.concatenate([self.columns, np.arange(self.place.start, self.place.stop)])
        self.pattern = self.schur.pattern

    def values(self) -> Array:
        root = self.cone.root
        if not self.is_curved:
            return -self.schur.values(root)
        self.basis, singular, _ = np.linalg.svd(root)
        products = (singular[:, :, None] * singular[:, None, :]) ** 2
        self.weights = 1 / (1 / products + self.curvature[: len(root), None, None])
        return -self.schur.gram(self.basis, self.weights)

    def _y(self, right: Array, force: Array) -> Array:
        own = right[self.place]
        if not self.is_curved:
            return own + self.cone.apply(force)
        turned = self.basis.mT @ self.cone.matrices(force - self.curvature * own) @ self.basis
        return own + self.cone.flat(self.basis @ (self.weights * turned) @ self.basis.mT)

    def reduce(self, right: Array) -> None:
        right -= self.matrix @ self._y(right, right[self.columns] / self.coefficients)

    def recover(self, right: Array, solution: Array) -> None:
        force = right[self.columns] / self.coefficients - self.transposed @ solution
        y = self._y(right, force)
        solution[self.columns], solution[self.place] = y / self.coefficients, force - self.curvature * y


def _curvature_as_variables(problem: ConeProgram, cone: Semidefinite, first_matrix_row: int) -> Array | None:
    """c for each row, if the batch can be taken as `MatrixVariables` and that leaves the smaller system."""
    size, A, P = len(problem.q), problem.A, problem.P
    rows, columns, coefficients = _rows(A, cone.rows)
    uses = np.bincount(A.columns[A.rows >= first_matrix_row], minlength=size)
    if not np.array_equal(rows, np.arange(cone.size)) or (uses[columns] > 1).any():
        return None
    is_own = np.zeros(size, bool)
    is_own[columns] = True
    other_rows = np.unique(A.rows[is_own[A.columns] & (A.rows < first_matrix_row)])
    if len(other_rows) >= cone.size or (is_own[P.rows] & (P.rows != P.columns)).any():
        return None
    curvature = np.bincount(P.rows, P.values, size)[columns] / coefficients**2
    by_cone = curvature.reshape(cone.shape)
    return curvature if np.allclose(by_cone, by_cone[0], rtol=1e-12, atol=0) else None


def eliminations(problem: ConeProgram, cones: Product) -> list[Elimination]:
    found: list[Elimination] = []
    is_gone = np.zeros(len(problem.q), bool)
    for cone in cones.matrices:
        curvature = _curvature_as_variables(problem, cone, cones.matrices[0].rows.start)
        if curvature is None:
            found.append(MatrixInequalities(problem, cone))
        else:
            found.append(variables := MatrixVariables(problem, cone, curvature))
            is_gone[variables.columns] = True
    if orthant := cones.orthant:
        rows, columns, _ = _rows(problem.A, orthant.rows)
        stays = np.bincount(rows, minlength=orthant.size) != 1
        stays[rows[is_gone[columns]]] = True
        first = orthant.rows.start + int(np.flatnonzero(stays).max(initial=-1)) + 1
        if first < orthant.rows.stop:
            found.append(Bounds(problem, orthant, first))
    return found
