"""Index notation against its matrix spelling, and against plain loops."""

import itertools
import random
import warnings

import numpy as np
import pytest

from karush.compiler.binding import as_arrays, bind
from karush.compiler.evaluate import Evaluator
from karush.dsl.elaborate import elaborate
from karush.dsl.nodes import walk
from karush.dsl.printing import to_text
from karush.dsl.runtime import dense
from karush.dsl.syntax import parse

HEADER = """
parameter X[n, d], y[n], g[n], Y[n, k], Q[d, d], K[n, n], E[m, 2], S[m]
variable w[d], b, a[n], W[k, d], Z[n, k], U[n, d]
"""
N, D, CLASSES = 4, 3, 2
rng = np.random.default_rng(0)
DATA = {
    "X": rng.normal(size=(N, D)),
    "y": np.array([1.5, -1, 0, 2]),
    "g": np.array([2, 1, 1, 2]),
    "Y": rng.normal(size=(N, CLASSES)),
    "Q": rng.normal(size=(D, D)),
    "K": rng.normal(size=(N, N)) * (1 - np.eye(N)),
    "E": np.array([[1, 2], [4, 2], [3, 3]]),
    "S": np.array([4, 1, 3]),
}
SHAPES = {"w": D, "b": None, "a": N, "W": (CLASSES, D), "Z": (N, CLASSES), "U": (N, D)}
POINT = {name: rng.normal(size=shape) for name, shape in SHAPES.items()}
X, y, g, Y, Q, K, E, S = DATA.values()
w, b, a, W, Z, U = POINT.values()
rows = range(N)


def typed(text):
    return elaborate(parse(HEADER + text))


def evaluator(problem):
    return Evaluator(bind(problem, as_arrays(DATA)) | POINT)


def value(expression):
    problem = typed(f"minimize {expression}")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return evaluator(problem)(problem.objective)


def residual(constraint):
    problem = typed(f"subject to {constraint}")
    (link,), evaluate = problem.constraints, evaluator(problem)
    return dense(evaluate(link.lhs)) - dense(evaluate(link.rhs))


