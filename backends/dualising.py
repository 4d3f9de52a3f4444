"""Between a ridge-penalised piecewise problem, such as an SVM, and its dual: a quadratic over a box.

    primal   minimise  x' diag(ridge) x / 2 + c . x + sum of f_k(A_k x + b_k),   with affine constraints
    dual     minimise  sum of (A' u + c)^2 / (2 ridge) - b . u + softness u^2 / 2,   u in the range of f's slopes

A variable with no ridge gives the dual the equality (A' u + c)_j = 0, and is minus its multiplier.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from karush.backends.boxed.split import CENTRE, HIGH, LINEAR, LOW, LOWER, RIDGE, UPPER, diagonal_of, split_of
from karush.backends.operators import Blocks, Diagonal, Matrix, Operator, Scaled, to_dense
from karush.backends.program import Affine, Candidate, Constraint, Program, Quadratic, Term
from karush.backends.run import Run, Step
from karush.function import Array, Cones, Function, Piecewise

# The most operations that may go into moving a primal point onto its active kinks.
POLISH_WORK = 2e9


def _end_to_end(sizes: list[int]) -> tuple[slice, ...]:
    return tuple(slice(start, stop) for start, stop in pairwise(accumulate(sizes, initial=0)))


def _argument(source: Term | Constraint) -> Affine:
    return source.argument if isinstance(source, Term) else source.affine


def _slope_box(source: Term | Constraint) -> tuple[Array, Array, Array]:
    """The limits of a source's dual variables, and their softness."""
    if isinstance(source, Constraint):
        unlimited, zero = np.full(source.rows, np.inf), np.zeros(source.rows)
        return -unlimited if source.kind == "equality" else zero, unlimited, zero
    assert source.function.piecewise is not None
    lower, upper, softness = source.function.piecewise
    return lower * source.weight, upper * source.weight, softness / source.weight


class Dual:
    """The dual Program, and the way back from it. Build it with `to_dual`."""

    def __init__(self, primal: Program, sources: list[Term | Constraint]) -> None:
        split = split_of(primal)
        self.sources, self.cost, self.has_ridge = sources, split.table[LINEAR], split.table[RIDGE] > 0
        self.give = 1 / np.where(self.has_ridge, split.table[RIDGE], np.inf)
        self.places = _end_to_end([_argument(source).rows for source in sources])
        lower, upper, softness = (np.concatenate(column) for column in zip(*map(_slope_box, sources)))
        size = len(lower)
        quadratics, constraints = [], []
        for block in primal.blocks:
            parts = [
                (place, part.T)
                for place, source in zip(self.places, sources)
                for columns, part in _argument(source).matrix.parts
                if columns == block
            ]
            force = Affine(Blocks((block.stop - block.start, size), parts), self.cost[block])
            if self.has_ridge[block].any():
                quadratics.append(Quadratic(Diagonal(self.give[block]), force))
            if not self.has_ridge[block].all():
                constraints.append(Constraint("equality", _rows(force, np.flatnonzero(~self.has_ridge[block]))))
        for place in self.places:
            if softness[place].any():
                rows = place.stop - place.start
                identity = Affine(Blocks((rows, size), [(place, Diagonal(np.ones(rows)))]), np.zeros(rows))
                quadratics.append(Quadratic(Diagonal(softness[place]), identity))
        linear = -np.concatenate([_argument(source).offset for source in sources])
        self.program = Program(
            self.places, linear, -split.constant, lower, upper, tuple(quadratics), (), tuple(constraints)
        )

    def _with_duals(self, x: Array, u: Array) -> Candidate:
        candidate = Candidate(x)
        for place, source in zip(self.places, self.sources):
            if isinstance(source, Term):
                candidate.slopes[source] = u[place, None]
            else:
                candidate.multipliers[source] = u[place]
        return candidate

    def restore(self, candidate: Candidate) -> Candidate:
        u, force = candidate.x, self.cost.copy()
        for place, source in zip(self.places, self.sources):
            force += _argument(source).matrix.T @ u[place]
        x = 0.0 - self.give * force
        if candidate.multipliers:
            x[~self.has_ridge] = -np.concatenate([candidate.multipliers[row] for row in self.program.constraints])
        return self._with_duals(x, u)

    def polish(self, candidate: Candidate, u: Array) -> Candidate | None:
        """The least move of x that puts it exactly on each kink whose slope is free.

        With features of very different sizes, x is a small difference of large terms, and no u gives it exactly.
        """
        free = (self.program.lower < u) & (u < self.program.upper) & (split_of(self.program).table[RIDGE] == 0)
        count, x = int(free.sum()), candidate.x
        if not count or count * len(x) * min(count, len(x)) > POLISH_WORK / 10:
            return None
        active = [_rows(_argument(source), np.flatnonzero(free[at])) for at, source in zip(self.places, self.sources)]
        matrix = np.vstack([to_dense(rows.matrix.explicit()) for rows in active])
        unit = 1 / np.maximum(np.abs(matrix).max(axis=0), np.finfo(float).tiny ** 0.25)
        move = np.linalg.lstsq(matrix * unit, np.concatenate([rows(x) for rows in active]))[0]
        return replace(candidate, x=x - unit * move)

    def _start(self, start: Candidate | None) -> Candidate | None:
        if start is None:
            return None
        given = [start.slopes.get(s) if isinstance(s, Term) else start.multipliers.get(s) for s in self.sources]
        known = [values.ravel() for values in given if values is not None]
        return Candidate(np.concatenate(known)) if len(known) == len(given) else None

    def solve(self, method: Callable[[Program, Run], str | None], run: Run) -> str | None:
        """Run a method on the dual, while the certificate and the history see the primal."""

        def report(step: Step) -> None:
            run.history.append(step._replace(value=-step.value, x=None))
            if run.on_step:
                run.on_step(run.history[-1])

        judge = _PrimalJudge(self, run)
        inner = Run(run.settings, judge, self._start(run.start), run.cache, report, began=run.began)
        try:
            reason = method(self.program, inner)
        finally:
            if inner.latest is not None:
                run.latest = self.restore(judge.last or Candidate(inner.latest)).x
        return "its dual rises without limit" if judge.has_ray else reason


