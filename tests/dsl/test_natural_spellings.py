"""Standard models as papers and slides write them, each against a plain spelling of the same model."""

import numpy as np
import pytest

from karush import compile_model

rng = np.random.default_rng(1)
X, A, t, c = (rng.normal(size=shape) for shape in ((12, 3), (6, 3), 12, 3))
y, labels, weights, b = (
    np.sign(rng.normal(size=12)),
    rng.integers(1, 4, 12),
    rng.uniform(0.5, 2, 12),
    rng.uniform(1, 2, 6),
)
P, BOX, WIDE = X.T @ X / 12, np.vstack([np.eye(3), -np.eye(3)]), rng.normal(size=(12, 6))
ONE_HOT, STEPS = np.eye(3)[labels - 1], np.diff(np.eye(12), axis=0)
SVM = "variable w[d], b\nminimize 1/2 ||w||^2 + C sum(pos(1 - y .* (x w + b)))"
LASSO = "variable w[p]\nminimize ||y - x w||^2 / 24 + lambda ||w||_1"

# name: (the natural spelling, its data, the plain spelling, any further data of that)
MODELS = {
    "inequality LP": (
        "minimize c^T x\nsubject to a_i^T x <= b_i, i = 1, ..., m\n -1 <= x <= 1",
        {"c": c, "a": A, "b": b},
        "variable x[3] in [-1, 1]\nminimize c' x s.t. a x <= b",
    ),
    "Chebyshev centre": (
        "variable x_c[n], r\nmaximize r\nsubject to a_i' x_c + r ||a_i||_2 <= b_i, i = 1,...,m",
        {"a": BOX, "b": b},
        "variable x[3], r\nmaximize r s.t. a x + r <= b",
    ),
    "SVM in Unicode": (
        "min_{w,b,ξ} ½‖w‖² + C ∑ᵢ ξᵢ\ns.t. yᵢ(wᵀxᵢ + b) ≥ 1 − ξᵢ ∀i\n ξ ≥ 0",
        {"x": X, "y": y, "C": 1},
        SVM,
    ),
    "SVM dual": (
        "max_α Σ_i α_i − 1/2 Σ_{i,j} α_i α_j y_i y_j ⟨x_i, x_j⟩\ns.t. 0 ≤ α_i ≤ C for all i\n Σ_i α_i y_i = 0",
        {"x": X, "y": y, "C": 1},
        SVM,
    ),
    "hinge loss": (
        "minimize over w, b: C sum_i max(0, 1 - y_i (w' x_i + b)) + 1/2||w||^2",
        {"x": X, "y": y, "C": 2},
        SVM,
    ),
    "lasso": (
        "argmin_beta 1/(2n) sum_{i=1}^n (y_i - x_i^T beta)^2 + lambda sum_{j=1}^p |beta_j|",
        {"x": X, "y": t, "lambda": 0.1},
        LASSO,
    ),
    "lasso over a space": ("min_{w ∈ ℝ^p} ‖x w − y‖²₂ / 24 + λ‖w‖₁", {"x": X, "y": t, "lambda": 0.1}, LASSO),
    "constrained lasso": (
        "minimize over beta_0, beta: sum_i (y_i - beta_0 - sum_j x_ij beta_j)^2 s.t. sum_j |beta_j| <= t",
        {"x": X, "y": t, "t": 0.2},
        "variable w[d], b\nminimize ||y - b - x w||^2 s.t. ||w||_1 <= t",
    ),
    "logistic regression": (
        "minimize over w, b: sum(log(1 + e^(-y .* (X w + b))))",
        {"X": X, "y": y},
        "variable w[d], b\nminimize sum(softplus(-y .* (X w + b)))",
    ),
    "Poisson regression": (
        "maximize over theta: sum_i [y_i theta' x_i - exp(theta' x_i)]",
        {"x": X, "y": weights},
        "variable w[d]\nmaximize y' x w - sum(exp(x w))",
    ),
    "maximum entropy": (
        "minimize sum_i x_i log x_i\nsubject to A x <= b, 1^T x = 1",
        {"A": A, "b": b - 1},
        "variable x[n]\nminimize -sum(entr(x)) s.t. A x <= b, sum(x) = 1",
    ),
    "graphical lasso": (
        "maximize log det X - tr(S X) - rho sum_{i != j} |X_ij|",
        {"S": P, "rho": 0.1},
        "variable X[3, 3] symmetric\nmaximize log_det(X) - S . X - rho sum((1 - eye(3)) .* abs(X))",
    ),
    "max-cut relaxation": (
        "minimize over X: tr(C X) s.t. X_ii = 1 for i = 1..n\n X ⪰ 0",
        {"C": P - 1},
        "variable X[n, n] psd\nminimize C . X s.t. diag(X) = 1",
    ),
    "matrix completion": (
        "variable X in R^{3 x 3}\nminimize ||X||_* s.t. X_ij = M_ij for (i,j) in Omega",
        {"M": P, "Omega": [[1, 1], [1, 2], [2, 3], [3, 1]]},
        "parameter Omega[4, 2]\nvariable X[3, 3]\nminimize ||X||_* s.t. [1, 1, 0; 0, 0, 1; 1, 0, 0] .* (X - M) = 0",
    ),
    "water filling": (
        "minimize -sum_{i=1}^n log(alpha_i + x_i)\nsubject to x ⪰ 0, 1^T x = 1",
        {"alpha": b},
        "variable x[n] >= 0\nminimize -sum(log(alpha + x)) s.t. sum(x) = 1",
    ),
    "facility location": (
        "minimize over x: sum_i w_i ||x - a_i||",
        {"a": X, "w": weights},
        "variable x[3]\nminimize w' norm(ones(12) x' - a, 2, rows)",
    ),
    "smallest ball": (
        "minimize over c, R: R s.t. ||x_i - c|| <= R for i = 1..m",
        {"x": X},
        "variable c[3]\nminimize max(norm(x - ones(12) c', 2, rows))",
    ),
    "fused lasso": (
        "minimize 1/2 sum_{i=1}^n (y_i - theta_i)^2 + lam sum_{i=1}^{n-1} |theta_{i+1} - theta_i|",
        {"y": t, "lam": 0.3},
        "variable x[n]\nminimize 1/2 ||y - x||^2 + lam ||D x||_1",
        {"D": STEPS},
    ),
    "trend filter": (
        "minimize 1/2 ||y - x||^2 + lam sum_{t=2}^{n-1} |x_{t-1} - 2x_t + x_{t+1}|",
        {"y": t, "lam": 0.3},
        "variable x[n]\nminimize 1/2 ||y - x||^2 + lam ||D x||_1",
        {"D": np.diff(STEPS, axis=0)},
    ),
    "convex clustering": (
        "variable U[n, d]\nminimize 1/2 sum_i ||X_i - U_i||^2 + gamma sum_{i<j} ||U_i - U_j||",
        {"X": X[:3], "gamma": 0.2},
        "variable U[n, d]\nminimize 1/2 ||X - U||_F^2 + gamma sum(norm(D U, 2, rows))",
        {"D": [[1, -1, 0], [1, 0, -1], [0, 1, -1]]},
    ),
    "control": (
        "minimize over x, u: sum_{t=1}^T (||x_{t+1}||^2 + ||u_t||^2)\n"
        "s.t. x_{t+1} = A x_t + u_t for t = 1..T\n ||u_t||_inf <= 0.2 for t = 1..T\n x_1 = x_0",
        {"A": P, "x_0": c, "T": 2},
        "parameter T\nvariable u[3] in [-0.2, 0.2], v[3] in [-0.2, 0.2]\n"
        "minimize ||A x_0 + u||^2 + ||A (A x_0 + u) + v||^2 + ||u||^2 + ||v||^2",
    ),
    "softmax regression": (
        "variable W[3, d]\nminimize sum_i (log sum_j exp(W_j . X_i) - W_{y_i} . X_i) + ||W||_F^2",
        {"X": X, "y": labels},
        "parameter y[n]\nvariable W[d, 3]\nminimize sum(log_sum_exp(X W, rows)) - Y . (X W) + ||W||_F^2",
        {"Y": ONE_HOT},
    ),
    "multiclass SVM": (
        "variable W[3, d], xi[n] >= 0\nminimize 1/2 sum_m ||W_m||^2 + sum_i xi_i\n"
        "s.t. W_{y_i}' x_i - W_m' x_i >= 1 - xi_i for i = 1..n, m = 1..3 if m != y_i",
        {"x": X, "y": labels},
        "parameter y[n]\nvariable W[d, 3]\nminimize 1/2 ||W||_F^2 + sum(max(1 - Y + x W, rows)) - Y . (x W)",
        {"Y": ONE_HOT},
    ),
    "entropic transport": (
        "minimize over P: <C, P> + 0.5 sum_ij P_ij log P_ij s.t. P ones(n) = a, P' ones(n) = a",
        {"C": P, "a": b[:3]},
        "variable P[3, 3]\nminimize C . P - 0.5 sum(entr(P)) s.t. sum(P, rows) = a, sum(P, cols) = a",
    ),
    "Markowitz": (
        "minimize x' Sigma x s.t. mu' x >= r_min, sum(x) = 1, x >= 0",
        {"Sigma": P, "mu": [1, 2, 3], "r_min": 2.5},
        "variable x[3] >= 0\nminimize x' Sigma x s.t. mu' x >= r_min, sum(x) = 1",
    ),
    "conditional value at risk": (
        "minimize over x, alpha: alpha + 1/((1 - beta) q) sum_{k=1}^q [-x' y_k - alpha]^+ s.t. sum_j x_j = 1, x >= 0",
        {"y": X, "beta": 0.75},
        "parameter beta\nvariable x[3] >= 0\nminimize sum_largest(-y x, 3) / 3 s.t. sum(x) = 1",
    ),
    "classroom LP": (
        "variables x, y\nmaximize 3x + 5y\nsubject to x <= 4; 2y <= 12; 3x + 2y <= 18; x, y >= 0",
        {},
        "variable x\nmaximize 36 - x^2",
    ),
    "classroom LP with subscripts": (
        "max 3x_1 + 5x_2\ns.t. x_1 <= 4\n 3x_1 + 2x_2 <= 18\n x_1, x_2 >= 0",
        {},
        "variable x\nmaximize 45 - x^2",
    ),
    "Lyapunov inequality": (
        "variable P in S^n\nminimize tr P s.t. A' P + P A << -I, P >> 0",
        {"A": -P},
        "variable x\nminimize x^2 - trace(inv(A)) / 2",
    ),
    "matrix norm as an LMI": (
        "minimize over t, x: t s.t. [t I, A_0 + x A_1; (A_0 + x A_1)', t I] >> 0",
        {"A_0": A, "A_1": BOX},
        "variable x\nminimize ||A_0 + x A_1||_2",
    ),
    "D-optimal design": (
        "maximize over lambda: log det(sum_i lambda_i v_i v_i') s.t. lambda >= 0, 1' lambda = 1",
        {"v": X},
        "variable p[12] >= 0\nmaximize log_det(v' diag(p) v) s.t. sum(p) = 1",
    ),
    "inscribed ellipsoid": (
        "maximize over B, d: log det B s.t. ||B a_i|| + a_i' d <= b_i for i = 1..m",
        {"a": BOX, "b": b},
        "parameter a[6, 3], b[6]\nvariable x\nmaximize sum(log((b[1:3] + b[4:6]) / 2)) - x^2",
    ),
    "quantile regression": (
        "minimize over w: sum_i max(tau r_i, (tau - 1) r_i)\n where r = y - X w",
        {"X": X, "y": t, "tau": 0.3},
        "variable w[d]\nminimize sum(tau pos(y - X w) + (1 - tau) pos(X w - y))",
    ),
    "group lasso": (
        "variable w[6]\nminimize ||X w - y||^2 + 2 sum_{g=1}^2 ||w[3g-2 : 3g]||",
        {"X": WIDE, "y": t},
        "variable w[6]\nminimize ||X w - y||^2 + 2 ||w[1:3]|| + 2 ||w[4:6]||",
    ),
    "network flow": (
        "variable f[m]\nminimize sum_e c_e f_e\n"
        "s.t. sum_{e: tail_e = v} f_e - sum_{e: head_e = v} f_e = s_v for v = 1..n\n 0 <= f <= 1",
        {"c": [1, 1, 3], "tail": [1, 2, 1], "head": [2, 3, 3], "s": [2, 0, -2]},
        "parameter tail[3], head[3]\nvariable f[3] in [0, 1]\nminimize c' f s.t. [1, 0, 1; -1, 1, 0; 0, -1, -1] f = s",
    ),
    "inventory": (
        "variable q[T] >= 0, s[T] >= 0\nminimize sum_t (c_t q_t + 0.1 s_t)\n"
        "s.t. s_1 = s_0 + q_1 - d_1\n s_t = s_{t-1} + q_t - d_t for t = 2..T",
        {"c": b, "d": weights[:6], "s_0": 1},
        "variable q[T] >= 0\nlet s = s_0 + cumsum(q - d)\nminimize c' q + 0.1 sum(s) s.t. s >= 0",
    ),
    "discounted consumption": (
        "variable c[3]\nmaximize sum_{t=1}^3 beta^(t-1) log(c_t) s.t. sum_t c_t <= 10",
        {"beta": 0.9},
        "variable c[3]\nmaximize [1; beta; beta^2]' log(c) s.t. sum(c) <= 10",
    ),
    "isotropic total variation": (
        "variable U[m,n]\nminimize ||U - F||_F^2\n"
        " + sum_{i=1}^{m-1} sum_{j=1}^{n-1} sqrt((U_{i+1,j} - U_{i,j})^2 + (U_{i,j+1} - U_{i,j})^2)",
        {"F": A[:2, :2]},
        "variable U[2, 2]\nminimize ||U - F||_F^2 + ||[U[2, 1]; U[1, 2]] - U[1, 1]||",
    ),
    "Bradley-Terry": (
        "variable s[3]\nmaximize sum_{(i,j) in E} log(1 / (1 + exp(s_j - s_i))) - ||s||^2",
        {"E": [[1, 2], [2, 3]]},
        "parameter E[2, 2]\nvariable s[3]\nmaximize -sum(softplus(diff(s))) - ||s||^2",
    ),
    "Cox regression": (
        "variable w[p]\nminimize ||w||^2 + sum_{i: delta_i = 1} (log(sum_{j: t_j >= t_i} exp(x_j' w)) - x_i' w)",
        {"x": X[:4], "t": [1, 2, 3, 4], "delta": [1, 0, 1, 0]},
        "parameter t[4], delta[4]\nvariable w[p]\nlet z = x w\n"
        "minimize ||w||^2 + log_sum_exp(z) - z_1 + log_sum_exp(z[3:4]) - z_3",
    ),
    "kernel ridge": (
        "minimize over alpha: ||K alpha - y||^2 + alpha' K alpha\n"
        "where K_ij = exp(-gamma ||x_i - x_j||^2) for i = 1..n, j = 1..n",
        {"x": X, "y": t, "gamma": 0.5},
        "variable a[n]\nlet K = rbf(x, gamma)\nminimize ||K a - y||^2 + a' K a",
    ),
    "lists as in Python": (
        "variable x[2]\nlet Q = [[2, 1], [1, 2]], c = [1, -1]\nminimize 1/2 x' Q x + c' x s.t. [1, 1] x = 1",
        {},
        "variable x\nminimize x^2 - 1/4",
    ),
    "standard QP": (
        "minimize (1/2) x^T P x + q^T x + r\nsubject to G x ⪯ h\n           A x = b",
        {"P": P, "q": c, "r": 1, "G": A, "h": b, "A": [[1, 1, 1]], "b": [0.1]},
        "variable x[3]\nminimize 1/2 x' P x + q' x + r s.t. G x <= h, A x = b",
    ),
    "one-class SVM": (
        "minimize over w, rho, xi: 1/2 ||w||^2 + 1/(nu n) sum_{i=1}^n xi_i - rho\n"
        "s.t. w . x_i >= rho - xi_i for i = 1..n\n xi >= 0",
        {"x": X + 2, "nu": 0.5},
        "variable w[3], rho\nminimize 1/2 ||w||^2 + mean(pos(rho - x w)) / nu - rho",
    ),
    "piecewise-linear minimisation": (
        "minimize max_{i=1,...,m} (a_i' x + b_i) s.t. ||x||_∞ <= 1",
        {"a": A, "b": b},
        "variable x[3] in [-1, 1]\nminimize max(a x + b)",
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_natural_spelling_has_the_value_of_the_plain_one(name):
    natural, data, plain, *more = MODELS[name]
    solution = compile_model(natural).solve(data)
    plain_data = data | dict(*more)
    expected = compile_model(plain, plain_data).solve()
    assert (solution.status, expected.status) == ("optimal", "optimal")
    assert solution.value == pytest.approx(expected.value, rel=1e-6, abs=1e-7)


@pytest.mark.parametrize("name", MODELS)
def test_printed_model_compiles_back(name):
    model = compile_model(*MODELS[name][:2])
    assert compile_model(str(model)).problem == model.problem
