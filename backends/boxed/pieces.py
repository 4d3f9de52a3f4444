"""The Hessian of a quadratic, as a sum of pieces S' K S that are never multiplied out.

S sends each variable, with a scale, to one point. The two multipliers of a regression sample thus share a point.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from karush.backends.boxed.split import diagonal_of, peel
from karush.backends.operators import Kernel, Matrix, Operator, Total
from karush.backends.program import Affine, Quadratic
from karush.function import Array


class Given:
    """K as a dense or a sparse array."""

    def __init__(self, array: Any) -> None:
        if not isinstance(array, np.ndarray):
            self.array = scipy.sparse.csr_array(array)
        else:
            self.array = np.ascontiguousarray(array.T if array.flags.f_contiguous else array)

    def block(self, rows: Array, columns: Array) -> Any:
        return self.array[np.ix_(rows, columns)] if isinstance(self.array, np.ndarray) else self.array[rows][:, columns]


class Factored:
    """K = F diag(weights) F', with a row of F for each point."""

    def __init__(self, factor: Any, weights: Array) -> None:
        self.factor = factor if isinstance(factor, np.ndarray) else scipy.sparse.csr_array(factor)
        self.weights = weights

    def block(self, rows: Array, columns: Array) -> Any:
        return (self.factor[rows] * self.weights) @ self.factor[columns].T


@dataclass(frozen=True)
class Piece:
    source: Kernel | Given | Factored
    point: Array
    scale: Array  # zero for a variable that has no point

    def block(self, variables: Array) -> Any:
        """The piece on these variables, as a new dense or sparse array."""
        points, scale = self.point[variables], self.scale[variables]
        if isinstance(block := self.source.block(points, points), np.ndarray):
            block *= scale
            block *= scale[:, None]
            return block
        return scipy.sparse.csr_array(block * scale * scale[:, None])


def pieces_of(quadratic: Quadratic) -> list[Piece]:
    left, core, right = peel(quadratic.form)
    if isinstance(core, Total) and np.ndim(left) == np.ndim(right) == 0 and _adds_kernels(core):
        parts = [piece for form in core.summands for piece in pieces_of(Quadratic(form, quadratic.argument))]
        return [Piece(piece.source, piece.point, piece.scale * np.sqrt(left * right)) for piece in parts]
    if not quadratic.argument.matrix.parts:
        return []
    if (weights := diagonal_of(quadratic.form)) is not None:
        return [_factored(quadratic.argument, weights)]
    size = quadratic.argument.matrix.shape[1]
    if (placing := _placing(quadratic.argument)) is None:
        matrix = quadratic.argument.matrix.explicit()
        mapped = quadratic.form @ matrix if isinstance(matrix, np.ndarray) else quadratic.form.explicit() @ matrix
        return [Piece(Given(matrix.T @ mapped), np.arange(size), np.ones(size))]
    point, scale = placing
    if isinstance(core, Kernel | Matrix) and (sides := _symmetric_scale(left, right, core.shape[0])) is not None:
        return [Piece(core if isinstance(core, Kernel) else Given(core.array), point, scale * sides[point])]
    return [Piece(Given(quadratic.form.explicit()), point, scale)]


def _adds_kernels(total: Total) -> bool:
    """Whether each summand is positive semidefinite by itself."""
    for summand in total.summands:
        left, core, right = peel(summand)
        values = diagonal_of(summand) if not isinstance(core, Kernel) else _symmetric_scale(left, right, core.shape[0])
        if values is None or (not isinstance(core, Kernel) and (values < 0).any()):
            return False
    return True


def _symmetric_scale(left: float | Array, right: float | Array, size: int) -> Array | None:
    """s such that diag(left) K diag(right) = diag(s) K diag(s)."""
    left, right = left + np.zeros(size), right + np.zeros(size)
    largest = np.abs(right).argmax()
    ratio = left[largest] / right[largest] if right[largest] else 0.0
    is_symmetric = ratio >= 0 and (np.abs(left - ratio * right) <= 1e-14 * np.abs(ratio * right)).all()
    return np.sqrt(ratio) * right if is_symmetric else None


def _placing(argument: Affine) -> tuple[Array, Array] | None:
    """The one row that each variable reaches, and its coefficient there."""
    size = argument.matrix.shape[1]
    point, scale = np.zeros(size, np.intp), np.zeros(size)
    for place, part in argument.matrix.parts:
        if (values := diagonal_of(part)) is not None:
            point[place], scale[place] = np.arange(len(values)), values
            continue
        if part.entries > part.shape[1]:
            return None
        cells = scipy.sparse.coo_array(part.explicit())
        if len(np.unique(cells.col)) < cells.nnz:
            return None
        point[place][cells.col], scale[place][cells.col] = cells.row, cells.data
    return point, scale


def identity_of(operator: Operator) -> Any:
    """Equal for two operators that read the same numbers in the same way, as long as both are alive."""
    if not isinstance(operator, Matrix):
        return id(operator)
    array = operator.array
    if isinstance(array, np.ndarray):
        return array.ctypes.data, array.shape, array.strides
    if array.format not in ("csr", "csc"):
        return id(array)
    return array.format, array.shape, array.data.ctypes.data, array.indices.ctypes.data, array.indptr.ctypes.data


def _factored(argument: Affine, weights: Array) -> Piece:
    size, parts = argument.matrix.shape[1], [(place, *peel(part)) for place, part in argument.matrix.parts]
    _, first_left, first_core, _ = parts[0]
    point, scale = np.zeros(size, np.intp), np.zeros(size)
    for place, left, core, right in parts:
        are_numbers = np.ndim(left) == np.ndim(first_left) == 0
        if identity_of(core) != identity_of(first_core) or not (are_numbers or np.array_equal(left, first_left)):
            return Piece(Factored(argument.matrix.explicit().T, weights), np.arange(size), np.ones(size))
        point[place], scale[place] = np.arange(core.shape[1]), right * (left if are_numbers else 1.0)
    return Piece(
        Factored(first_core.explicit().T, weights * first_left**2 if np.ndim(first_left) else weights), point, scale
    )
