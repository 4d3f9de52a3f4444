"""Operations that build, pick from and rearrange arrays."""

from __future__ import annotations

from math import prod
from typing import Any, ClassVar

import sympy

from karush.dsl.algebra import Add, Bilinear, Linear, Mul, Neg, Outer, Sum, quoted
from karush.dsl.nodes import Dim, Node, Number, Shape, Size, Symbol, describe_shape, size_symbol
from karush.dsl.properties import Facts, Sign


def as_dim(node: Node) -> Dim:
    """The size that a whole number, a named size or a sum of them stands for."""
    match node:
        case Size():
            return node.dim
        case Number() if -(2**63) < node.value < 2**63 and node.value == int(node.value):
            return sympy.Integer(int(node.value))
        case Symbol() if node.is_constant and not node.shape:
            return size_symbol(node.label)
        case Add() | Mul():
            return (sum if isinstance(node, Add) else prod)(map(as_dim, node.args))
        case Neg():
            return -as_dim(node.args[0])
    raise node.misfit(f"{quoted(node)} is not a size.", "A size is a whole number, a name or a sum such as n - 1.")


def require_rank(node: Node, arg: Node, *ranks: int) -> None:
    if arg.rank not in ranks:
        wanted = " or ".join(("a scalar", "a vector", "a matrix")[rank] for rank in ranks)
        raise node.misfit(f"{quoted(arg)} is {describe_shape(arg.shape)}, but {wanted} is needed here.")


def require_square(node: Node, arg: Node) -> None:
    if arg.rank != 2 or arg.shape[0] != arg.shape[1]:
        raise node.misfit(f"{quoted(arg)} is {describe_shape(arg.shape)}, but a square matrix is needed here.")


class Filled(Node):
    """A constant array whose arguments are its sizes."""

    def infer_shape(self) -> Shape:
        return tuple(map(as_dim, self.args))

    def numpy(self) -> str:
        return f"np.{self.name}({('()', 'int({0})', '(int({0}), int({1}))')[len(self.args)]})"


class Ones(Filled):
    name = "ones"
    summary = "ones(n), ones(m, n)"

    def sign(self, facts: Facts) -> Sign:
        return Sign.POSITIVE


class Zeros(Filled):
    name = "zeros"
    summary = "zeros(n), zeros(m, n)"

    def sign(self, facts: Facts) -> Sign:
        return Sign.ZERO


class Eye(Node):
    name = "eye"
    summary = "the n x n identity"
    template = "scipy.sparse.eye_array(int({0}), format='csr')"

    def infer_shape(self) -> Shape:
        return (as_dim(self.args[0]),) * 2

    def sign(self, facts: Facts) -> Sign:
        return Sign.NONNEGATIVE


class Range(Node):
    """The vector `first:last`, both included."""

    template = "np.arange({0}, {1} + 1.0)"

    def infer_shape(self) -> Shape:
        return (as_dim(self.args[1]) - as_dim(self.args[0]) + 1,)

    def sign(self, facts: Facts) -> Sign:
        return facts.sign(self.args[0]) & facts.sign(self.args[1])


class Rearrangement(Linear):
    """Each entry of the result is an entry of an operand, or zero."""


class Index(Rearrangement):
    """`x[i]` or `X[rows, cols]`, counted from 1. An index is a constant scalar, which drops its axis, or vector.

    Two index vectors pick a submatrix, and `:` is Range(1, size).
    """

    keeps_sparse = True

    def infer_shape(self) -> Shape:
        source, *indices = self.args
        if len(indices) != source.rank:
            raise self.misfit(f"{quoted(source)} is {describe_shape(source.shape)}, and has {len(indices)} indices.")
        for index in indices:
            require_rank(self, index, 0, 1)
            if not index.is_constant:
                raise self.misfit(f"The index {quoted(index)} depends on a variable.")
        return tuple(dim for index in indices for dim in index.shape)

    def is_whole(self, axis: int) -> bool:
        """Whether the index on this axis is `:`."""
        index = self.args[axis + 1]
        return isinstance(index, Range) and tuple(map(as_dim, index.args)) == (1, self.args[0].shape[axis])

    def numpy(self) -> str:
        indices = ("None" if self.is_whole(axis) else f"{{{axis + 1}}}" for axis in range(self.args[0].rank))
        return f"pick({{0}}, {', '.join(indices)})"

    def pullback(self, index: int, weight: Node) -> Node:
        source, *indices = self.args
        columns = [
            Index(Eye(Size(dim)), Range(Number(1), Size(dim)), picked) for dim, picked in zip(source.shape, indices)
        ]
        if source.rank == 1:
            return columns[0] @ weight if weight.rank else weight * columns[0]
        left, right = columns
        if not weight.rank:
            return weight * Outer(left, right)
        if left.rank == 2 and not self.is_whole(0):
            weight = left @ weight
        if right.rank == 2 and not self.is_whole(1):
            weight = weight @ right.T if weight.rank == 2 else right @ weight
        if weight.rank == 2:
            return weight
        return Outer(left, weight) if left.rank == 1 else Outer(weight, right)

    def sign(self, facts: Facts) -> Sign:
        return facts.sign(self.args[0])


