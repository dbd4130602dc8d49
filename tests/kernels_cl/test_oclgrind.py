"""Oclgrind finds races and stray accesses. It exits with 0 all the same, so its log is read."""

import os
import shutil

import pytest

from tests.helpers import run_python

pytestmark = pytest.mark.skipif(
    not shutil.which("oclgrind") and not os.environ.get("CI"),
    reason="needs Oclgrind: apt-get install oclgrind",
)


def under_oclgrind(tmp_path, *arguments, optimised=True):
    log = tmp_path / "oclgrind.log"
    prefix = ("oclgrind", "--data-races", "--local-mem-size", "49152", "--log", str(log))
    prefix += () if optimised else ("--build-options", "-cl-opt-disable")
    # pyopencl's cache doesn't know of Oclgrind's own options.
    variables = {"CLPLAN_HOME": str(tmp_path / "store"), "PYOPENCL_NO_CACHE": "1"}
    done = run_python(*arguments, prefix=prefix, **variables)
    return done, log.read_text() if log.exists() else ""


@pytest.mark.parametrize(
    ("kind", "op", "dtype", "most_flops", "candidates", "kernels"),
    [
        ("gpu", "matmul", "float32", 6e5, "tiled_128x64", "tiled"),
        ("gpu", "matmul", "float32", 6e5, "tiled_128x48", "tiled"),
        ("gpu", "matmul", "float32", 3e5, "tiled_32x32 skinny", "tiled skinny combine"),
        ("gpu", "matmul", "float16", 1e5, "tiled_32x32 skinny", "tiled skinny"),
        ("cpu", "matmul", "float32", 1e5, "blocked_6x8 dots", "blocked dots pack"),
        ("gpu", "narrow_matmul", "float32", 7e5, "narrow widen", "narrow_1x narrow_4x widen"),
        ("cpu", "narrow_matmul", "float32", 6e5, "narrow widening", "narrow_1x widening"),
        ("cpu", "attention", "float32", 7e5, "rows", "rows_1"),
        ("gpu", "elementwise", "float32", 1e4, "tiles", "generated"),
        ("cpu", "elementwise", "float16", 1e4, "tiles", "generated"),
        ("gpu", "fused_reduce", "float32", 2e4, "rows columns two_pass", "generated"),
        ("cpu", "fused_reduce", "float32", 2e4, "rows columns two_pass", "generated"),
        ("gpu", "attention", "float32", 7e5, "rows", "split_1 split_4 merge"),
        ("gpu", "attention", "float32", 7e6, "tiled_64x64_skipping", "flags tiled"),
        ("cpu", "attention", "float32", 7e5, "tiled_4x8", "tiled"),
        ("gpu", "scan", "float32", 2e3, "item group", "scan_lines scan_teams"),
        ("gpu", "sort", "float64", 7e4, "blocks select", "sort_merge_blocks sort_select"),
        ("cpu", "sort", "float32", 7e4, "radix insertion", "sort_radix sort_merge"),
        ("gpu", "scatter", "float64", 4e3, "owners histogram sorted", "scatter_join"),
        ("gpu", "pool2d", "float32", 1e5, "pixels", "pixels"),
        ("cpu", "pool2d", "float32", 1e5, "separable", "separable"),
        ("gpu", "conv2d", "float32", 6e5, "direct_4x1 depthwise", "direct depthwise_3s2"),
        ("gpu", "conv2d", "float32", 6e5, "implicit_32x32 implicit_complex_32x32", "reorder"),
        ("gpu", "conv2d", "float32", 3e5, "im2col", "im2col"),
        ("gpu", "conv2d", "float32", 5e6, "winograd_4x4", "winograd_4x4_outputs"),
        ("cpu", "conv2d", "float32", 3e5, "direct_6 depthwise implicit_6", "direct implicit_6"),
        ("cpu", "conv2d", "float32", 3e5, "implicit_complex_6 im2col winograd", "complex im2col"),
        ("gpu", "conv_transpose2d", "float32", 6e5, "direct_4 implicit_complex_32x32", "reorder"),
        ("gpu", "conv_transpose2d", "float32", 6e5, "col2im", "col2im"),
        ("cpu", "conv_transpose2d", "float32", 1e5, "direct_6 implicit_complex_6 col2im", "col2im"),
        ("gpu", "reduce", "float32", 3e4, "item group two_pass", "item_sum group_argmax"),
        ("cpu", "reduce", "float32", 3e4, "lanes rows two_pass", "item_max group_argmax"),
    ],
)
def test_no_race_and_no_stray_access(tmp_path, kind, op, dtype, most_flops, candidates, kernels):
    script = ("-m", "tests.kernels_cl.gpu_subset", kind, op, dtype, most_flops)
    # Optimised, `select` adds its comparisons up as vectors, whose true Oclgrind widens to 255.
    optimised = "select" not in candidates
    done, log = under_oclgrind(tmp_path, *script, *candidates.split(), optimised=optimised)
    assert done.returncode == 0, done.stderr
    assert log == ""
    assert all(kernel in done.stdout for kernel in kernels.split())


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
