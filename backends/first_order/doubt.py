"""How far a candidate's value may be from the optimum, with the conditioning of the data taken into account.

The certificate measures stationarity one column at a time. At a first-order method's tolerance that is too kind to
columns that are nearly parallel, along whose difference a small residual can hide a large decrease. So each candidate
carries this estimate, in which the residual is measured by the whole curvature, and the certificate holds it to `tol`.
"""

from __future__ import annotations

import numpy as np

from karush.backends.first_order.batches import Batches
from karush.backends.first_order.metric import WHITENED_UP_TO, Metric, jacobi, stiff_pieces
from karush.backends.program import Candidate, Program
from karush.backends.smooth import Smooth
from karush.function import Array

MARGIN = 4.0  # the decrease that a quadratic model predicts may be this far short of the true one
ZERO_SHARE = 1e-7  # a value is measured against at least this share of the first one


def unbalanced_force(program: Program, candidate: Candidate) -> Array:
    """The gradient of the Lagrangian, before the bounds take their part."""
    force = Smooth(program, [term for term in program.terms if term not in candidate.slopes]).at(candidate.x).gradient
    for constraint, multiplier in candidate.multipliers.items():
        constraint.affine.matrix.add_transposed(multiplier, force)
    for term, slope in candidate.slopes.items():
        term.argument.matrix.add_transposed(slope.ravel(), force)
    return force


class Doubt:
    def __init__(self, program: Program, first_value: float, has_kinks: bool) -> None:
        self.program, self.floor, self.has_kinks = program, ZERO_SHARE * abs(first_value), has_kinks
        self.batches = Batches(program, program.terms, 1, seed=0)
        self.known: tuple[Candidate, float, Array] | None = None  # with its value and force, which spares two passes

    def __call__(self, candidate: Candidate) -> float:
        program, x = self.program, candidate.x
        if self.known and self.known[0] is candidate:
            _, value, force = self.known
        else:
            value, force = program.objective(x), unbalanced_force(program, candidate)
        room = np.where(force > 0, x - program.lower, program.upper - x)
        is_held = room <= np.abs(x)
        point = self.batches.representative().at(x)
        pieces = stiff_pieces(point)
        diagonal, residual = jacobi(pieces, len(x)), np.where(is_held, 0.0, force)
        if len(x) <= WHITENED_UP_TO:
            promise = abs(float(residual @ Metric(diagonal, pieces).solve(residual)))
        else:
            promise = Metric(diagonal).inverse_square(pieces, residual)
        # Along kinks the optimum may be as far away as the arguments are large.
        kinked = [(term, z) for term, z in point.grouped if self.has_kinks and not term.function.smooth]
        span = sum(float(term.weight @ np.abs(z).sum(axis=1)) for term, z in kinked)
        gap = MARGIN * promise / 2 + (promise * span) ** 0.5 + float(np.abs(force[is_held]) @ room[is_held])
        gap += self._slope_gaps(candidate)
        return float(np.nan_to_num(gap and gap / np.float64(abs(value) + self.floor), nan=np.inf, posinf=np.inf))

    def _slope_gaps(self, candidate: Candidate) -> float:
        total = 0.0
        for term in self.program.terms if self.has_kinks else ():
            slope = candidate.slopes.get(term)
            if slope is not None and (found := term.function.conjugate(slope / term.weight[:, None])):
                z = term.at(candidate.x)
                total += float(term.weight @ np.abs(term.function.value(z) + found[1] - (found[0] * z).sum(axis=1)))
        return total
