"""Every strategy of the reductions, in its CPU and its GPU form, against NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernels_cl.offers import applicable, offers
from kernels_cl.reduce import Reduce
from kernels_cl.reduce.problem import REDUCTIONS
from tests.helpers import MADE_UP_GPU
from tests.kernels_cl.helpers import every_style, results

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def reduced(runs, cpu, reduction, x):
    problem = Reduce.dense(x.dtype.name, reduction, *x.shape)
    return results(runs, problem, every_style(problem, cpu), x=x)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@settings(max_examples=25)
@given(
    shape=st.tuples(
        st.integers(1, 5),
        st.integers(1, 70) | st.integers(4000, 9000),
        st.just(1) | st.integers(1, 40),
    ),
    odd=st.lists(st.sampled_from([np.nan, np.inf, -np.inf, 0.0]), max_size=6),
    seed=st.integers(0, 99),
)
def test_random_shapes_with_ties_nan_and_infinities(runs, cpu, reduction, shape, odd, seed):
    rng = np.random.default_rng(seed)
    values = [-1, 1] if reduction == "prod" else range(-40, 41)
    x = rng.choice(values, shape).astype(np.float32)
    x[0, rng.integers(shape[1], size=len(odd)), rng.integers(min(2, shape[2]), size=len(odd))] = odd
    expected = getattr(np, reduction)(x.astype(float), axis=1)
    for candidate, out in reduced(runs, cpu, reduction, x):
        np.testing.assert_allclose(out, expected, rtol=1e-7, err_msg=candidate.name)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(
    "values",
    [[1, np.nan, 3], [np.nan] * 9000, [-np.inf] * 9000, [np.inf] * 9000, [5] * 9000],
    ids=lambda values: str(values[:3]),
)
def test_extremes_of_nan_infinities_and_equal_values(runs, cpu, dtype, values):
    for inner in (1, 3):
        x = np.repeat(np.array(values, dtype), inner).reshape(1, -1, inner)
        for reduction in ("max", "min", "argmax", "argmin"):
            expected = getattr(np, reduction)(x, axis=1)
            for candidate, out in reduced(runs, cpu, reduction, x):
                assert np.array_equal(out, expected, equal_nan=True), (reduction, candidate.name)


def test_float16_accumulates_in_float32(runs, cpu):
    for candidate, out in reduced(runs, cpu, "mean", np.full((1, 4096, 1), 100, np.float16)):
        assert out.item() == 100, candidate.name


def test_a_sum_of_a_hundred_million_is_as_accurate_as_numpys(runs, cpu):
    x = np.resize(np.random.default_rng(0).random(1_000_003, np.float32), (1, 10**8, 1))
    exact = x.sum(dtype=float)
    limit = max(abs(float(x.sum()) - exact), 2 * np.spacing(np.float32(exact)))
    problem = Reduce.dense("float32", "sum", *x.shape)
    candidates = {(each.strategy, each.first.device): each for each in every_style(problem, cpu)}
    assert len(candidates) == 4
    for candidate, out in results(runs, problem, list(candidates.values()), x=x):
        assert abs(out.item() - exact) <= limit, candidate.name


def test_a_row_past_two_to_the_31_is_cut_into_parts(cpu):
    problem = Reduce.dense("float16", "argmax", 1, 2**32 + 5, 1)
    for device in (cpu, MADE_UP_GPU):
        assert {each.strategy for each in applicable(problem, device)} == {"two_pass"}
        assert all(each.first.part_length < 2**31 for each in applicable(problem, device))
        assert any("in one pass" in why for _, why in offers(problem, device) if why)
