"""Convolutions to calibrate on, drawn at random, and to verify on, chosen to be awkward."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from kernels_cl.conv2d.geometry import Geometry, Pair
from kernels_cl.conv2d.problem import Conv2d, Convolution
from kernels_cl.epilogue import EXAMPLES, Epilogue
from kernels_cl.operand import Operand, Shape, round_up

_C = TypeVar("_C", bound=Convolution)
_T = TypeVar("_T")


def dense(
    kind: type[_C],
    dtype: str,
    shape: Shape,
    outputs: int,
    window: Pair,
    addends: int = 0,
    epilogue: Epilogue | None = None,
    **options: Any,
) -> _C:
    """On arrays without gaps, with a bias for each channel and then a residual."""
    g = Geometry(**options)
    sides = (g.output_length(i, shape[2 + i], window[i], kind.transposed) for i in range(2))
    out = Operand.dense(dtype, (shape[0], outputs, *sides))
    first, second = (shape[1], outputs) if kind.transposed else (outputs, shape[1])
    w = Operand.dense(dtype, (first, second // g.groups, *window))
    extras = (Operand.dense(dtype, (outputs, 1, 1)).broadcast_to(out.shape), out)[:addends]
    return kind(Operand.dense(dtype, shape), w, out, g, extras, epilogue or Epilogue())


def weighted(rng: np.random.Generator, weights: dict[_T, float]) -> _T:
    shares = np.array(list(weights.values()))
    return list(weights)[rng.choice(len(shares), p=shares / shares.sum())]


def grown(
    kind: type[_C],
    rng: np.random.Generator,
    dtype: str,
    limits: tuple[float, float],
    window: Pair,
    grouping: str,
    **options: Any,
) -> _C:
    """A layer of random proportions that just reaches one of its limits, in FLOPs and in bytes.

    `grouping` is `none`, `some` or `depthwise`.
    """

    def spread(low: float, high: float) -> float:
        return math.exp(rng.uniform(math.log(low), math.log(high)))

    def tidy(channels: float, step: int) -> int:
        """Most real channel counts are round."""
        while step > channels:
            step //= 2
        return round_up(int(channels - step / 2) or 1, max(1, step))

    step = weighted(rng, {1: 0.08, 8: 0.12, 16: 0.2, 32: 0.3, 64: 0.3})
    few_in, few_out = (int(spread(1, 5)) if rng.random() < odds else 0 for odds in (0.1, 0.06))
    batch, side, wide = (
        spread(0.05, 2),
        spread(0.5, 16),
        spread(0.5, 4) if rng.random() < 0.3 else 1,
    )
    inputs = spread(4, 64)
    outputs, count = inputs * spread(0.25, 4), int(spread(2, 17))
    fused = rng.random() < 0.4
    addends = int(rng.integers(3)) * fused
    epilogue = EXAMPLES[rng.integers(len(EXAMPLES))] if fused else None
    least = _least_sides(kind, window, Geometry(**options))

    def layer(scale: float) -> _C:
        c, m = (tidy(min(2048, each * scale), step) for each in (inputs, outputs))
        c, m, groups = few_in or c, few_out or m, 1
        if grouping == "some":
            c, m, groups = round_up(c, count), round_up(m, count), count
        elif grouping == "depthwise":
            c = m = groups = tidy(min(2048, inputs * scale), step)
        sides = (max(least[0], int(side * scale)), max(least[1], int(side * scale * wide)))
        shape = (math.ceil(batch * scale), c, *sides)
        return dense(kind, dtype, shape, m, window, addends, epilogue, groups=groups, **options)

    low, high = 0.1, 500.0
    for _ in range(12):
        problem = layer(middle := math.sqrt(low * high))
        over = problem.flops > limits[0] or problem.unique_bytes > limits[1]
        low, high = (low, middle) if over else (middle, high)
    return layer(low)


def sample(rng: np.random.Generator, dtype: str, flops: float, size_bytes: float) -> Conv2d:
    grouping = weighted(rng, {"none": 0.72, "some": 0.05, "depthwise": 0.23})
    odd = (int(rng.integers(1, 8)), int(rng.integers(1, 12)))
    windows = {(1, 1): 0.3, (3, 3): 0.42, (5, 5): 0.14, (7, 7): 0.06}
    if grouping == "depthwise":  # A GPU has a kernel for each of these.
        windows = {(3, 3): 0.35, (5, 5): 0.4, (7, 7): 0.25}
    window = odd if rng.random() < 0.07 else weighted(rng, windows)
    stride = weighted(rng, {1: 0.66, 2: 0.3, 3: 0.02, 4: 0.02})
    dilation = weighted(rng, {1: 0.95, 2: 0.03, 6: 0.02})
    top, left = ((taps - 1) * dilation // 2 * (rng.random() < 0.85) for taps in window)
    options: dict[str, Any] = {"stride": (stride,) * 2, "dilation": (dilation,) * 2}
    options["padding"] = (top, top, left, left)
    # Memory sets a depthwise layer's pace, so its samples have to reach past the caches.
    limits = (flops, size_bytes / (2 if grouping == "depthwise" else 4))
    layer = grown(Conv2d, rng, dtype, limits, window, grouping, **options)
    # A norm over channels, or a transposition, leaves them last.
    if rng.random() < (0.15 if grouping == "depthwise" else 0.03):
        return replace(layer, x=Operand.dense(dtype, layer.x.shape, (0, 2, 3, 1)))
    return layer


def cases(dtype: str) -> Iterator[Conv2d]:
    def layer(shape: Shape, outputs: int, window: Pair, **options: Any) -> Conv2d:
        return dense(Conv2d, dtype, shape, outputs, window, **options)

    same = (1, 1, 1, 1)
    yield layer((1, 1, 1, 1), 1, (1, 1))
    yield layer((1, 32, 2, 3), 16, (3, 3), padding=same)
    yield layer((2, 3, 9, 11), 5, (3, 3), padding=same)
    yield layer((3, 32, 8, 12), 16, (3, 3), padding=same)
    yield layer((2, 96, 7, 7), 136, (3, 3), padding=(0, 2, 1, 0))
    yield layer((2, 64, 6, 10), 48, (1, 1))
    yield layer((3, 37, 5, 3), 131, (1, 1))
    yield layer((2, 32, 9, 37), 32, (1, 1), stride=(2, 2), padding=(3, 3, 3, 3))
    yield layer((1, 3, 40, 45), 16, (7, 7), stride=(2, 2), padding=(3, 2, 3, 2))
    yield layer((2, 5, 13, 31), 7, (2, 5), stride=(3, 4), dilation=(2, 6), padding=(0, 5, 2, 9))
    yield layer((1, 2, 70, 9), 3, (3, 3), dilation=(30, 40), padding=(0, 0, 40, 40))
    yield layer((2, 64, 6, 5), 32, (3, 3), padding=same, groups=2)
    yield layer((2, 6, 7, 19), 9, (3, 2), stride=(1, 2), groups=3)
    yield layer((2, 5, 6, 7), 10, (3, 3), padding=same, groups=5)

    # Few results of many terms, a window past one slab, and several regions along each side.
    yield layer((1, 1088, 3, 3), 16, (3, 3), padding=(0, 1, 0, 0))
    yield layer((1, 2, 20, 24), 2, (19, 21))
    yield layer((1, 1, 1, 900), 2, (1, 700))
    yield layer((1, 2, 3, 2300), 16, (3, 3), padding=same)
    yield layer((1, 2, 45, 30), 304, (3, 3))

    for taps, stride in ((3, 1), (3, 2), (5, 1), (5, 2), (7, 1), (4, 1)):
        options = {"stride": (stride, stride), "padding": (taps // 2,) * 4, "groups": 6}
        yield layer((2, 6, 5 + 2 * taps, 23 - 2 * taps), 6, (taps, taps), **options)
    for taps in (5, 7):
        yield layer((2, 8, 4, 10), 8, (3, taps), padding=(1, 0, 3, 2), groups=8, addends=taps // 3)
    wide = {"groups": 80, "addends": 2, "stride": (1, 2), "dilation": (2, 1)}
    yield layer((2, 80, 6, 9), 80, (3, 4), padding=(6, 1, 2, 5), **wide)
    yield from variations(
        [
            layer((2, 32, 5, 8), 16, (3, 3), padding=same),
            layer((2, 4, 6, 19), 4, (3, 3), padding=same, groups=4),
            layer((2, 32, 3, 5), 16, (1, 1)),
        ]
    )


def variations(layers: Sequence[_C]) -> Iterator[_C]:
    """These layers with each epilogue, with constant weights, and on inputs that lie oddly."""
    for index, (epilogue, layer) in enumerate(zip(EXAMPLES, itertools.cycle(layers))):
        out = layer.out
        bias = Operand.dense(out.dtype, (out.shape[1], 1, 1)).broadcast_to(out.shape)
        addends = [(bias,), (bias, out), (out,), ()][index % 4]
        yield replace(layer, addends=addends, epilogue=epilogue)
    for layer in layers:
        dtype, (n, c, h, w) = layer.dtype, layer.x.shape
        yield replace(layer, w=layer.w.but(constant=True))
        yield replace(layer, x=Operand.dense(dtype, (n, c, h, w), (0, 2, 3, 1)))
        picks = (range(n), range(1, c + 1), range(h, 0, -1), range(1, 2 * w, 2))
        x = Operand.dense(dtype, (n, c + 1, h + 2, 2 * w)).every(picks)
        yield replace(layer, x=x, w=layer.w.but(offset=3))


def _least_sides(kind: type[Convolution], window: Pair, geometry: Geometry) -> list[int]:
    return [
        next(
            length
            for length in itertools.count(1)
            if geometry.output_length(axis, length, window[axis], kind.transposed) > 0
        )
        for axis in range(2)
    ]
