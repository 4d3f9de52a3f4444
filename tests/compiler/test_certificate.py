"""The certificate accepts what each back end finds, and rejects it once it is corrupted."""

from dataclasses import replace

import numpy as np
import pytest
from depot import CASES

import karush
from karush.backends.program import Candidate
from karush.backends.run import Settings
from karush.compiler.certificate import Certifier
from karush.compiler.router import MODULES, load
from karush.compiler.solving import Request, solve_program

MODEL_FOR = {
    "newton": ["ball-p2-active", "logistic-l2"],
    "interior-point": ["svr-slacks", "maximum-entropy", "max-cut-relaxation", "svdd", "diet"],
    "barrier": ["svm-hard-primal", "log-sum-exp-affine"],
    "smo": ["svm-soft-slacks", "svm-rbf"],
    "coordinate": ["lasso", "logistic-l1-indexed"],
    "highs": ["diet"],
    "projected": ["ball-p2-active"],
    "cutting-plane": ["multiclass-svm-max"],
} | {name: ["logistic-l2"] for name in ("gradient", "cg", "bfgs", "lbfgs", "sgd")}


def program_of(text, data=None):
    return karush.compile_model(text).instance(data).lowered.program


def solved(name, backend):
    program = program_of(CASES[name]["model"], CASES[name]["data"])
    tol = getattr(load(backend), "DEFAULT_TOL", Settings.tol)
    return program, tol, solve_program(program, Request(backend, Settings(tol)))


def test_every_back_end_is_covered():
    assert MODEL_FOR.keys() == MODULES.keys()


@pytest.mark.parametrize(("backend", "name"), [(b, name) for b, names in MODEL_FOR.items() for name in names])
def test_a_corrupted_point_or_multiplier_is_rejected(backend, name):
    program, tol, outcome = solved(name, backend)
    good, random = outcome.verdict.candidate, np.random.default_rng(0)
    assert outcome.status == "optimal" and Certifier(program, tol).optimal(good) <= tol

    def shaken(array):
        return array + 10 * np.sqrt(tol) * np.abs(array).max() * random.uniform(-1, 1, array.shape)

    corrupted = [replace(good, x=shaken(good.x)), replace(good, x=np.full_like(good.x, np.nan))]
    for constraint, multiplier in good.multipliers.items():
        if np.abs(multiplier).max() > 1e-4:
            corrupted += [
                replace(good, multipliers=good.multipliers | {constraint: m}) for m in (shaken(multiplier), -multiplier)
            ]
    corrupted += [replace(good, slopes=good.slopes | {term: shaken(slope)}) for term, slope in good.slopes.items()]
    assert [Certifier(program, tol).optimal(bad) <= tol for bad in corrupted] == [False] * len(corrupted)


@pytest.mark.parametrize("backend", ["interior-point", "highs"])
def test_a_corrupted_ray_is_rejected(backend):
    random = np.random.default_rng(0)
    A = random.normal(size=(12, 3))
    program = program_of("variable x[3]\nminimize sum(x) s.t. A x >= 1", {"A": A})
    ray = solve_program(program, Request(backend)).conflict.ray
    ((constraint, multiplier),) = ray.multipliers.items()
    verdicts = [
        Certifier(program, 1e-8).infeasible(replace(ray, multipliers={constraint: m}))
        for m in (multiplier, -multiplier, 0 * multiplier, multiplier + 1e-5 * random.random(12))
    ]
    assert verdicts == [True, False, False, False]

    program = program_of("variable x[3]\nminimize -x_1 s.t. x_1 - x_2 + x_3 = 1, x_3 >= x_1 - 2 x_2")
    direction = solve_program(program, Request(backend)).direction
    tried = (direction, -direction, 0 * direction, direction + 1e-5 * np.abs(direction).max() * np.eye(3)[0])
    assert [Certifier(program, 1e-8).unbounded(d) for d in tried] == [True, False, False, False]


