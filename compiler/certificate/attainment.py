"""Finding out that a model has no minimiser, although a point may be as near to the infimum as one likes.

That is so when some direction keeps every constraint, has a final slope of zero, and moves a term such as softplus or
1/x, which then falls all the way. The direction is searched for here, and checked like any other ray.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from karush.backends.operators import Blocks, Operator
from karush.backends.operators.distributed import FETCHED_ENTRIES, distributed_in
from karush.backends.program import Program, Term
from karush.compiler.certificate.optimality import Verdict
from karush.compiler.certificate.pinning import unpinned
from karush.compiler.certificate.point import by_group
from karush.compiler.certificate.rays import RAY_TOL, Recession, proves_unbounded
from karush.compiler.certificate.scales import Scales
from karush.function import Array

# A group may be running off if its slope is this near to its final one.
SATURATED = 1e-4
NEGLIGIBLE = 1e-7
# Past this many unknowns only the cheap guesses are tried.
SEARCH_LIMIT = 2000
SEARCH_SECONDS = 10.0


@dataclass(frozen=True)
class Escape:
    direction: Array
    term: Term | None
    is_unbounded: bool


@dataclass(frozen=True)
class Rows:
    """Rows of matrix . d that must stay zero (side 0), or may only rise (1) or fall (-1).

    With `base`, each row is measured from another, as the entries of log_sum_exp are from the largest.
    """

    matrix: Operator
    side: Array
    fading: Array | bool = False
    final_slopes: Array | None = None
    base: Array | None = None

    def along(self, directions: Array) -> Array:
        moved = self.matrix @ directions
        return moved if self.base is None else moved - moved[self.base]


def _fades(term: Term) -> bool:
    return term.function.fades or term.function.falls_without_limit


def find_escape(program: Program, scales: Scales, verdict: Verdict, searches: bool) -> Escape | None:
    """Unless it `searches`, only the point itself is tried as the direction."""
    if not any(map(_fades, program.all_terms)):
        return None
    with np.errstate(all="ignore"):
        return Search(program, scales, verdict).run(searches)


class Search:
    def __init__(self, program: Program, scales: Scales, verdict: Verdict) -> None:
        self.program, self.scales, self.verdict = program, scales, verdict
        self.is_settled = verdict.certificate.error <= verdict.certificate.tol
        self.weights = {term: term.weight for term in program.terms}
        self.free = unpinned(program)

    def run(self, searches: bool) -> Escape | None:
        if not self.free.any() or self.verdict.certificate.primal > self.verdict.certificate.tol:
            return None
        self._weigh_constraints()
        x = np.where(self.free, self.verdict.candidate.x, 0.0)
        if not self.is_settled and (found := self._checked(x)):
            return found
        fading = {term: self._term_rows(term) for term in self.program.all_terms if searches and _fades(term)}
        if not any((block.fading & (block.side != 0)).any() for block in fading.values()):
            return None
        rows = self._rows(fading)
        if found := next(filter(None, map(self._checked, self._nested_guesses(x))), None):
            return found
        if self.free.sum() <= SEARCH_LIMIT:
            direction = self._by_linear_program(rows)
            return None if direction is None else self._checked(direction)
        held = sum((block.matrix.T.magnitude(1.0 * (block.side == 0)) for block in rows), np.zeros(len(x)))
        return self._checked(np.where(held == 0, x, 0.0))

    def _nested_guesses(self, x: Array) -> Iterator[Array]:
        """The largest entries, each block, and each block's largest entry, with every stand-in at its final slope."""
        epigraphs = [constraint for constraint in self.program.constraints if constraint.epigraph]
        if not any(constraint.terms for constraint in self.program.constraints):
            return
        places = np.arange(len(x))
        masks = [
            (block.start <= places) & (places < block.stop) for block in self.program.blocks[: -len(epigraphs) or None]
        ]
        peaks = [places == (self.scales.levels_of(x) * mask).argmax() for mask in masks]
        for mask in (self.scales.bulk(x), *masks, *peaks):
            direction = np.where(mask, x, 0.0)
            for constraint in epigraphs:
                (term,) = constraint.terms
                moved = (term.argument.matrix @ direction).reshape(term.groups, -1)
                direction[constraint.epigraph] = term.function.recession(moved)[1]
            yield direction

    def _weigh_constraints(self) -> None:
        """A constraint's terms count as the objective's in the rows whose multipliers carry the linear cost."""
        program = self.program
        for constraint in program.constraints:
            if constraint.terms:
                multiplier, units = self.verdict.candidate.multipliers[constraint], self.scales.units
                force = multiplier * constraint.affine.matrix.magnitude(units)
                carries = force > SATURATED * ((np.abs(program.linear) * units).max() or np.inf)
                self.weights |= {t: t.weight * by_group(t, multiplier * carries) for t in constraint.terms}

    def _rows(self, known: dict[Term, Rows]) -> list[Rows]:
        program = self.program
        rows = [_held(quadratic.argument.matrix) for quadratic in program.quadratics]
        rows += [known.get(term) or self._term_rows(term) for term in program.terms]
        for constraint in program.constraints:
            is_held = constraint.kind != "inequality"
            rows.append(Rows(constraint.affine.matrix, np.full(constraint.rows, 0.0 if is_held else -1.0)))
            rows += [known.get(term) or self._term_rows(term) for term in constraint.terms]
        return rows

    def _term_rows(self, term: Term) -> Rows:
        function, matrix = term.function, term.argument.matrix
        weight, in_objective = self.weights[term], term in self.program.terms
        slopes = self.verdict.candidate.slopes[term] / weight[:, None]
        slopes = slopes if np.isfinite(slopes).all() else np.nan_to_num(slopes)
        fading = ((weight > 0) & _fades(term)).repeat(term.width)
        if term.width > 1:
            if not (function.fades and not function.has_domain and in_objective):
                return _held(matrix)
            top = np.repeat(np.arange(term.groups) * term.width + slopes.argmax(axis=1), term.width)
            is_top = top == np.arange(len(top))
            is_open = ((slopes.ravel() <= SATURATED) | (not self.is_settled)) & ~is_top
            return Rows(matrix, -1.0 * is_open, fading, np.repeat(weight, term.width) * is_top, top)
        ends = []
        for sign in (1.0, -1.0):  # one group stands for all, unless the function's settings differ by group
            nearest, final = function.recession(np.array([[sign]]))
            ends.append(np.where((nearest[:, 0] == sign) & (in_objective | (final <= 0)), final, np.inf))
        rising, falling = ends[0] - slopes[:, 0], ends[1] + slopes[:, 0]
        side, excess = 2.0 * (rising <= falling) - 1, np.minimum(rising, falling)
        is_open = np.isfinite(excess)
        if self.is_settled and in_objective and term.groups > 1:
            span = ends[0] + ends[1]
            is_open &= (
                (excess <= SATURATED * span) if np.isfinite(span).all() else self._is_slight(term, slopes, excess)
            )
        final = np.where(is_open, np.where(side > 0, ends[0], -ends[1]), 0.0)
        return Rows(matrix, side * is_open, fading, weight * final if in_objective else None)

    def _is_slight(self, term: Term, slopes: Array, excess: Array) -> Array:
        """With one final slope, all groups may be running off together, and leave no span to compare with."""
        total = np.abs(term.weight * slopes[:, 0]) @ np.abs(term.at(self.verdict.candidate.x)[:, 0])
        return (excess <= SATURATED * np.abs(slopes).max()) | (total <= SATURATED * abs(self.verdict.value))

    def _by_linear_program(self, rows: list[Rows]) -> Array | None:
        basis = self._unheld_directions(rows)
        if not basis.shape[1]:
            return None
        moving, rewarded = [], []
        slope = self.program.linear @ basis
        for block in rows:
            is_open = block.side != 0
            moved = block.along(basis)[is_open] * block.side[is_open, None]
            noise = NEGLIGIBLE * block.matrix.magnitude(np.abs(basis).max(axis=1))[is_open]
            kept = np.abs(moved).max(axis=1) > noise
            moving.append(moved[kept] / np.abs(moved[kept]).max(axis=1, keepdims=True))
            rewarded.append(np.broadcast_to(block.fading, is_open.shape)[is_open][kept])
            if block.final_slopes is not None:
                slope = slope + (block.matrix.T @ block.final_slopes) @ basis
        moves, is_rewarded = np.vstack(moving), np.concatenate(rewarded)
        if not is_rewarded.any():
            return None
        from scipy.optimize import linprog

        bounded = [basis[np.isfinite(self.program.lower)], -basis[np.isfinite(self.program.upper)]]
        slope[np.abs(slope) <= NEGLIGIBLE * (np.abs(self.program.linear) @ np.abs(basis) + len(moves) * RAY_TOL)] = 0.0
        rising = np.vstack([moves, *bounded, -slope])
        rising /= np.maximum(np.abs(rising).max(axis=1, keepdims=True), np.finfo(float).tiny)
        reward = moves[is_rewarded].sum(axis=0)
        options = {"time_limit": SEARCH_SECONDS}
        result = linprog(-reward, A_ub=-rising, b_ub=np.zeros(len(rising)), bounds=(-1, 1), options=options)
        return basis @ result.x if result.x is not None and -result.fun > SATURATED else None

    def _would_gather(self, rows: list[Rows], columns: int) -> bool:
        """Whether this many directions times a Dask array is too much to bring back."""
        remote = distributed_in([block.matrix for block in rows])
        return any(data.shape[0] * columns > FETCHED_ENTRIES for data in remote)

    def _unheld_directions(self, rows: list[Rows]) -> Array:
        """A basis of the directions that move no held row: narrowed on a sample of the rows, then on all of them."""
        columns = np.flatnonzero(self.free)
        basis = np.zeros((self.program.size, len(columns)))
        basis[columns, np.arange(len(columns))] = 1.0
        samples = []
        for block in rows:
            held = np.flatnonzero(block.side == 0)
            held = held[:: max(1, len(held) // (4 * len(columns) + 50))]
            if block.base is None and len(held) and (taken := block.matrix.rows(held)):
                samples.append(taken @ basis)
        is_pinned = samples and not _null_space(np.vstack(samples), None).shape[1]
        if is_pinned or self._would_gather(rows, len(columns)):
            return basis[:, :0]
        basis[columns] *= np.where(self.scales.units > 0, self.scales.units, 1.0)[columns, None]
        for block in rows:
            if basis.shape[1] and (held := block.side == 0).any():
                sizes = block.matrix.magnitude(np.abs(basis).max(axis=1))[held]
                basis = basis @ _null_space(block.along(basis)[held], sizes)
        return basis

    def _checked(self, direction: Array) -> Escape | None:
        if not direction.any():
            return None
        along = Recession(self.program, self.scales, direction)
        if along.error > RAY_TOL or along.slope > RAY_TOL * along.slope_size:
            return None
        if -along.slope > RAY_TOL * along.slope_size:
            is_proved = proves_unbounded(self.program, self.scales, direction)
            return Escape(along.direction / np.abs(along.direction).max(), None, True) if is_proved else None
        moved = [term for term, weight in self.weights.items() if self._keeps_falling(term, weight, along.direction)]
        endless = [term for term in moved if term.function.falls_without_limit and term in self.program.terms]
        if not moved or (not endless and any(term.function.falls_without_limit for term in moved)):
            return None
        return Escape(along.direction / np.abs(along.direction).max(), (endless or moved)[0], bool(endless))

    def _keeps_falling(self, term: Term, weight: Array, direction: Array) -> bool:
        """Whether the term is curved along the direction. With a final slope of zero in all, the total then falls."""
        function, matrix = term.function, term.argument.matrix
        if not (function.fades or function.falls_without_limit):
            return False
        moved = (matrix @ direction).reshape(term.groups, -1)
        sizes = matrix.magnitude(np.abs(direction)).reshape(moved.shape)
        if function.has_domain and term.width > 1:
            # x^2 / y is flat along y where x = 0, so here the point matters, and a minimiser's x is as good as 0.
            where = term.at(self.verdict.candidate.x)
            falls = function.value(where + moved * np.abs(where).max() / np.abs(moved).max()) < function.value(where)
            return bool((falls & (weight > 0)).any()) and not self.is_settled
        hessian = function.hessian(function.interior(term.groups, term.width))
        curved = np.einsum("gw,gw->g", moved, hessian.apply(moved))
        noise = np.einsum("gw,gw->g", sizes, sizes * (1.0 if hessian.diagonal is None else hessian.diagonal))
        return bool(((curved > NEGLIGIBLE * noise) & (weight > 0)).any())


def _held(matrix: Blocks) -> Rows:
    return Rows(matrix, np.zeros(matrix.shape[0]))


def _null_space(matrix: Array, row_sizes: Array | None) -> Array:
    """With no sizes given, the columns are balanced, and only the dimension of the result has a meaning."""
    sizes = np.abs(matrix).max(axis=0) if row_sizes is None else row_sizes[:, None]
    matrix = matrix / np.where(sizes > 0, sizes, 1.0)
    values, vectors = np.linalg.eigh(matrix.T @ matrix)
    return vectors[:, values <= NEGLIGIBLE**2 * max(values[-1], 1.0) * 10]
