"""Models in their natural spelling: what is accepted, under which conditions, in which form, and what is refused."""

import pickle
import re

import numpy as np
import pytest
import scipy.optimize

from karush import ConvexityError, compile_model
from karush.compiler.convexity import analyse, analyse_with_data
from karush.compiler.evaluate import Evaluator
from karush.dsl import constants
from karush.dsl.printing import to_text

PARAMETERS = {"a": "[n] > 0", "b": "[n]", "A": "[n, n]", "P": "[n, n] pd", "W": "[n, n] >= 0", "c": " > 0", "k": ""}
VARIABLES = {"s": "", "t": "", "p": " >= 0", "q": " >= 0", "x": "[n] >= 0", "w": "[n] >= 0", "z": "[n]", "v": "[n]"}
VARIABLES |= {"Z": "[n, n]", "S": "[n, n] symmetric"}
DATA = {"a": np.array([0.5, 2, 1]), "b": np.array([0.1, 0.4, 0.2]), "c": 1.5, "k": 2.0, "n": 3}
DATA |= {"A": np.array([[3, 1, 0], [0, 2, 1], [1, 0, 4]]) / 10, "P": np.eye(3) + 0.5, "W": np.tril(np.ones((3, 3)))}


def model_of(line):
    """The model `min ...` or `max ...`, with the declarations of the letters that it uses."""
    letters = set(re.findall(r"(?<![A-Za-z_])[A-Za-z](?![A-Za-z])", line.replace("s.t.", "")))
    declared = [f"parameter {name}{rest}" for name, rest in PARAMETERS.items() if name in letters]
    declared += [f"variable {name}{rest}" for name, rest in VARIABLES.items() if name in letters]
    return compile_model("\n".join([*declared, f"{line[:3]}imize{line[3:]}"]))


def point(seed):
    """Inside the domain of every model below."""
    random = np.random.default_rng(seed)
    values = {name: random.uniform(0.1, 0.45, 3) for name in "xwz"} | {"v": random.uniform(0.5, 1, 3)}
    values |= {"s": random.uniform(0.3, 0.6), "t": random.uniform(-1, 0), "p": random.uniform(1, 2)}
    root = random.normal(size=(3, 3))
    return DATA | values | {"q": random.uniform(1, 2), "Z": root, "S": root @ root.T + np.eye(3)}


