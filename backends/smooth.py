"""The smooth part of a Program's objective at a point, and along a line through it.

A point keeps the argument of every term, so a line search costs one product with the data however many steps it tries.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from karush.backends.linalg.curvature import Curvature, diagonal_or_form, stiffness_of, weighted
from karush.backends.program import Affine, Program, Term
from karush.function import Array, Hessian

# A point is on the edge of a domain if a step outwards of this share of its distance from the centre leaves it.
EDGE = 1e-14


def is_square(term: Term) -> bool:
    """Whether the term is a weighted sum of squares."""
    piecewise = term.function.piecewise
    return (
        piecewise is not None
        and piecewise.softness > 0
        and isinstance(piecewise.lower, float)
        and isinstance(piecewise.upper, float)
        and piecewise.lower == -np.inf
        and piecewise.upper == np.inf
    )


def square_weights(term: Term) -> Array:
    """h such that a sum of squares is h . z^2 / 2."""
    assert term.function.piecewise is not None
    return term.weight / term.function.piecewise.softness


def _has_cusp(term: Term) -> bool:
    """Whether its curvature is infinite at zero, as that of |z|^1.5 is, although zero is inside its domain."""
    return 1 < (term.function.degree or 0) < 2 and not term.function.has_domain


def _near_cusp(term: Term, z: Array, earlier: Array | None) -> Array:
    """Where to read the curvature of such a term.

    At zero it would hold an entry still for ever, so it is read at the size of the others. An entry that has just
    crossed zero would swing back as far, so it is read where it equals the slope of the gradient's chord through zero.
    """
    degree = term.function.degree or 0.0
    if earlier is not None:
        z = np.where(z * earlier.reshape(z.shape) < 0, (degree - 1) ** (1 / (2 - degree)) * z, z)
    return z if z.all() else np.where(z != 0, z, np.abs(z).mean() or 1.0)


class Smooth:
    """The linear cost, the quadratics and the given terms (by default, all the smooth ones)."""

    def __init__(self, program: Program, terms: Sequence[Term] | None = None) -> None:
        self.program = program
        self.terms = [term for term in program.terms if term.function.smooth] if terms is None else list(terms)
        self.quadratics = program.quadratics
        # Lists of arguments, moves, slopes and curvatures all follow this order: terms, then quadratics.
        self.affines: list[Affine] = [term.argument for term in self.terms] + [q.argument for q in self.quadratics]

    def at(self, x: Array) -> Point:
        is_origin = not np.count_nonzero(x)
        return Point(self, x, [affine.offset if is_origin else affine(x) for affine in self.affines])

    def inside(self, x: Array) -> tuple[Point, list[Array] | None]:
        """A point near x whose arguments are inside their domains, and by how much the true arguments exceed those.

        An argument that had to be moved on its own is free to stray from x. Newton steps close that gap (None if
        there is none) as they do an equality's.
        """
        for term in self.terms:
            parts = term.argument.matrix.parts
            if term.function.has_domain and len(parts) == 1 and parts[0][1].is_selection:
                (place, part), z = parts[0], term.argument(x)
                squares, x = part.gram_diagonal(np.ones(len(z))), x.copy()
                x[place] += part.T @ (_moved_inside(term, z) - z) / np.where(squares > 0, squares, 1.0)
        point = self.at(x)
        if point.value < np.inf and not any(term.function.has_domain for term in self.terms):
            return point, None
        moved = [*map(_moved_inside, self.terms, point.arguments), *point.arguments[len(self.terms) :]]
        strays = [true - z for true, z in zip(point.arguments, moved)]
        return (Point(self, x, moved, point.products), strays) if any(map(np.any, strays)) else (point, None)


def _moved_inside(term: Term, argument: Array) -> Array:
    z = argument.reshape(term.groups, -1)
    centre = term.function.interior(*z.shape)
    is_inside = np.isfinite(term.function.value(z + EDGE * (z - centre)))
    return np.where(is_inside[:, None], z, centre).ravel()


class Point:
    """Everything is worked out on first use. Outside the domain the value is infinite."""

    def __init__(self, smooth: Smooth, x: Array, arguments: list[Array], products: list[Array] | None = None) -> None:
        self.smooth, self.x, self.arguments = smooth, x, arguments
        count = len(smooth.terms)
        self.grouped = [(term, z.reshape(term.groups, -1)) for term, z in zip(smooth.terms, arguments)]
        if products is None:
            products = [quadratic.form @ z for quadratic, z in zip(smooth.quadratics, arguments[count:])]
        self.products = products
        self.earlier: Sequence[Array | None] = [None] * count  # the arguments at the point before

    @cached_property
    def _expanded(self) -> list[tuple[Term, Array, tuple[Array, Array, Hessian] | None]]:
        return [(term, z, term.function.expansion(z)) for term, z in self.grouped]

    @cached_property
    def value(self) -> float:
        program = self.smooth.program
        total = program.linear.dot(self.x) + program.constant
        for term, z, known in self._expanded:
            total += term.weight.dot(known[0] if known else term.function.value(z))
        for z, product in zip(self.arguments[len(self.grouped) :], self.products):
            total += z @ product / 2
        return float(total) if total == total else np.inf

    @cached_property
    def slopes(self) -> list[Array]:
        """The gradient with respect to each argument."""
        return [
            weighted(term.weight, known[1] if known else term.function.gradient(z)).ravel()
            for term, z, known in self._expanded
        ] + self.products

    @cached_property
    def gradient(self) -> Array:
        total = self.smooth.program.linear.astype(self.x.dtype)
        for affine, slope in zip(self.smooth.affines, self.slopes):
            affine.matrix.add_transposed(slope, total)
        return total

    @cached_property
    def curvatures(self) -> list[Curvature]:
        found = []
        for (term, z, known), earlier in zip(self._expanded, self.earlier):
            hessian = (
                known[2] if known else term.function.hessian(_near_cusp(term, z, earlier) if _has_cusp(term) else z)
            )
            found.append(Curvature(term.argument.matrix, stiffness_of(hessian, term.weight, z.shape[1])))
        return found + [Curvature(q.argument.matrix, diagonal_or_form(q.form)) for q in self.smooth.quadratics]

    def hessian_times(self, v: Array) -> Array:
        total = np.zeros(len(v))
        for piece in self.curvatures:
            piece.matrix.add_transposed(piece.resist(piece.matrix @ v), total)
        return total

    def with_terms(self, terms: Sequence[Term]) -> Point:
        """The same point, for terms that have the same arguments."""
        point = Point(Smooth(self.smooth.program, terms), self.x, self.arguments, self.products)
        point.earlier = self.earlier
        return point

    def along(self, direction: Array, moves: list[Array] | None = None) -> Line:
        """`moves` is how each argument changes with the direction, where that is already known."""
        if moves is None:
            moves = [affine.matrix @ direction for affine in self.smooth.affines]
        return Line(self, direction, moves)


class Line:
    def __init__(self, origin: Point, direction: Array, moves: list[Array]) -> None:
        self.origin, self.direction, self.moves = origin, direction, moves
        smooth = origin.smooth
        self._tilt = smooth.program.linear.dot(direction)
        self._turns = [quadratic.form @ move for quadratic, move in zip(smooth.quadratics, moves[len(smooth.terms) :])]

    def at(self, step: float) -> Point:
        origin = self.origin
        point = Point(
            origin.smooth,
            origin.x + step * self.direction,
            [z + step * move for z, move in zip(origin.arguments, self.moves)],
            [product + step * turn for product, turn in zip(origin.products, self._turns)],
        )
        point.earlier = origin.arguments
        return point

    def slope(self, point: Point) -> float:
        """The derivative along the line at one of its points."""
        total = self._tilt
        for slope, move in zip(point.slopes, self.moves):
            total += slope.dot(move)
        return float(total)

    def bend(self, point: Point) -> float:
        """The second derivative along the line at one of its points."""
        count = len(point.grouped)
        pushes = [piece.resist(move) for piece, move in zip(point.curvatures[:count], self.moves)] + self._turns
        return float(sum(push @ move for push, move in zip(pushes, self.moves)))
