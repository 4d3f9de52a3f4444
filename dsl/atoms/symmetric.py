"""Functions of a symmetric matrix: log_det, the extreme eigenvalues and x' inv(P) x."""

from __future__ import annotations

from collections.abc import Callable
from math import isqrt
from typing import Any, ClassVar

import numpy as np

from karush.dsl.algebra import Dot, MatMul, Outer
from karush.dsl.arrays import Block, Eye, Trace, require_rank, require_square
from karush.dsl.atoms.base import Conjugate, MatrixFunction
from karush.dsl.atoms.exponential import NegativeLog, log_prox
from karush.dsl.atoms.extremes import LargestEntry
from karush.dsl.atoms.numerics import EDGE, EPSILON, Homogeneous, quiet
from karush.dsl.atoms.perspective import HasPerspective, Perspective, perspective_of
from karush.dsl.atoms.settings import ZERO, can_divide_by, over, times
from karush.dsl.constants import Inv
from karush.dsl.nodes import Node, Number, Shape, Size
from karush.dsl.problem import Constraint
from karush.dsl.properties import Curvature, Facts, Sign
from karush.function import Array, Cones, Function, Hessian


def square(z: Any) -> Any:
    """The matrix that a Function's one row holds."""
    side = isqrt(z.shape[1])
    return z.reshape(side, side)


def symmetric_part(z: Array) -> Array:
    matrix = square(z)
    return (matrix + matrix.T) / 2


def eigenvalues(z: Array) -> Array:
    """As one row."""
    return np.linalg.eigvalsh(symmetric_part(z))[None, :]


def on_eigenvalues(z: Array, change: Callable[[Array], Array]) -> Array:
    """The symmetric part of z with its eigenvalues changed; `change` takes them as one row."""
    values, vectors = np.linalg.eigh(symmetric_part(z))
    return ((vectors * change(values[None, :])) @ vectors.T).reshape(z.shape)


def skew_part(z: Array) -> Array:
    """What these functions do not depend on."""
    return z - symmetric_part(z).reshape(z.shape)


def clip_semidefinite(z: Array) -> Array:
    return z if eigenvalues(z).min() >= 0 else on_eigenvalues(z, lambda values: np.maximum(values, 0))


def block_matrix(cones: Cones, corner: Any, side: Any, other_corner: Any) -> Any:
    return cones.concatenate([cones.concatenate([corner, side], 1), cones.concatenate([side.T, other_corner], 1)], 0)


