"""Operations on data alone: inverses, kernel matrices and comparisons."""

from __future__ import annotations

from typing import Any, ClassVar

from karush.dsl import runtime
from karush.dsl.algebra import broadcast_shape, mismatch
from karush.dsl.arrays import require_rank, require_square
from karush.dsl.nodes import Node, Shape
from karush.dsl.properties import Facts, Sign


class Inv(Node):
    """With a variable inside, it is accepted only within an atom such as `x' inv(P) x`."""

    name = "inv"
    summary = "inverse of a data matrix; also in x' inv(P) x"
    template = "np.linalg.inv({0})"

    def infer_shape(self) -> Shape:
        require_square(self, self.args[0])
        return self.args[0].shape

    def pullback(self, index: int, weight: Node) -> Node:
        return -(self.T @ weight @ self.T)


class Pinv(Node):
    name = "pinv"
    summary = "pseudo-inverse of a data matrix"
    template = "np.linalg.pinv({0}, rtol=None)"  # the default cut-off would invert rounding errors

    def infer_shape(self) -> Shape:
        require_rank(self, self.args[0], 2)
        return self.args[0].shape[::-1]


class MatrixRoot(Node):
    name = "root_factor"
    summary = "root_factor(P): a square F with F' F = P, for a positive semidefinite data matrix"
    template = "root_factor({0})"
    keeps_sparse = True

    def infer_shape(self) -> Shape:
        require_square(self, self.args[0])
        return self.args[0].shape


class KernelMatrix(Node):
    """k(X_i, X_j) over the rows of the first argument. `profile` gives any block of it from inner products."""

    keeps_sparse = True
    profile: ClassVar[Any]

    def infer_shape(self) -> Shape:
        require_rank(self, self.args[0], 2)
        for setting in self.args[1:]:
            require_rank(self, setting, 0)
        return self.args[0].shape[:1] * 2


class Rbf(KernelMatrix):
    name = "rbf"
    summary = "rbf(X, gamma): exp(-gamma ||X_i - X_j||^2), on data"
    template = "kernel_matrix(rbf_profile, centred({0}), {1})"
    profile = staticmethod(runtime.rbf_profile)

    def sign(self, facts: Facts) -> Sign:
        return Sign.NONNEGATIVE


class RbfBetween(Node):
    name = "rbf_between"
    summary = "rbf_between(X, Z, gamma): exp(-gamma ||X_i - Z_j||^2), on data"
    template = "rbf_between({0}, {1}, {2})"
    keeps_sparse = True

    def infer_shape(self) -> Shape:
        left, right, gamma = self.args
        for argument, rank in ((left, 2), (right, 2), (gamma, 0)):
            require_rank(self, argument, rank)
        if left.shape[1] != right.shape[1]:
            raise mismatch(self, left, right)
        return left.shape[0], right.shape[0]

    def sign(self, facts: Facts) -> Sign:
        return Sign.NONNEGATIVE


class Poly(KernelMatrix):
    name = "poly"
    summary = "poly(X, degree, c): (X_i . X_j + c)^degree, on data"
    template = "kernel_matrix(poly_profile, {0}, {1}, {2})"
    profile = staticmethod(runtime.poly_profile)


class Compare(Node):
    """1 where the `test` (==, !=, <, <=, >, >=) holds between two constants, and 0 elsewhere: a filter's mask."""

    defaults: ClassVar[dict[str, Any]] = {"test": "=="}

    def infer_shape(self) -> Shape:
        return broadcast_shape(self, self.args)

    def numpy(self) -> str:
        return f"1.0 * ({{0}} {self.options['test']} {{1}})"

    def sign(self, facts: Facts) -> Sign:
        return Sign.NONNEGATIVE
