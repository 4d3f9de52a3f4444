"""What passes between a back end and its caller.

A back end is a module with three functions:

    refusal(program) -> str | None      why it cannot take the Program, as a clause: "the objective is not smooth"
    cost(program, tol) -> float         estimated seconds, for the router; both must be very cheap
    solve(program, run) -> str | None   None once `run` has accepted a proof; else why it stopped short

and `OPTIONS`, the keys of `settings.options` that it knows, with their defaults. It may set `DEFAULT_TOL`, and
`default_tol(program)` where that depends on the Program.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, TypeAlias

from karush.backends.program import Candidate
from karush.function import Array


@dataclass(frozen=True)
class Settings:
    tol: float = 1e-8  # relative; what the certificate holds feasibility, stationarity and the gap to
    max_iter: int | None = None  # None leaves it to the back end
    deadline: float = float("inf")  # on the clock of time.perf_counter
    seed: int = 0
    options: Mapping[str, Any] = field(default_factory=dict)  # filled in with the back end's defaults
    routed: bool = False  # chosen by the router, so giving up early is better than crawling on

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.perf_counter()


Reader: TypeAlias = Callable[[Array], Mapping[str, Any]]


class Iterate(Mapping[str, Any]):
    """A back end's point as the model's variables by name, worked out only if it is looked at."""

    def __init__(self, x: Array, read: Reader) -> None:
        self._x, self._read = x, read

    @cached_property
    def _values(self) -> Mapping[str, Any]:
        return self._read(self._x)

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return repr(self._values)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self._values), (dict(self._values),)


class Step(NamedTuple):
    """One entry of a solution's history. `x` maps the variables' names to values, and is kept for small problems."""

    iteration: int
    value: float
    residual: float
    step: float
    time: float
    gap: float | None = None
    x: Any = None


class Judge(Protocol):
    """The certificate, as a back end sees it. Each method keeps the best that it has been shown."""

    def optimal(self, candidate: Candidate) -> float:
        """The worst of the candidate's relative errors: it is accepted at `tol` or below."""
        ...

    def infeasible(self, ray: Candidate) -> bool:
        """Whether these multipliers and slopes (of objective terms too, for their domains) prove infeasibility."""
        ...

    def unbounded(self, direction: Array) -> bool:
        """Whether the objective falls without limit along it. The caller finds the feasible point."""
        ...


class Stopped(Exception):
    """Raised through a back end at the limit on time or iterations."""


KEEP_POINTS_UP_TO = 100


@dataclass
class Run:
    settings: Settings
    judge: Judge
    start: Candidate | None = None
    # Survives from one solve to the next along a path. Key by id() of data, and keep that data in the value.
    cache: dict[Any, Any] = field(default_factory=dict)
    on_step: Callable[[Step], None] | None = None
    history: list[Step] = field(default_factory=list)
    latest: Array | None = None
    began: float = field(default_factory=time.perf_counter)
    read: Reader | None = None  # without it, the history keeps the Program's own x
    doubt: Callable[[Candidate], float] | None = None  # set by a back end that has its own estimate of the gap

    def record(self, x: Array | None, value: float, residual: float, step: float, gap: float | None = None) -> None:
        """Call once per iteration, with the point to keep if the run ends here. Raises Stopped at a limit."""
        if x is not None:
            self.latest = x
        kept: Any = None
        if x is not None and len(x) <= KEEP_POINTS_UP_TO:
            kept = Iterate(x.copy(), self.read) if self.read else x.copy()
        entry = Step(len(self.history) + 1, value, residual, step, time.perf_counter() - self.began, gap, kept)
        self.history.append(entry)
        if self.on_step:
            self.on_step(entry)
        if self.settings.max_iter is not None and entry.iteration >= self.settings.max_iter:
            raise Stopped(f"it reached the limit of {self.settings.max_iter} iterations")
        self.check_clock()

    def check_clock(self, seconds_needed: float = 0.0) -> None:
        if self.settings.seconds_left < seconds_needed:
            raise Stopped("it reached the time limit")

    def error_of(self, candidate: Candidate) -> float:
        return self.judge.optimal(replace(candidate, doubt=self.doubt(candidate)) if self.doubt else candidate)

    def offer(self, candidate: Candidate) -> bool:
        """Whether the certificate accepts it. It costs a few products with the data, so ask when it is likely to."""
        return self.error_of(candidate) <= self.settings.tol

    def iterations(self, default: int) -> range:
        return range(self.settings.max_iter or default)
