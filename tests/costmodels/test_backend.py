import json
from dataclasses import replace

import pytest

from costmodels import BackendCostModel, Work
from costmodels.calibrated import CalibratedCostModel
from costmodels.kernel_model import KernelModel
from costmodels.profile import Curve, Profile
from costmodels.reported import ReportedCostModel
from tests.helpers import FIGURES, MADE_UP_GPU

# A microsecond for each step of each group on a unit.
KERNEL = KernelModel(
    1, 1.0, 0.0, (0, 0), (0, 1e-6), (0, 0), 1.0, (1e-3,) * 3, (0.1, 0.2) * 4, 0.05, 50
)
PROFILE = Profile(MADE_UP_GPU, FIGURES, Curve((1e6, 1e10), (100.0, 4000.0)), {"fitted": KERNEL})
MODEL = CalibratedCostModel(PROFILE)


def work(steps=1, kernel="fitted", groups=40, flops=0.0, size=1.0):
    return Work(kernel, groups, (steps,), flops, "float32", size, size)


def test_a_subclass_needs_only_the_five_figures():
    class Mine(BackendCostModel):
        def device(self):
            return "elsewhere"

        def sgemm_gflops(self, m, k, n):
            return 100.0

        def dispatch_overhead_ns(self):
            return 1000.0

        def roundtrip_overhead_ns(self):
            return 5000.0

        def memory_bw(self):
            return 10.0

        def num_threads(self):
            return 4

    compute, memory = (Mine().predict([each]) for each in (work(flops=1e11), work(size=1e10)))
    assert (compute.predicted_s, compute.bound) == (pytest.approx(1, rel=1e-3), "compute")
    assert (memory.predicted_s, memory.bound) == (pytest.approx(1, rel=1e-3), "memory")
    assert Mine().predict([work(flops=1e11, groups=1)]).predicted_s == pytest.approx(4, rel=1e-3)
    assert compute.source == "uncalibrated"


def test_short_launches_wait_for_the_host_and_long_ones_for_each_other():
    short, long = MODEL.predict([work(1)] * 3), MODEL.predict([work(100)] * 3)
    assert (short.predicted_s, short.bound) == (pytest.approx((12 + 2 * 5 + 1) * 1e-6), "dispatch")
    assert long.predicted_s == pytest.approx((12 + 300 + 2 * 1) * 1e-6)
    assert long.low_s < long.predicted_s < long.high_s


def test_one_more_group_than_units_doubles_the_time():
    full, over = (MODEL.launch_cost(work(100, groups=n)) for n in (40, 41))
    assert over.device_s == pytest.approx(2 * full.device_s)
    assert MODEL.launch_cost(work(groups=10)).fill == 0.25


def test_no_fit_beats_the_ceiling_of_its_arithmetic():
    assert MODEL.launch_cost(work(flops=5e12)).device_s == pytest.approx(1.0)


def test_throttling_widens_only_the_slow_side_of_launches_near_the_ceiling():
    hot = CalibratedCostModel(replace(MODEL.profile, throttling=0.5))
    before, after = (model.launch_cost(work(flops=5e12)) for model in (MODEL, hot))
    assert after.above > 0.5 > before.above
    assert after._replace(above=before.above) == before
    assert hot.launch_cost(work(100, flops=1e3)) == MODEL.launch_cost(work(100, flops=1e3))


def test_the_weakest_launch_names_the_source():
    assert MODEL.predict([work()]).source == "calibrated"
    assert MODEL.predict([work(), work(kernel="new")]).source == "uncalibrated"
    assert ReportedCostModel(MADE_UP_GPU).predict([work()]).source == "uncalibrated"


def test_the_sgemm_rate_depends_on_the_shape():
    assert MODEL.sgemm_gflops(4096, 4096, 4096) == 4000
    assert MODEL.sgemm_gflops(10000, 10000, 1) == pytest.approx(250 / 2, rel=1e-3)


def test_curves_are_straight_on_log_axes_and_flat_outside():
    assert [FIGURES.bandwidth.at(x) for x in (1, 1e7, 1e12)] == pytest.approx([1000, 500, 250])
    assert MODEL.transfer_s(10**7, to_device=False) == pytest.approx(2e-3)


def test_a_profile_survives_json():
    assert Profile.from_json(json.loads(json.dumps(PROFILE.to_json()))) == PROFILE
