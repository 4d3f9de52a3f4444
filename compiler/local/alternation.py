"""Sums of minima of convex terms: choose the least term of each minimum, solve that convex model, and repeat.

The chosen terms lie above the minima and touch them at the current point, so the value never rises.
"""

from __future__ import annotations

from dataclasses import replace
from math import prod

import numpy as np

from karush.backends.run import Run, Settings, Stopped
from karush.compiler.certificate import Certificate
from karush.compiler.convexity import Analysis, analyse, analyse_with_data
from karush.compiler.evaluate import Evaluator
from karush.compiler.local.found import INTERRUPTED, Found, Values
from karush.compiler.local.signs import rewrite_terms
from karush.compiler.lowering import Lowering, lower
from karush.compiler.solving import Request, solve_program
from karush.dsl.algebra import Add, Mul, Sum
from karush.dsl.atoms.extremes import Extreme, ExtremeEntry
from karush.dsl.nodes import Node, Number, Symbol
from karush.dsl.problem import Bound, Declaration, Problem
from karush.dsl.runtime import dense
from karush.errors import ConvexityError
from karush.function import Array

ITERATIONS = 500
UNCHOSEN = -1


class Choice:
    """A minimum, or a subtracted maximum, as a table with a row for each result and a column for each term."""

    def __init__(self, node: Extreme, number: int, evaluate: Evaluator) -> None:
        self.node, self.axis = node, node.options.get("axis")
        shapes = [node.args[0].shape] if isinstance(node, ExtremeEntry) else [node.shape] * len(node.args)
        self.masks = [Symbol(f"(chosen {number}, {k})", shape) for k, shape in enumerate(shapes)]
        self.shape, self.rows = evaluate.shape(self.masks[0]), prod(evaluate.shape(node))
        self.columns = len(self.masks) * prod(self.shape) // self.rows

    def masked(self, args: list[Node]) -> Node:
        terms = [Mul(mask, arg) for mask, arg in zip(self.masks, args)]
        if len(terms) > 1:
            return Add(*terms)
        return Sum(terms[0], axis=self.axis) if terms[0].shape else terms[0]

    def table(self, evaluate: Evaluator) -> Array:
        values = [np.broadcast_to(dense(evaluate(arg)), self.shape) for arg in self.node.args]
        joined = np.stack(values, axis=-1) if len(values) > 1 else values[0].T if self.axis == "cols" else values[0]
        return np.nan_to_num(-self.node.side * joined.reshape(self.rows, -1), nan=np.inf, posinf=np.inf)

    def values(self, chosen: Array) -> dict[str, Array]:
        table = 1.0 * (chosen[:, None] == np.arange(self.columns))
        parts = list(table.T) if len(self.masks) > 1 else [table.T if self.axis == "cols" else table]
        return {mask.label: part.reshape(self.shape)[()] for mask, part in zip(self.masks, parts)}


