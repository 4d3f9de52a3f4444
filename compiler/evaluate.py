"""The value of an expression, by running each node's NumPy source on the values of its arguments."""

from collections.abc import Callable, Container, Mapping
from functools import cache
from typing import Any

import numpy as np
import scipy.sparse

from karush.backends.operators.distributed import is_lazy
from karush.dsl import runtime
from karush.dsl.algebra import Add, Div, quoted
from karush.dsl.nodes import Node, Number, Size, Symbol, size_value
from karush.errors import DataError, ShapeError


@cache
def _compiled(template: str, count: int) -> Callable[..., Any]:
    # Templates are the project's own constants; nothing from a model's text gets here.
    names = [f"a{k}" for k in range(count)]
    return eval(f"lambda {', '.join(names)}: {template.format(*names)}", dict(vars(runtime)))


def is_plain(value: Any) -> bool:
    """Whether it is dense and in memory."""
    return isinstance(value, (np.ndarray, float))


def takes_sparse(node: Node, values: list[Any]) -> bool:
    if isinstance(node, Add):
        return all(map(scipy.sparse.issparse, values))
    return node.keeps_sparse or (isinstance(node, Div) and not node.args[1].shape)


def apply(node: Node, values: list[Any]) -> Any:
    """The node's own operation on given values of its arguments."""
    if not all(map(is_plain, values)) and any(arg.rank == 2 for arg in node.args) and not takes_sparse(node, values):
        values = [runtime.dense(value) for value in values]
    if hasattr(node, "value_at"):  # it has no formula
        return node.value_at(*values)
    try:
        result = _compiled(node.numpy(), len(values))(*values)
    except IndexError as error:
        raise ShapeError(f"In {quoted(node)}, {error}.", node.span, "Indices are whole numbers from 1.") from None
    except np.linalg.LinAlgError as error:
        raise DataError(f"{quoted(node)} has no value for this data: {str(error).lower()}.", node.span) from None
    if is_plain(result) or node.rank == 2:
        return result
    return result.compute() if is_lazy(result) else runtime.dense(result)


class Unchanged(dict[Node, bool]):
    """For any node, whether all its parameters are among these names."""

    def __init__(self, names: Container[str]) -> None:
        self.names = names

    def __missing__(self, node: Node) -> bool:
        is_new = isinstance(node, Symbol) and node.is_constant and node.label not in self.names
        return self.setdefault(node, not is_new and all(self[arg] for arg in node.args))


class Evaluator:
    """Values of expressions for one set of values of the names and sizes. Shared parts are computed once."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = values
        self._known: dict[Node, Any] = {}

    def __call__(self, node: Node) -> Any:
        if isinstance(node, Symbol):
            return self.values[node.label]
        if isinstance(node, Number):
            return np.float64(node.rounded)
        if isinstance(node, Size):
            return np.float64(size_value(node.dim, self.values))
        if (value := self._known.get(node)) is None:
            value = self._known[node] = self.applied(node, [self(arg) for arg in node.args])
        return value

    def inherit(self, earlier: "Evaluator", kept: Unchanged) -> None:
        """Take over what was worked out from the kept parameters alone, at the same sizes."""
        self._known |= {node: value for node, value in earlier._known.items() if kept[node]}

    def applied(self, node: Node, values: list[Any]) -> Any:
        return apply(node, values)

    def shape(self, node: Node) -> tuple[int, ...]:
        shape: tuple[int, ...] = ()
        for dim in node.shape:
            shape += (size_value(dim, self.values),)
        return shape
