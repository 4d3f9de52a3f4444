"""The BFGS quasi-Newton method, from SciPy. It keeps a dense inverse Hessian."""

from __future__ import annotations

from karush.backends.first_order import searches
from karush.backends.first_order.progress import seconds, why_not_free, why_not_smooth
from karush.backends.program import Program
from karush.backends.run import Run

DEFAULT_TOL = 1e-6
OPTIONS = {"precondition": True}
EXPECTED_ITERATIONS = 100
MOST_VARIABLES = 3000


def refusal(program: Program) -> str | None:
    if program.size > MOST_VARIABLES:
        return f"its dense matrix is for at most {MOST_VARIABLES} variables"
    return why_not_smooth(program) or why_not_free(program)


def cost(program: Program, tol: float) -> float:
    return seconds(program, EXPECTED_ITERATIONS)


def solve(program: Program, run: Run) -> str | None:
    return searches.solve(program, run, "BFGS")
