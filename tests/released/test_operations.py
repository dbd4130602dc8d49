"""The pages on operations and strategies."""

import re

import numpy as np
import pytest
import scipy.special

import planner as pl
from tests.released import expected
from tests.released.expected import DataSheet, assert_close

pytestmark = pytest.mark.filterwarnings("ignore::planner.PlannerWarning")

X = np.linspace(0.1, 0.9, 16, dtype=np.float32).reshape(4, 4)[[2, 0, 3, 1]]
INDICES = np.arange(16).reshape(4, 4) % 3

OF_ONE = """negative positive absolute sign square reciprocal sqrt cbrt floor ceil trunc rint round
    exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh
    arctanh isnan isinf isfinite signbit logical_not sum mean prod min max argmin argmax var std any
    all count_nonzero trace transpose ravel squeeze flip diagonal copy zeros_like ones_like"""
OF_TWO = """matmul dot vecdot vdot inner outer tensordot add subtract multiply divide floor_divide
    remainder fmod power copysign hypot maximum minimum fmax fmin logaddexp arctan2 equal not_equal
    less less_equal greater greater_equal logical_and logical_or logical_xor"""
OF_INTEGERS = "bitwise_and bitwise_or bitwise_xor left_shift right_shift"
OF_A_LIST = "concatenate stack hstack vstack"


def in_place(x, i):
    y = x * 2
    y += i
    return y


OTHERS = {
    "operators": lambda x, i: (-x @ x + 1) * x / 2 - x**2 + (~i & 3) % 2,
    "methods": lambda x, i: x.sum(0) + x.max(1) + x.flatten().reshape(4, 4).astype("float64").std(),
    "in_place": in_place,
    "einsum": lambda x, i: np.einsum("ij,kj->ik", x, x) + np.einsum("ii", x),
    "clip": lambda x, i: np.clip(x, 0.3, 0.6),
    "arccosh": lambda x, i: np.arccosh(x + 1),
    "special": lambda x, i: scipy.special.erf(x) + scipy.special.erfc(x) * scipy.special.expit(x),
    "where": lambda x, i: np.where(i > 0, x, np.full_like(x, 7)),
    "norm": lambda x, i: np.linalg.norm(x, axis=0) + np.add.reduce(x),
    "views": lambda x, i: np.moveaxis(np.swapaxes(x.T[None, ::-1, 1:].mT, 0, 1), 0, 2),
    "broadcast": lambda x, i: np.broadcast_to(np.expand_dims(np.reshape(x, 16), 0), (2, 16)),
    "split": lambda x, i: np.split(x, 2)[1] + np.array_split(x, 3)[0],
    "take": lambda x, i: np.take(x, i, axis=1) + x[i] + np.take_along_axis(x, i, 1),
    "repeat": lambda x, i: np.repeat(x, 2, axis=1) + np.tile(x, 2),
    "roll": lambda x, i: np.pad(np.roll(x, 1, 0), 1),
}


def test_numpys_functions(plan):
    """On the host, where none has to be compiled."""

    def program(x, i):
        return (
            *(getattr(np, name)(x) for name in OF_ONE.split()),
            *(getattr(np, name)(x, x.T) for name in OF_TWO.split()),
            *(getattr(np, name)(i, i.T) for name in OF_INTEGERS.split()),
            *(getattr(np, name)([x, x.T]) for name in OF_A_LIST.split()),
            *(function(x, i) for function in OTHERS.values()),
        )

    names = [*f"{OF_ONE} {OF_TWO} {OF_INTEGERS} {OF_A_LIST}".split(), *OTHERS]
    results = plan(program, X, INDICES, device="host")(X, INDICES)
    for name, got, wanted in zip(names, results, program(X, INDICES), strict=True):
        assert (got.shape, got.dtype) == (np.shape(wanted), np.result_type(wanted)), name
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_type_is_kept(plan, dtype):
    x = INDICES.astype(dtype)
    np.testing.assert_array_equal(plan(lambda x: x @ x, x)(x), x @ x, strict=True)


def test_what_isnt_listed_is_refused_by_name(plan):
    with pytest.raises(pl.PlannerError, match="save"):
        plan(lambda x: np.save("unwritten.npy", x), X)


