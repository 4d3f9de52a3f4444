"""Local solves, against optima that are known in closed form and against scikit-learn."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

from karush import compile_model
from karush.errors import BackendError, ConvexityError, DataError

random = np.random.default_rng(0)
CENTRES = np.array([[0.0, 0, 0], [12, 0, 0], [0, 12, 3], [9, 9, 12]])
GROUPS = CENTRES[:, None] + random.normal(size=(4, 40, 3))
POINTS = GROUPS.reshape(-1, 3)
SCATTER = ((GROUPS - GROUPS.mean(axis=1, keepdims=True)) ** 2).sum()
A = random.normal(size=(12, 2)) @ random.normal(size=(2, 9)) + 0.1 * random.normal(size=(12, 9))
SINGULAR = np.linalg.svd(A)[1]
DESIGN = random.normal(size=(80, 3))
NEAREST = "parameter X[n, d]\nvariable M[k, d]\nminimize sum_i min_j "
KMEANS = f"{NEAREST}||X_i - M_j||^2"
FACTORS = "parameter A[m, n]\nvariable U[m, 2], V[n, 2]\nminimize ||A - U V'||_F^2"
LINE = np.linspace(0, 2, 200_001)
ONE_RUN = {"restarts": 1}

KNOWN = {
    "rosenbrock": ("variable x, y\nminimize 100 (y - x^2)^2 + (1 - x)^2 + 1", {}, 1.0),
    "factors": (FACTORS, {"A": A}, SINGULAR[2:] @ SINGULAR[2:]),
    "large factors": (FACTORS, {"A": 1e6 * A}, 1e12 * SINGULAR[2:] @ SINGULAR[2:]),
    "small factors": (FACTORS, {"A": 1e-8 * A}, 1e-16 * SINGULAR[2:] @ SINGULAR[2:]),
    "eigenvector": ("variable x[d]\nmaximize ||A x||^2 s.t. ||x||^2 = 1", {"A": A}, SINGULAR[0] ** 2),
    "rectangle": ("variable x >= 0, y >= 0\nmaximize x y s.t. x + y <= 10", {}, 25.0),
    "corner": ("variable x[3] in [-2, 2]\nmaximize ||x||^2", {}, 12.0),
    "kinks": ("variable x[2]\nminimize (x_1 x_2 - 2)^2 + ||x||_1", {}, ((LINE**2 - 2) ** 2 + 2 * LINE).min()),
    "medians": (f"{NEAREST}||X_i - M_j||_1", {"X": POINTS, "k": 4}, abs(GROUPS - np.median(GROUPS, 1)[:, None]).sum()),
    "k-means": (KMEANS, {"X": POINTS, "k": 4}, SCATTER),
    "bounded k-means": (f"{KMEANS} s.t. M >= -50", {"X": POINTS, "k": 4}, SCATTER),
}


def unfinished(text, data=None, **options):
    with pytest.warns(RuntimeWarning):
        solution = compile_model(text).solve(data, local=True, **options)
    assert solution.status == "unfinished"
    return solution


@pytest.mark.parametrize("name", KNOWN)
def test_known_optima(name):
    text, data, value = KNOWN[name]
    solution = compile_model(text).solve(data, local=True, options={"restarts": 3})
    assert solution.status == "local"
    assert solution.value == pytest.approx(value, rel=1e-6, abs=0)


@pytest.mark.parametrize("name", ["factors", "eigenvector", "rectangle", "corner"])
def test_a_saddle_or_a_maximum_at_the_start_is_left(name):
    text, data, value = KNOWN[name]
    model = compile_model(text, data)
    start = {label: 0 * found for label, found in model.solve(local=True, options=ONE_RUN).variables.items()}
    solution = model.solve(local=True, start=start)
    assert solution.status == "local"
    assert solution.value == pytest.approx(value, rel=1e-6)


@pytest.mark.parametrize("name", ["k-means", "bounded k-means"])
def test_centres_that_start_together_come_apart(name):
    centres = compile_model(*KNOWN[name][:2]).solve(local=True, start={"M": np.zeros((4, 3))})["M"]
    nearest = np.linalg.norm(POINTS[:, None] - centres, axis=2).argmin(axis=1)
    assert centres == pytest.approx(np.array([POINTS[nearest == j].mean(axis=0) for j in range(4)]), abs=1e-5)


def test_hock_and_schittkowski_71_with_its_multipliers():
    solution = compile_model(
        "variable x[4] in [1, 5]\nminimize x_1 x_4 (x_1 + x_2 + x_3) + x_3\n"
        "s.t. volume: x_1 x_2 x_3 x_4 >= 25, sphere: ||x||^2 = 40"
    ).solve(local=True, start={"x": [1, 5, 5, 1]})
    (a, b, c, d), x, duals = solution["x"], solution["x"], solution.duals
    gradient = np.array([d * (2 * a + b + c), a * d, a * d + 1, a * (a + b + c)])
    forces = -duals["volume"] * x.prod() / x + 2 * duals["sphere"] * x - duals["lower_x"] + duals["upper_x"]
    assert solution.value == pytest.approx(17.0140173, rel=1e-6)
    assert gradient + forces == pytest.approx(0, abs=1e-4)


def test_a_semidefinite_constraint():
    text = "variable X[2, 2] psd\nmaximize ||X||_F^2 + X[1, 1] s.t. trace(X) = 1"
    solution = compile_model(text).solve(local=True, options=ONE_RUN)
    assert solution["X"] == pytest.approx(np.diag([1.0, 0.0]), abs=1e-4)


def test_the_start_chooses_the_valley():
    wells = compile_model("variable x\nminimize (x^2 - 1)^2")
    assert [wells.solve(local=True, start={"x": x})["x"] for x in (-0.8, 0.8)] == pytest.approx([-1, 1])


@pytest.mark.parametrize("text", ["minimize x^3", "minimize -x^2", "minimize exp(-x^2)"])
def test_no_minimum_is_not_a_local_one(text):
    assert "infinity" in unfinished(f"variable x\n{text}", start={"x": 0.0}).message


def test_no_feasible_point_is_not_a_local_optimum():
    text = "variable x[2]\nminimize x_1 x_2 s.t. ||x||^2 = 1, x_1 = 2"
    assert "no feasible point" in unfinished(text, options=ONE_RUN).message


@pytest.mark.parametrize("name", ["factors", "k-means", "medians"])
def test_limits_and_seeds(name):
    text, data, _ = KNOWN[name]
    assert "time limit" in unfinished(text, data, time_limit=1e-9).message
    first, again = (compile_model(text).solve(data, local=True, seed=3, options=ONE_RUN) for _ in range(2))
    assert all((first[label] == again[label]).all() for label in first.variables)


def test_a_convex_model_is_just_solved_and_another_needs_asking():
    assert compile_model("variable x\nminimize (x - 1)^2").solve(local=True, options=ONE_RUN).status == "optimal"
    with pytest.raises(ConvexityError):
        compile_model(KMEANS).solve(X=POINTS, k=4)


def test_bad_requests():
    model = compile_model("variable x, y\nminimize x y - log(x) - log(y) + x + y")
    for request in ({"backend": "smo"}, {"options": {"restart": 2}}, {"options": {"restarts": 0}}):
        with pytest.raises(BackendError):
            model.solve(local=True, **request)
    with pytest.raises(DataError, match="not finite"):
        model.solve(local=True, start={"x": -1.0})


def test_a_mixture_of_regressions():
    y = np.where(np.arange(80) % 2, DESIGN @ CENTRES[1], DESIGN @ CENTRES[2])
    text = "parameter X[n, d]\nvariable W[2, d]\nminimize sum_i min_j (X_i . W_j - y_i)^2"
    found = compile_model(text).solve(X=DESIGN, y=y, local=True)["W"]
    assert found[np.argsort(-found[:, 0])] == pytest.approx(CENTRES[1:3], abs=1e-6)


def test_a_truncated_loss_ignores_outliers():
    y = DESIGN @ CENTRES[3] + 50 * (np.arange(80) < 10)
    solution = compile_model("variable w[d]\nminimize sum(min((X w - y)^2, 1))").solve(X=DESIGN, y=y, local=True)
    assert (solution.backend, solution.value) == ("alternation", pytest.approx(10))


@pytest.mark.parametrize("sparse", [False, True])
def test_k_means_follows_scikit_learn_from_the_same_start(sparse):
    from sklearn.cluster import KMeans

    X, weights = random.normal(size=(3000, 4)), random.uniform(0.5, 2, 3000)
    fit = KMeans(7, init=X[:7], n_init=1, tol=0, max_iter=1000).fit(X, sample_weight=weights)
    model = compile_model("parameter X[n, d], c[n]\nvariable M[7, d]\nminimize 1/n sum_i c_i min_j ||M_j - X_i||^2 + 1")
    solution = model.solve(X=scipy.sparse.csr_array(X) if sparse else X, c=weights, local=True, start={"M": X[:7]})
    assert solution.backend == "k-means"
    assert solution.value == pytest.approx(fit.inertia_ / 3000 + 1)
    assert solution["M"] == pytest.approx(fit.cluster_centers_)


def test_k_means_on_awkward_points():
    model = compile_model(KMEANS)
    assert model.solve(X=POINTS + 1e9, k=4, local=True).value == pytest.approx(SCATTER, rel=1e-6)
    assert model.solve(X=np.repeat(CENTRES[:2], 3, axis=0), k=4, local=True).value == pytest.approx(0)
    assert model.solve(X=np.ones((3, 2)), k=5, local=True).value == 0
    assert model.solve(X=POINTS, k=1, local=True)["M"][0] == pytest.approx(POINTS.mean(axis=0))
    # The middle point is as near to one centre as to the other, and the cost falls if it changes sides.
    tied = model.solve(X=[[0.0], [2.0], [3.0]], k=2, local=True, start={"M": [[1.0], [3.0]]})
    assert tied.value == pytest.approx(0.5)


def test_the_example():
    means, medians = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "kmeans.py"))["main"]()
    for solution in (means, medians):
        assert np.sort(solution["M"][:, 0]) == pytest.approx([0, 2, 6], abs=0.3)
