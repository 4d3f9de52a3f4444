"""Values at which a derivation is evaluated, and the small convex problems that evaluating it can need."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from karush.compiler.binding import as_arrays
from karush.compiler.duality.context import Context, names_in
from karush.compiler.duality.equations import as_data
from karush.compiler.evaluate import Evaluator
from karush.compiler.formula import evaluator_for
from karush.dsl.nodes import Node, Size, Symbol, size_value, walk
from karush.dsl.problem import Constraint, Declaration, Problem
from karush.errors import DataError


class Points:
    """`solver` solves a Problem for some data and returns a Solution, which this layer knows only by its fields."""

    def __init__(self, problem: Problem, data: Mapping[str, Any], solver: Callable[[Problem, Any], Any]) -> None:
        self.problem, self.data, self.solver = problem, data, solver

    def values(self, context: Context, point: Any, named: Mapping[str, Any]) -> dict[str, Any]:
        """The model's data, then a Solution or a mapping, then keywords."""
        if hasattr(point, "duals"):
            given = {**point.data, **point.variables}
            for symbol, _, written in context.multipliers:
                if all(x.label in point.variables for x in context.variables):  # and not a solution of the dual
                    shape = [size_value(dim, given) for dim in symbol.shape]
                    given[symbol.label] = np.reshape(point.duals[written.label], shape)
        elif point is None or isinstance(point, Mapping):
            given = as_arrays(point or {})
        else:
            raise DataError(f"A point is a Solution or a mapping from names to values, not {type(point).__name__}.")
        values = {**self.data, **given, **as_arrays(named)}
        known = context.names | set(given if hasattr(point, "duals") else ())
        if unknown := [name for name in values if name not in known]:
            raise DataError(f"The model has no {', '.join(unknown)}.")
        return values

    def evaluator(self, nodes: Iterable[Node], values: Mapping[str, Any], *shaped: Node) -> Evaluator:
        """For `nodes`, and for the sizes of the `shaped`."""
        nodes = [*nodes, *(Size(dim) for node in shaped for dim in node.shape)]
        own = [declared.symbol for declared in (*self.problem.parameters, *self.problem.variables)]
        wanted = names_in(nodes + own)
        return evaluator_for(nodes, self.problem, as_arrays({name: values[name] for name in wanted & values.keys()}))

    def solve(
        self,
        context: Context,
        sense: Literal["minimize", "maximize"],
        objective: Node,
        constraints: list[Constraint],
        unknown: list[Symbol],
        values: Mapping[str, Any],
    ) -> Any:
        """Optimise over `unknown`, with every other name held at its value."""
        sides = [side for constraint in constraints for side in constraint.sides]
        others = [s for s in walk(objective, *sides) if isinstance(s, Symbol) and s not in unknown]
        fixed = {symbol.label for symbol in others}
        bound = self.evaluator(others, values, objective, *unknown, *walk(objective, *sides)).values
        own = {declared.symbol: declared for declared in self.problem.parameters}

        def declaration(symbol: Symbol, node: Node) -> Declaration:
            assert isinstance(node, Symbol)
            kept = own.get(symbol)
            if kept and all(not b or not names_in([b.value]) for b in (kept.lower, kept.upper)):
                return replace(kept, default=None)
            return Declaration(node, structure="symmetric" if context.simplify.is_declared_symmetric(symbol) else None)

        problem = Problem(
            sense,
            as_data(objective, fixed),
            tuple(declaration(symbol, as_data(symbol, fixed)) for symbol in others),
            tuple(declaration(symbol, symbol) for symbol in unknown),
            tuple(Constraint(as_data(c.lhs, fixed), c.comparison, as_data(c.rhs, fixed)) for c in constraints),
        )
        needed = names_in([objective, *sides, *unknown]) - {symbol.label for symbol in unknown}
        return self.solver(problem, {name: bound[name] if name in bound else values[name] for name in needed})
