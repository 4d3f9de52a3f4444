"""The post-lexer's first half: cut the tokens into statements, each led by its keyword."""

from collections.abc import Iterator

from karush.dsl.nodes import FUNCTIONS
from karush.dsl.syntax.lexer import Token, depths
from karush.errors import ParseError

SENSES = {
    spelling: sense
    for sense in ("minimize", "maximize")
    for spelling in (sense, sense.replace("z", "s"), sense[:3], f"arg{sense[:3]}")
}
KEYWORDS = {
    "parameter": "DECLARE",
    "parameters": "DECLARE",
    "variable": "DECLARE",
    "variables": "DECLARE",
    "let": "LET",
    "where": "LET",
}
# These may also be names, so they count only at the start of a line, before the objective.
_OPENERS = {"param": "parameter", "given": "parameter", "var": "variable", "find": "over"}
_BINARY = {"SIGN", "TIMES", "ENTRYWISE", "DOT", "CARET", "COMPARE"}
ENDS_OPERAND = {"NAME", "NUMBER", "CLOSE", "TRANSPOSE", "MARK"}
STARTS_OPERAND = {"NAME", "NUMBER", "OPEN", "BARS"}


def split_statements(tokens: list[Token]) -> list[list[Token]]:
    """Each statement starts with DECLARE, LET, SENSE or SUBJECT_TO, and holds no line break."""
    statements: list[list[Token]] = []
    lead: Token | None = None
    past_declarations = False
    for line in _lines(tokens):
        if not past_declarations and not (statements and statements[-1][-1].type in ("COMMA", "DECLARE", *_BINARY)):
            line = _with_opener(line)
        for piece in _cut_at_keywords(line):
            first = piece[0]
            if first.type == "SENSE":
                statements += _objective(piece)
            elif first.type in ("DECLARE", "LET", "SUBJECT_TO"):
                statements.append(piece)
            elif lead is None:
                raise _unled(piece)
            elif _continues(statements[-1], first):
                statements[-1] += piece
            elif lead.type == "SENSE" or (lead.type == "DECLARE" and not _is_indented(first)):
                raise _unled(piece, statements[-1])
            else:
                statements.append([lead, *piece])
            if not (lead and lead.type == "SUBJECT_TO" and statements[-1][0].text == "let"):
                lead = statements[-1][0]  # after a `let` among the constraints, they go on
            past_declarations |= lead.type in ("SENSE", "SUBJECT_TO")
    trimmed = (_trimmed(statement) for statement in statements if len(statement) > 1 or statement[0].type == "SENSE")
    return [part for statement in trimmed for part in _without_objective_name(statement)]


def _without_objective_name(statement: list[Token]) -> list[list[Token]]:
    """`minimize z = ...` and `minimize J(w) = ...` define a name and minimise it."""
    if statement[0].type != "SENSE" or len(statement) < 4 or statement[1].type != "NAME":
        return [statement]
    sense, name, after = statement[:3]
    equals = statement.index(after.partner) + 1 if after.text == "(" and after.glued and after.partner else 2
    if [token.text for token in statement[equals : equals + 1]] != ["="] or name.text in FUNCTIONS:
        return [statement]
    return [[Token("LET", "let", sense.span), name, *statement[equals:]], [sense, Token("NAME", name.text, name.span)]]


def _lines(tokens: list[Token]) -> Iterator[list[Token]]:
    """Lines, joined inside brackets. A semicolon outside brackets ends a line."""
    line: list[Token] = []
    depth = 0
    for place, token in enumerate(tokens):
        kind = token.type
        if kind == "NEWLINE" or (kind == "SEMICOLON" and not depth):
            if line and not depth:
                yield line
                line = []
            continue
        if depth and tokens[place - 1].type == "NEWLINE":
            _refuse_broken_product(line[-1], token)
        if line and line[-1].type == "SUB" and token.text in ("+", "-", "*"):
            token.type = "MARK"
        depth += (kind == "OPEN") - (kind == "CLOSE")
        line.append(token)


def _refuse_broken_product(before: Token, after: Token) -> None:
    if after.type in STARTS_OPERAND and (before.type in ENDS_OPERAND or before.type == "BARS"):
        hint = "End the line before with `+`, `*`, or in a matrix `,` or `;`."
        raise ParseError("A line break is not a product.", after.span, hint)


def _with_opener(line: list[Token]) -> list[Token]:
    """Mark the words that are keywords only at the start of a line, such as `min`."""
    for place, (equals, word) in enumerate(zip(line[:6], line[1:])):  # as in `w* = argmin_w ...`
        if equals.text == "=" and word.text.partition("_")[0] in ("arg", "argmin", "argmax"):
            return _with_opener(line[place + 1 :])
    if line[0].text == "arg" and len(line) > 1 and line[1].text.partition("_")[0] in SENSES:
        line = line[1:]
    first = line[0]
    if first.type == "NAME" and len(line) > 1:
        if first.text.partition("_")[0].lower() in SENSES and line[1].type not in ("COMMA", "COMPARE"):
            first.type = "SENSE"
        elif first.text in _OPENERS and line[1].type == "NAME":
            first.type, first.text = "DECLARE", _OPENERS[first.text]
    return line


