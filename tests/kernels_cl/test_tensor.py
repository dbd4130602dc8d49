"""The tensor kernels, on emulated instructions. Only `clplan verify` runs them on real ones."""

from collections import Counter
from dataclasses import replace
from itertools import groupby
from types import SimpleNamespace

import numpy as np
import pytest

import planner as pl
from benchmarks import accuracy
from calibration.accuracy import relative_error
from calibration.families import builds_of, cases_of, families_of
from calibration.verify import every_form, run_candidate
from kernels_cl.errors import KernelError
from kernels_cl.matmul import tensor_probe
from kernels_cl.matmul.examples import dense_product
from kernels_cl.microkernels import BUFFERS, Microkernels
from kernels_cl.offers import applicable
from kernels_cl.registry import operations
from kernels_cl.runtime import tensor_cores
from kernels_cl.runtime.probe import Probe
from kernels_cl.runtime.retarget import retargeted
from tests.helpers import MADE_UP_GPU
from tests.kernels_cl.emulation import Emulating, on_tensor_cores, with_tensor_cores
from tests.kernels_cl.helpers import assert_all_right, results

each_instruction = pytest.mark.parametrize("instruction", ["wgmma", "mma"])
each_type = pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
each_operation = pytest.mark.parametrize(
    "operation", operations(["matmul", "conv2d", "conv_transpose2d"]), ids=lambda each: each.name
)


@pytest.fixture(scope="module")
def emulating(session):
    return Emulating(session.info, session.queue)


def flops_of(candidate):
    return sum(work.flops for work in candidate.work())


def way_of(candidate):
    return "staged" in candidate.name, candidate.splits > 1, candidate.joins


def kernel_in(candidate):
    return next(x.kernel.name for x in candidate.launches() if "mma_" in x.kernel.name)


@each_instruction
@each_type
@each_operation
def test_every_kernel_and_every_case(emulating, cpu, instruction, operation, dtype):
    """The kernels take turns on the cases: whole, split and joined."""
    device, turns = with_tensor_cores(cpu, instruction), Counter()
    for problem in cases_of(operation, dtype, device):
        found = [x for x in on_tensor_cores(every_form(problem, device)) if flops_of(x) < 2e8]
        for _, mine in groupby(sorted(found, key=way_of), way_of):
            chosen = min(mine, key=lambda each: turns[kernel_in(each), way_of(each)])
            turns[kernel_in(chosen), way_of(chosen)] += 1
            assert_all_right(emulating, problem, [chosen])
    kernels = [build.launch.kernel for build in builds_of(operation, dtype, device).values()]
    is_conv = "conv" in operation.name
    wanted = {x.name for x in kernels if "mma_" in x.name and ("implicit" in x.name) == is_conv}
    assert {name for name, _ in turns} == wanted
    assert any(joins for _, (_, _, joins) in turns)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_kernel_for_narrow_weights_on_every_case(emulating, cpu, dtype):
    device, names = replace(with_tensor_cores(cpu, "mma"), compute_units=2), set()
    for problem in cases_of(*operations(["narrow_matmul"]), dtype, device):
        if found := on_tensor_cores(applicable(problem, device)):
            assert_all_right(emulating, problem, found)
            names.update(each.name for each in found)
    assert names == {f"narrow_mma_{warps}" for warps in (1, 2, 4, 8)}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("operation", operations(["conv2d", "pool2d"]), ids=lambda each: each.name)
def test_the_other_kernels_for_channels_last(session, cpu, operation, dtype):
    device, ran = with_tensor_cores(cpu, "wgmma"), set()
    for problem in cases_of(operation, dtype, device):
        names = ("depthwise_last", "fours", "im2col+tiled")
        found = [x for x in applicable(problem, device) if x.name.startswith(names)]
        if found and problem.out.strides[1] == 1 < problem.out.shape[1]:
            assert_all_right(session, problem, found[:1])
            ran.add(found[0].name.partition("+")[0])
    depthwise = {f"depthwise_last{taps}" for taps in ("", "_3", "_5", "_7")}
    assert ran == ({"fours"} if operation.name == "pool2d" else {"im2col", *depthwise})


