"""The chain rule as both duality and the KKT conditions need it: weights flow from a weighted sum to its variables."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeAlias

from karush.compiler.duality.context import Context, Multiplier
from karush.compiler.rewriting.forms import added
from karush.dsl.algebra import Bilinear, Div, Dot, Linear, spread
from karush.dsl.atoms.settings import ONE
from karush.dsl.nodes import Node, Symbol

Weighted: TypeAlias = tuple[Node, Node]  # an expression and its weight


def is_linear_step(node: Node) -> bool:
    """Whether the operation itself is affine in those of its arguments that hold a variable."""
    if isinstance(node, Bilinear):
        return any(arg.is_constant for arg in node.args)
    return isinstance(node, Linear | Symbol) or (isinstance(node, Div) and node.args[1].is_constant)


def lagrangian_parts(objective: Node, multipliers: Iterable[Multiplier]) -> list[Weighted]:
    parts: list[Weighted] = [(objective, ONE)]
    for symbol, constraint, _ in multipliers:
        below, above = constraint.sides
        parts.append((below - above, symbol))
    return parts


class Flow:
    """Carries weights down through the linear steps. `unfold` says what each other step hands on, and to what."""

    def __init__(self, context: Context, unfold: Callable[[Node, Node], Iterable[Weighted]]) -> None:
        self.context, self.unfold = context, unfold
        self.constants: list[Node] = []  # the weighted terms that hold no variable of the model
        self._waiting: dict[Node, list[Node]] = {}

    def run(self, parts: list[Weighted]) -> None:
        while parts:
            for node, weight in parts:
                self._add(node, weight)
            order = _parents_first([node for node, _ in parts])
            for node in order:
                if node in self._waiting and not isinstance(node, Symbol):
                    self._step(node, self.context.simplify(added(self._waiting.pop(node))))
            # Unfolding may hand its weight to an expression of its own making.
            fresh = [node for node in self._waiting if not isinstance(node, Symbol)]
            parts = [(node, added(self._waiting.pop(node))) for node in fresh]

    def slope(self, variable: Symbol) -> Node:
        """The weight that reached a variable; only the symmetric part counts on a symmetric one."""
        found = self.context.simplify(spread(added(self._waiting.get(variable, [])), variable.shape))
        return (
            self.context.simplify.symmetric_part(found)
            if self.context.simplify.is_declared_symmetric(variable)
            else found
        )

    def _add(self, node: Node, weight: Node) -> None:
        weight = spread(weight, node.shape)
        if node.is_constant:
            self.constants.append(Dot(node, weight))
        else:
            self._waiting.setdefault(node, []).append(weight)

    def _step(self, node: Node, weight: Node) -> None:
        if not is_linear_step(node):
            handed = self.unfold(node, weight)
        else:
            moving = node.operands if isinstance(node, Linear) else ()
            handed = [
                (arg, node.pullback(index, weight))
                for index, arg in enumerate(node.args)
                if arg.variables or index < len(moving)
            ]
        for arg, share in handed:
            self._add(arg, share)


def _parents_first(roots: list[Node]) -> list[Node]:
    """The sub-expressions that hold a variable, in reading order as far as that allows."""
    finished: dict[Node, None] = {}

    def visit(node: Node) -> None:
        if node.variables and node not in finished:
            for arg in reversed(node.args):
                visit(arg)
            finished[node] = None

    for root in reversed(roots):
        visit(root)
    return list(reversed(finished))
