"""Rewrites a Program as a cone program, and carries points, multipliers and slopes back."""

from __future__ import annotations

from dataclasses import replace
from math import isqrt

import numpy as np

from karush.backends.conic.builder import Builder
from karush.backends.conic.compress import Compressed, is_compressible
from karush.backends.conic.cones.semidefinite import unpack
from karush.backends.conic.expression import Expression, concatenate
from karush.backends.conic.presolve import Objective, Reduction, is_limit
from karush.backends.conic.problem import BYTES_PER_ENTRY, Entries
from karush.backends.memory import require_memory
from karush.backends.program import Candidate, Constraint, Program, Quadratic, Term
from karush.function import Array, Piecewise


class NoConeForm(Exception):
    """A function has no cone form."""


class Formulation:
    def __init__(
        self, program: Program, farthest: float = np.inf, sizes: Array | None = None, is_fine: bool = False
    ) -> None:
        """Linear limits at `farthest` or beyond are left out.

        `sizes` are those of the cone program's variables, where an earlier attempt has shown them.
        `is_fine` fits a unit to each variable and cone, and not to each block of them.
        """
        self.farthest = farthest
        self.program, self.cones = program, Builder([block.stop - block.start for block in program.blocks], is_fine)
        self.arguments: dict[Term, Array] = {}  # the symbols of each term's argument
        self.compressed: dict[Term, Compressed] = {}
        self.forms: list[tuple[Array, Array, Array]] = []  # the objective's Hessian, over the symbols
        self.costs = [self.cones.x * program.linear]
        for quadratic in program.quadratics:
            self._add_quadratic(quadratic)
        for term in program.terms:
            self._add_objective_term(term)
        self.rows = {constraint: self._add_constraint(constraint) for constraint in program.constraints}
        fixed = program.lower == program.upper
        for sign, bound in ((1.0, program.lower), (-1.0, program.upper)):
            if len(held := np.flatnonzero((-sign * bound < farthest) & ~fixed)):
                self.cones.nonnegative(sign * (Expression.of_symbols(held) - bound[held]))
        fixed = np.flatnonzero(fixed)
        objective = Objective(self.costs, self.forms, program.constant)
        self.reduction = Reduction(self.cones, objective, fixed, program.lower[fixed], sizes)
        self.problem = self.reduction.problem

    def _lifted(self, z: Expression) -> Expression:
        """A variable equal to z. Squaring that keeps A'A, with its fill and its squared condition, out of sight."""
        copy = self.cones.variable(*z.shape)
        self.cones.zero(copy - z)
        return copy

    def _add_quadratic(self, quadratic: Quadratic) -> None:
        z, is_simple = self.cones.argument(quadratic.argument)
        symbols = (z if is_simple else self._lifted(z)).symbols[0]
        require_memory(BYTES_PER_ENTRY * quadratic.form.entries)
        form = Entries.of(quadratic.form.explicit())
        self.forms.append((symbols[form.rows], symbols[form.columns], form.values))

    def _split(self, original: Term, rows: int) -> tuple[Expression, Expression | None, bool]:
        """The weighted term as t + r^2 / 2, group by group: t, r, and whether r is made of single variables."""
        term = original
        if is_compressible(term, rows):
            self.compressed[original] = Compressed(original)
            term = self.compressed[original].term
        z, is_simple = self.cones.argument(term.argument)
        self.arguments[original] = z.symbols[0]
        piecewise = term.function.piecewise
        if piecewise is None:
            epigraph = term.function.cone_form(self.cones, z.reshape(term.groups, -1))
            if epigraph is None:
                raise NoConeForm
            return Expression.of(epigraph).reshape(-1) * term.weight, None, True
        if not piecewise.softness:
            return self._kinked(z, piecewise) * term.weight, None, True
        root = np.sqrt(term.weight / piecewise.softness)
        if np.all(piecewise.lower == -np.inf) and np.all(piecewise.upper == np.inf):
            return Expression.of(np.zeros(term.groups)), z * root, is_simple
        smooth = self.cones.variable(term.groups)
        return self._kinked(z - smooth, piecewise) * term.weight, smooth * root, True

    def _kinked(self, z: Expression, piecewise: Piecewise) -> Expression:
        """The epigraph of max(lower z, upper z), where an infinite slope forbids that sign of z."""
        lower, upper = (np.broadcast_to(limit, z.shape) for limit in (piecewise.lower, piecewise.upper))
        has_lower, has_upper = np.isfinite(lower), np.isfinite(upper)
        self.cones.nonnegative(z[~has_lower])
        self.cones.nonnegative(-z[~has_upper])
        slope = np.where(has_lower, lower, np.where(has_upper, upper, 0.0))
        both = has_lower & has_upper & (lower < upper)
        if not both.any():
            return z * slope
        excess = self.cones.variable(int(both.sum()))
        self.cones.nonnegative(excess)
        self.cones.nonnegative(excess - z[both])
        return z * slope + excess[np.cumsum(both) - 1] * np.where(both, upper - slope, 0.0)

    def _add_objective_term(self, term: Term) -> None:
        linear, root, is_simple = self._split(term, 1)
        self.costs.append(linear)
        if root is not None:
            root = root if is_simple else self._lifted(root)
            self.forms.append((root.symbols[0], root.symbols[0], root.weights[0] ** 2))

    def _add_constraint(self, constraint: Constraint) -> Array:
        affine = constraint.affine
        if is_limit(constraint):
            affine = replace(affine, offset=np.where(-affine.offset < self.farthest, affine.offset, -np.inf))
        side, is_simple = self.cones.argument(affine)
        if constraint.kind == "equality":
            return self.cones.zero(-side)
        if constraint.kind == "semidefinite":
            return self.cones.semidefinite(-side.reshape(isqrt(constraint.rows), -1), is_simple)
        roots = []
        for term in constraint.terms:
            linear, root, _ = self._split(term, constraint.rows)
            side = side + linear.reshape(constraint.rows, -1).sum(1)
            if root is not None:
                roots.append(root.reshape(constraint.rows, -1))
        if roots:
            squares = self.cones.variable(constraint.rows)
            self.cones.rotated(squares, 2.0, concatenate(roots, 1))
            side = side + squares
        return self.cones.nonnegative(-side)

    def point(self, x: Array) -> Array:
        return self.reduction.variables(x)[: self.program.size]

    def direction(self, x: Array) -> Array:
        return self.reduction.variables(x, 0.0)[: self.program.size]

    def candidate(self, x: Array, z: Array, is_ray: bool = False) -> Candidate:
        """A ray's slopes leave the objective out."""
        duals = self.reduction.duals(z)
        multipliers = {constraint: _multiplier(constraint, duals[rows]) for constraint, rows in self.rows.items()}
        slopes = {}
        if self.arguments:
            gradient = self.reduction.symbol_gradient(None if is_ray else x, duals)
            for term, symbols in self.arguments.items():
                slope = self.compressed[term].slope(gradient[symbols]) if term in self.compressed else gradient[symbols]
                slopes[term] = slope.reshape(term.groups, -1)
        return Candidate(self.point(x), multipliers, slopes)


def _multiplier(constraint: Constraint, dual: Array) -> Array:
    return unpack(dual[None]).ravel() if constraint.kind == "semidefinite" else dual
