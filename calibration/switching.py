"""Samples repeat one launch. In a program, each follows another, and finds the caches colder."""

import itertools
import random
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import replace

from calibration.families import Family
from calibration.sampling import Visit, visits
from calibration.store import Samples
from calibration.timing import Run, measure
from calibration.workbench import Workbench, runner
from costmodels.calibrated import CalibratedCostModel
from costmodels.profile import Figures, Profile
from costmodels.work import Sample
from kernels_cl.algorithm import Candidate, Problem

_PAIRS = 96
_DISPATCHES = 2, 5
"""A launch must outlast a slowed host's dispatch, and be short enough for a difference to show."""
_TURNS = 8
_VISITS = 12


def switch_ns(
    bench: Workbench,
    families: Sequence[Family],
    samples: Samples,
    profile: Profile,
    figures: Figures,
    empty: Run,
) -> float:
    """What a sampled launch takes longer after another than after itself.

    The samples were drawn under `profile`. A CPU's figure would be lost in its noise.
    """
    chosen: dict[str, tuple[Problem, Candidate]] = {}
    usual = [each for each in families if each.dtype == "float32"] or families
    for family in usual if profile.device.kind != "cpu" else ():
        for sample, problem, candidate in _first_samples(bench, family, samples, profile, empty):
            if _suits(sample, figures):
                chosen.setdefault(sample.work.kernel, (problem, candidate))
    for problem, candidate in chosen.values():
        bench.reserve(problem, [candidate])
    launches = [bench.bind(candidate.launches()[0]) for _, candidate in chosen.values()]
    pairs, added_s = list(itertools.combinations(launches, 2)), []
    for first, second in random.Random(0).sample(pairs, min(_PAIRS, len(pairs))):
        orders = [first] * _TURNS + [second] * _TURNS, [first, second] * _TURNS
        repeated_s, in_turn_s = measure([runner(bench.session, each) for each in orders], rounds=2)
        added_s.append((in_turn_s - repeated_s) / (2 * _TURNS - 2))
    return min(figures.dispatch_ns, max(0.0, 1e9 * statistics.median(added_s or [0.0])))


def _first_samples(
    bench: Workbench, family: Family, samples: Samples, profile: Profile, empty: Run
) -> Iterator[tuple[Sample, Problem, Candidate]]:
    """They are drawn again, since a run that was interrupted may have taken them. Under other
    figures, that run drew other problems, so these are timed now."""
    keys = family.builds.keys() & samples.keys()
    roofline = CalibratedCostModel(replace(profile, kernels={}))
    drawn = visits(family, keys, family.builds.keys() - keys, {}, profile.device, roofline)
    for visit in itertools.islice(drawn, _VISITS):
        if not (found := _of(visit, samples)):
            visit.time(bench, fresh := Samples(), empty)
            found = _of(visit, fresh)
        yield from found


def _of(visit: Visit, samples: Samples) -> list[tuple[Sample, Problem, Candidate]]:
    pairs = ((samples.get(key, {}).get(visit.draw), x) for key, x in visit.candidates.items())
    return [(x, visit.problem, y) for x, y in pairs if x and x.work == y.work()[0]]


def _suits(sample: Sample, figures: Figures) -> bool:
    dispatches = 1e9 * sample.typical_s(0.0) / (figures.dispatch_ns or 1)
    return _DISPATCHES[0] < dispatches < _DISPATCHES[1]
