"""The first iterate."""

from __future__ import annotations

import numpy as np

from karush.backends.conic.embedding import Embedding, Point

REGULARISATION = 1e-8
CLEARANCE = 1e-2  # the least distance from the cones' boundary, in the units of the scaled program


def starting_point(embedding: Embedding) -> Point:
    """The least-squares s and z, pushed into the cones as Mehrotra does; or the centre, if a cone is not symmetric."""
    cones, kkt, centre = embedding.cones, embedding.kkt, embedding.cones.centre()
    central = Point(np.concatenate([np.zeros(kkt.variables), centre]), centre, 1.0, 1.0)
    if not cones.is_symmetric:
        return central
    cones.scale(centre, centre)
    kkt.update()
    if not kkt.factor(REGULARISATION, REGULARISATION):
        return central
    if not cones.degree:
        return Point(kkt.solve(-embedding.data), centre, 1.0, REGULARISATION)

    primal, dual = (kkt.solve(-embedding.data * (embedding.signs == sign)) for sign in (1, -1))
    s, z = -primal[embedding.z], dual[embedding.z]
    s[: cones.parts[0].rows.start] = 0.0
    if cones.is_flat:  # mirrored, so that one large violation does not push every entry out
        s, z = np.abs(s), np.where(centre > 0, np.abs(z), z)
    s, z = (v + (max(-1.5 * cones.margin(v), 0.0) + CLEARANCE) * centre for v in (s, z))
    s, z = s + s @ z / (2 * z @ centre) * centre, z + s @ z / (2 * s @ centre) * centre
    return Point(np.concatenate([primal[embedding.x], z]), s, 1.0, float(s @ z) / cones.degree)
