"""Transposed convolutions to calibrate on and to verify on."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kernels_cl.conv2d.examples import dense, grown, variations, weighted
from kernels_cl.conv2d.geometry import Pair
from kernels_cl.conv_transpose2d.problem import ConvTranspose2d
from kernels_cl.operand import Shape


def sample(
    rng: np.random.Generator, dtype: str, flops: float, size_bytes: float
) -> ConvTranspose2d:
    grouping = weighted(rng, {"none": 0.85, "some": 0.05, "depthwise": 0.1})
    stride = weighted(rng, {1: 0.15, 2: 0.62, 3: 0.08, 4: 0.1, 8: 0.05})
    taps = weighted(rng, {stride: 0.3, stride + 1: 0.2, stride + 3: 0.15} | {2 * stride: 0.35})
    dilation = weighted(rng, {1: 0.93, 2: 0.04, 5: 0.03})
    pad = max(0, (taps - 1) * dilation + 2 - stride) // 2 * (rng.random() < 0.8)
    options = {"stride": (stride,) * 2, "dilation": (dilation,) * 2, "padding": (pad,) * 4}
    options["output_padding"] = (int(rng.integers(min(2, stride))),) * 2
    limits = (flops, size_bytes / 4)
    return grown(ConvTranspose2d, rng, dtype, limits, (taps, taps), grouping, **options)


def cases(dtype: str) -> Iterator[ConvTranspose2d]:
    def layer(shape: Shape, outputs: int, window: Pair, **options: Any) -> ConvTranspose2d:
        return dense(ConvTranspose2d, dtype, shape, outputs, window, **options)

    doubling: dict[str, Any] = {"stride": (2, 2), "padding": (1, 1, 1, 1)}
    yield layer((1, 1, 1, 1), 1, (1, 1))
    yield layer((3, 37, 1, 1), 9, (4, 4))
    yield layer((2, 3, 2, 3), 5, (3, 3), **doubling)
    yield layer((2, 16, 5, 19), 70, (4, 4), **doubling)
    yield layer((2, 7, 6, 35), 3, (3, 3), **doubling, output_padding=(1, 1))
    yield layer((1, 130, 3, 4), 131, (2, 2), stride=(2, 2))
    yield layer((2, 5, 4, 21), 6, (3, 5), padding=(0, 2, 1, 3))
    yield layer((2, 6, 5, 4), 9, (5, 3), stride=(3, 4), dilation=(2, 6), groups=3)
    yield layer((2, 4, 7, 6), 4, (4, 4), **doubling, groups=4)
    yield layer((9, 42, 1, 5), 2, (1, 1), dilation=(4, 3), groups=2)

    # Phases without a tap, more phases than outputs, and a window that spreads far.
    yield layer((1, 3, 3, 4), 2, (2, 1), stride=(5, 3), output_padding=(4, 2))
    yield layer((2, 3, 1, 2), 2, (3, 3), stride=(7, 9), padding=(1, 1, 4, 3))
    yield layer((1, 2, 3, 3), 3, (3, 3), dilation=(25, 31))

    # Few results of many terms, a window past one slab, and several regions along each side.
    yield layer((1, 1100, 2, 2), 4, (3, 3), **doubling)
    yield layer((1, 160, 2, 2), 40, (4, 4), **doubling)
    yield layer((1, 2, 3, 4), 2, (39, 41), stride=(2, 2))
    yield layer((1, 2, 2, 2300), 2, (2, 3), stride=(1, 2))
    yield layer((1, 2, 40, 30), 200, (2, 2), stride=(2, 1))
    yield from variations(
        [layer((2, 8, 3, 9), 6, (4, 4), **doubling), layer((2, 4, 5, 6), 4, (3, 3), groups=4)]
    )
