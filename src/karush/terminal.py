"""Solutions, errors and progress in a terminal. Everything shown is a Text, so nothing is read as markup."""

import io
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from karush.files.solutions import entry_labels

if TYPE_CHECKING:
    from karush.solution import Solution

ROWS_SHOWN = 20
COLUMNS_SHOWN = 6
VALUES_IN_A_LINE = 6
LABEL_WIDTH = 32
PLAIN_WIDTH = 100
PROGRESS_DELAY = 0.7  # seconds before a solve counts as long

_STATUS_STYLES = {"optimal": "bold green", "local": "bold yellow", "unfinished": "bold red"}
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_MARKER_LINE = re.compile(r"(?m)(?<=\| ) *\^+$")


def render_solution(solution: "Solution") -> RenderableType:
    """Status, variables, constraints and certificate, for a Rich console."""
    sections = [_summary(solution)]
    if solution.status not in ("infeasible", "unbounded"):
        sections += [_variable(name, np.asarray(x), solution.labels.get(name)) for name, x in _tall(solution).items()]
        sections += [table for table in (_short_variables(solution), _constraints(solution)) if table.row_count]
        sections.append(_certificate(solution))
    return Group(*[part for section in sections for part in (Text(), section)][1:])


def solution_text(solution: "Solution") -> str:
    """What render_solution shows, as plain text."""
    buffer = io.StringIO()
    console = Console(file=buffer, width=PLAIN_WIDTH, color_system=None, force_terminal=False, force_jupyter=False)
    console.print(render_solution(solution))
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def print_notice(kind: str, message: str) -> None:
    """An error or a warning, on standard error. Lines are never wrapped, so a marker stays under its text."""
    style = "bold red" if kind == "error" else "bold yellow"
    text = _text(message)
    text.highlight_regex(_MARKER_LINE, style)
    Console(stderr=True).print(Text.assemble((f"{kind}: ", style), text), soft_wrap=True)


@contextmanager
def progress(console: Console) -> Iterator[Callable[[Any], None] | None]:
    """A solver callback that feeds a passing status line, or None if the console is no terminal."""
    if not console.is_terminal:
        yield None
        return
    line = _ProgressLine()
    with Live(line, console=console, transient=True, refresh_per_second=8, redirect_stdout=False):
        yield line.note


class _ProgressLine:
    def __init__(self) -> None:
        self.started, self.spinner = time.monotonic(), Spinner("line")
        self.step: Any = None

    def note(self, step: Any) -> None:
        self.step = step

    def __rich__(self) -> RenderableType:
        seconds = time.monotonic() - self.started
        if seconds < PROGRESS_DELAY:
            return Group()
        text = f"solving, {seconds:.0f} s"
        if step := self.step:
            text += f"  iteration {step.iteration}  value {number(step.value)}  residual {step.residual:.1e}"
        self.spinner.update(text=Text(text))
        return self.spinner


def _summary(solution: "Solution") -> RenderableType:
    grid = Table.grid(padding=(0, 2))
    grid.add_row(_text("status", "dim"), _text(solution.status, _STATUS_STYLES.get(solution.status, "bold magenta")))
    if solution.message:
        grid.add_row("", _text(solution.message))
    grid.add_row(_text("value", "dim"), _text(f"{solution.value:.10g}", "bold"))
    effort = f"{solution.iterations} iteration{'s' * (solution.iterations != 1)}, {solution.seconds:.3f} s"
    grid.add_row(_text("back end", "dim"), _text(f"{solution.backend} ({effort})"))
    return grid


def _tall(solution: "Solution") -> dict[str, Any]:
    """The variables that get a table to themselves: matrices, and vectors with labels."""
    return {
        name: x
        for name, x in solution.variables.items()
        if np.ndim(x) == 2 or entry_labels(solution.labels.get(name), np.shape(x))
    }


def _variable(name: str, values: np.ndarray, labels: list[str] | None) -> Table:
    axes = [[str(index + 1) for index in range(size)] for size in values.shape]
    if labelled := entry_labels(labels, values.shape):
        axes[labelled[1]] = [_shorten(str(label)) for label in labelled[0]]
    matrix = values[:, None] if values.ndim == 1 else values
    headings = axes[1] if values.ndim == 2 else ["value"]
    columns = abridge(len(headings), COLUMNS_SHOWN)
    table = _table(sized(name, values), *("..." if j is None else headings[j] for j in columns), align="right")
    by_size = values.ndim == 1 and len(values) > ROWS_SHOWN
    rows = sorted(np.argsort(-abs(values), kind="stable")[:ROWS_SHOWN]) if by_size else abridge(len(matrix), ROWS_SHOWN)
    for i in rows:
        cells = ("..." if i is None or j is None else number(matrix[i, j]) for j in columns)
        table.add_row(_text("..." if i is None else axes[0][i]), *map(_text, cells))
    if by_size:
        table.add_row(_text(f"and {len(values) - ROWS_SHOWN} no larger in size", "dim"), "...")
    return table


def _short_variables(solution: "Solution") -> Table:
    table, tall = _table("variable", "value"), _tall(solution)
    for name, values in solution.variables.items():
        if name not in tall:
            table.add_row(_text(sized(name, values)), _text(_in_a_line(values)))
    return table


def _constraints(solution: "Solution") -> Table:
    table = _table("constraint", "active", "multiplier")
    for label, multiplier in solution.duals.items():
        active = np.asarray(solution.active.get(label, True))
        count = ("yes" if active.all() else "no") if active.size == 1 else f"{active.sum()} of {active.size}"
        style = "" if active.any() else "dim"
        table.add_row(_text(sized(label, multiplier)), _text(count), _text(_in_a_line(multiplier)), style=style)
    return table


def _certificate(solution: "Solution") -> Table:
    certificate = solution.certificate
    table = _table("certificate", "relative", f"within {certificate.tol:g}")
    measures = {"primal residual": certificate.primal, "dual residual": certificate.dual, "gap": certificate.gap}
    for name, measure in measures.items():
        verdict = _text("yes", "green") if abs(measure) <= certificate.tol else _text("no", "red")
        table.add_row(name, f"{measure:.1e}", verdict)
    return table


def _table(*headings: str, align: Any = "left") -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for position, heading in enumerate(headings):
        table.add_column(_text(heading), justify=align if position else "left", overflow="fold")
    return table


def abridge(size: int, limit: int) -> list[int | None]:
    """The positions to show; None stands for those left out."""
    return list(range(size)) if size <= limit else [*range(limit - 2), None, size - 1]


def _in_a_line(values: Any) -> str:
    flat = np.ravel(values)
    return "  ".join("..." if i is None else number(flat[i]) for i in abridge(len(flat), VALUES_IN_A_LINE))


def sized(name: str, values: Any) -> str:
    return f"{name}{list(np.shape(values))}" if np.ndim(values) else name


def number(value: float) -> str:
    return f"{value + 0.0:.6g}"  # adding zero turns -0 into 0


def _shorten(label: str) -> str:
    return label if len(label) <= LABEL_WIDTH else label[: LABEL_WIDTH - 3] + "..."


def _text(text: str, style: str = "") -> Text:
    return Text(_CONTROL_CHARACTERS.sub("?", text), style)
