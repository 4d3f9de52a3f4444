"""The 1-slack cutting-plane method (Joachims, Finley and Yu, 2009) for a quadratic regulariser plus any convex risk.

Each iteration adds one plane below the risk, and minimises the regulariser plus the highest plane. That minimum is a
lower limit on the optimum. A line search keeps the best point (Franc and Sonnenburg, 2009), and entries without a
regulariser, such as an intercept, are tied to that point by a proximal term.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from karush.backends.first_order.choices import Choices
from karush.backends.first_order.descent import line_minimum
from karush.backends.first_order.metric import jacobi, stiff_pieces
from karush.backends.first_order.progress import Progress, seconds, why_not_free
from karush.backends.first_order.slopes import balanced
from karush.backends.operators import Diagonal
from karush.backends.program import Affine, Candidate, Program, Term
from karush.backends.run import Run
from karush.backends.smooth import Point, Smooth, is_square
from karush.function import Array

DEFAULT_TOL = 1e-3
OPTIONS = {"line_search": None, "oracle": None}
ITERATIONS = 5000
EXPECTED_ITERATIONS = 200
CUT_AHEAD = 0.1  # the next plane touches the risk this far from the best point towards the model's minimiser
IDLE_LIMIT = 50  # iterations for which a plane may go unused
SEARCH_ACCURACY = 1e-2
RIDGE = 1e-13
PIVOTS = 200


def _is_separable(argument: Affine) -> bool:
    return len(argument.matrix.parts) == 1 and argument.matrix.parts[0][1].is_selection


def _regularisers(program: Program) -> list[Term]:
    return [term for term in program.terms if is_square(term) and _is_separable(term.argument)]


def refusal(program: Program) -> str | None:
    if not all(isinstance(q.form, Diagonal) and _is_separable(q.argument) for q in program.quadratics):
        return "its regulariser must be a weighted sum of squares of the variables, not a general quadratic form"
    if not (program.quadratics or _regularisers(program)):
        return "the objective has no quadratic regulariser"
    if any(term.function.has_domain for term in program.terms):
        return "the risk is not finite everywhere"
    return why_not_free(program)


def cost(program: Program, tol: float) -> float:
    return seconds(program, EXPECTED_ITERATIONS)


class Planes:
    """The planes height + slope . x, and the weights with which the last model's minimum mixed them."""

    def __init__(self, size: int, is_free: Array, stiffness: Array) -> None:
        self.is_free, self.stiffness = is_free, stiffness
        self.points: list[Array] = []
        self.slopes, self.gram = np.zeros((0, size)), np.zeros((0, 0))
        self.heights, self.weights, self.idle = np.zeros(0), np.zeros(0), np.zeros(0)

    def add(self, point: Point) -> None:
        kept = np.flatnonzero(self.idle < IDLE_LIMIT)
        self.points = [*(self.points[k] for k in kept), point.x]
        self.slopes = np.vstack([self.slopes[kept], point.gradient])
        self.heights = np.append(self.heights[kept], point.value - point.gradient @ point.x)
        self.weights, self.idle = np.append(self.weights[kept], float(not len(kept))), np.append(self.idle[kept], 0)
        gram = np.empty((len(kept) + 1,) * 2)
        gram[:-1, :-1] = self.gram[np.ix_(kept, kept)]
        gram[-1] = gram[:, -1] = self.slopes @ np.where(self.is_free, 0.0, point.gradient / self.stiffness)
        self.gram = gram

    def minimise(self, centre: Array, tie: float) -> Array:
        """The minimiser of the highest plane plus a quadratic about the centre, `tie` times as stiff where free."""
        free, stiffness = self.slopes[:, self.is_free], self.stiffness * np.where(self.is_free, tie, 1.0)
        gram = self.gram + (free / stiffness[self.is_free]) @ free.T
        self.weights = _best_mixture(gram, self.heights + self.slopes @ centre, self.weights)
        self.idle = np.where(self.weights > 0, 0, self.idle + 1)
        return centre - self.weights @ self.slopes / stiffness


