"""Random programs in every type, on awkward values, that are held to NumPy bit for bit.

Only a program's last moves may round in their own way, and each of those states its bound.
`python -m tests.planner.typed_programs DEVICE FIRST_SEED COUNT` runs many.
"""

import operator
import random
import sys
import traceback
import warnings

import numpy as np

import planner as pl

FLOATS = ("float16", "float16", "float32", "float32", "float64")
TYPES = (*FLOATS, "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "bool")
NUMBERS = (0, 1, -1, 2, 3, 7, 100, 300, -200, 0.0, -0.0, 0.5, 0.1, -2.5, 1e-4, 1e4, 1e30, np.inf)
ARITHMETIC = ("add", "sub", "mul", "mul", "truediv", "floordiv", "mod", "and", "or", "xor")
COMPARISONS = (operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge)
UNARY = (np.negative, np.abs, np.square, np.sqrt, np.floor, np.rint, np.isinf, np.isnan, np.invert)
LONG = 70_001


def values_of(rng, shape, dtype):
    """Floats span many decades, and now and then hold zeros of both signs and infinities."""
    source = np.random.default_rng(rng.getrandbits(32))
    if dtype not in FLOATS:
        most = 1 if dtype == "bool" else rng.choice((5, 300, 2**62))
        return np.asarray(source.integers(-most, most, shape)).astype(dtype)
    decades = rng.choice((0, 2, np.log10(np.finfo(dtype).max) - 1))
    values = source.standard_normal(shape) * 10 ** source.uniform(-decades, decades, shape)
    odd = source.choice([0.0, -0.0, 1.0, np.inf, -np.inf, np.nan][: rng.choice((3, 6))], shape)
    return np.where(source.random(shape) < rng.choice((0, 0.2)), odd, values).astype(dtype)


def partner(rng, x, values):
    kind = rng.random()
    if kind < 0.3:
        return rng.choice(NUMBERS)
    if kind < 0.45:
        return values_of(rng, rng.choice(((), x.shape[-1:])), rng.choice((x.dtype.name, *TYPES)))[
            ()
        ]
    return rng.choice([y for y in values if x.shape[x.ndim - y.ndim :] == y.shape or not x.ndim])


def arithmetic(rng, x, values):
    pair = (x, partner(rng, x, values))[:: rng.choice((1, -1))]
    return getattr(operator, f"__{rng.choice(ARITHMETIC)}__")(*pair)


def in_place(rng, x, values):
    """An array changes under its other name too, and a scalar doesn't."""
    other = y = rng.choice((x, x.reshape(-1)[0], x.reshape(-1)[0, ...])).copy()
    y = getattr(operator, f"__i{rng.choice(ARITHMETIC)}__")(y, partner(rng, y, values))
    values.append(other)
    return y


def cast(rng, x, values):
    """NumPy leaves a float that is out of an integer's range to the processor."""
    dtype = rng.choice(TYPES)
    if x.dtype.kind != "f" or np.dtype(dtype).kind not in "iu":
        return x.astype(dtype)
    x = np.where(np.abs(x) < 60_000, x, 1)[()]
    return (x.astype(np.int64) if isinstance(x, np.ndarray | np.generic) else x).astype(dtype)


def unsigned_zeros(x):
    """NumPy doesn't say which of 0 and -0 is the greater."""
    return x + 0 if x.dtype.kind == "f" else x


def reduced(rng, x, values):
    exact = (np.max, np.min, np.argmax, np.argmin, np.any, np.count_nonzero)
    fold = rng.choice(exact if x.dtype.kind == "f" else (*exact, np.sum, np.prod))
    axis = rng.choice((None, *range(x.ndim)))
    return unsigned_zeros(
        np.int64(0) + fold(x, axis) if fold is np.count_nonzero else fold(x, axis)
    )


def less_its_maximum(rng, x, values):
    return x - unsigned_zeros(x.max(-1, keepdims=True))


def taken(rng, x, values):
    index = (rng.choice(values) > 0).astype(rng.choice(("int8", "int64"))) - 1
    return np.take(x, index.reshape(-1)[:3], rng.randrange(x.ndim))


EXACT = (
    *[arithmetic] * 6,
    *(in_place, in_place, cast, cast, reduced, reduced, less_its_maximum, taken),
    lambda rng, x, values: rng.choice(COMPARISONS)(x, partner(rng, x, values)),
    lambda rng, x, values: rng.choice(UNARY)(x),
    lambda rng, x, values: x**2 if x.ndim else x * x,
    lambda rng, x, values: np.where(rng.choice(values).reshape(-1)[0] > 0, x, -x),
    lambda rng, x, values: unsigned_zeros(np.maximum(x, partner(rng, x, values))),
    lambda rng, x, values: unsigned_zeros(np.clip(x, rng.choice((-1, -200)), rng.choice((3, 300)))),
    lambda rng, x, values: rng.choice((x.T, x[::-1], x[..., -1], x[0])),
    lambda rng, x, values: np.concatenate([x, partner(rng, x, values) * x]),
)


def tame(x):
    """Finite, with room for sums."""
    return np.where(np.abs(x) < 100, x, 1)


def summed(rng, x):
    x, fold = tame(x), rng.choice((np.sum, np.mean))
    x = x / 128 if x.dtype == np.float16 and x.size > 500 else x
    axis, kind = rng.choice((None, -1)), np.finfo(x.dtype)
    if not isinstance(x, np.ndarray):
        return fold(x, axis), None
    wide = x.astype(np.longdouble)
    sizes = fold(np.abs(wide), axis) * min(float(kind.eps), 2.0**-23)
    exact = fold(wide, axis)
    return exact.astype(x.dtype), 16 * sizes + kind.eps * np.abs(exact) + kind.smallest_subnormal


def scaled_product(rng, x):
    """Each column has a scale of its own, and is judged by its own size."""
    x, dtype, kind = tame(x)[..., :24], x.dtype, np.finfo(x.dtype)
    source = np.random.default_rng(rng.getrandbits(32))
    decades = -np.log10(kind.tiny) * rng.choice((0.1, 0.9))
    w = (source.standard_normal((x.shape[-1], 5)) / 10 ** rng.uniform(0, decades / 2)).astype(dtype)
    scale = (source.choice((1, -1), 5) / 10 ** source.uniform(0, decades, 5)).astype(dtype)
    scale = rng.choice((scale, scale, scale[0]))
    shift = rng.choice((0.0, -0.0, scale * dtype.type(0.3)))
    if not isinstance(x, np.ndarray):
        return (x @ w) * scale + shift, None
    wide = [np.longdouble(each) for each in (x, w, scale, shift)]
    sizes = np.abs(wide[0]).max(-1, keepdims=x.ndim > 1) * np.abs(wide[1]).sum(0) * np.abs(wide[2])
    exact, least = wide[0] @ wide[1] * wide[2], np.longdouble(kind.smallest_subnormal)
    allowed = 8 * min(float(kind.eps), 2.0**-23) * sizes + 2 * kind.eps * (
        abs(exact) + abs(wide[3])
    )
    return (exact + wide[3]).astype(dtype), allowed + 26 * least


def judged_product(rng, x):
    """Its sums are exact, so the test after them sees just what NumPy sees."""
    x = np.rint(tame(x)[..., :24] / 16)
    w = np.random.default_rng(rng.getrandbits(32)).integers(-3, 4, (x.shape[-1], 5)).astype(x.dtype)
    y = (x @ (w * 7)) / rng.choice((7, np.full(5, 7, x.dtype))) * rng.choice((1, 0.1, 2e4))
    return rng.choice((np.floor, np.isinf, lambda y: y >= 1))(y) + 0, 0


def function_of(rng, x):
    function, x, kind = rng.choice((np.exp, np.tanh, np.log, np.sin)), x / 2, np.finfo(x.dtype)
    if not isinstance(x, np.ndarray):
        return function(x), None
    exact = function(x.astype(np.float64)).astype(x.dtype)
    return exact, 5 * kind.eps * np.abs(exact) + 2 * kind.smallest_subnormal


LAST = (summed, summed, scaled_product, scaled_product, judged_product, function_of)


class TypedProgram:
    """NumPy's own run picks the moves, and passes over those that it refuses."""

    def __init__(self, seed):
        rng, self.seed = random.Random(seed), seed
        shape = (rng.choice((1, 1, 2)), LONG) if rng.random() < 0.12 else (3, rng.choice((4, 21)))
        types = rng.choice(FLOATS), rng.choice(TYPES)
        self.arrays = [values_of(rng, shape, types[0]), values_of(rng, shape[1:], types[1])]
        self.arrays.append(values_of(rng, (), rng.choice(TYPES))[()])
        self.moves, values = [], list(self.arrays)
        for _ in range(rng.randint(3, 12)):
            move, trial = (rng.choice(EXACT), rng.getrandbits(32)), list(values)
            try:
                self._make(move, trial)
            except (TypeError, ValueError, IndexError, OverflowError):
                continue
            if isinstance(trial[-1], np.ndarray | np.generic) and trial[-1].size <= 4 * LONG:
                self.moves.append(move)
                values = trial
        self.expected, self.allowed = zip(*self._results(values), strict=True)

    def __call__(self, *arrays):
        values = list(arrays)
        for move in self.moves:
            self._make(move, values)
        return [result for result, _ in self._results(values)]

    @staticmethod
    @np.errstate(all="ignore")
    def _make(move, values):
        rng = random.Random(move[1])
        values.append(
            move[0](rng, values[-1] if rng.random() < 0.6 else rng.choice(values), values)
        )

    @np.errstate(all="ignore")
    def _results(self, values):
        rng = random.Random(self.seed)
        floats = [each for each in values if each.dtype.kind == "f" and each.ndim]
        last = rng.choice(LAST)(rng, rng.choice(floats[-3:]))
        return [(values[-1], 0), (rng.choice(values[-4:]), 0), last]

    @np.errstate(all="ignore")
    def check(self, device):
        for passes in (None, []):
            plan = pl.plan(self, *self.arrays, device=device, effort="estimate", passes=passes)
            results = zip(plan(*self.arrays), self.expected, self.allowed, strict=True)
            for number, (got, expected, allowed) in enumerate(results):
                where = f"result {number} of seed {self.seed}, with passes={passes}"
                assert (got.dtype, got.shape) == (expected.dtype, expected.shape), where
                right = got == expected
                if got.dtype.kind == "f":
                    right &= np.signbit(got) == np.signbit(expected)
                    right |= np.isnan(got) & np.isnan(expected)
                    right |= np.abs(np.longdouble(got) - expected) < allowed
                assert right.all(), f"{where}: {got[~right]} isn't {np.asarray(expected)[~right]}"


if __name__ == "__main__":
    warnings.simplefilter("ignore", pl.PlannerWarning)
    device, first, count, failed = sys.argv[1], *map(int, sys.argv[2:]), 0
    for seed in range(first, first + count):
        try:
            TypedProgram(seed).check(device)
        except Exception as error:
            failed += 1
            print(f"seed {seed}:", *traceback.format_exception_only(error), end="", flush=True)
    print(f"{count - failed} passed, {failed} failed")
    sys.exit(bool(failed))
