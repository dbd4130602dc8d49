"""Varied programs with random weights. `size` scales their batch: 1 suits a small CPU."""

from collections.abc import Callable
from typing import Any

import numpy as np

import planner as pl

Program = tuple[Callable[..., Any], list[np.ndarray]]

_rng = np.random.default_rng(0)


def seeded(function: Callable[..., Any]) -> Callable[..., Any]:
    """Weights are drawn while a program is traced. This form of it draws the same each time."""

    def program(*arrays: Any) -> Any:
        _rng.bit_generator.state = np.random.default_rng(1).bit_generator.state
        return function(*arrays)

    return program


def normal(*shape: int) -> np.ndarray:
    return _rng.standard_normal(shape, np.float32)


def weights(*shape: int) -> np.ndarray:
    """Scaled to keep the signal alive."""
    return normal(*shape) / float(np.prod(shape[1:]) if len(shape) == 4 else shape[0]) ** 0.5


def conv(x: Any, channels: int, taps: int, stride: int = 1, groups: int = 1) -> Any:
    """With a batch norm after it."""
    w = weights(channels, x.shape[1] // groups, taps, taps)
    y = pl.conv2d(x, w, stride=stride, padding=taps // 2, groups=groups)
    return y * (1.3 + normal(channels, 1, 1) / 8) + normal(channels, 1, 1) / 8


def conv_relu(x: Any, channels: int, taps: int, stride: int = 1) -> Any:
    return pl.relu(conv(x, channels, taps, stride))


def dense(x: Any, width: int) -> Any:
    return x @ weights(x.shape[-1], width) + normal(width) / 8


def attend(x: Any, heads: int) -> Any:
    batch, tokens, width = x.shape
    q, k, v = (dense(x, width).reshape(batch, tokens, heads, -1).swapaxes(1, 2) for _ in "qkv")
    mixed = pl.softmax(q @ k.mT / (width // heads) ** 0.5) @ v
    return dense(mixed.swapaxes(1, 2).reshape(x.shape), width)


def encoder_layer(x: Any, heads: int) -> Any:
    width = x.shape[-1]
    x = pl.layer_norm(x + attend(x, heads), width, normal(width), normal(width))
    y = dense(pl.gelu(dense(x, 4 * width)), width)
    return pl.layer_norm(x + y, width, normal(width), normal(width))


def inception_block(x: Any, widths: tuple[int, ...]) -> Any:
    one, to_three, three, to_five, five, pooled = widths
    branches = [
        conv_relu(x, one, 1),
        conv_relu(conv_relu(x, to_three, 1), three, 3),
        conv_relu(conv_relu(x, to_five, 1), five, 5),
        conv_relu(pl.max_pool2d(x, 3, 1, 1), pooled, 1),
    ]
    return np.concatenate(branches, 1)


_GOOGLENET = (
    ((64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)),
    (
        *((192, 96, 208, 16, 48, 64), (160, 112, 224, 24, 64, 64), (128, 128, 256, 24, 64, 64)),
        *((112, 144, 288, 32, 64, 64), (256, 160, 320, 32, 128, 128)),
    ),
    ((256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)),
)
"""The widths of the blocks of Szegedy and others' network of 2014, between its poolings."""


def inception(size: int) -> Program:
    """At batch 1, whatever the size."""

    def network(x: Any) -> Any:
        x = conv_relu(conv_relu(pl.max_pool2d(conv_relu(x, 64, 7, 2), 3, 2, 1), 64, 1), 192, 3)
        for stage in _GOOGLENET:
            x = pl.max_pool2d(x, 3, 2, 1)
            for widths in stage:
                x = inception_block(x, widths)
        return pl.softmax(dense(x.mean((2, 3)), 1000))

    return network, [normal(1, 3, 224, 224)]


def mlp(size: int) -> Program:
    def network(x: Any) -> Any:
        return pl.softmax(dense(pl.relu(dense(pl.relu(dense(x, 1024)), 1024)), 10))

    return network, [normal(64 * size, 784)]


def residual_block(size: int) -> Program:
    def block(x: Any) -> Any:
        return pl.relu(conv(conv_relu(conv_relu(x, 128, 1), 128, 3), 512, 1) + x)

    return block, [normal(size, 512, 28, 28)]


def mobile_block(size: int) -> Program:
    def block(x: Any) -> Any:
        y = pl.hardswish(conv(pl.hardswish(conv(x, 240, 1)), 240, 5, groups=240))
        gate = pl.sigmoid(dense(pl.relu(dense(y.mean((2, 3)), 64)), 240))
        return conv(y * gate[..., None, None], 40, 1) + x

    return block, [normal(size, 40, 28, 28)]


def u_net(size: int) -> Program:
    def network(x: Any) -> Any:
        skips = []
        for channels in (16, 32, 64):
            skips.append(conv_relu(conv_relu(x, channels, 3), channels, 3))
            x = pl.max_pool2d(skips[-1], 2)
        x = conv_relu(x, 128, 3)
        for skip in reversed(skips):
            up = pl.conv_transpose2d(x, weights(x.shape[1], skip.shape[1], 2, 2), stride=2)
            x = conv_relu(np.concatenate([skip, up], 1), skip.shape[1], 3)
        return pl.softmax(conv(x, 4, 1), 1)

    return network, [normal(size, 3, 96, 96)]


def k_means_step(size: int) -> Program:
    def step(points: Any, centres: Any) -> Any:
        nearest = ((centres * centres).sum(1) - 2 * points @ centres.T).argmin(1)
        members = (nearest[:, None] == np.arange(len(centres))).astype(np.float32)
        return members.T @ points / np.maximum(members.sum(0), 1)[:, None]

    return step, [normal(16384 * size, 64), normal(64, 64)]


def lstm(size: int) -> Program:
    def steps(inputs: Any, hidden: Any, cell: Any) -> Any:
        given, w = dense(inputs, 1024), weights(256, 1024)
        for each in given:
            enter, forget, new, leave = np.split(each + hidden @ w, 4, -1)
            cell = pl.sigmoid(forget) * cell + pl.sigmoid(enter) * np.tanh(new)
            hidden = pl.sigmoid(leave) * np.tanh(cell)
        return hidden

    return steps, [normal(8, 16 * size, 256), *normal(2, 16 * size, 256)]


def logistic_gradient(size: int) -> Program:
    def gradient(x: Any, y: Any, w: Any) -> Any:
        error = 1 / (1 + np.exp(-(x @ w))) - y
        return x.T @ error / len(x) + 0.01 * w, (error * error).mean()

    return gradient, [normal(8192 * size, 256), normal(8192 * size), weights(256)]


def kernel_density(size: int) -> Program:
    def density(queries: Any, points: Any) -> Any:
        distances = ((queries[:, None] - points) ** 2).sum(-1)
        return np.log(np.exp(-distances / 32).mean(1))

    return density, [normal(256 * size, 32), normal(2048, 32)]


PROGRAMS: dict[str, Callable[[int], Program]] = {
    "MLP": mlp,
    "attention": lambda size: (lambda x: attend(x, 8), [normal(size, 256, 512)]),
    "encoder layer": lambda size: (lambda x: encoder_layer(x, 12), [normal(size, 128, 384)]),
    "residual block": residual_block,
    "mobile block": mobile_block,
    "Inception block": lambda size: (
        lambda x: inception_block(x, _GOOGLENET[1][0]),
        [normal(size, 480, 14, 14)],
    ),
    "U-Net": u_net,
    "k-means step": k_means_step,
    "LSTM": lstm,
    "logistic gradient": logistic_gradient,
    "kernel density": kernel_density,
    "Inception network": inception,
}


def _branches(
    function: Callable[..., Any], shapes: Callable[[int], list[tuple[int, ...]]]
) -> Program:
    arrays = [[normal(*shape) for shape in shapes(branch)] for branch in range(8)]
    count = len(arrays[0])

    def all_eight(*values: Any) -> Any:
        return [function(*values[n : n + count]) for n in range(0, len(values), count)]

    return all_eight, [array for each in arrays for array in each]


BRANCHES: dict[str, Callable[[], Program]] = {
    "8 products": lambda: _branches(
        np.matmul, lambda n: [(96 + 16 * n, 4096), (4096, 160 - 8 * n)]
    ),
    "8 convolutions": lambda: _branches(
        lambda x, w: pl.conv2d(x, w, padding=2),
        lambda n: [(1, 192 + 16 * n, 14, 14), (64, 192 + 16 * n, 5, 5)],
    ),
    "8 softmaxes": lambda: _branches(pl.softmax, lambda n: [(4 + n, 32_000 + 4000 * n)]),
    "8 layer norms": lambda: _branches(pl.layer_norm, lambda n: [(4 + n, 32_000 + 4000 * n)]),
    "8 poolings": lambda: _branches(
        lambda x: pl.avg_pool2d(x, x.shape[-1] // 2),
        lambda n: [(1, 32 + 8 * n, 56 + 4 * n, 56 + 4 * n)],
    ),
}
"""Eight independent branches of different sizes, each too small to fill a large GPU."""
