"""Identities of the atoms. A rule gives a better expression, or None."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from typing import TYPE_CHECKING

from karush.compiler.simplify.terms import Term, build
from karush.dsl.algebra import Dot, Sum, Transpose
from karush.dsl.arrays import Eye, Vec
from karush.dsl.atoms import Abs, Entr, Exp, Log, Norm, Power, Sqrt
from karush.dsl.nodes import Node, Number
from karush.dsl.properties import Sign

if TYPE_CHECKING:
    from karush.compiler.simplify.simplifier import Simplifier


def entrywise(simplifier: Simplifier, node: Node) -> Node:
    """The atom on tidy arguments, in which scalars broadcast."""
    return node.rebuilt(*map(simplifier.bare, node.args))


def _homogeneous(simplifier: Simplifier, node: Node) -> Node | None:
    """||-2 x|| is 2 ||x||."""
    operand = node.args[0]
    term = simplifier.factored(simplifier.terms(operand))
    outside, inside = term.split(
        lambda factor: (
            simplifier.is_unit(factor)
            and isinstance(node, Norm | Abs)
            or (factor.is_constant and not factor.shape and Sign.NONNEGATIVE in simplifier.sign(factor))
        )
    )
    if outside == Term():
        return None
    scale = Term(abs(outside.coefficient), tuple(f for f in outside.factors if not simplifier.is_unit(f[0])))
    if not scale.coefficient or not (inside.factors or operand.shape):
        return build((scale,)) if scale.coefficient else Number(0)
    return build((scale,)) * node.rebuilt(build((inside,), operand.shape), *node.args[1:])


def _norm(simplifier: Simplifier, node: Node) -> Node | None:
    operand, p = node.args
    if not operand.shape:
        return Abs(operand)
    scalar, array = simplifier.factored(simplifier.terms(operand)).scalar_and_array()
    if not array.factors and simplifier.number(p) in (1, 2) and scalar.coefficient:
        count = Sum(operand, **node.options).count_reduced
        return Abs(build((scalar,))) * (count if simplifier.number(p) == 1 else Sqrt(count))
    if isinstance(operand, Transpose) and operand.args[0].rank == 2 and not node.options["axis"]:
        return Norm(operand.args[0], p)
    if isinstance(operand, Vec) and p == Number(2):
        return Norm(operand.args[0], p)
    return _homogeneous(simplifier, node)


def _at(argument: int, value: int) -> Callable[[Simplifier, Node], Node | None]:
    return lambda simplifier, node: Number(value) if simplifier.number(node.args[0]) == argument else None


def _sqrt(simplifier: Simplifier, node: Node) -> Node | None:
    value = simplifier.number(node.args[0])
    if value is None or value < 0:
        return None
    root = Fraction(math.isqrt(value.numerator), math.isqrt(value.denominator))
    return Number(root) if root * root == value else None


def _log(simplifier: Simplifier, node: Node) -> Node | None:
    return node.args[0].args[0] if isinstance(node.args[0], Exp) else _at(1, 0)(simplifier, node)


def _power(simplifier: Simplifier, node: Node) -> Node | None:
    if simplifier.number(node.args[1]) == Fraction(1, 2):
        return Sqrt(node.args[0])
    return _at(1, 1)(simplifier, node)


def _even(simplifier: Simplifier, node: Node) -> Node | None:
    terms = simplifier.terms(node.args[0])
    is_negated = terms and all(term.coefficient < 0 for term in terms)
    return node.rebuilt(-node.args[0], *node.args[1:]) if is_negated else None


def _abs_power(simplifier: Simplifier, node: Node) -> Node | None:
    p = simplifier.number(node.args[1])
    return Abs(node.args[0]) if p == 1 else Power(*node.args) if p == 2 else _even(simplifier, node)


def _rel_entr(simplifier: Simplifier, node: Node) -> Node | None:
    x, y = node.args
    if simplifier.number(y) == 1:
        return -Entr(x)
    return -Log(y) if simplifier.number(x) == 1 else None


def _square_over(simplifier: Simplifier, node: Node) -> Node | None:
    top, bottom = node.args
    if isinstance(top, Number):
        return top * top / bottom
    if bottom.is_constant and Sign.POSITIVE in simplifier.sign(bottom) and not node.options.get("axis"):
        return (Power(top, 2) if node.shape == top.shape else Dot(top, top) if not node.shape else top * top) / bottom
    return _even(simplifier, node)


def _inverse(simplifier: Simplifier, node: Node) -> Node | None:
    (matrix,) = node.args
    if isinstance(matrix, Eye):
        return matrix
    scalar, array = simplifier.factored(simplifier.terms(matrix)).scalar_and_array()
    if not scalar.coefficient or scalar.coefficient == 1 or not array.factors:
        return None
    return node.rebuilt(build((Term(factors=scalar.factors).times(array),))) / Number(scalar.coefficient)


FUNCTION_RULES: dict[str, Callable[[Simplifier, Node], Node | None]] = {
    "Abs": _homogeneous,
    "SpectralNorm": _homogeneous,
    "NuclearNorm": _homogeneous,
    "Norm": _norm,
    "Exp": _at(0, 1),
    "Entr": _at(1, 0),
    "Log": _log,
    "Sqrt": _sqrt,
    "Power": _power,
    "AbsPower": _abs_power,
    "Huber": _even,
    "Hypot": _even,
    "RelEntr": _rel_entr,
    "SquareOver": _square_over,
    "QuadOverLin": _square_over,
    "Inv": _inverse,
    "Pinv": _inverse,
}
