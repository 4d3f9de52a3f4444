"""What the two printers share: precedence, the order of a model's parts, and the spelling of sums and products."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from fractions import Fraction
from typing import ClassVar, NamedTuple

from karush.dsl import limits
from karush.dsl.algebra import Neg
from karush.dsl.arrays import Index, Range
from karush.dsl.nodes import Dim, Leaf, Node, Number
from karush.dsl.problem import Bound, Constraint, Declaration, Problem
from karush.errors import KarushError


class Level(IntEnum):
    """How tightly a piece of text holds together, loosest first. A leading minus covers its whole term."""

    SUM = 0
    NEGATED = 1
    DOT = 2
    ENTRYWISE = 3
    QUOTIENT = 4
    PRODUCT = 5
    POWER = 6
    SUFFIXED = 7
    ATOM = 8


class Piece(NamedTuple):
    text: str
    level: Level = Level.ATOM


def default_label(constraint: Constraint, position: int) -> str:
    return f"{'nu' if constraint.comparison == '=' else 'lambda'}_{position}"


def chains(constraints: Sequence[Constraint]) -> Iterator[tuple[list[str], list[Constraint]]]:
    """The constraints in rows, `a <= x` and `x <= b` as one, each row with the labels that must be written."""
    rows: list[tuple[list[str], list[Constraint]]] = []
    for position, constraint in enumerate(constraints, 1):
        implied = constraint.label in ("", default_label(constraint, position)) and not constraint.labelled
        labels = [] if implied else [constraint.label]
        if rows and len(rows[-1][1]) == 1 and len(rows[-1][0]) == len(labels) and _links(rows[-1][1][0], constraint):
            rows[-1] = (rows[-1][0] + labels, [*rows[-1][1], constraint])
        else:
            rows.append((labels, [constraint]))
    return iter(rows)


def _links(first: Constraint, second: Constraint) -> bool:
    return first.comparison == second.comparison != "=" and first.rhs == second.lhs and not first.rhs.is_constant


class Printer:
    """Dispatches on a node's class name, so that it need not import the atoms. Named functions print as calls."""

    brackets: ClassVar[str]
    entrywise_times: ClassVar[str]
    infinity: ClassVar[str]
    comparisons: ClassVar[dict[str, str]]

    def __init__(self, lets: Iterable[tuple[str, Node]] = ()) -> None:
        self.names: dict[Node, str] = {}
        self._pieces: dict[int, tuple[Node, Piece]] = {}  # by identity, as 2 and 2.0 are equal but print apart
        for name, value in lets:
            self.define(name, value)

    def define(self, name: str, value: Node) -> None:
        if not isinstance(value, Leaf):
            self.names.setdefault(value, name)
            self._pieces.clear()

    def show(self, item: Node | Constraint | Problem) -> str:
        if isinstance(item, Problem):
            return self.problem(item)
        return self.chain([item]) if isinstance(item, Constraint) else self.piece(item).text

    def piece(self, node: Node) -> Piece:
        if id(node) not in self._pieces:
            piece = self._laid_out(node)
            if len(piece.text) > limits.PRINTED_LENGTH:
                message = f"This formula would print as more than {limits.PRINTED_LENGTH:,} characters."
                raise KarushError(message, node.span, "Make a much repeated `let` a variable with a constraint.")
            self._pieces[id(node)] = node, piece
        return self._pieces[id(node)][1]

    def _laid_out(self, node: Node) -> Piece:
        if node in self.names:
            return Piece(self.name(self.names[node]))
        if method := getattr(self, f"print_{type(node).__name__}", None):
            return method(node)
        if node.name:
            return self.function(node)
        # An atom that only records what the analysis proved stands for the expression that it wraps.
        return self.piece(node.spelling if hasattr(node, "spelling") else node.args[0])

    def at(self, level: Level, item: Node | Piece) -> str:
        """The item's text, in brackets unless it binds at least as tightly as `level`."""
        piece = item if isinstance(item, Piece) else self.piece(item)
        return piece.text if piece.level >= level else self.brackets.format(piece.text)

    def function(self, node: Node, name: str = "") -> Piece:
        axis, arguments = node.options.get("axis"), getattr(node, "written_arguments", node.args)
        return self.call(name or node.name, [*map(self.show, arguments), *([self.word(axis)] if axis else [])])

    def chain(self, links: Sequence[Constraint]) -> str:
        rest = (f" {self.comparisons[link.comparison]} {self.show(link.rhs)}" for link in links)
        return self.show(links[0].lhs) + "".join(rest)

    def definitions(self, problem: Problem) -> Iterator[str]:
        for name, value in problem.lets:
            yield f"{self.name(name)} = {self.show(value)}"
            self.define(name, value)

    def bounds(self, declared: Declaration) -> list[str]:
        lower = declared.lower or (Bound(Number(-math.inf)) if declared.reaches_minus_inf else None)
        upper = declared.upper or (Bound(Number(math.inf)) if declared.reaches_inf else None)
        if lower and upper:
            ends = f"{self.show(lower.value)}, {self.show(upper.value)}"
            return [f"{self.comparisons['in']} {'(' if lower.strict else '['}{ends}{')' if upper.strict else ']'}"]
        return [
            f"{side if bound.strict else self.comparisons[side + '=']} {self.at(Level.NEGATED, bound.value)}"
            for side, bound in ((">", lower), ("<", upper))
            if bound
        ]

    def choices(self, declared: Declaration) -> str:
        return ", ".join(self.show(Number(int(c) if c % 1 == 0 else c)) for c in declared.choices)

    def indices(self, node: Index) -> str:
        def one(axis: int, index: Node) -> str:
            if node.is_whole(axis):
                return ":"
            return ":".join(map(self.show, index.args)) if isinstance(index, Range) else self.show(index)

        return ", ".join(one(axis, index) for axis, index in enumerate(node.args[1:]))

    def print_Symbol(self, node: Node) -> Piece:
        return Piece(self.name(node.options["label"]))

    def print_Number(self, node: Number) -> Piece:
        value = node.value
        if value < 0:
            return Piece("-" + self.show(Number(-value)), Level.NEGATED)
        if isinstance(value, Fraction):
            whole = value.denominator == 1
            return Piece(str(value)) if whole else self.quotient(Number(value.numerator), Number(value.denominator))
        return Piece(self.infinity) if math.isinf(value) else self.decimal(repr(abs(float(value))))

    def print_Size(self, node: Node) -> Piece:
        return self.size(node.options["dim"])

    def size(self, dim: Dim) -> Piece:
        if dim.is_Symbol:
            return Piece(self.name(dim.name))
        if dim.is_Integer:
            return self.piece(Number(int(dim)))
        if dim.is_Add:
            terms = sorted(dim.as_ordered_terms(), key=lambda term: term.could_extract_minus_sign())
            return Piece(" + ".join(self.size(term).text for term in terms).replace("+ -", "- "), Level.SUM)
        if dim.could_extract_minus_sign():
            return Piece("-" + self.size(-dim).text, Level.NEGATED)
        factors = [dim.base] * int(dim.exp) if dim.is_Pow else dim.as_ordered_factors()
        return Piece(" ".join(self.at(Level.PRODUCT, self.size(factor)) for factor in factors), Level.PRODUCT)

    def print_Add(self, node: Node) -> Piece:
        text = self.at(Level.NEGATED, node.args[0])
        for term in node.args[1:]:
            if isinstance(term, Neg) and term not in self.names:
                text += f" - {self.at(Level.DOT, term.args[0])}"
            else:
                text += f" + {self.at(Level.DOT, term)}"
        return Piece(text, Level.SUM)

    def print_Neg(self, node: Node) -> Piece:
        return Piece("-" + self.at(Level.DOT, node.args[0]), Level.NEGATED)

    def print_Mul(self, node: Node) -> Piece:
        left, right = node.args
        if left.rank and right.rank:
            text = f"{self.leading_entries(left)} {self.entrywise_times} {self.at(Level.POWER, right)}"
            return Piece(text, Level.ENTRYWISE)
        return self.product(self.factor(left), self.piece(right))

    def leading_entries(self, node: Node) -> str:
        """The left side of .* or ./ . A product there is bracketed, as few readers know which binds tighter."""
        piece = self.piece(node)
        return piece.text if piece.level == Level.ENTRYWISE else self.at(Level.POWER, piece)

    def print_MatMul(self, node: Node) -> Piece:
        return self.product(self.factor(node.args[0]), self.piece(node.args[1]))

    def print_Outer(self, node: Node) -> Piece:
        left, right = node.args
        return self.product(Piece(self.at(Level.POWER, left)), self.transposed(right))

    def print_Dot(self, node: Node) -> Piece:
        left, right = node.args
        if left.rank == 1:
            return self.product(self.transposed(left), self.piece(right))
        return self.inner_product(left, right) if left.rank else self.function(node)

    def factor(self, node: Node) -> Piece:
        """The left side of a product. An inner product there is bracketed, as in (x' y) z."""
        piece = self.piece(node)
        ends_in_vector = any(type(part).__name__ == "Dot" for part in (node, *node.args[-1:]))
        return Piece(self.at(Level.POWER, piece)) if ends_in_vector else piece

    def product(self, left: Piece, right: Piece) -> Piece:
        text = self.juxtaposed(self.at(Level.QUOTIENT, left), self.at(Level.PRODUCT, right))
        return Piece(text, Level.QUOTIENT if left.level == Level.QUOTIENT else Level.PRODUCT)

    def print_Div(self, node: Node) -> Piece:
        return self.quotient(*node.args)

    def print_Transpose(self, node: Node) -> Piece:
        return self.transposed(node.args[0])

    def print_Power(self, node: Node) -> Piece:
        return self.power(self.piece(node.args[0]), node.args[1], node.rank)

    def print_Abs(self, node: Node) -> Piece:
        return self.absolute(node.args[0])

    def print_AbsPower(self, node: Node) -> Piece:
        return self.power(self.absolute(node.args[0]), node.args[1], node.rank)

    def print_Norm(self, node: Node) -> Piece:
        operand, p = node.args
        if node.options["axis"]:
            return self.function(node, "norm")
        euclidean = isinstance(p, Number) and p.value == 2
        if operand.rank < 2:
            return self.norm(self.show(operand), "" if euclidean else p)
        return (
            self.norm(self.show(operand), "F")
            if euclidean
            else self.norm(self.call("vec", [self.show(operand)]).text, p)
        )

    def print_SpectralNorm(self, node: Node) -> Piece:
        return self.norm(self.show(node.args[0]), "2")

    def print_NuclearNorm(self, node: Node) -> Piece:
        return self.norm(self.show(node.args[0]), "*")

    def print_Maximum(self, node: Node) -> Piece:
        return self.function(node, "max")

    def print_Minimum(self, node: Node) -> Piece:
        return self.function(node, "min")

    print_Max, print_Min = print_Maximum, print_Minimum

    def print_Range(self, node: Node) -> Piece:
        return self.function(node, "range")

    def print_Stack(self, node: Node) -> Piece:
        return self.matrix([[self.show(part)] for part in node.args])

    def print_Block(self, node: Node) -> Piece:
        parts = iter(node.args)
        return self.matrix([[self.show(next(parts)) for _ in range(width)] for width in node.options["widths"]])

    def problem(self, problem: Problem) -> str:
        raise NotImplementedError

    def name(self, name: str) -> str:
        raise NotImplementedError

    def word(self, word: str) -> str:
        raise NotImplementedError

    def decimal(self, digits: str) -> Piece:
        raise NotImplementedError

    def call(self, name: str, arguments: list[str]) -> Piece:
        raise NotImplementedError

    def juxtaposed(self, left: str, right: str) -> str:
        raise NotImplementedError

    def quotient(self, top: Node, bottom: Node) -> Piece:
        raise NotImplementedError

    def inner_product(self, left: Node, right: Node) -> Piece:
        raise NotImplementedError

    def transposed(self, node: Node) -> Piece:
        raise NotImplementedError

    def power(self, base: Piece, exponent: Node, rank: int) -> Piece:
        raise NotImplementedError

    def absolute(self, node: Node) -> Piece:
        raise NotImplementedError

    def norm(self, inside: str, kind: Node | str) -> Piece:
        raise NotImplementedError

    def matrix(self, rows: list[list[str]]) -> Piece:
        raise NotImplementedError
