"""The general CPU matmul: vector register tiles, packed panels and cache blocking."""

import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from costmodels import DeviceInfo, Work
from kernels_cl.algorithm import Algorithm
from kernels_cl.dtypes import HALF_TYPES
from kernels_cl.kernel import Kernel, Launch
from kernels_cl.matmul.combine import SplitCandidate, cpu_split_counts
from kernels_cl.matmul.cpu_task import Blocking, blocks_for_threads, even_block, width_of
from kernels_cl.matmul.pack import Panels
from kernels_cl.matmul.problem import Matmul
from kernels_cl.matmul.product import Product
from kernels_cl.operand import ceil_div, round_up

SOURCES = ("packed", "streamed", "inplace")

# A task's three private blocks. Together they fit the second-level cache of a current core.
_A_BYTES = 192 * 1024
_B_BYTES = 256 * 1024
_SUM_BYTES = 192 * 1024
_DEPTH, _LONE_DEPTH = 256, 2048
_STREAMS = 16
"""How many rows of a matrix can be read side by side before prefetchers lose track."""


class Tile(NamedTuple):
    rows: int
    vectors: int
    width: int

    @property
    def columns(self) -> int:
        return self.vectors * self.width


def tiles_for(product: Product, device: DeviceInfo) -> list[Tile]:
    """A tile takes `rows × vectors` registers for sums, `vectors` for `b` and one for `a`."""
    registers = device.product_registers(product.dtype)[1]
    shapes = (
        [(6, 4), (8, 2), (8, 1), (1, 4)] if registers >= 32 else [(6, 2), (4, 3), (8, 1), (1, 8)]
    )
    if product.dtype != "float32":
        shapes = [shapes[0], shapes[-1]]
    return [Tile(rows, vectors, width_of(product, device)) for rows, vectors in shapes]


@dataclass(frozen=True, slots=True)
class Blocked(SplitCandidate):
    strategy = "blocked"

    tile: Tile
    source: str

    def resized(self, problem: Matmul) -> "Blocked | None":
        old, new = self.product, problem.straight
        if old.swapped or self.splits > 1 or new.k != old.k:
            return None
        return Blocked(new, self.device, 1, self.tile, self.source)

    @property
    def blocking(self) -> Blocking:
        return _blocking(self.product, self.tile, self.source, self.splits, self.device)

    @property
    def name(self) -> str:
        kernel = f"blocked_{self.tile.rows}x{self.tile.columns}_{self.source}"
        return self.product.candidate_name(kernel, self.splits)

    def rejected(self) -> str | None:
        p = self.product
        if self.tile.rows == 1 and p.m > 3:
            return f"suits a shorter side of at most 3, not {p.m}"
        if self.source == "inplace" and (p.b.across != 1 or p.dtype in HALF_TYPES):
            return "reads in place only float32 or float64 that is contiguous along its vectors"
        return None

    def streams(self) -> bool:
        return (self.source, self.tile.rows) == ("packed", 1)

    def scratch(self) -> Mapping[str, int]:
        partial = SplitCandidate.scratch(self)
        if self.source != "packed":
            return partial
        return {**partial, "panels": self._panels().bytes}

    def work(self) -> tuple[Work, ...]:
        p, tile, blocking = self.product, self.tile, self.blocking
        blocks_m, blocks_n = ceil_div(p.m, blocking.block_m), ceil_div(p.n, blocking.block_n)
        share = p.batches / blocking.groups
        tiles = share * ceil_div(p.m, tile.rows) * ceil_div(p.n, tile.columns)
        passes = ceil_div(p.k, blocking.block_k)
        a_read, b_read = share * p.m * p.k * blocks_n, share * p.n * p.k * blocks_m
        a_copied = p.a.across != 1 or p.dtype in HALF_TYPES
        copies = share * p.k * blocks_m if self.source != "packed" else 0
        results = share * p.m * p.n * self.splits
        counts = (
            tiles * p.k,
            tiles * passes,
            a_read,
            a_read * a_copied,
            b_read,
            b_read * (self.source == "streamed" and p.b.across != 1),
            copies * (p.n % tile.columns),
            share * p.m * ceil_div(p.n, tile.width),
            results * (p.out.across != 1 or self.splits > 1) + share * p.m * (p.n % tile.width),
            results * len(p.addends) * (1 if p.out.across == 1 else tile.width),
            results * p.epilogue.transcendental,
            blocking.tasks / blocking.groups,
            results * (not self._is_short(blocking)),
        )
        groups = blocking.groups
        flops = 2 * groups * tiles * p.k * tile.rows * tile.columns
        kernel = f"{_kernel(tile, p.dtype).key}/{self.source}"
        main = p.work(kernel, groups, counts, flops, groups * (a_read + b_read), self.splits)
        packing = self._panels().work() if self.source == "packed" else ()
        return (*packing, main, *self.combine_work())

    def launches(self) -> tuple[Launch, ...]:
        p, packed, blocking = self.product, self.source == "packed", self.blocking
        rows_outermost = self.source != "inplace" or _is_compact(p)
        steps = self._panels().batch_steps if packed else (0, 0)
        ways = SOURCES.index(self.source), rows_outermost, self._is_short(blocking)
        feed = struct.pack("2q3i4x", *steps, *ways)
        a, b, *rest = p.arguments(self.splits, p.split_k(self.splits, 1))
        arguments = (
            *(a, None if packed else b, *rest),
            *("panels" if packed else None, blocking.pack(), feed),
        )
        main = Launch(_kernel(self.tile, p.dtype), blocking.groups, 1, arguments)
        packing = self._panels().launches() if packed else ()
        return (*packing, main, *self.combine_launches())

    def _is_short(self, blocking: Blocking) -> bool:
        """Whether `run_short_tiles` serves it: one pass, on rows that are all contiguous."""
        p = self.product
        rows = all(each.across == 1 for each in (p.a, p.out, *p.addends))
        is_plain = rows and (p.dtype, self.source, self.splits) == ("float32", "packed", 1)
        return is_plain and self.tile.rows > 1 and p.k <= blocking.block_k

    def _panels(self) -> Panels:
        return Panels(self.product, self.device, self.tile.vectors, self.tile.width)


