import pickle
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from sklearn.datasets import make_blobs, make_circles, make_regression
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

from karush import DataError, KarushError, ShapeError, compile_model
from karush.estimators import ConvexClassifier, ConvexRegressor, LogOddsClassifier

EXAMPLES = Path(__file__).parents[2] / "examples"
RIDGE, LOGISTIC = EXAMPLES / "ridge.cvx", EXAMPLES / "logistic.cvx"
X, y = make_regression(60, 5, n_informative=3, noise=20, bias=4, random_state=0)
POINTS, CODES = make_blobs(90, centers=3, cluster_std=2.5, random_state=1)
NAMES = np.array(["oak", "ash", "elm"])[CODES]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "estimator", [ConvexRegressor(str(RIDGE), lam=0.01), LogOddsClassifier(str(LOGISTIC), lam=1.0)]
)
def test_scikit_learn_accepts_them(estimator):
    results = check_estimator(estimator)
    assert sum(result["status"] == "passed" for result in results) > 45


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix])
def test_the_lasso_is_scikit_learns(form):
    ours = ConvexRegressor(EXAMPLES / "lasso.cvx", lam=300).fit(form(X), y)
    theirs = Lasso(alpha=300 / len(y), tol=1e-12).fit(X, y)
    assert ours.variables_[0]["w"] == pytest.approx(theirs.coef_, abs=1e-4)
    assert pickle.loads(pickle.dumps(ours)).predict(form(X[:7])) == pytest.approx(theirs.predict(X[:7]), abs=1e-4)


def test_a_grid_search_over_a_parameter_that_was_not_given():
    grid = [0.1, 3.0, 100.0]
    ours = make_pipeline(StandardScaler(), ConvexRegressor(compile_model(RIDGE)))
    ours = GridSearchCV(ours, {"convexregressor__lam": grid}, cv=3).fit(X, y)
    theirs = GridSearchCV(make_pipeline(StandardScaler(), Ridge()), {"ridge__alpha": grid}, cv=3).fit(X, y)
    assert ours.cv_results_["mean_test_score"] == pytest.approx(theirs.cv_results_["mean_test_score"])


def test_an_undeclared_model_with_other_names():
    ours = ConvexRegressor("minimize ||A x - c||^2 + lam ||x||^2", "A x", features="A", target="c", lam=2).fit(X, y)
    assert ours.predict(X[:1]) == pytest.approx(Ridge(2, fit_intercept=False).fit(X, y).predict(X[:1]))


def test_a_model_whose_variable_only_the_data_settles():
    ours = ConvexRegressor("minimize ||X w - c y||^2", "X w", c=2, tol=1e-9).fit(X, y)
    assert ours.predict(X[:3]) == pytest.approx(X[:3] @ np.linalg.lstsq(X, 2 * y)[0])


def test_a_kernel_of_the_new_rows_with_themselves_is_refused():
    with pytest.raises(ShapeError):
        ConvexClassifier(EXAMPLES / "svm_kernel.cvx", "K (y .* alpha)").fit(POINTS, CODES == 0)


ZERO_ONE = """parameter X[n, d], y[n] in {0, 1}
variable w[d], b
let z = X w + b
minimize sum(softplus(z)) - y' z + 1/2 ||w||^2"""


@pytest.mark.parametrize(("model", "prediction"), [(LOGISTIC, "X w + b"), (ZERO_ONE, "z")])
def test_one_against_the_rest_with_any_labels(model, prediction):
    ours = ConvexClassifier(model, prediction).fit(POINTS, NAMES)
    theirs = OneVsRestClassifier(LogisticRegression(tol=1e-10)).fit(POINTS, NAMES)
    assert ours.decision_function(POINTS[:9]) == pytest.approx(theirs.decision_function(POINTS[:9]), abs=1e-3)
    assert list(ours.predict(POINTS)) == list(theirs.predict(POINTS))


def test_a_one_hot_model():
    ours = ConvexClassifier(EXAMPLES / "softmax.cvx", "X W").fit(POINTS, NAMES)
    theirs = LogisticRegression(fit_intercept=False, tol=1e-10).fit(POINTS, NAMES)
    assert ours.decision_function(POINTS[:9]) == pytest.approx(theirs.decision_function(POINTS[:9]), abs=1e-3)
    assert ours.fit(POINTS, CODES == 0).score(POINTS, CODES == 0) > 0.7


@pytest.mark.parametrize(
    ("model", "prediction", "labels", "peer"),
    [
        ("logistic.cvx", "X w + b", CODES == 0, LogisticRegression(tol=1e-10)),
        ("logistic.cvx", "X w + b", NAMES, OneVsRestClassifier(LogisticRegression(tol=1e-10))),
        ("softmax.cvx", "X W", NAMES, LogisticRegression(fit_intercept=False, tol=1e-10)),
    ],
)
def test_log_odds_give_scikit_learns_probabilities(model, prediction, labels, peer):
    ours = LogOddsClassifier(EXAMPLES / model, prediction).fit(POINTS, labels)
    assert ours.predict_proba(POINTS) == pytest.approx(peer.fit(POINTS, labels).predict_proba(POINTS), abs=1e-4)


@pytest.mark.parametrize("form, offset", [(np.array, 1e8), (scipy.sparse.csr_matrix, 0)])
def test_the_kernel_between_two_sets(form, offset):
    model = compile_model("parameter A[m, d], B[n, d]\nvariable t\nlet K = rbf_between(A, B, 0.5)\nminimize t^2")
    kernel = model.solve(A=form([[offset, 0], [offset, 1]]), B=form([[offset + 2, 1]]))["K"]
    assert kernel == pytest.approx(np.exp([[-2.5], [-2]]))


def test_a_kernel_machine_predicts_from_its_training_rows_and_a_multiplier():
    points, labels = make_circles(60, noise=0.2, factor=0.4, random_state=0)
    ours = ConvexClassifier(EXAMPLES / "svm_kernel.cvx", "rbf_between(X, X_train, gamma) (y .* alpha) + bias", gamma=2)
    theirs = SVC(gamma=2, tol=1e-9).fit(points, labels).decision_function(points[:7] + 0.1)
    assert ours.fit(points, labels).decision_function(points[:7] + 0.1) == pytest.approx(theirs, abs=1e-4)


@pytest.mark.parametrize(
    ("settings", "error", "words"),
    [
        ({"lamda": 1}, DataError, "lamda"),
        ({"prediction": "X v + b"}, DataError, "uses v"),
        ({"prediction": "w"}, ShapeError, "each row of X"),
        ({"prediction": "X"}, ShapeError, "5 numbers for each sample"),
        ({"features": "A"}, DataError, "one of X, y, lam"),
        ({"y": y}, DataError, "from `fit`"),
    ],
)
def test_mistakes_are_named_by_fit(settings, error, words):
    with pytest.raises(error, match=words):
        ConvexRegressor(RIDGE, **settings).fit(X, y)


def test_a_model_without_a_solution_is_not_passed_off_as_fitted():
    with pytest.raises(KarushError, match="infeasible"):
        ConvexClassifier(EXAMPLES / "svm_hard.cvx").fit([[0], [1], [2]], [0, 1, 0])
    with pytest.warns(ConvergenceWarning, match="No point is best"):
        ConvexClassifier(LOGISTIC.read_text().replace("lam > 0", "lam >= 0"), lam=0).fit([[0], [1], [2]], [0, 1, 1])
