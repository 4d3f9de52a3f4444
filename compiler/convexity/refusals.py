"""The error for a model that is not proved convex: where, which rule, how to mend it, and two points that show it."""

from __future__ import annotations

from karush.compiler.convexity.counterexample import counterexample
from karush.compiler.convexity.facts import ModelFacts
from karush.compiler.convexity.proof import Claim
from karush.compiler.convexity.steps import Step
from karush.compiler.evaluate import Evaluator
from karush.compiler.rewriting.forms import is_affine, polynomial_degree, weighted_terms
from karush.dsl import atoms
from karush.dsl.algebra import Bilinear, Div, Mul, Neg
from karush.dsl.constants import Inv
from karush.dsl.nodes import Node, walk
from karush.dsl.printing import to_text
from karush.dsl.problem import Constraint, Problem
from karush.dsl.properties import Curvature, Sign
from karush.errors import ConvexityError

LOCAL = "To look for a local optimum instead, pass local=True."


def _quoted(node: Node) -> str:
    text = " ".join(node.span.text.split()) if node.span else to_text(node)
    return f"`{text}`"


def _demand(claim: Claim, trail: list[Step], sense: str) -> str:
    """Why the faulty part must have the curvature that it lacks."""
    fault = trail[-1]
    for step in trail[-2::-1]:
        if step.curvature is not fault.curvature and not step.is_rewrite:
            if isinstance(step.written, Neg):
                return "it is subtracted"
            if isinstance(step.written, atoms.Atom):
                return f"it stands inside {_quoted(step.written)} ({step.rule})"
            is_flipped = fault.curvature is not Curvature.AFFINE
            return "its weight is negative" if is_flipped else f"{_quoted(step.written)} takes it with both signs"
    if claim.constraint is None:
        return f"it is {'minimised' if sense == 'minimize' else 'maximised'}"
    if claim.is_domain:
        return f"the model is defined only where {to_text(claim.constraint)}"
    if fault.curvature is Curvature.AFFINE:
        return f"it is in {'an equality' if claim.constraint.comparison == '=' else 'a matrix inequality'}"
    return f"it is on the {'smaller' if fault.curvature is Curvature.CONVEX else 'greater'} side of an inequality"


def _by_roots(claim: Claim, fault: Step) -> str | None:
    """`x y >= 1` and `||z||^2 <= t^2` give convex sets, but their multipliers give no convex Lagrangian."""
    constraint, node = claim.constraint, fault.written
    is_product = isinstance(node, Mul) and all(arg.variables for arg in node.args)
    if not constraint or fault.curvature is not Curvature.CONCAVE or not (is_product or isinstance(node, atoms.Power)):
        return None
    small, large = constraint.sides
    is_monomial = [term for _, term in weighted_terms(large)] == [node] and polynomial_degree(node) == 2
    if not is_monomial or not (small.is_constant or polynomial_degree(small) == 2):
        return None
    roots = Constraint(atoms.Sqrt(constraint.lhs), constraint.comparison, atoms.Sqrt(constraint.rhs))
    signs = " and ".join(f"{to_text(arg)} >= 0" for arg in node.args if arg.variables)
    return f"Where {signs}, take the root of both sides: `{to_text(roots)}`."


def _advice(claim: Claim, fault: Step, facts: ModelFacts) -> str | None:
    node, comparison = fault.written, claim.constraint.comparison if claim.constraint else None
    if fault.curvature is Curvature.AFFINE and comparison == "=":
        return "Only affine equalities are convex. If the optimum pushes against one side, write <= or >= instead."
    if comparison in ("<<", ">>") and polynomial_degree(node) == 2:
        return "Use a Schur complement: X' X << Y is [Y, X'; X, eye(m)] >> 0."
    if comparison in ("<<", ">>") and isinstance(node, Inv):
        return "Use a Schur complement: inv(P) << Y is [Y, eye(n); eye(n), P] >> 0."
    if isinstance(node, atoms.Norm | atoms.AbsPower) and facts.interval(node.args[1])[1] < 1:
        return "An exponent below 1 is not convex. The nearest convex choice is the 1-norm."
    if isinstance(node, atoms.Min | atoms.Minimum) and fault.curvature is Curvature.CONVEX:
        return "A minimum of convex functions is seldom convex. Fix which one is least, solve, and choose again."
    if any(isinstance(part, atoms.Det) for part in (node, *node.args)):
        return "log_det(X) is concave, and so is det(X)^(1/n) where X is declared n x n. Both grow with det(X)."
    if advice := _by_roots(claim, fault):
        return advice
    if isinstance(node, Div | atoms.Power):
        base = node.args[isinstance(node, Div)]
        if is_affine(base) and not facts.sign(base).weak and ("only where" in fault.rule or isinstance(node, Div)):
            return (
                f"If {to_text(base)} is meant to be positive, declare that, or add the constraint {to_text(base)} >= 0."
            )
    if isinstance(node, Div) and node.args[0].variables and facts.sign(node.args[1]).weak:
        if comparison:
            return "Multiply both sides by the denominator."
        return "For a ratio whose two parts scale alike, fix one of them at 1 by a constraint, and optimise the other."
    if isinstance(node, Bilinear) and all(arg.variables for arg in node.args):
        left, right = node.args
        if not left.variables & right.variables:
            return f"It is affine once {' and '.join(sorted(right.variables))} is given as data, so you can alternate."
        if not all(Sign.NONNEGATIVE in facts.sign(arg) for arg in node.args) and polynomial_degree(node) > 2:
            return "If its factors are meant to be positive, declare that."
    return None


def refusal(
    claim: Claim, problem: Problem, facts: ModelFacts, unknown: list[Node], evaluate: Evaluator | None
) -> ConvexityError:
    trail = next(step for step in claim.steps if not step.holds).trail()
    fault = trail[-1]
    marked = next((step.written for step in trail[::-1] if step.written.span), fault.written)
    span = marked.span or (claim.constraint.span if claim.constraint else None)
    is_whole = marked is fault.written or any(s.written is marked and s.curvature is fault.curvature for s in trail)
    subject = _quoted(marked) if is_whole else f"in {_quoted(marked)}, {_quoted(fault.written)}"
    message = (
        f"The model is not proved convex: {subject} must be {fault.curvature.value}, "
        f"as {_demand(claim, trail, problem.sense)}, but {fault.rule}."
    )
    deciding = [to_text(power) for power in unknown if power in walk(*(step.written for step in trail[-2:]))]
    advice = _advice(claim, fault, facts)
    if deciding:
        advice = f"This depends on the exponent {deciding[0]}: declare its range, or give its value."
    error = ConvexityError(message, span, "\n".join(filter(None, [advice, LOCAL])))
    return error if deciding or claim.is_domain else with_counterexample(error, claim, problem, facts, evaluate)


def with_counterexample(
    error: ConvexityError, claim: Claim, problem: Problem, facts: ModelFacts, evaluate: Evaluator | None
) -> ConvexityError:
    found = counterexample(claim, problem, facts, evaluate)
    if found is None:
        return error
    message = error.message.replace("is not proved convex", "is not convex as written")
    return ConvexityError(message, error.span, f"{found}\n{error.hint}")
