"""Constraints: chains, labels, the semidefinite order, and families under `for`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import cast

from karush.dsl.elaborate import fields, matrices, reductions
from karush.dsl.elaborate.binders import Binder
from karush.dsl.elaborate.contraction import lower
from karush.dsl.elaborate.expressions import Reader
from karush.dsl.elaborate.fields import Value, quote
from karush.dsl.elaborate.refusals import ReadingError
from karush.dsl.elaborate.sizes import Site
from karush.dsl.elaborate.tables import Axis, fill, layout_of, place
from karush.dsl.nodes import Number, describe_shape
from karush.dsl.problem import Comparison, Constraint
from karush.dsl.syntax.tree import Relation, Term, cover
from karush.errors import ParseError, ShapeError

_SEMIDEFINITE = {">>": ">>", "<<": "<<", "⪰": ">>", "⪯": "<<"}


def constraints(reader: Reader, relations: Sequence[Relation]) -> tuple[Constraint, ...]:
    found: list[Constraint] = []
    labels: set[str] = set()
    for place_, relation in enumerate(relations):
        if relation.continues:
            _refuse_shared_bounds(reader, relations[place_ - 1].chain, relations[place_:])
        links = list(_links(reader, relation))
        if relation.labels and len(relation.labels) != len(links):
            hint = "A chain takes one label for each comparison, as in `lo, hi: 0 <= x <= 1`."
            message = f"There must be {len(links)} label{'s' * (len(links) > 1)} here, not {len(relation.labels)}."
            raise ParseError(message, cover(relation.labels[0].span, relation.chain.span), hint)
        for link, written in zip(links, relation.labels or [None] * len(links)):
            label = written.value if written else f"{'nu' if link.comparison == '=' else 'lambda'}_{len(found) + 1}"
            if label in labels:
                span = written.span if written else link.span
                raise ParseError(f"Two multipliers are called `{label}`.", span, "Give one of them another label.")
            labels.add(label)
            found.append(replace(link, label=label, labelled=bool(written)))
    return tuple(found)


def _links(reader: Reader, relation: Relation) -> Iterator[Constraint]:
    chain = _without_interval(relation.chain)
    at = reader.at(chain)
    binder = Binder(reader, at, relation.clauses, chain) if relation.clauses else None
    if binder:
        reductions.guard(reader, at, binder, chain)
    values = [reader.value(operand) for operand in chain.args]
    values = [reductions.masked(at, binder, value) for value in values] if binder else values
    reader.scope = {}
    for k, word in enumerate(chain.value):
        here = Site(reader.sizes, cover(chain.args[k].span, chain.args[k + 1].span) if len(values) > 2 else chain.span)
        yield _link(here, word, values[k : k + 2], binder.axes if binder else [])


def _without_interval(chain: Term) -> Term:
    """`x in [a, b]` is `a <= x <= b`."""
    if "in" not in chain.value:
        return chain
    member, interval = chain.args[0], chain.args[-1]
    if chain.value != ("in",) or interval.value != "[]" or len(interval.items) != 2:
        hint = "There are no integer variables, so relax a set to `in [0, 1]`. Declare spaces: `variable X in S^n_+`."
        raise ParseError("In a constraint, `in` takes a closed interval.", interval.span, hint)
    low, high = (Term("bracket", chain.span, "()", (Term("row", end.span, None, (end,)),)) for end in interval.items)
    return Term("chain", chain.span, ("<=", "<="), (low, member, high))


def _link(at: Site, word: str, sides: Sequence[Value], indices: list[Axis]) -> Constraint:
    if word in ("<", ">", "!="):
        hint = "A convex problem cannot exclude a point." if word == "!=" else f"Write `{word}=`."
        hint += f" For the semidefinite order write `{word * 2}`." if any(side.rank == 2 for side in sides) else ""
        raise ParseError(f"A constraint cannot use `{word}`.", at.span, hint)
    nodes = fields.nodes_of(sides)
    rank = max((matrices.upright(node) for node in nodes or ()), key=lambda node: node.rank, default=sides[0]).rank
    comparison = _comparison(at, word, sides, rank if nodes else max(side.rank for side in sides))
    if nodes and not indices:
        nodes = nodes if rank == 2 else [matrices.upright(node) for node in nodes]
        lhs, rhs = matrices.aligned(at, nodes)
        return Constraint(lhs, comparison, rhs, span=at.span)
    if comparison in ("<<", ">>"):
        raise ShapeError("A semidefinite constraint cannot stand under `for`.", at.span, "Write each one out.")
    formulas, shape, _ = fields.aligned(at, sides)
    axes = [*indices, *fields.own_axes(shape)]
    layout, tables = layout_of(axes), [lower(at, formula) for formula in formulas]
    lhs = (place if tables[1].layout else fill)(at, tables[0], layout)
    reported = tuple(axis.length for axis in axes) if len(axes) > 2 else None
    return Constraint(lhs, comparison, place(at, tables[1], layout), reported_shape=reported, span=at.span)


def _comparison(at: Site, word: str, sides: Sequence[Value], rank: int) -> Comparison:
    if word not in _SEMIDEFINITE:
        return cast(Comparison, word)
    order = _SEMIDEFINITE[word]
    if rank == 1 and word == order:
        raise ShapeError(f"`{word}` compares square matrices.", at.span, f"For vectors write `{word[0]}=`.")
    for side in sides if rank == 2 else ():
        if not side.rank and side != Number(0):
            name = quote(side).strip("`")
            hint = f"Write `{order} {name} eye(n)` for the eigenvalues, or `{order[0]}= {name}` for the entries."
            raise ReadingError(f"A matrix can be compared with the scalar `{name}` in two ways.", at.span, hint)
        if side.rank == 2 and not at.sizes.equate(*side.shape):
            raise ShapeError(
                f"`{word}` compares square matrices, but {quote(side)} is {describe_shape(side.shape)}.", at.span
            )
    return cast(Comparison, order if rank == 2 else f"{order[0]}=")


def _refuse_shared_bounds(reader: Reader, first: Term, later: Sequence[Relation]) -> None:
    """`0 <= x, y <= 1` is two boxes to some readers, and two one-sided bounds to others."""

    def variable(term: Term) -> str | None:
        name = term.args[0] if term.kind == "index" else term
        return term.text if name.kind == "name" and name.value in reader.variables else None

    second = later[0].chain
    if later[0].labels or len(first.args) != 2 or len(second.args) != 2 or first.value != second.value:
        return
    (low, x), (y, high), (word,) = first.args, second.args, first.value
    are_two_variables = word in ("<=", ">=") and variable(x) and variable(y) and x.text != y.text
    if are_two_variables and not any(map(variable, [*low.walk(), *high.walk()])):
        both = ", ".join(f"{low.text} {word} {name.text} {word} {high.text}" for name in (x, y))
        hint = f"Write `{both}` to bound both, or put the two constraints on separate lines."
        raise ParseError("These bounds can be read in two ways.", cover(first.span, second.span), hint)
