"""An objective that is one Euclidean norm has the minimisers of its square, which is found faster and to more digits."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from karush.backends.program import Candidate, Program, Term
from karush.compiler.reductions.blocks import Reduction, slope_of
from karush.dsl.atoms.piecewise import Square


def square_norm(program: Program) -> Reduction | None:
    if len(program.terms) != 1 or program.quadratics or program.linear.any():
        return None
    (norm,) = program.terms
    if not norm.function.is_euclidean_norm or norm.groups != 1:
        return None
    squares = Term(Square(), norm.argument, np.ones(norm.width))

    def restore(candidate: Candidate) -> Candidate:
        slope = slope_of(squares, candidate)
        # An exact fit has no slope, and then any positive scale will do.
        scale = float(norm.weight[0] / np.linalg.norm(slope)) if slope.any() else 1.0
        multipliers = {constraint: scale * part for constraint, part in candidate.multipliers.items()}
        slopes = {term: scale * part for term, part in candidate.slopes.items() if term is not squares}
        return Candidate(candidate.x, multipliers, slopes | {norm: scale * slope[None]})

    return Reduction(replace(program, terms=(squares,), constant=0.0), restore, lambda start: Candidate(start.x))
