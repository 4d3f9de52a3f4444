"""A change of units, or of origin, changes neither the status nor the solution."""

from functools import cache

import numpy as np
import pytest

import karush

# Each model is written for features X .* s and targets c y, so that its solution is c w ./ s.
FITS = {
    "ball": "minimize ||X w - y||^2 s.t. ||s .* w||^2 <= c^2 / 2",
    "lasso": "minimize ||X w - y||^2 + 20 c ||s .* w||_1",
    "minimax": "minimize ||X w - y||_inf",
    "minimax-rows": "variable t\nminimize t s.t. -t <= X w - y <= t",
    "nonnegative": "minimize ||X w - y||^2 s.t. w >= 0",
    "quantile": "minimize sum(0.8 pos(y - X w) + 0.2 pos(X w - y))",
    "huber": "minimize sum(huber(X w - y, c))",
    "root-lasso": "minimize ||X w - y|| + 2 ||s .* w||_1",
}
# These are written for features X .* s + m.
INTERCEPT_FITS = {
    "least-squares": "minimize ||X w + b - y||^2",
    "lasso": "minimize ||X w + b - y||^2 + 20 ||s .* w||_1",
    "nonnegative": "minimize ||X w + b - y||^2 s.t. w >= 0",
    "quantile": "minimize sum(0.8 pos(y - X w - b) + 0.2 pos(X w + b - y))",
    "minimax": "minimize ||X w + b - y||_inf",
    "logistic": "minimize sum(softplus(-labels .* (X w + b)))",
    "svm": "minimize ||s .* w||^2 / 2 + sum([1 - labels .* (X w + b)]_+)",
    "svm-slacks": "variable z[n] >= 0\nminimize ||s .* w||^2 / 2 + sum(z) s.t. labels .* (X w + b) >= 1 - z",
}
PROGRAMS = {
    "linear": "minimize q' w s.t. G w <= h, A w = b, w >= 0",
    "portfolio": "minimize w' P w + q' w s.t. G w <= h, A w = b, w >= 0",
}
BACK_ENDS = ["auto", "newton", "interior-point", "coordinate", "smo", "highs"]
UNIFORM = [(1e-6, 1), (1e6, 1), (1, 1e-6), (1, 1e6), (1e-6, 1e6), (1e6, 1e-6)]
MIXED = np.array([1e-6, 1e6, 1.0, 1e3, 1e-3])

random = np.random.default_rng(0)
X = random.normal(size=(41, 5)) + 0.5 * random.normal(size=(41, 1))
y = X @ [1.0, -0.5, 0.0, 0.3, 0.8] + random.normal(size=41)


@cache
def compiled(text):
    return karush.compile_model("variable w[d]\n" + text)


def solutions(text, **data):
    """What each exact back end that takes the model finds."""
    model = compiled(text)
    names = {declared.symbol.label for declared in model.problem.parameters}
    for backend in BACK_ENDS:
        try:
            solution = model.solve({name: data[name] for name in names}, backend=backend)
        except karush.BackendError:
            continue
        assert solution.status == "optimal", (backend, solution.message)
        yield solution


def assert_same(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4 * np.abs(expected).max())


@pytest.mark.parametrize("name", FITS)
@pytest.mark.parametrize(("s", "c"), [*UNIFORM, (MIXED, 1e3)], ids=str)
def test_units_of_features_and_targets(name, s, c):
    text, s = "parameter X[n, d], y[n], s[d], c > 0\n" + FITS[name], s * np.ones(5)
    expected = next(solutions(text, X=X, y=y, s=np.ones(5), c=1))["w"]
    for solution in solutions(text, X=X * s, y=c * y, s=s, c=c):
        assert_same(solution["w"] * s / c, expected)


@pytest.mark.parametrize("name", INTERCEPT_FITS)
@pytest.mark.parametrize(("s", "m"), [(1e-6, 0), (1e6, 0), (MIXED, 0), (1, 1e6), (MIXED, 1e4 * MIXED)], ids=str)
def test_units_and_origins_of_features(name, s, m):
    text = "variable b\nparameter X[n, d], y[n], s[d], labels[n] in {-1, 1}\n" + INTERCEPT_FITS[name]
    s, targets = s * np.ones(5), {"y": y, "labels": np.sign(y)}
    expected = next(solutions(text, X=X, s=np.ones(5), **targets))
    for solution in solutions(text, X=X * s + m, s=s, **targets):
        assert_same(solution["w"] * s, expected["w"])
        assert solution.value == pytest.approx(expected.value, rel=1e-6)


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("seed", range(6))
def test_units_of_rows_columns_and_objective(name, seed):
    random = np.random.default_rng(seed)
    text = "parameter P[d, d] psd, q[d], G[m, d], h[m], A[k, d], b[k]\n" + PROGRAMS[name]
    P, q, G, A = X.T @ X / 40, random.normal(size=5), X[:8], np.ones((1, 5))
    h = G.mean(axis=1) + 0.3
    expected = next(solutions(text, P=P, q=q, G=G, h=h, A=A, b=np.ones(1)))["w"]
    s, r, e, c = (10 ** random.uniform(-6, 6, size) for size in (5, 8, 1, ()))
    data = {"P": c * P * np.outer(s, s), "q": c * q * s, "G": r[:, None] * G * s, "h": r * h, "A": e * A * s, "b": e}
    for solution in solutions(text, **data):
        assert_same(solution["w"] * s, expected)


@pytest.mark.parametrize("loss", ["||X w - y||^2 s.t. w >= -1e12", "||X w - y||_1", "sum(huber(X w - y, 1))"])
def test_an_offset_beside_indicator_columns(loss):
    model, table = compiled(f"minimize {loss}"), np.column_stack([np.eye(2)[np.arange(len(X)) % 2], X[:, 0]])
    solution = model.solve(X=table + [0, 0, 1e7], y=y)
    assert (solution.status, solution.value) == ("optimal", pytest.approx(model.solve(X=table, y=y).value, rel=1e-6))


@pytest.mark.parametrize("loss", ["||X w - y||^2", "||X w - y||"])
def test_a_polynomial_fit_with_large_residuals_keeps_its_digits(loss):
    powers = np.vander(np.arange(21.0), 6)
    residuals = 1e5 * np.pad(np.diff(np.eye(7), 6, axis=0)[0], 7)  # a sixth difference, orthogonal to every column
    solution = compiled(f"minimize {loss}").solve(X=powers, y=powers.sum(axis=1) + residuals)
    np.testing.assert_allclose(solution["w"], 1.0, rtol=1e-6)


def test_every_status_survives_centring():
    data = {"X": X[:, :2] + 1e6, "y": np.sign(X[:, 0])}
    separable = compiled("variable b\nminimize sum(softplus(-y .* (X w + b)))").solve(data)
    margins = data["y"] * (data["X"] @ separable.direction["w"] + separable.direction["b"])
    assert separable.status == "unattained" and margins.min() > 0
    conflict = compiled("variable b\nminimize ||w||^2 s.t. fit: y .* (X w + b) >= 1").solve(data, y=np.sign(y))
    assert conflict.status == "infeasible" and "fit" in conflict.message
