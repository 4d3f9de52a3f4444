"""Rewrites of a Program into an equivalent one with fewer variables, each with its way back."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from karush.backends.program import Program
from karush.compiler.reductions.blocks import Reduction
from karush.compiler.reductions.definitions import substitute_definition
from karush.compiler.reductions.slacks import eliminate_slack

__all__ = ["Reduction", "reduce"]


Rule = Callable[[Program, slice], Reduction | None]


def reduce(program: Program, rules: Sequence[Rule] = (eliminate_slack, substitute_definition)) -> Reduction | None:
    """Apply every rewrite that fits, until none does. None if none did."""
    whole = None
    while program.constraints and len(program.blocks) > 1:
        attempts = (rule(program, block) for rule in rules for block in program.blocks)
        step = next(filter(None, attempts), None)
        if step is None:
            break
        whole, program = whole.then(step) if whole else step, step.program
    return whole
