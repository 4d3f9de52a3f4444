import numpy as np
import pytest

from karush import KarushError
from karush.dsl.elaborate import elaborate, is_as_guessed
from karush.dsl.syntax import parse
from tests.depot import CASES

PROGRAM = "variable x[n]\nminimize c' x + r s.t. A x = b, x <= u"
SHAPES = {"c": (3,), "r": (), "A": (2, 3), "b": (2,), "u": (3,)}


@pytest.mark.parametrize(
    ("change", "is_same"), [({}, True), ({"u": ()}, False), ({"A": (1, 3)}, False), ({"c": (3, 1)}, False)]
)
def test_data_confirms_the_guess_only_with_the_shapes_guessed(change, is_same):
    syntax = parse(PROGRAM)
    assert is_as_guessed(syntax, elaborate(syntax), SHAPES | change) == is_same


def test_a_name_that_data_gives_a_second_reading_is_read_again():
    syntax = parse("variable x[n]\nminimize T c^T x")
    assert not is_as_guessed(syntax, elaborate(syntax), {"c": (3,), "T": ()})


def test_a_confirmed_guess_is_what_the_data_leads_to():
    confirmed = 0
    for case in CASES.values():
        shapes = {name: np.shape(value) for name, value in case["data"].items()}
        try:
            guess = elaborate(syntax := parse(case["model"]))
        except KarushError:
            continue
        if is_as_guessed(syntax, guess, shapes):
            confirmed += 1
            assert elaborate(syntax, shapes) == guess
    assert confirmed
