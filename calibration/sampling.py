"""Times the launches of an operation's kernels on random problems."""

import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from calibration.families import Family
from calibration.store import Samples
from calibration.timing import Run, burst
from calibration.verdicts import record, verdicts_of
from calibration.verify import check
from calibration.workbench import Workbench
from costmodels import BackendCostModel, DeviceInfo
from costmodels.work import Sample, Work
from kernels_cl.algorithm import Candidate, Problem
from kernels_cl.compound import Compound
from kernels_cl.dtypes import arithmetic_of
from kernels_cl.elements import OnElements
from kernels_cl.errors import WrongResultError
from kernels_cl.offers import applicable
from kernels_cl.operand import ceil_div
from kernels_cl.registry import algorithms_for

_TUNED_QUOTA = 100
_OTHER_QUOTA = 40
_GENERATED = 2
_CHECKED = 2
"""So many of each kernel's samples have their results checked."""
_MOST_CHECKED_BYTES = 2**21
"""Where NumPy has to work the whole result out."""
_HELD_SHARE, _SCRATCH_SHARE = 3, 16
"""Of the device's memory, one part in so many: for the buffers of earlier samples, and for one
candidate's scratch."""
_MAX_DRAWS = 1500
_LONGEST_S = 0.003
_FAR_TOO_LONG_S = 0.1
_MOST_STEPS = 10**5
"""A GPU's work-item takes far longer than `_LONGEST_S` for a loop of more."""
_BURST_S = 0.0002
_WARM_S = 0.0005
"""On a GPU, a launch that has taken so long before needs no warm-up."""
_AGREEMENT = 1.1
_HOPELESS = 3
"""A candidate that the roofline puts this many times behind the best isn't worth its time."""
_FILLING_RUNS = 4
"""A CPU's last cache takes about this many passes over a working set to hold all of it."""


def quota(family: Family) -> int:
    """Samples for each set of coefficients. float32 is the tuned type."""
    if family.operation.generated:
        return _GENERATED * _TUNED_QUOTA
    return _TUNED_QUOTA if family.dtype == "float32" else _OTHER_QUOTA


