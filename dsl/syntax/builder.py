"""What the parser does at each rule of the grammar: build the tree, and refuse text that has two readings."""

from itertools import pairwise
from math import gcd, isinf
from typing import Any

from karush.dsl import limits
from karush.dsl.syntax.lexer import Token
from karush.dsl.syntax.spaces import without_spaces
from karush.dsl.syntax.tree import Attribute, Declared, Definition, Relation, Syntax, Term, cover
from karush.errors import ParseError, Span

# `x^3/2` may be a root; nobody reads `x^2/10` so.
_LARGEST_ROOT = 4
_NUMERALS = ("number", "sum", "minus")


class _Chain:
    """The operands of a sum or product while it grows, so that a long one takes linear time."""

    def __init__(self, kind: str, first: Term) -> None:
        self.kind, self.args = kind, [first]


def _term(piece: Term | _Chain) -> Term:
    if isinstance(piece, Term):
        return piece
    return Term(piece.kind, cover(piece.args[0].span, piece.args[-1].span), None, tuple(piece.args))


def _chain(kind: str, piece: Term | _Chain) -> _Chain:
    return piece if isinstance(piece, _Chain) and piece.kind == kind else _Chain(kind, _term(piece))


def _wrapped(kind: str, operator: Token, operand: Term | _Chain) -> Term:
    term = _term(operand)
    return Term(kind, cover(operator.span, term.span), None, (term,))


def _touching(left: Span, right: Span) -> bool:
    return left.end == right.start


def _two_readings(span: Span, one: str, other: str) -> ParseError:
    return ParseError(f"`{span.text}` can be read in two ways.", span, f"Write `{one}` or `{other}`.")


