"""A function written in plain NumPy gives NumPy's answer, in NumPy's type."""

import numpy as np
import pytest
from scipy import special

import planner as pl
from kernels_cl.generated.functions import FUNCTIONS
from planner.passes import default_passes

pytestmark = pytest.mark.filterwarnings("ignore::planner.PlannerWarning", "ignore::RuntimeWarning")
RNG = np.random.default_rng(0)
X, Y = RNG.standard_normal((2, 4, 5, 6), np.float32)
W = RNG.standard_normal((6, 3), np.float32)
INDICES = np.array([[3, -1], [0, 2]])
TOLERANCE = {"float16": 2e-3, "float32": 4e-6, "float64": 1e-13}


def assert_same(got, expected, atol=1.0, name=""):
    expected = np.asarray(expected)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    if got.dtype.kind == "f":
        tolerance = TOLERANCE[got.dtype.name]
        np.testing.assert_allclose(got, expected, tolerance, atol * tolerance, err_msg=name)
    else:
        np.testing.assert_array_equal(got, expected, name)


def in_place(x, y):
    z = (x * 2).reshape(20, 6)
    z -= z.max(-1, keepdims=True)
    np.exp(z, out=z)
    z /= np.float64(3)
    return z


FORMS = {
    "slices": lambda x, y: x[1:3, ::-2, -1] + y[0, :3, 2],
    "new axes": lambda x, y: x[..., None, 0] * y[None, 1, :, :1],
    "one element": lambda x, y: x[1, 2, 3],
    "empty slice": lambda x, y: x[:, 3:1] + 1,
    "iteration": lambda x, y: sum(row * index for index, row in enumerate(x)) / len(x),
    "index array": lambda x, y: x[:, INDICES],
    "index list beside a number": lambda x, y: x[1, :, [0, 5, 5]],
    "take": lambda x, y: np.take(x, INDICES) + x.take(2, axis=1).sum(),
    "take by argmax": lambda x, y: np.take_along_axis(x, y.argmax(1, keepdims=True), 1),
    "moves": lambda x, y: np.moveaxis(x, (0, 1), (-1, 0)).swapaxes(0, 2).mT.T,
    "squeezes": lambda x, y: np.expand_dims(x[:1], (1, -1)).squeeze((0, 1)).flatten(),
    "flips": lambda x, y: np.flip(x) - np.flip(y, (0, 2)),
    "diagonals": lambda x, y: x.diagonal(1, 2, 0) + np.trace(y[0], -1),
    "broadcast_to": lambda x, y: np.broadcast_to(x[:, :1], (2, 4, 3, 6)),
    "splits": lambda x, y: (
        np.prod(np.stack(np.split(x, 3, -1), -1), -1) + np.array_split(y, 4, 2)[1]
    ),
    "joins": lambda x, y: np.hstack([x[0], np.vstack([y[0, 0], y[1, 1:]]), np.ones((5, 1), int)]),
    "flat join": lambda x, y: np.concatenate([x, y[:0], W], axis=None),
    "repeats": lambda x, y: np.tile(x[0], (2, 1, 2)) + y[:2].repeat(2, -1),
    "rolls": lambda x, y: np.roll(x, 2, 1) + np.roll(y, -7),
    "pads": lambda x, y: (
        np.pad(x[0], ((1, 2), (0, 3)), constant_values=7) * np.pad(y[0], (1, 2), "reflect")
    ),
    "likes": lambda x, y: np.zeros_like(x, int) + np.full_like(y, 2.5) - np.ones_like(x[0]),
    "dot": lambda x, y: np.dot(x, W) + x.dot(y[0, 0])[..., None] + np.dot(W[0, 0], x[..., :3]),
    "dot of batches": lambda x, y: np.dot(x, y.mT),
    "tensordot": lambda x, y: np.tensordot(x, y, ([2, 0], [2, 0])) + np.tensordot(x, y.T, 0).sum(),
    "inner and outer": lambda x, y: np.inner(x[0], y[0]) * np.outer(x[0, :, 0], y[1, :, 1]),
    "vector products": lambda x, y: np.vecdot(x, y[0]) + np.vdot(x, y),
    "ufunc methods": lambda x, y: np.subtract.outer(np.add.reduce(x), np.maximum.reduce(y, (0, 2))),
    "spread": lambda x, y: x.var(1, ddof=1) + np.std(y, (0, 2), keepdims=True).sum(),
    "norms": lambda x, y: (
        np.linalg.norm(x, axis=0) * np.linalg.norm(y[0, 0], 1) / np.linalg.norm(x)
    ),
    "counts": lambda x, y: (x > y).sum(0) + np.count_nonzero(x > 1) + (x > 0).argmax(0),
    "share": lambda x, y: (x > 0).mean((0, 2)),
    "any and all": lambda x, y: (x > 1).any(-1) & ~np.all(y > -1, 2) | (x[..., :0] > 0).all(2),
    "integers": lambda x, y: ((x * 9).astype(np.int32) // 2 % 3).max(1) * y.argmin(1),
    "sum as float64": lambda x, y: x.sum((0, 2), dtype=np.float64),
    "where": lambda x, y: np.where(x > y[0], x, -np.inf) + np.where(W[:, 0] > 0, 1, y),
    "clip": lambda x, y: np.clip(x, y, 1) + x.clip(max=0) + np.round(y, 1),
    "powers": lambda x, y: x**2 + x**3 + x**4 + abs(x) ** 0.5 + 2**y + abs(x) ** -1.5 + x**0,
    "in place": in_place,
}
SUBSCRIPTS = [
    *("bij,bkj->bik", "bij,bkj", "bij,bij->b", "bij,bij->", "...j,...j->...", "bij,bkl->lbi"),
    *("bij,cij->jcb", "i...,i...->...i", "bij,ckj->kbci", "bij->jb", "Ab...,Cb...", "bij,bij->jib"),
]
FORMS |= {
    text: lambda x, y, text=text: np.einsum(text, *(x, y)[: 1 + text.count(",")])
    for text in SUBSCRIPTS
}
FORMS["einsum's diagonal"] = lambda x, y: np.einsum("iij,jk->ik", x[:, :4], W)
FORMS["einsum broadcasts"] = lambda x, y: np.einsum("bij,bkj->bik", x[:1], y[..., :1])


@pytest.mark.parametrize("device", ["host", "cpu"])
@pytest.mark.parametrize("form", FORMS)
def test_forms(plan, form, device):
    assert_same(plan(FORMS[form], X, Y, device=device)(X, Y), FORMS[form](X, Y), atol=4)


TYPES = ["bool", "int8", "uint8", "int32", "uint32", "int64", "float16", "float32", "float64"]


@pytest.mark.parametrize("dtype", TYPES)
def test_types_are_promoted_as_in_numpy_2(plan, dtype):
    x = np.arange(1, 7).astype(dtype)
    others = [2, 2.5, True, np.float32(2), np.int64(3), np.array(2.0), *map(x.astype, TYPES)]
    functions = (np.add, np.true_divide, np.maximum, np.less, lambda a, b: np.where(a > 2, a, b))

    def everything(x):
        alone = [x.sum(), x.mean(), x.max(), x.prod(), x.argmin(), x.var(), np.exp(x), x**3]
        return *alone, *(function(x, other) for function in functions for other in others)

    for got, expected in zip(plan(everything, x, device="host")(x), everything(x), strict=True):
        assert_same(got, expected)


def each_of(functions):
    """One kernel for many functions: row k of the result is that of function k."""

    def function(row, x, y):
        result = np.zeros_like(x)
        for index, each in enumerate(functions):
            result = np.where(row == index, each(*(x, y)[: each.nin]).astype(x.dtype), result)
        return result

    return function


UFUNCS = [getattr(np, name, None) or getattr(special, name, None) for name in FUNCTIONS]
UFUNCS = [each for each in UFUNCS if isinstance(each, np.ufunc)]
UFUNCS += [np.logical_and, np.logical_or, np.logical_xor, np.logical_not]
FLOATS = [0, -0.0, 1, -1, 0.5, -2.5, 0.3, 3, 7.25, -11, 1e-4, 80, -90, np.inf, -np.inf, np.nan]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "uint8", "bool"])
def test_every_ufunc_on_awkward_values(plan, dtype):
    kind = np.dtype(dtype)
    values = np.array(FLOATS if kind.kind == "f" else [0, 1, -1, 2, -7, 5, 31, 70]).astype(dtype)
    if kind.kind == "i":
        values = np.append(values, [np.iinfo(dtype).min, np.iinfo(dtype).max]).astype(dtype)
    x, y = (each.ravel() for each in np.meshgrid(values, values))
    loops = [f"{kind.char * nin}->{result}" for nin in (1, 2) for result in (kind.char, "?")]
    usable = [each for each in UFUNCS if set(loops) & set(each.types)]
    if kind.kind != "f":
        usable = [each for each in usable if each is not np.reciprocal]
        usable = [each for each in usable if each is not np.power or kind.kind == "u"]
    assert len(usable) > 15
    for start in range(0, len(usable), 18):
        group = usable[start : start + 18]
        row = np.arange(len(group), dtype=np.int32)[:, None]
        got = plan(each_of(group), row, x, y)(row, x, y)
        for function, results in zip(group, got, strict=True):
            expected = function(*(x, y)[: function.nin]).astype(dtype)
            assert_same(results, expected, 1e-30, function.__name__)


