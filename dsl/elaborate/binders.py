"""What `sum_i`, `max_j` and `for` run over: ranges, written or inferred, lists of indices, and filters."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import sympy

from karush.dsl import limits
from karush.dsl.arrays import Index, Stack
from karush.dsl.atoms import Maximum
from karush.dsl.elaborate import calls, fields, matrices
from karush.dsl.elaborate.fields import Value
from karush.dsl.elaborate.names import clause_indices
from karush.dsl.elaborate.refusals import ReadingError
from karush.dsl.elaborate.sizes import Site, expanded
from karush.dsl.elaborate.tables import Axis, Table, span_of
from karush.dsl.nodes import Dim, describe_shape
from karush.dsl.syntax.tree import Term
from karush.errors import ParseError, ShapeError

if TYPE_CHECKING:
    from karush.dsl.elaborate.expressions import Reader

_TESTS = {"=": "==", "!=": "!=", "<": "<", "<=": "<=", ">": ">", ">=": ">="}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


class Binding(NamedTuple):
    """An index runs from `first` to `last` along an axis, or takes the `values` that are listed along it."""

    axis: Axis
    first: Dim
    last: Dim
    values: Value | None = None


class Condition(NamedTuple):
    left: Term
    test: str
    right: Term


class Binder:
    """Brings the indices of some clauses into the reader's scope. `mask` is 1 where their filters hold."""

    def __init__(self, reader: Reader, at: Site, clauses: Sequence[Term], body: Term) -> None:
        self.reader, self.at, self.clauses, self.body = reader, at, clauses, body
        self.names: list[str] = []
        self.axes: list[Axis] = []
        self.conditions = [
            condition for clause in clauses if not clause_indices(clause) for condition in conditions_of(clause)
        ]
        reader.scope = dict(reader.scope)
        for clause in clauses:
            self._bind(clause)
        if not self.axes or len(reader.scope) > limits.INDICES:
            message = f"There must be between 1 and {limits.INDICES} indices here."
            raise ParseError(message, at.span, "Bind an index as in `i = 1..n`; its name must not be that of data.")
        self.mask = mask_of(reader, at, self.conditions)

    def _bind(self, clause: Term) -> None:
        new = [term for term in clause.walk() if term.kind == "new"]
        if clause.kind != "chain" or not clause_indices(clause):
            if new and clause.value == ("=",):
                hint = f"Write `{new[0].value} = 1..n`, or under a sum `sum_{{{new[0].value}=1}}^n`."
                raise ParseError("This range has no last value.", clause.span, hint)
            for index in {term.value: term for term in new}.values():
                self._bind_range(index, None, None)
            return
        source = clause.args[1]
        if source.bare.kind == "range" and len(new) == 1:
            self._bind_range(new[0], *(None if end.kind == "blank" else end for end in source.bare.args))
        elif source.value == "[]" and len(source.items) == 1 and len(new) == 1:
            self._bind_range(new[0], Term("number", source.span, 1), source.items[0])
        else:
            self._bind_list(new, source)

    def _add(self, name: Term, binding: Binding) -> None:
        if name.value in self.names:
            raise ParseError(f"The index `{name.value}` is bound twice.", name.span, "Give one another name.")
        self.names.append(name.value)
        self.reader.scope[name.value] = binding
        self.axes += [binding.axis] * (binding.axis not in self.axes)

    def _bind_list(self, names: list[Term], source: Term) -> None:
        """`i in S` with a vector of indices, or `(i, j) in E` with one tuple in each row."""
        at = self.at
        read = self.reader.node
        array = matrices.upright(at(Stack, *map(read, source.items)) if source.value == "{}" else read(source))
        fits = array.rank == min(len(names), 2) and (
            array.rank == 1 or at.sizes.equate(array.shape[1], sympy.S(len(names)))
        )
        if not fits or not array.is_constant:
            wanted = "a vector of indices" if len(names) == 1 else f"a matrix of indices with {len(names)} columns"
            raise ShapeError(
                f"`{source.text}` is {describe_shape(array.shape)}, but must be data: {wanted}.", source.span
            )
        count = array.shape[0]
        axis = fields.new_axis(at, count)
        for place, name in enumerate(names, 1):
            column = array if array.rank == 1 else at(Index, array, span_of(at, 1, count), at.size(place))
            self._add(name, Binding(axis, sympy.S.One, count, fields.made(at, Table(column, ((axis,),)))))

    def _bind_range(self, index: Term, *ends: Term | None) -> None:
        written = [end and self._end(index, end, side) for side, end in enumerate(ends)]
        first, last = (self._narrowed(index, side, end) for side, end in enumerate(written))
        length = expanded(last - first + 1)
        self.reader.require_size(length, index.span)
        self._add(index, Binding(fields.new_axis(self.at, length), first, last))

    def _end(self, index: Term, end: Term, side: int) -> Dim | None:
        """An end that depends on another index becomes a filter, within the farthest that it goes."""
        if not any(term.kind == "bound" for term in end.walk()):
            return self.reader.dim(end)
        self.conditions.append(Condition(index, "<=" if side else ">=", end))
        dim = self.reader.maybe_dim(end)
        if dim is None:
            return None
        for name, symbol in self.reader.indices_in(dim).items():
            outer, slope = self.reader.scope[name], dim.coeff(symbol)
            if outer.values is not None or not slope.is_Integer or (dim - slope * symbol).has(symbol):
                return None
            dim = expanded(dim.xreplace({symbol: outer.last if bool(slope > 0) == bool(side) else outer.first}))
        return dim

    def _narrowed(self, index: Term, side: int, end: Dim | None) -> Dim:
        """One end of a range, moved in by any filter such as `i > 1` that can be compared with it."""
        for condition in list(self.conditions):
            limit = self._limit(index.value, condition, side)
            if limit is None:
                continue
            if end is None:
                end = limit if len(self._conditions_on(index.value)) == 2 else self._inferred(index)[side]
            if (gap := expanded(limit - end)).is_Integer:
                end = limit if bool(gap < 0) == bool(side) else end
                self.conditions.remove(condition)
        return self._inferred(index)[side] if end is None else end

    def _conditions_on(self, name: str) -> set[int]:
        """The sides on which the clauses limit an index."""
        conditions = [each for clause in self.clauses if not clause_indices(clause) for each in conditions_of(clause)]
        return {side for side in (0, 1) for each in conditions if self._limit(name, each, side) is not None}

    def _limit(self, name: str, condition: Condition, side: int) -> Dim | None:
        left, test, right = condition
        if right.value == name and test in _MIRRORED:
            left, test, right = right, _MIRRORED[test], left
        if left.value != name or left.kind not in ("new", "bound") or test[0] != "><"[side]:
            return None
        if any(term.kind in ("name", "bound", "new") for term in right.walk()):
            return None
        dim = self.reader.maybe_dim(right)
        return dim if dim is None or len(test) == 2 else dim + (-1 if side else 1)

    def _inferred(self, index: Term) -> tuple[Dim, Dim]:
        """The longest range that keeps every subscript by the index within its array."""
        uses = [use for root in (self.body, *self.clauses) for use in self._uses(root, index.value)]
        sizes, name = self.at.sizes, index.value
        if not uses:
            hint = f"Write its range, as in `sum_{{{name}=1}}^n` or `for {name} = 1..n`."
            raise ReadingError(f"Nothing is indexed by `{name}`, so its range is not known.", index.span, hint)
        shifted = any(shift != 0 for _, shift, _ in uses)
        last = uses[0][0] - uses[0][1]
        for dim, shift, term in uses[1:]:
            if not sizes.equate(uses[0][0], dim) and not (shifted and expanded(dim - uses[0][0]).is_Integer):
                message = (
                    f"`{name}` runs to {sizes.current(last)} in `{uses[0][2].text}` but to {dim} in `{term.text}`."
                )
                raise ShapeError(message, term.span, f"Write its range, as in `{name} = 1..n`, or check the sizes.")
            last = dim - shift if sizes.current(expanded(dim - shift - last)) < 0 else last
        return 1 - min(shift for _, shift, _ in uses), sizes.current(last)

    def _can_read(self, term: Term, unbound: str) -> bool:
        """Whether the indices that it takes from outside are in scope."""
        used, own = ({part.value for part in term.walk() if part.kind == kind} for kind in ("bound", "new"))
        return used - own <= self.reader.scope.keys() - {unbound}

    def _uses(self, term: Term, name: str) -> Iterator[tuple[Dim, Dim, Term]]:
        """For each subscript `i + shift`: the length of the axis, the shift, and the place."""
        if term.kind == "reduce" and any(t.kind == "new" and t.value == name for c in term.args[1:] for t in c.walk()):
            return
        for place, subscript in enumerate(term.args[1:] if term.kind == "index" else ()):
            shifted, base = self.reader.shifted_index(subscript), term.args[0]
            if shifted and shifted[0] == name and shifted[1].is_Integer and self._can_read(base, name):
                shape = self.reader.shape(base)
                if place >= len(shape):
                    raise ShapeError(f"`{term.text}` has too many indices for {describe_shape(shape)}.", term.span)
                yield shape[place], shifted[1], term
        for arg in term.args:
            yield from self._uses(arg, name)