def symmetric_variable(cones: Cones, size: int) -> Any:
    places = np.zeros((size, size), dtype=int)
    places[np.tril_indices(size)] = np.arange(size * (size + 1) // 2)
    return cones.variable(size * (size + 1) // 2)[np.maximum(places, places.T)]


def determinant_factors(cones: Cones, z: Any) -> Any:
    """det Z is the largest product of the diagonal of a triangular L with [Z, L; L', diag(L)] semidefinite."""
    size = isqrt(z.shape[1])
    factor, steps = symmetric_variable(cones, size), np.arange(size)
    cones.semidefinite(block_matrix(cones, square(z), factor * np.tri(size), factor * np.eye(size)))
    return factor[steps, steps]


class NegativeLogDet(HasPerspective):
    smooth = True
    has_domain = True
    falls_without_limit = True

    def value(self, z: Array) -> Array:
        try:
            return -2 * np.log(np.linalg.cholesky(symmetric_part(z)).diagonal()).sum(keepdims=True)
        except np.linalg.LinAlgError:
            return np.array([np.inf])

    def gradient(self, z: Array) -> Array:
        try:
            root = np.linalg.inv(np.linalg.cholesky(symmetric_part(z)))
        except np.linalg.LinAlgError:
            return on_eigenvalues(z, lambda values: -1 / np.maximum(values, EDGE))
        return -(root.T @ root).reshape(z.shape)

    def hessian(self, z: Array) -> Hessian:
        return Hessian(congruence=-square(self.gradient(z)))

    def conjugate(self, u: Array) -> tuple[Array, Array]:
        values = eigenvalues(u)
        if values.max() >= 0:
            ceiling = -max(EPSILON * np.abs(values).max(), EDGE)
            u, values = on_eigenvalues(u, lambda each: np.minimum(each, ceiling)), np.minimum(values, ceiling)
        return u - skew_part(u), NegativeLog().conjugate(values.T)[1].sum(keepdims=True)

    def prox(self, z: Array, step: Array) -> Array:
        return on_eigenvalues(z, lambda values: log_prox(values, step)) + skew_part(z)

    def clip(self, z: Array) -> Array:
        return clip_semidefinite(z)

    def interior(self, groups: int, width: int) -> Array:
        return np.eye(isqrt(width)).reshape(1, width)

    def recession(self, direction: Array) -> tuple[Array, Array]:
        return self.clip(direction), np.zeros(1)

    def perspective_form(self, cones: Cones, z: Any, scale: Any) -> Any:
        size = isqrt(z.shape[1])
        factors, logs = determinant_factors(cones, z), cones.variable(size)
        cones.exponential(logs, scale + np.zeros(size), factors)
        return -logs.reshape(1, size).sum(1)


class LargestEigenvalue(Homogeneous):
    """That of side Z: with side -1, the negative of the smallest."""

    def __init__(self, side: float = 1.0) -> None:
        self.on_spectrum = LargestEntry(side)

    def value(self, z: Array) -> Array:
        return self.on_spectrum.value(eigenvalues(z))

    def gradient(self, z: Array) -> Array:
        return on_eigenvalues(z, self.on_spectrum.gradient)

    def into_dual_set(self, u: Array) -> Array:
        return on_eigenvalues(u, self.on_spectrum.into_dual_set)

    def prox(self, z: Array, step: Array) -> Array:
        return on_eigenvalues(z, lambda values: self.on_spectrum.prox(values, step)) + skew_part(z)

    def cone_form(self, cones: Cones, z: Any) -> Any:
        top, matrix = cones.variable(1), square(z)
        cones.semidefinite(top.reshape(1, 1) * np.eye(matrix.shape[0]) - matrix * self.on_spectrum.side)
        return top


class InverseForm(Homogeneous):
    """trace(X' inv(P) X), for a row that holds X, which has `rows` rows, and then P."""

    has_domain = True
    fades = True

    def __init__(self, rows: int) -> None:
        self.rows = rows

    def split(self, z: Any) -> tuple[Any, Any]:
        cut = z.shape[1] - self.rows**2
        return z[:, :cut].reshape(self.rows, cut // self.rows), z[:, cut:]

    def solved(self, z: Array) -> Array:
        """inv(P) X, with eigenvalues that are lost in rounding taken at the level of that rounding."""
        x, matrix = self.split(z)
        inverse = on_eigenvalues(matrix, lambda values: 1 / np.maximum(values, max(EPSILON * values.max(), EDGE)))
        return square(inverse) @ x

    @quiet
    def value(self, z: Array) -> Array:
        x, matrix = self.split(z)
        values, vectors = np.linalg.eigh(symmetric_part(matrix))
        rounding, lengths = EPSILON * values[-1], np.square(vectors.T @ x).sum(axis=1)
        unreached = lengths[values <= rounding].sum() > EPSILON * lengths.sum()
        if unreached or values[0] < -self.rows * rounding:
            return np.array([np.inf])
        return (lengths / values)[values > rounding].sum(keepdims=True)

    def gradient(self, z: Array) -> Array:
        solved = self.solved(z)
        return np.concatenate([2 * solved.ravel(), -(solved @ solved.T).ravel()])[None, :]

    def into_dual_set(self, u: Array) -> Array:
        slope, matrix = self.split(u)
        spent = (slope @ slope.T / 4).reshape(matrix.shape)
        left = on_eigenvalues(matrix + spent, lambda values: np.minimum(values, 0))
        return np.hstack([slope.reshape(1, -1), left - spent])

    def clip(self, z: Array) -> Array:
        x, matrix = self.split(z)
        return np.hstack([x.reshape(1, -1), clip_semidefinite(matrix)])

    def interior(self, groups: int, width: int) -> Array:
        return np.concatenate([np.zeros(width - self.rows**2), np.eye(self.rows).ravel()])[None, :]

    def cone_form(self, cones: Cones, z: Any) -> Any:
        x, matrix = self.split(z)
        top, steps = symmetric_variable(cones, x.shape[1]), np.arange(x.shape[1])
        cones.semidefinite(block_matrix(cones, square(matrix), x, top))
        return top[steps, steps].reshape(1, len(steps)).sum(1)


def identity(size: Any) -> Node:
    return Eye(Size(size))


class Det(Node):
    name = "det"
    summary = "determinant of a data matrix; also in log(det(X)) and det(X)^(1/n)"
    template = "np.linalg.det({0})"

    def infer_shape(self) -> Shape:
        require_square(self, self.args[0])
        return ()

    def pullback(self, index: int, weight: Node) -> Node:
        return weight * self * Inv(self.args[0]).T


class LogDet(MatrixFunction):
    name = "log_det"
    summary = "log(det(X)), for a positive definite X"
    template = "np.linalg.slogdet({0})[1] if np.linalg.eigvalsh({0} + {0}.T)[0] > 0 else np.float64(-np.inf)"
    bends = Curvature.CONCAVE
    symmetric_operands = (0,)

    def domain(self, facts: Facts) -> tuple[Constraint, ...]:
        return (Constraint(self.args[0], ">>", ZERO),)

    def pullback(self, index: int, weight: Node) -> Node:
        return weight * Inv(self.args[0].T)

    def joint_conjugate(self, slopes: tuple[Node, ...], weight: Node, facts: Facts) -> Conjugate:
        (u,) = slopes
        plain = can_divide_by(weight, facts)
        value = times(weight, LogDet(over(-u, weight))) if plain else LogDetPerspective(-u, weight)
        return Conjugate(-value - times(Size(u.shape[0]), weight), maximisers=(times(weight, Inv(-u)),))

    def function_of(self, shapes: list[tuple[int, ...]], *settings: Any) -> tuple[Function, float]:
        return NegativeLogDet(), -1.0


class LogDetPerspective(Perspective, MatrixFunction):
    name = "persp_log_det"
    summary = "persp_log_det(X, t): t log_det(X / t), for t >= 0"
    template = f"({{1}} * ({LogDet.template}) if {{1}} else 0.0) - len({{0}}) * scipy.special.xlogy({{1}}, {{1}})"
    of = LogDet
    symmetric_operands = (0,)

    def infer_shape(self) -> Shape:
        require_rank(self, self.args[1], 0)
        return super().infer_shape()

    def function_of(self, shapes: list[tuple[int, ...]], *settings: Any) -> tuple[Function, float]:
        function, sign = perspective_of(NegativeLogDet(), -1.0)
        function.smooth = False  # its Hessian has no compact form, so the cone form serves better
        return function, sign


class TopProjector(Node):
    name = "top_projector"
    summary = "v v' for a unit eigenvector v of the largest eigenvalue; in derivatives"
    _vector = "np.linalg.eigh({0} + {0}.T)[1][:, -1]"
    template = f"np.outer({_vector}, {_vector})"

    def infer_shape(self) -> Shape:
        require_square(self, self.args[0])
        return self.args[0].shape

    def pullback(self, index: int, weight: Node) -> Node:
        (x,) = self.args
        resolvent = Inv(LambdaMax(x) * identity(x.shape[0]) - (x + x.T) / 2 + self) - self
        half = resolvent @ (weight + weight.T) @ self
        return (half + half.T) / 2


class ExtremeEigenvalue(MatrixFunction):
    symmetric_operands = (0,)
    has_kinks = True
    side: ClassVar[float]

    def oriented(self, node: Node) -> Node:
        return node if self.side > 0 else -node

    def pullback(self, index: int, weight: Node) -> Node:
        return weight * TopProjector(self.oriented(self.args[0]))

    def joint_conjugate(self, slopes: tuple[Node, ...], weight: Node, facts: Facts) -> Conjugate:
        (u,) = slopes
        is_share = Constraint(u, ">>" if self.side > 0 else "<<", ZERO)
        return Conjugate(ZERO, (Constraint(Trace(u), "=", self.oriented(weight)), is_share))

    def function_of(self, shapes: list[tuple[int, ...]], *settings: Any) -> tuple[Function, float]:
        return LargestEigenvalue(self.side), self.side


class LambdaMax(ExtremeEigenvalue):
    name = "lambda_max"
    summary = "largest eigenvalue of a symmetric matrix"
    template = "np.linalg.eigvalsh({0} + {0}.T)[-1] / 2"
    side = 1.0


class LambdaMin(ExtremeEigenvalue):
    name = "lambda_min"
    summary = "smallest eigenvalue of a symmetric matrix"
    template = "np.linalg.eigvalsh({0} + {0}.T)[0] / 2"
    bends = Curvature.CONCAVE
    side = -1.0


class MatrixFrac(MatrixFunction):
    """x' inv(P) x, and for a matrix trace(X' inv(P) X). It implies that P is positive semidefinite."""

    template = "np.vdot({0}, np.linalg.lstsq({1}, {0})[0])"
    arity = 2
    known_sign = Sign.NONNEGATIVE
    symmetric_operands = (1,)

    def infer_shape(self) -> Shape:
        super().infer_shape()
        return self.spelling.shape

    @property
    def spelling(self) -> Node:
        x, matrix = self.args
        return Dot(x, MatMul(Inv(matrix), x, span=self.span))

    def domain(self, facts: Facts) -> tuple[Constraint, ...]:
        return (Constraint(self.args[1], ">>", ZERO),)

    def pullback(self, index: int, weight: Node) -> Node:
        x, matrix = self.args
        left, right = Inv(matrix.T) @ x, Inv(matrix) @ x
        if index == 0:
            return weight * (left + right)
        return -(weight * (Outer(left, right) if x.rank == 1 else left @ right.T))

    def joint_conjugate(self, slopes: tuple[Node, ...], weight: Node, facts: Facts) -> Conjugate:
        u, matrix = slopes
        corner = times(Number(4), weight)
        corner = corner if u.rank == 1 else corner * identity(u.shape[1])
        return Conjugate(ZERO, (Constraint(Block(-matrix, u, u.T, corner, widths=(2, 2)), ">>", ZERO),))

    def conjugate_with_data(self, slopes: tuple[Node, ...], weight: Node, facts: Facts) -> Conjugate | None:
        matrix, u = self.args[1], slopes[0]
        if not matrix.is_constant or not can_divide_by(weight, facts):
            return None
        point = matrix @ u / times(Number(2), weight)
        return Conjugate(Dot(u, matrix @ u) / times(Number(4), weight), maximisers=(point, matrix))

    def function_of(self, shapes: list[tuple[int, ...]], *settings: Any) -> tuple[Function, float]:
        return InverseForm(shapes[1][0]), 1.0
