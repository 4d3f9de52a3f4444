"""Runs the method on a Program, and shows the certificate each iterate that might satisfy it."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from karush.backends.conic.embedding import Embedding, Linearisation, largest
from karush.backends.conic.formulation import Formulation, NoConeForm
from karush.backends.conic.method import iterates
from karush.backends.conic.scaling import Scaling
from karush.backends.program import Program
from karush.backends.run import Run

OPTIONS: dict[str, Any] = {}
MOST_ITERATIONS = 200
PATIENCE = 12  # iterations without progress
NEAR = 3.0  # the certificate is asked once the gap is within this factor of the tolerance
SMALL_VALUE = 1e-3  # of the scaled objective
RAY_RESIDUAL = 1e-6
DEBUG = os.environ.get("DEBUG")


def refusal(program: Program) -> str | None:
    return None


def cost(program: Program, tol: float) -> float:
    terms = [*program.terms, *(term for constraint in program.constraints for term in constraint.terms)]
    maps = [part.argument for part in (*terms, *program.quadratics)] + [c.affine for c in program.constraints]
    entries = sum(affine.matrix.entries for affine in maps) + sum(q.form.entries for q in program.quadratics)
    size = program.size + sum(affine.rows for affine in maps)
    return 6e-3 + 1e-5 * size + 2e-6 * entries + 2e-9 * entries**2 / max(size, 1)


def solve(program: Program, run: Run) -> str | None:
    with np.errstate(all="ignore"):
        try:
            formulation = Formulation(program)
        except NoConeForm:
            return "a function has no cone form"
        return Attempt(formulation, run).follow()


class Attempt:
    def __init__(self, formulation: Formulation, run: Run) -> None:
        self.formulation, self.run, self.scaling = formulation, run, Scaling(formulation.problem)

    def follow(self) -> str | None:
        run, scaling = self.run, self.scaling
        least_mu, idle = np.inf, 0
        for _, (here, length) in zip(run.iterations(MOST_ITERATIONS), iterates(Embedding(scaling.problem))):
            tau, value = here.point.tau, here.value()
            gap = here.gap / tau**2 / max(abs(value), SMALL_VALUE)
            residual = max(here.primal_residual, here.dual_residual) / tau
            if DEBUG:
                print(
                    f"{_:3} {value / scaling.worth:.9e} gap {gap:.1e} p {here.primal_residual / tau:.1e} d {here.dual_residual / tau:.1e} mu {here.mu:.1e} tau {tau:.1e} k {here.point.kappa:.1e} x {largest(here.x) / tau:.1e} z {largest(here.z) / tau:.1e}",
                    run.judge.last and run.judge.last.certificate[:3],
                )
            is_settled = (gap <= NEAR * run.settings.tol and self.offer(here)) or self.offer_rays(here)
            if is_settled:
                return None
            run.record(
                self.formulation.point(scaling.primal(here.x / tau)), value / scaling.worth, residual, length, gap
            )
            least_mu, idle = (here.mu, 0) if here.mu < 0.7 * least_mu else (least_mu, idle + 1)
            if idle > PATIENCE or here.mu < 1e-40:
                break
        return None if self.offer(here) else "it made no more progress"

    def offer(self, here: Linearisation) -> bool:
        x, z = self.scaling.primal(here.x / here.point.tau), self.scaling.dual(here.z / here.point.tau)
        return self.run.offer(self.formulation.candidate(x, z))

    def offer_rays(self, here: Linearisation) -> bool:
        if here.point.kappa < here.point.tau:
            return False
        embedding, judge = here.embedding, self.run.judge
        x = self.scaling.primal(here.x)
        if embedding.problem.b @ here.z < 0 and largest(here.product[embedding.x]) <= RAY_RESIDUAL * largest(here.z):
            if judge.infeasible(self.formulation.candidate(x, self.scaling.dual(here.z), is_ray=True)):
                return True
        drift = largest(here.product[embedding.z] + here.point.s)
        is_ray = embedding.problem.q @ here.x < 0 and drift <= RAY_RESIDUAL * largest(here.x)
        return bool(is_ray and judge.unbounded(self.formulation.direction(x)))
