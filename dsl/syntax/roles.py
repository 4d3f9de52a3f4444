"""The post-lexer's second half: give each token the role that only its neighbours can settle.

After it the grammar is LALR(1): a bracket indexes or groups, a name is called or multiplied, a comma parts constraints
or starts their range.
"""

import re

from karush.dsl import atoms, constants  # noqa: F401  (they register their functions)
from karush.dsl.nodes import FUNCTIONS
from karush.dsl.syntax.bars import pair_bars
from karush.dsl.syntax.lexer import Token, depths
from karush.dsl.syntax.statements import ENDS_OPERAND, STARTS_OPERAND
from karush.dsl.syntax.unicode import GREEK
from karush.errors import ParseError, Span

_WORDS = {"for": "FOR", "forall": "FOR", "if": "COMMA", "and": "COMMA", "in": "COMPARE"}
_PROPERTIES = {"symmetric", "psd", "pd", "nonneg", "nonnegative", "positive", "integer", "binary", "boolean"}
_REDUCTIONS = {"sum": "sum", "max": "max", "min": "min", "mean": "mean", "prod": "prod", "Sigma": "sum"}
_GREEK_NAMES = set(GREEK.values())


def assign_roles(statements: list[list[Token]]) -> list[Token]:
    declared = {name for statement in statements for name in _introduced(statement)}
    tokens: list[Token] = []
    for statement in statements:
        end = statement[-1].span.end
        statement.append(Token("END", "", Span(statement[0].span.source, end, end)))
        if statement[0].type == "SUBJECT_TO":
            statement = _with_labels(statement)
        tokens += pair_bars(_Roles(statement, declared).assigned())
    return tokens


def _introduced(statement: list[Token]) -> list[str]:
    """The names, and the sizes, that a declaration or a `let` brings in."""
    if statement[0].type not in ("DECLARE", "LET"):
        return []
    starts = ("DECLARE", "COMMA", "OPEN") if statement[0].type == "DECLARE" else ("LET",)
    pairs = zip(statement, statement[1:], [*statement[2:], statement[0]])
    return [
        name.text
        for before, name, after in pairs
        if name.type == "NAME" and before.type in starts and (before.type == "DECLARE" or after.text != "(")
    ]


def _with_labels(statement: list[Token]) -> list[Token]:
    """Turn `lo, hi:` at the start of a constraint into LABEL tokens."""
    tokens: list[Token] = []
    depth, ranging = 0, False
    for token in statement:
        depth += (token.type == "OPEN") - (token.type == "CLOSE")
        if token.type != "COLON" or depth or ranging or tokens[-1].type != "NAME":
            ranging |= not depth and token.text in ("for", "forall")
            tokens.append(token)
            continue
        labels = [tokens.pop()]
        while tokens[-1].type == "COMMA" and tokens[-2].type == "NAME" and tokens[-3].type in ("COMMA", "SUBJECT_TO"):
            labels.append(tokens[-2])
            del tokens[-2:]
        tokens += [Token("LABEL", label.text, label.span) for label in reversed(labels)]
    return tokens


