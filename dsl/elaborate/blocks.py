"""Brackets with several things in them: stacks and block matrices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import sympy

from karush.dsl.arrays import Block, Stack, Zeros
from karush.dsl.elaborate import fields, matrices
from karush.dsl.elaborate.contraction import lower
from karush.dsl.elaborate.fields import Value
from karush.dsl.elaborate.sizes import Site
from karush.dsl.elaborate.tables import Table, fill
from karush.dsl.nodes import Dim, Node, Number
from karush.dsl.syntax.tree import Term
from karush.errors import ParseError, ShapeError

if TYPE_CHECKING:
    from karush.dsl.elaborate.expressions import Reader


def is_list(term: Term) -> bool:
    """Whether it is like `[1, 2, 3]`. Of scalars that is a vector, which serves as a row where one is wanted."""
    return term.kind == "bracket" and term.value == "[]" and len(term.args) == 1 and len(term.items) > 1


def bracket(reader: Reader, term: Term) -> Value:
    at, items = reader.at(term), term.items
    if len(items) == 1:
        return reader.value(items[0])
    if term.value not in ("[]", "()"):
        raise ParseError("A set or an interval can only follow `in`.", term.span, "A vector is written `[1; 2; 3]`.")
    written = [row.args for row in term.args]
    if len(written) == 1 and (term.value == "()" or all(map(is_list, items))):
        written = [(item,) for item in items]  # (x, y) is a stack, and [[1, 2], [3, 4]] a list of rows
    rows = [[_block(reader, at, item) for item in row] for row in written]
    values = [value for row in rows for value in row]
    is_column = len(rows) == len(values) and all(value.rank < 2 for value in values)
    is_vector = is_column or (len(rows) == 1 and not any(value.rank for value in values))
    if (nodes := fields.nodes_of(values)) is None:
        if not is_vector or any(fields.as_field(value).is_row for value in values):
            hint = "Write it in matrix notation, or once for each value of the index."
            raise ShapeError("A block matrix cannot depend on an index.", term.span, hint)
        return _stack_for_each_index(at, values)
    if is_vector:
        return at(Stack, *nodes)
    remaining = iter(nodes)
    grid = _fitted(at, [[next(remaining) for _ in row] for row in rows])
    return at(Block, *(node for row in grid for node in row), widths=tuple(map(len, grid)))


def _block(reader: Reader, at: Site, item: Term) -> Value:
    value = reader.value(item)
    return fields.transpose(at, value) if is_list(item) and value.rank == 1 else value


def _extent(node: Node) -> tuple[Dim, ...]:
    return (*node.shape, sympy.S.One, sympy.S.One)[:2]


def _fitted(at: Site, grid: list[list[Node]]) -> list[list[Node]]:
    """Infer sizes along rows and columns. In a regular grid a bare 0 is a block of zeros."""
    zero = Number(0)

    def agreed(line: Sequence[Node], side: int) -> Dim:
        dims = [_extent(node)[side] for node in line if node != zero] or [sympy.S.One]
        for dim in dims[1:]:
            at.sizes.equate(dims[0], dim)
        return at.sizes.current(dims[0])

    heights = [agreed(row, 0) for row in grid]
    if len(set(map(len, grid))) == 1 and any(node == zero for row in grid for node in row):
        widths = [agreed(column, 1) for column in zip(*grid)]
        grid = [
            [
                at(Zeros, at.size(height), at.size(width)) if node == zero and (height, width) != (1, 1) else node
                for node, width in zip(row, widths)
            ]
            for row, height in zip(grid, heights)
        ]

    def totals() -> list[Dim]:
        return [at.sizes.current(sympy.Add(*(_extent(node)[1] for node in row))) for row in grid]

    if len(set(totals())) > 1:
        for column in zip(*grid) if len(set(map(len, grid))) == 1 else ():
            agreed(column, 1)
        for total in totals():
            at.sizes.equate(totals()[0], total)
    return grid


def _stack_for_each_index(at: Site, values: Sequence[Value]) -> Value:
    """One row for each value of the indices."""
    parts = list(map(fields.as_field, values))
    indices = tuple(sorted(frozenset().union(*(part.indices for part in parts))))
    columns = [fill(at, lower(at, part.formula), (indices, part.own)[: 1 + part.rank]) for part in parts]
    node = at(Block, *columns, widths=(len(columns),))
    shape = node.shape[1:]
    return fields.made(at, Table(node, (indices, fields.own_axes(shape))), shape)


def as_factor(at: Site, term: Term, value: Value, following: Value) -> Value:
    """In `[1, 2] x` and `[1, 2]' x` the list is a row."""
    listed = is_list(term.args[0] if term.kind == "transpose" else term)
    if listed and isinstance(value, Stack) and following.rank and not fields.as_field(following).is_row:
        return matrices.transpose(at, value)
    return value
