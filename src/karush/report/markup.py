"""HTML from parts. A plain string is always escaped; only an `Html` goes in as it is."""

from __future__ import annotations

import html
from collections.abc import Iterable
from typing import TypeAlias
from xml.etree import ElementTree

from karush.printable import printable

_BREAKS = frozenset("+\N{MINUS SIGN}=\N{LESS-THAN OR EQUAL TO}\N{GREATER-THAN OR EQUAL TO}")


class Html(str):
    """Text that is already markup."""


Content: TypeAlias = "str | Iterable[Content]"


def joined(content: Content) -> Html:
    if isinstance(content, Html):
        return content
    if isinstance(content, str):
        return Html(html.escape(printable(content)))
    return Html("".join(map(joined, content)))


def tag(name: str, *content: Content, kind: str = "", **attributes: str) -> Html:
    """`kind` is the element's class."""
    listed = "".join(f' {key}="{html.escape(value)}"' for key, value in {"class": kind, **attributes}.items() if value)
    return Html(f"<{name}{listed}>{joined(content)}</{name}>")


def table(headings: Iterable[Content], rows: Iterable[Iterable[Content]], kind: str = "") -> Html:
    head = tag("thead", tag("tr", (tag("th", heading) for heading in headings)))
    body = tag("tbody", (tag("tr", (tag("td", cell) for cell in row)) for row in rows))
    return tag("table", head, body, kind=kind)


def maths(latex: str) -> Html:
    """MathML, which browsers set without a script."""
    from latex2mathml.converter import convert_to_element

    root = convert_to_element(latex)
    for element in root.iter():
        # The converter leaves character references in the text, and relies on nothing being escaped afterwards.
        element.text = element.text and html.unescape(element.text)
    for element in root.iter():
        _tidy(element)
    return _breakable(root[0])


def _breakable(row: ElementTree.Element) -> Html:
    """Browsers never break a formula, so it is cut after each outer sign, and an outer array becomes a table."""
    if [part.tag for part in row] == ["mtable"]:
        return tag(
            "table", (tag("tr", (tag("td", _breakable(cell)) for cell in line)) for line in row[0]), kind="array"
        )
    pieces = [ElementTree.Element("math", displaystyle="true")]
    for part in row:
        pieces[-1].append(part)
        if part.tag == "mo" and part.text in _BREAKS and part.get("form") != "prefix":
            part.set("form", "infix")
            pieces.append(ElementTree.Element("math", displaystyle="true"))
    return Html("<wbr>".join(ElementTree.tostring(piece, encoding="unicode", method="html") for piece in pieces))


def _tidy(row: ElementTree.Element) -> None:
    """Browsers pad a stretchy bracket, and space a leading minus as if it were a difference."""
    if row.tag not in ("mrow", "mtd"):
        return
    is_tall = any(part.tag in ("mfrac", "mtable") for part in row.iter())
    follows_operand = False
    for part in row:
        if part.get("fence") and not is_tall:
            part.set("stretchy", "false")
        if part.text == "\N{MINUS SIGN}" and not follows_operand:
            part.set("form", "prefix")
        if part.tag != "mspace":
            follows_operand = part.tag != "mo" or part.text in (")", "]", "}")
