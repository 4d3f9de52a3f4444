"""The KKT conditions as the user meets them: printed in four groups, and checked one by one at a point."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from karush.compiler.duality.conditions import Kink, complementarity, stationarity
from karush.compiler.duality.context import Context
from karush.compiler.duality.document import (
    Lets,
    Line,
    Notation,
    Section,
    chained,
    declarations,
    in_chains,
    listed,
    spelt,
)
from karush.compiler.duality.equations import unknowns_in
from karush.compiler.duality.points import Points
from karush.compiler.duality.residuals import Measure, ratio
from karush.compiler.rewriting.forms import added
from karush.dsl.atoms import Norm
from karush.dsl.nodes import Node, Number
from karush.dsl.printing import to_text
from karush.dsl.problem import Constraint

GROUPS = ("Stationarity", "Primal feasibility", "Dual feasibility", "Complementary slackness")
# A point whose value is right to 1e-8 may be this far from the minimiser.
HOLDS_WITHIN = 1e-4


class Condition(NamedTuple):
    group: str
    relation: Constraint

    def __repr__(self) -> str:
        return f"{self.group}: {to_text(self.relation)}"


class Residual(NamedTuple):
    group: str
    relation: Constraint
    residual: float
    holds: bool

    def __repr__(self) -> str:
        return f"{self.group}: {to_text(self.relation)} {'holds' if self.holds else 'fails'} ({self.residual:.1e})"


class Residuals(Section):
    """True when every condition holds."""

    def __init__(self, rows: list[Residual], subgradients: Mapping[str, Any], lets: Lets) -> None:
        self.rows, self.subgradients = rows, subgradients
        lines: list[Line] = []
        for group in GROUPS:
            found = [row for row in rows if row.group == group]
            lines += [[group]] if found else []
            lines += [[f"  {'holds' if r.holds else 'FAILS'}  {r.residual:.1e}  ", r.relation] for r in found]
        super().__init__("KKT residuals", lines, lets)

    def __iter__(self) -> Iterator[Residual]:
        return iter(self.rows)

    @property
    def worst(self) -> float:
        return max((row.residual for row in self.rows), default=0.0)

    @property
    def holds(self) -> bool:
        return all(row.holds for row in self.rows)

    def __bool__(self) -> bool:
        return self.holds


class KKT(Section):
    def __init__(self, context: Context, points: Points) -> None:
        self._context, self._points, self._found = context, points, stationarity(context)
        self.is_sufficient = context.is_convex
        multipliers = context.multipliers + context.implied
        self._products = [complementarity(context, m) for m in multipliers if m.sign_constraint]
        self._equations = list(self._found.equations(context))
        relations = (
            [
                *self._equations,
                *(Constraint(name, "=", value) for name, value in self._found.definitions.items()),
                *(relation for kink in self._found.kinks for relation in (*kink.domain, kink.touching)),
            ],
            [replace(multiplier.written, label="") for multiplier in multipliers],
            [multiplier.sign_constraint for multiplier in multipliers if multiplier.sign_constraint],
            self._products,
        )
        self.conditions = [Condition(group, r) for group, found in zip(GROUPS, relations) for r in found]
        self.body = Section("KKT conditions", self._lines(), context.lets)
        super().__init__(self.body.title, [*declarations(context.written), [""], *self.body.lines], context.lets)

    def _lines(self) -> Iterator[Line]:
        if not self.is_sufficient:
            yield ["The model is not proved convex, so these conditions are necessary only."]
            yield ["They hold at each local optimum where a constraint qualification does."]
        last = {kink.touching: kink for kink in self._found.kinks}
        for group in GROUPS:
            relations = [condition.relation for condition in self.conditions if condition.group == group]
            if relations:
                yield [group]
            for links in in_chains(relations):
                remark = _membership(last[links[0]], self._context) if links[0] in last else ()
                yield ["  ", chained(links, self._context.lets), *remark]

    def __call__(self, point: Any = None, /, tol: float = HOLDS_WITHIN, **named: Any) -> Residuals:
        """Check each condition at a Solution, or at a mapping of data, variables and multipliers.

        Keywords replace values. Subgradients are found here, as the best for this point.
        """
        context, found = self._context, self._found
        values = self._points.values(context, point, named)
        with np.errstate(all="ignore"):
            for name, definition in found.definitions.items():
                values[name.label] = self._points.evaluator([definition], values)(definition)
            unknown = [s for s in (*found.subgradients, *(m.symbol for m in context.implied)) if s.label not in values]
            if unknown:
                values |= self._best(unknown, values)
            measure = self._measure(values)
            residuals = [self._residual(measure, condition.relation) for condition in self.conditions]
        rows = [Residual(*condition, value, value <= tol) for condition, value in zip(self.conditions, residuals)]
        return Residuals(rows, {s.label: values[s.label] for s in found.subgradients}, self.lets)

    def _measure(self, values: Mapping[str, Any]) -> Measure:
        sides = [side for condition in self.conditions for side in condition.relation.sides]
        return Measure(self._points.evaluator([self._context.problem.objective, *sides], values))

    def _residual(self, measure: Measure, relation: Constraint) -> float:
        if relation not in self._products:
            return measure.relative(relation)
        return ratio(measure.violation(relation), self._scale(measure, relation))

    def _scale(self, measure: Measure, product: Constraint) -> float:
        """A multiplier times a slack is a share of the duality gap, so the objective's size counts too."""
        return measure.size(self._context.problem.objective) + measure.size(product.lhs)

    def _best(self, unknown: list[Any], values: Mapping[str, Any]) -> dict[str, Any]:
        """The subgradients with the least sum of relative residuals: a convex problem, since the rest is fixed."""
        start = {s.label: np.ones(self._points.evaluator([], values, s).shape(s)) for s in unknown}
        measure, labels = self._measure({**values, **start}), set(start)
        errors: list[tuple[Node, Constraint]] = [(Norm(e.lhs - e.rhs, 2), e) for e in self._equations]
        errors += [(kink.touching.rhs - kink.touching.lhs, kink.touching) for kink in self._found.kinks]
        errors += [(Norm(product.lhs, 2), product) for product in self._products]
        terms = [
            Number(1 / (measure.size(*relation.sides) or 1.0)) * error
            for error, relation in errors
            if error.variables & labels
        ]
        signs = [multiplier.sign_constraint for multiplier in self._context.implied if multiplier.sign_constraint]
        domain = [c for kink in self._found.kinks for c in kink.domain] + signs
        constraints = [c for c in domain if unknowns_in(c) & labels]
        return dict(self._points.solve(self._context, "minimize", added(terms), constraints, unknown, values).variables)


def _membership(kink: Kink, context: Context) -> Line:
    text, latex = spelt(kink.term, context.lets)
    subdifferential = Notation(f" is in the subdifferential of {text}", rf" \in \partial\, {latex}")
    return [Notation("    # so ", r"\qquad \text{so }"), *listed(kink.slopes), subdifferential]
