"""Proves that an expression is convex, concave or affine: by the composition rules, with rewriting where it helps.

The search runs from the top down, since what is wanted of a part depends on where it stands. It runs twice: the
second time, which most models never need, the rules of last resort take part.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from karush.compiler.convexity.conditions import Condition
from karush.compiler.convexity.needs import Finder, Needs, together
from karush.compiler.convexity.steps import Step
from karush.compiler.rewriting import RULES, Rule, Stage
from karush.compiler.rewriting.forms import added, is_affine, negated
from karush.compiler.rewriting.quadratic_forms import is_plain_form
from karush.dsl.algebra import Add, Bilinear, Div, Linear, Neg, Sum, spread
from karush.dsl.atoms import Atom
from karush.dsl.atoms.quadratic import ConvexQuadratic
from karush.dsl.atoms.settings import ZERO
from karush.dsl.nodes import Node
from karush.dsl.printing import to_text
from karush.dsl.problem import Constraint
from karush.dsl.properties import Curvature, Monotonicity, Sign
from karush.errors import Span

CONVEX, CONCAVE, AFFINE = Curvature.CONVEX, Curvature.CONCAVE, Curvature.AFFINE
OPPOSITE = {CONVEX: CONCAVE, CONCAVE: CONVEX, AFFINE: AFFINE}
# The search gives up after this many rewrites inside one another, or this many inner ones that lead nowhere.
NESTED_REWRITES = 12
FAILED_REWRITES = 2000


class Attempt:
    """What one rule, or one use of the composition rules, may ask for. It is the `Context` of the rewriting rules."""

    def __init__(self, prover: Prover, wanted: Curvature) -> None:
        self.prover, self.wanted = prover, wanted
        self.conditions: list[Condition] = []
        self.domains: list[Constraint] = []
        self._granted: dict[Node, Sign] = {}

    def sign(self, node: Node) -> Sign:
        return self.prover.facts.sign(node) | self._granted.get(node, Sign.UNKNOWN)

    def interval(self, node: Node) -> tuple[float, float]:
        return self.prover.facts.interval(node)

    def accept(self, needs: Needs) -> bool:
        self.conditions += needs or ()
        return needs is not None

    def grant(self, sign: Sign, *nodes: Node) -> bool:
        is_granted = self.accept(together(self.prover.finder.sign(node, sign) for node in nodes))
        self._granted.update(dict.fromkeys(nodes if is_granted else (), sign))
        return is_granted

    def grant_psd(self, matrix: Node) -> bool:
        return self.accept(self.prover.finder.semidefinite(matrix, Sign.NONNEGATIVE))

    def require(self, condition: Condition) -> bool:
        return self.accept(self.prover.finder.stated(condition))

    def settle(self, node: Node) -> None:
        self.domains.append(Constraint(node, ">=", ZERO))

    def is_proved(self, node: Node, wanted: Curvature, for_all_data: bool = False) -> bool:
        """Whether the node has this curvature without the last resorts."""
        step = self.prover.search(node, wanted, False)
        return step.holds and not (for_all_data and any(part.conditions for part in step.walk()))

    def step(
        self, written: Node, node: Node, rule: str, parts: tuple[Step, ...] = (), is_rewrite: bool = False
    ) -> Step:
        conditions = tuple(replace(condition, span=written.span) for condition in self.conditions)
        holds = all(part.holds for part in parts)
        return Step(written, node, self.wanted, rule, parts, conditions, tuple(self.domains), holds, is_rewrite)

    def refusal(self, node: Node, reason: str) -> Step:
        return Step(node, node, self.wanted, reason, holds=False)


class Prover:
    def __init__(self, finder: Finder) -> None:
        self.finder, self.facts = finder, finder.facts
        self._steps: dict[tuple[Node, Curvature, bool, Span | None], Step] = {}
        self._open: set[tuple[Node, Curvature, bool]] = set()
        self._nesting = self._failures = self.wasted_effort = 0

    def prove(self, node: Node, wanted: Curvature) -> Step:
        try:
            step = self.search(node, wanted, False)
            return step if step.holds or wanted is AFFINE else self.search(node, wanted, True)
        except RecursionError:
            self._open, self._nesting = set(), 0
            return Attempt(self, wanted).refusal(node, "it is nested too deeply for the rules to follow")

    def search(self, node: Node, wanted: Curvature, thorough: bool) -> Step:
        if is_affine(node):
            return Step(node, node, Curvature.CONSTANT if node.is_constant else AFFINE, "")
        goal = (node, wanted, thorough)
        if goal in self._open:
            return Attempt(self, wanted).refusal(node, "no rule applies to it")
        key = (*goal, node.span)
        if key not in self._steps:
            self._open.add(goal)
            self._steps[key] = self._best(node, wanted, thorough)
            self._open.remove(goal)
        return self._steps[key]

    def _best(self, node: Node, wanted: Curvature, thorough: bool) -> Step:
        """The first step that holds; failing that, the one that best shows why."""
        if thorough:
            if (step := self.search(node, wanted, False)).holds:
                return step
            for step in self._rewrites(Stage.AS_A_WHOLE, node, wanted, thorough):
                if step.holds:
                    return step
        failures = []
        for step in self._ordinary_steps(node, wanted, thorough):
            if step.holds:
                return step
            failures.append(step)
        return failures[0]

    def _ordinary_steps(self, node: Node, wanted: Curvature, thorough: bool) -> Iterator[Step]:
        yield from self._rewrites(Stage.ALWAYS, node, wanted, thorough)
        yield from self._compositions(node, wanted, thorough)
        yield from self._rewrites(Stage.IF_NEEDED, node, wanted, thorough)
        if thorough:
            yield from self._rewrites(Stage.AFTER_PARTS, node, wanted, thorough)

    def _rewrites(self, stage: Stage, node: Node, wanted: Curvature, thorough: bool) -> Iterator[Step]:
        for rule in RULES[stage]:
            can_go_on = stage is Stage.ALWAYS or (self._nesting < NESTED_REWRITES and self._failures < FAILED_REWRITES)
            if can_go_on and isinstance(node, rule.kinds) and (step := self._rewrite(rule, node, wanted, thorough)):
                self._failures += self._nesting > 0 and not step.holds
                yield step

    def _rewrite(self, rule: Rule, node: Node, wanted: Curvature, thorough: bool) -> Step | None:
        attempt = Attempt(self, wanted)
        result = rule.action(node, attempt)
        if result is None or (result := spread(result, node.shape)) == node:
            return None
        self._nesting += 1
        inner = self.search(result, wanted, thorough)
        self._nesting -= 1
        return attempt.step(node, placed(inner.node, node.span), rule.reason, (inner,), is_rewrite=True)

    def _compositions(self, node: Node, wanted: Curvature, thorough: bool) -> Iterator[Step]:
        attempt = Attempt(self, wanted)
        if isinstance(node, ConvexQuadratic) and wanted is CONVEX:
            yield attempt.step(node, node, "its Hessian is semidefinite")
        elif isinstance(node, Atom):
            yield self._atom(node, attempt, thorough)
        elif isinstance(node, Linear):
            inner = OPPOSITE[wanted] if isinstance(node, Neg) else wanted if node.increasing else AFFINE
            rule = f"the negative of a {inner.value} expression" if isinstance(node, Neg) else ""
            rule = f"a sum of {wanted.value} terms" if isinstance(node, Add | Sum) else rule
            yield self._descend(
                node, attempt, rule or f"made of {wanted.value} parts", [inner] * len(node.args), thorough
            )
        elif isinstance(node, Bilinear | Div) and node.args[1].is_constant:
            yield from self._weighted(node, node.args[1], wanted, thorough)
        elif isinstance(node, Bilinear) and node.args[0].is_constant:
            yield from self._weighted(node, node.args[0], wanted, thorough)
        elif is_plain_form(node):
            yield self._quadratic_form(node, attempt, thorough)
        elif isinstance(node, Bilinear | Div):
            verb = (
                "divides by an expression that holds"
                if isinstance(node, Div)
                else "multiplies two expressions that hold"
            )
            yield attempt.refusal(node, f"it {verb} variables")
        else:
            yield attempt.refusal(node, "of a variable, this function is neither convex nor concave")

    def _descend(self, node: Node, attempt: Attempt, rule: str, wanted: list[Curvature], thorough: bool) -> Step:
        parts = tuple(self.search(arg, own, thorough and own is not AFFINE) for arg, own in zip(node.args, wanted))
        return attempt.step(node, node.rebuilt(*(part.node for part in parts), *node.args[len(parts) :]), rule, parts)

    def _weighted(self, node: Node, weight: Node, wanted: Curvature, thorough: bool) -> Iterator[Step]:
        if wanted is not AFFINE:
            for sign, inner, word in (
                (Sign.NONNEGATIVE, wanted, "negative"),
                (Sign.NONPOSITIVE, OPPOSITE[wanted], "positive"),
            ):
                attempt = Attempt(self, wanted)
                if attempt.grant(sign, weight):
                    kind = "combination" if weight.shape else "multiple"
                    rule = f"a non-{word} {kind} of a {inner.value} expression"
                    yield self._descend(node, attempt, rule, [inner] * 2, thorough)
        attempt = Attempt(self, wanted)
        step = self._descend(node, attempt, "an affine expression times data", [AFFINE] * 2, False)
        yield (
            step
            if step.holds or wanted is AFFINE
            else attempt.refusal(node, f"the weights {to_text(weight)} have both signs")
        )

    def _quadratic_form(self, node: Node, attempt: Attempt, thorough: bool) -> Step:
        core, image = node.args
        matrix = next(arg for arg in image.args if arg.is_constant)
        sign, word = (Sign.NONNEGATIVE, "positive") if attempt.wanted is CONVEX else (Sign.NONPOSITIVE, "negative")
        if attempt.wanted is AFFINE or not is_affine(core):
            return attempt.refusal(
                node, "it is a quadratic form" + ("" if is_affine(core) else " in an argument that is not affine")
            )
        if not attempt.accept(self.finder.semidefinite(matrix, sign)):
            return attempt.refusal(node, f"{to_text(matrix)} is not {word} semidefinite")
        return attempt.step(node, node, f"a quadratic form with a {word} semidefinite matrix")

    def _atom(self, atom: Atom, attempt: Attempt, thorough: bool) -> Step:
        wanted, own = attempt.wanted, atom.curvature(attempt)
        if any(setting.variables for setting in atom.settings):
            return attempt.refusal(atom, "a variable stands where this function takes only data")
        if own is Curvature.UNKNOWN:
            return attempt.refusal(atom, "with these settings the function is neither convex nor concave")
        for needed in atom.requirements(attempt):
            low, high = needed.sides
            if not attempt.grant(Sign.NONNEGATIVE, added([high, negated(low)])):
                return attempt.refusal(
                    atom, f"it is {own.value} only where {to_text(needed)}, which the model does not give"
                )
        if own not in (wanted, AFFINE):
            return attempt.refusal(atom, f"it is a {own.value} function")
        attempt.domains += atom.domain(attempt)
        trends = [self._trend(atom, index, attempt) for index in range(len(atom.operands))]
        inner = {Monotonicity.INCREASING: wanted, Monotonicity.DECREASING: OPPOSITE[wanted]}
        words = {trend.value for trend, operand in zip(trends, atom.operands) if not is_affine(operand)}
        rule = f"a {own.value} function" + (
            f", {' and '.join(sorted(words))} here" if words else " of an affine argument"
        )
        return self._descend(atom, attempt, rule, [inner.get(trend, AFFINE) for trend in trends], thorough)

    def _trend(self, atom: Atom, index: int, attempt: Attempt) -> Monotonicity:
        """How the atom moves with one operand, given the sign of that operand if conditions on data can settle it."""
        operand = atom.args[index]
        if is_affine(operand):
            return Monotonicity.NONE
        for sign in (Sign.UNKNOWN, Sign.NONNEGATIVE, Sign.NONPOSITIVE):
            trial = Attempt(self, attempt.wanted)
            if trial.grant(sign, operand) and (trend := atom.monotonicity(index, trial)) is not Monotonicity.NONE:
                attempt.conditions += trial.conditions
                return trend
        # Some signs show only after rewriting, as that of x' inv(P) x does.
        if (step := self.search(operand, CONVEX, False)).holds and not any(part.conditions for part in step.walk()):
            rewritten = type(atom)(*atom.args[:index], step.node, *atom.args[index + 1 :], **atom.options)
            return rewritten.monotonicity(index, attempt)
        return Monotonicity.NONE


def placed(node: Node, span: Span | None) -> Node:
    """The node, with its new nonlinear parts tied to the text that they came from."""
    if node.span or span is None or is_affine(node):
        return node
    return type(node)(*(placed(arg, span) for arg in node.args), span=span, **node.options)
