"""Refusing a model that does not fit in memory, before the system grants that memory and then kills the process."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from typing import Any

import scipy.sparse

from karush.backends.memory import require_memory
from karush.backends.operators.distributed import is_lazy
from karush.compiler.evaluate import Evaluator, is_plain, takes_sparse
from karush.dsl.algebra import Transpose, quoted
from karush.dsl.arrays import Block, Diag, Eye, Zeros
from karush.dsl.constants import KernelMatrix
from karush.dsl.nodes import Node
from karush.errors import ParseError, ShapeError

# Bytes for each entry: a constant and a temporary; or what lowering and the lightest back end keep of an unknown.
CONSTANT_BYTES, VARYING_BYTES = 16, 96
_UNSTORED = Eye | Zeros | Diag | Block | Transpose
_HINT = "Check the sizes, or spell it without the large array, as `x + sum(x)` does for `(eye(n) + 1) x`."


def require_room(node: Node, shape: tuple[int, ...]) -> None:
    try:
        require_memory(prod(shape) * (VARYING_BYTES if node.variables else CONSTANT_BYTES))
    except MemoryError as error:
        entries = " x ".join(f"{length:,}" for length in shape)
        raise ShapeError(f"{quoted(node)} takes {entries} entries, for which {error}.", node.span, _HINT) from None


class CarefulEvaluator(Evaluator):
    """Sees that each dense array fits before it is made."""

    def applied(self, node: Node, values: list[Any]) -> Any:
        stored = [(arg, value) for arg, value in zip(node.args, values) if not is_plain(value)]
        if (stored or node.shape) and not any(is_lazy(value) for _, value in stored):
            sparse = [arg for arg, value in stored if scipy.sparse.issparse(value)]
            keeps_sparse = sparse and takes_sparse(node, values)
            for arg in () if keeps_sparse else sparse:
                require_room(node if node.shape == arg.shape else arg, self.shape(arg))
            stays_sparse = keeps_sparse and not isinstance(node, KernelMatrix)
            if node.shape and not (stays_sparse or isinstance(node, _UNSTORED)):
                require_room(node, self.shape(node))
        return super().applied(node, values)


@contextmanager
def within_limits() -> Iterator[None]:
    """For what no check foresaw."""
    try:
        yield
    except MemoryError as error:
        raise ShapeError(f"The model does not fit in memory. {error}".strip(), hint=_HINT) from None
    except RecursionError:
        raise ParseError("The model is nested too deeply.", hint="Make an inner part a variable.") from None
