"""Gradients, Hessians and emitted source against finite differences, on fixed and on randomly composed expressions."""

import random

import numpy as np
import pytest
import scipy.sparse
from atom_kit import differences, value_of
from numpy.testing import assert_allclose

from karush.compiler.calculus import gradient, hessian
from karush.compiler.emit import emit_module
from karush.compiler.ordering import in_cheap_order
from karush.dsl import atoms as a
from karush.dsl.algebra import Bilinear, Dot, Linear, Mean, Outer, Sum
from karush.dsl.arrays import Block, Conv, Cumsum, Diag, Diff, Eye, Index, Kron, Range, Reshape, Stack, Trace, Vec
from karush.dsl.constants import Inv
from karush.dsl.nodes import FUNCTIONS, Number, Size, Symbol, size_symbol, size_value, walk
from karush.dsl.problem import Declaration, Problem
from karush.dsl.runtime import dense

SIZES = {"n": 4, "d": 3}
n, d = map(size_symbol, SIZES)
VARIABLES = b, w, W, S = [Symbol(*spec, True) for spec in (("b", ()), ("w", (d,)), ("W", (n, d)), ("S", (d, d)))]
DATA = c, u, y, X, A = [Symbol(*s) for s in (("c", ()), ("u", (d,)), ("y", (n,)), ("X", (n, d)), ("A", (d, d)))]
ALL_ROWS, ALL_COLS, LATER = Range(1, Size(n)), Range(1, Size(d)), Range(2, Size(d))
REPEATS = Stack(2, 1, 2)


def sample(seed, sparse=False):
    rng = np.random.default_rng(seed)
    values = {s.label: rng.normal(size=[size_value(dim, SIZES) for dim in s.shape]) / 2 for s in VARIABLES + DATA}
    values["X"][rng.random((4, 3)) < 0.4] = 0
    return SIZES | values | {name: scipy.sparse.csr_array(values[name]) for name in "XA" if sparse}


def by_columns(array, rows, cols):
    """A derivative whose axes are those of two variables, as the matrix over their vecs."""
    return array.reshape([int(np.prod(shape)) for shape in (rows, cols) if shape], order="F")


def check_derivatives(expression, variable, other, values):
    def along(node, symbol):
        return differences(lambda point: value_of(node, values | {symbol.label: point}), values[symbol.label])

    slope = gradient(expression, variable)
    assert slope.shape == variable.shape
    tolerance = {"atol": 1e-6 * (1 + abs(value_of(expression, values))), "rtol": 1e-5}
    assert_allclose(value_of(slope, values), along(expression, variable), **tolerance)
    expected = by_columns(along(slope, other), values[variable.label].shape, values[other.label].shape)
    bends = hessian(expression, variable, other)
    for node in (bends, in_cheap_order(bends)):
        assert value_of(node, values).shape == expected.shape
        assert_allclose(value_of(node, values), expected, **tolerance)


