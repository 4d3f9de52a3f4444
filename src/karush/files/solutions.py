"""Solutions stored as .json, .npz or .csv. Every release reads the formats of those before it."""

import csv
import io
import json
import math
import os
import zipfile
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from karush.errors import DataError
from karush.files.disk import check_writable, reading, write_atomically
from karush.files.formats import parse_json

if TYPE_CHECKING:
    from karush.solution import Solution

FORMAT_VERSION = 1
SOLUTION_SUFFIXES = (".json", ".npz", ".csv")
_CSV_HEADER = ["kind", "name", "index", "label", "value"]
_NPZ_SUMMARY = "karush.summary"  # no variable has a dot in its name
_CSV_KINDS = {"variables": "variable", "duals": "dual", "direction": "direction"}
_NPZ_PREFIXES = {"variables": "", "duals": "dual.", "direction": "direction."}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


@dataclass(frozen=True)
class StoredSolution:
    status: str
    value: float
    backend: str
    variables: dict[str, np.ndarray]
    duals: dict[str, np.ndarray]
    certificate: dict[str, float]
    labels: dict[str, list[str]] = field(default_factory=dict)
    message: str = ""
    direction: dict[str, np.ndarray] = field(default_factory=dict)

    def __getitem__(self, name: str) -> np.ndarray:
        return self.variables[name]


def solution_json(solution: "Solution") -> str:
    """What `karush solve --json` prints."""
    return _strict_json(_answer(solution))


def save_solution(solution: "Solution", path: str | os.PathLike[str]) -> None:
    """Store a solution in the format that the path's suffix names."""
    check_writable(path, SOLUTION_SUFFIXES)
    labels = {name: list(map(str, names)) for name, names in solution.labels.items()}
    record = {"format_version": FORMAT_VERSION, **_answer(solution), "labels": labels, "message": solution.message}
    record["direction"] = dict(solution.direction or {})
    suffix = Path(path).suffix.lower()
    if suffix == ".npz":
        write_atomically(path, _to_npz(record))
    else:
        write_atomically(path, _to_csv(record) if suffix == ".csv" else _strict_json(record))


def load_solution(path: str | os.PathLike[str]) -> StoredSolution:
    """Read what save_solution, `--out` or `--json` wrote."""
    path = Path(path)
    decode = {".npz": _from_npz, ".csv": _from_csv}.get(path.suffix.lower(), _from_json)
    with reading(path):
        record = decode(path)
        version = record.get("format_version", FORMAT_VERSION)
        if int(version) > FORMAT_VERSION:
            raise DataError(f"{path} has format version {version}, from a later Karush.", hint="Upgrade Karush.")
        if not {"status", "variables"} <= record.keys():
            raise DataError(f"{path} is not a stored solution.", hint="Store one with karush solve --out FILE.")
        return StoredSolution(
            status=record["status"],
            value=_float(record["value"]),
            backend=record["backend"],
            variables=_arrays(record["variables"]),
            duals=_arrays(record["duals"]),
            direction=_arrays(record.get("direction", {})),
            certificate={name: _float(value) for name, value in record["certificate"].items()},
            labels=record.get("labels", {}),
            message=record.get("message", ""),
        )


def _arrays(values: dict[str, Any]) -> dict[str, np.ndarray]:
    return {name: np.array(value, dtype=float) for name, value in values.items()}


def _entry_labels(labels: list[str] | None, shape: tuple[int, ...]) -> tuple[list[str], int] | None:
    """A variable's labels, and their axis, if they fit just one."""
    return (labels, shape.index(len(labels))) if labels and shape.count(len(labels)) == 1 else None


def _answer(solution: "Solution") -> dict[str, Any]:
    return {
        "status": str(solution.status),
        "value": solution.value,
        "variables": dict(solution.variables),
        "duals": dict(solution.duals),
        "certificate": {name: getattr(solution.certificate, name) for name in ("primal", "dual", "gap", "tol")},
        "backend": solution.backend,
    }


def _float(value: Any) -> float:
    return math.nan if value is None else float(value)


