"""Every command in examples/README.md, against CVXPY on the same data."""

import shlex
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
from app.command_line import solved
from scipy.spatial.distance import cdist

from karush.files import read_data

EXAMPLES = Path(__file__).parents[2] / "examples"
LINES = [
    shlex.split(line)
    for line in (EXAMPLES / "README.md").read_text(encoding="utf-8").splitlines()
    if line[:7] == "karush "
]
COMMANDS = {Path(words[2]).stem: words[2:] for words in LINES}


def least(objective, *constraints):
    return cp.Problem(cp.Minimize(objective), list(constraints)).solve(solver="CLARABEL")


def linear(X):
    w = cp.Variable(X.shape[1])
    return w, X @ w + cp.Variable()


def ball_fit(Phi, y, xi):
    w = cp.Variable(Phi.shape[1])
    return least(cp.sum_squares(Phi @ w - y), cp.norm(w) <= np.sqrt(xi))


def fitted(objective):
    """The optimum of objective(w, X w + b, y, ...)."""
    return lambda X, y, **rest: least(objective(*linear(X), y, **rest))


def svm_hard(X, y):
    w, z = linear(X)
    return least(cp.sum_squares(w) / 2, cp.multiply(y, z) >= 1)


def svm_kernel(X, y, gamma):
    alpha, root = cp.Variable(len(y)), np.linalg.cholesky(np.exp(-gamma * cdist(X, X, "sqeuclidean")))
    return -least(cp.sum_squares(root.T * y @ alpha) / 2 - cp.sum(alpha), y @ alpha == 0, alpha >= 0, alpha <= 1)


def multiclass(loss):
    def optimum(X, Y):
        W = cp.Variable((X.shape[1], Y.shape[1]))
        return least(cp.sum(loss(X @ W, Y)) - cp.sum(cp.multiply(Y, X @ W)) + cp.sum_squares(W) / 2)

    return optimum


def portfolio(mu, Sigma, sigma_max):
    w = cp.Variable(len(mu), nonneg=True)
    return -least(-mu @ w, cp.norm(np.linalg.cholesky(Sigma).T @ w) <= sigma_max, cp.sum(w) == 1)


def mpc(A, B, Q, R, x_init, u_max, T):
    X, U = cp.Variable((int(T) + 1, len(A))), cp.Variable((int(T), len(R)))
    cost = cp.sum_squares(X[1:] @ np.linalg.cholesky(Q)) + cp.sum_squares(U @ np.linalg.cholesky(R))
    return least(cost, X[0] == x_init, X[1:] == X[:-1] @ A.T + U @ B.T, cp.abs(U) <= u_max)


svm = fitted(lambda w, z, y: cp.sum_squares(w) / 2 + cp.sum(cp.pos(1 - cp.multiply(y, z))))
OPTIMA = {
    "ball_fit": ball_fit,
    "ridge": fitted(lambda w, z, y, lam: cp.sum_squares(z - y) + lam * cp.sum_squares(w)),
    "lasso": fitted(lambda w, z, y, lam: cp.sum_squares(z - y) / 2 + lam * cp.norm1(w)),
    "group_lasso": fitted(
        lambda w, z, y, lam: cp.sum_squares(z - y) / 2 + lam * sum(cp.norm(w[j : j + 2]) for j in (0, 2, 4))
    ),
    "svr": fitted(lambda w, z, y, epsilon: cp.sum_squares(w) / 2 + cp.sum(cp.pos(cp.abs(z - y) - epsilon))),
    "max_likelihood": lambda X, y: -fitted(lambda w, z, y: cp.sum(cp.exp(z)) - y @ z)(X, y),
    "svm_hard": svm_hard,
    "svm": svm,
    "svm_indexed": svm,
    "svm_dual": svm,
    "svm_kernel": svm_kernel,
    "logistic": fitted(lambda w, z, y: cp.sum(cp.logistic(-cp.multiply(y, z))) + cp.sum_squares(w) / 2),
    "softmax": multiclass(lambda Z, Y: cp.log_sum_exp(Z, axis=1)),
    "svm_multiclass": multiclass(lambda Z, Y: cp.max(1 - Y + Z, axis=1)),
    "portfolio": portfolio,
    "mpc": mpc,
    "three_exponentials": lambda: 1.5 * np.log(2) - 0.1,
}


def optimum(name):
    words = COMMANDS[name][1:]
    data = read_data(*(word for word in words if "=" in word), files=[word for word in words if word.endswith(".json")])
    return OPTIMA[name](**{key: np.asarray(value)[()] for key, value in data.items()})


@pytest.mark.parametrize("name", sorted(path.stem for path in EXAMPLES.glob("*.cvx")))
def test_example(name, monkeypatch):
    monkeypatch.chdir(EXAMPLES)
    expected = optimum(name)
    assert solved(*COMMANDS[name])["value"] == pytest.approx(expected, rel=1e-6)
