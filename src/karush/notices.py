"""Errors, warnings and progress, on standard error."""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from karush.printable import printable

if TYPE_CHECKING:
    from karush.backends.run import Step

PROGRESS_DELAY = 0.7  # seconds before a solve counts as long

_MARKER_LINE = re.compile(r"(?m)(?<=\| ) *\^+$")


def plain(text: str, style: str = "") -> Text:
    """Text in which neither markup nor an escape sequence has any effect."""
    return Text(printable(text), style)


def print_notice(kind: str, message: str) -> None:
    """Lines are never wrapped, so that a marker stays under its text."""
    style = "bold red" if kind == "error" else "bold yellow"
    text = plain(message)
    text.highlight_regex(_MARKER_LINE, style)
    Console(stderr=True).print(Text.assemble((f"{kind}: ", style), text), soft_wrap=True)


@contextmanager
def progress(console: Console | None = None) -> Iterator[Callable[["Step"], None] | None]:
    """A solver callback that feeds a passing status line, or None if the console is no terminal."""
    console = console or Console(stderr=True)
    if not console.is_terminal:
        yield None
        return
    line = _ProgressLine()
    with Live(line, console=console, transient=True, refresh_per_second=8, redirect_stdout=False):
        yield line.note


class _ProgressLine:
    def __init__(self) -> None:
        self.started, self.spinner = time.monotonic(), Spinner("line")
        self.step: Step | None = None

    def note(self, step: "Step") -> None:
        self.step = step

    def __rich__(self) -> RenderableType:
        seconds = time.monotonic() - self.started
        if seconds < PROGRESS_DELAY:
            return Group()
        text = f"solving, {seconds:.0f} s"
        if step := self.step:
            text += f"  iteration {step.iteration}  value {step.value:.6g}  residual {step.residual:.1e}"
        self.spinner.update(text=Text(text))
        return self.spinner
