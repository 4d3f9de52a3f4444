"""A solution in HTML, for the report and for notebooks."""

from __future__ import annotations

from typing import Any

from karush import tables
from karush.report.markup import Content, Html, table, tag
from karush.solution import Solution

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
    status = tag("strong", solution.status, kind=f"status {solution.status}")
    value = f"{solution.value:.10g}".replace("inf", "\N{INFINITY}")
    line = tag("p", status, " with value ", tag("strong", value), f", by {tables.effort(solution)}")
    words = tag("p", MEANINGS[solution.status], " ", with_code(solution.message))
    return tag("div", line, words, kind="summary", style="width: 100%")


def with_code(message: str) -> list[Content]:
    """A message, with what it quotes in backticks set as code."""
    return [tag("code", part) if position % 2 else part for position, part in enumerate(message.split("`"))]


def variables(solution: Solution) -> list[Html]:
    return [] if solution.status == "infeasible" else arrays(solution, solution.variables)


def arrays(solution: Solution, values: dict[str, Any], heading: str = "value") -> list[Html]:
    return list(map(_set, tables.arrays(solution, values, heading)))


def constraints(solution: Solution) -> Html:
    return _set(tables.constraints(solution))


def certificate(solution: Solution) -> Html:
    return _set(tables.certificate(solution))


def verdict(holds: bool) -> Content:
    return _cell(tables.verdict(holds))


def _set(content: tables.Table) -> Html:
    rows = [map(_cell, row) for row in content.rows]
    return table(content.headings, rows, "numbers" if content.holds_numbers else "") if rows else Html()


def _cell(cell: tables.Cell) -> Content:
    if isinstance(cell, str):
        return cell
    name, kind = {"code": ("code", ""), "aside": ("em", ""), "yes": ("span", "yes"), "no": ("strong", "no")}[cell.role]
    return tag(name, cell.text, kind=kind)
