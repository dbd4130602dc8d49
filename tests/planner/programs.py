"""Random array programs, which run on NumPy's arrays and on traced values alike."""

import random

import numpy as np
from hypothesis import strategies as st
from scipy import ndimage

import planner as pl
from kernels_cl.conv2d.geometry import Geometry
from tests import references

SIDES = (1, 2, 3, 4, 6)


def constant(rng, *shape):
    return np.random.default_rng(rng.getrandbits(32)).uniform(-1, 1, shape)


def partner(rng, x, values):
    """Another value that broadcasts with x, or a constant that does."""

    def suits(y):
        pairs = zip(x.shape[::-1], y.shape[::-1], strict=False)
        return all(a == b or 1 in (a, b) for a, b in pairs) and x.size * y.size < 10**5

    if rng.random() < 0.3:
        return constant(rng, *(rng.choice((1, n)) for n in x.shape[rng.randint(0, x.ndim) :]))
    return rng.choice([each for each in values if suits(each)] or [x])


def axes(rng, x):
    return tuple(rng.sample(range(x.ndim), rng.randint(1, x.ndim)))


def product(rng, x, values):
    others = [y for y in values if y.ndim == 2 and len(y) == x.shape[-1]]
    return x @ rng.choice([*others, constant(rng, x.shape[-1], rng.choice(SIDES))]) / 2


def reshaped(rng, x, values):
    first = rng.choice([n for n in SIDES if x.size % n == 0])
    second = rng.choice([n for n in SIDES if x.size // first % n == 0])
    return x.reshape(
        rng.choice([(first, -1), (-1, first), (first, -1, second), (1, first, second, -1)])
    )


def sliced(rng, x, values):
    picks = (slice(None), slice(None), slice(None, None, -1), slice(None, None, 2), slice(-2, None))
    index = [rng.choice(picks) for _ in x.shape]
    index[rng.randrange(x.ndim)] = rng.choice((-1, slice(None)))
    index.insert(rng.randint(0, x.ndim), None)
    return x[tuple(index[: 5 if x.ndim < 4 else 0])]


def joined(rng, x, values):
    axis = rng.randrange(x.ndim)

    def others(y):
        return y.ndim, y.shape[:axis], y.shape[axis + 1 :]

    suited = [y for y in values if others(y) == others(x)]
    return np.concatenate([x, *rng.choices(suited, k=rng.randint(1, 2))], axis)


def convolved(rng, x, values):
    x = x.reshape((1,) * (4 - x.ndim) + x.shape) if x.ndim <= 4 else x.reshape(1, *x.shape[:2], -1)
    groups, taps = rng.choice((1, x.shape[1])), rng.choice((1, 3))
    w = constant(rng, 2 * groups, x.shape[1] // groups, taps, taps) / taps
    name = rng.choice(("conv2d", "conv2d", "conv_transpose2d"))
    if name != "conv2d":
        w = constant(rng, x.shape[1], 2, taps, taps) / taps
    if isinstance(x, np.ndarray):
        y = references.BY_OP[name](x, w, Geometry(padding=(taps // 2,) * 4, groups=groups))
    else:
        y = getattr(pl, name)(x, w, padding=taps // 2, groups=groups)
    return y * constant(rng, y.shape[1], 1, 1) + 1 if rng.random() < 0.5 else y


def pooled(rng, x, values):
    x = x.reshape(1, 1, -1, x.shape[-1]) if x.ndim != 4 else x
    if isinstance(x, np.ndarray):
        return ndimage.maximum_filter(x, (1, 1, 3, 3), mode="nearest")
    return pl.max_pool2d(x, 3, 1, 1)


def softmax(rng, x, values):
    over = axes(rng, x)
    raised = np.exp(x - x.max(over, keepdims=True))
    return raised / np.expand_dims(raised.sum(over), over)


def standardised(rng, x, values):
    over = axes(rng, x)
    return (x - x.mean(over, keepdims=True)) / np.sqrt(x.var(over, keepdims=True) + 0.5)


def taken(rng, x, values):
    axis = rng.randrange(x.ndim)
    return np.take(x, [rng.randrange(-x.shape[axis], x.shape[axis]) for _ in range(3)], axis)


STRUCTURAL = [
    *[product] * 4,
    reshaped,
    joined,
    convolved,
    pooled,
    lambda rng, x, values: x.transpose(rng.sample(range(x.ndim), x.ndim)),
    lambda rng, x, values: x + rng.choice([y for y in values if y.shape == x.shape]),
    lambda rng, x, values: x.sum(rng.randrange(x.ndim), keepdims=True),
]
"""They need few generated kernels, each of which takes a second to compile."""

EVERYTHING = [
    *STRUCTURAL,
    *(sliced, softmax, standardised, taken),
    *[lambda rng, x, values: x + partner(rng, x, values)] * 2,
    *[lambda rng, x, values: x * partner(rng, x, values)] * 2,
    lambda rng, x, values: x - partner(rng, x, values),
    lambda rng, x, values: partner(rng, x, values) - x,
    lambda rng, x, values: x / (2 + np.abs(partner(rng, x, values))),
    lambda rng, x, values: x * rng.choice((0.5, -2.0)),
    lambda rng, x, values: -x + 1,
    lambda rng, x, values: np.maximum(x, 0),
    lambda rng, x, values: np.clip(x, -0.5, 0.25),
    lambda rng, x, values: np.tanh(x),
    lambda rng, x, values: np.where(x > 0.125, x, 0.125),
    lambda rng, x, values: np.broadcast_to(x, (2, *x.shape)) if x.ndim < 4 else x,
    lambda rng, x, values: rng.choice((np.sum, np.max, np.mean))(x, axes(rng, x)),
    lambda rng, x, values: rng.choice((np.min, np.mean))(x, axes(rng, x), keepdims=True),
]


class Program:
    """The same seed makes the same moves, since they depend on shapes alone."""

    def __init__(self, seed, moves, length, chained):
        self.seed, self.moves, self.length, self.chained = seed, moves, length, chained
        rng = random.Random(seed)
        first = constant(rng, *rng.choices(SIDES, k=rng.randint(1, 3)), 6)
        self.arrays = first, np.asfortranarray(constant(rng, 6, rng.choice(SIDES)))

    def __call__(self, *arrays):
        rng, values = random.Random(self.seed), list(arrays)
        for _ in range(self.length):
            x = values[-1] if rng.random() < self.chained else rng.choice(values)
            y = rng.choice(self.moves)(rng, x, values)
            if y.size < 3000:
                values.append(y if y.ndim else y.reshape(1))
        return values[-1], *rng.choices(values, k=round(self.length * (1 - self.chained) / 2))

    def check(self, plan):
        for _ in range(2):
            for got, expected in zip(plan(*self.arrays), self(*self.arrays), strict=True):
                assert got.shape == expected.shape
                np.testing.assert_allclose(got, expected, atol=1e-10 * max(1, abs(expected).max()))

    def __repr__(self):
        return f"Program({self.seed}, ..., {self.length}, {self.chained})"


def programs(moves, longest, chained=(0.3, 0.8)):
    lengths = st.integers(longest // 3, longest)
    return st.builds(
        Program, st.integers(0, 2**32), st.just(moves), lengths, st.sampled_from(chained)
    )
