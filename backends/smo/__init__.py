"""Sequential minimal optimisation: a convex quadratic and an optional l1 term, over a box with at most one equality.

A problem with a ridge and hinges, such as an SVM, is solved through its dual. Pairs are chosen by the second-order
rule of Fan, Chen and Lin (2005), inside small working sets whose kernel rows are worked out a block at a time.
"""

from __future__ import annotations

from math import log10
from typing import Any

import numpy as np

from karush.backends.boxed import CALL, ENTRY, FLOP
from karush.backends.boxed.split import diagonal_of, peel, split_of
from karush.backends.dualising import to_dual
from karush.backends.loading import loading_time
from karush.backends.operators import Kernel
from karush.backends.program import Program, Quadratic
from karush.backends.run import Run

OPTIONS: dict[str, Any] = {"working_set": 256, "cache_mb": 256, "shrinking": True}


def _direct_refusal(program: Program) -> str | None:
    for constraint in program.constraints:
        if constraint.kind != "equality":
            name = f"the constraint {constraint.label}" if constraint.label else "a constraint"
            return f"{name} is neither a bound on a variable nor an equality"
    if sum(constraint.rows for constraint in program.constraints) > 1:
        return "there is more than one equality"
    split = split_of(program)
    if split.smooth or split.rough or split.norms:
        return "the objective is not a quadratic with an optional l1 term"
    return None


def refusal(program: Program) -> str | None:
    reason = _direct_refusal(program)
    if reason and (dual := to_dual(program)) is not None and not _direct_refusal(dual.program):
        return None
    return reason


def _round_time(quadratic: Quadratic, moved: float) -> float:
    """For one working set's block, and its effect on the whole gradient."""
    core, matrix = peel(quadratic.form)[1], quadratic.argument.matrix
    if isinstance(core, Kernel):
        return moved * core.shape[0] * (2 * ENTRY + 2 * core.points.size / core.shape[0] * FLOP)
    if diagonal_of(core) is None:
        return moved * core.work / core.shape[0] * ENTRY
    if 4 * matrix.work < matrix.shape[0] * matrix.shape[1]:
        return (4 * matrix.work + 100 * moved**2) * ENTRY + 20 * CALL
    return matrix.work * ENTRY + 16 * moved**2 * matrix.work / matrix.shape[1] * FLOP


def cost(program: Program, tol: float) -> float:
    if _direct_refusal(program) and (dual := to_dual(program)) is not None:
        program = dual.program
    quadratics, size = split_of(program).quadratics, program.size
    moved = min(size, OPTIONS["working_set"] / 2)
    # A quadratic of low rank is flat in most directions, and so is one over a wide box; both take more passes.
    is_flat = sum(quadratic.argument.rows for quadratic in quadratics) < size / 2
    passes = (2 if is_flat else 1) * (1 if np.isfinite(program.upper - program.lower).all() else 4)
    rounds = passes * max(1.0, -log10(tol)) * size / moved / 3
    # Variables that all fit one working set are solved inside it, without coming back to Python.
    calls = 4 * CALL * (rounds if size > moved else passes)
    updates = passes * size / moved * sum(_round_time(quadratic, moved) for quadratic in quadratics)
    # A sparse form suits a sparse factorisation, so a session of such models gains too little to pay for Numba.
    is_sparse = any(getattr(peel(quadratic.form)[1], "is_sparse", False) for quadratic in quadratics)
    loading = loading_time("karush.backends.smo.pairs", also_in_a_session=is_sparse)
    return loading + 10 * CALL + updates + calls + rounds * (40 * size + 20 * moved**2) * ENTRY


def solve(program: Program, run: Run) -> str | None:
    from karush.backends.smo.stages import decompose

    if _direct_refusal(program) and (dual := to_dual(program)) is not None:
        return dual.solve(decompose, run)
    return decompose(program, run)
