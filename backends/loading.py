"""What a slow import costs. A session pays it once and gains on every later solve; a single command may never gain."""

import sys

SECONDS = {"numba": 0.5, "karush.backends.smo.pairs": 0.5, "scipy.optimize": 0.2}
_is_one_off = False


def expect_one_solve() -> None:
    """Say that this process solves one model and ends."""
    global _is_one_off
    _is_one_off = True


def loading_time(module: str = "numba", also_in_a_session: bool = False) -> float:
    return SECONDS[module] if (_is_one_off or also_in_a_session) and module not in sys.modules else 0.0
