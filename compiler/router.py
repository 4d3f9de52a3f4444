"""Choosing the back end, and the form of the Program, from structure and estimated cost."""

from __future__ import annotations

from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from karush.backends.program import Program
from karush.compiler.reductions import Reduction, reduce
from karush.errors import BackendError

GENERAL = "interior-point"
MODULES = {
    "newton": "newton",
    GENERAL: "interior_point",
    "barrier": "barrier",
    "smo": "smo",
    "coordinate": "coordinate",
    "highs": "highs",
    "gradient": "first_order.gradient",
    "cg": "first_order.cg",
    "bfgs": "first_order.bfgs",
    "lbfgs": "first_order.lbfgs",
    "sgd": "first_order.sgd",
    "projected": "first_order.projected",
    "cutting-plane": "cutting_plane",
}
# The others are textbook methods, which run when they are asked for.
AUTOMATIC = ("newton", "coordinate", "smo", "highs", GENERAL)


@cache
def load(name: str) -> Any:
    if not isinstance(name, str) or name not in MODULES:
        guess = get_close_matches(str(name), MODULES, 1)
        hint = f"Did you mean {guess[0]}?" if guess else f"The back ends are auto, {', '.join(MODULES)}."
        raise BackendError(f"There is no back end {name!r}.", hint=hint)
    return import_module(f"karush.backends.{MODULES[name]}")


def _landed(name: str) -> bool:  # TEMPORARY
    try:
        return find_spec(f"karush.backends.{MODULES[name]}") is not None and hasattr(load(name), "solve")
    except ImportError:
        return False


@dataclass(frozen=True)
class Route:
    backend: str
    program: Program
    reduction: Reduction | None  # the way back, where `program` is a rewrite
    rewrite: str  # that rewrite in words
    seconds: float = 0.0
    refusal: str | None = None

    def __str__(self) -> str:
        name = f"{self.backend} {self.rewrite}".strip()
        return f"{name}: {self.refusal}" if self.refusal else f"{name}: about {self.seconds:.1g} s"


class Router:
    def __init__(self, program: Program, tol: float) -> None:
        self.program, self.tol = program, tol
        self.reduction = reduce(program)

    def _route(self, name: str, reduction: Reduction | None, rewrite: str = "") -> Route:
        program = reduction.program if reduction else self.program
        refusal = load(name).refusal(program)
        return Route(name, program, reduction, rewrite, 0.0 if refusal else load(name).cost(program, self.tol), refusal)

    def _simplest(self, name: str) -> Route:
        return self._route(name, self.reduction, "with slack variables eliminated" if self.reduction else "")

    def survey(self) -> list[Route]:
        """What the automatic choice weighs, cheapest first and refusals last."""
        names = [name for name in AUTOMATIC if _landed(name)]
        routes = [self._simplest(name) for name in names]
        if find_spec("karush.backends.dualising"):  # TEMPORARY
            from karush.backends.dualising import to_primal

            if found := to_primal(self.program):
                primal = Reduction(*found, forward=lambda candidate: None)
                routes += [self._route(name, primal, "on the dual") for name in names]
        return sorted(routes, key=lambda route: (route.refusal is not None, route.seconds))

    def automatic(self) -> list[Route]:
        """The cheapest route, then the general method for when that one ends without a proof."""
        survey = self.survey()
        if survey[0].refusal:
            raise BackendError("No back end can take this model.", hint="\n".join(map(str, survey)))
        general = [route for route in survey if route.backend == GENERAL and not route.refusal]
        routes = [survey[0], *(route for route in general if route is not survey[0])]
        if self.reduction and general:
            routes.append(Route(GENERAL, self.program, None, ""))
        return routes

    def named(self, name: str) -> list[Route]:
        routes = [self._simplest(name), *([self._route(name, None)] if self.reduction else [])]
        if all(route.refusal for route in routes):
            able = [other for other in MODULES if _landed(other) and not self._simplest(other).refusal]
            raise BackendError(
                f"The back end {name} cannot take this model: {routes[0].refusal}.",
                hint=f"These can: {', '.join(able)}." if able else None,
            )
        routes = [route for route in routes if not route.refusal]
        return routes if name == GENERAL else routes[:1]
