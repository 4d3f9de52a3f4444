"""Results that print as text and as LaTeX: lines of words and formulas, in titled sections."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeAlias

from karush.compiler.duality.context import Context
from karush.dsl.nodes import Node
from karush.dsl.printing import LatexPrinter, TextPrinter, latex_words, to_latex, to_text
from karush.dsl.printing.latex import latex_rows
from karush.dsl.printing.layout import chains
from karush.dsl.problem import Constraint, Problem

# LaTeX does not break the lines of an array, so prose is broken here.
LATEX_LINE_WIDTH = 80


class Notation(NamedTuple):
    """Mathematics that is not in the language, such as an infimum."""

    text: str
    latex: str


Part: TypeAlias = str | Notation | Node | Constraint | Problem
Line: TypeAlias = Sequence[Part]
Lets: TypeAlias = Sequence[tuple[str, Node]]

EQUALS = Notation(" = ", " = ")


def listed(parts: Iterable[Part], last: str = ", ") -> list[Part]:
    joined: list[Part] = [piece for part in parts for piece in (", ", part)][1:]
    if len(joined) > 1:
        joined[-2] = last
    return joined


def spelt(item: Node | Constraint | Problem, lets: Lets) -> Notation:
    return Notation(to_text(item, lets), to_latex(item, lets))


def in_chains(relations: Iterable[Constraint]) -> list[list[Constraint]]:
    """Without their labels, and with x >= a followed by x <= b as a <= x <= b."""
    plain = [Constraint(each.lhs, each.comparison, each.rhs) for each in relations]
    for k, (first, second) in enumerate(pairwise(list(plain))):
        if first.lhs == second.lhs and (first.comparison, second.comparison) == (">=", "<="):
            plain[k] = Constraint(first.rhs, "<=", first.lhs)
    return [links for _, links in chains(plain)]


def chained(links: Sequence[Constraint], lets: Lets) -> Notation:
    return Notation(TextPrinter(lets).chain(links), LatexPrinter(lets).chain(links))


class Printable:
    def latex(self) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        return str(self)

    def _repr_latex_(self) -> str:
        return f"$${self.latex()}$$"


class Section(Printable):
    """`text` and `latex()` hold the body, without the title."""

    def __init__(self, title: str, lines: Iterable[Line], lets: Lets = ()) -> None:
        self.title, self.lines, self.lets = title, list(lines), lets

    @property
    def text(self) -> str:
        return "\n".join("".join(map(self._text, line)) for line in self.lines)

    def __str__(self) -> str:
        return self.text

    def latex(self) -> str:
        return latex_rows(((row,) for row in self.latex_lines()), "l")

    def latex_lines(self) -> Iterator[str]:
        for line in self.lines:
            indent = r"\quad " if isinstance(line[0], str) and line[0].startswith("  ") else ""
            row, width = "", 0
            for part in line:
                for text, latex in self._pieces(part):
                    if width > LATEX_LINE_WIDTH // 2 and width + len(text) > LATEX_LINE_WIDTH and text[0] not in ",.":
                        yield indent + row
                        row, width = r"\quad ", 0
                    row, width = row + latex, width + len(text)
            yield indent + row

    def _text(self, part: Part) -> str:
        return part if isinstance(part, str) else part.text if isinstance(part, Notation) else to_text(part, self.lets)

    def _pieces(self, part: Part) -> Iterator[Notation]:
        if isinstance(part, str):
            for run in textwrap.wrap(part, LATEX_LINE_WIDTH // 4, drop_whitespace=False, break_on_hyphens=False):
                yield Notation(run, latex_words(run) if run != "  " else "")
        else:
            yield part if isinstance(part, Notation) else spelt(part, self.lets)


class Derivation(Printable, Sequence[Section]):
    """Sections in reading order."""

    def __init__(self, sections: Iterable[Section]) -> None:
        self.sections = [section for section in sections if section.lines]

    def __len__(self) -> int:
        return len(self.sections)

    def __getitem__(self, index: int) -> Section:  # type: ignore[override]
        return self.sections[index]

    def __str__(self) -> str:
        return "\n\n".join(f"{section.title}\n{textwrap.indent(section.text, '  ')}" for section in self)

    def latex(self) -> str:
        rows = []
        for section in self:
            rows += [rf"\textbf{{{section.title}}}", *(rf"\quad {line}" for line in section.latex_lines()), "{}"]
        return latex_rows(((row,) for row in rows[:-1]), "l")


def let_line(context: Context, value: Node, letters: str) -> Line:
    """The line that gives an expression a name, by which it prints from then on."""
    name, definition = context.fresh(value.shape, letters), spelt(value, context.lets)
    context.lets = (*context.lets, (name.label, value))
    return [Notation("let ", r"\text{let }"), name, EQUALS, definition]


def declarations(problem: Problem) -> list[Line]:
    """The lines that open every derivation, inferred names included."""
    text = "\n".join(TextPrinter().declarations(problem))
    return [[Notation(text, latex_rows(LatexPrinter().declarations(problem)))]] if text else []
