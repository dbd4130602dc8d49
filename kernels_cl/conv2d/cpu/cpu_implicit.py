"""Implicit GEMM on a CPU with vectors along the output channels."""

import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from costmodels import DeviceInfo, Work
from kernels_cl.algorithm import Algorithm
from kernels_cl.conv2d.candidate import arguments, cpu_launch
from kernels_cl.conv2d.cpu import cpu_blocks
from kernels_cl.conv2d.cpu.cpu_blocks import MAX_DEPTH, Blocked, Blocks, at_most
from kernels_cl.conv2d.problem import BOTH_LAYOUTS, Convolution
from kernels_cl.conv2d.strategy import Conv2dStrategy
from kernels_cl.kernel import MAX_CPU_GROUPS, Kernel, Launch
from kernels_cl.matmul.blocked import Tile, tiles_for
from kernels_cl.matmul.pack import Panels
from kernels_cl.matmul.product import Matrix
from kernels_cl.operand import ceil_div, round_up

_SOURCE = Path(__file__).with_suffix(".cl")
_NARROWEST = 16
_NO_BLOCKS = Blocks(0, 0, 0, 0, 0)


@dataclass(frozen=True, slots=True)
class CpuImplicit(Blocked):
    strategy = Conv2dStrategy.IMPLICIT_GEMM.value
    layouts = BOTH_LAYOUTS

    packed: bool

    @property
    def name(self) -> str:
        return f"{self._kernel().name}_{self._source}"

    def rejected(self) -> str | None:
        m, width = self.product.m, self.tile.width
        if m % width:
            return f"needs a multiple of {width} output channels in a group, not {m}"
        if self.blocks is _NO_BLOCKS:
            window = "×".join(str((a.taps - 1) * a.dilation + 1) for a in self.problem.axes)
            return f"has no room in a core's cache for a window that spans {window}"
        return None

    def scratch(self) -> Mapping[str, int]:
        return {"panels": self._panels().bytes} if self.packed else {}

    def work(self) -> tuple[Work, ...]:
        problem, p, blocks, tile = self.problem, self.product, self.blocks, self.tile
        cuts_n, _, cuts_m, cuts_y, cuts_x = blocks.cuts(problem)
        planes, rows, pitch = blocks.patch(problem)
        places = problem.groups * cuts_y * cuts_x
        pixels = problem.images * p.n / (cuts_n * cuts_y * cuts_x)
        tiles = places * cuts_n * -(-pixels // tile.rows) * ceil_div(p.m, tile.columns)
        patches, weights = places * problem.images * cuts_m * planes, places * cuts_n * p.m * p.k
        key = f"{self._kernel().key}/{self._source}"
        if problem.reads_channels_last:
            main = self._channels_last_work(key, tiles, patches * rows * pitch, weights)
        else:
            main = self.blocked_work(key, tiles, (patches * problem.channels, rows, pitch), weights)
            main = main._replace(kernel=key)
        return (*(self._panels().work() if self.packed else ()), main)

    def launches(self) -> tuple[Launch, ...]:
        given = arguments(self.problem, self.product, None if self.packed else "w")
        given += (self.packed_blocks(), "panels" if self.packed else None)
        given += (struct.pack("2i", self.problem.reads_channels_last, self.problem.channels_last),)
        packing = self._panels().launches() if self.packed else ()
        main = cpu_launch(self._kernel(), self.tasks, given)
        return (*(launch.renamed({"b": "w"}) for launch in packing), main)

    def _channels_last_work(self, key: str, tiles: float, places: float, weights: float) -> Work:
        """`places` are the pixels that are copied into patches."""
        problem, p, tile = self.problem, self.product, self.tile
        slabs, groups = self.blocks.slabs(problem), min(self.tasks, MAX_CPU_GROUPS)
        totals = (
            *(tiles * p.k, tiles * slabs, weights, self.tasks),
            *(places * slabs, places * problem.channels, places * (problem.channels % tile.width)),
            *(p.results, p.results * (len(p.addends) > 1), p.results * p.epilogue.transcendental),
        )
        flops, counts = 2 * totals[0] * tile.rows * tile.columns, [x / groups for x in totals]
        return self.main_work(key, groups, counts, flops, places * problem.channels + weights)

    @property
    def _source(self) -> str:
        return "packed" if self.packed else "streamed"

    def _kernel(self) -> Kernel:
        return self.kernel(_SOURCE, f"implicit_{self.tile.rows}x{self.tile.columns}")

    def _panels(self) -> Panels:
        """The weights of each group, transposed, are the `b` that matmul packs."""
        p = self.product
        weights = Matrix(p.a.offset, 0, p.a.inner, 1, p.a.down)
        product = p.but(n=p.m, b=weights, b_constant=self.problem.w.constant)
        return Panels(product, self.device, self.tile.vectors, self.tile.width)


def _blocks(problem: Convolution, tile: Tile, device: DeviceInfo) -> Blocks:
    p, (y, x) = problem.product, problem.axes
    sum_reals = cpu_blocks.SUM_BYTES // p.real_bytes
    most_pixels = min(cpu_blocks.MAX_PIXELS, sum_reals // min(p.m, 128), sum_reals // 64)
    whole = Blocks(1, 1, 1, 1, 1, 1, y.taps, x.taps)
    blocks = cpu_blocks.with_patch(whole, problem, most_pixels - tile.rows, gaps=False)
    if blocks is None or problem.taps > MAX_DEPTH:
        return _NO_BLOCKS
    pixels = blocks.rows * blocks.columns
    patches = cpu_blocks.PATCH_BYTES // p.real_bytes // blocks.channel_reals(problem)
    wanted = min(problem.channels, ceil_div(128, problem.taps))
    images = at_most(problem.images, min((most_pixels - tile.rows) // pixels, patches // wanted))
    m = at_most(p.m, sum_reals // round_up(images * pixels, tile.rows), tile.columns)
    blocks = blocks._replace(images=images, m=m)
    blocks = cpu_blocks.for_threads(blocks, problem, tile.columns, device)
    blocks = cpu_blocks.with_channels(blocks, problem, blocks.channel_reals(problem))
    if problem.reads_channels_last and tile.width < blocks.channels < problem.channels:
        return blocks._replace(channels=at_most(problem.channels, blocks.channels, tile.width))
    return blocks


def _candidates(problem: Convolution, device: DeviceInfo) -> Iterator[CpuImplicit]:
    p = problem.product
    first, *others = tiles_for(p, device)[:-1]
    blocks = _blocks(problem, first, device)
    for packed in (True,) if problem.channels_last else (False, True):
        yield CpuImplicit(p, device, 1, problem, first, blocks, packed)
    # With AVX-512, the first is wider than many layers.
    for tile in others if first.columns > _NARROWEST else ():
        if _NARROWEST <= tile.columns < first.columns and p.m % first.columns:
            yield CpuImplicit(p, device, 1, problem, tile, _blocks(problem, tile, device), True)


ALGORITHM = Algorithm("conv2d", CpuImplicit.strategy, ("cpu",), _candidates)
