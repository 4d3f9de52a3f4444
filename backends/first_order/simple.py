"""The simple part h of a Program: the bounds, penalties and constraints whose proximal step is cheap.

A step minimises h(x) + sum of (x - v)^2 / (2 steps). Bounds and separable penalties have closed forms. A constraint
whose rows share no entry (a ball, a simplex, a half-space) needs a search for one multiplier per row; an affine set
needs one factorisation.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse

from karush.backends.operators import to_dense
from karush.backends.program import Candidate, Constraint, Program, Term
from karush.function import Array

ROOT_ROUNDING = 4e-16
ROOT_STEPS = 100
CHORD_STEPS = 8
LARGEST_AFFINE_SET = 5000  # rows


class Separable(NamedTuple):
    """A term whose argument is scale * x[entries] + offset, with no entry used twice."""

    term: Term
    entries: Array
    scale: Array

    def prox(self, x: Array, steps: Array, weight: Array) -> Array:
        """Moves x in place, and gives the term's slope there."""
        z = self.scale * x[self.entries] + (offset := self.term.argument.offset.reshape(self.scale.shape))
        reach = (steps[self.entries] * self.scale**2)[:, :1]
        moved = np.where(weight[:, None] > 0, self.term.function.prox(z, reach * weight[:, None]), z)
        x[self.entries] = (moved - offset) / self.scale
        return (z - moved) / reach


def separable(term: Term) -> Separable | None:
    matrix, shape = term.argument.matrix, (term.groups, term.width)
    if len(matrix.parts) != 1 or matrix.shape[0] > matrix.shape[1] or not matrix.parts[0][1].is_selection:
        return None
    scale = (matrix @ np.ones(matrix.shape[1])).reshape(shape)
    if not scale.all() or (np.abs(scale) != np.abs(scale[:, :1])).any():
        return None
    entries = np.rint((matrix @ np.arange(float(matrix.shape[1]))).reshape(shape) / scale).astype(np.intp)
    return Separable(term, entries, scale) if np.bincount(entries.ravel()).max() == 1 else None


def _with_prox(term: Term) -> Separable | None:
    found = separable(term)
    inside = found and term.function.interior(term.groups, term.width)
    return found if found and term.function.prox(inside, np.ones((term.groups, 1))) is not None else None  # type: ignore[arg-type]


