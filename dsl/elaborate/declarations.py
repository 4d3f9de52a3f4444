"""The attributes of parameters and variables."""

import math
from dataclasses import replace
from typing import Any

from karush.dsl import atoms
from karush.dsl.constants import Inv
from karush.dsl.elaborate.expressions import Reader
from karush.dsl.nodes import Node, Number, Symbol, describe_shape, walk
from karush.dsl.problem import Bound, Declaration, Problem
from karush.dsl.syntax.tree import Attribute, Declared, Term
from karush.errors import ParseError, ShapeError

_SIGNS = {"nonneg": False, "nonnegative": False, "positive": True}  # and whether they are strict
_NO_INTEGERS = "There are no integer variables. Relax it to an interval, as in `in [0, 1]`."


def declaration(reader: Reader, declared: Declared) -> Declaration:
    symbol = reader.symbol(declared.name, declared.span)
    settings: dict[str, Any] = {}
    for attribute in declared.attributes:
        for key, value in _settings(reader, symbol, attribute).items():
            if key in settings and {settings[key], value} not in ({"symmetric", "psd"}, {"symmetric", "pd"}):
                raise ParseError(f"`{declared.name}` already has such an attribute.", attribute.span, "Keep one.")
            settings[key] = min(settings.get(key, value), value) if key == "structure" else value
    return Declaration(symbol, inferred=declared.sizes is None, **settings)


def _settings(reader: Reader, symbol: Symbol, attribute: Attribute) -> dict[str, Any]:
    word, term, span = attribute
    if word in _SIGNS:
        return {"lower": Bound(Number(0, span), _SIGNS[word])}
    is_cone = word in (">>", "⪰") and term is not None and term.value == 0 and symbol.rank == 2
    if word in ("symmetric", "psd", "pd") or is_cone:
        if symbol.rank != 2 or not reader.sizes.equate(*symbol.shape):
            message = f"`{symbol.label}` is {describe_shape(symbol.shape)}, but only a square matrix can be {word}."
            raise ShapeError(message, span, f"Declare it as `{symbol.label}[n, n]`.")
        return {"structure": "psd" if is_cone else word}
    if term is None:
        hint = _NO_INTEGERS if symbol.variables else "List its values, as in `in {0, 1}`, or leave this out."
        raise ParseError(f"`{word}` is not an attribute.", span, hint)
    if word == "in":
        return _membership(reader, symbol, term)
    if word in ("default", "=") and not symbol.variables:
        return {"default": _constant(reader, symbol, term)}
    if word in (">", ">=", "<", "<=") or (word in "⪰⪯" and symbol.rank < 2):
        return _bound(reader, symbol, term, "lower" if word[0] in ">⪰" else "upper", word in "<>")
    hint = "Write it as a constraint." if symbol.variables else "The attributes are bounds, `in`, `psd` and the like."
    raise ParseError(f"`{symbol.label}` cannot have the attribute `{span.text}`.", span, hint)


def _constant(reader: Reader, symbol: Symbol, term: Term) -> Node:
    value = reader.node(term)
    if not value.is_constant or symbol in walk(value):
        raise ParseError("An attribute must be a number or other data.", term.span, "Write this as a constraint.")
    if value.rank and (value.rank != symbol.rank or not all(map(reader.sizes.equate, value.shape, symbol.shape))):
        described = f"`{symbol.label}` is {describe_shape(symbol.shape)}, but `{term.text}` is"
        raise ShapeError(
            f"{described} {describe_shape(value.shape)}.", symbol.span and symbol.span._replace(end=term.span.end)
        )
    return value


def _bound(reader: Reader, symbol: Symbol, term: Term, side: str, strict: bool) -> dict[str, Any]:
    value = _constant(reader, symbol, term)
    if value != Number(-math.inf if side == "lower" else math.inf):
        return {side: Bound(value, strict)}
    return {} if strict or symbol.variables else {"reaches_minus_inf" if side == "lower" else "reaches_inf": True}


def _membership(reader: Reader, symbol: Symbol, term: Term) -> dict[str, Any]:
    items = term.items if term.kind == "bracket" else ()
    if term.value == "{}":
        if symbol.variables:
            raise ParseError(f"The variable `{symbol.label}` cannot be confined to a set.", term.span, _NO_INTEGERS)
        values = [reader.node(item) for item in items]
        numbers = [float(value.value) for value in values if isinstance(value, Number)]
        if len(numbers) < len(values):
            raise ParseError("A set lists numbers.", term.span, "For a range write `in [1, k]`.")
        return {"choices": tuple(numbers)}
    if len(items) != 2:
        raise ParseError(
            "`in` takes an interval or a set.", term.span, "Write `in [0, 1]`, `in (0, 1)` or `in {-1, 1}`."
        )
    lower = _bound(reader, symbol, items[0], "lower", term.value[0] == "(")
    return lower | _bound(reader, symbol, items[1], "upper", term.value[1] == ")")


def with_symmetry(problem: Problem) -> Problem:
    """A square variable that stands bare under `>>`, `log_det`, `inv` or the like is symmetric."""
    open_ = [d for d in problem.variables if d.symbol.rank == 2 and not d.structure and len(set(d.symbol.shape)) == 1]
    if not open_:
        return problem
    sides = [side for constraint in problem.constraints for side in constraint.sides]
    bare = [side for each in problem.constraints if each.comparison in ("<<", ">>") for side in each.sides]
    for node in walk(problem.objective, *sides):
        places = (0,) if isinstance(node, Inv | atoms.Det) else getattr(node, "symmetric_operands", ())
        bare += [node.args[place] for place in places]
    variables = [replace(d, structure="symmetric") if d in open_ and d.symbol in bare else d for d in problem.variables]
    return replace(problem, variables=tuple(variables))
