"""The infimum of the Lagrangian, by conjugates.

Each weighted atom is w f(z) = sup over u of u . z - (w f)*(u). That makes u the weight of z, so nested atoms unfold
from the outside in until L is affine in the variables. Its infimum is then finite only where every slope is zero.
"""

from __future__ import annotations

from dataclasses import replace
from math import inf

from karush.compiler.duality.backward import Flow, lagrangian_parts
from karush.compiler.duality.context import Context, Multiplier, is_default_label
from karush.compiler.duality.draft import Draft
from karush.compiler.duality.equations import balanced
from karush.compiler.duality.unfolding import Unfolding
from karush.compiler.rewriting.forms import added, is_affine
from karush.dsl.algebra import Dot, Sum
from karush.dsl.atoms import Abs, AbsPower, Norm, Power
from karush.dsl.atoms.settings import ONE, TWO, ZERO
from karush.dsl.constants import Compare
from karush.dsl.nodes import Node, Number, substitute, transform, walk
from karush.dsl.problem import Bound, Constraint


def conjugated(context: Context, with_balls: bool) -> Draft:
    """`with_balls` first takes the root of each constraint ||z||^k <= c, which gives the shorter dual."""
    draft = Draft(context, multipliers=[multiplier.symbol for multiplier in context.multipliers])
    draft.inner += [multiplier.symbol for multiplier in context.implied]
    multipliers = [_as_finite(draft, multiplier) for multiplier in context.multipliers]
    multipliers = [_as_ball(draft, m) if with_balls else m for m in multipliers] + context.implied
    flow = Flow(context, lambda node, weight: list(Unfolding(draft, node, weight).handed()))
    parts = lagrangian_parts(context.problem.minimand, multipliers)
    flow.run([(transform(node, _as_squared_length), weight) for node, weight in parts])
    draft.value = context.simplify(added([*flow.constants, draft.value]))
    from_atoms, draft.constraints = draft.constraints, []
    for x in context.variables:
        label = "" if is_default_label(x.label) else x.label
        draft.require(replace(balanced(context, -flow.slope(x), "="), label=label, labelled=bool(label)))
    for constraint in from_atoms + [m.sign_constraint for m in multipliers if m.sign_constraint]:
        draft.require(constraint)
    return draft


def norm_power(node: Node) -> tuple[Node, Node] | None:
    """(||z||, k) for a spelling of ||z||^k."""
    if isinstance(node, Power) and isinstance(node.args[0], Norm):
        return node.args[0], node.args[1]
    if isinstance(node, Dot) and node.args[0] == node.args[1]:
        return Norm(node.args[0], 2), TWO
    if isinstance(node, Sum) and node.name == "sum" and node.args[0].shape:
        entries = node.args[0]
        if isinstance(entries, AbsPower) or (isinstance(entries, Power) and entries.args[1] == TWO):
            return Norm(*entries.args, axis=node.options["axis"]), entries.args[1]
    return None


def _as_squared_length(node: Node) -> Node:
    """A sum of squares has one conjugate as a whole, which is shorter than one for each entry."""
    found = norm_power(node)
    is_plain = found and found[1] == TWO and node.variables and is_affine(found[0].args[0])
    return Power(*found) if found and is_plain else node


def _as_finite(draft: Draft, multiplier: Multiplier) -> Multiplier:
    """Where the text itself makes a bound infinite, the multiplier is zero and the bound may as well be."""
    constraint, infinities = multiplier.constraint, dict[Node, Node]({Number(inf): ZERO, Number(-inf): ZERO})
    for name, side in (("lhs", constraint.lhs), ("rhs", constraint.rhs)):
        if (
            side.is_constant
            and not any(isinstance(part, Norm) for part in walk(side))
            and infinities.keys() & set(walk(side))
        ):
            mask = Compare(Abs(side), inf, test="==") if side.shape else ONE
            draft.require(Constraint(mask * multiplier.symbol, "=", ZERO))
            constraint = replace(constraint, **{name: substitute(side, infinities)})
    return multiplier._replace(constraint=constraint)


def _as_ball(draft: Draft, multiplier: Multiplier) -> Multiplier:
    context, (below, above) = draft.context, multiplier.constraint.sides
    found = norm_power(below)
    if (
        not found
        or not above.is_constant
        or multiplier.written.sides[1] == Number(inf)
        or found[1].shape
        or below.shape != multiplier.symbol.shape
    ):
        return multiplier
    norm, k = found
    radius = context.simplify(Power(above, 1 / k))
    force = context.fresh(norm.shape, "trs")
    context.declare(force, lower=Bound(ZERO))
    draft.multipliers.remove(multiplier.symbol)
    draft.inner.append(force)
    draft.recovered[multiplier.symbol] = context.simplify(force / (k * Power(above, 1 - 1 / k)))
    return Multiplier(force, Constraint(norm, "<=", radius), multiplier.written)
