"""Every example through Python and through the command, at a usual size and at ten times that."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import datasets
from benchmarks.command import EXAMPLES, OURS
from benchmarks.harness import best_time, duration, print_heading, print_row
from karush import compile_model
from karush.files import read_data

ROWS, COLUMNS = 1_000, 6


def tables(n):
    """Data for each example, with n rows, assets or steps."""
    X, y = datasets.regression(n, COLUMNS)
    random, labels = np.random.default_rng(0), np.sign(y)
    yield from ((name, {"X": X, "y": y, "lam": n / 20}) for name in ("ridge", "lasso", "group_lasso"))
    yield "ball_fit", {"Phi": X, "y": y, "xi": 1.0}
    yield "svr", {"X": X, "y": y, "epsilon": 0.5}
    yield "max_likelihood", {"X": X, "y": random.poisson(np.exp(X[:, 0] / 2))}
    yield "svm_hard", {"X": X, "y": np.sign(X[:, 0] + X[:, 1])}
    yield from ((name, {"X": X, "y": labels}) for name in ("svm", "svm_indexed", "svm_dual", "logistic"))
    yield "svm_kernel", {"X": X, "y": labels, "gamma": 0.2}
    X, classes = datasets.multiclass(n, COLUMNS, 3)
    yield from ((name, {"X": X, "Y": np.eye(3)[classes]}) for name in ("softmax", "svm_multiclass"))
    risks = np.cov(datasets.features(n, n // 10).T) / 25
    yield "portfolio", {"mu": random.uniform(0, 0.1, n // 10), "Sigma": risks, "sigma_max": 0.1}
    yield "mpc", dict(read_data(files=[EXAMPLES / "data" / "mpc.json"])) | {"T": n // 10}


def measure(name, data, folder):
    path, stored = EXAMPLES / f"{name}.cvx", folder / "data.npz"
    np.savez(stored, **data)
    compile_model(path).solve(data)
    seconds, solution = best_time(lambda: compile_model(path).solve(data), 0.1)
    command = [OURS[0], "solve", path, "--data", stored]
    cold = best_time(lambda: subprocess.run(command, check=True, capture_output=True), 0.1)[0]
    return [
        f"{duration(seconds)} ({solution.backend})" if solution.status == "optimal" else solution.status,
        duration(cold),
    ]


def main(options):
    print_heading("example", "Python", "command", "Python, ten times", "command, ten times")
    with tempfile.TemporaryDirectory() as folder:
        for (name, usual), (_, larger) in zip(tables(ROWS), tables(10 * ROWS)):
            if not options.only or name in options.only:
                print_row([name, *measure(name, usual, Path(folder)), *measure(name, larger, Path(folder))])
