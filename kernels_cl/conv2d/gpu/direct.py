"""Direct convolution on a GPU, and its depthwise form."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from costmodels import DeviceInfo, Work
from kernels_cl.algorithm import GPU_KINDS, Algorithm
from kernels_cl.conv2d.candidate import Sliding, arguments
from kernels_cl.conv2d.problem import Convolution
from kernels_cl.conv2d.strategy import Conv2dStrategy
from kernels_cl.kernel import Kernel, Launch, kernel_at
from kernels_cl.operand import ceil_div

_SOURCE = Path(__file__).with_suffix(".cl")
_DEPTHWISE = _SOURCE.with_name("depthwise.cl")
_ITEMS = 128
_TILES = ((8, 4), (4, 1), (1, 2))
"""A work-item's channels and pixels. Types other than float32 get the second alone."""
_LEAN_TILES = ((8, 2), *_TILES[1:])
_WINDOWS = ((3, 1), (3, 2), (5, 1), (5, 2), (7, 1))
"""The heights and strides that the depthwise form is built for: the first two in every type."""
_ROWS = 4


@dataclass(frozen=True, slots=True)
class Direct(Sliding):
    strategy = Conv2dStrategy.DIRECT.value

    channels: int
    pixels: int

    @property
    def name(self) -> str:
        return f"direct_{self.channels}x{self.pixels}"

    def work(self) -> tuple[Work, ...]:
        problem, p, groups = self.problem, self.product, self._groups()
        rows, columns = problem.axes
        # Work-items skip the taps that find no input.
        terms = problem.mean_terms * min(1, (rows.length + 1) / rows.phase_outputs)
        stored = min(self.channels, p.m)
        counts = (
            terms,
            problem.mean_terms / problem.channels,
            terms * min(8, abs(columns.step * columns.pitch) - 1),
            terms * (problem.taps > 1),
            stored,
            stored * min(8, columns.phases - 1),
            stored * len(p.addends),
            stored * p.epilogue.transcendental,
        )
        each = groups * self._items() * terms
        flops, loaded = 2 * each * self.channels * self.pixels, each * self.pixels
        return (self.main_work(self._kernel().key, groups, counts, flops, loaded),)

    def launches(self) -> tuple[Launch, ...]:
        given = arguments(self.problem, self.product)
        return (Launch(self._kernel(), self._groups(), self._items(), given),)

    def _items(self) -> int:
        return min(_ITEMS, self.device.max_group_size)

    def _groups(self) -> int:
        problem = self.problem
        tiles = ceil_div(problem.images * problem.phase_pixels, self._items() * self.pixels)
        return problem.groups * tiles * problem.phases * ceil_div(self.product.m, self.channels)

    def _kernel(self) -> Kernel:
        sizes = {"ITEMS": self._items(), "CHANNELS": self.channels, "PIXELS": self.pixels}
        return kernel_at(_SOURCE, self.name, self.product.dtype, **sizes)


@dataclass(frozen=True, slots=True)
class Depthwise(Sliding):
    strategy = Conv2dStrategy.DIRECT.value

    @property
    def name(self) -> str:
        rows = self.problem.axes[0]
        return f"depthwise_{rows.taps}s{rows.stride}"

    def work(self) -> tuple[Work, ...]:
        p, (rows, columns), groups = self.product, self.problem.axes, self._groups()
        # Neighbouring items read from lines of their own, up to one each.
        spread = min(32, abs(columns.step * columns.pitch)) - 1 + 8 / columns.out
        counts = (columns.taps, columns.taps * spread, len(p.addends), p.epilogue.transcendental)
        each = groups * self._items() * columns.taps
        flops, loaded = 2 * each * _ROWS * rows.taps, each * (_ROWS * rows.stride + rows.taps)
        return (self.main_work(self._kernel().key, groups, counts, flops, loaded),)

    def launches(self) -> tuple[Launch, ...]:
        given = arguments(self.problem, self.product)
        return (Launch(self._kernel(), self._groups(), self._items(), given),)

    def _items(self) -> int:
        return min(_ITEMS, self.device.max_group_size)

    def _groups(self) -> int:
        images, channels, rows, columns = self.problem.out.shape
        return ceil_div(images * channels * ceil_div(rows, _ROWS) * columns, self._items())

    def _kernel(self) -> Kernel:
        rows = self.problem.axes[0]
        sizes = {"ITEMS": self._items(), "ROWS": _ROWS, "TAPS": rows.taps, "STRIDE": rows.stride}
        return kernel_at(_DEPTHWISE, self.name, self.product.dtype, **sizes)


def candidates(problem: Convolution, device: DeviceInfo) -> Iterator[Sliding]:
    common, tuned = (problem.product, device, 1, problem), problem.dtype == "float32"
    rows = problem.axes[0]
    built = (rows.taps, rows.stride) in (_WINDOWS if tuned else _WINDOWS[:2])
    if problem.channels == 1 and not problem.transposed and built and rows.dilation == 1:
        yield Depthwise(*common)
    tiles = _TILES if device.is_roomy else _LEAN_TILES
    for tile in tiles if tuned else tiles[1:2]:
        yield Direct(*common, *tile)


ALGORITHM = Algorithm("conv2d", Direct.strategy, GPU_KINDS, candidates)
