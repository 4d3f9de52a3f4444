"""The model and what is derived from it, typeset."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator

from karush.compiler.convexity import Analysis
from karush.compiler.duality import Notation, Section
from karush.compiler.duality.document import Line, Part
from karush.compiler.duality.kkt import Residuals
from karush.dsl.printing import to_latex
from karush.report.markup import Content, Html, maths, table, tag
from karush.report.results import verdict


def opening_comment(text: str) -> str:
    lines = itertools.takewhile(lambda line: line.startswith("#"), map(str.strip, text.strip().splitlines()))
    return " ".join(" ".join(line.lstrip("#") for line in lines).split())


def source(text: str) -> Html:
    parts = re.split(r"(#.*)", "\n".join(text.strip("\r\n").splitlines()))
    return tag("pre", (tag("span", part, kind="comment") if part.startswith("#") else part for part in parts))


def typeset(section: Section) -> Html:
    return tag("div", (_line(line, section) for line in section.lines))


def _line(line: Line, section: Section) -> Html:
    def shown(part: Part) -> Content:
        if isinstance(part, str):
            return part
        latex = part.latex if isinstance(part, Notation) else to_latex(part, section.lets)
        return latex and maths(latex)

    is_indented = isinstance(line[0], str) and line[0].startswith("  ")
    return tag("div", map(shown, line), kind="line indented" if is_indented else "line")


def convexity(analysis: Analysis, holds: bool) -> list[Html]:
    """The proof, with each expression above its parts."""
    proof = analysis.explanation

    def rows() -> Iterator[tuple[Content, ...]]:
        for title, found in proof.sections.items():
            yield tag("em", title), "", ""
            for row in found:
                expression = maths("{}= " * row.is_rewritten + to_latex(row.item, analysis.problem.lets))
                yield (
                    tag("div", expression, kind="line", style=f"margin-left: {row.depth + 1}em"),
                    row.verdict,
                    row.rule,
                )

    conclusion = maths(proof.conditions.latex()) if proof.conditions else "convex"
    remark = f" The data {'meets' if holds else 'does not meet'} this." * bool(proof.is_convex and proof.conditions)
    return [
        table(("expression", "verdict", "reason"), rows(), "proof"),
        tag("p", "The model is ", conclusion if proof.is_convex else "not proved convex", ".", remark),
    ]


def residuals(found: Residuals) -> Html:
    rows = [
        (
            "" if position else group,
            tag("div", maths(to_latex(row.relation, found.lets)), kind="line"),
            f"{row.residual:.1e}",
            verdict(row.holds),
        )
        for group, members in itertools.groupby(found.rows, lambda row: row.group)
        for position, row in enumerate(members)
    ]
    return table(("", "condition", "relative residual", "holds"), rows, "proof")
