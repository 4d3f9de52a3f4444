import numpy as np
import pytest
import scipy.sparse

import karush

LOGISTIC = "variable w[d], b\nminimize sum(log(1 + exp(-y .* (X w + b))))"
LIKELIHOOD = "variable w[d], b\nmaximize (y + 1)' (X w + b) / 2 - sum(softplus(X w + b))"
SOFTMAX = "variable W[d, k]\nminimize sum(log_sum_exp(X W, rows)) - Y . (X W)"


def overlapping(n=200, sharpness=1.0):
    random = np.random.default_rng(0)
    X = random.normal(size=(n, 3))
    return X, np.where(sharpness * X[:, 0] + random.logistic(size=n) > 0, 1.0, -1.0)


def partly_separable():
    """A rare feature that only one class has, mixed into the others."""
    X, y = overlapping()
    rare = np.zeros(len(y))
    rare[np.flatnonzero(y > 0)[:3]] = [1.0, 2.0, 0.5]
    return np.column_stack([X, rare + X[:, 1]]), y


@pytest.mark.parametrize("text", [LOGISTIC, LIKELIHOOD])
@pytest.mark.parametrize("scale", [1e-4, 1.0, 1e4])
@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
def test_logistic_regression_needs_overlapping_classes(text, scale, layout):
    def status(X, y):
        return karush.compile_model(text).solve(X=layout(scale * X), y=y).status

    X, y = overlapping()
    assert status(X, y) == status(*overlapping(2000, sharpness=30.0)) == "optimal"
    assert status(np.column_stack([X, X[:, 0]]), y) == "optimal"
    assert status(X, np.sign(X[:, 0] + 0.3)) == status(*partly_separable()) == "unattained"


def test_the_message_suggests_a_regulariser_and_the_direction_separates():
    X, y = partly_separable()
    solution = karush.compile_model(LOGISTIC).solve(X=X, y=y)
    margins = y * (X @ solution.direction["w"] + solution.direction["b"])
    assert "regulariser" in solution.message and margins.min() > -1e-6 and margins.max() > 0.1


def test_a_regulariser_restores_the_minimiser_unless_one_class_is_missing():
    X, _ = overlapping()
    model = karush.compile_model(LOGISTIC + " + 1e-3 ||w||^2")
    assert model.solve(X=X, y=np.sign(X[:, 0])).status == "optimal"
    assert model.solve(X=X, y=np.ones(len(X))).status == "unattained"


def test_softmax_with_one_separable_class():
    X, y = overlapping()
    X[:, 2] = 1.0
    labels = (y > 0).astype(int)
    model = karush.compile_model(SOFTMAX)
    assert model.solve(X=X, Y=np.eye(2)[labels]).status == "optimal"
    assert model.solve(X=X, Y=np.eye(3)[np.where(X[:, 1] > 1, 2, labels)]).status == "unattained"


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("variable x\nminimize exp(x)", "unattained"),
        ("variable x\nminimize 5 + exp(-x)", "unattained"),
        ("variable x\nminimize 1/x s.t. x >= 2", "unattained"),
        ("variable x, y\nminimize exp(x) + (y - 1)^2 + exp(y)", "unattained"),
        ("variable x, t\nminimize t s.t. exp(x) <= t", "unattained"),
        ("variable x\nminimize sqrt(1 + x^2) - x", "unattained"),
        ("variable x\nminimize -log(x)", "unbounded"),
        ("variable x\nmaximize sqrt(x)", "unbounded"),
        ("variable x, y\nminimize (y - 1)^2 s.t. exp(x) <= y", "optimal"),
        ("variable x\nminimize exp(x) s.t. x >= -3", "optimal"),
        ("variable x\nminimize exp(x) - x", "optimal"),
        ("variable x, y\nminimize x^2 / y s.t. y >= 1", "optimal"),
    ],
)
def test_the_status_of_a_fading_objective(text, status):
    assert karush.compile_model(text).solve().status == status
