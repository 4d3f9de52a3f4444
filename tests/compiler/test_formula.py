"""Formulas as text, as SymPy and as callables, and the emitted module as a program of its own."""

import ast
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
import sympy
from numpy.testing import assert_allclose
from scipy.special import expit

from karush import DataError, ShapeError, compile_model
from karush.compiler.calculus import gradient, hessian
from karush.compiler.emit import emit_module
from karush.compiler.formula import Formula

LOGISTIC = """
parameter X[n, d], y[n] in {-1, 1}, lam > 0 default 2
variable w[d], b
minimize 1/n sum(softplus(-y .* (X w + b))) + lam/2 ||w||^2
s.t. ball: ||w|| <= 3, floor: b >= -1
"""
rng = np.random.default_rng(0)
X, y, w = rng.normal(size=(6, 3)), np.array([1.0, -1, 1, 1, -1, -1]), rng.normal(size=3)
POINT = {"X": X, "y": y, "w": w, "b": 0.5}
LOSS_SLOPE = -X.T @ (y * expit(-y * (X @ w + 0.5))) / 6


def derived(text, derive=gradient, **options):
    problem = compile_model(text).problem
    return Formula(derive(problem.objective, problem.variables[0].symbol, known=problem), problem, **options)


def emitted(text):
    module = {}
    exec(emit_module(compile_model(text).problem), module)
    return module


def test_call_by_mapping_or_keyword_with_defaults_and_kept_data():
    assert_allclose(derived(LOGISTIC)(POINT), LOSS_SLOPE + 2 * w)
    assert_allclose(derived(LOGISTIC)(POINT, lam=5), LOSS_SLOPE + 5 * w)
    assert_allclose(derived(LOGISTIC, data={"X": X, "y": y})(w=list(w), b=0.5), LOSS_SLOPE + 2 * w)
    assert_allclose(derived(LOGISTIC)(POINT, X=scipy.sparse.csr_matrix(X)), LOSS_SLOPE + 2 * w)


def test_only_the_names_in_use_are_needed():
    assert_allclose(derived("variable w[d]\nminimize ||X w - y||^2", hessian)(X=X), 2 * X.T @ X)
    identity = derived("variable w[d]\nminimize ||w - y||^2", hessian)
    for given in ({"w": w}, {"y": w}, {"d": 3}):
        assert_allclose(identity(given), 2 * np.eye(3))
    with pytest.raises((DataError, ShapeError), match="d"):
        identity()


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"w": w[:2]}, ShapeError, "w"),
        ({"lamb": 1.0}, DataError, "lamb"),
        ({"y": 2 * y}, DataError, "y"),
        ({"b": np.nan}, DataError, "b"),
    ],
)
def test_bad_values_are_named(change, error, words):
    with pytest.raises(error, match=words):
        derived(LOGISTIC)(POINT | change)


def test_missing_and_unnamed_values():
    with pytest.raises(DataError, match="w"):
        derived(LOGISTIC)(X=X, y=y, b=0)
    with pytest.raises(DataError, match="mapping"):
        derived(LOGISTIC)(w)


def test_result_is_not_the_callers_array():
    assert not np.shares_memory(derived("variable w[d]\nminimize 1/2 ||w||^2")(w=w), w)


def test_hessian_of_a_tall_problem_forms_no_square_of_its_height():
    tall, bends = rng.normal(size=(4000, 3)), derived("variable w[d]\nminimize log_sum_exp(X w)", hessian)
    tracemalloc.start()
    value = bends(X=tall, w=np.zeros(3))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_allclose(value, np.cov(tall.T, bias=True))
    assert peak < 50 * tall.nbytes


def test_sympy_form_has_the_same_value():
    formula = derived("parameter X[3, 2], y[3]\nvariable w[2]\nminimize ||X w - y||^2 + sum(exp(w)) + (y' X w)^2")
    values = {"X": X[:3, :2], "y": y[:3], "w": w[:2]}
    explicit = {symbol: sympy.Matrix(values[symbol.name]) for symbol in formula.sympy.atoms(sympy.MatrixSymbol)}
    assert_allclose(np.array(formula.sympy.subs(explicit).doit().as_explicit(), float).ravel(), formula(values))
    assert formula._repr_latex_() == f"$${formula.latex()}$$"


def test_emitted_module_runs_without_karush(tmp_path):
    call = f"print(gradient({w.tolist()}, 0.5, X={X.tolist()}, y={y.tolist()})['w'].tolist())"
    script = tmp_path / "model.py"
    script.write_text(f"import sys; sys.modules['karush'] = None\n{emit_module(compile_model(LOGISTIC).problem)}{call}")
    printed = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True, timeout=60).stdout
    assert_allclose(ast.literal_eval(printed), LOSS_SLOPE + 2 * w)


def test_emitted_constraints_follow_the_lagrangian():
    found = emitted(LOGISTIC)["constraints"](**POINT)
    assert_allclose([found["ball"], found["floor"]], [np.linalg.norm(w) - 3, -1.5])


def test_emitted_names_are_safe():
    module = emitted("""
    # \"\"\" + str(1 / 0) + \"\"\" coding: utf-7
    parameter np[int, map], lambda, class[int], t1 default 2 lambda
    variable dense[map]
    minimize t1 ||np dense - class||^2 + lambda sum(softplus(2 dense)) / int
    """)
    found = module["gradient"](w, np_=X, lambda_=3, class_=y)["dense"]
    assert_allclose(found, 12 * X.T @ (X @ w - y) + expit(2 * w))


def test_emitted_products_run_right_to_left():
    source = emit_module(compile_model("parameter X[n, d]\nvariable w[d]\nminimize sum(exp((X' X) w))").problem)
    assert "X.T @ (X @ w)" in source
    assert "X.T @ X @ w" not in source
