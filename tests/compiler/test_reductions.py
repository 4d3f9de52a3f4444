"""A rewritten Program is smaller, and gives the values and multipliers that CVXPY finds for the original."""

import cvxpy as cp
import numpy as np
import pytest

import karush
from karush.compiler.reductions import reduce

RANDOM = np.random.default_rng(3)
X, Y = RANDOM.normal(size=(15, 3)), RANDOM.normal(size=15)
HEAD = "parameter X[n, d], y[n]\nvariable w[d], s[n], v[n]\nminimize ||w||^2 + "
MODELS = {
    "hinge": (
        "3 sum(s) + sum(v) s.t. a: X w - y <= 2 s, s >= 0.1, b: v >= y - X w, v >= 0",
        lambda r, s, v: (3 * cp.sum(s) + cp.sum(v), [r <= 2 * s, v >= -r, s >= 0.1, v >= 0]),
    ),
    "tube": (
        "sum(s + v) s.t. a: X w - y <= 0.2 + s, b: y - X w <= 0.2 + s, s >= 0, v >= y - X w, v >= 0",
        lambda r, s, v: (cp.sum(s + v), [r <= 0.2 + s, -r <= 0.2 + s, s >= 0, v >= -r, v >= 0]),
    ),
    "larger of two": (
        "sum(s) + ||v||^2 s.t. a: X w - y <= s, b: 2 (y - X w) <= s, v >= X w - y",
        lambda r, s, v: (cp.sum(s) + cp.sum_squares(v), [r <= s, -2 * r <= s, v >= r]),
    ),
    "squared": (
        "2 ||s||^2 + ||3 v||^2 s.t. a: X w - y <= s, b: y - X w <= 2 v, s >= 0",
        lambda r, s, v: (2 * cp.sum_squares(s) + cp.sum_squares(3 * v), [r <= s, -r <= 2 * v, s >= 0]),
    ),
    "definitions": (
        "sum(huber(s, 1)) + sum(exp(v)) + sum(v) s.t. a: 2 s = X w - y, b: X w - y = v",
        lambda r, s, v: (cp.sum(cp.huber(s) + cp.exp(v) + v), [2 * s - r == 0, r - v == 0]),
    ),
    "split": (
        "sum(0.3 s + 0.7 v) s.t. a: X w - y = s - v, b: s >= 0, v >= 0",
        lambda r, s, v: (cp.sum(0.3 * s + 0.7 * v), [r - s + v == 0, s >= 0, v >= 0]),
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_slacks_are_eliminated_and_come_back(name):
    text, in_cvxpy = MODELS[name]
    model = karush.compile_model(HEAD + text, {"X": X, "y": Y})
    assert reduce(model.instance().lowered.program).program.size == 3

    w, s, v = cp.Variable(3), cp.Variable(15), cp.Variable(15)
    loss, constraints = in_cvxpy(X @ w - Y, s, v)
    value = cp.Problem(cp.Minimize(cp.sum_squares(w) + loss), constraints).solve("CLARABEL")
    solution = model.solve()
    assert solution.status == "optimal" and solution.value == pytest.approx(value, rel=1e-6)
    assert np.allclose([solution["s"], solution["v"]], [s.value, v.value], atol=1e-3)
    assert np.allclose([solution.duals["a"], solution.duals["b"]], [c.dual_value for c in constraints[:2]], atol=1e-3)


@pytest.mark.parametrize(
    ("extra", "status"), [("sum(w) >= 1, sum(w) <= 0", "infeasible"), ("sum(w) >= 1", "unbounded")]
)
def test_rays_come_back_through_a_rewrite(extra, status):
    text = f"variable w[d], s[n] >= 0\nminimize sum(s) - 99 sum(w) s.t. X w - y <= s, {extra}"
    assert karush.compile_model(text).solve(X=X, y=Y).status == status


@pytest.mark.parametrize("p", [1.3, 2, 3, 7])
def test_a_lone_norm_is_solved_as_its_power(p):
    model = karush.compile_model(
        "variable w[d]\nminimize 2 ||X w - y||_p s.t. total: sum(w) = 3", {"X": X, "y": Y, "p": p}
    )
    w = cp.Variable(3)
    total = cp.sum(w) == 3
    value = cp.Problem(cp.Minimize(2 * cp.pnorm(X @ w - Y, p)), [total]).solve("CLARABEL")
    solution = model.solve()
    assert "power of the norm" in str(model.explain())
    assert solution.value == pytest.approx(value, rel=1e-6)
    assert solution.duals["total"] == pytest.approx(total.dual_value, rel=1e-3)


@pytest.mark.parametrize("limit", [0.3, 50.0, 1e-3])
def test_a_wide_ball_is_squared_and_keeps_its_multiplier(limit):
    random = np.random.default_rng(0)
    data = {"F": random.normal(size=(160, 150)) / 12, "mu": random.random(150), "r": limit}
    model = karush.compile_model("variable w[n] >= 0\nmaximize mu' w s.t. risk: 2 ||F w|| <= r, sum(w) = 1", data)
    w = cp.Variable(150, nonneg=True)
    risk = 2 * cp.norm(data["F"] @ w) <= limit
    problem = cp.Problem(cp.Maximize(data["mu"] @ w), [risk, cp.sum(w) == 1])
    value, solution = problem.solve("CLARABEL"), model.solve()
    assert model.explain().routes[0].rewrite == "with the ball squared"
    assert solution.status == problem.status and solution.value == pytest.approx(value, rel=1e-6)
    if solution.status == "optimal":
        assert solution.duals["risk"] == pytest.approx(risk.dual_value, rel=1e-3, abs=1e-6)
