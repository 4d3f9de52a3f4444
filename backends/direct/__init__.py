"""A primal-dual interior-point method that works on the Program as it is, with no cone form and no embedding.

Smooth terms stay smooth, and the slacks of kinks and inequalities are eliminated entry by entry, so that each iteration
solves one structured Newton system in x. It proves nothing about a Program that has no optimum: it just stalls.
"""

from __future__ import annotations

from karush.backends.condense import is_condensable
from karush.backends.direct.maxima import Maxima
from karush.backends.direct.method import solve
from karush.backends.linalg.layout import ENTRY, choose_layout, product_seconds
from karush.backends.linalg.system import outline, plan
from karush.backends.program import Affine, Program

__all__ = ["cost", "factoring_cost", "refusal", "solve"]

EXPECTED_ITERATIONS = 14
OVERHEAD = 3e-4  # seconds of Python in an iteration
# Sparse constraints can chain up to multipliers far from any first guess, which costs iterations and restarts.
SPARSE_SHARE = 0.1
SPARSE_RISK = 5
FEW_ROWS = 10
PASSES = 30  # over each row's numbers in an iteration


def refusal(program: Program) -> str | None:
    if any(constraint.kind == "semidefinite" for constraint in program.constraints):
        return "it has a semidefinite constraint"
    others = [term for term in program.all_terms if not (term.function.smooth or term.function.piecewise)]
    if not all(term.function.largest_of and term in program.terms for term in others):
        return "it has a term that is neither smooth nor piecewise linear"
    return None


def cost(program: Program, tol: float) -> float:
    program = Maxima(program).program
    pieces = outline(program)
    once = [term.argument.matrix for term in program.terms if is_condensable(term)]
    repeated = [piece for piece in pieces if piece.matrix not in once]
    layout, iterating = plan(program.blocks, repeated)
    setup = choose_layout(program.blocks, pieces).seconds if once else 0.0
    rows = program.size + sum(piece.matrix.shape[0] for piece in repeated)
    iteration = OVERHEAD + min(layout.seconds, 2 * iterating) + 5 * product_seconds(repeated) + PASSES * ENTRY * rows
    return setup + EXPECTED_ITERATIONS * iteration * (SPARSE_RISK if _has_sparse_constraints(program) else 1)


def factoring_cost(program: Program) -> float:
    """About the least that a method takes if it factors at every iteration, where the data decides that; else 0."""
    if _has_sparse_constraints(program):
        return 0.0
    return EXPECTED_ITERATIONS * choose_layout(program.blocks, outline(program)).refactoring


def _has_sparse_constraints(program: Program) -> bool:
    def is_sparse(affines: list[Affine]) -> bool:
        return sum(a.matrix.entries for a in affines) < SPARSE_SHARE * program.size * sum(a.rows for a in affines)

    rows = [constraint.affine for constraint in program.constraints]
    return (
        sum(affine.rows for affine in rows) > FEW_ROWS
        and is_sparse(rows)
        and is_sparse(rows + [term.argument for term in program.all_terms])
    )
