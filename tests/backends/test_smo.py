import numpy as np
import pytest
import scipy.sparse
from boxed_kit import Builder, attempt, awkward, classes, eye, kernel_svm, poly, rbf, regression, row, solved, svm, svr
from sklearn.svm import SVC, SVR, OneClassSVM

from karush.backends import smo
from karush.backends.dualising import to_primal
from karush.backends.operators import Diagonal, Kernel, Matrix, Scaled, Total
from karush.backends.program import Candidate
from karush.backends.run import Stopped
from karush.compiler.certificate import Certifier
from karush.dsl.atoms.piecewise import Absolute, Square
from karush.dsl.atoms.softplus import Logistic
from karush.errors import BackendError


def coefficients(model, n):
    found = np.zeros(n)
    found[model.support_] = model.dual_coef_[0]
    return found


def multiplier(verdict):
    return next(iter(verdict.candidate.multipliers.values()))[0]


@pytest.mark.parametrize("options", [{}, {"shrinking": False}, {"cache_mb": 0}, {"working_set": 32}])
def test_rbf_classifier_matches_libsvm(options):
    X, y = classes(0, 1300, 5)
    expected = SVC(C=2.0, gamma=0.3, tol=1e-9).fit(X, y)
    found = solved(smo, kernel_svm(rbf(X, 0.3), y, 2.0), options=options)
    np.testing.assert_allclose(y * found.candidate.x, coefficients(expected, 1300), atol=5e-3)
    assert multiplier(found) == pytest.approx(expected.intercept_[0], abs=1e-4)


def test_a_large_kernel_is_never_formed(monkeypatch):
    explicit = Kernel.explicit
    monkeypatch.setattr(Kernel, "explicit", lambda self: explicit(self) if self.shape[0] < 100 else pytest.fail())
    X, y = classes(1, 3000, 5)
    solved(smo, kernel_svm(rbf(X, 0.1), y, 1.0))


def test_regression_in_both_spellings_matches_libsvm():
    (X, y), n, ones = regression(2, 600, 4), 600, np.ones(600)
    expected = coefficients(SVR(C=3.0, gamma=0.5, epsilon=0.2, tol=1e-9).fit(X, y), n)
    paired = Builder(n, n, lower=0.0, upper=3.0, linear=np.r_[0.2 - y, 0.2 + y])
    paired.quadratic(rbf(X, 0.5), eye(n), Diagonal(-ones)).constraint("equality", row(ones), row(-ones))
    found = solved(smo, paired.build()).candidate.x
    np.testing.assert_allclose(found[:n] - found[n:], expected, atol=5e-3)
    signed = Builder(n, lower=-3.0, upper=3.0, linear=-y).term(Absolute(), 0.2, eye(n))
    found = solved(smo, signed.quadratic(rbf(X, 0.5), eye(n)).constraint("equality", row(ones)).build()).candidate.x
    np.testing.assert_allclose(found, expected, atol=5e-3)
    np.testing.assert_array_equal(found == 0, expected == 0)


def test_one_class_matches_libsvm():
    X = regression(3, 200, 3)[0]
    builder = Builder(200, lower=0.0, upper=1.0).quadratic(rbf(X, 1.0), eye(200))
    found = solved(smo, builder.constraint("equality", row(np.ones(200)), offset=-50.0).build()).candidate.x
    np.testing.assert_allclose(found, coefficients(OneClassSVM(nu=0.25, gamma=1.0, tol=1e-9).fit(X), 200), atol=1e-3)


def test_primal_svm_gets_weights_bias_and_multipliers_back():
    X, y = classes(4, 200, 6)
    expected, program = SVC(kernel="linear", tol=1e-9).fit(X, y), svm(X, y, 1.0)
    found = solved(smo, program).candidate
    np.testing.assert_allclose(found.x, [*expected.coef_[0], *expected.intercept_], atol=1e-4)
    np.testing.assert_allclose(y * found.slopes[program.terms[1]][:, 0], coefficients(expected, 200), atol=1e-3)


