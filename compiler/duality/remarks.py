"""The words around a derivation: when strong duality holds, and how to get back from the dual."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from karush.compiler.duality.conjugation import norm_power
from karush.compiler.duality.context import Context, Multiplier, is_default_label, roots_in
from karush.compiler.duality.document import EQUALS, Line, Notation, Part, Section, listed
from karush.compiler.duality.points import Points
from karush.compiler.rewriting.forms import is_affine
from karush.dsl.atoms import Atom
from karush.dsl.nodes import Node, Symbol, walk
from karush.dsl.runtime import dense

_STRICT = {
    "<=": Notation(" < ", " < "),
    ">=": Notation(" > ", " > "),
    "<<": Notation(" << ", r" \prec "),
    ">>": Notation(" >> ", r" \succ "),
}


def strong_duality(context: Context) -> Section:
    curved = [m for m in context.multipliers if m.is_semidefinite or not all(map(is_affine, m.constraint.sides))]
    atoms = [node for node in walk(*roots_in(context.problem)) if isinstance(node, Atom) and node.variables]
    has_domain = any(
        (c.lhs.variables | c.rhs.variables)
        for a in atoms
        for c in (*a.domain(context.facts), *a.requirements(context.facts))
    )
    inside = " inside the domains of the functions" if has_domain else ""
    if not context.multipliers and not has_domain:
        line: Line = ["There are no constraints, so the dual has the primal's value."]
    elif not curved:
        reason = "The constraints are affine" if context.multipliers else "There are no constraints"
        line = [f"{reason}, so the dual has the primal's value whenever there is a feasible point{inside}."]
    else:
        strictly = [part for multiplier in curved for part in (" and ", *_strict(multiplier))][1:]
        line = [
            f"The dual has the primal's value under Slater's condition: some feasible point{inside} has ",
            *strictly,
        ]
        line = [*line, *_at_origin(context), "."]
    return Section("Strong duality", [line], context.lets)


def _strict(multiplier: Multiplier) -> list[Part]:
    written = multiplier.written
    comparison = written.comparison if multiplier.is_semidefinite else written.comparison[0] + "="
    relation: list[Part] = [written.lhs, _STRICT[comparison], written.rhs]
    return [*relation, Notation(" strictly", "")] if multiplier.is_semidefinite else relation


def _at_origin(context: Context) -> list[Part]:
    """A ball about the origin, and nothing else, has an inside just when its radius is positive."""
    if len(context.multipliers) == 1:
        below, above = context.multipliers[0].constraint.sides
        norm = (norm_power(below) or (below,))[0]
        if norm.name == "norm" and isinstance(norm.args[0], Symbol) and above.is_constant:
            return [", which here means ", above, Notation(" > 0", " > 0")]
    return []


class Rules(Section):
    """Formulas for some of the model's unknowns. A call gives their values by name."""

    def __init__(
        self, title: str, formulas: Mapping[Symbol, Node], notes: list[Line], context: Context, points: Points
    ) -> None:
        self.formulas, self._context, self._points = formulas, context, points
        context.names |= {label for node in formulas.values() for label in node.variables}
        lines: list[Line] = [[name, EQUALS, node] for name, node in formulas.items()]
        super().__init__(title, lines + notes, context.lets)

    def __call__(self, point: Any = None, /, **named: Any) -> dict[str, Any]:
        values = self._points.values(self._context, point, named)
        evaluate = self._points.evaluator(self.formulas.values(), values)
        found = {name.label: dense(evaluate(node)) for name, node in self.formulas.items()}
        # In a solution of the dual, a constraint named after a primal variable has it as its multiplier.
        duals = getattr(point, "duals", {})
        return {
            x.label: duals[x.label]
            for x in self._context.variables
            if x.label in duals and not is_default_label(x.label)
        } | found


def recovery_notes(
    context: Context, formulas: Mapping[Symbol, Node], meanings: Mapping[Symbol, Node], labels: set[str]
) -> Iterator[Line]:
    rest = [x for x in context.variables if x not in formulas]
    for x in rest:
        if x.label in labels:
            yield [x, " is the multiplier of the dual's constraint of that name."]
    if others := [x for x in rest if x.label not in labels]:
        yield ["For ", *listed(others, " and "), ", solve the KKT conditions with these multipliers."]
    for symbol, gradient in meanings.items():
        if symbol not in formulas.values():
            yield ["At the optimum, ", symbol, EQUALS, gradient, "."]
