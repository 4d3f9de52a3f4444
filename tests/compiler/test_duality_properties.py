"""What duality promises, on models composed at random."""

import numpy as np
import pytest
from random_models import DECLARATIONS, random_model

from karush import compile_model
from karush.compiler.formula import Formula

ORIGIN = {"x": np.zeros(3), "t": 0, "S": np.zeros((3, 3)), "W": np.zeros((3, 2))}


def value_at_zero(expression, data):
    problem = compile_model(f"{DECLARATIONS}minimize {expression}").problem
    return Formula(problem.objective, problem)(data | ORIGIN)


@pytest.fixture(scope="module", params=[*range(20), 33])
def solved(request):
    text, data = random_model(request.param, value_at_zero)
    model = compile_model(text)
    solution = model.solve(data)
    assert solution.status == "optimal"
    return model, data, solution


def test_the_dual_and_its_dual_reach_the_primal_value(solved):
    model, data, solution = solved
    for _ in range(2):
        model = model.dual()
        assert model.solve(data).value == pytest.approx(solution.value, rel=1e-5)


def test_the_recovery_rules_give_the_primal_point(solved):
    model, data, solution = solved
    recovered = model.recovery()(model.dual().solve(data))
    assert recovered.keys() & solution.variables.keys()
    for name in recovered.keys() & solution.variables.keys():
        np.testing.assert_allclose(recovered[name], solution[name], atol=2e-3)


def test_the_kkt_conditions_hold_at_the_solution_alone(solved):
    model, _, solution = solved
    assert model.kkt()(solution)
    assert not model.kkt()(solution, x=solution["x"] + 0.02)


def test_the_dual_function_is_never_above_the_optimum(solved):
    model, data, solution = solved
    rng = np.random.default_rng(0)
    multipliers = {}
    for constraint in model.problem.all_constraints:
        draw = rng.uniform(0.1, 1, np.shape(solution.duals[constraint.label]))
        multipliers[constraint.label] = draw @ draw.T if constraint.comparison == "<<" else draw
    least = solution.value if model.problem.sense == "minimize" else -solution.value
    bound = model.dual_function()(data | multipliers)
    assert -np.inf < bound <= least + 1e-6 * abs(least)
    assert bound <= model.lagrangian()(data | multipliers | solution.variables) + 1e-6 * abs(least)


def test_the_dual_function_reaches_the_optimum(solved):
    model, _, solution = solved
    side = 1 if model.problem.sense == "minimize" else -1
    assert side * model.dual_function()(solution) == pytest.approx(solution.value, rel=1e-5)


def test_printing_and_reading_gives_the_same_model(solved):
    model = solved[0]
    for each in (model, model.dual()):
        assert compile_model(str(each)).problem == each.problem
