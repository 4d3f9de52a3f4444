"""A smooth function that no other atom covers, and whose Hessian was proved to keep one sign."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from math import inf
from typing import Any, ClassVar, NamedTuple

import numpy as np
import sympy

from karush.dsl.algebra import Add, Div, Mul, Neg, gather
from karush.dsl.atoms.base import Conjugate, Entrywise
from karush.dsl.atoms.derivatives import Sigmoid
from karush.dsl.atoms.entropy import Entr, KlDiv, RelEntr
from karush.dsl.atoms.exponential import Exp, Log
from karush.dsl.atoms.hypot import Hypot
from karush.dsl.atoms.numerics import EDGE, EPSILON, quiet
from karush.dsl.atoms.power import Power, Sqrt
from karush.dsl.atoms.softplus import Softplus
from karush.dsl.nodes import Node, Number, Symbol, substitute, walk
from karush.dsl.problem import Constraint
from karush.dsl.properties import Curvature, Facts, Monotonicity
from karush.errors import KarushError
from karush.function import Array, Function, Hessian

# The operations that a curve may be made of, in SymPy's scalar calculus.
SMOOTH: dict[type[Node], Callable[..., sympy.Expr]] = {
    Add: sympy.Add,
    Neg: lambda x: -x,
    Mul: sympy.Mul,
    Div: lambda x, y: x / y,
    Power: sympy.Pow,
    Sqrt: sympy.sqrt,
    Exp: sympy.exp,
    Log: sympy.log,
    Softplus: lambda x: sympy.log(1 + sympy.exp(x)),
    Sigmoid: lambda x: 1 / (1 + sympy.exp(-x)),
    Hypot: lambda x, c: sympy.sqrt(x**2 + c**2),
    Entr: lambda x: -x * sympy.log(x),
    RelEntr: lambda x, y: x * sympy.log(x / y),
    KlDiv: lambda x, y: x * sympy.log(x / y) - x + y,
}

# Where a curve is sampled for its final slope, and how little that may still change there.
FAR = (1e2, 1e3, 1e4, 1e8, 1e30, 1e60)
SETTLED = 1e-9


def slot(index: int) -> Symbol:
    """What stands for argument number `index` in the body of a curve."""
    return Symbol(f"z{index}", is_variable=True)


def scalar_formula(body: Node) -> sympy.Expr:
    if isinstance(body, Symbol):
        return sympy.Symbol(body.label)
    if isinstance(body, Number):
        return sympy.Rational(str(body.value))
    return SMOOTH[type(body)](*map(scalar_formula, body.args))


class End(NamedTuple):
    """An end of the interval on which the proof holds. At a wall, the function's own domain ends too."""

    place: float
    is_wall: bool = False


def _accurate(formula: sympy.Expr) -> sympy.Expr:
    """The formula with expm1 and log1p, which keep the digits of small arguments."""
    from sympy.codegen.cfunctions import expm1, log1p

    def improve(part: sympy.Expr) -> sympy.Expr:
        if part.is_Add:
            constant, rest = part.as_coeff_Add()
            factor, core = rest.as_coeff_Mul()
            return factor * expm1(core.args[0]) if isinstance(core, sympy.exp) and factor == -constant else part
        constant, rest = part.args[0].as_coeff_Add()
        return log1p(rest) if constant == 1 else part

    return formula.replace(lambda part: part.is_Add or isinstance(part, sympy.log), improve)


@lru_cache(maxsize=256)
def _derivatives(formula: sympy.Expr, width: int, count: int) -> list[Callable[..., list[Any]]]:
    """NumPy callables for the value, the gradient and the Hessian, each as a flat list."""
    symbols = [scalar_formula(slot(index)) for index in range(count)]
    orders = [[_accurate(formula)]]
    for _ in range(2):
        orders.append([part.diff(symbol) for part in orders[-1] for symbol in symbols[:width]])
    return [sympy.lambdify(symbols, order, "numpy", cse=True, docstring_limit=0) for order in orders]


