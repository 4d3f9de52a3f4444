"""The Lagrangian and the dual function, as formulas that print and can be called."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from karush.compiler.duality.backward import total
from karush.compiler.duality.closed_forms import LinearSystem, linear_system, safe_inverse
from karush.compiler.duality.conditions import stationarity
from karush.compiler.duality.conjugation import conjugated
from karush.compiler.duality.context import Context
from karush.compiler.duality.document import EQUALS, Line, Notation, Section, chained, declarations, listed
from karush.compiler.duality.dual import in_order, tidy_value
from karush.compiler.duality.equations import at_zero
from karush.compiler.duality.points import Points
from karush.compiler.duality.residuals import Measure
from karush.compiler.duality.tidying import tidy
from karush.compiler.simplify.terms import Term, build
from karush.compiler.sympy_form import to_sympy
from karush.dsl.algebra import Dot
from karush.dsl.constants import Inv
from karush.dsl.nodes import Node, Symbol
from karush.dsl.printing import latex_name, to_latex, to_text
from karush.dsl.printing.layout import chains
from karush.dsl.problem import Constraint
from karush.errors import DataError, KarushError

# The dual function is finite on a thin set, which computed multipliers miss by rounding.
ON_DOMAIN_WITHIN = 1e-7
# A multiplier of zero leaves the supremum no interior, and the solver then stops a little short.
SOLVED_WITHIN = 1e-6


def _applied(name: str, symbols: Sequence[Symbol]) -> Notation:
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
    return total([build((term,)) for terms in parts for term in terms])


class Lagrangian(Definition):
    def __init__(self, context: Context, points: Points) -> None:
        self.node = lagrangian_node(context)
        arguments = [*context.variables, *(multiplier.symbol for multiplier in context.multipliers)]
        lines: list[Line] = [[_applied(context.fresh_name("L", "Lag"), arguments), EQUALS, self.node]]
        if signs := [multiplier.sign_constraint for multiplier in context.multipliers if multiplier.sign_constraint]:
            lines.append(["with ", *listed(signs)])
        if context.written.sense == "maximize":
            lines.append(["The objective is negated, so that it is minimised."])
        super().__init__("Lagrangian", lines, context, points)

    def __call__(self, point: Any = None, /, **named: Any) -> float:
        """L at a Solution, or at a mapping of data, variables and multipliers."""
        evaluate = self._points.evaluator([self.node], self._points.values(self._context, point, named))
        return float(Measure(evaluate).value(self.node))


class DualFunction(Definition):
    """g, the infimum of L over the variables: the greatest `node` over `inner`, where `domain` holds."""

    def __init__(self, context: Context, points: Points) -> None:
        self.draft = draft = conjugated(context, with_balls=False)
        # Where all of L's slope comes from squares, it lies in the range of their Hessian.
        slopes = (at_zero(c.lhs - c.rhs, *draft.inner) for c in draft.constraints if c.comparison == "=")
        is_least_squares = not any(map(context.simplify.terms, slopes))
        tidy(draft, keep_multipliers=True)
        self._signs = [multiplier.sign_constraint for multiplier in context.multipliers if multiplier.sign_constraint]
        self.node, self.inner = tidy_value(draft), list(draft.inner)
        self.domain = [c for c in in_order(draft.constraints, draft.variables) if c not in self._signs]
        x = context.variables[0] if len(context.variables) == 1 and draft.inner else None
        system = linear_system(context, stationarity(context), x) if x else None
        lets: list[Line] = []
        if system:
            self._complete_the_square(context, system, is_least_squares)
            if system.matrix.args:
                name = Symbol(context.fresh_name("M", "H"), system.matrix.shape)
                lets = [
                    [
                        Notation("let ", r"\text{let }"),
                        name,
                        EQUALS,
                        Notation(to_text(system.matrix, context.lets), to_latex(system.matrix, context.lets)),
                    ]
                ]
                context.lets = (*context.lets, (name.label, system.matrix))
        head = _applied(context.fresh_name("g", "G"), [multiplier.symbol for multiplier in context.multipliers])
        super().__init__("Dual function", [*lets, *self._lines(head, context)], context, points)

    def _complete_the_square(self, context: Context, system: LinearSystem, in_range: bool) -> None:
        matrix, target, scale = system
        inverse = safe_inverse(context, Inv(matrix))
        offset = at_zero(lagrangian_node(context), *context.variables)
        self.node = context.simplify(offset - scale / 2 * Dot(target, inverse @ target))
        direction = context.simplify.factored(context.simplify.terms(target))
        target = build((Term(factors=direction.factors),), target.shape)
        reached = Constraint(matrix @ (inverse @ target), "=", target)
        self.domain = [] if in_range or isinstance(inverse, Inv) or not direction.coefficient else [reached]
        self.inner = []

    def _lines(self, head: Notation, context: Context) -> Iterator[Line]:
        over = ", ".join(x.label for x in context.variables), ", ".join(latex_name(x.label) for x in context.variables)
        name = context.fresh_name("L", "Lag")
        infimum = Notation(f"inf over {over[0]} of {name}", rf"\inf_{{{over[1]}}} {latex_name(name)}")
        yield [head, EQUALS, infimum]
        rows = [
            chained(links, context.lets)
            for _, links in chains([Constraint(c.lhs, c.comparison, c.rhs) for c in self.domain])
        ]
        if self.inner:
            names = ", ".join(u.label for u in self.inner), ", ".join(latex_name(u.label) for u in self.inner)
            yield ["  ", Notation(f"= sup over {names[0]} of ", rf"= \sup_{{{names[1]}}}\; "), self.node]
            if rows:
                yield ["  subject to ", *listed(rows)]
        else:
            yield ["  ", Notation("= ", "= "), self.node]
            if rows:
                nowhere = Notation("-inf", r"-\infty")
                yield ["  if ", *listed(rows, " and "), "; otherwise ", nowhere]

    def __call__(self, point: Any = None, /, **named: Any) -> float:
        """g at the multipliers of a Solution, or at a mapping of data and multipliers. It may be -inf."""
        context, points = self._context, self._points
        values = points.values(context, point, named)
        inner = {symbol.label for symbol in self.inner}
        outer = [c for c in self.domain if not (c.lhs.variables | c.rhs.variables) & inner]
        sides = [side for constraint in (*self._signs, *outer) for side in constraint.sides]
        terms = context.simplify.terms(self.node)
        fixed = build(tuple(term for term in terms if not build((term,)).variables & inner))
        measure = Measure(points.evaluator([fixed, *sides], values))
        with np.errstate(all="ignore"):
            for sign in self._signs:
                if measure.relative(sign) > ON_DOMAIN_WITHIN:
                    raise DataError(f"The dual function is given only for {to_text(sign)}.")
            if any(measure.relative(constraint) > ON_DOMAIN_WITHIN for constraint in outer):
                return -np.inf
            offset = float(np.nan_to_num(measure.value(fixed), nan=-np.inf, neginf=-np.inf))
        if not inner:
            return offset
        constraints = [constraint for constraint in self.domain if constraint not in outer]
        best = points.solve(context, "maximize", context.simplify(self.node - fixed), constraints, self.inner, values)
        if (
            best.status == "unfinished"
            and max(best.certificate.primal, best.certificate.dual, best.certificate.gap) > SOLVED_WITHIN
        ):
            raise KarushError(f"The supremum in the dual function was not found: {best.message}")
        return offset + best.value
