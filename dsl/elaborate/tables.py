"""Arrays whose axes are indices, and how to lay them out alike.

Nodes have two axes at most, so an axis of a node may stand for a group of indices, flattened with the last fastest.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple, TypeAlias

import sympy

from karush.dsl.arrays import Index, Kron, Ones, Range, Reshape, Vec
from karush.dsl.elaborate import matrices
from karush.dsl.elaborate.sizes import Site, expanded
from karush.dsl.nodes import Dim, Node


@dataclass(frozen=True, order=True)
class Axis:
    """Axes are numbered as they are met, so an inner index comes after an outer one."""

    number: float
    length: Dim = field(compare=False)


Group: TypeAlias = tuple[Axis, ...]
Layout: TypeAlias = tuple[Group, ...]


class Table(NamedTuple):
    node: Node
    layout: Layout = ()

    @property
    def axes(self) -> frozenset[Axis]:
        return frozenset(axis for group in self.layout for axis in group)


def length(group: Iterable[Axis]) -> Dim:
    return expanded(prod((axis.length for axis in group), start=sympy.S.One))


def layout_of(axes: Sequence[Axis]) -> Layout:
    return tuple(group for group in (tuple(axes[:-1]), tuple(axes[-1:])) if group)


def common_layout(tables: Sequence[Table]) -> Layout:
    """That of a table which has all the axes, so that it need not move."""
    axes = frozenset().union(*(table.axes for table in tables))
    return next((table.layout for table in tables if table.axes == axes), None) or layout_of(sorted(axes))


def span_of(at: Site, first: Dim | int, last: Dim | int) -> Node:
    return at(Range, at.size(first), at.size(last))


def ones(at: Site, *groups: Group) -> Node:
    return at(Ones, *(at.size(length(group)) for group in groups))


def place(at: Site, table: Table, layout: Layout) -> Node:
    """The table's entries in another layout, repeated along the axes that it lacks. A scalar stays a scalar."""
    if table.layout in (layout, ()):
        return table.node
    if len(layout) == 1:
        return _place_flat(at, table, layout[0])
    rows, columns = layout
    if table.layout == (columns, rows):
        return matrices.transpose(at, table.node)
    if table.axes <= set(rows):
        return matrices.outer(at, _place_flat(at, table, rows), ones(at, columns))
    if table.axes <= set(columns):
        return matrices.outer(at, ones(at, rows), _place_flat(at, table, columns))
    for first, second in (table.layout, table.layout[::-1]) if len(table.layout) == 2 else ():
        if set(first) <= set(rows) and set(second) <= set(columns):
            node = place(at, table, (first, second))
            return at(Index, node, positions(at, first, rows), positions(at, second, columns))
    by_rows = _place_flat(at, table, rows + columns)
    return matrices.transpose(at, at(Reshape, by_rows, at.size(length(columns)), at.size(length(rows))))


def fill(at: Site, table: Table, layout: Layout) -> Node:
    """As `place`, with a scalar repeated too."""
    if table.layout or not layout:
        return place(at, table, layout)
    return matrices.times(at, table.node, ones(at, *layout))


def _place_flat(at: Site, table: Table, group: Group) -> Node:
    if len(table.layout) == 2:
        first, second = table.layout[::-1] if table.layout[0] + table.layout[1] == group else table.layout
        table = Table(at(Vec, place(at, table, (first, second))), (second + first,))
    return table.node if table.layout == (group,) else at(Index, table.node, positions(at, table.layout[0], group))


def positions(at: Site, source: Group, target: Group) -> Node:
    """For each tuple of the `target` indices, where the `source` indices among them stand when flattened."""
    if source == target:
        return span_of(at, 1, length(source))
    terms = []
    for place_, axis in enumerate(source):
        faster = source[place_ + 1 :]
        counted = span_of(at, 0, axis.length - 1) if faster else span_of(at, 1, axis.length)
        before, after = target[: target.index(axis)], target[target.index(axis) + 1 :]
        counted = at(Kron, counted, ones(at, after)) if after else counted
        counted = at(Kron, ones(at, before), counted) if before else counted
        terms.append(matrices.times(at, matrices.count(at, length(faster)), counted) if faster else counted)
    return matrices.add(at, terms) if len(terms) > 1 else terms[0]


def combine(at: Site, tables: Sequence[Table], build: Callable[..., Node]) -> Table:
    """Apply an entrywise operation."""
    layout = common_layout(tables)
    return Table(build(*(place(at, table, layout) for table in tables)), layout)


def collapse(at: Site, table: Table, axes: Iterable[Axis], build: Callable[..., Node], *settings: Any) -> Table:
    """Reduce over some of the table's axes, with an operation that takes the option `axis`."""
    gone = table.axes.intersection(axes)
    kept = tuple(sorted(table.axes - gone))
    if not kept:
        return Table(at(build, table.node, *settings))
    for side, word in enumerate(("rows", "cols")):
        if len(table.layout) == 2 and set(table.layout[1 - side]) == gone:
            return Table(at(build, table.node, *settings, axis=word), (table.layout[side],))
    return Table(at(build, place(at, table, (kept, tuple(sorted(gone)))), *settings, axis="rows"), (kept,))
