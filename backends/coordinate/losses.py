"""The smooth parts of the objective, each followed at its own argument z."""

from __future__ import annotations

from typing import Any

import numpy as np

from karush.backends.boxed.pieces import pieces_of
from karush.backends.boxed.split import CENTRE, Split, diagonal_of, selection_of, split_of
from karush.backends.program import Affine, Candidate, Constraint, Program, Quadratic, Term
from karush.function import Array

STIFFENING = 4.0


class Loss:
    is_quadratic = True
    is_stored = True  # its Hessian is A' diag(weights) A, so the sweeps work from the columns of A

    def __init__(self, argument: Affine) -> None:
        self.argument, self.matrix, self.z = argument, argument.matrix, argument.offset

    def argument_at(self, x: Array) -> Array:
        return self.argument(x)

    def value(self, z: Array) -> float:
        raise NotImplementedError

    def slope(self) -> Array:
        raise NotImplementedError

    def downdate(self) -> Array | None:
        """v, of shape (groups, width), where each group's Hessian is its weights minus v v'."""
        return None

    def weights(self, damping: float) -> Array:
        """A diagonal that is at least the Hessian in z."""
        raise NotImplementedError

    def add_curvature(self, variables: Array, damping: float, diagonal: Array, forms: list[Any]) -> None:
        """Add the part of the Hessian on these variables that `weights` does not give."""


class Squares(Loss):
    def __init__(self, argument: Affine, weights: Array) -> None:
        super().__init__(argument)
        self._weights = weights

    def value(self, z: Array) -> float:
        return float(z.dot(self._weights * z)) / 2

    def slope(self) -> Array:
        return self._weights * self.z

    def weights(self, damping: float) -> Array:
        return self._weights


class Equality(Squares):
    """stiffness z^2 / 2, where z is the row's residual plus its multiplier over the stiffness."""

    def __init__(self, constraint: Constraint, stiffness: float) -> None:
        super().__init__(constraint.affine, np.array([stiffness]))
        self.constraint, self.shift, self.previous = constraint, np.zeros(1), np.inf

    @property
    def residual(self) -> float:
        return float(self.z[0] - self.shift[0])

    def argument_at(self, x: Array) -> Array:
        return self.argument(x) + self.shift

    def update_multiplier(self, is_lagging: bool) -> None:
        """It stiffens too, if it is the largest error and the last update did not much reduce it."""
        residual, multiplier = self.residual, self.slope()
        if is_lagging and abs(residual) > abs(self.previous) / STIFFENING:
            self._weights = STIFFENING * self._weights
        self.shift, self.previous = multiplier / self._weights, residual
        self.z = self.shift + residual


class Form(Loss):
    is_stored = False

    def __init__(self, quadratic: Quadratic) -> None:
        super().__init__(quadratic.argument)
        self.form, self.pieces = quadratic.form, pieces_of(quadratic)
        self._last: tuple[Array, Array] | None = None

    def _product(self, z: Array) -> Array:
        if self._last is None or self._last[0] is not z:
            self._last = z, self.form @ z
        return self._last[1]

    def value(self, z: Array) -> float:
        return float(z @ self._product(z)) / 2

    def slope(self) -> Array:
        return self._product(self.z)

    def add_curvature(self, variables: Array, damping: float, diagonal: Array, forms: list[Any]) -> None:
        forms += [piece.block(variables) for piece in self.pieces]


class Curved(Loss):
    is_quadratic = False

    def __init__(self, term: Term) -> None:
        super().__init__(term.argument)
        self.term, self.selection = term, selection_of(term.argument) if term.width == 1 else None
        self.is_stored = self.selection is None

    def _rows(self, z: Array) -> Array:
        return z.reshape(self.term.groups, -1)

    def value(self, z: Array) -> float:
        function, rows = self.term.function, self._rows(z)
        # On the edge of a domain the value may be finite although the slope is not.
        if function.has_domain and not np.isfinite(function.gradient(rows)).all():
            return np.inf
        return float(self.term.weight @ function.value(rows))

    def slope(self) -> Array:
        return (self.term.weight[:, None] * self.term.function.gradient(self._rows(self.z))).ravel()

    def downdate(self) -> Array | None:
        vectors = None if self.term.width == 1 else self.term.function.hessian(self._rows(self.z)).downdate
        return None if vectors is None else np.sqrt(self.term.weight)[:, None] * vectors

    def weights(self, damping: float) -> Array:
        function, z = self.term.function, self._rows(self.z)
        hessian = function.hessian(z)
        weights = np.zeros(z.shape) if hessian.diagonal is None else hessian.diagonal
        if hessian.blocks is not None:
            weights = weights + np.abs(hessian.blocks).sum(axis=2)
        if hessian.congruence is not None:
            sums = np.abs(hessian.congruence).sum(axis=1)
            weights = weights + np.outer(sums, sums).reshape(z.shape)
        typical = function.smoothness if function.smoothness < np.inf else np.median(weights) or 1.0
        return (self.term.weight[:, None] * (weights + damping * typical)).ravel()

    def add_curvature(self, variables: Array, damping: float, diagonal: Array, forms: list[Any]) -> None:
        if self.selection is not None:
            rows, own, scale = self.selection
            whole = np.zeros(self.matrix.shape[1])
            whole[own] = self.weights(damping)[rows] * scale**2
            diagonal += whole[variables]


def losses_of(split: Split) -> list[Loss]:
    found: list[Loss] = []
    for quadratic in split.quadratics:
        weights = diagonal_of(quadratic.form)
        found.append(Form(quadratic) if weights is None else Squares(quadratic.argument, weights))
    return found + [Curved(term) for term in split.smooth]


def starting_point(program: Program, start: Candidate | None) -> Array:
    """Within the bounds, and moved towards the inside of each domain unless a given start is there already."""
    split = split_of(program)
    x = np.minimum(np.maximum(split.table[CENTRE] if start is None else start.x, program.lower), program.upper)
    for term in split.smooth:
        if term.function.has_domain and (start is None or not np.isfinite(Curved(term).value(term.argument(x)))):
            z = term.argument(x)
            matrix, wanted = term.argument.matrix, term.function.interior(term.groups, term.width).ravel() - z
            sizes = matrix.gram_diagonal(np.ones(len(z)))
            direction = matrix.T @ wanted / np.where(sizes > 0, sizes, np.inf)
            image = matrix @ direction
            x = np.clip(x + direction * (image @ wanted) / (image @ image or 1.0), program.lower, program.upper)
    return x