def test_the_bias_is_right_with_no_free_vector():
    X, y = np.array([[10.0], [11.0], [13.0], [14.0]]), np.array([-1.0, -1.0, 1.0, 1.0])
    w, b = solved(smo, svm(X, y, 0.01)).candidate.x
    assert w == pytest.approx(0.06) and (y * (X[:, 0] * w + b) <= 1).all()


@pytest.mark.parametrize("seed", range(30))
def test_primal_machines_on_awkward_data(seed):
    rng = np.random.default_rng(seed)
    shape, C = [(30, 3), (300, 10), (60, 200), (700, 5)][seed % 4], 10 ** rng.uniform(-2, 1.5)
    X, y = regression(seed, *shape)
    X = awkward(rng, X)
    solved(smo, svr(X, y, C, 0.3) if seed % 3 == 0 else svm(X, np.sign(y), C, bias=seed % 3 == 1))


def test_features_of_very_different_sizes():
    X, y = classes(5, 400, 8)
    solved(smo, svm((X + 2) * 10.0 ** np.linspace(-1, 4, 8), y, 1.0))


def random_form(rng, X):
    n = X.shape[0]
    match rng.integers(6):
        case 0:
            return Scaled(2.0, rbf(X, 10 ** rng.uniform(-2, 0)))
        case 1:
            return poly(X / (1 + abs(X).max()), 3.0, 1.0)
        case 2:
            return Matrix(X @ X.T)
        case 3:
            return Total([rbf(X, 0.1), poly(X / (1 + abs(X).max()), 2.0, 0.0), Diagonal(rng.random(n))])
        case 4:
            sides = rng.normal(size=n)
            return Scaled(sides, rbf(X, 0.3), 3 * sides)
        case _:
            return Diagonal(rng.random(n) * (rng.random(n) < 0.7))


@pytest.mark.parametrize("seed", range(60))
def test_any_quadratic_over_a_box_is_certified(seed):
    rng = np.random.default_rng(seed)
    n = rng.choice([2, 9, 60, 600], p=[0.1, 0.3, 0.5, 0.1])
    lower = rng.choice([-1.0, 0.0, 0.2], n)
    upper = lower + rng.choice([0.0, 0.5, 3.0], n, p=[0.1, 0.45, 0.45])
    builder = Builder(n, lower=lower, upper=upper, linear=rng.normal(size=n))
    form = random_form(rng, awkward(rng, regression(seed, n, 4)[0]))
    builder.quadratic(form, Diagonal(rng.choice([-1.0, 0.0, 2.0], n)), offset=rng.normal(size=n) * (seed % 2))
    if rng.random() < 0.5:
        builder.term(Absolute(), 0.4, eye(n), offset=rng.choice([0.0, -0.3], n))
    if rng.random() < 0.7:
        normal = rng.normal(size=n) * (rng.random(n) < rng.choice([0.7, 1.0]))
        builder.constraint("equality", row(normal), offset=-normal @ rng.uniform(lower, upper))
    solved(smo, builder.build())


def test_hard_margin_is_solved_or_proved_infeasible():
    X, y = classes(6, 60, 3)
    assert attempt(smo, svm(X, y, None))[0].conflict is not None
    solved(smo, svm(X + 4 * y[:, None], y, None))


def test_an_equality_that_the_box_cannot_meet_is_proved_infeasible():
    builder = Builder(3, lower=0.0, upper=1.0).quadratic(Matrix(np.ones((3, 3))), eye(3))
    assert attempt(smo, builder.constraint("equality", row([1, -1, 2]), offset=-4.0).build())[0].conflict is not None