REWRITES = {
    "min ||z||^2": "sum(z^2)",
    "min z' A' A z": "sum((A z)^2)",
    "min sum(a .* z .* z)": "a' z^2",
    "min z' diag(a) z": "a' z^2",
    "min trace(Z' P Z)": "dot(Z, P Z)",
    "min trace(P z z')": "z' P z",
    "min s^2 + s t + t^2": "(s + 1/2 t)^2 + 3/4 t^2",
    "min ||z||_1.5^1.5": "sum(|z|^1.5)",
    "min sum(|z|^3)^(1/3)": "||z||_3",
    "min sum(max(0, z))": "sum(pos(z))",
    "min sum(log(1 + exp(z)))": "sum(softplus(z))",
    "min sum_i log(sum_j exp(Z_ij))": "sum(log_sum_exp(Z, rows))",
    "min log(c exp(s) + exp(t))": "log_sum_exp([s + log(c); t])",
    "max log(exp(z_1) / sum(exp(z)))": "z[1] - log_sum_exp(z)",
    "min z' log(z)": "sum(-entr(z))",
    "min sum(x .* log(x ./ w))": "sum(rel_entr(x, w))",
    "min x' log(x) - x' log(w)": "sum(rel_entr(x, w))",
    "min sum(sqrt(1 + z^2))": "sum(hypot(z, 1))",
    "min sqrt(z' P z)": "||root_factor(P) z||",
    "min exp(s) exp(t)": "exp(s + t)",
    "max log(det(S))": "log_det(S)",
    "max p / (1 + p)": "1 - (1 + p)^(-1)",
    "max 1 / sum(1 / x)": "power_sum(x, -1)",
}
ACCEPTED = """
max a' log(1/(1 + exp(-z))) + a' log(1 - 1/(1 + exp(-z)))
max sum(log(sigmoid(z)) + log(1 - sigmoid(z)))
max log(sigmoid(s) - sigmoid(t))
max sum(log(exp(-z) - exp(-v)))
max sum_i sum_j W_ij log(exp(Z_ij) / sum_l exp(Z_il))
min sum_i log(1 + sum_j exp(Z_ij))
min sum(log((exp(Z) + exp(-Z)) / 2))
min sum(log(W exp(z)) - z)
min sum(log(cumsum(exp(z))))
min p log(mean(exp(z / p)))
min p sum(huber(z / p, 0.2))
min p (2^(s / p) - 1)
max p log(1 + q / p)
min sum((x - w) .* log(x ./ w))
min s log(s) + (1 - s) log(1 - s)
min sqrt(s^2 + s t + t^2)
min sqrt(mean((z - b)^2) + c)
min sum(sqrt(z^2 + v^2 + 0.01))
min sum_i sqrt(Z_i' P Z_i)
min (z' P z)^0.75
min (z' P z + 1) / p
min sum(z^2 ./ x)
min p^3 / q^2 + 1 / (p q) + c / sqrt(p)
min sum(1 / (1 - z^2)) s.t. z^2 <= 1
min sum(z ./ (a - z)) s.t. z <= a
max c p / (1 + c p)
max p^0.3 q^0.5 + sqrt(p q) + (p q x_1)^(1/3)
max sum(a .* sqrt(x))^2
max log(p^2 - z' z) s.t. ||z|| <= p
max sqrt(p q - s^2)
max z' (b - P z)
max sum(z .* (b - a .* z))
min trace(P inv(S)) + z' inv(S) z
min lambda_max(Z' Z)
min z' z + z' v + v' v
min z' P z + 2 z' A v + v' P v
min mean(z^2) - mean(z)^2
min ||z||^2 - (b' z)^2
min -log(1 - exp(-exp(t)))
min -log(exp(s) - 1)
min sum(|z| - log(1 + |z|))
min s^2 + log(1 + s^2)
min p^2 log(p) s.t. p >= 1
min p / (exp(p) - 1)
max p q / (p + q)
min sum(x^(a + 1))
""".strip().splitlines()
REFUSED = {
    "min s t": "alternate",
    "min 1 / s": "meant to be positive",
    "min s^3": "only where s >= 0",
    "min s^2 / t": "meant to be positive",
    "max sqrt(s t)": "multiplies",
    "min s log(s / t)": "multiplies",
    "min s^2 + 3 s t + t^2": "above their mean",
    "min sum(z)^2 - ||z||^2": "subtracted",
    "min ||z||_0.5": "1-norm",
    "max ||A z||": "maximised",
    "min sum_i min_j ||A_i - Z_j||^2": "Fix which one is least",
    "min log(1 + s^2)": "above their mean",
    "min s^4 - s^2": "above their mean",
    "min sqrt(s^2 - 1)^2": "concave function",
    "min exp(log(s^2 - 1))": "defined only where",
    "min 1 / (s^2 - 1) s.t. s^2 >= 1": "must be",
    "min s s.t. s^3 >= 0": "only where s >= 0",
    "min s s.t. z' z = 1": "Only affine equalities",
    "min s s.t. p q >= 1": "sqrt(p q)",
    "min s s.t. z z' << S": "Schur",
    "max det(S)": "log_det",
}


@pytest.mark.parametrize("line", [*REWRITES, *ACCEPTED])
def test_natural_spelling_is_accepted_and_keeps_its_value(line):
    model = model_of(line)
    analysis = analyse_with_data(model.analysis, Evaluator(DATA))
    one, other = point(1), point(2)
    middle = one | {name: (one[name] + other[name]) / 2 for name in VARIABLES}
    written = [Evaluator(values)(model.problem.minimand) for values in (one, middle, other)]
    assert [Evaluator(values)(analysis.problem.minimand) for values in (one, middle, other)] == pytest.approx(written)
    assert 2 * written[1] <= written[0] + written[2] + 1e-12
    assert line not in REWRITES or to_text(analysis.problem.objective) == REWRITES[line]


@pytest.mark.parametrize("line", REFUSED)
def test_refusal_marks_the_text_and_teaches(line):
    error = model_of(line).analysis.error
    assert error.line
    assert REFUSED[line] in str(error)
    assert "local=True" in str(error)