LINEAR = [
    *(w + b, W - b, -w, c * w, u * w, b * u, X * W, b * X, w / c, W / (X + 3), b / (u + 3)),
    *(X @ w, W @ u, X @ S, W @ A, Dot(u, w), Dot(X, W), Dot(c, b), Outer(w, y), Outer(y, w), w.T, W.T, b.T),
    *(kind(W, axis=axis) for kind in (Sum, Mean) for axis in (None, "rows", "cols")),
    *(Index(w, i) for i in (2, LATER, REPEATS)),
    *(Index(W, i, j) for i in (2, ALL_ROWS, REPEATS) for j in (3, ALL_COLS, LATER)),
    *(Stack(w, b), Stack(1, b, y, w, w), Block(W, y, w.T, b, widths=(2, 2)), Block(X, W, widths=(1, 1))),
    *(Vec(W), Vec(w), Reshape(W, Size(d), Size(n)), Reshape(w, 1, Size(d)), Reshape(W, 2, 6), Diag(w), Diag(S)),
    *(Trace(S), Diff(w), Diff(W), Diff(Stack(0, w, 0)), Cumsum(w), Conv(y, w), Conv(w, y)),
    *(Kron(y, w), Kron(w, y), Kron(A, W), Kron(W, A)),
]
POSITIVE, DEFINITE = a.Exp(w), S @ S.T + Eye(Size(d))
CURVED = [
    *(kind(w) for kind in (a.Exp, a.Softplus, a.Sigmoid, a.Softmax, a.Unit, a.LogSumExp, a.Abs, a.Pos, a.Max, a.Min)),
    *(kind(POSITIVE) for kind in (a.Log, a.Sqrt, a.Entr, a.GeoMean)),
    *(kind(POSITIVE, a.Exp(b)) for kind in (a.RelEntr, a.KlDiv, a.RootProduct, a.SquareOver, a.QuadOverLin, a.Power)),
    *(a.Norm(W, p, axis=axis) for p in (1, 2, 3, np.inf) for axis in (None, "rows", "cols")),
    *(a.LogSumExp(W, axis="rows"), a.GeoMean(a.Exp(W), axis="cols"), a.Huber(w, 0.3), a.Huber(w, a.Exp(b) / 3)),
    *(a.AbsPower(w, 2.5), a.Power(w, 3), a.Power(a.Norm(w, 3), 3), a.Maximum(w, b, u), a.SumLargest(w, 2)),
    *(a.ExpPerspective(w, a.Exp(b)), a.PowerPerspective(w, POSITIVE, 3), a.PowerProduct(POSITIVE, a.Exp(b), 0.3)),
    *(a.LogDet(DEFINITE), a.LogDetPerspective(DEFINITE, a.Exp(b)), a.Det(S), Inv(DEFINITE), a.MatrixFrac(w, DEFINITE)),
    *(a.LambdaMax(S), a.LambdaMin(S), a.SpectralNorm(W), a.NuclearNorm(W), a.NuclearNorm(W.T), a.Clip(w, -0.2, b * b)),
]


def test_every_named_linear_operation_has_a_case():
    named = {kind for kind in FUNCTIONS.values() if issubclass(kind, Linear | Bilinear)}
    assert named <= {type(part) for part in walk(*LINEAR)}


@pytest.mark.parametrize("operation", LINEAR + CURVED, ids=str)
def test_each_operation(operation):
    offset = Symbol("offset", operation.shape)
    values = sample(0)
    values["offset"] = np.random.default_rng(1).normal(size=value_of(operation, values).shape)
    used = [variable for variable in VARIABLES if variable.label in operation.variables]
    for variable in used:
        for other in used:
            check_derivatives(Sum(a.Softplus(operation + offset)), variable, other, values)


def random_expression(rng, shape, depth):
    def of(shape):
        return random_expression(rng, shape, depth - 1)

    if depth == 0:
        leaves = [s for s in VARIABLES * 3 + DATA if s.shape == shape]
        return rng.choice(leaves + {(n,): [X @ w] * 3, (): [Number(2)]}.get(shape, []))
    vector, array = rng.choice([(n,), (d,)]), rng.choice([(n,), (d,), (n, d), (d, d)])
    ways = [
        lambda: of(shape) + of(shape),
        lambda: of(shape) - of(()),
        lambda: of(shape) * of(shape),
        lambda: of(()) * of(shape),
        lambda: of(shape) / (1 + a.Power(of(rng.choice([(), shape])), 2)),
        lambda: rng.choice([a.Softplus, a.Sigmoid, lambda z: a.Huber(z, 0.77), lambda z: a.Power(z, 2)])(of(shape)),
        lambda: a.Log(1 + a.Exp(-of(shape))),
    ]
    ways += {
        (): [
            lambda: rng.choice([Sum, Mean, a.LogSumExp, lambda z: a.Power(a.Norm(z, 2), 2)])(of(array)),
            lambda: Dot(of(array), of(array)),
            lambda: Index(of(vector), 2),
            lambda: Trace(of((d, d))),
            lambda: a.Norm(Stack(1, Diff(of(vector)), of(())), rng.choice([2, 4])),
        ]
        * 3,
        (n,): [lambda: of((n, d)) @ of((d,)), lambda: rng.choice([Sum, a.LogSumExp])(of((n, d)), axis="rows")] * 2,
        (d,): [lambda: of((n, d)).T @ of((n,)), lambda: Diag(of((d, d))), lambda: Index(of((n, d)), 1, ALL_COLS)],
        (n, d): [lambda: of((n, d)) @ of((d, d)), lambda: Outer(of((n,)), of((d,))), lambda: Diag(of((n,))) @ W],
        (d, d): [lambda: of((n, d)).T @ of((n, d)), lambda: of((d, d)).T, lambda: Diag(of((d,)))],
    }[shape]
    return rng.choice(ways)()


