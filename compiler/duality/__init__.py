"""Lagrangian duality, derived symbolically from the conjugates that the atoms define."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from karush.compiler.binding import bind
from karush.compiler.convexity import Analysis, analyse_with_data
from karush.compiler.duality.closed_forms import cases, closed_forms
from karush.compiler.duality.conditions import stationarity
from karush.compiler.duality.context import Context, roots_in
from karush.compiler.duality.document import Derivation, Line, Notation, Section
from karush.compiler.duality.dual import Dual, dual
from karush.compiler.duality.dual_function import DualFunction
from karush.compiler.duality.kkt import KKT, Residuals
from karush.compiler.duality.lagrangian import Lagrangian
from karush.compiler.duality.points import Points
from karush.compiler.duality.rules import Rules, recovery
from karush.compiler.duality.strong_duality import strong_duality
from karush.compiler.evaluate import Evaluator
from karush.dsl.atoms import AbsPower
from karush.dsl.atoms.curve import Curve
from karush.dsl.nodes import walk
from karush.dsl.problem import Problem
from karush.errors import ConvexityError, DataError

__all__ = [
    "KKT",
    "Derivation",
    "DualFunction",
    "Duality",
    "Lagrangian",
    "Notation",
    "Residuals",
    "Rules",
    "Section",
    "fitted",
]


def fitted(analysis: Analysis, data: Mapping[str, Any]) -> Analysis:
    """The analysis for any data if that suits this data, since its derivations say more; or else the one for it."""
    try:
        evaluate = Evaluator(bind(analysis.written, data))
    except DataError:
        return analysis
    nodes = list(walk(*roots_in(analysis.problem)))
    exponents = [node.args[1] for node in nodes if isinstance(node, AbsPower)]
    # The conjugate of |x|^p changes its form at p = 1.
    is_generic = not any(p.is_constant and not p.shape and evaluate(p) == 1 for p in exponents)
    # A curve may be a plain power once its exponent is known.
    is_generic = is_generic and not any(isinstance(node, Curve) for node in nodes)
    if is_generic and analysis.is_convex and not analysis.conditions.check(evaluate):
        return analysis
    try:
        return analyse_with_data(analysis, evaluate)
    except ConvexityError:
        return Analysis(analysis.written, {}, evaluate)


class Duality:
    """The derivations of one model, each made when first asked for. Only the first two suit a non-convex one."""

    def __init__(
        self, problem: Problem, analysis: Analysis, data: Mapping[str, Any], solver: Callable[[Problem, Any], Any]
    ) -> None:
        self.problem, self.analysis, self._points = problem, analysis, Points(problem, data, solver)

    def context(self) -> Context:
        return Context(self.problem, self.analysis)

    @cached_property
    def lagrangian(self) -> Lagrangian:
        return Lagrangian(self.context(), self._points)

    @cached_property
    def kkt(self) -> KKT:
        return KKT(self.context(), self._points)

    @cached_property
    def dual_function(self) -> DualFunction:
        return DualFunction(self.context(), self._points)

    @cached_property
    def dual(self) -> Dual:
        """A dual that rests on the value of an exponent declares that value, and so refuses any other."""
        found = dual(self.problem, self.analysis)
        pinned, data = set(walk(*self.analysis.pinned_exponents)), self._points.data
        parameters = (
            replace(each, choices=(np.asarray(data[each.symbol.label]).item(),))
            if each.symbol in pinned and not each.symbol.shape and each.symbol.label in data
            else each
            for each in found.problem.parameters
        )
        return found._replace(problem=replace(found.problem, parameters=tuple(parameters)))

    @cached_property
    def strong_duality(self) -> Section:
        return strong_duality(self.context())

    @cached_property
    def closed_forms(self) -> Rules:
        context = self.context()
        found = list(closed_forms(context, stationarity(context), self.dual_function.draft))
        formulas = {x: formula for x, formula, _ in found}
        notes: list[Line] = [*(note for _, _, note in found if note), *cases(context, list(formulas.values()))]
        return Rules("Closed forms", formulas, notes, context, self._points)

    @cached_property
    def recovery(self) -> Rules:
        return recovery(self.context(), self._points, self.dual, self.closed_forms.formulas)
