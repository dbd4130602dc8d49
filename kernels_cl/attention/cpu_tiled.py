"""Attention on a CPU: register tiles of keys by vectors of queries, and a running softmax."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from costmodels import DeviceInfo, Work
from kernels_cl.algorithm import Algorithm, Candidate
from kernels_cl.attention.problem import ERROR_BOUNDS, MAX_WIDTH, Attention
from kernels_cl.kernel import MAX_CPU_GROUPS, Kernel, Launch, kernel_at
from kernels_cl.matmul.cpu_task import blocks_for_threads, even_block
from kernels_cl.operand import ceil_div, round_up

_SOURCE = Path(__file__).with_suffix(".cl")
_BLOCK = 96
"""The keys that are held at once. Every tile's rows divide it."""
_MOST_QUERIES = 192
"""Of a task. They share the copying of keys and values."""


@dataclass(frozen=True, slots=True)
class Tiled(Candidate):
    strategy = "tiled"
    error_bounds = ERROR_BOUNDS

    problem: Attention
    device: DeviceInfo
    rows: int
    vectors: int

    @property
    def name(self) -> str:
        return f"tiled_{self.rows}x{self._lanes}"

    def rejected(self) -> str | None:
        return self.problem.too_large()

    def work(self) -> tuple[Work, ...]:
        p, block, groups = self.problem, self._block(), self._groups()
        width, outs = p.widths[0], round_up(p.widths[1], self.rows)
        tiles = p.batches * ceil_div(p.queries, self._lanes) / groups
        pairs = tiles * p.seen(self._lanes)
        copied = p.batches * ceil_div(p.queries, block) * p.seen(block) / groups
        gapped = (p.k.strides[-1] != 1) * width + (p.v.strides[-1] != 1) * outs
        counts = (
            pairs * (width + outs),
            pairs,
            pairs * (p.mask is not None and p.mask.strides[-2] != 0),
            copied * (width + outs),
            copied * (gapped + sum(each % self._width for each in p.widths)),
            tiles * (width + outs),
        )
        flops = 2 * groups * counts[0] * self._lanes
        return (p.work(self._kernel().key, groups, counts, flops),)

    def launches(self) -> tuple[Launch, ...]:
        arguments = (*self.problem.arguments(), struct.pack("i", self._block()))
        return (Launch(self._kernel(), self._groups(), 1, arguments),)

    @property
    def _width(self) -> int:
        return vector_width(self.problem, self.device)

    @property
    def _lanes(self) -> int:
        return self.vectors * self._width

    @property
    def _tiles(self) -> int:
        return max(1, _MOST_QUERIES // self._lanes)

    def _block(self) -> int:
        p, tiles = self.problem, ceil_div(self.problem.queries, self._lanes)
        blocks = blocks_for_threads(ceil_div(tiles, self._tiles), p.batches, tiles, self.device)
        return even_block(p.queries, blocks, self._lanes)

    def _groups(self) -> int:
        p = self.problem
        return min(MAX_CPU_GROUPS, p.batches * ceil_div(p.queries, self._block()))

    def _kernel(self) -> Kernel:
        tile = {"TILE_M": self.rows, "VECTORS": self.vectors, "WIDTH": self._width}
        sizes = {"TILES": self._tiles, "BLOCK": _BLOCK, "MAX_WIDTH": MAX_WIDTH}
        return kernel_at(_SOURCE, self.name, self.problem.dtype, **tile, **sizes)


def vector_width(problem: Attention, device: DeviceInfo) -> int:
    return max(2, device.product_registers(problem.dtype)[0] // max(4, problem.q.item_bytes))


def _candidates(problem: Attention, device: DeviceInfo) -> Iterator[Tiled]:
    """A tile's sums, one row of the other factor and a broadcast all stay in registers."""
    _, registers = device.product_registers(problem.dtype)
    tiles = [(6, 4), (8, 2)] if registers >= 32 else [(4, 3), (4, 2)]
    for rows, vectors in tiles if problem.dtype == "float32" else tiles[:1]:
        yield Tiled(problem, device, rows, vectors)


ALGORITHM = Algorithm(Attention.op, Tiled.strategy, ("cpu",), _candidates)
