"""A convolution's output depends only on its own window, whatever lies beside that."""

import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from kernels_cl.conv2d import Conv2d
from kernels_cl.conv2d.examples import dense
from kernels_cl.conv2d.problem import NHWC
from tests.kernels_cl.helpers import every_style, results


def with_at(x, place, value):
    x[place] = value
    return x


def spiked(rng, shape, channels):
    """Ones, with spikes of every height up to NetCDF's fill value."""
    where = (shape[0], channels, *shape[2:])
    heights = 10 ** rng.uniform(0, rng.choice([3, 37], where))
    return np.ones(shape) * np.where(rng.random(where) < 0.02 / channels, heights, 1)


IMAGES = {
    "fill value": lambda rng, shape: with_at(np.ones(shape), (0, 0, 9, 9), 9.97e36),
    "spikes in one channel": lambda rng, shape: spiked(rng, shape, shape[1]),
    "spikes in all channels": lambda rng, shape: spiked(rng, shape, 1),
    "zeros beside data": lambda rng, shape: with_at(rng.random(shape), np.s_[..., 3:14, 6:], 0),
    "a ramp": lambda rng, shape: rng.random(shape) * 6.0 ** np.arange(shape[3]),
    "decades": lambda rng, shape: rng.normal(size=shape) * 10 ** rng.uniform(-9, 9, shape[2:]),
    "channels of their own scales": lambda rng, shape: (
        rng.normal(size=shape) * 10 ** rng.uniform(-3, 3, (shape[1], 1, shape[3]))
    ),
    "near overflow": lambda rng, shape: rng.uniform(-1e36, 1e36, shape),
    "signs": lambda rng, shape: rng.choice([-1.7, 1.7], shape),
}


def filters(rng, shape):
    """Normal, positive, constant, one-tap, cancelling, tiny and empty filters, in turn."""
    w, kinds = rng.normal(size=shape), np.arange(shape[0]) % 7
    w[kinds == 1] = np.abs(w[kinds == 1])
    w[kinds == 2] = 0.1
    for m in np.flatnonzero(kinds == 3):
        w[m] *= np.arange(w[m].size).reshape(shape[1:]) == rng.integers(w[m].size)
    w[kinds == 4] = w[kinds == 4, :1] * (-1) ** np.arange(shape[1])[:, None, None]
    w[kinds == 5] *= 1e-25
    w[kinds == 6] = 0
    return (w / shape[1]).astype(np.float32)


def reference(x, w, groups, padding):
    """In float64, and the error that each output is allowed."""
    x = np.pad(x.astype(float), ((0, 0), (0, 0), padding[:2], padding[2:]))
    windows = sliding_window_view(x.reshape(len(x), groups, -1, *x.shape[2:]), (3, 3), (3, 4))
    w = w.astype(float).reshape(groups, -1, *w.shape[1:])
    exact = np.einsum("ngcyxrs,gmcrs->ngmyx", windows, w)
    allowed = np.einsum("ngyx,gm->ngmyx", np.abs(windows).max((2, 5, 6)), np.abs(w).sum((2, 3, 4)))
    return (each.reshape(len(x), -1, *each.shape[3:]) for each in (exact, 1e-5 * allowed))


def winograds(problem, cpu):
    found = [each for each in every_style(problem, cpu) if each.strategy == "winograd"]
    return list({(each.own_name, each.device.kind): each for each in found}.values())


@pytest.mark.parametrize(
    ("channels", "outputs", "groups", "padding"),
    [
        (16, 16, 1, (1, 1, 1, 1)),
        (1, 7, 1, (2, 0, 0, 3)),
        (80, 21, 1, (0,) * 4),
        (48, 48, 16, (1,) * 4),
    ],
)
def test_winograd_keeps_each_windows_bound(runs, cpu, channels, outputs, groups, padding):
    rng = np.random.default_rng(0)
    shape, options = (2, channels, 17, 22), {"groups": groups, "padding": padding}
    plain = dense(Conv2d, "float32", shape, outputs, (3, 3), **options)
    for problem, (name, image) in itertools.product((plain, *plain.twins(cpu)), IMAGES.items()):
        x, w = image(rng, shape).astype(np.float32), filters(rng, problem.w.shape)
        exact, allowed = reference(x, w, groups, padding)
        laid = x.transpose(NHWC) if problem.channels_last else x
        if candidates := winograds(problem, cpu):
            for candidate, out in results(runs, problem, candidates, x=laid, w=w):
                assert (np.abs(out - exact) <= allowed).all(), (name, candidate.name)
        assert candidates or problem.channels_last


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_what_isnt_finite_reaches_only_its_own_sums(runs, cpu, dtype, value):
    problem = dense(Conv2d, dtype, (1, 16, 24, 24), 16, (3, 3))
    x, w = np.ones(problem.x.shape, dtype), np.ones(problem.w.shape, dtype)
    x[0, 0, 20, 20] = w[3, 5, 1, 0] = value
    expected = np.full(problem.out.shape, 144.0)
    expected[..., 18:21, 18:21] = expected[:, 3] = value
    for _, out in results(runs, problem, winograds(problem, cpu), x=x, w=w):
        np.testing.assert_allclose(out, expected, rtol=1e-5)


@pytest.mark.parametrize("kind", ["normal", "rectified", "positive"])
def test_ordinary_data_takes_the_transforms(runs, cpu, kind):
    """The direct sums get other weights than the transforms did, so any of them would show."""
    rng = np.random.default_rng(0)
    problem = dense(Conv2d, "float32", (1, 64, 14, 14), 24, (3, 3), padding=(1, 1, 1, 1))
    draw = rng.random if kind == "positive" else rng.standard_normal
    x, w = (draw(each.shape, np.float32) for each in (problem.x, problem.w))
    x = np.maximum(x - 1, 0) if kind == "rectified" else x
    exact, allowed = reference(x, w, 1, (1, 1, 1, 1))
    for candidate in winograds(problem, cpu):
        out = np.empty(exact.shape, np.float32)
        buffers = {name: runs.upload(each) for name, each in {"x": x, "w": w, "out": out}.items()}
        buffers |= {name: runs.buffer(size) for name, size in candidate.scratch().items()}
        *earlier, last = candidate.launches()
        for launch in earlier:
            runs.bind(launch, buffers).enqueue(runs.queue)
        buffers["w"] = runs.upload(w * np.nan)
        runs.bind(last, buffers).enqueue(runs.queue)
        runs.link.read(buffers["out"], out)
        assert (np.abs(out - exact) <= allowed).all(), candidate.name
