"""The infimum of the Lagrangian, by conjugates.

Each weighted atom is w f(z) = sup over u of u . z - (w f)*(u). That makes u the weight of z, so nested atoms unfold
from the outside in until L is affine in the variables. Its infimum is then finite only where every slope is zero.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from math import inf

from karush.compiler.duality.backward import Flow, Weighted, lagrangian_parts, total
from karush.compiler.duality.context import ONE, SLOPE_LETTERS, ZERO, Context, Multiplier, is_default_label
from karush.compiler.duality.draft import Draft
from karush.compiler.duality.equations import balanced, on_both_sides, solved
from karush.compiler.duality.quadratics import conjugate_quadratic, is_quadratic
from karush.compiler.rewriting.forms import is_affine
from karush.dsl.algebra import Dot, Sum, spread
from karush.dsl.atoms import Abs, AbsPower, Atom, Conjugate, Huber, Norm, Power, Reduction
from karush.dsl.atoms.curve_conjugate import CurveConjugate
from karush.dsl.atoms.settings import TWO, can_divide_by
from karush.dsl.constants import Compare
from karush.dsl.nodes import Node, Number, Symbol, substitute, transform, walk
from karush.dsl.problem import Bound, Constraint
from karush.dsl.properties import Curvature, Monotonicity, Sign


def conjugated(context: Context, with_balls: bool) -> Draft:
    """`with_balls` first takes the root of each constraint ||z||^k <= c, which gives the shorter dual."""
    draft = Draft(context, multipliers=[multiplier.symbol for multiplier in context.multipliers])
    draft.inner += [multiplier.symbol for multiplier in context.implied]
    multipliers = [_as_finite(draft, multiplier) for multiplier in context.multipliers]
    multipliers = [_as_ball(draft, m) if with_balls else m for m in multipliers] + context.implied
    flow = Flow(context, lambda node, weight: list(_Bend(draft, node, weight).handed()))
    parts = lagrangian_parts(context.problem.minimand, multipliers)
    flow.run([(transform(node, _as_squared_length), weight) for node, weight in parts])
    draft.value = context.simplify(total([*flow.constants, draft.value]))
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


class _Bend:
    """One weighted step that is not linear, replaced by its conjugate."""

    def __init__(self, draft: Draft, node: Node, weight: Node) -> None:
        self.draft, self.context, self.facts = draft, draft.context, draft.context.facts
        self.node, self.weight = node, self.context.simplify.bare(weight)

    def handed(self) -> Iterator[Weighted]:
        node = self.node
        if is_quadratic(node):
            yield from conjugate_quadratic(self.draft, node, self.weight)
        else:
            assert isinstance(node, Atom), f"{node} was proved convex, but has no conjugate"
            yield from self._atom(node)

    def _atom(self, atom: Atom) -> Iterator[Weighted]:
        side = -1 if atom.curvature(self.facts) is Curvature.CONCAVE else 1
        weight = self.context.simplify.bare(self.weight * side)
        # A function of a norm has the same function's conjugate, of the dual norm.
        is_radial = isinstance(atom, Power | AbsPower | Huber) and isinstance(atom.args[0], Norm) and side > 0
        inner = atom.args[0] if is_radial and atom.args[0].shape == atom.shape else atom
        assert isinstance(inner, Atom)
        slopes = tuple(self._slope(inner, index, side, weight) for index in range(len(inner.operands)))
        seen = slopes if inner is atom else (inner.joint_conjugate(slopes, ONE, self.facts).constraints[0].lhs,)
        found = self._conjugate(atom, seen, weight)
        keeps_weight = self._keeps_weight(atom, found, weight)
        if keeps_weight:
            if isinstance(atom, Power) and atom.args[1] == TWO:
                slopes, seen = (TWO * slopes[0],), (TWO * seen[0],)  # the new variable is then the operand itself
            found = atom.joint_conjugate(seen, ONE, self.facts)
            found = found._replace(value=Dot(spread(weight, atom.shape), spread(found.value, atom.shape)))
        self._record(found)
        if inner is not atom:
            found = found._replace(maximisers=self._radial_maximiser(atom, slopes[0], ONE if keeps_weight else weight))
        # Under a weight of zero, every point is a maximiser.
        maximisers = found.maximisers if can_divide_by(weight, self.facts) else None
        for operand, point in zip(inner.operands, maximisers or ()):
            self.draft.recover(operand, point)
        self._explain(atom, inner, slopes, (ONE if keeps_weight else weight) * side)
        scale = inner.repeated(weight) if isinstance(inner, Reduction) else weight
        for operand, slope in zip(inner.operands, slopes):
            if operand.variables:
                yield operand, scale * slope if keeps_weight else slope

    def _slope(self, atom: Atom, index: int, side: int, weight: Node) -> Node:
        """A new variable, negated where the slope is never positive, so that the variable is never negative."""
        operand = atom.operands[index]
        if operand.is_constant:
            return spread(ZERO, operand.shape)
        slope = self.context.fresh(operand.shape, SLOPE_LETTERS, self.context.has_symmetric_slope(atom, index, weight))
        self.draft.inner.append(slope)
        trend = atom.monotonicity(index, self.facts)
        if not is_affine(operand) and atom.curvature(self.facts) is not Curvature.AFFINE:
            self.draft.require(Constraint(slope, ">=", ZERO))
            self.context.declare(slope, lower=Bound(ZERO))
        if trend is Monotonicity.NONE:
            falls = index in getattr(atom, "symmetric_operands", ()) and (side < 0 or index > 0)
        else:
            falls = (trend is Monotonicity.INCREASING) == (side < 0)
        return -slope if falls else slope

    def _conjugate(self, atom: Atom, slopes: tuple[Node, ...], weight: Node) -> Conjugate:
        found = atom.conjugate(slopes, weight, self.facts)
        # The dual's own proof of convexity must see that a divisor is not negative.
        sides = [found.value, *(side for constraint in found.constraints for side in constraint.sides)]
        divides = any(hasattr(node, "spelling") for node in walk(*sides))
        if divides and weight.variables and Sign.NONNEGATIVE not in self.context.simplify.sign(weight):
            self.draft.require(Constraint(weight, ">=", ZERO))
        return found

    def _keeps_weight(self, atom: Atom, found: Conjugate, weight: Node) -> bool:
        """Whether to write the slope as w u: mean(entr(u)) reads better, and a w that may be 0 is no divisor."""
        if weight.variables or weight == ONE or len(atom.operands) > 1 or found.value == ZERO:
            return False
        if not can_divide_by(weight, self.facts):
            return not atom.domain(self.facts) and not atom.requirements(self.facts) or isinstance(atom, Huber)
        return not weight.shape and not isinstance(atom, Power | AbsPower | Huber)

    def _record(self, found: Conjugate) -> None:
        names: dict[Node, Node] = {}
        for placeholder in found.auxiliaries:
            names[placeholder] = symbol = self.context.fresh(placeholder.shape, SLOPE_LETTERS)
            self.draft.inner.append(symbol)
        self.draft.value -= substitute(found.value, names)
        for c in found.constraints:
            self.draft.require(on_both_sides(lambda side: substitute(side, names), c))

    def _radial_maximiser(self, atom: Atom, slope: Node, weight: Node) -> tuple[Node, ...] | None:
        return (slope / (2 * weight),) if is_squared_length(atom) and not weight.shape else None

    def _explain(self, atom: Atom, inner: Atom, slopes: tuple[Node, ...], weight: Node) -> None:
        """Note that the slope of a smooth term is its gradient."""
        if weight.variables or len(slopes) > 1 or isinstance(atom, CurveConjugate):
            return
        if is_squared_length(atom) and not weight.shape:
            gradient = 2 * weight * inner.args[0]
        elif inner is atom and atom.is_smooth(self.facts):
            gradient = atom.pullback(0, spread(weight, atom.shape))
        else:
            return
        (symbol,) = (part for part in walk(slopes[0]) if isinstance(part, Symbol))
        if (meaning := solved(self.context, slopes[0] - gradient, symbol)) is not None:
            self.draft.meanings[symbol] = meaning


def is_squared_length(node: Node) -> bool:
    """Whether it is ||z||^2, which is smooth although the norm is not."""
    return isinstance(node, Power) and isinstance(node.args[0], Norm) and node.args[1] == node.args[0].args[1] == TWO
