"""The plots that suit a solution, as inline SVG."""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from warnings import catch_warnings, filterwarnings

from karush import plots
from karush.errors import KarushError
from karush.extras import require
from karush.plots.plane import data_entries, is_planar
from karush.report.markup import Html, tag
from karush.solution import WITHOUT_SOLUTION, Solution

# Level curves take a pass over the data for each of thousands of points.
MOST_DATA_FOR_LEVELS = 200_000


def figures(solution: Solution) -> list[Html]:
    if not (wanted := list(_wanted(solution))):
        return []
    try:
        matplotlib = require("matplotlib", "plot")
    except KarushError as error:
        return [tag("p", error.message, " ", error.hint or "")]
    from matplotlib.figure import Figure

    found = []
    for position, (draw, size, caption) in enumerate(wanted):
        figure, buffer = Figure(size, layout="constrained"), io.StringIO()
        with matplotlib.rc_context({"svg.hashsalt": str(position), "svg.fonttype": "none"}), catch_warnings():
            filterwarnings("ignore", "Glyph .* missing")  # the browser sets the text, in its own fonts
            draw(ax=figure.subplots())
            figure.savefig(buffer, format="svg")
        found.append(tag("figure", _inline(buffer.getvalue()), tag("figcaption", caption)))
    return found


def _wanted(solution: Solution) -> Iterator[tuple[Callable[..., Any], tuple[float, float], str]]:
    if is_planar(solution) and data_entries(solution) <= MOST_DATA_FOR_LEVELS:
        yield partial(plots.landscape, solution), (7, 4.8), "The objective's level curves in the plane of the unknowns."
    vectors = [name for name, value in solution.variables.items() if value.ndim == 1 and value.size > 2]
    for name in () if solution.status in WITHOUT_SOLUTION else vectors[:1]:
        yield partial(plots.entries, solution, name), (7, 3), f"The entries of {name}."
    if solution.iterations > 1 and solution.status not in WITHOUT_SOLUTION:
        caption = "Progress by iteration. The residual and the gap are the back end's own measures."
        yield partial(plots.convergence, solution), (7, 3.4), caption


def _inline(svg: str) -> Html:
    """Without the parts that belong to a file, and the style that would reach the whole page."""
    svg = re.sub(r"(?s)<metadata>.*?</metadata>|<style.*?</style>|<!--.*?-->", "", svg[svg.index("<svg") :])
    return Html(re.sub(r'<g id="[^"]*"', "<g", svg))
