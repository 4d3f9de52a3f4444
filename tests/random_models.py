"""Convex models composed at random. Each is bounded, and x = 0, t = 0, S = 0 is strictly feasible."""

import numpy as np

DECLARATIONS = """parameter A[m, n], B[n, n], b[m], c[n], k[n] > 0, P[n, n] psd, R[n, n] pd, lam >= 0, rho > 0, G[n, n]
variable x[n], t, S[n, n] symmetric, W[n, 2]
"""
VECTORS = ["x", "(x - c)", "(B x + t)", "(k .* x - c)", "(diag(S) - x)", "(W[:, 1] + x)", "cumsum(x)", "(S c + c)"]
OTHER_VECTORS = ["(A x - b)", "diff(x)", "[x; t]", "x[2:n]", "sum(W, cols)", "vec(W)"]
SCALARS = ["t", "(c' x)", "(x[1] - t)", "trace(G S)", "sum(W)", "mean(B x)"]
SYMMETRIC = ["S", "(S + diag(x))", "(B S B' - t eye(n))", "(G S + S G' + P)"]
MATRICES = ["W", "(A W)", "(S - G)", "(W + x [1; 2]')"]

# {v} is a vector of length n, {u} any vector, {s} a scalar, {M} a matrix and {S} a symmetric one.
NONNEGATIVE = [
    *(f"||{{u}}||{kind}" for kind in ("", "^2", "_1", "_inf", "_3", "_1^2", "_{1.5}^1.5", "^3")),
    *(f"sum({entries})" for entries in ("pos({u})", "softplus({u})", "huber({u}, 0.5)", "|{u}|^2.5", "pos({u})^2")),
    *(f"k' {entries}" for entries in ("exp({v})", "|{v}|", "{v}^2", "sqrt(1 + {v}^2)", "(1 / exp({v}))")),
    *(f"||{{M}}||{kind}" for kind in ("_F", "_F^2", "_2", "_*")),
    "{v}' P {v}",
    "{v}' R {v}",
    "{v}' inv(R + S / 9) {v}",
    "sqrt({v}' R {v})",
    "sum(norm({M}, 2, rows))",
    "sum(kl_div(k, 3 + {v}))",
    "sum(kl_div(3 + {v}, k))",
    "(t^2 + t x[1] + x[1]^2 + (x[2] - 1)^2)",
    "|{s}|",
    "exp({s})",
]
CONVEX = [
    "max({u})",
    "log_sum_exp({u})",
    "sum_largest({u}, 2)",
    "lambda_max({S})",
    "sum(log_sum_exp({M}, rows))",
    "sum(max({M}, cols))",
    "sum(max({v}, c, 2 x))",
    "{s}",
]
CONCAVE = [
    "min({u})",
    "k' log(9 + {v})",
    "sum(sqrt(9 + {u}))",
    "sum(entr(9 + {u})) / 9",
    "geo_mean(9 + {u})",
    "lambda_min({S})",
    "log_det(R + S)",
    "sum((9 + {u})^0.3)",
    "log(9 + min({u}))",
]
WEIGHTS = ["", "", "2", "0.3", "lam", "rho", "1/n", "rho/2"]


def random_data(rng):
    n, m = 3, 4
    thin, full = rng.normal(size=(n, 2)), rng.normal(size=(n, n))
    shapes = {"A": (m, n), "B": (n, n), "b": m, "c": n, "G": (n, n)}
    return {name: rng.normal(size=shape) / 2 for name, shape in shapes.items()} | {
        "k": rng.uniform(0.5, 1.5, n),
        "P": thin @ thin.T,
        "R": full @ full.T + np.eye(n),
        "lam": rng.uniform(0.1, 1),
        "rho": rng.uniform(0.5, 2),
    }


def _filled(rng, templates):
    pools = {"v": VECTORS, "u": VECTORS + OTHER_VECTORS, "s": SCALARS, "M": MATRICES, "S": SYMMETRIC}
    text = rng.choice(templates)
    for key, pool in pools.items():
        text = text.replace(f"{{{key}}}", rng.choice(pool))
    return str(text)


def convex_term(rng, depth):
    kind = rng.integers(8 if depth else 4)
    if kind < 4:
        return f"(-{_filled(rng, CONCAVE)})" if kind == 0 else f"({_filled(rng, CONVEX if kind == 1 else NONNEGATIVE)})"
    if kind == 4:
        return f"({_filled(rng, NONNEGATIVE)} / 4)^2"
    first, second = convex_term(rng, depth - 1), convex_term(rng, depth - 1)
    return (f"max({first}, {second})", f"softplus({first})", f"({rng.choice(WEIGHTS)} {first} + {second})")[kind - 5]


def random_model(seed, value_at_zero):
    """The text and its data. `value_at_zero(expression, data)` lets each limit be set just above the origin."""
    rng = np.random.default_rng(seed)
    data = random_data(rng)
    terms = [f"{rng.choice(WEIGHTS)} {convex_term(rng, 1)}" for _ in range(rng.integers(1, 3))]
    objective = " + ".join([*terms, "||x - 2 c||^2 + (t - 1)^2 + ||S - G||_F^2 + ||W - 1||_F^2"])
    constraints = []
    for _ in range(rng.integers(3)):
        term = convex_term(rng, 1)
        constraints.append(f"{term} <= {value_at_zero(term, data) + rng.uniform(0.2, 1):.2f}")
    extras = ["sum(x) = t", "x >= -0.2", "-k/4 <= B x <= k/4", "S << R/4", "x^2 <= k/9 + t", "norm(W, 2, rows) <= k/2"]
    constraints += list(rng.choice(extras, rng.integers(3), replace=False))
    sense = f"minimize {objective}" if rng.integers(3) else f"maximize -({objective})"
    return DECLARATIONS + sense + ("\nsubject to\n" + "\n".join(constraints) if constraints else ""), data
