"""A CPU's cache, which fills slowly and is about as large as the largest samples."""

from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from calibration.families import families_of
from calibration.fitting import fitted_to
from calibration.progress import progress_bars
from calibration.sampling import visits
from costmodels import Work
from costmodels.calibrated import CalibratedCostModel
from costmodels.profile import Curve, Profile
from costmodels.work import Sample
from kernels_cl.registry import work_for
from tests.helpers import FIGURES, MADE_UP_GPU

CACHED = replace(FIGURES, bandwidth=Curve((1.2e7, 3e7, 1e8), (130.0, 50.0, 25.0)))


def reading(size_bytes):
    return Work("k", 40, (size_bytes / 1e3,), 1, "float32", size_bytes, size_bytes)


def fitted(kind):
    """It reads at 45 bytes/ns from the cache, and at 22 from main memory."""
    rates = Curve((1.2e7, 3e7), (45.0, 22.0))
    sizes = np.geomspace(1e5, 3e7, 60).tolist()
    samples = [Sample(reading(size), (1e-5 + 1e-9 * size / rates.at(size),)) for size in sizes]
    profile = Profile(replace(MADE_UP_GPU, kind=kind), CACHED)
    return fitted_to(profile, {"k": samples}, progress_bars(False))


def test_a_kernel_slower_than_the_cache_isnt_as_much_slower_than_memory():
    model = CalibratedCostModel(fitted("cpu"))
    for size_bytes, rate in ((4e6, 45), (4e8, 22)):
        predicted_s = model.launch_cost(reading(size_bytes)).device_s
        assert predicted_s == pytest.approx(1e-9 * size_bytes / rate, rel=0.3)


def test_other_devices_may_need_several_streams():
    assert fitted("gpu").kernels["k"].memory[0] > 1.5


class CountingBench:
    session = None

    def __init__(self):
        self.runs = 0
        self.checks = Counter()
        self.session = SimpleNamespace(info=MADE_UP_GPU)

    def let_go(self, most_bytes):
        pass

    def reserve(self, problem, candidates):
        pass

    def lone_runner(self, launch):
        return self.run

    def checked_runner(self, problem, candidate):
        pass

    def run(self):
        self.runs += 1


@pytest.mark.parametrize(
    ("kind", "bandwidth", "runs"),
    [
        ("cpu", Curve((1e12, 1e13), (130.0, 25.0)), 4),
        ("cpu", Curve((1.0,), (25.0,)), 0),
        ("gpu", Curve((1e12, 1e13), (130.0, 25.0)), 0),
    ],
)
def test_only_a_cpus_cache_is_filled_before_a_sample(kind, bandwidth, runs, monkeypatch):
    monkeypatch.setattr("calibration.sampling.burst", lambda run, burst_s: 1e-4)
    device = replace(MADE_UP_GPU, kind=kind)
    roofline = CalibratedCostModel(Profile(device, replace(FIGURES, bandwidth=bandwidth)))
    (family,) = families_of(work_for(device, ["reduce"], ["float32"]), device)
    visit = next(visits(family, set(family.builds), set(), {}, device, roofline))
    bench, samples = CountingBench(), {}
    visit.time(bench, samples, None)
    earlier = sum(
        [work.kernel for work in each.work()].index(key) for key, each in visit.candidates.items()
    )
    assert bench.runs - earlier == runs
    assert samples.keys() == visit.candidates.keys()
