"""Which bars open and which close, and which pairs of them are norms.

After an operand a bar closes the innermost open one if it can; otherwise it opens a norm, or else an absolute value.
A dead end, as in `||x| - |y||`, is undone.
"""

from collections.abc import Iterator
from typing import NamedTuple

from karush.dsl import limits
from karush.dsl.syntax.lexer import Token
from karush.dsl.syntax.statements import ENDS_OPERAND
from karush.errors import ParseError

_OPENINGS = {"OPEN", "INDEX", "CLAUSES"}
_SEPARATORS = {"COMMA", "SEMICOLON", "COMPARE", "FOR", "END"}
_BEFORE_OPERAND = {"NAME", "NUMBER", "OPEN", "BARS", "SIGN", "FUNCTION", "REDUCE"}


class _Bar(NamedTuple):
    """One character of a run of bars, with the types of the tokens on each side of the run."""

    run: Token
    offset: int
    before: str
    after: str


class _Step(NamedTuple):
    """A reading of the bars up to `place`: its last token, and the step before."""

    place: int
    unclosed: tuple[str, ...]
    role: str
    previous: "_Step | None"


def pair_bars(statement: list[Token]) -> list[Token]:
    """Replace each run of BARS by ABS_OPEN, ABS_CLOSE, NORM_OPEN and NORM_CLOSE."""
    groups: list[list[_Bar]] = [[]]
    readings: dict[Token, list[Token]] = {}
    for place, token in enumerate(statement):
        kind = token.type
        if kind == "BARS":
            sides = statement[place - 1].type, statement[place + 1].type
            groups[-1] += [_Bar(token, offset, *sides) for offset in range(len(token.text))]
        elif kind in _OPENINGS:
            groups.append([])
        elif kind == "CLOSE" or kind in _SEPARATORS:
            if bars := groups.pop():
                _read(bars, readings)
            if kind != "CLOSE":
                groups.append([])
    return [part for token in statement for part in readings.get(token, (token,))] if readings else statement


def _read(bars: list[_Bar], readings: dict[Token, list[Token]]) -> None:
    step = _search(bars)
    while step.previous:
        bar, width = bars[step.previous.place], step.place - step.previous.place
        start = bar.run.span.start + bar.offset
        token = Token(step.role, "|" * width, bar.run.span._replace(start=start, end=start + width))
        readings.setdefault(bar.run, []).insert(0, token)
        step = step.previous


def _search(bars: list[_Bar]) -> _Step:
    pending = [_Step(0, (), "", None)]
    balanced = 0
    for _ in range(limits.BAR_STEPS + len(bars)):
        if not pending:
            break
        step = pending.pop()
        if step.place == len(bars):
            if not step.unclosed:
                return step
            continue
        if not step.unclosed and not bars[step.place].offset:
            balanced = max(balanced, step.place)
        pending += reversed(list(_moves(bars, step)))
    hint = "A norm is `||x||` and an absolute value `|x|`. Where they nest deeply, write `norm(x)` and `abs(x)`."
    raise ParseError("These bars are never closed.", bars[balanced].run.span, hint)


def _moves(bars: list[_Bar], step: _Step) -> Iterator[_Step]:
    """The ways to read the next one or two bars, the likeliest first."""
    bar = bars[step.place]
    rest = bar.run.text[bar.offset : bar.offset + 2]
    widths = {"NORM": 1} if rest[0] == "‖" else {"NORM": 2, "ABS": 1} if rest == "||" else {"ABS": 1}
    follows_bar = bar.offset or bar.before == "BARS"
    after_operand = step.role.endswith("CLOSE") if follows_bar else bar.before in ENDS_OPERAND
    if after_operand and step.unclosed and (kind := step.unclosed[-1]) in widths:
        yield _Step(step.place + widths[kind], step.unclosed[:-1], f"{kind}_CLOSE", step)
    if bar.after in _BEFORE_OPERAND and len(step.unclosed) < limits.NESTING:
        for kind, width in widths.items():
            yield _Step(step.place + width, (*step.unclosed, kind), f"{kind}_OPEN", step)
