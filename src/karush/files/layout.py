"""Rows of cells into numbers: where the header is, where the data starts, and what each row holds."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence, Set
from typing import NamedTuple

import numpy as np

from karush.errors import DataError
from karush.files.cells import Notation, is_gap, is_name, readings
from karush.files.table import Fault, fold

HEAD_ROWS = 200
_COMMENT = re.compile(r"#{1,2}(\s+|$)")
_YEARS = range(1900, 2101)


class Row(NamedTuple):
    """A row that is not blank. `line` is its number as an editor or a spreadsheet shows it."""

    line: int
    cells: list[str]


class Layout(NamedTuple):
    names: list[str] | None
    width: int
    first: Row


def body_sample(rows: Sequence[Row]) -> list[Row]:
    """Rows that are surely data: the later half of those that hold a number."""
    numeric = [row for row in rows if any(map(readings, row.cells)) and not _COMMENT.match(row.cells[0])]
    return numeric[len(numeric) // 2 :]


def usual_width(rows: Sequence[Row]) -> int:
    return Counter(len(row.cells) for row in rows).most_common(1)[0][0]


def find_layout(source: str, rows: Sequence[Row], header: bool | None, mentioned: Set[str]) -> Layout:
    """Find the header and the first row of data. Only a row that cannot be data is passed over."""
    sample = body_sample(rows)
    if not sample:
        raise DataError(f"{source} has no rows of numbers.", hint=f"It begins {_quote(rows[0])}." if rows else None)
    width = usual_width(sample)
    numeric = [i for i in range(width) if any(readings(cell) for row in sample for cell in row.cells[i : i + 1])]
    start = next(i for i, row in enumerate(rows) if row is sample[0] or _could_be_data(row, numeric, width))
    top = None if header is False else _find_header(rows, start, numeric, width, mentioned)
    if top is None and header:
        top = start
    if top is None:
        # With no header to end them, titles are told from spoilt data only by their width.
        while _touches(rows, start) and len(rows[start - 1].cells) == width and (header is False or numeric[0] > 0):
            start -= 1
        if header is None:
            _refuse_doubtful_header(source, rows[start:], numeric)
        return Layout(None, width, rows[start])
    if top + 1 == len(rows):
        raise DataError(f"{source} has a header and no rows of numbers.")
    names = [" ".join(name.split()) for name in _header_cells(rows[top], width)]
    trailing_separator = len(names) == width - 1 and not any(row.cells[-1] for row in sample)
    return Layout(names, width - 1 if trailing_separator else len(names), rows[top + 1])


def _could_be_data(row: Row, numeric: list[int], width: int) -> bool:
    """Whether a row could be data, be it ragged or spoilt, and not a title, a note or a header."""
    values = [cell for cell in _over(row, numeric) if cell]
    if _is_comment(row):
        return False
    if not any(map(is_name, values)):
        spoilt = bool(values) and len(row.cells) >= width
        return spoilt or any(map(readings, row.cells)) or all(map(is_gap, row.cells))
    return any(map(readings, values)) and (len(row.cells) == width or not is_name(row.cells[0]))


def _find_header(rows: Sequence[Row], start: int, numeric: list[int], width: int, mentioned: Set[str]) -> int | None:
    """The header's position. Every row below it is then data, and must read as such."""
    full = [position for position, row in enumerate(rows) if _is_full(row, numeric, width)]
    for position in full:
        is_named = mentioned & set(map(fold, _header_cells(rows[position], width)))
        if is_named and not any(_is_numbers(row, numeric) for row in rows[start:position]):
            return position
    above = [position for position in full if position < start]
    plain = [position for position in above if not _is_comment(rows[position])]
    if plain:
        top = plain[-1]
        # Of two rows of text with no gap between them, the lower could be data: it must not vanish as the header.
        while top - 1 in plain and rows[top - 1].line + 1 == rows[top].line:
            top -= 1
        return top
    if start - 1 in above:
        return start - 1
    has_some_names = _touches(rows, start) and sum(map(bool, _over(rows[start - 1], numeric))) > 1
    return start - 1 if has_some_names else None


