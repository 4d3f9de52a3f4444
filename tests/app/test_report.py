import re
import shutil
import sys
from functools import cache
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from app.command_line import karush
from depot import CASES, SOLVABLE
from playwright.sync_api import sync_playwright

from karush import compile_model

EXAMPLES = Path(__file__).parents[2] / "examples"
AWKWARD = '</pre></text><script>console.error(1)</script><img src="a.png"> $\\frac{$ &amp; 名'
PLANE = "variable x, y\n"
MODELS = {
    "optimal": (PLANE + "minimize (x - 2)^2 + y^2 s.t. x + y <= 1", {}, "Certificate"),
    "infeasible": (PLANE + "minimize x s.t. x^2 + y^2 <= 1, x + y >= 3", {}, "Proof of infeasibility"),
    "unbounded": (PLANE + "minimize x + y^2 s.t. x <= y", {}, "The direction of improvement"),
    "unattained": (PLANE + "minimize exp(x) + y^2", {}, "A point near the limit"),
    "local": (PLANE + "minimize (1 - x)^2 + 10 (y - x^2)^2", {"local": True}, "Convexity"),
    "unfinished": (PLANE + "minimize exp(x + y) + x^2 + 9 y^4", {"max_iter": 2}, "The best point found"),
}


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def headings(page):
    return re.findall("<h2>(.*?)</h2>", page)


@cache
def awkward_report():
    X = pd.DataFrame(np.eye(3), columns=[AWKWARD, "$a$", "<b>"])
    return compile_model(f"# {AWKWARD}\nminimize ||X w - y||^2 s.t. w >= 0").solve(X=X, y=[1, -2, 3]).report()


@pytest.fixture
def no_matplotlib(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)


@pytest.mark.filterwarnings("ignore:.*stopped short")
@pytest.mark.parametrize("status", MODELS)
def test_each_status_has_its_own_page(status):
    text, options, heading = MODELS[status]
    page = compile_model(text).solve(**options).report()
    assert f'class="status {status}"' in page
    assert {heading, "Plots", "Lagrangian", "KKT conditions"} <= set(headings(page))
    assert ("Solution" in headings(page)) == (status in ("optimal", "local"))
    assert ("Dual" in headings(page)) == (status != "local")
    assert ('class="no"' in page) == (status == "unfinished")


@pytest.mark.usefixtures("no_matplotlib")
@pytest.mark.parametrize("name", sorted({*SOLVABLE[::6], "lyapunov"}))
def test_a_solved_model_is_derived_in_full_and_every_condition_holds(name):
    page = compile_model(CASES[name]["model"]).solve(CASES[name]["data"]).report()
    assert 'class="yes"' in page and 'class="no"' not in page and "Not derived" not in page
    assert "\\" not in Page(page).text


@pytest.mark.usefixtures("no_matplotlib")
def test_without_matplotlib_the_page_says_how_to_get_plots():
    page = Page(compile_model(MODELS["optimal"][0]).solve().report())
    assert "svg" not in page.tags and 'pip install ".[plot]"' in page.text


@pytest.mark.usefixtures("no_matplotlib")
def test_data_that_breaks_convexity_is_not_called_convex():
    model = compile_model("parameter a\nvariable x in [-1, 1]\nminimize a x^2 + x")
    assert "The data meets this" in model.solve(a=1).report()
    page = model.solve(a=-1, local=True).report()
    assert "The data does not meet this" in page and "Why it is convex" not in page


def test_comments_and_column_names_stay_text():
    page = Page(awkward_report())
    assert not page.tags & {"script", "img", "b"}
    assert page.text.count(AWKWARD) == 3  # the opening, the source and the table
    assert "w[$a$]" in page.text


def test_a_large_solution_is_abridged_to_its_largest_entries():
    c = np.random.default_rng(0).normal(size=50_000)
    c[31_415] = 271.828
    page = compile_model("minimize ||x - c||^2").solve(c=c).report()
    assert "<td>31416</td><td>271.828</td>" in page and "the other 49,980" in page
    assert len(page) < 300_000


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("no Chromium on PATH, so the report was not opened in a browser")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--host-resolver-rules=MAP * ~NOTFOUND"])


def opened(browser, path):
    tab, events = browser.new_page(viewport={"width": 800, "height": 600}), []
    for kind in ("request", "console", "pageerror"):
        tab.on(kind, lambda event: events.append(getattr(event, "url", event)))
    tab.goto(path.as_uri())
    return tab, [event for event in events if event != path.as_uri()]


def test_a_browser_shows_the_page_with_no_error_and_no_request(browser, tmp_path):
    table, svm = EXAMPLES / "data/two_classes.csv", tmp_path / "svm.html"
    assert karush("report", EXAMPLES / "svm.cvx", f"X={table}:-label", f"y={table}:label", "--out", svm).code == 0
    (tmp_path / "awkward.html").write_text(awkward_report(), "utf-8")
    for path in (svm, tmp_path / "awkward.html"):
        tab, events = opened(browser, path)
        assert events == []
        assert tab.evaluate("document.documentElement.scrollWidth") <= 800
        assert tab.locator("svg").first.bounding_box()["height"] > 100
        base, power = (part.bounding_box() for part in tab.locator("msup").first.locator("> *").all())
        assert power["y"] + power["height"] < base["y"] + base["height"]  # so the MathML is typeset


def test_the_browser_test_would_see_a_request(browser, tmp_path):
    (tmp_path / "page.html").write_text('<img src="missing.png">')
    assert (tmp_path / "missing.png").as_uri() in opened(browser, tmp_path / "page.html")[1]