def _is_compact(p: Product) -> bool:
    """Whether the rows of `b` lie so close that it reads like a packed panel."""
    return abs(p.b.down) * p.real_bytes <= 512


def _blocking(p: Product, tile: Tile, source: str, splits: int, device: DeviceInfo) -> Blocking:
    """The largest even blocks that fit the private arrays and keep every thread busy."""
    a_reals, b_reals, sum_reals = (
        size // p.real_bytes for size in (_A_BYTES, _B_BYTES, _SUM_BYTES)
    )
    panel_m = round_up(tile.rows, tile.width)
    step_m = panel_m // tile.rows * tile.rows if p.a.across != 1 else tile.rows
    a_spread = panel_m / step_m if p.a.across != 1 else 1
    a_copied = p.a.across != 1 or p.dtype in HALF_TYPES
    wide = source == "inplace" and not _is_compact(p)
    padded_m, padded_n = round_up(p.m, step_m), round_up(p.n, tile.columns)

    # A matrix that is read across its rows wants long runs of few rows. Otherwise the block of
    # `b` is as wide as leaves it a good depth.
    depth = _STREAMS if wide else _DEPTH
    most_n = b_reals // _DEPTH
    if wide:
        most_n = sum_reals // min(padded_m, 48)
    elif source == "streamed" and p.b.across == 1:
        most_n = max(most_n, min(sum_reals // padded_m, b_reals // 64))
    blocks_n = ceil_div(p.n, max(tile.columns, most_n // tile.columns * tile.columns))
    block_n = even_block(p.n, blocks_n, tile.columns)

    most_m = sum_reals // block_n
    if a_copied:
        shallowest = depth if p.a.across == 1 else min(depth, 2 * block_n)
        most_m = min(most_m, int(a_reals / a_spread) // (shallowest + 2 * tile.width))
    blocks_m = ceil_div(p.m, max(step_m, most_m // step_m * step_m))

    layers = p.batches * splits
    if padded_m // blocks_m >= block_n:
        blocks_m = blocks_for_threads(blocks_m, layers * blocks_n, padded_m // step_m, device)
    blocks_n = blocks_for_threads(blocks_n, layers * blocks_m, padded_n // tile.columns, device)
    blocks_m = blocks_for_threads(blocks_m, layers * blocks_n, padded_m // step_m, device)
    block_m = even_block(p.m, blocks_m, step_m)
    block_n = even_block(p.n, blocks_n, tile.columns)

    # The spare rows leave room for the vector by which each copy is padded.
    most_k = _STREAMS if wide else b_reals // block_n - 1
    if (source, tile.rows) == ("packed", 1):
        most_k = _LONE_DEPTH
    if a_copied:
        most_k = min(most_k, int(a_reals / a_spread) // block_m - 2 * tile.width)
    split_k = p.split_k(splits, 1)
    step_k = tile.width if most_k >= tile.width else 1
    block_k = even_block(split_k, ceil_div(split_k, most_k // step_k * step_k), step_k)
    tasks = layers * ceil_div(p.m, block_m) * ceil_div(p.n, block_n)
    return Blocking(block_m, block_n, block_k, tasks)


@cache
def _kernel(tile: Tile, dtype: str) -> Kernel:
    defines = {"TILE_M": tile.rows, "VECTORS": tile.vectors, "WIDTH": tile.width}
    defines |= {"A_BYTES": _A_BYTES, "B_BYTES": _B_BYTES, "SUM_BYTES": _SUM_BYTES}
    name = f"blocked_{tile.rows}x{tile.columns}"
    return Kernel(name, Path(__file__).with_suffix(".cl"), dtype, tuple(defines.items()))


def _candidates(problem: Matmul, device: DeviceInfo) -> Iterator[Blocked]:
    straight = problem.straight
    products = [straight]
    # Swapping costs a transposed store, and pays only where it fills vectors or spares a copy.
    if straight.n < straight.m and straight.n <= 64:
        products.append(problem.swapped)
    splittings = [(p, cpu_split_counts(p, device)) for p in products]
    for tile in tiles_for(straight, device):
        for p, counts in splittings:
            for source in SOURCES:
                yield from (Blocked(p, device, splits, tile, source) for splits in counts)


ALGORITHM = Algorithm("matmul", Blocked.strategy, ("cpu",), _candidates)
