"""The automatic choice against the best back end, over a grid of shapes."""

import warnings

import numpy as np
import scipy.sparse

from benchmarks import datasets, workloads
from benchmarks.harness import ACCURACY, best_time, duration, print_heading, print_row
from karush import BackendError, compile_model

DENSE = ((20, 5), (200, 200), (100, 2_000), (2_000, 100), (1_000, 1_000), (30_000, 30))
SPARSE = ((500, 500), (2_000, 10_000), (20_000, 500))
ENTRIES_PER_ROW = 20
# A back end is cut off at this many times the automatic choice's time.
PATIENCE = 3


def matrices():
    for n, d in DENSE:
        yield f"{n:,} x {d:,}", datasets.features(n, d)
    for n, d in SPARSE:
        X = scipy.sparse.random_array((n, d), density=ENTRIES_PER_ROW / d, format="csr", rng=0)
        yield f"{n:,} x {d:,} sparse", X


def cases(X):
    random = np.random.default_rng(1)
    n, d = X.shape
    signal = X @ (random.normal(size=d) * (random.random(d) < max(0.05, 3 / d)))
    y = 2 * (signal - signal.mean()) / signal.std() + random.normal(size=n)
    labelled = {"X": X, "y": np.sign(y), "C": 1.0}
    yield "lasso", workloads.LASSO, {"X": X, "y": y, "lam": 0.05 * np.abs(X.T @ y).max() / n}
    yield "logistic", workloads.LOGISTIC, labelled
    yield "SVM", workloads.SVM, labelled
    yield "SVM without bias", workloads.SVM_WITHOUT_BIAS, labelled
    if n > d:
        yield "non-negative least squares", workloads.NONNEGATIVE, {"X": X, "y": y}


def timed(model, data, **options):
    try:
        seconds, solution = best_time(lambda: model.solve(data, tol=ACCURACY, **options))
    except BackendError:
        return np.inf, ""
    return seconds if solution.status == "optimal" else np.inf, solution.backend


def main(options):
    warnings.simplefilter("ignore")
    print_heading("workload", "auto", "best", "ratio")
    for shape, X in matrices():
        for kind, workload, data in cases(X):
            if options.only and not any(word in f"{kind}, {shape}" for word in options.only):
                continue
            model = compile_model(workload.text)
            timed(model, data, max_iter=1)
            seconds, chosen = timed(model, data)
            others = {"newton", "coordinate", "smo", "interior-point"} - {chosen}
            limit = min(options.limit, PATIENCE * seconds + 0.01)
            best, fastest = min([(seconds, chosen), *(timed(model, data, backend=b, time_limit=limit) for b in others)])
            cells = (f"{duration(s)} ({name})" for s, name in ((seconds, chosen), (best, fastest)))
            print_row([f"{kind}, {shape}", *cells, f"{seconds / best:.2f}"])
