"""Rewriting the terms of a sum according to the sign with which they enter it."""

from __future__ import annotations

from collections.abc import Callable

from karush.compiler.evaluate import Evaluator
from karush.dsl.algebra import Bilinear, Div, Linear, Neg
from karush.dsl.nodes import Node

Rule = Callable[[Node, float], "Node | None"]


def rewrite_terms(node: Node, sign: float, rule: Rule, evaluate: Evaluator) -> Node:
    """`rule` sees each term with 1 if the whole rises with it, or -1 if it falls. It answers None to leave a term."""
    if node.is_constant:
        return node
    if (found := rule(node, sign)) is not None:
        return found
    if isinstance(node, Neg) or (isinstance(node, Linear) and node.increasing):
        inner = -sign if isinstance(node, Neg) else sign
        return node.rebuilt(*(rewrite_terms(arg, inner, rule, evaluate) for arg in node.args))
    factors = node.args if isinstance(node, Bilinear) else node.args[1:] if isinstance(node, Div) else ()
    for factor in (evaluate(arg) for arg in factors if arg.is_constant):
        if factor.min() >= 0 or factor.max() <= 0:
            inner = sign if factor.min() >= 0 else -sign
            return node.rebuilt(*(rewrite_terms(arg, inner, rule, evaluate) for arg in node.args))
    return node
