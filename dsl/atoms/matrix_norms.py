"""The spectral and nuclear norms, each the dual of the other."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from karush.dsl.algebra import Dot
from karush.dsl.arrays import Kron, Reshape, Vec, require_rank
from karush.dsl.atoms.base import Conjugate, MatrixFunction
from karush.dsl.atoms.norm import InfinityNorm, OneNorm, PNorm
from karush.dsl.atoms.numerics import Homogeneous
from karush.dsl.atoms.settings import ZERO
from karush.dsl.atoms.symmetric import TopProjector, block_matrix, identity, symmetric_variable
from karush.dsl.constants import Inv
from karush.dsl.nodes import Node, Shape, Size
from karush.dsl.problem import Constraint
from karush.dsl.properties import Facts, Sign
from karush.function import Array, Cones, Function


class OfSingularValues(Homogeneous):
    on_spectrum: PNorm

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape

    def changed(self, z: Array, change: Callable[[Array], Any]) -> Array:
        left, values, right = np.linalg.svd(z.reshape(self.shape), full_matrices=False)
        return ((left * change(values[None, :])) @ right).reshape(z.shape)

    def value(self, z: Array) -> Array:
        return self.on_spectrum.value(np.linalg.svd(z.reshape(self.shape), compute_uv=False)[None, :])

    def gradient(self, z: Array) -> Array:
        return self.changed(z, self.on_spectrum.gradient)

    def into_dual_set(self, u: Array) -> Array:
        return self.changed(u, self.on_spectrum.into_dual_set)

    def prox(self, z: Array, step: Array) -> Array:
        return self.changed(z, lambda values: self.on_spectrum.prox(values, step))


class LargestSingularValue(OfSingularValues):
    on_spectrum = InfinityNorm()

    def cone_form(self, cones: Cones, z: Any) -> Any:
        top = cones.variable(1, 1)
        first, second = (top * np.eye(size) for size in self.shape)
        cones.semidefinite(block_matrix(cones, first, z.reshape(*self.shape), second))
        return top[0]


class SumOfSingularValues(OfSingularValues):
    on_spectrum = OneNorm()

    def cone_form(self, cones: Cones, z: Any) -> Any:
        first, second = (symmetric_variable(cones, size) for size in self.shape)
        cones.semidefinite(block_matrix(cones, first, z.reshape(*self.shape), second))
        diagonal = cones.concatenate([corner[np.diag_indices(corner.shape[0])] for corner in (first, second)])
        return diagonal.reshape(1, sum(self.shape)).sum(1) * 0.5


class OfSingularVectors(Node):
    left = "np.linalg.svd({0}, full_matrices=False)[0]"
    right = "np.linalg.svd({0}, full_matrices=False)[2]"

    def infer_shape(self) -> Shape:
        require_rank(self, self.args[0], 2)
        return self.args[0].shape


class TopSingular(OfSingularVectors):
    name = "top_singular"
    summary = "u v' for the singular vectors of the largest singular value; in derivatives"
    template = f"np.outer({OfSingularVectors.left}[:, 0], {OfSingularVectors.right}[0])"

    def pullback(self, index: int, weight: Node) -> Node:
        # From u v' = X v v' / ||X||_2, where v v' is the top projector of X' X.
        (x,) = self.args
        projector = TopProjector(x.T @ x)
        turning = projector.pullback(0, x.T @ weight)
        return (weight @ projector + 2 * (x @ turning) - Dot(weight, self) * self) / SpectralNorm(x)


class Polar(OfSingularVectors):
    name = "polar"
    summary = "U V' for the singular value decomposition X = U S V'; in derivatives"
    template = f"{OfSingularVectors.left} @ {OfSingularVectors.right}"

    def pullback(self, index: int, weight: Node) -> Node:
        # The derivative D of Q along W solves (X Q') D + D (Q' X) = W - Q W' Q, and that map is its own adjoint.
        (x,) = self.args
        rows, cols = x.shape
        sylvester = Kron(identity(cols), x @ self.T) + Kron(x.T @ self, identity(rows))
        return Reshape(Inv(sylvester) @ Vec(weight - self @ weight.T @ self), Size(rows), Size(cols))


class MatrixNorm(MatrixFunction):
    known_sign = Sign.NONNEGATIVE
    has_kinks = True

    def infer_shape(self) -> Shape:
        require_rank(self, self.args[0], 2)
        return ()


class SpectralNorm(MatrixNorm):
    name = "spectral_norm"
    summary = "largest singular value, ||X||_2"
    template = "np.linalg.norm({0}, 2)"

    def pullback(self, index: int, weight: Node) -> Node:
        return weight * TopSingular(self.args[0])

    def joint_conjugate(self, slopes: tuple[Node, ...], weight: Node, facts: Facts) -> Conjugate:
        return Conjugate(ZERO, (Constraint(NuclearNorm(slopes[0]), "<=", weight),))

    def function_of(self, shapes: list[tuple[int, ...]], *settings: Any) -> tuple[Function, float]:
        return LargestSingularValue(shapes[0]), 1.0


class NuclearNorm(MatrixNorm):
    name = "nuclear_norm"
    summary = "sum of the singular values, ||X||_*"
    template = "np.linalg.norm({0}, 'nuc')"

    def pullback(self, index: int, weight: Node) -> Node:
        return weight * Polar(self.args[0])

    def joint_conjugate(self, slopes: tuple[Node, ...], weight: Node, facts: Facts) -> Conjugate:
        return Conjugate(ZERO, (Constraint(SpectralNorm(slopes[0]), "<=", weight),))

    def function_of(self, shapes: list[tuple[int, ...]], *settings: Any) -> tuple[Function, float]:
        return SumOfSingularValues(shapes[0]), 1.0