class Builder:
    """Lark calls the method that has the name of a rule, with the list of the rule's parts."""

    def start(self, parts: list[Any]) -> Syntax:
        *earlier, (lead, content), _ = parts
        syntax: Syntax = earlier[0] if earlier else Syntax(lead.span.source)
        if lead.type == "SENSE":
            if syntax.objective:
                hint = "Add the two, with a weight, or turn one into a constraint."
                raise ParseError("A model has one objective, and this is a second.", lead.span, hint)
            syntax.sense, syntax.objective = lead.text, content
        else:
            lists = {"DECLARE": syntax.declared, "LET": syntax.definitions, "SUBJECT_TO": syntax.relations}
            lists[lead.type] += content
        return syntax

    def first(self, parts: list[Any]) -> list[Any]:
        return self.more([[], None, parts[0]])

    def more(self, parts: list[Any]) -> list[Any]:
        parts[0].append(_term(parts[2]) if isinstance(parts[2], _Chain) else parts[2])
        return parts[0]

    def declared(self, parts: list[Any]) -> Declared:
        sizes = tuple(parts[2]) if len(parts) > 1 else None
        return Declared("", parts[0].text, sizes, (), cover(parts[0].span, parts[-1].span))

    def attribute(self, parts: list[Any]) -> Declared:
        declared, word = parts[:2]
        value = _term(parts[2]) if len(parts) > 2 else None
        attribute = Attribute(word.text.lower(), value, cover(word.span, (value or word).span))
        return declared._replace(attributes=(*declared.attributes, attribute))

    def declaration(self, parts: list[Any]) -> tuple[Token, list[Declared]]:
        lead, names = parts
        role = "parameter" if lead.text.startswith("parameter") else "variable"
        unstated = None if lead.text == "over" else ()
        return lead, [
            without_spaces(name._replace(role=role, sizes=name.sizes or unstated, follows=before and before.name))
            for before, name in zip([None, *names], names)
        ]

    def definitions(self, parts: list[Any]) -> tuple[Token, list[Definition]]:
        found = []
        for item in parts[1]:
            if item.kind != "chain" or item.value != ("=",) or item.args[0].kind not in ("name", "index"):
                raise ParseError("A definition has the form `let name = expression`.", item.span)
            found.append(Definition(item.args[0], item.args[1], ()))
        if len(parts) > 2:
            found[-1] = found[-1]._replace(clauses=tuple(parts[3]))
        return parts[0], found

    def objective(self, parts: list[Any]) -> tuple[Token, Term]:
        return parts[0], _term(parts[1])

    def constraint(self, parts: list[Any]) -> Relation:
        return Relation((), _term(parts[0]))

    def labelled(self, parts: list[Any]) -> Relation:
        return parts[1]._replace(labels=(self.name(parts), *parts[1].labels))

    def constraint_line(self, parts: list[Any]) -> tuple[Token, list[Relation]]:
        first, *others = _shared_bounds(parts[1])
        relations = [first, *(relation._replace(continues=True) for relation in others)]
        if len(parts) > 2:
            relations[-1] = relations[-1]._replace(clauses=tuple(parts[3]))
        return parts[0], relations

    def chain(self, parts: list[Any]) -> Term:
        left, right = _term(parts[0]), _term(parts[2])
        words, operands = (left.value, left.args) if left.kind == "chain" else ((), (left,))
        if len(words) >= limits.NESTING:
            raise ParseError("This chain of comparisons is too long.", right.span, "Write it as several constraints.")
        return Term("chain", cover(left.span, right.span), (*words, parts[1].text), (*operands, right))

    def range(self, parts: list[Any]) -> Term:
        parts = [part if isinstance(part, Token) else _term(part) for part in parts]
        ends = [Term("blank", part.span) if isinstance(part, Token) else part for part in (parts[0], parts[-1])]
        return Term("range", cover(parts[0].span, parts[-1].span), None, tuple(ends))

    def add(self, parts: list[Any]) -> _Chain:
        total = _chain("sum", parts[0])
        total.args.append(self.sign(parts[1:]))
        return total

    def sign(self, parts: list[Any]) -> Term:
        return _wrapped("minus", *parts) if parts[0].text == "-" else _term(parts[1])

    def dot(self, parts: list[Any]) -> Term:
        left, right = _term(parts[0]), _term(parts[2])
        return Term("dot", cover(left.span, right.span), None, (left, right))

    def multiply_entries(self, parts: list[Any]) -> _Chain:
        product = _chain("entrywise", parts[0])
        product.args.append(_wrapped("divisor", *parts[1:]) if parts[1].text == "./" else _term(parts[2]))
        return product

    def multiply(self, parts: list[Any]) -> _Chain:
        product, operator, right = _chain("product", parts[0]), parts[1], parts[2]
        if operator.text == "/":
            _refuse_bare_fraction(product.args[-1], operator, right)
            right = _wrapped("divisor", operator, right)
        product.args.append(right)
        return product

    def juxtapose(self, parts: list[Any]) -> _Chain:
        product, right = _chain("product", parts[0]), parts[1]
        left, span = product.args[-1], cover(product.args[-1].span, right.span)
        base = right.args[0] if right.kind == "power" and left.kind == "number" else right
        if base.kind == "number":
            hint = f"Write `{left.text} * {right.text}` for a product, or `{left.text}, {right.text}` for two entries."
            if right.value == 1 and left.kind != "number":
                hint = f"For a vector of ones write `{left.text} ones(n)`. In a matrix, part entries with commas."
            raise ParseError("A number cannot be the right side of a product without `*`.", span, hint)
        follows_denominator = (
            left.kind == "divisor" and left.args[0].kind == "number" and _touching(left.span, right.span)
        )
        if follows_denominator and right.span.text[0] not in "|‖" and right.kind != "reduce":
            top, bottom, rest = product.args[-2], left.args[0].text, right.text
            whole = cover(top.span, right.span)
            raise _two_readings(whole, f"{top.text}/({bottom} {rest})", f"{top.text}/{bottom} {rest}")
        follows_exponential = left.kind == "power" and left.args[0].value == "e" and left.text[-1].isalnum()
        if follows_exponential and _touching(left.span, right.span):
            raise _two_readings(span, f"exp({left.args[1].text} {right.text})", f"{left.text} {right.text}")
        product.args.append(right)
        return product

    def power(self, parts: list[Any]) -> Term:
        base, caret, exponent = parts
        span = cover(base.span, exponent.span)
        if exponent.kind == "index" and exponent.args[0].bare.kind == "number":  # as in ||x||^2_2
            exponent, *subscripts = exponent.args
            base = _subscripted(base, tuple(subscripts), span)
        if exponent.kind == "transpose":
            inner = f"{base.text}^{exponent.args[0].text}"
            raise ParseError("An exponent cannot be transposed.", span, f"Write `({inner})'`.")
        if exponent.value == "{}" and exponent.items[0].value == "()" and exponent.bare.kind == "name":
            raise _two_readings(span, f"{base.text}_{exponent.bare.text}", f"{base.text}^{exponent.bare.text}")
        return Term("power", span, caret.text, (base, exponent))

    def reduce(self, parts: list[Any]) -> Term:
        operator, clauses, body = parts[0], parts[2], _term(parts[-1])
        if len(parts) > 5:
            place = next((k for k, clause in enumerate(clauses) if clause.value == ("=",)), None)
            if place is None:
                raise ParseError("An upper limit needs a lower one.", parts[5].span, "Write `sum_{i=1}^n`.")
            index, first = clauses[place].args
            span = cover(first.span, parts[5].span)
            clauses[place] = clauses[place].with_args(index, Term("range", span, None, (first, parts[5])))
        return Term("reduce", cover(operator.span, body.span), operator.text, (body, *clauses))

    def transpose(self, parts: list[Any]) -> Term:
        operand, mark = parts
        return Term("transpose", cover(operand.span, mark.span), "T" if "T" in mark.text else "'", (operand,))

    def index(self, parts: list[Any]) -> Term:
        return Term("index", cover(parts[0].span, parts[3].span), None, (parts[0], *parts[2]))

    def subscript(self, parts: list[Any]) -> Term:
        base, _, subscript = parts
        subscripts = subscript.items if subscript.kind == "bracket" else (subscript,)
        span = cover(base.span, subscript.span)
        if base.kind == "transpose":
            raise _two_readings(span, f"{base.args[0].text}_{subscript.text}'", f"({base.text})_{subscript.text}")
        if base.kind == "abs" and subscript.value in (1, 2, "inf", "p", "F"):
            raise _two_readings(span, f"|{base.text}|_{subscript.text}", f"{base.text[:-1]}[{subscript.text}]|")
        return _subscripted(base, subscripts, span)

    def name(self, parts: list[Any]) -> Term:
        return Term("name", parts[0].span, parts[0].text)

    def mark(self, parts: list[Any]) -> Term:
        return Term("mark", parts[0].span, parts[0].text)

    def number(self, parts: list[Any]) -> Term:
        text, span = parts[0].text, parts[0].span
        if len(text) > limits.NUMBER_LENGTH or isinf(float(text)):
            raise ParseError("This number is too large or too long for double precision.", span, "Change the units.")
        return Term("number", span, int(text) if text.isdigit() else float(text))

    def call(self, parts: list[Any]) -> Term:
        return Term("call", cover(parts[0].span, parts[3].span), parts[0].text, tuple(parts[2]))

    def generator(self, parts: list[Any]) -> Term:
        function, span = parts[0].text, cover(parts[0].span, parts[-1].span)
        if function not in ("sum", "mean", "max", "min") or len(parts[2]) > 1:
            raise ParseError("Only `sum`, `mean`, `max` and `min` take `for` inside their brackets.", span)
        return Term("reduce", span, function, (*parts[2], *parts[4]))

    def bracket(self, parts: list[Any]) -> Term:
        opening, rows, closing = parts
        items = [item for row in rows for item in row]
        if opening.text == "[" and (len(items) > 1 or all(t.kind in _NUMERALS for t in items[0].walk())):
            for item in items:
                _refuse_loose_sign(item)
        args = tuple(Term("row", cover(row[0].span, row[-1].span), None, tuple(row)) for row in rows)
        return Term("bracket", cover(opening.span, closing.span), opening.text + closing.text, args)

    def abs(self, parts: list[Any]) -> Term:
        return Term("abs", cover(parts[0].span, parts[2].span), None, (_term(parts[1]),))

    def norm(self, parts: list[Any]) -> Term:
        return Term("norm", cover(parts[0].span, parts[2].span), None, (_term(parts[1]),))


