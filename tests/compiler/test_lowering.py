"""The Program of a model must agree with the model's own expressions, evaluated directly."""

import numpy as np
import pytest
import scipy.sparse

import karush
from karush.backends.operators import Kronecker, Matrix, to_dense
from karush.compiler.certificate.point import Point
from karush.compiler.evaluate import Evaluator

HEAD = "parameter A[4, 3], B[3, 3], P[3, 3], c[3], g[5]\nvariable S[3, 3] symmetric, x[3], t, W[3, 3]\n"
AFFINE = [
    "A x - t",
    "A W",
    "W B - B' W'",
    "A W B",
    "W c",
    "c' W c + t",
    "x c' + c x'",
    "diag(W) + diag(x) c",
    "diag(x) - S",
    "trace(B W)",
    "W . B",
    "diff(x)",
    "diff(W)",
    "cumsum(x)",
    "conv(c, x)",
    "kron(c, x)",
    "kron(W, B)",
    "kron(eye(2), A) [x; x]",
    "vec(W')",
    "reshape(vec(A W), 2, 6)",
    "[W, x; c', t]",
    "[x; t; 1]",
    "x[g]",
    "W[2:3, :]",
    "W[:, 2] + S[1, :]",
    "sum(W, rows) - mean(S, cols)",
    "(B .* W) / 3",
    "x ./ (1 + c^2)",
    "(B B) (B x) + B x",
    "t B + W",
]
CONVEX = [
    "x' P x",
    "(x - c)' P (x - c) + t",
    "exp(x' P x / 100)",
    "trace(W' P W)",
    "x' P x + ||x - c||^2 + t x_1 + 9 t^2",
    "max(||x||, |t|) + sum(max(x, c)) - sum(min(x, t))",
    "sum([|A x| - 0.3]_+)",
    "sum(0.2 [A x - 1]_+ + 0.8 [1 - A x]_+) + ||3 (A x - 1)||_1",
    "sum([A x]_+^2) + sum(|x|^2)",
    "sum(log_sum_exp(A W, rows)) + max(norm(W, 2, cols))",
    "sum(huber(x, 1 + c^2)) + sum(norm(W, 1, rows)^2)",
    "lambda_max(S) + ||A W||_*",
    "[c]_+' exp(x)",
]


def instance_at_random_point(objective, sparse):
    random = np.random.default_rng(0)
    A, B, c = random.normal(size=(4, 3)), random.normal(size=(3, 3)), np.array([0.7, -1.1, 0.4])
    data = {"A": A, "B": B, "P": B @ B.T + np.eye(3), "c": c, "g": [3, 1, 1, 2, 3]}
    data |= {name: scipy.sparse.csr_array(data[name]) for name in "ABP" if sparse}
    instance = karush.compile_model(HEAD + objective).instance(data)
    x = random.normal(size=instance.lowered.program.size)
    return instance, x, Evaluator(instance.values | instance.lowered.values(x))


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("expression", AFFINE)
def test_an_affine_expression_becomes_its_operator(expression, sparse):
    instance, x, evaluate = instance_at_random_point(f"minimize 0 s.t. {expression} = 0", sparse)
    affine = instance.lowered.program.constraints[0].affine
    expected = np.ravel(to_dense(evaluate(instance.problem.constraints[0].lhs)))
    expected = expected[instance.lowered.placements[0].rows]
    matrix = to_dense(affine.matrix.explicit())
    assert np.allclose(affine(x), expected) and np.allclose(matrix @ x + affine.offset, expected)
    assert np.allclose(affine.matrix.T @ expected, matrix.T @ expected)
    assert (affine.matrix.magnitude(np.abs(x)) >= np.abs(matrix) @ np.abs(x) - 1e-12).all()


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("expression", CONVEX)
def test_a_convex_expression_keeps_its_value(expression, sparse):
    instance, x, evaluate = instance_at_random_point(f"minimize {expression} s.t. {expression} <= 5", sparse)
    program = instance.lowered.program
    point, expected = Point(program, x), evaluate(instance.problem.objective)
    assert point.value == pytest.approx(expected)
    assert point.sides[program.constraints[-1]] == pytest.approx([expected - 5])


