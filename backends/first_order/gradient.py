"""Gradient descent on a smooth objective without constraints."""

from __future__ import annotations

from karush.backends.first_order.descent import Descent
from karush.backends.first_order.progress import seconds, why_not_free, why_not_smooth
from karush.backends.first_order.simple import Simple
from karush.backends.program import Program
from karush.backends.run import Run

DEFAULT_TOL = 1e-6
OPTIONS = {"step": "armijo", "accelerate": False, "precondition": None}
EXPECTED_ITERATIONS = 1000


def refusal(program: Program) -> str | None:
    return why_not_smooth(program) or why_not_free(program)


def cost(program: Program, tol: float) -> float:
    return seconds(program, EXPECTED_ITERATIONS)


def solve(program: Program, run: Run) -> str | None:
    return Descent(program, Simple(program, takes_penalties=False), run, ("armijo", "exact", "fixed")).solve()
