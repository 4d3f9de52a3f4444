"""Logarithms of products, of sums of exponentials and of determinants; and products with a logarithm in them."""

from __future__ import annotations

from collections import defaultdict
from fractions import Fraction

from karush.compiler.rewriting.forms import (
    added,
    from_form,
    is_affine,
    linear_form,
    negated,
    ratio,
    scaled,
    weighted,
    weighted_terms,
)
from karush.compiler.rewriting.monomials import HALF, Monomial, monomial, over_one_denominator
from karush.compiler.rewriting.rules import Context, rule
from karush.compiler.rewriting.sums import reduced, summands
from karush.dsl import atoms
from karush.dsl.algebra import Add, Div, Dot, MatMul, Mul, Outer, Sum, Transpose, spread
from karush.dsl.arrays import Cumsum, Index, Ones, Range, Reshape, Vec
from karush.dsl.atoms import Entr, Exp, Log, LogSumExp, Power, RelEntr, Softmax, Softplus, Sqrt
from karush.dsl.atoms.settings import ONE, ZERO
from karush.dsl.atoms.weighted_log_sum_exp import WeightedLogSumExp
from karush.dsl.constants import Compare, Inv
from karush.dsl.nodes import Node, Number, Size
from karush.dsl.properties import Sign


def positive_factors(argument: Node, context: Context) -> Monomial | None:
    """A positive expression as a product whose every base is positive too.

    One base may go without a known sign: if the others are positive, and so is the whole, then so is that one.
    """
    whole = monomial(argument, context)
    if whole.coefficient < 0 or not context.grant(Sign.POSITIVE, *whole.fixed):
        return None
    unsigned = [base for base in whole.varying if Sign.NONNEGATIVE not in context.sign(base)]
    free = [base for base in unsigned if whole.factors[base].numerator % 2][:1]
    if len(unsigned) > 1 and not all(context.grant(Sign.NONNEGATIVE, base) for base in unsigned if base not in free):
        return None
    return whole if free or context.grant(Sign.NONNEGATIVE, *unsigned) else None


def logarithm(node: Node, context: Context) -> Node | None:
    """The logarithm of a positive expression, taken through its products and powers."""
    if node.is_constant:
        return (ZERO if node == ONE else Log(node)) if context.grant(Sign.POSITIVE, node) else None
    whole = positive_factors(node, context)
    if whole is None:
        return None
    terms = []
    for base, power in whole.varying.items():
        if (term := _logarithm_of_base(base, context)) is None:
            return None
        terms.append(scaled(power, term))
    return spread(added([*terms, ZERO if whole.weight == ONE else Log(whole.weight)]), node.shape)


def _logarithm_of_base(node: Node, context: Context) -> Node | None:
    match node:
        case Exp():
            return node.args[0]
        case Power() if node.args[0].is_constant or not node.args[1].is_constant:
            base, power = node.args
            has_logarithm = context.grant(Sign.NONNEGATIVE if base.variables else Sign.POSITIVE, base)
            return Mul(Log(base), power) if has_logarithm else None
        case Power() if context.grant(Sign.NONNEGATIVE, node.args[0]):
            return Mul(node.args[1], Log(node.args[0]))
        case Softmax():
            return node.args[0] - node.repeated(LogSumExp(node.args[0], axis=node.axis))
        case atoms.Det():
            context.settle(node)
            (matrix,) = node.args
            return -atoms.LogDet(matrix.args[0]) if isinstance(matrix, Inv) else atoms.LogDet(matrix)
    source = _copied_argument(node)
    if source is not None and not is_affine(node) and Sign.NONNEGATIVE in context.sign(node.args[source]):
        # Entries that are not picked would gain a domain, unless they are positive anyway.
        if isinstance(node, Index) and Sign.POSITIVE not in context.sign(node.args[0]):
            return Log(node)
        inner = logarithm(node.args[source], context)
        return inner and node.rebuilt(*(inner if k == source else arg for k, arg in enumerate(node.args)))
    return Log(node)


