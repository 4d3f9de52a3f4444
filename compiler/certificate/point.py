"""A Program evaluated at one point, and the Lagrangian's pieces there."""

from __future__ import annotations

from dataclasses import dataclass
from math import isqrt

import numpy as np

from karush.backends.program import Constraint, Program, Term
from karush.function import Array

# An eigenvalue this small beside the largest is zero.
SINGULAR = 1e-12


@dataclass(frozen=True)
class Reading:
    """A term at the point: its argument, that moved into the domain, and the function's values there."""

    raw: Array
    inside: Array
    values: Array


def _read(term: Term, x: Array) -> Reading:
    raw = term.at(x)
    function = term.function
    inside = function.clip(raw) if function.has_domain else raw
    values = function.value(inside)
    if function.has_domain and term.width > 1 and np.isinf(values).any():
        # On the edge of its domain a perspective such as x log(x / y) is finite only at the origin.
        inside = np.where(np.isinf(values)[:, None], 0.0, inside)
        values = function.value(inside)
    return Reading(raw, inside, values)


def by_row(constraint: Constraint, per_group: Array) -> Array:
    return per_group.reshape(constraint.rows, -1).sum(axis=1)


def by_group(term: Term, per_row: Array) -> Array:
    return per_row.repeat(term.groups // len(per_row))


def as_symmetric(entries: Array) -> Array:
    matrix = entries.reshape(isqrt(len(entries)), -1)
    return (matrix + matrix.T) / 2


def excess(constraint: Constraint, g: Array) -> Array:
    """How far each row of g lies outside what the constraint allows; for a matrix, its positive part."""
    if constraint.kind == "equality":
        return g
    return np.maximum(g, 0.0) if constraint.kind == "inequality" else _positive_part(g)


def admissible(constraint: Constraint, multiplier: Array | None) -> Array:
    """The nearest multiplier of the right sign."""
    return np.zeros(constraint.rows) if multiplier is None else excess(constraint, multiplier)


def where_tight(constraint: Constraint, multiplier: Array, g: Array) -> Array:
    """The multiplier without its parts on the rows, or the eigenvectors, at which the constraint is slack."""
    if constraint.kind != "semidefinite":
        return multiplier * ((g >= 0) | (constraint.kind == "equality"))
    values, vectors = np.linalg.eigh(as_symmetric(g))
    tight = vectors[:, values >= -SINGULAR * np.abs(values).max()]
    return (tight @ (tight.T @ as_symmetric(multiplier) @ tight) @ tight.T).ravel()


def _positive_part(entries: Array) -> Array:
    matrix = as_symmetric(entries)
    if not np.isfinite(matrix).all():
        return np.full(len(entries), np.nan)
    values, vectors = np.linalg.eigh(matrix)
    if values[0] >= 0:
        return matrix.ravel()
    return ((vectors * np.maximum(values, 0.0)) @ vectors.T).ravel()


class Point:
    """The point is first moved into its bounds, and each stand-in for a nested function is set to that function's
    value. So `value` and `sides` are those of the model as it was written."""

    def __init__(self, program: Program, x: Array) -> None:
        self.x = x = np.minimum(np.maximum(x, program.lower), program.upper)
        self.readings: dict[Term, Reading] = {}
        for constraint in program.constraints:
            for term in constraint.terms:
                self.readings[term] = _read(term, x)
            if constraint.epigraph is not None:
                x[constraint.epigraph] = self.bent(constraint)
        self.sides = {constraint: constraint.affine(x) + self.bent(constraint) for constraint in program.constraints}

        self.varying, self.terms_size = float(program.linear.dot(x)), float(np.abs(program.linear).dot(np.abs(x)))
        self.form_products, self.quadratic_value = [], 0.0
        for quadratic in program.quadratics:
            z = quadratic.argument(x)
            self.form_products.append(quadratic.form @ z)
            self.quadratic_value += float(z @ self.form_products[-1]) / 2
        self.varying += self.quadratic_value
        self.terms_size += abs(self.quadratic_value)
        for term in program.terms:
            reading = self.readings[term] = _read(term, x)
            self.varying += float(term.weight.dot(reading.values))
            self.terms_size += float(term.weight.dot(np.abs(reading.values)))
        self.value = self.varying + program.constant

    @property
    def value_size(self) -> float:
        """The value itself, unless an added constant makes it larger than its terms."""
        return min(abs(self.value), self.terms_size)

    def bent(self, constraint: Constraint) -> Array | float:
        return sum((by_row(constraint, t.weight * self.readings[t].values) for t in constraint.terms), 0.0)


def fenchel_young(term: Term, reading: Reading, weight: Array, offered: Array | None) -> tuple[Array, float]:
    """A slope u at which the conjugate is finite, and the gap weight f(z) + (weight f)*(u) - u . z."""
    function, column = term.function, weight[:, None]
    used = weight > 0
    everywhere = np.count_nonzero(used) == len(used)
    if offered is not None:
        direction = offered.reshape(reading.raw.shape) / column
        found = function.conjugate(direction if everywhere else np.where(used[:, None], direction, 0.0))
        if found is not None:
            direction, conjugate = found
            gaps = np.abs(reading.values + conjugate - np.einsum("gw,gw->g", direction, reading.raw))
            return column * direction, float(weight @ (gaps if everywhere else np.where(used, gaps, 0.0)))
    slope = column * function.gradient(reading.inside)
    slope = slope if everywhere else np.where(used[:, None], slope, 0.0)
    return slope, 0.0 if reading.inside is reading.raw else abs(float(np.vdot(slope, reading.inside - reading.raw)))
