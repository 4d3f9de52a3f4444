"""A local solve, read back under the user's names."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from karush.compiler.binding import bind
from karush.compiler.local import solve_locally
from karush.compiler.solving import Request
from karush.dsl.nodes import size_value
from karush.dsl.problem import Problem
from karush.instance import named_duals, start_values
from karush.solution import Named, Solution

if TYPE_CHECKING:
    from karush.model import Model

CAVEAT = "The model is not convex, so a better point may lie elsewhere."


def local_solution(model: Model, problem: Problem, arrays: Mapping[str, Any], request: Request, start: Any) -> Solution:
    began, values = time.perf_counter(), bind(problem, arrays)
    shapes = {d.symbol.label: tuple(size_value(dim, values) for dim in d.symbol.shape) for d in problem.variables}
    found, method = solve_locally(problem, values, request, None if start is None else start_values(start, shapes))
    sign = 1.0 if problem.sense == "minimize" else -1.0
    return Solution(
        status="local" if found.is_local else "unfinished",
        value=sign * found.value + 0.0,
        variables=Named(found.variables),
        duals=named_duals(problem, found.duals, values),
        certificate=found.certificate,
        backend=method,
        history=[step._replace(value=sign * step.value) for step in found.history],
        message=CAVEAT if found.is_local else f"{method} stopped short of a local optimum because {found.reason}.",
        seconds=time.perf_counter() - began,
        model=model,
        problem=problem,
        data=values,
    )
