"""Slack to maximum: a block that its cost pushes down, and that several rows of one constraint hold up, entry by entry.

The multiclass SVM with slack variables becomes a sum of row maxima.
"""

from __future__ import annotations

import numpy as np
import scipy.sparse

from karush.backends.operators import Blocks
from karush.backends.program import Affine, Candidate, Program, Term
from karush.compiler.lowering.compose import compose, selection
from karush.compiler.reductions.blocks import Reduction, Removal, Uses, part_on, slope_of
from karush.dsl.atoms.extremes import LargestEntry

LARGEST = LargestEntry()


def eliminate_shared_slack(program: Program, block: slice) -> Reduction | None:
    cost, floor, uses = program.linear[block], program.lower[block], Uses.of(program, block)
    if uses is None or uses.terms or len(uses.constraints) != 1 or np.isfinite(program.upper[block]).any():
        return None
    (constraint,), is_floored = uses.constraints, bool(np.isfinite(floor).any())
    part = part_on(constraint.affine, block)
    assert part is not None
    if constraint.kind != "inequality" or constraint.terms or not part.is_selection or not (cost > 0).all():
        return None
    matrix = scipy.sparse.csr_array(part.explicit())
    counts = np.bincount(matrix.indices, minlength=len(cost))
    if matrix.nnz != constraint.rows or (matrix.data >= 0).any() or np.ptp(counts):
        return None
    if is_floored and not np.isfinite(floor).all():
        return None

    removal, rows = Removal(program, block), np.argsort(matrix.indices, kind="stable").reshape(len(cost), -1)
    support = removal.solved_for_block(constraint.affine, matrix.data)
    positions = np.column_stack([rows, np.full(len(cost), -1)]) if is_floored else rows
    picker = selection(positions.ravel(), constraint.rows)
    parts = [(place, compose(picker, part)) for place, part in support.matrix.parts]
    offset = np.where(positions < 0, floor[:, None], support.offset[positions]).ravel()
    largest = Term(LARGEST, Affine(Blocks((len(offset), support.matrix.shape[1]), parts), offset), cost)

    def restore(candidate: Candidate) -> Candidate:
        whole = removal.restored(candidate, LARGEST.value(largest.at(candidate.x)))
        multiplier = np.empty(constraint.rows)
        multiplier[rows] = slope_of(largest, candidate).reshape(positions.shape)[:, : rows.shape[1]]
        whole.multipliers[constraint] = multiplier / -matrix.data
        return whole

    return Reduction(removal.program([constraint], None, [largest]), restore, removal.forwarded)
