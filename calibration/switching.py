"""Samples repeat one launch. In a program, each follows another, and finds the caches colder."""

import itertools
import random
import statistics
from collections.abc import Sequence

from calibration.sampling import Visit
from calibration.store import Samples
from calibration.timing import measure
from calibration.workbench import Workbench, runner
from costmodels.profile import Figures
from costmodels.work import Sample
from kernels_cl.algorithm import Candidate, Problem

_PAIRS = 96
_DISPATCHES = 1.3, 5
"""A launch must outlast the next one's dispatch, and be short enough for the difference to show."""
_TURNS = 8


def switch_ns(
    bench: Workbench, visits: Sequence[Visit], samples: Samples, figures: Figures
) -> float:
    """What a sampled launch takes longer after another than after itself.

    A CPU's would be lost in its noise.
    """
    chosen: dict[str, tuple[Problem, Candidate]] = {}
    for visit in visits if bench.session.info.kind != "cpu" else ():
        for key, candidate in visit.candidates.items():
            sample = samples.get(key, {}).get(visit.draw)
            suits = sample and visit.problem.dtype == "float32" and _suits(sample, figures)
            if suits and candidate.work()[0].kernel == key:
                chosen.setdefault(key, (visit.problem, candidate))
    for problem, candidate in chosen.values():
        bench.reserve(problem, [candidate])
    launches = [bench.bind(candidate.launches()[0]) for _, candidate in chosen.values()]
    pairs, added_s = list(itertools.combinations(launches, 2)), []
    for first, second in random.Random(0).sample(pairs, min(_PAIRS, len(pairs))):
        orders = [first] * _TURNS + [second] * _TURNS, [first, second] * _TURNS
        repeated_s, in_turn_s = measure([runner(bench.session, each) for each in orders], rounds=2)
        added_s.append((in_turn_s - repeated_s) / (2 * _TURNS - 2))
    return min(figures.dispatch_ns, max(0.0, 1e9 * statistics.median(added_s or [0.0])))


def _suits(sample: Sample, figures: Figures) -> bool:
    dispatches = 1e9 * sample.typical_s(0.0) / (figures.dispatch_ns or 1)
    return _DISPATCHES[0] < dispatches < _DISPATCHES[1]