def _cut_at_keywords(line: list[Token]) -> Iterator[list[Token]]:
    start = depth = 0
    for place, token in enumerate(line):
        depth += (token.type == "OPEN") - (token.type == "CLOSE")
        if depth and token.type == "SUBJECT_TO":
            raise ParseError(f"`{token.span.text}` cannot stand inside brackets.", token.span, "Close them first.")
        if token.type == "NAME" and len(token.text) > 1 and not depth:
            _mark_keyword(token, line[place + 1] if place + 1 < len(line) else None, line[start], place == 0)
        if place > start and token.type in ("DECLARE", "LET", "SENSE", "SUBJECT_TO"):
            yield line[start:place]
            start = place
    yield line[start:]


def _mark_keyword(token: Token, after: Token | None, lead: Token, starts_line: bool) -> None:
    word = token.text
    stem = word.partition("_")[0].lower()
    is_label = after is not None and after.type == "COLON"
    if word in KEYWORDS and not (is_label and word != "variables" and word != "parameters"):
        token.type = KEYWORDS[word]
    elif stem in SENSES and len(stem) == len("minimize"):
        token.type = "SENSE"
    elif after is not None and after.type == "NAME":
        if word == "over" and (starts_line or lead.type == "SENSE") and lead.span.end + 1 != token.span.start:
            token.type = "DECLARE"
        elif word == "st" and starts_line:
            token.type = "SUBJECT_TO"


def _objective(tokens: list[Token]) -> list[list[Token]]:
    """Variables that are named in place become a declaration of their own."""
    head, rest = tokens[0], tokens[1:]
    stem, _, subscript = head.text.partition("_")
    sense = Token("SENSE", SENSES[stem.lower()], head.span)
    over = Token("DECLARE", "over", head.span)
    if subscript:
        return [[over, Token("NAME", subscript, head.span)], [sense, *rest]]
    if len(rest) > 1 and rest[0].type == "SUB" and rest[1].type == "OPEN" and rest[1].partner:
        end = rest.index(rest[1].partner)
        return [[over, *rest[2:end]], [sense, *rest[end + 1 :]]]
    if len(rest) > 1 and rest[0].text == "over" and rest[1].type == "NAME":
        colon = next((k for k, depth in enumerate(depths(rest)) if rest[k].type == "COLON" and not depth), None)
        if colon is None:
            hint = "Write `minimize over w, b: ...`."
            raise ParseError("The list of variables after `over` must end in a colon.", rest[0].span, hint)
        return [[over, *rest[1:colon]], [sense, *rest[colon + 1 :]]]
    return [[sense, *rest]]


def _continues(statement: list[Token], first: Token) -> bool:
    """Whether a line that starts with `first` is more of the statement before it."""
    lead, last = statement[0], statement[-1]
    if last is lead or last.type in _BINARY or last.type == "COLON" or last.text in ("if", "and", "for"):
        return True
    if last.type == "COMMA" and (lead.type == "DECLARE" or any(token.text == "for" for token in statement)):
        return True
    if first.type == "SIGN":
        return lead.type in ("SENSE", "LET")
    return first.type in _BINARY or first.text in ("for", "if")


def _is_indented(token: Token) -> bool:
    return token.span.source[token.span.start - 1] in " \t"


def _trimmed(statement: list[Token]) -> list[Token]:
    """Without the punctuation that prose puts after a keyword and at the end of a line."""
    if len(statement) > 2 and statement[1].type == "COLON":
        del statement[1]
    if len(statement) > 2 and statement[-1].type in ("COMMA", "DOT"):
        del statement[-1]
    return statement


def _unled(line: list[Token], before: list[Token] | None = None) -> ParseError:
    from difflib import get_close_matches

    first = line[0]
    words = [*KEYWORDS, "minimize", "maximize", "subject"]
    if close := get_close_matches(first.text.lower(), words, 1, 0.75):
        wanted = "subject to" if close[0] == "subject" else close[0]
        return ParseError(f"`{first.text}` is not a keyword.", first.span, f"Did you mean `{wanted}`?")
    if any(token.type == "COMPARE" for token in line):
        hint = "Put `subject to` before the first constraint, or `let` before a definition."
        return ParseError("This looks like a constraint, but no `subject to` comes before it.", first.span, hint)
    if before and before[0].type == "SENSE":
        hint = "Start this line with `+` to add it to the objective, or with `*` to multiply by it."
        return ParseError("A line break is not a product.", first.span, hint)
    hint = "Start it with `parameter`, `variable`, `let`, `minimize`, `maximize` or `subject to`."
    return ParseError("This line is not a statement.", first.span, hint)
