"""From a syntax tree to a typed Problem: names, shapes, sizes and index notation."""

from collections.abc import Mapping

from karush.dsl.elaborate.assembly import Assembly
from karush.dsl.elaborate.names import is_plain
from karush.dsl.elaborate.refusals import NeedsData
from karush.dsl.problem import Problem
from karush.dsl.syntax import Syntax

__all__ = ["NeedsData", "elaborate", "is_as_guessed", "signature"]


def signature(
    syntax: Syntax, shapes: Mapping[str, tuple[int, ...]] | None = None
) -> frozenset[tuple[str, tuple[int, ...]]]:
    """All that `elaborate` learns from the data: which undeclared names have it, and which of their axes are 1."""
    known = syntax.shaped_names
    return frozenset(
        (name, tuple(1 if length == 1 else 2 for length in shape))
        for name, shape in (shapes or {}).items()
        if name not in known
    )


def is_as_guessed(syntax: Syntax, guess: Problem, shapes: Mapping[str, tuple[int, ...]]) -> bool:
    """Whether data of these shapes is sure to lead to `guess`, which was elaborated without any."""
    guessed = {each.symbol.label: (2,) * each.symbol.rank for each in guess.parameters}
    return (
        all(each.symbol.label in syntax.shaped_names for each in guess.variables)
        and signature(syntax, shapes) == signature(syntax, guessed)
        and is_plain(syntax)
    )


def elaborate(syntax: Syntax, shapes: Mapping[str, tuple[int, ...]] | None = None) -> Problem:
    """The typed model, with symbolic sizes. `shapes` are those of the data given so far."""
    return Assembly(syntax, dict(signature(syntax, shapes))).problem()
