"""An objective that is one p-norm has the minimisers of its p-th power, which is smooth and so is found faster."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from karush.backends.program import Candidate, Program, Term
from karush.compiler.reductions.blocks import Reduction, slope_of
from karush.dsl.atoms.norm import PNorm
from karush.dsl.atoms.piecewise import Square
from karush.dsl.atoms.power import AbsolutePower

HIGHEST_POWER = 10  # beyond it the powers span too many magnitudes


def raise_norm(program: Program) -> Reduction | None:
    if len(program.terms) != 1 or program.quadratics or program.linear.any():
        return None
    (norm,) = program.terms
    function = norm.function
    if not isinstance(function, PNorm) or not 1 < function.exponent <= HIGHEST_POWER or norm.groups != 1:
        return None
    power = Square() if function.is_euclidean_norm else AbsolutePower(function.exponent)
    powers = Term(power, norm.argument, np.ones(norm.width))

    def restore(candidate: Candidate) -> Candidate:
        slope = slope_of(powers, candidate)
        # An exact fit has no slope, and then any positive scale will do.
        scale = float(norm.weight[0] / np.linalg.norm(slope, function.dual_exponent)) if slope.any() else 1.0
        multipliers = {constraint: scale * part for constraint, part in candidate.multipliers.items()}
        slopes = {term: scale * part for term, part in candidate.slopes.items() if term is not powers}
        return Candidate(candidate.x, multipliers, slopes | {norm: scale * slope[None]})

    return Reduction(replace(program, terms=(powers,), constant=0.0), restore, lambda start: Candidate(start.x))
