"""A Program together with what ties its blocks, rows and bounds to the model's variables and constraints."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from karush.backends import program as numeric
from karush.backends.operators import Blocks
from karush.dsl.nodes import Node
from karush.dsl.problem import Constraint
from karush.function import Array


class Placement(NamedTuple):
    """Where the rows of one of the model's constraints went. Rows that always hold went nowhere."""

    written: Constraint
    shape: tuple[int, ...]
    rows: Array | slice
    constraint: numeric.Constraint | None = None
    # For rows coefficient * x[entry] + offset <= 0, which became bounds at `limits`.
    entries: Array | None = None
    coefficients: Array | None = None
    limits: Array | None = None

    def spread(self, values: Array | float) -> Array:
        whole = np.zeros(self.shape)
        whole.reshape(-1)[self.rows] = values
        return whole


@dataclass(frozen=True)
class Lowered:
    program: numeric.Program
    variables: dict[str, tuple[Blocks, tuple[int, ...]]]
    placements: list[Placement]
    origins: dict[numeric.Term | numeric.Constraint, Node]
    # Rows that no point can satisfy, found without solving: each constraint with the rows' positions in it.
    contradictions: list[tuple[Placement, Array]]

    def values(self, x: Array) -> dict[str, Array]:
        return {name: (reader @ x).reshape(shape) for name, (reader, shape) in self.variables.items()}

    def point(self, values: Mapping[str, Array]) -> Array:
        """The x that holds these variables, and zero for the rest."""
        x = np.zeros(self.program.size)
        for name, value in values.items():
            ((place, reader),) = self.variables[name][0].parts
            x[place] = (reader.T @ np.ravel(value)) / (reader.T @ np.ones(reader.shape[0]))
        return x

    def by_constraint(self, rows: Mapping[numeric.Constraint, Array], bound_forces: Array) -> list[Array]:
        """Multipliers, in the order and the shapes of the model's constraints."""
        if self.contradictions:
            return self._contradiction_weights()
        program, left = self.program, bound_forces.copy()
        found = []
        for placement in self.placements:
            if placement.entries is None:
                found.append(placement.spread(rows.get(placement.constraint, 0.0) if placement.constraint else 0.0))
                continue
            # The first constraint that sets a bound takes its multiplier, shared evenly among its rows that do.
            entries, coefficients = placement.entries, np.asarray(placement.coefficients)
            binding = placement.limits == np.where(coefficients < 0, program.lower[entries], program.upper[entries])
            binding &= left[entries] * coefficients < 0
            sharing = np.bincount(entries[binding], minlength=program.size)[entries]
            found.append(placement.spread(np.where(binding, -left[entries] / coefficients / np.maximum(sharing, 1), 0)))
            left[entries[binding]] = 0.0
        return found

    def _contradiction_weights(self) -> list[Array]:
        """The ray of the first contradiction: a row with no variable, or the two tightest bounds on one entry."""
        first, rows = self.contradictions[0]
        if first.entries is None:
            weights = [np.zeros(placement.shape) for placement in self.placements]
            next(w for w, p in zip(weights, self.placements) if p.written is first.written).flat[rows[0]] = 1.0
            return weights
        entry = int(first.spread(first.entries).flat[rows[0]])
        bounds = [
            (float(np.asarray(p.limits)[row]), float(np.asarray(p.coefficients)[row]), position, row)
            for position, p in enumerate(self.placements)
            for row in np.flatnonzero(p.entries == entry)
        ]
        weights = [np.zeros(placement.shape).reshape(-1)[placement.rows] for placement in self.placements]
        for _, coefficient, position, row in max(b for b in bounds if b[1] < 0), min(b for b in bounds if b[1] > 0):
            weights[position][row] = 1 / abs(coefficient)
        return [placement.spread(weight) for placement, weight in zip(self.placements, weights)]

    def multipliers(self, duals: Mapping[str, Array]) -> dict[numeric.Constraint, Array]:
        """The Program's multipliers from those under the user's labels, for a warm start."""
        return {
            placement.constraint: np.ravel(duals[placement.written.label])[placement.rows]
            for placement in self.placements
            if placement.constraint and np.shape(duals.get(placement.written.label, [[[]]])) == placement.shape
        }
