"""Duals as a textbook prints them, and as models that must solve."""

import pickle
import re
import textwrap
from pathlib import Path

import numpy as np
import pytest

from karush import ConvexityError, DataError, KarushError, compile_model

SNAPSHOTS = Path(__file__).with_name("textbook_duals.txt").read_text("utf-8")
TEXTBOOK = {
    name: (model, printed.strip())
    for name, model, printed in re.findall(r"=== (\w+)\n(.*?)\n---\n(.*?)(?==== |\Z)", SNAPSHOTS, re.DOTALL)
}
rng = np.random.default_rng(0)
X, A, F = rng.normal(size=(8, 3)), rng.normal(size=(2, 4)), rng.normal(size=(4, 4))
VALUES = {
    "X": X,
    "Phi": X,
    "y": np.sign(X @ [1, -1, 0.5] + 0.2),
    "A": A,
    "b": A @ np.full(4, 0.25) - [0.1, 0],
    "P": F @ F.T + np.eye(4),
    "q": rng.normal(size=4),
    "c": rng.uniform(0.5, 1, 4),
} | {"xi": 0.2, "lam": 0.7, "C": 0.8, "eps": 0.1}


def data_for(model, **changes):
    return {name: (VALUES | changes)[name] for name in (each.symbol.label for each in model.problem.parameters)}


