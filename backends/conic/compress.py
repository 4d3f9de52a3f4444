"""The length of a tall, dense A x + b is that of a short R x + c, where [A b] = Q [R c]."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import scipy.linalg

from karush.backends.operators import Blocks, Matrix, to_dense
from karush.backends.program import Affine, Term
from karush.backends.smooth import is_square
from karush.function import Array

LEAST_ENTRIES = 5_000
LEAST_ASPECT = 3  # rows to each column


def is_compressible(term: Term, rows: int) -> bool:
    """`rows` is the number of sums that the term's groups are divided between."""
    matrix = term.argument.matrix
    columns = 1 + sum(part.shape[1] for _, part in matrix.parts)
    is_length = rows == 1 and (is_square(term) or (term.function.is_euclidean_norm and term.groups == 1))
    is_dense = matrix.entries >= max(LEAST_ENTRIES, matrix.shape[0] * columns / 4)
    return is_length and is_dense and matrix.shape[0] >= LEAST_ASPECT * columns


class Compressed:
    def __init__(self, term: Term) -> None:
        matrix = term.argument.matrix
        self.roots = np.sqrt(term.weight) if term.width == 1 else np.ones(matrix.shape[0])
        whole = np.column_stack([*(to_dense(part.explicit()) for _, part in matrix.parts), term.argument.offset])
        (self.reflectors, self.factors), short = scipy.linalg.qr(
            whole * self.roots[:, None], mode="raw", check_finite=False
        )
        pieces = np.split(short, np.cumsum([part.shape[1] for _, part in matrix.parts]), axis=1)
        parts = [(place, Matrix(piece)) for (place, _), piece in zip(matrix.parts, pieces)]
        argument = Affine(Blocks((len(short), matrix.shape[1]), parts), short[:, -1])
        self.term = replace(term, argument=argument, weight=np.ones(len(short)) if term.width == 1 else term.weight)

    def slope(self, short: Array) -> Array:
        """That of the original term, from that of the short one."""
        padded = np.zeros((len(self.roots), 1))
        padded[: len(short), 0] = short
        return self.roots * scipy.linalg.lapack.dormqr("L", "N", self.reflectors, self.factors, padded, 1)[0][:, 0]
