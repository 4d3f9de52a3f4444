"""Collects cones over symbols. A symbol is a variable of the cone program, or stands for an affine function of x."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from karush.backends.conic.cones.semidefinite import triangle
from karush.backends.conic.expression import Expression, aligned, concatenate, numbered
from karush.backends.conic.problem import BYTES_PER_ENTRY, Entries, Kind
from karush.backends.conic.units import Dials
from karush.backends.memory import require_memory
from karush.backends.program import Affine
from karush.function import Array


class Builder:
    """The `Cones` of karush.function. The first variables are x, in blocks of the given sizes."""

    concatenate = staticmethod(concatenate)

    def __init__(self, sizes: Sequence[int], is_fine: bool = False) -> None:
        self.is_fine = is_fine  # every cone and variable has a unit of its own, and not that of its block
        self.symbols = self.variables = self.rows = 0
        self.definitions: list[tuple[Array, Array, Array]] = []  # symbols as functions of the variables
        self.offsets: list[Array] = []
        self.entries: list[tuple[Array, Array, Array]] = []  # rows as functions of the symbols
        self.constants: list[Array] = []
        self.cones: dict[tuple[Kind, int, float], list[Array]] = defaultdict(list)  # rows, of shape (width, cones)
        self.dials = Dials()
        self.block_sizes: list[int] = []  # of the variables
        self.x = self.variable(sum(sizes))
        self.block_sizes[:] = sizes

    def _define(self, entries: Entries, offset: Array) -> Array:
        self.definitions.append((entries.rows + self.symbols, entries.columns, entries.values))
        self.offsets.append(offset)
        self.symbols += len(offset)
        return np.arange(self.symbols - len(offset), self.symbols)

    def variable(self, *shape: int) -> Expression:
        columns = numbered(self.variables, shape).ravel()
        self.variables += len(columns)
        self.block_sizes.append(len(columns))
        identity = Entries(np.arange(len(columns)), columns, np.ones(len(columns)))
        return Expression.of_symbols(self._define(identity, np.zeros(len(columns))).reshape(shape))

    def blocks(self) -> Array:
        """For each variable, the number of the block whose unit it shares."""
        if self.is_fine:
            return np.arange(self.variables)
        return np.repeat(np.arange(len(self.block_sizes)), self.block_sizes)

    def argument(self, affine: Affine) -> tuple[Expression, bool]:
        """Symbols that stand for it, and whether each is a multiple of a single variable."""
        require_memory(BYTES_PER_ENTRY * affine.matrix.entries)
        parts = [(place.start, Entries.of(part.explicit())) for place, part in affine.matrix.parts]
        entries = Entries.joined([part._replace(columns=part.columns + start) for start, part in parts])
        is_simple = np.bincount(entries.rows).max(initial=0) <= 1
        return Expression.of_symbols(self._define(entries, affine.offset)), bool(is_simple)

    def _add(self, kind: Kind, parts: list[Expression], alpha: float = 0.0, shares: tuple[float, ...] = ()) -> Array:
        """The parts, each of shape (entries, cones), are stacked to make the cones.

        With `shares`, the parts need no common scale: each has that share of one dial, and the rest of another.
        """
        dial = self.dials.new(2 if shares else 1, parts[0].shape[1] if self.is_fine else 1)
        for part, share in zip(parts, shares or [1.0] * len(parts)):
            self.dials.assign(part.size, dial, dial + bool(shares), share)
        return self._stack(kind, parts, alpha)

    def _stack(self, kind: Kind, parts: list[Expression], alpha: float = 0.0) -> Array:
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

    def zero(self, entries: Any) -> Array:
        return self._add(Kind.ZERO, _flat(entries)).ravel()

    def nonnegative(self, entries: Any) -> Array:
        return self._add(Kind.NONNEGATIVE, _flat(entries)).ravel()

    def second_order(self, radius: Any, rows: Any) -> None:
        self._add(Kind.SECOND_ORDER, _heads_and_rows([radius], rows))

    def rotated(self, x: Any, y: Any, rows: Any) -> None:
        added = self._add(Kind.SECOND_ORDER, _heads_and_rows([x, y], rows), shares=(1.0, 0.0, 0.5))
        self.dials.rotations.append((added[0], added[1]))

    def exponential(self, x: Any, y: Any, z: Any) -> None:
        added = self._add(Kind.EXPONENTIAL, _flat(x, y, z), shares=(1.0, 1.0, 0.0))
        self.dials.shears.append((added[0], added[1], added[2]))

    def power(self, x: Any, y: Any, z: Any, alpha: float) -> None:
        parts = _flat(x, y, z)
        if alpha == 0.5:
            self.rotated(parts[0], parts[1], parts[2].T)
        else:
            self._add(Kind.POWER, parts, float(alpha), shares=(1.0, 0.0, alpha))

    def semidefinite(self, matrix: Any, is_variable: bool = False) -> Array:
        """A matrix that is a variable keeps one scale, under which a distance between matrices keeps its form."""
        matrix = Expression.of(matrix)
        if matrix.size == 1:
            return self.nonnegative(matrix)
        rows, columns, weights = triangle(len(matrix))
        parts = [((matrix[rows, columns] + matrix[columns, rows]) * (weights / 2)).reshape(-1, 1)]
        if is_variable:
            return self._add(Kind.SEMIDEFINITE, parts).ravel()
        dial = self.dials.new(len(matrix))
        self.dials.assign(len(rows), dial + rows, dial + columns, 0.5)
        return self._stack(Kind.SEMIDEFINITE, parts).ravel()


def _flat(*values: Any) -> list[Expression]:
    return [part.reshape(1, -1) for part in aligned(*values)]


def _heads_and_rows(heads: list[Any], rows: Any) -> list[Expression]:
    rows = Expression.of(rows)
    return [*(Expression.of(head).reshape(1, -1).broadcast((1, len(rows))) for head in heads), rows.T]
