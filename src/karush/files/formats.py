"""One reader for each file format. A file holds a table, one array, or named arrays."""

import io
import json
import sys
from collections.abc import Callable, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from karush.errors import DataError
from karush.extras import require
from karush.files.cells import Notation, find_notation
from karush.files.disk import read_content, reading
from karush.files.layout import HEAD_ROWS, Row, body_sample, find_layout, read_rows
from karush.files.table import Dialect, Fault, Table, fold, listing

_INFINITIES = ("inf", "-inf", "Infinity", "-Infinity", np.inf, -np.inf)
_PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib", ".pt")


@dataclass
class Arrays:
    """Arrays by name; a file of one array names it "". `only_matrices` marks a format that has no vectors."""

    source: str
    members: dict[str, Any]
    only_matrices: bool = False

    def array(self, name: str) -> Any:
        if name not in self.members:
            held = "one array, which has no name" if "" in self.members else listing(list(self.members)) or "nothing"
            raise DataError(f"{self.source} has no array {name!r}.", hint=f"It holds {held}.")
        return as_numbers(f"{self.source}, {name!r}" if name else self.source, self.members[name])


@dataclass(frozen=True)
class Request:
    """A file's content, and what is known about how to read it."""

    source: str
    content: bytes
    dialect: Dialect
    mentioned: Set[str]


def read_file(path: Path, dialect: Dialect, mentioned: Set[str] = frozenset(), libsvm: bool = False) -> Table | Arrays:
    """Read a file by its suffix. One of unknown suffix is a text table, unless `libsvm` says otherwise."""
    with reading(path):
        content, suffix = read_content(path)
        if suffix in _PICKLE_SUFFIXES:
            raise DataError(f"{path} is a pickle, and loading one can run any code.", hint="Save it as .npz or .csv.")
        reader = _READERS.get(suffix, _read_libsvm if libsvm and suffix not in (".csv", ".tsv") else None)
        if reader:
            return reader(Request(str(path), content[:], dialect, mentioned))
        from karush.files.delimited import read_delimited  # Arrow is slow to import

        return read_delimited(str(path), content, dialect, mentioned)


def as_numbers(source: str, value: Any) -> Any:
    """A dense or sparse array of real numbers, or an error that names the first entry that is not one."""
    if not hasattr(value, "dtype"):
        _check_nested_lists(source, value)
        return np.array(value, dtype=float)
    if value.dtype.kind not in "biuf":
        kind = "complex numbers" if value.dtype.kind == "c" else "text, dates or records"
        raise DataError(f"{source} holds {kind}, not real numbers.")
    return value


def parse_json(source: str, text: str | bytes) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(members := dict(pairs)) < len(pairs):
            names = [name for name, _ in pairs]
            raise DataError(f"{source} gives {next(name for name in names if names.count(name) > 1)!r} twice.")
        return members

    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        raise DataError(f"{source}, line {error.lineno}, column {error.colno}, is not JSON: {error.msg}.") from error


def _check_nested_lists(source: str, value: Any, place: tuple[int, ...] = ()) -> tuple[int, ...]:
    """The shape of nested lists of numbers. JSON has no infinity, so "inf" and "-inf" count as numbers."""
    if isinstance(value, list):
        shapes = [_check_nested_lists(source, item, (*place, index)) for index, item in enumerate(value, 1)]
        if odd := next((index for index, shape in enumerate(shapes, 1) if shape != shapes[0]), None):
            raise DataError(f"{source}: row {odd} is not as long as row 1.")
        return (len(value), *(shapes[0] if shapes else ()))
    if not (value in _INFINITIES or (isinstance(value, int | float) and abs(value) <= sys.float_info.max)):
        where = f", entry {list(place)}" if place else ""
        raise DataError(f"{source}{where}: {json.dumps(value)[:60]} is not a number.")
    return ()


def _read_json(request: Request) -> Table | Arrays:
    document = parse_json(request.source, request.content)
    if isinstance(document, dict):
        return Arrays(request.source, document)
    if not (isinstance(document, list) and document and all(isinstance(record, dict) for record in document)):
        return Arrays(request.source, {"": document})
    names = list(dict.fromkeys(name for record in document for name in record))
    rows = [Row(line, [_cell_text(record.get(name)) for name in names]) for line, record in enumerate(document, 1)]
    return Table(request.source, names, *read_rows(request.source, rows, len(names), Notation(preferred=".")))


def _read_npy(request: Request) -> Arrays:
    return Arrays(request.source, {"": np.lib.format.read_array(io.BytesIO(request.content), allow_pickle=False)})


def _read_npz(request: Request) -> Arrays:
    with np.lib.npyio.NpzFile(io.BytesIO(request.content), allow_pickle=False) as archive:
        if not {"format", "shape", "data"} <= set(archive):
            return Arrays(request.source, dict(archive))
    from scipy.sparse import load_npz

    matrix = load_npz(io.BytesIO(request.content))
    if hasattr(matrix, "check_format"):
        matrix.check_format()  # indices out of range would be read from memory that is not ours
    return Arrays(request.source, {"": matrix})