class Simple:
    """`refusal` names a constraint that is not simple. `others` are the terms that are left for gradient steps."""

    def __init__(self, program: Program, takes_penalties: bool = True) -> None:
        self.program = program
        self.refusal: str | None = None
        self.is_bounded = np.isfinite(program.lower) | np.isfinite(program.upper)
        self.is_bent = np.zeros(program.size, dtype=bool)  # under a function whose prox is taken
        self.is_tied = np.zeros(program.size, dtype=bool)  # in a constraint
        self.searched: dict[Constraint, list[Separable]] = {}
        self.affine: list[Constraint] = []
        equalities = [constraint for constraint in program.constraints if constraint.kind == "equality"]
        rest = [constraint for constraint in program.constraints if constraint not in equalities]
        if equalities and _uses(equalities).max() > 1:
            self.affine, self.is_tied = equalities, _uses(equalities) > 0
            if (self.is_tied & self.is_bounded).any() or sum(c.rows for c in equalities) > LARGEST_AFFINE_SET:
                self._refuse(equalities[0])
            self.is_bent |= self.is_tied
        for constraint in rest if self.affine else program.constraints:
            self._add(constraint)
        wanted = (term for term in program.terms if not term.function.smooth or term.function.has_domain)
        self.penalties = [
            piece for term in wanted if takes_penalties and (piece := _with_prox(term)) and self._claim(piece)
        ]
        self.others = [term for term in program.terms if all(term is not piece.term for piece in self.penalties)]
        self.leaves_smooth = all(term.function.smooth for term in self.others)
        self.is_empty = not (program.is_bounded or program.constraints or self.penalties)
        self.multipliers = {constraint: np.zeros(constraint.rows) for constraint in program.constraints}

    def _refuse(self, constraint: Constraint) -> None:
        name = f"the constraint {constraint.label}" if constraint.label else "a nested function"
        self.refusal = self.refusal or f"with {name}, the feasible set is not a box, ball, simplex or affine set"

    def _claim(self, piece: Separable) -> bool:
        """Proximal steps compose only if each entry is under one function, or under one of one entry and its bounds."""
        if self.is_bent[piece.entries].any() or (piece.term.width > 1 and self.is_bounded[piece.entries].any()):
            return False
        self.is_bent[piece.entries] = True
        return True

    def _add(self, constraint: Constraint) -> None:
        uses = _uses([constraint])
        pieces = [piece for term in constraint.terms if (piece := _with_prox(term)) and self._claim(piece)]
        is_simple = constraint.kind != "semidefinite" and constraint.epigraph is None
        for piece in pieces:
            is_simple &= constraint.rows == 1 or not uses[piece.entries].any()
            uses[piece.entries] = 1
        if not is_simple or len(pieces) < len(constraint.terms) or (uses + self.is_tied).max() > 1:
            self._refuse(constraint)
        self.is_tied |= uses > 0
        self.searched[constraint] = pieces

    def suited(self, diagonal: Array) -> Array:
        """The metric to step in: this one, but equal within each group. Call it before `step`."""
        diagonal = diagonal.copy()
        for piece in (*self.penalties, *(piece for pieces in self.searched.values() for piece in pieces)):
            diagonal[piece.entries] = diagonal[piece.entries].mean(axis=1, keepdims=True)
        if self.affine:
            rows = scipy.sparse.vstack([constraint.affine.matrix.sparse() for constraint in self.affine], "csr")
            gram = to_dense((rows / diagonal) @ rows.T)
            units = np.where(gram.diagonal() > 0, gram.diagonal(), 1.0) ** -0.5
            self._inverse_gram = scipy.linalg.pinvh(gram * units * units[:, None]) * units * units[:, None]
        self.diagonal = diagonal
        return diagonal

    def step(self, v: Array, length: float) -> Candidate:
        """The proximal point for steps of length / diagonal, with the dual values that hold it there."""
        if self.is_empty:
            return Candidate(v)
        steps, multipliers = length / self.diagonal, dict(self.multipliers)
        if self.affine:
            found = self._inverse_gram @ np.concatenate([constraint(v) for constraint in self.affine]) / length
            multipliers.update(zip(self.affine, np.split(found, np.cumsum([c.rows for c in self.affine]))))
        for constraint in self.searched:
            multipliers[constraint] = self._search(constraint, v, steps, multipliers)
        self.multipliers = multipliers
        return self._moved(v, steps, multipliers)

    def project(self, x: Array) -> Array:
        earlier = self.multipliers
        nearest, self.multipliers = self.step(x, np.finfo(float).eps).x, earlier
        return nearest

    def _moved(self, v: Array, steps: Array, multipliers: dict[Constraint, Array]) -> Candidate:
        force = np.zeros(len(v))
        weighted = [(piece, piece.term.weight) for piece in self.penalties]
        for constraint, multiplier in multipliers.items():
            constraint.affine.matrix.add_transposed(multiplier, force)
            for piece in self.searched.get(constraint, ()):
                weighted.append((piece, piece.term.weight * multiplier.repeat(piece.term.groups // constraint.rows)))
        free = v - steps * force
        slopes = {piece.term: piece.prox(free, steps, weight) for piece, weight in weighted}
        x = np.minimum(np.maximum(free, self.program.lower), self.program.upper)
        for piece, weight in weighted:
            if (is_held := (x != free)[piece.entries]).any():
                own = weight[:, None] * piece.term.function.gradient(piece.term.at(x))
                slopes[piece.term] = np.where(is_held, own, slopes[piece.term])
        return Candidate(x, multipliers, slopes)

    def _search(self, constraint: Constraint, v: Array, steps: Array, multipliers: dict[Constraint, Array]) -> Array:
        def side(multiplier: Array) -> Array:
            return constraint(self._moved(v, steps, multipliers | {constraint: multiplier}).x)

        start = multipliers[constraint]
        width = np.where(start != 0, np.abs(start) / 16, np.abs(v / steps).mean() or 1 / steps.mean())
        floor = 0.0 if constraint.kind == "inequality" else -np.inf
        return _falling_root(side, start, width, floor, ROOT_ROUNDING * np.abs(constraint.affine.offset))


def _uses(constraints: Sequence[Constraint]) -> Array:
    """In how many rows each entry has a coefficient."""
    return sum(((constraint.affine.matrix.sparse() != 0).sum(axis=0) for constraint in constraints), np.zeros(()))


def _falling_root(function: Callable[[Array], Array], start: Array, width: Array, floor: float, noise: Array) -> Array:
    """For each entry, the least point from `floor` on at which a falling function is zero: the Illinois method."""
    a = b = start
    at_a = at_b = function(start)
    direction = np.sign(at_a)
    for _ in range(ROOT_STEPS):
        is_open = (at_b * direction > noise) & ((b > floor) | (direction > 0))
        if not is_open.any():
            break
        a, at_a = np.where(is_open, b, a), np.where(is_open, at_b, at_a)
        b, width = np.where(is_open, np.maximum(b + direction * width, floor), b), 4 * width
        at_b = function(b)
    for count in range(3 * ROOT_STEPS):
        is_open = (np.sign(at_a) == -np.sign(at_b)) & (np.abs(at_b) > noise) & (abs(a - b) > ROOT_ROUNDING * abs(b))
        if not is_open.any():
            break
        # Chords crawl along a flat stretch, so a long search halves its bracket every other step.
        share = 0.5 if count > CHORD_STEPS and count % 2 else at_b / (at_b - at_a)
        c = np.where(is_open, b + (a - b) * np.where(np.isfinite(share), share, 0.5), b)
        at_c = function(c)
        has_crossed = np.sign(at_c) == -np.sign(at_b)
        a, at_a, b, at_b = np.where(has_crossed, b, a), np.where(has_crossed, at_b, at_a / 2), c, at_c
    return b
