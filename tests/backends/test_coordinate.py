import subprocess
import sys

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from boxed_kit import Builder, attempt, awkward, classes, column, eye, lasso, rbf, regression, row, solved, svm, svr
from sklearn.linear_model import ElasticNet, Lasso, MultiTaskLasso

from karush.backends import coordinate
from karush.backends.coordinate.store import Store
from karush.backends.operators import Diagonal, Kronecker, Matrix, Product, Scaled
from karush.backends.run import Stopped
from karush.dsl.atoms.exponential import Exponential, NegativeLog
from karush.dsl.atoms.log_sum_exp import SmoothMaximum
from karush.dsl.atoms.norm import EuclideanNorm, InfinityNorm
from karush.dsl.atoms.piecewise import Absolute, Hinge, HuberLoss, Square
from karush.dsl.atoms.softplus import Logistic

EXACT = {"tol": 1e-13, "max_iter": 100_000}


@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, scipy.sparse.csr_array, scipy.sparse.csc_array])
@pytest.mark.parametrize(("n", "d"), [(40, 300), (200, 30), (2500, 90)])
def test_lasso_has_the_reference_weights_and_exact_zeros(layout, n, d):
    X, y = regression(0, n, d)
    expected = Lasso(8 / n, fit_intercept=False, **EXACT).fit(X, y).coef_
    found = solved(coordinate, lasso(layout(X), y, 8.0)).candidate.x
    np.testing.assert_allclose(found, expected, atol=1e-6)
    np.testing.assert_array_equal(found == 0, expected == 0)


def test_elastic_net_leaves_its_intercept_unpenalised():
    X, y = regression(1, 50, 120)
    expected = ElasticNet(0.2, l1_ratio=0.5, **EXACT).fit(X, y + 30)
    builder = Builder(120, 1).term(Square(), 0.01, Matrix(X), column(np.ones(50)), offset=-y - 30)
    found = solved(coordinate, builder.term(Absolute(), 0.1, eye(120)).term(Square(), 0.05, eye(120)).build())
    np.testing.assert_allclose(found.candidate.x, [*expected.coef_, expected.intercept_], atol=1e-5)


def test_nonnegative_least_squares():
    X, y = regression(2, 150, 90)
    found = solved(coordinate, Builder(90, lower=0.0).term(Square(), 1.0, Matrix(X), offset=-y).build())
    np.testing.assert_allclose(found.candidate.x, scipy.optimize.nnls(X, y)[0], atol=1e-6)


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_multitask_lasso(layout, is_transposed):
    X, y = regression(3, 40, 100)
    Y = np.column_stack([y, X[:, 0] - y, X[:, 1]])
    order = np.arange(300).reshape(3, 100).T.ravel() if is_transposed else np.arange(300)
    by_rows, fit = Matrix(scipy.sparse.eye_array(300, format="csr")[order]), Kronecker(Matrix(layout(X)), eye(3))
    builder = Builder(300).term(Square(), 0.5, Product(fit, by_rows) if is_transposed else fit, offset=-Y.ravel())
    found = solved(coordinate, builder.term(EuclideanNorm(), 8.0, by_rows, width=3).build()).candidate.x[order]
    expected = MultiTaskLasso(0.2, fit_intercept=False, **EXACT).fit(X, Y).coef_.T.ravel()
    np.testing.assert_allclose(found, expected, atol=1e-5)
    np.testing.assert_array_equal(found == 0, expected == 0)


def test_a_general_kronecker_product():
    X, y = regression(3, 20, 30)
    fit = Kronecker(Matrix(X), Matrix(X[:2, :3]))
    expected = solved(coordinate, lasso(fit.explicit(), np.r_[y, y], 1.0))
    found = solved(
        coordinate, Builder(90).term(Square(), 0.5, fit, offset=-np.r_[y, y]).term(Absolute(), 1.0, eye(90)).build()
    )
    assert found.value == pytest.approx(expected.value, rel=1e-8)