@pytest.mark.parametrize(
    ("instruction", "old", "new"),
    [
        ("mma", "WAIT_FOR_COPIES(STAGES - 2)", "WAIT_FOR_COPIES(STAGES - 1)"),
        ("mma", "2);\n    barrier(CLK_LOCAL_MEM_FENCE);", "2);"),
        ("wgmma", "acquire(feed, step);", ""),
        ("wgmma", "wait_for(EMPTY(feed, step), !ROUND_OF(step));", ""),
        ("wgmma", "release(feed, step);", ""),
        ("wgmma", "as_float(words[k] & 0xffffe000u)", "as_float(words[k] & 0xffff0000u)"),
    ],
    ids=["a late copy", "no barrier", "no wait", "a stage in use", "no release", "too few bits"],
)
def test_the_emulation_and_the_probe_find_planted_faults(
    session, monkeypatch, instruction, old, new
):
    """On tiles whose warps don't take turns, and so can get furthest apart."""
    monkeypatch.setattr(tensor_probe, "SIZES", dict.fromkeys(tensor_probe.SIZES, ((64, 64),)))
    try:
        found = tensor_probe.fault(Emulating(session.info, session.queue, (old, new)), instruction)
    except AssertionError as error:
        found = str(error)
    assert "has an error" in found or "raced" in found


def products(emulating, cpu, instruction, a, b, precision="fp32"):
    problem = dense_product(a.dtype.name, len(a), b.shape[1], len(b)).at(precision)
    found = on_tensor_cores(applicable(problem, with_tensor_cores(cpu, instruction)))
    chosen = [each for each in found if each.name.endswith("64x64")]
    ((_, out),) = results(emulating, problem, chosen, a=a, b=b)
    return out[0, 0]


@each_instruction
@pytest.mark.parametrize("kind", accuracy.DATA)
@pytest.mark.parametrize("k", [32, 4096])
def test_split_operands_give_float32_accuracy(emulating, cpu, instruction, kind, k):
    a, b = accuracy.operands(kind, k)
    expected, limit = accuracy.limit_of(a, b)
    assert relative_error(products(emulating, cpu, instruction, a, b), expected) < limit


@each_instruction
def test_infinities_nan_and_overflows_are_those_of_a_plain_loop(emulating, cpu, instruction):
    a, b = accuracy.extremes()
    assert accuracy.same_extremes(products(emulating, cpu, instruction, a, b), a, b)
    rounded = products(emulating, cpu, instruction, a, b, "tf32")
    assert np.allclose(rounded, accuracy.plain_loop(a, b), rtol=2e-3, atol=0, equal_nan=True)


