"""Mehrotra's predictor-corrector method on the homogeneous embedding, with Gondzio's correctors where they pay."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from karush.backends.conic.cones import Nonnegative
from karush.backends.conic.embedding import Aim, Embedding, Linearisation, Point
from karush.backends.conic.start import starting_point
from karush.function import Array

E = lambda k, v: float(os.environ.get(k, v))
# The share of the way to the boundary that a step goes: the further the predictor got, the nearer the second figure.
TO_BOUNDARY = 0.99, 0.9999
LONGEST_STEP = 1 / TO_BOUNDARY[0]
SHORTEST_STEP = 1e-6
# Relative to the iterate: where the regularisation starts, and the range in which it stays.
REGULARISATION, LEAST_REGULARISATION, MOST_REGULARISATION = E("REG", 1e-10), 1e-14, 1e-8
TOLERABLE_ERROR = 30.0  # a step that misses its equations by more than this many times the allowance is tried again
# A corrector is tried on a step that is not yet good, aims this much further, and herds products into this range.
GOOD_STEP, AMBITION, SPREAD = 0.8, 0.3, 10.0
SOLVES_PER_CORRECTOR, MOST_CORRECTORS = E("SPC", 4.0), 3
DEBUG = os.environ.get("DEBUG")


class Move(NamedTuple):
    step: Point
    length: float  # up to the boundary
    share: float = 1.0  # of that length, to be taken
    error: float = np.inf


def iterates(embedding: Embedding) -> Iterator[tuple[Linearisation, float]]:
    """Each iterate with the length of the step that led to it, until no step can be made."""
    point, length, regularisation = starting_point(embedding), 0.0, REGULARISATION
    while True:
        here = Linearisation(embedding, point)
        yield here, length
        try:
            embedding.cones.scale(point.s, here.z)
            embedding.kkt.update()
            move, regularisation = _accurate_move(here, regularisation)
        except np.linalg.LinAlgError:
            return
        if move is None or not move.length > SHORTEST_STEP:
            return
        length = min(1.0, move.share * move.length)
        point = here.moved_apart(move.step, move.share) if embedding.is_linear else point.moved(move.step, length)


def _accurate_move(here: Linearisation, usual: float) -> tuple[Move | None, float]:
    """Less regularisation spoils the equations less, more keeps the factors stable, and pivoting does both at a price."""
    best, balance = None, here.dual_size / here.primal_size * E("RB", 0.1)
    ladder = (usual, False), (usual / 100, False), (usual * 100, False), (LEAST_REGULARISATION, True)
    for regularisation, pivoting in ladder:
        if not here.embedding.kkt.factor(regularisation * balance, regularisation / balance, pivoting):
            continue
        move = _predict_and_correct(here)
        if DEBUG:
            print(f"      reg {regularisation:.0e} err {move.error:.1e} len {move.length:.3f}")
        if move.error < (best.error if best else np.inf):
            best, usual = move, usual if pivoting else regularisation
        if move.error <= TOLERABLE_ERROR:
            break
    return best, min(max(usual, LEAST_REGULARISATION), MOST_REGULARISATION)


def _predict_and_correct(here: Linearisation) -> Move:
    point, embedding = here.point, here.embedding
    here.prepare()
    aim = Aim(1.0, point.s, point.tau * point.kappa)
    predictor = here.step(here.direction(aim), aim)
    reach = here.longest(predictor, 1.0)

    centring = (1 - reach) ** E("PW", 3)
    target = centring * here.mu
    shift = embedding.cones.shift(target, predictor.s, predictor.v[embedding.z])
    aim = Aim(1 - centring, shift, aim.last_shift + predictor.tau * predictor.kappa - target)
    direction = here.direction(aim)
    move = _move(here, direction, aim)

    orthant = embedding.cones.orthant
    for _ in range(min(int(embedding.kkt.factors.solves_per_factorisation / SOLVES_PER_CORRECTOR), MOST_CORRECTORS)):
        if orthant is None or move.length > GOOD_STEP:
            break
        better_aim = _recentred(here, orthant, move, aim, target)
        better = _move(here, better_direction := here.direction(better_aim), better_aim)
        if not better.length > move.length:
            break
        aim, direction, move = better_aim, better_direction, better

    refined, error = here.refined(direction, aim)
    move = move if refined is direction else _move(here, refined, aim)
    low = (
        TO_BOUNDARY[0]
        if len(embedding.cones.parts) == 1 and orthant
        else E("LO", 0.99) + (0.99 - E("LO", 0.99)) * min(move.length, 1)
    )
    return Move(move.step, move.length, min(max(reach, low), TO_BOUNDARY[1]), error)


def _move(here: Linearisation, direction: Array, aim: Aim) -> Move:
    step = here.step(direction, aim)
    return Move(step, here.longest(step, LONGEST_STEP))


def _recentred(here: Linearisation, orthant: Nonnegative, move: Move, aim: Aim, target: float) -> Aim:
    """Also corrects the products s z that a longer step would leave far from the target."""

    def excess(products: Array | float) -> Array:
        return np.minimum(products - np.clip(products, target / SPREAD, target * SPREAD), target * SPREAD)

    trial, shift = here.point.moved(move.step, min(1.0, move.length + AMBITION)), aim.shift.copy()
    shift[orthant.rows] += excess(trial.s[orthant.rows] * trial.v[here.embedding.z][orthant.rows]) / orthant.z
    return Aim(aim.share, shift, aim.last_shift + float(excess(trial.tau * trial.kappa)))
