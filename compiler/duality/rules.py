"""Formulas for a model's unknowns, and the way back from a solution of its dual."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from karush.compiler.duality.closed_forms import safe_inverse
from karush.compiler.duality.context import Context, is_default_label
from karush.compiler.duality.document import EQUALS, Line, Section, listed, spelt
from karush.compiler.duality.dual import Dual
from karush.compiler.duality.inverses import is_singular
from karush.compiler.duality.points import Points
from karush.compiler.evaluate import Evaluator
from karush.dsl.algebra import Div
from karush.dsl.constants import Inv
from karush.dsl.nodes import Node, Symbol, substitute, transform, walk
from karush.dsl.properties import Sign
from karush.dsl.runtime import dense


class Rules(Section):
    """A call gives the formulas' values by name, but for any that would divide by zero or invert a singular matrix."""

    def __init__(
        self, title: str, formulas: Mapping[Symbol, Node], notes: list[Line], context: Context, points: Points
    ) -> None:
        self.formulas, self._context, self._points = formulas, context, points
        context.names |= {label for node in formulas.values() for label in node.variables}
        self._divisors = {name: _doubtful_divisors(context, node) for name, node in formulas.items()}
        lines, lets = list[Line](), list(context.lets)
        for name, node in formulas.items():
            divisors = self._divisors[name]
            proviso = [", unless ", *listed(divisors, " or "), " is zero"] if divisors else []
            lines.append([name, EQUALS, spelt(node, lets), *proviso])
            lets.append((name.label, node))
        super().__init__(title, lines + notes, context.lets)

    def __call__(self, point: Any = None, /, **named: Any) -> dict[str, Any]:
        values = self._points.values(self._context, point, named)
        evaluate = self._points.evaluator(self.formulas.values(), values)
        usable = {name: node for name, node in self.formulas.items() if self._applies(name, evaluate)}
        found = {name.label: dense(evaluate(node)) for name, node in usable.items()}
        # In a solution of the dual, a constraint named after a primal variable has it as its multiplier.
        duals = getattr(point, "duals", {})
        labels = [x.label for x in self._context.variables if x.label in duals and not is_default_label(x.label)]
        return {label: duals[label] for label in labels} | found

    def _applies(self, name: Symbol, evaluate: Evaluator) -> bool:
        inverted = (dense(evaluate(node.args[0])) for node in walk(self.formulas[name]) if type(node) is Inv)
        return all(np.all(dense(evaluate(each))) for each in self._divisors[name]) and not any(
            map(is_singular, inverted)
        )


def _doubtful_divisors(context: Context, formula: Node) -> list[Node]:
    """The factors of data that it divides by, and that the declarations allow to be zero."""
    divisors = [node.args[1] for node in walk(formula) if isinstance(node, Div)]
    products = (context.simplify.factored(context.simplify.terms(divisor)) for divisor in divisors)
    factors = dict.fromkeys(factor for product in products for factor, _ in product.factors if factor.is_constant)
    return [factor for factor in factors if Sign.NONZERO not in context.sign(factor)]


def recovery(context: Context, points: Points, dual: Dual, closed_forms: Mapping[Symbol, Node]) -> Rules:
    """What the derivation of the dual gave, and then each closed form that needs only the dual's variables."""
    own = {declared.symbol.label for declared in dual.problem.variables}
    labels = {constraint.label for constraint in dual.problem.constraints if constraint.labelled}
    formulas, notes = dict(dual.recovered), list[Line]()
    for x, closed_form in closed_forms.items():
        formula = substitute(closed_form, dict[Node, Node](dual.recovered.items()))
        if x not in formulas and x.label not in labels and formula.variables <= own:
            formulas[x] = transform(formula, lambda node: safe_inverse(context, node))
            if formulas[x] != formula:
                notes.append(["Where that matrix is singular, this is the shortest minimiser of the Lagrangian."])
    notes += _notes(context, formulas, dual.meanings, labels)
    return Rules("Back to the primal", formulas, notes, context, points)


def _notes(
    context: Context, formulas: Mapping[Symbol, Node], meanings: Mapping[Symbol, Node], labels: set[str]
) -> Iterator[Line]:
    rest = [x for x in context.variables if x not in formulas]
    if len(named := [x for x in rest if x.label in labels]) > 1:
        yield [*listed(named, " and "), " are the multipliers of the dual's constraints of those names."]
    elif named:
        yield [named[0], " is the multiplier of the dual's constraint of that name."]
    if others := [x for x in rest if x.label not in labels]:
        yield ["For ", *listed(others, " and "), ", solve the KKT conditions with these multipliers."]
    for symbol, gradient in meanings.items():
        if symbol not in formulas.values():
            yield ["At the optimum, ", symbol, EQUALS, gradient, "."]