def test_the_functions_of_planner(plan):
    x = X * 8 - 4
    erf, sigmoid = scipy.special.erf, scipy.special.expit
    scaled = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 0.5)
    reductions = ("sum", "mean", "prod", "min", "max", "argmin", "argmax")
    pairs = [
        (pl.relu, np.maximum(x, 0)),
        (pl.leaky_relu, np.maximum(x, x / 100)),
        (pl.gelu, x * (1 + erf(x / 2**0.5)) / 2),
        (pl.silu, x * sigmoid(x)),
        (pl.hardswish, x * np.clip(x + 3, 0, 6) / 6),
        (pl.sigmoid, sigmoid(x)),
        (pl.erf, erf(x)),
        (lambda x: pl.softmax(x, axis=0), expected.softmax(x, 0)),
        (pl.log_softmax, np.log(expected.softmax(x))),
        (
            lambda x: pl.layer_norm(x, normalized_shape=(4,), weight=X[0], bias=X[1], eps=0.5),
            scaled * X[0] + X[1],
        ),
        (lambda x: pl.take(X, indices=np.argmax(x, 0), axis=1), X[:, x.argmax(0)]),
        (lambda x: pl.concatenate([x, X], axis=1), np.hstack([x, X])),
        *((lambda x, n=n: getattr(pl, n)(x, axis=1), getattr(x, n)(1)) for n in reductions),
    ]
    results = plan(lambda x: tuple(function(x) for function, _ in pairs), x, device="host")(x)
    for got, (_, wanted) in zip(results, pairs, strict=True):
        assert_close(got, wanted)
    assert_close(pl.matmul(x, X), x @ X)
    assert_close(pl.softmax(x), expected.softmax(x))


def test_convolutions_and_pools_on_real_arrays(calibrated, normal):
    x, w, bias = normal(2, 4, 7, 7), normal(4, 4, 3, 3), normal(4)
    shift, ones = bias[:, None, None], (1, 1, 1, 1)
    for padding, sides in [
        *[(1, ones), ((1, 2), (1, 1, 2, 2)), ((0, 1, 2, 0), (0, 1, 2, 0))],
        *[("same", ones), ("valid", (0, 0, 0, 0))],
    ]:
        assert_close(pl.conv2d(x, w, padding=padding), expected.conv2d(x, w, padding=sides))
    halves = [
        expected.conv2d(x[:1, i : i + 2], w[i : i + 2, :2], stride=2, dilation=2) for i in (0, 2)
    ]
    got = pl.conv2d(x[0], w[:, :2], bias=bias, stride=2, dilation=2, groups=2)
    assert_close(got, np.concatenate(halves, 1)[0] + shift)
    got = pl.conv_transpose2d(x, w, bias=bias, stride=2, padding=1, output_padding=1)
    assert_close(got, expected.conv_transpose2d(x, w, 2)[..., 1:, 1:] + shift)

    got = pl.max_pool2d(x, kernel_size=3, stride=1, padding=1, dilation=2)
    assert_close(got, expected.windows(x, 3, 1, ones, 2, -np.inf).max((4, 5)))
    got = pl.max_pool2d(x, 2, ceil_mode=True)
    assert_close(got, expected.windows(x, 2, 2, (0, 1, 0, 1), fill=-np.inf).max((4, 5)))
    got = pl.avg_pool2d(x, kernel_size=3, stride=2, padding=1, ceil_mode=False)
    assert_close(got, expected.windows(x, 3, 2, ones).mean((4, 5)))
    got = pl.avg_pool2d(x, 3, 2, 1, count_include_pad=False)
    assert_close(got, np.nanmean(expected.windows(x, 3, 2, ones, fill=np.nan), (4, 5)))


