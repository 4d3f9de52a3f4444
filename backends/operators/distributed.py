"""A matrix held as a Dask array. Only vectors, sums and small samples of rows leave the workers."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import cached_property, reduce
from operator import add
from typing import Any

import numpy as np
import scipy.sparse

from karush.backends.operators.base import Matrix, Operator
from karush.errors import BackendError, DataError
from karush.function import Array

FETCHED_ENTRIES = 1 << 22
FAN_IN = 8  # results that one task adds up


def is_lazy(value: Any) -> bool:
    """Whether it is a Dask collection, told without importing Dask."""
    return hasattr(value, "__dask_graph__")


def refuse_to_gather(what: str) -> BackendError:
    return BackendError(
        f"This model cannot run on a Dask array: {what}.",
        hint="On Dask data, the matrix must multiply the variables inside a smooth loss in the objective. "
        "If it fits in memory, pass X.compute().",
    )


def computed(*tasks: Any) -> tuple[Any, ...]:
    """On the cluster that the user has connected, or else on the local scheduler."""
    import dask

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return dask.compute(*tasks)


def persisted(values: Sequence[Any]) -> tuple[Any, ...]:
    """The values, sent to the workers once. The scheduler keeps a copy, so a lost worker loses nothing."""
    import dask

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return dask.persist(*(dask.delayed(value, traverse=False) for value in values))


def _visit(work: Callable[..., Any], name: str | None, block: Any, *inputs: Any) -> Any:
    block = scipy.sparse.csr_array(block) if scipy.sparse.issparse(block) else np.asarray(block)
    with np.errstate(all="ignore"):
        if name is not None and not np.isfinite(block.sum()) and not np.isfinite(abs(block).max()):
            raise DataError(f"{name} holds NaN or infinity.", hint="Drop or fill those rows first.")
        return work(Matrix(block), *inputs)


def _total(*parts: Any) -> Any:
    return reduce(add, parts)


class Distributed(Operator):
    """Cut into blocks of whole rows. The first pass over them also checks that every entry is finite."""

    def __init__(self, array: Any, name: str) -> None:
        self.array = array if len(array.chunks[1]) == 1 else array.rechunk({0: "auto", 1: -1})
        self.name, self.shape, self.is_checked = name, array.shape, False
        ends = np.cumsum(self.array.chunks[0])
        self.runs = [slice(int(end - rows), int(end)) for end, rows in zip(ends, self.array.chunks[0]) if rows]

    @cached_property
    def _blocks(self) -> list[Any]:
        return [block for block, rows in zip(self.array.to_delayed().ravel(), self.array.chunks[0]) if rows]

    def _tasks(self, work: Callable[..., Any], inputs: Sequence[tuple[Any, ...]]) -> list[Any]:
        import dask

        visit, name = dask.delayed(_visit, pure=False), None if self.is_checked else self.name
        return [visit(work, name, block, *own) for block, own in zip(self._blocks, inputs)]

    def _finish(self, tasks: list[Any]) -> tuple[Any, ...]:
        results = computed(*tasks)
        self.is_checked = True
        return results

    def fold(
        self, work: Callable[..., Any], inputs: Sequence[tuple[Any, ...]], merge: Callable[..., Any] = _total
    ) -> Any:
        """One pass: work(block, *its inputs) for each block, merged in a tree on the workers."""
        import dask

        tasks, merged = self._tasks(work, inputs), dask.delayed(merge, pure=False)
        while len(tasks) > 1:
            tasks = [merged(*tasks[start : start + FAN_IN]) for start in range(0, len(tasks), FAN_IN)]
        return self._finish(tasks)[0]

    def by_rows(self, work: Callable[..., Array], v: Array) -> Array:
        return np.concatenate(self._finish(self._tasks(work, [(v,)] * len(self.runs))))

    def by_columns(self, work: Callable[..., Array], u: Array) -> Array:
        return self.fold(work, [(u[run],) for run in self.runs])

    def __matmul__(self, v: Array) -> Array:
        return self.by_rows(Matrix.__matmul__, v)

    @property
    def T(self) -> Operator:
        return _Transposed(self)

    def explicit(self) -> Any:
        raise refuse_to_gather(f"it needs all of {self.name} in one place")

    @property
    def entries(self) -> int:
        return self.shape[0] * self.shape[1]

    def magnitude(self, v: Array) -> Array:
        return self.by_rows(Matrix.magnitude, v)

    def gram(self, weights: Array) -> Array:
        return self.by_columns(Matrix.gram, weights)

    def rows(self, indices: Array) -> Operator | None:
        """A small sample may be fetched, from the blocks that hold it."""
        is_small = len(indices) * self.shape[1] <= FETCHED_ENTRIES
        return Matrix(computed(self.array[indices])[0]) if is_small else None

    def gram_diagonal(self, weights: Array) -> Array:
        return self.by_columns(Matrix.gram_diagonal, weights)

    @property
    def is_selection(self) -> bool:
        return False


def _transposed_product(block: Matrix, u: Array) -> Array:
    return block.T @ u


def _transposed_magnitude(block: Matrix, u: Array) -> Array:
    return block.T.magnitude(u)


class _Transposed(Operator):
    def __init__(self, inner: Distributed) -> None:
        self.inner, self.shape = inner, inner.shape[::-1]

    def __matmul__(self, v: Array) -> Array:
        return self.inner.by_columns(_transposed_product, v)

    @property
    def T(self) -> Operator:
        return self.inner

    def explicit(self) -> Any:
        return self.inner.explicit()

    @property
    def entries(self) -> int:
        return self.inner.entries

    def magnitude(self, v: Array) -> Array:
        return self.inner.by_columns(_transposed_magnitude, v)

    @property
    def is_selection(self) -> bool:
        return False


def distributed_in(operator: Any) -> list[Distributed]:
    """The Dask matrices that an operator is built from."""
    if isinstance(operator, Distributed):
        return [operator]
    if isinstance(operator, list | tuple):
        return list(dict.fromkeys(found for part in operator for found in distributed_in(part)))
    if not isinstance(operator, Operator):
        return []
    names = ("parts", "summands", "inner", "outer", "left", "right", "blocks")
    return distributed_in([vars(operator).get(name) for name in names])
