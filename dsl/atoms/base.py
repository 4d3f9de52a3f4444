"""What an atom must say about itself. One file holds one atom: this symbolic side and its numerical `Function`."""

from __future__ import annotations

from typing import Any, ClassVar, NamedTuple

from karush.dsl.algebra import broadcast_shape, reduced_shape
from karush.dsl.nodes import Node, Shape
from karush.dsl.problem import Constraint
from karush.dsl.properties import Curvature, Facts, Monotonicity
from karush.function import Function


class Conjugate(NamedTuple):
    """sup over z of u . z - weight . f(z): a scalar `value`, finite where `constraints` hold."""

    value: Node
    constraints: tuple[Constraint, ...] = ()
    maximisers: tuple[Node, ...] | None = None  # the z that attains it, where a formula gives that


class Atom(Node):
    """A convex or concave function of its first `arity` arguments. The others are constant settings (p, M, k)."""

    arity: ClassVar[int | None] = 1

    @property
    def operands(self) -> tuple[Node, ...]:
        return self.args[: self.arity]

    @property
    def settings(self) -> tuple[Node, ...]:
        return self.args[len(self.operands) :]

    def curvature(self, facts: Facts) -> Curvature:
        """That of the function itself, given that `requirements` hold."""
        raise NotImplementedError

    def monotonicity(self, index: int, facts: Facts) -> Monotonicity:
        return Monotonicity.NONE

    def domain(self, facts: Facts) -> tuple[Constraint, ...]:
        """What writing the atom adds to the problem: x >= 0 for sqrt(x)."""
        return ()

    def requirements(self, facts: Facts) -> tuple[Constraint, ...]:
        """What must be shown of the operands (x >= 0 for 1/x) or checked on the data (p >= 1) for `curvature`."""
        return ()

    def is_smooth(self, facts: Facts) -> bool:
        """Whether `pullback` is the gradient throughout the inside of the domain, rather than one subgradient."""
        return True

    def conjugate(self, slopes: tuple[Node, ...], weight: Node, facts: Facts) -> Conjugate:
        """That of `weight . f`, or of `weight . -f` for a concave atom, with one slope shaped like each operand.

        The weight is non-negative, and a scalar or shaped like the atom. It may be a multiplier, and the result is then
        jointly convex in it and the slopes by the composition rules. An operand that holds no variable stays as data,
        and its slope is ignored.
        """
        raise NotImplementedError

    def function(self, *settings: Any) -> tuple[Function, float]:
        """The numerical side for these values of the settings, and the sign s (1, or -1 if concave): atom = s f."""
        raise NotImplementedError


class Entrywise(Atom):
    """One result per entry; scalars broadcast. Its Function has one column per operand."""

    def infer_shape(self) -> Shape:
        return broadcast_shape(self, self.args)


class Reduction(Atom):
    """One result from all entries, or from each of the rows or cols.

    Its Function has one row per result: the first operand's entries, then one entry from each further operand.
    """

    defaults: ClassVar[dict[str, Any]] = {"axis": None}

    def infer_shape(self) -> Shape:
        return reduced_shape(self, self.args[0])


class MatrixFunction(Atom):
    """A scalar function of whole operands. Its Function has one row: each operand by rows, end to end."""

    symmetric_operands: ClassVar[tuple[int, ...]] = ()

    def infer_shape(self) -> Shape:
        return ()

    def function_of(self, shapes: list[tuple[int, ...]], *settings: Any) -> tuple[Function, float]:
        """As `function`, which it replaces, for operands of these shapes."""
        raise NotImplementedError
