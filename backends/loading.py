"""What loading Numba costs. A session pays it once and gains on every later solve; a single command may never gain."""

import sys

NUMBA_LOAD = 0.5  # seconds
_is_one_off = False


def expect_one_solve() -> None:
    """Say that this process solves one model and ends."""
    global _is_one_off
    _is_one_off = True


def loading_time() -> float:
    return NUMBA_LOAD if _is_one_off and "numba" not in sys.modules else 0.0
