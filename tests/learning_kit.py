"""Small learning problems, on columns that are well or badly scaled, for the methods that are asked for by name."""

from functools import cache

import numpy as np

from karush import compile_model

random = np.random.default_rng(0)
ROWS, COLUMNS = 240, 8
X = random.normal(size=(ROWS, COLUMNS))
UNSCALED = X * np.logspace(-2, 2, COLUMNS)
W = random.normal(size=COLUMNS)
TARGET = X @ W + random.normal(size=ROWS)
LABEL = np.sign(TARGET)
CLASS = 1 + (X @ random.normal(size=(COLUMNS, 3)) + random.normal(size=(ROWS, 3))).argmax(axis=1)
A = random.normal(size=(30, COLUMNS))

SQUARES = "variable w[d]\nminimize ||X w - y||^2"
RIDGE = f"{SQUARES} + ||w||^2"
LOGISTIC = "variable w[d], b\nminimize sum(log(1 + exp(-y .* (X w + b)))) + 1/2 ||w||^2"
SVM = "variable w[d], b, xi[n]\nminimize 1/2 ||w||^2 + sum(xi) s.t. alpha: y .* (X w + b) >= 1 - xi, xi >= 0"
SCORES = "parameter X[n, d], y[n]\nvariable W[d, 3]\nlet Z = X W\n"
FIT, CLASSIFY = {"X": X, "y": TARGET}, {"X": X, "y": LABEL}

MODELS = {
    "ridge": (RIDGE, FIT),
    "unscaled ridge": (RIDGE, FIT | {"X": UNSCALED}),
    "logistic": (LOGISTIC, CLASSIFY),
    "unscaled logistic": (LOGISTIC, CLASSIFY | {"X": UNSCALED}),
    "huber": ("variable w[d]\nminimize sum(huber(X w - y, 0.1))", FIT | {"y": 10 * TARGET}),
    "poisson": ("variable w[d]\nminimize sum(exp(X w)) - y . (X w)", FIT | {"y": random.poisson(np.exp(X @ W / 3))}),
    "softmax": (f"{SCORES}minimize sum(log_sum_exp(Z, rows)) - sum_i Z[i, y_i] + ||W||_F^2", {"X": X, "y": CLASS}),
    "analytic centre": ("variable x[d]\nminimize -sum(log(b - A x))", {"A": A, "b": 3 * A @ W + 0.5}),
    "nested": ("variable w[d]\nminimize exp(||w||^2 / 10) + log_sum_exp((A w - b)^2)", {"A": A, "b": TARGET[:30]}),
    "box": (f"{SQUARES} s.t. 0 <= w <= 1", FIT),
    "l2 ball": (f"{SQUARES} s.t. ||w|| <= 1", FIT),
    "squared l2 ball": (f"{SQUARES} s.t. ||w||^2 <= 2", FIT | {"X": UNSCALED}),
    "l1 ball": (f"{SQUARES} s.t. ||w||_1 <= 1", FIT),
    "simplex": (f"{SQUARES} s.t. sum(w) = 1, w >= 0", FIT),
    "affine set": (f"{SQUARES} s.t. A w = b", FIT | {"A": A[:3], "b": W[:3]}),
    "lasso": (f"{SQUARES} + 100 ||w||_1", FIT),
    "non-negative lasso": (f"{SQUARES} + 100 ||w||_1 s.t. w >= 0", FIT),
    "group lasso": (
        "variable W[d, 3]\nminimize ||X W - Y||_F^2 + 500 sum(norm(W, 2, rows))",
        {"X": X, "Y": X[:, :3] * 2},
    ),
    "entropy": ("variable x[d]\nmaximize sum(entr(x)) + c . x s.t. sum(x) = 1", {"c": W}),
    "svm": (SVM, CLASSIFY),
    "unscaled svm": (SVM, CLASSIFY | {"X": UNSCALED}),
    "hinge": ("variable w[d]\nminimize 0.01 w' w + mean(pos(1 - y .* (X w)))", CLASSIFY),
    "absolute deviations": ("variable w[d]\nminimize ||X w - y||_1", FIT),
    "multiclass svm": (
        f"variable xi[n]\n{SCORES}minimize 1/2 ||W||_F^2 + sum(xi)\n"
        "s.t. xi >= 0\n Z[i, y_i] - Z[i, j] >= 1 - xi_i for i = 1..n, j = 1..3 if j != y_i",
        {"X": X, "y": CLASS},
    ),
}


@cache
def model(name):
    return compile_model(*MODELS[name])


@cache
def reference(name):
    solution = model(name).solve(backend="interior-point")
    assert solution.status == "optimal"
    return solution