class SmoothCurve(Function):
    """Past an end that is no wall, where the model's constraints do not let it go, it goes on as a parabola."""

    smooth = True

    def __init__(self, formula: sympy.Expr, ends: tuple[tuple[End, End], ...], settings: tuple[Any, ...]) -> None:
        self.formula, self.settings = formula, settings
        self.low, self.high = (np.array([pair[side].place for pair in ends]) for side in (0, 1))
        self.floor = np.where([low.is_wall for low, _ in ends], self.low, -inf)
        self.ceiling = np.where([high.is_wall for _, high in ends], self.high, inf)
        self.has_domain = any(end.is_wall for pair in ends for end in pair)
        # The formula may be 0 * inf on a wall, so it is evaluated just inside.
        self.low = self.low + np.where(np.isfinite(self.floor), EDGE + EPSILON * np.abs(self.floor), 0)
        self.high = self.high - np.where(np.isfinite(self.ceiling), EDGE + EPSILON * np.abs(self.ceiling), 0)
        self._final_slopes = {side: self._final_slope(side) for side in (-1.0, 1.0)} if len(ends) == 1 else {}

    @quiet
    def _final_slope(self, side: float) -> Array:
        """The slope far out on one side, for each group: NaN where it does not settle. Also notes if it fades."""
        groups = max((np.size(setting) for setting in self.settings), default=1)
        last = earlier = np.full((2, groups, 1), np.nan)
        for distance in FAR if np.isinf(self.high if side > 0 else self.low) else ():
            point = np.full((groups, 1), side * distance)
            here = np.array([self._derivative(0, point), side * self._derivative(1, point)])
            is_finite = np.isfinite(here).all(axis=0)
            last, earlier = np.where(is_finite, here, last), np.where(is_finite, last, earlier)
        is_settled = np.abs(last[1] - earlier[1]) <= SETTLED * (1 + np.abs(last[1]))
        is_flat = is_settled & (np.abs(last[1]) <= SETTLED)
        self.falls_without_limit |= bool((is_flat & (last[0] < earlier[0] - SETTLED * (1 + np.abs(last[0])))).any())
        self.fades = not self.falls_without_limit and (self.fades or bool(is_settled.any()))
        return np.where(is_flat, 0.0, np.where(is_settled, last[1], np.nan))

    def recession(self, direction: Array) -> tuple[Array, Array]:
        if not self._final_slopes:
            return super().recession(direction)
        slope = np.where(direction > 0, self._final_slopes[1.0], self._final_slopes[-1.0])
        return np.where(np.isnan(slope), 0.0, direction), (np.nan_to_num(slope) * np.abs(direction))[:, 0]

    @quiet
    def _derivative(self, order: int, z: Array) -> Array:
        """At the nearest point of the interval, with one row for each group."""
        formulas = _derivatives(self.formula, z.shape[1], z.shape[1] + len(self.settings))[order]
        for precision in (np.float64, np.longdouble):  # the wider exponent gets past overflows on the way
            columns = np.clip(z, self.low, self.high).astype(precision, copy=False).T[:, :, None]
            parts = formulas(*columns, *self.settings)
            result = np.hstack([np.broadcast_to(part, (len(z), 1)) for part in parts], dtype=float)
            if np.isfinite(result).all():
                break
        return result

    def _overshoot(self, z: Array) -> Array:
        inside = self.clip(z)
        is_soft = ((inside < self.low) & np.isinf(self.floor)) | ((inside > self.high) & np.isinf(self.ceiling))
        return np.where(is_soft, inside - np.clip(inside, self.low, self.high), 0.0)

    @quiet
    def value(self, z: Array) -> Array:
        result, beyond = self._derivative(0, z), self._overshoot(z)
        if beyond.any():
            result += np.where(beyond == 0, 0, beyond * (self._derivative(1, z) + beyond * self._derivative(2, z) / 2))
        is_outside = (z != self.clip(z)).any(axis=1) | np.isnan(result[:, 0])
        return np.where(is_outside, inf, result[:, 0])

    @quiet
    def gradient(self, z: Array) -> Array:
        result, beyond = self._derivative(1, z), self._overshoot(z)
        return result + np.where(beyond == 0, 0, beyond * self._derivative(2, z)) if beyond.any() else result

    def hessian(self, z: Array) -> Hessian:
        entries, width = np.nan_to_num(self._derivative(2, z)), z.shape[1]
        return Hessian(np.maximum(entries, 0)) if width == 1 else Hessian(blocks=entries.reshape(-1, width, width))

    def clip(self, z: Array) -> Array:
        return np.clip(z, self.floor, self.ceiling)

    def interior(self, groups: int, width: int) -> Array:
        margin = np.minimum(1.0, (self.high - self.low) / 2)
        return np.clip(np.zeros((groups, width)), self.low + margin, self.high - margin)


