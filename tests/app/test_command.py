"""The command, from arguments to exit code."""

import io
import os
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from app.command_line import karush, solved

from karush.files import load_solution

# The nearest point to c = (3, 4) in the unit ball is c/5, at squared distance 16, with multiplier 4.
BALL = "parameter c[n]\nvariable x[n]\nminimize ||x - c||^2\nsubject to\n  ball: ||x||^2 <= 1\n"
SOLVE = ("solve", "ball.cvx", "c=[3,4]")
SLOW = "variable x[2]\nminimize exp(x_1 + 3 x_2) + exp(x_1 - 3 x_2 - 9) + exp(-x_1 + 5)"


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("KARUSH_DEBUG", raising=False)
    Path("ball.cvx").write_text(BALL)


def test_help_imports_neither_sympy_nor_numba():
    run = subprocess.run([sys.executable, "-X", "importtime", "-m", "karush", "solve", "--help"], capture_output=True)
    assert run.returncode == 0 and b"X=train.csv:-label" in run.stdout
    assert b"click" in run.stderr and b"sympy" not in run.stderr and b"numba" not in run.stderr


def test_a_small_solve_loads_no_slow_module():
    words = ["solve", "minimize ||x - c||^2 s.t. x >= 0", "c=[3,-1]"]
    run = subprocess.run([sys.executable, "-X", "importtime", "-m", "karush", *words], capture_output=True, text=True)
    loaded = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert run.returncode == 0 and "sympy" in loaded and not loaded & {"numba", "pandas", "scipy.optimize"}


def test_help_lists_every_command_and_version_prints():
    listed = karush("--help").out.split()
    assert {"solve", "check", "kkt", "dual", "derive", "report", "emit"} <= set(listed)
    assert karush("--version").out.startswith("karush 0.")


def test_json_is_alone_on_standard_output():
    answer = solved(*SOLVE[1:], "--verbose", "--tol", "1e-9", "--seed", "1", "--time-limit", "60")
    assert list(answer) == ["status", "value", "variables", "duals", "certificate", "backend"]
    assert answer["value"] == pytest.approx(16) and answer["variables"]["x"] == pytest.approx([0.6, 0.8], rel=1e-5)
    assert answer["duals"]["ball"] == pytest.approx(4, rel=1e-5) and answer["certificate"]["tol"] == 1e-9


def test_view_has_column_names():
    Path("t.csv").write_text("[red]age,bmi,y\n1,0,2\n0,1,3\n0,0,1\n")
    run = karush("solve", "minimize ||X w - y||^2", "X=t.csv:-y", "y=t.csv:y")
    lines = [line.split() for line in run.out.splitlines()]
    assert run.code == 0 and ["status", "optimal"] in lines and ["[red]age", "2"] in lines and ["bmi", "3"] in lines


def test_model_from_standard_input_and_data_from_a_file(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(BALL.encode())))
    np.savez("d.npz", c=[3, 4])
    assert solved("-", "--data", "d.npz")["value"] == pytest.approx(16)


@pytest.mark.parametrize("name", ["s.json", "s.npz", "s.csv"])
def test_stored_solution_starts_the_next_solve(name):
    assert karush(*SOLVE, "--out", name).code == 0
    assert load_solution(name)["x"] == pytest.approx([0.6, 0.8], rel=1e-5)
    assert solved("ball.cvx", "c=[6,8]", "--start", name, "--out", name)["value"] == pytest.approx(81)


@pytest.mark.parametrize(
    "arguments, status, value",
    [
        (["variable x\nminimize x s.t. x >= 1, x <= 0"], "infeasible", "inf"),
        (["variable x\nminimize x s.t. x <= 0"], "unbounded", "-inf"),
        ([SLOW, "--max-iter", "1", "--backend", "gradient"], "unfinished", None),
    ],
)
def test_other_statuses_exit_with_1(arguments, status, value):
    run = karush("solve", *arguments, "--json")
    assert (run.code, run.json["status"]) == (1, status) and status in run.err
    assert value is None or run.json["value"] == value
    assert status in karush("solve", *arguments).out


