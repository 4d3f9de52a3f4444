"""Linear operations and products with constants, as operators."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from math import isfinite, prod
from operator import add
from typing import Any

import numpy as np
import scipy.sparse

from karush.backends.operators import Diagonal, Kernel, Kronecker, Matrix, Operator, Total, to_dense
from karush.backends.operators.distributed import Distributed, is_lazy, refuse_to_gather
from karush.compiler.evaluate import Evaluator, apply
from karush.compiler.lowering.compose import Identity, compose, kronecker, ones, scaled, selection
from karush.compiler.lowering.forms import Form, arranged
from karush.compiler.room import require_room
from karush.dsl import runtime
from karush.dsl.algebra import Add, Div, Dot, MatMul, Mean, Mul, Neg, Outer, Sum, Transpose, quoted
from karush.dsl.arrays import Conv, Cumsum, Diag, Diff, Eye, Kron, Rearrangement, Trace
from karush.dsl.constants import KernelMatrix, Rbf
from karush.dsl.nodes import Node, Symbol, walk
from karush.errors import DataError


def _with_settings(profile: Callable[..., Any], settings: list[float], *block: Any) -> Any:
    return profile(*block, *settings)


class Constants:
    """The values of expressions that hold no variable, as flat arrays or as operators."""

    def __init__(self, evaluate: Evaluator) -> None:
        self.evaluate = evaluate
        self.operators: dict[Node, Operator] = {}

    def size(self, node: Node) -> int:
        return prod(self.evaluate.shape(node))

    def flat(self, node: Node) -> Any:
        """Infinity is let through, as it may be an absent bound."""
        value = np.asarray(to_dense(self._in_memory(node))).ravel()
        if not isinstance(node, Symbol) and np.count_nonzero(np.isnan(value)):
            raise DataError(f"{quoted(node)} has no value for this data.", node.span)
        return value

    def _in_memory(self, node: Node) -> Any:
        if is_lazy(value := self.evaluate(node)):
            raise refuse_to_gather(f"it needs all of {quoted(node)} in one place")
        return value

    def _plain(self, node: Node) -> Operator:
        value = self.evaluate(node)
        return Distributed(value, quoted(node)) if is_lazy(value) else Matrix(self._finite(node, value))

    def coefficient(self, node: Node) -> Any:
        """A number, or a flat array."""
        value = self.flat(node) if node.shape else self.evaluate(node)
        return self._finite(node, value)

    def _finite(self, node: Node, value: Any) -> Any:
        if not isinstance(node, Symbol) and not isfinite(value if isinstance(value, float) else value.sum()):
            raise DataError(f"{quoted(node)} is not finite for this data.", node.span)
        return value

    def operator(self, node: Node) -> Operator:
        """One object per expression, so that back ends can see when two terms share their data."""
        if node not in self.operators:
            self.operators[node] = self._structured(node) or self._plain(node)
        return self.operators[node]

    def _structured(self, node: Node) -> Operator | None:
        first, second = (*node.args, node, node)[:2]
        match node:
            case KernelMatrix():
                points = self._in_memory(first)
                settings = [float(self.evaluate(arg)) for arg in node.args[1:]]
                profile = partial(_with_settings, node.profile, settings)
                if isinstance(node, Rbf):
                    return Kernel(runtime.centred(points), profile, gamma=settings[0])
                return Kernel(points, profile)
            case Eye():
                return Identity(self.evaluate.shape(node)[0])
            case Diag():
                return Diagonal(self.coefficient(first))
            case Transpose() if first.rank == 2:
                return self.operator(first).T
            case Neg():
                return scaled(-1.0, self.operator(first))
            case MatMul():
                return compose(self.operator(first), self.operator(second))
            case Div() if not second.shape:
                return scaled(self._finite(node, 1 / self.evaluate(second)), self.operator(first))
            case Mul():
                return self._product(first, second) or self._product(second, first)
            case Kron():
                return kronecker(self.operator(first), self.operator(second))
            case Add() if all(a.shape for a in node.args) and any(isinstance(n, KernelMatrix) for n in walk(node)):
                return Total([self.operator(arg) for arg in node.args])
        return None

    def _product(self, factor: Node, matrix: Node) -> Operator | None:
        if not factor.shape:
            return scaled(self.coefficient(factor), self.operator(matrix))
        if isinstance(factor, Outer) and matrix.shape:
            return scaled(self.coefficient(factor.args[0]), self.operator(matrix), self.coefficient(factor.args[1]))
        return None


def lower_linear(node: Node, forms: list[Form], constants: Constants) -> Form:
    """A linear operation on the forms of its operands."""
    form, shape = forms[0], constants.evaluate.shape(node.args[0])
    match node:
        case Add():
            size = constants.size(node)
            return reduce(add, [summand.broadcast(size) for summand in forms])
        case Neg():
            return -form
        case Sum():
            total = form.mapped(summation(shape, node.options["axis"]))
            return total.times(total.size / form.size) if isinstance(node, Mean) else total
        case Transpose():
            return form.picked(np.arange(form.size).reshape(shape).T.ravel())
        case Rearrangement():
            return _rearranged(node, forms, constants)
        case Trace():
            return form.picked(np.arange(shape[0]) * (shape[0] + 1)).mapped(ones(1, shape[0]))
        case Diff():
            stride = prod(shape[1:])
            return form.picked(np.arange(stride, form.size)) - form.picked(np.arange(form.size - stride))
        case Cumsum():
            return form.mapped(Matrix(np.tri(form.size)))
    raise NotImplementedError(f"{type(node).__name__} has no operator")


def summation(shape: tuple[int, ...], axis: str | None) -> Operator:
    if axis is None:
        return ones(1, prod(shape))
    entries = np.arange(prod(shape))
    owners = entries // shape[1] if axis == "rows" else entries % shape[1]
    return selection(owners, shape[axis == "cols"]).T


def _rearranged(node: Rearrangement, forms: list[Form], constants: Constants) -> Form:
    """Run the operation on the positions of its operands' entries, to see where each lands."""
    values, start = [], 1
    for operand, form in zip(node.operands, forms):
        values.append(np.arange(start, start + form.size, dtype=float).reshape(constants.evaluate.shape(operand)))
        start += form.size
    values += [constants.evaluate(arg) for arg in node.args[len(forms) :]]
    return arranged(forms, np.ravel(to_dense(apply(node, values))).astype(np.intp) - 1)