class Curve(Entrywise):
    """`body` at the arguments: first the operands, one for each pair of `ends`, then the data that it uses."""

    defaults: ClassVar[dict[str, Any]] = {
        "body": None,
        "ends": (),
        "bends": Curvature.CONVEX,
        "trend": Monotonicity.NONE,
    }

    @property
    def operands(self) -> tuple[Node, ...]:
        return self.args[: len(self.options["ends"])]

    def _filled(self, body: Node) -> Node:
        return substitute(body, {slot(index): arg for index, arg in enumerate(self.args)})

    @property
    def spelling(self) -> Node:
        return self._filled(self.options["body"])

    def numpy(self) -> str:
        def source(part: Node) -> str:
            if isinstance(part, Symbol):
                return f"{{{part.label[1:]}}}"
            if isinstance(part, Number):
                return f"({float(part.value)!r})"
            return f"({part.numpy().format(*map(source, part.args))})"

        return source(self.options["body"])

    def curvature(self, facts: Facts) -> Curvature:
        return self.options["bends"]

    def monotonicity(self, index: int, facts: Facts) -> Monotonicity:
        return self.options["trend"]

    def domain(self, facts: Facts) -> tuple[Constraint, ...]:
        return tuple(
            Constraint(operand, ">=" if end is low else "<=", Number(end.place))
            for operand, (low, high) in zip(self.operands, self.options["ends"])
            for end in (low, high)
            if end.is_wall
        )

    def pullback(self, index: int, weight: Node) -> Node:
        def slope(part: Node, outer: Node) -> Node:
            paths = [slope(arg, part.pullback(k, outer)) for k, arg in enumerate(part.args) if slot(index) in walk(arg)]
            return Add(*paths) if len(paths) > 1 else paths[0] if paths else outer

        return gather(weight * self._filled(slope(self.options["body"], Number(1))), self.args[index])

    def joint_conjugate(self, slopes: tuple[Node, ...], weight: Node, facts: Facts) -> Conjugate:
        from karush.dsl.atoms.curve_conjugate import CurveConjugate

        if slopes[1:]:
            message = f"`{self}` is convex only by its Hessian in several arguments, and its conjugate is not known."
            raise KarushError(message, self.span, "The KKT conditions are still available.")
        body, (ends,) = self.options["body"], self.options["ends"]
        body = body if self.options["bends"] is Curvature.CONVEX else -body
        places = tuple(float(end.place) for end in ends)
        return Conjugate(CurveConjugate(slopes[0], weight, *self.settings, body=body, ends=places))

    def function(self, *settings: Any) -> tuple[Function, float]:
        side = 1 if self.options["bends"] is Curvature.CONVEX else -1
        return SmoothCurve(side * scalar_formula(self.options["body"]), self.options["ends"], settings), float(side)
