"""One run of the method on a cone program, which shows the certificate each iterate that might satisfy it."""

from __future__ import annotations

import numpy as np

from karush.backends.conic.embedding import Embedding, Linearisation, largest
from karush.backends.conic.formulation import Formulation
from karush.backends.conic.method import iterates
from karush.backends.conic.scaling import Scaling
from karush.backends.run import Run
from karush.function import Array

MOST_ITERATIONS = 200
PATIENCE, PROGRESS = 12, 0.7  # it gives up after this many iterations in which mu does not fall to this share
LEAST_MU = 1e-36  # as a share of the first
# The certificate is asked once gap and residuals are within these multiples of the tolerance, or the gap is far inside.
NEAR_GAP, NEAR_RESIDUAL, FAR_INSIDE = 2.0, 10.0, 1e-2
SLOW, NEAR_WHEN_SLOW = 0.3, 100.0  # and sooner if the last step left more than this share of the gap
SMALL_VALUE = 1e-3  # of the scaled objective: the gap is measured against no less
RAY_RESIDUAL = 1e-6  # and it is shown a ray once that is this good
SURPRISE = 1e4  # a variable this many times off its expected size calls for a new scaling


class Attempt:
    best: Linearisation
    last: Linearisation

    def __init__(self, formulation: Formulation, scaling: Scaling, run: Run) -> None:
        self.formulation, self.scaling, self.run = formulation, scaling, run
        self.least_error = np.inf

    def settles(self) -> bool:
        """Whether the certificate accepted a point or a ray."""
        run, scaling, mus, gap_before = self.run, self.scaling, [], np.inf
        for iteration, (here, length) in enumerate(iterates(Embedding(scaling.problem), run.check_clock)):
            self.last, tau, value = here, here.point.tau, here.value()
            gap = here.gap / tau / tau / max(abs(value), SMALL_VALUE)
            residual = max(here.primal_residual / here.primal_size, here.dual_residual / here.dual_size)
            if not iteration or max(gap, residual) < self.least_error:
                self.best, self.least_error = here, max(gap, residual)
            is_settled = (self._is_near(gap, residual, gap_before) and self._offer(here)) or self._offer_rays(here)
            if iteration:
                x = self.formulation.point(scaling.primal(here.x / tau))
                run.record(x, float(value / scaling.worth), float(residual), float(length), float(gap))
            if is_settled:
                return True
            mus.append(here.mu)
            gap_before = gap
            is_stuck = iteration > PATIENCE and not here.mu < PROGRESS * mus[-PATIENCE]
            if is_stuck or here.mu < LEAST_MU * mus[0] or iteration >= (run.settings.max_iter or MOST_ITERATIONS):
                break
        return self._offer(self.best)

    def sizes(self) -> Array | None:
        """What the variables' sizes turned out to be, or None if they are about what the scaling took them for."""
        x, blocks = np.abs(self.last.x) / self.last.point.tau, self.formulation.reduction.blocks
        means = (np.bincount(blocks, x) / np.maximum(np.bincount(blocks), 1))[blocks]
        sizes = np.where(means > 0, x + means, 1.0)
        is_surprise = np.isfinite(sizes).all() and (np.abs(np.log(sizes)) > np.log(SURPRISE)).any()
        return self.scaling.primal(sizes) if is_surprise else None

    def looks_infeasible(self) -> bool:
        last = self.last
        return bool(last.point.kappa > last.point.tau and last.embedding.problem.b @ last.z < 0)

    def _is_near(self, gap: float, residual: float, gap_before: float) -> bool:
        tol = self.run.settings.tol
        if gap > SLOW * gap_before:
            return gap <= NEAR_WHEN_SLOW * tol
        return gap <= (NEAR_GAP if residual <= NEAR_RESIDUAL * tol else FAR_INSIDE) * tol

    def _offer(self, here: Linearisation) -> bool:
        x, z = self.scaling.primal(here.x / here.point.tau), self.scaling.dual(here.z / here.point.tau)
        return self.run.offer(self.formulation.candidate(x, z))

    def _offer_rays(self, here: Linearisation) -> bool:
        return here.point.kappa > here.point.tau and (self._offer_infeasible(here) or self._offer_unbounded(here))

    def _offer_infeasible(self, here: Linearisation) -> bool:
        embedding = here.embedding
        if embedding.problem.b @ here.z >= 0 or largest(here.product[embedding.x]) > RAY_RESIDUAL * largest(here.z):
            return False
        ray = self.formulation.candidate(self.scaling.primal(here.x), self.scaling.dual(here.z), is_ray=True)
        return self.run.judge.infeasible(ray)

    def _offer_unbounded(self, here: Linearisation) -> bool:
        embedding = here.embedding
        drift = largest(here.product[embedding.z] + here.point.s)
        if embedding.problem.q @ here.x >= 0 or drift > RAY_RESIDUAL * largest(here.x):
            return False
        return self.run.judge.unbounded(self.formulation.direction(self.scaling.primal(here.x)))
