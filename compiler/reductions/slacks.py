"""Slack to hinge: a block that is only pushed down by its cost and held up by constraints is their maximum."""

from __future__ import annotations

import numpy as np

from karush.backends.program import Affine, Candidate, Constraint, Program, Term
from karush.compiler.lowering.compose import multiple
from karush.compiler.lowering.expressions import POS, SQUARE, SQUARED_HINGE
from karush.compiler.reductions.blocks import Reduction, Removal, Uses, combined, diagonal_on, rescaled, slope_of
from karush.function import Array


def eliminate_slack(program: Program, block: slice) -> Reduction | None:
    cost, floor = program.linear[block], program.lower[block]
    uses = Uses.of(program, block)
    if uses is None or not 1 <= len(uses.constraints) <= 2 or np.isfinite(program.upper[block]).any():
        return None
    is_squared = len(uses.terms) == 1 and not cost.any() and _is_own_square(uses.terms[0], block) and (floor <= 0).all()
    if not (is_squared or (not uses.terms and (cost > 0).all())):
        return None
    removal, supports = Removal(program, block), []
    for constraint in uses.constraints:
        coefficients = diagonal_on(constraint.affine, block)
        if constraint.kind != "inequality" or constraint.terms or coefficients is None or (coefficients > 0).any():
            return None
        supports.append((constraint, -coefficients, removal.solved_for_block(constraint.affine, coefficients)))
    if is_squared:
        return _squared(removal, supports[0], uses.terms[0]) if len(supports) == 1 else None
    if np.isfinite(floor).all() and (len(supports) == 1 or _never_both_above(supports[0][2], supports[1][2], floor)):
        return _above_floor(removal, supports, cost, floor)
    if len(supports) == 2 and not np.isfinite(floor).any():
        return _larger_of_two(removal, supports, cost)
    return None


Support = tuple[Constraint, Array, Affine]  # the constraint says: scale * (support(x) - block) <= 0


def _never_both_above(first: Affine, second: Affine, floor: Array) -> bool:
    """Whether the two are the opposite sides of a tube."""
    if [place for place, _ in first.matrix.parts] != [place for place, _ in second.matrix.parts]:
        return False
    for (_, part), (_, other) in zip(first.matrix.parts, second.matrix.parts):
        ratio = multiple(part, other)
        if ratio is None or (ratio != -1).any():
            return False
    return bool((first.offset + second.offset <= 2 * floor).all())


def _above_floor(removal: Removal, supports: list[Support], cost: Array, floor: Array) -> Reduction:
    hinges = [Term(POS, Affine(support.matrix, support.offset - floor), cost) for _, _, support in supports]
    program = removal.program([c for c, _, _ in supports], None, hinges, constant=float(cost @ floor))

    def restore(candidate: Candidate) -> Candidate:
        value = floor + sum(np.maximum(hinge.argument(candidate.x), 0.0) for hinge in hinges)
        whole = removal.restored(candidate, value)
        pulls = [np.clip(slope_of(hinge, candidate), 0.0, cost) for hinge in hinges]
        # Both sides of a tube pulling at once cancel, and must not add up to more than the cost.
        both = np.minimum(*pulls) if len(pulls) == 2 else 0.0
        whole.multipliers.update({c: (pull - both) / scale for (c, scale, _), pull in zip(supports, pulls)})
        return whole

    def forward(candidate: Candidate) -> Candidate:
        start = removal.forwarded(candidate)
        for (constraint, scale, _), hinge in zip(supports, hinges):
            if constraint in candidate.multipliers:
                start.slopes[hinge] = (candidate.multipliers[constraint] * scale)[:, None]
        return start

    return Reduction(program, restore, forward)


def _is_own_square(term: Term, block: slice) -> bool:
    is_alone = len(term.argument.matrix.parts) == 1 and not term.argument.offset.any()
    return is_alone and term.function.piecewise == SQUARE.piecewise and diagonal_on(term.argument, block) is not None


def _squared(removal: Removal, support: Support, square: Term) -> Reduction:
    constraint, scale, argument = support
    hinge = Term(
        SQUARED_HINGE, argument, square.weight * np.square(np.asarray(diagonal_on(square.argument, removal.block)))
    )
    program = removal.program([constraint, square], None, [hinge])

    def restore(candidate: Candidate) -> Candidate:
        whole = removal.restored(candidate, np.maximum(argument(candidate.x), 0.0))
        pull = np.maximum(slope_of(hinge, candidate), 0.0)
        whole.multipliers[constraint] = pull / scale
        whole.slopes[square] = (pull / diagonal_on(square.argument, removal.block))[:, None]
        return whole

    return Reduction(program, restore, removal.forwarded)


def _larger_of_two(removal: Removal, supports: list[Support], cost: Array) -> Reduction:
    (first, first_scale, upper), (second, second_scale, base) = supports
    hinge = Term(POS, combined(upper, rescaled(base, -np.ones(len(cost)))), cost)
    program = removal.program([first, second], base, [hinge])

    def restore(candidate: Candidate) -> Candidate:
        whole = removal.restored(candidate, np.maximum(upper(candidate.x), base(candidate.x)))
        pull = np.clip(slope_of(hinge, candidate), 0.0, cost)
        whole.multipliers.update({first: pull / first_scale, second: (cost - pull) / second_scale})
        return whole

    return Reduction(program, restore, removal.forwarded)
