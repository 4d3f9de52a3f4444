"""An early proof for a large Program with a ridge penalty.

The gradient g that is left can be added to the ridge's slope, which balances the dual equations exactly at the cost of
a duality gap of g' inv(ridge) g / 2. That proves the value when g is only the root of the tolerance. The few variables
that the ridge leaves out, such as a bias, are balanced by a Newton step of their own.
"""

from __future__ import annotations

import numpy as np

from karush.backends.linalg.dense import Packing
from karush.backends.linalg.factor import Cholesky
from karush.backends.linalg.layout import SMALL
from karush.backends.newton.hessians import SHIFT
from karush.backends.operators import Diagonal
from karush.backends.program import Candidate, Program, Term
from karush.backends.smooth import Point, is_square, square_weights
from karush.function import Array


class Ridge:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.terms: dict[int, tuple[slice, Term, Array]] = {}  # by the start of the block, with its coefficients
        self.inverse = np.zeros(program.size)
        for term in filter(is_square, program.terms):
            match term.argument.matrix.parts:
                case [(place, Diagonal(values=values))] if values.all():
                    self.terms[place.start] = place, term, values
                    self.inverse[place] = 1 / (square_weights(term) * values**2)
        self.rest = Packing([block for block in program.blocks if block.start not in self.terms])
        self.applies = bool(self.terms) and self.rest.size <= SMALL and not (program.constraints or program.quadratics)

    def gap(self, point: Point) -> float:
        return float(point.gradient @ (self.inverse * point.gradient)) / 2

    def candidate(self, point: Point) -> Candidate:
        x, gradient = point.x.copy(), point.gradient.copy()
        slopes = dict(zip(point.smooth.terms, point.slopes))
        if self.rest.size:
            step = Cholesky(self.rest.fold(0 * x, point.curvatures, {}), SHIFT)(-self.rest.gather(gradient))
            self.rest.scatter(self.rest.gather(x) + step, x)
            for term, piece in zip(point.smooth.terms, point.curvatures):
                if parts := self.rest.parts(piece):
                    change = piece.resist(np.sum([part @ step[place] for place, part in parts], axis=0))
                    slopes[term] = slopes[term] + change
                    piece.matrix.add_transposed(change, gradient)
        for place, term, values in self.terms.values():
            slopes[term] = slopes[term] - gradient[place] / values
        return Candidate(x, slopes={term: slope.reshape(term.groups, -1) for term, slope in slopes.items()})
