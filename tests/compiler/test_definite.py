import numpy as np
import pytest
import scipy.sparse

from karush.compiler.definite import psd_violation


@pytest.mark.parametrize("used", [5, 200])
@pytest.mark.parametrize(("least", "is_psd"), [(0.0, True), (-1e-2, False)])
def test_a_sparse_matrix_is_judged_on_the_rows_that_it_uses(used, least, is_psd):
    rng = np.random.default_rng(used)
    basis, places = np.linalg.qr(rng.normal(size=(used, used)))[0], rng.permutation(300)[:used]
    matrix = np.zeros((300, 300))
    matrix[np.ix_(places, places)] = basis * np.linspace(least, 1, used) @ basis.T
    assert (psd_violation(scipy.sparse.csr_array(matrix)) is None) == is_psd
