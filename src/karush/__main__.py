"""The process behind `karush` and `python -m karush`."""

import gc

from karush.backends.loading import expect_one_solve

ALLOCATIONS_PER_COLLECTION = 100_000


def run() -> None:
    # Most objects come from imports and live to the end: searching them for cycles is a quarter of a small run.
    gc.set_threshold(ALLOCATIONS_PER_COLLECTION)
    from karush.cli import main

    expect_one_solve()
    try:
        main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    run()
