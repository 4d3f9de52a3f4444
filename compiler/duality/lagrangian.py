"""The Lagrangian, as a formula that prints and can be called."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from karush.compiler.duality.context import Context
from karush.compiler.duality.document import EQUALS, Line, Notation, Section, declarations, listed
from karush.compiler.duality.points import Points
from karush.compiler.duality.residuals import Measure
from karush.compiler.rewriting.forms import added
from karush.compiler.simplify.terms import Term, build
from karush.compiler.sympy_form import to_sympy
from karush.dsl.algebra import Dot
from karush.dsl.nodes import Node, Symbol
from karush.dsl.printing import latex_name


def applied(name: str, symbols: Sequence[Symbol]) -> Notation:
    labels = [symbol.label for symbol in symbols]
    if not labels:
        return Notation(name, latex_name(name))
    return Notation(f"{name}({', '.join(labels)})", f"{latex_name(name)}({', '.join(map(latex_name, labels))})")


class Definition(Section):
    """A named function, printed after the model's declarations. `node` is its expression."""

    node: Node

    def __init__(self, title: str, lines: list[Line], context: Context, points: Points) -> None:
        self._context, self._points = context, points
        self.body = Section(title, lines, context.lets)
        super().__init__(title, [*declarations(context.written), [""], *lines], context.lets)

    @property
    def sympy(self) -> Any:
        return to_sympy(self.node)


def lagrangian_node(context: Context) -> Node:
    """Term by term as the constraints were written."""
    simplify = context.simplify
    parts = [simplify.terms(context.written.minimand)]
    for symbol, _, written in context.multipliers:
        below, above = written.sides
        slack = simplify.terms(below - above)
        sign = -1 if all(term.coefficient < 0 for term in slack) else 1
        product = simplify((below - above) * sign)
        product = Dot(symbol, product) if symbol.shape else symbol * product
        parts.append((Term(factors=((product, 1),)).scaled(sign),))
    return added([build((term,)) for terms in parts for term in terms])


class Lagrangian(Definition):
    def __init__(self, context: Context, points: Points) -> None:
        self.node = lagrangian_node(context)
        arguments = [*context.variables, *(multiplier.symbol for multiplier in context.multipliers)]
        lines: list[Line] = [[applied(context.fresh_name("L", "Lag"), arguments), EQUALS, self.node]]
        if signs := [multiplier.sign_constraint for multiplier in context.multipliers if multiplier.sign_constraint]:
            lines.append(["with ", *listed(signs)])
        if context.written.sense == "maximize":
            lines.append(["The objective is negated, so that it is minimised."])
        super().__init__("Lagrangian", lines, context, points)

    def __call__(self, point: Any = None, /, **named: Any) -> float:
        """L at a Solution, or at a mapping of data, variables and multipliers."""
        evaluate = self._points.evaluator([self.node], self._points.values(self._context, point, named))
        return float(Measure(evaluate).value(self.node))
