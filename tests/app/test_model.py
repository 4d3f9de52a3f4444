import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas
import pytest
import scipy.sparse

import karush

RIDGE = "parameter X[n, d], y[n], lam > 0 default 1\nvariable w[d]\nlet r = X w - y\nminimize ||r||^2 + lam ||w||^2"
LASSO = "parameter X[n, d], y[n], lam >= 0\nvariable w[d]\nminimize 1/2 ||X w - y||^2 + lam ||w||_1"
RANDOM = np.random.default_rng(0)
X, Y = RANDOM.integers(-9, 9, size=(30, 4)), RANDOM.integers(-9, 9, size=30)


def ridge(lam, y=Y):
    return np.linalg.solve(X.T @ X + lam * np.eye(4), X.T @ y)


def test_data_given_at_compile_time_is_kept_and_can_be_replaced():
    model = karush.compile_model(RIDGE, {"X": X, "y": Y})
    assert np.allclose(model.solve(lam=3)["w"], ridge(3))
    assert np.allclose(model.solve({"y": -Y})["w"], ridge(1, -Y))
    assert np.allclose(model.solve()["r"], X @ ridge(1) - Y)


def test_a_model_is_read_from_a_path(tmp_path):
    (tmp_path / "fit.cvx").write_text("\ufeff" + RIDGE.replace("\n", "\r\n"), "utf-8")
    for source in (tmp_path / "fit.cvx", str(tmp_path / "fit.cvx")):
        assert np.allclose(karush.compile_model(source).solve(X=X, y=Y)["w"], ridge(1))
    with pytest.raises(karush.DataError, match="absent.cvx"):
        karush.compile_model("absent.cvx")


def read_only(array):
    array = array.astype(float)
    array.setflags(write=False)
    return array


@pytest.mark.parametrize(
    "form",
    [
        np.asarray,
        np.float32,
        read_only,
        lambda a: np.repeat(a.astype(float), 2, axis=0)[::2],
        lambda a: np.asfortranarray(a, dtype=float),
        np.ndarray.tolist,
        pandas.DataFrame,
        lambda a: scipy.sparse.coo_matrix(a.reshape(30, -1)),
    ],
)
@pytest.mark.parametrize("backend", ["newton", "interior-point", "coordinate", "lbfgs"])
def test_any_kind_of_array_works_and_is_left_unchanged(form, backend):
    given = {"X": form(X), "y": form(Y)}
    before = pickle.dumps(given)
    assert np.allclose(karush.compile_model(RIDGE).solve(given, backend=backend)["w"], ridge(1), atol=1e-4)
    assert pickle.dumps(given) == before


def test_a_model_and_its_solution_can_be_pickled():
    model = pickle.loads(pickle.dumps(karush.compile_model(RIDGE, {"X": X})))
    solution = pickle.loads(pickle.dumps(model.solve(y=Y)))
    assert np.allclose(solution["r"], X @ ridge(1) - Y)


def test_one_model_is_solved_from_several_threads():
    model, weights = karush.compile_model(RIDGE), np.arange(1.0, 25)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda lam: model.solve(X=X, y=Y, lam=lam)["w"], weights))
    assert np.allclose(found, [ridge(lam) for lam in weights])


def test_a_path_equals_separate_solves():
    model, grid = karush.compile_model(LASSO), np.geomspace(300, 1, 8)
    path = model.path("lam", grid, {"X": X, "y": Y})
    assert [s.status for s in path] == ["optimal"] * 8
    assert np.allclose([s["w"] for s in path], [model.solve(X=X, y=Y, lam=lam)["w"] for lam in grid], atol=1e-5)


def test_a_warm_start_saves_iterations():
    model = karush.compile_model("variable w[d]\nminimize sum(softplus(-sign(y) .* (X w))) + ||w||^2", {"X": X, "y": Y})
    cold = model.solve(backend="newton")
    assert model.solve(backend="newton", start=cold).iterations < cold.iterations
    assert model.solve(backend="newton", start={"w": cold["w"]}).iterations < cold.iterations


def test_stopping_short_warns_and_keeps_the_best_point():
    with pytest.warns(RuntimeWarning, match="limit of 2 iterations"):
        solution = karush.compile_model(LASSO).solve(X=X, y=Y, lam=5, backend="interior-point", max_iter=2)
    assert (solution.status, solution.iterations) == ("unfinished", 2)
    assert solution.value == pytest.approx(np.sum((X @ solution["w"] - Y) ** 2) / 2 + 5 * np.abs(solution["w"]).sum())


