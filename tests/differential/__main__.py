"""python -m tests.differential --first 0 --count 5000"""

import argparse
import warnings
from collections import Counter, defaultdict

from .referee import Referee

OUTCOMES = ("optimal", "infeasible", "unbounded", "unattained", "unfinished", "refused", "wrong", "crash")
FAULTS = ("wrong", "crash")


def main():
    parser = argparse.ArgumentParser(description="Solve random models by every route, and tally the outcomes.")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--show", nargs="*", default=[], metavar="ROUTE", help="list where these end unfinished")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    tally = defaultdict(Counter)
    for seed in range(options.first, options.first + options.count):
        for route, outcome, detail in Referee(seed).run():
            tally[route][outcome] += 1
            if outcome in FAULTS or (outcome in ("unfinished", "refused") and route in options.show):
                print(f"seed {seed}, {route}, {outcome}: {detail.splitlines()[0]}", flush=True)
    print(" " * 15, *(f"{outcome:>10}" for outcome in OUTCOMES))
    for route, counts in tally.items():
        print(f"{route:15}", *(f"{counts[outcome]:10}" for outcome in OUTCOMES))
    return any(counts[fault] for counts in tally.values() for fault in FAULTS)


raise SystemExit(main())