def _copied_argument(node: Node) -> int | None:
    """The argument that every entry of the node is a copy from."""
    if isinstance(node, Index | Transpose | Vec | Reshape):
        return 0
    if isinstance(node, Outer) and any(isinstance(arg, Ones) for arg in node.args):
        return int(isinstance(node.args[0], Ones))
    return None


@rule("the logarithm of a product is a sum of logarithms", Log)
def log_of_product(node: Node, context: Context) -> Node | None:
    context.settle(node.args[0])
    return logarithm(node.args[0], context)


def _weights_and_entries(total: Node) -> tuple[Node, Node, str | None] | None:
    """(W, g, axis) where the node is the sum of W .* g along that axis, with W data."""
    if isinstance(total, Cumsum):
        places = Range(Number(1), Size(total.shape[0]))
        square = total.shape * 2
        earlier = Compare(spread(places, square, "rows"), spread(places, square, "cols"), test=">=")
        return _weights_and_entries(MatMul(earlier, total.args[0]))
    if isinstance(total, MatMul) and total.rank == 1 and total.args[0].is_constant:
        weights, entries = total.args
        return weights, spread(entries, weights.shape, "cols"), "rows"
    product = total.args[0] if type(total) is Sum else total
    if isinstance(product, Mul if type(total) is Sum else Dot) and product.args[0].shape == product.args[1].shape:
        weights, entries = sorted(product.args, key=lambda arg: bool(arg.variables))
        return (weights, entries, total.options.get("axis")) if weights.is_constant else None
    return None


@rule("the logarithm of a weighted sum of exponentials", Log)
def log_of_weighted_sum(node: Node, context: Context) -> Node | None:
    found = None if is_affine(node.args[0]) else _weights_and_entries(node.args[0])
    if found is None:
        return None
    weights, entries, axis = found
    if Sign.POSITIVE in context.sign(weights) and not isinstance(node.args[0], MatMul):
        return None
    is_ready = context.grant(Sign.NONNEGATIVE, weights, entries) and not _may_vanish(entries, context)
    logs = logarithm(entries, context) if is_ready else None
    return logs and WeightedLogSumExp(logs, weights, axis=axis)


def _may_vanish(node: Node, context: Context) -> bool:
    source = _copied_argument(node)
    return Sign.POSITIVE not in context.sign(node if source is None else node.args[source])


@rule("the logarithm of a sum of exponentials", Log)
def log_of_sum(node: Node, context: Context) -> Node | None:
    (inner,) = node.args
    parts = [] if is_affine(inner) else summands(inner, context)
    if not parts or (len(parts) == 1 and not parts[0].is_summed):
        return None
    logs = []
    for part in parts:
        has_sign = part.entries.is_constant or context.grant(Sign.NONNEGATIVE, part.entries)
        if not has_sign or (entries := logarithm(part.entries, context)) is None:
            return None
        logs.append(part._replace(entries=entries))
    if len(logs) == 2 and (level := logs[1].entries).is_constant and not logs[0].is_summed:
        return added([Softplus(added([logs[0].entries, negated(level)])), level])
    return reduced(logs, inner.shape, lambda entries, axis: LogSumExp(entries, axis=axis))


@rule("over one denominator", Log)
def log_of_fraction(node: Node, context: Context) -> Node | None:
    context.settle(node.args[0])
    return node.rebuilt(spread(over_one_denominator(node.args[0], context), node.shape))


def _logit(term: Node, context: Context) -> Node | None:
    """The z for which the term is sigmoid(z), in any spelling."""
    whole = monomial(term, context)
    for base, power in whole.factors.items():
        growth = next((part for part in linear_form(base) if isinstance(part, Exp)), None)
        if whole.coefficient == 1 and power == -1 and growth and linear_form(base) == {ONE: 1, growth: 1}:
            if whole.factors == {base: -1, growth: 1}:
                return growth.args[0]
            return negated(growth.args[0]) if len(whole.factors) == 1 else None
    return None


