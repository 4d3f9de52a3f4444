"""Race Karush against its peers, and print the tables of docs/performance.md."""

import argparse
from importlib import import_module
from pathlib import Path

SUITES = (
    "dense",
    "structured",
    "specialists",
    "repeats",
    "scale",
    "routing",
    "first_order",
    "out_of_core",
    "command",
    "examples",
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; all by default")
    parser.add_argument("--data", type=Path, help="a folder with a9a.libsvm.gz, news20.libsvm.gz and colon_alon.csv.gz")
    parser.add_argument("--only", nargs="+", metavar="WORD", help="only workloads whose name has one of these")
    parser.add_argument("--limit", type=float, default=30.0, help="seconds that one call of a peer may take")
    parser.add_argument("--no-cvxpy", action="store_true", help="leave out CVXPY")
    parser.add_argument("--alone", action="store_true", help="leave out every peer")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"no suite is called {', '.join(unknown)}")
    for suite in options.suites or SUITES:
        print(f"\n## {suite}\n", flush=True)
        import_module(f"benchmarks.{suite}").main(options)


if __name__ == "__main__":
    main()
