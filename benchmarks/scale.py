"""How time and memory grow. Memory is the peak that Python and NumPy allocate during a solve, beside the data."""

import tracemalloc

import numpy as np

from benchmarks import datasets, dense, structured, workloads
from benchmarks.harness import ACCURACY, best_time, duration, print_heading, print_row
from karush import compile_model

CONTROL = """
parameter A[n, n], B[n, m], start[n]
variable X[{steps} + 1, n], U[{steps}, m]
minimize sum_{{t=1}}^{{{steps}}} (||X_t||^2 + ||U_t||^2)
s.t. X_1 = start
     X_{{t+1}} = A X_t + B U_t for t = 1..{steps}
"""


def size_of(value):
    return value.data.nbytes + value.indices.nbytes if hasattr(value, "indices") else np.asarray(value).nbytes


def cases(folder):
    for name, workload, data in dense.cases(20_000, 100):
        yield f"{name}, 20,000 x 100", workload, data
    for n in (30_000, 300_000):
        yield f"trend filtering, {n:,}", structured.TREND, structured.trend_data(n)
    X, target = datasets.curved(50_000, 20)
    yield "RBF SVM, 50,000 x 20", workloads.RBF_SVM, {"X": X, "y": np.sign(target), "C": 1.0, "gamma": 0.05}
    if folder:
        X, y = datasets.news(folder)
        yield "lasso, news20", workloads.LASSO, {"X": X, "y": y, "lam": 0.02 * np.abs(X.T @ y).max() / len(y)}


def main(options):
    print_heading("workload", "status", "time", "data", "peak beside the data")
    for name, workload, data in cases(options.data):
        if options.only and not any(word in name for word in options.only):
            continue
        model = compile_model(workload.text)
        seconds, solution = best_time(lambda model=model, data=data: model.solve(data, tol=ACCURACY))
        tracemalloc.start()
        model.solve(data, tol=ACCURACY)
        peak, status, given = tracemalloc.get_traced_memory()[1], solution.status, sum(map(size_of, data.values()))
        tracemalloc.stop()
        print_row([name, status, duration(seconds), f"{given / 1e6:.3g} MB", f"{peak / 1e6:.3g} MB"])
    print()
    print_heading("symbolic work", "time")
    for steps in (10, 2_000):
        seconds = best_time(lambda steps=steps: compile_model(CONTROL.format(steps=steps)))[0]
        print_row([f"compiling a control model of {steps:,} steps", duration(seconds)])
    print_row(["compiling the SVM", duration(best_time(lambda: compile_model(workloads.SVM.text))[0])])
    print_row(
        ["deriving all of the SVM", duration(best_time(lambda: str(compile_model(workloads.SVM.text).derive()))[0])]
    )
