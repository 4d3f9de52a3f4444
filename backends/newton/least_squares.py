"""An unconstrained quadratic, from one Gram matrix; or from a QR factorisation, if that loses too many digits."""

from __future__ import annotations

import numpy as np

from karush.backends.linalg.factor import Cholesky, Solver, unit_scale
from karush.backends.linalg.system import NewtonSystem
from karush.backends.operators import to_dense
from karush.backends.operators.base import CHUNK_ENTRIES
from karush.backends.program import Candidate, Program
from karush.backends.run import Run
from karush.backends.smooth import Smooth, square_weights
from karush.function import Array

# Condition numbers of the balanced Gram matrix.
NEEDS_REFINEMENT = 1e4
NEEDS_ORTHOGONAL = 1e11
RANK_CUTOFF = 1e-14  # a share of the largest singular value
REFINEMENTS = 6
EXTENDED_UP_TO = 100_000  # multiplications in a residual; extended precision has no BLAS
ORTHOGONAL_UP_TO = 2 * 10**8  # entries of the data


def solve(program: Program, run: Run) -> bool:
    """Whether the certificate has accepted the answer."""
    smooth, x = Smooth(program), np.zeros(program.size)
    origin = smooth.at(x)
    system = NewtonSystem(program.blocks, origin.curvatures, run, not run.settings.options.get("exact"))
    if not system.is_plain:
        return False
    system.factor(x, origin.curvatures)
    cholesky = system.cholesky()
    x = -cholesky(origin.gradient)
    value = origin.value + float(origin.gradient @ x) / 2
    if cholesky.condition() > NEEDS_REFINEMENT:
        x = _accurate(smooth, cholesky, x)
        value = smooth.at(x).value
    error = run.judge.optimal(Candidate(x))
    run.record(x, value, error, 1.0)
    return error <= run.settings.tol


def _accurate(smooth: Smooth, cholesky: Cholesky, x: Array) -> Array:
    program = smooth.program
    entries = program.size * sum(affine.rows for affine in smooth.affines)
    if cholesky.condition() > NEEDS_ORTHOGONAL and not program.quadratics and entries <= ORTHOGONAL_UP_TO:
        return _refined(smooth, *_orthogonal(program), cholesky.scale)
    return _refined(smooth, x, cholesky, cholesky.scale)


def _refined(smooth: Smooth, x: Array, solver: Solver, units: Array) -> Array:
    is_small = sum(affine.matrix.work for affine in smooth.affines) <= EXTENDED_UP_TO
    x, previous = x.astype(np.longdouble if is_small else float), np.inf
    for _ in range(REFINEMENTS):
        correction = solver(smooth.at(x).gradient.astype(float))
        size = np.abs(correction / units).max()
        if not size < previous / 2:
            break
        x, previous = x - correction, size
        if not is_small and size**2 <= np.finfo(float).eps * np.abs(x / units).max() ** 2:
            break
    return x.astype(float)


def _triangle(program: Program) -> Array:
    """R of the QR factorisation of the weighted [A b], taken a few rows at a time."""
    triangle: Array = np.zeros((program.size + 1,) * 2)
    step = max(CHUNK_ENTRIES // program.size, 4 * program.size)
    for term in program.terms:
        parts = [(place, part.explicit()) for place, part in term.argument.matrix.parts]
        parts = [(place, part if isinstance(part, np.ndarray) else part.tocsr()) for place, part in parts]
        roots = np.sqrt(square_weights(term))[:, None]
        for rows in (slice(start, start + step) for start in range(0, term.groups, step)):
            chunk = np.zeros((len(roots[rows]), program.size + 1))
            chunk[:, -1] = term.argument.offset[rows]
            for place, part in parts:
                chunk[:, place] = to_dense(part[rows])
            triangle = np.asarray(np.linalg.qr(np.vstack([roots[rows] * chunk, triangle]), mode="r"))
    return triangle[:-1]


def _orthogonal(program: Program) -> tuple[Array, Solver]:
    """The shortest minimiser of the squares, and a pseudo-inverse of their Hessian that keeps it the shortest."""
    triangle = _triangle(program)
    scale = unit_scale(np.square(triangle[:, :-1]).sum(axis=0))
    left, values, right = np.linalg.svd(triangle[:, :-1] * scale)
    rank = np.count_nonzero(values > RANK_CUTOFF * values[0])
    half = scale[:, None] * right[:rank].T / values[:rank]
    if rank < len(values):
        # Rounding in a null vector, once unscaled, would pass for a real part of it in a column of small units.
        noise = np.finfo(float).eps * values[0] / values[rank - 1] * len(values) if rank else 0.0
        null = np.where(np.abs(right[rank:]) > min(noise, RANK_CUTOFF * len(values)), right[rank:], 0.0)
        basis = np.linalg.qr(scale[:, None] * null.T)[0]
        half -= basis @ (basis.T @ half)

    def solver(gradient: Array) -> Array:
        return half @ (gradient @ half)

    return -half @ (triangle[:, -1] @ left[:, :rank]) - solver(program.linear), solver
