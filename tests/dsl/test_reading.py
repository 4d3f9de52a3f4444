"""How text is read: notation, precedence, and what is inferred of names, shapes and sizes."""

import pickle

import pytest

from karush.dsl.elaborate import NeedsData, elaborate, signature
from karush.dsl.printing import to_text
from karush.dsl.syntax import canonical_name, parse

HEADER = "parameter A[n, n], B[n, m], c[n], lam, p\nvariable x[n], y[n], s, t, X[n, n]\n"


def typed(text, **shapes):
    return elaborate(parse(text), shapes)


def declarations(text, **shapes):
    lines = to_text(typed(text, **shapes)).split("\n")
    return "; ".join(line for line in lines if line.startswith(("parameter", "variable")))


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("lam/2 s", "(lam/2) * s"),
        ("-s^2", "-(s^2)"),
        ("s^2^p", "s^(2^p)"),
        ("s^2/2 + s**2", "(s^2)/2 + s^2"),
        ("2s - 2e-1t", "2 * s - 0.2 * t"),
        ("x . c .* y", "dot(x, c .* y)"),
        ("c .* A x . y", "dot(c .* (A x), y)"),
        ("sum_i x_i c_i + s", "x' c + s"),
        ("-c' x", "-(c' x)"),
        ("x^T A @ y + x^Tc + x.T @ c", "dot(x, A y) + dot(x, c) + dot(x, c)"),
        ("c' (B B') x", "c' (B (B' x))"),
        ("x' y c' x", "dot(x, y) dot(c, x)"),
        ("(x' + c') y", "dot(x + c, y)"),
        ("1' A x", "sum(A x)"),
        ("<x, y> + lam ⟨A, X⟩", "x . y + lam (A . X)"),
        ("||s| - |t||", "abs(abs(s) - abs(t))"),
        ("|s||t|", "abs(s) abs(t)"),
        ("|s - lam |t||", "abs(s - lam abs(t))"),
        ("|||x| - c||_1", "norm(abs(x) - c, 1)"),
        ("||x - ||y|| c||", "norm(x - norm(y, 2) c, 2)"),
        ("||x||_{p/(p-1)}^p", "norm(x, p/(p-1))^p"),
        ("||x||^2_2 + ‖x‖_∞", "norm(x)^2 + norm(x, inf)"),
        ("||X||_2 + ||X||_* + ||X||_F", "spectral_norm(X) + nuclear_norm(X) + norm(X, fro)"),
        ("lam[1 - s]_+ + (t)_{+}", "lam pos(1 - s) + pos(t)"),
        ("lam(s + t)^2", "lam * (s + t)^2"),
        ("X_{1,2} + x_n + x₂", "X[1, 2] + x[n] + x[2]"),
        ("s log s + e^t + 2^t", "s log(s) + exp(t) + exp(t log(2))"),
        ("sum(x[[1; 3]])", "sum(x[[1, 3]])"),
        ("||(s, t)||", "||[s; t]||"),
        ("sum([A, 0; 0, B])", "sum([A, zeros(n, m); zeros(n, n), B])"),
        ("trace(X + lam I)", "trace(X + lam eye(n))"),
        ("s +\n t # a comment\n - (lam\n + p)", "s + t - (lam + p)"),
    ],
)
def test_expression(written, meant):
    assert typed(f"{HEADER}minimize {written}") == typed(f"{HEADER}minimize {meant}")


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("s >= 0\n-t <= 1", "s >= 0, -t <= 1"),
        ("s +\n t\n <= 1", "s + t <= 1"),
        ("s, t >= 0", "s >= 0, t >= 0"),
        ("x in [0, 1]", "0 <= x <= 1"),
        ("x ⪰ 0, X ⪯ A", "x >= 0, X << A"),
        ("x' A <= c'", "A' x <= c"),
        ("x_i >= 0, 1 <= i <= n", "x >= 0"),
        ("x_i >= 0   i = 1, ..., n", "x >= 0"),
        ("0 <= s, s <= 1", "0 <= s <= 1"),
        ("alpha_i: x_i == 0 for i in 1, 2, ..., n", "alpha: x = 0"),
    ],
)
def test_constraints(written, meant):
    assert typed(f"{HEADER}subject to {written}") == typed(f"{HEADER}s.t. {meant}")


def test_the_objective_may_be_given_a_name():
    assert typed("Minimize: J(w) = w^2") == typed("let J = w^2\nminimize J")
    assert typed("w* = argmin_w ||X w - y||") == typed("minimize over w: ||X w - y||")


