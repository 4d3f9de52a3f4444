"""A convex quadratic inside one ellipsoid:  minimise f(x) subject to sum of h z^2 <= radius^2, with z affine in x.

For a multiplier m, x(m) minimises f + m (h . z^2) / 2. The reciprocal of z's length is concave and nearly linear in m,
so Newton's method on it rises to the root from m = 0 (Moré and Sorensen, 1983). Each trial is a Cholesky factorisation,
which unlike an eigendecomposition is as accurate on unscaled columns as on scaled ones.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from karush.backends.condense import condense
from karush.backends.linalg.curvature import Curvature
from karush.backends.linalg.system import NewtonSystem
from karush.backends.program import Affine, Candidate, Program
from karush.backends.run import Run
from karush.backends.smooth import Smooth, is_square, square_weights
from karush.function import Array

ROUNDS = 3  # each starts from the true gradient at the point that the last one found
TRIALS = 40
NEAR_SURFACE = 1e-7  # from here one step along the tangent reaches the surface to rounding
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


def _search(program: Program, ball: Ball, centre: Array, multiplier: float, run: Run) -> tuple[Array, float]:
    point, matrix, at_centre = Smooth(program).at(centre), ball.argument.matrix, ball.argument(centre)
    system = NewtonSystem(program.blocks, [*point.curvatures, Curvature(matrix, ball.weights)], run, False)
    if system.iterating < system.layout.refactoring / SOLVES_PER_TRIAL:
        system.use(system.layout, is_iterative=True)
        # Conjugate gradients crawl at m = 0, so m starts above the root and falls by limited steps.
        sizes = matrix.gram_diagonal(ball.weights)
        multiplier = multiplier or float(np.sum(point.gradient[sizes > 0] ** 2 / sizes[sizes > 0])) ** 0.5 / ball.radius
    zeros, accuracy = np.zeros(program.size), run.settings.tol / 100
    for _ in range(TRIALS):
        stiffness = multiplier * ball.weights
        system.factor(zeros, [*point.curvatures, Curvature(matrix, stiffness)], SHIFT)
        step, moves, _ = system.solve(program.linear, [*point.slopes, stiffness * at_centre], accuracy)
        x, z = centre + step, at_centre + moves[-1]
        length = float(z @ (ball.weights * z)) ** 0.5
        excess = length / ball.radius - 1
        value = point.along(step, moves[:-1]).at(1.0).value
        # At a deficient rank, noise in the null space can reach the surface although the ball does not bind.
        is_inside = excess <= 0 and multiplier * ball.radius**2 <= IDLE * run.settings.tol * abs(point.value)
        run.record(x, value, 0.0 if is_inside else abs(excess), 1.0)
        if is_inside:
            break
        tangent, turns, _ = system.solve(zeros, [*(None for _ in point.slopes), ball.weights * z], TANGENT_ACCURACY)
        change = max(
            -multiplier * (GREATEST_FALL if system.is_iterative else 1),
            -excess * length**2 / (turns[-1] @ (ball.weights * z)),
        )
        if not np.isfinite(change):
            break
        x, multiplier = x + change * tangent, multiplier + change
        if abs(excess) <= NEAR_SURFACE:
            break
    return x, multiplier
