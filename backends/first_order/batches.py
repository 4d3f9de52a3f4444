"""The terms of an objective that are sums over rows of data, and mini-batches of those rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import scipy.sparse

from karush.backends.operators import Blocks, Diagonal, Kronecker, Matrix, Operator, Product, Scaled, Total
from karush.backends.operators.distributed import distributed_in
from karush.backends.program import Affine, Program, Term
from karush.backends.smooth import Smooth
from karush.function import Array

SAMPLE_ROWS_PER_VARIABLE, LEAST_SAMPLE = 30, 4000


def take_rows(operator: Operator, indices: Array) -> Operator:
    """Those rows, at a cost in proportion to their number wherever the structure allows."""
    match operator:
        case Blocks():
            parts = [(place, take_rows(part, indices)) for place, part in operator.parts]
            return Blocks((len(indices), operator.shape[1]), parts)
        case Total():
            return Total([take_rows(summand, indices) for summand in operator.summands])
        case Scaled():
            left = np.asarray(operator.left)
            return Scaled(left[indices] if left.ndim else left, take_rows(operator.inner, indices), operator.right)
        case Kronecker():
            width = operator.right.shape[0]
            groups = indices[::width] // width
            if np.array_equal(indices, _rows_of(groups, width)):
                return Kronecker(take_rows(operator.left, groups), operator.right)
            groups, places = np.unique(indices // width, return_inverse=True)
            whole = Kronecker(take_rows(operator.left, groups), operator.right)
            return Product(_picker(places * width + indices % width, whole.shape[0]), whole)
        case Product():
            outer = take_rows(operator.outer, indices)
            if not (isinstance(outer, Matrix) and outer.is_sparse):
                return Product(outer, operator.inner)
            used, columns = np.unique(outer.array.indices, return_inverse=True)
            narrow = scipy.sparse.csr_array((outer.array.data, columns, outer.array.indptr), (len(indices), len(used)))
            return Product(Matrix(narrow), take_rows(operator.inner, used))
        case Diagonal():
            return Scaled(operator.values[indices], _picker(indices, operator.shape[0]))
    return operator.rows(indices) or Product(_picker(indices, operator.shape[0]), operator)


def _picker(indices: Array, columns: int) -> Operator:
    count = len(indices)
    return Matrix(scipy.sparse.csr_array((np.ones(count), indices, np.arange(count + 1)), (count, columns)))


def _rows_of(groups: Array, width: int) -> Array:
    return groups if width == 1 else (groups[:, None] * width + np.arange(width)).ravel()


def has_row_settings(term: Term) -> bool:
    return any(setting.size > 1 for setting in vars(term.function).values() if isinstance(setting, np.ndarray))


def row_terms(terms: Sequence[Term]) -> list[Term]:
    """The terms with one group per row of the longest data. A function with a setting for each row is left whole."""
    found = [
        term
        for term in terms
        if term.groups > 1
        and not all(part.is_selection and part.shape[1] > 1 for _, part in term.argument.matrix.parts)
        and not has_row_settings(term)
        and not distributed_in(term.argument.matrix)
    ]
    return [term for term in found if term.groups == max(other.groups for other in found)]


class Batches:
    """`whole` has the sampled terms first, and a batch has stand-ins for them in the same places."""

    def __init__(self, program: Program, terms: Sequence[Term], size: int | None, seed: int) -> None:
        self.sampled = row_terms(terms) if size else []
        self.kept = [term for term in terms if term not in self.sampled]
        self.whole = Smooth(program, [*self.sampled, *self.kept])
        self.rows = self.sampled[0].groups if self.sampled else 1
        self.size = min(size or 1, self.rows)
        self.per_pass = -(-self.rows // self.size)
        self.rng = np.random.default_rng(seed)

    def of(self, groups: Array, boost: float | None = None) -> Smooth:
        """An unbiased estimate of the objective from these rows."""
        if not self.sampled:
            return self.whole
        terms = []
        for term in self.sampled:
            rows = _rows_of(groups, term.width)
            matrix = take_rows(term.argument.matrix, rows)
            assert isinstance(matrix, Blocks)
            weight = term.weight[groups] * (boost or self.rows / len(groups))
            terms.append(replace(term, argument=Affine(matrix, term.argument.offset[rows]), weight=weight))
        return Smooth(self.whole.program, [*terms, *self.kept])

    def sample(self, count: int) -> Smooth:
        return self.whole if 2 * count >= self.rows else self.of(self.rng.integers(self.rows, size=count))

    def representative(self) -> Smooth:
        """Enough rows to show the curvature."""
        return self.sample(max(LEAST_SAMPLE, SAMPLE_ROWS_PER_VARIABLE * self.whole.program.size))

    def passes(self, count: int) -> Iterator[Array]:
        """Batches that cover each row once in each pass."""
        for _ in range(count):
            yield from np.array_split(self.rng.permutation(self.rows), self.per_pass)

    def draws(self, count: int) -> Iterator[Array]:
        """About this many batches. Few rows out of many are drawn freely, which spares a shuffle of them all."""
        if 2 * count > self.per_pass:
            return self.passes(max(1, round(count / self.per_pass)))
        return iter(self.rng.integers(self.rows, size=(count, self.size)))
