"""One weighted atom in the Lagrangian, replaced by its conjugate."""

from __future__ import annotations

from collections.abc import Iterator

from karush.compiler.duality.backward import Weighted
from karush.compiler.duality.context import SLOPE_LETTERS
from karush.compiler.duality.draft import Draft
from karush.compiler.duality.equations import on_both_sides, solved
from karush.compiler.duality.quadratics import conjugate_quadratic, is_quadratic
from karush.compiler.rewriting.forms import is_affine
from karush.dsl.algebra import Dot, spread
from karush.dsl.atoms import AbsPower, Atom, Conjugate, Huber, Norm, Power, Reduction
from karush.dsl.atoms.curve_conjugate import CurveConjugate
from karush.dsl.atoms.settings import ONE, TWO, ZERO, can_divide_by
from karush.dsl.nodes import Node, Symbol, substitute, walk
from karush.dsl.problem import Bound, Constraint
from karush.dsl.properties import Curvature, Monotonicity, Sign


class Unfolding:
    """One weighted step that is not linear, replaced by its conjugate."""

    def __init__(self, draft: Draft, node: Node, weight: Node) -> None:
        self.draft, self.context, self.facts = draft, draft.context, draft.context.facts
        self.node, self.weight = node, self.context.simplify.bare(weight)

    def handed(self) -> Iterator[Weighted]:
        """Each operand, with the slope that becomes its weight."""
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
        outer_slopes = slopes if inner is atom else (inner.joint_conjugate(slopes, ONE, self.facts).constraints[0].lhs,)
        found = self._conjugate(atom, outer_slopes, weight)
        keeps_weight = self._keeps_weight(atom, found, weight)
        if keeps_weight:
            if isinstance(atom, Power) and atom.args[1] == TWO:
                slopes, outer_slopes = (
                    (TWO * slopes[0],),
                    (TWO * outer_slopes[0],),
                )  # the new variable is then the operand itself
            found = atom.joint_conjugate(outer_slopes, ONE, self.facts)
            found = found._replace(value=Dot(spread(weight, atom.shape), spread(found.value, atom.shape)))
        self._record(found)
        if inner is not atom:
            found = found._replace(maximisers=self._radial_maximiser(atom, slopes[0], ONE if keeps_weight else weight))
        # Under a weight of zero, every point is a maximiser.
        maximisers = found.maximisers if can_divide_by(weight, self.facts) else None
        for operand, point in zip(inner.operands, maximisers or ()):
            self.draft.recover(operand, point)
        self._note_meaning(atom, inner, slopes, (ONE if keeps_weight else weight) * side)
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

    def _note_meaning(self, atom: Atom, inner: Atom, slopes: tuple[Node, ...], weight: Node) -> None:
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
