"""From cones over symbols to a cone program: substitutes the symbols, drops what is idle and sorts the rows."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from karush.backends.conic.builder import Builder
from karush.backends.conic.expression import Expression
from karush.backends.conic.problem import Batch, ConeProgram, Entries, Kind
from karush.backends.program import Constraint, Program
from karush.function import Array

# What is left of a row's constant once fixed variables are taken out counts as zero below this share of its terms.
CANCELLED = 1e-13
# People write "no limit" as a number at least this large, which is at least this many times their other constants.
NO_LIMIT, APART = 1e8, 1e4


def is_limit(constraint: Constraint) -> bool:
    return constraint.kind == "inequality" and not constraint.terms


def far_limits_from(program: Program) -> float:
    """The distance from which linear limits seem to mean no limit; infinite if there are none so far out."""
    limits = [c.affine.offset for c in program.constraints if is_limit(c)]
    rooms = np.concatenate([-program.lower, program.upper, *(-offset for offset in limits)])
    others = [term.argument.offset for term in program.all_terms] + [q.argument.offset for q in program.quadratics]
    others += [rooms[rooms < NO_LIMIT], *(c.affine.offset for c in program.constraints if not is_limit(c))]
    distance = max(NO_LIMIT, APART * np.abs(np.concatenate(others)).max(initial=0.0))
    return distance if np.isfinite(rooms[rooms >= distance]).any() else np.inf


class Objective(NamedTuple):
    costs: list[Expression]  # to be summed
    forms: list[tuple[Array, Array, Array]]  # the entries of the Hessian, over the symbols
    constant: float


class Reduction:
    """Fixed variables become constants. Rows that hold whatever x is are left out, with a dual value of zero."""

    def __init__(self, cones: Builder, objective: Objective, fixed: Array, values: Array, sizes: Array | None) -> None:
        self.values, is_free = np.zeros(cones.variables), np.ones(cones.variables, bool)
        self.values[fixed], is_free[fixed] = values, False
        self.free = np.flatnonzero(is_free)
        self._substitution(cones, is_free)
        self.entries = Entries.joined(cones.entries)
        P, q, constant = self._objective(*objective)
        matrix = self.entries.matrix(cones.rows, len(self.offset)) @ self.definitions
        b = np.concatenate([np.zeros(0), *cones.constants]) + self.entries.times(self.offset, cones.rows)
        self.row_map, units = None, np.ones(len(q)) if sizes is None else sizes
        self.blocks = cones.blocks()[self.free]
        if len(cones.block_sizes) > 1 or cones.dials.has_symmetries:
            row_map, units = cones.dials.fit(Entries.of(matrix), b, q, P.diagonal(len(q)), self.blocks, sizes)
            self.row_map = row_map.matrix(cones.rows, cones.rows)
            matrix, b = self.row_map @ matrix, self.row_map @ b
        self.problem = ConeProgram(P, q, constant, *self._sorted(cones, matrix, b), units)

    def _substitution(self, cones: Builder, is_free: Array) -> None:
        """symbols = definitions x + offset."""
        entries, offset = Entries.joined(cones.definitions), np.concatenate(cones.offsets)
        if not is_free.all():
            known = entries.values * self.values[entries.columns]
            terms = np.abs(offset) + np.bincount(entries.rows, np.abs(known), len(offset))
            offset = offset + np.bincount(entries.rows, known, len(offset))
            offset[np.abs(offset) < CANCELLED * terms] = 0.0
            entries = entries.where(is_free[entries.columns])
            entries = entries._replace(columns=(np.cumsum(is_free) - 1)[entries.columns])
        self.definitions, self.offset = entries.matrix(len(offset), len(self.free)), offset

    def _objective(self, costs: list[Expression], forms: list[Any], constant: float) -> tuple[Entries, Array, float]:
        count = len(self.offset)
        self.cost = sum(np.bincount(cost.symbols.ravel(), cost.weights.ravel(), count) for cost in costs)
        self.form = P = Entries.joined(forms)
        pull = self.form.times(self.offset, count)
        finite = np.where(np.isfinite(self.offset), self.offset, 0.0)
        constant += float(sum(cost.constant.sum() for cost in costs) + (self.cost + pull / 2) @ finite)
        rows, columns, weights = Entries.of(self.definitions)
        if forms:  # they are over symbols that stand for one variable at most
            column, weight = np.zeros(count, int), np.zeros(count)
            column[rows], weight[rows] = columns, weights
            P = Entries(column[P.rows], column[P.columns], P.values * weight[P.rows] * weight[P.columns])
            P = P.where(P.values != 0)
        return P, Entries(columns, rows, weights).times(self.cost + pull, len(self.free)), constant

    def _sorted(self, cones: Builder, matrix: Any, b: Array) -> tuple[Entries, Array, tuple[Batch, ...]]:
        self.height = cones.rows
        counts = np.diff(matrix.indptr)
        order, batches, start = [np.zeros(0, int)], [], 0
        for (kind, width, alpha), blocks in sorted(cones.cones.items()):
            rows = np.concatenate(blocks, axis=1).ravel()
            if kind == Kind.ZERO:
                rows = rows[(counts[rows] > 0) | (b[rows] != 0)]
            elif kind == Kind.NONNEGATIVE:
                rows = rows[((counts[rows] > 0) | (b[rows] < 0)) & (b[rows] < np.inf)]
                rows = rows[np.argsort(counts[rows] == 1, kind="stable")]
            if len(rows):
                order.append(rows)
                batches.append(Batch(kind, width, alpha, slice(start, start + len(rows))))
                start += len(rows)
        self.order = np.concatenate(order)
        A = Entries.of(matrix[self.order])
        return A._replace(values=-A.values), b[self.order], tuple(batches)

    def variables(self, x: Array, weight_of_fixed: float = 1.0) -> Array:
        full = weight_of_fixed * self.values
        full[self.free] = x
        return full

    def duals(self, z: Array) -> Array:
        """A dual value for each of the builder's rows."""
        full = np.zeros(self.height)
        full[self.order] = z
        return full if self.row_map is None else full @ self.row_map

    def symbol_gradient(self, x: Array | None, duals: Array) -> Array:
        """The Lagrangian's derivative by each symbol; with no x, that of the constraints alone."""
        rows, symbols, weights = self.entries
        gradient = -Entries(symbols, rows, weights).times(duals, len(self.offset))
        if x is None:
            return gradient
        return gradient + self.cost + self.form.times(self.definitions @ x + self.offset, len(self.offset))
