"""16-bit attention with wgmma, which reads keys and values where they lie."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from costmodels import DeviceInfo, Work
from kernels_cl.attention.gpu import KEYS, Blocks, GpuCandidate
from kernels_cl.attention.problem import Attention
from kernels_cl.kernel import Kernel, Launch
from kernels_cl.tensor.tiles import Stages, TensorTile, kernel_of, staged_tiles

_SOURCE = Path(__file__).with_suffix(".cl")
_STAGES: Mapping[int, Stages] = {64: {(128, 128): 4, (128, 64): 6}, 128: {(128, 128): 3}}
"""For heads up to so wide."""


@dataclass(frozen=True, slots=True)
class Staged(GpuCandidate):
    strategy = "tensor"

    tile: TensorTile
    width: int

    @property
    def name(self) -> str:
        return self._kernel().name

    def rejected(self) -> str | None:
        if not (self.problem.keys and self.problem.is_aligned):
            return "needs keys, and rows that are aligned runs of 16 bytes"
        return GpuCandidate.rejected(self)

    def scratch(self) -> Mapping[str, int]:
        return {"flags": Blocks(self.problem).count} if self._skips() else {}

    def work(self) -> tuple[Work, ...]:
        p, blocks, tile = self.problem, Blocks(self.problem), self.tile
        read = blocks.read_by(self.rows, self._skips())
        spans = max(1.0, self.busiest(read) * KEYS / tile.n)
        by_row = p.mask is not None and p.mask.strides[-2] != 0
        filled = spans * sum(p.widths) / self.width
        counts = spans, filled, spans * (p.mask is not None), spans * by_row, p.reach is not None
        main = self.main_work(self._kernel(), self.tiles, counts, read * KEYS * 2 * self.width)
        return *[blocks.flagging_work()] * self._skips(), main._replace(arithmetic=tile.arithmetic)

    def launches(self) -> tuple[Launch, ...]:
        blocks = Blocks(self.problem)
        arguments = (*self.problem.arguments(), "flags" if self._skips() else None, blocks.place())
        main = Launch(self._kernel(), self.tiles, self.tile.items, arguments)
        return *[blocks.flagging()] * self._skips(), main

    def _skips(self) -> bool:
        """Whether the first tile of queries leaves a span of keys unseen."""
        p = self.problem
        return p.reach is not None and max(p.reach, 0) + self.rows + self.tile.n <= p.keys

    def _kernel(self) -> Kernel:
        stages = _STAGES[self.width][self.tile.m, self.tile.n]
        sizes = {"WIDTH": self.width, "STAGES": stages, "LEAD": max(2, stages - 2)}
        sizes["REGISTERS"] = 255 if self.tile.n > KEYS else 128
        return kernel_of(self.tile, _SOURCE, f"d{self.width}_staged_", **sizes)


def staged_candidates(problem: Attention, device: DeviceInfo) -> Iterator[Staged]:
    if width := next((each for each in _STAGES if each >= max(problem.widths)), None):
        for tile in staged_tiles(problem, device, _STAGES[width]):
            yield Staged(problem, device, tile.m, tile, width)
