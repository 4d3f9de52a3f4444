"""What strong duality asks of a model, in words."""

from __future__ import annotations

from karush.compiler.duality.conjugation import norm_power
from karush.compiler.duality.context import Context, Multiplier, roots_in
from karush.compiler.duality.document import Line, Notation, Part, Section
from karush.compiler.duality.equations import unknowns_in
from karush.compiler.rewriting.forms import is_affine
from karush.dsl.atoms import Atom
from karush.dsl.atoms.settings import ZERO
from karush.dsl.nodes import Symbol, walk
from karush.dsl.properties import Sign


def strong_duality(context: Context) -> Section:
    multipliers = context.multipliers + context.implied
    curved = [m for m in multipliers if m.is_semidefinite or not all(map(is_affine, m.constraint.sides))]
    atoms = [node for node in walk(*roots_in(context.problem)) if isinstance(node, Atom) and node.variables]
    limits = [c for atom in atoms for c in (*atom.domain(context.facts), *atom.requirements(context.facts))]
    has_domain = bool(context.implied) or any(map(unknowns_in, limits))
    inside = " inside the domains of the functions" if has_domain else ""
    if not context.multipliers and not has_domain:
        line: Line = ["There are no constraints, so the dual has the primal's value."]
    elif not curved and not context.multipliers:
        line = [f"The dual has the primal's value whenever some point is{inside}."]
    elif not curved:
        claim = f"the dual has the primal's value whenever there is a feasible point{inside}"
        line = [f"The constraints are affine, so {claim}."]
    else:
        strictly = [part for multiplier in curved for part in (" and ", *_strict(multiplier))][1:]
        line = [
            f"The dual has the primal's value under Slater's condition: some feasible point{inside} has ",
            *strictly,
        ]
        line = [*line, *([] if has_domain else _at_origin(context)), "."]
    return Section("Strong duality", [line], context.lets)


def _strict(multiplier: Multiplier) -> list[Part]:
    written = multiplier.written
    if not multiplier.is_semidefinite:
        strict = f" {written.comparison[0]} "
        return [written.lhs, Notation(strict, strict), written.rhs]
    below, above = written.sides
    if above == ZERO:
        return [below, " negative definite"]
    return [above if below == ZERO else above - below, " positive definite"]


def _at_origin(context: Context) -> list[Part]:
    """A ball about the origin, and nothing else, has an inside just when its radius is positive."""
    if len(context.multipliers) == 1:
        below, above = context.multipliers[0].constraint.sides
        norm = (norm_power(below) or (below,))[0]
        if norm.name == "norm" and isinstance(norm.args[0], Symbol) and above.is_constant:
            if Sign.POSITIVE in context.sign(above):
                return [", as the origin has"]
            return [", which here means ", above, Notation(" > 0", " > 0")]
    return []
