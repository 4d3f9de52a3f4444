"""A model's data from `NAME=VALUE` words and files of named arrays."""

import difflib
import math
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from karush.errors import DataError
from karush.files.cells import Notation, readings
from karush.files.formats import Arrays, as_numbers, parse_json, read_file
from karush.files.table import Columns, Dialect, Table, listing, mentioned_names

_FORMS = "Data is given as C=1.5, b=[1,2], X=file.npy, y=train.csv:label, X=train.csv:-label or X,y=train.svm"


class Reference(NamedTuple):
    """`names=path:choice`"""

    names: list[str]
    path: Path
    choice: str | None


def read_data(
    *assignments: str, files: Iterable[str | os.PathLike[str]] = (), dialect: Dialect | None = None
) -> dict[str, Any]:
    """Read data as the command does: read_data("X=train.csv:-label", "y=train.csv:label", "C=1").

    Assignments replace what `files` give.
    """
    given = _parse_assignments(assignments)
    references = [value for value in given.values() if isinstance(value, Reference)]
    archives = [Path(file).expanduser() for file in files]
    contents = _read_each_once(archives, references, dialect or Dialect())
    data: dict[str, Any] = {}
    for path in archives:
        content = contents[os.path.realpath(path)]
        for name in _member_names(content):
            if name in data:
                raise DataError(f"{name} is given twice, the second time by {path}.")
            if name not in given:
                data[name] = _extract(content, name, name)
    for name, value in given.items():
        if isinstance(value, Reference):
            content = contents[os.path.realpath(value.path)]
            value = _extract(content, name, _choice(content, name, value))
        data[name] = value
    return data


def files_named(assignments: Iterable[str]) -> list[Path]:
    return [value.path for value in _parse_assignments(assignments).values() if isinstance(value, Reference)]


def _parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    given: dict[str, Any] = {}
    for assignment in assignments:
        left, equals, right = (part.strip() for part in assignment.partition("="))
        names = [name.strip() for name in left.split(",")]
        if not (equals and right and all(name.isidentifier() for name in names)):
            is_file = os.path.isfile(assignment)
            hint = f"Name it, as in X={assignment}, or write --data {assignment}" if is_file else _FORMS
            raise DataError(f"{assignment!r} is not of the form NAME=VALUE.", hint=hint)
        value = _parse_value(names, right)
        if len(names) > 1 and not (len(names) == 2 and isinstance(value, Reference) and value.choice is None):
            raise DataError(f"{assignment!r}: only a LIBSVM file gives two names at once.", hint=_FORMS)
        for name in names:
            if name in given:
                raise DataError(f"{name} is given twice.")
            given[name] = value
    return given


def _parse_value(names: list[str], text: str) -> Any:
    if text.startswith("[") and not os.path.exists(text):
        return as_numbers(f"The value of {names[0]}", parse_json(f"The value of {names[0]}", text))
    if "," not in text and not math.isnan(number := Notation(".").number(text)):
        return number
    # The longest start that is a file: both a path and a column's name can hold a colon.
    for end in reversed([index for index, letter in enumerate(text + ":") if letter == ":"]):
        if os.path.exists(path := os.path.expanduser(text[:end])):
            return Reference(names, Path(path), text[end + 1 :] if end < len(text) else None)
    if all(map(readings, text.split(","))):
        raise DataError(
            f"{names[0]}={text} could be a number or a list.",
            hint=f"Write a number as 1234.5, and a vector as '{names[0]}=[{text}]'",
        )
    message = f"{','.join(names)}={text}: this is not a number, and there is no such file."
    raise DataError(message, hint=_similar_file(Path(text.rpartition(":")[0] or text)) or _FORMS)


def _similar_file(path: Path) -> str | None:
    with suppress(OSError, ValueError):
        for name in difflib.get_close_matches(path.name, os.listdir(path.parent), n=1, cutoff=0.8):
            return f"Did you mean {path.parent / name}?"
    return None


def _read_each_once(archives: list[Path], references: list[Reference], dialect: Dialect) -> dict[str, Table | Arrays]:
    contents = {}
    for path in [*archives, *(reference.path for reference in references)]:
        if (real := os.path.realpath(path)) not in contents:
            uses = [reference for reference in references if os.path.realpath(reference.path) == real]
            mentioned = {name for use in uses for name in mentioned_names(use.choice or "")}
            contents[real] = read_file(path, dialect, mentioned, libsvm=any(len(use.names) == 2 for use in uses))
    return contents


def _member_names(content: Table | Arrays) -> list[str]:
    if isinstance(content, Table):
        names = [content.names[index] if content.names else "" for index in content.data_columns()]
    else:
        names = list(content.members)
    if "" in names:
        raise DataError(f"{content.source} does not name its data.", hint="Give it as NAME=FILE, without --data.")
    return names


def _choice(content: Table | Arrays, name: str, reference: Reference) -> str | None:
    """The columns or the member that a reference asks for, where it leaves that unsaid."""
    if len(reference.names) == 2:
        if not (isinstance(content, Arrays) and set(content.members) == {"X", "y"}):
            features, labels = reference.names
            raise DataError(
                f"{reference.path} is not a LIBSVM file, so it cannot give two names at once.",
                hint=f"From a table, write {features}=FILE:-label {labels}=FILE:label",
            )
        return "Xy"[reference.names.index(name)]
    if isinstance(content, Table) or reference.choice is not None:
        return reference.choice
    if name in content.members or len(content.members) == 1:
        return name if name in content.members else next(iter(content.members))
    raise DataError(
        f"{content.source} holds {listing(list(content.members)) or 'nothing'}, and no array named {name!r}.",
        hint=f"Choose one, as in {name}={reference.path}:NAME",
    )


def _extract(content: Table | Arrays, name: str, choice: str | None) -> Any:
    if isinstance(content, Table):
        return _fit_rank(content.select(choice), name)
    array = content.array(choice or "")
    return _fit_rank(array, name) if content.only_matrices else array


def _fit_rank(matrix: np.ndarray | Columns, name: str) -> Any:
    """Tables and MATLAB have only matrices. As in a model, a capital stays one and a small letter is a vector."""
    if len(matrix.shape) != 2 or 1 not in matrix.shape or (name[0].isupper() and matrix.shape != (1, 1)):
        return matrix
    vector = np.ravel(matrix.toarray() if hasattr(matrix, "toarray") else matrix)
    return float(vector[0]) if vector.size == 1 else vector