@pytest.mark.parametrize("function", [np.exp, np.tanh, special.erf])
def test_the_polynomials_are_within_a_few_roundings(plan, function):
    sizes = np.geomspace(1e-30, 1, 2000)
    x = np.concatenate([np.linspace(-110, 90, 200_001), sizes, -sizes]).astype(np.float32)
    expected = function(x.astype(float)).astype(np.float32)
    np.testing.assert_array_max_ulp(plan(function, x)(x), expected, 3)


def test_casts(plan):
    x = np.array([0.1, -0.0, 2.9, -2.9, 65519, 1e-6, 200.5], np.float32)

    def casts(x):
        rounded = (x.astype(np.float16).astype(np.float64) * 3, x.astype(bool), x.astype(int))
        return *rounded, x.astype(np.int32).astype(np.uint8), (x > 1).astype(np.float16)

    for got, expected in zip(plan(casts, x)(x), casts(x), strict=True):
        assert got.dtype == expected.dtype
        np.testing.assert_array_equal(got, expected)


def test_float16_comparisons_see_what_numpy_would_hold(plan, normal):
    x = normal(40, 50, dtype="float16")

    def greatest(x):
        return x * 0.3 == (x * 0.3).max(0)

    for passes in (None, default_passes()[:2]):
        assert np.array_equal(plan(greatest, x, passes=passes)(x), greatest(x))


