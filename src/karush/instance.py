"""One model with one set of data: lowered, solved, and read back under the user's names."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from karush.backends.program import Candidate
from karush.compiler.binding import as_arrays, bind
from karush.compiler.binding.plan import plan_of
from karush.compiler.certificate import Certifier
from karush.compiler.conflicts import describe_conflict, describe_rows
from karush.compiler.convexity import Analysis, analyse, analyse_with_data
from karush.compiler.evaluate import Unchanged
from karush.compiler.lowering import Lowering, lower
from karush.compiler.oracle import solve_with_oracle
from karush.compiler.room import CarefulEvaluator, within_limits
from karush.compiler.solving import Outcome, Request, solve_program
from karush.dsl.algebra import quoted
from karush.dsl.nodes import size_value
from karush.dsl.problem import Problem
from karush.errors import ConvexityError, DataError, ShapeError
from karush.function import Array
from karush.solution import Named, Solution

if TYPE_CHECKING:
    from karush.model import Model


class Earlier(NamedTuple):
    """The last point of a path, and what has not changed since."""

    instance: Instance
    kept: Unchanged


class Instance:
    @within_limits()
    def __init__(
        self,
        problem: Problem,
        analysis: Analysis,
        arrays: Mapping[str, Any],
        explains: bool = True,
        earlier: Earlier | None = None,
    ) -> None:
        self.began, self.problem = time.perf_counter(), problem
        earlier = earlier if earlier and earlier.instance.problem is problem else None
        try:
            self.values = bind(problem, arrays, earlier.kept.names if earlier else ())
        except DataError:
            from karush.compiler.infinite_costs import with_finite_costs

            if (bounded := with_finite_costs(problem, arrays)) is None:
                raise
            self.problem, self.values, analysis = bounded[0], bind(*bounded), analyse(bounded[0])
        evaluate = CarefulEvaluator(self.values)
        try:
            self._lower(analysis, evaluate, explains, earlier if earlier and self._is_like(earlier.instance) else None)
        except ConvexityError:
            from karush.compiler.infinite_costs import with_finite_exponents

            with np.errstate(all="ignore"):
                if (limit := with_finite_exponents(self.problem, evaluate)) is None:
                    raise
            self.problem = limit
            self._lower(analyse(limit), evaluate, explains)

    def _is_like(self, other: Instance) -> bool:
        sizes = plan_of(self.problem).sizes
        return other.problem is self.problem and all(self.values[size] == other.values[size] for size in sizes)

    def _lower(
        self, analysis: Analysis, evaluate: CarefulEvaluator, explains: bool, earlier: Earlier | None = None
    ) -> None:
        if earlier:
            evaluate.inherit(earlier.instance.lowering.evaluate, earlier.kept)
        with np.errstate(all="ignore"):
            self.analysis = analyse_with_data(analysis, evaluate, explains)
        self.lowering: Lowering = Lowering(self.analysis.problem, evaluate)
        if earlier and earlier.instance.analysis.problem.variables == self.analysis.problem.variables:
            self.lowering.inherit(earlier.instance.lowering, earlier.kept)
        self.lowered = lower(self.analysis.problem, self.analysis.implied, self.analysis.facts, self.lowering)

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: shape for name, (_, shape) in self.lowered.variables.items()}

    def starting_point(self, start: Solution | Mapping[str, Any] | None) -> Candidate | None:
        if start is None:
            return None
        lowered = self.lowered
        x = lowered.point(start_values(start, self.shapes))
        for constraint in lowered.program.constraints:
            if constraint.epigraph is not None:
                x[constraint.epigraph] = np.nan_to_num(constraint(x), posinf=0.0)
        if not isinstance(start, Solution) or start.status == "infeasible":
            return Candidate(x)
        slopes = {t: u for t, u in zip(lowered.program.terms, start.slopes) if u.shape == (t.groups, t.width)}
        return Candidate(x, lowered.multipliers(start.duals), slopes)

    @within_limits()
    def solve(self, request: Request, start: Candidate | None = None) -> Outcome:
        lowered, request = self.lowered, replace(request, start=start or request.start, read=self._named)
        if lowered.contradictions:
            certifier = Certifier(lowered.program, request.settings.tol)
            certifier.optimal(Candidate(np.zeros(lowered.program.size)))
            assert certifier.best is not None
            return Outcome("infeasible", certifier.best, "none", [], describe_rows(lowered.contradictions, []))
        has_oracle = request.backend == "cutting-plane" and request.settings.options.get("oracle") is not None
        outcome = solve_with_oracle(lowered, request) if has_oracle else solve_program(lowered.program, request)
        if outcome.conflict:
            return replace(outcome, message=describe_conflict(lowered, outcome.conflict))
        if outcome.status == "unbounded":
            return replace(outcome, message="The objective improves without limit along `direction`.")
        if outcome.fading:
            message = (
                f"No point is best: {quoted(lowered.origins[outcome.fading])} keeps improving along `direction`, as a "
                "logistic loss does on classes that can be separated, even in part. Add a regulariser such as "
                "lam ||w||^2, or a bound."
            )
            return replace(outcome, message=message)
        return outcome

    def solution(self, outcome: Outcome, model: Model) -> Solution:
        verdict, lowered = outcome.verdict, self.lowered
        sign = 1.0 if self.problem.sense == "minimize" else -1.0
        value = {"infeasible": np.inf, "unbounded": -np.inf}.get(outcome.status, verdict.value)
        if outcome.conflict:
            duals = lowered.by_constraint(outcome.conflict.ray.multipliers, outcome.conflict.bound_forces)
        else:
            duals = lowered.by_constraint(verdict.candidate.multipliers, verdict.bound_forces)
        history = outcome.history if sign > 0 else [step._replace(value=-step.value) for step in outcome.history]
        return Solution(
            status=outcome.status,
            value=float(sign * value + 0.0),
            variables=self._named(verdict.candidate.x),
            duals=named_duals(self.problem, duals, self.values),
            certificate=verdict.certificate,
            backend=outcome.backend,
            history=history,
            message=outcome.message,
            seconds=time.perf_counter() - self.began,
            model=model,
            problem=self.problem,
            data=self.values,
            direction=None if outcome.direction is None else self._named(outcome.direction),
            slopes=[verdict.candidate.slopes[term] for term in lowered.program.terms],
        )

    def _named(self, x: Array) -> Named:
        return Named({name: value[()] for name, value in self.lowered.values(x).items()})


def start_values(start: Any, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Array]:
    if not isinstance(start, Solution | Mapping):
        raise DataError("`start` is a Solution, or a mapping from variables to values.")
    values = as_arrays(start.variables if isinstance(start, Solution) else start)
    for name, value in values.items():
        if name not in shapes:
            raise DataError(f"`start` has {name}, but the variables are {', '.join(shapes)}.")
        if np.squeeze(value).shape != np.empty(shapes[name], dtype=bool).squeeze().shape:
            raise ShapeError(f"`start` gives {name} the shape {value.shape}, but it has the shape {shapes[name]}.")
        if not np.isfinite(value).all():
            raise DataError(f"`start` gives {name} a value that is not finite.")
    return {name: value.reshape(shapes[name]) for name, value in values.items()}


def named_duals(problem: Problem, duals: list[Array], sizes: Mapping[str, Any]) -> Named:
    named = Named()
    for constraint, dual in zip(problem.all_constraints, duals):
        shape = constraint.reported_shape
        named[constraint.label] = (dual if shape is None else dual.reshape([size_value(n, sizes) for n in shape]))[()]
    return named
