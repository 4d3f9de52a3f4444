"""Sorting a model's forms into the parts of a Program: terms, quadratics, constraints and bounds."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from math import isfinite
from typing import Any, Literal

import numpy as np
import scipy.sparse

from karush.backends import program as numeric
from karush.backends.operators import Blocks, Diagonal, Matrix, Operator, Scaled, to_dense
from karush.compiler.lowering.compose import is_sparse, scaled
from karush.compiler.lowering.expressions import Lowering
from karush.compiler.lowering.forms import Bend, Bowl, Form, Source
from karush.compiler.lowering.kinks import merge_kinks
from karush.compiler.lowering.lowered import Lowered, Placement
from karush.dsl.algebra import Add, quoted
from karush.dsl.atoms.base import Atom
from karush.dsl.nodes import Node
from karush.dsl.problem import Constraint, Problem
from karush.dsl.properties import Facts
from karush.errors import ConvexityError, DataError
from karush.function import Array, filled

Kind = Literal["equality", "inequality", "semidefinite"]
# A weight this far below zero, beside the largest, is rounding.
WEIGHT_ROUNDING = 1e-12
# A constraint between constants, or a pair of bounds, may be off by this share of its sides.
CONSTANT_ROUNDING = 1e-12


@dataclass
class Draft:
    """A constraint whose blocks have no place in x yet."""

    placement: Placement
    kind: Kind
    form: Form
    bends: list[tuple[Bend, Array]]


def lower(problem: Problem, implied: Iterable[Constraint], facts: Facts, lowering: Lowering) -> Lowered:
    with np.errstate(all="ignore"):
        return Assembly(problem, facts, lowering).run(implied)


class Assembly:
    def __init__(self, problem: Problem, facts: Facts, lowering: Lowering) -> None:
        self.problem, self.facts, self.lowering, self.evaluate = problem, facts, lowering, lowering.evaluate
        self.pending = list(problem.all_constraints)
        self.broken: list[tuple[Placement, Array]] = []
        self.origins: dict[numeric.Term | numeric.Constraint, Node] = {}
        self.places: dict[Source, slice] = {}
        self.size = 0

    def run(self, implied: Iterable[Constraint]) -> Lowered:
        self.pending += [replace(constraint, label="") for constraint in implied]
        objective = self.lowering(self.problem.minimand)
        weighted = [(source, _row(part)) for source, part in objective.parts.items()]
        bends = [kept for s, weight in weighted if isinstance(s, Bend) and (kept := self._weighed(s, weight))]
        bends, tilt = merge_kinks(bends)
        drafts = [self._draft(constraint) for constraint in self.pending]  # which may grow meanwhile

        for block in self.lowering.blocks:
            self.places[block] = slice(self.size, self.size + block.size)
            self.size += block.size
        linear, constant = np.zeros(self.size), float(objective.offset[0] + tilt.offset[0])
        for source, weight in [*weighted, *((s, _row(part)) for s, part in tilt.parts.items())]:
            if source in self.places:
                linear[self.places[source]] += weight
        if not isfinite(constant):
            raise DataError("The objective is not finite for this data.", self.problem.objective.span)
        quadratics = tuple(
            numeric.Quadratic(s.form if weight[0] == 1 else scaled(float(weight[0]), s.form), self._affine(s.argument))
            for s, weight in weighted
            if isinstance(s, Bowl) and weight[0]
        )
        low, high = filled(self.size, -np.inf), filled(self.size, np.inf)
        placements = [self._place(draft, low, high) for draft in drafts]
        self._check_bounds(placements, low, high)
        definitions = (numeric.Constraint(kind, self._affine(form)) for kind, form in self.lowering.definitions)
        constraints = (*self._epigraphs(), *definitions, *(p.constraint for p in placements if p.constraint))
        terms = tuple(self._term(*bend) for bend in bends)
        program = numeric.Program(
            tuple(self.places.values()), linear, constant, low, high, quadratics, terms, constraints
        )
        variables = {
            d.symbol.label: (
                self._affine(self.lowering.variables[d.symbol.label]).matrix,
                self.evaluate.shape(d.symbol),
            )
            for d in self.problem.variables
        }
        return Lowered(program, variables, placements, self.origins, self.broken)

    def _weighed(self, bend: Bend, weight: Array) -> tuple[Bend, Array] | None:
        """The bend without its groups of weight zero. Their domain stays part of the problem."""
        if np.count_nonzero(weight > 0) == len(weight):
            return bend, weight
        _require_nonnegative(bend, weight)
        self._keep_domain(bend)
        kept = np.flatnonzero(weight > 0)
        if not len(kept):
            return None
        if isinstance(bend.node, Atom) and any(setting.shape for setting in bend.node.settings):
            # Settings that differ by entry are tied to the groups' order, so the groups stay, at no weight to speak of.
            return bend, np.maximum(weight, 1e-30 * weight.max())
        entries = np.arange(bend.argument.size).reshape(bend.size, -1)[kept].ravel()
        return replace(bend, size=len(kept), argument=bend.argument.picked(entries)), weight[kept]

    def _keep_domain(self, bend: Bend) -> None:
        if bend.function.has_domain and isinstance(bend.node, Atom):
            self.pending += [replace(c, label="", span=bend.node.span) for c in bend.node.domain(self.facts)]

    def _draft(self, written: Constraint) -> Draft:
        lowering = self.lowering
        left, right = map(lowering, written.sides)
        node = written.lhs if written.lhs.shape else written.rhs
        shape = self.evaluate.shape(node)
        size = lowering.constants.size(node)
        left, right = left.broadcast(size), right.broadcast(size)
        form = lowering.without_bowls(left - right)
        placement = Placement(written, shape, slice(None))
        if written.comparison in ("<<", ">>") and len(shape) == 2:
            lowering.require_symmetric(form, Add(written.lhs, -written.rhs, span=written.span))
            return Draft(placement, "semidefinite", lowering.affine(form), [])

        kind: Kind = "equality" if written.comparison == "=" else "inequality"
        idle = _idle_rows(form)
        if idle is not None:
            slack = CONSTANT_ROUNDING * np.nan_to_num(np.abs(left.offset) + np.abs(right.offset), posinf=0.0)
            fails = idle & ((np.abs(form.offset) if kind == "equality" else form.offset) > slack)
            if fails.any():
                self.broken.append((placement, np.flatnonzero(fails)))
            for source in form.parts:
                if isinstance(source, Bend):
                    self._keep_domain(source)
            placement = placement._replace(rows=np.flatnonzero(~idle))
            form = form.picked(placement.rows)  # type: ignore[arg-type]
        bends: list[tuple[Bend, Array]] = []
        rest = {}
        for source, part in form.parts.items():
            weight = _run_weights(part) if isinstance(source, Bend) and form.size else None
            if isinstance(source, Bend) and weight is not None and (form.size == 1 or weight.all()):
                bends += filter(None, [self._weighed(source, weight)])
            elif form.size:
                rest[source] = part
        return Draft(placement, kind, lowering.affine(Form(rest, form.offset)), bends)

    def _affine(self, form: Form) -> numeric.Affine:
        parts = [(self.places[source], part) for source, part in form.parts.items()]
        parts.sort(key=lambda placed: placed[0].start)
        return numeric.Affine(Blocks((form.size, self.size), parts), form.offset)

    def _term(self, bend: Bend, weight: Array) -> numeric.Term:
        term = numeric.Term(bend.function, self._affine(bend.argument), weight)
        self.origins[term] = bend.node
        return term

    def _epigraphs(self) -> list[numeric.Constraint]:
        found = []
        for bend, block in self.lowering.stand_ins.items():
            below = self._affine(-Form.of(block))
            term = self._term(bend, np.ones(bend.size))
            found.append(numeric.Constraint("inequality", below, (term,), epigraph=self.places[block]))
            self.origins[found[-1]] = bend.node
        return found

    def _place(self, draft: Draft, low: Array, high: Array) -> Placement:
        form, placement = draft.form, draft.placement
        if not form.size:
            return placement
        # A stand-in is reset to its function's value when a point is judged, so a limit on it must stay a row.
        is_plain = not draft.bends and form.parts.keys().isdisjoint(self.lowering.stand_ins.values())
        single = _single_entries(form) if draft.kind == "inequality" and is_plain else None
        if single is None:
            terms = tuple(self._term(*bend) for bend in draft.bends)
            constraint = numeric.Constraint(draft.kind, self._affine(form), terms, placement.written.label)
            return placement._replace(constraint=constraint)
        entries, coefficients = single[0] + self.places[next(iter(form.parts))].start, single[1]
        limits = -form.offset / coefficients + 0.0
        np.maximum.at(low, entries, np.where(coefficients < 0, limits, -np.inf))
        np.minimum.at(high, entries, np.where(coefficients > 0, limits, np.inf))
        return placement._replace(entries=entries, coefficients=coefficients, limits=limits)

    def _check_bounds(self, placements: list[Placement], low: Array, high: Array) -> None:
        if not placements or not np.count_nonzero(low > high):
            return
        crossed = low - high > CONSTANT_ROUNDING * (np.abs(low) + np.abs(high))
        for placement in placements:
            if placement.entries is not None:
                sets_bound = (placement.limits == low[placement.entries]) | (
                    placement.limits == high[placement.entries]
                )
                rows = np.flatnonzero(placement.spread(crossed[placement.entries] & sets_bound))
                self.broken += [(placement, rows)] if len(rows) else []
        np.maximum(low, high, out=high)


def _row(operator: Operator) -> Array:
    if isinstance(operator, Matrix) and not operator.is_sparse:
        return operator.array[0].astype(float)
    return operator.T @ np.ones(1)


def _require_nonnegative(bend: Bend, weight: Array) -> None:
    if not weight.min() >= -WEIGHT_ROUNDING * np.abs(weight).max():
        raise ConvexityError(f"For this data {quoted(bend.node)} enters with the wrong sign.", bend.node.span)


def _run_weights(mixing: Operator) -> Array | None:
    """Each group's weight, if each row of the operator adds up its own equal run of groups."""
    rows, groups = mixing.shape
    if isinstance(mixing, Diagonal):
        return mixing.values
    if rows == 1:
        return _row(mixing)
    if groups % rows or not is_sparse(mixing):
        return None
    matrix = mixing.explicit().tocoo()
    return (
        np.bincount(matrix.col, matrix.data, groups) if (matrix.col // (groups // rows) == matrix.row).all() else None
    )


def _idle_rows(form: Form) -> Array | None:
    """The rows that hold no variable, or whose constant is infinite; None if there are none."""
    idle = ~np.isfinite(form.offset)
    if not any(_has_full_rows(part) for part in form.parts.values()):
        idle |= sum((part.magnitude(np.ones(part.shape[1])) for part in form.parts.values()), np.zeros(form.size)) == 0
    return idle if np.count_nonzero(idle) or not form.size else None


def _has_full_rows(part: Operator) -> bool:
    """A cheap sign that no row is zero."""
    if isinstance(part, Diagonal):
        return np.count_nonzero(part.values) == len(part.values)
    if isinstance(part, Scaled):
        return bool(np.all(part.left) and np.all(part.right)) and _has_full_rows(part.inner)
    return isinstance(part, Matrix) and isinstance(part.array, np.ndarray) and bool(part.array[:, 0].all())


def _single_entries(form: Form) -> tuple[Array, Array] | None:
    """The entry of its one block that each row depends on, and the coefficient, if there is just one."""
    if len(form.parts) != 1:
        return None
    (part,) = form.parts.values()
    if isinstance(part, Diagonal):
        return np.arange(form.size), part.values
    if part.shape[1] == 1:
        return np.zeros(form.size, dtype=np.intp), to_dense(part.explicit())[:, 0]
    if not is_sparse(part) or part.entries != form.size:
        return None
    matrix: Any = scipy.sparse.csr_array(part.explicit())
    return (matrix.indices.astype(np.intp), matrix.data) if (np.diff(matrix.indptr) == 1).all() else None
