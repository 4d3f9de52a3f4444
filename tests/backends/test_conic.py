"""The conic method alone, against closed forms and CVXPY."""

from functools import cache

import cvxpy as cp
import numpy as np
import pytest
import scipy.optimize
import scipy.sparse

from karush import compile_model
from karush.backends import memory
from karush.backends.conic.embedding import Embedding
from karush.backends.conic.formulation import Formulation

model_of = cache(compile_model)


def solve(text, status="optimal", **data):
    solution = model_of(text).solve(data, backend="interior-point", options={"method": "conic"})
    assert solution.status == status
    return solution


def regression(rows=20, columns=4):
    rng = np.random.default_rng(rows)
    A = rng.normal(size=(rows, columns))
    return A, A @ rng.normal(size=columns) + rng.normal(size=rows)


# With A in units of a and y in units of u, x is in units of r = u / a. Each has its peer at a = u = 1.
FITS = {
    "||A x - y||^2 s.t. ||x||^2 <= r^2 / 4": lambda e, x: (cp.sum_squares(e), [cp.norm(x) <= 0.5]),
    "||A x - y||^2 s.t. ||x||_3^3 <= r^3 / 8": lambda e, x: (cp.sum_squares(e), [cp.norm(x, 3) <= 0.5]),
    "||A x - y||^2 + 5 u^2 / r ||x||_1": lambda e, x: (cp.sum_squares(e) + 5 * cp.norm1(x), []),
    "||A x - y|| + u / r ||x||_1": lambda e, x: (cp.norm(e) + cp.norm1(x), []),
    "||A x - y||_inf": lambda e, x: (cp.norm_inf(e), []),
    "sum((A x - y)^4)": lambda e, x: (cp.sum(e**4), []),
    "sum(huber(A x - y, u))": lambda e, x: (cp.sum(cp.huber(e)), []),
    "log_sum_exp([A x - y; y - A x] / u)": lambda e, x: (cp.log_sum_exp(cp.hstack([e, -e])), []),
    "-sum(log(x)) s.t. ||A x|| <= u": lambda e, x: (-cp.sum(cp.log(x)), [cp.norm(e + regression()[1]) <= 1]),
    "-sum(sqrt(x)) s.t. ||A x|| <= u": lambda e, x: (-cp.sum(cp.sqrt(x)), [cp.norm(e + regression()[1]) <= 1]),
}


@pytest.mark.parametrize("fit", FITS)
def test_units_change_nothing(fit):
    (A, y), x = regression(), cp.Variable(4)
    objective, constraints = FITS[fit](A @ x - y, x)
    cp.Problem(cp.Minimize(objective), constraints).solve(solver="CLARABEL", tol_gap_rel=1e-10, tol_gap_abs=1e-10)
    text = f"parameter A[n, d], y[n], u > 0, r > 0\nvariable x[d]\nminimize {fit}"
    for a, u in [(1, 1), (1e6, 1), (1e-6, 1), (1, 1e6), (1, 1e-6), (1e6, 1e-6)]:
        np.testing.assert_allclose(solve(text, A=a * A, y=u * y, u=u, r=u / a)["x"] * a / u, x.value, atol=2e-4)


@pytest.mark.parametrize("loss", ["||A x - y||^2", "||A x - y||", "sum(w .* (A x - y)^2)"])
def test_a_tall_residual_is_shortened_and_keeps_its_solution(loss):
    A, y = regression(800, 8)
    w = np.linspace(1, 4, 800) if "w" in loss else np.ones(800)
    text = f"parameter A[n, d], y[n], w[n] > 0\nvariable x[d] >= 0\nminimize {loss}"
    expected = scipy.optimize.nnls(A * np.sqrt(w)[:, None], y * np.sqrt(w))[0]
    np.testing.assert_allclose(solve(text, A=A, y=y, w=w)["x"], expected, atol=1e-5)
    assert len(Formulation(model_of(text).instance({"A": A, "y": y, "w": w}).lowered.program).problem.b) < 30


@pytest.mark.parametrize("curved", [False, True])
def test_a_degenerate_sparse_program_with_a_planted_solution(curved):
    rng = np.random.default_rng(0)
    A = scipy.sparse.random_array((80, 200), density=0.04, rng=rng, format="csr")
    A = scipy.sparse.diags_array(10 ** rng.uniform(-3, 3, 100)) @ scipy.sparse.vstack([A, A[:20]])
    x = np.maximum(rng.normal(size=200) - 0.5, 0)
    c = A.T @ (rng.normal(size=100) / (1e-9 + abs(A).sum(axis=1))) + (x == 0) * rng.random(200) - curved * x
    text = f"variable x[n] >= 0\nminimize c' x {'+ ||x||^2 / 2' * curved} s.t. A x = b, x <= 1e12"
    assert solve(text, A=A, b=A @ x, c=c).value == pytest.approx(c @ x + curved * x @ x / 2, rel=1e-7)


