"""The typed expression tree: the base of all nodes, and the leaves.

Nodes are SymPy `Basic` trees, but unlike SymPy's matrix classes they never simplify when built, they check symbolic
shapes, and they tell scalars from 1 x 1 matrices. A shape is (), (n,) or (m, n); vectors have no orientation.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from fractions import Fraction
from functools import cached_property, lru_cache, partial
from math import prod
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

import sympy

from karush.errors import ShapeError, Span

if TYPE_CHECKING:
    from karush.dsl.properties import Facts, Sign

Dim: TypeAlias = sympy.Expr
Shape: TypeAlias = tuple[Dim, ...]
Operand: TypeAlias = "Node | int | float | Fraction"

# The functions that a model can call, by name. A node class enters by setting `name`.
FUNCTIONS: dict[str, type[Node]] = {}


@lru_cache(maxsize=1024)
def size_symbol(name: str) -> Dim:
    return sympy.Symbol(name, integer=True, positive=True)


def size_value(dim: Dim, sizes: Mapping[str, Any]) -> int:
    if dim.is_Symbol:
        return int(sizes[dim.name])
    if dim.is_Integer:
        return int(dim)
    parts = [size_value(part, sizes) for part in dim.args]
    return sum(parts) if dim.is_Add else prod(parts) if dim.is_Mul else parts[0] ** parts[1]


def describe_shape(shape: Shape) -> str:
    return ("a scalar", "a vector of length {}", "a matrix of size {} x {}")[len(shape)].format(*shape)


class Node(sympy.Basic):
    """An operation on `args`. Keyword `options` (such as axis) count towards equality; `span` does not."""

    name: ClassVar[str] = ""
    summary: ClassVar[str] = ""  # its line in the manual's table of functions
    template: ClassVar[str] = ""  # NumPy source over {0}, {1}, ...; see `numpy`
    keeps_sparse: ClassVar[bool] = False  # whether that source takes SciPy sparse arguments
    defaults: ClassVar[dict[str, Any]] = {}

    args: tuple[Node, ...]
    options: dict[str, Any]
    shape: Shape
    span: Span | None
    variables: frozenset[str]
    _kin: object = None  # shared by nodes found equal, so that a part used many times is compared once

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.__dict__.get("name"):
            FUNCTIONS[cls.name] = cls

    def __new__(cls, *args: Operand, span: Span | None = None, **options: Any) -> Self:
        node = super().__new__(cls, *map(as_node, args))
        node.options, node.span = cls.defaults | options, span
        node.variables = frozenset().union(*[arg.variables for arg in node.args])
        node.shape = node.infer_shape()
        return node

    def __getnewargs_ex__(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return self.args, self.options | {"span": self.span}

    def __getstate__(self) -> None:
        return None

    def _hashable_content(self) -> tuple[Any, ...]:
        return (*self.args, *self.options.values())

    __hash__ = sympy.Basic.__hash__

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        if not isinstance(other, Node) or type(self) is not type(other) or hash(self) != hash(other):
            return False
        if self._kin is None or self._kin is not other._kin:
            if self._hashable_content() != other._hashable_content():
                return False
            self._kin = other._kin = self._kin or other._kin or object()
        return True

    @property
    def func(self) -> Callable[..., Node]:
        return partial(type(self), span=self.span, **self.options)

    def rebuilt(self, *args: Node) -> Node:
        """The same operation, at the same place in the text, on other arguments."""
        unchanged = len(args) == len(self.args) and all(new is old for new, old in zip(args, self.args))
        return self if unchanged else self.func(*args)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_constant(self) -> bool:
        """Whether it is free of variables. It may still depend on data."""
        return not self.variables

    def infer_shape(self) -> Shape:
        """The shape of the result. Raises ShapeError where the arguments do not fit."""
        raise NotImplementedError

    def numpy(self) -> str:
        """A stable NumPy expression over {0}, {1}, ...; it may use `np`, `scipy` and the helpers in `runtime`."""
        return self.template

    def pullback(self, index: int, weight: Node) -> Node:
        """The (sub)gradient of `weight . self` in argument `index`: for a linear operation, its adjoint."""
        raise NotImplementedError(f"{type(self).__name__} has no derivative")

    def sign(self, facts: Facts) -> Sign:
        """What is known of the sign of every entry."""
        from karush.dsl.properties import Sign

        return Sign.UNKNOWN

    def misfit(self, message: str, hint: str | None = None) -> ShapeError:
        return ShapeError(message, self.span, hint)

    def __str__(self) -> str:
        from karush.dsl.printing import to_text

        return to_text(self)

    __repr__ = __str__

    def __add__(self, other: Operand) -> Node:
        return _algebra().Add(self, other)

    def __radd__(self, other: Operand) -> Node:
        return _algebra().Add(other, self)

    def __neg__(self) -> Node:
        return _algebra().Neg(self)

    def __sub__(self, other: Operand) -> Node:
        return self + -as_node(other)

    def __rsub__(self, other: Operand) -> Node:
        return as_node(other) + -self

    def __mul__(self, other: Operand) -> Node:
        return _algebra().Mul(self, other)

    def __rmul__(self, other: Operand) -> Node:
        return _algebra().Mul(other, self)

    def __truediv__(self, other: Operand) -> Node:
        return _algebra().Div(self, other)

    def __rtruediv__(self, other: Operand) -> Node:
        return _algebra().Div(other, self)

    def __matmul__(self, other: Node) -> Node:
        return _algebra().MatMul(self, other)

    @property
    def T(self) -> Node:
        return _algebra().Transpose(self)


def _algebra() -> Any:
    from karush.dsl import algebra

    return algebra


class Leaf(Node):
    def __getnewargs_ex__(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        return tuple(self.options.values()), {"span": self.span}

    def infer_shape(self) -> Shape:
        return ()


class Number(Leaf):
    """An exact Fraction, or a float where the user wrote a decimal."""

    def __new__(cls, value: int | float | Fraction, span: Span | None = None) -> Self:
        return super().__new__(cls, span=span, value=value if isinstance(value, float) else Fraction(value))

    @property
    def value(self) -> Fraction | float:
        return self.options["value"]

    @cached_property
    def rounded(self) -> float:
        return float(self.value)


class Size(Leaf):
    """A size used as a number: `n`, `n - 1`."""

    def __new__(cls, dim: Dim | int, span: Span | None = None) -> Self:
        return super().__new__(cls, span=span, dim=sympy.sympify(dim, strict=True))

    @property
    def dim(self) -> Dim:
        return self.options["dim"]


class Symbol(Leaf):
    """A parameter or a variable, under the ASCII spelling of its name."""

    def __new__(cls, label: str, shape: Shape = (), is_variable: bool = False, span: Span | None = None) -> Self:
        dims = tuple([dim if isinstance(dim, sympy.Basic) else sympy.sympify(dim, strict=True) for dim in shape])
        node = super().__new__(cls, span=span, label=label, dims=dims, is_variable=is_variable)
        if is_variable:
            node.variables = frozenset([label])
        return node

    @property
    def label(self) -> str:
        return self.options["label"]

    def infer_shape(self) -> Shape:
        return self.options["dims"]


def as_node(value: Operand) -> Node:
    return value if isinstance(value, Node) else Number(value)


def walk(*roots: Node) -> Iterator[Node]:
    """Each distinct sub-expression once, arguments first."""
    seen: set[Node] = set()

    def visit(node: Node) -> Iterator[Node]:
        if node not in seen:
            seen.add(node)
            for arg in node.args:
                yield from visit(arg)
            yield node

    for root in roots:
        yield from visit(root)


def transform(root: Node, rule: Callable[[Node], Node]) -> Node:
    """Apply `rule` to every node from the leaves up. Shared sub-expressions are visited once."""
    done: dict[int, Node] = {}

    def visit(node: Node) -> Node:
        if id(node) not in done:
            done[id(node)] = rule(node.rebuilt(*map(visit, node.args)))
        return done[id(node)]

    return visit(root)


def substitute(root: Node, replacements: Mapping[Node, Node]) -> Node:
    return transform(root, lambda node: replacements.get(node, node))
