"""The last resort for quadratic terms that are not convex one by one: their Hessian, taken as a whole."""

from __future__ import annotations

from itertools import combinations_with_replacement
from math import prod

import numpy as np

from karush.compiler.convexity.conditions import IsConvexQuadratic
from karush.compiler.convexity.prover import CONVEX, OPPOSITE, Attempt
from karush.compiler.evaluate import Evaluator
from karush.compiler.rewriting.forms import (
    added,
    exact,
    negated,
    parameters_in,
    polynomial_degree,
    size_names,
    variables_in,
    weighted,
    weighted_terms,
)
from karush.compiler.rewriting.quadratic_forms import form_in
from karush.compiler.rewriting.rules import Stage, rule
from karush.compiler.rewriting.spellings import power_of_absolute, power_of_norm
from karush.dsl.algebra import Bilinear, Div, Linear, Mul
from karush.dsl.atoms import Power
from karush.dsl.atoms.quadratic import ConvexQuadratic
from karush.dsl.nodes import Node, size_value, transform, walk
from karush.dsl.properties import Sign
from karush.dsl.runtime import dense
from karush.errors import KarushError

# A quadratic with no data in it is decided at once, if its variables have at most this many entries.
DECIDED_ENTRIES = 36
TRIAL_SIZES = (3, 4, 6)
ROUNDING = 1e-12


def _products(term: Node) -> list[tuple[Node, Node]]:
    """The two sides of each product of variables in the term."""
    parts = (part for part in walk(term) if isinstance(part, Bilinear | Power))
    pairs = ((part.args[0], part.args[isinstance(part, Bilinear)]) for part in parts)
    return [(left, right) for left, right in pairs if left.variables and right.variables]


def _could_be_convex(terms: list[Node], attempt: Attempt) -> bool:
    """Each variable must be squared somewhere, in a term that does not surely bend the wrong way."""
    products = [pair for term in terms for pair in _products(term)]
    if len(terms) == len(products) == 1:
        (_, core), *_ = weighted_terms(terms[0])
        # A lone product is convex only as a square or a form, on which the ordinary rules have had their say.
        if isinstance(core, Mul) or products[0][0] == products[0][1] or form_in(core):
            return False
    helpful = (term for term in terms if not attempt.is_proved(term, OPPOSITE[attempt.wanted], for_all_data=True))
    squared = frozenset().union(*(a.variables & b.variables for term in helpful for a, b in _products(term)))
    return all(left.variables | right.variables <= squared for left, right in products)


def _is_convex(quadratic: Node, sizes: dict[str, int], attempt: Attempt) -> bool | None:
    """By the Hessian of each entry, read off from values. None if it is too large, or these sizes do not fit."""
    variables = variables_in(quadratic)
    shapes = [tuple(size_value(dim, sizes) for dim in variable.shape) for variable in variables]
    ends = np.cumsum([prod(shape) for shape in shapes])
    if not 0 < ends[-1] <= DECIDED_ENTRIES:
        return None

    def value(point: np.ndarray) -> np.ndarray:
        values = {}
        for variable, shape, entries in zip(variables, shapes, np.split(point, ends[:-1])):
            array = entries.reshape(shape)
            values[variable.label] = array + array.T if attempt.prover.facts.structure(variable) else array
        return np.ravel(dense(Evaluator(values | sizes)(quadratic)))

    unit = np.eye(ends[-1])
    try:
        with np.errstate(all="ignore"):
            origin, singles = value(0 * unit[0]), [value(direction) for direction in unit]
            hessians = np.zeros((len(origin), *unit.shape))
            for i, j in combinations_with_replacement(range(len(unit)), 2):
                hessians[:, j, i] = value(unit[i] + unit[j]) - singles[i] - singles[j] + origin
    except (KarushError, ValueError):
        return None
    if not np.isfinite(hessians).all() or not hessians.size:
        return None
    noise = ROUNDING * (np.abs(hessians).max() + np.abs(singles).max())
    return bool(np.linalg.eigvalsh(hessians).min() >= -noise)


def _verdict(quadratic: Node, attempt: Attempt) -> bool | None:
    """None where only the data can tell."""
    if parameters_in(quadratic):
        return None
    names = size_names(quadratic)
    if not names:
        return _is_convex(quadratic, {}, attempt)
    if attempt.prover.finder.readings.evaluate:
        return None
    verdicts = (_is_convex(quadratic, dict.fromkeys(names, size), attempt) for size in TRIAL_SIZES)
    return False if all(verdict is False for verdict in verdicts) else None


@rule("its quadratic terms, taken together", Linear, Bilinear, Div, stage=Stage.AS_A_WHOLE)
def whole_quadratic(node: Node, attempt: Attempt) -> Node | None:
    def as_squares(part: Node) -> Node:
        is_square = isinstance(part, Power) and exact(part.args[1]) == 2
        return (is_square and (power_of_norm(part, attempt) or power_of_absolute(part, attempt))) or part

    quadratic, others = [], []
    for weight, term in weighted_terms(node):
        squares = transform(term, as_squares)
        if polynomial_degree(squares) == 2:
            quadratic.append(weighted(weight, squares))
        else:
            others.append(weighted(weight, term))
    whole = added(quadratic)
    if not quadratic or attempt.is_proved(whole, attempt.wanted) or not _could_be_convex(quadratic, attempt):
        return None
    is_upright = attempt.wanted is CONVEX
    verdict = _verdict(whole if is_upright else -whole, attempt)
    if verdict is False:
        return None
    if verdict is None:
        attempt.require(IsConvexQuadratic(whole, Sign.NONNEGATIVE if is_upright else Sign.NONPOSITIVE))
    return added([ConvexQuadratic(whole) if is_upright else -ConvexQuadratic(negated(whole)), *others])
