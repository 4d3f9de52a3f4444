"""The last resort for a smooth term: a proof by its Hessian, on the box that the facts give for its arguments."""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction
from itertools import combinations
from math import isfinite

import numpy as np
import sympy

from karush.compiler.convexity.formula_signs import Box, SignProver, enclosure, inner_point, value_at
from karush.compiler.convexity.intervals import ANYTHING, Interval
from karush.compiler.convexity.needs import Needs, together
from karush.compiler.convexity.prover import CONVEX, Attempt
from karush.compiler.evaluate import Evaluator
from karush.compiler.rewriting.forms import (
    added,
    combined,
    exact,
    fixed,
    from_form,
    is_affine,
    is_scaling,
    linear_form,
    polynomial_degree,
    ratio,
    scaled,
    varying,
    weighted,
    weighted_terms,
)
from karush.compiler.rewriting.rules import Stage, rule
from karush.dsl.algebra import Add, Div
from karush.dsl.atoms import Abs, Atom, Entr, KlDiv, Log, Power, RelEntr, Sqrt
from karush.dsl.atoms.curve import SMOOTH, Curve, End, scalar_formula, slot
from karush.dsl.atoms.curve_conjugate import CurveConjugate
from karush.dsl.atoms.hypot import Hypot
from karush.dsl.nodes import Node, Number, Symbol, transform, walk
from karush.dsl.properties import Monotonicity, Sign

MOST_OPERANDS, MOST_ATOMS, MOST_NODES = 3, 8, 60
LARGEST_EXPONENT = 64  # exact arithmetic is too slow beyond it
# The search stops once this much effort has come to nothing, in units of one refutation by sampling.
MOST_WASTED_EFFORT, COST_OF_CALCULUS = 300, 25
POSITIVE = Interval.of_sign(Sign.POSITIVE)
ARGUMENT = Symbol("(argument)", is_variable=True)  # that of a conjugate's function; no model can hold this name
SAMPLES = 500
CLEAR_GAP = 1e-7  # beyond what rounding explains, relative to the values compared


def _leaves(node: Node) -> Iterator[Node]:
    """The largest parts that hold variables, and are affine or not smooth."""
    if node.variables and (is_affine(node) or type(node) not in SMOOTH):
        yield node
    elif node.variables:
        for arg in node.args:
            yield from _leaves(arg)


def _operand_choices(node: Node) -> list[list[Node]]:
    """Ways to pick the operands: whole affine leaves, up to multiples and shifts, or else their separate terms."""
    leaves = list(dict.fromkeys(leaf for leaf in _leaves(node) if varying(linear_form(leaf))))
    terms = [term for leaf in leaves for _, term in weighted_terms(leaf) if term.variables]
    choices: list[list[Node]] = []
    for candidates in (leaves, leaves[::-1], terms):
        operands: list[Node] = []
        for candidate in candidates:
            if not any(_multiple(candidate, operand) for operand in operands):
                operands.append(candidate)
        is_allowed = len(operands) == 1 or (len(operands) <= MOST_OPERANDS and all(map(is_affine, operands)))
        if operands and is_allowed and all(set(operands) != set(choice) for choice in choices):
            choices.append(operands)
    return sorted(choices, key=len)


def _multiple(node: Node, operand: Node) -> Fraction | None:
    return ratio(varying(linear_form(node)), varying(linear_form(operand)))


class Template:
    """An expression as a scalar `body` over slots, which `arguments` fill: first the operands, and then data."""

    def __init__(self, node: Node, operands: list[Node]) -> None:
        self.operands, self.arguments = operands, list(operands)
        self.body = self._body(node)

    def _body(self, node: Node) -> Node:
        if (value := exact(node)) is not None:
            return Number(value)
        for index, operand in enumerate(self.operands if node.variables else ()):
            if multiple := _multiple(node, operand):
                shift = combined([(1, fixed(linear_form(node))), (-multiple, fixed(linear_form(operand)))])
                return added([scaled(multiple, slot(index)), self._body(from_form(shift))])
        is_tower = node.is_constant and sum(isinstance(part, Power) for part in walk(node)) > 1  # too large to be exact
        if type(node) in SMOOTH and not is_tower:
            return type(node)(*map(self._body, node.args))
        if node not in self.arguments:
            self.arguments.append(node)
        return slot(self.arguments.index(node))

    @property
    def is_usable(self) -> bool:
        exponents = (part.args[1] for part in walk(self.body) if isinstance(part, Power) and part.args[1].is_constant)
        if any(power is None or abs(power) > LARGEST_EXPONENT for power in map(exact, exponents)):
            return False
        return all(data.is_constant for data in self.arguments[len(self.operands) :])


def _guards(body: Node) -> Iterator[tuple[Node, bool]]:
    """What must not be zero for the body to be smooth; and whether it must be positive, as part of the domain."""
    for part in walk(body):
        if isinstance(part, Log | Sqrt | Entr | RelEntr | KlDiv):
            yield from ((arg, True) for arg in part.args)
        elif isinstance(part, Div | Hypot):
            yield part.args[1], False
        elif isinstance(part, Power):
            power = exact(part.args[1])
            if power is None or power < 0 or power.denominator > 1:
                yield part.args[0], power is None or power.denominator > 1


