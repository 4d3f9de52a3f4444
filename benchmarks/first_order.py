"""Stochastic gradients and k-means against scikit-learn."""

from functools import partial

import numpy as np

from benchmarks import datasets
from benchmarks.harness import Race, best_time, duration, print_heading, print_races, print_row
from karush import compile_model

LOGISTIC = "variable w[d], b\nminimize sum(log(1 + exp(-y .* (X w + b)))) + 1/2 ||w||^2"
KMEANS = "parameter X[n, d]\nvariable M[k, d]\nminimize sum_i min_j ||X_i - M_j||^2"
SGD_ACCURACY = 1e-3
EPOCHS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
RESTARTS = 5


def logistic_races(n=1_000_000, d=50):
    from sklearn.linear_model import LogisticRegression, SGDClassifier

    X, y = datasets.classification(n, d)
    model = compile_model(LOGISTIC)

    def ours(backend):
        solution = model.solve(X=X, y=y, backend=backend)
        return (solution["w"], solution["b"]) if solution.status == "optimal" else None

    def fitted(estimator):
        estimator.fit(X, y)
        return estimator.coef_[0], estimator.intercept_[0]

    def objective(answer):
        w, b = answer
        return np.logaddexp(0, -y * (X @ w + b)).sum() + w @ w / 2

    sgd = partial(SGDClassifier, "log_loss", alpha=1 / n, tol=None, random_state=0)
    estimators = {
        "SGD": sgd,
        "averaged SGD, tuned step": partial(sgd, average=True, learning_rate="constant", eta0=0.003),
        "SAGA": partial(LogisticRegression, solver="saga", tol=0, random_state=0),
    }
    peers = {name: [partial(fitted, make(max_iter=count)) for count in EPOCHS] for name, make in estimators.items()}
    for name, ladder in peers.items():
        title, reference = f"sgd, logistic, {n:,} x {d}, against {name}", partial(ours, "newton")
        yield Race(title, partial(ours, "sgd"), {name: ladder}, objective, reference=reference, accuracy=SGD_ACCURACY)


def clusters(n, d, k, spread):
    random = np.random.default_rng(0)
    return spread * random.normal(size=(k, d))[random.integers(k, size=n)] + random.normal(size=(n, d))


def kmeans_row(n, d, k, spread):
    """Both run to a fixed point from the same number of seedings."""
    from sklearn.cluster import KMeans

    X, model = clusters(n, d, k, spread), compile_model(KMEANS)
    ours, solution = best_time(lambda: model.solve(X=X, k=k, local=True, options={"restarts": RESTARTS}))
    theirs, fit = best_time(lambda: KMeans(k, n_init=RESTARTS, tol=0, max_iter=10_000, random_state=0).fit(X))
    name = f"k-means, {n:,} x {d}, k = {k}, spread {spread}"
    return [name, duration(ours), duration(theirs), f"{theirs / ours:.3g}x", f"{solution.value / fit.inertia_:.5f}"]


def main(options):
    print_races(logistic_races(), options, specialists=True)
    print()
    print_heading("workload", "Karush", "scikit-learn", "ratio", "objective over scikit-learn's")
    for case in ((2000, 2, 5, 5), (100_000, 20, 10, 3), (100_000, 20, 10, 0.5), (50_000, 50, 50, 1)):
        print_row(kmeans_row(*case))
