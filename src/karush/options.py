"""The options of `solve`, checked and turned into a request to the back ends."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

from karush.backends.run import Settings, Step
from karush.compiler.router import load
from karush.compiler.solving import Request
from karush.errors import BackendError


@dataclass(frozen=True)
class Options:
    backend: str = "auto"
    tol: float | None = None
    max_iter: int | None = None
    time_limit: float | None = None
    start: Any = None
    verbose: bool = False
    seed: int | None = None
    local: bool = False
    options: Mapping[str, Any] | None = None
    callback: Callable[[Step], None] | None = None

    def __post_init__(self) -> None:
        _require("tol", self.tol, Real, "a number between 0 and 1", lambda tol: 0 < tol < 1)
        _require("max_iter", self.max_iter, Integral, "a whole number from 1", lambda count: count >= 1)
        _require("time_limit", self.time_limit, Real, "a positive number of seconds", lambda seconds: seconds > 0)
        _require("seed", self.seed, Integral, "a whole number from 0", lambda seed: seed >= 0)
        _require("options", self.options, Mapping, "a mapping", lambda _: True)
        _require("backend", self.backend, str, "a name", lambda _: True)

    def request(self, cache: dict[Any, Any]) -> Request:
        """The clock of `time_limit` starts here."""
        default = Settings.tol if self.backend == "auto" else getattr(load(self.backend), "DEFAULT_TOL", Settings.tol)
        deadline = time.perf_counter() + self.time_limit if self.time_limit else Settings.deadline
        settings = Settings(self.tol or default, self.max_iter, deadline, self.seed or 0, self.options or {})
        on_step = self._on_step if self.verbose else self.callback
        return Request(self.backend, settings, None, cache, on_step, is_tol_default=self.tol is None)

    def _on_step(self, step: Step) -> None:
        if step.iteration == 1:
            print(f"{'iteration':>9} {'value':>17} {'residual':>10} {'step':>10} {'seconds':>9}")
        print(f"{step.iteration:9d} {step.value:17.10g} {step.residual:10.2e} {step.step:10.2e} {step.time:9.3f}")
        if self.callback:
            self.callback(step)


OPTION_NAMES = frozenset(option.name for option in fields(Options))


def _require(name: str, value: Any, kind: type, wanted: str, holds: Callable[[Any], bool]) -> None:
    if value is not None and not (isinstance(value, kind) and holds(value)):
        raise BackendError(
            f"The option {name} is {wanted}, not {value!r}.",
            hint="A parameter that is named like an option goes in the data mapping.",
        )
