"""The conjugate of a smooth function of one argument, where no formula gives it. Duals of curves are written in it."""

from __future__ import annotations

from math import inf
from typing import Any, ClassVar, Self

import numpy as np

from karush.dsl.algebra import quoted
from karush.dsl.atoms.base import Conjugate, Entrywise
from karush.dsl.atoms.curve import SMOOTH, End, SmoothCurve, scalar_formula, slot
from karush.dsl.atoms.numerics import TINY, quiet
from karush.dsl.atoms.settings import ONE, ZERO, literal, nonnegative, over, times
from karush.dsl.nodes import Node, Number, Operand, Shape, as_node, substitute, walk
from karush.dsl.problem import Constraint
from karush.dsl.properties import Curvature, Facts
from karush.errors import KarushError, ParseError, Span
from karush.function import Array, Function, Hessian

# The maximiser is sinh(s), found by halving an interval of s that spans all the floats.
REACH, HALVINGS = 690.0, 64
# Far points, at which the last finite slope stands for the limit of the slope.
LADDER = np.concatenate([2.0 ** np.arange(-4, 16), 2.0 ** np.arange(16, 990, 54)])
STEEPEST = 1e30


class NumericalConjugate(Function):
    """(w f)*(u), from f'(t) = u / w. Its columns are u and w, or u alone where w is data."""

    smooth = has_domain = True

    def __init__(self, curve: SmoothCurve, weight: float | Array | None) -> None:
        self.curve, self.weight = curve, weight
        self._solved: tuple[Array, Array] | None = None
        self._limits: dict[int, tuple[Array, Array]] = {}

    def _split(self, z: Array) -> tuple[Array, Array]:
        return z[:, :1], z[:, 1:] if self.weight is None else np.broadcast_to(self.weight, (len(z), 1))

    @quiet
    def _slope_limits(self, groups: int) -> tuple[Array, Array]:
        """The domain of f*. It is unbounded on a side where the interval of f ends."""
        if groups not in self._limits:
            limits = []
            for side, end in ((-1.0, self.curve.low[0]), (1.0, self.curve.high[0])):
                steepest = np.full((groups, 1), inf if np.isfinite(end) else -inf)
                for distance in LADDER:
                    slope = side * self.curve.gradient(self._inside(np.full((groups, 1), side * distance)))
                    steepest = np.fmax(steepest, np.where(np.isfinite(slope), slope, -inf))
                limits.append(side * np.where(steepest > STEEPEST, inf, steepest))
            self._limits[groups] = limits[0], limits[1]
        return self._limits[groups]

    def _inside(self, t: Array) -> Array:
        return np.clip(t, self.curve.low, self.curve.high)

    @quiet
    def _maximiser(self, z: Array) -> Array:
        if self._solved is None or not np.array_equal(self._solved[0], z):
            u, weight = self._split(z)
            ratio, s = u / np.maximum(weight, TINY), np.zeros(u.shape)
            for halving in range(1, HALVINGS + 1):
                excess = self.curve.gradient(self._inside(np.sinh(s))) - ratio
                # Where the slope is flat or overflows, the nearer point is as good and is safer.
                s -= np.where(np.isfinite(excess) & (excess != 0), np.sign(excess), np.sign(s)) * REACH / 2**halving
            self._solved = z.copy(), self._inside(np.sinh(s))
        return self._solved[1]

    @quiet
    def value(self, z: Array) -> Array:
        (u, weight), t = self._split(z), self._maximiser(z)
        heights = (u * t)[:, 0] - weight[:, 0] * self.curve.value(t)
        return np.where((z != self.clip(z)).any(axis=1) | np.isnan(heights), inf, heights)

    def gradient(self, z: Array) -> Array:
        t = self._maximiser(z)
        return np.column_stack([t, -self.curve.value(t)])[:, : z.shape[1]]

    @quiet
    def hessian(self, z: Array) -> Hessian:
        (u, weight), t = self._split(z), self._maximiser(z)
        bend = np.maximum(weight * self.curve.hessian(t).diagonal, 1 / STEEPEST)
        rate = np.where((t > self.curve.low) & (t < self.curve.high), 1 / bend, 0.0)
        if z.shape[1] == 1:
            return Hessian(rate)
        direction = np.column_stack([np.ones(len(z)), -u / np.maximum(weight, TINY)])
        return Hessian(blocks=rate[:, :, None] * direction[:, :, None] * direction[:, None, :])

    def conjugate(self, u: Array) -> tuple[Array, Array]:
        t = self._inside(u[:, :1])
        heights = self.curve.value(t)
        if self.weight is None:
            return np.column_stack([t, np.minimum(u[:, 1], -heights)]), np.zeros(len(u))
        return t, heights * self._split(u)[1][:, 0]

    @quiet
    def clip(self, z: Array) -> Array:
        u, weight = self._split(z)
        weight = np.maximum(weight, 0)
        low, high = (np.where(np.isinf(limit), limit, limit * weight) for limit in self._slope_limits(len(z)))
        return np.column_stack([np.clip(u, low, high), weight])[:, : z.shape[1]]

    def interior(self, groups: int, width: int) -> Array:
        weight = self._split(np.ones((groups, width)))[1]
        return np.column_stack([weight * self.curve.gradient(self.curve.interior(groups, 1)), weight])[:, :width]


