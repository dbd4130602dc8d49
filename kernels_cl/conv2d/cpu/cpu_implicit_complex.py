"""Implicit GEMM on a CPU for any shape, with vectors along the pixels."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from costmodels import DeviceInfo, Work
from kernels_cl.algorithm import Algorithm
from kernels_cl.conv2d.candidate import arguments, cpu_launch
from kernels_cl.conv2d.cpu import cpu_blocks
from kernels_cl.conv2d.cpu.cpu_blocks import Blocked, Blocks, at_most
from kernels_cl.conv2d.problem import Convolution
from kernels_cl.conv2d.strategy import Conv2dStrategy
from kernels_cl.kernel import Kernel, Launch
from kernels_cl.matmul.blocked import Tile, tiles_for
from kernels_cl.matmul.combine import cpu_split_counts
from kernels_cl.operand import ceil_div

_SOURCE = Path(__file__).with_suffix(".cl")
_PIXEL_BYTES = 1024
"""Of one term's row in a task's block of windows."""


@dataclass(frozen=True, slots=True)
class CpuImplicitComplex(Blocked):
    strategy = Conv2dStrategy.IMPLICIT_GEMM_COMPLEX.value

    @classmethod
    def offered(cls, problem: Convolution, device: DeviceInfo) -> Iterator[Self]:
        p = problem.product
        counts = [1] if problem.transposed else cpu_split_counts(p, device)
        for tile in tiles_for(p, device)[:-1][:2]:
            for splits in counts:
                yield cls(p, device, splits, problem, tile, _blocks(problem, tile, splits, device))

    @property
    def name(self) -> str:
        return self.product.candidate_name(self._kernel().name, self.splits)

    def work(self) -> tuple[Work, ...]:
        problem, p, blocks, tile = self.problem, self.product, self.blocks, self.tile
        cuts_n, _, cuts_m, cuts_y, cuts_x = blocks.cuts(problem)
        places = problem.phases * problem.groups * cuts_y * cuts_x
        pixels = problem.images * problem.phase_pixels / (cuts_n * cuts_y * cuts_x)
        tiles = places * cuts_n * -(-pixels // tile.columns) * ceil_div(p.m, tile.rows)
        copies = places * problem.images * cuts_m * problem.mean_terms
        weights = places * cuts_n * p.m * problem.mean_terms
        key = self._kernel().key
        main = self.blocked_work(key, tiles, (copies, blocks.rows, blocks.columns), weights)
        return (main, *self.combine_work())

    def launches(self) -> tuple[Launch, ...]:
        given = (*arguments(self.problem, self.product, splits=self.splits), self.packed_blocks())
        return (cpu_launch(self._kernel(), self.tasks, given), *self.combine_launches())

    def _kernel(self) -> Kernel:
        return self.kernel(_SOURCE, f"implicit_complex_{self.tile.rows}x{self.tile.columns}")


def _blocks(problem: Convolution, tile: Tile, splits: int, device: DeviceInfo) -> Blocks:
    p, (y, x) = problem.product, problem.axes
    most = _PIXEL_BYTES // p.real_bytes
    columns = at_most(x.phase_outputs, most)
    rows = at_most(y.phase_outputs, most // columns)
    images = at_most(problem.images, most // (rows * columns))

    def pitch(blocks: Blocks) -> int:
        tiles = ceil_div(blocks.images * blocks.rows * blocks.columns, tile.columns)
        return ((tiles * tile.vectors + 1) | 1) * tile.width

    blocks = Blocks(images, 1, p.m, rows, columns)
    m = at_most(p.m, cpu_blocks.SUM_BYTES // p.real_bytes // pitch(blocks), tile.rows)
    blocks = cpu_blocks.for_threads(blocks._replace(m=m), problem, tile.rows, device, splits)
    depth = min(cpu_blocks.MAX_DEPTH, cpu_blocks.PATCH_BYTES // p.real_bytes // pitch(blocks))
    blocks = cpu_blocks.with_taps(blocks, problem, depth)
    channel_reals = blocks.taps_y * blocks.taps_x * pitch(blocks)
    return cpu_blocks.with_channels(blocks, problem, channel_reals, splits)


ALGORITHM = Algorithm("conv2d", CpuImplicitComplex.strategy, ("cpu",), CpuImplicitComplex.offered)
