"""x' inv(P) x for each row x of a matrix."""

from __future__ import annotations

from typing import Any

import numpy as np

from karush.dsl.algebra import Sum, spread
from karush.dsl.arrays import Block, Diag
from karush.dsl.atoms.base import Conjugate
from karush.dsl.atoms.numerics import Homogeneous
from karush.dsl.atoms.settings import ZERO, times
from karush.dsl.atoms.symmetric import InverseForm, MatrixFrac
from karush.dsl.constants import Inv
from karush.dsl.nodes import Node, Number
from karush.dsl.problem import Constraint
from karush.dsl.properties import Facts
from karush.function import Array, Cones, Function


class InverseForms(Homogeneous):
    """An InverseForm of each row, which holds its own copy of P."""

    has_domain = True
    fades = True

    def __init__(self, order: int) -> None:
        self.one = InverseForm(order)

    def value(self, z: Array) -> Array:
        return np.concatenate([self.one.value(row) for row in z[:, None]])

    def gradient(self, z: Array) -> Array:
        return np.concatenate([self.one.gradient(row) for row in z[:, None]])

    def into_dual_set(self, u: Array) -> Array:
        return np.concatenate([self.one.into_dual_set(row) for row in u[:, None]])

    def clip(self, z: Array) -> Array:
        return np.concatenate([self.one.clip(row) for row in z[:, None]])

    def interior(self, groups: int, width: int) -> Array:
        return self.one.interior(1, width).repeat(groups, axis=0)

    def cone_form(self, cones: Cones, z: Any) -> Any:
        return cones.concatenate([self.one.cone_form(cones, z[k : k + 1]) for k in range(z.shape[0])], 0)


class RowFractions(MatrixFrac):
    template = "np.sum({0} * np.linalg.lstsq({1}, {0}.T)[0].T, axis=1)"

    @property
    def spelling(self) -> Node:
        x, matrix = self.args
        return Sum(x * (x @ Inv(matrix)), axis="rows")

    def pullback(self, index: int, weight: Node) -> Node:
        x, matrix = self.args
        weights, left, right = spread(weight, x.shape, "rows"), x @ Inv(matrix), x @ Inv(matrix.T)
        return -(left.T @ (weights * right)) if index else weights * (left + right)

    def joint_conjugate(self, slopes: tuple[Node, ...], weight: Node, facts: Facts) -> Conjugate:
        u, matrix = slopes
        corner = Diag(spread(times(Number(4), weight), self.shape))
        return Conjugate(ZERO, (Constraint(Block(-matrix, u.T, u, corner, widths=(2, 2)), ">>", ZERO),))

    def conjugate_with_data(self, slopes: tuple[Node, ...], weight: Node, facts: Facts) -> Conjugate | None:
        return None

    def function_of(self, shapes: list[tuple[int, ...]], *settings: Any) -> tuple[Function, float]:
        return InverseForms(shapes[1][0]), 1.0