def _rows(affine: Affine, rows: Array) -> Affine:
    parts = [(place, Matrix(part.T.columns(rows).T)) for place, part in affine.matrix.parts]
    return Affine(Blocks((len(rows), affine.matrix.shape[1]), parts), affine.offset[rows])


@dataclass
class _PrimalJudge:
    dual: Dual
    run: Run
    last: Candidate | None = None
    has_ray: bool = False

    def optimal(self, candidate: Candidate) -> float:
        self.last, restored = candidate, self.dual.restore(candidate)
        error = self.run.judge.optimal(restored)
        if error > self.run.settings.tol and (polished := self.dual.polish(restored, candidate.x)) is not None:
            error = min(error, self.run.judge.optimal(polished))
        return error

    def infeasible(self, ray: Candidate) -> bool:
        """An empty dual leaves the variable without a ridge free to lower the objective."""
        direction = self.dual.restore(ray).x
        return self.run.judge.unbounded(np.where(self.dual.has_ridge, 0.0, direction))

    def unbounded(self, direction: Array) -> bool:
        self.has_ray = self.run.judge.infeasible(self.dual._with_duals(np.zeros(len(self.dual.cost)), direction))
        return self.has_ray


_duals: WeakKeyDictionary[Program, Dual | None] = WeakKeyDictionary()


def to_dual(program: Program) -> Dual | None:
    """None unless the Program has the form above, with at most one variable that has no ridge."""
    if program not in _duals:
        split = split_of(program)
        terms = [term for term in program.terms if term not in split.ridges]
        fits = (
            (terms or program.constraints)
            and np.count_nonzero(split.table[RIDGE] <= 0) <= min(1, program.size - 1)
            and all(quadratic in split.ridges for quadratic in program.quadratics)
            and all(term.function.piecewise is not None and term.width == 1 for term in terms)
            and all(row.kind != "semidefinite" and not row.terms for row in program.constraints)
            and not program.is_bounded
        )
        _duals[program] = Dual(program, [*terms, *program.constraints]) if fits else None
    return _duals[program]


