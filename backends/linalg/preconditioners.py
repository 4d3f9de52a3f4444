"""Cheap approximate inverses of a Newton matrix."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from karush.backends.linalg.curvature import Curvature, GroupHessian
from karush.backends.linalg.dense import Packing, end_to_end
from karush.backends.linalg.factor import Solver, unit_scale
from karush.backends.linalg.gram import Cache
from karush.backends.operators import Blocks, Diagonal, Kronecker, Matrix, Operator, Product, Scaled
from karush.function import Array, Hessian

# Beside a ridge, the data's own diagonal counts for this share: in full it would spread the ridge's equal eigenvalues.
DATA_SHARE = 0.1
LARGEST_GRAM = 1500
FLOOR = 1e-10


def _diagonal_of(stiffness: Array | Operator | None) -> Array:
    if isinstance(stiffness, GroupHessian):
        return stiffness.diagonal()
    if isinstance(stiffness, Matrix):
        return stiffness.array.diagonal()
    if isinstance(stiffness, Operator):
        probe = np.random.default_rng(0).choice([-1.0, 1.0], stiffness.shape[0])
        return np.full(len(probe), probe @ (stiffness @ probe) / len(probe))
    assert stiffness is not None
    return stiffness


def diagonals(diagonal: Array, pieces: Sequence[Curvature]) -> tuple[Array, Array]:
    """About the matrix's diagonal: what comes entry by entry, and what comes through data."""
    own, through_data = diagonal.copy(), np.zeros(len(diagonal))
    for piece in pieces:
        for place, part in piece.matrix.parts:
            is_own = part.is_selection and part.shape[1] > 1
            (own if is_own else through_data)[place] += part.gram_diagonal(_diagonal_of(piece.stiffness))
    return own, through_data


class _Columns(NamedTuple):
    """A block of x that holds a matrix W, which a piece multiplies by data: X W, with a group in each row."""

    place: slice
    data: Operator
    order: Operator  # from the block to W by rows


def _as_columns(place: slice, part: Operator, width: int) -> _Columns | None:
    order: Operator = Diagonal(np.ones(part.shape[1]))
    if isinstance(part, Product) and part.inner.is_selection and part.inner.T.is_selection:
        order, part = part.inner, part.outer
    if isinstance(part, Kronecker) and isinstance(part.right, Diagonal) and part.right.shape[0] == width:
        return _Columns(place, part.left, Scaled(np.tile(part.right.values, part.left.shape[1]), order))
    return None


def _separable(own: Array, piece: Curvature, cache: Cache) -> Solver | None:
    """Inverts (X' D X) x H + ridge, where H is the mean of the groups' Hessians and D holds their sizes."""
    hessian = piece.stiffness
    if isinstance(hessian, np.ndarray) and isinstance(first := piece.matrix.parts[0][1], Kronecker):
        by_rows = hessian.reshape(first.left.shape[0], -1)
        hessian = GroupHessian(Hessian(by_rows), np.ones(len(by_rows)), by_rows.shape[1])
    if not isinstance(hessian, GroupHessian) or hessian.hessian.congruence is not None:
        return None
    found = [columns for place, part in piece.matrix.parts if (columns := _as_columns(place, part, hessian.width))]
    if sum(columns.order.shape[0] for columns in found) != len(own) or len(own) > LARGEST_GRAM * hessian.width:
        return None
    places = end_to_end([columns.data.shape[1] for columns in found])
    data = Blocks((hessian.groups, places[-1].stop), [(place, c.data) for place, c in zip(places, found)])
    sizes = hessian.diagonal().reshape(hessian.groups, -1) @ np.ones(hessian.width)
    gram = Packing(places).fold(np.zeros(data.shape[1]), [Curvature(data, sizes)], cache)

    def gather(v: Array) -> Array:
        return np.concatenate([columns.order @ v[columns.place] for columns in found]).reshape(-1, hessian.width)

    ridge = np.abs(gather(own)).mean(axis=1)
    scale = unit_scale(gram.diagonal() + ridge)
    whole = scale[:, None] * gram * scale + np.diag(ridge * scale**2 + FLOOR)
    # One basis makes both the Gram matrix and the ridge diagonal, and they add up to 1 in it.
    half = np.linalg.inv(np.linalg.cholesky(whole)) * scale
    shares, turn = np.linalg.eigh(half @ gram @ half.T)
    basis, (curvatures, axes) = turn.T @ half, np.linalg.eigh(hessian.total() / (sizes.sum() or 1.0))
    # Where H has no curvature the gradient has nothing either, so such an axis is best left alone.
    curvatures = np.where(curvatures > FLOOR, curvatures, 1 / hessian.width)
    inverse = 1 / (np.outer(shares, curvatures) + np.maximum(1 - shares, FLOOR)[:, None])

    def solver(residual: Array) -> Array:
        solved, result = basis.T @ (inverse * (basis @ gather(residual) @ axes)) @ axes.T, np.empty(len(residual))
        for place, columns in zip(places, found):
            result[columns.place] = columns.order.T @ solved[place].ravel()
        return result

    return solver


def preconditioner(diagonal: Array, pieces: Sequence[Curvature], cache: Cache) -> Solver:
    largest = max(pieces, key=lambda piece: piece.matrix.work, default=None)
    if largest and any(isinstance(part, Kronecker | Product) for _, part in largest.matrix.parts):
        others = [piece for piece in pieces if piece is not largest]
        if solver := _separable(np.add(*diagonals(diagonal, others)), largest, cache):
            return solver
    own, through_data = diagonals(diagonal, pieces)
    inverse = unit_scale(own + DATA_SHARE * through_data) ** 2
    return lambda residual: inverse * residual
