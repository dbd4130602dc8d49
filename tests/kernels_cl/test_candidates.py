from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from calibration.accuracy import relative_error
from calibration.families import builds_of
from calibration.verify import check, run_candidate
from kernels_cl.epilogue import EXAMPLES
from kernels_cl.matmul import blocked
from kernels_cl.matmul.examples import dense_product
from kernels_cl.offers import applicable, offers
from kernels_cl.operand import FLOAT_TYPES, ceil_div
from kernels_cl.registry import operations
from kernels_cl.runtime.session import Session
from tests.helpers import MADE_UP_GPU
from tests.kernels_cl.gpu_subset import as_gpu, check_subset

pytestmark = pytest.mark.usefixtures("calibrated")

# One of each kind: plain, uneven loads, slices, float64; both skinny forms.
GPU_SUBSET = ("tiled_128x64", "tiled_128x48", "tiled_32x32", "tiled_64x64x8", "skinny", "strided")


@pytest.fixture(scope="module")
def session(session):
    """One of its own, so that later tests don't spend time storing the binaries made here."""
    return Session(session.info, session.queue)


def assert_all_right(session, problem, candidates):
    results = list(check(session, problem, candidates))
    assert results
    assert [(str(problem), r.candidate.name, r.failure) for r in results if r.failure] == []


def every_style(problem, cpu):
    on_gpu = [c for c in applicable(problem, as_gpu(cpu)) if c.name.startswith(GPU_SUBSET)]
    return applicable(problem, cpu) + on_gpu


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
@pytest.mark.parametrize("operation", operations(), ids=lambda operation: operation.name)
def test_every_cpu_candidate_on_every_case(session, cpu, operation, dtype):
    for problem in operation.cases(dtype):
        assert_all_right(session, problem, applicable(problem, cpu))


@pytest.mark.parametrize(("vector_bytes", "registers"), [(16, 16), (16, 32)])
def test_the_tiles_of_other_cpus(session, cpu, vector_bytes, registers):
    other = replace(cpu, vector_bytes=vector_bytes, vector_registers=registers, compute_units=7)
    for problem in operations(["matmul"])[0].cases("float32"):
        assert_all_right(session, problem, applicable(problem, other))


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_gpu_kernels_on_the_cpu(session, cpu, dtype):
    ran = check_subset(session, as_gpu(cpu), [dtype], lambda c: c.name.startswith(GPU_SUBSET), 1e9)
    assert {name.split("_")[0] for name in ran} == {"tiled", "skinny", "combine", "strided"}


@settings(max_examples=40)
@given(
    sizes=st.tuples(st.integers(1, 300), st.integers(1, 300), st.integers(0, 700)),
    flags=st.tuples(st.booleans(), st.booleans()),
    batch=st.sampled_from([(), (2,)]),
    addends=st.integers(0, 2),
    epilogue=st.sampled_from(EXAMPLES),
    short=st.sampled_from([None, 0, 1]),
)
def test_random_products(session, cpu, sizes, flags, batch, addends, epilogue, short):
    sizes = [size % 9 + 1 if axis == short else size for axis, size in enumerate(sizes)]
    problem = dense_product("float32", *sizes, *flags, batch, addends, epilogue)
    assert_all_right(session, problem, every_style(problem, cpu))


@pytest.mark.parametrize(
    ("m", "n", "k", "batch"),
    [
        pytest.param(208, 4096, 104, (), id="an odd count of K tiles"),
        pytest.param(440, 256, 440, (), id="another odd count"),
        pytest.param(512, 7, 128, (), id="a shape"),
        pytest.param(512, 7, 126, (), id="and its near twin"),
        pytest.param(10, 500, 64, (), id="no work-group divides"),
        pytest.param(16, 500, 64, (), id="no work-group divides again"),
        pytest.param(1, 256, 48, (1, 4), id="one-row batches"),
        pytest.param(3, 4, 0, (), id="no terms"),
        pytest.param(2, 2, 2, (20_000,), id="more tasks than groups"),
    ],
)
def test_shapes_that_other_libraries_got_wrong(session, cpu, m, n, k, batch):
    problem = dense_product("float32", m, n, k, batch=batch)
    many = batch == (20_000,)
    assert_all_right(
        session, problem, applicable(problem, cpu) if many else every_style(problem, cpu)
    )


def results(session, cpu, a, b, **options):
    problem = dense_product(a.dtype.name, len(a), b.shape[1], len(b), **options)
    for candidate in every_style(problem, cpu):
        after = run_candidate(session, problem, candidate, {"a": a.ravel(), "b": b.ravel()})
        yield candidate.name, after["out"].reshape(len(a), -1)


