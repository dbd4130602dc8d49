import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import planner as pl
from kernels_cl.conv2d.geometry import Geometry
from tests import references
from tests.helpers import assert_close


def pairs(least, most):
    return st.tuples(*[st.integers(least, most)] * 2)


@settings(max_examples=80)
@given(
    pairs(1, 24),
    pairs(1, 4),
    pairs(1, 3),
    pairs(0, 2),
    st.integers(1, 2),
    st.integers(0, 2),
    st.booleans(),
)
def test_every_candidate(plan, normal, sides, window, stride, padding, dilation, kind, ceil_mode):
    dilation = dilation if kind == 0 else 1
    spans = [(taps - 1) * dilation + 1 for taps in window]
    assume(
        all(2 * pad <= span <= side for pad, span, side in zip(padding, spans, sides, strict=True))
    )
    x = normal(2, 2, *sides)

    def pool(x):
        if kind == 0:
            return pl.max_pool2d(x, window, stride, padding, dilation, ceil_mode)
        return pl.avg_pool2d(x, window, stride, padding, ceil_mode, count_include_pad=kind == 2)

    lengths = []
    for side, pad, span, step in zip(sides, padding, spans, stride, strict=True):
        overhang = step - 1 if ceil_mode else 0
        starts = range(-pad, min(side, side + pad + overhang - span + 1), step)
        lengths.append(len(starts))
    geometry = Geometry(stride, tuple(np.repeat(padding, 2)), (dilation,) * 2)
    expected = references.pool2d(
        x, np.mean if kind else np.max, window, geometry, lengths, kind == 2
    )
    for options in ({"pin": {0: "pixels"}}, {"pin": {0: "separable"}}, {"device": "host"}):
        assert_close(plan(pool, x, **options)(x), expected)


@pytest.mark.parametrize("pin", ["pixels", "separable"])
def test_nan_wins_and_the_batch_may_be_left_out(plan, pin):
    x = np.array([[[1, np.nan, 3, -np.inf], [0, 9, -np.inf, -4]]], np.float16)
    got = plan(lambda x: pl.max_pool2d(x, 2), x, pin={0: pin})(x)
    np.testing.assert_array_equal(got, [[[np.nan, 3]]])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: pl.max_pool2d(x, 9), "window spans 9 rows, and the padded input has 8"),
        (lambda x: pl.max_pool2d(x, 2, padding=2), "less than the window's span of 2"),
        (lambda x: pl.avg_pool2d(x, 0), "kernel_size=0 must be 1 or more"),
        (lambda x: pl.avg_pool2d(x[0, 0], 2), r"must be \(batch, channels"),
        (lambda x: pl.max_pool2d(x > 0, 2), "max_pool2d in bool"),
        (lambda x: pl.layer_norm(x, 7), r"layer_norm over \(7,\) got x \(1, 2, 8, 8\)"),
        (lambda x: pl.layer_norm(x, np.ones(8)), "Pass weight= and bias="),
        (lambda x: pl.softmax(x, 4), "no axis 4"),
    ],
)
def test_bad_options(plan, function, message):
    with pytest.raises(pl.PlannerError, match=message):
        plan(function, pl.Spec((1, 2, 8, 8)))
