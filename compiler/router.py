"""Choosing the back end, and the form of the Program, from structure and estimated cost."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import cache
from importlib import import_module
from itertools import islice
from typing import Any

import numpy as np

from karush.backends.dualising import to_primal
from karush.backends.program import Program
from karush.compiler.reductions import Reduction, reduce
from karush.compiler.reductions.centring import is_collinear
from karush.compiler.reductions.distributed import is_distributed, summarise
from karush.compiler.reductions.largest import eliminate_shared_slack
from karush.compiler.reductions.nested import compose_nested
from karush.compiler.reductions.powers import raise_norm, square_balls
from karush.errors import BackendError

GENERAL = "interior-point"
# On a flat quadratic over a box, that method takes this many times the steps that it takes on the dual.
BOX_STEPS = 2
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
# These move an entry or two at a time, and can come to rest in a valley too narrow for the certificate to see along.
ONE_BY_ONE = ("coordinate", "smo")
FIRST_ORDER = ("gradient", "cg", "bfgs", "lbfgs", "projected")
# These only multiply by the data, so they can take a loss with kinks on a Dask array as it stands.
MULTIPLYING = ("cutting-plane",)
# Weighing the back ends takes as long as solving a tiny model, so the choice for each outline is remembered.
_PLANS: dict[Hashable, list[str]] = {}
MOST_PLANS, TINY_SECONDS = 1000, 0.02


@cache
def load(name: str) -> Any:
    if not isinstance(name, str) or name not in MODULES:
        guess = get_close_matches(str(name), MODULES, 1)
        hint = f"Did you mean {guess[0]}?" if guess else f"The back ends are auto, {', '.join(MODULES)}."
        raise BackendError(f"There is no back end {name!r}.", hint=hint)
    return import_module(f"karush.backends.{MODULES[name]}")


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


def _outline(program: Program) -> list[Hashable]:
    """The kinds and sizes of the Program's parts, from which the costs are estimated."""
    affines = program.affines
    return [
        program.size,
        *(np.count_nonzero(np.isfinite(bound)) for bound in (program.lower, program.upper)),
        *((type(term.function), term.function.smooth, term.groups) for term in program.all_terms),
        *((constraint.kind, len(constraint.terms)) for constraint in program.constraints),
        *((type(quadratic.form), quadratic.form.work) for quadratic in program.quadratics),
        *((affine.rows, *((place.start, type(p), p.work) for place, p in affine.matrix.parts)) for affine in affines),
    ]


def _rank(route: Route) -> tuple[bool, float]:
    return route.refusal is not None, route.seconds


class Router:
    def __init__(self, program: Program, tol: float) -> None:
        self.program, self.tol = program, tol
        self.reduction, self.is_distributed = reduce(program), is_distributed(program)

    def _then(self, rewrite: Callable[[Program], Reduction | None]) -> Reduction | None:
        later = rewrite(self.reduction.program if self.reduction else self.program)
        return later and (self.reduction.then(later) if self.reduction else later)

    def _by_map_reduce(self, names: Sequence[str]) -> list[Route]:
        summary = self._then(lambda program: summarise(program, names[0] not in FIRST_ORDER))
        return [self._route(name, summary, "by map-reduce") for name in names]

    def _forms(self, name: str) -> Iterator[Route]:
        """The forms in which a back end that is asked for by name may take the Program, best first."""
        if self.is_distributed:
            yield from [self._simplest(name)] if name in MULTIPLYING else self._by_map_reduce([name])
            return
        yield self._simplest(name)
        if self.reduction:
            yield self._route(name, None)
        if name == GENERAL:
            return
        if largest := self._then(lambda program: reduce(program, [eliminate_shared_slack])):
            yield self._route(name, largest, "with slack variables eliminated")
        if composed := self._then(lambda program: compose_nested(program, name not in FIRST_ORDER)):
            yield self._route(name, composed, "with nested functions composed")

    def _route(self, name: str, reduction: Reduction | None, rewrite: str = "") -> Route:
        program = reduction.program if reduction else self.program
        refusal = load(name).refusal(program)
        return Route(name, program, reduction, rewrite, 0.0 if refusal else load(name).cost(program, self.tol), refusal)

    def _simplest(self, name: str) -> Route:
        return self._route(name, self.reduction, "with slack variables eliminated" if self.reduction else "")

    def survey(self) -> list[Route]:
        """What the automatic choice weighs, cheapest first and refusals last."""
        routes = self._by_map_reduce(AUTOMATIC) if self.is_distributed else list(map(self._simplest, AUTOMATIC))
        if not self.is_distributed and (found := to_primal(self.program)):
            primal = Reduction(*found, forward=lambda candidate: None)
            if primal.program.size < self.program.size:
                routes = [replace(r, seconds=BOX_STEPS * r.seconds) if r.backend == GENERAL else r for r in routes]
            routes += [self._route(name, primal, "on the dual") for name in AUTOMATIC]
        if not self.is_distributed and (balls := self._then(square_balls)):
            routes.append(self._route(GENERAL, balls, "with the ball squared"))
        if not self.is_distributed and (raised := self._then(raise_norm)):
            on_power = [self._route(name, raised, "on a power of the norm") for name in AUTOMATIC]
            first = min(on_power, key=_rank)
            return [first, *sorted((route for route in routes + on_power if route is not first), key=_rank)]
        return sorted(routes, key=_rank)

    def automatic(self, plans: dict[Any, Any]) -> list[Route]:
        """The cheapest route, then the general method for when that one ends without a proof.

        `plans` keeps the choice for the later points of a path.
        """
        outline = (self.tol, *_outline(self.program))
        simplest = self.reduction.program if self.reduction else self.program
        plan = None if self.is_distributed else plans.get(outline) or _PLANS.get(outline)
        if plan and not load(plan[0]).refusal(simplest):
            routes = [Route(name, simplest, self.reduction, "") for name in plan]
        else:
            routes = self._cheapest_and_general()
            if routes[0].program is simplest:
                keeper = _PLANS if len(_PLANS) < MOST_PLANS and routes[0].seconds < TINY_SECONDS else plans
                keeper[outline] = [route.backend for route in routes if route.program is simplest]
        if routes[0].backend in ONE_BY_ONE and len(routes) > 1 and is_collinear(routes[0].program):
            del routes[0]
        if self.reduction and routes[-1].backend == GENERAL and not self.is_distributed:
            routes.append(Route(GENERAL, self.program, None, ""))
        return routes

    def _cheapest_and_general(self) -> list[Route]:
        first, *others = self.survey()
        if first.refusal:
            raise BackendError("No back end can take this model.", hint="\n".join(map(str, [first, *others])))
        return [first, *(route for route in others if route.backend == GENERAL and not route.refusal)]

    def named(self, name: str) -> list[Route]:
        routes = list(islice(self._able(name), None if name == GENERAL else 1))
        if not routes:
            others = [other for other in MODULES if not self.is_distributed]
            able = [other for other in others if any(self._able(other))]
            raise BackendError(
                f"The back end {name} cannot take this model: {next(self._forms(name)).refusal}.",
                hint=f"These can: {', '.join(able or ['auto'])}." if able or self.is_distributed else None,
            )
        return routes

    def _able(self, name: str) -> Iterator[Route]:
        return (route for route in self._forms(name) if not route.refusal)
