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


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("minimize ||w||^2 + sum(pos(1 - X w)^2)", "2 w = 2 X' pos(1 - X w)"),
        ("minimize ||w||^2 + sum(pos(1 - X w)^2)", "maximize sum(u) - 1/4 ||X' u||^2 - 1/4 ||u||^2"),
        ("minimize ||X w - y||^2 + ||w[1:2]|| + ||w[3:4]||", "||(X' u)[3:4]|| <= 1"),
        ("minimize ||w[2:4] - 1||^2", "in w: 2 diag([0; ones(3)])"),
        ("minimize sum_{i=1}^3 (w_{i+1} - w_i)^2", "in w: 2 diff(eye(4))' diff(eye(4))"),
        ("maximize log_det(X diag(w) X')", "in w: -(X' inv(X diag(w) X') X) .^ 2"),
        ("minimize log_sum_exp(X w + y)", "in w: X' (diag(p) - p p') X"),
        ("minimize ||X w - y||^2", "||X w - y||^2  convex: a squared norm of an affine argument"),
    ],
)
def test_a_derivation_has_the_short_form(text, line):
    derivation = compile_model("parameter X[n, 4], y[n]\nvariable w[4]\n" + text).derive()
    assert line in map(str.strip, str(derivation).splitlines())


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


def test_a_closed_form_is_left_out_where_its_inverse_does_not_exist():
    forms = compile_model("parameter A[m, n], b[m]\nvariable x[n]\nminimize ||A x - b||^2").closed_forms()
    assert forms(A=A, b=[1, 2]) == {}
    np.testing.assert_allclose(forms(A=np.diag([1e-9, 1]), b=[1, 2])["x"], [1e9, 2])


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
    "a squared hinge": ("\nvariable x[n]\nminimize ||x||^2 + sum(pos(b - A x)^2)", {}),
    "slices": ("\nvariable x[3]\nminimize ||A x - b||^2 + ||x[1:2]|| + ||x[3:3]||_1 s.t. x[2:3] >= x[1:2]", {}),
    "bounds in the columns of one matrix": (
        ", B[n, 2]\nvariable x[n]\nminimize ||x - c||^2 s.t. B[:, 1] <= x <= B[:, 2]",
        {"B": [[-inf, 0.1], [0.5, inf], [0, 1]]},
    ),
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
    for result in (model.dual(), model.gradient(), model.kkt(), model.dual_function(), model.recovery()):
        assert str(pickle.loads(pickle.dumps(result))) == str(result)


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


@pytest.mark.parametrize(
    ("name", "changes"), [("svm_soft", {"C": inf}), ("lasso", {"lam": inf}), ("lp", {"c": [inf, 1, 1, 1]})]
)
def test_a_cost_that_is_not_declared_to_reach_infinity_must_be_finite(name, changes):
    model = compile_model(TEXTBOOK[name][0])
    with pytest.raises(DataError, match="Only a bound"):
        model.solve(data_for(model, **changes))


def test_a_cost_that_is_declared_to_reach_infinity_forces_a_zero():
    model = compile_model("parameter c[2] <= inf\nvariable x[2] >= 0\nminimize c' x s.t. sum(x) = 1")
    assert model.solve(c=[inf, 3]).value == pytest.approx(3)
    for text in ("minimize c' x s.t. -1 <= x <= 1", "maximize c' x s.t. 0 <= x <= 1"):
        with pytest.raises(DataError, match="inf"):
            compile_model("parameter c[2] <= inf\nvariable x[2]\n" + text).solve(c=[inf, 1])


@pytest.mark.parametrize("weight", ["lam > 0", "lam >= 0"])
@pytest.mark.parametrize("p", [1, 1.5])
def test_one_dual_serves_every_power_of_a_penalty(weight, p):
    text = f"{HEAD}, {weight}, p >= 1\nvariable x[n]\nminimize ||A x - b||^2 + lam ||x||_p^p"
    data, model = GENERAL | {"lam": 0.7, "p": p}, compile_model(text)
    assert_dual_agrees(text, data, twice=False)
    recovered = model.recovery()(model.dual().solve(data))
    assert "x" in recovered or p == 1
    if "x" in recovered:
        np.testing.assert_allclose(recovered["x"], model.solve(data)["x"], atol=1e-3)


@pytest.mark.parametrize("digits", [16, 6])
def test_the_dual_function_copes_with_a_kernel_that_is_singular_but_for_rounding(digits):
    t = np.linspace(0, 1, 30)
    data = {"K": np.exp(-(np.subtract.outer(t, t) ** 2)).round(digits), "y": np.sign(np.sin(7 * t + 0.1))}
    model = compile_model(
        "parameter K[n, n] psd, y[n]\nvariable a[n]\nminimize 1/2 a' K a - y' a s.t. sum(a) = 0, lo, hi: -1 <= a <= 1"
    )
    solution = model.solve(data)
    assert model.dual_function()(solution) == pytest.approx(solution.value, rel=1e-4)
    assert model.dual_function()(solution, lo=solution.duals["lo"] + (np.arange(30) % 2)) < solution.value - 1e3


def test_a_model_that_is_not_convex_stops_at_the_kkt_conditions():
    model = compile_model("variable x, y\nminimize x y s.t. ring: x^2 + y^2 = 2")
    assert model.derive()[-1].title == "KKT conditions"
    assert "necessary only" in str(model.kkt())
    assert model.kkt()(x=1, y=-1, ring=0.5)
    assert not model.kkt()(x=1, y=1, ring=0.5)
    for method in (model.dual, model.dual_function):
        with pytest.raises(ConvexityError):
            method()


@pytest.mark.parametrize("p", ["1.5", "1.25", "p"])
def test_the_hessian_of_a_power_of_a_hinge_is_zero_where_the_hinge_is(p):
    hessian = compile_model(f"parameter p > 1\nvariable x[2]\nminimize sum(pos(x)^{p})").hessian()
    power = 1.5 if p == "p" else float(p)
    np.testing.assert_allclose(hessian(x=[-2, 1], p=power), np.diag([0, power * (power - 1)]))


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
