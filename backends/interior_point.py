"""The interior-point method, in the form that suits the Program.

`direct` keeps dense data and smooth terms as they are, and is far faster where it applies. `conic` takes every cone and
proves infeasibility, so it settles whatever `direct` cannot.
"""

from __future__ import annotations

import numpy as np

from karush.backends import conic, direct
from karush.backends.program import Program
from karush.backends.run import Run
from karush.errors import BackendError

METHODS = {"direct": direct, "conic": conic}
OPTIONS = {"method": "auto", **conic.OPTIONS}
WORTH_CHECKING = 0.2  # seconds, from which the conic method's estimate is checked for fill in its factors


def _ranked(program: Program, tol: float) -> list[tuple[float, str]]:
    """By cost; but a smooth term is first tried as it is, since its cone form is larger and slower to converge."""
    general = conic.cost(program, tol)
    if direct.refusal(program):
        return [(general, "conic")]
    if general > WORTH_CHECKING:
        general = max(general, direct.factoring_cost(program))
    ranked = [(direct.cost(program, tol), "direct"), (general, "conic")]
    is_curved = any(term.function.smooth and not term.function.piecewise for term in program.terms)
    return ranked if is_curved else sorted(ranked)


def refusal(program: Program) -> str | None:
    return direct.refusal(program) and conic.refusal(program)


def cost(program: Program, tol: float) -> float:
    return _ranked(program, tol)[0][0]


def _asked_for(program: Program, name: str) -> str:
    if not isinstance(name, str) or name not in METHODS:
        raise BackendError(f"The interior-point back end has no method {name!r}.", hint="Use auto, direct or conic.")
    if reason := METHODS[name].refusal(program):
        raise BackendError(f"The {name} interior-point method cannot take this model: {reason}.")
    return name


def solve(program: Program, run: Run) -> str | None:
    wanted = run.settings.options["method"]
    names = (
        [name for _, name in _ranked(program, run.settings.tol)] if wanted == "auto" else [_asked_for(program, wanted)]
    )
    reason = None
    for name in names:
        try:
            reason = METHODS[name].solve(program, run)
        except np.linalg.LinAlgError as error:
            reason = f"its linear algebra failed ({error})"
        if reason is None:
            break
    return reason
