"""Logistic regression on a two-worker Dask cluster, with three times as much data on disk as the workers may hold."""

import resource
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import datasets
from benchmarks.first_order import LOGISTIC
from benchmarks.harness import duration, print_heading, print_row
from karush import compile_model

WORKERS, WORKER_BYTES, EXCESS = 2, 500e6, 3
BLOCK_ROWS, COLUMNS = 20_000, 200


def write_blocks(folder, count):
    """The paths of the blocks of X, and all of y."""
    random = np.random.default_rng(0)
    w, paths, labels = random.normal(size=COLUMNS) / np.sqrt(COLUMNS), [], []
    for number in range(count):
        X = datasets.features(BLOCK_ROWS, COLUMNS, seed=number)
        paths.append(folder / f"{number}.npy")
        np.save(paths[-1], X)
        labels.append(np.sign(X @ w + random.logistic(size=BLOCK_ROWS)))
    return paths, np.concatenate(labels)


def stationarity(paths, y, w, b):
    """The largest entry of the gradient in w beside its value at zero, by plain NumPy."""
    gradient, first = w.copy(), np.zeros_like(w)
    for path, own in zip(paths, y.reshape(len(paths), -1)):
        X = np.load(path)
        gradient -= X.T @ (own / (1 + np.exp(own * (X @ w + b))))
        first -= X.T @ own / 2
    return np.abs(gradient).max() / np.abs(first).max()


def peak_bytes():
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main(options):
    import dask
    import dask.array as da
    from distributed import Client, LocalCluster

    count = int(np.ceil(EXCESS * WORKERS * WORKER_BYTES / (8 * BLOCK_ROWS * COLUMNS)))
    settings = {"threads_per_worker": 1, "memory_limit": int(WORKER_BYTES), "host": "127.0.0.1"}
    settings |= {"dashboard_address": "127.0.0.1:0"}
    print_heading("back end", "on disk", "workers' limit", "status", "iterations", "time", "gradient", "workers' peak")
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalCluster(n_workers=WORKERS, scheduler_kwargs={"dashboard": False}, **settings) as cluster,
        Client(cluster) as client,
    ):
        paths, y = write_blocks(Path(folder), count)
        X = da.concatenate([da.from_delayed(dask.delayed(np.load)(p), (BLOCK_ROWS, COLUMNS), float) for p in paths])
        for backend in (name for name in ("newton", "lbfgs") if not options.only or name in options.only):
            start = time.perf_counter()
            solution = compile_model(LOGISTIC).solve(X=X, y=y, backend=backend)
            seconds, peak = time.perf_counter() - start, max(client.run(peak_bytes).values())
            error = stationarity(paths, y, solution["w"], solution["b"])
            sizes = [f"{X.nbytes / 1e9:.2g} GB", f"{WORKERS} x {WORKER_BYTES / 1e6:.0f} MB"]
            outcome = [solution.status, solution.iterations, duration(seconds), f"{error:.0e}", f"{peak / 1e6:.0f} MB"]
            print_row([backend, *sizes, *outcome])
