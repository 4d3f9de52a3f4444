"""Deriving the KKT conditions.

A term f(z) with kinks enters through a subgradient s, which is stated by the conjugate: s is in the domain of f*, and
s . z = f(z) + f*(s). For ||w||_1 that reads ||s||_inf <= 1 and s' w = ||w||_1.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from karush.compiler.calculus import differentiable
from karush.compiler.duality.backward import Flow, Weighted, lagrangian_parts
from karush.compiler.duality.context import SLOPE_LETTERS, Context, Multiplier
from karush.compiler.duality.equations import (
    balanced,
    isolated,
    mirrored,
    on_both_sides,
    substitution,
    tidied,
    unknowns_first,
)
from karush.compiler.duality.unfolding import is_squared_length
from karush.compiler.rewriting.forms import added
from karush.dsl.algebra import Dot, Neg, spread
from karush.dsl.arrays import Stack
from karush.dsl.atoms import Abs, AbsPower, Atom, Entrywise, Pos, Power, Reduction
from karush.dsl.atoms.base import total
from karush.dsl.atoms.settings import ONE, ZERO, limits
from karush.dsl.nodes import Node, Symbol, substitute, transform
from karush.dsl.problem import Constraint
from karush.dsl.properties import Curvature

SUBGRADIENT_LETTERS = "strqh"


class Kink(NamedTuple):
    term: Node
    slopes: tuple[Node, ...]
    domain: tuple[Constraint, ...]
    touching: Constraint  # Fenchel-Young with equality; the right side is never the smaller


@dataclass
class Stationarity:
    """The gradient of L in each variable, and what its new names stand for."""

    slopes: dict[Symbol, Node] = field(default_factory=dict)
    definitions: dict[Symbol, Node] = field(default_factory=dict)
    kinks: list[Kink] = field(default_factory=list)
    subgradients: list[Symbol] = field(default_factory=list)

    def equations(self, context: Context) -> Iterator[Constraint]:
        for x, slope in self.slopes.items():
            equation = unknowns_first(balanced(context, slope, "="))
            if (equation.lhs, equation.rhs) != (ZERO, ZERO):
                yield mirrored(equation) if equation.rhs == x else equation


def stationarity(context: Context) -> Stationarity:
    found = Stationarity()
    flow = Flow(context, lambda node, weight: list(_handed(context, found, node, weight)))
    parts = lagrangian_parts(context.problem.minimand, context.multipliers + context.implied)
    flow.run([(transform(node, differentiable), weight) for node, weight in parts])
    found.slopes = {x: context.simplify.plainest(flow.slope(x)) for x in context.variables}
    for subgradient in [] if context.implied else list(found.subgradients):
        _solve_for(context, found, subgradient)
    return found


def any_kinks(context: Context, node: Node) -> bool:
    """Whether there is one anywhere in the expression."""
    inside = node.args[0].args if _is_smoothed(context, node) else node.args
    return has_kinks(context, node) or any(any_kinks(context, arg) for arg in inside if arg.variables)


def _is_smoothed(context: Context, node: Node) -> bool:
    """A power above 1 takes the kink out of pos(z)."""
    is_power = isinstance(node, Power | AbsPower) and isinstance(node.args[0], Pos)
    return is_power and limits(node.args[1], context.facts)[0] > 1


def has_kinks(context: Context, node: Node) -> bool:
    """The edge of the domain of x^1.5 counts, since the slope there is finite."""
    if not isinstance(node, Atom) or node.is_constant or node.curvature(context.facts) is Curvature.UNKNOWN:
        return False
    if _is_smoothed(context, node):
        return False
    if isinstance(node, Power) and node.domain(context.facts):
        return limits(node.args[1], context.facts)[0] >= 1
    return not node.is_smooth(context.facts) and not is_squared_length(node)


def _handed(context: Context, found: Stationarity, node: Node, weight: Node) -> Iterator[Weighted]:
    if isinstance(node, AbsPower) and has_kinks(context, node):
        # Through |x|, since the conjugate of |x|^p has no one formula that holds at p = 1.
        x, p = node.args
        yield Abs(x), weight * p * AbsPower(x, p - 1)
    elif has_kinks(context, node):
        assert isinstance(node, Atom)
        yield from _through_kink(context, found, node, weight)
    elif _is_smoothed(context, node):
        hinge = node.args[0]
        yield hinge.args[0], node.pullback(0, weight)
    elif _has_repeated_slope(node):
        slope = context.fresh(node.args[0].shape, SLOPE_LETTERS)
        found.definitions[slope] = context.simplify(node.pullback(0, spread(ONE, node.shape)))
        yield node.args[0], (node.repeated(weight) if isinstance(node, Reduction) else weight) * slope
    else:
        yield from ((arg, node.pullback(index, weight)) for index, arg in enumerate(node.args) if arg.variables)


def _has_repeated_slope(node: Node) -> bool:
    """Whether its slope would be spelt out for several variables, or for several entries, unless it had a name."""
    is_unary = isinstance(node, Entrywise | Reduction) and len(node.args) == 1
    return is_unary and (len(node.variables) > 1 or isinstance(node.args[0], Stack))


def _through_kink(context: Context, found: Stationarity, atom: Atom, weight: Node) -> Iterator[Weighted]:
    if isinstance(atom, Entrywise):
        operands = (spread(z, atom.shape) if z.variables else z for z in atom.operands)
        atom = type(atom)(*operands, *atom.settings)
    side = -1 if atom.curvature(context.facts) is Curvature.CONCAVE else 1
    weight = context.simplify.bare(weight)
    # Under another kink the weight goes inside, since a product of two subgradients would be hard to find.
    is_nested = context.is_convex and any(s.label in weight.variables for s in found.subgradients)
    inside, outside = (
        (context.simplify.bare(weight * side), Neg(ONE) if side < 0 else ONE) if is_nested else (ONE, weight)
    )
    slopes: list[Node] = []
    for index, z in enumerate(atom.operands):
        symmetric = context.has_symmetric_slope(atom, index, inside)
        slopes.append(context.fresh(z.shape, SUBGRADIENT_LETTERS, symmetric) if z.variables else spread(ZERO, z.shape))
    conjugate = atom.conjugate(tuple(slope * side for slope in slopes), inside, context.facts)
    names: dict[Node, Node] = {a: context.fresh(a.shape, SUBGRADIENT_LETTERS) for a in conjugate.auxiliaries}
    moving = [(z, slope) for z, slope in zip(atom.operands, slopes) if z.variables]
    found.subgradients += [s for s in (*slopes, *names.values()) if isinstance(s, Symbol)]
    paired = added([Dot(slope, z) for z, slope in moving])
    height = total(inside * atom) + side * substitute(conjugate.value, names)
    domain = (on_both_sides(lambda side: substitute(side, names), c) for c in conjugate.constraints)
    touching = Constraint(context.simplify(paired), "=", context.simplify(height))
    found.kinks.append(
        Kink(
            context.simplify(inside * atom),
            tuple(slope for _, slope in moving),
            tuple(tidied(context, constraint) for constraint in domain),
            touching if side > 0 else mirrored(touching),
        )
    )
    scale = atom.repeated(outside) if isinstance(atom, Reduction) else outside
    yield from ((z, scale * slope) for z, slope in moving)


def _solve_for(context: Context, found: Stationarity, subgradient: Symbol) -> None:
    """s + A' nu = 0 needs no s."""
    others = {other.label for other in found.subgradients if other != subgradient}
    for x, slope in found.slopes.items():
        parts = None if slope.variables & others else isolated(context, slope, subgradient)
        if parts and not parts[0].factors and not context.simplify.is_declared_symmetric(subgradient):
            value = context.simplify(-parts[1] / parts[0].coefficient)
            del found.slopes[x]
            break
    else:
        return

    put = substitution(context, subgradient, value)
    found.subgradients.remove(subgradient)
    found.slopes = {x: put(slope) for x, slope in found.slopes.items()}
    found.kinks = [
        Kink(
            put(term),
            tuple(map(put, slopes)),
            tuple(tidied(context, on_both_sides(put, c)) for c in domain),
            on_both_sides(put, touch),
        )
        for term, slopes, domain, touch in found.kinks
    ]


def complementarity(context: Context, multiplier: Multiplier) -> Constraint:
    """The multiplier times the slack is zero, with the slack's unknowns first."""
    written = unknowns_first(multiplier.written)
    slack = context.simplify(written.lhs - written.rhs)
    slack = slack.args[0] if isinstance(slack, Neg) else slack
    if multiplier.is_semidefinite:
        return Constraint(Dot(multiplier.symbol, slack), "=", ZERO)
    return Constraint(multiplier.symbol * slack, "=", ZERO)