def _subscripted(base: Term, subscripts: tuple[Term, ...], span: Span) -> Term:
    if base.kind == "norm" and len(base.args) == 1:
        return Term("norm", span, None, (*base.args, *subscripts))
    return Term("index", span, None, (base, *subscripts))


def _refuse_bare_fraction(left: Term, slash: Token, right: Term) -> None:
    """`x^1/2` may be a root or a half. `x^2/2` cannot be a root."""
    while left.kind in ("minus", "divisor"):
        left = left.args[0]
    if left.kind != "power":
        return
    exponent = left.args[1]
    top = (exponent.args[0] if exponent.kind == "minus" else exponent).value
    tight = _touching(left.span, slash.span) and _touching(slash.span, right.span)
    if not isinstance(top, int):
        return
    is_root = isinstance(right.value, int) and right.value <= _LARGEST_ROOT and gcd(top, right.value) == 1
    if (tight and (top == 1 or is_root)) or exponent.value == 1:
        base, fraction = left.args[0].text, f"{exponent.text}/{right.text}"
        raise _two_readings(cover(left.span, right.span), f"{base}^({fraction})", f"({left.text})/{right.text}")


def _refuse_loose_sign(item: Term) -> None:
    """In square brackets, `1 -2` is two entries to a reader of MATLAB."""
    for before, after in pairwise(item.args if item.kind == "sum" else ()):
        rest = item.span.source[before.span.end : after.span.end]
        signed = rest.lstrip()
        if signed != rest and not signed[1].isspace():
            span = cover(before.span, after.span)
            raise _two_readings(span, f"{before.text}, {signed}", f"{before.text} {signed[0]} {signed[1:]}")


def _shared_bounds(relations: list[Relation]) -> list[Relation]:
    """`x, y >= 0` bounds both. Anything else without a comparison is not a constraint."""
    found: list[Relation] = []
    for relation in reversed(relations):
        term = relation.chain
        if term.kind != "chain":
            after = found[-1].chain if found and not found[-1].labels else None
            names = ("name", "index")
            if not (after and len(after.args) == 2 and term.kind in names and after.args[0].kind in names):
                hint = (
                    "Compare it with `<=`, `>=`, `=` or `>>`. To continue a constraint, end its line with the operator."
                )
                raise ParseError(f"`{term.text}` is not a constraint.", term.span, hint)
            relation = relation._replace(chain=after.with_args(term, after.args[1]))
        found.append(relation)
    return found[::-1]
