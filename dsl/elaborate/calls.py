"""Functions, norms and powers."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from karush.dsl import atoms
from karush.dsl.algebra import Mean, Sum
from karush.dsl.arrays import Diag, Eye, Ones, Reshape, Trace, Zeros
from karush.dsl.atoms.curve_conjugate import CurveConjugate
from karush.dsl.atoms.derivatives import PerEntry
from karush.dsl.constants import Compare, Inv
from karush.dsl.elaborate import fields, matrices
from karush.dsl.elaborate.fields import Field, Value, quote
from karush.dsl.elaborate.refusals import ReadingError, did_you_mean
from karush.dsl.elaborate.sizes import Site, expanded
from karush.dsl.nodes import FUNCTIONS, Node, Number, describe_shape
from karush.dsl.syntax.tree import Term
from karush.errors import ParseError, ShapeError

if TYPE_CHECKING:
    from karush.dsl.elaborate.expressions import Reader

ALIASES = {
    "ln": "log",
    "tr": "trace",
    "Tr": "trace",
    "logdet": "log_det",
    "logsumexp": "log_sum_exp",
    "lse": "log_sum_exp",
    "relu": "pos",
    "maximum": "max",
    "minimum": "min",
    "Diag": "diag",
    "lambdamax": "lambda_max",
    "lambdamin": "lambda_min",
}
TESTS = {
    "compare_eq": "==",
    "compare_ne": "!=",
    "compare_lt": "<",
    "compare_le": "<=",
    "compare_gt": ">",
    "compare_ge": ">=",
}
# The first argument of these functions that is a size.
SIZE_ARGUMENTS = {"ones": 0, "zeros": 0, "eye": 0, "range": 0, "reshape": 1}
# These may be written without brackets, as in `log det X`.
PREFIXES = {"log", "ln", "exp", "sqrt", "det", "log_det", "logdet", "trace", "tr", "Tr", "sum", "max", "min", "abs"}
INFINITIES = {"inf", "Inf", "infinity", "infty"}
WORDS = PREFIXES | INFINITIES | {"I", "end"}

_COUNTS = {"conjugate": 2, "dot": 2, "norm": 2, "sum_largest": 2, "top_mask": 2}
_NEED_SQUARE = (Diag, Trace, Inv, atoms.Det, atoms.TopProjector)
# What people reach for, and how it is written here.
_INSTEAD = {
    "sum_squares": "||x||^2",
    "square": "x^2",
    "quad_form": "x' P x",
    "quad_over_lin": "||x||^2 / y",
    "matrix_frac": "x' inv(P) x",
    "norm1": "||x||_1",
    "norm2": "||x||_2",
    "norm_inf": "||x||_inf",
    "inv_pos": "1/x",
    "neg": "pos(-x)",
    "hinge": "pos(1 - z)",
    "logistic": "softplus(x)",
    "log1p": "log(1 + x)",
    "log2": "log(x) / log(2)",
    "log10": "log(x) / log(10)",
    "cosh": "(exp(x) + exp(-x)) / 2",
    "multiply": "x .* y",
    "transpose": "X'",
    "pow": "x^p",
    "tv": "||diff(x)||_1",
    "sum_smallest": "-sum_largest(-x, k)",
    "entropy": "sum(entr(x))",
    "hstack": "[A, B]",
    "vstack": "[A; B]",
    "len": "n, a declared size",
}


def is_function(name: str) -> bool:
    return name in FUNCTIONS or name in ALIASES or name in TESTS or name == "range"


def _argument_count(operation: type[Node]) -> int:
    return _COUNTS.get(operation.name) or len(set(re.findall(r"\{(\d)\}", operation.template))) or 1


def call(reader: Reader, term: Term) -> Value:
    at, name = reader.at(term), ALIASES.get(term.value, term.value)
    if not is_function(name):
        raise _unknown(term)
    arguments, axis = _without_axis(term.args)
    if name == "norm" and len(arguments) <= 2:
        return norm(reader, at, arguments, axis)
    if name in SIZE_ARGUMENTS and not axis:
        return _sized(reader, at, name, arguments)
    values = [reader.value(argument) for argument in arguments]
    if name in ("max", "min") and len(values) > 1 and not axis:
        return fields.entrywise(at, atoms.Maximum if name == "max" else atoms.Minimum, values)
    if name == "conjugate" and len(values) > 1 and not axis:
        return fields.entrywise(at, CurveConjugate.written, values)
    if name == "huber" and len(values) == 1:
        values.append(Number(1, at.span))
    operation = FUNCTIONS.get(name, Compare)
    count = 2 if name in TESTS else _argument_count(operation)
    if len(values) != count or (axis and "axis" not in operation.defaults):
        message = f"`{name}` takes {count} argument{'s' * (count > 1)}"
        by_axis = ", and then perhaps `rows` or `cols`." if "axis" in operation.defaults else "."
        raise ParseError(message + by_axis, at.span, f"{name}: {operation.summary}.")
    if name in TESTS:
        return compare(at, TESTS[name], *values)
    return fields.dot(at, *values) if name == "dot" else apply(at, operation, values, axis)


def _unknown(term: Term) -> ParseError:
    name, inside = term.value, ", ".join(argument.text for argument in term.args)
    span = term.span._replace(end=term.span.start + len(term.span.text.partition("(")[0]))
    if name in _INSTEAD:
        return ParseError(f"There is no function `{name}`.", span, f"Write `{_INSTEAD[name]}`.")
    hint = did_you_mean(name, FUNCTIONS) + f"For a product write `{name} ({inside})` or `{name} * ({inside})`"
    return ParseError(f"There is no function `{name}`.", span, f"{hint}, and for an entry `{name}[{inside}]`.")


def _without_axis(arguments: Sequence[Term]) -> tuple[Sequence[Term], str | None]:
    last = arguments[-1]
    if last.kind == "chain" and last.value == ("=",):
        hint = "Give arguments in order. `sum(X, rows)` has one value per row, and `sum(X, cols)` one per column."
        raise ParseError("Arguments do not have names.", last.span, hint)
    if len(arguments) > 1 and last.kind == "word" and last.value in ("rows", "cols", "columns"):
        return arguments[:-1], "rows" if last.value == "rows" else "cols"
    return arguments, None


def apply(at: Site, operation: type[Node], values: Sequence[Value], axis: str | None = None) -> Value:
    operands = getattr(operation, "arity", 1) or len(values)
    for setting in values[operands:] if issubclass(operation, atoms.Atom) else ():
        _require_constant(at, setting, f"In `{operation.name}`, {quote(setting)}")
    if issubclass(operation, atoms.Entrywise | PerEntry):
        return fields.entrywise(at, operation, values)
    nodes = fields.nodes_of(values)
    if nodes is None:
        return _for_each_index(at, operation, values, axis)
    nodes = nodes if axis or operation.name == "kron" else [matrices.upright(node) for node in nodes]
    square = getattr(operation, "symmetric_operands", (0,) if operation in _NEED_SQUARE else ())
    for matrix in (nodes[place] for place in square if nodes[place].rank == 2):
        at.sizes.equate(*matrix.shape)
    if operation in (Sum, Mean, Trace, atoms.Max, atoms.Min) and not nodes[0].rank and not axis:
        return nodes[0]
    return at(operation, *nodes, **({"axis": axis} if axis else {}))


def _require_constant(at: Site, value: Value, subject: str) -> None:
    if not fields.is_constant(value):
        raise ParseError(f"{subject} depends on a variable, but must be a number or data.", at.span)


def _for_each_index(at: Site, operation: type[Node], values: Sequence[Value], axis: str | None) -> Value:
    operand, settings = values[0], fields.nodes_of(values[1:])
    reduces = issubclass(operation, atoms.Reduction | Sum)
    if isinstance(operand, Field) and operand.rank and reduces and settings is not None and not axis:
        return fields.reduction(at, operand, operation, *settings)
    if reduces and not operand.rank:
        hint = (
            f"To reduce over an index, write it as `sum_i` or `max_i`, or apply `{operation.name}` to a whole vector."
        )
        raise ShapeError(f"{quote(operand)} is a scalar, so there is nothing to reduce.", at.span, hint)
    hint = "Write it in matrix notation, or once for each value of the index."
    raise ShapeError(f"`{operation.name}` cannot be applied for each value of an index here.", at.span, hint)


def compare(at: Site, test: str, left: Value, right: Value) -> Value:
    for side in (left, right):
        _require_constant(at, side, f"In this condition, {quote(side)}")
    return fields.entrywise(at, Compare, [left, right], test=test)


def _sized(reader: Reader, at: Site, name: str, arguments: Sequence[Term]) -> Node:
    counts = {"ones": (1, 2), "zeros": (1, 2), "eye": (1,), "range": (2,), "reshape": (3,)}[name]
    if len(arguments) not in counts:
        raise ParseError(f"`{name}` takes {' or '.join(map(str, counts))} arguments.", at.span)
    dims = [reader.dim(argument) for argument in arguments[SIZE_ARGUMENTS[name] :]]
    if name == "range":
        return reader.span_between(at, *dims)
    for dim in dims:
        reader.require_size(dim, at.span)
    sizes = [at.size(dim) for dim in dims]
    if name != "reshape":
        return at({"ones": Ones, "zeros": Zeros, "eye": Eye}[name], *sizes)
    array = reader.node(arguments[0])
    before, after = expanded(math.prod(array.shape, start=dims[0] ** 0)), expanded(dims[0] * dims[1])
    at.sizes.require_equal(before, after, f"{quote(array)} has {before} entries, not {after}.", at.span)
    return at(Reshape, array, *sizes)


def norm(reader: Reader, at: Site, arguments: Sequence[Term], axis: str | None = None) -> Value:
    return _norm_of(reader, at, reader.value(arguments[0]), arguments, axis)


def _norm_of(reader: Reader, at: Site, value: Value, arguments: Sequence[Term], axis: str | None = None) -> Value:
    value = value if axis or isinstance(value, Field) else matrices.upright(value)
    order = arguments[1] if len(arguments) > 1 else None
    if len(arguments) > 2:
        inside = arguments[0].text
        hint = f"Write `sum(norm({inside}, 2, rows))` or `sum(norm({inside}, 2, cols))`."
        raise ReadingError("A mixed norm may be by rows or by columns.", at.span, hint)
    word = order.value if order and order.kind in ("word", "mark") and order.value not in INFINITIES else None
    p = Number(2, at.span) if order is None or word else reader.node(order)
    _require_constant(at, p, "The order of this norm")
    if p.rank:
        raise ShapeError(f"The order of a norm is a scalar, but {quote(p)} is {describe_shape(p.shape)}.", p.span)
    if word not in (None, "F", "fro") and not (word in ("*", "nuc") and value.rank == 2 and not axis):
        raise ShapeError(f"{quote(value)} is {describe_shape(value.shape)}, which has no norm `{word}`.", at.span)
    if value.rank == 2 and not axis and word not in ("F", "fro"):
        if word or (order and p == Number(2)):
            return apply(at, atoms.NuclearNorm if word else atoms.SpectralNorm, [value])
        raise _matrix_norm_refusal(at, arguments[0].text, order)
    if not value.rank and not axis:
        return fields.entrywise(at, atoms.Abs, [value])
    return apply(at, atoms.Norm, [value, p], axis)


def _matrix_norm_refusal(at: Site, inside: str, order: Term | None) -> ReadingError:
    if order is None:
        hint = f"Write `||{inside}||_F` (Frobenius), `||{inside}||_2` (spectral) or `||{inside}||_*` (nuclear)."
    else:
        sums = "rows" if order.value in INFINITIES else "cols"
        hint = (
            f"Write `||vec({inside})||_{{{order.text}}}` for the norm of the entries, "
            f"or `max(norm({inside}, 1, {sums}))` for the largest sum over {sums}."
        )
    return ReadingError(f"`{inside}` is a matrix, so this norm has more than one reading.", at.span, hint)


def power(reader: Reader, term: Term) -> Value:
    at, (below, above) = reader.at(term), term.args
    exponent = reader.value(above)
    if below.kind == "word" and below.value == "e":
        return fields.entrywise(at, atoms.Exp, [exponent])
    euclidean = below.kind == "norm" and (len(below.args) == 1 or below.args[1].value == 2)
    if euclidean and above.bare.value == 2:
        inside = reader.value(below.args[0])
        if isinstance(inside, Field) and (square := fields.squared_distance(at, inside)) is not None:
            return square
        base = _norm_of(reader, reader.at(below), inside, below.args)
    else:
        base = reader.value(below)
    if base.rank == 2 and term.value == "^" and (isinstance(base, Field) or not matrices.is_row(base)):
        instead = f"inv({below.text})" if above.text.strip("({})") == "-1" else f"{below.text} {below.text}"
        hint = f"Write `{below.text} .^ {above.text}` for each entry, or as in `{instead}` for the matrix power."
        raise ReadingError(f"`{below.text}` is a matrix, so this power has two readings.", at.span, hint)
    if fields.is_constant(exponent):
        return fields.entrywise(at, atoms.Power, [base, exponent])
    return fields.entrywise(at, atoms.Exp, [fields.times(at, exponent, fields.entrywise(at, atoms.Log, [base]))])
