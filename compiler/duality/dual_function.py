"""The dual function, as a formula that prints and can be called."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from karush.compiler.duality.closed_forms import LinearSystem, linear_system, safe_inverse
from karush.compiler.duality.conditions import stationarity
from karush.compiler.duality.conjugation import conjugated
from karush.compiler.duality.context import Context
from karush.compiler.duality.document import EQUALS, Line, Notation, chained, in_chains, let_line, listed
from karush.compiler.duality.dual import in_order, tidy_value
from karush.compiler.duality.equations import at_zero, unknowns_first, unknowns_in
from karush.compiler.duality.inverses import inverse_form
from karush.compiler.duality.lagrangian import Definition, applied, lagrangian_node
from karush.compiler.duality.points import Points
from karush.compiler.duality.residuals import Measure
from karush.compiler.duality.tidying import tidy
from karush.compiler.simplify.terms import Term, build
from karush.dsl.algebra import Dot
from karush.dsl.constants import Inv
from karush.dsl.nodes import Symbol
from karush.dsl.printing import latex_name, to_text
from karush.dsl.problem import Constraint
from karush.errors import DataError, KarushError

# The dual function is finite on a thin set, which computed multipliers miss by rounding.
ON_DOMAIN_WITHIN = 1e-7
# A multiplier of zero leaves the supremum no interior, and the solver then stops a little short.
SOLVED_WITHIN = 1e-6


class DualFunction(Definition):
    """g, the infimum of L over the variables: the greatest `node` over `inner`, where `domain` holds."""

    def __init__(self, context: Context, points: Points) -> None:
        self.draft = draft = conjugated(context, with_balls=False)
        # Where all of L's slope comes from squares, it lies in the range of their Hessian.
        slopes = (at_zero(c.lhs - c.rhs, *draft.inner) for c in draft.constraints if c.comparison == "=")
        self._is_least_squares = not any(map(context.simplify.terms, slopes))
        tidy(draft, keep_multipliers=True)
        self._signs = [multiplier.sign_constraint for multiplier in context.multipliers if multiplier.sign_constraint]
        self.node, self.inner = tidy_value(draft), list(draft.inner)
        self.domain = [unknowns_first(c) for c in in_order(draft.constraints, draft.variables) if c not in self._signs]
        x = context.variables[0] if len(context.variables) == 1 and draft.inner else None
        self._system = linear_system(context, stationarity(context), x) if x else None
        lets: list[Line] = []
        if self._system:
            self._complete_the_square(context, self._system)
            lets += [let_line(context, self._system.matrix, "MH")] if self._system.matrix.args else []
        super().__init__("Dual function", [*lets, *self._lines(context)], context, points)

    def _complete_the_square(self, context: Context, system: LinearSystem) -> None:
        matrix, target, scale = system
        inverse = safe_inverse(context, Inv(matrix))
        offset = at_zero(lagrangian_node(context), *context.variables)
        self.node = context.simplify(offset - scale / 2 * Dot(target, inverse @ target))
        direction = context.simplify.factored(context.simplify.terms(target))
        target = build((Term(factors=direction.factors),), target.shape)
        is_in_range = self._is_least_squares or isinstance(inverse, Inv) or not direction.coefficient
        self.domain = [] if is_in_range else [Constraint(matrix @ (inverse @ target), "=", target)]
        self.inner = []

    def _lines(self, context: Context) -> Iterator[Line]:
        head = applied(context.fresh_name("g", "G"), [multiplier.symbol for multiplier in context.multipliers])
        lagrangian = Symbol(context.fresh_name("L", "Lag"))
        yield [head, EQUALS, _extremum("inf", context.variables), lagrangian]
        rows = [chained(links, context.lets) for links in in_chains(self.domain)]
        yield ["  ", Notation("= ", "= "), *([_extremum("sup", self.inner)] if self.inner else []), self.node]
        if rows and self.inner:
            yield ["  subject to ", *listed(rows)]
        elif rows:
            yield ["  if ", *listed(rows, " and "), "; otherwise ", Notation("-inf", r"-\infty")]

    def __call__(self, point: Any = None, /, **named: Any) -> float:
        """g at the multipliers of a Solution, or at a mapping of data and multipliers. It may be -inf."""
        values = self._points.values(self._context, point, named)
        with np.errstate(all="ignore"):
            measure = Measure(self._points.evaluator([sign.lhs for sign in self._signs], values))
            for sign in self._signs:
                if measure.relative(sign) > ON_DOMAIN_WITHIN:
                    raise DataError(f"The dual function is given only for {to_text(sign)}.")
            return self._least_of_quadratic(self._system, values) if self._system else self._by_formula(values)

    def _least_of_quadratic(self, system: LinearSystem, values: Mapping[str, Any]) -> float:
        context = self._context
        offset = context.simplify(at_zero(lagrangian_node(context), *context.variables))
        measure = Measure(self._points.evaluator([offset, *system], values))
        matrix, target, scale = map(measure.value, system)
        size = None if self._is_least_squares else measure.size(system.target)
        return float(measure.value(offset) - scale / 2 * inverse_form(matrix, target, size, ON_DOMAIN_WITHIN))

    def _by_formula(self, values: Mapping[str, Any]) -> float:
        context, points = self._context, self._points
        inner = {symbol.label for symbol in self.inner}
        outer = [c for c in self.domain if not unknowns_in(c) & inner]
        fixed = build(tuple(term for term in context.simplify.terms(self.node) if not build((term,)).variables & inner))
        measure = Measure(points.evaluator([fixed, *(side for c in outer for side in c.sides)], values))
        if any(measure.relative(constraint) > ON_DOMAIN_WITHIN for constraint in outer):
            return -np.inf
        offset = float(np.nan_to_num(measure.value(fixed), nan=-np.inf, neginf=-np.inf))
        if not inner:
            return offset
        constraints = [constraint for constraint in self.domain if constraint not in outer]
        best = points.solve(context, "maximize", context.simplify(self.node - fixed), constraints, self.inner, values)
        return (
            offset + best.value if _is_solved(best) and np.isfinite(best.value) else self._by_definition(values, best)
        )

    def _by_definition(self, values: Mapping[str, Any], supremum: Any) -> float:
        """Minimise L itself. A supremum over a thin set can fail, or be infeasible by rounding, where this does not."""
        context = self._context
        try:
            least = self._points.solve(context, "minimize", lagrangian_node(context), [], context.variables, values)
        except KarushError:  # L can be convex by the rules only with its constraints, as with 1/x and x >= 0
            least = supremum
        if _is_solved(least) and least is not supremum:
            return least.value
        if supremum.status == "infeasible":
            return -np.inf
        raise KarushError(f"The supremum in the dual function was not found: {supremum.message}")


def _is_solved(solution: Any) -> bool:
    found = solution.certificate
    return solution.status != "unfinished" or max(found.primal, found.dual, found.gap) <= SOLVED_WITHIN


def _extremum(kind: str, over: list[Symbol]) -> Notation:
    labels = [symbol.label for symbol in over]
    return Notation(f"{kind} over {', '.join(labels)} of ", rf"\{kind}_{{{', '.join(map(latex_name, labels))}}}\; ")
