"""Models too large for the memory are refused before it is asked for."""

import numpy as np
import pytest

from karush import KarushError, ShapeError, compile_model
from karush.backends import memory

LONG = np.linspace(0, 1, 20_000)


@pytest.fixture(autouse=True)
def small_machine(monkeypatch):
    monkeypatch.setattr(memory, "capacity", lambda: 1e9)


@pytest.mark.parametrize(
    ("objective", "marked"),
    [
        ("sum(ones(10^4, 10^4))", "ones(10^4, 10^4)"),
        ("||(eye(n) + 1) x||", "eye(n) + 1"),
        ("||inv(eye(n)) x||", "inv(eye(n))"),
        ("sum(|x y'|)", "|x y'|"),
        ("sum_i sum_j |x_i - x_j|", "|x_i - x_j|"),
        ("||exp(rbf([y, y], 1)) x||", "rbf([y, y], 1)"),
        ("sum(kron(y, y))", "kron(y, y)"),
        ("||conv(y, x)||_1 + y' x", "conv(y, x)"),
        ("lambda_max(diag(x))", "diag(x)"),
        ("sum_{i=1}^{10^8} |x_1 - i|", "|x_1 - i|"),
    ],
)
def test_the_array_that_does_not_fit_is_marked(objective, marked):
    with pytest.raises(ShapeError, match="GB are needed") as caught:
        compile_model(f"parameter y[n]\nvariable x[n]\nminimize x' x + {objective}").solve(y=LONG)
    assert caught.value.span.text == marked


def test_values_that_are_asked_for_later_are_refused_too():
    model = compile_model("variable x[n]\nlet Z = x y'\nminimize log_sum_exp(x) + ||x - y||^2", {"y": LONG})
    solution = model.solve()
    for ask in (lambda: solution["Z"], lambda: model.hessian()(x=LONG)):
        with pytest.raises(ShapeError, match="GB are needed"):
            ask()


def test_identities_and_running_sums_stay_sparse():
    text = "variable x[n]\nminimize ||(eye(n) + diag(y)) x||^2 s.t. sum_{j <= i} x_j = i for i = 1..n"
    assert compile_model(text).solve(y=LONG).value == pytest.approx(((1 + LONG) ** 2).sum())


def doubling(step, times):
    lets = "".join(f"let a{k + 1} = {step.replace('@', f'a{k}')}\n" for k in range(times))
    return f"variable x\nlet a0 = x\n{lets}minimize a{times}"


@pytest.mark.parametrize("text", ["variable x\nminimize x^(9^9^9)", "variable x[9^9^9^9]", doubling("@ @", 15)])
def test_towers_are_refused(text):
    with pytest.raises(KarushError):
        compile_model(text).solve()


def test_a_formula_too_long_to_print_is_refused():
    with pytest.raises(KarushError, match="characters"):
        str(compile_model(doubling("max(@, 2 @ + 1)", 14).replace("x\n", "x" * 200 + "\n")).problem.objective)
