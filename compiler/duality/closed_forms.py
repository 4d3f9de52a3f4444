"""The variables that stationarity gives outright, in terms of the multipliers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from karush.compiler.calculus import gradient
from karush.compiler.duality.conditions import Stationarity
from karush.compiler.duality.context import Context
from karush.compiler.duality.document import EQUALS, Line, Notation, Part
from karush.compiler.duality.draft import Draft
from karush.compiler.duality.equations import as_data, at_zero, solved
from karush.compiler.hessian import matrix_of
from karush.compiler.rewriting.forms import is_affine
from karush.compiler.simplify import size_of
from karush.compiler.simplify.terms import Term, build, scaled
from karush.dsl.algebra import MatMul
from karush.dsl.arrays import Eye
from karush.dsl.atoms.settings import ZERO
from karush.dsl.constants import Inv, Pinv
from karush.dsl.nodes import Node, Number, Symbol
from karush.dsl.problem import Constraint
from karush.dsl.properties import Sign

POSITIVE = Notation(" > 0", " > 0")


class LinearSystem(NamedTuple):
    """The gradient of L is scale (matrix x - target)."""

    matrix: Node
    target: Node
    scale: Node


def _is_linear_in(context: Context, slope: Node, x: Symbol) -> bool:
    """Whether, for fixed multipliers, it is affine in this variable and holds no other."""
    fixed = as_data(slope, context.multiplier_names)
    return fixed.variables == {x.label} and is_affine(fixed)


def _scalar_root(context: Context, slope: Node, x: Symbol) -> Node | None:
    """(1 + lam) x = 3 lam gives x, as the factor cannot be zero."""
    if x.shape or not _is_linear_in(context, slope, x):
        return None
    factor = context.simplify(gradient(slope, x))
    return -at_zero(slope, x) / factor if Sign.NONZERO in context.sign(factor) else None


def _hessian(context: Context, slope: Node, x: Symbol) -> Node:
    return min(
        (context.simplify(matrix_of(form, x)) for form in (slope, context.simplify.expander(slope))), key=size_of
    )


def linear_system(context: Context, found: Stationarity, x: Symbol) -> LinearSystem | None:
    slope = found.slopes.get(x)
    if slope is None or x.rank != 1 or not _is_linear_in(context, slope, x):
        return None
    terms = context.simplify.expander.terms(_hessian(context, slope, x))
    if not terms:
        return None
    unit = Term(1 / abs(terms[0].coefficient))
    target = context.simplify(-at_zero(slope, x) * build((unit,)))
    matrix = context.simplify(build(scaled(terms, unit), x.shape * 2))
    return LinearSystem(matrix, target, Number(1 / unit.coefficient))


def closed_forms(context: Context, found: Stationarity, draft: Draft) -> Iterator[tuple[Symbol, Node, Line]]:
    """Each variable that has a formula, the formula, and when it applies. `draft` is that of the dual function."""
    for x in context.variables:
        slope = found.slopes.get(x, ZERO)
        rules = solved(context, slope, x), draft.recovered.get(x), _scalar_root(context, slope, x)
        usable = [rule for rule in rules if rule is not None and rule.variables <= context.multiplier_names]
        if usable:
            yield x, context.simplify.shortest(usable[0]), []
        elif system := linear_system(context, found, x):
            yield x, context.simplify(Inv(system.matrix) @ system.target), _when_invertible(context, system.matrix)


def safe_inverse(context: Context, node: Node) -> Node:
    """The pseudo-inverse in place of an inverse that may not exist."""
    return Pinv(*node.args) if isinstance(node, Inv) and _when_invertible(context, node.args[0]) else node


def _when_invertible(context: Context, matrix: Node) -> Line:
    """The terms of a Hessian are psd in all but odd spellings, so one definite term is enough. Empty if always."""
    cases: list[list[Part]] = []
    for term in context.simplify.terms(matrix):
        scalar, array = term.scalar_and_array()
        needs = _when_definite(context, build((array,), matrix.shape))
        if needs is None or term.coefficient < 0:
            return ["The inverse exists when the matrix is positive definite."]
        scale = build((Term(factors=scalar.factors),))
        if Sign.POSITIVE not in context.sign(scale):
            needs = [scale, POSITIVE, *([" and ", *needs] if needs else [])]
        cases += [] if needs in cases else [needs]
    if not all(cases):
        return []
    return ["The inverse exists when ", *[part for case in cases for part in (" or ", *case)][1:], "."]


def _when_definite(context: Context, matrix: Node) -> list[Part] | None:
    declared = context.simplify.declared.get(matrix)
    if isinstance(matrix, Eye) or (declared and declared.structure == "pd"):
        return []
    if declared and declared.structure == "psd":
        return [matrix, " is positive definite"]
    if isinstance(matrix, MatMul) and context.simplify(matrix.args[1].T) == matrix.args[0]:
        factor = matrix.args[1]
        needs = _when_definite(context, factor)
        return [factor, " has full column rank"] if needs is None else needs
    return None


def cases(context: Context, formulas: list[Node]) -> Iterator[Line]:
    """With one scalar multiplier left to find, complementary slackness has just two cases."""
    labels = {label for formula in formulas for label in formula.variables}
    used = [multiplier for multiplier in context.multipliers if multiplier.symbol.label in labels]
    if len(used) == 1 and used[0].sign_constraint and not used[0].symbol.shape:
        symbol, _, written = used[0]
        yield ["Either the constraint is slack and ", symbol, EQUALS, Number(0), ","]
        yield ["or it is active and ", symbol, " solves ", Constraint(written.lhs, "=", written.rhs), "."]
