"""Collects cones over symbols. A symbol is a variable of the cone program, or stands for an affine function of x."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from karush.backends.conic.cones.semidefinite import triangle
from karush.backends.conic.expression import Expression, aligned, concatenate, numbered
from karush.backends.conic.problem import Entries, Kind
from karush.backends.program import Affine
from karush.function import Array


class Builder:
    """The `Cones` of karush.function. The first variables are x. Each method that adds cones returns their rows."""

    concatenate = staticmethod(concatenate)

    def __init__(self, size: int) -> None:
        self.symbols = self.variables = self.rows = 0
        self.definitions: list[tuple[Array, Array, Array]] = []  # symbols as functions of the variables
        self.offsets: list[Array] = []
        self.entries: list[tuple[Array, Array, Array]] = []  # rows as functions of the symbols
        self.constants: list[Array] = []
        self.cones: dict[tuple[Kind, int, float], list[Array]] = defaultdict(list)  # rows, of shape (width, cones)
        self.x = self.variable(size)

    def _define(self, entries: Entries, offset: Array) -> Array:
        self.definitions.append((entries.rows + self.symbols, entries.columns, entries.values))
        self.offsets.append(offset)
        self.symbols += len(offset)
        return np.arange(self.symbols - len(offset), self.symbols)

    def variable(self, *shape: int) -> Expression:
        columns = numbered(self.variables, shape).ravel()
        self.variables += len(columns)
        identity = Entries(np.arange(len(columns)), columns, np.ones(len(columns)))
        return Expression.of_symbols(self._define(identity, np.zeros(len(columns))).reshape(shape))

    def argument(self, affine: Affine) -> tuple[Expression, bool]:
        """Symbols that stand for it, and whether each is a multiple of a single variable."""
        parts = [(place.start, Entries.of(part.explicit())) for place, part in affine.matrix.parts]
        entries = Entries.joined([part._replace(columns=part.columns + start) for start, part in parts])
        is_simple = np.bincount(entries.rows).max(initial=0) <= 1
        return Expression.of_symbols(self._define(entries, affine.offset)), bool(is_simple)

    def _add(self, kind: Kind, parts: list[Expression], alpha: float = 0.0) -> Array:
        """The parts, each of shape (entries, cones), are stacked to make the cones."""
        blocks = []
        for part in parts:
            blocks.append(numbered(self.rows, part.shape))
            self.entries.append(part.triplets(blocks[-1]))
            self.constants.append(part.constant.ravel())
            self.rows += part.size
        rows = np.concatenate(blocks)
        if rows.size:
            self.cones[kind, len(rows), alpha].append(rows)
        return rows

    def _entrywise(self, kind: Kind, *values: Any, alpha: float = 0.0) -> Array:
        return self._add(kind, [part.reshape(1, -1) for part in aligned(*values)], alpha).ravel()

    def zero(self, entries: Any) -> Array:
        return self._entrywise(Kind.ZERO, entries)

    def nonnegative(self, entries: Any) -> Array:
        return self._entrywise(Kind.NONNEGATIVE, entries)

    def second_order(self, radius: Any, rows: Any) -> Array:
        rows = Expression.of(rows)
        radius = Expression.of(radius).reshape(1, -1).broadcast((1, len(rows)))
        return self._add(Kind.SECOND_ORDER, [radius, rows.reshape(len(rows), -1).T])

    def exponential(self, x: Any, y: Any, z: Any) -> Array:
        return self._entrywise(Kind.EXPONENTIAL, x, y, z)

    def power(self, x: Any, y: Any, z: Any, alpha: float) -> Array:
        if alpha == 0.5:
            x, y, z = aligned(x, y, z)
            return self._entrywise(Kind.SECOND_ORDER, x + y, x - y, 2 * z)
        return self._entrywise(Kind.POWER, x, y, z, alpha=float(alpha))

    def semidefinite(self, matrix: Any) -> Array:
        matrix = Expression.of(matrix)
        if matrix.size == 1:
            return self.nonnegative(matrix)
        rows, columns, weights = triangle(len(matrix))
        packed = (matrix[rows, columns] + matrix[columns, rows]) * (weights / 2)
        return self._add(Kind.SEMIDEFINITE, [packed.reshape(-1, 1)]).ravel()
