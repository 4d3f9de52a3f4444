"""Subscripts and slices, as picks from whole arrays."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from karush.dsl import atoms
from karush.dsl.algebra import Sum
from karush.dsl.arrays import Diag, Eye, Index, Range, Vec
from karush.dsl.constants import Compare
from karush.dsl.elaborate import fields, matrices
from karush.dsl.elaborate.contraction import lower
from karush.dsl.elaborate.fields import Field, Value, quote
from karush.dsl.elaborate.refusals import ReadingError
from karush.dsl.elaborate.sizes import Site, expanded
from karush.dsl.elaborate.tables import Axis, Group, Table, place, span_of
from karush.dsl.nodes import Dim, Node, describe_shape
from karush.dsl.syntax.tree import Term
from karush.errors import ParseError, ShapeError

if TYPE_CHECKING:
    from karush.dsl.elaborate.expressions import Reader


class Pick(NamedTuple):
    """What one subscript takes from an axis of length `dim`: all (None), one position, or one per tuple of `group`."""

    positions: Node | None
    group: Group
    dim: Dim

    def node(self, at: Site) -> Node:
        return span_of(at, 1, self.dim) if self.positions is None else self.positions


def index(reader: Reader, term: Term) -> Value:
    at, base, subscripts = reader.at(term), reader.value(term.args[0]), list(term.args[1:])
    if subscripts[0].kind == "mark":
        if subscripts[0].value != "+":
            raise ParseError("The only mark under a bracket is `_+`.", term.span, "The negative part is `pos(-x)`.")
        return fields.entrywise(at, atoms.Pos, [base])
    field = fields.as_field(base)
    _check_count(term, field)
    whole = Term("range", term.span, None, (Term("blank", term.span),) * 2)
    shape: list[Dim] = []
    picks = [
        _Subscript(reader, at, field, dim, shape).pick(subscript)
        for subscript, dim in zip([*subscripts, whole], field.shape)
    ]
    if isinstance(base, Field):
        indices = tuple(sorted(field.indices))
        source = place(at, lower(at, field.formula), (indices, field.own))
        picks.insert(0, Pick(None, indices, source.shape[0]))
    else:
        source = matrices.upright(base)
    return fields.made(at, _picked(at, source, picks), tuple(shape))


def _check_count(term: Term, field: Field) -> None:
    first, count = term.args[1], len(term.args) - 1
    name = field.text.partition("_")[0] if term.args[0].span == term.span else field.text
    if count > field.rank:
        wanted = ("no index", "one index", "two indices at most")[field.rank]
        hint = f"Declare its shape, as in `{name}[{'n' if count == 1 else 'm, n'}]`." if count <= 2 else None
        raise ShapeError(f"`{name}` is {describe_shape(field.shape)}, so it takes {wanted}.", term.span, hint)
    if field.rank == 2 and field.indices:
        raise ShapeError("A matrix that depends on an index cannot be indexed.", term.span, "Index its factors.")
    digits = str(first.value)
    if field.rank == 2 and count == 1 and first.kind == "number" and len(digits) > 1 and term.text[-1] != "]":
        hint = f"Write `{name}[{digits[0]}, {digits[1:]}]` for the entry, or `{name}[{digits}]` for the row."
        raise ReadingError(f"`{name}` is a matrix, so `{term.text}` has two readings.", term.span, hint)


class _Subscript(NamedTuple):
    """Reads the subscript on one axis. Each axis of the result's own is added to `shape`."""

    reader: Reader
    at: Site
    base: Field
    dim: Dim
    shape: list[Dim]

    def pick(self, term: Term) -> Pick:
        outer_end, self.reader.end = self.reader.end, self.dim
        found = self._slice(term.bare) if term.bare.kind == "range" else self._single(term)
        self.reader.end = outer_end
        return found

    def _own(self, length: Dim) -> Axis:
        self.shape.append(length)
        return fields.own_axes(tuple(self.shape))[-1]

    def _check(self, first: Dim, last: Dim) -> None:
        sizes, text = self.at.sizes, self.at.span.text
        if last != self.dim:
            sizes.reaches.append((self.dim, last))
        hint = "Shift the indices up so that the first is 1, or start the range later."
        sizes.require(1, first, f"`{text}` reaches index {first}, but indices start at 1.", self.at.span, hint)
        complaint = f"`{text}` reaches index {last}, but there are only {sizes.current(self.dim)} on that axis."
        sizes.require(last, self.dim, complaint, self.at.span, "End the range sooner, or declare a longer array.")

    def _run(self, first: Dim, last: Dim, axis: Axis) -> Pick:
        self._check(first, last)
        is_whole = first == 1 and self.at.sizes.current(last) == self.at.sizes.current(self.dim)
        return Pick(None if is_whole else self.reader.span_between(self.at, first, last), (axis,), self.dim)

    def _slice(self, term: Term) -> Pick:
        defaults = self.dim**0, self.dim
        first, last = (
            default if end.kind == "blank" else self.reader.dim(end, with_indices=True)
            for end, default in zip(term.args, defaults)
        )
        length = expanded(last - first + 1)
        if not self.reader.indices_in(first) and not self.reader.indices_in(last):
            return self._run(first, last, self._own(length))
        if self.reader.indices_in(length):
            hint = "Use a sum over a range instead, as in `sum_{j=1}^i x_j`."
            raise ShapeError("The length of a slice cannot depend on an index.", term.span, hint)
        steps = self.reader.span_between(self.at, 0 * length, length - 1)
        return self._computed(fields.add(self.at, [self.reader.value(term.args[0]), steps]))

    def _single(self, term: Term) -> Pick:
        if (shifted := self.reader.shifted_index(term)) is not None:
            binding, shift = self.reader.scope[shifted[0]], shifted[1]
            if binding.values is None:
                return self._run(binding.first + shift, binding.last + shift, binding.axis)
        has_data = any(part.kind in ("name", "bound") for part in term.walk())
        if not has_data and (position := self.reader.maybe_dim(term)) is not None:
            self._check(position, position)
            return Pick(self.at.size(position), (), self.dim)
        return self._computed(self.reader.value(term))

    def _computed(self, value: Value) -> Pick:
        field = fields.as_field(value)
        if not fields.is_constant(value):
            raise ShapeError(f"The index {quote(value)} depends on a variable.", self.at.span, "An index is data.")
        if isinstance(value, Compare):
            hint = "Filter an index instead, as in `for i = 1..n if y_i > 0` or `sum_{i: y_i > 0}`."
            raise ShapeError("An index lists positions, and cannot be a condition.", self.at.span, hint)
        if field.rank > 1:
            raise ShapeError(f"The index {quote(value)} is a matrix.", self.at.span, "Index by a scalar or a vector.")
        indices = tuple(sorted(field.indices))
        node = place(self.at, lower(self.at, field.formula), (indices + field.own,))
        return Pick(node, indices + tuple(map(self._own, field.shape)), self.dim)


