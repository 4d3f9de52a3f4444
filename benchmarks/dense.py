"""Dense learning problems against CVXPY, with both sides building the model inside the timer."""

import numpy as np

from benchmarks import datasets, workloads
from benchmarks.harness import print_races

SIZES = ((2_000, 200), (20_000, 50), (4_000, 400))


def cases(n, d):
    X, y = datasets.regression(n, d)
    unconstrained = np.linalg.solve(X.T @ X, X.T @ y)
    labelled = dict(zip("Xy", datasets.classification(n, d)), C=1.0)
    noisy = dict(zip("Xy", datasets.regression(n, d, heavy_tails=True)))
    yield "norm-constrained fit", workloads.BALL_FIT, {"X": X, "y": y, "xi": unconstrained @ unconstrained / 4}
    yield "non-negative least squares", workloads.NONNEGATIVE, {"X": X, "y": y}
    yield "logistic regression", workloads.LOGISTIC, labelled
    yield "SVM with slacks", workloads.SVM, labelled
    yield "quantile regression", workloads.QUANTILE, noisy | {"tau": 0.8}
    yield "Huber regression", workloads.HUBER, noisy | {"M": 1.35}


def main(options):
    races = (w.race(f"{name}, {n:,} x {d}", data) for n, d in SIZES for name, w, data in cases(n, d))
    print_races(races, options)
