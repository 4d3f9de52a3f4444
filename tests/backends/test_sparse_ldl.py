import numpy as np
import pytest
import scipy.sparse

from karush.backends.linalg import sparse_ldl
from karush.backends.linalg.sparse_ldl import QuasiDefinite


def saddle(A, rng):
    """The factors of [G A'; A -H], and a function that gives that matrix for a diagonal."""
    (rows, columns), everyone = A.shape, np.arange(sum(A.shape))
    factors = QuasiDefinite(len(everyone), np.r_[A.row + columns, everyone], np.r_[A.col, everyone], A.data)
    signs = np.r_[np.ones(columns), -np.ones(rows)]
    return factors, scipy.sparse.block_array([[None, A.T], [A, None]]), lambda: signs * rng.uniform(0.1, 10, len(signs))


def assert_solves(factors, coupling, diagonal, rng, pivoting=False):
    assert factors.factor(diagonal, pivoting)
    right = rng.normal(size=len(diagonal))
    solution = factors.solve(right)
    np.testing.assert_allclose(coupling @ solution + diagonal * solution, right, atol=1e-9)


@pytest.mark.parametrize(
    ("shape", "density", "border"), [((5, 10), 1.0, 15), ((300, 500), 0.005, 0), ((1500, 60), 1.0, 60)]
)
def test_each_layout_solves_again_and_again(shape, density, border):
    rng = np.random.default_rng(0)
    factors, coupling, diagonal = saddle(scipy.sparse.random_array(shape, density=density, rng=rng), rng)
    assert factors.border == border
    for pivoting in (False, False, True, False):
        assert_solves(factors, coupling, diagonal(), rng, pivoting)


def test_supernodes_take_over_where_the_factor_fills_in(monkeypatch):
    monkeypatch.setattr(sparse_ldl, "WORTH_LOADING_NUMBA", sparse_ldl.HEAVY_WORK)
    rng = np.random.default_rng(1)
    factors, coupling, diagonal = saddle(scipy.sparse.random_array((500, 900), density=0.008, rng=rng), rng)
    for _ in range(3):
        assert_solves(factors, coupling, diagonal(), rng)
    assert factors.sparse.supernodal is not None


def test_a_singular_matrix_is_reported():
    assert not QuasiDefinite(2, np.array([0, 1, 1]), np.array([0, 0, 1])).factor(np.ones(3))
