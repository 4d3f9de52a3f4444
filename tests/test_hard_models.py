"""Models of the kinds that solvers get wrong, each with its answer in closed form."""

import numpy as np
import pytest

import karush


def solved(text):
    return karush.compile_model(text.replace("; ", "\n", 1)).solve()


VALUES = {
    # magnitudes
    "large-neighbour": ("variable x, y[2]; minimize (x - 1e9)^2 + ||y + 1||^2 s.t. sum(y) >= 0", 2),
    "large-neighbour-linear": ("variable x, y; minimize (x - 1e9)^2 + y s.t. y^2 <= 1", -1),
    "large-neighbour-norm": ("variable x, y[2]; minimize |x - 1e7| + ||y + 1|| s.t. sum(y) >= 0", 2**0.5),
    "huge-loose-bounds": ("variable x[2]; minimize ||x - 1||_1 s.t. sum(x) = 1, -1e20 <= x <= 1e20", 1),
    "huge-loose-row": ("variable x[2]; minimize ||x - 1||^2 s.t. sum(x) <= 1, x_1 - x_2 <= 1e18", 0.5),
    "huge-loose-ball": ("variable x[2]; minimize ||x - 1|| s.t. sum(x) <= 1, ||x|| <= 1e12", 0.5**0.5),
    "big-m": ("variable x, z; minimize z s.t. x <= 1e9 z, x >= 1, z <= 1", 1e-9),
    "large-constant": ("variable x; minimize 1e12 + |x - 3| s.t. x <= 1", 1e12 + 2),
    "tiny-ball": ("variable x[2]; minimize sum(x) s.t. ||x||^2 <= 2e-20", -2e-10),
    "distant-tiny-ball": ("variable x[2]; minimize x_1 - 1e4 s.t. ||x - 1e4|| <= 1e-2", -1e-2),
    "huge-ball": ("variable x[2]; minimize sum(x) s.t. ||x||^2 <= 2e20", -2e10),
    "tiny-curvature": ("variable x; minimize 1e-14 x^2 - x s.t. x >= 1", -2.5e13),
    "tiny-cost": ("variable x[2]; minimize 1e-12 x_1 + 2e-12 x_2 s.t. sum(x) = 1, x >= 0", 1e-12),
    "spread-costs": ("variable x[3]; minimize 1e9 x_1 + 1e-3 x_2 + 2e-3 x_3 s.t. sum(x) = 1, x >= 0", 1e-3),
    "huge-penalty": ("variable x[2]; minimize ||x - 1||^2 + 1e12 ||x||_1", 2),
    "huge-square-penalty": ("variable x[2]; minimize ||x||^2 + 1e14 (sum(x) - 2)^2", 2),
    "large-exponent": ("variable x; minimize exp(x) s.t. x >= 50", np.exp(50)),
    "small-exponent": ("variable x; minimize exp(x) s.t. x >= -50", np.exp(-50)),
    "small-exponents": ("variable x[2]; minimize sum(exp(x)) s.t. sum(x) >= -60", 2 * np.exp(-30)),
    "large-log-sum-exp": ("variable x[2]; minimize log_sum_exp(x) s.t. sum(x) = 2000", 1000 + np.log(2)),
    "large-logarithm": ("variable x[2]; maximize sum(log(x)) s.t. sum(x) <= 2e12", 2 * np.log(1e12)),
    "small-logarithm": ("variable x[2]; maximize sum(log(x)) s.t. sum(x) <= 2e-12", 2 * np.log(1e-12)),
    "distant-logarithm": ("variable x; minimize 1e-12 x - log(x)", 1 - np.log(1e12)),
    "large-entropy": ("variable x[2]; maximize sum(entr(x)) s.t. sum(x) = 2e9", -2e9 * np.log(1e9)),
    "large-mean": ("variable x[2]; maximize geo_mean(x) s.t. 1e-6 x_1 + 1e4 x_2 <= 2", 10),
    "large-reciprocal": ("variable x > 0; minimize 1e12 / x + 1e-6 x", 2e3),
    "high-power": ("variable x; minimize x^8 s.t. x >= 100", 1e16),
    "high-norm": ("variable x[2]; minimize ||x||_50 s.t. sum(x) = 2e6", 1e6 * 2**0.02),
    "spread-matrix": ("variable X[2, 2] psd; minimize 1e-8 X[1, 1] + 1e8 X[2, 2] s.t. X[1, 2] = 1", 2),
    "spread-determinant": (
        "variable X[2, 2] psd; maximize log_det(X) s.t. 1e-6 X[1, 1] + 1e4 X[2, 2] <= 2",
        np.log(100),
    ),
    "compound-limit": ("variable x[14]; maximize x[14] s.t. x[1] <= 1, x[2:14] <= 10 x[1:13]", 1e13),
    "nearly-parallel": ("variable x, y; minimize x s.t. y >= x + 1, y <= 1.000001 x", 1e6),
    # degeneracy
    "narrowly-feasible": ("variable x[2]; minimize ||x||^2 s.t. 100000 <= sum(x) <= 100000.001", 5e9),
    "equality-as-two-rows": ("variable x[2]; minimize ||x - [3; 0]|| s.t. sum(x) <= 1, sum(x) >= 1", 2**0.5),
    "repeated-equalities": ("variable x[2]; minimize sum(exp(x)) s.t. sum(x) = 0, 2 sum(x) = 0, sum(x) = 0", 2),
    "fixed-by-bounds": ("variable x[2]; minimize sum(x .* log(x)) s.t. 2 <= x <= 2", 4 * np.log(2)),
    "ball-of-no-radius": ("variable x[2]; minimize sum(x) s.t. ||x - 1|| <= 0", 2),
    "squared-ball-of-no-radius": ("variable x[2]; minimize ||x - 1||^2 s.t. ||x||^2 <= 0", 2),
    "root-at-its-edge": ("variable x[2]; maximize sum(sqrt(x)) s.t. x_1 <= 0, x_2 <= 4", 2),
    "entropy-at-its-edge": ("variable x[3]; maximize sum(entr(x)) s.t. sum(x) = 1, x_1 = 0", np.log(2)),
    "singular-matrix": ("variable X[2, 2] psd; minimize trace(X) s.t. X[1, 1] = 0, X[2, 2] >= 1", 1),
    "unused-variable": ("variable x, y; minimize (x - 1)^2 + 1", 1),
    "flat-direction": ("variable x, y; minimize exp(x - y) + exp(y - x)", 2),
    "flat-norm": ("variable x, y; minimize ||[x + y - 1; x + y + 1]||", 2**0.5),
    "unbounded-optimal-set": ("variable x, y; minimize x s.t. x >= 1, x^2 <= y", 1),
    "row-without-limit": ("variable x[3]; minimize ||x||^2 s.t. (x - 2)^2 <= [1; inf; 1]", 2),
    "flat-pieces": ("variable x[2], y; minimize sum(max(x, -x - y, 0.5)) + ||x - y||", 1),
    "zero-weight": ("variable x; minimize 0 exp(x) + (x - 1)^2 + 1", 1),
    "constant-objective": ("variable x; minimize 3 s.t. exp(x) <= 2", 3),
}
ZEROS = {
    "divergence": "variable x[2]; minimize sum(kl_div(x, [1; 3]))",
    "constrained-divergence": "variable x[2]; minimize sum(kl_div(x, [1; 3])) s.t. sum(x) = 4",
    "relative-entropy": "variable x[2]; minimize sum(rel_entr(x, [0.25; 0.75])) s.t. sum(x) = 1",
    "logarithm": "variable x; maximize log(x) s.t. x <= 1",
    "expanded-square": "variable x; minimize x^2 - 2 x + 1",
    "hypotenuse": "variable x; minimize sqrt(1 + (x - 2)^2) - 1",
    "degenerate-fit": "variable x[3] >= 0; minimize ||[1, 2, 1; 3, 4, 1] x - [1; 3]||^2",
    "hinge": "variable x[2]; minimize sum([1 - x]_+) s.t. ||x|| <= 5",
    "cone-tip": "variable x[2], t; minimize t s.t. ||x|| <= t",
    "shifted-cone-tip": "variable x[2], t; minimize t s.t. ||x - 1|| <= t",
    "matrix": "variable X[2, 2] psd; minimize X[1, 1] s.t. trace(X) = 1",
    "matrix-apex": "variable Z[2, 2] symmetric; minimize [2, 1; 1, 1] . Z s.t. 0 << Z << [1, 1; 1, 2]",
    "curved-matrix-apex": "variable Z[2, 2] psd; minimize [2, 1; 1, 1] . Z + ||Z||_F^2",
    "nested": "variable x[2]; minimize max(||x - 1||, ||x - 1||^2) s.t. sum(x) <= 5",
}
STATUSES = {
    "infeasible": [
        "variable x[2]; minimize ||x|| s.t. sum(x) <= 1e-9, sum(x) >= 2e-9",
        "variable x[2]; minimize ||x||^2 s.t. sum(x) = 1, sum(x) = 1.000001",
        "variable x[2]; minimize -sum(x) s.t. x_1 - x_2 >= 1, x_2 - x_1 >= 0",
        "variable x[2]; minimize (x_1 - 1e7)^2 s.t. x_1 - x_2 >= 1, x_2 - x_1 >= 0",
        "variable x[2]; minimize -sum(log(x)) s.t. x_1 - x_2 >= 1, x_2 - x_1 >= 0",
        "variable x[2], y; minimize (y - 1e9)^2 s.t. sum(x) >= 1, x <= 0.4",
        "variable x[2]; minimize x_1 s.t. ||x|| <= 1, x_1 >= 1.00001",
        "variable x[2]; minimize x_1 s.t. ||x - 1e6|| <= 1, ||x - 1e6 - 2|| <= 1",
        "variable x[2]; minimize sum(exp(x)) s.t. ||x - 1||^2 <= -1e-3",
        "variable x[2]; minimize x_1 s.t. exp(x_1 + x_2) <= -1",
        "variable x; maximize log(x) s.t. x <= -1",
        "variable x; minimize -log(x - 1) - log(-x)",
        "variable X[2, 2] psd; minimize trace(X) s.t. diag(X) = 1, X[1, 2] = 1.0001",
        "variable X[2, 2] psd; minimize X[1, 2] s.t. X[1, 1] = 1e10, X[2, 2] = -1e-3",
    ],
    "unbounded": [
        "variable x, y; minimize (x - y)^2 - x",
        "variable x, y; minimize (x - y)^2 - 1e-6 x + (x - y - 1)^2",
        "variable x, y; minimize huber(x - y, 1) - x",
        "variable x, y; minimize x^2 + 1e-12 y",
        "variable x[2], t; minimize log_sum_exp(x + t) + ||x||^2",
        "variable x[2]; minimize ||x|| - 1.00001 x_1",
        "variable x[2]; minimize log_sum_exp([x_1; 2 x_2; x_1 + x_2])",
        "variable x, y; minimize -log(x) + |y - 1|",
        "variable x, y; maximize geo_mean([x; y]) s.t. x = y",
        "variable X[2, 2] psd; maximize log_det(X)",
        "variable X[2, 2] psd; maximize log_det(X) s.t. X[1, 1] <= 1",
    ],
    "unattained": [
        "variable x, y; minimize x s.t. [x, 1; 1, y] >> 0",
        "variable x, y; minimize x + 1 s.t. geo_mean([x; y]) >= 1",
        "variable x[2], y; minimize exp(max(x - 1)) + y^2 + (y - 1)^2",
        "variable x, y; minimize ||[x; y]|| - x s.t. y = 1",
        "variable y > 0, x; minimize x^2 / y s.t. x >= 1",
        "variable x[2]; minimize exp(max(x))",
        "variable x; minimize max(exp(x), exp(2 x))",
        "variable x; minimize log_sum_exp([x; 0])",
    ],
}
# No ray proves these, or double precision barely can, so `unfinished` is right too.
WITHOUT_PROOF = [
    ("variable x, y; minimize x s.t. ||[2; x - y]|| <= x + y", "unattained"),
    ("variable x[14]; minimize x[14] s.t. x[1] >= 1, x[2:14] >= 10 x[1:13]", "optimal"),
    ("variable x[2]; minimize softplus(-sum(log(x)))", "unattained"),
    ("variable x, y; minimize -x s.t. x^2 <= y", "unbounded"),
    ("variable x, y; maximize geo_mean([x; y]) s.t. y <= 1", "unbounded"),
    ("variable x; minimize 0 s.t. [x, 1; 1, 0] >> 0", "infeasible"),
    ("variable x; minimize 0 s.t. ||[x; 1]|| <= x", "infeasible"),
    ("variable x; minimize x^2 s.t. exp(x) <= 0", "infeasible"),
    ("variable x; maximize log(x) s.t. x <= 0", "infeasible"),
]