class Alternation:
    name = "alternation"
    analysis: Analysis  # of the model with its terms chosen

    def __init__(self, problem: Problem, evaluate: Evaluator) -> None:
        self.problem, self.evaluate, self.choices = problem, evaluate, list[Choice]()
        objective = rewrite_terms(problem.minimand, 1.0, self._rule, evaluate)
        masks = tuple(Declaration(mask, Bound(Number(0))) for choice in self.choices for mask in choice.masks)
        self.masked = replace(problem, sense="minimize", objective=objective, parameters=problem.parameters + masks)
        self.unknowns = sum(prod(evaluate.shape(each.symbol)) for each in problem.variables)

    def _rule(self, node: Node, sign: float) -> Node | None:
        if not isinstance(node, Extreme) or node.side == sign:
            return None
        self.choices.append(choice := Choice(node, len(self.choices), self.evaluate))
        return choice.masked([rewrite_terms(arg, sign, self._rule, self.evaluate) for arg in node.args])

    @classmethod
    def of(cls, problem: Problem, evaluate: Evaluator) -> Alternation | None:
        found = cls(problem, evaluate)
        if not found.choices:
            return None
        everything = {mask.label: np.ones(choice.shape)[()] for choice in found.choices for mask in choice.masks}
        try:
            found.analysis = analyse_with_data(analyse(found.masked), Evaluator({**evaluate.values, **everything}))
        except ConvexityError:
            return None
        return found

    def _solved(self, chosen: list[Array], run: Run) -> Found:
        values, analysis = dict(self.evaluate.values), self.analysis
        for choice, own in zip(self.choices, chosen):
            values |= choice.values(own)
        lowering = Lowering(analysis.problem, Evaluator(values))
        lowered = lower(analysis.problem, analysis.implied, analysis.facts, lowering)
        outcome = solve_program(
            lowered.program, Request(settings=Settings(run.settings.tol, None, run.settings.deadline))
        )
        verdict, status = outcome.verdict, "infeasible" if lowered.contradictions else outcome.status
        if INTERRUPTED in outcome.message:
            raise KeyboardInterrupt
        variables = {name: value[()] for name, value in lowered.values(verdict.candidate.x).items()}
        duals = lowered.by_constraint(verdict.candidate.multipliers, verdict.bound_forces)
        value = float(self._at(variables)(self.problem.minimand))
        certificate = verdict.certificate if status == "optimal" else verdict.certificate._replace(gap=np.inf)
        return Found(variables, value, duals, certificate, f"a convex step was {status}")

    def _at(self, variables: Values) -> Evaluator:
        return Evaluator({**self.evaluate.values, **variables})

    def _tables(self, variables: Values) -> list[Array]:
        evaluate = self._at(variables)
        return [choice.table(evaluate) for choice in self.choices]

    def _seeded(self, run: Run, rng: np.random.Generator, number: int) -> list[Array]:
        """As k-means++ does, fit each term in turn to a few rows, drawn by how badly the terms before fit them."""
        chosen = [np.full(choice.rows, UNCHOSEN) for choice in self.choices]
        seeded = [k for k, choice in enumerate(self.choices) if choice.rows >= 2 * choice.columns]
        at_random = [rng.integers(choice.columns, size=choice.rows) for choice in self.choices]
        chosen = [own if k in seeded else at_random[k] for k, own in enumerate(chosen)]
        losses, tables = [np.ones(choice.rows) for choice in self.choices], None
        for column in range(max((self.choices[k].columns for k in seeded), default=0)):
            for k in (k for k in seeded if column < self.choices[k].columns):
                rows, columns = self.choices[k].rows, self.choices[k].columns
                count = (1, 2 * -(-self.unknowns // columns), rows // columns)[number % 3]
                keys = np.where(chosen[k] == UNCHOSEN, rng.exponential(size=rows) / losses[k], np.nan)
                chosen[k][np.argsort(keys)[: min(count, rows // columns)]] = column
            found = self._solved(chosen, run)
            run.check_clock()
            if not found.is_local:
                return at_random
            tables = self._tables(found.variables)
            losses = [(least := table[:, : column + 1].min(axis=1)) - least.min() for table in tables]
        return at_random if tables is None else [table.argmin(axis=1) for table in tables]

    def _shaken(self, tables: list[Array], chosen: list[Array], tol: float, rng: np.random.Generator) -> list[Array]:
        """Another choice that is worth a try at a fixed point: ties go the other way, and an idle term gets a row."""
        found = []
        for table, own in zip(tables, chosen):
            least, other = table.min(axis=1), own.copy()
            is_tied = table <= (least + tol * np.abs(least).mean())[:, None]
            is_tied[np.arange(len(own)), own] = False
            for row in rng.permutation(np.flatnonzero(is_tied.any(axis=1)))[: 1 + len(own) // 2]:
                other[row] = rng.choice(np.flatnonzero(is_tied[row]))
            idle = np.flatnonzero(np.bincount(other, minlength=table.shape[1]) == 0)
            if len(idle) and len(own) >= table.shape[1]:
                other[least.argmax()] = idle[0]
            found.append(other)
        return found

    def attempt(self, start: Values | None, run: Run, rng: np.random.Generator, number: int) -> Found:
        zeros = {each.symbol.label: np.zeros(self.evaluate.shape(each.symbol))[()] for each in self.problem.variables}
        first, tol = {**zeros, **(start or {})}, run.settings.tol
        best, reason = None, f"it did not converge in {ITERATIONS} iterations"
        try:
            chosen = [t.argmin(axis=1) for t in self._tables(first)] if start else self._seeded(run, rng, number)
            is_trial = False
            for _ in run.iterations(ITERATIONS):
                found = self._solved(chosen, run)
                is_lower = best is None or found.value < best.value - tol * abs(best.value)
                if not found.is_local:
                    best, reason = best or found, found.reason
                    run.check_clock()
                    break
                if is_trial and best and not is_lower:
                    return best
                best, tables = found, self._tables(found.variables)
                following = [table.argmin(axis=1) for table in tables]
                moved = sum(int((new != old).sum()) for new, old in zip(following, chosen))
                run.record(None, found.value, float(moved), 1.0)
                is_trial, chosen = not (moved and is_lower), following
                if is_trial:
                    chosen = self._shaken(tables, following, tol, rng)
                    if all(map(np.array_equal, chosen, following)):
                        return best
        except (Stopped, KeyboardInterrupt) as stop:
            reason = str(stop) or INTERRUPTED
        if best is None:
            duals = [
                np.zeros(self.evaluate.shape(c.lhs if c.lhs.shape else c.rhs)) for c in self.problem.all_constraints
            ]
            best = Found(first, float(self._at(first)(self.problem.minimand)), duals, Certificate(np.inf, 0, 0, tol))
        return replace(best, certificate=best.certificate._replace(dual=np.inf), reason=reason)
