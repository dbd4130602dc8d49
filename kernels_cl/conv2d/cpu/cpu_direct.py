"""Direct convolution on a CPU, and its depthwise form."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from costmodels import DeviceInfo, Work
from kernels_cl.algorithm import Algorithm
from kernels_cl.conv2d.candidate import arguments, cpu_launch
from kernels_cl.conv2d.cpu import cpu_blocks
from kernels_cl.conv2d.cpu.cpu_blocks import Blocked, Blocks, at_most
from kernels_cl.conv2d.cpu.cpu_depthwise import CpuDepthwise
from kernels_cl.conv2d.problem import Convolution
from kernels_cl.conv2d.strategy import Conv2dStrategy
from kernels_cl.kernel import Launch
from kernels_cl.matmul.blocked import Tile, tiles_for
from kernels_cl.matmul.cpu_task import width_of
from kernels_cl.operand import ceil_div

_SOURCE = Path(__file__).with_suffix(".cl")
_TASK_RESULTS = 2**15
"""A task takes several groups, until it has about this many results."""


@dataclass(frozen=True, slots=True)
class CpuDirect(Blocked):
    strategy = Conv2dStrategy.DIRECT.value

    @property
    def name(self) -> str:
        form = "direct" if self.tile.rows > 1 else "depthwise"
        return f"{form}_{self.tile.rows}x{self.tile.columns}"

    def rejected(self) -> str | None:
        if self.tile.rows == 1 and self.product.m > 4:
            return f"suits at most 4 output channels in a group, not {self.product.m}"
        return None

    def work(self) -> tuple[Work, ...]:
        problem, p, blocks, tile = self.problem, self.product, self.blocks, self.tile
        _, _, cuts_m, cuts_y, cuts_x = blocks.cuts(problem)
        planes, rows, pitch = blocks.patch(problem)
        patches = p.batches * problem.phases * cuts_y * cuts_x
        mean_rows = problem.axes[0].phase_outputs / cuts_y
        pixel_tiles = -(-((mean_rows - 1) * pitch + blocks.columns) // tile.columns)
        tiles = patches * pixel_tiles * ceil_div(p.m, tile.rows)
        tap_blocks = blocks.slabs(problem) / ceil_div(problem.channels, blocks.channels)
        copies = (patches * cuts_m * problem.channels * tap_blocks * planes, rows, pitch)
        key = self.kernel(_SOURCE, self.name).key
        return (self.blocked_work(key, tiles, copies, patches * p.m * problem.mean_terms),)

    def launches(self) -> tuple[Launch, ...]:
        given = (*arguments(self.problem, self.product), self.packed_blocks())
        return (cpu_launch(self.kernel(_SOURCE, self.name), self.tasks, given),)


def _blocks(problem: Convolution, tile: Tile, device: DeviceInfo) -> Blocks:
    p, (y, x) = problem.product, problem.axes
    sum_reals = cpu_blocks.SUM_BYTES // p.real_bytes
    # Few channels leave room for many pixels, which spreads the cost of the halo.
    most_pixels = min(2048, max(512, sum_reals // 2 // p.m))
    taps = cpu_blocks.with_taps(Blocks(1, 1, 1, 1, 1), problem)
    while True:
        wasteful = x.halo(taps.taps_x) > x.phase_outputs + tile.width
        blocks = None if wasteful else cpu_blocks.with_patch(taps, problem, most_pixels, gaps=True)
        if blocks:
            break
        if wasteful or taps.taps_y == 1:
            taps = taps._replace(taps_x=ceil_div(taps.taps_x, 2))
        else:
            taps = taps._replace(taps_y=ceil_div(taps.taps_y, 2))
    flat = (blocks.rows - 1) * blocks.patch(problem)[2] + blocks.columns
    sum_pitch = (ceil_div(flat, tile.columns) * tile.vectors | 1) * tile.width
    m = at_most(p.m, sum_reals // sum_pitch, tile.rows)
    whole = m >= p.m and blocks.rows >= y.phase_outputs
    groups = at_most(problem.groups, _TASK_RESULTS // (m * flat) if whole else 16)
    blocks = cpu_blocks.for_threads(blocks._replace(m=m, groups=groups), problem, tile.rows, device)
    return cpu_blocks.with_channels(blocks, problem, blocks.channel_reals(problem))


def candidates(problem: Convolution, device: DeviceInfo) -> Iterator[CpuDirect | CpuDepthwise]:
    p = problem.product
    width = width_of(p, device)
    if problem.channels_last:
        yield CpuDepthwise(p, device, 1, problem, width)
    general = tiles_for(p, device)[:-1][:2]
    for tile in (*general, Tile(1, 4, width)):
        yield CpuDirect(p, device, 1, problem, tile, _blocks(problem, tile, device))


ALGORITHM = Algorithm("conv2d", CpuDirect.strategy, ("cpu",), candidates)
