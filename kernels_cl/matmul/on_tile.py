"""What the products on tensor cores have in common. `tensor_tile.h` is the other half."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

from kernels_cl.matmul.combine import SplitCandidate, gpu_split_counts
from kernels_cl.matmul.product import Product
from kernels_cl.operand import ceil_div
from kernels_cl.tensor.tiles import MOST_GROUPS_PER_UNIT, TensorTile


@dataclass(frozen=True, slots=True)
class OnTile(SplitCandidate):
    """`product` has contiguous rows of results, if it can. `sides` has the tile's rows for A."""

    strategy = "tensor"

    sides: Product
    tile: TensorTile

    def with_splits(self) -> Iterator[Self]:
        yield self
        if self.rejected() is None and self.tile.n < 2 * max(self.sides.n, 33):
            sizes = self.groups(), self.tile.k, self.device, MOST_GROUPS_PER_UNIT
            counts = gpu_split_counts(self.product, *sizes)
            yield from (replace(self, splits=splits) for splits in counts[1:])
            if not 4 * self.tile.items % self.tile.n:  # All work-items have as many sums to join.
                yield from self.joined(counts, ceil_div(self.product.k, self.tile.k))

    def scratch(self) -> Mapping[str, int]:
        if self.joins:
            return self.tile.joining_scratch(self.groups(), self.splits)
        return SplitCandidate.scratch(self)

    def groups(self) -> int:
        sides, tile = self.sides, self.tile
        return sides.batches * ceil_div(sides.m, tile.m) * ceil_div(sides.n, tile.n) * self.splits

    def ending_counts(self) -> tuple[float, ...]:
        p, whole = self.product, self.finishes
        stored = p.results * self.splits / (self.groups() * self.tile.m * self.tile.n)
        return (
            stored,
            stored * (not (whole and p.out_aligned)),
            stored * whole * len(p.addends),
            stored * whole * p.residuals,
            stored * (whole and p.epilogue.transcendental),
            self.joins,
            self.joins * self.splits,
        )
