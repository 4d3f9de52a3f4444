"""SMO in stages. Each starts from the exact gradient of all variables, and sets more of them aside as it goes.

Stages on a large kernel work in single precision while that makes progress. Every check is in double precision.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from karush.backends.boxed import face
from karush.backends.boxed.pieces import pieces_of
from karush.backends.boxed.progress import AIM, Patience, penalty, relative_error
from karush.backends.boxed.split import CENTRE, HIGH, LINEAR, LOW, LOWER, RIDGE, UPPER, split_of
from karush.backends.operators import Kernel
from karush.backends.program import Candidate, Program
from karush.backends.run import KEEP_POINTS_UP_TO, Run
from karush.backends.smo.pairs import without_units
from karush.backends.smo.rows import suits_single_precision
from karush.backends.smo.working import Active, Survey
from karush.errors import BackendError
from karush.function import Array, filled

STAGES = 60
# A routed run gives up after this many stages that do not halve its error, unless only it can take the kernel.
ROUTED_STAGES = 4
LARGEST_FORMED = 4000
# A stage ends after this many passes through its variables, or this many working sets that gain nothing.
PASSES = 40
IDLE_STEPS = 3
SINGLE_FROM = 1000
# A stage in single precision aims to multiply the error by no less than the first, and must do so by the second.
SINGLE_REACH, SINGLE_PROGRESS = 5e-7, 0.1
# However near the goal, a working set is asked to cut its worst violation to this share.
NEAREST_AIM = 0.3
# Variables are set aside when those that are left would be at most this share.
SHRINK_TO = 0.7
ROUNDING = 1e-15


def _in_units(table: Array, unit: Array) -> Array:
    """The separable part in the variables unit x."""
    result = table.copy()
    for low, high, scale in ((LOWER, UPPER, np.multiply), (LOW, HIGH, np.divide)):
        ends = scale(table[low], unit), scale(table[high], unit)
        result[low], result[high] = np.minimum(*ends), np.maximum(*ends)
    result[CENTRE] *= unit
    result[RIDGE] /= unit**2
    result[LINEAR] /= unit
    return result


class Decomposition:
    """It works in t = unit x, in which the equality is sum(t) = total over the tied variables."""

    def __init__(self, program: Program, run: Run) -> None:
        self.run, self.split = run, split_of(program)
        self.options = _checked(run.settings.options)
        self.equality = next((row for row in program.constraints if row.rows), None)
        normal, self.total = np.zeros(program.size), 0.0
        if self.equality is not None:
            normal, self.total = self.equality.affine.matrix.T @ np.ones(1), -float(self.equality.affine.offset[0])
        pieces = [piece for quadratic in self.split.quadratics for piece in pieces_of(quadratic)]
        self.is_tied = normal != 0
        self.unit = np.where(self.is_tied, normal, np.copysign(1.0, pieces[0].scale) if pieces else 1.0)
        self.pieces = [replace(piece, scale=piece.scale / self.unit) for piece in pieces]
        self.kernels = [piece.source for piece in pieces if isinstance(piece.source, Kernel)]
        self.table = _in_units(self.split.table, self.unit)
        # The cache, which all stages share. Its pages cost nothing until they are written.
        wanted = min(self.options["cache_mb"] * 2**17, 3 * max(1, len(pieces)) * (program.size + 1) ** 2)
        self.memory = np.empty(max(int(wanted), min(2 * self.options["working_set"] + 1, program.size + 1) ** 2))
        start = self.table[CENTRE] if run.start is None else run.start.x * self.unit
        self.t = np.minimum(np.maximum(start, self.table[LOWER]), self.table[UPPER])

    def balance(self) -> float:
        """Meet the equality by moving few variables, free ones first. Returns the amount that there is no room for."""
        t, tied = self.t, self.is_tied.nonzero()[0]
        short = self.total - t[tied].sum()
        rounding = ROUNDING * len(t) ** 0.5 * (abs(self.total) + np.abs(t[tied]).sum())
        if abs(short) <= rounding:
            return 0.0
        tied = tied[np.argsort(~face.is_free(self.table, t)[tied], kind="stable")]
        limit = self.table[UPPER if short > 0 else LOWER, tied]
        room = np.abs(limit - t[tied])
        left = np.maximum(abs(short) - np.concatenate([[0.0], np.cumsum(room)]), 0.0)
        t[tied] = np.where(left[:-1] >= room, limit, t[tied] + np.sign(short) * left[:-1])
        return 0.0 if left[-1] <= rounding else float(np.sign(short) * left[-1])

    def point(self) -> Array:
        return without_units(self.t, self.unit, self.split.table)

    def survey(self, tol: float) -> Survey:
        """Work out the gradient afresh, by the very products that the certificate will ask for."""
        x, table = self.point(), self.split.table
        force, self.value = np.zeros(len(x)), self.split.constant + penalty(table, self.split.group, x)
        for quadratic in self.split.quadratics:
            z = quadratic.argument(x)
            product = quadratic.form @ z
            force += quadratic.argument.matrix.T @ product
            self.value += float(z @ product) / 2
        self.gradient = (force + table[LINEAR] + table[RIDGE] * x) / self.unit
        self.spread = filled(len(x), np.abs(self.gradient).sum() / len(x))
        return Survey(self.table, self.is_tied, self.t, self.gradient, self.spread, tol)

    def candidate(self, survey: Survey) -> Candidate:
        x = self.point()
        multipliers = {} if self.equality is None else {self.equality: np.array([survey.multiplier])}
        return Candidate(x, multipliers, self.split.slopes(x, survey.balanced * self.unit))

    def _active(self, variables: Array, gradient: Array, dtype: Any) -> Active:
        size, memory = self.options["working_set"], self.memory.view(dtype)
        return Active(self.pieces, variables, self.table, self.is_tied, self.t[variables], gradient, size, memory)

    def stage(self, survey: Survey, tol: float, dtype: Any) -> None:
        size, active, idle = self.options["working_set"], None, 0
        variables, gradient, violations = np.arange(len(self.t)), self.gradient, [survey.violation]
        for _ in range(PASSES * (1 + 2 * len(variables) // size)):
            is_kept = survey.urgency > -max(violations[-3:])
            shrinks = self.options["shrinking"] and len(variables) > 2 * size and is_kept.mean() <= SHRINK_TO
            if shrinks and is_kept.any():
                variables, gradient, active = variables[is_kept], gradient[is_kept], None
            if active is None:
                active = self._active(variables, gradient, dtype)
                survey = Survey(active.table, active.is_tied, active.x, gradient, self.spread[variables], tol)
            error = relative_error(survey.stationarity, survey.gap, self.value)
            gain = active.step(survey, min(NEAREST_AIM, tol / error / 2 if error else 0.0))
            self.t[variables], self.value = active.x, self.value - gain
            survey = Survey(active.table, active.is_tied, active.x, gradient, self.spread[variables], tol)
            error = relative_error(survey.stationarity, survey.gap, self.value)
            kept = self.point() if len(self.t) <= KEEP_POINTS_UP_TO else None
            self.run.record(kept, self.value, error, 1.0, survey.gap)
            has_gained = gain > ROUNDING * abs(self.value) or survey.violation < min(violations[-IDLE_STEPS:])
            idle = 0 if has_gained else idle + 1
            violations.append(survey.violation)
            if error <= tol or idle >= IDLE_STEPS or not survey.violation > 0:
                return

    def solve(self) -> str | None:
        run, tol = self.run, self.run.settings.tol
        if short := self.balance():
            assert self.equality is not None
            run.judge.infeasible(Candidate(self.point(), {self.equality: np.array([-np.sign(short)])}))
            return "no point within the bounds meets the equality"
        is_large = any(kernel.shape[0] > LARGEST_FORMED for kernel in self.kernels)
        patience = Patience(run, self.split.table, STAGES if is_large else ROUTED_STAGES)
        is_single = bool(self.kernels) and len(self.t) >= SINGLE_FROM and all(map(suits_single_precision, self.kernels))
        reason, previous = f"it did not converge in {STAGES} stages", np.inf
        for remaining in range(STAGES, -1, -1):
            survey = self.survey(tol)
            error = relative_error(survey.stationarity, survey.gap, self.value)
            if error <= tol:
                if run.offer(self.candidate(survey)):
                    return None
                tol = AIM * min(tol, error or tol)
            complaint = patience.complaint(self.point(), self.value, error)
            if complaint or not remaining:
                reason = complaint or reason
                break
            is_single, previous = is_single and error <= SINGLE_PROGRESS * previous, error
            if is_single:
                self.stage(survey, max(tol / 2, SINGLE_REACH * min(error, 1.0)), np.float32)
            else:
                self.stage(survey, tol / 2, np.float64)
            self.balance()
        return None if run.offer(self.candidate(survey)) else reason


def _checked(given: Any) -> dict[str, Any]:
    from karush.backends.smo import OPTIONS

    options = OPTIONS | dict(given)
    if not isinstance(options["working_set"], int | np.integer) or not 2 <= options["working_set"] <= face.LARGEST_FACE:
        raise BackendError(f"the option working_set must be a whole number from 2 to {face.LARGEST_FACE}")
    if not isinstance(options["cache_mb"], int | float | np.number) or not options["cache_mb"] >= 0:
        raise BackendError("the option cache_mb must be a number of megabytes, at least 0")
    return options


def decompose(program: Program, run: Run) -> str | None:
    with np.errstate(all="ignore"):
        decomposition = Decomposition(program, run)
        try:
            return decomposition.solve()
        finally:
            run.latest = decomposition.point()
