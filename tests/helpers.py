import itertools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from typer.testing import CliRunner

from costmodels import DeviceInfo
from costmodels.profile import Curve, Figures
from planner.cli import app

LAYER = "in_channels,height,width,out_channels,kernel_h,kernel_w"
ROOT = Path(__file__).parents[1]
TOLERANCE = {"float16": 2e-3, "bfloat16": 1.6e-2, "float32": 2e-6, "float64": 1e-14}

MADE_UP_GPU = DeviceInfo(
    id="gpu:0",
    name="Made-up GPU",
    kind="gpu",
    platform="OpenCL 1.2",
    driver="none 1.0",
    compute_units=40,
    clock_mhz=1000,
    memory_bytes=2**33,
    max_buffer_bytes=2**31,
    cache_bytes=2**20,
    local_bytes=48 * 1024,
    max_group_size=1024,
    vector_bytes=4,
    vector_registers=16,
    float64=True,
    many_registers=True,
)

FIGURES = Figures(
    dispatch_ns=5_000,
    roundtrip_ns=10_000,
    launch_gap_ns=1_000,
    call_ns=2_000,
    threads=40,
    peak_gflops={"float32": 5000.0, "float64": 1000.0},
    bandwidth=Curve((1e6, 1e8), (1000.0, 250.0)),
    upload=Curve((1e3, 1e6), (0.1, 10.0)),
    download=Curve((1e3, 1e6), (0.1, 5.0)),
    measured_with="nothing",
)


def assert_close(got, expected, dtype="float32"):
    assert got.dtype == dtype
    assert got.shape == np.shape(expected)
    error = np.linalg.norm((got.astype(np.float64) - expected).ravel())
    assert error <= TOLERANCE[dtype] * max(np.linalg.norm(np.ravel(expected)), 1.0)


def wide(*arrays):
    return [array.astype(np.float64) for array in arrays]


def run_python(*arguments, prefix=(), cwd=ROOT, **environment):
    return subprocess.run(
        [*prefix, sys.executable, *map(str, arguments)],
        env={**os.environ, **environment},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=900,
        check=False,
    )


def clplan(*arguments, **environment):
    return run_python("-m", "planner", *arguments, **environment)


class FakeClock:
    def __init__(self):
        self.now, self.order = 0.0, []

    def __call__(self):
        return self.now

    def run(self, name, *durations):
        """Takes these times in turn, and then the last for ever."""
        times = itertools.chain(durations, itertools.repeat(durations[-1]))

        def run():
            self.order.append(name)
            self.now += next(times)

        return run


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
