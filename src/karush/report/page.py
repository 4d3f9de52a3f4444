"""The report's sections, in reading order: the answer first, then the working."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from importlib.resources import files
from typing import Any

import numpy as np
import scipy.sparse

from karush.compiler.duality import Section
from karush.errors import ConvexityError, KarushError
from karush.model import Model
from karush.report import results, working
from karush.report.figures import figures
from karush.report.markup import Content, Html, joined, maths, table, tag
from karush.solution import WITHOUT_SOLUTION, Solution
from karush.tables import VALUES_IN_A_LINE, in_a_line, number

LONGEST_TITLE = 70
HEAD = Html(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)
CERTIFICATE = (
    "These measures are taken on the model and its data, apart from the method that found the point. They limit how "
    "far it is from feasible, how far its multipliers are from balancing the gradient, and the duality gap."
)
LOCAL_CERTIFICATE = "Without convexity, these measure only how nearly the conditions for a local optimum hold."
POINTS = {"unbounded": "A feasible point", "unattained": "A point near the limit", "unfinished": "The best point found"}


def page(solution: Solution) -> str:
    title, lead = _title(working.opening_comment(solution.model.text))
    style = Html(files("karush.report").joinpath("report.css").read_text("utf-8"))
    sections = [tag("section", tag("h2", heading), body) for heading, body in _sections(solution) if joined(body)]
    header = tag("header", tag("h1", title), tag("p", lead) if lead else "", results.summary(solution))
    head = tag("head", HEAD, tag("title", title), tag("style", style))
    return f"<!DOCTYPE html>\n{tag('html', head, tag('body', header, sections), lang='en')}\n"


def _title(comment: str) -> tuple[str, str]:
    """The opening comment up to its first full stop or colon, if that is short, and the rest."""
    first, *rest = re.split(r"(?<=\w\w)[.:](?: |$)", comment, maxsplit=1)
    if not 0 < len(first) <= LONGEST_TITLE:
        return "Optimisation report", comment
    return first, comment if comment[len(first) :].startswith(":") else "".join(rest)


def _sections(solution: Solution) -> Iterator[tuple[str, Content]]:
    # The problem as it was solved, with the shapes and the unknowns that the data settled.
    model = Model.from_problem(solution.problem, solution.data)
    written = [tag("h3", "As written"), working.source(solution.model.text)]
    yield "Model", [tag("div", maths(model.latex()), kind="line"), written, _data(solution)]
    is_convex = _is_convex(model)
    yield from _answer(solution, is_convex)
    yield "Plots", figures(solution)
    yield "Why it is convex" if is_convex else "Convexity", working.convexity(model.analysis, is_convex)
    yield "Lagrangian", _derived(lambda: working.typeset(model.lagrangian().body))
    yield "KKT conditions", _derived(lambda: _kkt(model, solution, is_convex))
    if is_convex:
        yield "Dual", _derived(lambda: _dual(model))


def _is_convex(model: Model) -> bool:
    try:
        return model.check().is_convex
    except ConvexityError:
        return False


def _data(solution: Solution) -> Content:
    rows = [(name, _described(value)) for name, value in solution.data.items()]
    return [tag("h3", "Data"), table(("name", "value"), rows)] if rows else ""


def _described(value: Any) -> str:
    if not np.ndim(value):
        return number(value)
    if isinstance(value, np.ndarray) and value.ndim == 1 and len(value) <= VALUES_IN_A_LINE:
        return in_a_line(value)
    size = " \N{MULTIPLICATION SIGN} ".join(f"{length:,}" for length in value.shape)
    if scipy.sparse.issparse(value):
        return f"{size} sparse matrix with {value.nnz:,} entries"
    return f"{size} matrix" if value.ndim == 2 else f"vector of {size}"


def _answer(solution: Solution, is_convex: bool) -> Iterator[tuple[str, Content]]:
    constraints = results.constraints(solution)
    if solution.status == "infeasible":
        words = "Added up with these weights, the constraints give an inequality that no point can meet."
        yield "Proof of infeasibility", [tag("p", words), constraints] if constraints else ""
        return
    yield POINTS.get(solution.status, "Solution"), [tag("div", results.variables(solution), kind="tables"), constraints]
    if solution.direction is not None:
        tables = results.arrays(solution, solution.direction, "direction")
        yield "The direction of improvement", tag("div", tables, kind="tables")
    if certificate := results.certificate(solution):
        yield "Certificate", [tag("p", CERTIFICATE if is_convex else LOCAL_CERTIFICATE), certificate]


def _derived(derive: Callable[[], Content]) -> Content:
    """A derivation that is refused must not cost the reader the rest of the page."""
    try:
        return derive()
    except KarushError as error:
        return tag("p", "Not derived. ", results.with_code(error.message))


def _kkt(model: Model, solution: Solution, is_convex: bool) -> Content:
    kkt = model.kkt()
    if solution.status in WITHOUT_SOLUTION:
        return [tag("p", "The model has no solution, so no point meets all of these."), working.typeset(kkt.body)]
    found = kkt(solution)
    if found.subgradients:  # they need the remarks that say what they are
        return [working.typeset(kkt.body), tag("h3", "At this point"), working.residuals(found)]
    return [
        "" if is_convex else tag("p", "Without convexity they do not prove a point best."),
        working.residuals(found),
    ]


def _dual(model: Model) -> Content:
    dual = Section("The dual problem", [[model.dual().problem]])
    parts = [model.dual_function().body, dual, model.recovery(), model.strong_duality()]
    return [[tag("h3", part.title), working.typeset(part)] for part in parts if part.lines]
