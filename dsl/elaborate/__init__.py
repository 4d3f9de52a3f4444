"""From a syntax tree to a typed Problem: names, shapes, sizes and index notation."""

from collections.abc import Mapping

from karush.dsl.elaborate.assembly import Assembly
from karush.dsl.elaborate.refusals import NeedsData
from karush.dsl.problem import Problem
from karush.dsl.syntax import Syntax

__all__ = ["NeedsData", "elaborate", "signature"]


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


def elaborate(syntax: Syntax, shapes: Mapping[str, tuple[int, ...]] | None = None) -> Problem:
    """The typed model, with symbolic sizes. `shapes` are those of the data given so far."""
    return Assembly(syntax, dict(signature(syntax, shapes))).problem()
