import json
import math
from dataclasses import replace

import numpy as np
import pytest

import planner as pl
from costmodels import BackendCostModel, PlannerError, Work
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


class Sheet(BackendCostModel):
    def __init__(self, name="elsewhere", **figures):
        overheads = {"dispatch_overhead_ns": 1000.0, "roundtrip_overhead_ns": 5000.0}
        usual = {"sgemm_gflops": 100.0, "memory_bw": 10.0, "num_threads": 4, **overheads}
        self.name, self.figures = name, usual | figures

    def device(self):
        return self.name

    def sgemm_gflops(self, m, k, n):
        return self.figures["sgemm_gflops"]

    def dispatch_overhead_ns(self):
        return self.figures["dispatch_overhead_ns"]

    def roundtrip_overhead_ns(self):
        return self.figures["roundtrip_overhead_ns"]

    def memory_bw(self):
        return self.figures["memory_bw"]

    def num_threads(self):
        return self.figures["num_threads"]


def test_a_subclass_needs_only_the_five_figures():
    compute, memory = (Sheet().predict([each]) for each in (work(flops=1e11), work(size=1e10)))
    assert (compute.predicted_s, compute.bound) == (pytest.approx(1, rel=1e-3), "compute")
    assert (memory.predicted_s, memory.bound) == (pytest.approx(1, rel=1e-3), "memory")
    assert Sheet().predict([work(flops=1e11, groups=1)]).predicted_s == pytest.approx(4, rel=1e-3)
    assert compute.source == "uncalibrated"


@pytest.mark.parametrize(
    ("model", "seconds"),
    [
        (Sheet("rtx4090", memory_bw=1008, num_threads=128), 0.04),
        (Sheet("Small GPU", memory_bw=np.float32(272), num_threads=24), 0.04),
        (Sheet("gpu:slow", memory_bw=20), 0.1),
        (Sheet("cpu:0", memory_bw=400, num_threads=96), 0.005),
        (ReportedCostModel(MADE_UP_GPU), 0.04),
    ],
)
def test_a_gpus_transfers_cross_a_link(model, seconds):
    for to_device in (True, False):
        assert model.transfer_s(10**9, to_device) == pytest.approx(seconds, rel=0.01)


@pytest.mark.parametrize("value", [-1, 0, math.nan, math.inf, None, "1008"])
@pytest.mark.parametrize("name", Sheet().figures)
def test_an_impossible_figure_is_refused_by_name(name, value):
    model = Sheet("gpu:0", **{name: value})
    if value == 0 and name.endswith("_ns"):
        assert pl.estimate_graph_cost(lambda x: x @ x @ x, pl.Spec((9, 9)), device=model) > 0
        return
    for use in (
        lambda: model.predict([work()]),
        lambda: model.launch_cost(work()),
        lambda: model.transfer_s(10**9, True),
        lambda: pl.estimate_graph_cost(lambda x: x @ x, pl.Spec((9, 9)), device=model),
    ):
        with pytest.raises(PlannerError, match=rf"Sheet\.{name}\(\) gave {value!r}"):
            use()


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


def test_a_launch_near_the_ceiling_lies_between_rested_and_throttled():
    hot = CalibratedCostModel(replace(MODEL.profile, throttling=0.5))
    rested, found = (model.launch_cost(work(flops=5e12)) for model in (MODEL, hot))
    assert found.device_s == pytest.approx(rested.device_s * math.exp(0.25), rel=1e-3)
    assert min(found.below, found.above) > 0.25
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
