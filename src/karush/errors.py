"""The errors that Karush raises, and the places in model text that they point at."""

from typing import NamedTuple

EXCERPT_WIDTH = 110


class Span(NamedTuple):
    """The characters source[start:end] of a model."""

    source: str
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.source[self.start : self.end]

    @property
    def line(self) -> int:
        return self.source.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.source.rfind("\n", 0, self.start)

    def excerpt(self) -> str:
        """The span's first line with a marker under it; a long line is cut around the marker."""
        row = self.source.split("\n")[self.line - 1].rstrip("\r").replace("\t", " ")
        skipped = max(0, self.column - 1 - EXCERPT_WIDTH // 2) if len(row) > EXCERPT_WIDTH else 0
        row, indent = row[skipped : skipped + EXCERPT_WIDTH], self.column - 1 - skipped
        marker = "^" * max(1, min(self.end - self.start, len(row) - indent))
        gutter = f"  {self.line} | "
        return f"{gutter}{row}\n{' ' * (len(gutter) - 2)}| {' ' * indent}{marker}"


class KarushError(Exception):
    """Anything wrong with a model, its data or a call. `hint` says how to mend it."""

    def __init__(self, message: str, span: Span | None = None, hint: str | None = None) -> None:
        super().__init__(message, span, hint)
        self.message, self.span, self.hint = message, span, hint

    @property
    def line(self) -> int | None:
        return self.span.line if self.span else None

    @property
    def column(self) -> int | None:
        return self.span.column if self.span else None

    def __str__(self) -> str:
        return "\n".join(filter(None, [self.message, self.span and self.span.excerpt(), self.hint]))


class ParseError(KarushError):
    """Text that is not a model, or that has two readings."""


class ShapeError(KarushError):
    """Sizes or indices that do not fit, in the text or in the data."""


class ConvexityError(KarushError):
    """A model that is not proved convex, or data that breaks a condition of the proof."""


class DataError(KarushError):
    """Data that is missing, unknown to the model, not finite, outside its declared range, or unreadable."""


class BackendError(KarushError):
    """A back end that cannot take the model, or an option that it does not know."""
