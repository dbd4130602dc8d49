"""Attention on any GPU: tiles of queries in registers, and a running softmax."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from costmodels import DeviceInfo, Work
from kernels_cl.algorithm import GPU_KINDS, Algorithm
from kernels_cl.attention.gpu import KEYS, Blocks, GpuCandidate
from kernels_cl.attention.problem import Attention
from kernels_cl.kernel import Kernel, Launch, kernel_at
from kernels_cl.matmul.tiled import group_too_large
from kernels_cl.operand import ceil_div, round_up

_SOURCE = Path(__file__).with_suffix(".cl")
_TILES = {64: (64, 8, 64), 128: (64, 16, 128), 256: (32, 16, 256)}
"""For results up to so wide: the queries of a work-group, the items that share four of them, and
its columns."""
_LEAN_TILES = {64: (64, 16, 64), 256: (64, 16, 128)}
_STAGE_FOURS = 16 * 34


@dataclass(frozen=True, slots=True)
class Tiled(GpuCandidate):
    strategy = "tiled"

    team: int
    width: int
    skipping: bool
    """It skips the blocks that a causal mask hides, for the price of a launch that checks them."""

    @property
    def name(self) -> str:
        return self._kernel().name + "_skipping" * self.skipping

    def rejected(self) -> str | None:
        fours = _STAGE_FOURS + KEYS * (self.rows // 4 + 1) + self._items
        if self.skipping and not Blocks(self.problem).count:
            return "has no keys to skip"
        return GpuCandidate.rejected(self) or group_too_large(self._items, 16 * fours, self.device)

    def scratch(self) -> Mapping[str, int]:
        return {"flags": Blocks(self.problem).count} if self.skipping else {}

    def work(self) -> tuple[Work, ...]:
        p, blocks = self.problem, Blocks(self.problem)
        read, depth = blocks.read_by(self.rows, self.skipping), round_up(p.widths[0], 16)
        masked = p.mask is not None or (p.reach is not None and not self.skipping)
        counts = read * (depth + self.width), read, read * masked, read * p.unaligned_width
        main = self.main_work(self._kernel(), self._groups, counts, KEYS * counts[0])
        return (blocks.flagging_work(), main) if self.skipping else (main,)

    def launches(self) -> tuple[Launch, ...]:
        blocks, flags = Blocks(self.problem), "flags" if self.skipping else None
        arguments = (*self.problem.arguments(), flags, blocks.place())
        main = Launch(self._kernel(), self._groups, self._items, arguments)
        return (blocks.flagging(), main) if self.skipping else (main,)

    @property
    def _groups(self) -> int:
        return self.tiles * ceil_div(self.problem.widths[1], self.width)

    @property
    def _items(self) -> int:
        return self.rows // 4 * self.team

    def _kernel(self) -> Kernel:
        sizes = {"TILE_M": self.rows, "TEAM": self.team, "WIDTH": self.width, "ITEMS": self._items}
        return kernel_at(_SOURCE, f"tiled_{self.rows}x{self.width}", self.problem.dtype, **sizes)


def _candidates(problem: Attention, device: DeviceInfo) -> Iterator[Tiled]:
    """Tiles of float64 wouldn't fit the registers."""
    tiles = _TILES if device.is_roomy else _LEAN_TILES
    tile = next((tiles[width] for width in tiles if width >= problem.widths[1]), None)
    if tile and problem.dtype != "float64":
        for skipping in (True, False)[problem.reach is None :]:
            yield Tiled(problem, device, *tile, skipping)


ALGORITHM = Algorithm(Attention.op, Tiled.strategy, GPU_KINDS, _candidates)
