"""The verdict on a model: without data, and then for the data at hand."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from math import isclose, isfinite, isnan
from types import MappingProxyType
from typing import Any

import numpy as np

from karush.compiler.convexity.conditions import Readings
from karush.compiler.convexity.explanation import Explanation
from karush.compiler.convexity.facts import roots_of
from karush.compiler.convexity.needs import is_literal
from karush.compiler.convexity.proof import prove
from karush.compiler.evaluate import Evaluator
from karush.compiler.rewriting.forms import is_affine, parameters_in
from karush.dsl.atoms import AbsPower, Det, Norm, Power
from karush.dsl.nodes import Node, Number, transform, walk
from karush.dsl.problem import Constraint, Problem
from karush.errors import ConvexityError

# How many analyses for particular data are remembered for one model.
VARIANTS_KEPT = 8
LARGEST_DENOMINATOR = 10_000

Exponents = dict[Node, float]


class Analysis:
    """Whether a model is convex, why, under which conditions on the data, and in the form that is solved."""

    def __init__(self, written: Problem, exponents: Exponents, evaluate: Evaluator | None = None) -> None:
        self.written, self._exponents = written, exponents
        self._open_exponents = _open_exponents(written)
        self._readings, self._variants = Readings(evaluate), list[Analysis]()
        self._pinned = _pinned(written, exponents)
        self._proof = prove(self._pinned, self._readings)
        self._readings.evaluate = None
        self.facts, self.conditions = self._proof.facts, self._proof.conditions
        self.is_convex = self._proof.failure is None

        objective, *others = self._proof.claims
        constraints = tuple(claim.rewritten for claim in others if not claim.is_domain)
        self.problem = replace(written, objective=objective.steps[0].node, constraints=constraints)
        self.implied: tuple[Constraint, ...] = tuple(c.rewritten for c in others if c.is_domain and c.constraint)
        if not self.is_convex:
            self.problem, self.implied = self._pinned, ()

    @property
    def pinned_exponents(self) -> list[Node]:
        """The exponents whose values from the data this proof relies on."""
        return list(self._exponents)

    @cached_property
    def error(self) -> ConvexityError | None:
        return self.refusal()

    def refusal(self, evaluate: Evaluator | None = None) -> ConvexityError | None:
        """Why the model is refused, with two points that break convexity if they can be found."""
        from karush.compiler.convexity.refusals import refusal

        failure = self._proof.failure
        unknown = [node for node in self._open_exponents if node not in self._exponents]
        return failure and refusal(failure, self._pinned, self.facts, unknown, evaluate)

    @cached_property
    def explanation(self) -> Explanation:
        return Explanation(self._proof, self.written)

    def __str__(self) -> str:
        return str(self.conditions) if self.is_convex else "not proved convex"


def analyse(problem: Problem, known: Mapping[str, Any] = MappingProxyType({})) -> Analysis:
    """Never raises for a model that is not convex. Of the `known` data, only exponents are read."""
    exponents: Exponents = {}
    for node in _open_exponents(problem) if known else ():
        try:
            exponents[node] = _exponent(node, Evaluator(known))
        except KeyError:
            continue
    return Analysis(problem, exponents)


def analyse_with_data(analysis: Analysis, evaluate: Evaluator, explains: bool = True) -> Analysis:
    """The analysis to solve with, its conditions checked; or a ConvexityError, whose reasons take time to find."""
    exponents = {node: _exponent(node, evaluate) for node in analysis._open_exponents}
    broken = None
    if analysis.is_convex and exponents == analysis._exponents:
        broken = analysis.conditions.check(evaluate)
        if broken is None:
            return analysis
    readings = Readings(evaluate)
    for variant in analysis._variants:
        fits = variant._exponents == exponents and variant._readings.agree_with(readings)
        if fits and all(map(readings.allows, variant.conditions)):
            return variant
    variant = Analysis(analysis.written, exponents) if exponents != analysis._exponents else analysis
    if variant is analysis or not variant.is_convex or not all(map(readings.allows, variant.conditions)):
        general, variant = variant, Analysis(analysis.written, exponents, evaluate)
        if not variant.is_convex:
            raise (
                _complaint(broken, analysis, general, variant, evaluate)
                if explains
                else ConvexityError("The model is not convex.")
            )
    analysis._variants = [variant, *analysis._variants][:VARIANTS_KEPT]
    return variant


def _complaint(
    broken: ConvexityError | None, analysis: Analysis, general: Analysis, variant: Analysis, evaluate: Evaluator
) -> ConvexityError:
    """The stated condition that the data breaks, if there is one, or else the rule."""
    from karush.compiler.convexity.refusals import with_counterexample

    broken = broken or analysis.conditions.check(evaluate) or general.conditions.check(evaluate)
    failure = variant._proof.failure
    assert failure is not None
    error = (
        with_counterexample(broken, failure, variant._pinned, variant.facts, evaluate)
        if broken
        else variant.refusal(evaluate)
    )
    assert error is not None
    return error


def _has_exponent(node: Node) -> bool:
    if not isinstance(node, Power | AbsPower | Norm) or isinstance(node.args[0], Det):  # its 1/n must stay a name
        return False
    return bool(node.variables) and node.args[1].is_constant


def _open_exponents(problem: Problem) -> list[Node]:
    """The exponents that only the data can give."""
    powers = filter(_has_exponent, walk(*(root for root in roots_of(problem) if not is_affine(root))))
    return list(dict.fromkeys(p for p in (node.args[1] for node in powers) if not p.shape and not is_literal(p)))


def _exponent(node: Node, evaluate: Evaluator) -> float:
    with np.errstate(all="ignore"):
        value = float(evaluate(node))
        if isnan(value):  # p / (p - 1) is 1 at p = inf
            finite = {each.label: np.nan_to_num(evaluate(each)) for each in parameters_in(node)}
            value = float(Evaluator({**evaluate.values, **finite})(node))
    return value


def _pinned(problem: Problem, exponents: Exponents) -> Problem:
    """The problem with these numbers in place of its exponents."""
    if not exponents:
        return problem

    def pin(node: Node) -> Node:
        if not _has_exponent(node) or node.args[1] not in exponents:
            return node
        return node.rebuilt(node.args[0], Number(_simplest(exponents[node.args[1]])))

    constraints = (replace(c, lhs=transform(c.lhs, pin), rhs=transform(c.rhs, pin)) for c in problem.constraints)
    return replace(problem, objective=transform(problem.objective, pin), constraints=tuple(constraints))


def _simplest(value: float) -> Fraction | float:
    """The simple fraction that a float stands for, so that p and 1/p cancel."""
    fraction = Fraction(value).limit_denominator(LARGEST_DENOMINATOR) if isfinite(value) else value
    return fraction if isclose(fraction, value, rel_tol=1e-15) else value
