"""Keeping BLAS on one thread.

NumPy and SciPy each bring a pool of threads that spin after a call. A loop that alternates between the two, in calls
too small to gain from threads, runs several times slower for them.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock
from typing import Any

# The limit holds for the whole process, so the first solve to ask sets it and the last to leave lifts it.
_lock, _limit, _users = Lock(), ExitStack(), 0


@cache
def _controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    global _users
    with _lock:
        if not _users:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limit.close()
