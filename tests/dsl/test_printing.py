import re
import shutil
import subprocess
from pathlib import Path

import pytest
from depot import CASES

from karush import compile_model
from karush.dsl.printing import latex_name, latex_words

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.cvx"))
HEAD = "parameter A[n, n], c[n], k, T\nvariable x[n], t\nminimize t\nsubject to\n  "


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "status" in case["expect"]])
def test_a_model_prints_as_text_that_compiles_to_it(name):
    model = compile_model(CASES[name]["model"], CASES[name]["data"])
    assert compile_model(str(model)).problem == model.problem


@pytest.mark.parametrize(
    "text",
    [
        "1/(2 n) ||A x - c||^2 <= t",
        "-c' x - (t - k) = 0",
        "c .* (A x) <= c ./ (k x)",
        "(c' x) c <= x^(1/2)",
        "t^(T) <= t^2 / 2",
        "norm(|x| - c, 1) <= ||x||_{k / (k - 1)}",
        "lo, hi: 0 <= x[2:n] <= 1e-6",
        "[A, x; x', t] >> 0",
    ],
)
def test_a_spelling_is_kept(text):
    assert str(compile_model(HEAD + text)) == HEAD + text


def test_a_let_prints_by_its_name():
    text = "parameter X[n, d]\nvariable w[d]\nlet r = X w - 1\nminimize ||r||^2 + ||r||_1"
    assert str(compile_model(text)) == text


def test_names_become_letters_and_never_commands():
    assert latex_name("lambda_1") == r"\lambda_{1}"
    assert latex_name("x_init") == r"x_{\mathrm{init}}"
    assert latex_name("input_a_b") == r"\mathit{input}_{\mathrm{a\_b}}"
    assert latex_words(r"50% \input{x}") == r"\text{50}\%\text{ }\backslash \text{input}\{\text{x}\}"


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_the_latex_of_an_example_is_well_formed(path):
    latex = compile_model(path).derive().latex()
    assert latex.isascii()
    for opening, closing in ((r"\\left\b", r"\\right\b"), (r"\\begin", r"\\end"), (r"(?<!\\)\{", r"(?<!\\)\}")):
        assert len(re.findall(opening, latex)) == len(re.findall(closing, latex))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")
def test_every_example_typesets(tmp_path):
    pages = "\\newpage\n".join(f"${compile_model(path).derive().latex()}$" for path in EXAMPLES)
    preamble = r"\documentclass{article}\usepackage{amsmath,amssymb}\begin{document}"
    (tmp_path / "all.tex").write_text(preamble + pages + r"\end{document}")
    run = subprocess.run(["pdflatex", "-interaction=nonstopmode", "all.tex"], cwd=tmp_path, capture_output=True)
    assert run.returncode == 0, run.stdout[-2000:]
