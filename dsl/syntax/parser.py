"""Run the LALR parser over the post-lexer's tokens, and explain where it stops."""

from functools import cache
from pathlib import Path
from typing import Any

from lark import Lark
from lark.exceptions import UnexpectedToken
from lark.lexer import Lexer

from karush.dsl import limits
from karush.dsl.syntax.builder import Builder
from karush.dsl.syntax.lexer import Token, tokenise
from karush.dsl.syntax.roles import assign_roles
from karush.dsl.syntax.statements import split_statements
from karush.dsl.syntax.tree import Syntax
from karush.errors import ParseError

_GRAMMAR = Path(__file__).with_name("grammar.lark")
_HINTS = {
    (
        "DECLARE",
        "NAME",
    ): "Part names with commas. The attributes are bounds, `in`, `symmetric`, `psd`, `pd`, `default`.",
    ("DECLARE", "NUMBER"): "Declare a name and then its bounds, as in `variable x[n] >= 0 <= 1`.",
    ("SENSE", "COMPARE"): "Put `subject to` before the constraints.",
    ("SENSE", "COMMA"): "Put `subject to` before the constraints. Variables are named as in `minimize over w, b: ...`.",
    ("SENSE", "FOR"): "An objective is one number: add its terms up with `sum_i`.",
    ("SENSE", "COLON"): "Variables are named as in `minimize over w, b: ...`. An objective takes no label.",
    ("SUBJECT_TO", "FOR"): "`for` follows its constraint, outside any brackets: `x_i >= 0 for i = 1..n`.",
    ("SUBJECT_TO", "COLON"): "`for` follows its constraint, and a range has no step: `x_i >= 0 for i = 1..n`.",
}


class _Fed(Lexer):
    """Lark wants a lexer, but the tokens are fed to it one by one."""

    def __init__(self, configuration: Any) -> None:
        pass

    def lex(self, *state: Any) -> Any:
        return iter(())


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR.read_text("utf-8"), parser="lalr", lexer=_Fed, transformer=Builder())


def parse(text: str) -> Syntax:
    if len(text) > limits.TEXT_LENGTH:
        raise ParseError(
            f"The model has {len(text):,} characters, and the limit is {limits.TEXT_LENGTH:,}.",
            hint="Pass numbers as data, and write repeated constraints once, with `for`.",
        )
    tokens = assign_roles(split_statements(tokenise(text)))
    if not tokens:
        raise ParseError("The model is empty.", hint="Write an objective, such as `minimize ||A x - b||^2`.")
    feed: Any = _parser().parse_interactive("").parser_state.feed_token
    for place, token in enumerate(tokens):
        try:
            feed(token)
        except UnexpectedToken:
            raise _unexpected(tokens[: place + 1]) from None
    return feed(Token("$END", "", tokens[-1].span), True)


def _unexpected(tokens: list[Token]) -> ParseError:
    before, token = tokens[-2:]
    if token.type == "END":
        return ParseError(f"Something is missing after `{before.span.text}`.", before.span, "Finish the line.")
    lead = next(early for early in reversed(tokens) if early.type in ("DECLARE", "LET", "SENSE", "SUBJECT_TO"))
    hint = _HINTS.get((lead.type, token.type))
    if before.type in ("SIGN", "TIMES", "ENTRYWISE", "DOT", "CARET", "COMPARE", "OPEN", "COMMA", "SUB"):
        wanted = "`<=` or `>=`" if before.text == "=" and token.text in "<>" else "a name, a number or a bracket"
        hint = hint if hint and lead.type == "DECLARE" else f"Write {wanted} here."
    if token.type == "DOTS":
        hint = "Write a sum as `sum_i x_i`, and a run of constraints as `x_i <= x_{i+1} for i = 1..n-1`."
    message = f"`{token.span.text}` cannot follow `{before.span.text}` here."
    return ParseError(message, token.span, hint or "Look for a missing operator, comma or bracket.")
