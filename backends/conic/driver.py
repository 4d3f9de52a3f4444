"""The back end's three functions, and what is tried when a first attempt ends without a proof."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from karush.backends.conic.attempt import Attempt
from karush.backends.conic.formulation import Formulation, NoConeForm
from karush.backends.conic.presolve import far_limits_from
from karush.backends.conic.problem import Entries
from karush.backends.conic.scaling import Scaling
from karush.backends.conic.sequential import solve_by_models
from karush.backends.program import Candidate, Program
from karush.backends.run import Run, Settings
from karush.backends.threads import one_blas_thread
from karush.function import Array

Method = Callable[[Formulation, Run], bool]  # True once the certificate has a proof

OPTIONS: dict[str, Any] = {}
MOST_RESCALINGS = 2
WORTH_THREADS = 2.0  # estimated seconds


def refusal(program: Program) -> str | None:
    return None


def cost(program: Program, tol: float) -> float:
    maps = program.affines
    entries = sum(affine.matrix.entries for affine in maps) + sum(q.form.entries for q in program.quadratics)
    size = program.size + sum(affine.rows for affine in maps)
    return 2.5e-3 + 2e-6 * size + 1e-6 * entries + 2e-9 * entries**2 / max(size, 1)


def solve(program: Program, run: Run) -> str | None:
    with one_blas_thread() if cost(program, run.settings.tol) < WORTH_THREADS else nullcontext():
        return solve_cone_form(program, run, _settles)


def solve_cone_form(program: Program, run: Run, settles: Method) -> str | None:
    """Runs a method on the cone form; or, if a smooth function has none, on a sequence of quadratic models."""
    with np.errstate(all="ignore"):
        # A limit such as 1e20 would swamp the rest of the data. It comes back if the certificate misses it.
        for farthest in sorted({far_limits_from(program), np.inf}):
            try:
                formulation = Formulation(program, farthest)
            except NoConeForm:
                return solve_by_models(program, run, lambda model, tol: _minimise(model, tol, run, settles))
            if settles(formulation, run):
                return None
    return "it made no more progress"


def _settles(formulation: Formulation, run: Run) -> bool:
    """After a failure, a ray is sought without the objective, and an optimum in other units."""
    program, attempt = formulation.program, Attempt(formulation, Scaling(formulation.problem), run)
    if attempt.settles():
        return True
    if attempt.looks_infeasible():
        problem = formulation.problem
        bare = replace(problem, P=Entries.joined([]), q=np.zeros(len(problem.q)))
        if Attempt(formulation, Scaling(bare), run).settles():
            return True
    if formulation.cones.dials.has_symmetries:
        fine = Formulation(program, formulation.farthest, is_fine=True)
        if Attempt(fine, Scaling(fine.problem), run).settles():
            return True
    for _ in range(MOST_RESCALINGS):
        if (sizes := attempt.sizes()) is None:
            break
        formulation = Formulation(program, formulation.farthest, sizes)
        attempt = Attempt(formulation, Scaling(formulation.problem, keep_units=True), run)
        if attempt.settles():
            return True
    return False


class _Trusting:
    """A judge for inner problems, whose answers the certificate will see later: it takes the first point offered."""

    candidate: Candidate | None = None

    def optimal(self, candidate: Candidate) -> float:
        self.candidate = candidate
        return 0.0

    def infeasible(self, ray: Candidate) -> bool:
        return True

    def unbounded(self, direction: Array) -> bool:
        return True


def _minimise(program: Program, tol: float, outer: Run, settles: Method) -> Candidate | None:
    judge = _Trusting()
    settles(Formulation(program), Run(Settings(tol, deadline=outer.settings.deadline), judge))
    return judge.candidate
