"""What an atom must say about itself. One file holds one atom: this symbolic side and its numerical `Function`."""

from __future__ import annotations

from itertools import count
from typing import Any, ClassVar, NamedTuple

from karush.dsl.algebra import NUMPY_AXIS, Dot, Sum, broadcast_shape, reduced_shape, spread
from karush.dsl.arrays import require_rank, require_square
from karush.dsl.nodes import Node, Number, Shape, Symbol
from karush.dsl.problem import Constraint
from karush.dsl.properties import Curvature, Facts, Monotonicity, Sign
from karush.function import Function


class Conjugate(NamedTuple):
    """sup over z of u . z - weight . f(z): a scalar `value`, finite where `constraints` hold."""

    value: Node
    constraints: tuple[Constraint, ...] = ()
    maximisers: tuple[Node, ...] | None = None  # the z that attains it, where a formula gives that
    # New variables, named aux1, aux2, ...: the conjugate is then the least `value` over them.
    auxiliaries: tuple[Symbol, ...] = ()


_auxiliary_numbers = count(1)


def auxiliary(shape: Shape) -> Symbol:
    return Symbol(f"aux{next(_auxiliary_numbers)}", shape, is_variable=True)


def total(entries: Node) -> Node:
    return Sum(entries) if entries.shape else entries


class Atom(Node):
    """A convex or concave function of its first `arity` arguments. The others are constant settings (p, M, k)."""

    arity: ClassVar[int | None] = 1
    # What the methods below answer, unless an atom's answer depends on the facts.
    bends: ClassVar[Curvature] = Curvature.CONVEX
    trend: ClassVar[Monotonicity] = Monotonicity.NONE
    known_sign: ClassVar[Sign] = Sign.UNKNOWN
    has_kinks: ClassVar[bool] = False

    @property
    def operands(self) -> tuple[Node, ...]:
        return self.args[: self.arity]

    @property
    def settings(self) -> tuple[Node, ...]:
        return self.args[len(self.operands) :]

    def sign(self, facts: Facts) -> Sign:
        return self.known_sign

    def canonical(self, facts: Facts) -> Node:
        """An equal expression to which the rules apply, where the facts call for one: -(-x)^3 for x^3 at x <= 0."""
        return self

    def curvature(self, facts: Facts) -> Curvature:
        """That of the function itself, given that `requirements` hold."""
        return self.bends

    def monotonicity(self, index: int, facts: Facts) -> Monotonicity:
        return self.trend

    def domain(self, facts: Facts) -> tuple[Constraint, ...]:
        """What writing the atom adds to the problem: x >= 0 for sqrt(x)."""
        return ()

    def requirements(self, facts: Facts) -> tuple[Constraint, ...]:
        """What must be shown of the operands (x >= 0 for 1/x) or checked on the data (p >= 1) for `curvature`."""
        return ()

    def is_smooth(self, facts: Facts) -> bool:
        """Whether `pullback` is the gradient throughout the inside of the domain, rather than one subgradient."""
        return not self.has_kinks

    def conjugate(self, slopes: tuple[Node, ...], weight: Node, facts: Facts) -> Conjugate:
        """That of `weight . f`, or of `weight . -f` for a concave atom, with one slope shaped like each operand.

        The weight is non-negative, and a scalar or shaped like the atom. It may be a multiplier, and the result is then
        jointly convex in it and the slopes by the composition rules. An operand that holds no variable stays as data,
        and its slope is ignored.
        """
        shapes = [self.slope_shape(operand) for operand in self.operands]
        full = tuple(
            auxiliary(shape) if operand.is_constant or operand.shape != shape else slope
            for operand, slope, shape in zip(self.operands, slopes, shapes)
        )
        found = self.conjugate_with_data(full, weight, facts)
        takes_data = found is not None
        value, constraints, maximisers, added = found or self.joint_conjugate(full, weight, facts)
        value = total(spread(value, self.shape)) if value != Number(0) else value
        for operand, slope, stand_in in zip(self.operands, slopes, full):
            if stand_in is slope or (operand.is_constant and takes_data):
                continue
            assert isinstance(stand_in, Symbol)
            added, maximisers = (*added, stand_in), None
            if operand.is_constant:
                value -= Dot(operand, stand_in) if operand.shape else operand * total(stand_in)
            else:
                constraints = (*constraints, Constraint(Sum(stand_in), "=", slope))
        return Conjugate(value, constraints, maximisers, added)

    def joint_conjugate(self, slopes: tuple[Node, ...], weight: Node, facts: Facts) -> Conjugate:
        """The conjugate in all operands at once, with one `value` per result. `conjugate` is built on it."""
        raise NotImplementedError

    def conjugate_with_data(self, slopes: tuple[Node, ...], weight: Node, facts: Facts) -> Conjugate | None:
        """As `joint_conjugate`, in the operands that hold a variable, where data in the others gives a neat form."""
        return None

    def slope_shape(self, operand: Node) -> Shape:
        """The operand's shape once it is broadcast."""
        return operand.shape or self.shape

    def function(self, *settings: Any) -> tuple[Function, float]:
        """The numerical side for these values of the settings, and the sign s (1, or -1 if concave): atom = s f."""
        raise NotImplementedError


class Entrywise(Atom):
    """One result per entry; scalars broadcast. Its Function has one column per operand."""

    def infer_shape(self) -> Shape:
        return broadcast_shape(self, self.args)


class AlongAxis(Node):
    """An operation on all entries of its first argument together, or on each of its rows or cols."""

    defaults: ClassVar[dict[str, Any]] = {"axis": None}

    @property
    def axis(self) -> str | None:
        return self.options["axis"]

    def numpy(self) -> str:
        axis = NUMPY_AXIS[self.axis]
        return self.template.replace(", AXIS", "" if axis is None else f", axis={axis}")

    @property
    def group_size(self) -> Node:
        return Sum(self.args[0], axis=self.axis).count_reduced

    def summed(self, entries: Node) -> Node:
        """One total per group, of an array shaped like the first argument."""
        return Sum(entries, axis=self.axis) if entries.shape else entries

    def repeated(self, per_group: Node) -> Node:
        """One value per group, made ready to combine entry by entry with the first argument."""
        return spread(per_group, self.args[0].shape, self.axis) if per_group.shape else per_group


class Reduction(AlongAxis, Atom):
    """One result from all entries, or from each of the rows or cols.

    Its Function has one row per result: the first operand's entries, then one entry from each further operand.
    """

    def infer_shape(self) -> Shape:
        for setting in self.settings:
            require_rank(self, setting, 0)
        return reduced_shape(self, self.args[0])


class MatrixFunction(Atom):
    """A scalar function of whole operands. Its Function has one row: each operand by rows, end to end."""

    symmetric_operands: ClassVar[tuple[int, ...]] = ()

    def infer_shape(self) -> Shape:
        for index in self.symmetric_operands:
            require_square(self, self.args[index])
        return ()

    def function_of(self, shapes: list[tuple[int, ...]], *settings: Any) -> tuple[Function, float]:
        """As `function`, which it replaces, for operands of these shapes."""
        raise NotImplementedError
