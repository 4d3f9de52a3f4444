"""Substituting a block that an equality defines, such as the residual in `r = X w - y`."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from karush.backends.program import Affine, Candidate, Constraint, Program
from karush.compiler.reductions.blocks import Reduction, Removal, Uses, combined, diagonal_on, rescaled, slope_of


def substitute_definition(program: Program, block: slice) -> Reduction | None:
    uses = Uses.of(program, block)
    if uses is None or len(uses.constraints) != 1 or uses.constraints[0].kind != "equality":
        return None
    (equality,) = uses.constraints
    coefficients, floor = diagonal_on(equality.affine, block), program.lower[block]
    is_floored = bool(np.isfinite(floor).any())
    if coefficients is None or np.isfinite(program.upper[block]).any() or len(equality.affine.matrix.parts) < 2:
        return None
    # A floor becomes a constraint, which pays only if that can become a hinge: the split r = u - v with u, v >= 0.
    if is_floored and (uses.terms or not np.isfinite(floor).all() or not _has_partner(program, equality, block)):
        return None
    through = [diagonal_on(term.argument, block) for term in uses.terms]
    if any(scale is None for scale in through):
        return None

    removal = Removal(program, block)
    value = removal.solved_for_block(equality.affine, coefficients)
    terms = [
        replace(term, argument=combined(removal.affine(term.argument), rescaled(value, scale)))  # type: ignore[arg-type]
        for term, scale in zip(uses.terms, through)
    ]
    floors = []
    if is_floored:
        below: Affine = rescaled(value, -np.ones(value.rows), floor)
        floors.append(Constraint("inequality", below, label=equality.label))
    reduced = removal.program([equality, *uses.terms], value, terms, floors)

    def restore(candidate: Candidate) -> Candidate:
        whole = removal.restored(candidate, value(candidate.x))
        force = program.linear[block] - sum(candidate.multipliers.get(constraint, 0.0) for constraint in floors)
        for old, new, scale in zip(uses.terms, terms, through):
            slope = slope_of(new, candidate)
            whole.slopes[old], force = slope.reshape(old.groups, -1), force + scale * slope
        whole.multipliers[equality] = -force / coefficients
        return whole

    return Reduction(reduced, restore, removal.forwarded)


def _has_partner(program: Program, equality: Constraint, block: slice) -> bool:
    return any(
        place.start != block.start
        and diagonal_on(equality.affine, place) is not None
        and np.isfinite(program.lower[place]).all()
        and (program.linear[place] > 0).all()
        for place, _ in equality.affine.matrix.parts
    )
