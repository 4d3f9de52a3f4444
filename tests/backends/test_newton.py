"""Newton's method against closed forms and scikit-learn."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from depot import assert_near
from scipy.optimize import brentq
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from karush import BackendError, compile_model

LOGISTIC = "variable w[d], b\nminimize sum(softplus(-y .* (X w + b))) + 1/2 ||w||^2"
SQUARES = "minimize ||X w - y||^2"


def newton(text, data, **options):
    solution = compile_model(text).solve(data, backend="newton", **options)
    assert solution.status == "optimal"
    return solution


def regression(n, d, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, d)) + random.normal(size=(n, 1))
    return X, X @ random.normal(size=d) / d**0.5 + random.normal(size=n)


def rare_columns(n, d):
    X, y = regression(n, d)
    X[:, : d // 2] *= np.random.default_rng(1).random((n, d // 2)) < 3 / n
    return X, y


def sparse_regression(n, d, density):
    X = scipy.sparse.random_array((n, d), density=density, format="csr", rng=0)
    return X, X @ np.random.default_rng(0).normal(size=d) + np.random.default_rng(1).normal(size=n)


@pytest.mark.parametrize(
    "make",
    [
        lambda: regression(100, 5),
        lambda: regression(12_000, 120),
        lambda: rare_columns(12_000, 120),
        lambda: regression(60, 800),
        lambda: sparse_regression(5000, 60, 0.2),
        lambda: sparse_regression(2500, 5000, 0.004),
    ],
    ids=["small", "sampled", "sampled with rare columns", "wide", "tall and sparse", "conjugate gradients"],
)
def test_logistic_regression(make):
    X, target = make()
    y = np.sign(target)
    fit = LogisticRegression(solver="newton-cg", tol=1e-10).fit(X, y)
    solution = newton(LOGISTIC, {"X": X, "y": y})
    assert_near(solution["w"], fit.coef_[0], 1e-3)
    w = fit.coef_[0]
    assert_near(solution.value, np.logaddexp(0, -y * (X @ w + fit.intercept_)).sum() + w @ w / 2, 1e-8)
    assert solution.iterations <= 20


@pytest.mark.parametrize("n", [30, 1500])
def test_softmax_regression_with_a_bias(n):
    X, _ = regression(n, 20)
    labels = (X[:, :5] + np.random.default_rng(1).gumbel(size=(n, 5))).argmax(axis=1)
    text = """parameter X[n, d], Y[n, k]
        variable W[k, d], b[k]
        let Z = X W' + ones(n) b'
        minimize sum(log_sum_exp(Z, rows)) - Y . Z + 1/2 ||W||_F^2"""
    solution = newton(text, {"X": X, "Y": np.eye(5)[labels]})
    assert_near(solution["W"], LogisticRegression(solver="newton-cg", tol=1e-10).fit(X, labels).coef_, 1e-3)


def test_exact_steps_converge_quadratically_and_a_warm_start_needs_hardly_any():
    X, y = regression(200, 5)
    data = {"X": X, "y": np.sign(y)}
    solution = newton(LOGISTIC, data, options={"exact": True}, tol=1e-12)
    assert solution.iterations <= 8
    assert all(entry.step == 1 for entry in solution.history)
    assert newton(LOGISTIC, data, start=solution).iterations <= 2


def test_peak_memory_stays_below_the_size_of_tall_data():
    X, y = regression(20_000, 100)
    model, data = compile_model(LOGISTIC), {"X": X, "y": np.sign(y)}
    model.solve(X=X[:50], y=data["y"][:50])
    tracemalloc.start()
    model.solve(data, backend="newton")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes


@pytest.mark.parametrize("size", [5, 500])
def test_maximum_entropy_from_an_infeasible_start_with_a_repeated_equality(size):
    costs = 3 * np.random.default_rng(0).normal(size=size)
    solution = newton("variable x[n]\nminimize c' x - sum(entr(x)) s.t. sum(x) = 1, 2 sum(x) = 2", {"c": costs})
    assert_near(solution["x"], softmax(-costs), 1e-7)


@pytest.mark.parametrize("unit", [1e-5, 1.0, 1e5])
def test_the_analytic_centre_of_a_box_that_does_not_hold_the_origin(unit):
    turn = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    low, high = unit * np.array([1.0, -9.0, 4.0]), unit * np.array([2.0, -3.0, 4.1])
    solution = newton("minimize -sum(log(b - A x))", {"A": np.vstack([turn, -turn]), "b": np.r_[high, -low]})
    assert_near(solution["x"], turn.T @ (low + high) / 2, 1e-7)


def test_conjugate_gradients_keep_an_equality():
    X, y = sparse_regression(2500, 5000, 0.004)
    solution = newton("variable w[d]\nminimize ||X w - y||^2 + ||w||^2 s.t. total: sum(w) = 3", {"X": X, "y": y})
    w = solution["w"]
    assert_near(w.sum(), 3.0, 1e-7)
    assert_near(2 * X.T @ (y - X @ w) - 2 * w, np.full(5000, solution.duals["total"]), 0.0, 1e-5)


def test_a_huber_loss_that_is_straight_on_every_row_at_the_start():
    X, y = regression(100, 5)
    residual = X @ newton("minimize sum(huber(X w - y, 0.01))", {"X": X, "y": 10 * y})["w"] - 10 * y
    assert_near(X.T @ residual.clip(-0.01, 0.01), np.zeros(5), 0.0, 1e-7)


def test_a_power_with_infinite_curvature_at_the_start():
    a = np.array([3.0, -1e-3, 0.0, 40.0])
    assert_near(newton("variable x[4]\nminimize sum(|x|^1.5) - a' x", {"a": a})["x"], np.sign(a) * (a / 1.5) ** 2, 1e-7)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("variable x[2]\nminimize (x_1 - x_2)^2 + x_1", "unbounded"),
        ("variable x[2]\nminimize ||x||^2 s.t. sum(x) = 1, 2 sum(x) = 3", "infeasible"),
        ("variable w\nminimize softplus(-w) + softplus(-2 w)", "unattained"),
    ],
)
def test_a_model_with_no_optimum_ends_early(text, status):
    solution = compile_model(text).solve(backend="newton")
    assert solution.status == status
    assert solution.iterations <= 20


@pytest.mark.parametrize("text", ["variable x\nminimize |x - 1|", "variable x >= 0\nminimize (x - 1)^2"])
def test_kinks_and_bounds_are_refused(text):
    with pytest.raises(BackendError, match="interior-point"):
        compile_model(text).solve(backend="newton")


@pytest.mark.parametrize("degree", [3, 7, 10])
def test_a_polynomial_fit_keeps_its_digits(degree):
    # Whole numbers, so the data is exact; differences of a higher order are at right angles to every column.
    X = np.arange(1.0, 21)[:, None] ** np.arange(degree + 1)
    residual = np.diff(np.eye(20), degree + 1, axis=0)[0]
    w = newton(SQUARES, {"X": X, "y": X.sum(axis=1) + residual})["w"]
    assert_near(w, np.ones(degree + 1), 1e-5)


@pytest.mark.parametrize(("n", "d", "rank"), [(30, 8, 5), (5, 20, 5), (40, 400, 40)])
def test_a_deficient_rank_gives_the_shortest_minimiser(n, d, rank):
    random = np.random.default_rng(0)
    X = random.normal(size=(n, rank)) @ random.normal(size=(rank, d)) * 10.0 ** random.uniform(-1, 1, d)
    y = random.normal(size=n)
    assert_near(newton(SQUARES, {"X": X, "y": y})["w"], np.linalg.pinv(X, 1e-10) @ y, 1e-7)


@pytest.mark.parametrize("shape", [(40, 6), (2000, 30), (30, 300)])
@pytest.mark.parametrize(("x_unit", "y_unit"), [(1, 1), (1e-6, 1e6), (1e6, 1e-3)])
@pytest.mark.parametrize("is_squared", [True, False])
def test_least_squares_in_a_ball(shape, x_unit, y_unit, is_squared):
    X, y = regression(*shape)
    left, values, right = np.linalg.svd(X, full_matrices=False)

    def ridge(multiplier):
        return (values * (y @ left) / (values**2 + multiplier)) @ right

    radius, unit = np.linalg.norm(ridge(0.0)) / 3, y_unit / x_unit
    multiplier = brentq(lambda m: np.linalg.norm(ridge(m)) - radius, 0, 1e9, xtol=1e-12)
    text = f"variable w[d]\n{SQUARES} s.t. ball: " + ("||w||^2 <= r^2" if is_squared else "||w|| <= r")
    solution = newton(text, {"X": x_unit * X, "y": y_unit * y, "r": unit * radius})
    assert_near(solution["w"], unit * ridge(multiplier), 1e-8)
    assert_near(solution.duals["ball"], multiplier * x_unit**2 * (1 if is_squared else 2 * unit * radius), 1e-7)
