"""Choosing how to factor a Newton matrix, from the structure of its pieces alone.

A piece A' S A is either *folded* into the matrix, or *kept* as rows of its own with unknowns S A dx. A block of
variables on which the folded matrix is diagonal can be *eliminated*. What is left, the *core* and the kept rows, is
dense. Tall data is best folded; wide data, and a few dense rows, are best kept.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from karush.backends.linalg.curvature import Curvature
from karush.backends.operators import Blocks, Diagonal, Kronecker, Matrix, Operator, Product, Scaled, Window

# Seconds for each of these.
MULTIPLICATION = 5e-11  # in a product of dense matrices
SPARSE_MULTIPLICATION = 7e-10
ENTRY = 2e-9  # to copy or scale an entry of a matrix
READ = 5e-10  # an entry in a product with a vector
SPARSE_ENTRY = 5e-8  # to assemble and factor an entry of a sparse matrix that does not fill in
SPARSE_SETUP = 1e-3
CALL = 5e-6

LARGEST_DENSE = 16_000  # the order of a dense matrix: a few copies take several GB
SMALL = 40  # up to this many variables nothing is gained by elimination
BORDER = 100  # this many dense rows leave a sparse factor sparse
SHORT_ROW = 8  # entries
REORDERED = 0.02  # the share of the work in a banded factorisation that reordering leaves, if the rows are short


class Layout(NamedTuple):
    seconds: float  # for one factorisation
    kept: tuple[int, ...]  # positions among the pieces
    eliminated: tuple[slice, ...] = ()
    is_sparse: bool = False
    refactoring: float = 0.0  # the part of those seconds that a kept Gram matrix does not save


def is_diagonal(piece: Curvature) -> bool:
    return isinstance(piece.stiffness, np.ndarray)


def _reads(operator: Operator) -> float:
    """A product's work, allowing for data that is read once to multiply several columns."""
    match operator:
        case Blocks():
            return sum(_reads(part) for _, part in operator.parts)
        case Product():
            return _reads(operator.outer) + _reads(operator.inner)
        case Kronecker() if operator.left.entries == operator.left.shape[0] * operator.left.shape[1]:
            return operator.left.entries + operator.work * MULTIPLICATION / READ
    return operator.work


def product_seconds(pieces: Sequence[Curvature]) -> float:
    """To multiply a vector by every piece's matrix once."""
    return sum(CALL + READ * (_reads(piece.matrix) + piece.matrix.shape[0]) for piece in pieces)


def gram_seconds(operator: Operator) -> float:
    rows, columns = operator.shape
    if isinstance(operator, Kronecker) and isinstance(operator.right, Diagonal):
        return operator.right.shape[0] * gram_seconds(operator.left) + ENTRY * columns**2
    rate = MULTIPLICATION if operator.entries >= rows * columns else SPARSE_MULTIPLICATION
    return CALL + rate * operator.gram_work + ENTRY * (operator.entries + columns**2)


def _fold_seconds(piece: Curvature) -> float:
    parts = [part for _, part in piece.matrix.parts]
    if isinstance(piece.stiffness, Operator):
        columns, rows = sum(part.shape[1] for part in parts), piece.matrix.shape[0]
        if isinstance(piece.stiffness, Matrix) and all(isinstance(part, Diagonal | Window) for part in parts):
            return CALL + ENTRY * columns**2
        return columns * (CALL + 4 * ENTRY * rows + 4 * MULTIPLICATION * piece.matrix.work)
    own = sum(CALL if part.is_selection else gram_seconds(part) for part in parts)
    widths = sorted(part.shape[1] for part in parts if not part.is_selection or part.shape[1] <= SMALL)
    return own + sum(widths[:-1]) * (4 * MULTIPLICATION * piece.matrix.work + ENTRY * piece.matrix.shape[0])


