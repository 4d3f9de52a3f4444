"""Derivatives of a scalar expression, by reverse accumulation over each operation's `pullback`.

Nothing here needs convexity. `known` lends its declarations: symmetric variables, labels in {-1, 1} and signs.
"""

from collections import defaultdict
from dataclasses import replace

from karush.compiler.hessian import matrix_of
from karush.compiler.simplify import simplifier_for, simplify
from karush.compiler.simplify.linear import LONGEST_LITERAL
from karush.dsl.algebra import Add, Dot, Sum, quoted
from karush.dsl.arrays import Block, Index, Stack, Vec
from karush.dsl.atoms import AbsPower, Norm, Power
from karush.dsl.atoms.derivatives import zeros
from karush.dsl.atoms.settings import literal
from karush.dsl.nodes import Node, Number, Symbol, transform, walk
from karush.dsl.problem import Declaration, Problem
from karush.errors import KarushError


def gradient(expression: Node, variable: Symbol, known: Problem | None = None) -> Node:
    """Shaped like the variable, and symmetric if that is. Where an atom has a kink, it is one subgradient."""
    simplifier = simplifier_for(known)
    found = simplifier(_accumulate(expression, variable))
    return simplifier.symmetric_part(found) if simplifier.is_declared_symmetric(variable) else found


def hessian(expression: Node, variable: Symbol, other: Symbol | None = None, known: Problem | None = None) -> Node:
    """Rows follow `variable` and columns `other`; a scalar has no axis, and a matrix W stands for vec(W).

    For a symmetric variable, it gives the second derivative along symmetric directions.
    """
    other = variable if other is None else other
    if other.shape and not variable.shape:
        return hessian(expression, other, variable, known)
    direction = _direction_of(other) if other.shape else Number(1)
    slope = simplify(_accumulate(expression, other), known)
    bent = simplify(_accumulate(Dot(slope, direction), variable), _with_direction(known, other))
    if isinstance(direction, Symbol):
        return simplify(matrix_of(bent, direction), known)
    return simplify(Vec(bent), known) if bent.rank == 2 else bent


def _direction_of(variable: Symbol) -> Symbol:
    return Symbol("(direction)", variable.shape, is_variable=True)  # no model can hold this name


def _with_direction(known: Problem | None, variable: Symbol) -> Problem | None:
    if known is None or not simplifier_for(known).is_declared_symmetric(variable):
        return known
    return replace(known, variables=(*known.variables, Declaration(_direction_of(variable), structure="symmetric")))


def differentiable(node: Node) -> Node:
    """||x||_p^p as a sum, which is smooth at zero; and an atom that wraps an expression as that expression."""
    if getattr(node, "arity", None) == 0 and hasattr(node, "spelling"):
        return transform(node.spelling, differentiable)
    if isinstance(node, Power | AbsPower) and isinstance(norm := node.args[0], Norm):
        (x, p), exponent = norm.args, node.args[1]
        if p == exponent or (literal(p) is not None and literal(p) == literal(exponent)):
            return norm.summed(Power(x, 2) if literal(p) == 2 else AbsPower(x, p))
    return node


def _accumulate(expression: Node, variable: Symbol) -> Node:
    """The gradient of the sum of the entries, before any tidying."""
    root = transform(Sum(expression) if expression.shape else expression, differentiable)
    weights: dict[Node, list[Node]] = defaultdict(list, {root: [Number(1)]})
    for node in reversed(list(walk(root))):
        if variable.label not in node.variables or node not in weights:
            continue
        parts = weights[node][::-1]
        weight = Add(*parts) if len(parts) > 1 else parts[0]
        if node == variable:
            return weight
        if (jacobian := _jacobian_of_list(node, variable)) is not None:
            weights[variable].append(jacobian.T @ weight)
            continue
        for index, arg in reversed(list(enumerate(node.args))):
            if variable.label in arg.variables:
                weights[arg].append(_pulled_back(node, index, weight))
    return zeros(variable.shape)


def _jacobian_of_list(node: Node, variable: Symbol) -> Node | None:
    """The matrix A, written out, of a list of scalars [a_1' x + b_1; a_2' x + b_2; ...] in a short vector x."""
    if not isinstance(node, Stack) or any(part.shape for part in node.args) or variable.rank != 1:
        return None
    length = variable.shape[0]
    if not length.is_Integer or length > LONGEST_LITERAL:
        return None
    rows = [gradient(part, variable) for part in node.args]
    if any(row.variables for row in rows):
        return None
    entries = (simplify(Index(row, k + 1)) for row in rows for k in range(length))
    return Block(*entries, widths=(int(length),) * len(rows))


def _pulled_back(node: Node, index: int, weight: Node) -> Node:
    try:
        return node.pullback(index, weight)
    except NotImplementedError:
        message = f"{quoted(node)} has no derivative with respect to {quoted(node.args[index])}."
        raise KarushError(message, node.span, "That argument must be data.") from None
