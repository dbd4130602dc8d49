"""Poolings to calibrate on and to verify on."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kernels_cl.conv2d.geometry import Geometry, Pair
from kernels_cl.dtypes import ITEM_BYTES
from kernels_cl.operand import Operand, round_up
from kernels_cl.pool2d.problem import POOLINGS, Pool2d


def _pooled(x: Operand, window: Pair, geometry: Geometry, pooling: str, more: int = 0) -> Pool2d:
    """`more` windows reach past the padding."""
    sides = (geometry.output_length(i, x.shape[2 + i], window[i], False) + more for i in range(2))
    return Pool2d(x, Operand.dense(x.dtype, (*x.shape[:2], *sides)), window, geometry, pooling)


def sample(rng: np.random.Generator, dtype: str, flops: float, size_bytes: float) -> Pool2d:
    taps = int(rng.choice([2, 3, 3, 3, 5, 7]))
    stride, pad = int(rng.choice([1, 2, 2, taps])), int(rng.choice([0, (taps - 1) // 2]))
    elements = max(1.0, size_bytes / ITEM_BYTES[dtype] / (2 + taps**2 / stride**2))
    side = max(taps, round(min(math.sqrt(elements), 6 * 40 ** rng.random())))
    channels = max(1, round(elements / side**2))
    x = Operand.dense(dtype, (1, round_up(channels, 4) if channels > 8 else channels, side, side))
    geometry = Geometry((stride, stride), (pad,) * 4)
    return _pooled(x, (taps, taps), geometry, POOLINGS[rng.integers(2)])


def cases(dtype: str) -> Iterator[Pool2d]:
    x = Operand.dense(dtype, (2, 3, 12, 42))
    windows = [
        ((3, 3), Geometry((2, 2), (1, 1, 1, 1)), 1),
        ((2, 3), Geometry((1, 1), (0, 1, 2, 1)), 0),
        ((3, 2), Geometry((2, 3), (1, 0, 0, 1), (2, 3)), 0),
        ((12, 42), Geometry(), 0),
    ]
    for pooling, (window, geometry, more) in itertools.product(POOLINGS, windows):
        yield _pooled(x, window, geometry, pooling, more)
    for pooling in POOLINGS[:2]:
        yield _pooled(Operand.dense(dtype, (1, 83, 5, 4)), *windows[0][:2], pooling)
    for pooling, (window, geometry, more) in zip(POOLINGS, windows, strict=False):
        yield _pooled(Operand.dense(dtype, (2, 12, 7, 9)), window, geometry, pooling, more)
    gapped = x.every((range(1, -1, -1), range(1, 3), range(11, 0, -2), range(3, 8)))
    for view in (gapped, x.transpose((1, 0, 3, 2))):
        problem = _pooled(view, (2, 2), Geometry(), "max")
        yield replace(problem, out=Operand.dense(dtype, problem.out.shape, (0, 2, 3, 1)))
