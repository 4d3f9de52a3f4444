"""Feasibility, stationarity and the duality gap of a candidate, each relative to the sizes of its own terms.

Full sizes cost several passes over the data. Each test therefore starts from a lower limit on its size that is already
at hand, and works out the full one only if it fails against that.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from karush.backends.operators import Blocks
from karush.backends.program import Candidate, Constraint, Program, Term
from karush.compiler.certificate.point import Point, admissible, by_group, by_row, excess, excess_sizes, fenchel_young
from karush.compiler.certificate.scales import Scales, ratio, worst
from karush.function import Array

# The relative error with which a function's argument can be computed at all.
ROUNDING = 1e-15
# A value that is the small difference of large terms is measured against at least this share of them.
CANCELLATION_SHARE = 1e-5
# A value counts as zero below tol times these shares of the objective's scale (for squares, of their own scale).
ZERO_SHARE = 1e-2
ZERO_SHARE_OF_SQUARES = 1e-6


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
    return 0.0 if amount == 0 else amount / size if size > 0 and np.isfinite(amount + size) else np.inf


class Examination:
    """One point with one set of dual values."""

    def __init__(self, examiner: Examiner, point: Point, duals: Candidate) -> None:
        self.program, self.scales, self.tol, self.point = examiner.program, examiner.scales, examiner.tol, point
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
        for constraint in self.program.constraints:
            multiplier = self.multipliers[constraint] = admissible(constraint, duals.multipliers.get(constraint))
            side = point.sides[constraint]
            self.gap += float(multiplier @ np.abs(side)) if constraint.kind == "inequality" else abs(multiplier @ side)
            self.forces.append((constraint.affine.matrix, multiplier))
            for term in constraint.terms:
                self._add_term(term, term.weight * by_group(term, multiplier), duals)

    def _add_term(self, term: Term, weight: Array, duals: Candidate) -> None:
        slope, gap = fenchel_young(term, self.point.readings[term], weight, duals.slopes.get(term))
        self.slopes[term], self.weights[term] = slope, weight
        self.forces.append((term.argument.matrix, slope.ravel()))
        self.gap += gap

    @cached_property
    def typical(self) -> Array:
        return self.scales.typical_point(self.point.x)

    @cached_property
    def argument_sizes(self) -> dict[Term, Array]:
        extent = np.abs(self.point.x)
        return {
            term: (term.argument.matrix.magnitude(extent) + np.abs(term.argument.offset)).reshape(reading.raw.shape)
            for term, reading in self.point.readings.items()
        }

    def primal(self) -> float:
        point, errors = self.point, [0.0]
        for term, reading in point.readings.items():
            if reading.inside is not reading.raw and (outside := (reading.raw - reading.inside).ravel()).any():
                sizes = self.scales.row_sizes(term.argument, point.x, self.typical).reshape(reading.raw.shape)
                errors.append(worst(outside, np.repeat(sizes.max(axis=1), term.width)))
        for constraint in self.program.constraints:
            outside = excess(constraint, point.sides[constraint])
            error = worst(outside, np.abs(constraint.affine.offset))
            if error > self.tol:
                error = worst(outside, excess_sizes(constraint, self._constraint_sizes(constraint)))
            errors.append(error)
        return max(errors)

    def _constraint_sizes(self, constraint: Constraint) -> Array:
        sizes = self.scales.row_sizes(constraint.affine, self.point.x, self.typical)
        for term in constraint.terms:
            reading = self.point.readings[term]
            sizes += by_row(constraint, term.weight * np.abs(reading.values))
            # What the function changes by when its argument is off by a small share of the argument's own size.
            extent = self.scales.row_sizes(term.argument, self.point.x, self.typical).reshape(reading.raw.shape)
            change = np.abs(term.function.value(reading.inside + self.tol * ZERO_SHARE * extent) - reading.values)
            sizes += by_row(constraint, term.weight * np.where(np.isfinite(change), change, 0.0)) / self.tol
        return sizes

    def stationarity(self) -> tuple[float, Array, float]:
        """The relative residual, the part of the gradient that the bounds take up, and the whole absolute gap."""
        program, x = self.program, self.point.x
        gradient, sizes = program.linear.copy(), np.abs(program.linear)
        for matrix, dual in self.forces:
            for place, part in matrix.parts:
                force = part.T @ dual
                gradient[place] += force
                sizes[place] += np.abs(force)
        room = np.where(gradient > 0, x - program.lower, program.upper - x)
        # A bound takes up its entry if it is near, or else if the entry cannot pass as a residual.
        taken = room <= np.abs(x)
        residual = np.where(taken, 0.0, gradient)
        errors = ratio(residual, sizes)
        if errors.max(initial=0.0) > self.tol:
            sizes = np.maximum(sizes, self._own_column_sizes(errors > self.tol))
            errors = ratio(residual, sizes)
        if errors.max(initial=0.0) > self.tol or abs(residual @ x) > self.tol * self.value_size:
            sizes = self.scales.column_sizes(np.maximum(sizes, self._own_column_sizes(None)), program.linear)
            residual = np.sign(residual) * np.maximum(np.abs(residual) - self._gradient_rounding(), 0.0)
            errors = ratio(residual, sizes)
            far = (errors > self.tol) & np.isfinite(room)
            taken, residual[far], errors[far] = taken | far, 0.0, 0.0
        gap = self.gap + float(np.abs(gradient[taken]) @ room[taken]) + abs(float(residual @ x))
        return float(errors.max(initial=0.0)), np.where(taken, gradient, 0.0), gap

    def _own_column_sizes(self, wanted: Array | None) -> Array:
        """|cost| + sum of |matrix|' |dual|, on the blocks that hold a wanted column."""
        sizes = np.abs(self.program.linear)
        for matrix, dual in self.forces:
            for place, part in matrix.parts:
                if wanted is None or wanted[place].any():
                    sizes[place] += part.T.magnitude(np.abs(dual))
        return sizes

    @cached_property
    def form_sizes(self) -> list[tuple[Array, Array]]:
        """For each quadratic, the sizes of the terms in z and in M z."""
        found = []
        for quadratic in self.program.quadratics:
            extent = quadratic.argument.matrix.magnitude(np.abs(self.point.x)) + np.abs(quadratic.argument.offset)
            found.append((extent, quadratic.form.magnitude(extent)))
        return found

    def _gradient_rounding(self) -> Array:
        """How much the gradient moves when the arguments move in their last digits."""
        moved = np.zeros(self.program.size)
        for quadratic, (_, product) in zip(self.program.quadratics, self.form_sizes):
            moved += quadratic.argument.matrix.T.magnitude(product)
        for term, reading in self.point.readings.items():
            if term.function.smooth:
                hessian, extent = term.function.hessian(reading.inside), self.argument_sizes[term]
                change = np.abs(hessian.apply(extent)) if hessian.diagonal is None else hessian.diagonal * extent
                change = self.weights[term][:, None] * np.where(np.isfinite(change), change, 0.0)
                # Near the edge of a domain the curvature explodes, and would excuse any gradient.
                change = (
                    np.minimum(change, np.abs(self.slopes[term]) / self.tol) if term.function.has_domain else change
                )
                moved += term.argument.matrix.T.magnitude(change.ravel())
        return ROUNDING * moved

    @property
    def value_size(self) -> float:
        """The value itself, unless an added constant makes it larger than its terms."""
        return min(abs(self.point.value), self.point.terms_size)

    def relative_gap(self, gap: float) -> float:
        quick = _relative(gap, self.value_size)
        return quick if quick <= self.tol else _relative(gap, self.full_value_size)

    @cached_property
    def full_value_size(self) -> float:
        program, point = self.program, self.point
        extent = np.abs(point.x)
        moving = point.terms_size  # how the Lagrangian moves when every argument moves by its own size
        for term, slope in self.slopes.items():
            moving += float(np.vdot(np.abs(slope), self.argument_sizes[term]))
        for constraint, multiplier in self.multipliers.items():
            affine = constraint.affine
            moving += float(np.abs(multiplier) @ (affine.matrix.magnitude(extent) + np.abs(affine.offset)))
        squares = sum(float(argument @ product) for argument, product in self.form_sizes)
        scale = moving + float(np.abs(program.linear) @ self.typical)
        for term in program.terms:
            piecewise, degree = term.function.piecewise, term.function.degree
            if piecewise or degree:
                sizes = self.scales.row_sizes(term.argument, point.x, self.typical).reshape(term.groups, -1)
                values = np.abs(term.function.value(sizes))
                size = float(term.weight @ np.where(np.isfinite(values), values, 0.0))
                if (piecewise and piecewise.softness) or (degree or 1) > 1:
                    squares += size
                else:
                    scale += size
        zero = ZERO_SHARE * scale + ZERO_SHARE_OF_SQUARES * squares
        if self.value_size <= self.tol * zero:
            return zero
        form_rounding = ROUNDING / self.tol * sum(float(argument @ product) for argument, product in self.form_sizes)
        return max(self.value_size, CANCELLATION_SHARE * moving, form_rounding)

    def verdict(self) -> Verdict:
        dual, bound_forces, gap = self.stationarity()
        point = self.point
        certificate = Certificate(self.primal(), dual, self.relative_gap(gap), self.tol)
        if not np.isfinite(point.value):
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
        if (
            found is None
            and self.origin is not None
            and self.origin.varying <= examination.point.varying + examination.gap
        ):
            examination = Examination(self, self.origin, candidate)
            found = examination.verdict()
            if found.certificate.error > self.tol:
                found = self._without_duals(examination, found)
        return found or verdict

    @cached_property
    def origin(self) -> Point | None:
        point = Point(self.program, np.zeros(self.program.size))
        is_feasible = not any(excess(constraint, side).any() for constraint, side in point.sides.items())
        return point if is_feasible else None

    @cached_property
    def floor(self) -> float:
        """The dual function at zero, less the constant: the least values of the objective's parts on their own."""
        program = self.program
        costly = program.linear != 0
        cheapest = np.where(program.linear > 0, program.lower, program.upper)
        total = float(program.linear[costly] @ cheapest[costly])
        for term in program.terms:
            found = term.function.conjugate(np.zeros((term.groups, term.width))) if total > -np.inf else None
            if found is None or found[0].any():
                return -np.inf
            total -= float(term.weight @ found[1])
        return total

    def _without_duals(self, examination: Examination, verdict: Verdict) -> Verdict | None:
        if verdict.certificate.primal > self.tol or not np.isfinite(self.floor):
            return None
        gap = examination.relative_gap(abs(examination.point.varying - self.floor))
        if gap > self.tol:
            return None
        multipliers = {constraint: np.zeros(constraint.rows) for constraint in self.program.constraints}
        slopes = {term: np.zeros_like(slope) for term, slope in examination.slopes.items()}
        candidate = Candidate(verdict.candidate.x, multipliers, slopes)
        certificate = verdict.certificate._replace(dual=0.0, gap=gap)
        return Verdict(candidate, verdict.value, self.program.linear, certificate)