def test_local_solution_is_asked_for():
    model = "variable x\nminimize (x^2 - 1)^2 + x"
    assert karush("solve", model).code == 2
    assert solved(model, "--local")["status"] == "local"


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["solve"], "Missing argument"),
        (["solve", "nowhere.cvx"], "no model file"),
        (["solve", "c=1", "ball.cvx"], "The model comes first"),
        ([*SOLVE, "--data", "nowhere.npz"], "Cannot read nowhere.npz"),
        ([*SOLVE, "--start", "ball.cvx"], "ball.cvx"),
        ([*SOLVE, "--tol", "nan"], "greater than 0"),
        ([*SOLVE, "--tol", "2"], "less than 1"),
        ([*SOLVE, "--lam", "1"], "without dashes"),
        (["solve", "ball.cvx"], "c=FILE:COLUMN"),
        (["solve", "ball.cvx", "c=bal.cvx:x"], "Did you mean ball.cvx?"),
        (["solve", "variable x\nminimize sqrt(x)"], "pass --local."),
        ([*SOLVE, "--max-iter", "-1"], "greater than 0"),
        ([*SOLVE, "--decimal", "x"], "--decimal"),
        ([*SOLVE, "--separator", "ab"], "--separator"),
        ([*SOLVE, "--backend", "magic"], "magic"),
        ([*SOLVE, "extra=1"], "extra"),
        (["solve", "parameter target\nvariable x\nminimize |x - target|"], "target"),
        (["check", "variable x\nminimize sqrt(x)"], "^^^"),
        (["kkt", "variable x\nminimize x + * [/bold]"], "[/bold]"),
    ],
)
def test_bad_input_exits_with_2(arguments, message):
    run = karush(*arguments)
    assert (run.code, run.out) == (2, "") and message in run.err and "Traceback" not in run.err


@pytest.mark.parametrize("out", ["s.txt", "nowhere/s.json", "folder.json", "d.json"])
def test_bad_output_path_is_refused_before_the_model_is_read(out):
    Path("folder.json").mkdir()
    Path("d.json").write_text('{"c": [3, 4]}')
    run = karush("solve", "minimize ((", "--data", "d.json", "--out", out)
    assert run.code == 2 and f"Cannot write {out}" in run.err


@pytest.mark.parametrize("stop, code", [(KeyboardInterrupt, 130), (MemoryError, 2), (ZeroDivisionError, 3)])
def test_stopped_run_leaves_no_traceback_and_no_file(stop, code, monkeypatch):
    def fail(*_, **__):
        raise stop

    monkeypatch.setattr("karush.files.read_data", fail)
    run = karush(*SOLVE, "--out", "s.json")
    assert run.code == code and "Traceback" not in run.err
    assert [path.name for path in Path().iterdir()] == ["ball.cvx"]


def test_interrupted_solve_keeps_its_best_point(monkeypatch):
    def press_ctrl_c(step):
        if step.iteration == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr("karush.notices.progress", lambda: nullcontext(press_ctrl_c))
    run = karush("solve", SLOW, "--backend", "gradient", "--out", "s.json")
    assert run.code == 130 and load_solution("s.json").status == "unfinished"


@pytest.mark.parametrize("command, word", [("check", "convex"), ("kkt", "ball"), ("dual", "maximize"), ("derive", "x")])
def test_derivations_print_as_text_and_latex(command, word):
    text, latex = karush(command, "ball.cvx"), karush(command, "ball.cvx", "--latex")
    assert (text.code, latex.code) == (0, 0) and word in text.out and "\\" in latex.out


def test_check_gives_the_proof_on_request():
    assert karush("check", "ball.cvx").out == "convex\n"
    assert "affine" in karush("check", "ball.cvx", "--explain").out


def test_data_in_place_of_the_model_is_named():
    Path("t.csv").write_text("a\n1\n")
    assert "t.csv is a data file" in karush("solve", "t.csv", "ball.cvx").err


def test_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    run = subprocess.run([sys.executable, "-m", "karush", "kkt", "ball.cvx"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (run.returncode, run.stderr) == (1, b"")


def test_printed_dual_is_a_model_with_the_same_value():
    Path("dual.cvx").write_text(karush("dual", "ball.cvx").out)
    assert solved("dual.cvx", "c=[3,4]")["value"] == pytest.approx(16)


def test_emitted_source_runs():
    namespace = {}
    exec(karush("emit", "ball.cvx").out, namespace)
    assert callable(namespace["objective"])


def test_report_is_written():
    assert karush("report", *SOLVE[1:], "--out", "r.html").code == 0
    assert "</html>" in Path("r.html").read_text(encoding="utf-8")