def test_an_interrupt_keeps_the_best_point():
    def interrupt(step):
        raise KeyboardInterrupt

    with warnings.catch_warnings(action="ignore"):
        solution = karush.compile_model(LASSO).solve(X=X, y=Y, lam=5, backend="interior-point", callback=interrupt)
    assert solution.status == "unfinished" and "interrupted" in solution.message and np.isfinite(solution.value)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"backend": "newtn"}, karush.BackendError, "Did you mean newton"),
        ({"backend": "newton"}, karush.BackendError, "These can: .*coordinate"),
        ({"backend": "coordinate", "options": {"colour": 1}}, karush.BackendError, "no option 'colour'"),
        ({"tol": -1}, karush.BackendError, "between 0 and 1"),
        ({"max_iter": 2.5}, karush.BackendError, "whole number"),
        ({"start": {"v": 0}}, karush.DataError, "variables are w"),
        ({"start": {"w": [1, 2]}}, karush.ShapeError, "shape"),
        ({"lamm": 1}, karush.DataError, "lamm"),
    ],
)
def test_a_bad_option_is_named(options, error, words):
    with pytest.raises(error, match=words):
        karush.compile_model(LASSO).solve({"X": X, "y": Y, "lam": 1}, **options)


def test_a_parameter_named_like_an_option_goes_in_the_mapping():
    assert karush.compile_model("variable x\nminimize (x - tol)^2").solve({"tol": 3})["x"] == pytest.approx(3)


def test_greek_names_active_rows_and_column_labels():
    table = pandas.DataFrame(X, columns=list("abcd"))
    solution = karush.compile_model("minimize ||X β - y||^2 s.t. μ: β >= 0").solve(X=table, y=Y)
    assert solution["β"] is solution["beta"] and solution.labels == {"beta": list("abcd")}
    assert (solution.active["μ"] == (solution.duals["mu"] > 1e-3)).all() and 0 < solution.active["mu"].sum() < 4


def test_explain_names_the_back_end_that_runs():
    model = karush.compile_model(RIDGE)
    assert model.explain().backend is None and "convex" in str(model.explain())
    explanation = model.explain(X=X, y=Y)
    assert f"Back end: {model.solve(X=X, y=Y).backend}" in str(explanation) and "Back end" in explanation.latex()


@pytest.mark.parametrize(
    ("text", "name", "values"),
    [
        ("minimize ||X w - y||^2 + lam ||w||_1", "lam", [3.0, 1.0, 0.0, 2.0]),
        ("minimize ||X w - lam y||^2 + ||w||_1", "lam", [3.0, 1.0]),
        ("minimize ||(lam X + 1) w - y||^2 + ||w||_1", "lam", [3.0, 1.0]),
        ("minimize ||X w - y||^2 + sum(exp(abs(w) - lam))", "lam", [3.0, 1.0]),
        ("minimize ||X w - y||^2 s.t. ||w||_1 <= lam", "lam", [0.3, 0.1]),
        ("parameter lam, mu default 2 lam\nminimize ||X w - y||^2 + ||w - mu||_1", "lam", [3.0, -1.0]),
        ("variable w[2], v[k]\nminimize ||X w - y||^2 + ||v - 1||^2 + sum(v)", "k", [2, 3]),
        ("minimize ||X w - y||^2 + ||w||_1", "y", [[1.0, 2.0, 3.0], [3.0, -2.0, 1.0]]),
    ],
)
def test_a_path_keeps_only_what_its_parameter_leaves_alone(text, name, values):
    data = {"X": np.array([[1.0, 2.0], [0.5, -1.0], [3.0, 1.0]]), "y": np.array([1.0, -2.0, 4.0])}
    model = karush.compile_model(text if "variable" in text else f"variable w[2]\n{text}")
    alone = [model.solve(data | {name: value}).value for value in values]
    assert [point.value for point in model.path(name, values, data)] == pytest.approx(alone, rel=1e-6)


def test_a_path_checks_each_value_and_the_limits_that_it_sets():
    model = karush.compile_model("parameter t, c <= t\nvariable x\nminimize (x - c)^2 + t x")
    for values in ([2.0, np.nan], [2.0, 0.5]):
        with pytest.raises(karush.DataError):
            model.path("t", values, c=1.0)
