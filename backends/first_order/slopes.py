"""Making averaged subgradients cancel, so that the certificate's gap is a true duality gap."""

from __future__ import annotations

import numpy as np

from karush.backends.first_order.doubt import unbalanced_force
from karush.backends.first_order.metric import WHITENED_UP_TO, Metric, jacobi, stiff_pieces
from karush.backends.first_order.simple import separable
from karush.backends.program import Candidate, Program, Term
from karush.backends.smooth import Smooth, is_square, square_weights
from karush.function import Array

MENDING_ROUNDS = 3
NEAR_KINK = 1e-2  # as a share of the mean argument


def balanced(program: Program, candidate: Candidate) -> Candidate:
    """With each quadratic regulariser's slope set to cancel the other forces, so that the gap is a true duality gap."""
    x, slopes = candidate.x, dict(candidate.slopes)
    residual = unbalanced_force(program, candidate)
    for term in program.terms:
        if is_square(term) and (piece := separable(term)):
            entries, stiffness = piece.entries, square_weights(term)[:, None] * piece.scale**2
            # Where that would carry an entry past its bound, the bound takes up the rest.
            room = [stiffness * (x - bound)[entries] for bound in (program.upper, program.lower)]
            taken = np.clip(residual[entries], *room)
            slopes[term] = slopes[term] - taken / piece.scale
            residual[entries] -= taken
    return Candidate(x, candidate.multipliers, slopes)


def _limits(term: Term) -> tuple[Array, Array]:
    assert term.function.piecewise is not None
    return term.weight * term.function.piecewise.lower, term.weight * term.function.piecewise.upper


def mended(program: Program, candidate: Candidate) -> Candidate:
    """With the force that is left shared out among the slopes that have room to move, most of all near their kinks."""
    kinked = [term for term in program.terms if not term.function.smooth]
    is_plain = not (program.constraints or program.is_bounded) and all(term.function.piecewise for term in kinked)
    if not (kinked and is_plain and program.size <= WHITENED_UP_TO):
        return candidate
    point, slopes = Smooth(program, program.terms).at(candidate.x), dict(candidate.slopes)
    pieces = stiff_pieces(point)
    for _ in range(MENDING_ROUNDS):
        for k, (term, z) in enumerate(point.grouped):
            if term in kinked:
                (low, high), slope, away = _limits(term), slopes[term][:, 0], np.abs(z[:, 0])
                room = np.maximum(np.minimum(slope - low, high - slope), 0.0)
                pieces[k] = pieces[k]._replace(stiffness=room / (away + NEAR_KINK * (away.mean() or 1.0)))
        force = unbalanced_force(program, Candidate(candidate.x, {}, slopes))
        move = Metric(jacobi(pieces, program.size), pieces).solve(force)
        for term, piece in zip(program.terms, pieces):
            slope = slopes[term].ravel() - piece.resist(piece.matrix @ move)
            slopes[term] = (np.clip(slope, *_limits(term)) if term in kinked else slope).reshape(term.groups, -1)
    return Candidate(candidate.x, {}, slopes)
