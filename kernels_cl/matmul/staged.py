"""16-bit matmul on tensor cores in one launch, with both operands read where they lie."""

import struct
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from costmodels import Work
from kernels_cl.kernel import Kernel, Launch
from kernels_cl.matmul.on_tile import OnTile
from kernels_cl.matmul.problem import Matmul
from kernels_cl.matmul.product import Matrix, Product
from kernels_cl.operand import round_up
from kernels_cl.tensor.tiles import Stages, staged_kernel

STAGES: Stages = {(128, 256): 4, (128, 192): 5, (128, 128): 3, (64, 128): 4, (64, 64): 6}
_SOURCE = Path(__file__).with_suffix(".cl")


@dataclass(frozen=True, slots=True)
class Staged(OnTile):
    @property
    def name(self) -> str:
        return self.named(self.product, self._kernel().name)

    def resized(self, problem: Matmul) -> Self | None:
        old = self.product
        new = problem.swapped if old.swapped else problem.straight
        alike = (new.k, new.out.across) == (old.k, old.out.across) and new.results <= old.results
        return replace(self, product=new, sides=new) if alike and takes(new) else None

    def work(self) -> tuple[Work, ...]:
        p, tile, groups = self.product, self.tile, self.groups()
        steps = p.split_k(self.splits, tile.k) // tile.k
        rows, columns = (n / round_up(n, side) for n, side in ((p.m, tile.m), (p.n, tile.n)))
        # Lines that straddle the cache's take longer, and zeros take less power and less time.
        straddling = (_pitch(p.a) % 64 > 0) * rows + (_pitch(p.b) % 64 > 0) * columns
        loads = (steps * n for n in (1, rows, columns, straddling, not takes(p, 8)))
        counts = *loads, *self.ending_counts()
        loaded = groups * steps * tile.k * (rows * tile.m + columns * tile.n)
        flops = groups * steps * tile.step_flops
        main = p.work(self._kernel().key, groups, counts, flops, loaded, self.splits)
        return (main._replace(arithmetic=tile.arithmetic), *self.combine_work())

    def launches(self) -> tuple[Launch, ...]:
        p = self.product
        given = p.arguments(self.splits, p.split_k(self.splits, self.tile.k))
        arguments = (*given, self.counts, struct.pack("i", not takes(p, 8)))
        main = Launch(self._kernel(), self.groups(), self.tile.items, arguments)
        return (main, *self.combine_launches())

    def _kernel(self) -> Kernel:
        return staged_kernel(self.tile, _SOURCE, "staged_", STAGES)


def takes(p: Product, run: int = 4) -> bool:
    """Whether both operands are whole runs of so many elements, each at a multiple of that."""
    a = (p.k, p.a.down) if p.a.across == 1 else (p.m if p.a.down == 1 else 1, p.a.across)
    b = (p.k, p.b.across) if p.b.down == 1 else (p.n if p.b.across == 1 else 1, p.b.down)
    return p.k > 0 and not any(n % run for n in (*a, *b, *p.a[:3], *p.b[:3]))


def _pitch(matrix: Matrix) -> int:
    return max(abs(matrix.down), abs(matrix.across))
