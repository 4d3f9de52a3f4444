"""Infinite costs, as the dual of a model with an infinite bound has them.

In a minimisation, c h(x) with c = +inf and h >= 0 is 0 where h(x) = 0 and +inf elsewhere. So the term is a bound.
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
from karush.compiler.rewriting.forms import added, parameters_in, weighted, weighted_terms
from karush.compiler.simplify import Simplifier
from karush.compiler.simplify.terms import build
from karush.dsl.algebra import Dot, Sum, spread
from karush.dsl.nodes import Node, Symbol
from karush.dsl.problem import Constraint, Declaration, Problem
from karush.dsl.properties import Sign


def with_finite_costs(problem: Problem, arrays: Mapping[str, Any]) -> tuple[Problem, dict[str, Any]] | None:
    """The same model with each infinite cost turned into a bound, and its data. None if that does not apply."""
    plan = plan_of(problem)
    infinite = {
        name
        for name, value in arrays.items()
        if isinstance(value, np.ndarray | float) and np.isinf(value).any() and not np.isnan(value).any()
    } & _names(problem.objective)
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
    rewritten = replace(
        problem,
        objective=added(terms) if problem.sense == "minimize" else -added(terms),
        parameters=(*problem.parameters, *map(Declaration, data)),
        constraints=(*problem.constraints, *bounds),
    )
    return rewritten, {**arrays, **{symbol.label: value for symbol, value in data.items()}}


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
