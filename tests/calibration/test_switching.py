from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace

import pytest

from calibration import switching
from calibration.families import families_of
from calibration.sampling import Visit, visits
from costmodels.calibrated import CalibratedCostModel
from costmodels.profile import Profile
from costmodels.work import Sample
from kernels_cl.registry import work_for
from tests.helpers import FIGURES, MADE_UP_GPU


@pytest.mark.parametrize("are_kept", [True, False])
def test_it_is_timed_on_an_earlier_runs_samples_or_on_new_ones(monkeypatch, are_kept):
    profile = Profile(MADE_UP_GPU, replace(FIGURES, dispatch_ns=5000))
    (family,) = families_of(work_for(MADE_UP_GPU, ["reduce"], ["float32"]), MADE_UP_GPU)
    samples, roofline = {}, CalibratedCostModel(profile)

    def time(visit, bench, samples, empty):
        for key, candidate in visit.candidates.items():
            work = next(each for each in candidate.work() if each.kernel == key)
            samples.setdefault(key, {})[visit.draw] = Sample(work, (1.5e-5,))

    if are_kept:
        for visit in visits(family, set(family.builds), set(), samples, MADE_UP_GPU, roofline):
            time(visit, None, samples, None)
    else:
        samples = {key: {} for key in family.builds}
        monkeypatch.setattr(Visit, "time", time)

    def seconds(launches):
        return sum(1e-5 + 7e-7 * (a is not b) for a, b in pairwise(launches))

    monkeypatch.setattr(switching, "runner", lambda _, launches: launches)
    monkeypatch.setattr(switching, "measure", lambda runs, rounds: list(map(seconds, runs)))
    bench = SimpleNamespace(session=None, reserve=lambda *_: None, bind=lambda launch: launch)
    found = switching.switch_ns(bench, [family], samples, profile, profile.figures, None)
    assert found == pytest.approx(700)
