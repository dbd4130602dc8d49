"""Matmul on NVIDIA's tensor cores: one operand is packed, and the other is read where it lies."""

import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from costmodels import DeviceInfo, Work
from kernels_cl.algorithm import GPU_KINDS, Algorithm
from kernels_cl.dtypes import ITEM_BYTES
from kernels_cl.kernel import Launch
from kernels_cl.matmul.on_tile import OnTile
from kernels_cl.matmul.problem import Matmul
from kernels_cl.matmul.product import Matrix, Product
from kernels_cl.matmul.staged import STAGES, Staged, takes
from kernels_cl.operand import ceil_div, round_up
from kernels_cl.tensor import tiles
from kernels_cl.tensor.tiles import TensorTile, kernel_of

SIZES: tiles.Sizes = {
    tiles.SPLIT: ((128, 128), (64, 64)),
    tiles.TF32: ((128, 256), (64, 128), (64, 64)),
    tiles.HALF: ((128, 256), (64, 128), (64, 64), (64, 32)),
}
_SOURCE = Path(__file__).with_suffix(".cl")
_PACK_SOURCE = _SOURCE.with_name("tensor_pack.cl")
_ELEMENTS, _RUNS, _PAIRS = range(3)


@dataclass(frozen=True, slots=True)
class Tensor(OnTile):
    """`sides` has the packed operand as B."""

    @property
    def name(self) -> str:
        return self.named(self.sides, self.tile.name)

    def rejected(self) -> str | None:
        return self.tile.cant_pack(self._lines())

    def resized(self, problem: Matmul) -> "Tensor | None":
        old = self.product
        new, sides = (problem.swapped if x.swapped else problem.straight for x in (old, self.sides))
        alike = (new.k, new.out.across) == (old.k, old.out.across) and new.results <= old.results
        return replace(self, product=new, sides=sides) if alike else None

    def scratch(self) -> Mapping[str, int]:
        return {**OnTile.scratch(self), "lines": self.tile.packed_bytes(self._lines())}

    def work(self) -> tuple[Work, ...]:
        p, sides, tile, lines = self.product, self.sides, self.tile, self._lines()
        steps, loads = p.split_k(self.splits, tile.k) // tile.k, _loads(sides, tile)
        groups = self.groups()
        counts = (
            steps,
            steps * sides.n / round_up(sides.n, tile.n),  # Zeros take less power, and less time.
            steps * (loads == _PAIRS),
            steps * (loads == _ELEMENTS),
            *self.ending_counts(),
        )
        b_bytes = self._distinct() * sides.n * p.k * ITEM_BYTES[p.dtype]
        b_bytes = min(b_bytes, p.input_bytes)
        plain = p.work(kernel_of(tile, _SOURCE).key, groups, counts, 0, 0, self.splits)
        main = (tile.work(plain, steps, b_bytes, lines), *self.combine_work())
        if sides.b_constant:
            return main
        pack, moved = self._pack(()), b_bytes + tile.packed_bytes(lines)
        along = (1, sides.b.down == 1, sides.b.down != 1 and sides.b.across != 1)
        return (Work(pack.kernel.key, pack.groups, along, 0, "float32", moved, moved), *main)

    def launches(self) -> tuple[Launch, ...]:
        p, sides, tile = self.product, self.sides, self.tile
        outer, inner = sides.distinct_b
        columns = struct.pack("i", round_up(sides.n, tile.n))
        pack = self._pack((sides.b_name, "lines", sides.pack_of_b(), columns))

        chunks = tile.packed_bytes(self._lines() // (outer * inner)) // 16
        packed = Matrix(outer=chunks * inner * (outer > 1), inner=chunks * (inner > 1))
        split_k = p.split_k(self.splits, tile.k)
        rest = p.but(a=sides.a, b=packed).arguments(self.splits, split_k)[2:]
        shape = struct.pack("4i", sides.m, sides.n, sides.swapped != p.swapped, _loads(sides, tile))
        arguments = ("b" if sides.swapped else "a", "lines", *rest, self.counts, shape)
        main = Launch(kernel_of(tile, _SOURCE), self.groups(), tile.items, arguments)
        return (pack, main, *self.combine_launches())

    def _pack(self, arguments: tuple[str | bytes, ...]) -> Launch:
        return self.tile.pack_launch(_PACK_SOURCE, self._lines(), arguments, self.sides.b_constant)

    def _distinct(self) -> int:
        outer, inner = self.sides.distinct_b
        return outer * inner

    def _lines(self) -> int:
        steps = ceil_div(self.sides.k, self.tile.k)
        return self._distinct() * self.tile.lines(self.sides.n, steps)


def _loads(sides: Product, tile: TensorTile) -> int:
    a, run = sides.a, tile.k // 8
    starts = a.offset | a.outer | a.inner
    if a.across == 1 and not (starts | a.down | sides.k) % run:
        return _RUNS
    return _PAIRS if a.down == 1 and not (starts | a.across | sides.m) % 2 else _ELEMENTS


def _worth_packing(problem: Matmul, sides: Product, tile: TensorTile) -> bool:
    """The smaller operand is, and so is a constant one, which needs no launch at each call. So is
    one not much larger, if the other is then read in runs and not in halves of words."""
    if sides is problem.tall or sides.b_constant:
        return True
    return tile.arithmetic == tiles.HALF and sides.n < 4 * sides.m and _loads(sides, tile) == _RUNS


def _candidates(problem: Matmul, device: DeviceInfo) -> Iterator[OnTile]:
    results = problem.swapped if problem.straight.out.down == 1 else problem.straight
    if takes(results):
        for tile in tiles.staged_tiles(problem, device, STAGES):
            yield from Staged(results, device, 1, results, tile).with_splits()
    for tile in tiles.tiles_for(problem, device, SIZES):
        for sides in (problem.straight, problem.swapped):
            if _worth_packing(problem, sides, tile):
                yield from Tensor(results, device, 1, sides, tile).with_splits()


ALGORITHM = Algorithm("matmul", Tensor.strategy, GPU_KINDS, _candidates)
