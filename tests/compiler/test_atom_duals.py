"""The language is closed under duality: every atom's dual, and the dual of that, compile and reach the same value."""

import numpy as np
import pytest

from karush import compile_model

DECLARED = """
parameter a[3], A[3, 3], p > 1
variable x[3] >= 0, X[3, 3] symmetric
"""
DISTANCE = "||x - a||^2 + ||X - A||_F^2"
DATA = {"a": np.array([0.4, 1.3, 0.9]), "A": np.array([[2.0, 0.5, 0], [0.5, 1, 0.2], [0, 0.2, 1.5]]), "p": 2.5}
# Each function with a limit that binds. Its multiplier weighs the conjugate, which calls for a perspective.
BOUNDS = [
    "sum(softplus(x)) <= 3",
    "sum(exp(x)) <= 5",
    "sum(log(x)) >= 1",
    "sum(entr(x)) >= 0.8",
    "sum(kl_div(x, diag(X))) <= 0.3",
    "sum(huber(x, 0.5)) <= 1",
    "sum(x^1.5) <= 1",
    "sum(x^(1/3)) >= 3.2",
    "sum(sqrt(x)) >= 3.2",
    "sum(1/x) <= 3",
    "sum(|x - 2|^p) <= 1",
    "||x||_p <= 1",
    "log_sum_exp(x) <= 1.5",
    "geo_mean(x) >= 1",
    "sum_largest(x, 2) <= 1.5",
    "sum(max(x, diag(X), 1.2)) <= 4",
    "log_det(X) >= 1.5",
    "lambda_min(X) >= 1.2",
    "||X||_* <= 3",
    "x' inv(X) x <= 1",
]


@pytest.mark.parametrize("bound", BOUNDS)
def test_dual_and_dual_of_dual(bound):
    primal = compile_model(f"{DECLARED}minimize {DISTANCE} s.t. {bound}")
    dual = primal.dual()
    solutions = [model.solve(DATA, tol=1e-7) for model in (primal, dual, dual.dual())]
    assert [solution.status for solution in solutions] == ["optimal"] * 3
    assert solutions[0].value > 1e-3
    np.testing.assert_allclose([solution.value for solution in solutions], solutions[0].value, rtol=1e-5)
