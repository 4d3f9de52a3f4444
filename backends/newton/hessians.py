"""Stand-ins for the Hessian where it costs far more than a gradient: a sample of its rows, or an earlier one."""

from __future__ import annotations

import numpy as np

from karush.backends.linalg.curvature import Curvature
from karush.backends.linalg.layout import ENTRY, product_seconds
from karush.backends.linalg.system import NewtonSystem
from karush.backends.program import Term
from karush.backends.smooth import Point, is_square
from karush.function import Array

SHIFT = 1e-13
EXACT_BELOW = 1e-3  # seconds for a factorisation
ROWS_PER_COLUMN = 12  # the least in a sample; each step then cuts the error to about its inverse root
SAMPLE_GROWTH = 3
SLOW = 0.5  # a step that leaves this share of the error was a poor one
FAST = 0.2
LEAST_DAMPING = 1e-4
DAMPING_FALL = 4.0
CURVED_ROWS_PER_COLUMN = 2  # with fewer rows on the curved part of a loss, an undamped step goes far astray
NEARLY_FULL = 0.05  # after a step this near to 1, the quadratic model was a good one
SETTLED = 0.03  # the relative change in curvature below which the last factorisation will do


def sampled(stiffness: Array, count: float, rng: np.random.Generator) -> Array:
    """About `count` entries, drawn in proportion to their size and scaled so that the mean is unchanged."""
    spacing = stiffness.sum() / count
    return np.where(rng.random(len(stiffness)) * spacing < stiffness, np.maximum(stiffness, spacing), 0.0)


def _goes_straight(term: Term) -> bool:
    piecewise = term.function.piecewise
    return piecewise is not None and bool(np.count_nonzero(piecewise.upper - piecewise.lower < np.inf))


class Hessians:
    """Keeps a NewtonSystem factored, about as accurately as pays."""

    def __init__(self, system: NewtonSystem, first: Point, exact: bool, seed: int) -> None:
        self.system, self.zeros = system, np.zeros(len(first.x))
        self.is_constant = all(map(is_square, first.smooth.terms))
        pieces, seconds = first.curvatures, system.layout.seconds
        others = 2 * product_seconds(pieces) + 10 * ENTRY * sum(map(len, first.arguments))
        self.is_exact = exact or system.is_iterative or seconds < max(EXACT_BELOW, others / 2)
        self.share = min(1.0, others / seconds / 2) if system.is_plain else 1.0
        self.least_rows = ROWS_PER_COLUMN * len(first.x)
        self.rng = None if self.is_exact else np.random.default_rng(seed)
        self.factored: list[Curvature] | None = None
        self.is_sampled = False
        kinked = [piece.stiffness for term, piece in zip(first.smooth.terms, pieces) if _goes_straight(term)]
        self.has_straight_parts = bool(kinked)
        is_flat = kinked and sum(map(np.count_nonzero, kinked)) < CURVED_ROWS_PER_COLUMN * len(first.x)  # type: ignore[arg-type]
        self.damping = 1.0 if is_flat and not exact else 0.0

    def update(self, point: Point, equalities: list[Curvature], rate: float, step: float) -> None:
        """`rate` is the share of the error that the last step left, and `step` was its length."""
        if self.factored is not None and self.is_constant:
            return
        if self.has_straight_parts and self.factored is not None:
            self._adapt_damping(rate, step)
        pieces = wholes = self._damped(point) if self.damping else point.curvatures
        if not self.is_exact:
            if self.factored is not None and rate < FAST and not self.is_sampled and self._has_settled(pieces):
                return
            if self.is_sampled and (
                step < SLOW or (rate > SLOW and step < 1 / SLOW and self._has_settled(pieces, 0.3))
            ):
                self.share, self.least_rows = SAMPLE_GROWTH * self.share, SAMPLE_GROWTH * self.least_rows
            pieces = [self._sample(piece) for piece in pieces]
            self.is_sampled = any(piece is not whole for piece, whole in zip(pieces, wholes))
        is_alike = self.factored is not None and abs(step - 1) < NEARLY_FULL
        self.factored = wholes
        self.system.factor(self.zeros, [*pieces, *equalities], SHIFT, is_alike)

    def _adapt_damping(self, rate: float, step: float) -> None:
        if step < SLOW:
            self.damping = min(1.0, max(LEAST_DAMPING, self.damping) / max(step, LEAST_DAMPING))
        elif step >= 1:
            is_needed = self.damping > LEAST_DAMPING and (step > 1 or rate >= FAST)
            self.damping = self.damping / DAMPING_FALL if is_needed else 0.0

    def _damped(self, point: Point) -> list[Curvature]:
        """Where Huber's loss is straight, a share of the curvature of the parabola that lies above it."""
        pieces = list(point.curvatures)
        for position, (term, z, slope) in enumerate(zip(point.smooth.terms, point.arguments, point.slopes)):
            if _goes_straight(term):
                matrix, stiffness = pieces[position]
                assert isinstance(stiffness, np.ndarray)
                chord = np.divide(slope, z, out=np.zeros(len(z)), where=z != 0)
                pieces[position] = Curvature(matrix, np.maximum(stiffness, self.damping * chord))
        return pieces

    def _sample(self, piece: Curvature) -> Curvature:
        rows, stiffness = piece.matrix.shape[0], piece.stiffness
        count = max(self.share * rows, self.least_rows)
        if self.rng is None or self.is_constant or not isinstance(stiffness, np.ndarray) or count > rows / 2:
            return piece
        return Curvature(piece.matrix, sampled(stiffness, count, self.rng))

    def _has_settled(self, pieces: list[Curvature], within: float = SETTLED) -> bool:
        for (_, new), (_, old) in zip(pieces, self.factored or ()):
            if new is not old and not (isinstance(new, np.ndarray) and np.abs(new - old).sum() <= within * new.sum()):
                return False
        return True