def _within_domain(template: Template, box: Box, symbol: sympy.Symbol) -> Box:
    """Cut the interval where a monotone argument of a logarithm or a root, such as exp(t) - 1, changes sign."""
    for part in walk(template.body):
        guard = scalar_formula(part.args[0]) if isinstance(part, Log | Sqrt) else sympy.S.One
        cut = inner_point(box[symbol])
        if guard.free_symbols == {symbol} and value_at(guard, symbol, cut) == 0:
            slope = enclosure(guard.diff(symbol), box).sign
            if slope in (Sign.POSITIVE, Sign.NEGATIVE):
                half = (
                    Interval(cut, low_is_open=True) if slope == Sign.POSITIVE else Interval(high=cut, high_is_open=True)
                )
                box = box | {symbol: box[symbol].meet(half)}
    return box


def _samples(interval: Interval, random: np.random.Generator) -> np.ndarray:
    low, high = interval[:2]
    if isfinite(high - low):
        return low + (high - low) * random.random(SAMPLES)
    distances = np.exp(random.uniform(-3, 3, SAMPLES))
    return low + distances if isfinite(low) else high - distances if isfinite(high) else np.log(distances) * 2


def _is_refuted(body: Node, box: Box, width: int) -> bool:
    """Whether some midpoint lies above its chord: a quick way out, before the costly proof."""
    random = np.random.default_rng(0)
    start = {symbol.name: _samples(interval, random) for symbol, interval in box.items()}
    share = random.choice([1.0, 0.05], SAMPLES)
    moves = {z.name: share * (_samples(box[z], random) - start[z.name]) for z in list(box)[:width]}
    points = (start | {name: start[name] + part * move for name, move in moves.items()} for part in (0, 0.5, 1))
    with np.errstate(all="ignore"):
        first, middle, last = (Evaluator(point)(body) for point in points)
        return bool(np.any(2 * middle - first - last > CLEAR_GAP * (1 + np.abs(first) + np.abs(last))))


def _minor(matrix: sympy.Matrix, rows: list[int], columns: list[int]) -> sympy.Expr:
    """By cofactors: SymPy's determinant multiplies everything out."""
    terms = (
        (-1) ** k * matrix[rows[0], column] * _minor(matrix, rows[1:], columns[:k] + columns[k + 1 :])
        for k, column in enumerate(columns)
    )
    return sympy.Add(*terms) if rows else sympy.S.One


def _is_semidefinite(hessian: sympy.Matrix, box: Box) -> bool:
    subsets = (list(rows) for count in range(hessian.rows) for rows in combinations(range(hessian.rows), count + 1))
    minors = (_minor(hessian, rows, rows) for rows in subsets)
    return all(Sign.NONNEGATIVE in SignProver().sign(minor, box) for minor in minors)


def _end(place: float, symbol: sympy.Symbol, guards: list[sympy.Expr], box: Box, is_alone: bool) -> End:
    if not isfinite(place):
        return End(place)
    values = (value_at(guard, symbol, place) for guard in guards)
    is_regular = is_alone and all(
        value is not None and Sign.NONZERO in SignProver().sign(value, box) for value in values
    )
    return End(place, not is_regular)


def _proved(template: Template, box: Box, attempt: Attempt) -> Curve | None:
    symbols = list(box)[: len(template.operands)]
    if _is_refuted(template.body if attempt.wanted is CONVEX else -template.body, box, len(symbols)):
        attempt.prover.wasted_effort += 1
        return None
    found = _by_calculus(template, box, symbols, attempt)
    attempt.prover.wasted_effort += 0 if found else COST_OF_CALCULUS
    return found


def _by_calculus(template: Template, box: Box, symbols: list[sympy.Symbol], attempt: Attempt) -> Curve | None:
    box = _within_domain(template, box, symbols[0]) if len(symbols) == 1 else box
    guards = [(scalar_formula(guard), is_positive) for guard, is_positive in _guards(template.body)]
    formula = scalar_formula(template.body)
    if formula.has(sympy.zoo, sympy.nan, sympy.I) or not all(box[symbol].low < box[symbol].high for symbol in symbols):
        return None
    for guard, is_positive in guards:
        if SignProver().sign(guard, box) not in (Sign.POSITIVE, Sign.POSITIVE if is_positive else Sign.NEGATIVE):
            return None
    if not _is_semidefinite(sympy.hessian(formula if attempt.wanted is CONVEX else -formula, symbols), box):
        return None
    trend = Monotonicity.NONE
    if not is_affine(template.operands[0]):
        trend = Monotonicity.away_from_zero(SignProver().sign(formula.diff(symbols[0]), box))
    ends = tuple(
        tuple(_end(place, symbol, [guard for guard, _ in guards], box, len(symbols) == 1) for place in box[symbol][:2])
        for symbol in symbols
    )
    return Curve(*template.arguments, body=template.body, ends=ends, bends=attempt.wanted, trend=trend)


