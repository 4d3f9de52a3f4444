"""The textbook methods against the interior-point method, and against their known rates."""

import numpy as np
import pytest
import scipy.sparse
from learning_kit import CLASSIFY, FIT, LOGISTIC, RIDGE, SQUARES, TARGET, X, model, reference

from karush import compile_model
from karush.errors import BackendError

SMOOTH = ["ridge", "unscaled ridge", "logistic", "unscaled logistic", "huber", "poisson", "softmax", "analytic centre"]
SETS = ["box", "l2 ball", "squared l2 ball", "l1 ball", "simplex", "affine set", "lasso", "non-negative lasso"]
KINKED = ["svm", "unscaled svm", "hinge"]
AGREEMENTS = [
    *((method, name, 1e-6) for method in ("gradient", "cg", "bfgs", "lbfgs") for name in [*SMOOTH, "nested"]),
    *(("projected", name, 1e-6) for name in [*SMOOTH, *SETS, "group lasso", "entropy"]),
    *(("sgd", name, 1e-3) for name in [*SMOOTH, *SETS]),
    *(("cutting-plane", name, 1e-3) for name in [*KINKED, "multiclass svm", "logistic"]),
    *((method, name, 1e-2) for method in ("projected", "sgd") for name in [*KINKED, "absolute deviations"]),
    ("projected", "multiclass svm", 1e-2),
    ("sgd", "multiclass svm", 1e-2),
    ("lbfgs", "box", 1e-6),
    ("newton", "nested", 1e-8),
]
EIGENVALUES = 2 * np.linalg.eigvalsh(X.T @ X) + 2  # of the ridge model's Hessian


def agrees(solution, name, accuracy):
    return solution.status == "optimal" and solution.value == pytest.approx(reference(name).value, rel=accuracy)


def unfinished(name, **options):
    with pytest.warns(RuntimeWarning):
        solution = model(name).solve(**options)
    assert solution.status == "unfinished"
    assert np.isfinite(solution.value)
    return solution


@pytest.mark.parametrize(("method", "name", "accuracy"), AGREEMENTS)
def test_defaults_agree_with_the_interior_point_method(method, name, accuracy):
    solution = model(name).solve(backend=method)
    assert agrees(solution, name, accuracy)
    assert solution.backend == method
    assert np.isfinite([step[1:5] for step in solution.history]).all()


@pytest.mark.parametrize("accelerate", [False, True])
@pytest.mark.parametrize("step", ["armijo", "exact", "fixed", 0.005])
def test_step_rules(step, accelerate):
    solution = model("logistic").solve(backend="gradient", options={"step": step, "accelerate": accelerate})
    assert agrees(solution, "logistic", 1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"batch": 8},
        {"average": False},
        {"precondition": False},
        {"step": 0.002},
        {"variance_reduction": False},
        {"variance_reduction": False, "schedule": "sqrt"},
    ],
)
def test_sgd_options(options):
    assert agrees(model("logistic").solve(backend="sgd", options=options), "logistic", 1e-3)


@pytest.mark.parametrize(("schedule", "power"), [("constant", 0), ("sqrt", 0.5), ("harmonic", 1)])
def test_step_schedules(schedule, power):
    history = unfinished("svm", backend="sgd", max_iter=4, options={"step": 1e-3, "schedule": schedule}).history
    assert [step.step for step in history] == pytest.approx(1e-3 / np.arange(1, 5) ** power)


@pytest.mark.parametrize("method", ["gradient", "cg", "bfgs", "lbfgs", "projected", "sgd"])
def test_a_tight_tolerance_is_reached(method):
    solution = model("logistic").solve(backend=method, tol=1e-10)
    assert solution.status == "optimal"
    assert solution["w"] == pytest.approx(reference("logistic")["w"], abs=1e-6)


def test_a_fixed_step_contracts_at_the_textbook_rate():
    low, high = EIGENVALUES[[0, -1]]
    best = np.linalg.solve(X.T @ X + np.eye(X.shape[1]), X.T @ TARGET)
    history = model("ridge").solve(backend="gradient", options={"step": 2 / (low + high)}).history
    errors = np.array([np.linalg.norm(step.x["w"] - best) for step in history])
    ratios, rate = errors[1:] / errors[:-1], (high - low) / (high + low)
    assert ratios.max() <= rate * (1 + 1e-6)
    assert ratios[-1] == pytest.approx(rate, rel=0.02)


def test_iterations_grow_with_the_condition_number_and_acceleration_takes_its_root():
    quadratic = compile_model("variable x[n]\nminimize h . (x - 1)^2 + 1")

    def iterations(condition, accelerate):
        options = {"step": 0.5 / condition, "accelerate": accelerate}
        return quadratic.solve(h=np.linspace(1, condition, 10), backend="gradient", options=options).iterations

    assert 10 < iterations(320, False) / iterations(20, False) < 22
    assert iterations(320, True) / iterations(20, True) < 7


def test_newton_converges_quadratically():
    best = reference("logistic")
    history = model("logistic").solve(backend="newton", tol=1e-12, options={"exact": True}).history
    errors = np.array([np.linalg.norm(step.x["w"] - history[-1].x["w"]) for step in history[:-1]])
    near = errors[(errors < 0.5) & (errors > 1e-13)]
    assert history[-1].value == pytest.approx(best.value)
    assert len(near) >= 3
    assert (near[1:] <= near[:-1] ** 2).all()


def test_exact_line_search_zigzags_at_right_angles():
    history = model("ridge").solve(backend="gradient", options={"step": "exact", "precondition": False}).history
    moves = np.diff([step.x["w"] for step in history[:5]], axis=0)
    moves /= np.linalg.norm(moves, axis=1, keepdims=True)
    assert np.abs((moves[1:] * moves[:-1]).sum(axis=1)).max() < 1e-6


