"""Solutions in a terminal. Everything shown is a Text, so nothing is read as markup."""

import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from karush import tables
from karush.notices import plain
from karush.solution import Solution

LABEL_WIDTH = 32
PLAIN_WIDTH = 100

_STATUS_STYLES = {"optimal": "bold green", "local": "bold yellow", "unfinished": "bold red"}
_ROLE_STYLES = {"code": "", "aside": "dim", "yes": "green", "no": "red"}


def print_solution(solution: Solution, console: Console | None = None) -> None:
    """Status, variables, constraints and certificate."""
    console = console or Console()
    for position, section in enumerate(_sections(solution)):
        if position:
            console.print()
        for segments in console.render_lines(section, pad=False):
            line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
            line.rstrip()
            console.print(line, soft_wrap=True)


def solution_text(solution: Solution) -> str:
    buffer = io.StringIO()
    console = Console(file=buffer, width=PLAIN_WIDTH, color_system=None, force_terminal=False, force_jupyter=False)
    print_solution(solution, console)
    return buffer.getvalue().rstrip("\n")


def _sections(solution: Solution) -> list[RenderableType]:
    found = [
        *(_arrays(solution, solution.variables, "value") if solution.status != "infeasible" else ()),
        *_arrays(solution, solution.direction or {}, "direction"),
        tables.constraints(solution),
        tables.certificate(solution),
    ]
    return [_summary(solution), *(_set(table) for table in found if table.rows)]


def _summary(solution: Solution) -> RenderableType:
    grid = Table.grid(padding=(0, 2))
    grid.add_row(plain("status", "dim"), plain(solution.status, _STATUS_STYLES.get(solution.status, "bold magenta")))
    if solution.message:
        grid.add_row("", plain(solution.message))
    grid.add_row(plain("value", "dim"), plain(f"{solution.value:.10g}", "bold"))
    grid.add_row(plain("back end", "dim"), plain(tables.effort(solution)))
    return grid


def _arrays(solution: Solution, values: dict[str, Any], heading: str) -> Iterator[tables.Table]:
    """Matrices and labelled vectors get a table each, and the rest a line each."""
    lines = []
    for name, value in values.items():
        if np.ndim(value) == 2 or name in solution.labels:
            yield tables.array(solution, name, value, heading)
        else:
            lines.append((tables.sized(name, value), tables.in_a_line(value, tables.ROWS_SHOWN)))
    yield tables.Table(("variable", heading), lines, holds_numbers=False)


def _set(content: tables.Table) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for position, heading in enumerate(content.headings):
        is_number = position > 0 and content.holds_numbers
        table.add_column(_cell(_shorten(heading)), justify="right" if is_number else "left", overflow="fold")
    for label, *cells in content.rows:
        table.add_row(_cell(_shorten(label) if isinstance(label, str) else label), *map(_cell, cells))
    return table


def _cell(cell: tables.Cell) -> Text:
    return (
        plain(cell.replace(tables.GAP, "...")) if isinstance(cell, str) else plain(cell.text, _ROLE_STYLES[cell.role])
    )


def _shorten(label: str) -> str:
    return label if len(label) <= LABEL_WIDTH else label[: LABEL_WIDTH - 3] + "..."
