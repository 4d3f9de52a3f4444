"""The order in which to compute a formula's matrix products, so that no large matrix is formed on the way."""

from karush.dsl.algebra import Add, Dot, MatMul, Mul, Neg, Outer
from karush.dsl.nodes import Node, transform


def in_cheap_order(root: Node) -> Node:
    """(X' X) w as X' (X w), and (diag(p) - p p') X as diag(p) X - p (X' p)'."""
    return transform(root, _reordered)


def _holds_outer(node: Node) -> bool:
    """Whether an outer product is one of the terms of a sum of matrices."""
    if isinstance(node, Add):
        return all(arg.shape for arg in node.args) and any(map(_holds_outer, node.args))
    if isinstance(node, Mul):
        return not node.args[0].shape and _holds_outer(node.args[1])
    return _holds_outer(node.args[0]) if isinstance(node, Neg) else isinstance(node, Outer)


def _reordered(node: Node) -> Node:
    if not isinstance(node, MatMul):
        return node
    left, right = node.args
    if isinstance(left, MatMul) and right.rank == 1:
        return _reordered(left.args[0] @ _reordered(left.args[1] @ right))
    if isinstance(left, Outer):
        column, row = left.args
        return Dot(row, right) * column if right.rank == 1 else Outer(column, _reordered(right.T @ row))
    if isinstance(right, Outer):
        return Outer(_reordered(left @ right.args[0]), right.args[1])
    if _holds_outer(left):
        return left.rebuilt(*(_reordered(part @ right) if part.shape else part for part in left.args))
    if _holds_outer(right):
        return right.rebuilt(*(_reordered(left @ part) if part.shape else part for part in right.args))
    return node
