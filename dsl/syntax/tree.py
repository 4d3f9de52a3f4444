"""The untyped syntax tree: a model as it was written, before any name has a meaning."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from karush.dsl import limits
from karush.errors import ParseError, Span


class Term:
    """One piece of an expression.

    kind        value            args
    number      int or float
    name        the name
    sum                          terms; one that is subtracted is a `minus`
    minus                        operand
    product                      factors; a divisor is a `divisor`
    entrywise                    the same, for .* and ./
    dot                          left, right
    power       "^" or ".^"      base, exponent
    transpose   "'" or "T"       operand
    abs                          operand
    norm                         operand, and the order if one is written
    index                        base, subscripts
    range                        first, last; either may be `blank`
    call        function name    arguments
    bracket     "()", "[]", ...  rows, each a `row` of items
    chain       comparisons      operands
    reduce      sum, max, min    body, clauses
    mark        "+", "-" or "*"  (a subscript)

    Once names are resolved, a name that is not a parameter or variable has the kind size, let, bound or word.
    """

    __slots__ = ("args", "depth", "kind", "size", "span", "value")

    def __init__(self, kind: str, span: Span, value: Any = None, args: tuple[Term, ...] = ()) -> None:
        self.kind, self.span, self.value, self.args = kind, span, value, args
        self.depth, self.size = 0, 1
        if args:
            own = len(args) - 1 if kind in ("product", "entrywise") else kind not in ("row", "bracket", "divisor")
            self.depth = own + max([arg.depth for arg in args])
            self.size += sum([arg.size for arg in args])
            if self.depth > limits.TREE_DEPTH or self.size > limits.TREE_SIZE:
                raise ParseError(
                    f"With every `let` written out, an expression may have {limits.TREE_SIZE:,} operations, "
                    f"{limits.TREE_DEPTH} inside one another. This one is past that.",
                    span,
                    "Make the steps variables, and tie them together with a constraint under `for`.",
                )

    def with_args(self, *args: Term) -> Term:
        return Term(self.kind, self.span, self.value, args)

    @property
    def text(self) -> str:
        """The source on one line, cut short if it is long, for quoting in a message."""
        text = " ".join(self.span.text.split())
        return text if len(text) <= 60 else f"{text[:40]} ... {text[-15:]}"

    @property
    def items(self) -> tuple[Term, ...]:
        """What a bracket holds, row after row."""
        return tuple(item for row in self.args for item in row.args)

    @property
    def bare(self) -> Term:
        """The term without the brackets that merely group it."""
        term = self
        while term.kind == "bracket" and len(term.args) == 1 and len(term.args[0].args) == 1:
            term = term.args[0].args[0]
        return term

    def walk(self) -> Iterator[Term]:
        pending = [self]
        while pending:
            term = pending.pop()
            yield term
            pending.extend(reversed(term.args))


def cover(first: Span, last: Span) -> Span:
    return Span(first.source, first.start, last.end)


class Attribute(NamedTuple):
    word: str  # a comparison, "in", "default", "symmetric", "psd" or "pd"
    value: Term | None
    span: Span


class Declared(NamedTuple):
    role: str  # "parameter" or "variable"
    name: str
    sizes: tuple[Term, ...] | None  # None where the shape is left to be inferred
    attributes: tuple[Attribute, ...]
    span: Span
    follows: str | None = None  # the name before it in the same list


class Definition(NamedTuple):
    target: Term
    body: Term
    clauses: tuple[Term, ...]


class Relation(NamedTuple):
    labels: tuple[Term, ...]
    chain: Term
    clauses: tuple[Term, ...] = ()
    continues: bool = False  # whether only a comma parts it from the one before


@dataclass(eq=False)
class Syntax:
    source: str
    declared: list[Declared] = field(default_factory=list)
    definitions: list[Definition] = field(default_factory=list)
    sense: str = "minimize"
    objective: Term | None = None
    relations: list[Relation] = field(default_factory=list)

    @cached_property
    def size_names(self) -> frozenset[str]:
        sizes = [size for declared in self.declared for size in declared.sizes or ()]
        return frozenset(term.value for size in sizes for term in size.walk() if term.kind == "name")

    @cached_property
    def shaped_names(self) -> frozenset[str]:
        """The names whose meaning no data can change."""
        return self.size_names | {declared.name for declared in self.declared if declared.sizes is not None}
