"""The pooling problem."""

import itertools
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from costmodels import DeviceInfo
from kernels_cl.algorithm import Problem
from kernels_cl.conv2d.geometry import Axis, Geometry, Pair
from kernels_cl.conv2d.problem import NHWC, has_channels_last
from kernels_cl.operand import Operand, scattered

POOLINGS = ("max", "mean", "mean_with_padding")


@dataclass(frozen=True)
class Pool2d(Problem):
    """Images are (batch, channel, row, column), with any strides.

    The last window may reach past the padding. No mean counts that part.
    """

    op = "pool2d"

    x: Operand
    out: Operand
    window: Pair
    geometry: Geometry
    pooling: str

    @cached_property
    def operands(self) -> Mapping[str, Operand]:
        return {"x": self.x, "out": self.out}

    @cached_property
    def axes(self) -> tuple[Axis, Axis]:
        return self.geometry.axes(self.x, self.out, self.window, transposed=False)

    @property
    def flops(self) -> float:
        return self.out.size * self.window[0] * self.window[1]

    def counted(self, axis: int) -> tuple[int, int]:
        """The first place along an axis that a mean counts, and the one past the last."""
        before, after = self.geometry.padding[2 * axis : 2 * axis + 2]
        length = self.axes[axis].length
        return (-before, length + after) if self.pooling == "mean_with_padding" else (0, length)

    def pack(self) -> bytes:
        """The `Pool` struct."""
        x, out = self.x, self.out
        sides = (
            (a.length, a.out, a.taps, a.pad, a.stride, a.dilation, *self.counted(axis))
            for axis, a in enumerate(self.axes)
        )
        return struct.pack(
            "14q16i",
            *(x.offset, *x.strides, out.offset, *out.strides, *out.shape[:2]),
            *(x.buffer_bytes // x.item_bytes, self.pooling == "max", *itertools.chain(*sides)),
        )

    def compute(self, inputs: Mapping[str, NDArray[Any]], out: NDArray[Any]) -> NDArray[Any]:
        x, (rows, columns) = inputs["x"], self.axes
        fold, nothing = (np.maximum, -np.inf) if self.pooling == "max" else (np.add, 0)
        result = np.full(self.out.shape, nothing, np.promote_types(x.dtype, np.float32))
        for r, s in itertools.product(range(rows.taps), range(columns.taps)):
            (y_in, y_out), (x_in, x_out) = rows.joined_by(r), columns.joined_by(s)
            fold(result[..., y_out, x_out], x[..., y_in, x_in], out=result[..., y_out, x_out])
        if self.pooling != "max":
            result /= np.outer(self._counts(0), self._counts(1))
        return result

    def numpy_counts(self) -> tuple[float, ...]:
        taps, strided = self.window[0] * self.window[1], self.geometry.stride[1] > 1
        rows, mean = self.out.size / self.out.shape[3], self.pooling != "max"
        return taps, self.flops, self.flops * strided, rows * taps, mean, self.out.size * mean

    def excerpt(self) -> Self:
        """The first window of a few planes."""
        planes = scattered(self.out.shape[:2])
        x = self.x.every((*planes, *map(range, self.x.shape[2:])))
        return replace(self, x=x, out=self.out.every((*planes, range(1), range(1))))

    def twins(self, device: DeviceInfo) -> Iterator[Self]:
        if has_channels_last(device, self.dtype):
            x, out = (Operand.dense(self.dtype, each.shape, NHWC) for each in (self.x, self.out))
            yield replace(self, x=x, out=out)

    def __str__(self) -> str:
        shape, window = ("×".join(map(str, each)) for each in (self.x.shape, self.window))
        stride = ",".join(map(str, dict.fromkeys(self.geometry.stride)))
        return f"{self.pooling.partition('_')[0]} {shape} w{window} s{stride} {self.dtype}"

    def _counts(self, axis: int) -> NDArray[np.int64]:
        a, (low, high) = self.axes[axis], self.counted(axis)
        places = np.arange(a.out)[:, None] * a.stride - a.pad + np.arange(a.taps) * a.dilation
        return np.asarray(np.count_nonzero((places >= low) & (places < high), axis=1))
