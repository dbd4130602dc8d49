"""16-bit convolution on tensor cores with the channels last, so that whole chunks are copied."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from costmodels import DeviceInfo, Work
from kernels_cl.algorithm import GPU_KINDS, Algorithm
from kernels_cl.conv2d.candidate import Sliding, arguments
from kernels_cl.conv2d.gpu.reorder import Reordered, reordered
from kernels_cl.conv2d.problem import BOTH_LAYOUTS, Convolution
from kernels_cl.conv2d.strategy import Conv2dStrategy
from kernels_cl.kernel import Kernel, Launch
from kernels_cl.matmul.combine import gpu_split_counts
from kernels_cl.operand import ceil_div, round_up
from kernels_cl.tensor import tiles
from kernels_cl.tensor.tiles import TensorTile

STAGES: tiles.Stages = {(128, 128): 3, (128, 64): 4}
_SOURCE = Path(__file__).with_suffix(".cl")


@dataclass(frozen=True, slots=True)
class Staged(Sliding):
    """A tile has `m` pixels and `n` output channels."""

    strategy = Conv2dStrategy.IMPLICIT_GEMM.value
    layouts = BOTH_LAYOUTS

    tile: TensorTile
    weights: Reordered

    @property
    def name(self) -> str:
        return self.named(self.product, self._kernel().name)

    def rejected(self) -> str | None:
        if not self.problem.lies_in_runs(8) or self.problem.channels % 8:
            return "needs a multiple of 8 input channels in a group"
        return None

    def resized(self, problem: Convolution) -> Self | None:
        other = self.with_tile_for(problem)
        return other and replace(other, weights=reordered(problem, self.device))

    def scratch(self) -> Mapping[str, int]:
        joining = self.tile.joining_scratch(self.groups(), self.splits) if self.joins else {}
        return {**joining, "reordered": self.weights.elements * self.problem.w.item_bytes}

    def work(self) -> tuple[Work, ...]:
        problem, p, tile, groups = self.problem, self.product, self.tile, self.groups()
        steps, stored = p.split_k(self.splits, tile.k) // tile.k, p.m / round_up(p.m, tile.n)
        counts = (
            *(steps, steps * stored, steps * (problem.channels % tile.k > 0), steps / problem.taps),
            *(stored * n for n in (1, p.m % 4 > 0, p.residuals, p.epilogue.transcendental)),
            *(self.joins, self.joins * self.splits),
        )
        flops, loaded = (groups * steps * n for n in (tile.step_flops, tile.k * (tile.m + tile.n)))
        main = self.main_work(self._kernel().key, groups, counts, flops, loaded)
        return (*self.weights.work, main._replace(arithmetic=tile.arithmetic))

    def launches(self) -> tuple[Launch, ...]:
        p, split_k = self.weights.product, self.product.split_k(self.splits, self.tile.k)
        given = (*arguments(self.problem, p, "reordered", "x", self.splits, split_k), self.counts)
        return self.weights.launch, Launch(self._kernel(), self.groups(), self.tile.items, given)

    def groups(self) -> int:
        p, tile = self.product, self.tile
        count = ceil_div(p.m, tile.n) * ceil_div(self.problem.images * p.n, tile.m)
        return self.problem.groups * count * self.splits

    def _kernel(self) -> Kernel:
        return tiles.staged_kernel(self.tile, _SOURCE, "implicit_staged_", STAGES)


def _candidates(problem: Convolution, device: DeviceInfo) -> Iterator[Staged]:
    for tile in tiles.staged_tiles(problem, device, STAGES) if problem.channels_last else ():
        p = problem.product
        yield (whole := Staged(p, device, 1, problem, tile, reordered(problem, device)))
        if whole.rejected() is None:
            counts = gpu_split_counts(p, whole.groups(), tile.k, device, tiles.MOST_GROUPS_PER_UNIT)
            yield from whole.joined(counts, ceil_div(p.k, tile.k))


ALGORITHM = Algorithm("conv2d", Staged.strategy, GPU_KINDS, _candidates)
