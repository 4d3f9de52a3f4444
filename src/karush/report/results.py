"""A solution as HTML tables, for the report and for notebooks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from karush.dsl.printing import to_text
from karush.labels import entry_axes
from karush.report.markup import Content, Html, table, tag
from karush.solution import WITHOUT_SOLUTION, Solution
from karush.terminal import abridge, number, sized

ROWS_SHOWN = 20
COLUMNS_SHOWN = 7
VALUES_IN_A_LINE = 5
GAP = "\N{HORIZONTAL ELLIPSIS}"

MEANINGS = {
    "optimal": "The certificate holds: the point is feasible, and no feasible point is better, within the tolerance.",
    "infeasible": "The constraints contradict each other.",
    "unbounded": "There are feasible points, and among them the objective improves without limit.",
    "unattained": "The objective approaches this value, but no point reaches it.",
    "local": "The optimality conditions hold at this point.",
    "unfinished": "Nothing is proved. What follows is the best point found, not a solution.",
}


def notebook_html(solution: Solution) -> Html:
    """It takes its look from the notebook's own style for tables."""
    parts = [summary(solution), *variables(solution), constraints(solution), certificate(solution)]
    return tag("div", parts, style="display: flex; flex-wrap: wrap; gap: 0 2em; align-items: flex-start")


def summary(solution: Solution) -> Html:
    effort = f"{solution.iterations} iteration{'s' * (solution.iterations != 1)}, {solution.seconds:.3f} s"
    status = tag("strong", solution.status, kind=f"status {solution.status}")
    value = f"{solution.value:.10g}".replace("inf", "\N{INFINITY}")
    line = tag("p", status, " with value ", tag("strong", value), f", by {solution.backend} ({effort})")
    words = tag("p", MEANINGS[solution.status], " ", with_code(solution.message))
    return tag("div", line, words, kind="summary", style="width: 100%")


def with_code(message: str) -> list[Content]:
    """A message, with what it quotes in backticks set as code."""
    return [tag("code", part) if position % 2 else part for position, part in enumerate(message.split("`"))]


def variables(solution: Solution) -> list[Html]:
    return [] if solution.status == "infeasible" else list(arrays(solution, solution.variables))


def arrays(solution: Solution, values: dict[str, Any], heading: str = "value") -> Iterator[Html]:
    """One table for the scalars, and one for each other variable."""
    if scalars := [(name, number(value)) for name, value in values.items() if not np.ndim(value)]:
        yield table(("variable", heading), scalars, "numbers")
    for name, value in values.items():
        if np.ndim(value):
            yield _array(name, value, entry_axes(solution.problem, solution.axes, name, value.shape), heading)


def _array(name: str, values: np.ndarray, axes: list[Sequence[Any]], heading: str) -> Html:
    if values.ndim == 1:
        return table((sized(name, values), heading), _entries(values, axes[0]), "numbers")
    columns = abridge(values.shape[1], COLUMNS_SHOWN)
    rows = [
        [
            GAP if i is None else str(axes[0][i]),
            *(GAP if None in (i, j) else number(float(values[i, j])) for j in columns),
        ]
        for i in abridge(len(values), ROWS_SHOWN)
    ]
    return table((sized(name, values), *(GAP if j is None else str(axes[1][j]) for j in columns)), rows, "numbers")


def _entries(values: np.ndarray, labels: Sequence[Any]) -> Iterator[tuple[Content, str]]:
    """Of a long vector, the largest that are not zero."""
    shown = np.sort(np.argsort(-abs(values), kind="stable")[:ROWS_SHOWN])
    shown = shown if len(values) <= ROWS_SHOWN else shown[values[shown] != 0]
    yield from ((str(labels[i]), number(values[i])) for i in shown)
    if rest := len(values) - len(shown):
        is_zero = np.count_nonzero(values) == len(shown)
        yield tag("em", f"the other {rest:,}" if len(shown) else "all"), "0" if is_zero else "no larger in size"


def constraints(solution: Solution) -> Html:
    if not solution.duals or solution.status in ("unbounded", "unattained"):
        return Html()
    problem = solution.problem
    written = {c.label: tag("code", to_text(replace(c, label=""), problem.lets)) for c in problem.all_constraints}
    if solution.status == "infeasible":
        rows = [(written[name], sized(name, m), _in_a_line(m)) for name, m in solution.duals.items() if np.any(m)]
        return table(("constraint", "multiplier", "weight"), rows) if rows else Html()
    found = [
        (written[name], _count(solution.active[name]), sized(name, m), _in_a_line(m))
        for name, m in solution.duals.items()
    ]
    return table(("constraint", "active", "multiplier", "value"), found)


def _count(active: np.ndarray) -> str:
    return ("yes" if active.all() else "no") if active.size == 1 else f"{active.sum():,} of {active.size:,}"


def _in_a_line(values: Any) -> str:
    flat = np.ravel(values)
    if len(flat) > VALUES_IN_A_LINE:
        return f"from {number(flat.min())} to {number(flat.max())}"
    return ", ".join(map(number, flat))


def certificate(solution: Solution) -> Html:
    if solution.status in WITHOUT_SOLUTION:
        return Html()
    primal, dual, gap, tol = solution.certificate
    measures = {"primal residual": primal, "dual residual": dual, "gap": gap}
    rows = [(name, f"{measure:.1e}", verdict(abs(measure) <= tol)) for name, measure in measures.items()]
    return table(("certificate", "relative", f"within {tol:g}"), rows, "numbers")


def verdict(holds: bool) -> Html:
    return tag("span", "yes", kind="yes") if holds else tag("strong", "no", kind="no")