def add_loss(rng, builder, X, y):
    ones, signs = column(np.ones(len(y))), np.where(y > np.median(y), 1.0, -1.0)
    match rng.integers(6):
        case 0:
            builder.term(Logistic(), 1.0, Scaled(-signs, Matrix(X)), column(-signs))
        case 1:
            builder.term(HuberLoss(0.3), 1.0, Matrix(X), ones, offset=-y)
        case 2:
            builder.term(Exponential(), 1.0, Scaled(-signs, Matrix(X)), column(-signs))
        case 3:
            root = rng.standard_normal((len(y), len(y)))
            builder.quadratic(Matrix(root @ root.T / len(y)), Matrix(X), ones, offset=-y)
        case 4:
            builder.term(Square(), 1.0, Matrix(X), offset=-y).term(Logistic(), 1.0, Matrix(X), column(signs))
        case _:
            builder.term(Square(), rng.uniform(0.1, 2, len(y)), Matrix(X), ones, offset=-y)


def add_penalty(rng, builder, d, lam):
    lower, upper = builder.vectors[1][:d], builder.vectors[2][:d]
    shuffle = Matrix(scipy.sparse.csr_array(np.eye(d)[rng.permutation(d)]))
    match rng.integers(8):
        case 0:
            builder.term(Absolute(), lam, Diagonal(rng.choice([-2.0, 1.0], d)), offset=rng.normal(size=d) / 20)
        case 1:
            builder.term(Hinge(), lam, eye(d)).term(Hinge(), 2 * lam, Scaled(-1.0, eye(d)))
        case 2:
            lower[:], upper[:] = rng.choice([-0.1, 0.0, 0.01], d), rng.choice([0.01, 0.3], d)
            builder.term(Absolute(), lam, eye(d))
        case 3:
            builder.term(EuclideanNorm(), lam, shuffle, width=3)
        case 4:
            lower[: d // 2] = 0.0
            builder.term(EuclideanNorm(), lam, eye(d), width=3).term(Absolute(), lam / 3, shuffle)
        case 5:
            builder.term(Absolute(), lam, Diagonal(1.0 * (np.arange(d) > 0)), offset=0.01).term(Square(), lam, eye(d))
        case 6:
            builder.term(Absolute(), lam, eye(d)).term(HuberLoss(0.1), lam, shuffle)
        case _:
            builder.term(Absolute(), lam, eye(d))


@pytest.mark.parametrize("seed", range(80))
def test_any_loss_with_any_penalty_is_certified(seed):
    rng = np.random.default_rng(seed)
    n, d = rng.choice([12, 40, 120]), rng.choice([3, 30, 150])
    X, y = regression(seed, n, d)
    builder = Builder(d, 1)
    add_loss(rng, builder, awkward(rng, X), y)
    add_penalty(rng, builder, d, 10 ** rng.uniform(-1.5, 1.5))
    solved(coordinate, builder.build())


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_units_change_nothing(scale):
    X, y = regression(4, 30, 200)
    expected = solved(coordinate, lasso(X, y, 1.0)).candidate.x
    found = solved(coordinate, lasso(X * scale, y / scale, 1.0)).candidate.x
    np.testing.assert_allclose(found * scale**2, expected, atol=1e-6)


def test_sparse_softmax_regression_takes_few_rounds():
    X, y = regression(5, 150, 20)
    labels = np.eye(4)[np.argsort(np.argsort(y)) * 4 // 150]
    builder = Builder(80, linear=-(X.T @ labels).ravel()).term(Absolute(), 1.0, eye(80))
    judge, run, _ = attempt(coordinate, builder.term(SmoothMaximum(), 1, Kronecker(Matrix(X), eye(4)), width=4).build())
    assert judge.is_optimal and len(run.history) < 20


def test_a_penalty_that_only_has_a_prox():
    X, y = regression(6, 60, 12)
    builder = Builder(12, 1).term(Square(), 0.5, Matrix(X), column(np.ones(60)), offset=-y)
    found = solved(coordinate, builder.term(InfinityNorm(), 30.0, Scaled(2.0, eye(12)), width=3).build()).candidate.x
    assert not found[9:12].any() and found[:9].any()


def test_it_starts_inside_the_domain_of_a_loss():
    X, y = (np.abs(array) for array in regression(6, 60, 12))
    solved(coordinate, Builder(12, lower=0.0, linear=X.sum(axis=0)).term(NegativeLog(), y, Matrix(X)).build())
    solved(coordinate, Builder(12).term(Square(), 1.0, Matrix(X), offset=y).term(NegativeLog(), 1.0, eye(12)).build())


def test_a_kernel_over_a_box():
    X, y = classes(7, 300, 4)
    solved(coordinate, Builder(300, lower=0.0, upper=5.0, linear=-1.0).quadratic(rbf(X, 0.5), Diagonal(y)).build())


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("seed", range(21))
def test_support_vector_machines_go_through_the_dual(seed, bias):
    rng = np.random.default_rng(seed)
    X, y = classes(seed, *[(80, 5), (60, 200)][seed % 2])
    solved(coordinate, svm(awkward(rng, X), y, 10 ** rng.uniform(-2, 1), bias))


def test_support_vector_regression():
    solved(coordinate, svr(*regression(8, 80, 30), 1.0, 0.2))


def test_a_large_sparse_face_is_solved_without_a_dense_matrix():
    rng = np.random.default_rng(9)
    X = scipy.sparse.random_array((8000, 20_000), density=5e-4, rng=rng, format="csr")
    cache = {}
    solved(coordinate, svm(X, rng.choice([-1.0, 1.0], 8000), 10.0, bias=False), cache=cache)
    assert len(cache[Store][1].data) == X.nnz


def test_a_path_reuses_its_columns_but_new_data_does_not():
    (X, y), cache, start = regression(10, 50, 400), {}, None
    stores = []
    for data, lam in [(X, 20.0), (X, 10.0), (X, 5.0), (X[::-1].copy(), 5.0)]:
        warm = solved(coordinate, lasso(data, y, lam), cache=cache, start=start)
        assert warm.value == pytest.approx(solved(coordinate, lasso(data, y, lam)).value, rel=1e-8)
        start = warm.candidate
        stores.append(cache[Store][1])
    assert stores[0] is stores[2] is not stores[3]


@pytest.mark.parametrize("layout", [np.array, np.asfortranarray, scipy.sparse.csr_array, scipy.sparse.csc_array])
@pytest.mark.parametrize("scales_rows", [False, True])
def test_scaled_columns_are_read_without_changing_the_data(layout, scales_rows):
    (X, y), rng = regression(12, 60, 200), np.random.default_rng(12)
    left, right, given = rng.uniform(0.5, 2, 60) if scales_rows else -2.0, rng.normal(size=200), layout(X)
    expected = Lasso(8 / 60, fit_intercept=False, **EXACT).fit(np.reshape(left, (-1, 1)) * X * right, y).coef_
    builder = Builder(200).term(Square(), 0.5, Scaled(left, Matrix(given), right), offset=-y)
    found = solved(coordinate, builder.term(Absolute(), 8.0, eye(200)).build())
    np.testing.assert_allclose(found.candidate.x, expected, atol=1e-6)
    assert not (given != X).any()


def test_a_tall_path_comes_to_hold_the_whole_gram_matrix():
    (X, y), cache, start = regression(13, 2000, 150), {}, None
    for lam in np.abs(X.T @ y).max() * np.geomspace(0.5, 1e-3, 25):
        start = solved(coordinate, lasso(X, y, lam), cache=cache, start=start).candidate
    np.testing.assert_allclose(cache[Store][1].gram(np.arange(150), np.ones(1)), X.T @ X, atol=1e-8)


def test_a_start_at_the_answer_needs_no_step():
    program = lasso(*regression(11, 50, 400), 5.0)
    judge, run, _ = attempt(coordinate, program, start=solved(coordinate, program, tol=1e-11).candidate)
    assert judge.is_optimal and not run.history


def test_it_stops_at_the_limit_on_iterations():
    with pytest.raises(Stopped):
        attempt(coordinate, lasso(*regression(12, 50, 400), 0.5), max_iter=1)


def test_an_unbounded_problem_gives_a_ray():
    judge, _, reason = attempt(coordinate, Builder(2, linear=-2.0).term(Absolute(), 1.0, eye(2)).build())
    assert judge.descent is not None and "without limit" in reason


def test_refusals_name_their_cause():
    X, y = regression(13, 10, 4)
    assert "not smooth" in coordinate.refusal(Builder(4).term(Absolute(), 1.0, Matrix(X), offset=-y).build())
    squares = Builder(4).term(Square(), 1.0, Matrix(X), offset=-y)
    assert "not a bound" in coordinate.refusal(squares.constraint("equality", row(np.ones(4))).build())


def test_the_router_can_ask_without_loading_numba():
    code = "import sys, karush.backends.coordinate, karush.backends.smo; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
