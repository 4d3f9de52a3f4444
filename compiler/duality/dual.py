"""The dual as a model of its own, and the rules that lead from its solution back to the primal's."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from karush.compiler.convexity import Analysis, analyse
from karush.compiler.duality.conjugation import conjugated
from karush.compiler.duality.context import Context, names_in, roots_in
from karush.compiler.duality.draft import Draft
from karush.compiler.duality.equations import mirrored
from karush.compiler.duality.tidying import tidy
from karush.compiler.infinite_costs import with_infinite_ends
from karush.compiler.rewriting.forms import is_affine, size_names
from karush.compiler.simplify.terms import Term, build
from karush.dsl.atoms.settings import ZERO
from karush.dsl.nodes import Node, Symbol, walk
from karush.dsl.printing.layout import default_label
from karush.dsl.problem import Constraint, Declaration, Problem


class Dual(NamedTuple):
    problem: Problem
    recovered: dict[Symbol, Node]  # primal variables and eliminated multipliers, from the dual's variables
    meanings: dict[Symbol, Node]  # the dual's new variables, from the primal's


def dual(written: Problem, analysis: Analysis) -> Dual:
    draft = conjugated(Context(written, analysis), with_balls=True)
    tidy(draft, keep_multipliers=False)
    problem = as_problem(draft, draft.variables, written.sense)
    if not analyse(problem).is_convex:
        # A substitution hid a sign that the proof of convexity needs.
        draft = conjugated(Context(written, analysis), with_balls=True)
        problem = as_problem(draft, draft.variables, written.sense)
    simplify = draft.context.simplify
    return Dual(problem, {name: simplify.shortest(rule) for name, rule in draft.recovered.items()}, draft.meanings)


def tidy_value(draft: Draft, side: int = 1) -> Node:
    """Linear terms come before curved ones."""
    simplify = draft.context.simplify
    terms = simplify.terms(simplify.shortest(draft.value * side))
    return build(tuple(sorted(terms, key=_is_curved)))


def _is_curved(term: Term) -> bool:
    return not is_affine(build((term,)))


def as_problem(draft: Draft, variables: list[Symbol], primal_sense: str) -> Problem:
    """The greatest g over `variables`; for a maximisation, the least -g."""
    context, constraints = draft.context, list(draft.constraints)
    if not variables:
        variables = [context.fresh((), "uvz")]
        constraints.append(Constraint(variables[0], "=", ZERO))
    declarations = []
    for symbol in variables:
        cone = Constraint(symbol, ">>", ZERO)
        if cone in constraints and context.simplify.is_declared_symmetric(symbol):
            constraints.remove(cone)
            declarations.append(Declaration(symbol, structure="psd"))
        else:
            declarations.append(
                Declaration(symbol, structure="symmetric" if context.simplify.is_declared_symmetric(symbol) else None)
            )
    ordered = (
        replace(c, label=c.label or default_label(c, k)) for k, c in enumerate(in_order(constraints, variables), 1)
    )
    objective = tidy_value(draft, 1 if primal_sense == "minimize" else -1)
    problem = Problem(
        "maximize" if primal_sense == "minimize" else "minimize",
        objective,
        with_infinite_ends(context.written, objective),
        tuple(declarations),
        tuple(ordered),
        size_checks=context.written.size_checks,
    )
    # A size that is passed as data must still be taken, even if the dual has no use for it.
    unused = sorted(set().union(*map(size_names, roots_in(context.written))) - names_in(roots_in(problem)))
    parameters = (*problem.parameters, *(Declaration(Symbol(size)) for size in unused))
    return replace(problem, parameters=parameters, lets=tuple(_lets_in(context, problem)))


def in_order(constraints: list[Constraint], variables: list[Symbol]) -> Iterator[Constraint]:
    """Bounds go last, variable by variable, and two on one variable make a chain."""
    bounds = [c for c in constraints if c.lhs in variables and c.comparison in ("<=", ">=") and not c.label]
    bounds = [c for c in bounds if c.rhs.is_constant or c.comparison == "<="]
    yield from (constraint for constraint in constraints if constraint not in bounds)
    for symbol in variables:
        own = sorted((c for c in bounds if c.lhs == symbol), key=lambda c: c.comparison == "<=")
        if [c.comparison for c in own] == [">=", "<="]:
            own[0] = mirrored(own[0])
        yield from own


def _lets_in(context: Context, problem: Problem) -> Iterator[tuple[str, Node]]:
    present = set(walk(*roots_in(problem)))
    for name, value in context.written.lets:
        if value.is_constant and value.args and context.simplify(value) in present:
            yield name, context.simplify(value)
