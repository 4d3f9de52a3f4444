import numpy as np
import pytest

from karush import compile_model

FIT = compile_model("parameter X[n, d], y[n], xi > 0\nvariable w[d]\nminimize ||X w - y||^2 s.t. ||w||^2 <= xi")


@pytest.mark.parametrize("decades", [0, 2, 4])
@pytest.mark.parametrize("shape", [(20, 5), (8, 15), (15, 90)])
def test_the_search_is_short_and_records_true_values_on_unscaled_columns(shape, decades):
    rng = np.random.default_rng(decades)
    X, y = rng.normal(size=shape) * 10 ** rng.uniform(-decades, decades, shape[1]), rng.normal(size=shape[0])
    free = np.linalg.lstsq(X, y)[0]
    solution = FIT.solve(X=X, y=y, xi=free @ free / 100, backend="newton")
    assert solution.status == "optimal"
    assert len(solution.history) <= 15
    assert solution["w"] @ solution["w"] == pytest.approx(free @ free / 100, rel=1e-7)
    for step in solution.history:
        assert step.value == pytest.approx(np.sum((X @ step.x["w"] - y) ** 2), abs=1e-5 * (y @ y))
