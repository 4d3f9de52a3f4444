"""Newton's method, for a smooth objective with linear equalities, or a quadratic one inside a ball."""

from __future__ import annotations

from karush.backends.linalg.layout import ENTRY, product_seconds
from karush.backends.linalg.system import outline, plan
from karush.backends.newton import ball, damped, least_squares
from karush.backends.newton.hessians import ROWS_PER_COLUMN
from karush.backends.program import Program
from karush.backends.run import Run
from karush.backends.smooth import is_square

# With `exact`, every step factors the true Hessian and backtracks from a full step, as in the textbook.
OPTIONS = {"exact": False}

EXPECTED_ITERATIONS = 6
EXPECTED_FACTORISATIONS = 5
OVERHEAD = 1.5e-4  # seconds of Python in an iteration


def _is_quadratic(program: Program) -> bool:
    return all(map(is_square, program.terms))


def refusal(program: Program) -> str | None:
    if not all(term.function.smooth for term in program.terms):
        return "the objective is not smooth"
    if program.is_bounded:
        return "the variables have bounds"
    inequalities = [constraint for constraint in program.constraints if constraint.kind != "equality"]
    if inequalities and not (_is_quadratic(program) and ball.find_ball(program)):
        return f"the constraint {inequalities[0].label} is not an equality"
    return None


def cost(program: Program, tol: float) -> float:
    pieces = outline(program)
    layout, iterating = plan(program.blocks, pieces)
    products = OVERHEAD + 2 * product_seconds(pieces)
    if ball.find_ball(program):
        factoring = layout.seconds + EXPECTED_FACTORISATIONS * (OVERHEAD + layout.refactoring)
        return products + min(factoring, EXPECTED_FACTORISATIONS * iterating * ball.SOLVES_PER_TRIAL)
    if _is_quadratic(program):
        return min(layout.seconds, 4 * iterating) + 2 * products
    products += 10 * ENTRY * sum(term.argument.rows for term in program.terms)
    factoring = EXPECTED_FACTORISATIONS * layout.seconds
    if not layout.kept and all(term.width == 1 for term in program.terms):
        tallest = max(term.groups for term in program.terms)
        factoring = min(
            factoring, max(EXPECTED_ITERATIONS * products / 2, factoring * ROWS_PER_COLUMN * program.size / tallest)
        )
    return EXPECTED_ITERATIONS * products + min(factoring, iterating)


def solve(program: Program, run: Run) -> str | None:
    if found := ball.find_ball(program):
        return ball.solve(program, found, run)
    if _is_quadratic(program) and not program.constraints and least_squares.solve(program, run):
        return None
    return damped.solve(program, run, run.settings.routed)
