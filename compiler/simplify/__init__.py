"""Tidy an expression as a person would. The result has the same shape, and the same value on the domain."""

from karush.compiler.simplify.simplifier import Simplifier, size_of
from karush.dsl.nodes import Node
from karush.dsl.problem import Problem

__all__ = ["Simplifier", "plainest", "simplifier_for", "simplify", "size_of"]


def simplify(node: Node, known: Problem | None = None) -> Node:
    """`known` lends its declarations: labels in {-1, 1}, symmetric matrices and signs."""
    return simplifier_for(known)(node)


def plainest(node: Node, known: Problem | None = None) -> Node:
    """As `simplify`, but it opens brackets where terms then merge. It is slower, and for what a person reads."""
    return simplifier_for(known).plainest(node)


def simplifier_for(known: Problem | None) -> Simplifier:
    return Simplifier((*known.parameters, *known.variables) if known else ())