def lower_product(node: Node, index: int, form: Form, constants: Constants) -> Form:
    """A product whose argument `index` is `form`, and whose other argument is constant."""
    other = node.args[1 - index]
    shape = constants.evaluate.shape(node.args[index])
    match node:
        case Mul():
            return form.broadcast(constants.size(node)).times(constants.coefficient(other))
        case Div():
            divisor = constants.coefficient(other)
            if np.count_nonzero(divisor) < divisor.size:
                raise DataError(f"{quoted(node)} divides by zero for this data.", other.span or node.span)
            return form.broadcast(constants.size(node)).times(1 / divisor)
        case Dot():
            return form.mapped(Matrix(np.reshape(constants.coefficient(other), (1, -1))))
        case MatMul() if index == 1:
            operator = constants.operator(other)
            return form.mapped(kronecker(operator, Identity(shape[1])) if len(shape) == 2 else operator)
        case MatMul():
            right = constants.operator(other).T if other.rank == 2 else Matrix(constants.coefficient(other)[None, :])
            return form.mapped(kronecker(Identity(shape[0]), right))
        case Outer():
            factors = [Identity(form.size), Matrix(constants.coefficient(other)[:, None])]
            return form.mapped(Kronecker(*(factors[::-1] if index else factors)))
        case Conv():
            taps = constants.coefficient(other)
            require_room(node, (len(taps), form.size))
            band = scipy.sparse.diags_array(
                list(taps), offsets=-np.arange(len(taps)), shape=(constants.size(node), form.size), format="csr"
            )
            return form.mapped(Matrix(band))
        case Kron():
            places = [np.arange(form.size).reshape(shape), np.ones(constants.evaluate.shape(other), dtype=np.intp)]
            weights = [np.ones(shape), to_dense(constants.evaluate(other))]
            order = -1 if index else 1
            return form.picked(np.kron(*places[::order]).ravel()).times(np.kron(*weights[::order]).ravel())
    raise NotImplementedError(f"{type(node).__name__} has no operator")