def test_data_is_neither_copied_nor_multiplied_out():
    X, Y = np.ones((50, 4)), np.ones((50, 3))
    model = karush.compile_model("variable W[d, k]\nminimize sum(log_sum_exp(X W, rows)) - Y . (X W)")
    ((_, operator),) = model.instance({"X": X, "Y": Y}).lowered.program.terms[0].argument.matrix.parts
    assert isinstance(operator, Kronecker) and isinstance(operator.left, Matrix) and operator.left.array is X


def test_the_tightest_bound_takes_the_multiplier():
    text = "variable x[2] >= -1\nminimize c' x s.t. first: 2 x >= [1; -9], second: x_1 >= 0, cap: x <= 7"
    solution = karush.compile_model(text).solve(c=[3.0, 5.0])
    assert np.allclose(solution["x"], [0.5, -1])
    expected = {"first": [1.5, 0], "second": 0, "cap": [0, 0], "lower_x": [0, 5]}
    assert all(np.allclose(solution.duals[label], value, atol=1e-6) for label, value in expected.items())


def test_a_term_of_weight_zero_keeps_its_domain():
    solution = karush.compile_model("variable x[2]\nminimize ||x + 1||^2 - a' log(x)").solve(a=[4.0, 0.0])
    assert np.allclose(solution["x"], [1, 0], atol=1e-4)


@pytest.mark.parametrize(
    ("text", "data", "named"),
    [
        ("variable x[3]\nminimize sum(x) s.t. lo: x >= l, hi: x <= 1", {"l": [0, 2, 0]}, ["lo", "hi", "row 2"]),
        ("variable x[2]\nminimize sum(x) s.t. rows: A x >= 1", {"A": [[1, 1], [0, 0]]}, ["rows", "row 2"]),
        (
            "variable x[2]\nminimize sum(x) s.t. need: A x >= 1, cap: sum(x) <= 0, far: x_1 - x_2 <= 99",
            {"A": [[1, -1], [1, 1]]},
            ["need", "row 2", "cap"],
        ),
        ("variable x\nminimize -log(x) s.t. cap: x <= -1", {}, ["cap", "domain of `log(x)`"]),
    ],
)
def test_an_infeasible_model_names_what_conflicts(text, data, named):
    solution = karush.compile_model(text).solve(data)
    assert (solution.status, solution.value) == ("infeasible", np.inf)
    assert [word for word in named if word not in solution.message] == [] and "far" not in solution.message


@pytest.mark.parametrize(
    ("constraints", "weights"),
    [
        ("lo: 2 x >= [0, 6], hi: x <= 1", {"lo": [0, 0.5], "hi": [0, 1]}),
        ("a: x_1 >= 0, b: x_1 >= 1, c: x_1 <= 1, d: x_1 <= 0", {"a": 0, "b": 1, "c": 0, "d": 1}),
        ("lo: x >= 5, rows: [1, 1; 0, 0] x >= 1", {"lo": [0, 0], "rows": [0, 1]}),
    ],
)
def test_a_contradiction_found_without_solving_has_its_ray(constraints, weights):
    solution = karush.compile_model(f"variable x[2]\nminimize sum(x) s.t. {constraints}").solve()
    np.testing.assert_equal(dict(solution.duals), weights)


@pytest.mark.parametrize(
    ("text", "data", "error", "word"),
    [
        ("variable x[2]\nminimize ||x ./ a||", {"a": [1, 0]}, karush.DataError, "zero"),
        ("variable x[2]\nminimize ||x - log(a)||", {"a": [1, -1]}, karush.DataError, "log"),
        ("variable x[2]\nminimize ||x[g]||", {"g": [1, 3]}, karush.ShapeError, "from 1 to 2"),
        ("variable x\nminimize x s.t. x A >> 0", {"A": [[1, 2], [0, 1]]}, karush.ShapeError, "symmetric"),
    ],
)
def test_data_that_gives_no_program_is_refused(text, data, error, word):
    with pytest.raises(error, match=word):
        karush.compile_model(text).solve(data)
