"""Stochastic (sub)gradient steps on mini-batches of the rows of a sum.

A smooth loss has its variance reduced by default (SVRG: Johnson and Zhang, 2013): each epoch corrects its batches by
their gradients at an anchor, where the whole gradient is known.
"""

from __future__ import annotations

import numpy as np

from karush.backends.first_order.batches import LEAST_SAMPLE, row_terms
from karush.backends.first_order.choices import Choices
from karush.backends.first_order.domain import NO_START
from karush.backends.first_order.progress import Progress, seconds
from karush.backends.first_order.simple import Simple
from karush.backends.first_order.stages import SCHEDULES, SUBGRADIENT_TOL, Stages, Stepper, split
from karush.backends.program import Candidate, Program
from karush.backends.run import Run
from karush.backends.smooth import Point, Smooth
from karush.errors import BackendError
from karush.function import Array

DEFAULT_TOL = 1e-3
OPTIONS = {
    "batch": None,
    "step": "auto",
    "schedule": "adaptive",
    "average": True,
    "variance_reduction": None,
    "precondition": None,
}
EXPECTED_PASSES = 20
EPOCHS = 1000
BATCHES_PER_PASS = 8  # at least, by default
LEAST_BATCH, BATCH_ROWS_PER_VARIABLE, LARGEST_BATCH = 256, 20, 2048
EPOCH_ROWS_PER_VARIABLE, LEAST_EPOCH = 2000, 32  # rows, and steps
STEP_SHARE = 0.5  # of the step that suits one batch, as another may be stiffer
WARM_UP_STEPS = 8
VALUE_MARGIN = 10  # the decrease that the metric predicts may be this far short of the true one


def default_tol(program: Program) -> float:
    return DEFAULT_TOL if Simple(program).leaves_smooth else SUBGRADIENT_TOL


def refusal(program: Program) -> str | None:
    simple = Simple(program)
    return simple.refusal or (None if row_terms(simple.others) else "the objective is not a sum over rows of data")


def cost(program: Program, tol: float) -> float:
    return seconds(program, EXPECTED_PASSES)


def solve(program: Program, run: Run) -> str | None:
    simple, choices = split(program), Choices(run.settings.options)
    usual = min(max(LEAST_BATCH, BATCH_ROWS_PER_VARIABLE * program.size), LARGEST_BATCH)
    batch = choices.count("batch", min(usual, -(-row_terms(simple.others)[0].groups // BATCHES_PER_PASS)))
    if not choices.switch("variance_reduction", simple.leaves_smooth):
        return Stages(program, simple, run, batch).solve(("auto",))
    if not simple.leaves_smooth:
        raise BackendError("Variance reduction needs a smooth loss.", hint="Leave out that option.")
    return Anchored(program, simple, run, batch).solve()


class Anchored(Stepper):
    def solve(self) -> str | None:
        rule, start = self.choices.step(("auto",)), self.first_point()
        self.averages, batches = self.choices.switch("average", True), self.batches
        if start is None:
            return NO_START
        self.steps = max(LEAST_EPOCH, min(batches.rows, EPOCH_ROWS_PER_VARIABLE * len(start.x)) // batches.size)
        anchor = batches.whole.at(self._warmed_up(start) if isinstance(rule, str) else start.x)
        value, share = anchor.value + self.penalty(anchor.x), STEP_SHARE
        progress = Progress(self.program, self.run, anchor.x, value)
        for epoch in self.run.iterations(EPOCHS):
            suited = self.rescale(anchor.x)[0]
            length = (share * suited if isinstance(rule, str) else rule) * SCHEDULES[self.schedule](epoch)
            found = batches.whole.at(self._epoch(anchor.x, length, self.steps, anchor))
            reached = found.value + self.penalty(found.x)
            if not isinstance(rule, str) and progress.has_diverged(reached):
                return f"the step size {length:.3g} diverges (the data suggest {STEP_SHARE * suited:.3g})"
            if reached <= value + abs(value) * np.finfo(float).eps * batches.rows**0.5 or not isinstance(rule, str):
                anchor, value, share = found, reached, min(STEP_SHARE, 1.25 * share)
            else:
                share /= 4
            if self._record(progress, anchor, value, length, min(suited, length)):
                return None
        return f"it did not converge in {len(self.run.history)} epochs"

    def _warmed_up(self, start: Point) -> Array:
        """Far from the optimum a batch says as much as the whole sum, so plain steps come first while they pay."""
        x, least, steps = start.x, start.value + self.penalty(start.x), WARM_UP_STEPS
        has_domain = any(term.function.has_domain for term in self.simple.others)
        while start.smooth is not self.batches.whole and not has_domain and steps <= self.steps:
            found = self._epoch(x, STEP_SHARE * self.rescale(x)[0], steps, None)
            value = start.smooth.at(found).value + self.penalty(found)
            if not value < least + abs(least) * len(x) / LEAST_SAMPLE:
                break
            x, least, steps = found, value, 2 * steps
        return x

    def _epoch(self, x: Array, length: float, steps: int, anchor: Point | None) -> Array:
        """The mean of the iterates after the first quarter, or the last of them."""
        batches, total, count = self.batches, np.zeros(len(x)), 0
        if anchor is not None:
            exact = Smooth(self.program, batches.kept).at(anchor.x).gradient
            mean = anchor.gradient - exact
        for position, groups in enumerate(batches.draws(steps)):
            point = batches.of(groups).at(x)
            if anchor is not None:
                for k, term in enumerate(batches.sampled):
                    at_anchor = anchor.slopes[k].reshape(term.groups, -1)[groups].ravel()
                    point.slopes[k] -= at_anchor * (batches.rows / len(groups))
            x = self.step(x, point.gradient + (0.0 if anchor is None else mean), length).x
            if 4 * position >= steps:
                total, count = total + x, count + 1
        return total / count if self.averages and count else x

    def _record(self, progress: Progress, anchor: Point, value: float, length: float, trial: float) -> bool:
        """The certificate is asked once a sample says that it will agree, as a refusal costs many passes."""
        candidate = self.step(anchor.x, anchor.gradient, trial)
        move = (anchor.x - candidate.x) / trial
        mapped = anchor.gradient if self.simple.is_empty else self.metric.diagonal * move
        sample = self.batches.sample(LEAST_SAMPLE).at(anchor.x)
        sizes = np.abs(self.program.linear)
        for affine, slope in zip(sample.smooth.affines, sample.slopes):
            sizes = sizes + affine.matrix.T.magnitude(np.abs(slope))
        decrease = max(abs(float(mapped @ anchor.x)), VALUE_MARGIN * float(mapped @ move))
        relative = np.abs(mapped) / np.where(sizes > 0, sizes, np.inf)
        estimate = max(progress.relative(decrease, value) ** 2, float(relative.max()))
        offered = Candidate(anchor.x) if self.simple.is_empty else candidate
        progress.doubt.known = (offered, value, anchor.gradient) if self.simple.is_empty else None
        return progress.step(anchor.x, value, float(np.linalg.norm(mapped)), length, estimate, lambda: offered)
