"""The entries of a variable, at one solution or along a path."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from karush.errors import KarushError
from karush.plots.canvas import axes, by_name, entry_names, legend, plain
from karush.solution import Named, Solution

MOST_NAMED = 10  # as many as there are colours
MOST_UNNAMED = 300
MOST_BARS = 30
MOST_STEMS = 1000
# Positive values of a parameter that span more than this factor get a logarithmic axis.
WIDE = 30


def entries(solution: Solution, variable: str | None = None, ax: Any = None) -> Any:
    """A variable's entries as bars: by default the first variable's."""
    variable = variable or next(iter(solution.variables))
    values, ax = np.ravel(Named(solution.variables)[variable]), axes(ax)
    if len(values) <= MOST_BARS:
        places, names = np.arange(len(values)), entry_names(solution, variable)
        ax.bar(places, values, width=0.6)
        is_crowded = sum(map(len, names)) > 60
        ax.set_xticks(places, names, rotation=45 * is_crowded, ha="right" if is_crowded else "center")
    else:  # neighbours that would share a pixel share a stem, from their least to their largest
        starts = np.unique(np.linspace(0, len(values), MOST_STEMS, endpoint=False, dtype=int))
        low, high = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
        ax.vlines(starts + 1, np.minimum(low, 0), np.maximum(high, 0))
        ax.set_xlabel("entry")
    ax.axhline(0, color="black", linewidth=0.6)
    ax.set_ylabel(plain(variable))
    return ax


def regularisation_path(
    solutions: Iterable[Solution], parameter: str, variable: str | None = None, ax: Any = None
) -> Any:
    """Each entry of a variable against a scalar parameter, from the solutions that `model.path` gives."""
    solved = [each for each in by_name(solutions).values() if each.status in ("optimal", "local")]
    if not solved:
        raise KarushError("No solve on this path found a solution, so there is nothing to draw.")
    settings = np.array([Named(each.data)[parameter] for each in solved])
    if settings.ndim != 1:
        raise KarushError(f"A path is drawn against a number, and {parameter} is not one.")
    variable, order = variable or next(iter(solved[0].variables)), np.argsort(settings)
    values, ax = np.array([np.ravel(Named(solved[k].variables)[variable]) for k in order]), axes(ax)
    ranked = np.argsort(-np.abs(values).max(axis=0), kind="stable")
    named, others = np.sort(ranked[:MOST_NAMED]), ranked[MOST_NAMED : MOST_NAMED + MOST_UNNAMED]
    grey = ax.plot(settings[order], values[:, others], color="0.8", linewidth=0.7) if len(others) else []
    names, lines = entry_names(solved[0], variable), ax.plot(settings[order], values[:, named])
    legend(ax, [*zip(lines, (names[k] for k in named)), *zip(grey, [f"the next {len(others)} in size"])])
    ax.axhline(0, color="black", linewidth=0.6)
    is_wide = settings.min() > 0 and settings.max() > WIDE * settings.min()
    ax.set(xlabel=plain(parameter), ylabel=plain(variable), xscale="log" if is_wide else "linear")
    return ax
