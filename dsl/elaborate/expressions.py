"""From a resolved term to a typed value."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce

import sympy

from karush.dsl import atoms, limits
from karush.dsl.algebra import Transpose
from karush.dsl.arrays import Eye, Ones
from karush.dsl.elaborate import binders, blocks, calls, fields, matrices, reductions, subscripts
from karush.dsl.elaborate.binders import Binding
from karush.dsl.elaborate.fields import Field, Value
from karush.dsl.elaborate.refusals import ReadingError
from karush.dsl.elaborate.sizes import Site, Sizes, expanded
from karush.dsl.elaborate.tables import Table, span_of
from karush.dsl.nodes import Dim, Node, Number, Shape, Symbol, size_symbol
from karush.dsl.syntax.tree import Term, cover
from karush.errors import ParseError, ShapeError, Span


class Reader:
    """Reads terms, given the shape of every name."""

    def __init__(self, sizes: Sizes, variables: set[str], let_terms: Mapping[str, Term]) -> None:
        self.sizes, self.variables, self.let_terms = sizes, variables, let_terms
        self.shapes: dict[str, Shape] = {}
        self.lets: dict[str, Node] = {}
        self.scope: dict[str, Binding] = {}
        self._term_shapes: dict[Term, Shape] = {}
        self.end: Dim | None = None  # what `end` means in the subscript being read

    def at(self, term: Term) -> Site:
        return Site(self.sizes, term.span)

    def value(self, term: Term) -> Value:
        return _READERS[term.kind](self, term)

    def node(self, term: Term) -> Node:
        value = self.value(term)
        if isinstance(value, Field):
            raise ShapeError(f"`{term.text}` cannot depend on an index here.", term.span)
        return value

    def shape(self, term: Term) -> Shape:
        """Remembered, as inferring the ranges of nested sums would otherwise take exponential time."""
        if term not in self._term_shapes:
            self._term_shapes[term] = fields.as_field(self.value(term)).shape
        return self._term_shapes[term]

    def symbol(self, name: str, span: Span) -> Symbol:
        return Symbol(name, tuple(map(self.sizes.current, self.shapes[name])), name in self.variables, span)

    def index_value(self, at: Site, name: str) -> Value:
        axis, first, last, values = self.scope[name]
        return fields.made(at, Table(span_of(at, first, last), ((axis,),))) if values is None else values

    # Sizes. Within one, an index is a symbol whose name starts with "@".

    def dim(self, term: Term, with_indices: bool = False) -> Dim:
        dim = self.maybe_dim(term)
        if dim is None or (self.indices_in(dim) and not with_indices):
            hint = "A size is a whole number, a name, or a sum or product of them, such as `n - 1`."
            raise ShapeError(f"`{term.text}` is not a size.", term.span, hint)
        return dim

    def maybe_dim(self, term: Term) -> Dim | None:
        term = term.bare
        kind, value = term.kind, term.value
        if kind == "number":
            return sympy.Integer(int(value)) if value == int(value) else None
        if kind == "size" or (kind == "name" and value not in self.variables and not self.shapes.get(value)):
            return self.sizes.current(size_symbol(value))
        if kind in ("bound", "new"):
            return size_symbol(f"@{value}")
        if kind == "power" and term.args[0].kind in ("number", "size", "name"):
            base, power = self.maybe_dim(term.args[0]), term.args[1].bare.value
            return base ** int(power) if base is not None and power in range(limits.SIZE_POWER + 1) else None
        if term.size > limits.SIZE_TERMS or kind not in ("let", "sum", "product", "minus"):
            return self.end if kind == "word" and value == "end" else None
        parts = [self.maybe_dim(arg) for arg in term.args or [self.let_terms[value]]]
        if any(part is None for part in parts):
            return None
        dim = expanded(sympy.Mul(*parts) if kind == "product" else sympy.Add(*parts))
        return -dim if kind == "minus" else dim

    def indices_in(self, dim: Dim) -> dict[str, Dim]:
        return {symbol.name[1:]: symbol for symbol in dim.free_symbols if symbol.name[0] == "@"}

    def shifted_index(self, term: Term) -> tuple[str, Dim] | None:
        """(i, shift) if the term is `i + shift`."""
        if term.kind == "bound":
            return term.value, sympy.S.Zero
        dim = self.maybe_dim(term)
        if dim is None or len(indices := self.indices_in(dim)) != 1:
            return None
        ((name, symbol),) = indices.items()
        return None if (dim - symbol).has(symbol) else (name, dim - symbol)

    def require_size(self, dim: Dim, span: Span) -> None:
        """A size that the data gives may be 0, as in a model with no rows of one kind, but a written one may not."""
        dim = self.sizes.current(dim)
        Site(self.sizes, span).size(dim)
        if not dim.is_Symbol:
            self.sizes.require(int(dim.is_Integer), dim, f"This would have {dim} entries.", span)

    def span_between(self, at: Site, first: Dim, last: Dim) -> Node:
        self.require_size(expanded(last - first + 1), at.span)
        return span_of(at, first, last)


def _word(reader: Reader, term: Term) -> Value:
    at = reader.at(term)
    if term.value in calls.INFINITIES:
        return Number(math.inf, term.span)
    if term.value == "I":
        return at(Eye, at.size(reader.sizes.unknown(f"size(I at {term.span.start})")))
    if term.value == "end" and reader.end is not None:
        return at.size(reader.end)
    hint = f"Write `{term.value}(...)`. To use it as a name, declare it." if term.value in calls.PREFIXES else None
    raise ParseError(f"`{term.text}` has no value here.", term.span, hint)


def _sum(reader: Reader, term: Term) -> Value:
    first, *rest = term.args
    terms = [reader.value(first)]
    for part in rest:
        terms.append(
            fields.negate(reader.at(part), reader.value(part.args[0])) if part.kind == "minus" else reader.value(part)
        )
    return fields.add(reader.at(term), terms)


def _minus(reader: Reader, term: Term) -> Value:
    value = reader.value(term.args[0])
    return Number(-value.value, term.span) if isinstance(value, Number) else fields.negate(reader.at(term), value)


def _unsigned(term: Term) -> Term | None:
    """A product without its leading minus, if it has one."""
    if term.kind == "minus":
        return term.args[0]
    first = _unsigned(term.args[0]) if term.kind in ("product", "entrywise", "dot") else None
    return first and Term(term.kind, cover(first.span, term.span), None, (first, *term.args[1:]))


def _signed(read: Callable[[Reader, Term], Value]) -> Callable[[Reader, Term], Value]:
    """A leading minus covers the whole product, so that `-A x` does not negate A."""

    def reading(reader: Reader, term: Term) -> Value:
        rest = _unsigned(term)
        return read(reader, term) if rest is None else _minus(reader, Term("minus", term.span, None, (rest,)))

    return reading


def _product(reader: Reader, term: Term) -> Value:
    at, parts = reader.at(term), _with_prefixes_applied(term.args)
    factors: list[Value] = []
    for place, part in enumerate(parts):
        if part.kind != "divisor":
            value = Transpose(Number(1), span=part.span) if _is_ones(part) else reader.value(part)
            if place:
                _refuse_spaced_index(parts[place - 1], factors[-1], part)
                factors[-1] = blocks.as_factor(at, parts[place - 1], factors[-1], value)
            if place == len(parts) - 1 == 1 and parts[0].value == 1 and fields.as_field(value).is_row:
                # In `1 b'` the 1 is a column of ones, whose length its surroundings settle.
                factors = [at(Ones, at.size(reader.sizes.unknown(f"size(1 at {term.span.start})")))]
            factors.append(value)
            continue
        here, bottom = Site(reader.sizes, cover(term.span, part.span)), reader.value(part.args[0])
        if bottom.rank == 2:
            hint = f"Write `./ {part.args[0].text}` for entry by entry, or multiply by `inv({part.args[0].text})`."
            raise ReadingError("Division by a matrix has two readings.", here.span, hint)
        factors = [fields.divide(here, fields.product(here, factors), bottom)]
    return fields.product(at, factors)


def _is_ones(term: Term) -> bool:
    """`1'` is a row of ones, whose length the next factor settles."""
    return term.kind == "transpose" and term.args[0].kind == "number" and term.args[0].value == 1


def _with_prefixes_applied(parts: Sequence[Term]) -> Sequence[Term]:
    """`x log x` and `log det X`: a function without brackets takes the one factor after it."""
    applied: list[Term] = []
    for part in reversed(parts):
        name = part.args[0] if part.kind == "divisor" else part
        takes_tuple = applied and applied[-1].value == "()" and len(applied[-1].items) > 1
        if applied and (
            name.kind == "word" and name.value in calls.PREFIXES or takes_tuple and calls.is_function(str(name.value))
        ):
            operand = applied.pop()
            span = cover(name.span, operand.span)
            if operand.kind in ("power", "divisor") or (applied and operand.kind != "bracket"):
                hint = f"Put all that it applies to in brackets that touch it: `{name.text}(...)`."
                raise ParseError(f"It is not clear how far `{name.text}` reaches.", span, hint)
            call = Term("call", span, name.value, operand.items if takes_tuple else (operand,))
            part = call if part is name else part.with_args(call)
        applied.append(part)
    return applied[::-1]


def _refuse_spaced_index(left: Term, array: Value, right: Term) -> None:
    """`x(i)` and `x [1]` look like entries, but would be products."""
    while right.kind in ("power", "transpose"):
        right = right.args[0]
    if right.kind != "bracket" or left.kind not in ("name", "let") or not array.rank or len(right.args) > 1:
        return
    inside = [term.kind for item in right.items for term in item.walk()]
    looks_indexed = left.span.end == right.span.start or (right.value == "[]" and len(right.items) == 1)
    if looks_indexed and set(inside) <= {"number", "bound", "size", "sum", "minus", "range", "blank"}:
        content = right.text[1:-1]
        hint = f"Write `{left.text}[{content}]` for an entry, or `{left.text} * {right.text}` for a product."
        if "*" not in left.span.source[left.span.end : right.span.start]:
            raise ReadingError("This can be read as an entry or as a product.", cover(left.span, right.span), hint)


def _entrywise(reader: Reader, term: Term) -> Value:
    def step(left: Value, part: Term) -> Value:
        at = Site(reader.sizes, cover(term.span, part.span))
        if part.kind == "divisor":
            return fields.divide(at, left, reader.value(part.args[0]))
        return fields.times(at, left, reader.value(part))

    return reduce(step, term.args[1:], reader.value(term.args[0]))


def _transpose(reader: Reader, term: Term) -> Value:
    (operand,) = term.args
    value = reader.value(operand)
    if _is_ones(term):
        raise matrices.lone_ones(reader.at(term))
    return value if blocks.is_list(operand) and value.rank == 1 else fields.transpose(reader.at(term), value)


def _range(reader: Reader, term: Term) -> Value:
    return reader.span_between(reader.at(term), *map(reader.dim, term.args))


def _comparison(reader: Reader, term: Term) -> Value:
    """In brackets, a comparison of data is 1 where it holds and 0 elsewhere."""
    mask = binders.mask_of(reader, reader.at(term), binders.conditions_of(term))
    assert mask is not None
    return mask


def _misplaced(reader: Reader, term: Term) -> Value:
    raise ParseError(f"`{term.text}` has no value here.", term.span)


_READERS: dict[str, Callable[[Reader, Term], Value]] = {
    "number": lambda reader, term: Number(term.value, term.span),
    "name": lambda reader, term: reader.symbol(term.value, term.span),
    "size": lambda reader, term: reader.at(term).size(size_symbol(term.value)),
    "let": lambda reader, term: reader.lets[term.value],
    "bound": lambda reader, term: reader.index_value(reader.at(term), term.value),
    "new": lambda reader, term: reader.index_value(reader.at(term), term.value),
    "word": _word,
    "sum": _sum,
    "minus": _minus,
    "product": _signed(_product),
    "entrywise": _signed(_entrywise),
    "dot": _signed(lambda reader, term: fields.dot(reader.at(term), *map(reader.value, term.args))),
    "transpose": _transpose,
    "abs": lambda reader, term: fields.entrywise(reader.at(term), atoms.Abs, [reader.value(term.args[0])]),
    "norm": lambda reader, term: calls.norm(reader, reader.at(term), term.args),
    "power": calls.power,
    "call": calls.call,
    "index": subscripts.index,
    "bracket": blocks.bracket,
    "reduce": reductions.reduce,
    "range": _range,
    "chain": _comparison,
    "mark": _misplaced,
    "blank": _misplaced,
    "divisor": _misplaced,
}
