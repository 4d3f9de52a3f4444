"""What a duality gap is measured against where the value itself will not do: it is zero, or lost in rounding."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from karush.backends.program import Program, Term
from karush.compiler.certificate.scales import ROUNDING, Sizes, curvature_sizes
from karush.function import Array

# A value that is the small difference of large terms is measured against this share of them, but against no more than
# this many times itself, unless it is lost in their rounding.
CANCELLATION_SHARE, MOST_CANCELLATION, VALUE_ROUNDING = 1e-5, 30.0, 5 * ROUNDING
# A piece of the objective counts as zero below tol times this share of its own scale.
ZERO_SHARE = 1e-2
# A square does so below tol times tol, or times this if that is less.
ZERO_SHARE_OF_SQUARES = 1e-6
# And the whole value only if it is within this many gaps of zero.
ZERO_WITHIN_GAPS = 10.0
# Rounding excuses no more than this share of the objective's terms, or a point far along a ray would pass.
MOST_ROUNDING = 1e-5


class Pieces(NamedTuple):
    """Summands of the objective, and for each what it would be if its argument were as large as its terms."""

    values: Array
    scales: Array
    are_squares: bool


def _is_square_like(term: Term) -> bool:
    function = term.function
    return bool(function.piecewise and function.piecewise.softness) or (function.degree or 1) > 1


def _pieces(program: Program, sizes: Sizes, tol: float) -> Iterator[Pieces]:
    point = sizes.point
    yield Pieces(program.linear * point.x, np.abs(program.linear) * sizes.typical, False)
    for quadratic, product in zip(program.quadratics, point.form_products):
        z, extent = quadratic.argument(point.x), sizes.of_rows(quadratic.argument)
        rounding = ROUNDING / tol**2 * np.minimum(np.abs(z), extent) @ quadratic.form.magnitude(np.abs(z))
        yield Pieces(
            np.array([z @ product / 2]), np.array([extent @ quadratic.form.magnitude(extent) + rounding]), True
        )
    for term in program.terms:
        function, reading = term.function, point.readings[term]
        scales, are_squares = np.zeros(term.groups), _is_square_like(term)
        if function.smooth and not function.piecewise and (function.degree or 1) == 1:
            # Near its least value a smooth function is a square.
            extent, are_squares = sizes.of_groups(term), True
            scales = np.einsum("gw,gw->g", extent, curvature_sizes(function, reading.inside, extent))
            scales = np.minimum(scales, extent.sum(axis=1)) if function.has_domain else scales
        elif function.piecewise or function.degree:
            scales = np.nan_to_num(np.abs(function.value(sizes.of_groups(term))), posinf=0.0)
        yield Pieces(term.weight * reading.values, term.weight * scales, are_squares)


def value_floor(
    program: Program, sizes: Sizes, cancelling: float, in_arguments: float, gap: float, tol: float
) -> float:
    """When every argument moves by its own size, the objective's functions move by `in_arguments` and the rest of the
    Lagrangian by `cancelling`. The first excuses only rounding: a large level under small differences hides no error.

    Each piece is compared with its own scale, so that one in large units does not make the others count as zero.
    """
    moving = cancelling + in_arguments
    point = sizes.point
    rest, rest_size, zero = program.constant, 0.0, ZERO_SHARE * moving
    for values, scales, are_squares in _pieces(program, sizes, tol):
        vanishes = np.abs(values) <= tol * (min(tol, ZERO_SHARE_OF_SQUARES) if are_squares else ZERO_SHARE) * scales
        rest, rest_size = rest + values[~vanishes].sum(), rest_size + np.abs(values[~vanishes]).sum()
        zero += 2 * np.abs(values[vanishes]).sum() / tol if are_squares else ZERO_SHARE * scales.sum()
    may_be_zero = point.value_size <= ZERO_WITHIN_GAPS * gap
    if may_be_zero and min(abs(rest), rest_size) <= tol * ZERO_SHARE * moving:
        return float(zero)
    rounding = ROUNDING * sum(float(extent @ product) for extent, product in sizes.of_forms)
    rounding = max(min(rounding, MOST_ROUNDING * point.terms_size), VALUE_ROUNDING * moving)
    return max(min(CANCELLATION_SHARE * cancelling, MOST_CANCELLATION * point.value_size), rounding / tol)


def least_value(program: Program) -> float:
    """The dual function at zero, less the constant: the least values of the objective's parts on their own."""
    costly = program.linear != 0
    cheapest = np.where(program.linear > 0, program.lower, program.upper)
    total = float(program.linear[costly] @ cheapest[costly])
    for term in program.terms:
        found = term.function.conjugate(np.zeros((term.groups, term.width))) if total > -np.inf else None
        if found is None or found[0].any():
            return -np.inf
        total -= float(term.weight @ found[1])
    return total