def _eliminable(blocks: Sequence[slice], folded: Sequence[Curvature]) -> tuple[slice, ...]:
    """The largest blocks that the folded pieces touch only entry by entry, and never two in one piece."""
    barred = {
        place.start
        for piece in folded
        for place, part in piece.matrix.parts
        if not (is_diagonal(piece) and part.is_selection)
    }
    chosen = []
    for block in sorted(blocks, key=lambda block: block.start - block.stop):
        if block.start not in barred and block.stop - block.start > SMALL // 4:
            chosen.append(block)
            for starts in ({place.start for place, _ in piece.matrix.parts} for piece in folded):
                barred |= starts if block.start in starts else set()
    return tuple(chosen)


def _dense(blocks: Sequence[slice], pieces: Sequence[Curvature], kept: tuple[int, ...], eliminate: bool) -> Layout:
    folded = [piece for position, piece in enumerate(pieces) if position not in kept]
    eliminated = _eliminable(blocks, folded) if eliminate else ()
    gone = sum(block.stop - block.start for block in eliminated)
    core = blocks[-1].stop - gone
    order = core + sum(pieces[position].matrix.shape[0] for position in kept)
    refactoring = 4 * ENTRY * order**2 + MULTIPLICATION * order**3 * (0.3 if core in (0, order) else 0.6)
    seconds = refactoring + sum(map(_fold_seconds, folded))
    if eliminated:
        seconds += 10 * CALL + gone * core * (ENTRY + MULTIPLICATION * core)
        rows = [part for position in kept for place, part in pieces[position].matrix.parts if place in eliminated]
        seconds += sum(gram_seconds(part.T) for part in rows)
    return Layout(seconds if order <= LARGEST_DENSE else np.inf, kept, eliminated, False, refactoring)


def _row_span(operator: Operator) -> float:
    """About how far apart the first and the last entry of a row lie."""
    match operator:
        case Scaled():
            return _row_span(operator.inner)
        case Kronecker():
            return _row_span(operator.left) * operator.right.shape[1] + _row_span(operator.right)
        case Diagonal():
            return 0.0
        case Matrix() if getattr(operator.array, "format", None) == "csr" and operator.entries:
            starts, indices, stride = operator.array.indptr, operator.array.indices, operator.shape[0] // BORDER + 1
            ends = indices.take([starts[:-1:stride], starts[1::stride] - 1], mode="clip")
            return float(np.abs(ends[1] - ends[0]).mean())
    return operator.shape[1]


def _sparse(size: int, pieces: Sequence[Curvature]) -> Layout:
    kept = tuple(k for k, piece in enumerate(pieces) if piece.stiffness is None or _is_spread(piece))
    seconds = SPARSE_SETUP + SPARSE_ENTRY * size
    for piece in pieces:
        rows, entries = piece.matrix.shape[0], piece.matrix.entries
        if isinstance(piece.stiffness, Operator):
            entries = piece.stiffness.entries * entries**2 // rows**2
        seconds += SPARSE_ENTRY * entries
        if rows > BORDER:
            band = max((_row_span(part) for _, part in piece.matrix.parts if not part.is_selection), default=0.0)
            fill = min(size * band**2, min(rows, size) ** 3 / 10)
            seconds += SPARSE_MULTIPLICATION * fill * (1.0 if entries > SHORT_ROW * max(rows, size) else REORDERED)
    return Layout(seconds, kept, is_sparse=True, refactoring=seconds)


def _is_spread(piece: Curvature) -> bool:
    """Whether it can be kept, and would not fold into a mere diagonal."""
    parts = piece.matrix.parts
    return is_diagonal(piece) and (len(parts) > 1 or any(not part.is_selection for _, part in parts))


def choose_layout(blocks: Sequence[slice], pieces: Sequence[Curvature]) -> Layout:
    size = blocks[-1].stop
    equalities = tuple(position for position, piece in enumerate(pieces) if piece.stiffness is None)
    plain = _dense(blocks, pieces, equalities, eliminate=False)
    if size <= SMALL and plain.seconds < SPARSE_SETUP:
        return plain
    short = [k for k, piece in enumerate(pieces) if _is_spread(piece) and piece.matrix.shape[0] < size]
    choices = {equalities, tuple(sorted([*equalities, *short]))}
    others = [_dense(blocks, pieces, kept, eliminate=True) for kept in choices]
    return min([plain, *others, _sparse(size, pieces)], key=lambda layout: layout.seconds)
