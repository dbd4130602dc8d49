"""Times candidates against each other. It knows them only as names and things to run."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from calibration.timing import Clock, Run, burst
from kernels_cl.errors import KernelError

_ROUNDS = 5
_BURST_S = 0.0005
_LOSING = 0.3
"""After n rounds, a candidate that is this much over n behind the best is dropped."""
_LEAST_GAP = 0.01
_LONG_S = 0.01


@dataclass
class Race:
    bursts: dict[str, list[float]] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    """Why a candidate didn't build, didn't launch or was wrong."""
    short_circuit: str | None = None
    complete: bool = True
    """False if time ran out before every candidate had had its turn."""

    @property
    def seconds(self) -> dict[str, float]:
        return {name: min(times) for name, times in self.bursts.items()}

    def fastest(self) -> str | None:
        timed = {name: time_s for name, time_s in self.seconds.items() if math.isfinite(time_s)}
        return min(timed, key=timed.__getitem__, default=None)

    def winner(self, leader: str) -> str | None:
        """The fastest, but a gap inside the noise goes to the leader, so that plans don't flip."""
        fastest = self.fastest()
        if fastest is None or not math.isfinite(self.seconds.get(leader, math.inf)):
            return fastest
        noise = max(_LEAST_GAP, self._noise(leader), self._noise(fastest))
        return fastest if self.seconds[leader] / self.seconds[fastest] - 1 > noise else leader

    def is_steady(self, name: str) -> bool:
        """Whether its timings agree so well, or are so long, that more would change little."""
        return self._noise(name) < _LEAST_GAP / 2 or min(self.bursts[name]) > _LONG_S

    def _noise(self, name: str) -> float:
        """How far its second-best burst is from its best."""
        times = sorted(filter(math.isfinite, self.bursts[name]))[:2]
        return times[-1] / times[0] - 1


def race(
    entrants: Mapping[str, Callable[[], Run]],
    deadline: float = math.inf,
    unbeatable_s: float = 0.0,
    clock: Clock = time.perf_counter,
    retired: Callable[[str, Race], object] = lambda name, result: None,
) -> Race:
    """Each entrant builds and checks its candidate, and gives the run. They take turns in order.

    Nothing starts after `deadline`, or once a candidate has run within `unbeatable_s`. `retired`
    hears of each that has had a turn, as soon as it has had its last.
    """
    result, runs = Race(), dict[str, Run]()
    left = list(entrants)
    try:
        for done in range(_ROUNDS):
            for name in left:
                if clock() >= deadline:
                    result.complete = done > 0
                    return result
                try:
                    if name not in runs:
                        runs[name] = entrants[name]()
                    seconds = burst(runs[name], _BURST_S, clock)
                except KernelError as error:
                    result.failures[name] = str(error)
                    result.bursts.pop(name, None)
                    retired(name, result)
                    continue
                result.bursts.setdefault(name, []).append(seconds)
                if seconds <= unbeatable_s and done == 0 and name != left[-1]:
                    result.short_circuit = name
                    return result
                # One that can no longer catch up needn't wait for the others' compiles.
                best = result.seconds
                limit_s = min(best.values()) * (1 + _LOSING / (done + 1))
                for each in left[: left.index(name) + 1]:
                    if each in best and not best[each] <= limit_s < math.inf:
                        left = [other for other in left if other != each]
                        retired(each, result)
            left = [name for name in left if name in result.bursts]
            if len(left) < 2 or (done and all(map(result.is_steady, left))):
                break
        return result
    finally:
        for name in filter(result.bursts.__contains__, left):
            retired(name, result)