@pytest.mark.parametrize("name", VALUES)
def test_the_value(name):
    text, value = VALUES[name]
    solution = solved(text)
    assert (solution.status, solution.value) == ("optimal", pytest.approx(value, rel=1e-6, abs=0))


@pytest.mark.parametrize("name", ZEROS)
def test_a_value_of_zero(name):
    solution = solved(ZEROS[name])
    assert (solution.status, solution.value) == ("optimal", pytest.approx(0, abs=1e-8))


@pytest.mark.parametrize(("text", "status"), [(text, status) for status in STATUSES for text in STATUSES[status]])
def test_the_status(text, status):
    assert solved(text).status == status


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("text", "status"), WITHOUT_PROOF)
def test_no_false_claim_is_made(text, status):
    assert solved(text).status in (status, "unfinished")


@pytest.mark.parametrize(
    ("text", "duals"),
    [
        ("variable x; minimize x^2 s.t. a: 2 = x", {"a": 4}),
        ("variable x; minimize x^2 s.t. a: x = 2", {"a": -4}),
        ("variable x; maximize -x^2 s.t. a: x = 2", {"a": -4}),
        ("variable x; maximize 3 x s.t. a: 1e6 x <= 2e6", {"a": 3e-6}),
        ("variable x in [0, 1]; minimize (x - 3)^2", {"upper_x": 4, "lower_x": 0}),
        ("variable x[2]; minimize ||x - [3; 4]|| s.t. a: ||x|| <= 1", {"a": 1}),
        ("variable x[2]; minimize ||x - [3; 4]|| s.t. a: ||x||^2 <= 1", {"a": 0.5}),
        ("variable x[2]; minimize 2 ||x - [3; 4]|| s.t. a: x_1 <= 0", {"a": 2}),
        ("variable x[2]; minimize ||x - 2||^2 s.t. a: x <= [1; inf]", {"a": [2, 0]}),
        ("variable x[2]; minimize ||x - 2||^2 s.t. a: x^2 <= [1; inf]", {"a": [1, 0]}),
        ("variable x[2]; maximize sum(log(x)) s.t. a: sum(x) <= 2e9", {"a": 1e-9}),
    ],
)
def test_the_multipliers(text, duals):
    solution = solved(text)
    for label, expected in duals.items():
        np.testing.assert_allclose(solution.duals[label], expected, atol=1e-3 * np.abs(list(duals.values())).max())


