"""An iterate of the direct method, with its Newton equations."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from karush.backends.direct.pairs import Bounds, Edge, Kink, by_entry, by_row, edge_of, jacobian
from karush.backends.linalg.curvature import Curvature
from karush.backends.linalg.system import NewtonSystem
from karush.backends.program import Candidate, Constraint, Program, Term
from karush.backends.smooth import Line, Point, Smooth
from karush.function import Array


def is_kink(term: Term, in_objective: bool) -> bool:
    """Huber's loss is smooth, but its curvature jumps, so it too goes faster through its slope's limits."""
    piecewise = term.function.piecewise
    if piecewise is None or (piecewise.softness > 0 and not in_objective):
        return False
    width = np.subtract(piecewise.upper, piecewise.lower)
    return bool(np.all((width > 0) & (width < np.inf))) or not term.function.smooth


@dataclass
class Rows:
    """An inequality g(x) + s = 0, with its kinks and the positions of its terms among the smooth ones."""

    constraint: Constraint
    place: slice
    kinks: list[Kink] = field(default_factory=list)
    bends: list[int] = field(default_factory=list)
    gradients: list[Array] = field(default_factory=list)  # of each bend, at the current point


class Direction(NamedTuple):
    x: Array
    s: Array
    z: Array
    multipliers: list[Array]
    moves: list[Array]  # of the smooth arguments, then of the kinks'


class State:
    """Pieces of the Newton system come in the order: smooth terms, quadratics, kinks, inequalities, equalities."""

    def __init__(self, program: Program, x: Array) -> None:
        self.program, self.bounds = program, Bounds(program)
        self.count = self.bounds.place.stop
        self.terms: list[Term] = []
        self.kinks: list[Kink] = []
        self.edges: list[Edge] = []
        self.inequalities: list[Rows] = []
        self.equalities = [constraint for constraint in program.constraints if constraint.kind == "equality"]
        for term in program.terms:
            self._add_term(term, None)
        for constraint in program.constraints:
            if constraint.kind == "inequality":
                self.inequalities.append(Rows(constraint, slice(self.count, self.count + constraint.rows)))
                self.count += constraint.rows
                for term in constraint.terms:
                    self._add_term(term, self.inequalities[-1])
        self.point, self.strays = Smooth(program, self.terms).inside(x)
        if self.point.x.any():
            for kink in self.kinks:
                kink.argument = kink.term.argument(self.point.x)
        self.s, self.z = np.ones(self.count), np.ones(self.count)
        self.multipliers = [np.zeros(constraint.rows) for constraint in self.equalities]

    def _add_term(self, term: Term, owner: Rows | None) -> None:
        if is_kink(term, owner is None):
            self.kinks.append(Kink(term, self.count, owner.place if owner else None))
            self.count += 2 * term.groups
            if owner:
                owner.kinks.append(self.kinks[-1])
        else:
            self.terms.append(term)
            if (edge := edge_of(term)) is not None:
                self.edges.append(Edge(len(self.terms) - 1, edge, self.count))
                self.count += term.groups
            if owner:
                owner.bends.append(len(self.terms) - 1)

    @property
    def gap(self) -> float:
        return float(self.s @ self.z)

    @property
    def is_bent(self) -> bool:
        """Whether a constraint has a smooth term."""
        return any(rows.bends for rows in self.inequalities)

    def weigh_bends(self) -> None:
        """Makes `point` that of the Lagrangian: each term of a constraint is weighted by its row's multiplier."""
        terms = list(self.terms)
        for rows in self.inequalities:
            for position in rows.bends:
                term = terms[position]
                terms[position] = replace(term, weight=term.weight * by_entry(self.z[rows.place], term.groups))
        self.point = self.point.with_terms(terms)

    def bent_values(self, rows: Rows, arguments: list[Array]) -> Array:
        total = np.zeros(rows.constraint.rows)
        for position in rows.bends:
            term = self.terms[position]
            total += by_row(term.weight * term.function.value(arguments[position].reshape(term.groups, -1)), len(total))
        return total

    def row_values(self, rows: Rows) -> Array:
        values = rows.constraint.affine(self.point.x)
        for kink in rows.kinks:
            values += by_row(kink.value(self.s, self.z), len(values))
        return values + self.bent_values(rows, self.point.arguments) if rows.bends else values

    def linearise(self) -> None:
        """Works out the residuals, and the diagonal and pieces of the Newton matrix."""
        if self.is_bent:
            self.weigh_bends()
        point, s, z, bounds = self.point, self.s, self.z, self.bounds
        self.ratio = s / z
        self.force = point.gradient.copy()
        self.pieces = list(point.curvatures)
        self.residual = np.zeros(self.count)  # of the bounds and rows
        self.residual[bounds.place] = bounds.values(point.x) + s[bounds.place]
        self.force += bounds.total(bounds.sign * z[bounds.place])
        self.diagonal = bounds.total(1 / self.ratio[bounds.place])
        for edge in self.edges:
            matrix, stiffness = self.pieces[edge.position]
            matrix.add_transposed(-z[edge.place], self.force)
            assert isinstance(stiffness, np.ndarray)
            self.pieces[edge.position] = Curvature(matrix, stiffness + 1 / self.ratio[edge.place])
        for kink in self.kinks:
            slope = kink.slope(z)
            kink.matrix.add_transposed(slope, self.force)
            self.pieces.append(kink.linearise(s, slope, self.ratio))
        self.pieces += [self._linearise_rows(rows) for rows in self.inequalities]
        for constraint, multiplier in zip(self.equalities, self.multipliers):
            constraint.affine.matrix.add_transposed(multiplier, self.force)
            self.pieces.append(Curvature(constraint.affine.matrix, None))
        self.violations = [constraint(point.x) for constraint in self.equalities]

    def _linearise_rows(self, rows: Rows) -> Curvature:
        constraint, multiplier, count = rows.constraint, self.z[rows.place], rows.constraint.rows
        constraint.affine.matrix.add_transposed(multiplier, self.force)
        self.residual[rows.place] = self.row_values(rows) + self.s[rows.place]
        slopes = [self.point.slopes[position] for position in rows.bends]
        rows.gradients = [slope / by_entry(multiplier, len(slope)) for slope in slopes]
        gradients = [(self.terms[k].argument.matrix, gradient) for k, gradient in zip(rows.bends, rows.gradients)]
        gradients += [(kink.matrix, kink.gradient) for kink in rows.kinks]
        compliance = sum((by_row(kink.yielding, count) for kink in rows.kinks), self.ratio[rows.place])
        return Curvature(jacobian(constraint, gradients), 1 / compliance)

    def remainders(self, arguments: list[Array]) -> Array:
        """By how much each row at these smooth arguments exceeds its linear model."""
        total, here = np.zeros(self.count), self.point.arguments
        for rows in self.inequalities:
            if rows.bends:
                total[rows.place] = self.bent_values(rows, arguments) - self.bent_values(rows, here)
            for k, gradient in zip(rows.bends, rows.gradients):
                total[rows.place] -= by_row(gradient * (arguments[k] - here[k]), rows.constraint.rows)
        return total

    def direction(self, system: NewtonSystem, shift: Array, accuracy: float, extra: Array | float = 0.0) -> Direction:
        """`extra` adds to the residuals of the rows."""
        bounds, smooth = self.bounds, len(self.point.arguments)
        excess = self.residual + shift + extra
        force = self.force + bounds.total(bounds.sign * excess[bounds.place] / self.ratio[bounds.place])
        loads = self._smooth_loads(shift)
        loads += [kink.stiffness * kink.excess(shift) for kink in self.kinks]
        first_row = len(loads)
        for rows, piece in zip(self.inequalities, self.pieces[first_row:]):
            loads.append(piece.resist(excess[rows.place] + self._row_change(rows, shift)))
        step, moves, duals = system.solve(force, [*loads, *self.violations], accuracy)

        dz = np.empty(self.count)
        dz[bounds.place] = (bounds.sign * step[bounds.index] + excess[bounds.place]) / self.ratio[bounds.place]
        for rows, dual in zip(self.inequalities, duals[first_row:]):
            dz[rows.place] = dual
        for kink, dual in zip(self.kinks, duals[smooth:]):
            kink.recover(dual, dz)
        if self.strays:
            moves[:smooth] = [move + stray for move, stray in zip(moves, self.strays)]
        for edge in self.edges:
            dz[edge.place] = (shift[edge.place] - moves[edge.position]) / self.ratio[edge.place]
        return Direction(step, shift - self.ratio * dz, dz, duals[len(loads) :], moves[:first_row])

    def _smooth_loads(self, shift: Array) -> list[Array | None]:
        loads: list[Array | None] = [None] * len(self.point.arguments)
        if self.strays:
            loads = [piece.resist(stray) for piece, stray in zip(self.pieces, self.strays)]
        for edge in self.edges:
            push, load = shift[edge.place] / self.ratio[edge.place], loads[edge.position]
            loads[edge.position] = -push if load is None else load - push
        return loads

    def _row_change(self, rows: Rows, shift: Array) -> Array | float:
        changes = [kink.row_change(shift) for kink in rows.kinks]
        if self.strays:
            changes += [gradient * self.strays[k] for k, gradient in zip(rows.bends, rows.gradients)]
        return sum(by_row(change, rows.constraint.rows) for change in changes)

    def line(self, direction: Direction) -> Line:
        return self.point.along(direction.x, direction.moves[: len(self.point.arguments)])

    def advance(self, direction: Direction, point: Point, primal: float, dual: float) -> None:
        for edge in self.edges:
            # Near the edge the true slope swings too fast to balance the dual equations, which this one does.
            if self.terms[edge.position] in self.program.terms:
                change = self.point.curvatures[edge.position].resist(direction.moves[edge.position])
                edge.slope = self.point.slopes[edge.position] + primal * change
        self.point, self.s, self.z = point, self.s + primal * direction.s, self.z + dual * direction.z
        self.multipliers = [old + dual * change for old, change in zip(self.multipliers, direction.multipliers)]
        for kink, move in zip(self.kinks, direction.moves[len(point.arguments) :]):
            kink.argument, kink.moves = kink.argument + primal * move, [*kink.moves[-1:], move]
        if self.strays:
            self.strays = None if primal == 1 else [(1 - primal) * stray for stray in self.strays]

    def objective(self) -> float:
        kinks = [kink for kink in self.kinks if kink.rows is None]
        value = float(sum(kink.term.weight @ kink.term.function.value(kink.argument[:, None]) for kink in kinks))
        point = self.point
        if self.is_bent:
            point = point.with_terms(self.terms)
            value -= sum(self.bent_values(rows, point.arguments).sum() for rows in self.inequalities)
        return float(value + point.value)

    def candidate(self) -> Candidate:
        multipliers = {rows.constraint: self.z[rows.place] for rows in self.inequalities}
        slopes = {kink.term: kink.slope(self.z)[:, None] for kink in self.kinks}
        if self.edges and self.is_bent:
            self.weigh_bends()
        for edge in self.edges:
            slope = self.point.slopes[edge.position] if edge.slope is None else edge.slope
            slopes[self.terms[edge.position]] = (slope - self.z[edge.place])[:, None]
        return Candidate(self.point.x, multipliers | dict(zip(self.equalities, self.multipliers)), slopes)
