"""Symbolic sizes: inferring those that are not declared, and noting what only the data can settle."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import sympy

from karush.dsl import limits
from karush.dsl.nodes import Dim, Node, Number, Size, Symbol, size_symbol, transform
from karush.dsl.problem import SizeCheck
from karush.errors import ShapeError, Span


def is_inferred(symbol: Dim) -> bool:
    """Sizes that nobody has named are called `rows(X)` and the like, which no name in a model can be."""
    return symbol.name.endswith(")")


def expanded(dim: Dim) -> Dim:
    return dim if dim.is_Atom else sympy.expand(dim)


class Sizes:
    """One pass over a model. It is a draft if it learns something of a size, and must then be made again."""

    def __init__(self, solved: Mapping[Dim, Dim] | None = None) -> None:
        self.solved = dict(solved or {})
        self.is_draft = False
        self.inferred: dict[Dim, None] = {}
        self.reaches: list[tuple[Dim, Dim]] = []  # (an inferred size, an index into it)
        self.checks: dict[tuple[Dim, Dim, bool], SizeCheck] = {}
        self.progress = 0  # nodes built, which tells how far a failed pass got

    def unknown(self, description: str) -> Dim:
        symbol = size_symbol(description)
        self.inferred[symbol] = None
        return self.current(symbol)

    def current(self, dim: Dim) -> Dim:
        if not self.solved:
            return dim
        return self.solved.get(dim, dim) if dim.is_Atom else expanded(dim.xreplace(self.solved))

    def equate(self, one: Dim, other: Dim) -> bool:
        """Make two sizes the same if one is still open. Two declared names never are."""
        if one == other:
            return True
        one, other = self.current(one), self.current(other)
        if one.is_Symbol and other.is_Symbol:  # the usual cases, which need no algebra
            first, second = sorted((one, other), key=lambda symbol: (not is_inferred(symbol), symbol.name))
            if first != second and is_inferred(first):
                self.solve(first, second)
            return first == second or is_inferred(first)
        for symbol, number in ((one, other), (other, one)):
            if symbol.is_Symbol and number.is_Integer and int(number) >= 1:
                self.solve(symbol, number)
                return True
        gap = expanded(one - other)
        if gap.is_Integer:
            return gap == 0
        symbols = sorted(gap.free_symbols, key=str)
        for symbol in filter(is_inferred, symbols) if len(symbols) > 1 else symbols:
            slope = gap.coeff(symbol)
            value = expanded(symbol - gap / slope) if slope.is_Integer and slope != 0 else symbol
            whole = all(factor.is_Integer for factor in value.as_coefficients_dict().values())
            if whole and not value.has(symbol) and not (value.is_Integer and value < 1):
                self.solve(symbol, value)
                return True
        return False

    def solve(self, symbol: Dim, value: Dim) -> None:
        change = {symbol: value}
        self.solved = {known: expanded(dim.xreplace(change)) for known, dim in self.solved.items()} | change
        self.is_draft = True

    def require(self, low: Dim | int, high: Dim | int, complaint: str, span: Span, hint: str | None = None) -> None:
        """`low <= high`: settled now if it can be, and otherwise when the data arrives."""
        first, second = (self.current(sympy.sympify(dim, strict=True)) for dim in (low, high))
        if first == second:
            return
        gap = expanded(second - first)
        if gap.is_Integer and gap < 0:
            raise ShapeError(complaint, span, hint)
        if not gap.is_Integer and not (first == 1 and second.is_Symbol):
            self.checks.setdefault((first, second, False), SizeCheck(first, second, False, complaint, span))

    def require_equal(self, one: Dim, other: Dim, complaint: str, span: Span) -> None:
        if not self.equate(one, other):
            if expanded(one - other).is_Integer:
                raise ShapeError(complaint, span)
            self.checks.setdefault((one, other, True), SizeCheck(one, other, True, complaint, span))

    def refreshed(self, node: Node) -> Node:
        """The node with what has been learnt of its sizes since it was built."""
        if all(self.current(dim) == dim for dim in node.shape):
            return node
        return transform(node, self._refreshed_leaf)

    def _refreshed_leaf(self, node: Node) -> Node:
        if isinstance(node, Size):
            return Size(self.current(node.dim), node.span)
        if isinstance(node, Symbol):
            return Symbol(node.label, tuple(map(self.current, node.shape)), not node.is_constant, node.span)
        return node


class Site(NamedTuple):
    """Builds nodes for one place in the text."""

    sizes: Sizes
    span: Span

    def __call__(self, operation: Callable[..., Node], *args: Node, **options: Any) -> Node:
        self.sizes.progress += 1
        if self.sizes.is_draft:
            args = tuple(map(self.sizes.refreshed, args))
        return operation(*args, span=self.span, **options)

    def size(self, dim: Dim | int) -> Node:
        dim = self.sizes.current(sympy.sympify(dim, strict=True))
        if not dim.is_Integer:
            return Size(dim, self.span)
        if abs(dim) > limits.SIZE:
            raise ShapeError(f"A size or an index may be {limits.SIZE:,} at most.", self.span)
        return Number(int(dim), self.span)
