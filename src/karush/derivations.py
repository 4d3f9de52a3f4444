"""The derivation methods of a Model. Each loads its part of the compiler on first use, and none needs data."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from karush.dsl.nodes import Node, Symbol
from karush.dsl.problem import Problem
from karush.dsl.syntax import canonical_name
from karush.errors import KarushError

if TYPE_CHECKING:
    from karush.compiler.convexity import Analysis
    from karush.compiler.duality import KKT, Derivation, DualFunction, Duality, Lagrangian, Rules, Section
    from karush.compiler.formula import Formula


class Derivations:
    if TYPE_CHECKING:
        data: dict[str, Any]

        @property
        def problem(self) -> Problem: ...
        @property
        def analysis(self) -> Analysis: ...
        @property
        def has_all_data(self) -> bool: ...
        @classmethod
        def from_problem(cls, problem: Problem, data: Mapping[str, Any] | None = None) -> Any: ...
        def check(self) -> Analysis: ...

    def gradient(self, variable: str | None = None) -> Formula:
        """Of the objective. At a kink it gives one subgradient. The name can be left out if there is one variable."""
        from karush.compiler.calculus import gradient

        return self._formula(gradient(self.analysis.problem.objective, self._variable(variable), self.problem))

    def subgradient(self, variable: str | None = None) -> Formula:
        """One subgradient of the objective; the gradient wherever that exists."""
        return self.gradient(variable)

    def hessian(self, variable: str | None = None, other: str | None = None) -> Formula:
        """Of the objective, or its block for two variables. A matrix variable stands for its columns end to end."""
        from karush.compiler.calculus import hessian

        row = self._variable(variable)
        column = row if other is None else self._variable(other)
        return self._formula(hessian(self.analysis.problem.objective, row, column, self.problem))

    def lagrangian(self) -> Lagrangian:
        return self._duality.lagrangian

    def kkt(self) -> KKT:
        """The KKT conditions. Call the result on a Solution to check them there."""
        return self._duality.kkt

    def dual_function(self) -> DualFunction:
        return self._convex_duality.dual_function

    def dual(self) -> Self:
        """The dual, as a model that takes the same data."""
        return self.from_problem(self._convex_duality.dual.problem, self.data)

    def closed_forms(self) -> Rules:
        """The variables that stationarity gives in terms of the multipliers."""
        return self._convex_duality.closed_forms

    def recovery(self) -> Rules:
        """The primal's unknowns in terms of the dual's. Call the result on a Solution of the dual."""
        return self._convex_duality.recovery

    def strong_duality(self) -> Section:
        return self._convex_duality.strong_duality

    def derive(self) -> Derivation:
        """Everything in reading order, as titled sections. For a non-convex model it ends with the KKT conditions."""
        from karush.compiler.duality import Derivation

        return Derivation(self._sections())

    def emit(self) -> str:
        """NumPy source for the objective, its derivatives and the constraints. It runs without Karush."""
        from karush.compiler.emit import emit_module

        return emit_module(self.analysis.problem, self.problem)

    def _sections(self) -> Iterator[Section]:
        from karush.compiler.duality import Notation, Section
        from karush.compiler.duality.overview import derivative_sections

        duality = self._duality
        proof = duality.analysis.explanation
        yield Section("Model", [[self.problem]])
        yield Section("Convexity", [[Notation(str(proof), proof.latex())]])
        yield from derivative_sections(duality.context())
        yield from (duality.lagrangian.body, duality.kkt.body)
        if duality.analysis.is_convex:
            yield from (duality.closed_forms, duality.dual_function.body, Section("Dual", [[duality.dual.problem]]))
            yield from (duality.recovery, duality.strong_duality)

    @cached_property
    def _duality(self) -> Duality:
        from karush.compiler.duality import Duality, fitted

        analysis = self.analysis
        if self.data and self.has_all_data:
            analysis = fitted(analysis, self.data)
        return Duality(self.problem, analysis, self.data, self._solved)

    @classmethod
    def _solved(cls, problem: Problem, data: Mapping[str, Any]) -> Any:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # the caller judges the answer
            return cls.from_problem(problem).solve(data)

    @property
    def _convex_duality(self) -> Duality:
        self.check()
        return self._duality

    def _formula(self, node: Node) -> Formula:
        from karush.compiler.formula import Formula
        from karush.compiler.simplify import plainest

        return Formula(plainest(node, self.problem), self.problem, self.data, self.problem.lets)

    def _variable(self, name: str | None) -> Symbol:
        variables = {declared.symbol.label: declared.symbol for declared in self.problem.variables}
        if name is None and len(variables) == 1:
            return next(iter(variables.values()))
        if not isinstance(name, str) or canonical_name(name) not in variables:
            complaint = "Name a variable." if name is None else f"The model has no variable {name!r}."
            raise KarushError(complaint, hint=f"Its variables are {', '.join(variables)}.")
        return variables[canonical_name(name)]
