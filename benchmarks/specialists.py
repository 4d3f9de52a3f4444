"""Each specialist solver on its own problem. Our model is compiled beforehand; checks and certificate are timed."""

from functools import partial

import celer
import numpy as np
import scipy.optimize
import skglm
from sklearn import linear_model, svm

from benchmarks import datasets, workloads
from benchmarks.harness import print_races

TOLERANCES = [10.0**-k for k in range(1, 13)]
ITERATIONS = 1_000_000


def ladder(estimator, data, read, y=None, **settings):
    X, y = data["X"], data["y"] if y is None else y
    return [partial(lambda tol: read(estimator(tol=tol, **settings).fit(X, y)), tol) for tol in TOLERANCES]


def weights(fit):
    return {"w": fit.coef_.ravel()}


def weights_and_bias(fit):
    return {"w": fit.coef_.ravel(), "b": np.ravel(fit.intercept_)[0]}


def logistic(name, X, y):
    data = {"X": X, "y": y, "C": 1.0}
    solvers = ["lbfgs", "newton-cg", "sag", "saga", *(["newton-cholesky"] if X.shape[1] < 5000 else [])]
    fit = partial(ladder, linear_model.LogisticRegression, data, weights_and_bias, max_iter=ITERATIONS)
    peers = {solver: fit(solver=solver) for solver in solvers}
    # LIBLINEAR penalises the bias, which a large scale for it makes negligible.
    peers["liblinear"] = fit(solver="liblinear", intercept_scaling=100.0)
    return workloads.LOGISTIC.race(name, data, peers, compiled=True)


def l1_logistic(name, X, y):
    data = {"X": X, "y": y, "C": 1.0}
    by_columns = data | {"X": X.tocsc()}
    settings = {"fit_intercept": False}
    peers = {
        solver: ladder(
            linear_model.LogisticRegression, data, weights, solver=solver, l1_ratio=1, max_iter=ITERATIONS, **settings
        )
        for solver in ("liblinear", "saga")
    }
    peers["skglm"] = ladder(
        skglm.SparseLogisticRegression, by_columns, weights, alpha=1 / len(y), max_iter=100, **settings
    )
    peers["celer"] = ladder(celer.LogisticRegression, by_columns, weights, C=1.0, **settings)
    return workloads.L1_LOGISTIC.race(name, data, peers, compiled=True)


def lasso(name, X, y, share):
    data = {"X": np.asfortranarray(X), "y": y, "lam": share * np.abs(X.T @ y).max() / len(y)}
    settings = {"alpha": data["lam"], "fit_intercept": False}
    peers = {
        "scikit-learn": ladder(linear_model.Lasso, data, weights, max_iter=ITERATIONS, **settings),
        "LARS": [lambda: weights(linear_model.LassoLars(max_iter=ITERATIONS, fit_path=False, **settings).fit(X, y))],
        "skglm": ladder(skglm.Lasso, data, weights, **settings),
        "celer": ladder(celer.Lasso, data, weights, **settings),
    }
    return workloads.LASSO.race(name, data, peers, compiled=True)


def linear_svm(name, X, y, bias):
    data = {"X": X, "y": y, "C": 1.0}
    liblinear = partial(ladder, svm.LinearSVC, data, loss="hinge", max_iter=ITERATIONS, random_state=0)
    if bias:
        peers = {
            "LIBSVM": ladder(svm.SVC, data, weights_and_bias, kernel="linear", cache_size=1000),
            "liblinear": liblinear(weights_and_bias, intercept_scaling=10.0),
        }
        return workloads.SVM.race(name, data, peers, compiled=True)
    peers = {"liblinear": liblinear(weights, fit_intercept=False)}
    peers["skglm"] = ladder(skglm.LinearSVC, data, weights, fit_intercept=False)
    return workloads.SVM_WITHOUT_BIAS.race(name, data, peers, compiled=True)


def _coefficients(signs, fit):
    found = np.zeros(len(signs))
    found[fit.support_] = fit.dual_coef_[0]
    return {"a": found * signs}


