"""scikit-learn estimators made from a model and a formula for its predictions."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy.special import log_expit, softmax

from karush.compiler.formula import Formula
from karush.dsl.elaborate import NeedsData
from karush.dsl.nodes import Shape, Symbol, size_symbol, walk
from karush.dsl.printing import to_text
from karush.dsl.problem import Declaration
from karush.dsl.syntax import canonical_name
from karush.errors import DataError, KarushError, ShapeError
from karush.extras import require
from karush.function import Array
from karush.model import Model, compile_model
from karush.options import OPTION_NAMES
from karush.solution import Solution

if not TYPE_CHECKING:
    require("sklearn", "sklearn")

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

__all__ = ["ConvexClassifier", "ConvexRegressor", "LogOddsClassifier"]

OWN_SETTINGS = ("model", "prediction", "features", "target")
CHECKS: dict[str, Any] = {"accept_sparse": ("csr", "csc"), "dtype": np.float64}
TRAINING = "_train"

_compiled = lru_cache(maxsize=64)(Model)  # a grid search fits one text many times


class ConvexEstimator(BaseEstimator):
    """`model` is a Model, its text or its path, and `prediction` a formula in its names.

    `features` and `target` name the parameters that take X and y; the target is by default `y` or `Y`. Every other
    keyword is a parameter of the model or an option of `solve`, and so a hyper-parameter.
    """

    def __init__(
        self,
        model: Model | str | os.PathLike[str],
        prediction: str = "X w + b",
        *,
        features: str = "X",
        target: str | None = None,
        **parameters: Any,
    ) -> None:
        self.model, self.prediction, self.features, self.target = model, prediction, features, target
        self._parameters = parameters

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return super().get_params(deep) | self._parameters

    def set_params(self, **params: Any) -> Self:
        """A name that the model does not know is refused by `fit`."""
        self._parameters = self._parameters | {name: params.pop(name) for name in params.keys() - OWN_SETTINGS}
        return super().set_params(**params)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _model(self) -> Model:
        model = self.model if isinstance(self.model, Model) else _compiled(compile_model(self.model).text)
        with suppress(NeedsData):
            _parameters(model)
            return model
        # Only data tells its parameters from its variable, and any data of the right ranks will do.
        target = self.target or ("Y" if re.search(r"\bY\b", re.sub("#.*", "", model.text)) else "y")
        data = {name: value for name, value in self._parameters.items() if name not in OPTION_NAMES}
        data |= {self.features: np.eye(2), target: np.eye(2) if target[0].isupper() else np.ones(2)}
        return Model(model.text, model.data | data)

    def _target(self, model: Model) -> str:
        return _parameter(model, "target", self.target or ("Y" if "Y" in _parameters(model) else "y"))

    def _fit(self, model: Model, X: Any, targets: list[Array]) -> None:
        """One solve for each target."""
        features, target = _parameter(model, "features", self.features), self._target(model)
        if taken := {features, target} & set(map(canonical_name, self._parameters)):
            raise DataError(f"{taken.pop()} gets its value from `fit`, so it cannot be a hyper-parameter.")
        solutions = [_usable(model.solve({features: X, target: y}, **self._parameters)) for y in targets]
        self._formulas = [_prediction(self.prediction, solution, features) for solution in solutions]
        self.variables_ = [dict(solution.variables) for solution in solutions]
        self.certificates_ = [solution.certificate for solution in solutions]

    def _scores(self, X: Any) -> Array:
        """A row for each sample, and a column for each score of each solve."""
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, **CHECKS)
        return np.column_stack([formula({self.features: X}) for formula in self._formulas])


class ConvexRegressor(RegressorMixin, ConvexEstimator):
    """A model whose target is a matrix fits several outputs at once. Otherwise each output is one solve."""

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y, multi_output=True, y_numeric=True, **CHECKS)
        model, columns = self._model(), np.reshape(y, (len(y), -1))
        self._fit(model, X, [columns] if _takes_matrix(model, self._target(model)) else list(columns.T))
        self._output_shape = y.shape[1:]
        _require_scores(self, X, columns.shape[1])
        return self

    def predict(self, X: Any) -> Array:
        return self._scores(X).reshape(-1, *self._output_shape)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class ConvexClassifier(ClassifierMixin, ConvexEstimator):
    """The prediction is a score: positive for the second of two classes, and largest for the likeliest of more.

    A target declared as a matrix gets one-hot rows. A vector gets -1 and 1, or 0 and 1 if it is declared between
    those, and more than two classes are then fitted one against the rest.
    """

    def fit(self, X: Any, y: Any) -> Self:
        X, y = validate_data(self, X, y, **CHECKS)
        check_classification_targets(y)
        classes, codes = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError("A classifier needs two classes or more, but the data has one class.")
        model, is_member = self._model(), codes[:, None] == np.arange(len(classes))
        target = self._target(model)
        marks, is_one_hot = np.where(is_member, 1.0, _outsider(model, target)), _takes_matrix(model, target)
        targets = [marks] if is_one_hot else list(marks.T[1:] if len(classes) == 2 else marks.T)
        self._fit(model, X, targets)
        self.classes_ = classes
        _require_scores(self, X, len(classes) if is_one_hot else len(targets))
        return self

    def decision_function(self, X: Any) -> Array:
        scores = self._scores(X)
        if len(self.classes_) > 2:
            return scores
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores[:, 0]

    def predict(self, X: Any) -> Any:
        scores = self.decision_function(X)
        return self.classes_[scores.argmax(axis=1) if scores.ndim == 2 else (scores > 0).astype(int)]


class LogOddsClassifier(ConvexClassifier):
    """A classifier whose scores are log-odds, as in logistic and softmax regression, so that it has probabilities."""

    def predict_proba(self, X: Any) -> Array:
        scores = self.decision_function(X)
        if scores.ndim == 1:
            scores = np.column_stack([np.zeros_like(scores), scores])
        elif len(self._formulas) > 1:  # each class against the rest: their probabilities are scaled to sum to 1
            scores = log_expit(scores)
        return softmax(scores, axis=1)


def _parameters(model: Model) -> dict[str, Declaration]:
    return {each.symbol.label: each for each in model.problem.parameters}


def _parameter(model: Model, role: str, name: str) -> str:
    if canonical_name(name) not in _parameters(model):
        hint = f"Set `{role}` to one of {', '.join(_parameters(model))}."
        raise DataError(f"The model has no parameter {name} to take the {role}.", hint=hint)
    return canonical_name(name)


def _takes_matrix(model: Model, target: str) -> bool:
    return _parameters(model)[target].symbol.rank == 2


def _outsider(model: Model, target: str) -> float:
    """The target's value for a sample outside the class."""
    declared = _parameters(model)[target]
    if declared.choices:
        return min(declared.choices)
    is_from_zero = declared.lower and to_text(declared.lower.value) == "0"
    return 0.0 if is_from_zero or _takes_matrix(model, target) else -1.0


