"""The manual's examples run: Python blocks, `karush` lines in shell blocks, and models."""

import re
import shlex
import shutil
from pathlib import Path

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
import pytest
from app.command_line import karush

from karush import compile_model

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"(?ms)^```(\w*)\n(.*?)^```$")


def blocks(page):
    text = page.read_text("utf-8")
    found = [(match[1], text.count("\n", 0, match.start(2)), match[2]) for match in BLOCK.finditer(text)]
    return [block for block in found if block[0] in ("python", "sh", "cvx")]


def run_commands(script):
    """A line that should fail ends with `# exit N`."""
    for line in script.replace("\\\n", " ").splitlines():
        line = line.removeprefix("uv run ")
        if line.startswith("karush "):
            words, code = shlex.split(line, comments=True)[1:], re.search(r"# exit (\d+)", line)
            run = karush(*(words[:-2] if words[-2:-1] == [">"] else words))
            assert run.code == (int(code[1]) if code else 0), f"{line}\n{run.err}"
            if words[-2:-1] == [">"]:
                Path(words[-1]).write_text(run.out, "utf-8")


PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if blocks(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_of_a_page_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    namespace = {"__name__": "__main__"}
    for language, line, code in blocks(page):
        if language == "python":
            exec(compile("\n" * line + code, page, "exec"), namespace)
        elif language == "cvx":
            compile_model(code)
        else:
            run_commands(code)
    plt.close("all")


def translations():
    table = (ROOT / "docs/from-cvxpy.md").read_text("utf-8").partition("## Expressions")[2]
    for row in re.findall(r"(?m)^\| (`.*) \| (`.*) \|$", table):
        yield from zip(*(re.findall("`(.*?)`", cell.replace(r"\|", "|")) for cell in row), strict=True)


@pytest.mark.parametrize(("theirs", "ours"), list(translations()))
def test_an_expression_has_the_value_of_its_cvxpy_twin(theirs, ours):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4, 4))
    data = {"x": 2 * rng.normal(size=4), "y": rng.uniform(1, 2, 4), "X": X, "P": X @ X.T + np.eye(4)}
    model = f"parameter x[4], y[4], X[4, 4], P[4, 4] pd\nvariable t\nlet twin = {ours}\nminimize t^2"
    wanted = eval(theirs, {"cp": cp, **{name: cp.Constant(value) for name, value in data.items()}}).value
    assert compile_model(model).solve(data)["twin"] == pytest.approx(wanted)
