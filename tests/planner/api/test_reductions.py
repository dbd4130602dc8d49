import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import planner as pl
from kernels_cl.reduce.problem import REDUCTIONS
from tests.helpers import TOLERANCE, assert_close


@settings(max_examples=250)
@given(
    data=st.data(),
    reduction=st.sampled_from(REDUCTIONS),
    shape=st.lists(st.integers(1, 5), max_size=5),
    dtype=st.sampled_from(list(TOLERANCE)),
    keepdims=st.booleans(),
)
def test_any_axes_in_any_memory_order(plan, normal, data, reduction, shape, dtype, keepdims):
    order = data.draw(st.permutations(range(len(shape))))
    x = np.asarray(1 + normal(*shape, dtype=dtype) / 64).transpose(order)
    axis = None
    if shape and data.draw(st.booleans()):
        axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    elif not reduction.startswith("arg") and data.draw(st.booleans()):
        axis = tuple(each for each in order if data.draw(st.booleans()))
    ours = getattr(data.draw(st.sampled_from([pl, np])), reduction)
    got = plan(lambda x: ours(x, axis=axis, keepdims=keepdims), x)(x)
    expected = getattr(np, reduction)(x.astype(float), axis=axis, keepdims=keepdims)
    if reduction.startswith("arg"):
        assert got.dtype == np.int64
        assert np.array_equal(got, expected)
    else:
        assert_close(got, expected, dtype)


def test_methods_ufuncs_and_saved_plans(plan, normal):
    x = normal(30, 40, 5)

    def program(x):
        return x - x.mean(1, keepdims=True), np.maximum.reduce(x), x.argmin(-1).T, x.sum((0, 2))

    planned = plan(program, x)
    for got, expected in zip(planned(x), program(x.astype(float)), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-5)
    assert all(map(np.array_equal, pickle.loads(pickle.dumps(planned))(x), planned(x)))


@pytest.mark.parametrize("strategy", ["group", "two_pass"])
def test_a_plan_gives_the_same_bits_each_time(plan, normal, strategy):
    x = normal(1_000_000)
    planned = plan(np.sum, x, pin={"reduce": strategy})
    assert len({planned(x).tobytes() for _ in range(20)}) == 1


@pytest.mark.usefixtures("calibrated")
def test_empty_arrays_and_nan():
    empty = np.ones((0, 3), np.float32)
    assert (pl.sum(empty), pl.prod(empty), pl.sum(empty, 0).tolist()) == (0, 1, [0, 0, 0])
    assert np.isnan(pl.mean(empty))
    assert pl.max(empty, axis=1).shape == (0,)
    assert np.isnan(pl.max([1, np.nan, 3]))
    assert pl.argmax([1, np.nan, 3]) == 1


@pytest.mark.parametrize(
    ("function", "shape", "message"),
    [
        (np.max, (0, 3), r"max of \(0, 3\).*no values to choose from"),
        (lambda x: x.argmin(0), (0, 3), "no values to choose from"),
        (lambda x: x.sum(2), (2, 3), "no axis 2 in an array of 2 axes"),
        (lambda x: x.sum((1, -1)), (2, 3), "Name each axis once"),
        (lambda x: x.sum(0.5), (2, 3), r"axis=0\.5"),
        (lambda x: x.argmax((0, 1)), (2, 3), "Give a whole number or None"),
        (lambda x: x.std(mean=x), (2, 3), "with these arguments"),
    ],
)
def test_bad_reductions(plan, function, shape, message):
    with pytest.raises(pl.PlannerError, match=message):
        plan(function, pl.Spec(shape))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_rms_norm_is_one_step_that_squares_in_float32(plan, normal, dtype):
    x, weight = 300 * normal(3, 5, 40, dtype=dtype), normal(5, 40, dtype=dtype)
    exact = x.astype(np.float64)
    for scale, axes in ((None, -1), (weight, (1, 2))):
        planned = plan(lambda x, scale=scale: pl.rms_norm(x, scale), x)
        expected = exact / np.sqrt(np.square(exact).mean(axes, keepdims=True) + 1e-6)
        assert_close(planned(x), expected * (1 if scale is None else scale), dtype)
        assert len(planned.explain()) == 1
    with pytest.raises(pl.PlannerError, match="must end in the axes"):
        pl.rms_norm(x, weight[0, 1:])
