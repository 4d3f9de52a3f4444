"""Nonlinear conjugate gradients (Polak and Ribière), from SciPy."""

from __future__ import annotations

from karush.backends.first_order import searches
from karush.backends.first_order.progress import seconds, why_not_free, why_not_smooth
from karush.backends.program import Program
from karush.backends.run import Run

DEFAULT_TOL = 1e-6
OPTIONS = {"precondition": True}
EXPECTED_ITERATIONS = 300


def refusal(program: Program) -> str | None:
    return why_not_smooth(program) or why_not_free(program)


def cost(program: Program, tol: float) -> float:
    return seconds(program, EXPECTED_ITERATIONS)


def solve(program: Program, run: Run) -> str | None:
    return searches.solve(program, run, "CG")
