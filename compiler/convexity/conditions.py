"""Conditions on the data under which a model is convex, and their checks."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import scipy.sparse

from karush.compiler.definite import psd_violation
from karush.compiler.evaluate import Evaluator
from karush.compiler.rewriting.forms import from_form, linear_form, parameters_in
from karush.dsl.algebra import Add
from karush.dsl.atoms.settings import ONE
from karush.dsl.constants import KernelMatrix
from karush.dsl.nodes import Node, Symbol, walk
from karush.dsl.printing import to_latex, to_text
from karush.dsl.properties import Sign
from karush.errors import ConvexityError, Span

# A sum may miss zero by this share of its terms' sizes.
ROUNDING = 4 * float(np.finfo(float).eps)


def extremes(node: Node, evaluate: Evaluator) -> tuple[float, float]:
    """The least and the greatest entry. What cancels to within rounding counts as zero."""
    if isinstance(node, Symbol) and not node.shape:
        return (float(evaluate(node)),) * 2
    with np.errstate(all="ignore"):
        value = evaluate(node)
        if isinstance(node, Add) and node.rank < 2:
            noise = ROUNDING * sum(np.abs(evaluate(term)) for term in node.args)
            value = np.where(np.abs(value) < noise, 0.0, value) if np.isfinite(noise).all() else value
    value = value if scipy.sparse.issparse(value) else np.asarray(value)
    return (float(value.min()), float(value.max())) if all(value.shape) else (0.0, 0.0)


def sign_between(low: float, high: float) -> Sign:
    if low > 0 or high < 0:
        return Sign.POSITIVE if low > 0 else Sign.NEGATIVE
    if low == 0:
        return Sign.ZERO if high == 0 else Sign.NONNEGATIVE
    return Sign.NONPOSITIVE if high == 0 else Sign.UNKNOWN


@dataclass(frozen=True)
class Condition:
    """Something that must be true of `node`. The `span` marks the term that needs it."""

    node: Node
    sign: Sign = Sign.NONNEGATIVE
    span: Span | None = field(default=None, compare=False)

    def breach(self, evaluate: Evaluator) -> str | None:
        """How the data breaks the condition, or None if it holds."""
        raise NotImplementedError

    @property
    def quality(self) -> str:
        raise NotImplementedError

    def __str__(self) -> str:
        return f"{to_text(self.node)} is {self.quality}"

    def latex(self) -> str:
        return rf"{to_latex(self.node)} \text{{ is {self.quality}}}"

    def error(self, breach: str) -> ConvexityError:
        names = " and ".join(symbol.label for symbol in parameters_in(self.node)) or "the sizes"
        return ConvexityError(
            f"The model is convex if {self}, but {breach}.",
            self.span or self.node.span,
            f"Check the data for {names}, or pass local=True for a local optimum.",
        )


class HasSign(Condition):
    @property
    def relation(self) -> tuple[Node, str, Node]:
        """The condition as a person would put it: mix <= 1 rather than 1 - mix >= 0."""
        form = linear_form(self.node)
        lead = next((k for term, k in form.items() if term != ONE), 1)
        left = {term: k / lead for term, k in form.items() if term != ONE and k / lead > 0}
        right = {term: -k / lead for term, k in form.items() if term not in left}
        symbol = ">" if (Sign.NONNEGATIVE in self.sign) == (lead > 0) else "<"
        return from_form(left), symbol if Sign.NONZERO in self.sign else f"{symbol}=", from_form(right)

    def __str__(self) -> str:
        left, symbol, right = self.relation
        return f"{to_text(left)} {symbol} {to_text(right)}"

    def latex(self) -> str:
        left, symbol, right = self.relation
        symbol = {">=": r"\ge", "<=": r"\le"}.get(symbol, symbol)
        return f"{to_latex(left)} {symbol} {to_latex(right)}"

    def breach(self, evaluate: Evaluator) -> str | None:
        if self.sign in sign_between(*extremes(self.node, evaluate)):
            return None
        left, symbol, right = self.relation
        shown = left if not parameters_in(right) else left - right
        worst = extremes(shown, evaluate)[symbol.startswith("<")]
        return f"{to_text(shown)} {'has the entry' if shown.shape else 'is'} {worst:.6g}"


class IsSemidefinite(Condition):
    @property
    def quality(self) -> str:
        return "psd" if Sign.NONNEGATIVE in self.sign else "negative semidefinite"

    def breach(self, evaluate: Evaluator) -> str | None:
        matrix = evaluate(self.node)
        if Sign.NONNEGATIVE in self.sign:
            return psd_violation(matrix)
        return psd_violation(-matrix) and "it has a positive eigenvalue"


class IsWhole(Condition):
    @property
    def quality(self) -> str:
        return "a whole number, at least 0"

    def breach(self, evaluate: Evaluator) -> str | None:
        value = float(evaluate(self.node))
        return None if value >= 0 and value % 1 == 0 else f"it is {value:.6g}"


class IsConvexQuadratic(Condition):
    """Its Hessian is assembled when the model is lowered, and is checked there."""

    @property
    def quality(self) -> str:
        return f"{'convex' if Sign.NONNEGATIVE in self.sign else 'concave'} as a whole"

    def breach(self, evaluate: Evaluator) -> str | None:
        return None


class Conditions(tuple[Condition, ...]):
    def __str__(self) -> str:
        return f"convex if {_listed(list(map(str, self)), ', ', ' and ')}" if self else "convex"

    def latex(self) -> str:
        listed = _listed([condition.latex() for condition in self], r",\ ", r" \text{ and } ")
        return rf"\text{{convex if }} {listed}" if self else r"\text{convex}"

    def check(self, evaluate: Evaluator) -> ConvexityError | None:
        for condition in self:
            if breach := condition.breach(evaluate):
                return condition.error(breach)
        return None


def _listed(items: list[str], comma: str, conjunction: str) -> str:
    return conjunction.join(filter(None, [comma.join(items[:-1]), *items[-1:]]))


class Readings:
    """What an analysis has looked up in the data. It serves any other data that gives the same answers."""

    def __init__(self, evaluate: Evaluator | None) -> None:
        self.evaluate = evaluate
        self.signs: dict[Node, Sign] = {}
        self.verdicts: dict[Condition, bool] = {}

    def sign(self, node: Node) -> Sign:
        if self.evaluate and node not in self.signs:
            # A kernel matrix, or one like it, is too costly to form just for a sign.
            is_costly = any(isinstance(part, KernelMatrix) for part in walk(node))
            self.signs[node] = Sign.UNKNOWN if is_costly else sign_between(*extremes(node, self.evaluate))
        return self.signs.get(node, Sign.UNKNOWN)

    def allows(self, condition: Condition) -> bool:
        if self.evaluate and condition not in self.verdicts:
            self.verdicts[condition] = condition.breach(self.evaluate) is None
        return self.verdicts.get(condition, True)

    def agree_with(self, other: Readings) -> bool:
        """Whether every sign that was relied on is also found in the other's data."""
        return all(not sign or sign in other.sign(node) for node, sign in self.signs.items())