W = np.random.default_rng(1).standard_normal((32, 32, 3, 3), np.float32) / 16
IMAGE, TILE = [(1, 32, 8, 8)], r"\d+x\d+\w*"
PROBLEMS = {
    "matmul": ("matmul", np.matmul, np.matmul, [(64, 256), (256, 64)]),
    "matvec": ("matmul", np.matmul, np.matmul, [(512, 512), (512, 1)]),
    "conv": ("conv2d", lambda x: pl.conv2d(x, W), lambda x: expected.conv2d(x, W), IMAGE),
    "1x1": (
        "conv2d",
        lambda x: pl.conv2d(x, W[..., :1, :1]),
        lambda x: expected.conv2d(x, W[..., :1, :1]),
        IMAGE,
    ),
    "transposed": (
        "conv_transpose2d",
        lambda x: pl.conv_transpose2d(x, W, stride=2),
        lambda x: expected.conv_transpose2d(x, W, 2),
        IMAGE,
    ),
    "rows": ("reduce", *[lambda x: x.mean(1)] * 2, [(2, 100_000)]),
    "columns": ("reduce", *[lambda x: x.mean(0)] * 2, [(64, 64)]),
    "fused": ("reduce", *[lambda x: (x * x).sum(0)] * 2, [(64, 64)]),
    "pool": (
        "pool2d",
        lambda x: pl.max_pool2d(x, 2),
        lambda x: expected.windows(x, 2, 2).max((4, 5)),
        IMAGE,
    ),
    "sum": ("elementwise", np.add, np.add, [(4, 4), (4, 4)]),
}


@pytest.mark.parametrize(
    ("problem", "strategy", "kernel"),
    [
        ("matmul", "blocked", r"blocked_\d+x\d+_(packed|streamed|inplace)(_swapped)?(_split\d+)?"),
        ("matvec", "dots", f"dots_{TILE}"),
        ("conv", pl.Conv2dStrategy.DIRECT, f"direct_{TILE}"),
        ("conv", pl.Conv2dStrategy.GEMM, r"im2col\+\w+"),
        ("1x1", "gemm", r"pointwise\+\w+"),
        ("conv", pl.Conv2dStrategy.IMPLICIT_GEMM, f"implicit_{TILE}"),
        ("conv", pl.Conv2dStrategy.IMPLICIT_GEMM_COMPLEX, f"implicit_complex_{TILE}"),
        ("conv", pl.Conv2dStrategy.WINOGRAD, r"winograd_(4x4|2x2)\+\w+"),
        ("transposed", "direct", f"direct_{TILE}"),
        ("transposed", "gemm", r"col2im\+\w+"),
        ("transposed", "phases", f"implicit_complex_{TILE}"),
        ("columns", "item", r"lanes_\d+"),
        ("rows", "group", r"rows_\d+"),
        ("rows", "two_pass", r"two_pass_\w+_split\d+"),
        ("fused", "item", r"columns_\d+"),
        ("pool", "pixels", "pixels"),
        ("pool", "separable", "separable"),
        ("sum", "tiles", "tiles"),
    ],
)
def test_a_strategy_and_its_kernels_pin(plan, normal, problem, strategy, kernel):
    op, function, reference, shapes = PROBLEMS[problem]
    arrays = [normal(*shape) for shape in shapes]
    planned = plan(function, *arrays, pin={op: strategy})
    (row,) = planned.explain().to_dict("records")
    assert (row["op"], row["strategy"], row["decided_by"]) == (op, strategy, "pinned")
    assert re.fullmatch(kernel, row["kernel"])
    assert_close(planned(*arrays), reference(*(each.astype(np.float64) for each in arrays)))
    assert plan(function, *arrays, pin={0: row["kernel"]}).explain()["kernel"][0] == row["kernel"]


@pytest.mark.parametrize(
    ("problem", "strategy", "kernel"),
    [
        ("matmul", "tiled", r"tiled_\d+x\d+x\d+_\d+x\d+(x\d+)?(_swapped)?(_split\d+)?"),
        ("matvec", "skinny", r"skinny_\d+x\d+x\d+_[NT]\w*"),
        ("columns", "item", "item"),
        ("rows", "group", r"group_\d+"),
    ],
)
def test_the_strategies_of_a_gpu_pin(plan, problem, strategy, kernel):
    op, function, _, shapes = PROBLEMS[problem]
    specs = [pl.Spec(shape, "float32") for shape in shapes]
    planned = plan(function, *specs, device=DataSheet(), pin={op: strategy})
    assert re.fullmatch(kernel, planned.explain()["kernel"][0])


def test_autotune_pins_nothing(plan):
    _, function, _, (shape,) = PROBLEMS["conv"]
    planned = plan(function, pl.Spec(shape, "float32"), pin={"conv2d": pl.Conv2dStrategy.AUTOTUNE})
    assert list(planned.explain()["decided_by"]) == ["model"]
