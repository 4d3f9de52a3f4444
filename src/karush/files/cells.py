"""What the text in one cell means: a number, a name, or a gap in the data."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple

EMPTY_CELL = "the cell is empty"

_SPACES = " '\u2019\u00a0\u202f\u2009"
_NUMBER = r"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group}]\d{{3}})+)(?:[{mark}]\d+)?|[{mark}]\d+)(?:[eE][-+]?\d+)?"
_SPELLINGS = {
    ".": re.compile(_NUMBER.format(mark=".", group="," + _SPACES)),
    ",": re.compile(_NUMBER.format(mark=",", group="." + _SPACES)),
}
_TO_PLAIN = {".": str.maketrans("", "", "," + _SPACES), ",": str.maketrans(",", ".", "." + _SPACES)}
_GAP = re.compile(r"|na|n/a|nan|null|none|missing|<na>|[-?.–—]+|#[a-z/0]+[!?]|#n/a|#{3,}", re.IGNORECASE)
_ALMOST_A_NUMBER = re.compile(r"[-+−<>~(]?[$€£]? ?[.,]?\d")


class Notation(NamedTuple):
    """How a file writes numbers. A cell that the `marks` read in two ways counts only if one is `preferred`."""

    marks: str = ".,"
    preferred: str = ""

    @property
    def mark(self) -> str:
        """The decimal mark of a plain number such as 1.234, if that is settled."""
        return self.marks if len(self.marks) == 1 else self.preferred

    def number(self, cell: str) -> float:
        """The cell's value, or NaN if it has none or two."""
        if self.mark == "." and not math.isnan(value := _plain(cell)):
            return value
        found = readings(cell, self.marks)
        return found.pop() if len(found) == 1 else math.nan

    def complaint(self, cell: str) -> str:
        """Why a cell has no value."""
        if not cell:
            return EMPTY_CELL
        if len(found := readings(cell, self.marks)) > 1:
            return f"{cell!r} could be {min(found):g} or {max(found):g}; pass --decimal . or --decimal , to say which"
        if readings(cell):
            return f"{cell!r} is not a number with the decimal mark {self.mark!r}"
        return f"{cell[:60]!r} is not a number"


def find_notation(cells: Iterable[str], separator: str) -> Notation:
    """Settle the decimal mark by the cells that only one mark can read."""
    marked = [cell for cell in cells if "." in cell or "," in cell]
    proved = "".join(
        mark for mark, other in (".,", ",.") if any(readings(c, mark) and not readings(c, other) for c in marked)
    )
    if proved:
        return Notation(proved)
    # Semicolons are the sign of a country where 1.234 is a thousand and more.
    return Notation(preferred="" if separator == ";" else ".")


def readings(cell: str, marks: str = ".,") -> set[float]:
    """The values that a cell can have, given the decimal marks that are possible."""
    cell = cell.strip().replace("−", "-")
    if "," not in cell and ("." not in cell or marks == ".") and not math.isnan(value := _plain(cell)):
        return {value}
    found = {float(cell.translate(_TO_PLAIN[mark])) for mark in marks if _SPELLINGS[mark].fullmatch(cell)}
    return found or (readings(cell, ".") if marks == ".," and "," not in cell else found)


def is_gap(cell: str) -> bool:
    return bool(_GAP.fullmatch(cell))


def is_name(cell: str) -> bool:
    """Whether a cell reads as a column's name, and not as a value, however spoilt."""
    return not (is_gap(cell) or _ALMOST_A_NUMBER.match(cell) or readings(cell))


def _plain(cell: str) -> float:
    try:
        return math.nan if "_" in cell else float(cell)
    except ValueError:
        return math.nan
