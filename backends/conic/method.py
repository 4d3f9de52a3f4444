"""Mehrotra's predictor-corrector method on the homogeneous embedding, with Gondzio's correctors where they pay."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from karush.backends.conic.cones import Nonnegative
from karush.backends.conic.embedding import Aim, Embedding, Linearisation, Point
from karush.backends.conic.start import starting_point
from karush.function import Array

# The share of the way to the boundary that a step goes: the further the predictor got, the nearer the last figure.
# A short step keeps further off.
CAUTIOUS_SHARE, USUAL_SHARE, BOLD_SHARE = 0.9, 0.99, 0.9999
# Flat cones forgive a point near their boundary: they need these shares of the margin, and of the most centring.
FLAT_MARGIN, FLAT_CENTRING = 0.1, 0.25
LONGEST_STEP = 1 / USUAL_SHARE
SHORTEST_STEP = 1e-6
# Relative to the iterate: where the regularisation starts, and the range in which it stays.
REGULARISATION, LEAST_REGULARISATION, MOST_REGULARISATION = 1e-10, 1e-14, 1e-8
PRIMAL_SHARE = 0.1  # x bears less of it than z: many of its entries are already held by bounds or by P
TOLERABLE_ERROR = 30.0  # a step that misses its equations by more than this many times the allowance is tried again
# A corrector is tried on a step that is not yet good, aims this much further, and herds products into this range.
GOOD_STEP, AMBITION, SPREAD = 0.8, 0.3, 10.0
SOLVES_PER_CORRECTOR, MOST_CORRECTORS = 4.0, 3


class Move(NamedTuple):
    step: Point
    length: float  # up to the boundary
    share: float = 1.0  # of that length, to be taken
    error: float = np.inf


def iterates(embedding: Embedding, check_clock: Callable[[], None]) -> Iterator[tuple[Linearisation, float]]:
    """Each iterate with the length of the step that led to it, until no step can be made."""
    check_clock()
    point, length, regularisation = starting_point(embedding), 0.0, REGULARISATION
    while True:
        here = Linearisation(embedding, point)
        yield here, length
        try:
            embedding.cones.scale(point.s, here.z)
            embedding.kkt.update()
            move, regularisation = _accurate_move(here, regularisation, check_clock)
        except np.linalg.LinAlgError:
            return
        if move is None or not move.length > SHORTEST_STEP:
            return
        length = min(1.0, move.share * move.length)
        point = here.moved_apart(move.step, move.share) if embedding.is_linear else point.moved(move.step, length)


def _accurate_move(here: Linearisation, usual: float, check_clock: Callable[[], None]) -> tuple[Move | None, float]:
    """Less regularisation is truer to the equations, more keeps the factors stable; pivoting does both, slowly."""
    best, balance = None, here.dual_size / here.primal_size * PRIMAL_SHARE
    ladder = (usual, False), (usual / 100, False), (usual * 100, False), (LEAST_REGULARISATION, True)
    for regularisation, pivoting in ladder:
        check_clock()
        if not here.embedding.kkt.factor(regularisation * balance, regularisation / balance, pivoting):
            continue
        move = _predict_and_correct(here)
        if move.error < (best.error if best else np.inf):
            best, usual = move, usual if pivoting else regularisation
        if move.error <= TOLERABLE_ERROR:
            break
    return best, min(max(usual, LEAST_REGULARISATION), MOST_REGULARISATION)


def _predict_and_correct(here: Linearisation) -> Move:
    point, embedding = here.point, here.embedding
    here.prepare()
    aim = Aim(1.0, point.s, point.tau * point.kappa)
    direction = here.direction(aim)
    if embedding.cones.matrices:
        direction, _ = here.refined(direction, aim)  # a Schur complement is too rough even to predict with
    predictor = here.step(direction, aim)
    reach = here.longest(predictor, 1.0)

    centring = (1 - reach) * min((1 - reach) ** 2, FLAT_CENTRING if embedding.cones.is_flat else 1.0)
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
    share = CAUTIOUS_SHARE + (USUAL_SHARE - CAUTIOUS_SHARE) * min(move.length, 1.0)
    if embedding.cones.is_flat:
        reach = 1 - (1 - reach) * FLAT_MARGIN
    return Move(move.step, move.length, min(max(reach, share), BOLD_SHARE), error)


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
