"""Every strategy of both convolutions, in its CPU and its GPU form, against SciPy."""

import math
from dataclasses import asdict, replace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from calibration.accuracy import relative_error
from kernels_cl.conv2d import Conv2d, Conv2dStrategy
from kernels_cl.conv2d.examples import dense
from kernels_cl.conv2d.geometry import Geometry
from kernels_cl.conv2d.problem import FEW_CHANNELS, NHWC
from kernels_cl.conv_transpose2d import ConvTranspose2d
from kernels_cl.offers import applicable, offers
from kernels_cl.registry import operations
from tests import references
from tests.helpers import MADE_UP_GPU
from tests.kernels_cl.helpers import assert_all_right, every_style, results

STRATEGIES = [(Conv2d, each.value) for each in Conv2dStrategy if each != "autotune"]
STRATEGIES += [(ConvTranspose2d, name) for name in ("direct", "gemm", "phases")]


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@st.composite
def layers(draw, kind, strategy="", dtype="float32", side=14, most_channels=9):
    groups, window = draw(st.integers(1, 3)), draw(pairs(1, 5))
    inputs, outputs = draw(pairs(1, most_channels))
    stride, dilation = draw(pairs(1, 4)), draw(pairs(1, 3))
    if strategy == "winograd":
        window, stride, dilation = (3, 3), (1, 1), (1, 1)
    if strategy == "implicit_gemm":
        inputs, outputs = 32, 16 * (1 + outputs % 3)
    options = {"stride": stride, "dilation": dilation, "groups": groups}
    options["padding"] = draw(pairs(0, 4)) + draw(pairs(0, 4))
    if kind.transposed:
        options["output_padding"] = tuple(
            draw(st.integers(0, max(limits) - 1)) for limits in zip(stride, dilation, strict=True)
        )
    shape = (draw(st.integers(1, 3)), groups * inputs, *draw(pairs(1, side)))
    sides = (
        Geometry(**options).output_length(i, shape[2 + i], window[i], kind.transposed)
        for i in range(2)
    )
    assume(min(sides) > 0)
    return dense(kind, dtype, shape, groups * outputs, window, **options)


def assert_as_scipy(runs, problem, candidates, normal):
    x, w = normal(*problem.x.shape), normal(*problem.w.shape)
    expected = references.BY_OP[problem.op](x, w, problem.geometry)
    for candidate, out in results(runs, problem, candidates, x=x, w=w):
        bound = candidate.error_bounds.get("float32", 1e-6)
        assert relative_error(np.append(out, 1), np.append(expected, 1)) < bound, candidate.name


@pytest.mark.parametrize(("kind", "strategy"), STRATEGIES)
@settings(max_examples=20)
@given(data=st.data())
def test_random_layers(runs, cpu, normal, kind, strategy, data):
    problem = data.draw(layers(kind, strategy))
    candidates = [each for each in every_style(problem, cpu) if each.strategy == strategy]
    assert {each.device.kind for each in candidates} == {"cpu", "gpu"}
    assert_as_scipy(runs, problem, candidates, normal)


@pytest.mark.parametrize("strategy", ["direct", "gemm", "implicit_gemm", "winograd"])
@settings(max_examples=20)
@given(data=st.data())
def test_random_layers_with_channels_last(runs, cpu, normal, strategy, data):
    plain = data.draw(layers(Conv2d, strategy))
    (images, _, *sides), window, options = plain.x.shape, plain.w.shape[2:], asdict(plain.geometry)
    inputs, outputs = data.draw(st.integers(1, 400)), 48 * plain.groups
    if strategy == "gemm":
        window, options = (1, 1), {"groups": 1}
    elif strategy == "direct":
        inputs, options["groups"] = 1, outputs
    elif strategy == "winograd":
        inputs = 16 * (1 + inputs % 5)
    shape = (images, inputs * options["groups"], *sides)
    (problem,) = dense(Conv2d, "float32", shape, outputs, window, **options).twins(cpu)
    x, w = normal(*shape), normal(*problem.w.shape)
    expected = problem.reference({"x": x.astype(float), "w": w.astype(float)})
    candidates = [each for each in applicable(problem, cpu) if each.strategy == strategy]
    x = x.transpose(NHWC) if shape[1] > FEW_CHANNELS else x
    for candidate, out in results(runs, problem, candidates, x=x, w=w):
        bound = candidate.error_bounds.get("float32", 1e-6)
        assert relative_error(np.append(out, 1), np.append(expected, 1)) < bound, candidate.name


@pytest.mark.parametrize("op", ["conv2d", "conv_transpose2d"])
def test_the_reference_of_verify_agrees_with_scipy(normal, op):
    for problem in operations([op])[0].cases("float64"):
        if not problem.addends and not problem.epilogue.describe(0) and problem.flops < 1e7:
            x, w = (normal(*each.shape, dtype=float) for each in (problem.x, problem.w))
            expected = references.BY_OP[op](x, w, problem.geometry)
            np.testing.assert_allclose(problem.reference({"x": x, "w": w}), expected, atol=1e-10)


