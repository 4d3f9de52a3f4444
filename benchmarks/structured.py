"""Models with structure that the interior-point method should exploit, against CVXPY."""

import cvxpy as cp
import numpy as np
from scipy.special import xlogy

from benchmarks import datasets
from benchmarks.harness import print_races
from benchmarks.workloads import Workload, below_zero, squares

PORTFOLIO = Workload(
    "parameter mu[n], F[n, k], D[n] > 0, gamma > 0\nvariable w[n]\n"
    "maximize mu' w - gamma (||F' w||^2 + sum(D .* w^2))\ns.t. sum(w) = 1, w >= 0",
    lambda v: {"w": v.mu.shape},
    lambda v: (
        v.gamma * (cp.sum_squares(v.F.T @ v.w) + v.D @ cp.square(v.w)) - v.mu @ v.w,
        [cp.sum(v.w) == 1, v.w >= 0],
    ),
    lambda v: v.gamma * (squares(v.F.T @ v.w) + v.D @ v.w**2) - v.mu @ v.w,
    lambda v: max(abs(v.w.sum() - 1), below_zero(v.w)),
)
ENTROPY = Workload(
    "parameter A[m, n], b[m]\nvariable p[n]\nmaximize sum(entr(p))\ns.t. A p <= b, sum(p) = 1",
    lambda v: {"p": v.A.shape[1:]},
    lambda v: (-cp.sum(cp.entr(v.p)), [v.A @ v.p <= v.b, cp.sum(v.p) == 1]),
    lambda v: xlogy(np.abs(v.p), np.abs(v.p)).sum(),
    lambda v: max(abs(v.p.sum() - 1), below_zero(v.p), np.max((v.A @ v.p - v.b) / (np.abs(v.A) @ np.abs(v.p)))),
)
GRAPHICAL_LASSO = Workload(
    "parameter S[p, p] psd, lam >= 0\nvariable T[p, p] symmetric\nminimize trace(S T) - log_det(T) + lam sum(|T|)",
    lambda v: {"T": (*v.S.shape, "symmetric")},
    lambda v: (cp.trace(v.S @ v.T) - cp.log_det(v.T) + v.lam * cp.sum(cp.abs(v.T)), []),
    lambda v: np.sum(v.S * v.T) - np.log(np.linalg.eigvalsh(v.T)).sum() + v.lam * np.abs(v.T).sum(),
)
TREND = Workload(
    "parameter y[n], lam >= 0\nvariable x[n]\nminimize 1/2 ||y - x||^2 + lam ||diff(diff(x))||_1",
    lambda v: {"x": v.y.shape},
    lambda v: (cp.sum_squares(v.y - v.x) / 2 + v.lam * cp.norm1(cp.diff(v.x, 2)), []),
    lambda v: squares(v.y - v.x) / 2 + v.lam * np.abs(np.diff(v.x, 2)).sum(),
)


def trend_data(n):
    random = np.random.default_rng(0)
    slopes = np.repeat(random.uniform(-0.1, 0.1, n // 200), 200)
    return {"y": np.cumsum(slopes) + random.normal(size=n), "lam": 50.0}


def races():
    random = np.random.default_rng(0)
    n, k = 4000, 60
    market = {
        "mu": random.normal(0.05, 0.02, n),
        "F": random.normal(0, 0.05, (n, k)),
        "D": random.uniform(0.01, 0.1, n),
    }
    yield PORTFOLIO.race("factor portfolio, 4,000 assets, 60 factors", market | {"gamma": 3.0})
    A = random.normal(size=(40, 3000))
    b = A @ random.dirichlet(np.full(3000, 0.05))
    yield ENTROPY.race("maximum entropy, 3,000 x 40", {"A": A, "b": b})
    yield GRAPHICAL_LASSO.race("graphical lasso, 50 x 50", {"S": np.cov(datasets.features(200, 50).T), "lam": 0.1})
    yield TREND.race("trend filtering, 30,000", trend_data(30_000))


def main(options):
    print_races(races(), options)