def rbf_svm(n, d=20):
    X, target = datasets.curved(n, d)
    data = {"X": X, "y": np.sign(target), "C": 10.0, "gamma": 1 / d}
    peer = ladder(svm.SVC, data, partial(_coefficients, data["y"]), C=10.0, gamma=1 / d, cache_size=1000)
    return workloads.RBF_SVM.race(f"RBF SVM, {n:,} x {d}", data, {"LIBSVM": peer[1:]}, compiled=True)


def rbf_regression(n, d=20):
    X, y = datasets.curved(n, d)
    data = {"X": X, "y": y, "C": 1.0, "gamma": 1 / d, "eps": 0.1}
    peer = ladder(svm.SVR, data, partial(_coefficients, np.ones(n)), gamma=1 / d, epsilon=0.1, cache_size=1000)
    return workloads.RBF_REGRESSION.race(f"RBF regression, {n:,} x {d}", data, {"LIBSVM": peer[1:]}, compiled=True)


def quantile(n, d):
    X, y = datasets.regression(n, d, heavy_tails=True)
    fit = partial(linear_model.QuantileRegressor, quantile=0.8, alpha=0.0)
    peers = {s: [partial(lambda s: weights_and_bias(fit(solver=s).fit(X, y)), s)] for s in ("highs-ds", "highs-ipm")}
    return workloads.QUANTILE.race(
        f"quantile regression, {n:,} x {d}", {"X": X, "y": y, "tau": 0.8}, peers, compiled=True
    )


def nonnegative(n, d):
    X, y = datasets.regression(n, d)
    data = {"X": X, "y": y}
    settings = {"alpha": 1e-12, "positive": True, "fit_intercept": False, "max_iter": ITERATIONS}
    peers = {
        "SciPy nnls": [lambda: {"w": scipy.optimize.nnls(X, y)[0]}],
        "SciPy bvls": [lambda: {"w": scipy.optimize.lsq_linear(X, y, (0, np.inf), method="bvls").x}],
        "scikit-learn": ladder(linear_model.Lasso, data, weights, precompute=True, **settings),
    }
    return workloads.NONNEGATIVE.race(f"non-negative least squares, {n:,} x {d}", data, peers, compiled=True)


def softmax(n, d, k):
    X, labels = datasets.multiclass(n, d, k)
    data = {"X": X, "Y": np.eye(k)[labels], "C": 1.0}
    fit = partial(ladder, linear_model.LogisticRegression, data, lambda fit: {"W": fit.coef_.T}, labels)
    solvers = ("lbfgs", "newton-cg", "newton-cholesky", "sag", "saga")
    peers = {solver: fit(solver=solver, fit_intercept=False, max_iter=ITERATIONS) for solver in solvers}
    return workloads.SOFTMAX.race(f"softmax regression, {n:,} x {d} x {k}", data, peers, compiled=True)


def races(folder):
    yield logistic("logistic, 2,000 x 30", *datasets.classification(2_000, 30))
    yield logistic("logistic, 100,000 x 100", *datasets.classification(100_000, 100))
    yield lasso("lasso, 1,000 x 5,000", *datasets.regression(1_000, 5_000, used=100), 0.02)
    yield linear_svm("linear SVM with bias, 10,000 x 50", *datasets.classification(10_000, 50), bias=True)
    yield rbf_svm(3_000)
    yield rbf_svm(15_000)
    yield rbf_regression(6_000)
    yield quantile(5_000, 50)
    yield nonnegative(5_000, 400)
    yield softmax(20_000, 50, 10)
    if folder:
        news = datasets.news(folder)
        yield logistic("logistic, a9a", *datasets.libsvm(folder, "a9a"))
        yield logistic("logistic, news20", *news)
        yield l1_logistic("l1-logistic, news20", *news)
        yield lasso("lasso, colon", *datasets.colon(folder), 0.02)
        yield linear_svm("linear SVM without bias, news20", *news, bias=False)


def main(options):
    print_races(races(options.data), options, specialists=True)
