"""The loop of the direct method: when to ask the certificate, when to screen rows out, and when to give up."""

from __future__ import annotations

import numpy as np

from karush.backends import newton
from karush.backends.condense import condense
from karush.backends.direct.screening import Screened, can_screen, screen
from karush.backends.direct.start import first_state
from karush.backends.direct.state import State, is_kink
from karush.backends.direct.stepper import LOOSEST_ACCURACY, Stepper
from karush.backends.offers import Offers
from karush.backends.program import Program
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


def solve(program: Program, run: Run) -> str | None:
    if not (
        program.is_bounded
        or any(is_kink(term, True) for term in program.terms)
        or any(c.kind != "equality" for c in program.constraints)
    ):
        return newton.solve(program, run)  # with nothing to stay inside, that is what the method comes to
    condensed, reason = condense(program, np.zeros(program.size), run.cache), None
    for boldness in BOLDNESS:
        state = first_state(condensed, boldness)
        reason = _follow(state, run, float(state.s @ state.z) / boldness**2, 1.0, None)
        if reason != CRAMPED:
            break
    return reason


def _follow(state: State, run: Run, first: float, infeasibility: float, screened: Screened | None) -> str | None:
    """`first` is the first gap, and `infeasibility` the share that is left of the first residuals."""
    stepper, tol, gap = Stepper(state, run), run.settings.tol, float(state.s @ state.z)
    tallest = None if screened else max(filter(can_screen, state.kinks), key=lambda k: k.matrix.work, default=None)
    start = gap
    marks: list[tuple[float, float]] = []
    offers, caution, cramped = Offers(run), CAUTION, 0
    for _ in run.iterations(ITERATIONS):
        step = stepper.step(gap)
        gap, value, infeasibility = float(state.s @ state.z), state.objective(), infeasibility * (1 - step)
        if not (gap <= DIVERGED * start and (screened.floor if screened else -np.inf) < value < np.inf):
            return "the iterates diverged"
        relative = (gap + stepper.model_error) / (abs(value) + SMALL_VALUE * first or 1.0)
        is_near = relative <= tol and infeasibility <= tol**0.5
        is_proved = is_near and offers.make(screened.restore(state.candidate()) if screened else state.candidate())
        run.record(state.point.x, value, offers.error if is_near else max(relative, infeasibility), step, gap)
        stepper.cg_accuracy = min(LOOSEST_ACCURACY, max(relative, tol) / 10)
        if is_proved:
            return None
        marks.append((gap, infeasibility))
        cramped = cramped + 1 if step < SHORT_STEP and infeasibility > NEARLY_FEASIBLE else 0
        if cramped >= CRAMPED_STEPS:
            return CRAMPED
        if step == 0 or offers.refusals >= (SCREENED_PATIENCE if screened else PATIENCE) or _has_stalled(marks):
            return "it made no more progress"
        if tallest and (smaller := screen(state, tallest, step, caution)):
            if _follow(smaller.state, run, first, infeasibility, smaller) is None:
                return None
            caution *= CAUTION
        state.linearise()
    return f"it did not converge in {ITERATIONS} iterations"


def _has_stalled(marks: list[tuple[float, float]]) -> bool:
    return len(marks) > STALL_WINDOW and all(now >= then / 2 for now, then in zip(marks[-1], marks[-1 - STALL_WINDOW]))