def test_float16_accumulates_in_float32(session, cpu):
    a, b = np.full((5, 4096), 100, np.float16), np.full((4096, 2), 1 / 4096, np.float16)
    for name, out in results(session, cpu, a, b):
        assert (out == 100).all(), name


@pytest.mark.parametrize("draw", ["standard_normal", "random"])
def test_float32_accuracy_is_that_of_a_plain_loop(session, cpu, draw):
    rng = np.random.default_rng(0)
    a, b = (getattr(rng, draw)(shape, np.float32) for shape in ((40, 20_000), (20_000, 4)))
    expected = a.astype(np.float64) @ b.astype(np.float64)
    plain = np.cumsum(a[:, :, None] * b, axis=1, dtype=np.float32)[:, -1]
    limit = max(2 * relative_error(plain, expected), 5e-7)
    for name, out in results(session, cpu, a, b):
        assert relative_error(out, expected) < limit, name


def test_nan_and_infinity_stay_in_their_rows_and_columns(session, cpu):
    a, b = np.ones((37, 45), np.float32), np.ones((45, 3), np.float32)
    a[0, 0], a[36, 44], b[44, 2] = np.nan, -np.inf, np.inf
    with np.errstate(invalid="ignore"):
        expected = np.maximum((a[:, :, None] * b).sum(axis=1), 0)
    for name, out in results(session, cpu, a, b, epilogue=EXAMPLES[1]):
        assert np.array_equal(out, expected, equal_nan=True), name


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
def test_the_set_of_kernels_is_finite_and_the_cases_reach_it(cpu, dtype):
    rng = np.random.default_rng(0)
    for device in (cpu, MADE_UP_GPU):
        for operation in operations():
            known = builds_of(operation, dtype, device)
            for size in np.geomspace(1e3, 1e11, 60):
                candidates = applicable(operation.sample(rng, dtype, size, size / 50), device)
                assert len({each.name for each in candidates}) == len(candidates) > 0
                assert {work.kernel for each in candidates for work in each.work()} <= set(known)


@settings(max_examples=300)
@given(
    sizes=st.tuples(*[st.floats(0, 5).map(lambda power: int(10**power))] * 3),
    flags=st.tuples(st.booleans(), st.booleans()),
    dtype=st.sampled_from(FLOAT_TYPES),
    vector_bytes=st.sampled_from([8, 16, 32, 64]),
    units=st.sampled_from([1, 2, 12, 96]),
)
def test_cpu_blocks_fit_their_private_arrays(cpu, sizes, flags, dtype, vector_bytes, units):
    registers = 32 if vector_bytes == 64 else 16
    device = replace(
        cpu, vector_bytes=vector_bytes, vector_registers=registers, compute_units=units
    )
    for each in applicable(dense_product(dtype, *sizes, *flags), device):
        if each.strategy == "blocked":
            p, tile, (m, n, k, _) = each.product, each.tile, each.blocking
            vector = tile.width * p.real_bytes
            tiles_m, tiles_n = ceil_div(m, tile.rows), ceil_div(n, tile.columns)
            assert tiles_m * tiles_n * tile.rows * tile.vectors * vector <= blocked._SUM_BYTES
            copied = {"packed": 0, "streamed": tiles_n, "inplace": 1}[each.source]
            assert copied * (k * tile.vectors | 1) * vector <= blocked._B_BYTES
            high = ceil_div(tile.rows, tile.width)
            if p.a.across != 1:
                panels = ceil_div(tiles_m, high * tile.width // tile.rows)
                assert panels * (k * high | 1) * vector <= blocked._A_BYTES
            elif dtype == "float16":
                assert m * (ceil_div(k, tile.width) | 1) * vector <= blocked._A_BYTES


def test_a_small_gpu_rejects_what_it_cant_launch_and_keeps_something(session):
    small = replace(MADE_UP_GPU, local_bytes=6 * 1024, max_group_size=128)
    problem = dense_product("float32", 70, 50, 90)
    assert any("bytes of local memory" in why for _, why in offers(problem, small) if why)
    assert_all_right(session, problem, applicable(problem, small))


def test_an_unknown_layout_is_rejected(cpu):
    problem = dense_product("float32", 8, 8, 8)
    problem = replace(problem, a=replace(problem.a, layout="channel_blocked"))
    assert {why for _, why in offers(problem, cpu)} == {"takes only the layouts strided"}
