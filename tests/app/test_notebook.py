"""Labelled results, and what IPython shows."""

import numpy as np
import pandas as pd
import pytest
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from karush import compile_model

X = pd.DataFrame([[1.0, 0], [0, 2], [0, 0]], index=["ann", "bo", "cy"], columns=["age", "<bmi>"])
FIT = "parameter X[n, d], Y[n, k]\nvariable W[d, k]\nlet Z = X W\nminimize ||Z - Y||_F^2 s.t. cap: Z <= 3"


def test_variables_lets_and_multipliers_take_the_labels_of_their_sizes():
    solution = compile_model(FIT, {"X": X}).solve(Y=pd.DataFrame({"p": [1, 2, 0], "q": [5, 1, 0]}))
    assert type(solution["W"]) is np.ndarray
    assert solution.labelled("W").loc["<bmi>", "q"] == pytest.approx(0.5, abs=1e-6)
    assert solution.labelled("Z").loc["ann", "q"] == pytest.approx(3)
    assert solution.labelled("cap").loc["ann", "q"] == pytest.approx(4)
    with pytest.raises(KeyError, match="cap, Z, W"):
        solution.labelled("V")


def test_a_series_lends_its_index_also_along_a_path_but_not_once_it_is_replaced():
    model = compile_model("variable w[n]\nminimize ||w - t c||^2", {"c": pd.Series({"oil": 1.0, "gas": 2.0})})
    assert model.path("t", [1, 3])[1].labelled("w").to_dict() == pytest.approx({"oil": 3, "gas": 6})
    assert list(model.solve(c=[1, 2, 3], t=1).labelled("w").index) == [0, 1, 2]


@pytest.fixture
def shell(tmp_path):
    shell = InteractiveShell(ipython_dir=str(tmp_path), config=Config({"HistoryManager": {"enabled": False}}))
    shell.display_formatter.active_types = shell.display_formatter.format_types
    shell.run_line_magic("load_ext", "karush")
    yield shell
    shell.cleanup()


def test_a_cell_defines_a_model_and_everything_renders(shell):
    model = shell.run_cell_magic("cvx", "fit", "minimize ||X w - y||^2 s.t. w >= 0\n")
    assert shell.user_ns["fit"] is model
    solution, shown = model.solve(X=X, y=[1, 3, 0]), shell.display_formatter.format
    for each in (model, model.gradient(), model.kkt(), model.kkt()(solution), model.dual(), model.derive()):
        assert shown(each)[0]["text/latex"].startswith("$$")
    assert "<td>&lt;bmi&gt;</td><td>1.5</td>" in shown(solution)[0]["text/html"]


def test_a_fault_in_a_cell_is_marked_in_the_cell(shell):
    with pytest.raises(UsageError, match=r"1 \| minimize hubber\(x\)"):
        shell.run_cell_magic("cvx", "", "minimize hubber(x)")
    with pytest.raises(UsageError, match="one name"):
        shell.run_cell_magic("cvx", "minimize x^2", "s.t. x >= 1")
