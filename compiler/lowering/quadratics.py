"""Quadratic forms: making them symmetric, assembling them from products, and factoring them into squares."""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse

from karush.backends.operators import Diagonal, Kernel, Kronecker, Matrix, Operator, Scaled, Total, to_dense
from karush.compiler.definite import psd_violation
from karush.compiler.lowering.compose import compose, scaled, selection
from karush.compiler.lowering.forms import Bowl, Form, Pairs, Source, arranged
from karush.compiler.room import require_room
from karush.dsl.algebra import quoted
from karush.dsl.nodes import Node, Symbol, walk
from karush.errors import ConvexityError

SYMMETRY_ROUNDING = 1e-13
# Up to this size a sparse form is factored as a dense one.
DENSE_FACTOR_LIMIT = 500
SPARSE_FACTOR_SHIFT = 1e-13


def symmetric_part(form: Operator) -> Operator:
    match form:
        case Kernel() | Diagonal():
            return form
        case Scaled() if np.ndim(form.left + form.right) == 0 or np.array_equal(form.left, form.right):
            return scaled(form.left, symmetric_part(form.inner), form.right)
        case Total():
            return Total([symmetric_part(summand) for summand in form.summands])
    probe = np.random.default_rng(0).uniform(1, 2, form.shape[0])
    forward, backward = form @ probe, form.T @ probe
    if (np.abs(forward - backward) <= SYMMETRY_ROUNDING * np.abs(forward)).all():
        return form
    matrix = form.explicit()
    return Matrix((matrix + matrix.T) / 2)


def root(form: Operator) -> tuple[Operator, float]:
    """(F, s) such that the semidefinite form is s F' F, with s = 1 or -1."""
    if isinstance(form, Kronecker):
        (left, sign), (right, other_sign) = root(form.left), root(form.right)
        return Kronecker(left, right), sign * other_sign
    matrix = form.explicit()
    sign = -1.0 if matrix.diagonal().sum() < 0 else 1.0
    sizes = np.sqrt(np.maximum(sign * matrix.diagonal(), 0.0))
    if isinstance(form, Diagonal) or not sizes.any():
        return Diagonal(sizes), sign
    inverse = np.divide(1.0, sizes, out=np.zeros_like(sizes), where=sizes > 0)
    balanced = Scaled(sign * inverse, Matrix(matrix), inverse).explicit()
    if scipy.sparse.issparse(balanced) and len(sizes) > DENSE_FACTOR_LIMIT:
        return scaled(1.0, _sparse_root(balanced), sizes), sign
    upper, order, rank, _ = scipy.linalg.lapack.dpstrf(to_dense(balanced))
    return Matrix(np.triu(upper[:rank])[:, np.argsort(order)] * sizes), sign


def _sparse_root(matrix: Any) -> Operator:
    import qdldl

    identity = scipy.sparse.eye_array(matrix.shape[0])
    lower, pivots, order = qdldl.Solver(scipy.sparse.csc_matrix(matrix + SPARSE_FACTOR_SHIFT * identity)).factors()
    upper = Matrix(scipy.sparse.csr_array((lower + identity).T))
    return scaled(np.sqrt(np.maximum(pivots, 0.0)), compose(upper, selection(np.asarray(order), len(order))))


def _joined(form: Form, sources: list[Source]) -> Any:
    parts = [
        form.parts[s].explicit() if s in form.parts else scipy.sparse.csr_array((form.size, s.size)) for s in sources
    ]
    if len(parts) == 1 or not any(map(scipy.sparse.issparse, parts)):
        return parts[0] if len(parts) == 1 else np.hstack(parts)
    return scipy.sparse.hstack([scipy.sparse.csr_array(part) for part in parts], format="csr")


def assemble(polynomial: Form, node: Node) -> Form:
    """Replace the products in each entry of a convex polynomial of degree two by one quadratic form."""
    products = {s: scipy.sparse.csr_array(p.explicit()) for s, p in polynomial.parts.items() if isinstance(s, Pairs)}
    total = Form({s: p for s, p in polynomial.parts.items() if not isinstance(s, Pairs)}, polynomial.offset)
    for pairs in products:
        left, right = pairs.left, pairs.right
        cross = left.times(right.offset) + Form(right.parts, np.zeros(right.size)).times(left.offset)
        total += cross.mapped(polynomial.parts[pairs])

    sources = list(dict.fromkeys(s for pairs in products for side in (pairs.left, pairs.right) for s in side.parts))
    sides = {pairs: (_joined(pairs.left, sources), _joined(pairs.right, sources)) for pairs in products}
    entries = [Form.of(source) for source in sources]
    if not all(scipy.sparse.issparse(side) for pair in sides.values() for side in pair):
        require_room(node, (sum(source.size for source in sources),) * 2)  # for a dense Hessian
    bowls = []
    for row in range(polynomial.size):
        hessian: Any = sum(_weighted_product(*sides[pairs], weights[[row]]) for pairs, weights in products.items())
        hessian = hessian + hessian.T
        used = np.flatnonzero(abs(hessian).sum(axis=0)) if polynomial.size > 1 else np.arange(hessian.shape[0])
        hessian = (scipy.sparse.csr_array(hessian) if scipy.sparse.issparse(hessian) else hessian)[used][:, used]
        if not len(used):
            bowls.append(Form({}, np.zeros(1)))
            continue
        if psd_violation(hessian):
            names = ", ".join(sorted({n.label for n in walk(node) if isinstance(n, Symbol) and n.is_constant}))
            raise ConvexityError(
                f"The quadratic {quoted(node)} curves the wrong way for this data ({names}): "
                "its Hessian is not semidefinite.",
                node.span,
                "Check the data, or pass local=True for a local optimum.",
            )
        bowls.append(Form.of(Bowl(1, Matrix(hessian), arranged(entries, used), node)))
    return total + arranged(bowls, np.arange(len(bowls)))


def _weighted_product(left: Any, right: Any, weights: Any) -> Any:
    rows = weights.indices
    return left[rows].T @ (scipy.sparse.diags_array(weights.data) @ right[rows])
