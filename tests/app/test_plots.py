import io
import pickle
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from karush import BackendError, KarushError, compile_model, plots

BALL = compile_model("minimize ||x - c||^2 s.t. ||x||^2 <= 1", {"c": [3.0, 4.0]})
SMOOTH = compile_model("variable x, y\nminimize exp(x + y) + x^2 + 3 y^2")


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.subplots()
    figure.savefig(io.BytesIO(), format="svg")


def drawn(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def arrows(ax):
    moves = [np.subtract(text.xy, text.xyann) for text in ax.texts if hasattr(text, "xyann")]
    return np.array([move / np.hypot(*move) for move in moves])


def test_the_history_holds_the_models_variables_even_those_that_were_rewritten_away():
    model = compile_model("variable w, xi[3]\nminimize w^2 + sum(xi) s.t. xi >= 1 - a w, xi >= 0")
    seen = []
    solution = model.solve(a=[1, 2, -1], backend="interior-point", callback=seen.append)
    for last in (seen[-1].x, pickle.loads(pickle.dumps(solution)).history[-1].x):
        assert list(last) == ["w", "xi"]
        assert last["w"] == pytest.approx(0.5, abs=1e-3) and last["ξ"] == pytest.approx([0.5, 0, 1.5], abs=1e-3)


def test_the_barrier_methods_history_is_the_central_path():
    model = compile_model("variable x >= 0\nminimize 4 x")
    history = model.solve(backend="barrier", options={"mu": 8, "growth": 2}).history
    assert [step.x["x"] for step in history[:3]] == pytest.approx([2, 1, 0.5], rel=1e-2)  # x = mu / 4
    with pytest.raises(BackendError, match="mu"):
        model.solve(backend="barrier", options={"mu": -1})


def test_back_ends_share_a_chart_and_one_optimum(ax):
    newton, gradient = (SMOOTH.solve(backend=name) for name in ("newton", "gradient"))
    plots.convergence([gradient, newton], ax=ax)
    assert drawn(ax) == ["gradient", "newton"] and ax.get_yscale() == "log"
    assert ax.lines[0].get_ydata()[0] == pytest.approx(gradient.history[0].value - newton.value)


def test_the_duality_gap_against_time(ax):
    solution = BALL.solve(backend="barrier")
    plots.convergence(solution, "gap", "time", ax=ax)
    assert ax.lines[0].get_xydata().tolist() == [[step.time, step.gap] for step in solution.history]


def test_the_path_of_a_lasso_is_the_soft_threshold(ax):
    X = pd.DataFrame(np.eye(2), columns=["_age", "$ per $"])
    path = compile_model("minimize 1/2 ||X w - y||^2 + lam ||w||_1").path("lam", [4, 0.5, 2], X=X, y=[3, -1])
    plots.regularisation_path(path, "lam", ax=ax)
    assert drawn(ax) == ["w[_age]", r"w[\$ per \$]"]
    assert ax.lines[0].get_xydata() == pytest.approx(np.array([[0.5, 2.5], [2, 1], [4, 0]]), abs=1e-5)


def test_at_the_optimum_the_pull_of_the_objective_is_along_the_constraints_gradient(ax):
    plots.landscape(BALL.solve(), ax=ax)
    assert arrows(ax) == pytest.approx(np.array([[0.6, 0.8]] * 2), abs=1e-5)
    (region,) = (each for each in ax.collections if each.filled)
    assert np.hypot(*region.get_paths()[0].vertices.T) == pytest.approx(1, abs=0.01)


def test_a_corner_has_no_gradient(ax):
    plots.landscape(compile_model("minimize ||x - c||^2 s.t. ||x||_1 <= 1").solve(c=[4, 1]), ax=ax)
    assert arrows(ax) == pytest.approx(np.array([[3, 1]]) / 10**0.5, abs=1e-4)


def test_iterates_run_from_the_start_to_the_optimum(ax):
    start = {"x": 2, "y": 1}
    solution = SMOOTH.solve(backend="gradient", start=start)
    trail = plots.landscape(solution, start, ax=ax).lines[0].get_xydata()
    assert trail[0].tolist() == [2, 1] and trail[-1] == pytest.approx([solution["x"], solution["y"]], abs=1e-4)


@pytest.mark.parametrize(
    ("draw", "words"),
    [
        (lambda: plots.landscape(BALL.solve(c=[1, 2, 3])), "two entries"),
        (lambda: plots.landscape(BALL.solve(), limits=(0, 1), ax=Figure().subplots()), "left, right"),
        (lambda: plots.convergence(BALL), "takes a Solution"),
        (lambda: plots.convergence(BALL.solve(), "speed"), "value, residual, gap"),
        (lambda: plots.regularisation_path([BALL.solve()], "c"), "against a number"),
    ],
)
def test_what_cannot_be_drawn_is_refused(draw, words):
    with pytest.raises(KarushError, match=words):
        draw()


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(KarushError, match=r"pip install.*\[plot\]"):
        plots.convergence(BALL.solve())
