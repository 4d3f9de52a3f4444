"""Reading an atom's constant settings, such as an exponent, and its weight."""

from __future__ import annotations

from fractions import Fraction
from math import inf, prod

from karush.dsl.algebra import Add, Div, Mul, Neg
from karush.dsl.nodes import Node, Number
from karush.dsl.problem import Constraint
from karush.dsl.properties import Facts, Sign

ZERO, ONE, TWO = Number(0), Number(1), Number(2)


def literal(node: Node) -> Fraction | float | None:
    """The value of arithmetic on numbers alone."""
    if isinstance(node, Number):
        return node.value
    if not isinstance(node, Add | Neg | Mul | Div):
        return None
    parts = [part for part in map(literal, node.args) if part is not None]
    if len(parts) < len(node.args):
        return None
    if isinstance(node, Div):
        return parts[0] / parts[1] if parts[1] else None
    return sum(parts) if isinstance(node, Add) else prod(parts) if isinstance(node, Mul) else -parts[0]


def folded(node: Node) -> Node:
    value = literal(node)
    return node if value is None else Number(value)


def limits(node: Node, facts: Facts) -> tuple[float, float]:
    value = literal(node)
    return facts.interval(node) if value is None else (float(value), float(value))


def known(node: Node, facts: Facts) -> float | None:
    low, high = limits(node, facts)
    return low if low == high else None


def at_least(node: Node, limit: int, facts: Facts) -> tuple[Constraint, ...]:
    """The requirement `node >= limit`, unless it is known to hold."""
    return () if limits(node, facts)[0] >= limit else (Constraint(node, ">=", Number(limit)),)


def nonnegative(*nodes: Node) -> tuple[Constraint, ...]:
    return tuple(Constraint(node, ">=", ZERO) for node in nodes)


def dual_exponent(p: Node, facts: Facts) -> Node:
    """q with 1/p + 1/q = 1."""
    if isinstance(p, Div) and p.args[1] in (p.args[0] - 1, p.args[0] + -1):
        return p.args[0]
    value = known(p, facts)
    return Number(inf) if value == 1 else ONE if value == inf else folded(p / (p - 1))


def can_divide_by(weight: Node, facts: Facts) -> bool:
    """Whether a conjugate may take its plain form, rather than that of a perspective."""
    return weight.is_constant and (limits(weight, facts)[0] > 0 or Sign.POSITIVE in facts.sign(weight))


def times(factor: Node, node: Node) -> Node:
    return node if factor == ONE else factor if node == ONE else folded(factor * node)


def over(node: Node, divisor: Node) -> Node:
    return node if divisor == ONE else folded(node / divisor)
