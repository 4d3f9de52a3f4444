"""Local minima of a model that is not convex, from a given start or from seeded random ones."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from karush.backends.first_order.choices import Choices
from karush.backends.operators.distributed import is_lazy, refuse_to_gather
from karush.backends.run import Run
from karush.compiler.evaluate import Evaluator
from karush.compiler.local.alternation import Alternation
from karush.compiler.local.found import INTERRUPTED, Found, Method, Values
from karush.compiler.local.kmeans import KMeans
from karush.compiler.local.smooth import SmoothModel
from karush.compiler.solving import Request
from karush.dsl.problem import Problem
from karush.errors import BackendError

__all__ = ["Found", "solve_locally"]

DEFAULT_TOL = 1e-6
RESTARTS = 5


def solve_locally(
    problem: Problem, values: Mapping[str, Any], request: Request, start: Values | None
) -> tuple[Found, str]:
    """The best of the runs, and the name of the method."""
    _check(values, request)
    settings = replace(request.settings, tol=DEFAULT_TOL) if request.is_tol_default else request.settings
    restarts = Choices({"restarts": None, **settings.options}).count("restarts", 1 if start else RESTARTS)
    evaluate, rng, runs = Evaluator(values), np.random.default_rng(settings.seed), []
    with np.errstate(all="ignore"):
        method: Method = (
            KMeans.of(problem, evaluate) or Alternation.of(problem, evaluate) or SmoothModel(problem, evaluate)
        )
        for number in range(restarts):
            run = Run(settings, None, on_step=request.on_step)  # type: ignore[arg-type]
            found = method.attempt(None if number else start, run, rng, number)
            runs.append(replace(found, history=run.history))
            if found.reason == INTERRUPTED or time.perf_counter() > settings.deadline:
                break
    return min(runs, key=_rank), method.name


def _rank(found: Found) -> tuple[bool, float, float]:
    violation = found.certificate.primal
    return not found.is_local, violation * (violation > found.certificate.tol), np.nan_to_num(found.value, nan=np.inf)


def _check(values: Mapping[str, Any], request: Request) -> None:
    if any(map(is_lazy, values.values())):
        raise refuse_to_gather("it is not convex")
    if request.backend != "auto":
        raise BackendError(
            f"The back end {request.backend} takes only convex models.", hint="With local=True, leave `backend` out."
        )
    if unknown := [name for name in request.settings.options if name != "restarts"]:
        raise BackendError(f"A local solve has no option {unknown[0]!r}.", hint="Its one option is restarts.")
