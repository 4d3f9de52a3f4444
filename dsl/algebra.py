"""Sums and products. Each is linear in every argument, but for the divisor of `Div`."""

from __future__ import annotations

import operator
from functools import reduce
from math import prod
from typing import Any, ClassVar

from karush.dsl.nodes import Node, Shape, Size, describe_shape
from karush.dsl.properties import Facts, Sign

# Reducing by "rows" gives one value per row.
NUMPY_AXIS = {None: None, "rows": 1, "cols": 0}


def broadcast_shape(node: Node, args: tuple[Node, ...]) -> Shape:
    """The one shape of the arguments that are not scalars."""
    shaped = [arg for arg in args if arg.shape]
    for arg in shaped[1:]:
        if arg.shape != shaped[0].shape:
            raise mismatch(node, shaped[0], arg)
    return shaped[0].shape if shaped else ()


def reduced_shape(node: Node, arg: Node) -> Shape:
    axis = node.options["axis"]
    if axis is None:
        return ()
    if arg.rank != 2:
        raise node.misfit(f"Only a matrix has {axis}, and {quoted(arg)} is {describe_shape(arg.shape)}.")
    return (arg.shape[axis == "cols"],)


def quoted(node: Node) -> str:
    return f"`{node.span.text if node.span else node}`"


def mismatch(node: Node, left: Node, right: Node) -> Exception:
    return node.misfit(
        f"The sizes do not fit: {quoted(left)} is {describe_shape(left.shape)} "
        f"and {quoted(right)} is {describe_shape(right.shape)}."
    )


def spread(value: Node, shape: Shape, axis: str | None = None) -> Node:
    """The adjoint of a sum: `value` repeated to fill `shape`."""
    from karush.dsl.arrays import Ones

    if value.shape == shape:
        return value
    if axis is None:
        return value * Ones(*map(Size, shape))
    return Outer(value, Ones(Size(shape[1]))) if axis == "rows" else Outer(Ones(Size(shape[0])), value)


def gather(weight: Node, arg: Node) -> Node:
    """The adjoint of broadcasting `arg` to the shape of `weight`."""
    return Sum(weight) if weight.shape and not arg.shape else weight


class Linear(Node):
    """An operation that is linear in its arguments taken together. Arguments past `arity` hold no variable."""

    arity: ClassVar[int | None] = 1
    increasing: ClassVar[bool] = True  # whether all its coefficients are non-negative

    @property
    def operands(self) -> tuple[Node, ...]:
        return self.args[: self.arity]

    def sign(self, facts: Facts) -> Sign:
        return reduce(operator.and_, map(facts.sign, self.operands)).weak if self.increasing else Sign.UNKNOWN


class Bilinear(Node):
    """A product: linear in each of its two arguments while the other is fixed."""

    keeps_sparse = True

    def sign(self, facts: Facts) -> Sign:
        return (facts.sign(self.args[0]) * facts.sign(self.args[1])).weak


class Add(Linear):
    """Any number of terms; `a - b` is Add(a, Neg(b)). Scalars broadcast."""

    arity = None

    def infer_shape(self) -> Shape:
        return broadcast_shape(self, self.args)

    def numpy(self) -> str:
        return " + ".join(f"{{{k}}}" for k in range(len(self.args)))

    def pullback(self, index: int, weight: Node) -> Node:
        return gather(weight, self.args[index])

    def sign(self, facts: Facts) -> Sign:
        return reduce(operator.add, map(facts.sign, self.args))


class Neg(Linear):
    template = "-{0}"
    keeps_sparse = True
    increasing = False

    def infer_shape(self) -> Shape:
        return self.args[0].shape

    def pullback(self, index: int, weight: Node) -> Node:
        return -weight

    def sign(self, facts: Facts) -> Sign:
        return -facts.sign(self.args[0])


class Mul(Bilinear):
    """Entry by entry, `x .* y`, or by a scalar, `c x`."""

    template = "{0} * {1}"

    def infer_shape(self) -> Shape:
        return broadcast_shape(self, self.args)

    def pullback(self, index: int, weight: Node) -> Node:
        return gather(self.args[1 - index] * weight, self.args[index])

    def sign(self, facts: Facts) -> Sign:
        return facts.sign(self.args[0]) * facts.sign(self.args[1])