def _picked(at: Site, source: Node, picks: list[Pick]) -> Table:
    if len(picks) == 2 and not set(picks[0].group).isdisjoint(picks[1].group):
        return _paired(at, source, *picks)
    if any(pick.positions is not None for pick in picks):
        source = at(Index, source, *(pick.node(at) for pick in picks))
    return Table(source, tuple(pick.group for pick in picks if pick.group))


def _paired(at: Site, source: Node, row: Pick, column: Pick) -> Table:
    """Entries whose row and column depend on the same index: `X_ii`, `Z[i, y_i]` and `X[r_k, c_k]`."""
    runs = [pick.positions is None or isinstance(pick.positions, Range) for pick in (row, column)]
    if row.group == column.group and all(runs):
        apart = _picked(at, source, [row, column._replace(group=())])
        return Table(at(Diag, apart.node), (row.group,))
    if row.group == column.group and runs[0]:
        rows = _picked(at, source, [row, Pick(None, (), column.dim)]).node
        identity = at(Eye, at.size(column.dim))
        chosen = at(Index, identity, column.node(at), span_of(at, 1, column.dim))
        return Table(at(Sum, matrices.times(at, rows, chosen), axis="rows"), (row.group,))
    group = tuple(sorted({*row.group, *column.group}))

    def counted(pick: Pick, start: int) -> Node:
        """Looking a position up in a range checks that it lies within its own axis."""
        looked_up = _picked(at, span_of(at, start, pick.dim + start - 1), [pick])
        return place(at, looked_up, (group,))

    down, across = counted(row, 1), counted(column, 0)
    flat = matrices.add(at, [down, matrices.times(at, matrices.count(at, row.dim), across)])
    return Table(at(Index, at(Vec, source), flat), (group,))
