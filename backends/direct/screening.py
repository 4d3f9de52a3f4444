"""Setting aside the rows of a tall piecewise-linear loss that are already far from their kink.

At the optimum only about as many rows lie on a kink as there are variables. The others add a fixed slope, so the last
two thirds of the iterations can run on a small Program. It is a guess: the certificate judges the whole Program, and
the whole iterate is kept to go back to.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from karush.backends.direct.pairs import Kink
from karush.backends.direct.state import State
from karush.backends.program import Affine, Candidate, Term
from karush.function import Array

LEAST_WORK = 50_000  # multiplications in a product with the term's matrix
LEAST_ROWS_PER_COLUMN = 6
KEPT_PER_COLUMN = 2
LEAST_STEP = 0.3  # a shorter step says little about how far there is to go
MOST_KEPT = 0.3


def can_screen(kink: Kink) -> bool:
    matrix = kink.matrix
    is_tall = matrix.work >= LEAST_WORK and matrix.shape[0] >= LEAST_ROWS_PER_COLUMN * matrix.shape[1]
    return is_tall and kink.rows is None and kink.softness is None


class Screened:
    """The same iterate on a smaller Program."""

    def __init__(self, whole: State, kink: Kink, is_kept: Array, argument: Affine) -> None:
        program, self.term, self.is_kept = whole.program, kink.term, is_kept
        self.slopes = np.where(is_kept, 0.0, np.where(kink.argument > 0, kink.upper, kink.lower))
        self.part = Term(kink.term.function, argument, kink.term.weight[is_kept])
        smaller = replace(
            program,
            linear=program.linear + kink.matrix.T @ self.slopes,
            constant=program.constant + float(self.slopes @ kink.term.argument.offset),
            terms=tuple(self.part if term is kink.term else term for term in program.terms),
        )
        # Setting rows aside can only lower the optimum, and a right guess does not.
        self.floor = whole.objective() - 2 * whole.gap
        pairs = np.ones(whole.count, bool)
        pairs[kink.above] = pairs[kink.below] = is_kept
        self.state = State(smaller, whole.point.x)
        self.state.s, self.state.z, self.state.multipliers = whole.s[pairs], whole.z[pairs], whole.multipliers

    def restore(self, candidate: Candidate) -> Candidate:
        slopes, every = dict(candidate.slopes), self.slopes.copy()
        every[self.is_kept] = slopes.pop(self.part).ravel()
        return replace(candidate, slopes=slopes | {self.term: every[:, None]})


def screen(state: State, kink: Kink, step: float, caution: float) -> Screened | None:
    """Keeps the rows that `caution` times the last Newton direction could carry to their kink, if those are few."""
    if step < LEAST_STEP or state.strays or len(kink.moves) < 2:
        return None
    earlier, moves = kink.moves[0], np.abs(kink.moves[1])
    if moves @ moves > earlier @ earlier:
        return None
    distances = np.abs(kink.argument) / np.maximum(moves, np.sqrt(moves @ moves / len(moves)))
    fewest = KEPT_PER_COLUMN * state.program.size
    is_kept = distances <= max(caution, np.partition(distances, fewest)[fewest])
    kept = np.flatnonzero(is_kept)
    if not fewest < len(kept) <= MOST_KEPT * len(is_kept) + fewest / 2 or not (rows := kink.matrix.rows(kept)):
        return None
    return Screened(state, kink, is_kept, Affine(rows, kink.term.argument.offset[kept]))
