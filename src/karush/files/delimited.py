"""CSV and its relatives.

The top of the file settles its layout. The rest is cut into blocks, which Arrow parses in parallel; a block
that is anything but plain rows of numbers is read row by row instead, so that a fault is named exactly.
"""

import codecs
import csv
import math
import os
import re
from collections.abc import Iterator, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import accumulate, islice

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from karush.errors import DataError
from karush.files.cells import Notation, find_notation, readings
from karush.files.disk import Content
from karush.files.layout import HEAD_ROWS, Row, body_sample, find_layout, read_rows, usual_width
from karush.files.table import Dialect, Fault, Table, fold

BLOCK_BYTES = 1 << 21
HEAD_BYTES = 1 << 16
SEPARATORS = "\t;,| "  # a space stands for any run of blanks; ties go to the earlier
ONE_COLUMN = "\x1f"  # a separator that no table contains
_DECLARED_SEPARATOR = re.compile(rb'"?sep=(.)"?\s*')


def read_delimited(source: str, content: Content, dialect: Dialect, mentioned: Set[str]) -> Table:
    start = len(codecs.BOM_UTF8) if content[:3] == codecs.BOM_UTF8 else 0
    lines = content[start : _end_of_head(content, start)].splitlines(keepends=True)
    if lines and b"\0" in lines[0]:
        raise DataError(f"{source} is not UTF-8 text: it may be UTF-16, or binary.", hint="Save it as CSV UTF-8.")
    declared = _DECLARED_SEPARATOR.fullmatch(lines[0]) if lines else None
    skipped = 1 if declared else 0
    separator = dialect.separator or (
        declared[1].decode() if declared else _find_separator(source, lines, dialect, mentioned)
    )
    head = list(islice(split_rows(source, lines[skipped:], separator, 1 + skipped), HEAD_ROWS))
    layout = find_layout(source, head, dialect.header, mentioned)
    cells = (cell for row in head if row.line >= layout.first.line for cell in row.cells)
    notation = Notation(dialect.decimal) if dialect.decimal else find_notation(cells, separator)
    faults = read_rows(source, [layout.first], layout.width, notation)[1]
    blank = {i for i in faults if not layout.first.cells[i] and not (layout.names and layout.names[i])}
    body = _Body(source, content, separator, layout.width, notation, blank, list(faults.items()))
    values, faults = body.read(start + sum(map(len, lines[: layout.first.line - 1])), layout.first.line)
    return Table(source, layout.names, values, faults, body.last_row())


def split_rows(source: str, lines: Sequence[bytes], separator: str, first_line: int = 1) -> Iterator[Row]:
    """The rows that are not blank."""
    texts = [line.decode(errors="replace") for line in lines]
    if separator == " ":
        texts = [text.replace("\t", " ").strip() + "\n" for text in texts]
    reader = csv.reader(texts, delimiter=separator, skipinitialspace=True)
    done = 0
    try:
        for cells in reader:
            if reader.line_num > done + 1:  # a stray quote would swallow the rows that follow
                list(csv.reader(texts[done : reader.line_num], reader.dialect, strict=True))
            cells = [cell.strip() for cell in cells]
            if any(cells) or texts[done].strip() == '""':  # pandas writes a lone missing value as ""
                yield Row(first_line + done, cells)
            done = reader.line_num
    except csv.Error as error:
        raise DataError(f"{source}, row {first_line + done}: a quote is not closed, or a cell is too long.") from error


def _find_separator(source: str, lines: list[bytes], dialect: Dialect, mentioned: Set[str]) -> str:
    """The separator that puts the most text into numbers, in rows of one width."""

    def score(separator: str) -> int:
        try:
            sample = body_sample(list(islice(split_rows(source, lines, separator), HEAD_ROWS)))
        except DataError:
            return 0
        if not sample or (width := usual_width(sample)) == 1:
            return 0
        return sum(len(cell) + 1 for row in sample if len(row.cells) == width for cell in row.cells if readings(cell))

    scores = {mark: score(mark) for mark in SEPARATORS if mark == " " or any(mark.encode() in line for line in lines)}
    best = max(scores, key=scores.__getitem__)
    if not scores[best]:
        return "," if b"," in b"".join(lines) and not _sole_column_name(source, lines) else ONE_COLUMN
    if best in ", " and (name := _sole_column_name(source, lines)) and not _splits(source, name, best):
        if dialect.decimal or fold(name) in mentioned:
            return ONE_COLUMN
        raise DataError(
            f"{source} could be the one column {name!r}, or several columns under a title.",
            hint=f"For one column, choose it by name (FILE:{name}); for several, pass --separator '{best}'.",
        )
    return best


def _sole_column_name(source: str, lines: list[bytes]) -> str | None:
    """The top line, if each line below it reads as one number, as 1,5 does."""
    rows = [text for line in lines[:HEAD_ROWS] if (text := line.decode(errors="replace").strip().strip('"'))]
    is_column = len(rows) > 1 and not readings(rows[0]) and all(map(readings, rows[1:]))
    return rows[0] if is_column else None