def conditions_of(clause: Term) -> list[Condition]:
    clause = clause.bare
    if clause.kind == "chain" and "or" in clause.value:
        cut = clause.value.index("or")
        sides = (clause.value[:cut], clause.args[: cut + 1]), (clause.value[cut + 1 :], clause.args[cut + 1 :])
        left, right = (Term("chain", clause.span, tests, args) if tests else args[0] for tests, args in sides)
        return [Condition(left, "or", right)]
    if clause.kind == "bracket":
        return [condition for item in clause.items for condition in conditions_of(item)]
    if clause.kind != "chain" or not set(clause.value) <= _TESTS.keys():
        hint = "Write a range such as `i = 1..n`, or a comparison such as `i != j`. Put `for` last on its line."
        raise ParseError(f"`{clause.text}` is neither a range nor a condition.", clause.span, hint)
    return [
        Condition(left, _TESTS[test], right) for left, test, right in zip(clause.args, clause.value, clause.args[1:])
    ]


def mask_of(reader: Reader, at: Site, conditions: Sequence[Condition]) -> Value | None:
    mask = None
    for left, test, right in conditions:
        if test == "or":
            sides = (mask_of(reader, at, conditions_of(side)) for side in (left, right))
            holds = fields.entrywise(at, Maximum, [side for side in sides if side is not None])
        else:
            holds = calls.compare(at, test, reader.value(left), reader.value(right))
        mask = holds if mask is None else fields.times(at, mask, holds)
    return mask if mask is None else fields.settled(at, mask)