def test_constraints_go_on_after_a_let():
    assert len(typed(f"{HEADER}s.t. s >= 0\n let r = A x\n r = c").constraints) == 2


def test_multipliers_are_numbered_by_relation():
    problem = typed(f"{HEADER}s.t. 0 <= x <= 1, in: s = t\n sum(y) = 1\n lo, hi: 0 <= s <= 1")
    assert [link.label for link in problem.constraints] == ["lambda_1", "lambda_2", "in", "nu_4", "lo", "hi"]


@pytest.mark.parametrize(
    ("text", "shapes", "expected"),
    [
        ("minimize ||Phi w - y||^2 s.t. ||w||^2 <= xi", {}, "parameter Phi[n, d], y[n], xi; variable w[d]"),
        ("minimize ||A x - b|| + lam ||x||_1", {}, "parameter A[m, n], b[m], lam; variable x[n]"),
        ("minimize c' x s.t. l <= x", {"c": (3,), "l": ()}, "parameter c[n], l; variable x[n]"),
        ("minimize ||X w - y||", {"X": (4, 1), "y": (4, 1)}, "parameter X[n, d], y[n]; variable w[d]"),
        ("minimize ||X W - Y||_F", {"X": (4, 2), "Y": (4, 3)}, "parameter X[n, d], Y[n, k]; variable W[d, k]"),
        ("minimize x^2 - 2x", {}, "variable x"),
        ("minimize x_1^2 + x_3^2", {}, "variable x[3]"),
        ("min_{w, b} ||X w + b - y||", {}, "parameter X[n, d], y[n]; variable w[d], b"),
        ("min_{x, s} c' x s.t. A x + s = b, s >= 0", {}, "parameter c[n], A[m, n], b[m]; variable x[n], s[m]"),
        ("min_{x, t} t s.t. |A x - b| <= t", {"A": (3, 2), "b": (3,)}, "parameter A[m, n], b[m]; variable x[n], t"),
        ("variable x[n]\nminimize ||x - x_1||", {"x_1": (3,)}, "parameter x_1[n]; variable x[n]"),
        ("variable x[n]\nminimize ||x - x_0|| + max_load", {}, "parameter x_0[n], max_load; variable x[n]"),
        ("variable x[n]\nminimize ||diff(x) - g||", {}, "parameter g[n - 1]; variable x[n]"),
        ("variable X[n, n], Y[n, n]\nminimize -log_det(X) + trace(Y)", {}, "variable X[n, n] symmetric, Y[n, n]"),
        ("variable x in R^n_+, P ∈ S^n_{++}, Z in R^{n×2}", {}, "variable x[n] >= 0, P[n, n] pd, Z[n, 2]"),
        ("parameter a in (0, 1] default 1/2, b in [0, inf)", {}, "parameter a in (0, 1] default 1/2, b >= 0"),
        ("variable class, np, lambda\nminimize class + np + λ", {}, "variable class, np, lambda"),
    ],
)
def test_inferred_declarations(text, shapes, expected):
    assert declarations(text, **shapes) == expected


def test_the_variable_may_have_to_wait_for_data():
    with pytest.raises(NeedsData, match="`x` and `a`"):
        typed("minimize ||x - a||")
    assert declarations("minimize ||x - a||", x=(2,)) == "parameter x[n]; variable a[n]"


def test_signature_ignores_sizes_and_declared_names():
    syntax = parse("parameter y[n]\nminimize ||X w - y||")
    assert signature(syntax, {"X": (9, 3), "y": (9,)}) == signature(syntax, {"X": (50, 7)})
    assert signature(syntax, {"X": (9, 3)}) != signature(syntax, {"X": (9, 1)})


def test_spans_point_into_the_original_text():
    objective = typed("minimize ‖Φ w − y‖₂² + λ ‖w‖₁").objective
    assert [term.span.text for term in objective.args] == ["‖Φ w − y‖₂²", "λ ‖w‖₁"]


def test_names_have_one_spelling():
    assert [canonical_name(name) for name in ("λ₁", "Φ", "ϵ", "x_max")] == ["lambda_1", "Phi", "epsilon", "x_max"]


def test_syntax_can_be_pickled():
    syntax = parse(f"{HEADER}minimize sum_i |x_i| s.t. a: A x = c")
    assert elaborate(pickle.loads(pickle.dumps(syntax))) == elaborate(syntax)