def assert_dual_agrees(text, data, twice=True):
    model = compile_model(text)
    value = model.solve(data).value
    for _ in range(1 + twice):
        model = compile_model(str(model.dual()))
        solution = model.solve(data)
        assert solution.status == "optimal"
        assert solution.value == pytest.approx(value, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("name", TEXTBOOK)
def test_a_textbook_model_prints_as_in_the_textbook(name):
    text, expected = TEXTBOOK[name]
    sections = compile_model(text).derive()[4:]
    assert "\n".join(f"{each.title}\n{textwrap.indent(each.text, '  ')}" for each in sections) == expected


@pytest.mark.parametrize("name", TEXTBOOK)
def test_the_dual_leads_back_to_the_primal(name):
    model = compile_model(TEXTBOOK[name][0])
    data = data_for(model)
    primal, dual = model.solve(data), model.dual().solve(data)
    assert dual.value == pytest.approx(primal.value, rel=1e-6)
    found = primal.variables | primal.duals
    for values in (model.recovery()(dual), model.closed_forms()(primal)):
        for label, value in values.items():
            np.testing.assert_allclose(value, found[label], atol=1e-3)
    side = 1 if model.problem.sense == "minimize" else -1
    assert side * model.lagrangian()(primal) == pytest.approx(primal.value, rel=1e-6)
    assert side * model.dual_function()(primal) == pytest.approx(primal.value, rel=1e-5)


def test_the_dual_function_is_minus_infinity_off_its_domain():
    model = compile_model(TEXTBOOK["lp"][0], {"A": [[1, 1]], "b": [2], "c": [3, 5]})
    assert model.dual_function()(nu=[-3], s=[0, 2]) == 6
    assert model.dual_function()(nu=[-3], s=[1, 2]) == -np.inf
    with pytest.raises(DataError, match="s >= 0"):
        model.dual_function()(nu=[-4], s=[-1, 1])


def test_a_singular_quadratic_needs_no_inverse():
    text = TEXTBOOK["qp_psd"][0] + ", -1 <= x <= 1"
    assert_dual_agrees(text, data_for(compile_model(text), P=F[:, :2] @ F[:, :2].T))


HEAD = "parameter A[m, n], b[m], c[n], P[n, n] psd, Q[n, n] pd"
GENERAL = {"A": X[:5], "b": X[:5, 0] + 1, "c": X[5], "P": X[:2].T @ X[:2], "Q": X.T @ X / 8}
inf = np.inf
AWKWARD = {
    "quadratic constraints": ("\nvariable x[n]\nminimize c' x s.t. x' P x + c' x <= 1, x' Q x - sum(x) <= 2", {}),
    "a quadratic convex as a whole": ("\nvariable x[n]\nmaximize c' x - x' Q x + x' P x / 100 s.t. x >= 0", {}),
    "the same under a multiplier": ("\nvariable x[n]\nminimize c' x s.t. ||x||^2 - sum(x)^2 / 10 <= 1", {}),
    "a form in each row": ("\nvariable Z[m, n]\nminimize ||Z - A||_F^2 s.t. Z_i' Q Z_i <= 1 for i = 1..m", {}),
    "a weight of zero": (
        ", lam >= 0\nvariable x[n]\nminimize ||A x - b||^2 + lam ||x||^2 + lam x' Q x + lam sum(exp(x))",
        {"lam": 0},
    ),
    "an infinite radius": (", r\nvariable x[n]\nminimize ||A x - b||^2 s.t. ||x||^2 <= r", {"r": inf}),
    "infinite bounds by index": (
        ", u[n]\nvariable Z[m, n]\nminimize ||Z - A||_F^2 s.t. -u <= Z_i <= u for i = 1..m",
        {"u": [inf, 0.1, 0.2]},
    ),
    "infinite attributes": (
        ", l[n], u[n]\nvariable x[n] in [l, u]\nmaximize c' x - ||x||^2",
        {"l": [0, -inf, 0], "u": [inf, 0.1, 0.2]},
    ),
    "infinities in the text": (
        "\nvariable x[3] in [0, inf]\nminimize ||x - 2||^2 s.t. x <= [1; inf; 3], x >= -inf",
        {},
    ),
    "a ball in the 1-norm by data": (", p >= 1\nvariable x[n]\nminimize ||A x - b||^2 s.t. ||x||_p^p <= 0.1", {"p": 1}),
    "a size that the dual does not use": ("\nvariable x[T], t\nminimize ||x||^2 + (t - 1)^2 s.t. t <= 0", {"T": 4}),
    "no objective": ("\nvariable x[n]\ns.t. x >= 1, sum(x) = 4", {}),
    "nothing to dualise": ("\nvariable x[n]\nminimize 5", {}),
    "names that are taken": (
        "\nvariable x[n], u, v, L, g\nminimize ||x - c|| + |u - 1| + v^2 + L^2 + g^2 s.t. z: v >= 1, trace: u <= 0",
        {},
    ),
    "a domain lost in rewriting": ("\nvariable x[n]\nminimize sum(sqrt(x)^2) + ||x - c||^2", {}),
    "a curve on a half line": ("\nvariable t >= 0, s\nminimize t exp(t) - 3 t + (s - 1)^2", {}),
    "a curve under a multiplier": ("\nvariable x[n]\nminimize ||x - c||^2 s.t. -sum(log(1 - exp(-exp(x)))) <= 0.4", {}),
    "a matrix that is not symmetric": ("\nvariable Z[n, n]\nminimize ||Z - P||_F^2 s.t. Z + Z' >> eye(n)", {}),
    "three indices": (
        "\nvariable Z[m, n]\nminimize ||Z - A||_F^2 s.t. Z_ij - Z_kj <= 1 for i = 1..m, j = 1..n, k = 1..m",
        {},
    ),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_an_awkward_model_has_its_dual(name):
    text, data = AWKWARD[name]
    assert_dual_agrees(HEAD + text, GENERAL | data)


def test_data_can_choose_the_form_of_the_dual():
    model = compile_model("parameter c[n], p\nvariable x[n] >= 0\nmaximize sum(x^p) - c' x", {"c": [1, 2], "p": 0.5})
    assert model.dual().solve().value == pytest.approx(1 / 4 + 1 / 8)
    with pytest.raises(DataError, match="p"):
        model.dual().solve(p=0.3)
    assert compile_model(model.text).dual().solve(model.data).value == pytest.approx(1 / 4 + 1 / 8, rel=1e-6)


def test_a_model_can_be_pickled_with_its_derivations():
    model = compile_model(TEXTBOOK["lasso"][0])
    printed = str(model.derive())
    assert str(pickle.loads(pickle.dumps(model)).derive()) == printed


def test_a_conjugate_without_a_formula_has_the_right_value():
    model = compile_model("variable u\nminimize conjugate(exp(arg(1)), u) - u")
    assert str(compile_model(str(model))) == str(model)
    assert model.solve()["u"] == pytest.approx(np.e, rel=1e-4)


def test_the_conjugate_of_a_function_that_is_not_convex_is_refused():
    with pytest.raises(ConvexityError):
        compile_model("variable u\nminimize conjugate(arg(1)^4 - arg(1)^2, u)").solve()


@pytest.mark.parametrize(
    "text",
    ["minimize c' x s.t. -1 <= x <= 1", "maximize c' x s.t. 0 <= x <= 1", "minimize ||x - c||^2 + c' x s.t. x >= 0"],
)
def test_only_a_cost_that_forces_a_zero_may_be_infinite(text):
    with pytest.raises(DataError, match="inf"):
        compile_model("parameter c[2]\nvariable x[2]\n" + text).solve(c=[inf, 1])


def test_a_model_that_is_not_convex_stops_at_the_kkt_conditions():
    model = compile_model("variable x, y\nminimize x y s.t. ring: x^2 + y^2 = 2")
    assert model.derive()[-1].title == "KKT conditions"
    assert "necessary only" in str(model.kkt())
    assert model.kkt()(x=1, y=-1, ring=0.5)
    assert not model.kkt()(x=1, y=1, ring=0.5)
    for method in (model.dual, model.dual_function):
        with pytest.raises(ConvexityError):
            method()


def test_an_unknown_variable_is_named():
    with pytest.raises(KarushError, match="Its variables are w, b"):
        compile_model(TEXTBOOK["logistic"][0]).gradient("v")


def test_each_condition_has_its_own_residual():
    model = compile_model(TEXTBOOK["svm_soft"][0])
    solution = model.solve(data_for(model))
    assert model.kkt()(solution).worst < 1e-6
    failing = [row.group for row in model.kkt()(solution, mu=solution.duals["mu"] - 1) if not row.holds]
    assert set(failing) == {"Stationarity", "Dual feasibility", "Complementary slackness"}
    with pytest.raises(DataError, match="no mew"):
        model.kkt()(solution, mew=0)


def test_subgradients_are_found_at_an_interior_point_solution():
    model = compile_model(TEXTBOOK["lasso"][0])
    data = data_for(model, lam=3)
    solution = model.solve(data, backend="interior-point")
    residuals = model.kkt()(solution)
    assert residuals.holds and (np.abs(solution["w"]) < 1e-6).any()
    np.testing.assert_allclose(residuals.subgradients["s"], X.T @ (data["y"] - X @ solution["w"]) / 3, atol=1e-5)
    assert not model.kkt()(solution, w=solution["w"] + 1e-3)