SVM = (
    "parameter X[n, d], y[n] in {-1, 1}, C > 0\nvariable w[d], b\nminimize ||w||^2 / 2 + C sum([1 - y .* (X w + b)]_+)"
)
LOGISTIC = "variable w[d], b\nminimize sum(log(1 + exp(-y .* (X w + b))))"


@pytest.mark.parametrize(
    ("x", "y", "C", "value"),
    [
        ([-1, 1], [-1, 1], 1e10, 0.5),
        ([-1e6, 1e6], [-1, 1], 1, 5e-13),
        ([1.7e9 - 1, 1.7e9 + 1, 1.7e9 + 5], [-1, 1, 1], 10, 0.5),
        ([0, 0, 0], [-1, 1, 1], 1, 2),
        ([-1, 1], [-1, 1], 1e-10, 2e-10),
    ],
)
def test_a_support_vector_machine_on_awkward_data(x, y, C, value):
    solution = karush.compile_model(SVM).solve(X=np.array(x, float)[:, None], y=y, C=C)
    assert (solution.status, solution.value) == ("optimal", pytest.approx(value, rel=1e-6, abs=0))


@pytest.mark.parametrize(("overlap", "status"), [(0.0, "unattained"), (-1e-6, "unattained"), (1e-6, "optimal")])
def test_classes_that_only_touch(overlap, status):
    solution = karush.compile_model(LOGISTIC).solve(X=[[-1.0], [overlap], [0.0], [1.0]], y=[-1, -1, 1, 1])
    assert solution.status == status