@pytest.mark.parametrize(("inputs", "outputs"), [(104, 208), (440, 440)])
def test_an_odd_count_of_k_tiles(runs, cpu, normal, inputs, outputs):
    problem = dense(Conv2d, "float32", (1, inputs, 64, 64), outputs, (1, 1))
    x, w = normal(*problem.x.shape), normal(*problem.w.shape)
    expected = np.tensordot(w[:, :, 0, 0].astype(float), x[0].astype(float), 1)
    candidates = [each for each in every_style(problem, cpu) if each.name != "direct_4x1"]
    for candidate, out in results(runs, problem, candidates, x=x, w=w):
        assert relative_error(out[0], expected) < 1e-6, candidate.name


def test_a_grouped_transposed_convolution(runs, cpu, normal):
    problem = dense(ConvTranspose2d, "float32", (9, 42, 1, 5), 2, (1, 1), dilation=(4, 3), groups=2)
    assert (problem.w.shape, problem.out.shape) == ((42, 1, 1, 1), (9, 2, 1, 5))
    assert_as_scipy(runs, problem, every_style(problem, cpu), normal)


@pytest.mark.parametrize("kind", [Conv2d, ConvTranspose2d])
def test_float16_accumulates_in_float32(runs, cpu, kind):
    problem = dense(kind, "float16", (1, 4096, 3, 3), 16, (3, 3), padding=(1, 1, 1, 1))
    x, w = np.full(problem.x.shape, 100, np.float16), np.zeros(problem.w.shape, np.float16)
    w[..., 1, 1] = 1 / 4096
    for candidate, out in results(runs, problem, every_style(problem, cpu), x=x, w=w):
        assert (out == 100).all(), candidate.name


@pytest.mark.parametrize("channels", [64, 4096])
def test_winograd_keeps_its_stated_error(runs, cpu, normal, channels):
    problem = dense(Conv2d, "float32", (1, channels, 10, 10), 16, (3, 3))
    candidates = [each for each in every_style(problem, cpu) if each.strategy == "winograd"]
    assert {each.error_bounds["float32"] for each in candidates} == {1e-5}
    assert_as_scipy(runs, problem, candidates, normal)


@pytest.mark.parametrize("kind", [Conv2d, ConvTranspose2d])
def test_nan_and_infinity_reach_only_their_windows(runs, cpu, kind):
    problem = dense(kind, "float32", (2, 32, 9, 21), 32, (3, 3), padding=(1, 1, 1, 1))
    x, w = np.ones(problem.x.shape, np.float32), np.ones(problem.w.shape, np.float32)
    x[0, 31, 8, 20], x[1, 0, 0, 0], x[1, 3, 4, 0] = np.nan, np.inf, -np.inf
    expected = references.BY_OP[problem.op](x, w, problem.geometry)
    for candidate, out in results(runs, problem, every_style(problem, cpu), x=x, w=w):
        assert np.array_equal(~np.isfinite(out), ~np.isfinite(expected)), candidate.name
        np.testing.assert_allclose(out, expected, rtol=1e-5, err_msg=candidate.name)
        assert candidate.strategy == "winograd" or np.array_equal(out, expected, equal_nan=True)


@pytest.mark.parametrize("options", [{"stride": (16, 16)}, {"dilation": (16, 16)}])
def test_a_transposed_convolution_multiplies_no_inserted_zero(cpu, options):
    problem = dense(ConvTranspose2d, "float32", (1, 64, 256, 256), 64, (16, 16), **options)
    for device in (cpu, MADE_UP_GPU):
        least = {}
        for each in applicable(problem, replace(device, max_buffer_bytes=2**40)):
            flops = sum(work.flops for work in each.work())
            least[each.strategy] = min(flops, least.get(each.strategy, math.inf))
        assert least.keys() == {"direct", "gemm", "phases"}
        assert least["gemm"] < 1.1 * problem.flops
        assert max(least.values()) < 5 * problem.flops


def test_strategies_state_their_constraints_and_their_scratch(cpu):
    problem = dense(Conv2d, "float32", (1, 5, 20, 20), 7, (3, 3), stride=(2, 2))
    for device in (cpu, MADE_UP_GPU):
        reasons = {each.strategy: why for each, why in offers(problem, device)}
        assert "needs a multiple of" in reasons["implicit_gemm"]
        assert "(3, 3) with (2, 2)" in reasons["winograd"]
        for each in applicable(problem, device):
            assert ("columns" in each.scratch()) == (each.strategy == "gemm")
            assert each.strategy != "direct" or not each.scratch()
        pointwise = dense(Conv2d, "float32", (2, 5, 20, 20), 7, (1, 1))
        assert not any("columns" in each.scratch() for each in applicable(pointwise, device))


def test_a_small_gpu_keeps_something(runs):
    small = replace(MADE_UP_GPU, local_bytes=6 * 1024, max_group_size=128)
    problem = dense(Conv2d, "float32", (1, 16, 9, 9), 8, (2, 2))
    candidates = applicable(problem, small)
    assert {each.strategy for each in candidates} == {"direct", "gemm"}
    assert_all_right(runs, problem, candidates)
