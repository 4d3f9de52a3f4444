"""The .cvx spelling of a model: text that compiles back to the same tree."""

import re
from collections.abc import Iterator, Sequence
from typing import ClassVar

from karush.dsl.arrays import Index
from karush.dsl.nodes import Node
from karush.dsl.printing.layout import Level, Piece, Printer, chains
from karush.dsl.problem import Declaration, Problem

_PLAIN = re.compile(r"\d+|[A-Za-z][A-Za-z0-9]*")
_TESTS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}


class TextPrinter(Printer):
    brackets = "({})"
    entrywise_times = ".*"
    infinity = "inf"
    comparisons: ClassVar[dict[str, str]] = {sign: sign for sign in ("<=", ">=", "=", "<<", ">>", "in")}

    def problem(self, problem: Problem) -> str:
        lines = list(self.declarations(problem))
        lines.append(f"{problem.sense} {self.show(problem.objective)}")
        rows = [
            (", ".join(labels) + ": " if labels else "") + self.chain(links)
            for labels, links in chains(problem.constraints)
        ]
        return "\n".join(lines + (["subject to", *(f"  {row}" for row in rows)] if rows else []))

    def declarations(self, problem: Problem) -> Iterator[str]:
        if problem.parameters:
            yield "parameter " + ", ".join(map(self.declaration, problem.parameters))
        for group in _unambiguous(problem.variables):
            yield "variable " + ", ".join(map(self.declaration, group))
        for definition in self.definitions(problem):
            yield f"let {definition}"

    def declaration(self, declared: Declaration) -> str:
        symbol = declared.symbol
        sizes = ", ".join(self.size(dim).text for dim in symbol.shape)
        parts = [f"{symbol.label}[{sizes}]" if sizes else symbol.label]
        parts += [declared.structure] if declared.structure else []
        parts += self.bounds(declared)
        parts += [f"in {{{self.choices(declared)}}}"] if declared.choices else []
        parts += [f"default {self.at(Level.NEGATED, declared.default)}"] if declared.default is not None else []
        return " ".join(parts)

    def name(self, name: str) -> str:
        return name

    def word(self, word: str) -> str:
        return word

    def decimal(self, digits: str) -> Piece:
        return Piece(re.sub(r"e\+?(-?)0*", r"e\1", digits))

    def call(self, name: str, arguments: list[str]) -> Piece:
        return Piece(f"{name}({', '.join(arguments)})")

    def juxtaposed(self, left: str, right: str) -> str:
        # A number may not follow a space, a square bracket would read as an index, and 1' is a row of ones.
        return f"{left} * {right}" if right[0].isdigit() or right[0] == "[" else f"{left} {right}"

    def quotient(self, top: Node, bottom: Node) -> Piece:
        if bottom.rank:
            return Piece(f"{self.leading_entries(top)} ./ {self.at(Level.POWER, bottom)}", Level.ENTRYWISE)
        above, below = self.at(Level.QUOTIENT, top), self.at(Level.POWER, bottom)
        tight = above.isdigit() or (_PLAIN.fullmatch(above) and below.isdigit())
        return Piece(f"{above}/{below}" if tight else f"{above} / {below}", Level.QUOTIENT)

    def inner_product(self, left: Node, right: Node) -> Piece:
        sides = [self.piece(side) for side in (left, right)]
        if all(side.level >= Level.POWER for side in sides):
            return Piece(f"{sides[0].text} . {sides[1].text}", Level.DOT)
        return self.call("dot", [side.text for side in sides])

    def transposed(self, node: Node) -> Piece:
        text = self.at(Level.ATOM, node)
        return Piece(f"({text})'" if text[0].isdigit() else f"{text}'", Level.SUFFIXED)

    def power(self, base: Piece, exponent: Node, rank: int) -> Piece:
        raised = self.at(Level.ATOM, exponent)
        raised = f"({raised})" if raised == "T" or raised.startswith("|") else raised
        return Piece(f"{self.at(Level.SUFFIXED, base)}{' .^ ' if rank == 2 else '^'}{raised}", Level.POWER)

    def absolute(self, node: Node) -> Piece:
        inside = self.show(node)
        return self.call("abs", [inside]) if "|" in inside else Piece(f"|{inside}|", Level.SUFFIXED)

    def norm(self, inside: str, kind: Node | str) -> Piece:
        order = kind if isinstance(kind, str) else self.show(kind)
        if not isinstance(kind, str) and order == "F":
            order = "(F)"
        if "|" in inside:
            if kind == "" or not isinstance(kind, str):
                return self.call("norm", [inside, order or "2"])
            inside = f"({inside})"
        suffix = order and (f"_{order}" if order == "*" or _PLAIN.fullmatch(order) else f"_{{{order}}}")
        return Piece(f"||{inside}||{suffix}", Level.SUFFIXED)

    def matrix(self, rows: list[list[str]]) -> Piece:
        return Piece(f"[{'; '.join(', '.join(row) for row in rows)}]")

    def print_Index(self, node: Index) -> Piece:
        return Piece(f"{self.at(Level.ATOM, node.args[0])}[{self.indices(node)}]")

    def print_Compare(self, node: Node) -> Piece:
        return self.function(node, f"compare_{_TESTS[node.options['test']]}")


def _unambiguous(variables: Sequence[Declaration]) -> Iterator[list[Declaration]]:
    """Lines of declarations. In `x, y >= 0` the attribute could be meant for both, so y starts a new line."""
    line: list[Declaration] = []
    for declared in variables:
        bare = line and line[-1] == Declaration(line[-1].symbol)
        if bare and declared != Declaration(declared.symbol) and line[-1].symbol.shape == declared.symbol.shape:
            yield line
            line = []
        line.append(declared)
    if line:
        yield line
