from threadpoolctl import threadpool_info, threadpool_limits

from karush import compile_model
from karush.backends.threads import one_blas_thread


def fewest_threads():
    return min(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")


def test_the_limit_lasts_until_the_last_of_overlapping_solves_leaves():
    with threadpool_limits(2, "blas"):
        first, second = one_blas_thread(), one_blas_thread()
        first.__enter__(), second.__enter__()
        first.__exit__(None, None, None)
        assert fewest_threads() == 1
        second.__exit__(None, None, None)
        assert fewest_threads() == 2


def test_a_solve_leaves_the_threads_as_they_were():
    model = compile_model("variable x[2]\nminimize ||x - 1|| + ||x||_inf")
    with threadpool_limits(2, "blas"):
        assert model.solve(backend="interior-point", options={"method": "conic"}).status == "optimal"
        assert fewest_threads() == 2
