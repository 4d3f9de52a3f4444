"""A table of numbers, and the choice of its columns."""

import difflib
import re
import shlex
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from karush.errors import DataError
from karush.files.cells import EMPTY_CELL

NAMES_SHOWN = 12
_SUMMARY_LABEL = re.compile(r"\b(totals?|sum|mean|average|summe|gesamt)\b", re.IGNORECASE)
_SUMMARY_ROUNDING = 5e-3


@dataclass(frozen=True)
class Dialect:
    """What the user says about their tables; None is found from the file."""

    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    sheet: str | None = None


@dataclass(frozen=True, eq=False)
class Columns:
    """A matrix whose columns have names."""

    values: np.ndarray
    columns: list[str]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype=dtype, copy=copy)


class Fault(NamedTuple):
    """The first cell of a column that holds no number."""

    row: int
    complaint: str


@dataclass
class Table:
    """Every row of a file. A faulty column does no harm until it is chosen."""

    source: str
    names: list[str] | None
    values: np.ndarray
    faults: dict[int, Fault] = field(default_factory=dict)
    last_row: Sequence[str] = ()

    def select(self, choice: str | None) -> np.ndarray | Columns:
        """The columns that `a,b`, `a..c` or `-a,b` picks, or all of them for None."""
        picked = self.data_columns() if choice is None else self._pick(choice)
        if not picked:
            raise DataError(f"No column of {self.source} is left to read.", hint=self._listing())
        self._refuse_faults(picked, choice)
        side_by_side = picked == list(range(picked[0], picked[-1] + 1))
        values = self.values[:, picked[0] : picked[-1] + 1] if side_by_side else self.values[:, picked]
        self._refuse_summary_row(values)
        return Columns(values, [self._name(index) for index in picked]) if self.names else values

    def _refuse_faults(self, picked: list[int], choice: str | None) -> None:
        faulty = [index for index in picked if index in self.faults]
        if not faulty:
            return
        first = min(faulty, key=lambda index: self.faults[index].row)
        hint = "Mend the cell or delete the row."
        if others := [self._name(index) for index in faulty if index != first]:
            hint += f" Text or empty cells are also in {listing(others)}."
        if len(faulty) < len(picked) and len(faulty) <= NAMES_SHOWN and (choice or "-").startswith("-"):
            names = [self._name(index) if "," not in self._name(index) else str(index + 1) for index in faulty]
            rest = (f"{choice}," if choice else "-") + ",".join(names)
            hint += f" To read the other columns, write FILE:{shlex.quote(rest)}"
        column = repr(self._name(first)) if self.names else self._name(first)
        row, complaint = self.faults[first]
        raise DataError(f"{self.source}, row {row}, column {column}: {complaint}.", hint=hint)

    def data_columns(self) -> list[int]:
        """All columns but blank margins and the unnamed row labels that pandas and R write first."""
        kept = [index for index in range(self.values.shape[1]) if not self._is_blank(index)]
        if not self.names:  # nothing tells a gap between columns from a column of missing values
            return list(range(kept[0], kept[-1] + 1))
        return kept[1:] if kept[:1] == [0] and not self.names[0] and self._labels_rows() else kept

    def _is_blank(self, index: int) -> bool:
        if (self.names and self.names[index]) or index not in self.faults or any(self.last_row[index : index + 1]):
            return False
        return self.faults[index].complaint == EMPTY_CELL and bool(np.isnan(self.values[:, index]).all())

    def _labels_rows(self) -> bool:
        first = self.values[:, 0]
        return bool(np.isnan(first).all()) or len(np.unique(first[first == first.round()])) == len(first)

    def _pick(self, choice: str) -> list[int]:
        if (whole := self._find_name(choice)) is not None:
            return [whole]
        if not choice.startswith("-"):
            return [index for item in choice.split(",") for index in self._span(item)]
        left_out = {index for item in _items(choice) for index in self._span(item)}
        return [index for index in self.data_columns() if index not in left_out]

    def _span(self, item: str) -> list[int]:
        first, dots, last = item.partition("..")
        if not dots or self._find_name(item) is not None:
            return [self._find(item)]
        if span := list(range(self._find(first), self._find(last) + 1)):
            return span
        raise DataError(f"In {self.source}, column {first!r} comes after {last!r}.", hint=f"Write {last}..{first}")

    def _find(self, item: str) -> int:
        """A column by its name or, failing that, by its position from 1."""
        if (index := self._find_name(item)) is not None:
            return index
        if item == "last":
            return max(self.data_columns(), default=0)
        if item.strip().isdecimal() and 1 <= int(item) <= self.values.shape[1]:
            return int(item) - 1
        close = difflib.get_close_matches(item, self.names or [], n=1)
        guess = f"Did you mean {close[0]!r}? " if close else ""
        raise DataError(f"{self.source} has no column {item!r}.", hint=guess + self._listing())

    def _find_name(self, item: str) -> int | None:
        names = list(enumerate(self.names or []))
        found = [i for i, name in names if name == item] or [i for i, name in names if fold(name) == fold(item)]
        if item and len(found) > 1:
            raise DataError(
                f"{self.source} has {len(found)} columns named {item!r}.",
                hint=f"Choose one by its position: {' or '.join(str(index + 1) for index in found)}",
            )
        return found[0] if item and found else None

    def _name(self, index: int) -> str:
        return (self.names and self.names[index]) or str(index + 1)

    def _listing(self) -> str:
        if self.names:
            return f"Its columns are {listing(self.names)}."
        return (
            f"It is read with no header, so its columns go by position: 1 to {self.values.shape[1]}, or last. "
            "If its first row does hold names, pass --header."
        )

    def _refuse_summary_row(self, values: np.ndarray) -> None:
        label = next(filter(_SUMMARY_LABEL.search, self.last_row), None)
        if label is None or len(values) < 3:
            return
        total = values[:-1].sum(axis=0)
        summaries = np.array([total, total / (len(values) - 1)])
        if (np.isclose(summaries, values[-1], rtol=_SUMMARY_ROUNDING, atol=0) & (summaries != 0)).any():
            raise DataError(
                f"The last row of {self.source}, {label!r}, sums up the rows above it.",
                hint="Delete the row or, if it is data, give it another label.",
            )


def mentioned_names(choice: str) -> set[str]:
    """The names in a choice of columns, folded. They show which row is the header; positions do not."""
    parts = [part for item in _items(choice) for part in item.split("..")]
    return {fold(part) for part in [choice, *parts] if part and not part.strip().isdecimal()}


def fold(name: str) -> str:
    """A name without what people vary: letter case, spacing and the form of accents."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()


def listing(names: Sequence[str]) -> str:
    shown = ", ".join(map(repr, names[:NAMES_SHOWN]))
    return shown + (f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else "")


def _items(choice: str) -> list[str]:
    return [item.removeprefix("-") for item in choice.split(",")]
