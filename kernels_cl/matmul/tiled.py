"""The general GPU matmul: register and local-memory tiles, with split-K."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from costmodels import DeviceInfo, Work
from kernels_cl.algorithm import GPU_KINDS, Algorithm
from kernels_cl.dtypes import tuned_as
from kernels_cl.kernel import Kernel, Launch
from kernels_cl.matmul.combine import SplitCandidate, gpu_split_counts
from kernels_cl.matmul.problem import Matmul
from kernels_cl.operand import ceil_div


@dataclass(frozen=True, eq=False)
class Tile:
    """The options of `gpu_tile.h`.

    `item_m`, `item_n` and `k / slices` are multiples of four, and `m / item_m` is even.
    """

    m: int
    n: int
    k: int
    item_m: int
    item_n: int
    slices: int = 1

    @cached_property
    def sizes(self) -> str:
        slices = f"x{self.slices}" if self.slices > 1 else ""
        return f"{self.m}x{self.n}x{self.k}_{self.item_m}x{self.item_n}{slices}"

    @cached_property
    def name(self) -> str:
        return f"tiled_{self.sizes}"

    @cached_property
    def defines(self) -> dict[str, int]:
        group = {"TILE_M": self.m, "TILE_N": self.n, "TILE_K": self.k}
        return group | {"ITEM_M": self.item_m, "ITEM_N": self.item_n, "SLICES": self.slices}

    @cached_property
    def items(self) -> int:
        return self.m // self.item_m * (self.n // self.item_n) * self.slices

    @cached_property
    def local_reals(self) -> int:
        skew = 4 if self.k >= 32 else 128 // self.k
        stage = self.k * (self.m + self.n) + self.k // 2 * skew
        return max(2 * stage, self.slices * 4 * self.m // self.item_m * (self.n + 4))


TILES = {
    "float32": (
        Tile(128, 64, 16, 8, 8),
        Tile(64, 64, 16, 8, 4),
        Tile(64, 64, 16, 8, 8, slices=2),
        Tile(128, 48, 8, 4, 12),
        Tile(128, 32, 16, 8, 4),
        Tile(64, 32, 32, 8, 8, slices=4),
        Tile(32, 32, 64, 8, 4, slices=8),
        Tile(128, 16, 32, 4, 4),
        Tile(64, 16, 64, 4, 4, slices=4),
        Tile(16, 16, 128, 4, 4, slices=16),
    ),
    "float16": (
        Tile(128, 64, 16, 8, 8),
        Tile(32, 32, 32, 4, 4, slices=4),
        Tile(64, 16, 32, 4, 4, slices=2),
        Tile(32, 32, 64, 8, 4, slices=8),
        Tile(16, 16, 128, 4, 4, slices=16),
    ),
    "float64": (Tile(64, 64, 8, 4, 4), Tile(32, 16, 16, 4, 4, slices=2)),
}
_LEAN = (
    Tile(128, 64, 8, 8, 4),
    Tile(32, 32, 32, 4, 4, slices=4),
    Tile(64, 16, 32, 4, 4, slices=4),
    Tile(16, 16, 64, 4, 4, slices=16),
)
LEAN_TILES = {
    "float32": (
        *_LEAN,
        Tile(64, 64, 8, 8, 4),
        Tile(64, 64, 16, 4, 4),
        Tile(128, 32, 8, 4, 4),
        Tile(64, 32, 16, 4, 4, slices=2),
        Tile(128, 16, 8, 4, 4),
    ),
    "float16": _LEAN,
    "float64": TILES["float64"],
}
"""For a device that isn't roomy. They fit 128 registers and 32 KiB of local memory."""
_MOST_GROUPS_PER_UNIT = 8
_SMALLEST = Tile(32, 32, 8, 4, 4)
"""For a device that can launch none of the others."""


@dataclass(frozen=True, slots=True)
class Tiled(SplitCandidate):
    strategy = "tiled"

    tile: Tile

    @property
    def name(self) -> str:
        return self.product.candidate_name(self.tile.name, self.splits)

    def rejected(self) -> str | None:
        tile = self.tile
        return group_too_large(tile.items, tile.local_reals * self.product.real_bytes, self.device)

    def work(self) -> tuple[Work, ...]:
        p, tile = self.product, self.tile
        groups = self._groups()
        steps = p.split_k(self.splits, tile.k) // tile.k
        whole = self.splits == 1
        one_by_one = not p.out_aligned if whole else p.n % 4 != 0
        counts = (
            steps,
            steps * (p.a.across == 1),
            steps * (p.b.down == 1),
            steps * (not p.a_aligned),
            steps * (not p.b_aligned),
            one_by_one,
            whole and not (one_by_one or p.bare),
            whole * one_by_one * len(p.addends),
            whole * p.residuals,
            whole and p.epilogue.transcendental,
        )
        terms = groups * steps * tile.k
        flops, loaded = 2 * terms * tile.m * tile.n, terms * (tile.m + tile.n)
        main = p.work(_kernel(tile, p.dtype).key, groups, counts, flops, loaded, self.splits)
        return (main, *self.combine_work())

    def launches(self) -> tuple[Launch, ...]:
        p = self.product
        arguments = p.arguments(self.splits, p.split_k(self.splits, self.tile.k))
        main = Launch(_kernel(self.tile, p.dtype), self._groups(), self.tile.items, arguments)
        return (main, *self.combine_launches())

    def _groups(self) -> int:
        p, tile = self.product, self.tile
        return p.batches * ceil_div(p.m, tile.m) * ceil_div(p.n, tile.n) * self.splits


def group_too_large(items: int, local_bytes: int, device: DeviceInfo) -> str | None:
    if items > device.max_group_size:
        return f"needs {items} work-items in a group; the device allows {device.max_group_size}"
    if local_bytes > device.local_bytes:
        return f"needs {local_bytes:,} bytes of local memory; the device has {device.local_bytes:,}"
    return None


@cache
def _kernel(tile: Tile, dtype: str) -> Kernel:
    return Kernel(tile.name, Path(__file__).with_suffix(".cl"), dtype, tuple(tile.defines.items()))


def _candidates(problem: Matmul, device: DeviceInfo) -> Iterator[Tiled]:
    """A tile that is at least half empty isn't worth splitting, unless none is narrower."""
    tiles = (TILES if device.is_roomy else LEAN_TILES)[tuned_as(problem.dtype)]
    usable = [x.n for x in tiles if not Tiled(problem.straight, device, 1, x).rejected()]
    if not usable:
        tiles += (_SMALLEST,)
    width = max(problem.tall.n, min(usable, default=_SMALLEST.n))
    for tile in tiles:
        p = problem.straight
        if tile.m != tile.n and p.m < p.n and p.m < 2 * tile.m:
            p = problem.swapped
        groups = p.batches * ceil_div(p.m, tile.m) * ceil_div(p.n, tile.n)
        most = _MOST_GROUPS_PER_UNIT if tile.n < 2 * width else 0
        for splits in gpu_split_counts(p, groups, tile.k, device, most):
            yield Tiled(p, device, splits, tile)


ALGORITHM = Algorithm("matmul", Tiled.strategy, GPU_KINDS, _candidates)
