"""Feasibility, stationarity and the duality gap of a candidate, each relative to the sizes of its own terms.

Full sizes cost several passes over the data. Each test therefore starts from a lower limit on its size that is already
at hand, and works out the full one only if it fails against that.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from math import isfinite
from typing import NamedTuple

import numpy as np

from karush.backends.operators import Blocks
from karush.backends.program import Candidate, Constraint, Program, Term
from karush.compiler.certificate.point import Point, admissible, by_group, by_row, fenchel_young, where_tight
from karush.compiler.certificate.scales import (
    FAR,
    ROUNDING,
    Scales,
    Sizes,
    curvature_sizes,
    own_sizes,
    ratio,
    relative_excess,
    worst,
)
from karush.compiler.certificate.value import MOST_ROUNDING, ZERO_SHARE, least_value, value_floor
from karush.function import Array

# Multipliers that cancel each other count towards the value's floor up to this many times the objective's own terms.
MOST_LEVERAGE = 1e8
FLAT_SHARE = 1e-2


class Certificate(NamedTuple):
    """Upper limits on the relative errors in feasibility, stationarity and value, and the `tol` they were held to."""

    primal: float
    dual: float
    gap: float
    tol: float

    @property
    def error(self) -> float:
        return max(self.primal, self.dual, self.gap)


@dataclass(frozen=True)
class Verdict:
    candidate: Candidate  # as it was judged: within its bounds, and with multipliers and slopes in their domains
    value: float
    bound_forces: Array  # the multiplier of each lower bound minus that of the upper one
    certificate: Certificate


def _relative(amount: float, size: float) -> float:
    return 0.0 if amount == 0 else amount / size if size > 0 and isfinite(amount + size) else np.inf


class Examination:
    """One point with one set of dual values."""

    def __init__(self, examiner: Examiner, point: Point, duals: Candidate) -> None:
        self.program, self.scales, self.tol, self.point = examiner.program, examiner.scales, examiner.tol, point
        self.sizes = Sizes(self.scales, point)
        self.multipliers: dict[Constraint, Array] = {}
        self.slopes: dict[Term, Array] = {}
        self.weights: dict[Term, Array] = {}
        self.gap = 0.0
        # The Lagrangian's gradient is the linear cost plus matrix' dual over these pairs.
        self.forces: list[tuple[Blocks, Array]] = [
            (quadratic.argument.matrix, product)
            for quadratic, product in zip(self.program.quadratics, point.form_products)
        ]
        for term in self.program.terms:
            self._add_term(term, term.weight, duals)
        self.objective_forces = list(self.forces)
        for constraint in self.program.constraints:
            multiplier = self.multipliers[constraint] = admissible(constraint, duals.multipliers.get(constraint))
            side = point.sides[constraint]
            self.gap += abs(float(multiplier @ (np.abs(side) if constraint.kind == "inequality" else side)))
            self.forces.append((constraint.affine.matrix, multiplier))
            for term in constraint.terms:
                self._add_term(term, term.weight * by_group(term, multiplier), duals)

    def _add_term(self, term: Term, weight: Array, duals: Candidate) -> None:
        slope, gap = fenchel_young(term, self.point.readings[term], weight, duals.slopes.get(term))
        self.slopes[term], self.weights[term] = slope, weight
        self.forces.append((term.argument.matrix, slope.ravel()))
        self.gap += gap

    def primal(self) -> float:
        errors = [self._violation(constraint) for constraint in self.program.constraints]
        for term, reading in self.point.readings.items():
            if reading.inside is not reading.raw and (outside := (reading.raw - reading.inside).ravel()).any():
                errors.append(worst(outside, np.repeat(self.sizes.of_groups(term).max(axis=1), term.width)))
        return max(errors, default=0.0)

    def _violation(self, constraint: Constraint) -> float:
        side = self.point.sides[constraint]
        error = relative_excess(constraint, side, np.abs(constraint.affine.offset))
        return error if error <= self.tol else relative_excess(constraint, side, self._constraint_sizes(constraint))

    def _constraint_sizes(self, constraint: Constraint) -> Array:
        sizes = self.sizes.of_rows(constraint.affine)
        for term in constraint.terms:
            reading = self.point.readings[term]
            sizes += by_row(constraint, term.weight * np.abs(reading.values))
            # What the function changes by when its argument is off by a small share of the argument's own size.
            moved = reading.inside + self.tol * ZERO_SHARE * self.sizes.of_groups(term)
            change = np.abs(term.function.value(moved) - reading.values)
            sizes += by_row(constraint, term.weight * np.where(np.isfinite(change), change, 0.0)) / self.tol
        return sizes

    def stationarity(self) -> tuple[float, Array, float]:
        """The relative residual, the part of the gradient that the bounds take up, and the whole absolute gap."""
        program, x = self.program, self.point.x
        gradient, sizes, is_levered = self._gradient()
        room = np.where(gradient > 0, x - program.lower, program.upper - x)
        # A bound takes up its entry if it is near, or else if the entry cannot pass as a residual.
        taken = room <= np.abs(x)
        residual = np.where(taken, 0.0, gradient)
        errors, unexcused = ratio(residual, sizes), 0.0
        if np.count_nonzero(failing := errors > self.tol):
            sizes = np.maximum(sizes, self._column_sizes(self.forces, failing))
            errors = ratio(residual, sizes)
        if is_levered or np.count_nonzero(errors > self.tol) or abs(residual.dot(x)) > self.tol * self.point.value_size:
            rounding = np.sign(residual) * np.minimum(np.abs(residual), self._gradient_rounding())
            residual -= rounding
            errors = ratio(residual, self._full_column_sizes())
            far = (errors > self.tol) & np.isfinite(room)
            taken, residual[far], rounding[far], errors[far] = taken | far, 0.0, 0.0, 0.0
            unexcused = max(0.0, abs(float(rounding @ x)) - MOST_ROUNDING * self.point.terms_size)
            unexcused = unexcused if unexcused and least_value(program) == -np.inf else 0.0
        gap = self.gap + float(np.abs(gradient[taken]).dot(room[taken])) + abs(float(residual.dot(x))) + unexcused
        return float(errors.max(initial=0.0)), np.where(taken, gradient, 0.0), gap

    def _gradient(self) -> tuple[Array, Array, bool]:
        """The Lagrangian's gradient, the sum of its parts' sizes, and whether multipliers dwarf the objective."""
        gradient, sizes, extent = self.program.linear.copy(), np.abs(self.program.linear), np.abs(self.point.x)
        works = [float(sizes.dot(extent))]
        for matrix, dual in self.forces:
            for place, part in matrix.parts:
                force = part.T @ dual
                gradient[place] += force
                sizes[place] += np.abs(force)
            works.append(float(sizes.dot(extent)))
        return gradient, sizes, works[-1] > FAR * works[len(self.objective_forces)] > 0

    def _column_sizes(self, forces: list[tuple[Blocks, Array]], wanted: Array | None = None) -> Array:
        """|cost| + sum of |matrix|' |dual|, on the blocks that hold a wanted column."""
        sizes = np.abs(self.program.linear)
        for matrix, dual in forces:
            for place, part in matrix.parts:
                if wanted is None or np.count_nonzero(wanted[place]):
                    sizes[place] += part.T.magnitude(np.abs(dual))
        return sizes

    def _full_column_sizes(self) -> Array:
        """Multipliers that have run away, as they can where there is no interior, would excuse any gradient."""
        linear, units = self.program.linear, self.scales.units
        objective = self._column_sizes(self.objective_forces)
        own = objective + self._column_sizes(self.forces[len(self.objective_forces) :]) - np.abs(linear)
        most = FAR * ((objective * units).max(initial=0.0) or np.inf) / units
        # Where every slope vanishes, as on a flat piece, the value is all that is left to compare with.
        reach = len(units) * max(self.scales.level, self.scales.typical_level(self.point.x)) * units
        flat = np.where((linear == 0) & (units > 0), FLAT_SHARE * self.point.value_size / reach, 0.0)
        return self.scales.column_sizes(np.fmin(own, most), linear) + flat

    def _gradient_rounding(self) -> Array:
        """How much the gradient moves when the arguments move in their last digits."""
        moved = np.zeros(self.program.size)
        for quadratic, (_, product) in zip(self.program.quadratics, self.sizes.of_forms):
            moved += quadratic.argument.matrix.T.magnitude(product)
        for term, reading in self.point.readings.items():
            function, weight = term.function, self.weights[term][:, None]
            is_lone_norm = function.is_euclidean_norm and len(self.forces) == 1 and not self.program.linear.any()
            if not (function.smooth or is_lone_norm):
                continue
            extent = own_sizes(term.argument, self.sizes.rounding_extent).reshape(reading.raw.shape)
            if is_lone_norm:
                change = np.nan_to_num(weight * extent / reading.values[:, None], posinf=0.0)
            else:
                change = weight * curvature_sizes(function, reading.inside, extent)
            if function.has_domain:
                # Near the edge of a domain the curvature explodes, and would excuse any gradient.
                change = np.minimum(change, np.abs(self.slopes[term]) / self.tol)
            moved += term.argument.matrix.T.magnitude(change.ravel())
        return ROUNDING * moved

    def relative_gap(self, gap: float, trusts_duals: bool = True) -> float:
        quick = _relative(gap, self.point.value_size)
        if quick <= self.tol:
            return quick
        in_arguments, in_rows = self._dual_terms() if trusts_duals else (0.0, 0.0)
        floor = value_floor(self.program, self.sizes, self.point.terms_size + in_rows, in_arguments, gap, self.tol)
        return _relative(gap, max(self.point.value_size, floor))

    def _dual_terms(self) -> tuple[float, float]:
        """How far the objective's functions, and the constraints, move when every argument moves by its own size."""
        extent = self.sizes.extent
        moves = {t: float(np.abs(u).ravel() @ own_sizes(t.argument, extent)) for t, u in self.slopes.items()}
        objective = sum(moves.pop(term) for term in self.program.terms)
        rows = sum(float(np.abs(m) @ own_sizes(c.affine, extent)) for c, m in self.multipliers.items())
        return objective, min(rows + sum(moves.values()), MOST_LEVERAGE * (objective + self.point.terms_size))

    def verdict(self) -> Verdict:
        dual, bound_forces, gap = self.stationarity()
        point = self.point
        certificate = Certificate(self.primal(), dual, self.relative_gap(gap), self.tol)
        if not isfinite(point.value):
            certificate = certificate._replace(gap=np.inf)
        candidate = Candidate(point.x, self.multipliers, self.slopes)
        return Verdict(candidate, point.value, bound_forces, certificate)