class _Roles:
    def __init__(self, statement: list[Token], declared: set[str]) -> None:
        self.tokens, self.declared = statement, declared
        self.declaring = statement[0].type == "DECLARE"
        self.done = [statement[0]]
        self.place = 1
        self.brackets: list[Token] = []
        self.ranging = False

    def assigned(self) -> list[Token]:
        while self.place < len(self.tokens):
            token = self.tokens[self.place]
            self.place += 1
            rule = _RULES.get(token.type)
            if rule is None or rule(self, token):
                self.done.append(token)
        return self.done

    def ahead(self, steps: int = 0) -> Token:
        return self.tokens[min(self.place + steps, len(self.tokens) - 1)]

    # Each rule may retype its token, and says whether to keep it.

    def name(self, token: Token) -> bool:
        word, before, after = token.text, self.done[-1], self.ahead()
        if before.type in ("SUB", "UPTO", "DECLARE"):
            return True
        if word == "or" and before.type in ENDS_OPERAND and word not in self.declared:
            return self.alternative(token)
        if before.type in ENDS_OPERAND and word not in _WORDS and self.starts_range(-1):
            self.done.append(Token("FOR", "for", token.span))
            self.ranging = True
        if word in _WORDS:
            return self.keyword(token)
        between_sizes = self.declaring and before.type in ("NAME", "NUMBER") and after.type in ("NAME", "NUMBER")
        if word == "x" and between_sizes and self.brackets and self.brackets[-1].text == "{":
            token.type, token.text = "TIMES", "*"  # as in R^{m x n}
            return True
        if self.declaring and not self.brackets:
            if before.type == "COMMA":
                return True
            if word == "default" or word.lower() in _PROPERTIES:
                token.type = "DEFAULT" if word == "default" else "PROPERTY"
                return True
        if word in self.declared and word not in FUNCTIONS:
            return True
        stem, _, subscript = word.partition("_")
        if stem in _REDUCTIONS and (stem != "Sigma" or self.sigma_is_sum(token)) and self.reduction(token, subscript):
            return False
        if after.glued and after.text == "(" and not self.is_entry(stem, subscript):
            token.type = "FUNCTION"
        return True

    def alternative(self, token: Token) -> bool:
        """`or` joins the comparisons of a filter into one chain."""
        if not (self.ranging or self.brackets):
            raise ParseError("A choice between constraints is not convex.", token.span, "Solve once for each.")
        beside = (other.text for other, depth in zip(self.tokens, depths(self.tokens)) if depth == len(self.brackets))
        if "and" in beside:
            raise ParseError("`and` beside `or` can be read in two ways.", token.span, "Write `a and (b or c)`.")
        token.type = "COMPARE"
        return True

    def is_entry(self, stem: str, subscript: str) -> bool:
        """`y_i(w . X_i + b)` is a product, but an undeclared `f_i(x)` looks like a function."""
        if stem in self.declared:
            return 0 < len(subscript) <= 2
        return len(stem) == 1 and subscript in ("i", "j") and self.ahead(2).type != "CLOSE"

    def keyword(self, token: Token) -> bool:
        token.type = _WORDS[token.text]
        if token.type == "COMMA":
            return self.done[-1].type != "COMMA"
        if token.type == "FOR":
            if self.done[-1].type == "COMMA":
                self.done.pop()
            self.place += self.ahead().text in ("all", "each", "every")
            if self.ranging and not self.brackets:
                token.type = "COMMA"
            self.ranging |= not self.brackets
        return True

    def sigma_is_sum(self, token: Token) -> bool:
        """Papers set the sum sign as a capital sigma, which is also a name."""
        return token.span.text[0] == "Σ" and "Sigma" not in self.declared

    def reduction(self, token: Token, subscript: str) -> bool:
        """Read `sum_i`, `sum_ij` and `sum_{...}` as REDUCE and a bracket of clauses; `max_load` stays a name."""
        after = self.ahead()
        operator = Token("REDUCE", _REDUCTIONS[token.text.partition("_")[0]], token.span, token.glued)
        if not subscript:
            if after.type != "SUB" or self.ahead(1).type != "OPEN":
                return False
            self.ahead(1).type = "CLAUSES"
            self.place += 1
            self.done.append(operator)
            return True
        whole = subscript in _GREEK_NAMES or re.fullmatch(r"[^\W\d]\d*", subscript)
        indices = [subscript] if whole else list(subscript)
        if not whole and not (subscript.isalpha() and len(set(indices)) == len(indices) <= 3):
            return False
        starts_body = after.type in STARTS_OPERAND and after.text not in _WORDS
        if not ((starts_body or after.type == "SIGN") and (len(indices) == 1 and starts_body or self.uses(indices))):
            return False
        self.done += operator, Token("CLAUSES", "{", token.span)
        for index in indices:
            self.done += Token("NAME", index, token.span), Token("COMMA", ",", token.span)
        self.done[-1] = Token("CLOSE", "}", token.span)
        return True

    def uses(self, indices: list[str]) -> bool:
        """Whether each index occurs in a subscript later in the statement."""
        later = [token.text for token in self.tokens[self.place : self.place + 200] if token.type == "NAME"]
        subscripts = [word.rpartition("_")[2] for word in later if "_" in word or word in indices]
        return all(any(index in part and len(part) <= len(index) + 1 for part in subscripts) for index in indices)

    def opening(self, token: Token) -> bool:
        before = self.done[-1]
        if token.type == "OPEN" and self.done[-2:][0].type != "UPTO":
            names_shape = self.declaring and before.type == "NAME" and self.done[-2].type in ("DECLARE", "COMMA")
            if (names_shape and not self.brackets) or (token.text == "[" and self.indexes(token, before)):
                token.type = "INDEX"
        self.brackets.append(token)
        return True

    def indexes(self, token: Token, before: Token) -> bool:
        """`x[i]` indexes, while `C[1 - z]_+` and `A[w; b]` multiply."""
        if not token.glued or before.type not in ("NAME", "CLOSE", "TRANSPOSE"):
            return False
        if before.partner and before.partner.type == "CLAUSES" or self.done[-2].type == "CLAUSES":
            return False
        end = self.tokens.index(token.partner or token, self.place)
        if self.tokens[end + 1].type == "SUB" and self.tokens[end + 2].type == "MARK":
            return False
        inside = self.tokens[self.place : end]
        return not any(inner.text == ";" and not depth for inner, depth in zip(inside, depths(inside)))

    def closing(self, token: Token) -> bool:
        self.brackets.pop()
        return True

    def caret(self, token: Token) -> bool:
        before, after = self.done[-1], self.ahead()
        if before.partner and before.partner.type == "CLAUSES":
            token.type = "UPTO"
            if self.ahead(1).type == "SIGN" and self.ahead(1).glued and after.type != "OPEN":
                hint = "Put the whole upper limit in braces, as in `^{n-1}`, or a space before the sign."
                raise ParseError("It is not clear where this upper limit ends.", self.ahead(1).span, hint)
        elif after.text == "{" and self.ahead(1).text == "T" and self.ahead(2).text == "}":
            self.transposed(token, 3)
        elif after.type == "NAME" and after.text == "T":
            self.transposed(token, 1)
        elif after.type == "NAME" and after.text[0] == "T" and after.text[1].isalpha():
            if after.text not in self.declared and after.text.partition("_")[0] not in _GREEK_NAMES:
                after.text, after.span = after.text[1:], after.span._replace(start=after.span.start + 1)
                self.transposed(token, 0)
        elif after.text == "+" and self.ahead(1).type not in ("NAME", "NUMBER"):
            token.type, after.type = "SUB", "MARK"
        return True

    def transposed(self, token: Token, taken: int) -> None:
        token.type, token.text = "TRANSPOSE", "^T"
        self.place += taken
        token.span = token.span._replace(end=self.ahead(-1).span.end)

    def mark(self, token: Token) -> bool:
        """The sign in `_{+}`, `_{*}` and `S_{++}`."""
        width = 2 if self.ahead().text == "+" else 1
        if self.done[-1].text == "{" and self.ahead(width - 1).text == "}":
            token.type, token.text = "MARK", token.text * width
            self.place += width - 1
        return True

    def comma(self, token: Token) -> bool:
        """A comma before `i = 1, ..., n` stands for `for`, and the 2 in `1, 2, ..., n` says nothing new."""
        before, after = self.done[-1], self.ahead()
        if before.type == after.type == "NUMBER" and self.ahead(1).type == "DOTS":
            if float(after.text) != float(before.text) + 1:
                raise ParseError("A range counts in steps of 1.", after.span, "Use an index such as `x[2 i - 1]`.")
            self.place += 1
            return False
        if self.starts_range(0):
            token.type, self.ranging = "FOR", True
        return True

    def starts_range(self, steps: int) -> bool:
        """Whether `i = 1..n` or `1 <= i <= n` comes so many steps ahead, where `for` could stand."""
        if self.brackets or self.ranging or self.declaring:
            return False
        words = [self.ahead(steps + k).text for k in range(4)]
        if self.ahead(steps).type == "NUMBER" and words[1] == words[3] == "<=" and words[2] not in self.declared:
            return any(token.text.endswith(f"_{words[2]}") for token in self.done[-100:])
        later = self.tokens[self.place + steps + 2 : self.place + 12] if words[1] in ("=", "in") else []
        return next((t.type for t in later if t.type in ("COMPARE", "DOTS") or t.text in _WORDS), "") == "DOTS"

    def such_that(self, token: Token) -> bool:
        """In `sum_{j: j != i}` and `sum_{j | j != i}` the mark parts two clauses."""
        if self.brackets and self.brackets[-1].type == "CLAUSES" and token.text in (":", "|"):
            clause = self.done[self.done.index(self.brackets[-1]) :]
            kinds = [earlier.type for earlier in clause]
            in_range = token.text == ":" and "COMPARE" in kinds and "DOTS" not in kinds and "COLON" not in kinds
            in_range = in_range and clause[-2].text in ("=", "in") and clause[-1].type == "NUMBER"
            is_bar = token.text == "|" and ("BARS" in kinds or self.done[-1].type not in ENDS_OPERAND)
            if not (in_range or is_bar):
                token.type = "COMMA"
        return True

    def angle(self, token: Token) -> bool:
        """`<x, y>` is an inner product."""
        spaced_as_bracket = not token.glued and self.ahead().glued
        if token.text != "<" or self.declaring or (self.done[-1].type in ENDS_OPERAND and not spaced_as_bracket):
            return True
        end = next((later for later in self.tokens[self.place :] if later.type == "COMPARE"), token)
        inside = self.tokens[self.place : self.tokens.index(end)]
        levels = [0, *depths(inside)]
        has_comma = any(inner.text == "," for inner in inside)
        if end.text == ">" and end.glued and has_comma and min(levels) == levels[-1] == 0:
            self.done.append(Token("FUNCTION", "dot", token.span))
            token.type, token.text, end.type, end.text = "OPEN", "(", "CLOSE", ")"
            self.brackets.append(token)
        return True


_RULES = {
    "NAME": _Roles.name,
    "OPEN": _Roles.opening,
    "CLAUSES": _Roles.opening,
    "CLOSE": _Roles.closing,
    "CARET": _Roles.caret,
    "SIGN": _Roles.mark,
    "TIMES": _Roles.mark,
    "COMMA": _Roles.comma,
    "COLON": _Roles.such_that,
    "BARS": _Roles.such_that,
    "COMPARE": _Roles.angle,
}
