"""What the plots share: their axes, their legends, and the names of what they show."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from karush.dsl.syntax import canonical_name
from karush.errors import KarushError
from karush.extras import require
from karush.labels import entry_axes
from karush.solution import Solution

Solutions: TypeAlias = Solution | Iterable[Solution] | Mapping[str, Solution]

LABEL_WIDTH = 28
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def axes(ax: Any) -> Any:
    if ax is None:
        ax = require("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def plain(text: Any) -> str:
    """Matplotlib would read what stands between two dollar signs as a formula."""
    text = _UNPRINTABLE.sub("?", str(text))
    return (text if len(text) <= LABEL_WIDTH else text[: LABEL_WIDTH - 3] + "...").replace("$", r"\$")


def legend(ax: Any, entries: Iterable[tuple[Any, str]]) -> None:
    """Beside the axes, where it hides nothing."""
    if entries := list(entries):
        ax.legend(*zip(*entries), loc="upper left", bbox_to_anchor=(1.01, 1), frameon=False, fontsize="small")


def by_name(solutions: Solutions) -> dict[str, Solution]:
    """Solutions that come without names are called after their back ends."""
    given = solutions.values() if isinstance(solutions, Mapping) else solutions
    listed: list[Any] = list(given) if isinstance(given, Iterable) else [given]
    if not listed or not all(isinstance(each, Solution) for each in listed):
        raise KarushError("A plot takes a Solution, a list of them, or a mapping from names to them.")
    if isinstance(solutions, Mapping):
        return dict(zip(map(str, solutions), listed))
    counts = Counter(each.backend for each in listed)
    return {each.backend + f" ({k})" * (counts[each.backend] > 1): each for k, each in enumerate(listed, 1)}


def entry_names(solution: Solution, variable: str) -> list[str]:
    """The data's labels for a variable's entries, or else their places counted from 1."""
    shape, name = np.shape(solution.variables[variable]), canonical_name(variable)
    labels = entry_axes(solution.problem, solution.axes, name, shape)
    places = (", ".join(str(axis[i]) for axis, i in zip(labels, index)) for index in np.ndindex(shape))
    return [plain(f"{name}[{place}]" if shape else name) for place in places]
