"""Errors that only elaboration raises, and the wording that several of its parts share."""

from collections.abc import Iterable
from difflib import get_close_matches

from karush.errors import DataError, ParseError, ShapeError, Span


class NeedsData(DataError):
    """The model cannot be typed until more of its data is known."""


class ReadingError(ParseError, ShapeError):
    """Text that has two readings, or none, because of the shapes in it: `||X||` on a matrix, or a free index."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that names the nearest choice, or nothing."""
    lowered = {choice.lower(): choice for choice in sorted(choices) if choice != word}
    close = get_close_matches(word.lower(), lowered, 1, 0.65)
    return f"Did you mean `{lowered[close[0]]}`? " if close else ""


def listed(names: Iterable[str]) -> str:
    *others, last = (f"`{name}`" for name in names)
    return f"{', '.join(others)} and {last}" if others else last


def free_index(index: str, span: Span) -> ReadingError:
    hint = (
        f"Put `sum_{index}` before the term, or `for {index} = 1..n` after the constraint. A sum covers one product, "
        "and `for` only the last constraint on its line. If this is a name, declare it."
    )
    return ReadingError(f"The index `{index}` is free: nothing says what it runs over.", span, hint)
