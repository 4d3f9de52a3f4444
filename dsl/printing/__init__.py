"""Expressions, constraints and models as .cvx text and as LaTeX."""

from collections.abc import Iterable

from karush.dsl.nodes import Node
from karush.dsl.printing.latex import LatexPrinter, latex_name, latex_words
from karush.dsl.printing.text import TextPrinter
from karush.dsl.problem import Constraint, Problem

__all__ = ["LatexPrinter", "TextPrinter", "latex_name", "latex_words", "to_latex", "to_text"]


def to_text(item: Node | Constraint | Problem, lets: Iterable[tuple[str, Node]] = ()) -> str:
    """Valid .cvx. A sub-expression equal to one of `lets`, or to one of a problem's own, prints as its name."""
    return TextPrinter(lets).show(item)


def to_latex(item: Node | Constraint | Problem, lets: Iterable[tuple[str, Node]] = ()) -> str:
    """LaTeX for maths mode, without delimiters. It needs amsmath and amssymb at most."""
    return LatexPrinter(lets).show(item)
