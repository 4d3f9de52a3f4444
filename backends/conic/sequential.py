"""Sequential quadratic programming, for smooth functions that have no cone form.

Each is replaced by its tangent, and its curvature goes into the objective; all other cones stay. A model has its own
centre, which follows the solutions only as far as the model stays true. So no point need be feasible before the end.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse

from karush.backends.conic.builder import Builder
from karush.backends.operators import Matrix
from karush.backends.program import Affine, Candidate, Program, Quadratic, Term
from karush.backends.run import Run
from karush.function import Array, Cones, Function

MOST_MODELS = 100
MOST_HALVINGS = 40
FIRST_DAMPING = 1e-2  # curvature that is added, as a share of the first model's average
FASTEST_FALL = 10.0  # of the damping, and of the weight on a constraint's curvature, from one model to the next
OVERSHOOT = 1.5  # a step counts as true up to this multiple of the model's curvature; at 2 it would gain nothing
ROUNDING = 1e-13
INNER_SHARE = 1e-2  # of the tolerance, to which each model is solved

Minimiser = Callable[[Program, float], Candidate | None]


class Model(Function):
    """As a Function it is the term's tangent at the centre, within the domain's limits."""

    def __init__(self, term: Term) -> None:
        self.term, self.weight = term, term.weight
        self._expand(term.function.interior(term.groups, term.width))
        self.damping = FIRST_DAMPING * (np.trace(self.blocks, axis1=1, axis2=2).mean() or 1.0)

    def weigh_against(self, linear: Array) -> None:
        """For a term in a constraint: a first guess at the multiplier, from the sizes of the two gradients."""
        own = np.abs(self.term.argument.matrix.T @ (self.weight[:, None] * self.slope).ravel()).max()
        if own > 0 and linear.any():
            self.weight = self.weight * (np.abs(linear).max() / own)

    def _expand(self, centre: Array) -> None:
        function, self.centre = self.term.function, centre
        self.level, self.slope, hessian = function.value(centre), function.gradient(centre), function.hessian(centre)
        columns = [hessian.apply(np.broadcast_to(unit, centre.shape)) for unit in np.eye(centre.shape[1])]
        self.blocks = np.nan_to_num(np.stack(columns, axis=1), posinf=0.0, neginf=0.0)

    def cone_form(self, cones: Cones, z: Any) -> Any:
        for sign in (-1.0, 1.0) if self.term.width == 1 else ():
            limit = self.term.function.clip(np.full(self.centre.shape, sign * np.inf))
            cones.nonnegative(sign * (limit[np.isfinite(limit)] - z[np.isfinite(limit)]))
        return self.level + ((z - self.centre) * self.slope).sum(1)

    def _damped(self) -> Array:
        return self.blocks + self.damping * np.eye(self.term.width)

    def curvature(self) -> Quadratic:
        argument, groups = self.term.argument, np.arange(self.term.groups + 1)
        form = scipy.sparse.bsr_array((self.weight[:, None, None] * self._damped(), groups[:-1], groups)).tocsr()
        return Quadratic(Matrix(form), Affine(argument.matrix, argument.offset - self.centre.ravel()))

    def follow(self, x: Array, multiplier: Array | float) -> None:
        """Moves the centre towards x's argument. `multiplier` is that of each group's row, or 1 in the objective."""
        move, is_whole = self.term.at(x) - self.centre, True
        for _ in range(MOST_HALVINGS):
            bend = np.einsum("gv,gvw,gw->g", move, self._damped(), move) / 2
            limit = self.level + (self.slope * move).sum(axis=1) + OVERSHOOT * bend + ROUNDING * np.abs(self.level)
            is_true = self.term.function.value(self.centre + move) <= limit
            if is_true.all():
                break
            move, is_whole = np.where(is_true[:, None], move, move / 2), False
        self._expand(self.centre + np.where(is_true[:, None], move, 0.0))
        self.damping /= FASTEST_FALL if is_whole else 1.0
        self.weight = np.maximum(self.term.weight * multiplier, self.weight / FASTEST_FALL)


def _has_cone_form(term: Term) -> bool:
    cones = Builder([])
    argument = cones.variable(term.groups, term.width)
    return term.function.piecewise is not None or term.function.cone_form(cones, argument) is not None


def solve_by_models(program: Program, run: Run, minimise: Minimiser) -> str | None:
    """`minimise` solves a Program that has a cone form, to a tolerance."""
    models = {term: Model(term) for term in program.all_terms if not _has_cone_form(term)}
    homes = {term: constraint for constraint in program.constraints for term in constraint.terms}
    for term in models.keys() & homes.keys():
        models[term].weigh_against(program.linear)
    for _ in run.iterations(MOST_MODELS):
        candidate = _minimise_with(models, program, minimise, INNER_SHARE * run.settings.tol)
        if candidate is None or not np.isfinite(candidate.x).all():
            return "a quadratic model of it has no solution"
        error = run.judge.optimal(candidate)
        run.record(candidate.x, program.objective(candidate.x), error, 1.0)
        if error <= run.settings.tol:
            return None
        for term, model in models.items():
            rows = candidate.multipliers[homes[term]] if term in homes else np.ones(1)
            model.follow(candidate.x, np.repeat(rows, term.groups // len(rows)))
    return "its quadratic models did not settle"


def _minimise_with(models: dict[Term, Model], program: Program, minimise: Minimiser, tol: float) -> Candidate | None:
    stand_ins = {term: replace(term, function=models.get(term, term.function)) for term in program.all_terms}
    curvatures = {term: model.curvature() for term, model in models.items()}
    constraints = {c: replace(c, terms=tuple(stand_ins[term] for term in c.terms)) for c in program.constraints}
    modelled = replace(
        program,
        quadratics=(*program.quadratics, *curvatures.values()),
        terms=tuple(stand_ins[term] for term in program.terms),
        constraints=tuple(constraints.values()),
    )
    if (found := minimise(modelled, tol)) is None:
        return None
    slopes = {term: found.slopes[stand_in] for term, stand_in in stand_ins.items()}
    for term, curvature in curvatures.items():
        slopes[term] = slopes[term] + (curvature.form @ curvature.argument(found.x)).reshape(term.groups, -1)
    return Candidate(found.x, {c: found.multipliers[copy] for c, copy in constraints.items()}, slopes)