class _Hinge(Function):
    """[z]_+, for the terms that `to_primal` makes."""

    degree = 1.0
    piecewise = Piecewise(0.0, 1.0, 0.0)

    def value(self, z: Array) -> Array:
        return np.maximum(z[:, 0], 0.0)

    def gradient(self, z: Array) -> Array:
        return 1.0 * (z > 0)

    def conjugate(self, u: Array) -> tuple[Array, Array]:
        return np.clip(u, 0.0, 1.0), np.zeros(len(u))

    def recession(self, direction: Array) -> tuple[Array, Array]:
        return direction, self.value(direction)

    def cone_form(self, cones: Cones, z: Any) -> Any:
        above = cones.variable(z.shape[0])
        cones.nonnegative(above)
        cones.nonnegative(above - z[:, 0])
        return above


def to_primal(program: Program) -> tuple[Program, Callable[[Candidate], Candidate]] | None:
    """For a sum of squares over a box, with equalities: the problem in w of which it is the dual, and the way back.

    With t = -(F' w + E' nu + linear), a variable that rests at c adds c t, and a hinge in t for each way it can move.
    The new Program's value is minus the old one's.
    """
    split = split_of(program)
    table, forms = split.table, [diagonal_of(quadratic.form) for quadratic in split.quadratics]
    weights = [form for form in forms if form is not None and (form > 0).all()]
    if split.smooth or split.rough or split.norms or table[RIDGE].any() or not 0 < len(weights) == len(forms):
        return None
    rest = np.clip(table[CENTRE], table[LOWER], table[UPPER])
    if any(row.kind != "equality" for row in program.constraints):
        return None
    if ((rest != table[CENTRE]) & (table[LOW] < table[HIGH])).any():
        return None
    maps = [quadratic.argument for quadratic in split.quadratics] + [row.affine for row in program.constraints]
    places = _end_to_end([affine.rows for affine in maps])
    size = places[-1].stop

    moves: list[tuple[slice, float, Term | Constraint]] = []
    for block in program.blocks:
        for sign, limit, slope in ((1.0, UPPER, HIGH), (-1.0, LOWER, LOW)):
            room = sign * (table[limit, block] - rest[block])
            if not room.any():
                continue
            parts: list[tuple[slice, Operator]] = [
                (place, Scaled(-sign, part.T))
                for place, affine in zip(places, maps)
                for columns, part in affine.matrix.parts
                if columns == block
            ]
            excess = Affine(Blocks((len(room), size), parts), -sign * (table[LINEAR, block] + table[slope, block]))
            if np.isinf(room).all():
                moves.append((block, sign, Constraint("inequality", excess)))
            elif np.isfinite(room).all() and (room > 0).all():
                moves.append((block, sign, Term(_Hinge(), excess, room)))
            else:
                return None

    def restore(candidate: Candidate) -> Candidate:
        x, gradient = rest.copy(), table[LINEAR].copy()
        for block, sign, move in moves:
            if isinstance(move, Constraint):
                x[block] += sign * candidate.multipliers.get(move, 0.0)
            elif move in candidate.slopes:
                x[block] += sign * candidate.slopes[move].ravel()
            else:
                x[block] += sign * move.weight * (move.argument(candidate.x) > 0)
        for place, affine in zip(places, maps):
            gradient += affine.matrix.T @ candidate.x[place]
        multipliers = {row: candidate.x[at] for row, at in zip(program.constraints, places[len(weights) :])}
        return Candidate(x, multipliers, split.slopes(x, gradient))

    ridges = tuple(
        Quadratic(Diagonal(1 / form), Affine(Blocks((len(form), size), [(at, Diagonal(np.ones(len(form))))]), 0 * form))
        for at, form in zip(places, weights)
    )
    kink_at_rest = table[LOW] @ (rest - table[CENTRE])
    primal = Program(
        places,
        -np.concatenate([affine(rest) for affine in maps]),
        -float(split.constant + table[LINEAR] @ rest + kink_at_rest),
        np.full(size, -np.inf),
        np.full(size, np.inf),
        ridges,
        tuple(move for _, _, move in moves if isinstance(move, Term)),
        tuple(move for _, _, move in moves if isinstance(move, Constraint)),
    )
    return primal, restore
