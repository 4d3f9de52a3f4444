"""Two points between which an expression bends the wrong way, found by seeded sampling of simple numbers."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from math import prod
from typing import Any

import numpy as np

from karush.compiler.convexity.facts import ModelFacts, is_linear
from karush.compiler.convexity.proof import Claim
from karush.compiler.evaluate import Evaluator
from karush.compiler.rewriting.forms import parameters_in, size_names, variables_in
from karush.dsl.nodes import Node, Symbol, size_value
from karush.dsl.printing import to_text
from karush.dsl.problem import Constraint, Problem
from karush.dsl.properties import Curvature
from karush.dsl.runtime import dense
from karush.errors import KarushError

TRIALS = 300
# Points with more entries than this are not worth printing; data with more is not worth the search.
SHOWN_ENTRIES, SEARCHED_ENTRIES = 24, 100_000
MADE_UP_SIZE = 2
CLEAR_GAP = 1e-4  # relative to the values compared


def _simple_array(symbol: Symbol, values: dict[str, Any], facts: ModelFacts, reach: float, random: Any) -> Any:
    shape = tuple(size_value(dim, values) for dim in symbol.shape)
    declared = facts.declared.get(symbol.label)
    if declared and declared.choices:
        return random.choice(np.array(declared.choices, float), shape)
    low, high, low_is_open, high_is_open = facts.limits(symbol)
    if np.isfinite(high - low):
        levels: Any = np.linspace(low, high, 5)[int(low_is_open) : 5 - high_is_open]
    elif np.isfinite(low) or np.isfinite(high):
        levels = np.arange(int(low_is_open or high_is_open), 5) * reach
        levels = low + levels if np.isfinite(low) else high - levels
    else:
        levels = np.arange(-2, 3) * reach
    array = random.choice(levels, shape)
    structure = facts.structure(symbol)
    if structure == "symmetric":
        return np.triu(array) + np.triu(array, 1).T
    return array @ array.T + np.eye(len(array)) if structure else array


def _shown(symbols: list[Symbol], values: dict[str, Any]) -> str:
    def text(array: Any) -> str:
        if np.ndim(array) == 0:
            return f"{array + 0.0:.6g}"
        return "[" + "; ".join(", ".join(map(text, np.atleast_1d(row))) for row in array) + "]"

    return ", ".join(f"{symbol.label} = {text(values[symbol.label])}" for symbol in symbols)


def _entries(symbols: list[Symbol], values: Any) -> int:
    return sum(prod(size_value(dim, values) for dim in symbol.shape) for symbol in symbols)


def _is_satisfied(constraint: Constraint, values: dict[str, Any]) -> bool:
    low, high = (dense(Evaluator(values)(side)) for side in constraint.sides)
    return bool(np.all(low <= high))


def _data_sets(
    node: Node, facts: ModelFacts, evaluate: Evaluator | None, random: Any
) -> Iterator[tuple[dict[str, Any], str]]:
    """The user's data where it is small, or else small made-up data, with the words that introduce it."""
    variables, parameters = variables_in(node), parameters_in(node)
    if evaluate:
        if (
            _entries(variables, evaluate.values) <= SHOWN_ENTRIES
            and _entries(parameters, evaluate.values) <= SEARCHED_ENTRIES
        ):
            while True:
                yield dict(evaluate.values), ""
        return
    sizes = dict.fromkeys(size_names(node), MADE_UP_SIZE)
    if _entries([*variables, *parameters], sizes) <= SHOWN_ENTRIES:
        while True:
            values: dict[str, Any] = {s.label: _simple_array(s, sizes, facts, 1.0, random) for s in parameters} | sizes
            yield values, f"with {_shown(parameters, values)}, " if parameters else ""


def counterexample(claim: Claim, problem: Problem, facts: ModelFacts, evaluate: Evaluator | None) -> str | None:
    """A sentence that gives the two points, which keep to the model's linear inequalities in their variables."""
    constraint, wanted = claim.constraint, claim.steps[0].curvature
    node, name = problem.objective, "the objective"
    if constraint:
        wanted = {"<=": Curvature.CONVEX, ">=": Curvature.CONCAVE}.get(constraint.comparison, Curvature.AFFINE)
        node = constraint.lhs if constraint.rhs.is_constant else constraint.lhs - constraint.rhs
        name = to_text(node, problem.lets)
    variables, random = variables_in(node), np.random.default_rng(0)
    limits = [
        c
        for c in problem.all_constraints
        if c.comparison in ("<=", ">=") and is_linear(c) and c.lhs.variables | c.rhs.variables <= node.variables
    ]
    for trial, (data, preface) in enumerate(islice(_data_sets(node, facts, evaluate, random), TRIALS)):
        reach = (1.0, 1.0, 0.25, 5.0)[trial % 4]
        ends = [data | {v.label: _simple_array(v, data, facts, reach, random) for v in variables} for _ in range(2)]
        middle = data | {v.label: (ends[0][v.label] + ends[1][v.label]) / 2 for v in variables}
        try:
            with np.errstate(all="ignore"):
                if not all(_is_satisfied(c, end) for c in limits if _is_known(c, data) for end in ends):
                    continue
                values = np.array([np.ravel(dense(Evaluator(point)(node))) for point in (*ends, middle)])
        except (KarushError, ValueError, KeyError):  # made-up data need not fit the model's indices and sizes
            continue
        if found := _worst_entry(values, wanted):
            first, second, between = found
            side = "above" if between > (first + second) / 2 else "below"
            return (
                f"For example, {preface}{'an entry of ' * bool(node.shape)}{name} is {first:.6g} at "
                f"{_shown(variables, ends[0])} and {second:.6g} at {_shown(variables, ends[1])}, "
                f"but {between:.6g} halfway, {side} their mean."
            )
    return None


def _is_known(constraint: Constraint, data: dict[str, Any]) -> bool:
    return all(symbol.label in data for side in constraint.sides for symbol in parameters_in(side))


def _worst_entry(values: Any, wanted: Curvature) -> tuple[float, ...] | None:
    if not np.isfinite(values).all() or not values.size:
        return None
    bulge = values[2] - (values[0] + values[1]) / 2
    bulge = bulge if wanted is Curvature.CONVEX else -bulge if wanted is Curvature.CONCAVE else np.abs(bulge)
    worst = int(np.argmax(bulge))
    is_clear = bulge[worst] > CLEAR_GAP * np.abs(values[:, worst]).max() > 0
    return tuple(values[:, worst] + 0.0) if is_clear else None
