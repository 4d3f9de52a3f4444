import numpy as np
import pytest
import scipy.sparse

from karush import BackendError, compile_model

STANDARD = "variable x[n] in [0, 5]\nminimize c' x\ns.t. nu: A x = b, lam: G x <= h"


def sparse_program(seed):
    rng = np.random.default_rng(seed)
    A, G = (scipy.sparse.random_array((rows, 60), density=0.2, rng=rng, format="csr") for rows in (15, 25))
    x = rng.random(60)
    return {"A": A, "b": A @ x, "G": G, "h": np.r_[np.inf, (G @ x)[1:] + 0.1], "c": rng.normal(size=60)}


@pytest.mark.parametrize("seed", range(3))
def test_it_agrees_with_the_interior_point_method(seed):
    model, data = compile_model(STANDARD), sparse_program(seed)
    simplex, interior = (model.solve(data, backend=name) for name in ("highs", "interior-point"))
    assert simplex.status == interior.status == "optimal"
    assert simplex.value == pytest.approx(interior.value, rel=1e-7)
    for name in ("nu", "lam"):
        np.testing.assert_allclose(simplex.duals[name], interior.duals[name], atol=1e-4)


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("variable x[2] >= 0\nminimize sum(x) s.t. x_1 - x_2 = 3, x_1 + 2 x_2 <= 1", "infeasible"),
        ("variable x[2] >= 0\nminimize x_1 - 2 x_2 s.t. x_2 - x_1 <= 3", "unbounded"),
    ],
)
def test_it_finds_rays(text, status):
    assert compile_model(text).solve(backend="highs").status == status


def test_it_refuses_what_is_not_linear():
    with pytest.raises(BackendError, match="not linear"):
        compile_model("variable x\nminimize x^2").solve(backend="highs")