class Examiner:
    def __init__(self, program: Program, scales: Scales, tol: float) -> None:
        self.program, self.scales, self.tol = program, scales, tol

    def examine(self, candidate: Candidate) -> Verdict:
        """The candidate's verdict; or, where a point or its duals only tend to zero, that of the exact zero."""
        examination = Examination(self, Point(self.program, candidate.x), candidate)
        verdict = examination.verdict()
        if verdict.certificate.error <= self.tol:
            return verdict
        found = self._without_duals(examination, verdict)
        if found is None and self.origin and self.origin.varying <= examination.point.varying + 2 * examination.gap:
            # A row that is slack there has no multiplier, and what is left of one would be all of the gap.
            multipliers = {c: where_tight(c, m, self.origin.sides[c]) for c, m in examination.multipliers.items()}
            exact = [term for term in self.program.terms if term.function.smooth and not term.function.has_domain]
            slopes = {term: slope for term, slope in candidate.slopes.items() if term not in exact}
            examination = Examination(self, self.origin, Candidate(candidate.x, multipliers, slopes))
            found = examination.verdict()
            if found.certificate.error > self.tol:
                found = self._without_duals(examination, found)
        return found or verdict

    @cached_property
    def origin(self) -> Point | None:
        point = Point(self.program, np.zeros(self.program.size))
        return point if Examination(self, point, Candidate(point.x)).primal() <= self.tol else None

    @cached_property
    def floor(self) -> float:
        return least_value(self.program)

    def _without_duals(self, examination: Examination, verdict: Verdict) -> Verdict | None:
        if verdict.certificate.primal > self.tol or not np.isfinite(self.floor):
            return None
        gap = examination.relative_gap(abs(examination.point.varying - self.floor), trusts_duals=False)
        if gap > self.tol:
            return None
        multipliers = {constraint: np.zeros(constraint.rows) for constraint in self.program.constraints}
        slopes = {term: np.zeros_like(slope) for term, slope in examination.slopes.items()}
        candidate = Candidate(verdict.candidate.x, multipliers, slopes)
        certificate = verdict.certificate._replace(dual=0.0, gap=gap)
        return Verdict(candidate, verdict.value, self.program.linear, certificate)
