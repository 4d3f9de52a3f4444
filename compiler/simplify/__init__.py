"""Tidy an expression as a person would. The result has the same shape, and the same value on the domain."""

from karush.compiler.simplify.simplifier import Simplifier, size_of
from karush.dsl.nodes import Node
from karush.dsl.problem import Problem

__all__ = ["Simplifier", "simplify", "size_of"]


def simplify(node: Node, known: Problem | None = None) -> Node:
    """`known` lends its declarations: labels in {-1, 1}, symmetric matrices and signs."""
    return Simplifier((*known.parameters, *known.variables) if known else ())(node)