@pytest.mark.parametrize(
    ("method", "options"), [("gradient", {}), ("projected", {}), ("sgd", {}), ("sgd", {"variance_reduction": False})]
)
def test_a_diverging_step_gets_a_message(method, options):
    solution = unfinished("ridge", backend=method, options=options | {"step": 1.0})
    assert "step size 1 diverges" in solution.message
    assert np.isfinite(solution["w"]).all()


@pytest.mark.parametrize(
    ("method", "name"),
    [("gradient", "huber"), ("lbfgs", "huber"), ("sgd", "huber"), ("projected", "svm"), ("cutting-plane", "svm")],
)
def test_limits_keep_the_best_point_and_its_gap(method, name):
    solution = unfinished(name, backend=method, max_iter=3)
    assert solution.iterations == 3
    assert reference(name).value <= solution.value <= 1.01 * min(step.value for step in solution.history)
    assert solution.certificate.error > solution.certificate.tol
    assert "time limit" in unfinished(name, backend=method, time_limit=1e-9).message


@pytest.mark.parametrize("method", ["gradient", "lbfgs", "sgd", "cutting-plane"])
def test_an_interruption_keeps_the_best_point(method):
    def interrupt(step):
        raise KeyboardInterrupt

    assert "interrupted" in unfinished("logistic", backend=method, callback=interrupt, tol=1e-12).message


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("method", ["projected", "sgd"])
@pytest.mark.parametrize(
    "objective", ["sum(pos(1 - y .* (X w + b))) + 0.1 ||w||_1", "||X w + b - y||^2 + ||w||_1", "||X w + b - y||_1"]
)
def test_nearly_parallel_columns_fool_no_method(method, objective):
    awkward = compile_model(f"variable w[d], b\nminimize {objective}", CLASSIFY | {"X": X + 100})
    solution = awkward.solve(backend=method, max_iter=60)
    is_accurate = solution.value <= awkward.solve().value * (1 + solution.certificate.tol)
    assert is_accurate or solution.status == "unfinished"


def test_the_seed_fixes_sgd():
    first, again, other = (model("logistic").solve(backend="sgd", seed=seed)["w"] for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()


@pytest.mark.parametrize("sparse", [False, True])
def test_sgd_needs_few_epochs_on_many_rows(sparse):
    random = np.random.default_rng(1)
    rows = random.normal(size=(40_000, 6)) * (random.random((40_000, 6)) < 0.5) * np.logspace(-1, 2, 6)
    data = {
        "X": scipy.sparse.csr_array(rows) if sparse else rows,
        "y": np.sign(rows[:, 1] + random.normal(size=40_000)),
    }
    logistic = compile_model(LOGISTIC, data)
    solution = logistic.solve(backend="sgd")
    assert solution.status == "optimal"
    assert solution.iterations <= 4
    assert solution.value == pytest.approx(logistic.solve().value, rel=1e-3)


def test_cutting_planes_bound_the_optimum_from_below():
    solution = model("hinge").solve(backend="cutting-plane", tol=1e-7)
    best = reference("hinge").value
    assert all(step.value - step.gap <= best + 1e-8 <= step.value + 2e-8 for step in solution.history)
    assert agrees(solution, "hinge", 1e-7)


def test_multipliers_come_back_under_their_labels():
    assert model("svm").solve(backend="cutting-plane", tol=1e-8).duals["alpha"] == pytest.approx(
        reference("svm").duals["alpha"], abs=1e-3
    )
    for name in ("l2 ball", "l1 ball", "simplex", "affine set"):
        found = model(name).solve(backend="projected").duals
        for label, dual in reference(name).duals.items():
            assert found[label] == pytest.approx(dual, rel=1e-3, abs=1e-2)


@pytest.mark.parametrize("method", ["gradient", "cg", "bfgs", "lbfgs", "projected"])
def test_models_without_a_minimiser(method):
    assert compile_model("variable w[2]\nminimize w_1^2 + w_2").solve(backend=method).status == "unbounded"
    separable = compile_model("variable w[d]\nminimize sum(softplus(-y .* (X w)))")
    assert separable.solve(X=X, y=np.sign(X[:, 0]), backend=method).status == "unattained"


def test_an_empty_set_is_infeasible():
    assert compile_model(f"{SQUARES} s.t. w >= 0, sum(w) = -1").solve(FIT, backend="projected").status == "infeasible"


@pytest.mark.parametrize(
    ("method", "text", "reason"),
    [
        ("gradient", f"{SQUARES} + ||w||_1", "not smooth"),
        ("cg", f"{SQUARES} s.t. w >= 0", "bounds"),
        ("lbfgs", f"{SQUARES} s.t. total: sum(w) = 1", "total"),
        ("projected", f"{SQUARES} s.t. cut: X w <= y", "cut"),
        ("sgd", "variable w[d]\nminimize ||w||^2 + log_sum_exp(X w - y)", "sum over rows"),
        ("cutting-plane", "variable w[d]\nminimize ||X w - y||_1", "regulariser"),
    ],
)
def test_refusals_name_the_cause_and_the_methods_that_can(method, text, reason):
    with pytest.raises(BackendError, match=f"(?s){reason}.*interior-point"):
        compile_model(text).solve(FIT, backend=method)


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("gradient", {"step": -1}),
        ("gradient", {"step": "wolfe"}),
        ("gradient", {"accelerate": "yes"}),
        ("lbfgs", {"memory": 0}),
        ("sgd", {"batch": 2.5}),
        ("sgd", {"schedule": "cosine"}),
    ],
)
def test_bad_options_are_refused(method, options):
    with pytest.raises(BackendError, match=next(iter(options))):
        compile_model(RIDGE).solve(CLASSIFY, backend=method, options=options)
