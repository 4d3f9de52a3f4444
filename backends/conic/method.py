"""Mehrotra's predictor-corrector method on the homogeneous embedding."""

from __future__ import annotations

import os
from collections.abc import Iterator

import numpy as np

from karush.backends.conic.embedding import Embedding, Linearisation, Point
from karush.function import Array

TO_BOUNDARY = float(os.environ.get("TB", 0.99))  # the share of the longest step that is taken
SHORTEST_STEP = 1e-6
REG = float(os.environ.get("REG", 1e-10))
# Regularisation and pivoting: each is tried when the one before gives a step that misses its equations badly.
LADDER = ((REG, False), (REG * 100, False), (REG / 1e3, True))
TOLERABLE_ERROR = float(os.environ.get("TE", 30))
RB=float(os.environ.get("RB", 1)); BP=float(os.environ.get("BP", 1))
DEBUG = os.environ.get("DEBUG")


def iterates(embedding: Embedding) -> Iterator[tuple[Linearisation, float]]:
    """Each iterate with the length of the step that led to it, until no step can be made."""
    point, length = starting_point(embedding), 0.0
    while True:
        here = Linearisation(embedding, point)
        yield here, length
        try:
            embedding.cones.scale(point.s, here.z)
            embedding.kkt.update()
            step, length = _reliable_step(here)
        except np.linalg.LinAlgError:
            return
        if step is None or not length > SHORTEST_STEP:
            return
        point = point.moved(step, length)


def _reliable_step(here: Linearisation) -> tuple[Point | None, float]:
    best: tuple[Point | None, float] = None, 0.0
    least, balance = np.inf, (here.dual_size / here.primal_size) ** BP
    for regularisation, pivoting in LADDER:
        if here.embedding.kkt.factor(regularisation * balance * RB, regularisation / balance / RB, pivoting):
            step, length, error = _predict_and_correct(here)
            if DEBUG:
                print(f"      reg {regularisation:.0e} err {error:.1e} len {length:.3f}")
            if error < least:
                best, least = (step, length), error
            if error <= TOLERABLE_ERROR:
                break
    return best


def _predict_and_correct(here: Linearisation) -> tuple[Point, float, float]:
    point, embedding = here.point, here.embedding
    here.prepare()
    aim = 1.0, point.s, point.tau * point.kappa
    predictor = here.step(here.direction(*aim), *aim)
    centring = (1 - here.longest(predictor, 1.0)) ** 3
    target = centring * here.mu
    shift = embedding.cones.shift(target, predictor.s, predictor.v[embedding.z])
    aim = 1 - centring, shift, point.tau * point.kappa + predictor.tau * predictor.kappa - target
    solution, error = here.refined(here.direction(*aim), *aim[:2])
    step = here.step(solution, *aim)
    return step, TO_BOUNDARY * here.longest(step, 1 / TO_BOUNDARY), error


def starting_point(embedding: Embedding) -> Point:
    """The least-squares s and z, pushed into the cones as Mehrotra does; or the centre, if a cone is not symmetric."""
    cones, kkt, centre = embedding.cones, embedding.kkt, embedding.cones.centre()
    v = np.concatenate([np.zeros(kkt.variables), centre])
    if not cones.is_symmetric:
        return Point(v, centre, 1.0, 1.0)
    cones.scale(centre, centre)
    kkt.update()
    if not kkt.factor(1e-8, 1e-8):
        return Point(v, centre, 1.0, 1.0)
    is_primal = embedding.signs > 0
    primal, dual = kkt.solve(-embedding.data * is_primal), kkt.solve(-embedding.data * ~is_primal)
    if len(embedding.problem.P.rows):
        primal = dual = primal + dual
    if not cones.degree:
        return Point(primal, centre, 1.0, 1e-8)
    s, z = -primal[embedding.z], dual[embedding.z].copy()
    s[: cones.parts[0].rows.start] = 0.0
    s, z = (_inside(u, cones.margin(u), centre) for u in (s, z))
    gap = s @ z
    s, z = s + gap / (2 * z @ centre) * centre, z + gap / (2 * s @ centre) * centre
    return Point(np.concatenate([primal[embedding.x], z]), s, 1.0, float(s @ z) / cones.degree)


def _inside(v: Array, margin: float, centre: Array) -> Array:
    return v + (max(-1.5 * margin, 0.0) + float(os.environ.get("IN", 1e-2))) * centre
