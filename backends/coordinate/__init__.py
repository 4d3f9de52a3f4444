"""Coordinate descent, for smooth losses of A x plus a penalty or a box that separates by variable or by group.

A problem with a ridge and hinges but no intercept, such as an SVM without bias, is solved through its dual.
"""

from __future__ import annotations

from math import log10, sqrt
from typing import Any

import numpy as np

from karush.backends.boxed import CALL, ENTRY, FLOP, loading_time
from karush.backends.boxed.split import HIGH, LOW, RADIUS, diagonal_of, split_of
from karush.backends.dualising import to_dual
from karush.backends.program import Program
from karush.backends.run import Run

OPTIONS: dict[str, Any] = {}
# A quadratic form is held whole on the working set, which may come to be all of it.
LARGEST_FORM = 1 << 27


def _direct_refusal(program: Program) -> str | None:
    if program.constraints:
        label = program.constraints[0].label
        return f"{f'the constraint {label}' if label else 'a constraint'} is not a bound on a variable"
    split = split_of(program)
    if split.rough:
        return "a term that is not smooth is no penalty on single variables or on separate groups"
    if any(quadratic.form.entries > LARGEST_FORM for quadratic in split.quadratics):
        return "the matrix of the quadratic is too large to hold"
    return None


def refusal(program: Program) -> str | None:
    reason = _direct_refusal(program)
    if reason and (dual := to_dual(program)) is not None and not _direct_refusal(dual.program):
        return None
    return reason


def cost(program: Program, tol: float) -> float:
    if _direct_refusal(program) and (dual := to_dual(program)) is not None:
        program = dual.program
    split, size = split_of(program), program.size
    matrices = [part.argument.matrix for part in (*split.quadratics, *split.smooth)]
    work = sum(matrix.work for matrix in matrices) + sum(quadratic.form.work for quadratic in split.quadratics)
    rows = max((matrix.shape[0] for matrix in matrices), default=0)
    penalised = np.count_nonzero((split.table[LOW] < split.table[HIGH]) | (split.table[RADIUS] > 0))
    # Few penalised variables end up free, and the rest of their columns are read only by the checks.
    free = size - penalised + min(penalised, rows, 20 * sqrt(penalised)) / 2
    digits = max(1.0, -log10(tol))
    rounds = 3 + digits / 2 + 4 * bool(split.smooth)
    epochs = 10 * digits * (1 + bool(split.smooth))
    if any(diagonal_of(quadratic.form) is None for quadratic in split.quadratics):
        work += rounds * free**2
    sweeping = epochs * work * free / max(1, size) * ENTRY
    finishing = min(free, rows) ** 3 * FLOP if work * 4 > rows * size else 0.0
    return loading_time() + rounds * (2 * CALL + (work + 20 * (rows + size)) * ENTRY) + sweeping + finishing


def solve(program: Program, run: Run) -> str | None:
    from karush.backends.coordinate.descent import descend

    if _direct_refusal(program) and (dual := to_dual(program)) is not None:
        return dual.solve(descend, run)
    return descend(program, run)
