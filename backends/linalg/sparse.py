"""The Newton matrix with its kept rows, as one sparse quasi-definite matrix."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse

from karush.backends.linalg.curvature import Curvature
from karush.backends.linalg.factor import SHIFT_GROWTH, saddle_scales
from karush.backends.linalg.layout import Layout
from karush.backends.linalg.sparse_ldl import QuasiDefinite
from karush.backends.operators import Blocks, Operator
from karush.function import Array

# Without pivoting, a zero on the diagonal must be moved about this far.
UNPIVOTED_SHIFT = 1e-9


class SparseFactors:
    def __init__(self, layout: Layout) -> None:
        self.kept = layout.kept
        self.pattern: tuple[Array, Array] | None = None
        self.explicit: dict[Blocks, Any] = {}

    def _assemble(self, diagonal: Array, pieces: Sequence[Curvature]) -> tuple[Array, Any, Any]:
        """The folded matrix's diagonal, its strict upper triangle, and the kept rows."""
        known, size = self.explicit, len(diagonal)
        self.explicit = {p.matrix: known[p.matrix] if p.matrix in known else p.matrix.sparse() for p in pieces}
        folded = scipy.sparse.csr_array((size, size))
        for position, (matrix, stiffness) in enumerate(pieces):
            if isinstance(stiffness, Operator):
                own = self.explicit[matrix]
                folded = folded + own.T @ (scipy.sparse.csr_array(stiffness.explicit()) @ own)
            elif stiffness is not None and position not in self.kept:
                diagonal = diagonal + matrix.gram_diagonal(stiffness)
        rows = [self.explicit[pieces[position].matrix] for position in self.kept]
        kept = scipy.sparse.vstack(rows, format="csr") if rows else scipy.sparse.csr_array((0, size))
        return diagonal + folded.diagonal(), scipy.sparse.triu(folded, 1, format="coo"), kept

    def factor(self, diagonal: Array, pieces: Sequence[Curvature], compliance: Array, shift: float) -> None:
        top, upper, kept = self._assemble(diagonal, pieces)
        self.scale = np.concatenate(saddle_scales(top, compliance, kept * kept))
        kept, size = kept.tocoo(), len(top)
        rows, columns = np.concatenate([upper.row, kept.col]), np.concatenate([upper.col, size + kept.row])
        if self.pattern is None or not all(map(np.array_equal, self.pattern, (rows, columns))):
            self.pattern, every = (rows, columns), np.arange(len(self.scale))
            self.matrix = QuasiDefinite(len(every), np.concatenate([rows, every]), np.concatenate([columns, every]))
        values = np.concatenate([upper.data, kept.data]) * self.scale[rows] * self.scale[columns]
        pivots = np.concatenate([top, compliance]) * self.scale**2
        signs = np.where(np.arange(len(pivots)) < size, 1.0, -1.0)
        while shift < 1:
            shifted = np.where(pivots > 0, pivots * (1 + shift), max(shift, UNPIVOTED_SHIFT))
            if self.matrix.factor(np.concatenate([values, signs * shifted])):
                return
            shift *= SHIFT_GROWTH
        raise np.linalg.LinAlgError("the Newton matrix is singular")

    def solve(self, on_variables: Array, on_rows: Array) -> tuple[Array, Array]:
        found = self.scale * self.matrix.solve(self.scale * np.concatenate([on_variables, on_rows]))
        return found[: len(on_variables)], found[len(on_variables) :]
