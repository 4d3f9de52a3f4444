"""`sum_i`, `max_j` and `min_j`, and how filters keep away from the entries that they exclude."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from karush.dsl import atoms
from karush.dsl.arrays import Cumsum
from karush.dsl.elaborate import calls, fields, matrices
from karush.dsl.elaborate.binders import Binder
from karush.dsl.elaborate.contraction import lower
from karush.dsl.elaborate.fields import Value
from karush.dsl.elaborate.sizes import Site
from karush.dsl.elaborate.tables import Axis, Table, collapse, length, span_of
from karush.dsl.nodes import Node, Number
from karush.dsl.syntax.tree import Term
from karush.errors import ParseError, ShapeError

if TYPE_CHECKING:
    from karush.dsl.elaborate.expressions import Reader

# Finite everywhere, so that a mask of 0 removes them.
_TOTAL_FUNCTIONS = {"abs", "pos", "max", "min", "sum", "mean", "dot", "norm", "huber", "softplus", "log_sum_exp"}


def reduce(reader: Reader, term: Term) -> Value:
    at, (body, *clauses) = reader.at(term), term.args
    if term.value == "prod":
        hint = "Maximise `geo_mean(x)` or `sum_i log(x_i)`, which has the same solution."
        raise ParseError("A product over an index is not convex as it stands.", term.span, hint)
    outer = reader.scope
    binder = Binder(reader, at, clauses, body)
    value = _running_sum(reader, at, binder, body) if term.value == "sum" else None
    if value is None:
        if term.value in ("sum", "mean"):
            guard(reader, at, binder, body)
            value = fields.total(at, masked(at, binder, reader.value(body)), binder.axes)
            if term.value == "mean":
                value = fields.divide(at, value, _count(at, binder))
        else:
            value = _extreme(reader, at, binder, term)
    reader.scope = outer
    return value


def _count(at: Site, binder: Binder) -> Value:
    """How many tuples of its indices pass the filters."""
    if binder.mask is None:
        return matrices.count(at, length(binder.axes))
    return fields.total(at, binder.mask, binder.axes)


def _extreme(reader: Reader, at: Site, binder: Binder, term: Term) -> Value:
    if binder.mask is not None:
        _redirect(reader, at, binder.mask, binder.axes, binder.names, None)
    value = reader.value(term.args[0])
    field = fields.as_field(value)
    if field.indices.isdisjoint(binder.axes):
        return value
    table = collapse(at, lower(at, field.formula), binder.axes, atoms.Max if term.value == "max" else atoms.Min)
    return fields.made(at, table, field.shape, field.is_row)


def _running_sum(reader: Reader, at: Site, binder: Binder, body: Term) -> Value | None:
    """`sum_{j=1}^i x_j` and `sum_{j <= i} x_j` are cumsum(x), which needs no triangular mask."""
    if len(binder.conditions) != 1 or binder.conditions[0].test != "<=":
        return None
    index, _, last = binder.conditions[0]
    if binder.names != [index.value] or last.kind != "bound" or last.value == index.value:
        return None
    scope = reader.scope
    own, outer = scope[index.value], scope[last.value]
    if (own.values, outer.values, own.first, own.last) != (None, None, outer.first, outer.last):
        return None
    if any(part.kind == "reduce" or part.kind == "bound" and part.value != index.value for part in body.walk()):
        return None
    reader.scope = scope | {index.value: outer}
    field = fields.as_field(reader.value(body))
    reader.scope = scope
    if field.formula.axes != {outer.axis}:
        return None
    table = lower(at, field.formula)
    return fields.made(at, Table(at(Cumsum, table.node), table.layout))


def masked(at: Site, binder: Binder, value: Value) -> Value:
    return value if binder.mask is None or value == Number(0) else fields.times(at, binder.mask, value)


def guard(reader: Reader, at: Site, binder: Binder, body: Term) -> None:
    """Where an excluded entry could be out of range or out of a domain, have it read as an included one."""
    if binder.mask is None:
        return
    if binder.mask.rank:
        raise ShapeError("A filter must compare scalars.", at.span, "Index its arrays, as in `if y_i > 0`.")
    axes = fields.as_field(binder.mask).indices
    # `if g_i > 0` may be there to keep g_i in range, but `if j != g_i` cannot be.
    tests_data = any(not {left.kind, right.kind} & {"bound", "new"} for left, _, right in binder.conditions)
    if axes and any(_can_trip(term, tests_data) for term in body.walk()):
        names = [name for name in reader.scope if fields.as_field(reader.index_value(at, name)).indices <= axes]
        _redirect(reader, at, binder.mask, sorted(axes), names, Number(1, at.span))


def _can_trip(term: Term, tests_data: bool) -> bool:
    def varies(part: Term) -> bool:
        return any(inner.kind == "bound" for inner in part.walk())

    if term.kind == "index":
        safe = ("bound",) if tests_data else ("bound", "index")
        return any(subscript.kind not in safe and varies(subscript) for subscript in term.args[1:])
    if term.kind == "call":
        return term.value not in _TOTAL_FUNCTIONS and varies(term)
    if term.kind == "power":
        return term.args[1].bare.value != 2 and varies(term)
    return term.kind == "divisor" and varies(term) or term.kind == "word" and term.value in calls.PREFIXES


def _redirect(
    reader: Reader, at: Site, mask: Value, axes: Sequence[Axis], names: Iterable[str], least: Node | None
) -> None:
    """Give each index, wherever the mask is 0, its value at the last tuple of `axes` where the mask is 1.

    If there is none, it takes the tuple numbered `least`, or without that the value 0, which is refused as an index.
    """
    numbers = fields.made(at, Table(span_of(at, 1, length(axes)), (tuple(axes),)))
    included = fields.as_field(fields.times(at, mask, numbers))
    last = fields.made(at, collapse(at, lower(at, included.formula), axes, atoms.Max))
    last = last if least is None else fields.entrywise(at, atoms.Maximum, [last, least])
    chosen = calls.compare(at, "==", numbers, last)
    excluded = fields.settled(at, fields.add(at, [Number(1, at.span), fields.negate(at, mask)]))
    for name in names:
        value = reader.index_value(at, name)
        instead = fields.settled(at, fields.total(at, fields.times(at, chosen, value), axes))
        moved = fields.add(at, [fields.times(at, mask, value), fields.times(at, excluded, instead)])
        reader.scope[name] = reader.scope[name]._replace(values=fields.settled(at, moved))
