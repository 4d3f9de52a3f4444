"""Solutions on disk and in the terminal."""

import csv
import io
import json
import os
from types import SimpleNamespace

import numpy as np
import pytest
from rich.console import Console

from karush import DataError, KarushError, terminal
from karush.files import load_solution, save_solution, write_atomically

LABELS = ["=1+1", "[bold]größe\x1b[2J", "'a,\"b"]

# As the first release wrote them. Later releases must still read these.
VERSION_1 = {
    "old.json": '{"format_version": 1, "status": "optimal", "value": 2.5, "variables": {"w": [1.0, -2.0]}, '
    '"duals": {"mu": 0.5}, "certificate": {"gap": 0.0}, "backend": "newton", "labels": {"w": ["a", "b"]}}',
    "old.csv": "kind,name,index,label,value\nsummary,format_version,,,1\nsummary,status,,,optimal\n"
    "summary,value,,,2.5\nsummary,backend,,,newton\ncertificate,gap,,,0.0\n"
    "variable,w,2,b,-2.0\nvariable,w,1,a,1.0\ndual,mu,,,0.5\n",
}


def example(**changes):
    fields = {
        "status": "optimal",
        "value": 1 / 3,
        "message": "",
        "backend": "newton",
        "iterations": 4,
        "seconds": 0.01,
        "certificate": SimpleNamespace(primal=0.0, dual=1e-12, gap=2e-10, tol=1e-8),
        "variables": {"w": np.array([0.1, -2, 3e-300]), "file": 1.5, "W": np.arange(6.0).reshape(2, 3)},
        "duals": {"w": np.array([0.0, 2.0]), "cube": np.ones((2, 1, 2)), "idle": np.array(0.0)},
        "active": {"w": np.array([False, True]), "cube": np.ones((2, 1, 2), bool), "idle": np.array(False)},
        "labels": {"w": LABELS, "W": LABELS},
    }
    return SimpleNamespace(**fields | changes)


@pytest.mark.parametrize("suffix", [".json", ".npz", ".CSV"])
@pytest.mark.parametrize(
    "solution",
    [example(), example(status="unbounded", value=-np.inf, variables={"x": np.array([np.nan, 1])}, labels={})],
)
def test_round_trip(tmp_path, suffix, solution):
    save_solution(solution, tmp_path / f"s{suffix}")
    stored = load_solution(tmp_path / f"s{suffix}")
    assert (stored.status, stored.value, stored.labels) == (solution.status, solution.value, solution.labels)
    assert stored.certificate == vars(solution.certificate)
    np.testing.assert_equal(stored.variables, solution.variables)
    np.testing.assert_equal(stored.duals, solution.duals)
    assert stored.duals["cube"].shape == (2, 1, 2) and os.listdir(tmp_path) == [f"s{suffix}"]


@pytest.mark.parametrize("name", VERSION_1)
def test_version_1_opens(tmp_path, name):
    (tmp_path / name).write_text(VERSION_1[name])
    stored = load_solution(tmp_path / name)
    assert (stored.value, stored["w"].tolist(), stored.duals["mu"]) == (2.5, [1, -2], 0.5)
    assert stored.labels == {"w": ["a", "b"]}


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


def test_view_shows_labels_as_text_and_active_constraints():
    text = terminal.solution_text(example())
    lines = [line.split() for line in text.splitlines()]
    assert ["status", "optimal"] in lines and ["=1+1", "0.1"] in lines
    assert ["w[2]", "1", "of", "2", "0", "2"] in lines and ["idle", "no", "0"] in lines
    assert ["gap", "2.0e-10", "yes"] in lines
    assert "[bold]größe" in text and "\x1b" not in text


def test_long_variables_are_abridged_to_their_largest_entries():
    w = np.zeros(5000)
    w[3210] = -7
    variables = {"w": w, "xi": np.ones(9000), "W": np.ones((300, 400))}
    text = terminal.solution_text(example(variables=variables, labels={"w": [f"gene{i}" for i in range(5000)]}))
    assert ["gene3210", "-7"] in [line.split() for line in text.splitlines()]
    assert len(text.splitlines()) < 70


def test_progress_shows_only_on_a_terminal(monkeypatch):
    with terminal.progress(Console(file=io.StringIO(), force_terminal=False)) as callback:
        assert callback is None
    monkeypatch.setattr(terminal, "PROGRESS_DELAY", 0)
    screen = io.StringIO()
    with terminal.progress(Console(file=screen, force_terminal=True, _environ={"TERM": "xterm"})) as callback:
        callback(SimpleNamespace(iteration=17, value=1.5, residual=1e-3))
    assert "iteration 17" in screen.getvalue()
