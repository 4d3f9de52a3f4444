"""A solution and its derivations as HTML."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from karush.solution import Solution


def report_html(solution: Solution) -> str:
    """One page on a model and its solution, which needs no network and no script."""
    from karush.report.page import page  # a notebook's tables need none of the derivations

    return page(solution)
