"""Solving one compiled model many times, and one problem in several spellings."""

import cvxpy as cp
import numpy as np
from sklearn.linear_model import lasso_path

from benchmarks import datasets, workloads
from benchmarks.harness import ACCURACY, Race, best_time, duration, print_heading, print_races, print_row
from karush import compile_model

HEAD = workloads.CLASSIFIER
SPELLINGS = {
    "slacks": workloads.SVM.text,
    "hinge": HEAD + "variable w[d], b\nminimize 1/2 ||w||^2 + C sum([1 - y .* (X w + b)]_+)",
    "index form": HEAD + "variable w[d], b, xi[n] >= 0\nminimize 1/2 ||w||^2 + C sum_i xi_i\n"
    "s.t. y_i (w . X_i + b) >= 1 - xi_i for i = 1..n",
    "dual": HEAD + "variable a[n]\nlet w = X' (y .* a)\nmaximize sum(a) - 1/2 ||w||^2\ns.t. b: y' a = 0, 0 <= a <= C",
}
RESOLVES = 50


def resolving(name, workload, extra, in_cvxpy):
    """New 20 x 5 data for each of a batch of solves. CVXPY holds its data in Parameters."""
    batch = [dict(zip("Xy", datasets.regression(20, 5, seed)), **extra) for seed in range(RESOLVES)]
    model, X, y, w = compile_model(workload.text), cp.Parameter((20, 5)), cp.Parameter(20), cp.Variable(5)
    objective, constraints = in_cvxpy(X @ w - y, w)
    problem = cp.Problem(cp.Minimize(objective), constraints)

    def again(data):
        X.value, y.value = data["X"], data["y"]
        problem.solve(solver="CLARABEL")
        return {"w": w.value}

    checks = [workload.race(name, data) for data in batch]
    return Race(
        f"{RESOLVES} solves of a 20 x 5 {name}",
        lambda: [workload.solve(model, data, ACCURACY) for data in batch],
        {"CVXPY Parameters": [lambda: [again(data) for data in batch]] * 2},
        lambda answers: sum(check.objective(answer) for check, answer in zip(checks, answers)),
        lambda answers: max(np.inf if a is None else check.violation(a) for check, a in zip(checks, answers)),
    )


def path(n, d):
    X, y = datasets.regression(n, d, used=50)
    X = np.asfortranarray(X)
    grid = np.abs(X.T @ y).max() / n * np.geomspace(1, 1e-2, 50)
    model = compile_model(workloads.LASSO.text)

    def ours(tol=ACCURACY):
        solutions = model.path("lam", grid, {"X": X, "y": y}, tol=tol)
        return np.transpose([s["w"] for s in solutions]) if all(s.status == "optimal" for s in solutions) else None

    def values(W):
        return np.square(X @ W - y[:, None]).sum(axis=0) / (2 * n) + grid * np.abs(W).sum(axis=0)

    best = values(ours(1e-9))
    ladder = [lambda tol=10.0**-k: lasso_path(X, y, alphas=grid, tol=tol, max_iter=10**6)[1] for k in range(2, 12)]
    return Race(
        f"50-point lasso path, {n:,} x {d:,}", ours, {"scikit-learn": ladder}, lambda W: (values(W) / best).max()
    )


def spellings(n, d):
    data = dict(zip("Xy", datasets.classification(n, d)), C=1.0)
    first = None
    for name, text in SPELLINGS.items():
        seconds, solution = best_time(lambda text=text: compile_model(text).solve(data))
        answer = np.append(solution["w"], solution.duals["b"] if name == "dual" else solution["b"])
        first = answer if first is None else first
        difference = np.abs(answer - first).max() / np.abs(first).max()
        print_row([f"{name}, {n:,} x {d}", solution.status, duration(seconds), f"{difference:.0e}"])


def races():
    yield resolving(
        "lasso", workloads.LASSO, {"lam": 0.1}, lambda r, w: (cp.sum_squares(r) / 40 + 0.1 * cp.norm1(w), [])
    )
    yield resolving(
        "norm-constrained fit",
        workloads.BALL_FIT,
        {"xi": 1.0},
        lambda r, w: (cp.sum_squares(r), [cp.sum_squares(w) <= 1]),
    )
    yield path(500, 2_000)
    yield path(5_000, 300)


def main(options):
    print_races(races(), options, specialists=True)
    print()
    print_heading("SVM spelling, compilation included", "status", "time", "w and b differ from the first by")
    spellings(5_000, 50)
    spellings(100_000, 20)
