"""How a window moves over an image. `windows.h` is the other half."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from costmodels.errors import TooLargeError
from kernels_cl.operand import Operand, ceil_div

Pair = tuple[int, int]
MAX_REACH = 2**28
"""Of a side, a stride, a padding and a dilated window, so that their sums fit 32 bits."""


@dataclass(frozen=True, slots=True)
class Geometry:
    """The options of a convolution or a pooling. A pair is (height, width)."""

    stride: Pair = (1, 1)
    padding: tuple[int, int, int, int] = (0, 0, 0, 0)
    """Top, bottom, left and right."""
    dilation: Pair = (1, 1)
    groups: int = 1
    output_padding: Pair = (0, 0)

    def output_length(self, axis: int, length: int, taps: int, transposed: bool) -> int:
        extent = (taps - 1) * self.dilation[axis] + 1
        padding = self.padding[2 * axis] + self.padding[2 * axis + 1]
        if transposed:
            return (length - 1) * self.stride[axis] + extent - padding + self.output_padding[axis]
        return (length + padding - extent) // self.stride[axis] + 1

    def axes(
        self, x: Operand, out: Operand, window: Pair, transposed: bool
    ) -> tuple["Axis", "Axis"]:
        """The rows and the columns."""
        rows, columns = (
            Axis(
                *(x.shape[2 + i], out.shape[2 + i], window[i], self.padding[2 * i]),
                *(x.strides[2 + i] if x.shape[2 + i] > 1 else 1, self.stride[i], self.dilation[i]),
                transposed,
            )
            for i in range(2)
        )
        return rows, columns


class Axis(NamedTuple):
    """Tap t joins the places `u` and `u * stride + t * dilation - pad`. The first is an output and
    the second an input, or the reverse if `transposed`.

    The outputs of a transposed axis fall into phases, by their remainder over the stride. Each
    phase is a plain convolution, of stride one, with every so many taps.
    """

    length: int
    out: int
    taps: int
    pad: int
    pitch: int
    """The elements between two neighbouring inputs."""
    stride: int
    dilation: int
    transposed: bool

    @property
    def step(self) -> int:
        """The inputs between the windows of two neighbours in a phase."""
        return 1 if self.transposed else self.stride

    @property
    def phases(self) -> int:
        return min(self.stride, self.out) if self.transposed else 1

    @property
    def phase_outputs(self) -> int:
        """Of the largest phase."""
        return ceil_div(self.out, self.stride) if self.transposed else self.out

    @property
    def tap_step(self) -> int:
        """The taps between two that serve one phase."""
        return self.stride // math.gcd(self.stride, self.dilation) if self.transposed else 1

    @property
    def phase_taps(self) -> int:
        """Of the largest phase."""
        return ceil_div(self.taps, self.tap_step)

    @property
    def mean_taps(self) -> float:
        return self.taps / self.stride if self.transposed else self.taps

    @property
    def period(self) -> int:
        """Taps of a phase that lie this many apart read the same inputs, `shift` outputs apart."""
        return self.step // math.gcd(self.stride, self.dilation) or 1

    @property
    def shift(self) -> int:
        return self.dilation // math.gcd(self.stride, self.dilation)

    def halo(self, taps: int) -> int:
        return (taps - 1) // self.period * self.shift

    def joined_by(self, tap: int) -> tuple[slice, slice]:
        """The inputs that a tap reads, and the outputs that they go to."""
        near, far = (self.length, self.out) if self.transposed else (self.out, self.length)
        origin = tap * self.dilation - self.pad
        first = max(0, ceil_div(-origin, self.stride))
        count = max(0, min(near, ceil_div(far - origin, self.stride)) - first)
        start = origin + first * self.stride
        dense = slice(first, first + count)
        spread = slice(start, start + count * self.stride, self.stride)
        return (dense, spread) if self.transposed else (spread, dense)

    def around(self, output: int) -> tuple[range, int]:
        """Inputs that cover one output, and the padding that makes it their first."""
        extent = (self.taps - 1) * self.dilation
        if self.transposed:
            last = (output + self.pad) // self.stride
            first = last - extent // self.stride - 1
        else:
            first = output * self.stride - self.pad
            last = first + extent
        first, last = (min(max(place, 0), self.length - 1) for place in (first, last))
        shift = output - first * self.stride if self.transposed else first - output * self.stride
        return range(first, last + 1), self.pad + shift

    def fields(self) -> tuple[int, ...]:
        """The `Axis` struct."""
        out_step, reach = (self.stride, self.shift) if self.transposed else (1, self.dilation)
        tap_step = -self.tap_step if self.transposed else 1
        return (
            *(self.length, self.out, self.taps, self.pad, self.pitch, self.dilation, self.step),
            *(reach, tap_step, out_step, self.phases, self.phase_outputs, self.period, self.shift),
        )


def check_reach(op: str, axes: tuple[Axis, Axis]) -> None:
    reaches = (n for a in axes for n in (a.length, a.out, a.stride, a.pad, a.taps * a.dilation))
    for reach in (each for each in reaches if each > MAX_REACH):
        raise TooLargeError(
            f"{op} takes sides, strides, paddings and dilated windows of up to {MAX_REACH:,}, "
            f"not {reach:,}. Compute it in parts."
        )
