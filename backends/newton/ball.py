"""A convex quadratic inside one ellipsoid:  minimise f(x) subject to sum of h z^2 <= radius^2, with z affine in x.

For a multiplier m, x(m) minimises f + m (h . z^2) / 2. The reciprocal of z's length is concave and nearly linear in m,
so Newton's method on it rises to the root from m = 0 (Moré and Sorensen, 1983). Each trial is a Cholesky factorisation,
which unlike an eigendecomposition is as accurate on unscaled columns as on scaled ones.
"""

from __future__ import annotations

from math import isfinite
from typing import NamedTuple

import numpy as np

from karush.backends.condense import condense
from karush.backends.linalg.curvature import Curvature
from karush.backends.linalg.dense import Packing
from karush.backends.linalg.factor import Cholesky
from karush.backends.linalg.system import NewtonSystem
from karush.backends.program import Affine, Candidate, Program
from karush.backends.run import Run
from karush.backends.smooth import Point, Smooth, is_square, square_weights
from karush.function import Array

ROUNDS = 3  # each starts from the true gradient at the point that the last one found
TRIALS = 40
NEAR_SURFACE = 1e-7  # from here one step along the tangent reaches the surface to rounding
MOST_LENGTHENING = 2.0  # of Newton's step, by Halley's correction
SHIFT = 1e-14
# These are for conjugate gradients.
SOLVES_PER_TRIAL = 4
TANGENT_ACCURACY = 1e-3
GREATEST_FALL = 0.9
IDLE = 1e-2  # a multiplier that adds less than this share of the tolerance to the gap


class Ball(NamedTuple):
    argument: Affine
    weights: Array
    radius: float
    conversion: float  # from m to the multiplier of the constraint as it was written


def find_ball(program: Program) -> Ball | None:
    if len(program.constraints) != 1:
        return None
    (constraint,) = program.constraints
    if constraint.rows != 1 or len(constraint.terms) != 1 or constraint.affine.matrix.parts:
        return None
    (term,), room = constraint.terms, -float(constraint.affine.offset[0])
    if 0 < room < np.inf and is_square(term):
        return Ball(term.argument, square_weights(term), (2 * room) ** 0.5, 1.0)
    if 0 < room < np.inf and term.function.is_euclidean_norm and term.groups == 1:
        return Ball(term.argument, np.full(term.width, term.weight[0] ** 2), room, room)
    return None


def solve(program: Program, ball: Ball, run: Run) -> str | None:
    x, multiplier = np.zeros(program.size), 0.0
    for _ in range(ROUNDS):
        x, multiplier = _search(condense(program, x, run.cache), ball, x, multiplier, run)
        if run.offer(Candidate(x, {program.constraints[0]: np.array([ball.conversion * multiplier])})):
            return None
    return "no multiplier for the ball met the tolerance"


class Pencil:
    """The Newton system of f + m (h . z^2) / 2 at a point, for any m. Each solve gives a step and the move in z."""

    def __init__(self, system: NewtonSystem, point: Point, ball: Ball) -> None:
        self.system, self.point, self.matrix, self.weights = system, point, ball.argument.matrix, ball.weights
        self.zeros = np.zeros(len(point.x))

    def factor(self, multiplier: float) -> None:
        self.system.factor(
            self.zeros, [*self.point.curvatures, Curvature(self.matrix, multiplier * self.weights)], SHIFT
        )

    def step(self, load: Array, accuracy: float) -> tuple[Array, Array]:
        step, moves, _ = self.system.solve(self.point.smooth.program.linear, [*self.point.slopes, load], accuracy)
        return step, moves[-1]

    def tangent(self, load: Array) -> tuple[Array, Array]:
        step, moves, _ = self.system.solve(self.zeros, [*(None for _ in self.point.slopes), load], TANGENT_ACCURACY)
        return step, moves[-1]


class FoldedPencil(Pencil):
    """Where the system is one dense matrix, its two parts are folded once."""

    def __init__(self, system: NewtonSystem, point: Point, ball: Ball) -> None:
        super().__init__(system, point, ball)
        system.check_time_to_factor()
        packing, self.transposed = Packing(system.blocks), self.matrix.T
        self.of_objective = packing.fold(self.zeros, point.curvatures, system.cache)
        self.of_ball = packing.fold(self.zeros, [Curvature(self.matrix, self.weights)], system.cache)

    def factor(self, multiplier: float) -> None:
        self.system.check_time_to_factor()
        self.cholesky = Cholesky(multiplier * self.of_ball + self.of_objective, SHIFT)

    def step(self, load: Array, accuracy: float) -> tuple[Array, Array]:
        step = -self.cholesky(self.point.gradient + self.transposed @ load)
        return step, self.matrix @ step

    def tangent(self, load: Array) -> tuple[Array, Array]:
        step = -self.cholesky(self.transposed @ load)
        return step, self.matrix @ step


def _search(program: Program, ball: Ball, centre: Array, multiplier: float, run: Run) -> tuple[Array, float]:
    point, matrix, at_centre = Smooth(program).at(centre), ball.argument.matrix, ball.argument(centre)
    system = NewtonSystem(program.blocks, [*point.curvatures, Curvature(matrix, ball.weights)], run, False)
    if system.iterating < system.layout.refactoring / SOLVES_PER_TRIAL:
        system.use(system.layout, is_iterative=True)
        # Conjugate gradients crawl at m = 0, so m starts above the root and falls by limited steps.
        sizes = matrix.gram_diagonal(ball.weights)
        multiplier = multiplier or float(np.sum(point.gradient[sizes > 0] ** 2 / sizes[sizes > 0])) ** 0.5 / ball.radius
    pencil = (FoldedPencil if system.is_plain else Pencil)(system, point, ball)
    first_pull, tol = ball.weights * at_centre, run.settings.tol
    may_lengthen = not system.is_iterative
    for _ in range(TRIALS):
        pencil.factor(multiplier)
        step, move = pencil.step(multiplier * first_pull, tol / 100)
        x, z = centre + step, at_centre + move
        pull = ball.weights * z
        length = float(z.dot(pull)) ** 0.5
        excess = length / ball.radius - 1
        # The gradient of f at x is -m times that of the ball, and a quadratic changes by its mean gradient.
        value = point.value + float(point.gradient.dot(step) - multiplier * pull.dot(move)) / 2
        # At a deficient rank, noise in the null space can reach the surface although the ball does not bind.
        is_inside = excess <= 0 and multiplier * ball.radius**2 <= IDLE * tol * abs(point.value)
        run.record(x, value, 0.0 if is_inside else abs(excess), 1.0)
        if is_inside:
            break
        tangent, turn = pencil.tangent(pull)
        slope = turn.dot(pull)
        change = max(-multiplier * (GREATEST_FALL if system.is_iterative else 1), -excess * length**2 / slope)
        # Plain steps never pass the root from below, so once a longer one has, they finish the search.
        may_lengthen = may_lengthen and excess > 0
        if may_lengthen:
            bend = turn.dot(ball.weights * turn) / slope - slope / length**2
            change /= max(1 + 1.5 * change * bend, 1 / MOST_LENGTHENING)
        if not isfinite(change):
            break
        x, multiplier = x + change * tangent, multiplier + change
        if abs(excess) <= NEAR_SURFACE:
            break
    return x, multiplier
