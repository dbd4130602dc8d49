"""Calibration on a fake clock, of a GPU that reports other units than it has."""

import math
import statistics
import struct
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import planner as pl
from calibration import calibrate, microbenchmarks, sgemm, switching, timing, workbench
from calibration.microbenchmarks import Microbenchmarks
from calibration.progress import progress_bars
from kernels_cl.matmul.examples import dense_product
from kernels_cl.microkernels import BUFFERS, Microkernels
from kernels_cl.offers import applicable
from kernels_cl.registry import work_for
from kernels_cl.runtime.session import Session
from planner.choosing.places import Place
from tests.helpers import MADE_UP_GPU

UNITS = 32


class FakeGpu:
    """Its kernels take what they would on an H100 of 32 units."""

    def __init__(self, patch, queue, reported):
        self.truth = pl.cost_model("h100").scaled(units=UNITS / 132, bandwidth=0.25)
        self.now, self._work, figures = 1.0, {}, self.truth.profile.figures
        self.session = Session(replace(MADE_UP_GPU, compute_units=reported), queue)
        patch.setattr(Session, "has_binary", lambda *_: True)
        patch.setattr(Session, "bind", lambda _, x, *rest: SimpleNamespace(launch=x, kernel=None))
        for module in (microbenchmarks, switching, workbench):
            patch.setattr(module, "runner", lambda _, bound: lambda: self._run(bound))
        for function in (timing.burst, timing.measure, sgemm.throttling):
            patch.setattr(function, "__defaults__", (*function.__defaults__[:-1], lambda: self.now))
        patch.setattr(workbench.Workbench, "reserve", self._reserve)
        patch.setattr(workbench.Workbench, "_check", lambda *_: None)
        patch.setattr(workbench.Workbench, "bind", lambda _, x: SimpleNamespace(launch=x))
        patch.setattr(Microbenchmarks, "empty_run", lambda _: self._run([]))
        names = ("dispatch_ns", "roundtrip_ns", "launch_gap_ns", "call_ns")
        host = {
            "overheads": {name: getattr(figures, name) for name in names},
            "time_overheads": None,
            "_bandwidth": figures.bandwidth,
            "_transfers": (figures.upload, figures.download),
            "_queues": 1,
            "pulse": (1.0, 1.0),
        }
        for name, value in host.items():
            patch.setattr(Microbenchmarks, name, lambda *_, value=value: value)

    def _reserve(self, problem, candidates):
        for each in candidates:
            self._work.update(zip(each.launches(), each.work(), strict=True))

    def _run(self, bound):
        self.now += 1e-9 * self.truth.roundtrip_overhead_ns()
        for launch in (each.launch for each in bound):
            if launch.kernel.name == "arithmetic":
                (rounds,) = struct.unpack("i", launch.arguments[-1])
                groups = math.ceil(launch.groups / UNITS) * UNITS
                flops = Microkernels(MADE_UP_GPU).arithmetic_flops("float32", groups, rounds)
                self.now += 1e-9 * flops / self.truth.ceiling_gflops(launch.kernel.dtype)
            else:
                self.now += self.truth.launch_cost(self._work[launch]).device_s


@pytest.mark.parametrize("reported", [UNITS // 2, UNITS, 8 * UNITS, 16 * UNITS])
def test_the_units_that_run_at_once_are_found(session, monkeypatch, reported):
    assert Microbenchmarks(FakeGpu(monkeypatch, session.queue, reported).session).units() == UNITS


def test_sixteen_times_the_units_spoil_no_pick(session, monkeypatch, tmp_path):
    monkeypatch.setenv("CLPLAN_HOME", str(tmp_path))
    gpu = FakeGpu(monkeypatch, session.queue, 16 * UNITS)
    work = work_for(gpu.session.info, ["matmul"], ["float32"])
    calibrate.calibrate_device(gpu.session, work, False, progress_bars(False))

    place, shares = Place(gpu.session.info), []
    assert place.measured.compute_units == UNITS
    for sizes in np.exp2(np.random.default_rng(0).uniform(2, 12.5, (100, 3))).astype(int).tolist():
        problem = dense_product("float32", *sizes)
        offered = applicable(problem, place.measured)
        picked = min(offered, key=lambda each: place.model.predict(each.work()).predicted_s)
        every = [picked, *offered, *applicable(problem, place.info)]
        times_s = [gpu.truth.predict(each.work()).predicted_s for each in every]
        shares.append(min(times_s) / times_s[0])
    print(statistics.geometric_mean(shares))
    assert statistics.geometric_mean(shares) >= 0.97


def test_the_microbenchmarks_buffers_stay_small():
    assert len(BUFFERS) * Microkernels(replace(MADE_UP_GPU, compute_units=512)).small_bytes < 2**27
