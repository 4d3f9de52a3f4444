"""Solutions on disk and in the terminal."""

import csv
import io
import json
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from rich.console import Console

from karush import DataError, KarushError, compile_model, notices
from karush.files import Columns, load_solution, save_solution, write_atomically

LABELS = ["=1+1", "[bold]größe\x1b[2J", "'a,\"b"]

STORED = Path(__file__).parent / "stored"  # as each release wrote them; later releases must still read them


def example(**changes):
    fields = {
        "status": "optimal",
        "value": 1 / 3,
        "message": "",
        "backend": "newton",
        "direction": None,
        "certificate": SimpleNamespace(primal=0.0, dual=1e-12, gap=2e-10, tol=1e-8),
        "variables": {"w": np.array([0.1, -2, 3e-300]), "file": 1.5, "W": np.arange(6.0).reshape(2, 3)},
        "duals": {"w": np.array([0.0, 2.0]), "cube": np.ones((2, 1, 2)), "idle": np.array(0.0)},
        "labels": {"w": LABELS, "W": LABELS},
    }
    return SimpleNamespace(**fields | changes)


@pytest.mark.parametrize("suffix", [".json", ".npz", ".CSV"])
@pytest.mark.parametrize(
    "solution",
    [
        example(),
        example(status="unbounded", value=-np.inf, variables={"x": np.array([np.nan, 1])}, labels={}),
        example(direction={"w": np.array([0, -1.0, 0]), "file": 1.0}),
    ],
)
def test_round_trip(tmp_path, suffix, solution):
    save_solution(solution, tmp_path / f"s{suffix}")
    stored = load_solution(tmp_path / f"s{suffix}")
    assert (stored.status, stored.value, stored.labels) == (solution.status, solution.value, solution.labels)
    assert stored.certificate == vars(solution.certificate)
    np.testing.assert_equal(stored.variables, solution.variables)
    np.testing.assert_equal(stored.duals, solution.duals)
    np.testing.assert_equal(stored.direction, solution.direction or {})
    assert stored.duals["cube"].shape == (2, 1, 2) and os.listdir(tmp_path) == [f"s{suffix}"]


@pytest.mark.parametrize("suffix", [".json", ".npz", ".csv"])
def test_version_1_opens(suffix):
    stored = load_solution(STORED / f"version_1{suffix}")
    assert (stored.status, stored.value, stored.backend, stored.message) == ("unattained", 2.5, "newton", "Kept.")
    np.testing.assert_equal(stored.variables, {"w": [1, -2], "W": [[0, 1, 2], [3, 4, 5]]})
    np.testing.assert_equal((stored.duals, stored.direction), ({"mu": 0.5}, {"w": [0, -1]}))
    assert stored.labels == {"w": ["=a", "größe"]} and stored.certificate["gap"] == 2e-10


@pytest.mark.parametrize("text, message", [('{"format_version": 2}', "later Karush"), ("[1]", "not a stored solution")])
def test_other_files_are_refused(tmp_path, text, message):
    (tmp_path / "s.json").write_text(text)
    with pytest.raises(DataError, match=message):
        load_solution(tmp_path / "s.json")


def test_json_is_strict(tmp_path):
    save_solution(example(value=np.inf, variables={"x": np.array([np.nan, -np.inf])}), tmp_path / "s.json")
    record = json.loads((tmp_path / "s.json").read_text(), parse_constant=pytest.fail)
    assert (record["value"], record["variables"]["x"]) == ("inf", [None, "-inf"])


def test_csv_holds_no_formula(tmp_path):
    save_solution(example(), tmp_path / "s.csv")
    rows = list(csv.reader((tmp_path / "s.csv").read_text(encoding="utf-8").splitlines()))
    assert ["variable", "w", "1", "'=1+1", "0.1"] in rows
    assert [row[-1] for row in rows if row[:3] == ["variable", "w", "2"]] == ["-2.0"]


def test_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    write_atomically(tmp_path / "kept.txt", "old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(KarushError, match="No space left"):
        write_atomically(tmp_path / "kept.txt", "new")
    assert (tmp_path / "kept.txt").read_text() == "old" and os.listdir(tmp_path) == ["kept.txt"]


def words(solution):
    return [line.split() for line in str(solution).splitlines()]


def test_view_shows_labels_as_text_and_active_constraints():
    model = compile_model("variable w[d]\nminimize ||X w - y||^2 s.t. up: w >= 0, idle: sum(w) <= 9")
    solution = model.solve(X=Columns(np.eye(3), LABELS), y=[2, -1, 3], backend="interior-point")
    text, lines = str(solution), words(solution)
    assert ["status", "optimal"] in lines and ["=1+1", "2"] in lines
    assert ["w", ">=", "0", "1", "of", "3", "up[3]", "0,", "2,", "0"] in lines and [
        "sum(w)",
        "<=",
        "9",
        "no",
        "idle",
        "0",
    ] in lines
    assert "[bold]größe" in text and "\x1b" not in text and " \n" not in text


def test_view_shows_the_proof_where_there_is_no_solution():
    assert ["variable", "direction"] in words(compile_model("variable x\nminimize x").solve())
    infeasible = words(compile_model("variable x\nminimize x s.t. x >= 1, x <= 0").solve())
    assert ["constraint", "multiplier", "weight"] in infeasible and ["variable", "value"] not in infeasible


def test_long_variables_are_abridged_to_their_largest_entries():
    model = compile_model(
        "parameter G[1, d]\nvariable w[d], v[d], W[30, 40]\nminimize ||w - G_1||^2 + ||v||^2 + ||W||_F^2"
    )
    lines = words(model.solve(G=Columns(-7 * np.eye(1, 500, 321), [f"gene{i}" for i in range(500)])))
    assert ["gene321", "-7"] in lines and len(lines) < 70


def test_progress_shows_only_on_a_terminal(monkeypatch):
    with notices.progress(Console(file=io.StringIO(), force_terminal=False)) as callback:
        assert callback is None
    monkeypatch.setattr(notices, "PROGRESS_DELAY", 0)
    screen = io.StringIO()
    with notices.progress(Console(file=screen, force_terminal=True, _environ={"TERM": "xterm"})) as callback:
        callback(SimpleNamespace(iteration=17, value=1.5, residual=1e-3))
    assert "iteration 17" in screen.getvalue()
