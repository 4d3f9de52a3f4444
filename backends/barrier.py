"""The logarithmic barrier method (Boyd and Vandenberghe, chapter 11), on the cone program  Ax + s = b.

Newton's method minimises f(x) + mu F(s), where F is the cones' barrier; then mu falls, and it starts again. Each
minimiser is a point of the central path, with a gap of mu times the barrier's degree, and one entry of the history.

Phase I starts from any s inside the cones, with  Ax + s = b + theta r  and theta = 1. It adds price * theta to the
objective, and raises the price until theta reaches 0 or the multipliers prove that it cannot.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from karush.backends import conic
from karush.backends.conic.cones import Product
from karush.backends.conic.driver import solve_cone_form
from karush.backends.conic.formulation import Formulation
from karush.backends.conic.kkt import KKT
from karush.backends.conic.krylov import refine
from karush.backends.conic.problem import ConeProgram, Kind
from karush.backends.conic.scaling import Scaling
from karush.backends.program import Program
from karush.backends.run import Run
from karush.errors import BackendError
from karush.function import Array

# mu, the weight of the barrier, is divided by `growth` after each centring. A large first mu shows more of the path.
OPTIONS = {"growth": 20.0, "mu": None}

NEWTON_STEPS = 40  # in one centring
LEAST_STRIDE = 0.02  # a centring that fails is tried again with a fraction of the change in mu or the price
CENTRED = 1e-7  # the squared Newton decrement at which a centring ends
ROUGHLY_CENTRED = 1e-1  # the same in phase I; below it a full step is safe
APPROACH = 10.0  # the fall in mu at each step towards a first mu that the user gives
TO_BOUNDARY = 0.99
BACKTRACK = 0.6
SHORTEST_STEP = 1e-12
# The barrier gains PULL |x|^2 / 2, so that it has a minimum even where x can run off at no cost.
PULL = 1e-8
REGULARISATION = 1e-10
PIVOTED_REGULARISATION = 1e-15
TOLERABLE_ERROR = 1e3  # times the accuracy asked of a solve; beyond it, pivot from then on
SOLVE_ACCURACY = 1e-11
PRICE_RISE = 3.0  # the Newton decrement that a rise causes, per root of the barrier's degree
PRICE_RISES = 60
NO_INTERIOR = 1e-11  # a theta this small that cannot reach 0 is left as it is
LEAST_MU = 1e-22
NEAR = 10.0  # the certificate is asked once the gap is within this factor of the tolerance
SMALL_VALUE = 1e-3  # of the scaled objective
SLOWER = 4  # than the primal-dual method

refusal = conic.refusal


def cost(program: Program, tol: float) -> float:
    return SLOWER * conic.cost(program, tol)


class Move(NamedTuple):
    x: Array
    s: Array
    theta: float
    bend: float  # of the objective and the pull
    decrement: float  # the squared Newton decrement times mu
    descent: float  # minus the first slope


class Path:
    """A strictly feasible point of the scaled cone program, as it follows the central path."""

    def __init__(self, problem: ConeProgram) -> None:
        self.problem, self.cones = problem, Product(problem)
        self.kkt, self.is_equality = KKT(problem, self.cones), problem.rows_of(Kind.ZERO)
        self.x, self.z, self.s = np.zeros(len(problem.q)), np.zeros(len(problem.b)), self.cones.centre()
        is_linear = problem.rows_of(Kind.NONNEGATIVE)
        self.s[is_linear] = np.maximum(self.s[is_linear], problem.b[is_linear])
        self.shortfall = self.s - problem.b  # r
        # Scaled data is of size 1, so at this mu the barrier outweighs the objective.
        self.theta, self.mu = float(self.shortfall.any()), float(len(self.x) + len(self.z))
        self.price: float | None = None  # None until a Newton step next sets it
        self.is_phase_one = bool(self.theta)
        self.is_pivoting, self.stride = False, 1.0

    def _split(self, v: Array) -> tuple[Array, Array]:
        return v[: len(self.x)], v[len(self.x) :]

    def _products(self, x: Array, z: Array) -> tuple[Array, Array]:
        """Px + A'z and Ax."""
        return self._split(self.kkt.matrix @ np.concatenate([x, z]))

    def value(self) -> float:
        return float(self.x @ (self._products(self.x, 0 * self.z)[0] / 2 + self.problem.q)) + self.problem.constant

    def _solve(self, on_x: Array, on_rows: Array) -> tuple[Array, Array]:
        def product(v: Array) -> Array:
            result = self.kkt.product(v)
            result[: len(on_x)] += PULL * self.mu * v[: len(on_x)]
            return result

        right = np.concatenate([on_x, on_rows])
        solution = self.kkt.solve(right)
        sizes = [np.abs(part).max(initial=0.0) for part in (on_x, on_rows, *self._split(solution))]
        allowed = np.repeat([max(sizes[0], sizes[3]), max(sizes[1], sizes[2])], [len(on_x), len(on_rows)])
        weights = 1 / (SOLVE_ACCURACY * allowed + np.finfo(float).eps * self.mu)
        for cone in self.cones.matrices:
            self._split(weights)[1][cone.rows] = 0.0
        solution, error = refine(product, self.kkt.solve, right, solution, weights)
        if not error <= TOLERABLE_ERROR and not self.is_pivoting:
            self.is_pivoting = True
            self._factor()
            return self._solve(on_x, on_rows)
        return self._split(solution)

    def _factor(self) -> None:
        least = PIVOTED_REGULARISATION if self.is_pivoting else REGULARISATION
        if not self.kkt.factor(max(least, PULL * self.mu), least, self.is_pivoting):
            if self.is_pivoting:
                raise np.linalg.LinAlgError("the Newton matrix is singular")
            self.is_pivoting = True
            self._factor()

    def _newton_move(self) -> Move:
        """Also leaves in z the multipliers that the step predicts, which meet the dual equations exactly."""
        problem, pull = self.problem, PULL * self.mu
        self.force = self.mu * self.cones.barrier_force(self.s)
        z = np.where(self.is_equality, self.z, self.force)
        # At a pair on the central path, the primal-dual scaling is the inverse Hessian of mu F.
        self.cones.scale(self.s, z)
        self.kkt.update()
        self._factor()
        gradient, sides = self._products(self.x, z)
        residual = sides + self.s - problem.b - self.theta * self.shortfall
        dx, dz = self._solve(-gradient - problem.q - pull * self.x, -residual)
        change, saving = 0.0, 0.0
        if self.is_phase_one:
            x_rate, z_rate = self._solve(0 * dx, self.shortfall)
            worth, stiffness = self.shortfall @ (z + dz), abs(self.shortfall @ z_rate)
            if self.price is None:
                self.price = (
                    max(worth, 0.0) + self.stride * PRICE_RISE * ((self.cones.degree + 1) * self.mu * stiffness) ** 0.5
                )
            surplus = self.price - worth
            change = -self.theta if surplus >= self.theta * stiffness else -surplus / stiffness
            dx, dz, saving = dx + change * x_rate, dz + change * z_rate, -change * (surplus + change * stiffness)
        curved, moved = self._products(dx, 0 * dz)
        ds = np.where(self.is_equality, 0.0, change * self.shortfall - residual - moved)
        self.z, bend = z + dz, float(dx @ (curved + pull * dx))
        decrement = bend - float(dz @ ds)
        return Move(dx, ds, change, bend, decrement, decrement + saving)

    def _length(self, move: Move) -> float:
        """Backtracks from the boundary to where the slope is no longer positive."""
        length = TO_BOUNDARY * self.cones.step(move.s, 0 * move.s, 1 / TO_BOUNDARY)
        length = 1.0 if np.isclose(length, 1.0) else length
        while length > SHORTEST_STEP and move.decrement > ROUGHLY_CENTRED * self.mu:
            force = self.mu * self.cones.barrier_force(self.s + length * move.s)
            if length * move.bend + (self.force - force) @ move.s <= move.descent:
                break
            length *= BACKTRACK
        return length

    def centre(self, run: Run) -> float:
        """Returns the last squared decrement. In phase I it ends as soon as theta is 0."""
        previous = np.inf
        for _ in range(NEWTON_STEPS):
            run.check_clock()
            move = self._newton_move()
            decrement, length = move.decrement / self.mu, self._length(move)
            if not (np.isfinite(decrement) and length > SHORTEST_STEP):
                return np.inf
            self.x, self.s = self.x + length * move.x, self.s + length * move.s
            self.theta += length * move.theta
            is_rounding = previous / 2 < decrement < ROUGHLY_CENTRED
            if (
                decrement <= CENTRED
                or is_rounding
                or (self.is_phase_one and (not self.theta or decrement < ROUGHLY_CENTRED))
            ):
                break
            previous = decrement
        return abs(decrement)

    def advance(self, run: Run, growth: float) -> float:
        """Moves to the next central point. Newton's method can jam against a curved boundary if that is too far."""
        before = self.x, self.s, self.z, self.theta, self.mu
        while True:
            self.mu, self.price = self.mu / growth**self.stride, None
            decrement = self.centre(run)
            if decrement < 1 or self.stride < LEAST_STRIDE or (self.is_phase_one and not self.theta):
                self.stride = min(1.0, 1.5 * self.stride)
                return decrement
            self.x, self.s, self.z, self.theta, self.mu = before
            self.stride /= 3

    def enter(self, run: Run, mu: float | None) -> None:
        """Ends phase I, and moves along the path to near this mu."""
        self.is_phase_one, self.stride = False, 1.0
        while mu and self.mu > max(APPROACH * mu, LEAST_MU) and self.advance(run, APPROACH) < 1:
            pass
        self.mu = mu or self.mu


