"""The numerical side of an atom: all that a back end or the certificate knows of it.

A Function is closed and convex (a concave atom hands over its negative). It acts on each row of an array Z of shape
(groups, width) and gives one value per row: an entrywise atom has width 1, or one column per argument; a reduction has
one row per result; a matrix atom has one row that holds the matrix by rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


def filled(shape: int | tuple[int, ...], value: float) -> Array:
    """As np.full, at half its fixed cost, which counts in the solve of a small model."""
    array = np.empty(shape)
    array.fill(value)
    return array


class Piecewise(NamedTuple):
    """f(z) = max of u z - softness u^2 / 2 over lower <= u <= upper, entry by entry.

    |z| is (-1, 1, 0), [z]_+ is (0, 1, 0), z^2 is (-inf, inf, 1/2), huber is (-2M, 2M, 1/2). Limits may be arrays of
    shape (groups,).
    """

    lower: float | Array
    upper: float | Array
    softness: float


@dataclass(frozen=True)
class Hessian:
    """One symmetric width x width matrix per group: the sum of the parts that are given."""

    diagonal: Array | None = None  # (groups, width)
    downdate: Array | None = None  # (groups, width): minus v v'
    blocks: Array | None = None  # (groups, width, width)
    congruence: Array | None = None  # W, for one group that holds a matrix: V -> W V W

    def apply(self, directions: Array) -> Array:
        if self.downdate is not None and self.downdate is self.diagonal and self.blocks is None:
            result = directions - np.einsum("gw,gw->g", self.downdate, directions)[:, None]
            return np.multiply(result, self.diagonal, out=result)
        result = np.zeros_like(directions) if self.diagonal is None else self.diagonal * directions
        if self.downdate is not None:
            result -= self.downdate * np.einsum("gw,gw->g", self.downdate, directions)[:, None]
        if self.blocks is not None:
            result += np.einsum("gvw,gw->gv", self.blocks, directions)
        if self.congruence is not None:
            square = directions.reshape(self.congruence.shape)
            result += (self.congruence @ square @ self.congruence).reshape(directions.shape)
        return result


class Cones(Protocol):
    """Collects a cone form. Its expressions are arrays of affine functions.

    They have `.shape`, `.T`, `.reshape(...)`, `.sum(axis)` and NumPy indexing; they add to each other and to constants,
    and multiply by constants, with NumPy's broadcasting. A constant may stand wherever an expression can.
    """

    def variable(self, *shape: int) -> Any: ...

    def concatenate(self, parts: Sequence[Any], axis: int = 0) -> Any: ...

    def zero(self, entries: Any) -> object: ...

    def nonnegative(self, entries: Any) -> object: ...

    def second_order(self, radius: Any, rows: Any) -> None:
        """||rows[g]|| <= radius[g] for each g."""

    def rotated(self, x: Any, y: Any, rows: Any) -> None:
        """||rows[g]||^2 <= x[g] y[g] with x, y >= 0. Unlike its second-order form, it lets x and y differ in units."""

    def exponential(self, x: Any, y: Any, z: Any) -> None:
        """y exp(x / y) <= z, entry by entry."""

    def power(self, x: Any, y: Any, z: Any, alpha: float) -> None:
        """x^alpha y^(1 - alpha) >= |z|, entry by entry."""

    def semidefinite(self, matrix: Any) -> object:
        """The symmetric part of a square matrix is positive semidefinite."""


class Function:
    """Methods return new arrays or their arguments, and never change an argument."""

    smooth: bool = False  # differentiable inside its domain, with `hessian` almost everywhere
    has_domain: bool = False  # infinite somewhere
    degree: float | None = None  # p, where f(t z) = t^p f(z) for t > 0
    piecewise: Piecewise | None = None
    is_euclidean_norm: bool = False
    largest_of: tuple[float, ...] = ()  # signs, where f is the largest entry of z times any of them
    smoothness: float = np.inf  # an upper limit on the Hessian's eigenvalues
    # Where f keeps falling along a ray although its slope tends to 0: its limit is finite (exp) or not (-log).
    fades: bool = False
    falls_without_limit: bool = False

    def value(self, z: Array) -> Array:
        """Shape (groups,), and +inf outside the domain."""
        raise NotImplementedError

    def gradient(self, z: Array) -> Array:
        """Shape (groups, width); a subgradient where f has a kink."""
        raise NotImplementedError

    def hessian(self, z: Array) -> Hessian:
        raise NotImplementedError

    def expansion(self, z: Array) -> tuple[Array, Array, Hessian] | None:
        """The value, gradient and Hessian at once, where that costs no more than one of them."""
        return None

    def conjugate(self, u: Array) -> tuple[Array, Array] | None:
        """A point near u at which f* is finite (u itself where it can be), and f* there. None where f* is unknown."""
        return None

    def prox(self, z: Array, step: Array) -> Array | None:
        """The minimiser of step f(v) + ||v - z||^2 / 2, with `step` of shape (groups, 1). None where it is unknown."""
        return None

    def clip(self, z: Array) -> Array:
        """A point near z in the closure of the domain: z itself where it can be."""
        return z

    def interior(self, groups: int, width: int) -> Array:
        """A point well inside the domain."""
        return np.zeros((groups, width))

    def recession(self, direction: Array) -> tuple[Array, Array]:
        """A direction near this one along which f grows at most linearly, and its final slope along that."""
        return np.zeros_like(direction), np.zeros(len(direction))

    def cone_form(self, cones: Cones, z: Any) -> Any | None:
        """An expression t of shape (groups,) whose least value under the cones added is f(z). None if there is none."""
        return None
