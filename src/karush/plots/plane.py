"""A model with two unknowns, as functions on the plane."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from karush.compiler.evaluate import Evaluator
from karush.compiler.local.smooth import AtPoint
from karush.dsl.nodes import Node
from karush.dsl.runtime import dense
from karush.errors import DataError
from karush.function import Array
from karush.solution import Solution

# Slopes on either side of a point that differ by more than this share mean a kink, where there is no gradient.
KINK = 0.05


def is_planar(solution: Solution) -> bool:
    return sum(map(np.size, solution.variables.values())) == 2


def data_entries(solution: Solution) -> int:
    return sum(map(np.size, solution.data.values()))


class Plane:
    """Its functions are the objective, then each row of each constraint in the form g(x) <= 0 or g(x) = 0."""

    def __init__(self, solution: Solution) -> None:
        self.solution, self.constraints = solution, solution.problem.all_constraints
        self._nodes = [solution.problem.objective, *(c.sides[0] - c.sides[1] for c in self.constraints)]
        self._constants = evaluate = Evaluator(solution.data)
        self._orders = [False, *(c.comparison in ("<<", ">>") for c in self.constraints)]
        rows = [1 if is_order else np.prod(evaluate.shape(node)) for node, is_order in zip(self._nodes, self._orders)]
        self.owners = np.repeat(np.arange(len(self.constraints)), np.array(rows[1:], dtype=int))
        self.is_equality = np.array([self.constraints[k].comparison == "=" for k in self.owners], dtype=bool)

    def point(self, variables: Mapping[str, Any]) -> Array:
        return np.concatenate([np.ravel(variables[name]) for name in self.solution.variables])

    def __call__(self, point: Array) -> Array:
        values, start = dict(self.solution.data), 0
        for name, like in self.solution.variables.items():
            values[name] = point[start : start + np.size(like)].reshape(np.shape(like))[()]
            start += np.size(like)
        evaluate = AtPoint(values, self._constants)
        try:
            return np.concatenate([_rows(evaluate, *pair) for pair in zip(self._nodes, self._orders)])
        except (DataError, np.linalg.LinAlgError):  # outside the domain of a function of a matrix
            return np.full(1 + len(self.owners), np.nan)

    def slopes(self, point: Array, step: float) -> Array:
        """The gradient of each function, as a row; NaN where it has none."""
        here, moves = self(point), step * np.eye(2)
        ahead = np.transpose([self(point + move) - here for move in moves]) / step
        behind = np.transpose([here - self(point - move) for move in moves]) / step
        is_smooth = np.hypot(*(ahead - behind).T) <= KINK * np.hypot(*(ahead + behind).T)
        return np.where(is_smooth[:, None], (ahead + behind) / 2, np.nan)


def _rows(evaluate: Evaluator, node: Node, is_order: bool) -> Array:
    value = np.asarray(dense(evaluate(node)))
    return np.linalg.eigvalsh(np.atleast_2d(value))[-1:] if is_order else np.ravel(value)