def solve(program: Program, run: Run) -> str | None:
    growth = run.settings.options["growth"]
    if not (isinstance(growth, int | float) and 1 < growth < np.inf):
        raise BackendError(f"The option growth must be a number above 1, not {growth!r}.")
    if (mu := run.settings.options["mu"]) is not None and not (isinstance(mu, int | float) and 0 < mu < np.inf):
        raise BackendError(f"The option mu must be a positive number, not {mu!r}.")
    return solve_cone_form(program, run, partial(_settles, growth=growth, first_mu=mu))


def _settles(formulation: Formulation, run: Run, growth: float, first_mu: float | None) -> bool:
    scaling = Scaling(formulation.problem)
    path = Path(scaling.problem)
    for _ in range(PRICE_RISES):
        if path.theta <= NO_INTERIOR:
            path.enter(run, first_mu and first_mu * scaling.worth)
            return _follow(path, formulation, scaling, run, growth)
        path.advance(run, 1.0)
        ray = formulation.candidate(scaling.primal(path.x), scaling.dual(path.z), is_ray=True)
        if path.theta and path.problem.b @ path.z < 0 and run.judge.infeasible(ray):
            return True
    return False


def _follow(path: Path, formulation: Formulation, scaling: Scaling, run: Run, growth: float) -> bool:
    decrement, failures = path.centre(run), 0
    while path.mu > LEAST_MU and failures < 2:
        x, value, gap = scaling.primal(path.x), path.value(), path.mu * path.cones.degree
        is_near = gap <= NEAR * run.settings.tol * max(abs(value), SMALL_VALUE)
        is_proved = is_near and run.offer(formulation.candidate(x, scaling.dual(path.z)))
        run.record(formulation.point(x), value / scaling.worth, decrement**0.5, 1.0, gap / scaling.worth)
        has_run_off = PULL * (path.x @ path.x) > 1 + path.cones.degree
        if is_proved or (has_run_off and run.judge.unbounded(formulation.direction(x))):
            return True
        failures = 0 if decrement < 1 else failures + 1
        decrement = path.advance(run, growth)
    return False
