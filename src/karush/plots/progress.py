"""How back ends approach the optimum."""

from __future__ import annotations

from typing import Any

import numpy as np

from karush.errors import KarushError
from karush.function import Array
from karush.plots.canvas import Solutions, axes, by_name, legend, plain
from karush.solution import Solution

MEASURES = {"value": "error in the objective", "residual": "residual", "gap": "duality gap"}
CLOCKS = {"iteration": "iteration", "time": "seconds"}
MOST_MARKERS = 60
# Runs that differ in length by more than this factor share a logarithmic axis, or the short ones would vanish.
UNEVEN = 20


def convergence(solutions: Solutions, measure: str | None = None, against: str = "iteration", ax: Any = None) -> Any:
    """A `measure` (value, residual or gap) against iteration or time, on a logarithmic scale.

    By default it shows every measure of one solution, or the error in the objective of several.
    """
    named = by_name(solutions)
    if measure not in (None, *MEASURES) or against not in CLOCKS:
        raise KarushError(f"`measure` is one of {', '.join(MEASURES)}, and `against` one of {', '.join(CLOCKS)}.")
    measures = [measure] if measure else list(MEASURES) if len(named) == 1 else ["value"]
    optimum, ax, lines = _optimum(list(named.values())), axes(ax), []
    for name, solution in named.items():
        times = np.array([getattr(step, against) for step in solution.history])
        for shown in measures:
            errors = _errors(solution, shown, optimum)
            if (is_known := np.isfinite(errors)).any():
                (line,) = ax.plot(times[is_known], errors[is_known], marker="." if len(times) <= MOST_MARKERS else "")
                lines.append((line, plain(name) if len(measures) == 1 else MEASURES[shown]))
    ax.set(xlabel=CLOCKS[against], yscale="log", ylabel=MEASURES[measures[0]] if len(measures) == 1 else "")
    ends = [line.get_xdata()[-1] for line, _ in lines]
    if ends and max(ends) > UNEVEN * min(ends):
        ax.set_xscale("log")
    elif against == "iteration":
        ax.xaxis.get_major_locator().set_params(integer=True)
    ax.grid(alpha=0.25)
    legend(ax, lines)
    return ax


def _optimum(solutions: list[Solution]) -> float:
    """The value with the best certificate. Errors in the objective are measured from it."""
    return min(solutions, key=lambda each: (each.status != "optimal", each.certificate.error)).value


def _errors(solution: Solution, measure: str, optimum: float) -> Array:
    values = np.array([getattr(step, measure) for step in solution.history], dtype=float)
    with np.errstate(invalid="ignore"):
        errors = np.abs(values - optimum if measure == "value" else values)
    # A logarithmic scale has no zero, so an exact answer is drawn at the level of rounding.
    size = abs(optimum) if measure == "value" and 0 < abs(optimum) < np.inf else 1.0
    return np.where(errors == 0, errors.min(where=errors > 0, initial=np.finfo(float).eps * size), errors)
