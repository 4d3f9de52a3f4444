"""HTML from parts. A plain string is always escaped; only an `Html` goes in as it is."""

from __future__ import annotations

import html
import re
from collections.abc import Iterable
from typing import TypeAlias
from xml.etree import ElementTree

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class Html(str):
    """Text that is already markup."""


Content: TypeAlias = "str | Iterable[Content]"


def joined(content: Content) -> Html:
    if isinstance(content, Html):
        return content
    if isinstance(content, str):
        return Html(html.escape(printable(content)))
    return Html("".join(map(joined, content)))


def printable(text: str) -> str:
    return _CONTROL_CHARACTERS.sub("?", text)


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
    root.attrib = {"displaystyle": "true"}
    for element in root.iter():
        # The converter leaves character references in the text, and relies on nothing being escaped afterwards.
        element.text = element.text and html.unescape(element.text)
    for row in root.iter("mrow"):
        _tidy(row)
    return Html(ElementTree.tostring(root, encoding="unicode", short_empty_elements=False))


def _tidy(row: ElementTree.Element) -> None:
    """Set brackets and signs as TeX would: browsers pad a stretchy bracket, and space a leading minus as a difference."""
    is_tall = any(part.tag in ("mfrac", "mtable") for part in row.iter())
    follows_operand = False
    for part in row:
        if part.get("fence") and not is_tall:
            part.set("stretchy", "false")
        if part.text == "\N{MINUS SIGN}" and not follows_operand:
            part.set("form", "prefix")
        if part.tag != "mspace":
            follows_operand = part.tag != "mo" or part.text in (")", "]", "}")