@pytest.mark.parametrize(
    ("indexed", "matrix"),
    [
        ("s.t. y_i (w . X_i + b) >= 1 - a_i for i = 1..n", "s.t. y .* (X w + b) >= 1 - a"),
        ("s.t. X_i' w <= y_i, i = 1, ..., n", "s.t. X w <= y"),
        ("s.t. a_i >= 0 for all i", "s.t. a >= 0"),
        ("s.t. a_{i+1} >= a_i for i = 1..n-1", "s.t. a[2:n] >= a[1:n-1]"),
        ("s.t. a_i >= a_{i-1} for i = 1..n if i > 1", "s.t. a[2:n] >= a[1:n-1]"),
        ("s.t. sum_j Z_ij = 1 for i = 1..n", "s.t. sum(Z, rows) = 1"),
        ("s.t. U_i = Q X_i for i = 1..n", "s.t. U = X Q'"),
        ("s.t. Z_ij <= a_i for i = 1..n, j = 1..k", "s.t. Z <= a ones(k)'"),
        ("s.t. sum_{j=1}^i a_j <= y_i for i = 1..n", "s.t. cumsum(a) <= y"),
        ("s.t. ||U_i - X_i|| <= 1 for i = 1..n", "s.t. norm(U - X, 2, rows) <= 1"),
        ("minimize sum_i y_i a_i", "minimize y' a"),
        ("minimize sum(a_i^2 for i = 1..n)", "minimize sum(a^2)"),
        ("minimize sum_i sum_j Y_ij Z_ij", "minimize Y . Z"),
        ("minimize sum_ij a_i a_j K_ij", "minimize a' K a"),
        ("minimize sum_i sum_j a_i a_j y_i y_j (X_i . X_j)", "minimize (a .* y)' X X' (a .* y)"),
        ("minimize sum_j ||W_j||^2", "minimize ||W||_F^2"),
        ("minimize sum_i U_i' Q U_i", "minimize U . (U Q')"),
        ("minimize lambda_max(sum_i a_i X_i X_i')", "minimize lambda_max(X' diag(a) X)"),
        ("minimize sum_i Z[i, g_i]", "minimize sum(Z .* eye(k)[g, :])"),
        ("minimize max_i |a_i - y_i|", "minimize max(|a - y|)"),
        ("minimize sum_i log(sum_j exp(W_j . X_i))", "minimize sum(log(sum(exp(X W'), rows)))"),
        ("let r_i = y_i - w . X_i for i = 1..n\nminimize ||r||", "let r = y - X w\nminimize ||r||"),
    ],
)
def test_index_notation_gives_the_tree_of_the_matrix_spelling(indexed, matrix):
    assert typed(indexed) == typed(matrix)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        (
            "sum_i sum_{j != i} (a_i - a_j)^2 / K_ij",
            sum((a[i] - a[j]) ** 2 / K[i, j] for i in rows for j in rows if i != j),
        ),
        ("sum_{i < j} K_ij |a_i - a_j|", sum(K[i, j] * abs(a[i] - a[j]) for i in rows for j in rows if i < j)),
        ("sum_{i: y_i > 0} a_i log(y_i)", a[0] * np.log(1.5) + a[3] * np.log(2)),
        ("sum_{i=1..n, y_i > 5} a_i", 0),
        ("sum_{i = 1..n if y_i < 1} a_{i-1} a_{i+1}", a[0] * a[2] + a[1] * a[3]),
        ("sum_{i=1}^n sum_{j=i+1}^n a_{j-i}", sum(a[j - i - 1] for i in rows for j in range(i + 1, N))),
        ("sum_i max_{j != g_i} Z_ij", sum(Z[i, 2 - g[i]] for i in rows)),
        ("min_{i | y_i != 0} a_i / y_i", min(a[i] / y[i] for i in (0, 1, 3))),
        ("sum_{(i, j) in E} K_ij a_j", sum(K[i - 1, j - 1] * a[j - 1] for i, j in E)),
        ("sum_{i in S} ||U_i||", sum(np.linalg.norm(U[i - 1]) for i in S)),
        ("sum_{i in {1, 4}} a_i", a[0] + a[3]),
        ("sum_{1 <= i < n} i a_i", a[0] + 2 * a[1] + 3 * a[2]),
        ("sum_{i=1}^n a_{n - i + 1} 0.5^i", sum(a[N - 1 - i] * 0.5 ** (i + 1) for i in rows)),
        ("sum_i ||X_i - W[g_i]||^2", ((X - W[g - 1]) ** 2).sum()),
        ("sum_i min_j ||X_i - W_j||^2", ((X[:, None] - W) ** 2).sum(2).min(1).sum()),
        ("sum_ij K_ij ||U_i - U_j||_1", (K * abs(U[:, None] - U).sum(2)).sum()),
        ("sum_{i=1}^{n-1} ||a[i:i+1]||", sum(np.hypot(a[i], a[i + 1]) for i in range(N - 1))),
        ("sum_i ||[U_i; a_i; 1]||", sum(np.linalg.norm([*U[i], a[i], 1]) for i in rows)),
        ("sum_i (Q U_i)_2 + sum_j Q_jj w_j", (U @ Q.T)[:, 1].sum() + np.diag(Q) @ w),
        ("sum_{i=1}^n b + sum_{j=1}^3 1", N * b + 3),
        ("mean_i a_i + mean_{i: y_i > 0} a_i + sum(a_S)", a.mean() + a[y > 0].mean() + a[S - 1].sum()),
        ("sum_i a_i / sum_i y_i", a.sum() / y.sum()),
        ("sum_i mean(U_i) 1' X_i", U.mean(1) @ X.sum(1)),
        ("sum_i sum_j (g_i = j) Z_ij", Z[rows, g - 1].sum()),
        ("a[end] + sum(a[2:]) + K[1, :] . K[:, 2]", a[-1] + a[1:].sum() + K[0] @ K[:, 1]),
    ],
)
def test_value_matches_loops(expression, expected):
    assert value(expression) == pytest.approx(expected)


def test_filtered_rows_are_zero():
    expected = [[(a[i] - a[j] - 1 / K[i, j]) if i != j else 0 for j in rows] for i in rows]
    assert residual("a_i - a_j <= 1 / K_ij for i = 1..n, j = 1..n if i != j") == pytest.approx(np.array(expected))


def test_three_axes_are_flattened_with_the_indices_first():
    text = "U_i - W_j <= 0 for j = 1..k, i = 1..n"
    assert residual(text).reshape(CLASSES, N, D) == pytest.approx(U - W[:, None])
    assert list(map(str, typed(f"s.t. {text}").constraints[0].reported_shape)) == ["k", "n", "d"]


@pytest.mark.parametrize(
    "text",
    [
        "minimize sum_i sum_j a_i y_i (X_i . X_j) a_j y_j / 2",
        "minimize sum_i max_j ||X_i - W_j||^2",
        "s.t. (W' Y_i - W_j) . X_i >= 1 for i = 1..n, j = 1..k",
        "s.t. (W[g_i] - W_j) . X_i >= 1 for i = 1..n, j = 1..k if j != g_i",
    ],
)
def test_no_array_is_larger_than_the_data(text):
    problem = typed(text)
    sides = [side for link in problem.constraints for side in link.sides]
    evaluate = Evaluator({"n": 1000, "d": 30, "k": 20})
    assert max(np.prod(evaluate.shape(node)) for node in walk(problem.objective, *sides)) <= 1000 * 30