@dataclass(frozen=True)
class Visit:
    """One problem, and the candidate that stands for each model on it."""

    draw: int
    problem: Problem
    candidates: Mapping[str, Candidate]
    fills_cache: bool
    """Whether its time depends on its operands being in a cache that is slow to fill."""

    def time(self, bench: Workbench, samples: Samples, empty: Run | None) -> None:
        """Add a timing to each model's sample of this problem."""
        bench.let_go(bench.session.info.memory_bytes // _HELD_SHARE)
        bench.reserve(self.problem, list(self.candidates.values()))
        beside_s = (burst(empty, _BURST_S),) if empty else ()
        filling_runs = _FILLING_RUNS * self.fills_cache
        is_small = self.problem.unique_bytes <= _MOST_CHECKED_BYTES
        is_checkable = is_small or not isinstance(self.problem, OnElements)
        for key, candidate in self.candidates.items():
            if is_checkable and bench.checks[key] < _CHECKED:
                if not self._is_right(bench, candidate):
                    continue
                bench.checks[key] += 1
            works = candidate.work()
            index = [work.kernel for work in works].index(key)
            *before, launch = candidate.launches()[: index + 1]
            for each in before:
                bench.lone_runner(each)()
            run = bench.lone_runner(launch)
            for _ in range(filling_runs):
                run()
            filling_runs = 0
            known = samples.get(key, {}).get(self.draw)
            is_warm = empty and known and min(known.timings_s) > _WARM_S
            wall_s = burst(run, _BURST_S, warm_s=0.0) if is_warm else burst(run, _BURST_S)
            if math.isfinite(wall_s + sum(beside_s)):
                drawn = samples.setdefault(key, {})
                old = drawn.get(self.draw, Sample(works[index], ()))
                timings_s, roundtrips_s = (*old.timings_s, wall_s), old.roundtrips_s + beside_s
                drawn[self.draw] = Sample(works[index], timings_s, str(self.problem), roundtrips_s)

    def _is_right(self, bench: Workbench, candidate: Candidate) -> bool:
        """A failure is stored. A user's own operation was verified before it came here."""
        problem, session = self.problem, bench.session
        if isinstance(problem, OnElements):  # Each of its results follows from all of a line.
            checks = list(check(session, problem, [candidate]))
            record(session.info, checks)
            return checks[0].failure is None
        try:
            if not problem.variant:
                bench.checked_runner(problem, candidate)
        except WrongResultError:
            return False
        return True

    def settled(self, samples: Samples) -> bool:
        """Whether most of its samples have two timings that agree.

        A visit is repeated whole or not at all, so that its kernels share their disturbances.
        """

        def agree(key: str) -> bool:
            sample = samples.get(key, {}).get(self.draw)
            timings_s = sorted(sample.timings_s) if sample else []
            if timings_s and timings_s[0] > 10 * _LONGEST_S:
                return True
            return len(timings_s) > 1 and timings_s[1] < _AGREEMENT * timings_s[0]

        return 2 * sum(map(agree, self.candidates)) > len(self.candidates)


def visits(
    family: Family,
    wanted: set[str],
    unusable: set[str],
    samples: Samples,
    device: DeviceInfo,
    roofline: BackendCostModel,
) -> Iterator[Visit]:
    """Problems to time, for as long as a wanted model has less than its quota in `samples`.

    All kernels take turns on one stream of problems, so that a change in the machine's speed
    reaches them alike. The stream is seeded, and a resumed run goes on where it stopped.
    """

    def best_way(ways: Sequence[Compound]) -> Sequence[Compound]:
        return [min(ways, key=lambda way: roofline.predict(way.solver.work()).predicted_s)]

    strategies, paces = dict[str, str](), _Paces(samples, device)
    for draw in range(_MAX_DRAWS):
        short = {key for key in wanted if len(samples.get(key, {})) < quota(family)}
        known = verdicts_of(device)
        short = {key for key in short if all(each.kernels != {key} for each in known.failed)}
        if not short:
            return
        short = {key for key in short if draw > max(samples.get(key, ()), default=-1)}
        if short:
            rng = np.random.default_rng([zlib.crc32(family.operation.name.encode()), draw])
            drawn = _draw(rng, family, device, roofline)
            for problem in (drawn, *drawn.twins(device)):
                if problem.unique_bytes >= _too_large_bytes(family, samples):
                    continue
                if not _may_use(problem, device, short, strategies):
                    continue
                candidates = applicable(problem, device, shortlist=best_way)
                candidates = [x for x in candidates if not known.failure_of(x, problem)]
                room = device.memory_bytes // _SCRATCH_SHARE
                candidates = [x for x in candidates if sum(x.scratch().values()) <= room]
                offered = [(x, x.work()) for x in candidates]
                if device.kind != "cpu" and not family.operation.is_from_outside:
                    offered = [x for x in offered if not any(map(paces.is_slow, x[1]))]
                if chosen := _choose(rng, offered, short, unusable, roofline):
                    short -= chosen.keys()
                    strategies |= {key: each.strategy for key, each in chosen.items()}
                    fills = device.kind == "cpu" and _rests_on_cache(chosen, roofline)
                    yield Visit(draw, problem, chosen, fills)


class _Paces:
    """The roofline doesn't see that a kernel may leave most of a GPU idle, and last seconds. Its
    slow samples so far tell how long its loops take."""

    def __init__(self, samples: Samples, device: DeviceInfo) -> None:
        self._samples, self._units = samples, device.compute_units
        self._known: dict[tuple[str, int], float] = {}

    def is_slow(self, work: Work) -> bool:
        drawn = self._samples.get(work.kernel, {}).values()
        if (key := (work.kernel, len(drawn))) not in self._known:
            slow = (x for x in drawn if x.timings_s[0] > _LONGEST_S)
            self._known[key] = min((x.timings_s[0] / self._steps(x.work) for x in slow), default=0)
        too_long = self._known[key] * self._steps(work) > 2 * _LONGEST_S
        return too_long or work.per_group[0] > _MOST_STEPS

    def _steps(self, work: Work) -> float:
        return max(1.0, work.per_group[0]) * ceil_div(work.groups, self._units)


def _too_large_bytes(family: Family, samples: Samples) -> float:
    """From where on samples have taken far longer than was meant, as a user's may."""
    drawn = (each for key in family.builds for each in samples.get(key, {}).values())
    slow = (x.work.unique_bytes for x in drawn if min(x.timings_s) > _FAR_TOO_LONG_S)
    return min(slow, default=math.inf) if family.operation.is_from_outside else math.inf


def _rests_on_cache(candidates: Mapping[str, Candidate], roofline: BackendCostModel) -> bool:
    """Whether the first launch fits in a cache, and main memory would bound it otherwise."""
    key, candidate = next(iter(candidates.items()))
    work = next(work for work in candidate.work() if work.kernel == key)
    memory_bw = roofline.memory_bw()
    fits = roofline.bandwidth(work.unique_bytes) > 2 * memory_bw
    arithmetic_ns = work.flops / roofline.ceiling_gflops(work.arithmetic)
    return fits and work.unique_bytes / memory_bw > arithmetic_ns


def _may_use(
    problem: Problem, device: DeviceInfo, short: set[str], strategies: Mapping[str, str]
) -> bool:
    """Most draws wait for a few rare kernels. Asking only the strategy that last used each is far
    quicker than pricing every candidate."""
    if not short <= strategies.keys():
        return True
    wanted = {strategies[key] for key in short}
    return any(
        isinstance(each, Compound) or any(work.kernel in short for work in each.work())
        for algorithm in algorithms_for(problem.op, device)
        if algorithm.strategy in wanted
        for each in algorithm.candidates(problem, device)
        if not each.rejected()
    )


def _draw(
    rng: np.random.Generator, family: Family, device: DeviceInfo, roofline: BackendCostModel
) -> Problem:
    """Sizes follow the device: at its limits, they take from 1/20 of a roundtrip to 3 ms."""
    shortest_s = 1e-9 * roofline.roundtrip_overhead_ns() / 20
    seconds = _LONGEST_S * math.pow(shortest_s / _LONGEST_S, rng.random() ** 1.3)
    flops = seconds * 1e9 * roofline.ceiling_gflops(arithmetic_of(family.dtype))
    room = min(device.max_buffer_bytes // 2, device.memory_bytes // 32)
    size_bytes = min(seconds * 1e9 * roofline.memory_bw(), room)
    return family.operation.sample(rng, family.dtype, flops, size_bytes)


def _choose(
    rng: np.random.Generator,
    offered: Sequence[tuple[Candidate, Sequence[Work]]],
    short: set[str],
    unusable: set[str],
    roofline: BackendCostModel,
) -> dict[str, Candidate]:
    """For each model that lacks samples, one plausible candidate that uses it."""
    if not any(work.kernel in short for _, works in offered for work in works):
        return {}
    priced = []
    for candidate, works in offered:
        if not any(work.kernel in unusable for work in works):
            priced.append((roofline.predict(works).predicted_s, works, candidate))
    best_s = min((seconds for seconds, _, _ in priced), default=0.0)
    users: dict[str, list[Candidate]] = {}
    for seconds, works, candidate in priced:
        if seconds <= _HOPELESS * best_s:
            for work in works:
                if work.kernel in short:
                    users.setdefault(work.kernel, []).append(candidate)
    return {key: options[rng.integers(len(options))] for key, options in users.items()}