def _read_mat(request: Request) -> Arrays:
    from scipy.io import loadmat

    if request.content.startswith(b"MATLAB 7.3"):
        raise DataError(f"{request.source} is a MATLAB 7.3 (HDF5) file.", hint="Save it again with save(..., '-v7').")
    members = loadmat(io.BytesIO(request.content), spmatrix=False)
    return Arrays(request.source, {name: a for name, a in members.items() if name[:2] != "__"}, only_matrices=True)


def _read_libsvm(request: Request) -> Arrays:
    load = require("sklearn.datasets", "sklearn").load_svmlight_file
    try:
        features, labels = load(io.BytesIO(request.content.removeprefix(b"\xef\xbb\xbf")))
    except ValueError as error:
        raise DataError(
            f"{request.source} is not a LIBSVM file: {error}.",
            hint="Each line is a label, then index:value pairs in rising order, as in: -1 3:0.5 7:1",
        ) from error
    if not features.nnz:
        raise DataError(f"{request.source} has no index:value pairs, so it is not a LIBSVM file.")
    return Arrays(request.source, {"X": features, "y": labels})


def _read_parquet(request: Request) -> Table:
    import pyarrow as pa
    from pyarrow.parquet import ParquetFile

    table = ParquetFile(pa.BufferReader(request.content)).read()
    table = table.drop_columns([name for name in table.column_names if name.startswith("__index_level_")])
    values, faults = np.full(table.shape, np.nan, order="F"), {}
    for index, column in enumerate(table.columns):
        try:
            values[:, index] = column.cast(pa.float64(), safe=False).to_numpy()
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            values[:, index] = [Notation(".").number(_cell_text(cell)) for cell in column.to_pylist()]
        for row in np.flatnonzero(np.isnan(values[:, index]))[:1].tolist():
            faults[index] = Fault(row + 1, Notation(".").complaint(_cell_text(column[row].as_py())))
    if not len(values):
        raise DataError(f"{request.source} has no rows of numbers.")
    return Table(request.source, table.column_names, values, faults)


def _read_workbook(request: Request) -> Table:
    book = require("python_calamine", "excel").CalamineWorkbook.from_filelike(io.BytesIO(request.content))
    wanted = request.dialect.sheet
    titles = [title for title in book.sheet_names if wanted is None or fold(title) == fold(wanted)]
    if not titles:
        raise DataError(f"{request.source} has no sheet {wanted!r}.", hint=f"It has {listing(book.sheet_names)}.")
    sheets = {title: book.get_sheet_by_name(title, load_merged_cells=False) for title in titles}
    grids = {title: sheet.to_python(skip_empty_area=False) for title, sheet in sheets.items()}
    title = _choose_sheet(request, {title: _sheet_rows(grid[:HEAD_ROWS]) for title, grid in grids.items()})
    source, rows = f"{request.source}, sheet {title!r}", _sheet_rows(grids[title])
    layout = find_layout(source, rows[:HEAD_ROWS], request.dialect.header, request.mentioned)
    texts = (cell for row in grids[title][layout.first.line - 1 :] for cell in row if isinstance(cell, str))
    notation = Notation(request.dialect.decimal) if request.dialect.decimal else find_notation(texts, "")
    if notation.mark != ".":  # spell the true numbers so that they read alike under any decimal mark
        rows = _sheet_rows(grids[title], notation.mark or ".")
    body = [row for row in rows if row.line >= layout.first.line]
    return Table(source, layout.names, *read_rows(source, body, layout.width, notation), rows[-1].cells)


def _choose_sheet(request: Request, heads: dict[str, list[Row]]) -> str:
    """The one sheet that has numbers, or the one of those that has the columns asked for."""
    numeric = [title for title, rows in heads.items() if body_sample(rows)]
    named = [t for t in numeric if any(request.mentioned & set(map(fold, row.cells)) for row in heads[t])]
    candidates = named or numeric or list(heads)[:1]
    if len(candidates) > 1:
        raise DataError(f"{request.source} has tables on the sheets {listing(candidates)}.", hint="Pass --sheet NAME.")
    return candidates[0]


def _sheet_rows(grid: list[list[Any]], mark: str = ".") -> list[Row]:
    rows = (Row(line, [_cell_text(cell, mark) for cell in cells]) for line, cells in enumerate(grid, 1))
    return [row for row in rows if any(row.cells)]


def _cell_text(value: Any, mark: str = ".") -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0").replace(".", mark)
    return "" if value is None else str(value).strip()


_READERS: dict[str, Callable[[Request], Table | Arrays]] = {
    ".json": _read_json,
    ".npy": _read_npy,
    ".npz": _read_npz,
    ".mat": _read_mat,
    **dict.fromkeys((".svm", ".libsvm", ".svmlight"), _read_libsvm),
    **dict.fromkeys((".parquet", ".pq"), _read_parquet),
    **dict.fromkeys((".xlsx", ".xlsm", ".xls", ".ods"), _read_workbook),
}