class Argument(Node):
    name = "arg"
    summary = "arg(1): the argument of the function inside `conjugate`"

    def infer_shape(self) -> Shape:
        if self.args != (ONE,):
            raise ParseError("The function in `conjugate` has one argument, written `arg(1)`.", self.span)
        return ()

    def numpy(self) -> str:
        raise ParseError("`arg(1)` has a meaning only in the first argument of `conjugate`.", self.span)


class CurveConjugate(Entrywise):
    """Its arguments are u, w and the data in `body`, which is f over slots: its argument first, then that data."""

    name = "conjugate"
    summary = "conjugate(f, u, w, low, high): the greatest u t - w f(t) over low <= t <= high, with t written arg(1)"
    defaults: ClassVar[dict[str, Any]] = {"body": None, "ends": (-inf, inf), "is_proved": False}

    @classmethod
    def written(cls, *args: Operand, span: Span | None = None) -> Self:
        """From the arguments as the language has them, where w = 1 and the whole line are the defaults."""
        formula, u, *others = map(as_node, args)
        weight, *ends = others or [ONE]
        places = [literal(end) for end in ends]
        if formula.variables or len(ends) not in (0, 2) or None in places:
            hint = "The function holds no variable, and the ends are two numbers."
            raise ParseError(
                "Write `conjugate(f, u)`, `conjugate(f, u, w)` or `conjugate(f, u, w, low, high)`.", span, hint
            )
        data: list[Node] = []

        def body(part: Node) -> Node:
            if isinstance(part, Argument):
                return slot(0)
            if (value := literal(part)) is not None:
                return Number(value)
            if not any(isinstance(inner, Argument) for inner in walk(part)):
                data.extend({part} - set(data))
                return slot(data.index(part) + 1)
            if type(part) not in SMOOTH:
                raise ParseError(f"`conjugate` takes a smooth function, and {quoted(part)} is not one.", part.span)
            return type(part)(*map(body, part.args))

        found = body(formula)
        return cls(u, weight, *data, span=span, body=found, ends=tuple(float(p or 0) for p in places) or (-inf, inf))

    @property
    def operands(self) -> tuple[Node, ...]:
        return self.args[: 2 if self.args[1].variables else 1]

    def formula_at(self, point: Node) -> Node:
        return substitute(self.options["body"], {slot(k): arg for k, arg in enumerate((point, *self.args[2:]))})

    @property
    def written_arguments(self) -> tuple[Node, ...]:
        ends = (
            ()
            if self.options["ends"] == (-inf, inf)
            else tuple(Number(int(end) if end % 1 == 0 else end) for end in self.options["ends"])
        )
        return (self.formula_at(Argument(1)), *self.args[: 2 if ends or self.args[1] != ONE else 1], *ends)

    def curvature(self, facts: Facts) -> Curvature:
        """A conjugate is always convex, but its value is found rightly only once f is proved convex."""
        return Curvature.CONVEX if self.options["is_proved"] else Curvature.UNKNOWN

    def domain(self, facts: Facts) -> tuple[Constraint, ...]:
        return nonnegative(*self.operands[1:])

    def requirements(self, facts: Facts) -> tuple[Constraint, ...]:
        return nonnegative(self.args[1]) if self.args[1].is_constant else ()

    def numpy(self) -> str:
        raise KarushError(f"{quoted(self)} has no formula: it cannot be written out as NumPy source.", self.span)

    def value_at(self, *values: Any) -> Any:
        u, *others = (np.reshape(value, (-1, 1)) for value in np.broadcast_arrays(*values))
        has_weight = bool(self.args[1].variables)
        function, _ = self.function(*others[has_weight:])
        heights = function.value(np.hstack([u, *others[:has_weight]]))
        return heights.reshape(np.broadcast_shapes(*map(np.shape, values)))[()]

    def pullback(self, index: int, weight: Node) -> Node:
        raise KarushError(f"{quoted(self)} has no formula for its derivative.", self.span)

    def joint_conjugate(self, slopes: tuple[Node, ...], weight: Node, facts: Facts) -> Conjugate:
        if weight.variables:
            raise KarushError(f"There is no dual for {quoted(self)} inside a constraint.", self.span)
        point = over(slopes[0], weight)
        value = times(weight, self.formula_at(point))
        sides = zip((">=", "<="), self.options["ends"])
        inside = tuple(Constraint(point, side, Number(end)) for side, end in sides if abs(end) < inf)  # type: ignore[arg-type]
        if slopes[1:]:
            return Conjugate(ZERO, (*inside, Constraint(value + slopes[1], "<=", ZERO)))
        return Conjugate(times(self.args[1], value), inside)

    def function(self, *settings: Any) -> tuple[Function, float]:
        weight, data = (None, settings) if self.args[1].variables else (settings[0], settings[1:])
        low, high = (End(place, abs(place) < inf) for place in self.options["ends"])
        return NumericalConjugate(SmoothCurve(scalar_formula(self.options["body"]), ((low, high),), data), weight), 1.0
