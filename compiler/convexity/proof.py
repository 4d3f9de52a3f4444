"""The proof for a whole model: its objective, its constraints, and the domains that rewriting would lose."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from karush.compiler.convexity.conditions import Condition, Conditions, HasSign, Readings
from karush.compiler.convexity.facts import ModelFacts, inequalities, is_linear
from karush.compiler.convexity.needs import Finder
from karush.compiler.convexity.prover import AFFINE, CONCAVE, CONVEX, Prover
from karush.compiler.convexity.steps import Step
from karush.compiler.rewriting.forms import added, is_affine, negated
from karush.dsl.atoms.settings import ZERO
from karush.dsl.nodes import Node
from karush.dsl.problem import Constraint, Problem
from karush.dsl.properties import Sign

SIDES = {"<=": (CONVEX, CONCAVE), ">=": (CONCAVE, CONVEX)}


class Claim(NamedTuple):
    """The steps for the objective (which has no constraint), or for the two sides of a constraint."""

    constraint: Constraint | None
    steps: tuple[Step, ...]
    is_domain: bool = False

    @property
    def holds(self) -> bool:
        return all(step.holds for step in self.steps)

    @property
    def rewritten(self) -> Constraint:
        assert self.constraint is not None
        return replace(self.constraint, lhs=self.steps[0].node, rhs=self.steps[1].node)


@dataclass
class Proof:
    claims: list[Claim]
    conditions: Conditions
    facts: ModelFacts

    @property
    def failure(self) -> Claim | None:
        return next((claim for claim in self.claims if not claim.holds), None)


def _claim(constraint: Constraint, prover: Prover) -> Claim:
    left, right = SIDES.get(constraint.comparison, (AFFINE, AFFINE))
    claim = Claim(constraint, (prover.prove(constraint.lhs, left), prover.prove(constraint.rhs, right)))
    if claim.holds or is_affine(constraint.lhs) or is_affine(constraint.rhs):
        return claim
    # Only the difference of the sides matters, to the set and to the multiplier.
    joint = Claim(constraint, (prover.prove(constraint.lhs - constraint.rhs, left), prover.prove(ZERO, right)))
    return joint if joint.holds else claim


def _claims(problem: Problem, facts: ModelFacts, readings: Readings) -> list[Claim]:
    """Whatever fails is tried again with the facts from the constraints and domains that were proved meanwhile."""
    wanted = CONVEX if problem.sense == "minimize" else CONCAVE
    goals: list[Constraint | None] = [None, *problem.constraints]
    claims: list[Claim | None] = [None] * len(goals)
    used: set[Constraint] = set()
    while True:
        prover = Prover(Finder(facts, readings))
        settled = [
            claim
            if claim and claim.holds
            else (_claim(goal, prover) if goal else Claim(None, (prover.prove(problem.objective, wanted),)))
            for claim, goal in zip(claims, goals)
        ]
        if all(claim.holds for claim in settled):
            return settled
        domains = [_claim(domain, prover) for domain in facts.domains() if not is_linear(domain)]
        proved = [claim for claim in (*settled, *domains) if claim.holds and claim.constraint]
        fresh = {claim.constraint: claim for claim in proved if claim.constraint and claim.constraint not in used}
        fresh = {constraint: claim for constraint, claim in fresh.items() if not is_linear(constraint)}
        # A domain that was proved under a condition must not lend its fact, as that proof is not kept.
        fresh = {c: claim for c, claim in fresh.items() if claim in settled or not _conditions([claim])}
        if not fresh:
            return settled
        used.update(fresh)
        facts.add(*(found for constraint in fresh for found in inequalities(constraint)))
        claims = list(settled)


def _conditions(claims: list[Claim]) -> list[Condition]:
    found: dict[Condition, None] = {}
    seen: set[Step] = set()

    def visit(step: Step, above: Step) -> None:
        above = step if step.written.span else above
        if step not in seen:
            seen.add(step)
            for condition in step.conditions:
                found.setdefault(replace(condition, span=above.written.span))
            for part in step.parts:
                visit(part, above)

    for claim in claims:
        for step in claim.steps:
            visit(step, step)
    strict = {c.node for c in found if isinstance(c, HasSign) and c.sign == Sign.POSITIVE}
    return [c for c in found if not (isinstance(c, HasSign) and c.sign == Sign.NONNEGATIVE and c.node in strict)]


def _suppose(facts: ModelFacts, conditions: list[Condition]) -> None:
    for condition in conditions:
        if isinstance(condition, HasSign):
            facts.suppose(condition.node, condition.sign)


def _lost_domains(problem: Problem, claims: list[Claim], facts: ModelFacts, readings: Readings) -> list[Claim]:
    """A claim for each domain of the written model that the rewritten one does not keep by itself."""
    steps = [step for claim in claims for root in claim.steps for step in root.walk()]
    if not any(step.is_rewrite for step in steps):
        return []
    kept = {domain for step in steps for domain in step.domains}
    # A rule that vouches for a domain has handed it on to its result, which may be rewritten in its turn.
    heirs = [step.parts[0].written for step in steps if step.is_rewrite and step.domains]
    lost = [domain for domain in dict.fromkeys(facts.domains(*heirs)) if domain not in kept]
    if not lost:
        return []
    # These facts leave out the written domains, which must not vouch for themselves.
    bare = ModelFacts(problem, facts.read, use_domains=False)
    conditions = _conditions(claims)
    _suppose(bare, conditions)
    bare.add(*(found for domain in kept for found in inequalities(domain)))
    finder, prover = Finder(bare, readings), Prover(Finder(facts, readings))
    found: list[Claim] = []
    for domain in lost:
        needs = finder.sign(_slack(domain), Sign.NONNEGATIVE) if domain.comparison in SIDES else None
        if needs is not None and set(needs) <= set(conditions):
            continue
        claim = _claim(replace(domain, label=f"domain_{len(found) + 1}"), prover)._replace(is_domain=True)
        if not claim.holds and needs is not None:
            step = Step(_slack(domain), ZERO, CONCAVE, "never negative", conditions=needs)
            claim = Claim(None, (step,), is_domain=True)
        found.append(claim)
    return found


def _slack(constraint: Constraint) -> Node:
    low, high = constraint.sides
    return added([high, negated(low)])


def prove(problem: Problem, readings: Readings) -> Proof:
    facts = ModelFacts(problem, readings.sign if readings.evaluate else None)
    claims = _claims(problem, facts, readings)
    if all(claim.holds for claim in claims):
        claims += _lost_domains(problem, claims, facts, readings)
    conditions = _conditions(claims) if all(claim.holds for claim in claims) else []
    _suppose(facts, conditions)
    return Proof(claims, Conditions(conditions), facts)