@rule("the larger term, taken out of a difference", Log)
def log_of_difference(node: Node, context: Context) -> Node | None:
    form = linear_form(node.args[0])
    gains = [scaled(k, term) for term, k in form.items() if k > 0]
    losses = [scaled(-k, term) for term, k in form.items() if k < 0]
    if len(gains) != 1 or not losses or is_affine(gains[0]):
        return None
    high, low = _logit(gains[0], context), _logit(losses[0], context)
    if high and low and len(losses) == 1:
        context.settle(node.args[0])
        return Log(1 - Exp(low - high)) - Softplus(-high) - Softplus(low)
    if not context.grant(Sign.POSITIVE, *gains, *losses) or (top := logarithm(gains[0], context)) is None:
        return None
    logs = [found for loss in losses if (found := logarithm(loss, context))]
    context.settle(node.args[0])
    return top + Log(1 - added(Exp(found - top) for found in logs)) if len(logs) == len(losses) else None


@rule("a product less squares, with one factor taken out", Log, Sqrt)
def hyperbolic(node: Node, context: Context) -> Node | None:
    """x y - ||z||^2 is x (y - ||z||^2 / x), and the second factor is concave."""
    form = linear_form(node.args[0])
    gains = [Monomial(k).times(monomial(term, context)) for term, k in form.items() if k > 0]
    if len(gains) != 1 or len(form) < 2 or sorted(gains[0].varying.values()) not in ([2], [1, 1]):
        return None
    factor = next(iter(gains[0].varying))
    if not context.grant(Sign.NONNEGATIVE, factor):
        return None
    losses = from_form({term: -k for term, k in form.items() if k < 0})
    rest = gains[0].times(Monomial(factors={factor: Fraction(1)}), -1).node - losses / factor
    context.settle(node.args[0])
    return Log(factor) + Log(rest) if isinstance(node, Log) else atoms.PowerProduct(factor, rest, HALF)


@rule("exp undoes log", Exp)
def exp_of_logarithms(node: Node, context: Context) -> Node | None:
    form = linear_form(node.args[0])
    logs = {term: k for term, k in form.items() if isinstance(term, Log) and term.variables}
    rest = from_form({term: k for term, k in form.items() if term not in logs})
    if not logs or rest.variables:
        return None
    powers = Monomial(factors={term.args[0]: k for term, k in logs.items()}).node
    return powers if rest == ZERO else Mul(Exp(rest), powers)


@rule("x log(x / y) is a relative entropy", Mul, Div)
def entropy(node: Node, context: Context) -> Node | None:
    whole = monomial(node, context)
    if list(whole.varying.values()) != [1, 1]:
        return None
    first, second = whole.varying
    found = _entropy(first, second, context) or _entropy(second, first, context)
    return found and weighted(whole.weight, found)


@rule("terms with one factor, collected", Add)
def collect_logarithms(node: Node, context: Context) -> Node | None:
    """x log(x) - x log(y) as x (log(x) - log(y))."""
    by_factor: dict[Node, list[Node]] = defaultdict(list)
    others = []
    for weight, term in weighted_terms(node):
        if isinstance(term, Mul) and any(isinstance(arg, Log) for arg in term.args):
            factor, logs = sorted(term.args, key=lambda arg: isinstance(arg, Log))
            by_factor[factor].append(weighted(weight, logs))
        else:
            others.append(weighted(weight, term))
    if all(len(logs) < 2 for logs in by_factor.values()):
        return None
    return added([*(Mul(factor, added(logs)) for factor, logs in by_factor.items()), *others])


def _entropy(factor: Node, logs: Node, context: Context) -> Node | None:
    """factor * logs, where the logarithms in that sum combine into one of (a multiple of factor) / y."""
    inside, rest = Monomial(), {}
    for term, coefficient in linear_form(logs).items():
        if not isinstance(term, Log) or term.is_constant:
            rest[term] = coefficient
        elif part := positive_factors(over_one_denominator(term.args[0], context), context):
            inside = inside.times(part, coefficient)
        else:
            return None
    for base, power in inside.varying.items():
        if multiple := ratio(linear_form(factor), linear_form(base)):
            del inside.factors[base]
            below = Monomial().times(inside, -1 / power).node
            core = -Entr(base) if below == ONE else RelEntr(base, below)
            return added([scaled(multiple * power, core), Mul(from_form(rest), factor) if rest else ZERO])
    return None
