"""Entries of x that plainly cannot run off without breaking a constraint or raising the objective."""

from __future__ import annotations

import numpy as np

from karush.backends.operators import Diagonal
from karush.backends.program import Program, Term
from karush.compiler.certificate.scales import ROUNDING
from karush.function import Array, filled


def unpinned(program: Program) -> Array:
    free = ~(np.isfinite(program.lower) & np.isfinite(program.upper))
    limited = [c.terms[0] for c in program.constraints if len(c.terms) == 1 and not c.affine.matrix.parts]
    for term in (*program.terms, *limited):
        if (found := _on_one_block(term)) and term.function.degree and not term.function.has_domain:
            place, scales = found
            may_be_outweighed = (
                term.function.degree == 1 and term not in limited and np.count_nonzero(program.linear[place])
            )
            probe = filled((term.groups, term.width), 1.0)
            if not may_be_outweighed and all(
                np.count_nonzero(term.function.value(z) > 0) == term.groups for z in (probe, -probe)
            ):
                free[place] &= scales == 0
    return _outside_budgets(program, free) if program.constraints and np.count_nonzero(free) else free


def _on_one_block(term: Term) -> tuple[slice, Array] | None:
    """The block and its scales, if the term acts on one block entry by entry, as a regulariser does."""
    parts = term.argument.matrix.parts
    return (parts[0][0], parts[0][1].values) if len(parts) == 1 and isinstance(parts[0][1], Diagonal) else None


def _outside_budgets(program: Program, free: Array) -> Array:
    """A row such as sum(x) <= 1 holds its entries in place, if none of them can move the other way."""
    way = 1.0 * np.isfinite(program.lower) - np.isfinite(program.upper)
    for term in program.terms:
        if term.width == 1 and term.function.has_domain and (found := _on_one_block(term)):
            place, scales = found
            rises, falls = (np.abs(term.function.recession(np.array([[sign]]))[0][:, 0]) for sign in (1.0, -1.0))
            way[place] = np.where(way[place] == 0, (rises - falls) * np.sign(scales), way[place])
    for constraint in program.constraints if way.any() else ():
        if constraint.kind != "semidefinite" and not constraint.terms:
            matrix = constraint.affine.matrix
            drift = matrix @ (way * free)
            drift = np.abs(drift) if constraint.kind == "equality" else drift
            is_budget = drift >= (1 - ROUNDING) * matrix.magnitude(1.0 * free)
            free = free & (matrix.T.magnitude(1.0 * is_budget) == 0)
    return free