def _touches(rows: Sequence[Row], start: int) -> bool:
    """Whether a row that is no comment lies directly above this one."""
    return start > 0 and rows[start - 1].line + 1 == rows[start].line and not _is_comment(rows[start - 1])


def _refuse_doubtful_header(source: str, rows: Sequence[Row], numeric: list[int]) -> None:
    cells = _over(rows[0], numeric)
    if any(map(is_name, cells)) and len(rows) > 1:
        index = next(i for i, cell in zip(numeric, cells) if is_name(cell))
        cause = f"it has numbers, but also {rows[0].cells[index]!r} in column {index + 1}"
    elif _counts_columns(cells, [cell for row in rows[1:] for cell in _over(row, numeric)]):
        cause = f"{_quote(rows[0])} looks like numbered columns or years"
    else:
        return
    raise DataError(
        f"{source}, row {rows[0].line}, could be a header or data: {cause}.",
        hint="Pass --header or --no-header to say which.",
    )


def _counts_columns(cells: list[str], below: list[str]) -> bool:
    """Whether a row runs 0, 1, 2 or 2020, 2021 above rows of quite another kind."""
    if len(cells) < 2 or len(below) < 3 * len(cells) or not all(cell.isdecimal() for cell in cells):
        return False
    run = [int(cell) for cell in cells]
    steps = set(np.diff(run).tolist())
    if run[0] in _YEARS and run[-1] in _YEARS and min(steps) > 0:
        return not any(cell.isdecimal() and int(cell) in _YEARS for cell in below[: len(cells)])
    fractions = sum(not cell.lstrip("+-").isdecimal() for cell in below)
    return len(steps) == 1 and min(steps) > 0 and (steps == {1} or len(run) > 3) and 2 * fractions >= len(below)


def read_rows(source: str, rows: Iterable[Row], width: int, notation: Notation) -> tuple[np.ndarray, dict[int, Fault]]:
    """The rows as a matrix with NaN for each cell that is no number, and each column's first such cell."""
    numbers: list[list[float]] = []
    faults: dict[int, Fault] = {}
    for row in rows:
        if _is_comment(row) and (len(row.cells) != width or not any(map(readings, row.cells))):
            continue
        if len(row.cells) < width or any(row.cells[width:]):
            raise DataError(
                f"{source}, row {row.line}, has {len(row.cells)} cell(s) where the table has {width}: {_quote(row)}.",
                hint="Mend or delete the row. If the separator was misjudged, name it with --separator.",
            )
        numbers.append([notation.number(cell) for cell in row.cells[:width]])
        for index, value in enumerate(numbers[-1]):
            if math.isnan(value) and index not in faults:
                faults[index] = Fault(row.line, notation.complaint(row.cells[index]))
    return np.array(numbers, dtype=float).reshape(-1, width), faults


def _over(row: Row, columns: list[int]) -> list[str]:
    return [row.cells[index] for index in columns if index < len(row.cells)]


def _is_comment(row: Row) -> bool:
    return bool(_COMMENT.match(row.cells[0]))


def _is_numbers(row: Row, numeric: list[int]) -> bool:
    return all(readings(cell) or is_gap(cell) for cell in _over(row, numeric)) and any(map(readings, row.cells))


def _is_full(row: Row, numeric: list[int], width: int) -> bool:
    """Whether a row could name every column of numbers; row labels, which come first, need no name."""
    cells = _header_cells(row, width)
    fits = numeric[-1] < len(cells) and not any(cells[width:]) and any(cells[index] for index in numeric)
    return fits and all(cells[index] for index in numeric if index)


def _header_cells(row: Row, width: int) -> list[str]:
    """A row without the # that NumPy puts before a header."""
    if row.cells[0] == "#":
        return row.cells[1:] if len(row.cells) > width else row.cells
    return [_COMMENT.sub("", row.cells[0], count=1) if _is_comment(row) else row.cells[0], *row.cells[1:]]


def _quote(row: Row) -> str:
    return repr(" | ".join(row.cells)[:60])
