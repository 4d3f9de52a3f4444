import numpy as np
import pytest
from depot import CASES, SOLVABLE, assert_near

import karush


@pytest.mark.filterwarnings("ignore:.*stopped short")
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "status" in case["expect"]])
def test_a_model_gets_its_known_answer(name):
    case, expect = CASES[name], CASES[name]["expect"]
    solution = karush.compile_model(case["model"]).solve(case["data"])
    assert solution.status in np.atleast_1d(expect["status"])
    if solution.status == "optimal":
        atol = expect.get("atol", 1e-6)
        assert_near(solution.value, expect["value"], 1e-6, atol)
        for variable, value in expect.get("variables", {}).items():
            assert_near(solution[variable], value, 1e-3, 100 * atol)
        for label, value in expect.get("duals", {}).items():
            assert_near(solution.duals[label], value, 1e-3, 100 * atol)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "error" in case["expect"]])
def test_a_faulty_model_gets_its_error(name):
    case, expect = CASES[name], CASES[name]["expect"]
    with pytest.raises(tuple(getattr(karush, kind) for kind in np.atleast_1d(expect["error"]))) as caught:
        karush.compile_model(case["model"]).solve(case["data"])
    assert [word for word in expect["mentions"] if word not in str(caught.value)] == []


@pytest.mark.parametrize("name", SOLVABLE)
def test_the_printed_dual_reaches_the_same_value(name):
    case = CASES[name]
    dual = str(karush.compile_model(case["model"], case["data"]).dual())
    solution = karush.compile_model(dual).solve(case["data"])
    assert solution.status == "optimal"
    assert_near(solution.value, case["expect"]["value"], 1e-5, 1e-5)
