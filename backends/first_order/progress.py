"""Recording iterations, and choosing when to pay for the certificate."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from karush.backends.first_order.doubt import Doubt
from karush.backends.newton.damped import runs_off
from karush.backends.program import Candidate, Program
from karush.backends.run import Run, Stopped
from karush.backends.smooth import Smooth
from karush.function import Array

FIRST_CHECK = 32  # iterations, doubling from here, at which the certificate is asked whatever the estimate says
DIVERGED = 1e4  # a value that has risen by this many times its own size will not come back
OVERHEAD = 1e-4  # seconds of Python in an iteration
PRODUCT = 2e-9  # seconds for each multiplication in a gradient


def seconds(program: Program, iterations: float) -> float:
    work = sum(term.argument.matrix.work for term in program.terms) + sum(q.form.work for q in program.quadratics)
    return iterations * (OVERHEAD + PRODUCT * work)


def why_not_smooth(program: Program) -> str | None:
    return None if all(term.function.smooth for term in program.terms) else "the objective is not smooth"


def why_not_free(program: Program, takes_bounds: bool = False) -> str | None:
    if labels := [constraint.label for constraint in program.constraints if constraint.epigraph is None]:
        return f"it takes no constraint, and {labels[0] or 'the domain of a function'} is one"
    if program.constraints:
        return "a function that is not smooth has another nested in it"
    return "the variables have bounds" if program.is_bounded and not takes_bounds else None


class Progress:
    """Keeps the lowest point, and learns from each refusal how the method's estimate compares with the certificate."""

    def __init__(
        self, program: Program, run: Run, x: Array, value: float, has_kinks: bool = False, checks: bool = True
    ) -> None:
        self.program = program
        self.run, self.origin, self.first, self.best, self.least = run, x, value, x, value
        self.threshold, self.next_check = run.settings.tol, FIRST_CHECK if checks else np.inf
        self.has_ended = False
        self.doubt = Doubt(program, value, has_kinks)
        run.latest, run.doubt = x, self.doubt

    def relative(self, decrease: float, value: float) -> float:
        """A gradient's relative size, from the decrease that a unit step along it promises."""
        return float(np.sqrt(abs(decrease) / (abs(value) + 1e-2 * abs(self.first - value) or 1.0)))

    def has_diverged(self, value: float) -> bool:
        return not value - self.first <= DIVERGED * (abs(self.first) + abs(self.least)) and value != self.first

    def step(
        self,
        x: Array,
        value: float,
        residual: float,
        length: float,
        estimate: float,
        candidate: Callable[[], Candidate] | None = None,
        gap: float | None = None,
    ) -> bool:
        """Record an iteration. True once the certificate has a proof, of an optimum or that there is none."""
        run, offered = self.run, candidate or (lambda: Candidate(x))
        if value <= self.least:
            self.best, self.least = x, value
        is_due = len(run.history) >= self.next_check
        if is_due or estimate <= self.threshold:
            self.next_check *= 2 if is_due else 1
            error = run.error_of(offered())
            self.threshold = min(run.settings.tol, estimate * max(1e-2, min(0.7, run.settings.tol / (error or 1.0))))
            self.has_ended = error <= run.settings.tol or (is_due and (self.is_unbounded(x) or self._runs_off(x)))
        try:
            run.record(x, float(value), float(residual), float(length), gap)
        except Stopped:
            if candidate and not self.has_ended:
                run.error_of(candidate())
            raise
        finally:
            run.latest = self.best
        return self.has_ended

    def _runs_off(self, x: Array) -> bool:
        """Whether all multiples of x are better still, as for a logistic loss on classes that x separates."""
        program = self.program
        return not (why_not_smooth(program) or why_not_free(program)) and runs_off(Smooth(program).at(0 * x).along(x))

    def is_unbounded(self, x: Array) -> bool:
        direction, self.origin = x - self.origin, x
        return bool(direction.any()) and self.run.judge.unbounded(direction)
