"""A polynomial of degree two that is convex only as a whole."""

from __future__ import annotations

from karush.dsl.atoms.base import Atom
from karush.dsl.nodes import Node, Shape


class ConvexQuadratic(Atom):
    """Marks its argument, which the lowering assembles into one quadratic form for each entry, and checks."""

    template = "{0}"
    arity = 0

    def infer_shape(self) -> Shape:
        return self.args[0].shape

    @property
    def spelling(self) -> Node:
        return self.args[0]

    def pullback(self, index: int, weight: Node) -> Node:
        return weight