def _suppositions(template: Template, attempt: Attempt) -> Iterator[dict[Node, Interval]]:
    """Ranges to try for the arguments: first none, and then those that conditions on the data could give."""
    facts, width = attempt.prover.facts, len(template.operands)
    yield {}
    data = {node: POSITIVE for node in template.arguments[width:] if Sign.NONZERO not in facts.sign(node)}
    operands = {node: Interval(0.0) for node in template.operands if node != ARGUMENT and not facts.sign(node).weak}
    yield from filter(None, (data, operands and data | operands))
    exponents = {part.args[1] for part in walk(template.body) if isinstance(part, Power)}
    named = [node for index, node in enumerate(template.arguments) if index >= width and slot(index) in exponents]
    for interval in (Interval(1.0), Interval(0.0, 1.0)) if named else ():
        yield data | operands | dict.fromkeys(named, interval)


def _boxes(template: Template, attempt: Attempt) -> Iterator[tuple[Box, Needs]]:
    """Each box worth trying, with the conditions under which the arguments keep to it."""
    facts, finder = attempt.prover.facts, attempt.prover.finder
    for supposed in _suppositions(template, attempt):
        needs = together(finder.within(node, interval) for node, interval in supposed.items())
        box = {}
        for index, argument in enumerate(template.arguments):
            limits = facts.limits(argument).meet(supposed.get(argument, ANYTHING))
            is_operand = index < len(template.operands)
            box[scalar_formula(slot(index))] = Interval(*limits[:2], True, True) if is_operand else limits
        if needs is not None:
            yield box, needs


def curve(node: Node, attempt: Attempt) -> Curve | None:
    if attempt.prover.wasted_effort >= MOST_WASTED_EFFORT:
        return None
    parts = [part for part in walk(node) if part.variables and type(part) in SMOOTH and not is_affine(part)]
    if len(parts) > MOST_NODES or sum(isinstance(part, Atom | Div) for part in parts) > MOST_ATOMS:
        return None
    absolutes = {part.args[0]: part for part in walk(node) if isinstance(part, Abs) and part.variables}

    def in_absolutes(part: Node) -> Node:
        is_even = isinstance(part, Power) and (exact(part.args[1]) or 1) % 2 == 0
        return part.rebuilt(absolutes.get(part.args[0], part.args[0]), part.args[1]) if is_even else part

    uniform = transform(node, in_absolutes)
    for operands in _operand_choices(uniform):
        template = Template(uniform, operands)
        if not template.is_usable or is_affine(template.body) or len(list(walk(template.body))) > MOST_NODES:
            continue
        for box, needs in _boxes(template, attempt):
            if found := _proved(template, box, attempt):
                attempt.accept(needs)
                _settle_domains(node, attempt)
                return found
    return None


def _settle_domains(node: Node, attempt: Attempt) -> None:
    """Every guard was shown to hold on the curve's box, whose walls the curve keeps."""
    if type(node) in SMOOTH and node.variables:
        attempt.domains += node.domain(attempt) if isinstance(node, Atom) else ()
        for arg in node.args:
            _settle_domains(arg, attempt)


@rule("by the sign of its second derivative", *SMOOTH, stage=Stage.AS_A_WHOLE)
def smooth_term(node: Node, attempt: Attempt) -> Node | None:
    return None if is_scaling(node) or polynomial_degree(node) == 2 else curve(node, attempt)


@rule("by the sign of the second derivative of its smooth terms together", Add, stage=Stage.AFTER_PARTS)
def smooth_terms(node: Node, attempt: Attempt) -> Node | None:
    groups: list[Node] = []
    others = []
    terms = weighted_terms(node)
    operands = {leaf for _, term in terms if type(term) in SMOOTH for leaf in _leaves(term)}
    for weight, term in terms:
        if is_affine(term) or (type(term) not in SMOOTH and term not in operands):
            others.append(weighted(weight, term))
            continue
        linked = [group for group in groups if group.variables & term.variables]
        members = [member for group in linked for member in (group.args if isinstance(group, Add) else [group])]
        groups = [
            *(group for group in groups if not group.variables & term.variables),
            added([*members, weighted(weight, term)]),
        ]
    curves = [
        curve(group, attempt) if isinstance(group, Add) and not attempt.is_proved(group, attempt.wanted) else None
        for group in groups
    ]
    return added([*(new or old for new, old in zip(curves, groups)), *others]) if any(curves) else None


@rule("the conjugate of a function that is convex by its second derivative", CurveConjugate, stage=Stage.ALWAYS)
def conjugate_of_curve(node: Node, attempt: Attempt) -> Node | None:
    assert isinstance(node, CurveConjugate)
    if node.options["is_proved"] or attempt.wanted is not CONVEX:
        return None
    template = Template(node.formula_at(ARGUMENT), [ARGUMENT])
    low, high = node.options["ends"]
    interval = {scalar_formula(slot(0)): Interval(low, high, True, True)}
    for box, needs in _boxes(template, attempt):
        curve = _proved(template, box | interval, attempt)
        if curve and tuple(end.place for end in curve.options["ends"][0]) == node.options["ends"]:
            attempt.accept(needs)
            return CurveConjugate(*node.args, span=node.span, **node.options | {"is_proved": True})
    return None
