"""Rearranging relations: isolating an unknown, and choosing which side each term goes on."""

from __future__ import annotations

from collections.abc import Callable, Container
from dataclasses import replace

from karush.compiler.duality.context import Context
from karush.compiler.simplify.terms import Term, Terms, build, scaled
from karush.dsl.algebra import Neg, spread
from karush.dsl.atoms.settings import ZERO
from karush.dsl.nodes import Node, Symbol, substitute, transform
from karush.dsl.problem import Comparison, Constraint
from karush.dsl.properties import Sign

MIRRORED: dict[Comparison, Comparison] = {"<=": ">=", ">=": "<=", "=": "=", "<<": ">>", ">>": "<<"}


def mirrored(constraint: Constraint) -> Constraint:
    return replace(constraint, lhs=constraint.rhs, comparison=MIRRORED[constraint.comparison], rhs=constraint.lhs)


def on_both_sides(change: Callable[[Node], Node], constraint: Constraint) -> Constraint:
    return replace(constraint, lhs=change(constraint.lhs), rhs=change(constraint.rhs))


def substitution(context: Context, symbol: Symbol, value: Node) -> Callable[[Node], Node]:
    """Puts `value` in the place of a variable, and tidies what that changes."""
    return lambda node: context.simplify(substitute(node, {symbol: value})) if symbol.label in node.variables else node


def unknowns_in(constraint: Constraint) -> frozenset[str]:
    return constraint.lhs.variables | constraint.rhs.variables


def mentions(constraint: Constraint, symbol: Symbol) -> bool:
    return symbol.label in unknowns_in(constraint)


def holds(term: Term, symbol: Symbol) -> bool:
    return any(symbol.label in factor.variables for factor, _ in term.factors)


def isolated(context: Context, node: Node, unknown: Symbol) -> tuple[Term, Node] | None:
    """(c, rest) with node = c unknown + rest, for a scalar c; None where the unknown enters in another way."""
    if unknown.shape != node.shape:
        return None
    for simplifier in (context.simplify, context.simplify.expander):
        terms = simplifier.terms(node)
        holding = [term for term in terms if holds(term, unknown)]
        if len(holding) == 1:
            scale, own = holding[0].split(lambda factor: not factor.shape and factor.is_constant)
            if own.single == unknown:
                return scale, context.simplify(build(tuple(t for t in terms if t is not holding[0]), node.shape))
    return None


def solved(context: Context, node: Node, unknown: Symbol) -> Node | None:
    """The unknown at which node = 0, if that takes only a division by something that cannot be zero."""
    found = isolated(context, node, unknown)
    if found is None or Sign.NONZERO not in context.sign(build((found[0],))):
        return None
    return context.simplify(-found[1] / build((found[0],)))


def balanced(context: Context, node: Node, comparison: Comparison) -> Constraint:
    """`node ~ 0` with the negative terms moved to the right. It is not rescaled, so its multiplier stays the same."""
    terms = context.simplify.terms(node)
    terms = tuple(sorted(terms, key=lambda term: all(factor.is_constant for factor, _ in term.factors)))
    positive = tuple(term for term in terms if term.coefficient > 0)
    negative = scaled((term for term in terms if term.coefficient < 0), Term().scaled(-1))
    return _shaped(Constraint(build(positive), comparison, build(negative)), node, (positive, negative))


def _shaped(constraint: Constraint, like: Node, sides: tuple[Terms, Terms]) -> Constraint:
    """In the semidefinite order only 0 may stand for a matrix."""
    if constraint.comparison not in ("<<", ">>"):
        return constraint
    lhs, rhs = (build(side, like.shape) if side else ZERO for side in sides)
    return replace(constraint, lhs=lhs, rhs=rhs)


def unknowns_first(constraint: Constraint) -> Constraint:
    return mirrored(constraint) if constraint.lhs.is_constant and constraint.rhs.variables else constraint


def tidied(context: Context, constraint: Constraint) -> Constraint:
    """Both sides simplified, and -u <= c turned into u >= -c. The multiplier of a labelled one keeps its sign."""
    sides = context.simplify.terms(constraint.lhs), context.simplify.terms(constraint.rhs)
    result = _shaped(
        replace(constraint, lhs=build(sides[0]), rhs=build(sides[1])), constraint.lhs + constraint.rhs, sides
    )
    if constraint.label and constraint.comparison == "=":
        return result
    result = unknowns_first(result)
    left = context.simplify.terms(result.lhs)
    if not result.label and result.rhs == ZERO and len(left) == 1 and abs(left[0].coefficient) != 1:
        return tidied(context, replace(result, lhs=result.lhs / abs(left[0].coefficient)))
    if result.comparison == "<=" and result.rhs == ZERO and len(left) > 1:
        moved = unknowns_first(balanced(context, result.lhs, "<="))
        result = replace(moved, label=result.label, labelled=result.labelled)
        left = context.simplify.terms(result.lhs)
    if left and all(term.coefficient < 0 for term in left) and (result.rhs.is_constant or isinstance(result.rhs, Neg)):
        return tidied(
            context, replace(result, lhs=-result.lhs, comparison=MIRRORED[result.comparison], rhs=-result.rhs)
        )
    return result


def at_zero(node: Node, *symbols: Symbol) -> Node:
    return substitute(node, {symbol: spread(ZERO, symbol.shape) for symbol in symbols})


def as_data(node: Node, labels: Container[str]) -> Node:
    """The same expression with these variables held fixed."""

    def fixed(part: Node) -> Node:
        return Symbol(part.label, part.shape) if isinstance(part, Symbol) and part.label in labels else part

    return transform(node, fixed)
