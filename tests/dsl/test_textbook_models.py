"""Textbook models against closed forms: the value, the multipliers as written, and the printed dual."""

import pickle
import re

import numpy as np
import pytest

from karush import ConvexityError, DataError, ShapeError, compile_model

rng = np.random.default_rng(5)
X, Y, y, g = rng.normal(size=(8, 3)), rng.normal(size=(8, 2)), rng.uniform(1, 2, 5), np.array([1, 2, 2, 1, 2])
P, LONG = X.T @ X / 8, rng.normal(size=400)
ROOT, WITH_ONES = np.linalg.det(P) ** (-1 / 3), np.column_stack([X, np.ones(8)])
GROUP_NORMS = np.array([np.linalg.norm(y[g == k]) for k in (1, 2)])
DESIGN = "parameter X[m, d]\nvariable p[m] >= 0\nlet M = X' diag(p) X\nminimize {} s.t. k: sum(p) = 1"
NEAREST = "variable x[n]\nminimize ||x - y||^2 "

# name: (text, data, value, multipliers)
MODELS = {
    "G-optimal design": (DESIGN.format("max_i X_i' inv(M) X_i"), {"X": X}, 3, {"k": 3}),
    "E-optimal design": (DESIGN.format("lambda_max(inv(M))"), {"X": np.diag([1, 2])}, 1.25, {"k": 1.25}),
    "covering ellipsoid": (
        "variable Z[2, 2] psd\nminimize trace(Z) s.t. k: X_i' inv(Z) X_i <= 1 for i = 1..2",
        {"X": np.diag([1, 2])},
        5,
        {"k": [1, 4]},
    ),
    "sum of fractions": (
        "variable Z[3, 3] psd\nminimize trace(Z) + sum_i X_i' inv(Z) X_i",
        {"X": X},
        2 * np.linalg.norm(X, "nuc"),
        {},
    ),
    "a fraction squared": ("variable Z[2, 2]\nminimize (c' inv(Z) c)^2 + 2 trace(Z)", {"c": [0.6, 0.8]}, 3, {}),
    "root of a determinant": (
        "variable Z[n, n]\nmaximize det(Z)^(1/n) s.t. k: trace(P Z) <= n",
        {"P": P},
        ROOT,
        {"k": ROOT / 3},
    ),
    "square root of a determinant": ("variable Z[2, 2]\nminimize trace(Z) s.t. k: sqrt(det(Z)) >= 2", {}, 4, {"k": 2}),
    "groups by label": (
        NEAREST + "+ sum_{k=1}^2 sqrt(sum_{j: g_j = k} x_j^2)",
        {"y": y, "g": g},
        (GROUP_NORMS - 0.25).sum(),
        {},
    ),
    "an intercept for each column": (
        "min_{W, b} ||X W + 1 b' - Y||_F^2",
        {"X": X, "Y": Y},
        np.linalg.lstsq(WITH_ONES, Y)[1].sum(),
        {},
    ),
    "or": (
        NEAREST + "s.t. k: x_i <= 0 for i = 1..n if i = 1 or (i > 2 and i < 5)",
        {"y": y},
        (y[[0, 2, 3]] ** 2).sum(),
        {"k": 2 * y * [1, 0, 1, 1, 0]},
    ),
    "or under a sum": (NEAREST + "+ sum_{i < 2 or i > 4} x_i", {"y": y}, y[0] + y[4] - 0.5, {}),
    "long running sums": (
        "variable x[n]\nminimize ||x||^2 s.t. k: sum_{j <= i} x_j = sum_{j=1}^i y_j for i = 1..n",
        {"y": LONG},
        LONG @ LONG,
        {"k": 2 * np.diff(LONG, append=0)},
    ),
    "long running sums of a convex term": (
        "variable x[20^2]\nmaximize sum(x) s.t. cumsum(exp(x)) <= 800",
        {},
        400 * np.log(2),
        {},
    ),
    "negative definite data": (
        "variable x[2]\nmaximize x' N x + 4 x_1 s.t. k: x' N x >= -1",
        {"N": -np.eye(2)},
        3,
        {"k": 1},
    ),
    "the conjugate of an infinite order": (
        "variable x[5]\nminimize ||x - y||_{p/(p-1)} s.t. k: sum(x) = 0",
        {"y": y, "p": np.inf},
        y.sum(),
        {"k": 1},
    ),
    "words as names": ("variable over, z\nminimize over + z^2 s.t. where: over >= 1 + z", {}, 0.75, {"where": 1}),
    "a chain of equations": ("variable u, v\nminimize u^2 + v^2 s.t. u = v = 1", {}, 2, {"nu_1": -2, "nu_2": -4}),
}


@pytest.mark.parametrize("name", MODELS)
def test_value_multipliers_and_dual(name):
    text, data, value, multipliers = MODELS[name]
    model = compile_model(text, data)
    solution, dual = model.solve(), compile_model(str(model.dual())).solve(data)
    assert (solution.status, dual.status) == ("optimal", "optimal")
    assert [solution.value, dual.value] == pytest.approx([value, value], rel=1e-6)
    for label, expected in multipliers.items():
        assert solution.duals[label] == pytest.approx(expected, rel=1e-3, abs=1e-3)
    assert model.kkt().latex()
    assert pickle.loads(pickle.dumps(model)).problem == model.problem


@pytest.mark.parametrize(("constraint", "value"), [("x y >= 4", 8), ("x y >= (z + 1)^2", 4), ("z^2 + 9 <= y^2", 12)])
def test_the_advice_for_a_product_bounded_below_is_a_working_constraint(constraint, value):
    text = "variable z >= 0, x >= 0, y >= 0\nminimize x + 4y s.t. "
    with pytest.raises(ConvexityError) as caught:
        compile_model(text + constraint).solve()
    (advised,) = re.findall("`(.*)`", caught.value.hint)
    assert compile_model(text + advised).solve().value == pytest.approx(value, rel=1e-6)


def test_booleans_are_weights_but_not_positions():
    everything = np.ones(3, bool)
    assert compile_model("variable x[3]\nminimize x' x + g' x").solve(g=everything).value == pytest.approx(-0.75)
    model = compile_model("variable x[3]\nminimize ||x[g] - 1||^2")
    assert model.solve(g=[1, 1, 1]).status == "optimal"
    for mask in (everything, [True, False, True]):
        with pytest.raises(ShapeError, match="filter by it"):
            model.solve(g=mask)


def test_a_product_without_its_space_is_pointed_out():
    with pytest.raises(DataError, match="write `A x`"):
        compile_model("minimize ||Ax - b||^2").solve(A=X, b=Y[:, 0])
