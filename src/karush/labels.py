"""The names of the rows and columns of the data, carried to whatever has the same sizes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from karush.dsl.nodes import Dim
from karush.dsl.problem import Problem
from karush.dsl.syntax import canonical_name

# For each piece of data, the labels of its rows and of its columns, where it has them.
Axes: TypeAlias = Mapping[str, tuple[Sequence[Any] | None, Sequence[Any] | None]]


def axes_of(data: Mapping[str, Any]) -> Axes:
    found = {}
    for name, value in data.items():
        rows = _row_labels(value)
        if (columns := getattr(value, "columns", None)) is not None or rows is not None:
            found[canonical_name(name)] = rows, columns
    return found


def _row_labels(value: Any) -> Sequence[Any] | None:
    """Those of a pandas object, unless they only count from 0."""
    if not hasattr(value, "iloc") or hasattr(value, "compute"):
        return None
    return None if (getattr(value.index, "start", None), getattr(value.index, "step", None)) == (0, 1) else value.index


def column_labels(problem: Problem, axes: Axes) -> dict[str, list[str]]:
    """A variable takes the column names of a table whose width is one of its own sizes."""
    by_width = _by_size(problem, axes, 1)
    return {
        declared.symbol.label: [str(label) for label in by_width[dim]]
        for declared in problem.variables
        for dim in reversed(declared.symbol.shape)
        if dim in by_width
    }


def size_labels(problem: Problem, axes: Axes) -> dict[Dim, Sequence[Any]]:
    """Column names come before row labels, and an earlier parameter before a later one."""
    return _by_size(problem, axes, 0) | _by_size(problem, axes, 1)


def entry_axes(problem: Problem, axes: Axes, variable: str, shape: tuple[int, ...]) -> list[Sequence[Any]]:
    """For showing a variable: labels where the data has them, and elsewhere a count from 1, as in the model."""
    known = size_labels(problem, axes)
    dims = next(declared.symbol.shape for declared in problem.variables if declared.symbol.label == variable)
    return [known.get(dim, range(1, size + 1)) for dim, size in zip(dims, shape)]


def _by_size(problem: Problem, axes: Axes, axis: int) -> dict[Dim, Sequence[Any]]:
    symbols = [declared.symbol for declared in reversed(problem.parameters) if declared.symbol.rank > axis]
    found = ((symbol.shape[axis], axes[symbol.label][axis]) for symbol in symbols if symbol.label in axes)
    return {dim: labels for dim, labels in found if labels is not None}
