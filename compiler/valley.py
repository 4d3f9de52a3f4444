"""Following a valley that is too narrow for a column-by-column test of the gradient, by orthogonal factorisation."""

from __future__ import annotations

import numpy as np

from karush.backends.operators import to_dense
from karush.backends.program import Program
from karush.compiler.reductions.centring import is_collinear
from karush.function import Array

MOST_WORK = 2e9  # multiplications in one factorisation
MOST_STEPS = 20
STEP_LENGTHS = 0.25 ** np.arange(6)


def lower_point(program: Program, x: Array, tol: float) -> Array | None:
    """A point better than x by more than `tol`, for a smooth loss on collinear columns, with bounds at most."""
    if program.constraints or len(program.terms) != 1 or program.linear.any():
        return None
    (term,) = program.terms
    is_small = term.argument.rows * program.size**2 <= MOST_WORK
    if not (term.function.smooth and term.width == 1 and is_small and is_collinear(program)):
        return None
    matrix, best = to_dense(term.argument.matrix.explicit()), x
    for _ in range(MOST_STEPS):
        step, value = _newton_step(program, matrix, best), program.objective(best)
        trials = (np.clip(best + length * step, program.lower, program.upper) for length in STEP_LENGTHS)
        if (better := next((trial for trial in trials if program.objective(trial) < value), None)) is None:
            break
        best = better
    value = program.objective(x)
    return best if program.objective(best) < value - tol * abs(value) else None


def _newton_step(program: Program, matrix: Array, x: Array) -> Array:
    """In the entries that it leaves within their bounds."""
    (term,) = program.terms
    z, step, free = term.at(x), np.zeros(len(x)), matrix.any(axis=0)
    roots = np.sqrt(term.weight * term.function.hessian(z).apply(np.ones_like(z))[:, 0])
    targets = np.nan_to_num(-term.weight * term.function.gradient(z)[:, 0] / roots, posinf=0.0, neginf=0.0)
    while free.any() and np.isfinite(roots).all():
        sizes, step = np.abs(matrix[:, free]).max(axis=0), np.zeros(len(x))
        step[free] = np.linalg.lstsq(roots[:, None] * matrix[:, free] / sizes, targets)[0] / sizes
        blocked = (x + step < program.lower) | (x + step > program.upper)
        if not blocked.any():
            break
        free &= ~blocked
    return step
