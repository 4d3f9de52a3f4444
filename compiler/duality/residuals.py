"""How far a relation is from holding at given values, relative to the sizes of its own terms."""

from __future__ import annotations

from typing import Any

import numpy as np

from karush.compiler.duality.context import is_semidefinite
from karush.compiler.evaluate import Evaluator, apply
from karush.dsl.algebra import Add, Bilinear, Div, Dot, Linear, Mul, Neg
from karush.dsl.arrays import Diff
from karush.dsl.nodes import Node, Symbol
from karush.dsl.problem import Constraint
from karush.dsl.runtime import dense

# An unknown counts as at least this large, or else noise about an answer of zero would be as large as its terms.
SMALLEST_UNKNOWN = 1e-2


class Measure:
    def __init__(self, evaluate: Evaluator) -> None:
        self.evaluate = evaluate
        self._known: dict[Node, Any] = {}

    def size(self, *nodes: Node) -> float:
        """The largest entry that the sum of these could have if nothing in it cancelled."""
        entries = sum(dense(self._magnitude(node)) for node in nodes)
        return float(np.max(entries, initial=0.0))

    def _magnitude(self, node: Node) -> Any:
        if node not in self._known:
            self._known[node] = self._uncancelled(node)
        return self._known[node]

    def _uncancelled(self, node: Node) -> Any:
        if isinstance(node, Neg):
            return self._magnitude(node.args[0])
        if isinstance(node, Diff):
            return 2 * dense(self._magnitude(node.args[0]))[1:]
        if isinstance(node, Add | Bilinear):
            return apply(node, [self._magnitude(arg) for arg in node.args])
        if isinstance(node, Linear):
            settings = map(self.evaluate, node.args[len(node.operands) :])
            return apply(node, [*map(self._magnitude, node.operands), *settings])
        if isinstance(node, Div):
            return _finite(apply(node, [self._magnitude(node.args[0]), abs(self.evaluate(node.args[1]))]))
        value = _finite(abs(self.evaluate(node)))
        if isinstance(node, Symbol) and node.variables:
            return np.full(np.shape(value), np.max(dense(value), initial=SMALLEST_UNKNOWN))
        if node.variables and getattr(node, "has_kinks", False):
            return np.maximum(value, self.size(node.args[0]))
        return value

    def value(self, node: Node) -> Any:
        """With 0 inf = 0, which is what a multiplier of zero gives against an infinite bound."""
        if not isinstance(node, Add | Neg | Mul | Dot):
            return dense(self.evaluate(node))
        values = [self.value(arg) for arg in node.args]
        if isinstance(node, Mul | Dot):
            is_zero = (values[0] == 0) | (values[1] == 0)
            values = [np.where(is_zero, 0.0, value) for value in values]
        return apply(node, values)

    def violation(self, relation: Constraint) -> float:
        below, above = relation.sides
        excess = np.asarray(self.value(below) - self.value(above))
        if is_semidefinite(relation) and np.isfinite(excess).all():
            excess = np.linalg.eigvalsh(excess + excess.T) / 2
        worst = np.max(np.abs(excess) if relation.comparison == "=" else excess, initial=0.0)
        return np.inf if np.isnan(worst) else float(worst)

    def relative(self, relation: Constraint) -> float:
        return ratio(self.violation(relation), self.size(*relation.sides))


def ratio(error: float, size: float) -> float:
    return error and (error / size if size else np.inf)


def _finite(values: Any) -> Any:
    """An infinite bound has no size."""
    return np.nan_to_num(values, posinf=0.0) if isinstance(values, np.ndarray | float) else values
