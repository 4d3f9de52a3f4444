"""Projected and proximal gradient steps; subgradient steps where a term is neither smooth nor simple."""

from __future__ import annotations

from karush.backends.first_order.descent import Descent
from karush.backends.first_order.progress import seconds
from karush.backends.first_order.simple import Simple
from karush.backends.first_order.stages import SUBGRADIENT_TOL, Stages, split
from karush.backends.program import Program
from karush.backends.run import Run

DEFAULT_TOL = 1e-6
OPTIONS = {"step": "auto", "accelerate": True, "precondition": None, "schedule": "adaptive", "average": True}
EXPECTED_ITERATIONS = 1000


def default_tol(program: Program) -> float:
    return DEFAULT_TOL if Simple(program).leaves_smooth else SUBGRADIENT_TOL


def refusal(program: Program) -> str | None:
    return Simple(program).refusal


def cost(program: Program, tol: float) -> float:
    return seconds(program, EXPECTED_ITERATIONS)


def solve(program: Program, run: Run) -> str | None:
    simple = split(program)
    if simple.leaves_smooth:
        return Descent(program, simple, run, ("auto", "armijo", "fixed")).solve()
    return Stages(program, simple, run, batch=None).solve(("auto",))
