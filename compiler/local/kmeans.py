"""Recognising k-means, however it is weighted and whichever way round its distances are written."""

from __future__ import annotations

from typing import Any

import numpy as np

from karush.backends.local.lloyd import ITERATIONS, Lloyd
from karush.backends.run import Run, Stopped
from karush.compiler.calculus import gradient
from karush.compiler.certificate import Certificate
from karush.compiler.evaluate import Evaluator
from karush.compiler.local.found import INTERRUPTED, Found, Values
from karush.compiler.rewriting.forms import is_affine
from karush.dsl.algebra import Add, MatMul, Mul, Neg, Outer, Transpose
from karush.dsl.arrays import Ones
from karush.dsl.atoms import Min, Norm, Power
from karush.dsl.nodes import Node, Size, Symbol, substitute, transform, walk
from karush.dsl.problem import Problem


def _by_size(node: Node) -> Node:
    return Ones(*map(Size, node.shape)) if isinstance(node, Ones) else node


def _between(distances: Node) -> tuple[Node, Node] | None:
    """A and B, where entry (i, j) is ||A_i - B_j||^2 multiplied out."""
    products = [node for node in walk(distances) if isinstance(node, MatMul) and isinstance(node.args[1], Transpose)]
    for product in products if isinstance(distances, Add) and len(distances.args) == 3 else ():
        left, right = product.args[0], product.args[1].args[0]
        if right.rank == 2:
            squares = [Power(Norm(side, 2, axis="rows"), 2) for side in (left, right)]
            ones = [Ones(Size(side.shape[0])) for side in (left, right)]
            if {transform(arg, _by_size) for arg in distances.args} == {
                Outer(squares[0], ones[1]),
                Outer(ones[0], squares[1]),
                Neg(Mul(2, product)),
            }:
                return left, right
    return None


class KMeans:
    name = "k-means"

    def __init__(self, points: Any, weights: Any, centres: Symbol, count: int, constant: float) -> None:
        self.lloyd, self.label, self.constant = Lloyd(points, weights, count), centres.label, constant

    @classmethod
    def of(cls, problem: Problem, evaluate: Evaluator) -> KMeans | None:
        minima = [node for node in walk(problem.minimand) if isinstance(node, Min) and node.variables and node.axis]
        if len(minima) != 1 or problem.all_constraints or len(problem.variables) != 1 or problem.variables[0].structure:
            return None
        (nearest,), centres = minima, problem.variables[0].symbol
        if (sides := _between(nearest.args[0])) is None:
            return None
        points, others = sides if nearest.axis == "rows" else sides[::-1]
        each = Symbol("(distance)", nearest.shape, is_variable=True)
        total = substitute(problem.minimand, {nearest: each})
        if others != centres or points.variables or total.variables != each.variables or not is_affine(total):
            return None
        at_zero = Evaluator({**evaluate.values, each.label: np.zeros(evaluate.shape(each))})
        weights = np.asarray(at_zero(gradient(total, each)), dtype=float)
        if not (weights.min() >= 0 and 0 < weights.sum() < np.inf):
            return None
        return cls(evaluate(points), weights, centres, evaluate.shape(centres)[0], float(at_zero(total)))

    def attempt(self, start: Values | None, run: Run, rng: np.random.Generator, number: int) -> Found:
        centres = start[self.label] if start else self.lloyd.seeds(rng)
        run.read = lambda x: {self.label: x.reshape(centres.shape)}
        try:
            centres, cost, is_fixed = self.lloyd.solve(centres, run)
            reason = f"it did not converge in {ITERATIONS} iterations"
        except (Stopped, KeyboardInterrupt) as stop:
            centres = centres if run.latest is None else run.latest.reshape(centres.shape)
            cost, is_fixed, reason = self.lloyd.cost(centres), False, str(stop) or INTERRUPTED
        run.history[:] = [step._replace(value=step.value + self.constant) for step in run.history]
        certificate = Certificate(0.0, 0.0 if is_fixed else np.inf, 0.0, run.settings.tol)
        return Found({self.label: centres}, cost + self.constant, [], certificate, reason)