def _best_mixture(gram: Array, heights: Array, weights: Array) -> Array:
    """Maximise heights . a - a' gram a / 2 over the simplex, by an active set that starts from these weights."""
    gram = gram + np.diag(RIDGE * gram.diagonal() + np.finfo(float).tiny ** 0.25)
    weights, used = weights.copy(), weights > 0
    for _ in range(PIVOTS):
        face = np.flatnonzero(used)
        units = gram.diagonal()[face] ** -0.5
        border = units / units.max()
        system = np.block([[gram[np.ix_(face, face)] * units * units[:, None], border[:, None]], [border, 0.0]])
        gains = heights - gram @ weights
        change = units * np.linalg.solve(system, np.append(units * (gains[face] - gains @ weights), 0.0))[:-1]
        room = np.where(change < 0, weights[face] / -change, np.inf)
        weights[face] = np.maximum(weights[face] + min(1.0, room.min()) * change, 0.0)
        if room.min() < 1:
            weights[face[room.argmin()]], used[face[room.argmin()]] = 0.0, False
            continue
        gains = heights - gram @ weights
        entering = np.where(used, -np.inf, gains).argmax()
        if used[entering] or gains[entering] <= gains[face].max():
            break
        used[entering] = True
    return weights / weights.sum()


def _mixed(program: Program, risk: Smooth, planes: Planes, x: Array) -> Candidate:
    """The planes' subgradients are worked out again, as keeping them would take a copy of the risk's rows for each."""
    slopes = {term: np.zeros((term.groups, term.width)) for term in program.terms}
    for k in np.flatnonzero(planes.weights):
        for term, slope in zip(risk.terms, risk.at(planes.points[k]).slopes):
            slopes[term] += planes.weights[k] * slope.reshape(term.groups, -1)
    return balanced(program, Candidate(x, {}, slopes))


def solve(program: Program, run: Run) -> str | None:
    searches = Choices(run.settings.options).switch("line_search", run.settings.options["oracle"] is None)
    squares = _regularisers(program)
    regulariser = Smooth(replace(program, linear=np.zeros(program.size), constant=0.0), squares)
    risk = Smooth(replace(program, quadratics=()), [term for term in program.terms if term not in squares])
    whole = Smooth(program, program.terms)
    best, origin = (
        whole.at(run.start.x if run.start else np.zeros(program.size)),
        regulariser.at(np.zeros(program.size)),
    )
    stiffness = origin.hessian_times(np.ones(program.size))
    is_free = stiffness == 0
    if is_free.any():
        natural = jacobi(stiff_pieces(risk.at(best.x)), program.size)
        stiffness = np.where(is_free, natural * min(1.0, np.median((stiffness / natural)[~is_free])), stiffness)
    planes, progress = (
        Planes(program.size, is_free, stiffness),
        Progress(program, run, best.x, best.value, has_kinks=True),
    )
    cut, tie, length = best.x, 1.0, 1.0
    for _ in run.iterations(ITERATIONS):
        planes.add(risk.at(cut))
        target = planes.minimise(np.where(is_free, best.x, -origin.gradient / stiffness), tie)
        force, away = (planes.weights @ planes.slopes)[is_free], (target - best.x)[is_free]
        bound = regulariser.at(target).value + float(planes.weights @ (planes.heights + planes.slopes @ target))
        if searches:
            line = best.along(target - best.x)
            length = line_minimum(line, max(length, SEARCH_ACCURACY), SEARCH_ACCURACY)
            found = line.at(length)
        else:
            found = whole.at(target)
        best = min(best, found, key=lambda point: point.value)
        cut = best.x + CUT_AHEAD * (target - best.x) if searches else target
        if not np.isfinite(bound + found.value):
            return "the risk or its subgradient is not finite"
        # Where the tie accounts for most of the gap, it is what holds the method back.
        gap = max(0.0, best.value - bound)
        tie = max(RIDGE, tie / 2) if -force @ away > gap / 2 else tie
        relative = progress.relative(gap + abs(force @ best.x[is_free]), best.value) ** 2
        candidate = partial(_mixed, program, risk, planes, best.x)
        if progress.step(best.x, best.value, relative, length, relative, candidate, gap):
            return None
    return f"it did not converge in {ITERATIONS} iterations"
