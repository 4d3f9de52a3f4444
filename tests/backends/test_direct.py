"""The direct interior-point method, with no conic method to fall back on, against known answers and that method."""

import numpy as np
import pytest
from depot import CASES, SOLVABLE, assert_near

from karush import BackendError, compile_model
from karush.backends.direct import method

BIASED, PLAIN, WEIGHTS = (f"variable {names}\nminimize " for names in ("w[d], b", "w[d]", "p[n] >= 0"))
SVM = BIASED + "||w||^2 / unit^2 + sum([1 - c .* (X w + b)]_+)"
QUANTILE = BIASED + "sum(0.8 [y - X w - b]_+ + 0.2 [X w + b - y]_+)"
# Each takes X in one unit and y in another. `unit` is that of w, and `size` that of y.
MODELS = {
    "svm": SVM.replace("(X w + b)", "(X w + b) / size"),
    "hard margin": BIASED + "||w||^2 s.t. side .* (X w + b) >= size",
    "quantile": QUANTILE,
    "huber": BIASED + "sum(huber(X w + b - y, size / 100))",
    "minimax": "variable w[d], t\nminimize t s.t. -t <= X w - y <= t",
    "largest residual": PLAIN + "||X w - y||_inf + size ||w||_1 / (10 unit) s.t. sum(w) <= 0",
    "worst of three": PLAIN + "sum(max(X w - y, 2 (y - X w), size))",
    "box": PLAIN + "||X w - y||^2 s.t. -unit / 5 <= w <= unit / 9",
    "l1 ball": PLAIN + "||X w - y||^2 s.t. ||w||_1 <= unit",
    "l1.5 ball": PLAIN + "||X w - y||^2 s.t. sum(|w|^1.5) <= unit^1.5 / 4",
    "sparsest fit": PLAIN + "||w||_1 s.t. ||X w - y||^2 <= 0.8 ||y||^2",
    "logistic in a ball": BIASED + "sum(softplus(-c .* (X w + b) / size)) s.t. ||w||^2 <= unit^2 / 4",
    "factor portfolio": WEIGHTS + "||X' p||^2 unit^2 + ||p||^2 size^2 - size y' p s.t. sum(p) = 1",
    "maximum entropy": WEIGHTS + "-sum(entr(p)) s.t. X' p <= 0, sum(p) = 1",
}


def solve(text, data, name="direct", **options):
    solution = compile_model(text).solve(data, backend="interior-point", options={"method": name}, **options)
    assert solution.status == "optimal"
    return solution


def data_for(text, n, d, x_unit=1.0, y_unit=1.0):
    random = np.random.default_rng(0)
    X = random.normal(size=(n, d)) + random.normal(size=(n, 1))
    signal = X @ random.normal(size=d) / d**0.5
    y = signal + random.normal(size=n) / 2
    data = {"X": x_unit * X, "y": y_unit * y, "c": np.sign(y), "side": np.sign(signal)}
    data |= {"unit": y_unit / x_unit, "size": y_unit}
    words = set("".join(letter if letter.isalpha() else " " for letter in text).split())
    return {name: value for name, value in data.items() if name in words}


@pytest.mark.parametrize("name", SOLVABLE)
def test_each_model_of_the_depot_is_solved_or_refused(name):
    case = CASES[name]
    try:
        solution = solve(case["model"], case["data"])
    except BackendError as error:
        assert "semidefinite" in str(error) or "neither smooth nor piecewise" in str(error)
        return
    assert_near(solution.value, case["expect"]["value"], 1e-6, case["expect"].get("atol", 1e-6))


@pytest.mark.parametrize("name", MODELS)
def test_it_agrees_with_the_conic_method_in_any_units(name):
    text = MODELS[name]
    variable = "p" if text.startswith(WEIGHTS) else "w"
    want = solve(text, data_for(text, 120, 8), "conic")[variable]
    for x_unit, y_unit in ((1, 1), (1e-5, 1e3), (1e4, 1e-2)):
        solution = solve(text, data_for(text, 120, 8, x_unit, y_unit))
        assert_near(solution[variable] * (x_unit / y_unit if variable == "w" else 1), want, 1e-3)
        assert solution.iterations <= 30


@pytest.mark.parametrize("caution", [method.CAUTION, 1.01], ids=["careful", "rash"])
@pytest.mark.parametrize("text", [SVM, QUANTILE], ids=["svm", "quantile"])
def test_screening_rows_changes_no_answer(text, caution, monkeypatch):
    data, screen, guesses = data_for(text, 4000, 20), method.screen, []

    def watched(*arguments):
        guesses.append(screen(*arguments))
        return guesses[-1]

    monkeypatch.setattr(method, "screen", lambda *_: None)
    want = solve(text, data)
    monkeypatch.setattr(method, "screen", watched)
    monkeypatch.setattr(method, "CAUTION", caution)
    got = solve(text, data)
    assert any(guesses)
    assert_near(got.value, want.value, 2e-8)
    assert_near(got["w"], want["w"], 1e-3)


def test_the_graphical_lasso_meets_its_optimality_conditions():
    S = np.cov(data_for("X", 100, 30)["X"].T)
    precision = solve("variable T[n, n] symmetric\nminimize trace(S T) - log_det(T) + sum(|T|) / 10", {"S": S})["T"]
    slopes, used = 10 * (np.linalg.inv(precision) - S), np.abs(precision) > 1e-4
    assert np.abs(slopes).max() <= 1 + 1e-3
    assert_near(slopes[used], np.sign(precision[used]), 1e-2)


def test_the_conic_method_takes_over_on_an_infeasible_model():
    X, y = data_for("X y", 2000, 10).values()
    model = compile_model(BIASED + "||w||^2 s.t. y .* (X w + b) >= 1")
    assert model.solve(X=X, y=np.sign(y), backend="interior-point").status == "infeasible"


def test_an_unknown_method_is_refused():
    with pytest.raises(BackendError, match="auto, direct or conic"):
        solve("variable x\nminimize |x|", {}, "simplex")
