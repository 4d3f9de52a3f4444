"""Infinite costs, as the dual of a model with an infinite bound has them.

In a minimisation, c h(x) with c = +inf and h >= 0 is 0 where h(x) = 0 and +inf elsewhere. So the term is a bound.
Only a parameter whose declared range is closed at infinity is read in this way, and a dual declares that of the bounds.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from karush.compiler.binding.plan import plan_of
from karush.compiler.binding.shapes import fitted, infer_sizes
from karush.compiler.convexity import ModelFacts
from karush.compiler.evaluate import Evaluator
from karush.compiler.rewriting.forms import added, is_affine, parameters_in, weighted, weighted_terms
from karush.compiler.simplify import Simplifier
from karush.compiler.simplify.terms import build
from karush.dsl.algebra import Div, Dot, Mul, Neg, Sum, spread
from karush.dsl.arrays import Index
from karush.dsl.atoms import Abs, AbsPower, Power, PowerPerspective
from karush.dsl.nodes import Node, Number, Symbol, substitute, transform, walk
from karush.dsl.problem import Constraint, Declaration, Problem
from karush.dsl.properties import Sign


def with_infinite_ends(problem: Problem, costs: Node) -> tuple[Declaration, ...]:
    """The parameters, with each bound that is also in `costs` declared to reach the infinity that lifts it."""
    limits = [each.sides for each in problem.all_constraints if each.comparison in ("<=", ">=")]
    uses = {use for below, above in limits for use in (*_uses(below, -1), *_uses(above, 1))}
    bounds = plan_of(problem).bounds & _names(costs)

    def declared(each: Declaration) -> Declaration:
        ends = {end for node, end in uses if each.symbol in (node, *node.args[:1]) and (node, -end) not in uses}
        if each.symbol.label not in bounds or each.choices or each.structure:
            return each
        return replace(each, reaches_minus_inf=-1 in ends and not each.lower, reaches_inf=1 in ends and not each.upper)

    return tuple(map(declared, problem.parameters))


def _uses(node: Node, end: int) -> Iterator[tuple[Node, int]]:
    """Each parameter or slice of one, with the way (1 or -1) in which it loosens the inequality."""
    if isinstance(node, Symbol) or (isinstance(node, Index) and isinstance(node.args[0], Symbol)):
        yield node, end
        return
    is_negative = isinstance(node, Mul) and any(isinstance(arg, Number) and arg.value < 0 for arg in node.args)
    for arg in node.args:
        yield from _uses(arg, -end if isinstance(node, Neg) or is_negative else end)


def _is_infinite_as_declared(declared: Declaration, value: Any) -> bool:
    if not isinstance(value, np.ndarray | float) or np.isfinite(value).all():
        return False
    allowed = (np.isposinf(value) & declared.reaches_inf) | (np.isneginf(value) & declared.reaches_minus_inf)
    return bool((np.isfinite(value) | allowed).all())


def with_finite_costs(problem: Problem, arrays: Mapping[str, Any]) -> tuple[Problem, dict[str, Any]] | None:
    """The same model with each infinite cost turned into a bound, and its data. None if that does not apply."""
    plan = plan_of(problem)
    costs = _names(problem.objective) & arrays.keys()
    infinite = {name for name in costs if _is_infinite_as_declared(plan.parameters[name], arrays[name])}
    if not infinite or not plan.required <= arrays.keys():
        return None
    values = {name: fitted(each.symbol, arrays[name]) for name, each in plan.parameters.items() if name in arrays}
    evaluate, facts = Evaluator(values | infer_sizes(plan, values, arrays)), ModelFacts(problem)
    names = (name for k in count(1) if (name := f"infinite_{k}") not in plan.symbols)
    terms, bounds, data = [], [], dict[Symbol, Any]()
    for term in _terms(problem.minimand, infinite):
        if not infinite & _names(term):
            terms.append(term)
            continue
        cost, amount = _cost_and_amount(term)
        needed = _names(cost)
        if not needed <= values.keys() or infinite & _names(amount) or amount.is_constant:
            return None
        with np.errstate(all="ignore"):
            prices = np.asarray(evaluate(cost))
        if Sign.NONNEGATIVE not in facts.sign(amount) or not (prices > -np.inf).all():
            return None
        finite, cap = Symbol(next(names), cost.shape), Symbol(next(names), cost.shape)
        data |= {finite: np.where(np.isinf(prices), 0.0, prices)[()], cap: np.where(np.isinf(prices), 0.0, np.inf)[()]}
        terms.append(Dot(finite, amount))
        bounds.append(Constraint(amount, "<=", cap, cap.label))
    rewritten = replace(_with_costs(problem, terms, bounds), parameters=(*problem.parameters, *map(Declaration, data)))
    return rewritten, {**arrays, **{symbol.label: value for symbol, value in data.items()}}


def with_finite_exponents(problem: Problem, evaluate: Evaluator) -> Problem | None:
    """The dual of |w|^p at p = 1: the cost (p - 1) |z|^(p / (p - 1)) tends to the bound |z| <= 1."""
    terms, bounds = [], list[Constraint]()
    for weight, part in weighted_terms(problem.minimand):
        term = transform(weighted(weight, part), _as_abs_power)
        for power in [node for node in walk(term) if _is_vanishing(node, term, evaluate)]:
            cap = power.args[1] if isinstance(power, PowerPerspective) else Number(1)
            bounds.append(Constraint(Abs(power.args[0]), "<=", cap, f"infinite_power_{len(bounds) + 1}"))
            term = substitute(term, {power: spread(Number(0), power.shape)})
        terms.append(term)
    return _with_costs(problem, terms, bounds) if bounds else None


def _as_abs_power(node: Node) -> Node:
    is_spelt_out = isinstance(node, Power) and isinstance(node.args[0], Abs)
    return AbsPower(node.args[0].args[0], node.args[1], span=node.span) if is_spelt_out else node


def _is_vanishing(power: Node, term: Node, evaluate: Evaluator) -> bool:
    """Whether its exponent is infinite by a division by zero, and the term is linear in it and holds the same zero."""
    if not isinstance(power, AbsPower | PowerPerspective) or power.is_constant:
        return False
    exponent = power.args[-1]
    if not isinstance(exponent, Div) or exponent.shape or exponent.variables or evaluate(exponent) != np.inf:
        return False
    around = substitute(term, {power: Symbol("(power)", power.shape, is_variable=True)})
    return is_affine(around) and exponent.args[1] in set(walk(around))


def _with_costs(problem: Problem, terms: list[Node], bounds: list[Constraint]) -> Problem:
    objective = added(terms) if problem.sense == "minimize" else -added(terms)
    return replace(problem, objective=objective, constraints=(*problem.constraints, *bounds))


def _terms(minimand: Node, infinite: set[str]) -> Iterator[Node]:
    """Only the terms that hold an infinite number are multiplied out."""
    expander = Simplifier(distribute=True)
    for weight, part in weighted_terms(minimand):
        term = weighted(weight, part)
        if infinite & _names(term):
            yield from (build((piece,)) for piece in expander.terms(term))
        else:
            yield term


def _cost_and_amount(term: Node) -> tuple[Node, Node]:
    """(c, h) with term = c . h and c data."""
    ((cost, amount),) = weighted_terms(term)
    if isinstance(amount, Dot) and amount.args[0].is_constant:
        return cost * amount.args[0], amount.args[1]
    if type(amount) is Sum:
        return spread(cost, amount.args[0].shape), amount.args[0]
    return cost, amount


def _names(node: Node) -> set[str]:
    return {symbol.label for symbol in parameters_in(node)}