def test_a_warm_start_outside_the_new_box():
    X, y = classes(7, 200, 4)
    start = solved(smo, kernel_svm(rbf(X, 0.3), y, 10.0)).candidate
    program = kernel_svm(rbf(X, 0.3), y, 1.0)
    assert solved(smo, program, start=start).value == pytest.approx(solved(smo, program).value, rel=1e-8)


def test_limits_options_and_refusals():
    X, y = classes(8, 700, 4)
    with pytest.raises(Stopped):
        attempt(smo, svm(X, y, 1.0), max_iter=1)
    with pytest.raises(BackendError, match="working_set"):
        attempt(smo, svm(X, y, 1.0), options={"working_set": 1})
    assert "not a quadratic" in smo.refusal(Builder(4).term(Logistic(), 1.0, Matrix(X)).build())
    squares = Builder(4).term(Square(), 1.0, Matrix(X)).constraint("equality", Matrix(X[:2]))
    assert "more than one" in smo.refusal(squares.build())


def linear_duals():
    (X, y), ones = classes(9, 80, 5), np.ones(80)
    yield Builder(80, lower=0, upper=2, linear=-1).term(Square(), 0.5, Scaled(1.0, Matrix(X.T), y)), y
    yield Builder(80, lower=0, linear=-1).term(Square(), 0.5, Scaled(1.0, Matrix(X.T + 4 * y), y)), y
    yield Builder(80, lower=-1, upper=1, linear=-y).term(Square(), 2, Matrix(X.T)).term(Absolute(), 0.1, eye(80)), ones
    yield Builder(80, lower=0.5, upper=1, linear=y).term(Square(), 1.0, Matrix(X.T), offset=3.0), y - y.mean()


@pytest.mark.parametrize(("builder", "normal"), list(linear_duals()))
def test_a_linear_dual_is_solved_through_its_primal(builder, normal):
    dual = builder.constraint("equality", row(normal)).build()
    primal, restore = to_primal(dual)
    found, judge = solved(smo, primal, tol=1e-10), Certifier(dual, 1e-8)
    assert primal.size == 6 and judge.optimal(restore(found.candidate)) <= 1e-8
    assert judge.best.value == pytest.approx(-found.value, rel=1e-8)
    assert len(restore(Candidate(found.candidate.x)).x) == 80


def test_a_kernel_has_no_primal():
    X, y = classes(10, 20, 3)
    assert to_primal(kernel_svm(rbf(X, 1.0), y, 1.0)) is None


@pytest.mark.parametrize("density", [1.0, 0.3, np.geomspace(0.001, 0.1, 40)])
def test_kernel_products_are_right_whatever_came_before(density):
    rng = np.random.default_rng(11)
    X = rng.normal(size=(1700, 40)) * (rng.random((1700, 40)) < density)
    points, inner = X if np.all(density == 1) else scipy.sparse.csr_array(X), X @ X.T
    distances = inner.diagonal() + inner.diagonal()[:, None] - 2 * inner
    v = rng.normal(size=1700) * (rng.random(1700) < 0.95)
    nearby, matrix = np.r_[0.0, 1.0, v[2:]], rng.normal(size=(1700, 2))
    for kernel, full in [(rbf(points, 0.1), np.exp(-0.1 * distances)), (poly(points, 3.0, 0.5), (inner + 0.5) ** 3)]:
        absolute = abs(full)
        for vector in (np.r_[1e12, v[1:]], v, nearby, nearby, 0 * v):
            sizes = absolute @ abs(vector)
            assert (abs(kernel @ vector - full @ vector) <= 1e-12 * sizes).all()
            np.testing.assert_allclose(kernel.magnitude(abs(vector)), sizes, rtol=1e-12)
        assert (abs(kernel @ matrix - full @ matrix) <= 1e-12 * (absolute @ abs(matrix))).all()
        shares = kernel.magnitude(abs(matrix)) / (absolute @ abs(matrix))
        assert 0.3 < np.median(shares) <= shares.max() <= 1 + 1e-12
