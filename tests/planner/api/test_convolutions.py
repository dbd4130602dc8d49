import pickle

import numpy as np
import pytest

import planner as pl
from kernels_cl.conv2d.geometry import Geometry
from tests import references
from tests.helpers import TOLERANCE, assert_close

S = pl.Spec


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize(
    ("options", "geometry"),
    [
        ({"padding": "valid"}, Geometry()),
        ({"padding": 2, "stride": 3}, Geometry((3, 3), (2, 2, 2, 2))),
        ({"padding": (1, 2), "dilation": (2, 1)}, Geometry((1, 1), (1, 1, 2, 2), (2, 1))),
        ({"padding": (0, 1, 2, 3)}, Geometry(padding=(0, 1, 2, 3))),
        ({"padding": [[0, 1], [2, 3]]}, Geometry(padding=(0, 1, 2, 3))),
        ({"padding": "same"}, Geometry(padding=(1, 1, 1, 2))),
        ({"padding": "same", "stride": 2}, Geometry((2, 2), (1, 1, 1, 1))),
    ],
)
def test_options_of_conv2d(plan, normal, options, geometry, dtype):
    x, w, bias = (normal(*shape, dtype=dtype) for shape in ((2, 3, 9, 12), (5, 3, 3, 4), (5,)))
    planned = plan(lambda x, w: pl.conv2d(x, w, bias, **options), x, w)
    assert_close(planned(x, w), references.conv2d(x, w, geometry) + bias[:, None, None], dtype)
    assert planned.explain()["op"].tolist() == ["conv2d"]


@pytest.mark.parametrize(
    ("options", "geometry"),
    [
        ({"stride": 2, "output_padding": (1, 0)}, Geometry((2, 2), output_padding=(1, 0))),
        ({"padding": 1, "dilation": 2, "groups": 2}, Geometry((1, 1), (1,) * 4, (2, 2), 2)),
        ({"padding": "same"}, Geometry(padding=(1, 1, 1, 1))),
        ({"padding": "same", "stride": (2, 4)}, Geometry((2, 4), (0, 1, 0, 0), (1, 1), 1, (0, 1))),
    ],
)
@pytest.mark.parametrize("strategy", ["direct", "gemm", "phases"])
def test_options_of_conv_transpose2d(plan, normal, options, geometry, strategy):
    x, w = normal(2, 4, 2, 5), normal(4, 3, 3, 3)
    pin = {"conv_transpose2d": strategy}
    planned = plan(lambda x: pl.conv_transpose2d(x, w, **options), x, pin=pin)
    assert_close(planned(x), references.conv_transpose2d(x, w, geometry))


@pytest.mark.parametrize("strategy", list(pl.Conv2dStrategy))
def test_each_strategy_is_pinned_with_its_epilogue_and_is_saved(plan, normal, strategy):
    x, w, bias = normal(2, 16, 9, 10), normal(16, 16, 3, 3), normal(16)
    convolved = references.conv2d(x, w, Geometry(padding=(1, 1, 1, 1)))
    expected = np.maximum(convolved + bias[:, None, None] + x, 0)
    for pin in (strategy, strategy.name.lower()):
        planned = plan(
            lambda x: pl.relu(pl.conv2d(x, w, bias, padding=1) + x), x, pin={"conv2d": pin}
        )
        (row,) = planned.explain().itertuples()
        if strategy is pl.Conv2dStrategy.AUTOTUNE:
            assert row.decided_by == "model"
        else:
            assert (row.strategy, row.decided_by) == (strategy.name.lower(), "pinned")
        assert_close(planned(x), expected)
        loaded = pickle.loads(pickle.dumps(planned))
        assert loaded.explain().equals(planned.explain())
        assert np.array_equal(loaded(x), planned(x))


def test_every_listed_kernel_can_be_pinned(plan, normal):
    x, w = normal(1, 16, 8, 8), normal(16, 16, 3, 3)
    offered = plan(pl.conv2d, x, w, effort="exhaustive").candidates()
    for kernel in offered["kernel"][offered["rejected"].isna()]:
        planned = plan(pl.conv2d, x, w, pin={0: kernel})
        assert planned.explain()["kernel"][0] == kernel
        assert_close(planned(x, w), references.conv2d(x, w))


