"""A value is the same on every device, folded or not, and however the plan is cut into kernels."""

import numpy as np
import pytest

import planner as pl
from planner.scheduling.estimator import Estimator
from tests.planner.typed_programs import TypedProgram

pytestmark = pytest.mark.filterwarnings("ignore::planner.PlannerWarning", "ignore::RuntimeWarning")
WAYS = ("cpu", "unfused", "host", "folded")


@pytest.fixture(params=WAYS)
def computed(request, plan):
    def result(function, x):
        if request.param == "folded":
            # Only what follows from constants alone is folded, and `ones_like` is one.
            return plan(lambda y: function(np.where(np.ones_like(y, bool), x, x)), x)(x)
        options = {"passes": []} if request.param == "unfused" else {"device": request.param}
        return plan(function, x, **options)(x)

    return result


@pytest.mark.parametrize("seed", range(10))
def test_random_programs_in_every_type(calibrated, seed):
    TypedProgram(seed).check("cpu")


def test_many_more_on_the_host(calibrated):
    for seed in range(300):
        TypedProgram(seed).check("host")


def test_a_float16_value_is_rounded_alike_in_two_kernels(plan, monkeypatch):
    # Fewer steps always seem faster, so `y` is computed in both and never stored.
    monkeypatch.setattr(Estimator, "seconds", lambda self, *nodes: len(nodes))

    def program(x):
        """As a result, the maximum gets a step of its own, which stores it."""
        y = x * np.float16(100)
        return np.exp(y - (top := y.max())), top

    x = np.zeros((1, 151936), np.float16)
    x[0, 5] = 403
    planned = plan(program, x)
    assert len(planned.explain()) == 2
    assert planned(x)[0][0, 5] == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.isinf((x * x).astype(np.float32)),
        lambda x: (x * x).astype(np.float64),
        lambda x: x * x / x,
        lambda x: np.isnan(x * x - x * x),
        lambda x: (x + 0.01) - x,
        lambda x: (x / 3) * 3 == x,
        lambda x: np.signbit(x * -1e-7 * 1e-7 + 0),
        lambda x: (x * 0.1).astype(np.int32),
    ],
)
def test_float16_is_seen_as_numpy_sees_it(computed, function):
    x = np.float16([400, 255.9, 10, 0.1, 70, 2049])
    np.testing.assert_array_equal(computed(function, x), function(x), strict=True)


@pytest.mark.parametrize("source", ["float16", "float32", "float64"])
@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        ([-128.5, 127.5, -0.5, 200], "int8", [-128, 127, 0, -56]),
        ([-1, 257, 300, 255.5], "uint8", [255, 1, 44, 255]),
        ([-32768, 40000, np.nan], "int16", [-32768, -25536, 0]),
        ([-1, np.inf, np.nan], "int32", [-1, -(2**31), -(2**31)]),
        ([-1, -0.5, 4096], "uint32", [2**32 - 1, 0, 4096]),
        ([-2, 60000], "uint64", [2**64 - 2, 60000]),
    ],
)
def test_floats_become_integers_as_on_x86(computed, source, values, dtype, expected):
    assert computed(lambda x: x.astype(dtype), np.array(values, source)).tolist() == expected


def test_float64_is_rounded_to_float16_once(computed):
    x = np.array([65519.999, 65520, 1 + 2**-11 + 2**-40, 1 + 2**-11, -(2**-25) - 2**-70, 1e300])
    assert computed(lambda x: x.astype(np.float16), x).tolist() == x.astype(np.float16).tolist()


def test_a_long_quotient_is_floored_as_in_numpy(computed, normal):
    x = normal(500) * 1e7
    assert np.array_equal(computed(lambda x: x // 1.3, x), x // 1.3)


def test_zeros_of_two_signs_stay_apart(plan):
    a, b, w, v = np.ones((4, 3, 3), np.float32)
    plus, minus = plan(lambda a, b: (1 / ((a @ w) * 0.0), 1 / ((b @ v) * -0.0)), a, b)(a, b)
    assert np.isposinf(plus).all()
    assert np.isneginf(minus).all()


@pytest.mark.usefixtures("calibrated")
def test_eager_plans_tell_them_apart_too():
    signs = [np.signbit(pl.leaky_relu(np.float32([-1]), slope))[0] for slope in (0.0, -0.0)]
    assert signs == [True, False]


@pytest.mark.parametrize(("dtype", "least"), [("float16", 1e-5), ("float32", 1e-40)])
def test_a_scale_keeps_the_accuracy_of_its_least_column(plan, dtype, least):
    rng = np.random.default_rng(0)
    a, w = (
        (300 + rng.random((8, 64))).astype(dtype),
        (0.02 + rng.random((64, 3)) / 99).astype(dtype),
    )
    scale = np.array([1, 10 * least, least], dtype)
    exact = a.astype(float) @ w * scale
    got = plan(lambda a: (a @ w) * scale, a)(a)
    assert np.abs(got / exact - 1).max() < 4 * np.finfo(dtype).eps


@pytest.mark.parametrize("after_a_product", [False, True])
def test_hardswish_keeps_the_range_of_its_type(plan, after_a_product):
    x, one = np.float32([[3e38], [-3e38], [1]]), np.ones((1, 1), np.float32)
    got = plan(lambda x: pl.hardswish(x @ one if after_a_product else x), x)(x)
    np.testing.assert_allclose(got[:, 0], [3e38, 0, 2 / 3], 1e-6)