class Stack(Rearrangement):
    """`[w; b]`: vectors and scalars, end to end."""

    arity = None

    def infer_shape(self) -> Shape:
        for arg in self.args:
            require_rank(self, arg, 0, 1)
        return (sympy.Add(*(prod(arg.shape) for arg in self.args)),)

    def numpy(self) -> str:
        return f"np.hstack([{', '.join(f'{{{k}}}' for k in range(len(self.args)))}])"

    def pullback(self, index: int, weight: Node) -> Node:
        before = sympy.Add(*(prod(arg.shape) for arg in self.args[:index]))
        return Index(weight, _run(before, self.args[index].shape))


def _run(before: Dim, extent: Shape) -> Node:
    """The index of the one position, or the run of positions, after `before` others."""
    return Range(Size(before + 1), Size(before + extent[0])) if extent else Size(before + 1)


class Block(Rearrangement):
    """`[a, b; c, d]`, with `widths` blocks in each row. A vector is a column, and a scalar is 1 x 1."""

    arity = None
    keeps_sparse = True
    defaults: ClassVar[dict[str, Any]] = {"widths": ()}

    @property
    def layout(self) -> list[range]:
        """The positions among `args` of each row's blocks."""
        widths = self.options["widths"]
        return [range(sum(widths[:row]), sum(widths[: row + 1])) for row in range(len(widths))]

    def extent(self, index: int) -> Shape:
        return (*self.args[index].shape, sympy.S.One, sympy.S.One)[:2]

    def infer_shape(self) -> Shape:
        for row in self.layout:
            if len({self.extent(k)[0] for k in row}) > 1:
                heights = ", ".join(f"{quoted(self.args[k])} has {self.extent(k)[0]}" for k in row)
                raise self.misfit(f"Blocks side by side need the same number of rows: {heights}.")
        widths = [sum(self.extent(k)[1] for k in row) for row in self.layout]
        if len(set(widths)) > 1:
            raise self.misfit(f"The rows of blocks have different numbers of columns: {', '.join(map(str, widths))}.")
        return sum(self.extent(row[0])[0] for row in self.layout), widths[0]

    def numpy(self) -> str:
        return f"block([{', '.join('[' + ', '.join(f'{{{k}}}' for k in row) + ']' for row in self.layout)}])"

    def pullback(self, index: int, weight: Node) -> Node:
        above = sum(self.extent(row[0])[0] for row in self.layout if row.stop <= index)
        beside = sum(self.extent(k)[1] for row in self.layout if index in row for k in row if k < index)
        shape = self.args[index].shape
        return Index(weight, _run(above, shape[:1]), _run(beside, shape[1:]))


class Reshape(Rearrangement):
    name = "reshape"
    summary = "reshape(x, m, n): the entries of x, by columns, as an m x n matrix"
    template = "np.reshape({0}, (int({1}), int({2})), order='F')"

    def infer_shape(self) -> Shape:
        return tuple(map(as_dim, self.args[1:]))

    def pullback(self, index: int, weight: Node) -> Node:
        return _refolded(weight, self.args[0].shape)


class Vec(Rearrangement):
    name = "vec"
    summary = "the columns of a matrix, end to end"
    template = "np.ravel({0}, order='F')"

    def infer_shape(self) -> Shape:
        return (sympy.expand(prod(self.args[0].shape)),)

    def pullback(self, index: int, weight: Node) -> Node:
        return _refolded(weight, self.args[0].shape)