@pytest.mark.parametrize("far", [1e10, 1e20, 1e30])
def test_a_far_limit_changes_nothing_unless_it_binds(far):
    text = "variable x[3] in [0, far]\nminimize c' x s.t. x_1 - x_2 = 1, x_3 >= 2, sum(x) <= 10 far"
    assert solve(text, far=far, c=[1, -1, 1]).value == pytest.approx(3)
    assert solve(text, far=far, c=[1, 1, -1]).value == pytest.approx(1 - far)
    solve(text + ", x_2 - x_1 >= 1", "infeasible", far=far, c=[1, -1, 1])


def test_a_high_level_under_small_differences_costs_no_accuracy():
    text, y = "variable x[n]\nminimize ||x - y||^2 / 2 + 500 ||diff(diff(x))||_1", regression(400)[1]
    assert solve(text, y=y + 1e3).value == pytest.approx(solve(text, y=y).value, rel=1e-6)


def cycle_laplacian(order):
    return 2 * np.eye(order) - np.roll(np.eye(order), 1, 0) - np.roll(np.eye(order), -1, 0)


@pytest.mark.parametrize(
    "text",
    [
        "variable X[n, n] psd\nmaximize trace(L X) s.t. diag(X) = 1",
        "variable y[n]\nminimize sum(y) s.t. diag(y) >> L",
    ],
)
def test_the_cut_bound_of_an_odd_cycle_needs_a_system_of_its_own_order(text):
    L = cycle_laplacian(21)
    assert solve(text, L=L).value == pytest.approx(21 * (2 + 2 * np.cos(np.pi / 21)), rel=1e-7)
    assert Embedding(Formulation(model_of(text).instance({"L": L}).lowered.program).problem).kkt.count == 21


def test_a_semidefinite_program_whose_dual_has_no_interior():
    text = "variable y[n], t\nmaximize sum(y) s.t. L - diag(y) - t ones(n, n) >> 0"
    assert solve(text, L=cycle_laplacian(12)).value == pytest.approx(12 * (2 - 2 * np.cos(np.pi / 6)), rel=1e-6)


def test_the_nearest_semidefinite_matrix():
    G = np.random.default_rng(0).normal(size=(12, 12))
    values, vectors = np.linalg.eigh(G + G.T)
    text = "variable X[n, n] psd\nminimize ||X - G||_F^2 s.t. trace(X) = t"
    kept = np.maximum(values - 1, 0)
    np.testing.assert_allclose(solve(text, G=G + G.T, t=kept.sum())["X"], vectors * kept @ vectors.T, atol=1e-4)


@pytest.mark.parametrize(
    ("utility", "best"),
    [("geo_mean(x)", 10.0), ("sum(sqrt(x))", np.sqrt(2 * (1e6 + 1e-4))), ("sum(log(x))", np.log(100))],
)
def test_the_entries_of_one_variable_may_differ_in_units(utility, best):
    assert solve(f"variable x[2]\nmaximize {utility} s.t. 1e-6 x_1 + 1e4 x_2 <= 2").value == pytest.approx(best)


def test_sizes_that_the_data_does_not_show_are_found_by_a_second_attempt():
    assert solve("variable x[4]\nminimize sum(exp(x)) s.t. sum(x) = 160").value == pytest.approx(4 * np.exp(40))


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("variable x[2]\nminimize ||x||^2 s.t. sum(x) = 1, 2 sum(x) = 3", "infeasible"),
        ("variable x[3]\nminimize sum(x) s.t. ||x||^2 <= 1, x_1 >= 2", "infeasible"),
        ("variable x[3]\nmaximize sum(log(x)) s.t. sum(x) <= -1", "infeasible"),
        ("variable X[2, 2] psd\nminimize trace(X) s.t. diag(X) = 1, X[1, 2] = 2", "infeasible"),
        ("variable x[2] in [1, 1]\nminimize x_1 s.t. sum(x) <= 1", "infeasible"),
        ("variable x[2]\nminimize -sum(x) s.t. x_1 - x_2 >= 1, x_2 - x_1 >= 1", "infeasible"),
        ("variable x[2]\nminimize sum(x)", "unbounded"),
        ("variable x[2]\nminimize x_1^2 - x_2 s.t. |x_1| <= x_2", "unbounded"),
        ("variable X[2, 2] psd\nminimize X[1, 2] s.t. X[1, 1] = X[2, 2]", "unbounded"),
    ],
)
def test_rays(text, status):
    solve(text, status)


CURVE = "-log(1 - exp(-exp(t)))"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"minimize {CURVE} + exp(t)", np.log(np.log(2))),
        (f"minimize t s.t. {CURVE} <= 2", np.log(-np.log(1 - np.exp(-2)))),
        (f"minimize t / 1e6 s.t. {CURVE} <= 2", np.log(-np.log(1 - np.exp(-2)))),
        (f"minimize 1e6 t s.t. {CURVE} <= 2", np.log(-np.log(1 - np.exp(-2)))),
    ],
)
def test_a_function_without_a_cone_form(text, expected):
    assert solve(f"variable t\n{text}")["t"] == pytest.approx(expected, abs=1e-4)


def test_what_cannot_fit_in_memory_is_not_begun(monkeypatch):
    monkeypatch.setattr(memory, "capacity", lambda: 1e6)
    with pytest.warns(Warning, match="memory"):
        solve("variable X[30, 30] symmetric\nmaximize log_det(X) - trace(X)", "unfinished")
