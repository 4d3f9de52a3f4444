"""Units for the variables, taken from the curvature of the objective, and the longest safe step in those units."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import scipy.linalg

from karush.backends.linalg.curvature import Curvature, GroupHessian
from karush.backends.linalg.dense import Packing
from karush.backends.operators import Operator
from karush.backends.program import Term
from karush.backends.smooth import Point
from karush.function import Array

POWER_STEPS = 12
EXPLICIT_FORM = 1 << 22  # entries; of a larger form only the mean diagonal entry is estimated
RIDGE = 1e-12
WHITENED_UP_TO = 300  # variables
KRYLOV_STEPS = 50
LEAST_SECANT_SHARE = 0.02


def stiff_pieces(point: Point) -> list[Curvature]:
    """The curvature near the point, with the slope of a chord standing in where a loss is flat or has kinks."""
    pieces = [
        Curvature(term.argument.matrix, _stiffness(term, z, slope))
        for (term, z), slope in zip(point.grouped, point.slopes)
    ]
    return pieces + [Curvature(quadratic.argument.matrix, quadratic.form) for quadratic in point.smooth.quadratics]


def _stiffness(term: Term, z: Array, slope: Array) -> Array:
    function, weight, reach = term.function, np.repeat(term.weight, term.width), np.abs(z).mean()
    if not function.smooth:
        return weight / (reach or 1.0)
    own = np.nan_to_num(GroupHessian(function.hessian(z), term.weight, term.width).diagonal(), posinf=0.0)
    if function.smoothness == np.inf or not reach:
        return own
    chord = min(np.abs(slope).mean() / reach, function.smoothness * weight.mean())
    return own + weight * (max(chord / 2 - own.mean(), LEAST_SECANT_SHARE * chord) / weight.mean())


def _diagonal(stiffness: Array | Operator | None) -> Array:
    if not isinstance(stiffness, Operator):
        return np.asarray(stiffness)
    if stiffness.entries <= EXPLICIT_FORM:
        return np.maximum(stiffness.explicit().diagonal(), 0.0)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], stiffness.shape[0])
    return np.full(len(signs), abs(signs @ (stiffness @ signs)) / len(signs))


def jacobi(pieces: Sequence[Curvature], size: int) -> Array:
    """The diagonal of the pieces' sum, made positive."""
    total = sum((piece.matrix.gram_diagonal(_diagonal(piece.stiffness)) for piece in pieces), np.zeros(size))
    is_known = (total > 0) & np.isfinite(total)
    return np.where(is_known, total, np.median(total[is_known]) if is_known.any() else 1.0)


class Metric:
    """A positive definite M, in which a step is x - t inv(M) g. Without `pieces` it is diagonal."""

    def __init__(self, diagonal: Array, pieces: Sequence[Curvature] = ()) -> None:
        self.diagonal, self.whole, self.inverse = diagonal, None, None
        if pieces:
            units = diagonal**-0.5
            blocks = {place.start: place for piece in pieces for place, _ in piece.matrix.parts}
            packing, balanced = Packing([blocks[start] for start in sorted(blocks)]), np.zeros((len(units),) * 2)
            used = packing.gather(np.arange(len(units)))
            balanced[np.ix_(used, used)] = packing.fold(0 * units, pieces, {})
            balanced *= units * units[:, None]
            np.fill_diagonal(balanced, 1 + RIDGE)
            self.whole = balanced / units / units[:, None]
            self.inverse = scipy.linalg.pinvh(balanced, check_finite=False) * units * units[:, None]

    def solve(self, gradient: Array) -> Array:
        return gradient / self.diagonal if self.inverse is None else self.inverse @ gradient

    def square(self, move: Array) -> float:
        return float(move @ (self.diagonal * move if self.whole is None else self.whole @ move))

    def inverse_square(self, pieces: Sequence[Curvature], force: Array) -> float:
        """force' inv(H) force from below, for the pieces' sum H, by conjugate gradients."""
        total, direction = 0.0, self.solve(force)
        size = float(force @ direction)
        for _ in range(KRYLOV_STEPS):
            if not size > np.finfo(float).eps * total:
                break
            push = _times(pieces, direction) + RIDGE * self.diagonal * direction
            length = size / float(direction @ push)
            total, force = total + length * size, force - length * push
            previous, size = size, float(force @ self.solve(force))
            direction = self.solve(force) + size / previous * direction
        return total

    def largest_curvature(self, pieces: Sequence[Curvature], rng: np.random.Generator) -> float:
        """The largest eigenvalue of inv(M) times the pieces' sum, by the power method."""
        v, found = self.solve(rng.normal(size=len(self.diagonal)) * self.diagonal**0.5), 0.0
        for _ in range(POWER_STEPS):
            push = _times(pieces, v)
            if not push.any():
                return 0.0
            following = self.solve(push)
            found = float(push @ following / (push @ v))
            v = following / found
        return found


def _times(pieces: Sequence[Curvature], v: Array) -> Array:
    total = np.zeros(len(v))
    for piece in pieces:
        piece.matrix.add_transposed(piece.resist(piece.matrix @ v), total)
    return total
