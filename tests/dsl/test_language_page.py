"""The reference page against the language."""

import re
import runpy
from pathlib import Path

import pytest

from karush import compile_model
from karush.compiler import room
from karush.dsl import limits

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "language.md").read_text("utf-8")


def test_table_of_functions_is_current():
    updated = runpy.run_path(str(DOCS / "update_functions.py"))["updated"]
    assert updated(PAGE) == PAGE, "run docs/update_functions.py"


@pytest.mark.parametrize("text", re.findall(r"```cvx\n(.*?)```", PAGE, re.DOTALL))
def test_models_are_convex(text):
    assert compile_model(text).analysis.is_convex


def test_limits_are_those_in_force():
    stated = re.findall(r"\d[\d,]*\d|\d", PAGE.partition("## Limits")[2])
    in_force = limits.TEXT_LENGTH, limits.NESTING, limits.TREE_SIZE, limits.TREE_DEPTH, limits.INDICES, limits.ENTRIES
    in_force += room.VARYING_BYTES, room.CONSTANT_BYTES, limits.PRINTED_LENGTH
    assert stated == [f"{limit:,}" for limit in in_force]