@pytest.mark.parametrize(
    ("line", "verdict"),
    [
        ("min k ||z||_1", "convex if k >= 0"),
        ("min c (1 - k) / 2 ||z||^2", "convex if k <= 1"),
        ("min k z' A z", "convex if k >= 0 and A is psd"),
        ("max z' A z", "convex if A is negative semidefinite"),
        ("min z' (A' A + P + c eye(n)) z", "convex"),
        ("min z' (rbf(A, c) + eye(n) / c) z", "convex"),
        ("min ||z||_k^k", "convex if k >= 1"),
        ("min 1 / s s.t. s >= k", "convex if k >= 0"),
        ("min sum(z .* log(z ./ b))", "convex if b > 0"),
    ],
)
def test_conditions_are_stated(line, verdict):
    assert str(model_of(line).analysis) == verdict


@pytest.mark.parametrize(
    ("line", "data", "words"),
    [
        ("min k |s|", {"k": -0.5}, "k >= 0, but k is -0.5"),
        ("min b' exp(z)", {"b": [1e12, -1]}, "b has the entry -1"),
        ("min z' A z", {"A": [[1e-9, 2e-9], [2e-9, 1e-9]]}, "A is psd, but it has a negative eigenvalue"),
        ("min s s.t. ||z||_k^k <= s", {"k": 0.5, "n": 2}, "above their mean"),
        ("min ||z||^2 - (b' z)^2", {"b": [1, 1]}, "b"),
    ],
)
def test_data_that_breaks_a_condition_is_named(line, data, words):
    with pytest.raises(ConvexityError, match=words):
        model_of(line).solve(data)


@pytest.mark.parametrize(
    ("line", "data", "value"),
    [
        ("min k (s - 1) (s - 3) + 2 s^2", {"k": -1}, -7),
        ("min k b' exp(z) - sum(z)", {"k": -1, "b": [-1, -1]}, 2),
        ("min z' A z + k ||z||^2 + z_1", {"A": [[1, 2], [2, 1]], "k": 2}, -0.15),
        ("max s^k - s", {"k": 0.5}, 0.25),
        ("min s^k - 4 s", {"k": 4}, -3),
        ("min exp(log(s)) + sqrt(t)^2", {}, 0),
        ("min t s.t. s^2 + t^2 <= s t + 3", {}, -2),
        ("min p^2 log(p) + p s.t. p >= 1", {}, 1),
    ],
)
def test_optimum_where_data_or_domains_decide(line, data, value):
    solution = model_of(line).solve(data)
    assert solution.status == "optimal"
    assert solution.value == pytest.approx(value, abs=1e-6)


def test_curve_reaches_the_optimum_that_scipy_finds():
    best = scipy.optimize.minimize_scalar(lambda t: -3 * np.log(1 - np.exp(-np.exp(t))) + 5 * np.exp(t), (-1, 0))
    assert model_of("min -3 log(1 - exp(-exp(t))) + 5 exp(t)").solve().value == pytest.approx(best.fun)
    assert model_of("min -log(1 - exp(-exp(t)))").solve().status == "unattained"


def test_analyses_for_data_are_reused_only_where_they_fit():
    analysis = model_of("min k b' exp(z)").analysis

    def chosen(k, b):
        return analyse_with_data(analysis, Evaluator({"k": k, "b": np.array(b), "n": 2}))

    assert chosen(1.0, [1.0, 0.0]) is analysis
    assert chosen(-1.0, [-1.0, -2.0]) is chosen(-3.0, [-5.0, -1.0]) is not analysis
    with pytest.raises(ConvexityError):
        chosen(-1.0, [-1.0, 2.0])


def test_known_exponent_is_not_kept_for_other_data():
    analysis = analyse(model_of("min s^k").problem, {"k": 2.0})
    assert analyse_with_data(analysis, Evaluator({"k": 2.0})) is analysis
    with pytest.raises(ConvexityError):
        analyse_with_data(analysis, Evaluator({"k": 3.0}))


def test_kernel_matrix_is_not_formed_for_the_check(monkeypatch):
    analysis = model_of("min z' rbf(A, k) z").analysis
    monkeypatch.setattr(constants.Rbf, "template", "1 / 0")
    assert analyse_with_data(analysis, Evaluator(DATA)) is analysis


def test_explanation_names_the_rules_and_survives_pickling():
    analysis = pickle.loads(pickle.dumps(model_of("min k log(1 + exp(s)) - log(1 - exp(-exp(t)))").analysis))
    text = str(analysis.explanation)
    assert "= softplus(s)" in text
    assert "second derivative" in text
    assert text.endswith("The model is convex if k >= 0.")
    assert r"k \ge 0" in analysis.explanation.latex()
