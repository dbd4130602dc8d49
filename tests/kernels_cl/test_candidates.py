"""What holds for the candidates of every operation."""

from dataclasses import replace

import numpy as np
import pytest

from calibration.accuracy import relative_error
from calibration.families import builds_of, cases_of, families_of
from calibration.verify import every_form
from calibration.workbench import Workbench
from kernels_cl import host
from kernels_cl.dtypes import FLOAT_TYPES, is_float
from kernels_cl.offers import applicable
from kernels_cl.registry import operations
from tests.helpers import MADE_UP_GPU, TOLERANCE
from tests.kernels_cl.gpu_subset import GPU_SUBSET, as_gpu, check_subset
from tests.kernels_cl.helpers import assert_all_right

each_type = pytest.mark.parametrize("dtype", FLOAT_TYPES)
each_operation = pytest.mark.parametrize("operation", operations(), ids=lambda each: each.name)


def _skip_if_absent(operation, dtype):
    if not any(True for _ in operation.cases(dtype)):
        pytest.skip("the operation has no kernels in this type")


@each_type
@each_operation
def test_every_cpu_candidate_on_every_case(runs, cpu, operation, dtype):
    for problem in (*cases_of(operation, dtype, cpu), *operation.checks(dtype)):
        forms = every_form(problem, cpu)
        if forms or not getattr(problem, "channels_last", False):
            assert_all_right(runs, problem, forms)


@pytest.mark.parametrize("operation", operations(["matmul", "conv2d"]), ids=lambda each: each.name)
def test_the_tiles_of_a_gpu_with_few_registers(runs, cpu, operation):
    roomy, lean = as_gpu(cpu), replace(as_gpu(cpu), many_registers=False)
    ours, usual = (
        {build.launch.kernel.name for build in builds_of(operation, "float32", each).values()}
        for each in (lean, roomy)
    )
    own = {x for x in ours - usual if operation.name == "matmul" or not x.startswith(("ti", "sk"))}
    assert check_subset(runs, lean, operation, "float32", tuple(own), 1e8) >= own


def test_attention_on_a_gpu_with_few_registers(runs, cpu):
    lean, (operation,) = replace(as_gpu(cpu), many_registers=False), operations(["attention"])
    kernels = check_subset(runs, lean, operation, "float32", ("tiled",), 1e9)
    assert kernels >= {"tiled_64x64", "tiled_64x128"}
    assert max(each.widths[1] for each in operation.cases("float32")) > 128


@each_type
@each_operation
def test_numpy_as_a_device_on_every_case(operation, dtype):
    rng = np.random.default_rng(0)
    for problem in (*operation.cases(dtype), *operation.checks(dtype)):
        operands = problem.operands
        buffers = {
            n: np.zeros(x.buffer_bytes // x.item_bytes, x.dtype) for n, x in operands.items()
        }
        *inputs, out = (operands[name].view(buffers[name]) for name in operands)
        for name, values in zip(operands, inputs, strict=False):
            values[...] = problem.example(rng, name)
        host.run(problem, buffers)
        given = (x.astype(float) if is_float(x.dtype) else x for x in inputs)
        expected = problem.reference(dict(zip(operands, given, strict=False)))
        # NumPy sums a strided axis term by term.
        allowed = (TOLERANCE | {"float32": 1e-4, "float64": 1e-12}).get(out.dtype.name, 0)
        assert relative_error(out, expected) <= allowed, problem


@pytest.mark.parametrize(
    ("op", "registers"),
    [
        ("matmul", 16),
        ("matmul", 32),
        ("narrow_matmul", 16),
        ("conv2d", 16),
        ("conv_transpose2d", 16),
        ("reduce", 16),
        ("attention", 32),
    ],
)
def test_the_tiles_of_other_cpus(runs, cpu, op, registers):
    other = replace(
        cpu, vector_bytes=16, vector_registers=registers, compute_units=7, hidden_avx512=False
    )
    for problem in cases_of(operations([op])[0], "float32", other):
        forms = applicable(problem, other)
        if forms or not getattr(problem, "channels_last", False):
            assert_all_right(runs, problem, forms)


@each_type
@each_operation
def test_gpu_kernels_on_the_cpu(runs, cpu, operation, dtype):
    ran = check_subset(runs, as_gpu(cpu), operation, dtype, GPU_SUBSET, 1e9)
    kernels = [build.launch.kernel for build in builds_of(operation, dtype, as_gpu(cpu)).values()]
    sources = {kernel.entry for kernel in kernels if kernel.name in ran or kernel.entry == "tiled"}
    assert ran or not list(operation.cases(dtype))
    assert sources == {kernel.entry for kernel in kernels}


@each_type
@each_operation
def test_the_set_of_kernels_is_finite_and_the_cases_reach_it(cpu, operation, dtype):
    rng = np.random.default_rng(0)
    _skip_if_absent(operation, dtype)
    for device in (cpu, MADE_UP_GPU):
        known = {key for each in families_of([(operation, dtype)], device) for key in each.builds}
        for size in np.geomspace(1e3, 1e11, 60):
            candidates = applicable(operation.sample(rng, dtype, size, size / 50), device)
            assert len({each.name for each in candidates}) == len(candidates) > 0
            assert {work.kernel for each in candidates for work in each.work()} <= known


@each_type
@each_operation
def test_tunings_spot_check_passes_right_candidates(runs, cpu, operation, dtype):
    rng, bench, checked = np.random.default_rng(1), Workbench(runs), []
    _skip_if_absent(operation, dtype)
    for size in np.geomspace(1e4, 1e8, 12):
        problem = operation.sample(rng, dtype, size, size / 10)
        candidates = applicable(problem, cpu, shortlist=lambda ways: ways[:1])
        bench.reserve(problem, candidates)
        checked += [bench.checked_runner(problem, each) for each in candidates]
    assert len(checked) >= 12
