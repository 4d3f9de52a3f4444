import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

from karush.compiler.binding import as_arrays, bind
from karush.compiler.definite import psd_violation
from karush.dsl.elaborate import elaborate
from karush.dsl.syntax import parse
from karush.errors import DataError, ShapeError

FIT = "parameter X[n, d], y[n], lam >= 0 default 1/n\nvariable w[d]\nminimize ||X w - y||^2 + lam ||w||_1"
X, Y = np.arange(6.0).reshape(3, 2), np.array([1.0, -1, 1])


def bound(text, **data):
    arrays = as_arrays(data)
    return bind(elaborate(parse(text), {name: value.shape for name, value in arrays.items()}), arrays)


def test_values_sizes_and_defaults():
    values = bound(FIT, X=X, y=Y[:, None])
    assert values["X"] is X
    assert values["y"].shape == (3,)
    assert (values["n"], values["d"], values["lam"]) == (3, 2, 1 / 3)
    assert type(values["lam"]) is np.float64


@pytest.mark.parametrize("convert", [list, pd.DataFrame, np.float32, np.int8, sp.coo_matrix, sp.csc_array, np.ma.array])
def test_containers(convert):
    value = bound(FIT, X=convert(X), y=pd.Series(Y))["X"]
    assert value.dtype == np.float64
    assert (value @ np.eye(2) == X).all()


def test_unsorted_sparse_data_is_left_alone():
    matrix = sp.csr_array(([1.0, 2, 3], [1, 0, 0], [0, 3, 3, 3]), shape=(3, 2))
    assert bound(FIT, X=matrix, y=Y)["X"].toarray()[0].tolist() == [5, 1]
    assert matrix.indices.tolist() == [1, 0, 0]


def test_sizes_follow_from_sums_products_and_parameters():
    text = "parameter a[T + 1], v[m T], S[k k], q default 2\nvariable x[q]"
    values = bound(text, a=np.ones(4), v=np.ones(6), S=np.ones(25))
    assert [values[name] for name in "Tmkq"] == [3, 2, 5, 2]


def test_greek_keys():
    assert bound("variable x\nminimize lambda x^2", λ=2)["lambda"] == 2


def test_infinity_is_allowed_in_bounds_and_orders():
    text = "parameter u[n], l[n], p\nvariable x[n] >= l\nminimize ||x||_p s.t. x_i - u_i <= 1 for i = 1..n-1"
    assert bound(text, u=[np.inf, 1], l=[-np.inf, 0], p=np.inf)["u"][0] == np.inf


def test_huge_finite_data_is_not_taken_for_infinite():
    assert bound(FIT, X=X * 1e300, y=Y)["n"] == 3


@pytest.mark.parametrize(
    ("text", "data", "kind", "says"),
    [
        (FIT, {"X": X}, DataError, "no data for `y`"),
        (FIT, {"X": X, "y": Y, "lamb": 1}, DataError, "Did you mean `lam`?"),
        (FIT, {"X": X, "y": Y, "w": 1}, DataError, "is a variable"),
        (FIT, {"X": X.T, "y": Y}, ShapeError, "n = 2 by `X`"),
        (FIT, {"X": X, "y": Y, "n": 4}, ShapeError, "n = 4"),
        (FIT, {"X": X, "y": Y, "n": 2.5}, ShapeError, "whole number"),
        (FIT, {"X": X, "y": Y, "lam": Y}, ShapeError, "is a scalar"),
        (FIT, {"X": X[None], "y": Y}, ShapeError, "3 axes"),
        (FIT, {"X": np.where(X == 3, np.nan, X), "y": Y}, DataError, "X[2, 2] is NaN"),
        (FIT, {"X": sp.csc_array(np.where(X == 4, np.inf, X)), "y": Y}, DataError, "X[3, 1] is inf"),
        (FIT, {"X": np.ma.masked_equal(X, 0), "y": Y}, DataError, "X[1, 1] is NaN"),
        (FIT, {"X": X, "y": ["1", "2", "3"]}, DataError, "real numbers"),
        (FIT, {"X": X, "y": [1, None, 2]}, DataError, "None"),
        (FIT, {"X": X, "y": Y * 1j}, DataError, "complex"),
        (FIT, {"X": [[1, 2], [3]], "y": Y}, DataError, "one length"),
        (FIT, {"X": X, "y": Y, "lam": -1}, DataError, "`>= 0`, but lam is -1"),
        ("parameter y[n] in {-1, 1}", {"y": [0, 1]}, DataError, "2 y - 1"),
        ("parameter A[m, n] > 0", {"A": sp.eye_array(2)}, DataError, "entries are 0"),
        ("parameter P[n, n] psd", {"P": [[1, 1], [0, 1]]}, DataError, "transpose"),
        ("parameter P[n, n] pd", {"P": np.ones((2, 2))}, DataError, "not positive"),
        ("variable x\nminimize x s.t. x = b", {"b": np.inf}, DataError, "Only a bound"),
        ("variable x[n]\nminimize sum(x)", {}, DataError, "size `n`"),
        ("variable x[n]\nminimize sum(x)", {"n": 10**11}, ShapeError, "the limit"),
        ("variable x[n]\nminimize x[5]", {"n": 3}, ShapeError, "n = 3"),
        ("variable x[2]\nminimize sum(x[g])", {"g": [0, 1]}, ShapeError, "add 1"),
        ("variable x[2]\nminimize x_0", {}, ShapeError, "indices start at 1"),
        ("variable x[2]\nminimize ||Ax||", {"A": X}, DataError, "`A x`"),
    ],
)
def test_bad_data(text, data, kind, says):
    with pytest.raises(kind) as caught:
        bound(text, **data)
    assert says in str(caught.value)


@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("units", [1e-12, 1, 1e9])
def test_definiteness_is_judged_in_the_matrixs_own_units(convert, units):
    rng = np.random.default_rng(0)
    factor = rng.normal(size=(30, 5)) * 10 ** rng.uniform(-2, 2, size=(30, 1))
    singular = factor @ factor.T
    six_digits = np.vectorize(lambda entry: float(f"{entry:.5e}"))(singular)
    barely = [[np.pi, np.pi + 1e-6], [np.pi + 1e-6, np.pi]]
    skew = np.triu(singular) - np.tril(singular)

    def violation(matrix, strict=False):
        return psd_violation(convert(units * np.array(matrix, float)), strict)

    assert not psd_violation(convert((units * singular).astype(np.float32).astype(float)))
    assert not any(map(violation, [singular, six_digits, singular + skew, np.zeros((2, 2))]))
    assert not violation(singular + np.diag(np.diag(singular)), strict=True)
    assert violation(singular, strict=True)
    for indefinite in ([[1, 1.001], [1.001, 1]], [[1, 0], [0, -1e-9]], [[0, 1], [1, 0]], [[1e4, 2], [2, 1e-4]], barely):
        assert violation(indefinite)
