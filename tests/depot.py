"""Small models with known answers, from closed forms or from two solvers that agree."""

import json
from pathlib import Path

import numpy as np


def _numbers(value):
    """JSON has no infinity, so the cases spell it as a string."""
    return [_numbers(item) for item in value] if isinstance(value, list) else float(value)


CASES = {
    case["id"]: case | {"data": {name: _numbers(value) for name, value in case["data"].items()}}
    for case in json.loads(Path(__file__).with_name("conformance.json").read_text("utf-8"))
}
SOLVABLE = [name for name, case in CASES.items() if case["expect"].get("status") == "optimal"]


def assert_near(got, want, rtol, atol=0.0):
    assert np.shape(got) == np.shape(want)
    assert np.abs(np.subtract(got, want)).max() <= rtol * np.abs(want).max() + atol
