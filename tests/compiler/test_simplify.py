import numpy as np
import pytest
from random_models import DECLARATIONS, convex_term, random_data

from karush import compile_model
from karush.compiler.calculus import gradient
from karush.compiler.formula import Formula
from karush.compiler.simplify import Simplifier, simplify

HEAD = """parameter X[n, d], y[n] in {-1, 1}, c[n], P[d, d] psd, lam > 0
variable w[d], a[n], b[n], t, Z[n, d]
minimize t s.t. """


@pytest.mark.parametrize(
    ("written", "tidy"),
    [
        ("1 * w - (-w) + 0 w", "2 w"),
        ("lam/2 (2 w) + X' (2 (X w - c))", "lam w + 2 X' (X w - c)"),
        ("X' a - X' b", "X' (a - b)"),
        ("diag(c) (a .* ones(n))", "c .* a"),
        ("y .* (y .* a)", "a"),
        ("(Z P)'", "P Z'"),
        ("||-2 X' (b - a)||^2 / (8 lam)", "||X' (a - b)||^2 / (2 lam)"),
        ("ones(n)' a + sum(b)", "sum(a + b)"),
        ("0.1 t + 0.2 t", "0.3 t"),
        ("2 (a - b) + b", "2 a - b"),
        ("t / t + exp(0 t)", "2"),
        ("1e300 (1e300 t) - 1e300 (1e300 t) + t", "t"),
    ],
)
def test_an_expression_is_tidied(written, tidy):
    problem = compile_model(f"{HEAD}{written} = 0").problem
    assert str(simplify(problem.constraints[0].lhs, problem)) == tidy


@pytest.mark.parametrize("seed", range(40))
def test_tidying_and_multiplying_out_keep_the_value(seed):
    rng = np.random.default_rng(seed)
    square = rng.normal(size=(3, 3)) / 9
    values = random_data(rng) | {"x": rng.normal(size=3) / 3, "t": 0.2, "S": square + square.T, "W": square[:, :2]}
    problem = compile_model(f"{DECLARATIONS}minimize {convex_term(rng, 2)}").problem
    simplifier = Simplifier((*problem.parameters, *problem.variables))
    for node in (problem.objective, *(gradient(problem.objective, each.symbol) for each in problem.variables)):
        expected = Formula(node, problem)(values)
        for tidy in (simplifier(node), simplifier.expander(node), simplifier.shortest(node)):
            assert tidy.shape == node.shape
            np.testing.assert_allclose(Formula(tidy, problem)(values), expected, rtol=1e-9, atol=1e-10)
