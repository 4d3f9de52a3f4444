"""Limited-memory BFGS with bounds (L-BFGS-B), from SciPy."""

from __future__ import annotations

from karush.backends.first_order import searches
from karush.backends.first_order.choices import Choices
from karush.backends.first_order.progress import seconds, why_not_free, why_not_smooth
from karush.backends.program import Program
from karush.backends.run import Run

DEFAULT_TOL = 1e-6
OPTIONS = {"precondition": True, "memory": 20}
EXPECTED_ITERATIONS = 150


def refusal(program: Program) -> str | None:
    return why_not_smooth(program) or why_not_free(program, takes_bounds=True)


def cost(program: Program, tol: float) -> float:
    return seconds(program, EXPECTED_ITERATIONS)


def solve(program: Program, run: Run) -> str | None:
    return searches.solve(program, run, "L-BFGS-B", maxcor=Choices(run.settings.options).count("memory"))