class Div(Node):
    """Entry by entry, `x ./ y`, or with a scalar on either side, `x / c`."""

    template = "{0} / {1}"

    def infer_shape(self) -> Shape:
        return broadcast_shape(self, self.args)

    def pullback(self, index: int, weight: Node) -> Node:
        top, bottom = self.args
        return gather(weight / bottom if index == 0 else -(weight * top / (bottom * bottom)), self.args[index])

    def sign(self, facts: Facts) -> Sign:
        return facts.sign(self.args[0]) * (facts.sign(self.args[1]) | Sign.NONZERO)


class MatMul(Bilinear):
    """A matrix times a matrix or a vector."""

    template = "{0} @ {1}"

    def infer_shape(self) -> Shape:
        left, right = self.args
        if left.rank != 2 or not right.rank or left.shape[1] != right.shape[0]:
            raise mismatch(self, left, right)
        return (left.shape[0], *right.shape[1:])

    def pullback(self, index: int, weight: Node) -> Node:
        left, right = self.args
        if index == 1:
            return left.T @ weight
        return Outer(weight, right) if right.rank == 1 else weight @ right.T


class Dot(Bilinear):
    """`x' y`, and trace(X' Y) on matrices."""

    name = "dot"
    summary = "inner product; on matrices, trace(X' Y)"

    def infer_shape(self) -> Shape:
        if self.args[0].shape != self.args[1].shape:
            raise mismatch(self, *self.args)
        return ()

    def numpy(self) -> str:
        return ("{0} * {1}", "{0} @ {1}", "({0} * {1}).sum()")[self.args[0].rank]

    def pullback(self, index: int, weight: Node) -> Node:
        return weight * self.args[1 - index]


class Outer(Bilinear):
    """`x y'`."""

    template = "np.outer({0}, {1})"

    def infer_shape(self) -> Shape:
        if self.args[0].rank != 1 or self.args[1].rank != 1:
            raise mismatch(self, *self.args)
        return self.args[0].shape + self.args[1].shape

    def pullback(self, index: int, weight: Node) -> Node:
        return weight @ self.args[1] if index == 0 else weight.T @ self.args[0]


class Transpose(Linear):
    """Of a vector, it is a matrix with one row."""

    keeps_sparse = True

    def infer_shape(self) -> Shape:
        shape = self.args[0].shape
        return (Size(1).dim, *shape) if len(shape) == 1 else shape[::-1]

    def numpy(self) -> str:
        return ("{0}", "{0}[None, :]", "{0}.T")[self.args[0].rank]

    def pullback(self, index: int, weight: Node) -> Node:
        return Sum(weight, axis="cols") if self.args[0].rank == 1 else weight.T

    def sign(self, facts: Facts) -> Sign:
        return facts.sign(self.args[0])


class Sum(Linear):
    name = "sum"
    summary = "sum of the entries; also by rows or cols"
    keeps_sparse = True
    defaults: ClassVar[dict[str, Any]] = {"axis": None}

    def infer_shape(self) -> Shape:
        return reduced_shape(self, self.args[0])

    @property
    def count_reduced(self) -> Node:
        """How many entries go into each result."""
        shape, axis = self.args[0].shape, NUMPY_AXIS[self.options["axis"]]
        return Size(prod(shape) if axis is None else shape[axis])

    def numpy(self) -> str:
        axis = NUMPY_AXIS[self.options["axis"]]
        return f"np.{self.name}({{0}}{'' if axis is None else f', axis={axis}'})"

    def pullback(self, index: int, weight: Node) -> Node:
        return spread(weight, self.args[0].shape, self.options["axis"])

    def sign(self, facts: Facts) -> Sign:
        return facts.sign(self.args[0])


class Mean(Sum):
    name = "mean"
    summary = "mean of the entries; also by rows or cols"

    def pullback(self, index: int, weight: Node) -> Node:
        return super().pullback(index, weight / self.count_reduced)
