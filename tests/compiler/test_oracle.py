"""Constraints that come from a user's function, against the same constraints written out."""

import itertools
import runpy
from pathlib import Path

import numpy as np
import pytest
from learning_kit import LABEL, X, reference

from karush import compile_model
from karush.errors import BackendError

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "sequence_labelling.py"))
ONE_SLACK = "variable w[8], xi\nminimize 0.01 ||w||^2 + xi s.t. floor: xi >= 0"


def solved(oracle, text=ONE_SLACK, **options):
    return compile_model(text).solve(backend="cutting-plane", options={"oracle": oracle}, **options)


def violated_margins(values):
    is_violated = LABEL * (X @ values["w"]) < 1
    return {"w": X.T @ (LABEL * is_violated) / len(X), "xi": 1}, is_violated.mean()


def test_the_one_slack_svm_is_the_hinge_loss():
    solution = solved(violated_margins, tol=1e-7)
    assert solution.status == "optimal"
    assert solution.value == pytest.approx(reference("hinge").value, rel=1e-6)
    assert solution["xi"] == pytest.approx(np.maximum(1 - LABEL * (X @ solution["w"]), 0).mean())
    assert solution.duals["floor"] == pytest.approx(0, abs=1e-6)


def test_the_floor_takes_what_the_planes_leave():
    solution = solved(lambda values: ({"w": np.eye(8)[0], "xi": 1}, 1.0), tol=1e-8)
    assert (solution.value, solution["xi"], solution.duals["floor"]) == pytest.approx((0.01, 0, 0.98), abs=1e-6)


def test_sequence_labelling_matches_every_labelling_written_out():
    points, labels = EXAMPLE["sequences"](1, 4, np.random.default_rng(3))
    others = [np.array([each]) for each in itertools.product(range(3), repeat=4)]
    rows = np.array([np.ravel(EXAMPLE["features"](points, each)) for each in others])
    data = {"A": np.ravel(EXAMPLE["features"](points, labels)) - rows, "b": [(each != labels).sum() for each in others]}
    listed = compile_model("variable w[d], xi\nminimize 1/2 ||w||^2 + 0.5 xi s.t. A w + xi >= b").solve(data)
    assert EXAMPLE["train"](points, labels, 0.5).value == pytest.approx(listed.value, rel=1e-3)


def test_the_example_beats_labelling_each_position_alone():
    together, alone = EXAMPLE["main"]()
    assert together > alone + 0.1


@pytest.mark.parametrize(
    ("oracle", "complaint"),
    [
        (3, "is a function"),
        (lambda values: None, "wrong form"),
        (lambda values: ({"w": [1, 2], "xi": 1}, 0), "wrong form"),
        (lambda values: ({"v": 1, "xi": 1}, 0), "not a variable"),
        (lambda values: ({"w": 1}, 0), "positive coefficient"),
        (lambda values: ({"xi": 1}, np.nan), "NaN"),
        (lambda values: ({"w": 1e-3, "xi": 1}, 0.0 if values["w"].any() else 1.0), "most violated"),
    ],
)
def test_a_faulty_oracle_is_named(oracle, complaint):
    with pytest.raises(BackendError, match=complaint):
        solved(oracle)


def test_the_model_needs_a_slack():
    with pytest.raises(BackendError, match="slack"):
        solved(violated_margins, "variable w[8]\nminimize ||w||^2")
