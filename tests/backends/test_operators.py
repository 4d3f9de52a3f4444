"""Every operator agrees with the dense matrix that it stands for."""

import numpy as np
import pytest
import scipy.sparse

from karush.backends.linalg.gram import gram
from karush.backends.operators import Blocks, Diagonal, Kronecker, Matrix, Product, Scaled, Total, Window, to_dense

random = np.random.default_rng(0)
SMALL, TALL, LEFT, RIGHT = (random.normal(size=shape) for shape in ((12, 4), (4000, 40), 12, 4))
SPARSE = scipy.sparse.random_array((4000, 40), density=0.3, format="csr", rng=0)
SPARSE.data -= 0.5
PICK, ORDER = np.eye(12)[[3, 3, 0, 7]], np.eye(4)[[2, 0, 3, 1]]
CASES = {
    "dense": (Matrix(SMALL), SMALL),
    "in chunks": (Matrix(TALL), TALL),
    "by columns": (Matrix(np.asfortranarray(TALL)), TALL),
    "strided": (Matrix(TALL[:, 1:]), TALL[:, 1:]),
    "sparse": (Matrix(SPARSE), SPARSE.toarray()),
    "sparse by columns": (Matrix(SPARSE.tocsc()), SPARSE.toarray()),
    "selection": (Matrix(scipy.sparse.csr_array(PICK)), PICK),
    "diagonal": (Diagonal(LEFT), np.diag(LEFT)),
    "scaled": (Scaled(LEFT, Matrix(SMALL), RIGHT), LEFT[:, None] * SMALL * RIGHT),
    "window": (Window(7, slice(2, 5)), np.eye(7)[:, 2:5]),
    "picked rows": (Product(Matrix(scipy.sparse.csr_array(PICK)), Matrix(SMALL)), PICK @ SMALL),
    "permuted": (Product(Matrix(SMALL), Matrix(scipy.sparse.csr_array(ORDER))), SMALL @ ORDER),
    "total": (Total([Matrix(SMALL), Scaled(2.0, Matrix(SMALL))]), 3 * SMALL),
    "by a diagonal": (Kronecker(Matrix(SMALL), Diagonal(RIGHT)), np.kron(SMALL, np.diag(RIGHT))),
    "kronecker": (Kronecker(Matrix(SMALL), Matrix(PICK)), np.kron(SMALL, PICK)),
    "blocks": (Blocks((12, 6), [(slice(1, 5), Matrix(SMALL))]), np.pad(SMALL, ((0, 0), (1, 1)))),
}


def assert_same(got, want):
    np.testing.assert_allclose(to_dense(got), want, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("columns", [(), (3,)])
def test_products(name, columns):
    for operator, matrix in (CASES[name], (CASES[name][0].T, CASES[name][1].T)):
        v = np.random.default_rng(1).normal(size=(matrix.shape[1], *columns))
        assert_same(operator @ v, matrix @ v)
        assert_same(operator.explicit(), matrix)
        assert_same(operator.magnitude(np.abs(v)), np.abs(matrix) @ np.abs(v))


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("spread", [0, 1])
def test_gram_matrices(name, spread):
    operator, matrix = CASES[name]
    weights = 2 + spread * np.random.default_rng(1).random(len(matrix))
    want = matrix.T @ (weights[:, None] * matrix)
    assert_same(operator.gram(weights), want)
    assert_same(gram(operator, weights, {}), want)
    assert_same(operator.gram_diagonal(weights), want.diagonal())
    assert not operator.is_selection or np.count_nonzero(matrix, axis=1).max() <= 1


@pytest.mark.parametrize(
    "name", ["dense", "by columns", "strided", "sparse by columns", "scaled", "permuted", "blocks"]
)
def test_rows(name):
    operator, matrix = CASES[name]
    assert_same(operator.rows(np.array([9, 2, 5])).explicit(), matrix[[9, 2, 5]])


def test_a_gram_matrix_with_equal_weights_is_kept_for_its_own_data_only():
    cache, ones = {}, np.ones(len(TALL))
    for scale in (1.0, 3.0):
        assert_same(gram(Scaled(scale, Matrix(TALL)), ones, cache), scale**2 * TALL.T @ TALL)
    assert len(cache) == 1
    assert_same(gram(Matrix(TALL + 1), ones, cache), (TALL + 1).T @ (TALL + 1))


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_large_matrix_remembers_products_but_not_what_is_done_to_them(order):
    random = np.random.default_rng(0)
    array = np.array(random.normal(size=(400, 400)), order=order)
    matrix, v = Matrix(array), np.zeros(400)
    for changed in (slice(0), slice(5), slice(0), slice(None)):
        v[changed] = random.normal(size=400)[changed]
        for side, truth in ((matrix, array), (matrix.T, array.T), (matrix.T.T, array)):
            product = side @ v
            assert product == pytest.approx(truth @ v)
            product += 1
            assert side @ -v == pytest.approx(truth @ -v)
