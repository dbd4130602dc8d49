"""Oclgrind finds races and stray accesses. It exits with 0 all the same, so its log is read."""

import os
import shutil

import pytest

from tests.helpers import run_python

pytestmark = pytest.mark.skipif(
    not shutil.which("oclgrind") and not os.environ.get("CI"),
    reason="needs Oclgrind: apt-get install oclgrind",
)


def under_oclgrind(tmp_path, *arguments):
    log = tmp_path / "oclgrind.log"
    prefix = ("oclgrind", "--data-races", "--local-mem-size", "49152", "--log", str(log))
    done = run_python(*arguments, prefix=prefix, CLPLAN_HOME=str(tmp_path / "store"))
    return done, log.read_text() if log.exists() else ""


@pytest.mark.parametrize(
    ("kind", "dtype", "most_flops", "kernels"),
    [
        ("gpu", "float32", 6e5, ("tiled_128x64",)),
        ("gpu", "float32", 6e5, ("tiled_128x48",)),
        ("gpu", "float32", 3e5, ("tiled_32x32", "strided")),
        ("gpu", "float32", 3e5, ("skinny",)),
        ("gpu", "float16", 1e5, ("tiled_32x32", "skinny", "strided")),
        ("cpu", "float32", 1e5, ("blocked_6x8", "dots", "strided")),
    ],
)
def test_no_race_and_no_stray_access(tmp_path, kind, dtype, most_flops, kernels):
    script = ("-m", "tests.kernels_cl.gpu_subset", kind, dtype, most_flops, *kernels)
    done, log = under_oclgrind(tmp_path, *script)
    assert done.returncode == 0, done.stderr
    assert log == ""
    assert all(kernel in done.stdout for kernel in kernels)


def test_a_planted_stray_read_is_found(tmp_path):
    script = """
import planner as pl
from kernels_cl.matmul.examples import dense_product
from kernels_cl.offers import applicable
from kernels_cl.runtime.session import session_of
session = session_of(pl.devices()[0])
launch = applicable(dense_product("float32", 4, 4, 4), session.info)[0].launches()[0]
buffers = {"a": session.buffer(60), "b": session.buffer(64), "out": session.buffer(64)}
session.bind(launch, buffers).enqueue(session.queue).wait()
"""
    assert "Invalid read" in under_oclgrind(tmp_path, "-c", script)[1]


@pytest.mark.parametrize("device", ["auto", "gpu", "cpu"])
def test_the_simulator_is_picked_only_by_name(tmp_path, device):
    script = f"import planner as pl; pl.plan(lambda x: x @ x, pl.Spec((2, 2)), device={device!r})"
    assert "use one of: simulator:0" in under_oclgrind(tmp_path, "-c", script)[0].stderr
