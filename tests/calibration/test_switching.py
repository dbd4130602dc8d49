from dataclasses import replace
from itertools import pairwise
from types import SimpleNamespace

import pytest

from calibration import switching
from calibration.families import families_of
from calibration.sampling import visits
from costmodels.calibrated import CalibratedCostModel
from costmodels.profile import Profile
from costmodels.work import Sample
from kernels_cl.registry import work_for
from tests.helpers import FIGURES, MADE_UP_GPU


def test_it_is_timed_on_samples_that_an_earlier_run_took(monkeypatch):
    profile = Profile(MADE_UP_GPU, replace(FIGURES, dispatch_ns=5000))
    (family,) = families_of(work_for(MADE_UP_GPU, ["reduce"], ["float32"]), MADE_UP_GPU)
    samples, roofline = {}, CalibratedCostModel(profile)
    for visit in visits(family, set(family.builds), set(), samples, MADE_UP_GPU, roofline):
        for key, candidate in visit.candidates.items():
            work = next(each for each in candidate.work() if each.kernel == key)
            samples.setdefault(key, {})[visit.draw] = Sample(work, (1.5e-5,))

    def seconds(launches):
        return sum(1e-5 + 7e-7 * (a is not b) for a, b in pairwise(launches))

    monkeypatch.setattr(switching, "runner", lambda _, launches: launches)
    monkeypatch.setattr(switching, "measure", lambda runs, rounds: list(map(seconds, runs)))
    bench = SimpleNamespace(session=None, reserve=lambda *_: None, bind=lambda launch: launch)
    found = switching.switch_ns(bench, [family], samples, profile, profile.figures)
    assert found == pytest.approx(700)
