"""A proof of convexity as a table: each sub-expression, its curvature, and the rule that gave it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from karush.compiler.convexity.proof import Claim, Proof
from karush.compiler.convexity.steps import Step
from karush.dsl.atoms import Norm, Power
from karush.dsl.atoms.curve import Curve
from karush.dsl.nodes import Node, Number, Symbol
from karush.dsl.printing import latex_words, to_latex, to_text
from karush.dsl.problem import Constraint, Problem
from karush.dsl.properties import Curvature

# Longer expressions do not widen the first column.
COLUMN_WIDTH = 56


class Row(NamedTuple):
    depth: int
    item: Node | Constraint
    verdict: str
    rule: str
    is_rewritten: bool = False  # whether it is another spelling of the row above


def _abridged(step: Step) -> Step:
    """||A x - b||^2 is proved as a sum of squares, which no reader needs to be shown."""
    if not (step.holds and isinstance(step.written, Power) and isinstance(norm := step.written.args[0], Norm)):
        return step
    inner = next((each for each in step.walk() if each.written == norm.args[0]), None)
    if inner is None or inner.curvature is not Curvature.AFFINE or step.curvature is not Curvature.CONVEX:
        return step
    kind = "a squared norm" if step.written.args[1] == Number(2) else "a power of a norm"
    return replace(step, rule=f"{kind} of an affine argument", parts=(inner,), is_rewrite=False)


def _rows(step: Step, depth: int, seen: set[Node], is_rewritten: bool = False) -> Iterator[Row]:
    step = _abridged(step)
    is_repeat = step.written in seen and step.holds
    seen.add(step.written)
    verdict = step.curvature.value if step.holds else f"must be {step.curvature.value}"
    rule = step.rule if step.holds or not step.parts or step.is_rewrite else ""
    yield Row(depth, step.written, verdict, "as above" if is_repeat and step.parts else rule, is_rewritten)
    if step.is_rewrite and isinstance(step.parts[0].written, Curve):  # it would print as the same expression
        step = step.parts[0]
    for part in () if is_repeat else step.parts:
        if part.curvature is not Curvature.CONSTANT and (step.is_rewrite or not isinstance(part.written, Symbol)):
            yield from _rows(part, depth + (not step.is_rewrite), seen, step.is_rewrite)


def _claim_rows(claim: Claim, seen: set[Node]) -> Iterator[Row]:
    if claim.constraint is None:
        yield from _rows(claim.steps[0], 0, seen)
        return
    curved = [step for step in claim.steps if step.curvature not in (Curvature.AFFINE, Curvature.CONSTANT) or step.rule]
    sides = f" {claim.constraint.comparison} ".join(step.curvature.value for step in claim.steps)
    yield Row(0, claim.constraint, "a convex set" if claim.holds else "not proved convex", sides if claim.holds else "")
    for step in curved:
        yield from _rows(step, 1, seen)


class Explanation:
    def __init__(self, proof: Proof, problem: Problem) -> None:
        self.conditions, self.is_convex, self._lets = proof.conditions, proof.failure is None, problem.lets
        seen: set[Node] = set()
        self.sections: dict[str, list[Row]] = {}
        for claim in proof.claims:
            title = "domains" if claim.is_domain else "subject to" if claim.constraint else problem.sense
            self.sections.setdefault(title, []).extend(_claim_rows(claim, seen))

    def __str__(self) -> str:
        def first_cell(row: Row) -> str:
            return "  " * (row.depth + 1) + "= " * row.is_rewritten + to_text(row.item, self._lets)

        rows = [row for section in self.sections.values() for row in section]
        width = min(COLUMN_WIDTH, max(len(first_cell(row)) for row in rows))
        lines = []
        for title, section in self.sections.items():
            lines.append(title)
            lines += (f"{first_cell(row):{width}}  {': '.join(filter(None, row[2:4]))}" for row in section)
        return "\n".join([*lines, f"The model is {self.conditions if self.is_convex else 'not proved convex'}."])

    __repr__ = __str__

    def latex(self) -> str:
        lines = []
        for title, section in self.sections.items():
            lines.append(rf"\textbf{{{title}}} &")
            for row in section:
                expression = r"\quad " * (row.depth + 1) + "{}= " * row.is_rewritten + to_latex(row.item, self._lets)
                lines.append(f"{expression} & {latex_words(': '.join(filter(None, row[2:4])))}")
        verdict = self.conditions.latex() if self.is_convex else r"\text{not proved convex}"
        lines.append(rf"\text{{The model is }} {verdict}. &")
        return "\\begin{array}{ll}\n" + " \\\\\n".join(lines) + "\n\\end{array}"

    def _repr_latex_(self) -> str:
        return f"$${self.latex()}$$"
