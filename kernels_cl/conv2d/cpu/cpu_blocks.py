"""How CPU kernels share a convolution out and fit it into their private arrays.

`cpu_blocks.h` and `cpu_patch.h` are the other half.
"""

import math
import struct
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from costmodels import DeviceInfo, Work
from kernels_cl.conv2d.candidate import Sliding
from kernels_cl.conv2d.problem import Convolution
from kernels_cl.kernel import MAX_CPU_GROUPS, Kernel, kernel_at
from kernels_cl.matmul.blocked import Tile
from kernels_cl.matmul.cpu_task import blocks_for_threads, even_block
from kernels_cl.operand import ceil_div

# A task's two large private arrays. Together they fit the second-level cache of a current core.
PATCH_BYTES = 160 * 1024
SUM_BYTES = 192 * 1024
MAX_DEPTH = 320
MAX_PIXELS = 768


class Blocks(NamedTuple):
    images: int
    groups: int
    m: int
    rows: int
    columns: int
    channels: int = 1
    taps_y: int = 1
    taps_x: int = 1

    def cuts(self, problem: Convolution) -> tuple[int, ...]:
        """How many regions lie along the images, groups, output channels, rows and columns."""
        rows, columns = (axis.phase_outputs for axis in problem.axes)
        lengths = (problem.images, problem.groups, problem.product.m, rows, columns)
        return tuple(map(ceil_div, lengths, self))

    def regions(self, problem: Convolution) -> int:
        return problem.phases * math.prod(self.cuts(problem))

    def slabs(self, problem: Convolution) -> int:
        rows, columns = (axis.phase_taps for axis in problem.axes)
        return math.prod(map(ceil_div, (problem.channels, rows, columns), self[5:]))

    def patch(self, problem: Convolution) -> tuple[int, int, int]:
        """The planes of one channel of one image, and the rows and the pitch of each."""
        y, x = problem.axes
        planes = min(self.taps_y, y.period) * min(self.taps_x, x.period)
        return planes, self.rows + y.halo(self.taps_y), self.columns + x.halo(self.taps_x)

    def channel_reals(self, problem: Convolution) -> int:
        return (ceil_div(self.images * math.prod(self.patch(problem)), 16) | 1) * 16


