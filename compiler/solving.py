"""Running back ends on a Program until the certificate has a proof, or none of them can give one."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from karush.backends.operators import Blocks, Diagonal
from karush.backends.program import Affine, Candidate, Program, Quadratic, Term
from karush.backends.run import Reader, Run, Settings, Step, Stopped
from karush.backends.thinning import thinnest_ray
from karush.compiler.certificate import Certifier, Conflict, Verdict
from karush.compiler.certificate.attainment import find_escape
from karush.compiler.certificate.horizon import boxed, level_direction, may_run_off
from karush.compiler.certificate.scales import FARTHEST
from karush.compiler.reductions import Reduction
from karush.compiler.reductions.centring import Centring, find_centring
from karush.compiler.router import GENERAL, Route, Router, load
from karush.compiler.valley import lower_point
from karush.errors import BackendError
from karush.function import Array

# A ray goes back through a rewrite as a point so far along it that the constants no longer count.
FAR = 1e60
THINNING_SECONDS = 0.5
APPROACHED = (
    "No point is best: the objective only approaches its limit as the variables grow along `direction`. "
    "Add a regulariser such as lam ||x||^2, or a bound."
)
RUNNING_OFF = (
    "The iterates grow without limit, so the model may be unbounded, have no minimiser, or only approach feasibility. "
    "Bound the variables or add a regulariser."
)


@dataclass(frozen=True)
class Request:
    backend: str = "auto"
    settings: Settings = field(default_factory=Settings)
    start: Candidate | None = None
    cache: dict[Any, Any] = field(default_factory=dict)
    on_step: Callable[[Step], None] | None = None
    is_tol_default: bool = False  # so that a back end may set it by the kind of Program
    read: Reader | None = None  # the model's variables at a point of the Program, for the history


@dataclass(frozen=True)
class Outcome:
    status: str
    verdict: Verdict  # of the best point
    backend: str
    history: list[Step]
    message: str = ""
    conflict: Conflict | None = None
    direction: Array | None = None
    fading: Term | None = None  # the term that keeps falling along `direction`


class Restoring:
    """Shows the certificate what a back end offers for a rewritten Program, in terms of the original."""

    def __init__(self, certifier: Certifier, reduction: Reduction) -> None:
        self.certifier, self.restore = certifier, reduction.restore

    def optimal(self, candidate: Candidate) -> float:
        return self.certifier.optimal(replace(self.restore(candidate), doubt=candidate.doubt))

    def infeasible(self, ray: Candidate) -> bool:
        scale = FAR / max([1 / FAR, *(np.abs(part).max() for part in ray.multipliers.values())])
        multipliers = {constraint: scale * part for constraint, part in ray.multipliers.items()}
        slopes = {term: scale * part for term, part in ray.slopes.items()}
        return self.certifier.infeasible(self.restore(Candidate(np.zeros_like(ray.x), multipliers, slopes)))

    def unbounded(self, direction: Array) -> bool:
        scale = FAR / (np.abs(direction).max() or 1.0)
        return self.certifier.unbounded(self.restore(Candidate(scale * direction)).x / scale)


def solve_program(program: Program, request: Request) -> Outcome:
    if centring := find_centring(program, request.cache):
        start, read = request.start and centring.forward(request.start), request.read
        centred = replace(request, start=start, read=read and (lambda x: read(centring.point(x))))
        with suppress(BackendError):  # a back end that is named may need the structure that centring took away
            return _uncentred(_solve(centring.program, centred), centring)
    return _solve(program, request)


def _uncentred(outcome: Outcome, centring: Centring) -> Outcome:
    verdict, conflict = outcome.verdict, outcome.conflict
    if conflict:
        rows, domains = centring.by_constraint(conflict.rows), centring.by_term(conflict.domains)
        conflict = replace(conflict, rows=rows, domains=domains, ray=centring.restore(conflict.ray))
    return replace(
        outcome,
        verdict=replace(verdict, candidate=centring.restore(verdict.candidate)),
        conflict=conflict,
        direction=None if outcome.direction is None else centring.point(outcome.direction),
        fading=next((old for old, new in centring.terms.items() if new is outcome.fading), None),
    )


def _solve(program: Program, request: Request) -> Outcome:
    """The outcome of the back ends, with a second look at one that is unfinished or very far out."""
    outcome, certifier, may_go_on = _run_routes(program, request)
    x, is_open = outcome.verdict.candidate.x, may_go_on and outcome.status == "unfinished"
    if is_open and (certifier.unbounded(x) or certifier.unbounded(x * certifier.scales.bulk(x))):
        outcome = replace(outcome, status="unbounded", direction=certifier.descent)
    if outcome.status == "unbounded":
        return _with_feasible_point(outcome, certifier, request)
    if is_open and outcome.verdict.certificate.primal > certifier.tol:
        # An objective that pulls the iterates away can hide a conflict.
        found = _run_routes(_feasibility_program(program, keeps_domains=False), _inner(request, certifier))[0]
        if found.conflict:
            return replace(outcome, status="infeasible", conflict=found.conflict, message="")
    if may_go_on and outcome.status == "optimal" and outcome.backend != "newton":
        with np.errstate(all="ignore"):
            if (lower := lower_point(program, x, certifier.tol)) is not None:
                certifier = Certifier(program, certifier.tol)
                certifier.optimal(Candidate(lower))
                return _conclude(
                    certifier, request, outcome.backend, outcome.history, "its columns are nearly dependent"
                )
    if may_go_on and outcome.status in ("optimal", "unfinished") and may_run_off(program):
        with np.errstate(all="ignore"):
            outcome, scales = _look_nearer(outcome, certifier, request), certifier.scales
            is_lost = scales.levels_of(outcome.verdict.candidate.x).max() > FARTHEST * scales.level
        if is_lost and outcome.status == "optimal":  # the data is in the point's last digits
            return replace(outcome, status="unfinished", message=RUNNING_OFF)
    return outcome


def _inner(request: Request, certifier: Certifier) -> Request:
    return Request(GENERAL, Settings(min(certifier.tol, Settings.tol), deadline=request.settings.deadline))


def _look_nearer(outcome: Outcome, certifier: Certifier, request: Request) -> Outcome:
    """Where the model is level towards a distant point, that point is optimal only if a nearer one is as good."""
    program, scales, far = certifier.program, certifier.scales, outcome.verdict
    if (direction := level_direction(program, scales, far.candidate.x)) is None:
        return outcome
    near = _run_routes(boxed(program, scales, far.candidate.x, direction), _inner(request, certifier))[0]
    if certifier.optimal(near.verdict.candidate) <= certifier.tol and certifier.last:
        nearer = replace(outcome, status="optimal", verdict=certifier.last, message="")
        return _escaped(certifier, outcome.backend, outcome.history) or nearer
    if outcome.status == "optimal" and near.status == "optimal":
        is_worse = near.verdict.value - far.value > certifier.tol * abs(far.value - program.constant)
        return replace(outcome, status="unattained", direction=direction, message=APPROACHED) if is_worse else outcome
    if outcome.status == "optimal" and near.status == "infeasible" and not far.certificate.primal:
        return outcome
    return replace(outcome, status="unfinished", message=f"{outcome.message} {RUNNING_OFF}".strip())


def _run_routes(program: Program, request: Request) -> tuple[Outcome, Certifier, bool]:
    """Also returns whether there is time and leave to do more."""
    certifier = Certifier(program, request.settings.tol)
    if not program.size:
        certifier.optimal(Candidate(np.zeros(0)))
        return _conclude(certifier, request, "none", [], "its constraints hold no variable"), certifier, False
    router = Router(program, request.settings.tol)
    routes = router.automatic(request.cache) if request.backend == "auto" else router.named(request.backend)
    if request.is_tol_default and hasattr(backend := load(routes[0].backend), "default_tol"):
        request = replace(request, settings=replace(request.settings, tol=backend.default_tol(routes[0].program)))
        certifier = Certifier(program, request.settings.tol)
    history: list[Step] = []
    for route in routes:
        reason, is_final = _attempt(route, certifier, request, history, is_last=route is routes[-1])
        if is_final or certifier.is_optimal or certifier.conflict or certifier.descent is not None:
            break
        if route is not routes[-1] and (escaped := _escaped(certifier, route.backend, history, searches=False)):
            return escaped, certifier, False
    outcome = _conclude(certifier, request, route.backend, history, reason)
    may_escape = outcome.status == "optimal" or (outcome.status == "unfinished" and not is_final)
    return (may_escape and _escaped(certifier, route.backend, history)) or outcome, certifier, not is_final


def _escaped(certifier: Certifier, backend: str, history: list[Step], searches: bool = True) -> Outcome | None:
    """The outcome for a model without a minimiser, if the best point so far shows it to be one."""
    verdict = certifier.best
    escape = find_escape(certifier.program, certifier.scales, verdict, searches) if verdict else None
    if verdict is None or escape is None:
        return None
    status = "unbounded" if escape.is_unbounded else "unattained"
    return Outcome(status, verdict, backend, history, direction=escape.direction, fading=escape.term)


def _attempt(
    route: Route, certifier: Certifier, request: Request, history: list[Step], is_last: bool
) -> tuple[str, bool]:
    """Why the back end stopped, and whether that rules out trying another."""
    backend, reduction = load(route.backend), route.reduction
    settings = replace(request.settings, options=_options(backend.OPTIONS, request), routed=not is_last)
    judge = Restoring(certifier, reduction) if reduction else certifier
    start = reduction.forward(request.start) if reduction and request.start else request.start
    run = Run(settings, judge, start, request.cache, request.on_step, history, read=_reader(request, reduction))
    run.began -= history[-1].time if history else 0.0
    with np.errstate(all="ignore"):
        try:
            reason, is_final = backend.solve(route.program, run) or "", False
        except Stopped as stop:
            reason, is_final = str(stop), True
        except KeyboardInterrupt:
            reason, is_final = "it was interrupted", True
        except MemoryError:
            reason, is_final = "it ran out of memory", False
        except np.linalg.LinAlgError as error:
            reason, is_final = f"its linear algebra failed ({error})", False
        if reason and not certifier.is_optimal and run.latest is not None and len(run.latest) == route.program.size:
            run.error_of(Candidate(np.array(run.latest)))
    return reason, is_final


def _reader(request: Request, reduction: Reduction | None) -> Reader | None:
    if (read := request.read) is None or reduction is None:
        return read
    restore = reduction.restore
    return lambda x: read(restore(Candidate(x)).x)


def _options(known: dict[str, Any], request: Request) -> dict[str, Any]:
    for name in request.settings.options:
        if request.backend == "auto":
            raise BackendError("Options belong to one back end.", hint="Name it, as in backend='gradient'.")
        if name not in known:
            hint = f"Its options are {', '.join(known)}." if known else "It has none."
            raise BackendError(f"The back end {request.backend} has no option {name!r}.", hint=hint)
    return known | dict(request.settings.options)


def _conclude(certifier: Certifier, request: Request, backend: str, history: list[Step], reason: str) -> Outcome:
    program = certifier.program
    if certifier.best is None:
        certifier.optimal(Candidate(request.start.x if request.start else np.zeros(program.size)))
    assert certifier.best is not None
    if certifier.is_optimal:
        return Outcome("optimal", certifier.best, backend, history)
    outcome = Outcome("unfinished", certifier.best, backend, history)
    if certifier.conflict:
        # Naming fewer rows is worth about as much time again as the solve took.
        seconds = min(max(THINNING_SECONDS, history[-1].time if history else 0.0), request.settings.seconds_left)
        if seconds > 0 and backend != "highs" and (thinner := thinnest_ray(program, seconds)):
            certifier.infeasible(thinner)
        return replace(outcome, status="infeasible", conflict=certifier.conflict)
    if certifier.descent is not None:
        return replace(outcome, status="unbounded", direction=certifier.descent)
    primal, dual, gap, tol = certifier.best.certificate
    return replace(
        outcome,
        message=f"{backend} stopped short because {reason or 'it made no more progress'}. The best point has primal "
        f"residual {primal:.1e}, dual residual {dual:.1e} and gap {gap:.1e}, against a tolerance of {tol:g}.",
    )


def _with_feasible_point(outcome: Outcome, certifier: Certifier, request: Request) -> Outcome:
    """A direction of descent shows a model to be unbounded only if the model has a point to start from."""
    # Far along the ray every residual is small beside its terms, so the back end's own iterates prove nothing.
    found = _run_routes(_feasibility_program(certifier.program, keeps_domains=True), _inner(request, certifier))[0]
    if found.conflict:
        return replace(outcome, status="infeasible", conflict=found.conflict, direction=None, fading=None)
    certifier.optimal(Candidate(found.verdict.candidate.x))
    if certifier.last and certifier.last.certificate.primal <= certifier.tol and np.isfinite(certifier.last.value):
        return replace(outcome, status="unbounded", verdict=certifier.last)
    message = "The model is unbounded or infeasible: no feasible point was found to tell which."
    return replace(outcome, status="unfinished", message=message, fading=None)


def _feasibility_program(program: Program, keeps_domains: bool) -> Program:
    """The constraints and the terms that have a domain, with a pull to the origin so that a least value exists."""
    terms = tuple(term for term in program.terms if keeps_domains and term.function.has_domain)
    pulls = []
    for block in program.blocks if terms else ():
        size = block.stop - block.start
        argument = Affine(Blocks((size, program.size), [(block, Diagonal(np.ones(size)))]), np.zeros(size))
        pulls.append(Quadratic(Diagonal(np.ones(size)), argument))
    return replace(program, linear=np.zeros(program.size), constant=0.0, quadratics=tuple(pulls), terms=terms)
