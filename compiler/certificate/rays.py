"""Proofs that a Program has no feasible point, or no least value."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from karush.backends.operators import Operator, Product
from karush.backends.program import Affine, Candidate, Constraint, Program, Term
from karush.compiler.certificate.point import admissible, by_group, by_row
from karush.compiler.certificate.scales import SHARE_WITHOUT_CONSTANT, Scales, relative_excess, worst
from karush.function import Array

# A ray's residuals are held to this whatever the solve's tolerance: a false claim has no "nearly right".
RAY_TOL = 1e-8
# The contradiction, or the descent, must be this large beside its own terms, and this many times the residuals.
LEAST_MARGIN = 1e-10
SAFETY = 1e3
# A ray through linear rows must also hold with no floor, once entries below one of these shares are dropped. Otherwise
# a long chain such as x[t + 1] >= 2 x[t] would be called infeasible because its far end is small beside its near one.
DROPPED_SHARES = (1e-13, 1e-10, 1e-7, 1e-4)
OWN_TOL = 1e-3


@dataclass(frozen=True)
class Conflict:
    """How much each row, bound and domain contributes to the contradiction; only proportions matter."""

    rows: dict[Constraint, Array]
    bounds: Array  # positive for a lower bound, negative for an upper one
    domains: dict[Term, float]
    ray: Candidate
    bound_forces: Array


def _minorant(term: Term, weight: Array, slope: Array) -> tuple[Array, float]:
    """(u, c) such that weight f(z) >= u . z - c throughout the domain."""
    function, used = term.function, weight > 0
    edge = function.clip(slope)
    normal = slope - edge
    support = np.einsum("gw,gw->g", normal, edge)
    found = function.conjugate(np.where(used[:, None], slope / weight[:, None], 0.0)) if used.any() else None
    if found is None:
        return normal, np.inf if used.any() else float(support.sum())
    return np.where(used[:, None], weight[:, None] * found[0], normal), float(
        np.where(used, weight * found[1], support).sum()
    )


def prove_infeasible(program: Program, scales: Scales, ray: Candidate) -> Conflict | None:
    """At a feasible x the multipliers give 0 >= gradient . x + constant. The ray must make that false in the bounds."""
    pieces: list[tuple[Affine, Array]] = []
    weighted = [(term, np.zeros(term.groups)) for term in program.terms if term in ray.slopes]
    multipliers = {c: admissible(c, ray.multipliers.get(c)) for c in program.constraints}
    for constraint, multiplier in multipliers.items():
        pieces.append((constraint.affine, multiplier))
        weighted += [(term, term.weight * by_group(term, multiplier)) for term in constraint.terms]
    margin, margin_size, slopes = 0.0, 0.0, {}
    for term, weight in weighted:
        offered = ray.slopes.get(term, np.zeros(term.argument.rows)).reshape(term.groups, -1)
        slopes[term], conjugate = _minorant(term, weight, offered)
        pieces.append((term.argument, slopes[term].ravel()))
        margin, margin_size = margin - conjugate, margin_size + abs(conjugate)

    gradient, own = np.zeros(program.size), np.zeros(program.size)
    for affine, dual in pieces:
        gradient += affine.matrix.T @ dual
        own += affine.matrix.T.magnitude(np.abs(dual))
        margin += float(dual @ affine.offset)
        margin_size += float(np.abs(dual) @ np.abs(affine.offset))

    # Where only constants and the least values of functions conflict, the columns have no terms of their own.
    least = SHARE_WITHOUT_CONSTANT * max(margin, 0.0) / scales.level
    sizes = scales.column_sizes(own, np.zeros(program.size)) + least / np.where(scales.units > 0, scales.units, np.inf)
    bound = np.where(gradient > 0, program.lower, program.upper)
    taken = np.isfinite(bound) & (np.abs(gradient) > RAY_TOL * sizes)
    margin += float(gradient[taken] @ bound[taken])
    margin_size += float(np.abs(gradient[taken]) @ np.abs(bound[taken]))
    residual = np.where(taken, 0.0, np.abs(gradient))
    # What the residual could contribute at a point as large as the ray's own constants suggest.
    reach = margin_size * float(residual @ scales.units) / (float(own @ scales.units) + least or 1.0)
    if not (worst(residual, sizes) <= RAY_TOL and margin > max(LEAST_MARGIN * margin_size, SAFETY * reach)):
        return None

    rows = {c: np.abs(multiplier) * _row_weights(c, scales) for c, multiplier in multipliers.items()}
    if _has_linear_rows(program) and not weighted and not _cancels(program, multipliers, rows):
        return None
    domains = {
        term: float(np.abs(slopes[term]).ravel() @ term.argument.matrix.magnitude(scales.units))
        for term in program.terms
        if term in slopes
    }
    largest = max([np.abs(gradient).max(initial=0.0), *(np.abs(part).max() for part in multipliers.values())]) or 1.0
    unit_ray = Candidate(
        ray.x, {c: part / largest for c, part in multipliers.items()}, {t: part / largest for t, part in slopes.items()}
    )
    forces = np.where(taken, gradient, 0.0)
    return Conflict(rows, forces * scales.units, domains, unit_ray, forces / largest)


def _has_linear_rows(program: Program) -> bool:
    return not any(constraint.terms or constraint.kind == "semidefinite" for constraint in program.constraints)


def _cancels(program: Program, multipliers: dict[Constraint, Array], weights: dict[Constraint, Array]) -> bool:
    """Whether the rows that matter cancel in every column that has no bound to take up the rest."""
    largest = max((part.max() for part in weights.values()), default=0.0)
    for share in DROPPED_SHARES:
        gradient, own, margin = np.zeros(program.size), np.zeros(program.size), 0.0
        for constraint, multiplier in multipliers.items():
            kept, matrix = multiplier * (weights[constraint] >= share * largest), constraint.affine.matrix.T
            gradient, own = gradient + matrix @ kept, own + matrix.magnitude(np.abs(kept))
            margin += float(kept @ constraint.affine.offset)
        bound = np.where(gradient > 0, program.lower, program.upper)
        taken = np.isfinite(bound) & (np.abs(gradient) > RAY_TOL * own)
        if worst(gradient[~taken], own[~taken]) <= OWN_TOL and margin + gradient[taken] @ bound[taken] > 0:
            return True
    return False


def _keeps_linear_rows(program: Program, scales: Scales, direction: Array) -> bool:
    levels = scales.levels_of(direction)
    for share in DROPPED_SHARES:
        kept = direction * ((levels >= share * levels.max()) | (scales.units == 0))
        matrices = {constraint: constraint.affine.matrix for constraint in program.constraints}
        if all(relative_excess(c, m @ kept, m.magnitude(np.abs(kept))) <= OWN_TOL for c, m in matrices.items()):
            return True
    return False


def _row_weights(constraint: Constraint, scales: Scales) -> Array:
    weights = constraint.affine.matrix.magnitude(scales.units)
    for term in constraint.terms:
        weights += by_row(constraint, term.argument.matrix.magnitude(scales.units))
    return weights


class Recession:
    """The objective's final slope along a direction, and how far that direction is from keeping every constraint."""

    def __init__(self, program: Program, scales: Scales, direction: Array) -> None:
        direction = np.where(np.isfinite(program.lower), np.maximum(direction, 0.0), direction)
        direction = np.where(np.isfinite(program.upper), np.minimum(direction, 0.0), direction)
        floor = SHARE_WITHOUT_CONSTANT * scales.typical_level(direction) * scales.units
        self.direction = np.where(np.abs(direction) < RAY_TOL / 10 * floor, 0.0, direction)
        self._extent = np.abs(self.direction) + floor
        self.error = 0.0
        self.slope = float(program.linear @ self.direction)
        self.slope_size = float(np.abs(program.linear) @ self._extent)
        self.own_slope_size = float(np.abs(program.linear) @ np.abs(self.direction))
        for quadratic in program.quadratics:
            curved = Product(quadratic.form, quadratic.argument.matrix)
            self._require_zero(curved @ self.direction, self._sizes(curved))
        for term in program.terms:
            slopes, sizes = self._final_slopes(term)
            self.slope, self.slope_size = self.slope + float(slopes.sum()), self.slope_size + float(sizes.sum())
            self.own_slope_size += float(np.abs(slopes).sum())
        for constraint in program.constraints:
            drift, sizes = constraint.affine.matrix @ self.direction, self._sizes(constraint.affine.matrix)
            for term in constraint.terms:
                slopes, slope_sizes = self._final_slopes(term)
                drift, sizes = drift + by_row(constraint, slopes), sizes + by_row(constraint, slope_sizes)
            self.error = max(self.error, relative_excess(constraint, drift, sizes))

    def _sizes(self, matrix: Operator) -> Array:
        return matrix.magnitude(self._extent)

    def _require_zero(self, residual: Array, sizes: Array) -> None:
        self.error = max(self.error, worst(residual, sizes))

    def _final_slopes(self, term: Term) -> tuple[Array, Array]:
        moved = (term.argument.matrix @ self.direction).reshape(term.groups, -1)
        sizes = self._sizes(term.argument.matrix).reshape(moved.shape)
        nearest, slopes = term.function.recession(moved)
        self._require_zero((moved - nearest).ravel(), np.repeat(sizes.max(axis=1), term.width))
        steepest = np.maximum(*(np.abs(term.function.recession(sign * sizes)[1]) for sign in (1, -1)))
        return term.weight * slopes, term.weight * (np.abs(slopes) + np.where(np.isfinite(steepest), steepest, 0.0))


def proves_unbounded(program: Program, scales: Scales, direction: Array) -> bool:
    if not np.isfinite(direction).all():
        return False
    along = Recession(program, scales, direction)
    holds = along.error <= RAY_TOL and -along.slope > max(LEAST_MARGIN, SAFETY * along.error) * along.slope_size
    return holds and (not _has_linear_rows(program) or _keeps_linear_rows(program, scales, along.direction))
