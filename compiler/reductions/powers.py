"""A norm that is the whole objective, or that a constant limits, may give way to its power, which is smooth."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from karush.backends.program import Affine, Candidate, Constraint, Program, Term
from karush.compiler.reductions.blocks import Reduction, slope_of
from karush.dsl.atoms.norm import PNorm
from karush.dsl.atoms.piecewise import Square
from karush.dsl.atoms.power import AbsolutePower

HIGHEST_POWER = 10  # beyond it the powers span too many magnitudes
LEAST_BALL = 100  # a narrower cone costs less than the extra iterations on its square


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


def _is_wide_ball(constraint: Constraint) -> bool:
    if constraint.rows != 1 or len(constraint.terms) != 1 or constraint.affine.matrix.parts:
        return False
    (norm,), radius = constraint.terms, -constraint.affine.offset[0]
    return bool(norm.function.is_euclidean_norm and norm.groups == 1 and norm.width >= LEAST_BALL and radius > 0)


def square_balls(program: Program) -> Reduction | None:
    """||z|| <= r as ||z||^2 <= r^2."""
    squared = {}
    for ball in filter(_is_wide_ball, program.constraints):
        (norm,) = ball.terms
        squares = Term(Square(), norm.argument, np.full(norm.width, norm.weight[0] ** 2))
        squared[ball] = replace(ball, affine=Affine(ball.affine.matrix, -(ball.affine.offset**2)), terms=(squares,))
    if not squared:
        return None

    def restore(candidate: Candidate) -> Candidate:
        multipliers, slopes = dict(candidate.multipliers), dict(candidate.slopes)
        for ball, new in squared.items():
            (norm,), (squares,) = ball.terms, new.terms
            multiplier = multipliers.pop(new, 0.0)
            slope = slope_of(squares, candidate) * (1.0 if slopes.pop(squares, None) is not None else multiplier)
            slopes[norm], multipliers[ball] = slope[None], np.linalg.norm(slope) / norm.weight
        return Candidate(candidate.x, multipliers, slopes)

    constraints = tuple(squared.get(constraint, constraint) for constraint in program.constraints)
    return Reduction(replace(program, constraints=constraints), restore, lambda start: Candidate(start.x))
