"""The KKT matrix [P A'; A -H]: exact products with it, and solves with a regularised factorisation."""

from __future__ import annotations

import numpy as np

from karush.backends.conic.cones import Product
from karush.backends.conic.eliminations import eliminations
from karush.backends.conic.problem import ConeProgram, Entries
from karush.backends.linalg.sparse_ldl import QuasiDefinite
from karush.function import Array

DENSE_PRODUCT_ENTRIES = 20_000  # up to here a dense product beats the overhead of a sparse one
# Each diagonal entry grows by this share, which keeps a block definite although its entries are rounded.
RELATIVE_REGULARISATION = 4e-15


class KKT:
    def __init__(self, problem: ConeProgram, cones: Product) -> None:
        self.cones, self.variables = cones, len(problem.q)
        self.size = size = self.variables + len(problem.b)
        P, A = problem.P, problem.A._replace(rows=problem.A.rows + self.variables)
        self.matrix = Entries.joined([P, (A.columns, A.rows, A.values), A]).matrix(size, size)  # without H
        if size**2 <= DENSE_PRODUCT_ENTRIES:
            self.matrix = self.matrix.toarray()
        self.eliminations = eliminations(problem, cones)
        is_kept = np.ones(size + sum(cone.extra for cone in cones.vectors), bool)
        for elimination in self.eliminations:
            is_kept[elimination.unknowns] = False
        kept, number = np.flatnonzero(is_kept[:size]), np.cumsum(is_kept) - 1
        self.count, self.extra = len(kept), np.zeros(len(is_kept) - size)
        self.kept = slice(0, len(kept)) if is_kept[: len(kept)].all() else kept
        self.signs = np.where(kept < self.variables, 1.0, -1.0)

        fixed = Entries.joined([P.where(P.rows >= P.columns), A])
        fixed = fixed.where(is_kept[fixed.rows] & is_kept[fixed.columns])
        patterns = self._scaling_patterns(is_kept) + [elimination.pattern for elimination in self.eliminations]
        rows, columns = (np.concatenate(part) for part in zip(*patterns, (kept, kept)))
        self.margins = 1 + RELATIVE_REGULARISATION * (rows == columns)
        rows, columns = number[np.concatenate([fixed.rows, rows])], number[np.concatenate([fixed.columns, columns])]
        self.factors = QuasiDefinite(self.count + len(self.extra), rows, columns, fixed.values)

    def _scaling_patterns(self, is_kept: Array) -> list[tuple[Array, Array]]:
        patterns, self.lengths, extra = [], [], self.size
        for cone in self.cones.vectors:
            own = np.concatenate(
                [np.arange(cone.size) + cone.rows.start + self.variables, np.arange(cone.extra) + extra]
            )
            rows, columns = (own[part] for part in cone.pattern())
            self.lengths.append(length := int(is_kept[rows].sum()))  # only bounds go, and they come last
            patterns.append((rows[:length], columns[:length]))
            extra += cone.extra
        return patterns

    def update(self) -> None:
        """Takes up the cones' present scaling."""
        self.values = [-cone.values()[:length] for cone, length in zip(self.cones.vectors, self.lengths)]
        self.values += [elimination.values() for elimination in self.eliminations]

    def factor(self, primal: float, dual: float, pivoting: bool = False) -> bool:
        regularisation = np.where(self.signs > 0, primal, -dual)
        return self.factors.factor(np.concatenate([*self.values, regularisation]) * self.margins, pivoting)

    def solve(self, right: Array) -> Array:
        right, solution = right.copy(), np.zeros(self.size)
        for elimination in self.eliminations:
            elimination.reduce(right)
        reduced = np.concatenate([right[self.kept], self.extra]) if len(self.extra) else right[self.kept]
        if len(reduced):
            solution[self.kept] = self.factors.solve(reduced)[: self.count]
        for elimination in self.eliminations:
            elimination.recover(right, solution)
        return solution

    def product(self, v: Array) -> Array:
        """Leaves H out of the semidefinite rows, which their elimination satisfies by construction."""
        result = self.matrix @ v
        rows, z = result[self.variables :], v[self.variables :]
        for cone in self.cones.vectors:
            rows[cone.rows] -= cone.apply(z[cone.rows])
        return result