def _strict_json(record: dict[str, Any]) -> str:
    """JSON has no infinity or NaN: they are written as "inf", "-inf" and null."""

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            return value.tolist() if np.isfinite(value).all() else plain(value.tolist())
        if isinstance(value, dict):
            return {name: plain(item) for name, item in value.items()}
        if isinstance(value, list):
            return [plain(item) for item in value]
        if isinstance(value, float) and not math.isfinite(value):
            return None if math.isnan(value) else str(value)
        return value

    return json.dumps(plain(record), allow_nan=False) + "\n"


def _from_json(path: Path) -> dict[str, Any]:
    record = parse_json(str(path), path.read_bytes())
    return record if isinstance(record, dict) else {}


def _to_npz(record: dict[str, Any]) -> bytes:
    summary = {name: value for name, value in record.items() if name not in _NPZ_PREFIXES}
    arrays = {prefix + name: value for key, prefix in _NPZ_PREFIXES.items() for name, value in record[key].items()}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:  # not np.savez, which would mistake a variable named `file`
        for name, value in {**arrays, _NPZ_SUMMARY: _strict_json(summary)}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, value, allow_pickle=False)
    return buffer.getvalue()


def _from_npz(path: Path) -> dict[str, Any]:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        arrays = dict(archive)
    record = json.loads(str(arrays.pop(_NPZ_SUMMARY, "{}")))
    parts = [(*name.rpartition("."), value) for name, value in arrays.items()]
    for key, prefix in _NPZ_PREFIXES.items():
        record[key] = {name: value for group, dot, name, value in parts if group + dot == prefix}
    return record


def _to_csv(record: dict[str, Any]) -> str:
    """One row for each number. Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    rows = [["summary", name, "", "", record[name]] for name in ("format_version", "status", "value", "backend")]
    rows += [["summary", "message", "", "", record["message"]]]
    rows += [["certificate", name, "", "", float(value)] for name, value in record["certificate"].items()]
    for key, kind in _CSV_KINDS.items():
        for name, array in record[key].items():
            labelled = _entry_labels(record["labels"].get(name), np.shape(array)) if kind == "variable" else None
            for index, value in np.ndenumerate(array):
                label = labelled[0][index[labelled[1]]] if labelled else ""
                rows.append([kind, name, " ".join(str(i + 1) for i in index), label, float(value)])
    text = io.StringIO()
    guarded = (["'" + c if isinstance(c, str) and c.startswith(_FORMULA_STARTS) else c for c in row] for row in rows)
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows([_CSV_HEADER, *guarded])
    return text.getvalue()


def _from_csv(path: Path) -> dict[str, Any]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = [[cell.removeprefix("'") for cell in row] for row in csv.reader(file) if row]
    if rows[:1] != [_CSV_HEADER]:
        return {}
    groups: dict[str, dict[str, list[list[str]]]] = defaultdict(lambda: defaultdict(list))
    for kind, name, *entry in rows[1:]:
        groups[kind][name].append(entry)
    labels = {name: _labels_in_order(entries) for name, entries in groups["variable"].items()}
    return {
        **{name: entries[0][-1] for name, entries in groups["summary"].items()},
        "certificate": {name: entries[0][-1] for name, entries in groups["certificate"].items()},
        **{key: {name: _assemble(rows, 2) for name, rows in groups[kind].items()} for key, kind in _CSV_KINDS.items()},
        "labels": {name: names for name, names in labels.items() if any(names)},
    }


def _assemble(entries: list[list[str]], column: int) -> np.ndarray:
    """The array in one column of rows (index, label, value), which may have been sorted."""
    cells = {tuple(map(int, entry[0].split())): entry[column] for entry in entries}
    return np.array([cells[index] for index in sorted(cells)]).reshape(max(cells))


def _labels_in_order(entries: list[list[str]]) -> list[str]:
    grid = np.atleast_2d(_assemble(entries, 1).T)
    return (grid[0] if (grid == grid[0]).all() else grid[:, 0]).tolist()
