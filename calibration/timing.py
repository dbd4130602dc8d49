"""The one timing routine. Calibration, tuning, reports and benchmarks all measure with it."""

import math
import statistics
import time
from collections.abc import Callable, Sequence

Run = Callable[[], object]
"""Does the thing to be timed, and waits for it."""
Clock = Callable[[], float]

_MAX_RUNS = 15
_WARM_S = 0.02
"""A run this long is its own warm-up: a cold cache or a sleeping thread is lost in it."""


def burst(
    run: Run, burst_s: float, clock: Clock = time.perf_counter, *, warm_s: float = _WARM_S
) -> float:
    """The median wall time of back-to-back runs that last about `burst_s`, after a warm-up.

    A clock that doesn't advance has measured nothing, which counts as infinitely slow.
    """
    times: list[float] = []
    started = clock()
    run()
    end = clock()
    if end - started >= max(warm_s, burst_s):
        return end - started
    deadline = end + burst_s
    while not times or (end < deadline and len(times) < _MAX_RUNS):
        started = clock()
        run()
        end = clock()
        times.append(end - started)
    middle = statistics.median_low(times)
    return middle if middle > 0 else math.inf


def measure(
    runs: Sequence[Run],
    rounds: int = 3,
    burst_s: float = 0.002,
    clock: Clock = time.perf_counter,
) -> list[float]:
    """Seconds for each run: the best of its bursts, which are interleaved with the others'.

    The median within a burst drops freak runs, both fast and slow. The minimum over bursts drops
    the stretches in which something else had the machine.
    """
    return [min(each) for each in bursts(runs, rounds, burst_s, clock)]


def bursts(
    runs: Sequence[Run], rounds: int = 3, burst_s: float = 0.002, clock: Clock = time.perf_counter
) -> list[list[float]]:
    """Of each run, which take turns."""
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(rounds):
        for own, run in zip(times, runs, strict=True):
            own.append(burst(run, burst_s, clock))
    return times


def best_of(times: Sequence[float]) -> float:
    """The best of a few bursts. That of hundreds is a freak, so a tenth are passed over."""
    return sorted(times)[len(times) // 10]


def spread_of(times: Sequence[float]) -> float:
    """The share by which the upper quartile of the bursts takes longer than their best."""
    best, slower = best_of(times), sorted(times)[len(times) * 3 // 4]
    return slower / best - 1 if math.isfinite(best) else math.nan
