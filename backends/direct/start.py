"""A well-centred first iterate, made from the Program's own sizes so that its units do not matter."""

from __future__ import annotations

import numpy as np

from karush.backends.direct.pairs import Kink, by_entry, by_row
from karush.backends.direct.state import Rows, State
from karush.backends.linalg.preconditioners import diagonals
from karush.backends.operators import Operator
from karush.backends.program import Affine, Program, Term
from karush.backends.smooth import Point, Smooth
from karush.function import Array

SAMPLE_ENTRIES = 50_000  # of a tall matrix, enough to judge the sizes of its columns


def _thinned(affine: Affine) -> tuple[Operator, Array]:
    stride = affine.matrix.work // SAMPLE_ENTRIES
    if stride > 1 and affine.rows > 100 * stride and (rows := affine.matrix.rows(np.arange(0, affine.rows, stride))):
        return rows, affine.offset[::stride]
    return affine.matrix, affine.offset


def _quotient(top: Array | float, bottom: Array) -> Array:
    return np.divide(top, bottom, out=np.zeros(len(bottom)), where=bottom > 0)


def _spread(units: Array, matrix: Operator, offset: Array) -> Array:
    """The size at which each variable would match a typical share of the other terms in its rows."""
    columns, sizes = matrix.T.magnitude(np.ones(len(offset))), np.abs(offset)
    if units.any():
        sizes = sizes + matrix.magnitude(units)
    return _quotient(sizes.sum() / np.sqrt(np.count_nonzero(columns) or 1), columns)


def variable_units(program: Program) -> Array:
    """A guess at the size of each entry of x: from the constants in its rows, or else from its neighbours there."""
    rows = [_thinned(affine) for affine in program.affines if affine.matrix.parts]
    units = np.zeros(program.size)
    for matrix, offset in rows:
        if offset.any():
            units = np.maximum(units, _spread(0 * units, matrix, offset))
    limits = np.nan_to_num(np.abs([program.lower, program.upper]), posinf=0.0).max(axis=0)
    for guess in (_curvature_units, _level_units):
        if not units.all():
            units = np.where(units > 0, units, guess(program))
    units = np.where(units > 0, units, limits)
    for matrix, offset in rows:
        if units.any() and not units.all():
            units = np.where(units > 0, units, _spread(units, matrix, offset))
    return np.where(units > 0, units, units.max() or 1.0)


def _curvature_units(program: Program) -> Array:
    """How far each variable alone would move under a typical share of the objective's slope."""
    point, _ = Smooth(program).inside(np.zeros(program.size))
    roots = np.sqrt(sum(diagonals(np.zeros(program.size), point.curvatures)))
    return np.nan_to_num(_quotient(_quotient(np.abs(point.gradient), roots).mean(), roots), posinf=0.0)


def _level_units(program: Program) -> Array:
    """The sizes at which the homogeneous terms of a constraint would use up its constant."""
    units = np.zeros(program.size)
    for constraint in program.constraints:
        room = np.abs(constraint.affine.offset).sum()
        for term in constraint.terms:
            if degree := term.function.degree:
                size = (room / term.weight.sum()) ** (1 / degree)
                found = _spread(0 * units, term.argument.matrix, np.full(term.argument.rows, size))
                units = np.maximum(units, np.nan_to_num(found, posinf=0.0))
    return units


def _kink_sizes(kink: Kink, units: Array) -> Array:
    sizes = np.abs(kink.argument)
    if sizes.any():
        return sizes + sizes.mean()
    return kink.matrix.magnitude(units)


def _row_sizes(state: State, rows: Rows, units: Array) -> tuple[Array, Array]:
    """The rows' values, and the sizes of their terms."""
    affine, count = rows.constraint.affine, rows.constraint.rows
    bent = state.bent_values(rows, state.point.arguments)
    values, sizes = affine(state.point.x) + bent, affine.matrix.magnitude(units) + np.abs(bent)
    for kink in rows.kinks:
        values += by_row(kink.term.weight * kink.term.function.value(kink.argument[:, None]), count)
    sizes += np.abs(values)
    if not sizes.all():
        for term in rows.constraint.terms:
            reach = term.argument.matrix.magnitude(units).reshape(term.groups, -1)
            sizes += by_row(term.weight * np.nan_to_num(np.abs(term.function.value(reach)), posinf=0.0), count)
    return values, np.where(sizes > 0, sizes, sizes.max() or 1.0)


def _objective_range(state: State, units: Array) -> float:
    """About how much the objective changes when every variable moves by its unit."""
    program, point = state.program, state.point
    own = [k for k, term in enumerate(state.terms) if term in program.terms]
    arguments = [point.arguments[k] for k in own] + point.arguments[len(state.terms) :]
    point = Point(Smooth(program, [state.terms[k] for k in own]), point.x, arguments, point.products)
    kinks = sum(float(kink.width @ _kink_sizes(kink, units)) for kink in state.kinks if kink.rows is None)
    total = kinks / 2 + float(np.abs(point.gradient) @ units)
    if not kinks and not point.gradient.any():
        line = point.along(units)
        total = line.bend(point)
    return total if 0 < total < np.inf else 1.0


def _centre(kink: Kink, state: State, product: float) -> None:
    """Splits the argument so that both of the kink's pairs have this product."""
    width = kink.width if kink.rows is None else kink.width * by_entry(state.z[kink.rows], len(kink.width))
    base, half = product / width, np.abs(kink.argument) / 2
    lesser = base + base**2 / (np.hypot(base, half) + half)
    state.s[kink.above] = lesser + np.maximum(kink.argument, 0.0)
    state.s[kink.below] = lesser + np.maximum(-kink.argument, 0.0)
    for place in (kink.above, kink.below):
        state.z[place] = product / state.s[place]


def _is_odd_power(term: Term) -> bool:
    return (term.function.degree or 0) > 1 and term.function.piecewise is None and not term.argument.offset.any()


def first_state(program: Program, boldness: float) -> State:
    """Slacks and multipliers both start `boldness` times as large as the guess at them."""
    needs_units = program.is_bounded or program.constraints or not all(t.argument.offset.any() for t in program.terms)
    units = variable_units(program) if needs_units else np.zeros(program.size)
    width = program.upper - program.lower
    # The curvature of a power is zero or infinite at the origin.
    centre = units if any(map(_is_odd_power, program.all_terms)) else 0.0
    margin = np.minimum(units, width / 2)
    state = State(program, np.clip(centre, program.lower + margin, program.upper - margin))
    units = np.where(width > 0, np.minimum(units, width), units)
    total = boldness**2 * _objective_range(state, units)
    product, bounds = total / max(1, state.count), state.bounds
    state.s[bounds.place] = boldness * np.maximum(-bounds.values(state.point.x), units[bounds.index] / 2)
    state.z[bounds.place] = product / state.s[bounds.place]
    for rows in state.inequalities:
        values, sizes = _row_sizes(state, rows, units)
        sizes, count = boldness * sizes, rows.constraint.rows
        # A row with terms stands for as many pairs as its cone form would have.
        pairs = 1 + sum(2 * term.groups // count for term in rows.constraint.terms)
        state.z[rows.place] = min(pairs * product, total) / sizes
        state.s[rows.place] = sizes / pairs if rows.kinks else sizes
    for edge in state.edges:
        state.s[edge.place] = state.point.arguments[edge.position] - edge.edge
        state.z[edge.place] = product / state.s[edge.place]
    for kink in state.kinks:
        _centre(kink, state, product)
    return state
