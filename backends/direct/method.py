"""The loop of the direct method: when to ask the certificate, when to screen rows out, and when to give up."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from karush.backends import newton
from karush.backends.condense import condense
from karush.backends.direct.maxima import Maxima
from karush.backends.direct.pairs import edge_of
from karush.backends.direct.screening import Screened, can_screen, screen
from karush.backends.direct.start import first_state
from karush.backends.direct.state import State, is_kink
from karush.backends.direct.stepper import LOOSEST_ACCURACY, Stepper
from karush.backends.newton import damped
from karush.backends.offers import Offers
from karush.backends.program import Candidate, Program, Term
from karush.backends.run import Run

ITERATIONS = 200
SMALL_VALUE = 1e-4  # a value is measured against at least this share of the first gap
PATIENCE = 5  # refused offers in a row that are no better than the last
STALL_WINDOW = 12  # iterations in which the gap or the infeasibility must halve
DIVERGED = 1e10  # growth in the gap
SCREENED_PATIENCE = 2
# A start that is too small for the solution shows in short steps. A larger one costs only a few iterations.
BOLDNESS = (1.0, 1e2, 1e4)
SHORT_STEP = 0.1
NEARLY_FEASIBLE = 1e-4
CRAMPED_STEPS = 3
CRAMPED = "its steps towards a feasible point were too short"
CAUTION = 3.0  # in screening; it is multiplied by this again after each wrong guess


class Mark(NamedTuple):
    gap: float
    infeasibility: float
    step: float


def _has_pairs(term: Term) -> bool:
    return bool(term.function.largest_of) or is_kink(term, True) or edge_of(term) is not None


def solve(program: Program, run: Run) -> str | None:
    has_inequalities = program.is_bounded or any(constraint.kind != "equality" for constraint in program.constraints)
    if not has_inequalities and not any(map(_has_pairs, program.terms)):
        return newton.solve(program, run)  # with nothing to stay inside, that is what the method comes to
    maxima, reason = Maxima(program), None
    condensed = condense(maxima.program, np.zeros(maxima.program.size), run.cache)
    for boldness in BOLDNESS:
        state = first_state(condensed, boldness)
        reason = Attempt(maxima, run, state.gap / boldness**2).follow(state, 1.0, None)
        if reason != CRAMPED:
            break
    if reason and not has_inequalities and all(term.function.smooth for term in program.terms):
        return damped.solve(program, run)  # a start that is far too large for a domain does that method less harm
    return reason


class Attempt:
    def __init__(self, maxima: Maxima, run: Run, scale: float) -> None:
        self.maxima, self.run, self.scale = maxima, run, scale  # about the objective's range

    def follow(self, state: State, infeasibility: float, screened: Screened | None) -> str | None:
        """`infeasibility` is the share that is left of the first residuals."""
        run, tol, stepper, offers = self.run, self.run.settings.tol, Stepper(state, self.run), Offers(self.run)
        tallest = None if screened else max(filter(can_screen, state.kinks), key=lambda k: k.matrix.work, default=None)
        marks, caution = [Mark(state.gap, infeasibility, 1.0)], CAUTION
        for _ in run.iterations(ITERATIONS):
            step = stepper.step(marks[-1].gap)
            gap, value, infeasibility = state.gap, state.objective(), infeasibility * (1 - step)
            if not (gap <= DIVERGED * marks[0].gap and (screened.floor if screened else -np.inf) < value < np.inf):
                return "the iterates diverged"
            relative = (gap + stepper.model_error) / (abs(value) + SMALL_VALUE * self.scale)
            is_near = relative <= tol and infeasibility <= tol**0.5
            is_proved = is_near and offers.make(self._candidate(state, screened))
            error = offers.error if is_near else max(relative, infeasibility)
            run.record(state.point.x[: self.maxima.size], value, error, step, gap)
            if is_proved:
                return None
            marks.append(Mark(gap, infeasibility, step))
            if reason := _reason_to_stop(marks, offers.refusals >= (SCREENED_PATIENCE if screened else PATIENCE)):
                return reason
            if tallest and (smaller := screen(state, tallest, step, caution)):
                if self.follow(smaller.state, infeasibility, smaller) is None:
                    return None
                caution *= CAUTION
            stepper.cg_accuracy = min(LOOSEST_ACCURACY, max(relative, tol) / 10)
            state.linearise()
        return f"it did not converge in {ITERATIONS} iterations"

    def _candidate(self, state: State, screened: Screened | None) -> Candidate:
        return self.maxima.restore(screened.restore(state.candidate()) if screened else state.candidate())


def _reason_to_stop(marks: list[Mark], is_refused: bool) -> str | None:
    now, then = marks[-1], marks[max(0, len(marks) - 1 - STALL_WINDOW)]
    if now.infeasibility > NEARLY_FEASIBLE and all(mark.step < SHORT_STEP for mark in marks[-CRAMPED_STEPS:]):
        return CRAMPED
    has_stalled = (
        len(marks) > STALL_WINDOW + 1 and now.gap >= then.gap / 2 and now.infeasibility >= then.infeasibility / 2
    )
    return "it made no more progress" if is_refused or has_stalled or now.step == 0 else None
