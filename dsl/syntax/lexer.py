"""Characters to tokens, with each bracket tied to its partner."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import accumulate

from karush.dsl import limits
from karush.dsl.syntax.unicode import to_ascii
from karush.errors import ParseError, Span

_TOKEN = re.compile(
    r"""(?P<gap>(?:[ \t\r\f\v]|\#[^\n]*)*+)(?:
      (?P<SUBJECT_TO>(?:(?i:subject[ \t]+to|such[ \t]+that)\b|s\.[ ]?t\.|s\.t(?=[ \t]+[\w|‖(\[]))(?:[ \t]*:)?)
    | (?P<NAME>[^\W\d_](?:_*[^\W_])*+(?:_\{[^\W_]+\})?)
    | (?P<NUMBER>(?:[0-9]+(?:\.(?![.*/^'])[0-9]*)?|(?<![\w)\]'])\.[0-9]+)(?:[eE][-+]?[0-9]+)?)
    | (?P<NEWLINE>\n)
    | (?P<DOTS>(?:,[ \t]*)?\.\.\.?(?:[ \t]*,)?)
    | (?P<COMMA>,)
    | (?P<OPEN>[(\[{])
    | (?P<CLOSE>[)\]}])
    | (?P<BARS>[|‖]+)
    | (?P<COMPARE><<=?|>>=?|[<>=!:]=|[<>=⪰⪯])
    | (?P<TRANSPOSE>\.?'|\^(?:'|\{'\}|\{?\\top\}?)|\.T\b)
    | (?P<CARET>\.?\^|\*\*)
    | (?P<ENTRYWISE>\.[*/])
    | (?P<TIMES>[*@/])
    | (?P<SIGN>[-+])
    | (?P<DOT>\.)
    | (?P<SUB>_)
    | (?P<COLON>:)
    | (?P<SEMICOLON>;)
    | (?P<STRAY>.|\Z))""",
    re.VERBOSE,
)
_SYNONYMS = {"==": "=", ":=": "=", "**": "^", "<<=": "<<", ">>=": ">>"}
_PARTNERS = {"(": ")", "[": "]", "{": "}"}
_STRAY_HINTS = {
    "\\": "LaTeX commands are not read: write `lambda` or `λ`, `sum_i`, `<=` and `a / b`.",
    "%": "A comment starts with `#`.",
    "&": "Part constraints with a comma or a new line, and conditions with `and`.",
    "⊗": "Write `kron(A, B)`.",
    "†": "Write `pinv(A)`.",
}


class Token:
    """`glued` says that no space parts it from the token before. A bracket knows its `partner`."""

    __slots__ = ("glued", "partner", "span", "text", "type")

    def __init__(self, kind: str, text: str, span: Span, glued: bool = False) -> None:
        self.type, self.text, self.span, self.glued = kind, text, span, glued
        self.partner: Token | None = None


def tokenise(source: str) -> list[Token]:
    """The tokens of a model, ending in a NEWLINE."""
    text, origins = to_ascii(source)
    tokens = []
    for match in _TOKEN.finditer(text):
        kind = match.lastgroup or ""
        start, end = match.span(kind)
        if start == end:
            break
        word, span = match[kind], Span(source, origins[start], max(origins[end], origins[start] + 1))
        if kind == "STRAY":
            raise ParseError(f"The character {word!r} has no meaning in a model.", span, _STRAY_HINTS.get(word))
        if kind == "NAME" and word[-1] == "}":
            word = word[:-1].replace("{", "")
        tokens.append(Token(kind, _SYNONYMS.get(word, word), span, start == match.start()))
    last = tokens[-1].span.end if tokens else 0
    tokens.append(Token("NEWLINE", "\n", Span(source, last, last)))
    _pair_brackets(tokens)
    return tokens


def depths(tokens: Iterable[Token]) -> Iterator[int]:
    """How many brackets are open after each token."""
    return accumulate((token.text in _PARTNERS) - (token.text in _PARTNERS.values()) for token in tokens)


def _pair_brackets(tokens: list[Token]) -> None:
    unclosed: list[tuple[Token, bool]] = []
    for place, token in enumerate(tokens):
        if token.type == "OPEN":
            unclosed.append((token, tokens[place - 1].text == "in" and token.text != "{"))
            if len(unclosed) > limits.NESTING:
                raise ParseError(f"Brackets may be nested {limits.NESTING} deep at most.", token.span, "Use fewer.")
        elif token.type == "CLOSE":
            if not unclosed:
                raise ParseError(f"This `{token.text}` closes nothing.", token.span, "Remove it, or open it earlier.")
            opening, is_interval = unclosed.pop()
            wanted = _PARTNERS[opening.text]
            if token.text != wanted and not (is_interval and token.text != "}"):
                message = f"This `{opening.text}` is closed by `{token.text}`."
                raise ParseError(message, opening.span, f"Close it with `{wanted}`.")
            opening.partner, token.partner = token, opening
    if unclosed:
        opening = unclosed[-1][0]
        message = f"This `{opening.text}` is never closed."
        raise ParseError(message, opening.span, f"Add the missing `{_PARTNERS[opening.text]}`.")
