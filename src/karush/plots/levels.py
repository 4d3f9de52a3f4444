"""The picture of a model with two unknowns: level curves, feasible set, iterates and gradients."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from karush.errors import KarushError
from karush.function import Array
from karush.instance import start_values
from karush.plots.canvas import Solutions, axes, by_name, entry_names, legend, plain
from karush.plots.plane import Plane, data_entries, is_planar
from karush.solution import WITHOUT_SOLUTION, Solution

Entries: TypeAlias = Iterator[tuple[Any, str]]

FINE_GRID, COARSE_GRID = 81, 31
MOST_DATA_FOR_FINE_GRID = 5000
LEVELS = 9
MOST_BOUNDARIES = 40
MOST_ARROWS = 4
MOST_MARKERS = 60
ARROW = 0.3  # of half the window
DOT = 1e-3  # points that lie closer than this share of their size give the window no scale
PLAIN_HALF = 3.0  # for a window about the origin that nothing else settles
STEP = 1e-6  # of half the window, for slopes
BOUNDARY, LEVEL, PULL = "#2e7d46", "#8a94a0", "#c62828"
COLOURS = ("C0", "C1", "C4", "C5", "C6", "C9")
MARKS = {"optimal": "optimum", "local": "local optimum", "unbounded": "a feasible point"}


def landscape(solutions: Solutions, start: Mapping[str, Any] | None = None, limits: Any = None, ax: Any = None) -> Any:
    """The model of the first solution, with the iterates of each. The barrier method's are its central path.

    `start` is put before the iterates. `limits` is ((left, right), (bottom, top)).
    """
    named = by_name(solutions)
    first = next(iter(named.values()))
    if not all(map(is_planar, named.values())):
        raise KarushError("Level curves need a model whose variables have two entries in all.")
    ax, plane = axes(ax), Plane(first)
    shapes = {name: np.shape(value) for name, value in first.variables.items()}
    begin = [] if start is None else [plane.point(first.variables | start_values(start, shapes))]
    trails = {name: np.reshape([*begin, *_iterates(plane, each)], (-1, 2)) for name, each in named.items()}
    limits = np.array(_window(plane, list(trails.values())) if limits is None else limits, dtype=float)
    if limits.shape != (2, 2) or not (np.isfinite(limits).all() and (limits[:, 0] < limits[:, 1]).all()):
        raise KarushError("`limits` is ((left, right), (bottom, top)).")
    with np.errstate(all="ignore"):
        side = FINE_GRID if data_entries(first) <= MOST_DATA_FOR_FINE_GRID else COARSE_GRID
        grid = np.meshgrid(*(np.linspace(low, high, side) for low, high in limits))
        values = np.array([plane(point) for point in np.reshape(grid, (2, -1)).T]).T.reshape(-1, side, side)
        shown = [*_levels(ax, grid, values[0], first), *_feasible(ax, grid, values, plane), *_trails(ax, trails)]
        shown += _answer(ax, plane, np.ptp(limits, axis=1).min() / 2)
    across, up = (name for variable in first.variables for name in entry_names(first, variable))
    ax.set(xlim=limits[0], ylim=limits[1], xlabel=across, ylabel=up, aspect="equal")
    legend(ax, shown)
    return ax


def _iterates(plane: Plane, solution: Solution) -> list[Array]:
    """Those of a model without a solution run off, and would shrink the rest of the picture to a dot."""
    if solution.status in WITHOUT_SOLUTION:
        return []
    return [plane.point(step.x) for step in solution.history if step.x is not None]


def _window(plane: Plane, trails: list[Array]) -> Array:
    """A square about the iterates. Constraints are mostly stated about the origin, so then it shows that too."""
    solution = plane.solution
    answer = np.zeros(2) if solution.status == "infeasible" else plane.point(solution.variables)
    points = np.vstack([answer, *trails])
    if plane.constraints:
        points = np.vstack([points, np.outer([-1, 1], np.full(2, np.hypot(*answer)))])
    points = points[np.isfinite(points).all(axis=1)]
    span, centre = np.ptp(points, axis=0).max(), (points.min(axis=0) + points.max(axis=0)) / 2
    size = np.abs(centre).max()
    half = 0.8 * span if span > DOT * max(size, DOT) else 2 * size if size > DOT else PLAIN_HALF
    half = max(half, PLAIN_HALF) if solution.status == "unbounded" else half  # its point is arbitrary
    return centre[:, None] + [-half, half]


def _levels(ax: Any, grid: Any, heights: Array, solution: Solution) -> Entries:
    known = heights[np.isfinite(heights)]
    if not len(known) or not np.ptp(known):
        return
    # Equal steps in the root of the area enclosed space the curves evenly, however fast the objective grows.
    shares = np.linspace(0, 1, LEVELS + 2)[1:-1] ** 2
    levels = np.unique(np.quantile(known, shares if solution.problem.sense == "minimize" else 1 - shares))
    curves = ax.contour(*grid, heights, levels, colors=LEVEL, linewidths=0.7, linestyles="solid")
    digits = 3 + max(0, round(np.log10(np.abs(known).min() / np.ptp(known) + 1)))  # enough to tell them apart
    ax.clabel(curves, levels[::2], fmt=f"%.{digits}g", fontsize="x-small")
    yield curves.legend_elements()[0][0], "level curves"
    if solution.status in ("optimal", "local") and _is_held(solution) and known.min() < solution.value < known.max():
        curve = ax.contour(*grid, heights, [solution.value], colors="0.2", linewidths=1.1, linestyles="dashed")
        yield curve.legend_elements()[0][0], f"objective = {solution.value:.4g}"


def _is_held(solution: Solution) -> bool:
    return any(active.any() for active in solution.active.values())


def _feasible(ax: Any, grid: Any, values: Array, plane: Plane) -> Entries:
    rows, is_inequality = values[1:], ~plane.is_equality
    if plane.solution.status == "infeasible":  # they have no point in common, so each is shaded by itself
        for owner in np.unique(plane.owners[is_inequality])[: len(COLOURS)]:
            excess, label = rows[plane.owners == owner].max(axis=0), plain(plane.constraints[owner].label)
            yield from _shade(ax, grid, excess, COLOURS[owner % len(COLOURS)], f"{label} holds")
    elif is_inequality.any():
        excess = np.where(np.isfinite(values[0]), rows[is_inequality].max(axis=0), np.nan)
        yield from _shade(ax, grid, excess, BOUNDARY, "feasible set" if is_inequality.all() else "inequalities hold")
    crossing = np.flatnonzero((rows < 0).any(axis=(1, 2)) & (rows > 0).any(axis=(1, 2)))
    nearest = crossing[np.argsort(-plane(plane.point(plane.solution.variables))[1:][crossing])][:MOST_BOUNDARIES]
    drawn = {}
    for row in nearest:
        width, name = (2.2, "equality") if plane.is_equality[row] else (0.9, "boundary of a constraint")
        drawn[name] = ax.contour(*grid, rows[row], [0], colors=BOUNDARY, linewidths=width, linestyles="solid")
    yield from ((curve.legend_elements()[0][0], name) for name, curve in drawn.items())


def _shade(ax: Any, grid: Any, excess: Array, colour: str, label: str) -> Entries:
    if (lowest := excess.min(where=np.isfinite(excess), initial=0.0)) < 0:
        yield ax.contourf(*grid, excess, [2 * lowest, 0], colors=colour, alpha=0.18).legend_elements()[0][0], label


def _trails(ax: Any, trails: dict[str, Array]) -> Entries:
    for position, (name, trail) in enumerate(trails.items()):
        if len(trail) > 1:
            marker, colour = "." if len(trail) <= MOST_MARKERS else "", COLOURS[position % len(COLOURS)]
            label = "central path" if name == "barrier" else plain(name) + " iterates" * (len(trails) == 1)
            yield ax.plot(*trail.T, marker=marker, color=colour, linewidth=1.1)[0], label


def _answer(ax: Any, plane: Plane, half: float) -> Entries:
    solution = plane.solution
    if solution.status == "infeasible":
        return
    point = plane.point(solution.variables)
    yield ax.plot(*point, "k*", markersize=11, zorder=5)[0], MARKS.get(solution.status, "best point found")
    if solution.direction is not None:
        yield _arrow(ax, point, plane.point(solution.direction), ARROW * half, PULL), "direction of improvement"
    if solution.status not in ("optimal", "local") or not _is_held(solution):
        return
    slopes = plane.slopes(point, STEP * half)
    has_slope, is_minimum = np.hypot(*slopes.T) > 0, solution.problem.sense == "minimize"
    if has_slope[0]:
        pull = -slopes[0] if is_minimum else slopes[0]
        yield _arrow(ax, point, pull, 1.5 * ARROW * half, PULL), r"$-\nabla f$" if is_minimum else r"$\nabla f$"
    is_active = np.abs(plane(point)[1:]) <= np.sqrt(solution.certificate.tol) * half * np.hypot(*slopes[1:].T)
    rows = np.flatnonzero(is_active & has_slope[1:])[:MOST_ARROWS]
    arrows = [_arrow(ax, point, slopes[1 + row], ARROW * half, BOUNDARY) for row in rows]
    yield from zip(arrows, [r"$\nabla g$ of active constraints"])


def _arrow(ax: Any, point: Array, direction: Array, length: float, colour: str) -> Any:
    """Only the direction is to scale. It returns a stand-in for the legend."""
    tip = point + length * direction / np.hypot(*direction)
    style = {"arrowstyle": "-|>", "color": colour, "linewidth": 1.6, "shrinkA": 0, "shrinkB": 0}
    ax.annotate("", tip, point, arrowprops=style, zorder=4, annotation_clip=False)
    return ax.plot([], [], color=colour, marker=">", markersize=5, linewidth=1.6)[0]