def at_most(length: int, most: int, step: int = 1) -> int:
    """The size of even blocks that cover `length`: a multiple of `step`, up to `most` if it can."""
    return even_block(length, ceil_div(length, max(step, most // step * step)), step)


def with_taps(blocks: Blocks, problem: Convolution, most: int = MAX_DEPTH) -> Blocks:
    """As many taps in a slab as it can hold, whole rows of them first."""
    y, x = problem.axes
    taps_x = at_most(x.phase_taps, most)
    return blocks._replace(taps_y=at_most(y.phase_taps, most // taps_x), taps_x=taps_x)


def with_patch(blocks: Blocks, problem: Convolution, most_pixels: int, gaps: bool) -> Blocks | None:
    """Rows, columns and channels for its taps, or None if their patch can't fit.

    With `gaps`, the halo between the rows counts against `most_pixels`.
    """
    y, x = problem.axes
    planes, rows, pitch = blocks._replace(rows=1, columns=1).patch(problem)
    reals = PATCH_BYTES // problem.product.real_bytes
    # Leave room for enough channels to make a slab worth its passes over the sums.
    wanted = min(problem.channels, ceil_div(64, blocks.taps_y * blocks.taps_x))
    plane = (reals // wanted - 32) // planes
    if rows * pitch > plane:
        return None
    columns = at_most(x.phase_outputs, min(most_pixels, plane // rows - pitch + 1))
    pitch += columns - 1
    most_rows = min(most_pixels // (pitch if gaps else columns), plane // pitch - rows + 1)
    return blocks._replace(rows=at_most(y.phase_outputs, most_rows), columns=columns)


def with_channels(
    blocks: Blocks, problem: Convolution, channel_reals: int, splits: int = 1
) -> Blocks:
    reals = PATCH_BYTES // problem.product.real_bytes
    most = min(MAX_DEPTH // (blocks.taps_y * blocks.taps_x), reals // channel_reals)
    return blocks._replace(channels=at_most(ceil_div(problem.channels, splits), most))


def for_threads(
    blocks: Blocks, problem: Convolution, step_m: int, device: DeviceInfo, splits: int = 1
) -> Blocks:
    """Smaller blocks, until all threads get as many. The cuts that repeat least come first."""
    y = problem.axes[0]
    sides = {
        "groups": (problem.groups, 1),
        "m": (problem.product.m, step_m),
        "images": (problem.images, 1),
        "rows": (y.phase_outputs, 1),
    }
    tall = blocks.images * blocks.rows * blocks.columns > 2 * blocks.m
    for side in ("groups", "images", "rows", "m") if tall else sides:
        (length, step), regions = sides[side], splits * blocks.regions(problem)
        cuts = ceil_div(length, getattr(blocks, side))
        more = blocks_for_threads(cuts, regions // cuts, ceil_div(length, step), device)
        blocks = blocks._replace(**{side: even_block(length, more, step)})
    return blocks


@dataclass(frozen=True, slots=True)
class Blocked(Sliding):
    """A candidate that works through regions with a register tile."""

    tile: Tile
    blocks: Blocks

    @property
    def tasks(self) -> int:
        return self.splits * self.blocks.regions(self.problem)

    def packed_blocks(self) -> bytes:
        return struct.pack("9i", *self.blocks, self.tasks)

    def kernel(self, source: Path, name: str) -> Kernel:
        return _kernel(source, name, self.product.dtype, self.tile)

    def blocked_work(
        self, key: str, tiles: float, copies: tuple[float, int, int], weights: float
    ) -> Work:
        """`tiles` cover the result, and `weights` are copied. `copies` are those of inputs: their
        number, and the rows and columns of each."""
        problem, p, blocks, tile = self.problem, self.product, self.blocks, self.tile
        x = problem.axes[1]
        calls, rows, columns = copies
        combs = calls * ceil_div(columns, tile.width)
        lines = p.results / blocks.columns / (blocks.rows if columns == x.out else 1)
        short = blocks.columns < tile.width
        whole = (
            not problem.transposed
            and blocks.slabs(problem) * blocks.channels < 2 * problem.channels
        )
        totals = (
            tiles * problem.mean_terms,
            tiles * blocks.slabs(problem),
            combs,
            combs * rows,
            combs * rows * (x.step * x.pitch == 2),
            combs * rows * (x.step * x.pitch not in (1, 2)),
            weights,
            weights * (not whole),
            p.results / (blocks.rows * blocks.columns),
            lines,
            p.results * self.splits,
            p.results * (x.phases > 1 or self.splits > 1 or (short and blocks.columns < x.out)),
            p.results * (len(p.addends) > 1) * (tile.width if x.phases > 1 else 1),
            p.results * p.epilogue.transcendental,
            self.tasks,
        )
        groups = min(self.tasks, MAX_CPU_GROUPS)
        flops = 2 * totals[0] * tile.rows * tile.columns
        counts = [total / groups for total in totals]
        return self.main_work(key, groups, counts, flops, calls * rows * columns + weights)


@cache
def _kernel(source: Path, name: str, dtype: str, tile: Tile) -> Kernel:
    sizes = {"TILE_M": tile.rows, "VECTORS": tile.vectors, "WIDTH": tile.width}
    sizes |= {"PATCH_BYTES": PATCH_BYTES, "SUM_BYTES": SUM_BYTES}
    return kernel_at(source, name, dtype, MAX_DEPTH=MAX_DEPTH, MAX_PIXELS=MAX_PIXELS, **sizes)
