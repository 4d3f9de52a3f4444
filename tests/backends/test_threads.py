from threadpoolctl import threadpool_info, threadpool_limits

from karush import compile_model
from karush.backends.threads import one_blas_thread


def threads():
    """By library. A peer may have loaded one of its own that is built for a single thread."""
    return {pool["filepath"]: pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_the_limit_lasts_until_the_last_of_overlapping_solves_leaves():
    with threadpool_limits(2, "blas"):
        before, first, second = threads(), one_blas_thread(), one_blas_thread()
        first.__enter__(), second.__enter__()
        first.__exit__(None, None, None)
        during = threads()
        second.__exit__(None, None, None)
        assert sum(during.values()) < sum(before.values()) and threads() == before


def test_a_solve_leaves_the_threads_as_they_were():
    model = compile_model("variable x[2]\nminimize ||x - 1|| + ||x||_inf")
    with threadpool_limits(2, "blas"):
        before = threads()
        assert model.solve(backend="interior-point", options={"method": "conic"}).status == "optimal"
        assert threads().items() >= before.items()