class RandomSum:
    """A random scalar in index notation, with a function that computes it by loops."""

    ARRAYS = {"y": "n", "a": "n", "w": "d", "X": "nd", "U": "nd", "Z": "nk", "W": "kd", "K": "nn", "Q": "dd"}
    LENGTHS = {"n": N, "d": D, "k": CLASSES}

    def __init__(self, seed):
        self.random = random.Random(seed)

    def entry(self, scope):
        name, axes = self.random.choice(list(self.ARRAYS.items()))
        picks = [self.subscript(scope, axis) for axis in axes]
        array = (DATA | POINT)[name]
        return f"{name}[{', '.join(text for text, _ in picks)}]", lambda at: array[tuple(f(at) - 1 for _, f in picks)]

    def subscript(self, scope, axis):
        if axis == "k" and "n" in scope.values() and self.random.random() < 0.4:
            text, row = self.subscript(scope, "n")
            return f"g[{text}]", lambda at: g[row(at) - 1]
        names = [name for name, size in scope.items() if size == axis]
        if not names:
            return "2", lambda at: 2
        name = self.random.choice(names)
        if self.random.random() < 0.15:
            return f"{axis} + 1 - {name}", lambda at: self.LENGTHS[axis] + 1 - at[name]
        return name, lambda at: at[name]

    def vector(self, scope, depth):
        kind = self.random.randrange(5) if depth else 0
        if kind == 0:
            name = self.random.choice("XUW")
            text, row = self.subscript(scope, self.ARRAYS[name][0])
            return f"{name}[{text}]", lambda at: (DATA | POINT)[name][row(at) - 1]
        text, f = self.vector(scope, depth - 1)
        other, h = (self.vector if kind < 3 else self.scalar)(scope, depth - 1)
        return [
            (f"({text} - {other})", lambda at: f(at) - h(at)),
            (f"({text} .* {other} + w)", lambda at: f(at) * h(at) + w),
            (f"({other} * {text})", lambda at: f(at) * h(at)),
            (f"(Q {text})", lambda at: Q @ f(at)),
        ][kind - 1]

    def reduction(self, scope, depth):
        name, axis = "ijlp"[len(scope)], self.random.choice("nndk")
        word = self.random.choice(["sum", "sum", "sum", "max"])
        other = self.random.choice([None, None, *scope])
        text, f = self.scalar(scope | {name: axis}, depth)
        values = range(1, self.LENGTHS[axis] + 1)
        clause = f"{name} = 1..{axis}" + (f", {name} != {other}" if other else "")
        combine = {"sum": sum, "max": max}[word]
        return f"({word}_{{{clause}}} {text})", lambda at: combine(
            f(at | {name: v}) for v in values if v != at.get(other)
        )

    def scalar(self, scope, depth):
        if not scope or (len(scope) < 3 and self.random.random() < 0.35):
            return self.reduction(scope, depth)
        kind = self.random.randrange(9) if depth else 8
        if kind == 8:
            return self.entry(scope)
        (text, f), (other, h) = ((self.scalar if kind < 5 else self.vector)(scope, depth - 1) for _ in range(2))
        return [
            (f"({text} - {other})", lambda at: f(at) - h(at)),
            (f"({text} {other})", lambda at: f(at) * h(at)),
            (f"(-2 {text} {other} / 3)", lambda at: -2 * f(at) * h(at) / 3),
            (f"({text} / (1 + {other}^2))", lambda at: f(at) / (1 + h(at) ** 2)),
            (f"max({text}, {other}, b)", lambda at: max(f(at), h(at), b)),
            (f"({text} . {other})", lambda at: f(at) @ h(at)),
            (f"({text}' Q {other})", lambda at: f(at) @ Q @ h(at)),
            (f"||{text} - {other}||^2", lambda at: ((f(at) - h(at)) ** 2).sum()),
        ][kind]


@pytest.mark.parametrize("seed", range(60))
def test_random_sums_match_loops_and_print_back(seed):
    text, by_loops = RandomSum(seed).scalar({}, 3)
    problem = typed(f"minimize {text}")
    assert evaluator(problem)(problem.objective) == pytest.approx(by_loops({}), abs=1e-9)
    again = elaborate(parse(to_text(problem)))
    assert again == problem


@pytest.mark.parametrize("seed", range(15))
def test_random_constraints_match_loops(seed):
    text, by_loops = RandomSum(seed).vector({"i": "n", "j": "k"}, 2)
    expected = [by_loops({"i": i + 1, "j": j + 1}) - 1 for i, j in itertools.product(rows, range(CLASSES))]
    assert residual(f"{text} <= 1 for i = 1..n, j = 1..k") == pytest.approx(np.array(expected))