def test_winograd_transforms_constant_weights_once(plan, normal):
    x, w, pin = normal(1, 8, 12, 12), normal(8, 8, 3, 3), {0: "winograd"}
    constant, argument = plan(lambda x: pl.conv2d(x, w), x, pin=pin), plan(pl.conv2d, x, w, pin=pin)
    for planned, arrays, transforms in ((constant, [x], 0), (argument, [x, w], 1)):
        for _ in range(2):
            assert_close(planned(*arrays), references.conv2d(x, w))
        names = [bound.launch.kernel.name for bound in planned._engine.executable.launches]
        assert sum(name.endswith("filters") for name in names) == transforms


def test_layouts_single_images_and_empty_batches(plan, normal):
    x, w = normal(2, 7, 9, 3).transpose(0, 3, 1, 2), np.asfortranarray(normal(4, 3, 2, 2))
    expected = references.conv2d(x, w)
    assert_close(plan(pl.conv2d, x, w)(x, w), expected)
    assert_close(plan(lambda x: pl.conv2d(x, w), x)(x), expected)
    assert_close(pl.conv2d(x[0], w), expected[0])
    assert pl.conv2d(x[:0], w).shape == (0, 4, 6, 8)
    assert_close(pl.conv2d(x.astype(float), w), expected, "float64")
    rows = normal(6, 1)
    assert_close(plan(lambda x: pl.conv2d(x, w) + rows, x)(x), expected + rows)


@pytest.mark.parametrize(
    ("x", "w", "options", "message"),
    [
        ((1, 7, 9, 9), (6, 2, 3, 3), {"groups": 3}, "groups=3 must divide both the 7 input"),
        ((1, 6, 9, 9), (7, 2, 3, 3), {"groups": 3}, "the 7 output channels"),
        ((1, 6, 9, 9), (4, 5, 3, 3), {}, "x has 6 channels, and with groups=1, w is for 5"),
        ((1, 1, 4, 9), (1, 1, 3, 3), {"dilation": 2}, "spans 5 rows, and the padded input has 4"),
        ((1, 1, 9, 9), (1, 1, 3, 3), {"stride": 0}, "stride=0 must be 1 or more"),
        ((1, 1, 9, 9), (1, 1, 3, 3), {"dilation": (1, -1)}, r"dilation=\(1, -1\) must be 1"),
        ((1, 1, 9, 9), (1, 1, 3, 3), {"padding": -1}, "padding=-1 must be 0 or more"),
        ((1, 1, 9, 9), (1, 1, 3, 3), {"padding": "full"}, "padding='full' isn't a number"),
        ((1, 1, 9, 9), (1, 1, 3, 3), {"stride": 1.5}, r"stride=1\.5 isn't a whole number"),
        ((1, 1, 9, 9), (2, 1, 3, 3), {"bias": np.ones(3)}, r"shape \(3,\)\. Give it \(2,\)"),
        ((9, 9), (1, 1, 3, 3), {}, r"x must be \(batch, channels"),
        ((1, 0, 9, 9), (1, 0, 3, 3), {}, "only the batch may be empty"),
        ((9, 4, 2**13, 2**13), (1, 4, 1, 1), {}, "up to 2,146,435,072 elements, and its x"),
        ((1, 1, 3, 3), (1, 1, 3, 3), {"stride": 2, "output_padding": 2}, r"\(2, 2\) must be less"),
        ((1, 1, 1, 1), (1, 1, 3, 3), {"padding": 2, "output_padding": 0}, "takes 4 rows off"),
    ],
)
def test_bad_convolutions(plan, x, w, options, message):
    function = pl.conv_transpose2d if "output_padding" in options else pl.conv2d
    with pytest.raises(pl.PlannerError, match=message):
        plan(lambda x, w: function(x, w, **options), S(x), S(w))


@pytest.mark.parametrize(
    ("pin", "message"),
    [
        (pl.Conv2dStrategy.WINOGRAD, r"'winograd' can't apply.*not \(5, 5\)"),
        ("implicit_gemm", r"needs a multiple of \d+ output channels in a group, not 3"),
        ("fft", "nothing of that name"),
    ],
)
def test_a_pin_that_cant_apply(plan, pin, message):
    with pytest.raises(pl.PlannerError, match=message):
        plan(pl.conv2d, S((1, 3, 9, 9)), S((3, 3, 5, 5)), pin={"conv2d": pin})