def _require_scores(estimator: ConvexEstimator, X: Any, wanted: int) -> None:
    found = sum(np.size(formula({estimator.features: X[:1]})) for formula in estimator._formulas)
    if found != wanted:
        raise ShapeError(f"The prediction gives {found} numbers for each sample, where {wanted} are needed.")


def _usable(solution: Solution) -> Solution:
    if solution.status in ("infeasible", "unbounded"):
        raise KarushError(f"The model is {solution.status} on this data. {solution.message}")
    if solution.status == "unattained":
        warnings.warn(solution.message, ConvergenceWarning, stacklevel=4)
    return solution


def _prediction(text: str, solution: Solution, features: str) -> Formula:
    """The formula as a function of new rows, whose number takes over the name of the training rows' number."""
    problem = solution.problem
    shapes = {each.symbol.label: each.symbol.shape for each in (*problem.parameters, *problem.variables)}
    shapes |= {c.label: c.shape for c in problem.all_constraints if c.labelled and c.reported_shape is None}
    known = {**solution.duals, **solution.data, **solution.variables, features + TRAINING: solution.data[features]}
    rows, *columns = shapes[features]
    if not rows.is_Symbol or len(columns) != 1:
        raise ShapeError(f"{features} must be a matrix with any number of rows.", hint=f"Declare {features}[n, d].")
    trained = {
        name: tuple(dim.subs(rows, size_symbol(f"{rows}{TRAINING}")) for dim in shape)
        for name, shape in (shapes | {features + TRAINING: shapes[features]}).items()
    }
    lets = [f"let {name} = {to_text(node)}" for name, node in problem.lets if re.search(rf"\b{name}\b", text)]
    model = _compiled("\n".join([*_declarations(trained | {features: shapes[features]}), *lets, *_ending(text)]))
    node = dict(model.problem.lets)["prediction"]
    used = {part.label: part for part in walk(node) if isinstance(part, Symbol)}
    for name in used.keys() - trained.keys():
        hint = f"Its names are {', '.join(trained)}."
        raise DataError(f"The prediction uses {name}, which the model does not have.", used[name].span, hint)
    if features not in used or node.shape[:1] != (rows,):
        raise ShapeError(f"The prediction must have one entry or row for each row of {features}.", node.span)
    return Formula(node, model.problem, {name: known[name].copy() for name in used.keys() - {features}})


def _declarations(shapes: Mapping[str, Shape]) -> list[str]:
    return [f"parameter {name}{list(shape) if shape else ''}" for name, shape in shapes.items()]


def _ending(prediction: str) -> list[str]:
    return ["variable unused", f"let prediction = {prediction}", "minimize unused"]
