from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from calibration.accuracy import relative_error
from kernels_cl.epilogue import EXAMPLES
from kernels_cl.matmul.examples import dense_product
from kernels_cl.offers import applicable, offers
from tests.helpers import MADE_UP_GPU
from tests.kernels_cl.helpers import assert_all_right, every_style, results


@settings(max_examples=40)
@given(
    sizes=st.tuples(st.integers(1, 300), st.integers(1, 300), st.integers(0, 700)),
    flags=st.tuples(st.booleans(), st.booleans()),
    batch=st.sampled_from([(), (2,)]),
    addends=st.integers(0, 2),
    epilogue=st.sampled_from(EXAMPLES),
    short=st.sampled_from([None, 0, 1]),
)
def test_random_products(runs, cpu, sizes, flags, batch, addends, epilogue, short):
    sizes = [size % 9 + 1 if axis == short else size for axis, size in enumerate(sizes)]
    problem = dense_product("float32", *sizes, *flags, batch, addends, epilogue)
    assert_all_right(runs, problem, every_style(problem, cpu))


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
def test_shapes_that_other_libraries_got_wrong(runs, cpu, m, n, k, batch):
    problem = dense_product("float32", m, n, k, batch=batch)
    many = batch == (20_000,)
    assert_all_right(runs, problem, applicable(problem, cpu) if many else every_style(problem, cpu))


def products(runs, cpu, a, b, **options):
    problem = dense_product(a.dtype.name, len(a), b.shape[1], len(b), **options)
    for candidate, out in results(runs, problem, every_style(problem, cpu), a=a, b=b):
        yield candidate.name, out[0, 0]


def test_float16_accumulates_in_float32(runs, cpu):
    a, b = np.full((5, 4096), 100, np.float16), np.full((4096, 2), 1 / 4096, np.float16)
    for name, out in products(runs, cpu, a, b):
        assert (out == 100).all(), name


@pytest.mark.parametrize("draw", ["standard_normal", "random"])
def test_float32_accuracy_is_that_of_a_plain_loop(runs, cpu, draw):
    rng = np.random.default_rng(0)
    a, b = (getattr(rng, draw)(shape, np.float32) for shape in ((40, 20_000), (20_000, 4)))
    expected = a.astype(np.float64) @ b.astype(np.float64)
    plain = np.cumsum(a[:, :, None] * b, axis=1, dtype=np.float32)[:, -1]
    limit = max(2 * relative_error(plain, expected), 5e-7)
    for name, out in products(runs, cpu, a, b):
        assert relative_error(out, expected) < limit, name


def test_nan_and_infinity_stay_in_their_rows_and_columns(runs, cpu):
    a, b = np.ones((37, 45), np.float32), np.ones((45, 3), np.float32)
    a[0, 0], a[36, 44], b[44, 2] = np.nan, -np.inf, np.inf
    with np.errstate(invalid="ignore"):
        expected = np.maximum((a[:, :, None] * b).sum(axis=1), 0)
    for name, out in products(runs, cpu, a, b, epilogue=EXAMPLES[1]):
        assert np.array_equal(out, expected, equal_nan=True), name


def test_a_small_gpu_rejects_what_it_cant_launch_and_keeps_something(runs):
    small = replace(MADE_UP_GPU, local_bytes=6 * 1024, max_group_size=128)
    problem = dense_product("float32", 70, 50, 90)
    assert any("bytes of local memory" in why for _, why in offers(problem, small) if why)
    assert_all_right(runs, problem, applicable(problem, small))


def test_an_unknown_layout_is_rejected(cpu):
    problem = dense_product("float32", 8, 8, 8)
    problem = replace(problem, a=problem.a.but(layout="channel_blocked"))
    assert {why for _, why in offers(problem, cpu)} == {"takes only the layouts strided"}
