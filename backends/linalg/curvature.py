"""The pieces A' S A that a Newton matrix is made of."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from karush.backends.operators import Blocks, Diagonal, Operator
from karush.function import Array, Hessian


class Curvature(NamedTuple):
    """matrix' stiffness matrix. A vector stands for a diagonal stiffness, and None for an infinite one: an equality."""

    matrix: Blocks
    stiffness: Array | Operator | None

    def resist(self, move: Array) -> Array:
        """stiffness times move."""
        assert self.stiffness is not None
        return self.stiffness * move if isinstance(self.stiffness, np.ndarray) else self.stiffness @ move


def weighted(weight: Array, rows: Array) -> Array:
    """Each row times its weight. Short rows broadcast slowly, so equal weights are worth looking for."""
    if rows.shape[1] > 1 and weight.min() == weight.max():
        return rows if weight[0] == 1 else weight[0] * rows
    return weight[:, None] * rows


class GroupHessian(Operator):
    """The block-diagonal Hessian of weight . f(Z), for a function of several entries."""

    def __init__(self, hessian: Hessian, weight: Array, width: int) -> None:
        self.hessian, self.weight = hessian, weight
        self.groups, self.width = len(weight), width
        self.shape = (self.groups * width,) * 2

    def __matmul__(self, v: Array) -> Array:
        if v.ndim == 2:
            return np.array([self @ column for column in v.T]).T
        return weighted(self.weight, self.hessian.apply(v.reshape(self.groups, self.width))).ravel()

    @property
    def T(self) -> Operator:
        return self

    def explicit(self) -> Any:
        hessian, within = self.hessian, np.arange(self.width)
        blocks = np.zeros((self.groups, self.width, self.width))
        if hessian.diagonal is not None:
            blocks[:, within, within] = hessian.diagonal
        if hessian.downdate is not None:
            blocks -= hessian.downdate[:, :, None] * hessian.downdate[:, None, :]
        if hessian.blocks is not None:
            blocks += hessian.blocks
        if hessian.congruence is not None:
            blocks += np.kron(hessian.congruence, hessian.congruence)
        positions = np.arange(self.groups + 1)
        return scipy.sparse.bsr_array(
            (self.weight[:, None, None] * blocks, positions[:-1], positions), self.shape
        ).tocsr()

    def diagonal(self) -> Array:
        hessian, total = self.hessian, np.zeros((self.groups, self.width))
        if hessian.diagonal is not None:
            total += hessian.diagonal
        if hessian.downdate is not None:
            total -= hessian.downdate**2
        if hessian.blocks is not None:
            total += np.einsum("gww->gw", hessian.blocks)
        if hessian.congruence is not None:
            total += np.outer(hessian.congruence.diagonal(), hessian.congruence.diagonal()).ravel()
        return np.maximum(weighted(self.weight, total).ravel(), 0.0)

    def total(self) -> Array:
        """The sum of the blocks, but for a congruence."""
        hessian, total = self.hessian, np.zeros((self.width, self.width))
        if hessian.diagonal is not None:
            total += np.diag(self.weight @ hessian.diagonal)
        if hessian.downdate is not None:
            total -= hessian.downdate.T @ weighted(self.weight, hessian.downdate)
        return total if hessian.blocks is None else total + np.tensordot(self.weight, hessian.blocks, 1)

    @property
    def entries(self) -> int:
        return self.groups * self.width**2

    @property
    def work(self) -> int:
        return self.entries if self.hessian.blocks is not None else 8 * self.shape[0]


def diagonal_or_form(form: Operator) -> Array | Operator:
    return form.values if isinstance(form, Diagonal) else form


def stiffness_of(hessian: Hessian, weight: Array, width: int) -> Array | Operator:
    """The Hessian of weight . f(Z): a vector where it is diagonal."""
    if hessian.downdate is None and hessian.blocks is None and hessian.congruence is None:
        if hessian.diagonal is None:
            return np.zeros(len(weight) * width)
        return _finite((weight[:, None] * hessian.diagonal).ravel())
    whole = GroupHessian(hessian, weight, width)
    return _finite(whole.diagonal()) if width == 1 else whole


def _finite(diagonal: Array) -> Array:
    """An infinite curvature, as of |z|^1.5 at zero, would hold its entry still for ever."""
    if np.count_nonzero(diagonal < np.inf) == len(diagonal):
        return diagonal
    known = np.isfinite(diagonal)
    return np.where(known, diagonal, diagonal[known].max(initial=0.0) or 1.0)