def _refolded(array: Node, shape: Shape) -> Node:
    if len(shape) == 1 and Vec(array).shape != shape:
        # Only the data shows that the two sizes agree, so the result must be given the operand's own size.
        return Index(Vec(array), Range(Number(1), Size(shape[0])))
    return (Sum, Vec, Reshape)[len(shape)](array, *(map(Size, shape) if len(shape) == 2 else ()))


class Diag(Rearrangement):
    name = "diag"
    summary = "the diagonal of a matrix, or the diagonal matrix of a vector"
    keeps_sparse = True

    def infer_shape(self) -> Shape:
        (arg,) = self.args
        if arg.rank == 1:
            return arg.shape * 2
        require_square(self, arg)
        return arg.shape[:1]

    def numpy(self) -> str:
        return "scipy.sparse.diags_array({0}, format='csr')" if self.rank == 2 else "{0}.diagonal()"

    def pullback(self, index: int, weight: Node) -> Node:
        return Diag(weight)


class Trace(Linear):
    name = "trace"
    summary = "sum of the diagonal"
    template = "{0}.trace()"
    keeps_sparse = True

    def infer_shape(self) -> Shape:
        require_square(self, self.args[0])
        return ()

    def pullback(self, index: int, weight: Node) -> Node:
        return weight * Eye(Size(self.args[0].shape[0]))


class Diff(Linear):
    name = "diff"
    summary = "forward differences, x[i+1] - x[i]; of the rows of a matrix"
    template = "np.diff({0}, axis=0)"
    increasing = False

    def infer_shape(self) -> Shape:
        require_rank(self, self.args[0], 1, 2)
        return (self.args[0].shape[0] - 1, *self.args[0].shape[1:])

    def pullback(self, index: int, weight: Node) -> Node:
        if weight.rank == 1:
            return -Diff(Stack(0, weight, 0))
        edge = Zeros(1, Size(weight.shape[1]))
        return -Diff(Block(edge, weight, edge, widths=(1, 1, 1)))


class Cumsum(Linear):
    name = "cumsum"
    summary = "running sums of a vector"
    template = "np.cumsum({0})"

    def infer_shape(self) -> Shape:
        require_rank(self, self.args[0], 1)
        return self.args[0].shape

    def pullback(self, index: int, weight: Node) -> Node:
        return Add(Sum(weight), -Cumsum(weight), weight)


class Conv(Bilinear):
    name = "conv"
    summary = "full convolution of two vectors"
    template = "np.convolve({0}, {1})"

    def infer_shape(self) -> Shape:
        for arg in self.args:
            require_rank(self, arg, 1)
        return (self.args[0].shape[0] + self.args[1].shape[0] - 1,)

    def pullback(self, index: int, weight: Node) -> Node:
        other = self.args[1 - index]
        length = Size(other.shape[0])
        backwards = Index(other, Size(length.dim + 1) - Range(Number(1), length))
        return Index(Conv(backwards, weight), Range(length, Size(weight.shape[0])))


class Kron(Bilinear):
    name = "kron"
    summary = "Kronecker product of two vectors or two matrices"
    template = "kron({0}, {1})"

    def infer_shape(self) -> Shape:
        left, right = self.args
        require_rank(self, left, 1, 2)
        require_rank(self, right, left.rank)
        return tuple(sympy.expand(a * b) for a, b in zip(left.shape, right.shape))

    def pullback(self, index: int, weight: Node) -> Node:
        left, right = self.args
        if self.rank == 1:
            folded = Reshape(weight, Size(right.shape[0]), Size(left.shape[0]))
            return folded.T @ right if index == 0 else folded @ left
        # Weigh each block by the other factor, then add up within the blocks (index 0) or across them (index 1).
        factors = [Ones(*map(Size, arg.shape)) if k == index else arg for k, arg in enumerate(self.args)]
        adders = [
            Kron(
                *(
                    Eye(Size(a.shape[axis])) if k == index else Ones(Size(a.shape[axis]), 1)
                    for k, a in enumerate(self.args)
                )
            )
            for axis in (0, 1)
        ]
        return adders[0].T @ (Kron(*factors) * weight) @ adders[1]
