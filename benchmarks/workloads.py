"""Each model once: its text, the same model in CVXPY, and its objective in plain NumPy."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
from scipy.special import logsumexp
from sklearn.metrics.pairwise import rbf_kernel

from benchmarks.harness import ACCURACY, Race
from karush import compile_model

TOLERANCES = (1e-4, 1e-6, 1e-8)


@dataclass(frozen=True)
class Workload:
    """The functions take the data and the variables as the attributes of one object."""

    text: str
    shapes: Callable
    in_cvxpy: Callable  # the objective to minimise and the constraints
    objective: Callable
    violation: Callable = lambda v: 0.0

    def solve(self, model, data, tol):
        solution = (model or compile_model(self.text)).solve(data, tol=tol)
        return solution.variables if solution.status == "optimal" else None

    def by_cvxpy(self, data, solver, **settings):
        shapes = self.shapes(SimpleNamespace(**data))
        variables = {n: cp.Variable(s[:2], symmetric="symmetric" in s) for n, s in shapes.items()}
        objective, constraints = self.in_cvxpy(SimpleNamespace(**data, **variables))
        try:
            cp.Problem(cp.Minimize(objective), constraints).solve(solver=solver, **settings)
        except cp.SolverError:
            return None
        values = {name: variable.value for name, variable in variables.items()}
        return None if any(value is None for value in values.values()) else values

    def race(self, name, data, specialists=None, compiled=False):
        """Unless `compiled`, both sides build their model inside the timer."""
        model = compile_model(self.text) if compiled else None
        clarabel = [dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), tol) for tol in TOLERANCES[1:]]
        peers = (specialists or {}) | {
            "CVXPY Clarabel": [partial(self.by_cvxpy, data, "CLARABEL", **settings) for settings in clarabel],
            "CVXPY SCS": [partial(self.by_cvxpy, data, "SCS", eps=tol) for tol in TOLERANCES],
        }
        return Race(
            name,
            partial(self.solve, model, data, ACCURACY),
            peers,
            lambda answer: float(self.objective(SimpleNamespace(**data, **answer))),
            lambda answer: float(self.violation(SimpleNamespace(**data, **answer))),
            reference=partial(self.solve, model, data, 1e-8),
        )


def weights(v):
    return {"w": (v.X.shape[1],)}


def weights_and_bias(v):
    return {"w": (v.X.shape[1],), "b": ()}


def squares(vector):
    return np.sum(np.square(vector))


def below_zero(vector):
    return max(0.0, -np.min(vector)) / (np.abs(vector).max() or 1.0)


def margins(v):
    return v.y * (v.X @ v.w + getattr(v, "b", 0.0))


BALL_FIT = Workload(
    "minimize ||X w - y||^2 s.t. ||w||_2^2 <= xi",
    weights,
    lambda v: (cp.sum_squares(v.X @ v.w - v.y), [cp.sum_squares(v.w) <= v.xi]),
    lambda v: squares(v.X @ v.w - v.y),
    lambda v: squares(v.w) / v.xi - 1,
)
NONNEGATIVE = Workload(
    "parameter X[n, d], y[n]\nvariable w[d]\nminimize ||X w - y||^2 s.t. w >= 0",
    weights,
    lambda v: (cp.sum_squares(v.X @ v.w - v.y), [v.w >= 0]),
    lambda v: squares(v.X @ v.w - v.y),
    lambda v: below_zero(v.w),
)
CLASSIFIER = "parameter X[n, d], y[n] in {-1, 1}, C > 0\n"
LOGISTIC = Workload(
    CLASSIFIER + "variable w[d], b\nminimize 1/2 ||w||^2 + C sum(log(1 + exp(-y .* (X w + b))))",
    weights_and_bias,
    lambda v: (cp.sum_squares(v.w) / 2 + v.C * cp.sum(cp.logistic(-cp.multiply(v.y, v.X @ v.w + v.b))), []),
    lambda v: squares(v.w) / 2 + v.C * np.logaddexp(0, -margins(v)).sum(),
)
L1_LOGISTIC = Workload(
    CLASSIFIER + "variable w[d]\nminimize ||w||_1 + C sum(log(1 + exp(-y .* (X w))))",
    weights,
    lambda v: (cp.norm1(v.w) + v.C * cp.sum(cp.logistic(-cp.multiply(v.y, v.X @ v.w))), []),
    lambda v: np.abs(v.w).sum() + v.C * np.logaddexp(0, -margins(v)).sum(),
)


def _hinge_objective(v):
    return squares(v.w) / 2 + v.C * np.maximum(1 - margins(v), 0).sum()


SVM = Workload(
    CLASSIFIER + "variable w[d], b, xi[n]\nminimize 1/2 ||w||^2 + C sum(xi)\ns.t. y .* (X w + b) >= 1 - xi, xi >= 0",
    lambda v: weights_and_bias(v) | {"xi": v.y.shape},
    lambda v: (
        cp.sum_squares(v.w) / 2 + v.C * cp.sum(v.xi),
        [cp.multiply(v.y, v.X @ v.w + v.b) >= 1 - v.xi, v.xi >= 0],
    ),
    _hinge_objective,
)
SVM_WITHOUT_BIAS = Workload(
    CLASSIFIER + "variable w[d]\nminimize 1/2 ||w||^2 + C sum([1 - y .* (X w)]_+)",
    weights,
    lambda v: (cp.sum_squares(v.w) / 2 + v.C * cp.sum(cp.pos(1 - cp.multiply(v.y, v.X @ v.w))), []),
    _hinge_objective,
)


def _pinball(v, positive_part, total):
    residual = v.y - v.X @ v.w - v.b
    return total(positive_part(residual)) + (v.tau - 1) * total(residual)


QUANTILE = Workload(
    "parameter X[n, d], y[n], tau in (0, 1)\nvariable w[d], b\nlet r = y - X w - b\n"
    "minimize sum(tau [r]_+ + (1 - tau) [-r]_+)",
    weights_and_bias,
    lambda v: (_pinball(v, cp.pos, cp.sum), []),
    lambda v: _pinball(v, partial(np.maximum, 0), np.sum),
)


def _huber_objective(v):
    size = np.abs(v.X @ v.w + v.b - v.y)
    return np.where(size <= v.M, size**2, 2 * v.M * size - v.M**2).sum()


HUBER = Workload(
    "parameter X[n, d], y[n], M > 0\nvariable w[d], b\nminimize sum(huber(X w + b - y, M))",
    weights_and_bias,
    lambda v: (cp.sum(cp.huber(v.X @ v.w + v.b - v.y, v.M)), []),
    _huber_objective,
)
LASSO = Workload(
    "parameter X[n, d], y[n], lam >= 0\nvariable w[d]\nminimize 1/(2 n) ||X w - y||^2 + lam ||w||_1",
    weights,
    lambda v: (cp.sum_squares(v.X @ v.w - v.y) / (2 * len(v.y)) + v.lam * cp.norm1(v.w), []),
    lambda v: squares(v.X @ v.w - v.y) / (2 * len(v.y)) + v.lam * np.abs(v.w).sum(),
)


def _softmax_in_cvxpy(v):
    scores = v.X @ v.W
    loss = cp.sum(cp.log_sum_exp(scores, axis=1)) - cp.sum(cp.multiply(v.Y, scores))
    return cp.sum_squares(v.W) / 2 + v.C * loss, []


SOFTMAX = Workload(
    "parameter X[n, d], Y[n, k], C > 0\nvariable W[d, k]\nlet Z = X W\n"
    "minimize 1/2 ||W||_F^2 + C (sum(log_sum_exp(Z, rows)) - Y . Z)",
    lambda v: {"W": (v.X.shape[1], v.Y.shape[1])},
    _softmax_in_cvxpy,
    lambda v: squares(v.W) / 2 + v.C * (logsumexp(v.X @ v.W, axis=1).sum() - np.sum(v.Y * (v.X @ v.W))),
)


def _kernel_form(v, coefficients):
    used = np.flatnonzero(coefficients)
    pieces = np.array_split(used, len(used) // 2000 + 1)
    return sum(coefficients[p] @ rbf_kernel(v.X[p], v.X[used], gamma=v.gamma) @ coefficients[used] for p in pieces)


def _form_in_cvxpy(v, coefficients):
    return cp.quad_form(coefficients, rbf_kernel(v.X, gamma=v.gamma), assume_PSD=True)


RBF_SVM = Workload(
    "parameter X[n, d], y[n] in {-1, 1}, C > 0, gamma > 0\nvariable a[n]\nlet K = rbf(X, gamma)\n"
    "maximize sum(a) - 1/2 (y .* a)' K (y .* a)\ns.t. y' a = 0, 0 <= a <= C",
    lambda v: {"a": v.y.shape},
    lambda v: (_form_in_cvxpy(v, cp.multiply(v.y, v.a)) / 2 - cp.sum(v.a), [v.y @ v.a == 0, v.a >= 0, v.a <= v.C]),
    lambda v: _kernel_form(v, v.y * v.a) / 2 - v.a.sum(),
    lambda v: max(abs(v.y @ v.a) / v.a.sum(), below_zero(v.a), v.a.max() / v.C - 1),
)
RBF_REGRESSION = Workload(
    "parameter X[n, d], y[n], C > 0, gamma > 0, eps >= 0\nvariable a[n]\nlet K = rbf(X, gamma)\n"
    "minimize 1/2 a' K a - y' a + eps ||a||_1\ns.t. sum(a) = 0, -C <= a <= C",
    lambda v: {"a": v.y.shape},
    lambda v: (
        _form_in_cvxpy(v, v.a) / 2 - v.y @ v.a + v.eps * cp.norm1(v.a),
        [cp.sum(v.a) == 0, v.a >= -v.C, v.a <= v.C],
    ),
    lambda v: _kernel_form(v, v.a) / 2 - v.y @ v.a + v.eps * np.abs(v.a).sum(),
    lambda v: max(abs(v.a.sum()) / np.abs(v.a).sum(), np.abs(v.a).max() / v.C - 1),
)
