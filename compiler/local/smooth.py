"""A model that is not convex, as callables of one flat vector for the augmented Lagrangian method."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import product
from math import inf, prod
from typing import Any

import numpy as np

from karush.backends.linalg.dense import end_to_end
from karush.backends.local.augmented import Augmented, Reading, SmoothProblem
from karush.backends.run import Run, Stopped
from karush.compiler.calculus import gradient
from karush.compiler.certificate import Certificate
from karush.compiler.evaluate import Evaluator
from karush.compiler.local.found import INTERRUPTED, Found, Values
from karush.compiler.local.signs import rewrite_terms
from karush.compiler.ordering import in_cheap_order
from karush.dsl.algebra import Add, Dot, Sum, spread
from karush.dsl.atoms import Abs, Norm, Pos
from karush.dsl.atoms.extremes import Extreme, ExtremeEntry
from karush.dsl.atoms.settings import literal
from karush.dsl.nodes import Node, Number, Symbol
from karush.dsl.problem import Constraint, Declaration, Problem
from karush.dsl.runtime import dense
from karush.errors import DataError
from karush.function import Array

# Random starts are tried at these sizes, and then with positive entries, until the model has a value at one.
START_SIZES = (1.0, 1e-2, 1e2, 1e-5, 1e5)
DRAWS = 5
SWAMPED, LEAST_SIZE = 1e4, 1e-30


class Lifting:
    """A convex kink that is being pushed down becomes a new variable, held up by smooth constraints."""

    def __init__(self, evaluate: Evaluator) -> None:
        self.evaluate = evaluate
        self.stand_ins: dict[Symbol, Node] = {}
        self.constraints: list[Constraint] = []

    def __call__(self, node: Node, sign: float = 1.0) -> Node:
        return rewrite_terms(node, sign, self._rule, self.evaluate)

    def _rule(self, node: Node, sign: float) -> Node | None:
        first = node.args[0] if node.args else node
        if isinstance(node, Extreme) and node.side == sign:
            return self._above(node, [self(arg, sign) for arg in node.args], sign, isinstance(node, ExtremeEntry))
        if sign < 0:
            return None
        if isinstance(node, Abs | Pos):
            return self._above(node, [first, -first] if isinstance(node, Abs) else [self(first), Number(0)], 1.0, False)
        if isinstance(node, Norm) and literal(node.args[1]) == 1:
            return self(Sum(Abs(first), axis=node.axis) if first.shape else Abs(first))
        if isinstance(node, Norm) and literal(node.args[1]) == inf:
            return self._above(node, [first, -first], 1.0, True)
        return None

    def _above(self, node: Node, pieces: list[Node], sign: float, is_reduction: bool) -> Node:
        level = Symbol(f"(level {len(self.stand_ins)})", node.shape, is_variable=True)
        self.stand_ins[level] = node
        for piece in pieces:
            limit = spread(level, piece.shape, node.options["axis"]) if is_reduction and node.shape else level
            self.constraints.append(Constraint(piece, "<=" if sign > 0 else ">=", limit))
        return level


class AtPoint(Evaluator):
    """Parts that hold no variable are worked out once for all points."""

    def __init__(self, values: Mapping[str, Any], constants: Evaluator) -> None:
        super().__init__(values)
        self.constants = constants

    def __call__(self, node: Node) -> Any:
        return self.constants(node) if node.is_constant else super().__call__(node)


def _multipliers(sides: Sequence[Node]) -> list[Symbol]:
    return [Symbol(f"(multiplier {k})", side.shape, is_variable=True) for k, side in enumerate(sides)]


@lru_cache(maxsize=32)
def _gradients(objective: Node, sides: tuple[Node, ...], variables: tuple[Symbol, ...]) -> list[Node]:
    lagrangian = Add(objective, *map(Dot, _multipliers(sides), sides)) if sides else objective
    return [in_cheap_order(gradient(lagrangian, variable)) for variable in variables]


class SmoothModel:
    name = "augmented-lagrangian"

    def __init__(self, problem: Problem, constants: Evaluator) -> None:
        self.problem, self.constants, self.lifting = problem, constants, Lifting(constants)
        self.objective = self.lifting(problem.minimand)
        written = [self._lifted(constraint) for constraint in problem.all_constraints]
        self.declared = [*problem.variables, *map(Declaration, self.lifting.stand_ins)]
        self.shapes = {each.symbol: constants.shape(each.symbol) for each in self.declared}
        self.places = dict(zip(self.shapes, end_to_end([prod(shape) for shape in self.shapes.values()])))
        self.symmetric = [each.symbol for each in problem.variables if each.structure]
        size = sum(map(prod, self.shapes.values()))
        self.lower, self.upper = np.full(size, -np.inf), np.full(size, np.inf)
        self.written = written
        self.general = [c for c in (*written, *self.lifting.constraints) if not self._take_as_bound(c)]
        self.sides = tuple(c.sides[0] - c.sides[1] for c in self.general)
        self.multipliers = _multipliers(self.sides)
        self.gradients = _gradients(self.objective, self.sides, tuple(self.shapes))
        kinds = [_kind(constraint) for constraint in self.general]
        self.numeric = SmoothProblem(self.read, kinds, list(self.places.values()), self.lower, self.upper)
        self.name = self.name if self.general else "lbfgs"

    def _lifted(self, constraint: Constraint) -> Constraint:
        if _kind(constraint) != "inequality":
            return constraint
        sign = -1.0 if constraint.comparison in (">=", ">>") else 1.0
        return replace(constraint, lhs=self.lifting(constraint.lhs, sign), rhs=self.lifting(constraint.rhs, -sign))

    def _as_bound(self, constraint: Constraint) -> tuple[slice, Array, float] | None:
        """Where the bounded variable is, its limit, and 1 for an upper bound or -1 for a lower one."""
        for variable, limit, side in ((*constraint.sides, 1.0), (*constraint.sides[::-1], -1.0)):
            is_plain = variable in self.places and variable not in self.symmetric and variable.shape == constraint.shape
            if is_plain and limit.is_constant and _kind(constraint) == "inequality":
                return self.places[variable], np.ravel(dense(self.constants(limit))), side
        return None

    def _take_as_bound(self, constraint: Constraint) -> bool:
        if (found := self._as_bound(constraint)) is None:
            return False
        place, limit, side = found
        if (limit < self.lower[place] if side > 0 else limit > self.upper[place]).any():
            return False  # bounds that cross are left for the method to fail on
        bound, tighter = (self.upper, np.minimum) if side > 0 else (self.lower, np.maximum)
        bound[place] = tighter(bound[place], limit)
        return True

    def _tidied(self, symbol: Symbol, value: Any) -> Array:
        return (value + value.T) / 2 if symbol in self.symmetric else value

    def values(self, x: Array) -> dict[str, Array]:
        return {s.label: self._tidied(s, x[self.places[s]].reshape(shape)[()]) for s, shape in self.shapes.items()}

    def read(self, x: Array) -> Reading:
        values = self.values(x)
        evaluate = AtPoint(values, self.constants)
        try:
            value, sides = float(evaluate(self.objective)), [dense(evaluate(side)) for side in self.sides]
        except DataError:  # a matrix that has no inverse here
            return Reading(np.inf, [np.full(prod(self.constants.shape(s)), np.nan) for s in self.sides], lambda _: x)

        def slope(multipliers: Sequence[Array]) -> Array:
            values.update(
                {s.label: m.reshape(np.shape(g))[()] for s, m, g in zip(self.multipliers, multipliers, sides)}
            )
            parts = (self._tidied(s, dense(evaluate(node))) for s, node in zip(self.shapes, self.gradients))
            return np.concatenate([np.ravel(part) for part in parts])

        return Reading(value if value == value else np.inf, [np.ravel(side) for side in sides], slope)

    def _point(self, given: Values, x: Array) -> Array:
        for symbol, place in self.places.items():
            x[place] = np.ravel(given.get(symbol.label, x[place]))
        x = np.clip(x, self.lower, self.upper)
        evaluate = AtPoint(self.values(x), self.constants)
        for level, node in self.lifting.stand_ins.items():
            x[self.places[level]] = np.ravel(evaluate(node))
        return x

    def _is_usable(self, x: Array) -> bool:
        reading = self.read(x)
        slope = reading.gradient([np.zeros(len(side)) for side in reading.sides])
        return np.isfinite(reading.value + slope.sum()) and all((side < np.inf).all() for side in reading.sides)

    def _random(self, rng: np.random.Generator, size: float, is_positive: bool) -> Array:
        """Inside the bounds rather than on them, where many a gradient vanishes."""
        x, low, high = size * rng.normal(size=len(self.lower)), self.lower, self.upper
        x = np.abs(x) if is_positive else x
        for symbol in self.symmetric if is_positive else ():
            x[self.places[symbol]] += size * 2 * self.shapes[symbol][0] * np.eye(self.shapes[symbol][0]).ravel()
        x = np.where(x < low, low + np.abs(x), np.where(x > high, high - np.abs(x), x))
        return np.where(np.isfinite(high - low), low + (high - low) * rng.random(len(x)), x)

    def _natural_size(self, rng: np.random.Generator) -> float:
        """1, unless a point of that size swamps all that the data put into the objective."""
        size, shape = 1.0, self._random(rng, 1.0, False)
        base = 0.0 if self.general else self.read(np.clip(0 * shape, self.lower, self.upper)).value
        while 0 < abs(base) < np.inf and size > LEAST_SIZE:
            if abs(self.read(np.clip(size * shape, self.lower, self.upper)).value - base) <= SWAMPED * abs(base):
                break
            size /= 4
        return size

    def _start(self, given: Values, unit: float, rng: np.random.Generator) -> Array:
        for size, is_positive, _ in product(START_SIZES, (False, True), range(DRAWS)):
            x = self._point(given, self._random(rng, unit * size, is_positive))
            if self._is_usable(x):
                return x
        where = "`start`" if given else "any random point that was tried"
        raise DataError(f"The model or its gradient is not finite at {where}.", hint="Pass a `start` where both are.")

    def attempt(self, start: Values | None, run: Run, rng: np.random.Generator, number: int) -> Found:
        unit = self._natural_size(rng)
        x, run.read = self._start(start or {}, unit, rng), self._variables
        method = Augmented(self.numeric, x, unit, run, rng)
        try:
            found = method.solve()
        except (Stopped, KeyboardInterrupt) as stop:
            x, method.reason = x if run.latest is None else run.latest, str(stop) or INTERRUPTED
            found = method.settled or method.examine(x, [np.zeros(len(side)) for side in self.read(x).sides])[0]
            found = found._replace(errors=(*found.errors[:2], np.inf))
        variables = self._variables(found.x)
        value = float(AtPoint(variables, self.constants)(self.problem.minimand))
        duals = self._duals(found.multipliers, found.bound_forces.copy())
        return Found(variables, value, duals, Certificate(*found.errors, run.settings.tol), method.reason)

    def _variables(self, x: Array) -> dict[str, Array]:
        values = self.values(x)
        return {each.symbol.label: values[each.symbol.label] for each in self.problem.variables}

    def _duals(self, multipliers: list[Array], forces: Array) -> list[Array]:
        general, found = dict(zip(map(id, self.general), multipliers)), []
        for constraint in self.written:
            dual = general.get(id(constraint))
            if dual is None:
                place, limit, side = self._as_bound(constraint)  # type: ignore[misc]
                is_binding = limit == (self.upper if side > 0 else self.lower)[place]
                dual = np.where(is_binding, np.maximum(-side * forces[place], 0.0), 0.0)
                forces[place] += side * dual
            found.append(dual.reshape(self.constants.shape(constraint.lhs if constraint.lhs.shape else constraint.rhs)))
        return found


def _kind(constraint: Constraint) -> str:
    if constraint.comparison in ("<<", ">>") and len(constraint.shape) == 2:
        return "semidefinite"
    return "equality" if constraint.comparison == "=" else "inequality"