@pytest.mark.parametrize(
    ("text", "x"),
    [
        ("variable x\nminimize -log(x)", [1e12]),
        ("variable x\nminimize 1e-20 (x - 1)^2", [0.0]),
        ("variable x\nminimize (x - 1e-20)^2", [0.0]),
        ("variable x\nminimize 1e15 + (x - 1)^2", [0.9]),
        ("variable x, y\nminimize 1e9 x + 1e-3 y s.t. x >= 1", [1.0, 0.0]),
        ("variable x, y\nminimize (x - 1e9)^2 + y^2 s.t. y + 1e-30 x >= 1", [1e9, 0.5]),
        ("variable x\nminimize ||x - [1e6; 1e6 + 2]||^2", [1e6 + 1.01]),
        ("variable x\nminimize exp(x)", [-100.0]),
        ("variable x, y\nminimize (x - y)^2 - x", [1e16, 1e16]),
        ("variable x, y\nminimize (x - y)^2 + (x - y - 1)^2", [1e17, 1e17]),
        ("variable x, y\nminimize (x - 1e9)^2 + y s.t. -1 <= y <= 1", [1e9, 0.0]),
        ("variable x[2]\ns.t. x_1 - x_2 >= 1, x_2 >= x_1", [1e12, 1e12]),
        ("variable x[2]\ns.t. x_1 - x_2 >= 1, x_2 >= x_1, -1e20 <= x <= 1e20", [1e18, 1e18]),
        ("variable x, y\nminimize |x| s.t. [x, 1; 1, y] >> 0", [0.0, 1e4]),
        ("variable x[2]\nminimize ||x|| - 1.000001 x_1", [0.0, 0.0]),
    ],
)
def test_a_small_gradient_or_a_large_neighbour_excuses_nothing(text, x):
    assert Certifier(program_of(text), 1e-8).optimal(Candidate(np.array(x))) > 1e-8


def test_multipliers_that_cancel_excuse_nothing():
    program = program_of("variable x[2]\nminimize ||x - [3; 0]||^2 s.t. sum(x) <= 1, sum(x) >= 1")
    huge = {constraint: np.array([1e13]) for constraint in program.constraints}
    assert Certifier(program, 1e-8).optimal(Candidate(np.array([1.0, 0.0]), huge)) > 1e-8


@pytest.mark.parametrize("columns", [1e-6, 1.0, 1e6])
@pytest.mark.parametrize("targets", [1e-6, 1e6])
def test_units_change_no_verdict(columns, targets):
    random = np.random.default_rng(0)
    A, b = random.normal(size=(9, 3)) * [columns, 1, 1], targets * random.normal(size=9)
    best = np.linalg.lstsq(A, b)[0]
    certifier = Certifier(program_of("variable x[3]\nminimize ||A x - b||^2", {"A": A, "b": b}), 1e-8)
    assert certifier.optimal(Candidate(best)) <= 1e-8 < certifier.optimal(Candidate(best * [1.0001, 1, 1]))


@pytest.mark.parametrize(
    "text",
    [
        "variable x[2]\nminimize ||x||_1 s.t. x_1 + x_2 >= 0",
        "variable x[2]\nminimize x_1 s.t. sum(x) = 1, x >= 0",
        "variable x[2]\nminimize ||x - 0.3||^2 s.t. sum(x) <= 1",
        "variable x[2]\nminimize ||[1, 2; 3, 4] x - [1; 7]||",
        "variable x[2]\nminimize ||[1, 2; 3, 4] x - [1; 7]||_inf",
        "variable x[2]\nminimize sum((x - 0.1)^4)",
        "variable x[2]\ns.t. sum(x) = 1, ||x|| <= 3",
    ],
)
def test_an_optimal_value_of_zero_is_certified(text):
    solution = karush.compile_model(text).solve()
    assert solution.status == "optimal" and abs(solution.value) < 1e-9
