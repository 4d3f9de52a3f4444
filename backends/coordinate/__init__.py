"""Coordinate descent, for smooth losses of A x plus a penalty or a box that separates by variable or by group.

A problem with a ridge and hinges, such as an SVM, is solved through its dual. An intercept gives that dual an equality,
which is met by the method of multipliers.
"""

from __future__ import annotations

from functools import partial
from math import log10, sqrt
from typing import Any

import numpy as np

from karush.backends.boxed import CALL, DENSE_ENTRY, ENTRY, FLOP, count
from karush.backends.boxed.split import HIGH, LOW, RADIUS, diagonal_of, split_of
from karush.backends.coordinate.proximal import descend_together, penalties_of
from karush.backends.dualising import to_dual
from karush.backends.loading import loading_time
from karush.backends.program import Program
from karush.backends.run import Run

OPTIONS: dict[str, Any] = {}
# A quadratic form is held whole on the working set, which may come to be all of it.
LARGEST_FORM = 1 << 27
# Steps of the general method for each digit of accuracy.
PROXIMAL_STEPS = 30
# Steps must stay inside a domain, which they know nothing of.
DOMAIN_SLOWNESS = 30
# With nothing to hold variables still, every round takes them all, and conditioning is felt in full.
UNPENALISED_SLOWNESS = 2.5
# A penalty on differences ties each variable to so few others that a pass carries news only one link along the chain.
LOCAL_ENTRIES = 6


def _direct_refusal(program: Program) -> str | None:
    if program.constraints:
        label = program.constraints[0].label
        return f"{f'the constraint {label}' if label else 'a constraint'} is not a bound on a variable"
    split = split_of(program)
    if split.rough and penalties_of(program) is None:
        return "a term that is not smooth is no penalty on single variables or on separate groups"
    if any(quadratic.form.entries > LARGEST_FORM for quadratic in split.quadratics):
        return "the matrix of the quadratic is too large to hold"
    return None


def refusal(program: Program) -> str | None:
    reason = _direct_refusal(program)
    return None if reason and to_dual(program) is not None else reason


def cost(program: Program, tol: float) -> float:
    dual = to_dual(program) if _direct_refusal(program) else None
    program = dual.program if dual else program
    split, size, digits = split_of(program), program.size, max(1.0, -log10(tol))
    matrices = [part.argument.matrix for part in split.quadratics] + [term.argument.matrix for term in split.smooth]
    forms = [quadratic.form for quadratic in split.quadratics if diagonal_of(quadratic.form) is None]
    work = sum(matrix.work for matrix in matrices) + sum(form.work for form in forms)
    rows = max((matrix.shape[0] for matrix in matrices), default=0)
    check = 3 * CALL + (work + 15 * (rows + size)) * ENTRY
    if split.rough:
        return loading_time() + PROXIMAL_STEPS * digits * 2 * check
    penalised = count((split.table[LOW] < split.table[HIGH]) | (split.table[RADIUS] > 0))
    # Few penalised variables end up free, and the other columns are read only by the checks.
    free: float = size - penalised + min(penalised, rows, 10 * sqrt(penalised))
    is_dense, is_boxed = 4 * work > rows * size, bool(np.isfinite(program.upper - program.lower).all())
    if not is_boxed and np.isfinite(program.lower).all():
        free = min(free / 2, rows)
    rounds = 1 if size <= 64 and not split.smooth else 4 + digits / 2 * bool(split.smooth)
    entries = work * (free / size if is_dense else sqrt(free / size))
    one_pass = entries * (DENSE_ENTRY if is_dense else ENTRY) + 40 * free * ENTRY
    gram = (rounds if split.smooth else 1) * (entries * free + free**3) * FLOP + 20 * digits * free**2 * DENSE_ENTRY
    if forms:
        solving = gram
    elif free > 2 * rows:
        # The losses are flat in most directions, and the passes many: the more so the flatter, if the data is dense.
        flatness = min(4.0, max(1.0, free / (3 * rows or 1))) if is_dense else 1.0
        solving = digits * (20 * flatness * one_pass + 5 * CALL)
    else:
        solving = min(gram, digits * (12 if is_boxed else 30) * one_pass)
    seconds = 4 * CALL + rounds * check + 8 * entries * ENTRY + solving * (1 + len(program.constraints))
    if not penalised and not program.is_bounded:
        seconds *= UNPENALISED_SLOWNESS
    if dual and work <= LOCAL_ENTRIES * size <= LOCAL_ENTRIES**2 * rows:
        seconds *= sqrt(size)
    # Exact zeros are worth the wait, and only this method gives them.
    loading = 0.0 if penalised and not dual else loading_time()
    return loading + seconds * (DOMAIN_SLOWNESS if any(term.function.has_domain for term in split.smooth) else 1)


def solve(program: Program, run: Run) -> str | None:
    from karush.backends.coordinate.descent import descend

    if _direct_refusal(program) and (dual := to_dual(program)) is not None:
        return dual.solve(partial(descend, is_dual=True), run)
    return descend_together(program, run) if split_of(program).rough else descend(program, run)