@each_instruction
@pytest.mark.parametrize("op", ["matmul", "conv2d", "conv_transpose2d"])
@pytest.mark.parametrize("scales", [(2.0**-140, 2.0**125), (2.0**125, 2.0**-140)])
def test_factors_too_large_to_raise_are_summed_plainly(emulating, cpu, instruction, op, scales):
    """On each path by which a kernel reads its rows. Every sum is exact."""
    device, rng, seen = with_tensor_cores(cpu, instruction), np.random.default_rng(0), set()
    for problem in operations([op])[0].cases("float32"):
        names = [name for name in problem.operands if name != "out"]
        if len(names) > 2 or problem.epilogue.describe(0) or not 0 < problem.flops < 2e6:
            continue
        inputs, views = {}, {}
        for name, scale in zip(names, scales, strict=True):
            operand = problem.operands[name]
            inputs[name] = np.full(operand.buffer_bytes // 4, np.nan, np.float32)
            operand.view(inputs[name])[...] = problem.example(rng, name) * scale
            views[name] = operand.view(inputs[name]).astype(float)
        for each in on_tensor_cores(applicable(problem, device)):
            last = each.launches()[1].arguments[-1][-8:]
            if "64x64" in each.name and (path := (each.name, last)) not in seen:
                seen.add(path)
                got = problem.out.view(run_candidate(emulating, problem, each, inputs)["out"])
                assert np.array_equal(got, problem.reference(views)), f"{each.name}, {problem}"
    assert len(seen) > 3


def test_tf32_rounds_to_nearest(emulating, cpu):
    a, b = accuracy.operands("positive", 256)
    got = products(emulating, cpu, "wgmma", a, b, "tf32")
    assert 1e-6 < relative_error(got, accuracy.limit_of(a, b)[0]) < 1e-4


@each_instruction
def test_the_probe_passes_right_instructions(emulating, instruction):
    assert tensor_probe.fault(emulating, instruction) is None


@each_instruction
def test_the_ceilings_kernel_multiplies(emulating, cpu, instruction):
    kernels = Microkernels(with_tensor_cores(cpu, instruction))
    assert kernels.arithmetics[-2:] == ["tf32", "float16"]
    buffers = {name: emulating.upload(np.full(1024, np.inf, np.float32)) for name in BUFFERS}
    emulating.bind(kernels.arithmetic("tf32", 1, 1), buffers).enqueue(emulating.queue)
    got = np.zeros(256, np.float32)
    emulating.link.read(buffers["out"], got)
    emulating.queue.finish()
    assert np.isnan(got).all()


@each_instruction
@each_type
@each_operation
def test_the_cases_reach_every_kernel(instruction, operation, dtype):
    rng, device = np.random.default_rng(0), replace(MADE_UP_GPU, tensor_cores=instruction)
    known = {key for each in families_of([(operation, dtype)], device) for key in each.builds}
    for index, size in enumerate(np.geomspace(1e3, 1e11, 30)):
        problem = operation.sample(rng, dtype, size, size / 50).at(("fp32", "tf32")[index % 2])
        candidates = applicable(problem, device)
        assert len({each.name for each in candidates}) == len(candidates)
        assert on_tensor_cores(candidates)
        assert {work.kernel for each in candidates for work in each.work()} <= known


def test_a_constant_is_packed_once():
    problem = dense_product("float32", 8, 512, 512)
    problem = replace(problem, b=problem.b.but(constant=True))
    found = on_tensor_cores(applicable(problem, replace(MADE_UP_GPU, tensor_cores="mma")))
    packs = {(x.launches()[0].arguments[0], x.launches()[0].once) for x in found}
    assert packs == {("a", False), ("b", True)}


def test_retargeting_frees_the_marked_instructions():
    device = replace(MADE_UP_GPU, tensor_cores="wgmma")
    kernel = Microkernels(device).arithmetic("tf32", 1, 1).kernel
    ptx = b".version 9.0\n.target sm_90, texmode_independent\n\t//sm_90a wgmma.fence;\n// note\n"
    expected = b".version 9.0\n.target sm_90a, texmode_independent\n\twgmma.fence;\n// note\n"
    assert retargeted(ptx, kernel) == expected
    with pytest.raises(KernelError, match="isn't PTX"):
        retargeted(b"\x7fELF", kernel)


@pytest.mark.parametrize(
    ("wanted", "generation", "failure", "outcome"),
    [
        ("", 9, None, "wgmma"),
        ("auto", 8, None, "mma"),
        ("", 7, None, ""),
        ("none", 9, None, ""),
        ("wgmma", None, None, ""),
        ("wgmma", 9, None, "wgmma"),
        ("mma", 12, None, "mma"),
        ("wgmma", 8, None, "its compute capability is 8"),
        ("mma", 9, "a test kernel failed", "can't work on Made-up GPU: a test kernel failed"),
        ("yes", 9, None, "auto, none, wgmma, mma"),
    ],
)
def test_where_they_are_offered(monkeypatch, wanted, generation, failure, outcome):
    monkeypatch.setenv("CLPLAN_TENSOR_CORES", wanted)
    monkeypatch.setattr(tensor_cores, "probe", lambda *_: Probe(failure))
    extensions = "cl_nv_device_attribute_query" if generation else "cl_khr_fp64"
    handle = SimpleNamespace(extensions=extensions, compute_capability_major_nv=generation)
    if " " in outcome:
        with pytest.raises(pl.PlannerError, match=outcome):
            tensor_cores.tensor_cores_of(handle, MADE_UP_GPU)
    else:
        assert tensor_cores.tensor_cores_of(handle, MADE_UP_GPU) == outcome


@pytest.mark.parametrize(("broken", "outcome"), [(["wgmma"], "mma"), (["wgmma", "mma"], "")])
def test_an_instruction_that_fails_its_probe_is_left_with_a_warning(monkeypatch, broken, outcome):
    monkeypatch.delenv("CLPLAN_TENSOR_CORES", raising=False)
    monkeypatch.setattr(
        tensor_cores, "probe", lambda *given: Probe("wrong" if given[-1][-1] in broken else None)
    )
    extensions = "cl_nv_device_attribute_query"
    handle = SimpleNamespace(extensions=extensions, compute_capability_major_nv=9)
    with pytest.warns(pl.PlannerWarning, match="wrong. Update the driver") as warned:
        assert tensor_cores.tensor_cores_of(handle, MADE_UP_GPU) == outcome
    assert len(warned) == len(broken)
    assert str(warned[-1].message).endswith(f"CLPLAN_TENSOR_CORES={outcome or 'none'}.")
