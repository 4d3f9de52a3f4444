"""Timing Karush and its peers on one workload, with every answer checked by plain NumPy."""

import multiprocessing
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

ACCURACY = 1e-6
# A call is repeated until this much time or this many runs are spent, and its best time counts. A peer that compiles
# code does so on the first rung of its ladder, which is too loose to count.
REPEAT_SECONDS, MOST_REPEATS = 1.0, 200
COMPILING = {"skglm"}

Solver = Callable[[], Any]


@dataclass
class Race:
    name: str
    ours: Solver
    # For each peer, its calls from the loosest tolerance to the tightest. The first that is accurate counts.
    peers: dict[str, Sequence[Solver]]
    objective: Callable[[Any], float]
    violation: Callable[[Any], float] = lambda answer: 0.0  # relative
    # A much more accurate answer. Peers are checked against it, and it against whatever they find.
    reference: Solver | None = None
    accuracy: float = ACCURACY


@dataclass
class Result:
    name: str
    seconds: float  # NaN if Karush's answer was not accurate
    peers: dict[str, float] = field(default_factory=dict)  # infinite if never accurate within the limit

    def fastest(self, among: Callable[[str], bool]) -> tuple[str, float]:
        return min(((n, s) for n, s in self.peers.items() if among(n)), key=lambda p: p[1], default=("", np.inf))


def best_time(solver: Solver, budget: float = REPEAT_SECONDS) -> tuple[float, Any]:
    times: list[float] = []
    while sum(times) < budget and len(times) < MOST_REPEATS:
        start = time.perf_counter()
        answer = solver()
        times.append(time.perf_counter() - start)
    return min(times), answer


def _value(race: Race, answer: Any) -> float:
    return race.objective(answer) if answer is not None and race.violation(answer) <= race.accuracy else np.inf


def _climb(race: Race, ladder: Sequence[Solver], target: float, pipe: Any) -> None:
    warnings.simplefilter("ignore")
    for solver in ladder:
        start = time.perf_counter()
        answer = solver()
        seconds = time.perf_counter() - start
        pipe.send(None)
        value = _value(race, answer)
        if value <= target:
            pipe.send((min(seconds, best_time(solver)[0]) if seconds < REPEAT_SECONDS else seconds, value))
            return
    pipe.send((np.inf, np.inf))


def _time_peer(race: Race, ladder: Sequence[Solver], target: float, limit: float) -> tuple[float, float]:
    """In a child process, so that a call which takes longer than `limit` can be ended."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    child = context.Process(target=_climb, args=(race, ladder, target, theirs))
    child.start()
    theirs.close()
    try:
        while ours.poll(limit):
            if (message := ours.recv()) is not None:
                return message
    except EOFError:
        pass
    finally:
        child.kill()
        child.join()
    return np.inf, np.inf


def run_race(race: Race, limit: float, wanted: Callable[[str], bool] = lambda name: True) -> Result:
    best = _value(race, (race.reference or race.ours)())
    seconds, answer = best_time(race.ours)
    value, peers = _value(race, answer), {}
    for name, ladder in race.peers.items():
        if wanted(name):
            # A call that is far slower than a rival's cannot be the fastest, so it is not waited for.
            rivals = [won for other, won in peers.items() if is_cvxpy(other) == is_cvxpy(name)]
            patience = limit if name in COMPILING else min([limit, *(won + 2 * REPEAT_SECONDS for won in rivals)])
            peers[name], found = _time_peer(race, ladder, best + race.accuracy * abs(best), patience)
            best = min(best, found) if found < best - race.accuracy * abs(best) else best
    is_accurate = np.isfinite(value) and value <= best + race.accuracy * abs(best)
    return Result(race.name, seconds if is_accurate else np.nan, peers)


def is_cvxpy(name: str) -> bool:
    return name.startswith("CVXPY")


def duration(seconds: float) -> str:
    if not np.isfinite(seconds):
        return "WRONG" if np.isnan(seconds) else "not in time"
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"


def print_row(cells: Iterable[Any]) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def print_heading(*cells: str) -> None:
    print_row(cells)
    print("|---" * len(cells) + "|")


def print_races(races: Iterable[Race], options: Any, specialists: bool = False) -> None:
    """One Markdown table, a row at a time, ending with the geometric means over the races that a peer finished."""
    kinds = {"fastest specialist": lambda name: not is_cvxpy(name)} if specialists else {}
    kinds |= {} if options.no_cvxpy else {"CVXPY": is_cvxpy}
    print_heading("workload", "Karush", *(cell for kind in kinds for cell in (kind, "ratio")))
    ratios: dict[str, list[float]] = {kind: [] for kind in kinds}
    for race in races:
        if options.only and not any(word in race.name for word in options.only):
            continue
        result = run_race(race, options.limit, lambda name: not options.alone and any(k(name) for k in kinds.values()))
        cells = [result.name, duration(result.seconds)]
        for kind, among in kinds.items():
            name, seconds = result.fastest(among)
            if np.isfinite(seconds):
                ratios[kind].append(seconds / result.seconds)
                cells += [f"{duration(seconds)} ({name.removeprefix('CVXPY ')})", f"{ratios[kind][-1]:.3g}x"]
            else:
                cells += [duration(seconds) if name else "", ""]
        print_row(cells)
    means = (f"**{np.exp(np.mean(np.log(found))):.3g}x**" if found else "" for found in ratios.values())
    print_row(["geometric mean", "", *(cell for mean in means for cell in ("", mean))])
