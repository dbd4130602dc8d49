"""Seeded programs that are right for any two sizes, each held to NumPy at many in random order.

python -m tests.planner.sizes.open_programs DEVICE FIRST COUNT
"""

import sys

import numpy as np

import planner as pl

SIZES = (0, 1, 2, 3, 4, 5, 7, 8, 12, 13, 16, 31, 33, 64, 70, 129)


def is_traced(x):
    return not isinstance(x, np.ndarray | np.generic)


def softmax(x, axis):
    if is_traced(x):
        return pl.softmax(x, axis)
    raised = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return raised / raised.sum(axis, keepdims=True)


def convolved(x, w):
    """Over both open axes, with the last axis for channels."""
    image = np.pad(x, ((1, 2), (2, 1), (0, 0))).transpose(2, 0, 1)[None]
    if is_traced(x):
        return pl.conv2d(image, w)[0, :, :-1, 1:].transpose(1, 2, 0)
    windows = np.lib.stride_tricks.sliding_window_view(image[0], (3, 3), (1, 2))
    return np.einsum("chwrs,mcrs->hwm", windows, w)[:-1, 1:]


class OpenProgram:
    """Each step takes (n, m, 8) arrays to another. Its inner shapes vary."""

    def __init__(self, seed):
        self.rng = rng = np.random.default_rng(seed)
        self.w, self.v = (rng.standard_normal((2, 8, 8)) / 3).astype(np.float32)
        self.wide = (rng.standard_normal((8, 48)) / 3).astype(np.float32)
        self.table = rng.standard_normal((200, 8)).astype(np.float32)
        self.filters = (rng.standard_normal((8, 8, 3, 3)) / 9).astype(np.float32)
        count = rng.integers(2, 7)
        self.steps = [
            (rng.integers(len(self.ways())), *rng.integers(99, size=2)) for _ in range(count)
        ]
        self.ending = rng.integers(len(self.endings()))

    def ways(self):
        w, v, wide, table = self.w, self.v, self.wide, self.table

        def heads(x):
            return x.reshape(*x.shape[:2], 2, 4).transpose(0, 2, 1, 3)

        def attention(a, b):
            places = np.arange(a.shape[1], like=a)
            scores = heads(a @ w) @ heads(b @ v).mT / 2
            scores = np.where(places[:, None] >= places, scores, -1e4)
            return (softmax(scores, -1) @ heads(b)).transpose(0, 2, 1, 3).reshape(a.shape)

        return [
            lambda a, b: np.tanh(a @ w + v[0]) + b,
            lambda a, b: np.maximum(a @ wide, 0) @ wide.T * 0.5,
            lambda a, b: a - a.sum(0) / (a.shape[0] + 1),
            lambda a, b: a * b.mean(1, keepdims=True),
            lambda a, b: softmax(a, 1) + softmax(b, 0),
            lambda a, b: (a - a.mean(-1, keepdims=True)) / np.sqrt(a.var(-1, keepdims=True) + 1),
            lambda a, b: np.concatenate([a[:, 1:], b[:, :1]], 1),
            lambda a, b: np.concatenate([a[::2], b[1::2]])[::-1],
            lambda a, b: np.concatenate([a[:, -3:], b[:, :-3]], 1) * a.shape[1] ** 0.5,
            lambda a, b: (a.reshape(-1, 8) @ v).reshape(b.shape),
            lambda a, b: a.transpose(1, 0, 2).reshape(-1, 4).reshape(b.shape),
            lambda a, b: np.einsum("nmc,nkc->nmk", np.tanh(a), np.tanh(b)) @ np.tanh(a) / 8,
            lambda a, b: np.einsum("nmc,nmd->cd", np.tanh(a), np.tanh(b))[0] / 64 + a,
            lambda a, b: np.roll(a, 2, 1) + np.flip(b, (0, 1)),
            lambda a, b: np.pad(a, ((0, 0), (2, 0), (0, 0)))[:, :-2] - b,
            lambda a, b: (
                a
                + (pl.take if is_traced(a) else np.take)(
                    table, np.arange(3, a.shape[1] + 3, like=a), 0
                )
            ),
            lambda a, b: np.stack([a, b], 2).sum(2) + np.tile(a[:, :, :4], 2),
            lambda a, b: np.repeat(a, 2, 1)[:, 1::2] * np.ones_like(b),
            lambda a, b: np.broadcast_to(np.square(b).sum((0, 1)), a.shape) / (b.size + 1) + a,
            lambda a, b: np.tanh(convolved(convolved(a, self.filters), self.filters)),
            lambda a, b: a - b[:, :1] * a[-1:] + np.broadcast_to(a[:1, -1:], b.shape),
            lambda a, b: b + a[:1].sum(0) + (a[:, -1:] @ w) * a[:, :1, :1],
            attention,
        ]

    def endings(self):
        return [
            lambda y: (y,),
            lambda y: (y.sum(), y[:, ::2].T),
            lambda y: (y[1:-1, 2:], np.exp(-y * y).sum(1)),
            lambda y: (y.reshape(-1), y.max(-1)),
        ]

    def __call__(self, *values):
        values = list(values)
        for way, first, second in self.steps:
            values.append(self.ways()[way](values[-1 - first % 2], values[second % len(values)]))
        return self.endings()[self.ending](values[-1])

    def check(self, device, calls=12, **options):
        spec = pl.Spec(("n", "m", 8))
        plan = pl.plan(self, spec, spec, device=device, effort="estimate", **options)
        assert "on its own" not in repr(plan)
        shapes = [(*map(int, self.rng.choice(SIZES, 2)), 8) for _ in range(calls)]
        results = {}
        for shape in [*shapes, *shapes[::-3]]:
            arrays = np.random.default_rng(shape).standard_normal((2, *shape), np.float32)
            with np.errstate(all="ignore"):
                expected = self(*arrays.astype(float))
            got = plan(*arrays)
            for ours, theirs, before in zip(
                got, expected, results.setdefault(shape, got), strict=True
            ):
                assert (ours.shape, ours.dtype) == (theirs.shape, np.float32), shape
                error = np.linalg.norm(ours - theirs)
                assert error <= 2e-4 * (np.linalg.norm(theirs) + np.sqrt(arrays.size)), shape
                assert np.array_equal(ours, before), shape
        return plan


if __name__ == "__main__":
    device, first, count = sys.argv[1], *map(int, sys.argv[2:])
    failed = 0
    for seed in range(first, first + count):
        try:
            OpenProgram(seed).check(device)
        except Exception as error:
            print(f"Seed {seed}: {error!r}")
            failed += 1
    sys.exit(f"{failed} of {count} failed." if failed else 0)