def overwrite_an_argument(x):
    x += 1


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (np.unwrap, r"can't plan np\.unwrap"),
        (np.frexp, r"can't plan np\.frexp"),
        (np.fft.fft, "this use of a complex array"),
        (lambda x: np.std(x, mean=x), r"np\.std with these arguments"),
        (lambda x: x if x.sum() > 0 else -x, "tested by `if`"),
        (lambda x: W[x.argmax()], r"pl\.take"),
        (lambda x: x[4], "The index 4 doesn't suit axis 0"),
        (lambda x: x[0.5], "doesn't suit axis 0"),
        (lambda x: x[0, 0, 0, 0], "too many entries"),
        (lambda x: x[[0, 9]], "index 9 is out of range"),
        (lambda x: x & x, "can't take these types"),
        (lambda x: x.astype(np.int8) + 300, "out of bounds for int8"),
        (lambda x: x.astype(int) ** -1, "no negative powers"),
        (lambda x: np.einsum("ij,jk", x, W), "don't suit the shapes"),
        (lambda x: np.einsum("bij,ik", x, W), "don't broadcast"),
        (lambda x: np.concatenate([x, x[0]]), "can't be joined"),
        (lambda x: np.split(x, 3), "don't split into 3 equal parts"),
        (lambda x: x.squeeze(0), r"np\.squeeze of the shape \(4, 5, 6\)"),
        (overwrite_an_argument, "can't change an argument in place"),
    ],
)
def test_what_cannot_be_planned_is_named(function, message):
    with pytest.raises(pl.PlannerError, match=message):
        pl.plan(function, X, device="host")


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_powers_by_a_constant_keep_the_special_values_and_the_range(plan, dtype):
    kind = np.finfo(dtype)
    edges = [0, 1, 2, 4, np.inf, np.nan, kind.max, kind.tiny, kind.smallest_subnormal]
    sizes = np.concatenate([edges, np.geomspace(float(kind.tiny), float(kind.max) / 2, 55)])
    x = np.concatenate([sizes, -sizes]).astype(dtype)
    exponents = (-2, -3, 1.5, 2.5, -0.5, -1.5, -2.5, 1.25, 7, 0)
    got = plan(lambda x: np.stack([x**each for each in exponents]), x)(x)
    expected = np.array([np.power(x.astype(np.longdouble), [each]) for each in exponents], dtype)
    rounding = 4 * float(kind.eps)
    np.testing.assert_allclose(got, expected, rounding, 2 * float(kind.smallest_subnormal))
    numbers = ~np.isnan(expected)
    assert np.array_equal(np.signbit(got[numbers]), np.signbit(expected[numbers]))


def test_whole_powers_of_whole_floats_are_exact(plan):
    a, b = np.mgrid[1:9, 0:8].astype(np.float32)
    assert np.array_equal(plan(np.power, a, b)(a, b), a.astype(int) ** b.astype(int))


def test_a_transposed_batch_against_one_matrix_has_its_longer_axis_as_rows(plan):
    x = RNG.standard_normal((3, 50, 6), np.float32)
    planned = plan(lambda x: x.transpose(1, 0, 2) @ W + W[0], x)
    assert "3×m50 n3 k6" in planned.explain()["key"][0]
    assert_same(planned(x), x.transpose(1, 0, 2) @ W + W[0])
