"""The barrier method: its answers, its central path and its phase I."""

import numpy as np
import pytest
from depot import CASES, SOLVABLE, assert_near

from karush import BackendError, compile_model


@pytest.mark.parametrize("name", SOLVABLE)
def test_it_solves_the_depot(name):
    case, expect = CASES[name], CASES[name]["expect"]
    solution = compile_model(case["model"]).solve(case["data"], backend="barrier")
    assert solution.status == "optimal"
    assert_near(solution.value, expect["value"], 1e-6, expect.get("atol", 1e-6))


@pytest.mark.parametrize(
    "name", [n for n, c in CASES.items() if c["expect"].get("status") in ("infeasible", "unbounded")]
)
def test_it_proves_that_there_is_no_optimum(name):
    case = CASES[name]
    assert compile_model(case["model"]).solve(case["data"], backend="barrier").status == case["expect"]["status"]


@pytest.mark.parametrize("mu", [None, 0.01, 300.0])
def test_the_history_is_the_central_path(mu):
    model = compile_model("variable x[2]\nminimize c' x s.t. A x <= b")
    A, b, c = (
        np.array([[-1.0, -1.0], [1.0, -2.0], [-3.0, 1.0], [1.0, 1.0]]),
        np.array([-4.0, 1, -1, 9]),
        np.array([1, 2]),
    )
    history = model.solve(A=A, b=b, c=c, backend="barrier", options={"growth": 5, "mu": mu}).history
    assert mu is None or history[0].gap == pytest.approx(mu * len(b))
    for entry, following in zip(history[:6], history[1:]):
        multipliers = entry.gap / len(b) / (b - A @ entry.x["x"])
        assert (multipliers > 0).all()
        assert_near(-A.T @ multipliers, c, 1e-3)
        assert_near(entry.gap / following.gap, 5.0, 1e-9)


@pytest.mark.parametrize("growth", [1, "fast", np.inf])
def test_a_growth_that_cannot_work_is_refused(growth):
    with pytest.raises(BackendError, match="above 1"):
        compile_model("variable x >= 1\nminimize x").solve(backend="barrier", options={"growth": growth})
