"""The convolution problem, and what it shares with the transposed one."""

import itertools
import math
import struct
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from costmodels import DeviceInfo
from costmodels.errors import TooLargeError
from kernels_cl.algorithm import Problem
from kernels_cl.conv2d.geometry import Axis, Geometry, check_reach
from kernels_cl.dtypes import HALF_TYPES
from kernels_cl.epilogue import ADDENDS, Epilogue
from kernels_cl.keys import AutotuneKey
from kernels_cl.matmul.problem import MAX_LENGTH
from kernels_cl.matmul.product import Product
from kernels_cl.operand import Operand, scattered, widened

CHANNELS_LAST = "channels_last"
"""The tag on `out` where its channels are contiguous. So are those of `x`, if it has more than
`FEW_CHANNELS`."""
FEW_CHANNELS = 3
"""They fill no vector, so an image's colours stay in their planes."""
BOTH_LAYOUTS = ("strided", CHANNELS_LAST)
NHWC = (0, 2, 3, 1)


def has_channels_last(device: DeviceInfo, dtype: str) -> bool:
    """Whether there are kernels that gain by that layout."""
    if device.kind == "cpu":
        return dtype == "float32"
    return device.tensor_cores == "wgmma" and dtype in HALF_TYPES


@dataclass(frozen=True)
class Convolution(Problem):
    """`out = epilogue(w applied to x, *addends)`, with images as (batch, channel, row, column).

    `x` may have any strides. `w` is in C order. In `out` and the addends, which have its shape,
    rows and columns merge into one axis of pixels.
    """

    transposed: ClassVar[bool]

    x: Operand
    w: Operand
    out: Operand
    geometry: Geometry
    addends: tuple[Operand, ...] = ()
    epilogue: Epilogue = field(default_factory=Epilogue)
    precision: str = "fp32"

    def check_limits(self) -> None:
        """Kernels index the operands in 32 bits."""
        for name, operand in self.operands.items():
            if (span := operand.buffer_bytes // operand.item_bytes) > MAX_LENGTH:
                raise TooLargeError(
                    f"{self.op} takes arrays of up to {MAX_LENGTH:,} elements, and its {name} of "
                    f"shape {operand.shape} spans {span:,}. Compute it in parts of the batch."
                )
        check_reach(self.op, self.axes)

    @cached_property
    def operands(self) -> Mapping[str, Operand]:
        addends = dict(zip(ADDENDS, self.addends, strict=False))
        return {"x": self.x, "w": self.w, **addends, "out": self.out}

    @cached_property
    def axes(self) -> tuple[Axis, Axis]:
        _, _, rows, columns = self.w.shape
        return self.geometry.axes(self.x, self.out, (rows, columns), self.transposed)

    @property
    def images(self) -> int:
        return self.x.shape[0]

    @property
    def channels_last(self) -> bool:
        return self.out.layout == CHANNELS_LAST

    @property
    def reads_channels_last(self) -> bool:
        return self.channels_last and self.x.shape[1] > FEW_CHANNELS

    def lies_in_runs(self, run: int) -> bool:
        """Whether each pixel's channels are runs of this many, which start at multiples of it."""
        x = self.x
        steps = (x.strides[axis] for axis in (0, 2, 3) if x.shape[axis] > 1)
        return x.strides[1] == 1 and math.gcd(x.offset, x.shape[1], *steps) % run == 0

    @property
    def groups(self) -> int:
        return self.geometry.groups

    @property
    def channels(self) -> int:
        """The input channels of one group."""
        return self.x.shape[1] // self.groups

    @property
    def taps(self) -> int:
        return self.w.shape[2] * self.w.shape[3]

    @cached_property
    def phases(self) -> int:
        return math.prod(axis.phases for axis in self.axes)

    @cached_property
    def phase_pixels(self) -> int:
        """Of one image, in the largest phase."""
        return math.prod(axis.phase_outputs for axis in self.axes)

    @cached_property
    def mean_terms(self) -> float:
        """The terms of an output's sum, padding included."""
        return self.channels * math.prod(axis.mean_taps for axis in self.axes)

    @cached_property
    def product(self) -> Product:
        """For each image and group, weights (channels × terms) times windows (terms × pixels).

        The windows lie nowhere, so `b` only leads to the group's channels in `x`.
        """
        return self._product(self.groups)

    @cached_property
    def ungrouped(self) -> Product:
        """For a launch that numbers the channels of all groups in a row."""
        return self.product if self.groups == 1 else self._product(1)

    @cached_property
    def x_by_group(self) -> Operand | None:
        return self.by_group(self.x, self.groups)

    @cached_property
    def windows(self) -> bytes:
        """The `Windows` struct."""
        return self._windows(*self.axes, self.images, self.x.buffer_bytes // self.x.item_bytes)

    @property
    def windows_of_weights(self) -> bytes:
        """With nothing that depends on the images."""
        rows, columns = (Axis(0, 0, axis.taps, 0, 0, *axis[5:]) for axis in self.axes)
        return self._windows(rows, columns, 0, 0)

    def _windows(self, rows: Axis, columns: Axis, images: int, x_size: int) -> bytes:
        w_channel = self.w.strides[0] if self.transposed else self.taps
        sizes = (images, self.channels, x_size, w_channel)
        return struct.pack("32i", *rows.fields(), *columns.fields(), *sizes)

    @staticmethod
    def by_group(images: Operand, groups: int) -> Operand | None:
        """As (image, group, channel, pixel), or None if that takes a copy."""
        count, channels, rows, columns = images.shape
        image, channel, row, column = images.strides
        if rows > 1 < columns and row != columns * column and images.size:
            return None
        shape = (count, groups, channels // groups, rows * columns)
        strides = (image, shape[2] * channel, channel, column if columns > 1 else row)
        return images.but(shape=shape, strides=strides)

    def results(self, groups: int) -> list[Operand]:
        """`out` and the addends, as `by_group` gives them."""
        views = [self.by_group(each, groups) for each in (self.out, *self.addends)]
        assert all(views), "the rows and columns of results merge"
        return [view for view in views if view]

    @property
    def flops(self) -> float:
        pixels = math.prod((self.x if self.transposed else self.out).shape[2:])
        return 2.0 * self.images * pixels * self.w.size

    def compute(self, inputs: Mapping[str, NDArray[Any]], out: NDArray[Any]) -> NDArray[Any]:
        def product(x: NDArray[Any], w: NDArray[Any]) -> NDArray[Any]:
            if self.channels == 1:
                return np.asarray(w[..., None] * x)
            sums = np.matmul(w.copy(), x.reshape(*x.shape[:3], math.prod(x.shape[3:])))
            return np.reshape(sums, (*x.shape[:2], w.shape[1], *x.shape[3:]))

        return self._tap_by_tap(inputs, product)

    def numpy_counts(self) -> tuple[float, ...]:
        sums = self.flops / 2 / self.channels
        read = sums / self.out.shape[1] * self.x.shape[1]
        rows = (sums + read) / self.out.shape[3]
        products = self.taps * self.images * self.groups * (self.channels > 1)
        ending = self.epilogue.numpy_counts(self.out.size, len(self.addends))
        return self.flops, sums, read, rows, self.w.size, self.taps, products, *ending

    def reference(self, inputs: Mapping[str, NDArray[np.float64]]) -> NDArray[np.float64]:
        # Not BLAS: its threads spin on after a product, and slow whatever is timed next.
        return self._tap_by_tap(inputs, partial(np.einsum, "ngchw,gmc->ngmhw"))

    def _tap_by_tap(
        self, inputs: Mapping[str, NDArray[Any]], product: Callable[..., NDArray[Any]]
    ) -> NDArray[Any]:
        """`product` takes x as (image, group, channel, row, column), w as (group, m, channel)."""
        x, w = widened(inputs["x"]), widened(inputs["w"])
        x = x.reshape(self.images, self.groups, -1, *x.shape[2:])
        w = w.reshape(self.groups, -1, *w.shape[1:])
        w = w.swapaxes(1, 2) if self.transposed else w
        sums = np.zeros(self.out.shape, x.dtype)
        grouped = sums.reshape(self.images, self.groups, -1, *sums.shape[2:])
        rows, columns = self.axes
        for r, s in itertools.product(range(rows.taps), range(columns.taps)):
            (y_in, y_out), (x_in, x_out) = rows.joined_by(r), columns.joined_by(s)
            grouped[..., y_out, x_out] += product(x[..., y_in, x_in], w[..., r, s])
        return self.epilogue.compute(sums, inputs)

    def excerpt(self) -> Self:
        """The middle pixel of a few images, in a few channels of the last group."""
        outputs = self.out.shape[1] // self.groups
        images, mine = scattered((self.images, outputs))
        before = (self.groups - 1) * outputs
        out_channels = range(before + mine.start, before + mine.stop, mine.step)
        in_channels = range(self.x.shape[1] - self.channels, self.x.shape[1])
        (rows, top), (columns, left) = (axis.around(axis.out // 2) for axis in self.axes)
        picks = (images, out_channels, *(range(a.out // 2, a.out // 2 + 1) for a in self.axes))
        filters = (in_channels, mine) if self.transposed else (out_channels, range(self.channels))
        return replace(
            self,
            x=self.x.every((images, in_channels, rows, columns)),
            w=self.w.every((*filters, *map(range, self.w.shape[2:]))),
            out=self.out.every(picks),
            geometry=replace(self.geometry, padding=(top, 0, left, 0), groups=1),
            addends=tuple(addend.every(picks) for addend in self.addends),
        )

    def at(self, precision: str) -> Self:
        wanted = precision != self.precision and self.dtype == "float32"
        return replace(self, precision=precision) if wanted else self

    def __str__(self) -> str:
        g = self.geometry

        def brief(letter: str, values: tuple[int, ...], default: int) -> str:
            if set(values) == {default}:
                return ""
            return f" {letter}{','.join(map(str, values[:1] if len({*values}) == 1 else values))}"

        padding = g.padding[::2] if g.padding[::2] == g.padding[1::2] else g.padding
        options = brief("s", g.stride, 1) + brief("p", padding, 0) + brief("d", g.dilation, 1)
        options += brief("g", (g.groups,), 1) + brief("o", g.output_padding, 0)
        shape, window = ("×".join(map(str, each)) for each in (self.x.shape, self.w.shape[2:]))
        options += " NHWC" * self.channels_last
        epilogue = self.epilogue.describe(len(self.addends))
        return f"{shape} to {self.out.shape[1]} w{window}{options} {self.type_label}{epilogue}"

    def _key_fields(self) -> dict[str, Any]:
        g, (batch, in_channels, height, width) = self.geometry, self.x.shape
        contiguous = self.x.strides[3] == 1 or width == 1
        layout = "NHWC" if self.channels_last else "NCHW" if contiguous else "strided"
        layout += " constant weights" * self.w.constant
        return {
            "batch": batch,
            "in_channels": in_channels,
            "height": height,
            "width": width,
            "out_channels": self.out.shape[1],
            "window": self.w.shape[2:],
            "groups": g.groups,
            "stride": g.stride,
            "padding": g.padding,
            "dilation": g.dilation,
            "dtype": self.dtype,
            "layout": layout,
            "aligned": self.product.a_aligned,
            "precision": self.precision,
        }

    def _product(self, groups: int) -> Product:
        out, *addends = self.results(groups)
        images, _, m, pixels = out.shape
        channels = self.x.shape[1] // groups
        k = self.channels * math.prod(axis.phase_taps for axis in self.axes)
        w_strides = (0, self.w.size // groups, self.taps if self.transposed else k, 1)
        a = self.w.but(shape=(images, groups, m, k), strides=w_strides)
        image, channel = self.x.strides[:2]
        x_strides = (image, channels * channel, channel, 1)
        b = self.x.but(shape=(images, groups, k, pixels), strides=x_strides)
        product = Product.of(a, b, out, tuple(addends), self.epilogue, swapped=False)
        return product.but(
            b=product.b._replace(down=channel),
            a_aligned=not (k | self.w.offset) % 4,
            input_bytes=self.unique_bytes - self.out.unique_bytes,
        )


@dataclass(frozen=True)
class Conv2d(Convolution):
    """`w` is (output channel, input channel of the group, row, column)."""

    op = "conv2d"
    transposed = False

    def autotune_key(self) -> AutotuneKey:
        return AutotuneKey.Conv2d(**self._key_fields())

    def example(self, rng: np.random.Generator, name: str) -> NDArray[np.float64]:
        """One image of several has a corner of zeros, beside which Winograd sums directly."""
        values = super().example(rng, name)
        if name == "x" and self.images > 1:
            values[0, :, : values.shape[2] // 2, : values.shape[3] // 2] = 0
        return values

    def twins(self, device: DeviceInfo) -> Iterator[Self]:
        yield from super().twins(device)
        if has_channels_last(device, self.dtype):
            x, out = (Operand.dense(self.dtype, each.shape, NHWC) for each in (self.x, self.out))
            x = x if x.shape[1] > FEW_CHANNELS else self.x
            addends = tuple(out if each == self.out else each for each in self.addends)
            yield replace(self, x=x, out=out.but(layout=CHANNELS_LAST), addends=addends)

    def part(self, images: range, rows: range) -> Self:
        """The problem of these images and these rows of the result."""
        picks = (images, range(self.out.shape[1]), rows, range(self.out.shape[3]))
        top, bottom, left, right = self.geometry.padding
        top -= rows.start * self.geometry.stride[0]
        return replace(
            self,
            x=self.x.every((images, *map(range, self.x.shape[1:]))),
            out=self.out.every(picks),
            geometry=replace(self.geometry, padding=(top, bottom, left, right)),
            addends=tuple(addend.every(picks) for addend in self.addends),
        )
