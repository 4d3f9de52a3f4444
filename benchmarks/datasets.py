"""Seeded synthetic data with correlated columns, and readers for public data sets."""

from pathlib import Path

import numpy as np
import scipy.sparse
from scipy.signal import lfilter


def features(n, d, seed=0, correlation=0.7):
    """Unit-variance columns, of which j and k have correlation^|j - k|."""
    noise = np.random.default_rng(seed).normal(size=(n, d))
    noise[:, 1:] *= np.sqrt(1 - correlation**2)
    return np.ascontiguousarray(lfilter([1.0], [1.0, -correlation], noise, axis=1))


def regression(n, d, seed=0, used=None, heavy_tails=False):
    random = np.random.default_rng(seed + 1)
    X, w = features(n, d, seed), random.normal(size=d)
    w[random.permutation(d)[used or d :]] = 0
    signal = X @ w
    return X, signal / signal.std() * 3 + (random.standard_t(3, n) if heavy_tails else random.normal(size=n))


def classification(n, d, seed=0):
    X, y = regression(n, d, seed)
    return X, np.where(y > 0.5, 1.0, -1.0)


def curved(n, d, seed=0):
    """Targets that no linear model fits."""
    X = features(n, d, seed)
    noise = np.random.default_rng(seed + 1).normal(size=n)
    return X, np.sin(X[:, 0] + X[:, 1]) + X[:, 2] * X[:, 3] / 2 - 0.3 + 0.3 * noise


def multiclass(n, d, k, seed=0):
    random = np.random.default_rng(seed + 1)
    X = features(n, d, seed)
    return X, (X @ random.normal(size=(d, k)) * 2 / np.sqrt(d) + random.gumbel(size=(n, k))).argmax(axis=1)


def libsvm(folder: Path, name):
    from sklearn.datasets import load_svmlight_file

    X, y = load_svmlight_file(str(folder / f"{name}.libsvm.gz"))
    return scipy.sparse.csr_matrix((X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), X.shape), y


def news(folder: Path):
    """20 Newsgroups with rows of unit length, the first ten groups against the rest."""
    from sklearn.preprocessing import normalize

    X, label = libsvm(folder, "news20")
    return normalize(X), np.where(label <= 10, 1.0, -1.0)


def colon(folder: Path):
    """Standardised gene expression of 62 samples, and their centred class."""
    import pandas

    table = pandas.read_csv(folder / "colon_alon.csv.gz")
    X, y = table.drop(columns="y").to_numpy(float), 1.0 * (table["y"] == table["y"][0]).to_numpy()
    return (X - X.mean(axis=0)) / X.std(axis=0), y - y.mean()
