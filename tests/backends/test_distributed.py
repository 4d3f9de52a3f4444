"""Dask arrays as data, against the same data in memory."""

import numpy as np
import pytest
from learning_kit import CLASSIFY, LABEL, MODELS, X, model, reference

from karush import compile_model
from karush.errors import BackendError, DataError

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")


def lazy(matrix=X):
    return da.from_array(matrix, chunks=(70, 5))


@pytest.mark.parametrize(
    ("name", "backend"),
    [
        *((name, b) for name in ("ridge", "unscaled logistic", "huber", "softmax") for b in ("newton", "lbfgs")),
        *((name, "auto") for name in ("logistic", "poisson", "lasso", "simplex", "l2 ball")),
        ("lasso", "coordinate"),
        ("lasso", "projected"),
        ("svm", "cutting-plane"),
    ],
)
def test_the_answer_is_that_in_memory(name, backend):
    data = MODELS[name][1]
    solution = model(name).solve(X=lazy(data["X"]), y=da.from_array(data["y"], chunks=50), backend=backend)
    assert solution.status == "optimal"
    assert solution.value == pytest.approx(reference(name).value, rel=max(solution.certificate.tol, 1e-7))


@pytest.mark.parametrize(
    "objective",
    ["sum_i softplus(-y_i (X_i . w)) + 5 ||w||_1", "||X w - y||", "w' X' X w - 2 y' X w", "||X[2:n, :] w - y[2:n]||^2"],
)
def test_other_spellings(objective):
    written = compile_model(f"parameter X[n, d], y[n]\nvariable w[d]\nminimize {objective}")
    assert written.solve(X=lazy(), y=LABEL).value == pytest.approx(written.solve(CLASSIFY).value, rel=1e-7)


def counted(reads):
    """The data, with an entry added to `reads` for each pass over it."""

    def read(block, block_id=None):
        reads.extend([1] if block_id == (0, 0) else [])
        return block

    return da.from_array(X, chunks=(70, -1)).map_blocks(read, meta=np.empty((0, 0)))


def test_a_newton_step_takes_one_pass():
    reads, counts = [], []
    options = {"backend": "newton", "options": {"exact": True}, "callback": lambda step: counts.append(len(reads))}
    assert model("logistic").solve(X=counted(reads), **options).status == "optimal"
    assert counts[:4] == [2, 3, 4, 5]


def test_a_lasso_takes_one_pass_and_those_of_the_certificate():
    reads = []
    assert model("lasso").solve(X=counted(reads)).status == "optimal"
    assert len(reads) <= 4


def test_attributes_are_checked():
    positive = compile_model("parameter X[n, d] >= 0\nvariable w[d]\nminimize ||X w - y||^2")
    assert positive.solve(X=lazy(np.abs(X)), y=LABEL).status == "optimal"
    with pytest.raises(DataError, match=">= 0"):
        positive.solve(X=lazy(), y=LABEL)


def test_missing_values_are_found_in_a_pass():
    holed = X.copy()
    holed[200, 3] = np.nan
    for name in ("ridge", "logistic"):
        with pytest.raises(DataError, match="X.* NaN"):
            model(name).solve(X=lazy(holed))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("variable w[d]\nminimize ||X w - y||_1", {}),
        ("variable w[d]\nminimize ||w||^2 s.t. X w <= y", {}),
        ("variable w[d]\nminimize log_sum_exp(X w - y) + ||w||^2", {}),
        ("variable a[n]\nminimize a' rbf(X, 1) a - y . a", {}),
        ("parameter X[n, d], y[n]\nvariable Z[n, d]\nminimize ||Z - X||_F^2", {}),
        ("parameter X[n, d], y[n]\nvariable M[2, d]\nminimize sum_i min_j ||X_i - M_j||^2", {"local": True}),
    ],
)
def test_a_model_that_would_gather_the_data_says_so(text, options):
    with pytest.raises(BackendError, match="cannot run on a Dask array"):
        compile_model(text).solve(X=lazy(), y=LABEL, **options)


def test_a_two_worker_cluster_even_when_one_is_closed():
    distributed = pytest.importorskip("distributed")
    # Workers in this process, which start at once, still talk over TCP.
    settings = {"processes": False, "protocol": "tcp://", "host": "127.0.0.1", "threads_per_worker": 1}
    quiet = {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with distributed.LocalCluster(n_workers=2, **settings, **quiet) as cluster, distributed.Client(cluster) as client:
        workers = list(cluster.workers.values())

        def close_one(step):
            if step.iteration == 1:
                assert all(worker.state.executed_count for worker in workers)
                client.sync(workers[0].close)

        for options in ({}, {"callback": close_one}):
            solution = model("logistic").solve(X=lazy(), backend="newton", **options)
            assert solution.status == "optimal"
            assert solution["w"] == pytest.approx(reference("logistic")["w"], abs=1e-6)
        assert len(client.nthreads()) == 1