def random_case(seed):
    rng = random.Random(seed)
    expression = random_expression(rng, (), 3)
    used = [variable for variable in VARIABLES if variable.label in expression.variables] or [w]
    return expression, rng.choice(used), rng.choice(used)


@pytest.mark.parametrize("seed", range(100))
def test_random_expressions(seed):
    check_derivatives(*random_case(seed), sample(seed, sparse=seed % 2))


@pytest.mark.parametrize("seed", range(30))
def test_emitted_source_agrees(seed):
    expression, values = random_case(seed + 1000)[0], sample(seed, sparse=seed % 2)
    source = emit_module(Problem("minimize", expression, *(tuple(map(Declaration, s)) for s in (DATA, VARIABLES))))
    assert "karush" not in source.lower()
    module, arguments = {}, {name: value for name, value in values.items() if name not in SIZES}
    exec(source, module)
    assert_allclose(module["objective"](**arguments), value_of(expression, values))
    slopes, bends = module["gradient"](**arguments), module["hessian"](**arguments)
    for position, variable in enumerate(VARIABLES):
        assert_allclose(slopes[variable.label], value_of(gradient(expression, variable), values), atol=1e-10)
        for other in VARIABLES[position:]:
            expected = value_of(hessian(expression, variable, other), values)
            assert_allclose(dense(bends[variable.label, other.label]), expected, atol=1e-10)


def test_symmetric_variable():
    expression = Dot(A, S) - a.LogDet(S) + Sum(a.Exp(X @ S))
    known = Problem("minimize", expression, (), (Declaration(S, structure="psd"),))
    values, direction = sample(3), sample(4)["S"] + sample(4)["S"].T
    values["S"] = values["S"] @ values["S"].T + np.eye(3)

    def along(node):
        return differences(lambda h: value_of(node, values | {"S": values["S"] + h * direction}), 0.0)

    slope = gradient(expression, S, known)
    assert_allclose(value_of(slope, values), value_of(slope, values).T)
    assert_allclose(np.vdot(value_of(slope, values), direction), along(expression), rtol=1e-6)
    flat = direction.ravel("F")
    assert_allclose(
        flat @ value_of(hessian(expression, S, known=known), values) @ flat, np.vdot(along(slope), direction)
    )


def squared(z):
    return a.Power(a.Norm(z, 2), 2)


@pytest.mark.parametrize(
    ("expression", "slope", "bends"),
    [
        (squared(X @ w - y), "2 X' (X w - y)", "2 X' X"),
        (
            Sum(a.Softplus(X @ w)) + c / 2 * squared(w),
            "X' sigmoid(X w) + c w",
            "X' diag(sigmoid(X w) .* (1 - sigmoid(X w))) X + c eye(d)",
        ),
        (a.LogSumExp(X @ w), "X' softmax(X w)", "X' (diag(softmax(X w)) - softmax(X w) softmax(X w)') X"),
        (-Sum(a.Log(y - X @ w)), "X' (1 ./ (y - X w))", "X' diag(1 ./ (y - X w)^2) X"),
    ],
    ids=str,
)
def test_textbook_forms(expression, slope, bends):
    assert (str(gradient(expression, w)), str(hessian(expression, w))) == (slope, bends)


def test_squared_norm_is_smooth_at_zero():
    values = sample(0) | {"w": np.zeros(3), "c": 2.0}
    for expression in (squared(w), a.Power(a.Norm(w, c), c)):
        assert_allclose(value_of(hessian(expression, w), values), 2 * np.eye(3))


def test_a_list_of_affine_scalars_shows_its_matrix():
    x = Symbol("x", (2,), True)
    expression = a.LogSumExp(entries := Stack(Index(x, 1) + 3 * Index(x, 2), 1 - Index(x, 1)))
    assert str(gradient(expression, x)) == f"[1, 3; -1, 0]' softmax({entries})"
    check_derivatives(expression, x, x, {"x": np.array([0.3, -0.2])})
