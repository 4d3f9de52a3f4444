"""A first point at which the objective is finite."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from karush.backends.program import Candidate, Program
from karush.backends.run import Run, Stopped
from karush.backends.smooth import Point, Smooth
from karush.function import Array

NO_START = "it found no point at which the objective is finite (give one as `start`)"
MARGINS = (1.0, 1e-2, 1e-4, 1e-8)
SEARCH_ITERATIONS = 500
VIOLATION = 1e-9


def first_point(smooth: Smooth, run: Run, project: Callable[[Array], Array]) -> Point | None:
    x = run.start.x if run.start else np.zeros(smooth.program.size)
    point = smooth.at(project(x))
    _stop_if_empty(smooth.program, point.x, run)
    if not any(term.function.has_domain for term in smooth.terms):
        return point if _is_usable(point) else None
    point = smooth.at(project(smooth.inside(point.x)[0].x))
    for margin in MARGINS:
        if _is_usable(point):
            break
        run.check_clock()
        point = smooth.at(project(_pushed_inside(smooth, point.x, margin)))
    return point if _is_usable(point) else None


def _stop_if_empty(program: Program, nearest: Array, run: Run) -> None:
    """What a projection leaves of a constraint's violation is the ray that proves it cannot be met."""
    left = {}
    for constraint in program.constraints:
        side, affine = constraint(nearest), constraint.affine
        size = affine.matrix.magnitude(np.abs(nearest)) + np.abs(affine.offset)
        if ((np.abs(side) if constraint.kind == "equality" else side) > VIOLATION * size).any():
            left[constraint] = side
    if left and run.judge.infeasible(Candidate(nearest, left)):
        raise Stopped("the constraints cannot be met")


def _is_usable(point: Point) -> bool:
    return bool(np.isfinite(point.value) and np.isfinite(point.gradient).all())


def _pushed_inside(smooth: Smooth, x: Array, margin: float) -> Array:
    """Minimise the squared distance of the arguments from their domains, each shrunk by the margin."""
    from scipy.optimize import Bounds, minimize

    terms = [term for term in smooth.terms if term.function.has_domain]

    def distance(x: Array) -> tuple[float, Array]:
        value, gradient = 0.0, np.zeros(len(x))
        for term in terms:
            z = term.at(x) - margin * term.function.interior(term.groups, term.width)
            outside = (z - term.function.clip(z)).ravel() / margin
            value += float(outside @ outside) / 2
            term.argument.matrix.add_transposed(outside / margin, gradient)
        return value, gradient

    bounds = Bounds(smooth.program.lower, smooth.program.upper)
    return minimize(distance, x, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": SEARCH_ITERATIONS}).x
