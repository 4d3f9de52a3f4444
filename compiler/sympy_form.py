"""An expression in SymPy's own classes. Vectors are columns, and a function that SymPy lacks stays undefined."""

from fractions import Fraction
from functools import cache
from typing import Any

import sympy
from sympy.core.symbol import Str

from karush.dsl.algebra import Add, Div, Dot, MatMul, Mean, Mul, Neg, Outer, Sum, Transpose
from karush.dsl.arrays import Diag, Eye, Index, Kron, Ones, Trace, Zeros
from karush.dsl.atoms import Entrywise, Power
from karush.dsl.atoms.derivatives import PerEntry
from karush.dsl.constants import Inv
from karush.dsl.nodes import Node, Number, Size, Symbol

_NATIVE = {"exp": sympy.exp, "log": sympy.log, "sqrt": sympy.sqrt, "abs": sympy.Abs, "sign": sympy.sign}
_NATIVE |= {"det": sympy.Determinant, "maximum": sympy.Max, "minimum": sympy.Min}


class UndefinedMatrix(sympy.MatrixExpr):
    """An undefined function whose value is a matrix. Its args are the name, the two sizes and the arguments."""

    @property
    def shape(self) -> tuple[Any, Any]:
        return self.args[1:3]

    def _entry(self, i: Any, j: Any, **_: Any) -> Any:
        return sympy.matrices.expressions.matexpr.MatrixElement(self, i, j)

    def _sympystr(self, printer: Any) -> str:
        return printer._print(_undefined(self.args[0].name)(*self.args[3:]))

    _latex = _sympystr


def _undefined(name: str) -> Any:
    return sympy.Function(name, commutative=True)  # a scalar, even of matrices


def to_sympy(root: Node) -> Any:
    @cache
    def convert(node: Node) -> Any:
        if hasattr(node, "spelling"):
            return convert(node.spelling)
        args = [convert(arg) for arg in node.args]
        for translate in (_leaf, _arithmetic, _structure):
            if (found := translate(node, args)) is not None:
                return found
        return _function(node, args)

    return convert(root)


def _extent(node: Node) -> tuple[Any, ...]:
    return (*node.shape, sympy.S.One)[:2]


def _leaf(node: Node, args: list[Any]) -> Any:
    match node:
        case Number():
            return sympy.Rational(node.value) if isinstance(node.value, Fraction) else sympy.Float(node.value)
        case Size():
            return node.dim
        case Symbol():
            return sympy.MatrixSymbol(node.label, *_extent(node)) if node.shape else sympy.Symbol(node.label)
        case Eye():
            return sympy.Identity(node.shape[0])
        case Ones() | Zeros() if node.shape:
            return (sympy.OneMatrix if isinstance(node, Ones) else sympy.ZeroMatrix)(*_extent(node))
    return None


def _arithmetic(node: Node, args: list[Any]) -> Any:
    match node:
        case Add() if node.shape:
            ones = sympy.OneMatrix(*_extent(node))
            return sympy.MatAdd(*(value if arg.shape else value * ones for arg, value in zip(node.args, args)))
        case Add():
            return sympy.Add(*args)
        case Neg():
            return -args[0]
        case Mul() | Div():
            left, right = args
            if isinstance(node, Div):
                right = sympy.HadamardPower(right, -1) if node.args[1].shape else 1 / right
            return sympy.HadamardProduct(left, right) if all(arg.shape for arg in node.args) else left * right
        case Power() if not node.args[1].shape:
            return (sympy.HadamardPower if node.shape else sympy.Pow)(*args)
        case MatMul():
            return args[0] * args[1]
        case Outer():
            return args[0] * args[1].T
        case Dot():
            return sympy.Trace(args[0].T * args[1]) if node.args[0].shape else args[0] * args[1]
    return None


def _structure(node: Node, args: list[Any]) -> Any:
    match node:
        case Transpose() | Sum() if not node.args[0].shape:
            return args[0]
        case Transpose():
            return sympy.Transpose(args[0])
        case Sum():
            down, across = (sympy.OneMatrix(size, 1) for size in args[0].shape)
            sums = {"rows": args[0] * across, "cols": args[0].T * down, None: sympy.Trace(down.T * args[0] * across)}
            return sums[node.options["axis"]] / (to_sympy(node.count_reduced) if isinstance(node, Mean) else 1)
        case Index() if not node.shape:
            row, col = (*args[1:], 1)[:2]
            return args[0][row - 1, col - 1]
        case Diag() if node.rank == 2:
            return sympy.DiagMatrix(args[0])
        case Trace() | Inv() | Kron():
            return {"trace": sympy.Trace, "inv": sympy.Inverse, "kron": sympy.KroneckerProduct}[node.name](*args)
    return None


def _function(node: Node, args: list[Any]) -> Any:
    name = node.name or type(node).__name__.lower()
    args += [sympy.Symbol(str(option)) for option in node.options.values() if option]
    function = _NATIVE.get(name) or _undefined(name)
    if not node.shape:
        return function(*args)
    arrays = [k for k, arg in enumerate(node.args) if arg.shape]
    if isinstance(node, Entrywise | PerEntry) and len(arrays) == 1:
        (k,), entry = arrays, sympy.Dummy("t")
        return args[k].applyfunc(sympy.Lambda(entry, function(*args[:k], entry, *args[k + 1 :])))
    return UndefinedMatrix(Str(name), *_extent(node), *args)