def _splits(source: str, line: str, separator: str) -> bool:
    return any(len(row.cells) > 1 for row in split_rows(source, [line.encode()], separator))


def _end_of_head(content: Content, start: int) -> int:
    """The end of a sample that has a fair number of rows, however long they are."""
    end = start
    for _ in range(HEAD_ROWS // 10):
        end = content.find(b"\n", end) + 1 or len(content)
    return _end_of_row(content, start, max(end - 1, start + HEAD_BYTES))


def _end_of_row(content: Content, start: int, at: int) -> int:
    """The first line end from `at` that is outside quotes, given that a row begins at `start`."""
    end = content.find(b"\n", at) + 1 or len(content)
    quotes = content[start:end].count(b'"') if content.find(b'"', start, end) >= 0 else 0
    while quotes % 2 and end < len(content):
        start, end = end, content.find(b"\n", end) + 1 or len(content)
        quotes += content[start:end].count(b'"')
    return end


@dataclass
class _Body:
    """The rows of data in a file. Arrow skips a column below its first fault, but checks that `blank` ones stay so."""

    source: str
    content: Content
    separator: str
    width: int
    notation: Notation
    blank: set[int]
    faults: list[tuple[int, Fault]]  # every thread adds to it

    def read(self, start: int, first_line: int) -> tuple[np.ndarray, dict[int, Fault]]:
        cuts = [start]
        while cuts[-1] < len(self.content):
            cuts.append(_end_of_row(self.content, cuts[-1], cuts[-1] + BLOCK_BYTES))
        blocks = [slice(*ends) for ends in zip(cuts, cuts[1:])]
        pool = ThreadPoolExecutor(os.cpu_count())
        try:
            offsets = [0, *accumulate(pool.map(self._count_lines, blocks))]
            values = np.empty((offsets[-1], self.width), order="F")
            slots = [values[low:high] for low, high in zip(offsets, offsets[1:])]
            counts = list(pool.map(self._fill, blocks, slots, [first_line + offset for offset in offsets]))
        finally:
            pool.shutdown(cancel_futures=True)
        if sum(counts) < len(values):
            values = np.concatenate([slot[:count] for slot, count in zip(slots, counts)])
        return values, dict(sorted(self.faults, reverse=True))  # each column keeps its first

    def last_row(self) -> list[str]:
        for line in reversed(self.content[-HEAD_BYTES:].splitlines()):
            for row in split_rows(self.source, [line], self.separator):
                return row.cells
        return []

    def _count_lines(self, block: slice) -> int:
        text = np.frombuffer(memoryview(self.content)[block], np.uint8)
        ends = text == ord("\n")
        if self.content.find(b"\r", block.start, block.stop) >= 0:
            ends[:-1] |= (text[:-1] == ord("\r")) & ~ends[1:]
        return int(np.count_nonzero(ends[:-1])) + 1

    def _fill(self, block: slice, slot: np.ndarray, first_line: int) -> int:
        """Read a block into its slot, which has a row for each line, and return the number of rows used."""
        faulty = {index for index, fault in self.faults if fault.row <= first_line}
        count = self._fill_by_arrow(block, slot, [index for index in range(self.width) if index not in faulty])
        if count is not None:
            slot[:, list(faulty)] = math.nan
            return count
        rows = split_rows(self.source, self.content[block].splitlines(keepends=True), self.separator, first_line)
        values, faults = read_rows(self.source, rows, self.width, self.notation)
        slot[: len(values)] = values
        self.faults.extend(faults.items())
        return len(values)

    def _fill_by_arrow(self, block: slice, slot: np.ndarray, wanted: list[int]) -> int | None:
        types = {str(index): pa.float64() for index in wanted} | {str(index): pa.null() for index in self.blank}
        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(pa.py_buffer(memoryview(self.content)[block])),
                arrow_csv.ReadOptions(
                    column_names=list(map(str, range(self.width))), use_threads=False, block_size=2 * BLOCK_BYTES
                ),
                arrow_csv.ParseOptions(delimiter=self.separator),
                arrow_csv.ConvertOptions(
                    column_types=types,
                    include_columns=list(types),
                    null_values=[""],
                    decimal_point=self.notation.mark or ONE_COLUMN,
                ),
            )
        except pa.ArrowInvalid:
            return None
        may_have_swallowed_rows = len(table) < len(slot) and self.content.find(b'"', block.start, block.stop) >= 0
        if may_have_swallowed_rows or not wanted:
            return None
        for index in wanted:
            column, target = table[str(index)], slot[: len(table), index]
            if column.null_count:
                return None
            np.concatenate(list(map(np.from_dlpack, column.chunks)), out=target)  # to_numpy would import pandas
            if math.isnan(target.max(initial=0)):
                return None
        return len(table)
