"""Implicit GEMM on a GPU: the form for channels that fit its tiles, and the one for any shape."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Self

from costmodels import DeviceInfo, Work
from kernels_cl.algorithm import GPU_KINDS, Algorithm
from kernels_cl.conv2d.candidate import Sliding, arguments
from kernels_cl.conv2d.gpu.reorder import Reordered, reordered
from kernels_cl.conv2d.problem import Convolution
from kernels_cl.conv2d.strategy import Conv2dStrategy
from kernels_cl.conv2d.tensor_cores.tensor import (
    OnTensorCores,
    TensorImplicit,
    TensorImplicitComplex,
)
from kernels_cl.dtypes import tuned_as
from kernels_cl.kernel import Kernel, Launch, kernel_at
from kernels_cl.matmul.combine import gpu_split_counts
from kernels_cl.matmul.problem import MAX_LENGTH
from kernels_cl.matmul.tiled import Tile, group_too_large
from kernels_cl.operand import ceil_div

# A tile's work-items are a multiple of its columns, and those of one column get four terms or more.
_LARGE = Tile(128, 64, 16, 8, 8)
_WIDE = Tile(64, 128, 16, 8, 8)
_FLAT = Tile(32, 128, 16, 8, 4)
_SQUARE = Tile(64, 64, 16, 8, 4)
_NARROW = Tile(64, 32, 32, 8, 8, slices=4)
_SMALL = Tile(32, 32, 32, 4, 4, slices=4)
_PLAIN = Tile(64, 64, 16, 4, 4)
_LEAN = {
    _LARGE: Tile(64, 128, 8, 8, 4),
    _WIDE: Tile(32, 128, 8, 4, 4),
    _FLAT: Tile(32, 64, 16, 4, 4),
    _SQUARE: _PLAIN,
    _NARROW: Tile(64, 32, 32, 4, 4, slices=2),
}
"""What takes a tile's place on a device that isn't roomy."""


@dataclass(frozen=True, slots=True)
class OnTiles(Sliding):
    source: ClassVar[Path]
    tiles: ClassVar[Mapping[str, Sequence[Tile]]]

    tile: Tile
    weights: Reordered | None

    @classmethod
    def reorders(cls, problem: Convolution) -> bool:
        return problem.transposed

    @classmethod
    def offered(cls, problem: Convolution, device: DeviceInfo) -> Iterator[Self]:
        weights = reordered(problem, device) if cls.reorders(problem) else None
        p = weights.product if weights else problem.product
        for tile in cls.tiles[tuned_as(problem.dtype)]:
            tile = tile if device.is_roomy else _LEAN.get(tile, tile)
            whole = cls(p, device, 1, problem, tile, weights)
            yield whole
            if whole.rejected() is None:
                for splits in gpu_split_counts(p, whole._groups(), tile.k, device)[1:]:
                    yield replace(whole, splits=splits)

    def resized(self, problem: Convolution) -> Self | None:
        other = self.with_tile_for(problem)
        if other is None or self.weights is None:
            return other
        weights = reordered(problem, self.device)
        return replace(other, product=weights.product, weights=weights)

    @property
    def name(self) -> str:
        return self.product.candidate_name(f"{self.source.stem}_{self.tile.sizes}", self.splits)

    def rejected(self) -> str | None:
        if self.weights and self.weights.elements > MAX_LENGTH:
            return f"reorders {MAX_LENGTH:,} weights at most, not {self.weights.elements:,}"
        local_bytes = self.tile.local_reals * self.product.real_bytes + 32 * self.tile.k
        return group_too_large(self.tile.items, local_bytes, self.device)

    def scratch(self) -> Mapping[str, int]:
        partial = Sliding.scratch(self)
        if self.weights is None:
            return partial
        return {**partial, "reordered": self.weights.elements * self.problem.w.item_bytes}

    def work(self) -> tuple[Work, ...]:
        problem, p, tile, groups = self.problem, self.product, self.tile, self._groups()
        columns = problem.axes[1]
        longest = p.split_k(self.splits, tile.k) // tile.k
        steps = max(1.0, longest * problem.mean_terms / p.k)
        whole, stored = self.splits == 1, p.m / ceil_div(p.m, tile.m)
        counts = (
            longest,
            steps,
            steps * (not p.a_aligned),
            steps * min(8, abs(columns.step * columns.pitch) - 1),
            steps * (problem.taps == 1),
            stored,
            stored * min(8, columns.phases - 1),
            stored * (whole and not p.bare),
            stored * whole * p.residuals,
            stored * (whole and p.epilogue.transcendental),
        )
        terms = groups * steps * tile.k
        flops, loaded = 2 * terms * tile.m * tile.n, terms * (tile.m + tile.n)
        main = self.main_work(self._kernel().key, groups, counts, flops, loaded)
        return (*(self.weights.work if self.weights else ()), main, *self.combine_work())

    def launches(self) -> tuple[Launch, ...]:
        p, w = self.product, "reordered" if self.weights else "w"
        split_k = p.split_k(self.splits, self.tile.k)
        given = arguments(self.problem, p, w, "x", self.splits, split_k)
        main = Launch(self._kernel(), self._groups(), self.tile.items, given)
        return (*([self.weights.launch] if self.weights else ()), main, *self.combine_launches())

    def _groups(self) -> int:
        problem, tile = self.problem, self.tile
        pixels = problem.images * problem.phase_pixels
        tiles = ceil_div(self.product.m, tile.m) * ceil_div(pixels, tile.n)
        return problem.groups * problem.phases * tiles * self.splits

    def _kernel(self) -> Kernel:
        name = f"{self.source.stem}_{self.tile.sizes}"
        return kernel_at(self.source, name, self.product.dtype, **self.tile.defines)


@dataclass(frozen=True, slots=True)
class Implicit(OnTiles):
    strategy = Conv2dStrategy.IMPLICIT_GEMM.value
    source = Path(__file__).with_name("implicit.cl")
    tiles: ClassVar = {
        "float32": (_LARGE, _WIDE, _FLAT, _SQUARE, _NARROW, _SMALL),
        "float16": (_LARGE,),
        "float64": (_PLAIN,),
    }

    @classmethod
    def reorders(cls, problem: Convolution) -> bool:
        return problem.taps > 1

    def rejected(self) -> str | None:
        if (channels := self.problem.channels) % self.tile.k:
            return f"needs a multiple of {self.tile.k} input channels in a group, not {channels}"
        return OnTiles.rejected(self)


@dataclass(frozen=True, slots=True)
class ImplicitComplex(OnTiles):
    strategy = Conv2dStrategy.IMPLICIT_GEMM_COMPLEX.value
    source = Path(__file__).with_name("implicit_complex.cl")
    tiles: ClassVar = {
        "float32": (_LARGE, _WIDE, _FLAT, _SQUARE, _NARROW, _SMALL),
        "float16": (_LARGE, _SMALL),
        "float64": (_PLAIN,),
    }


def algorithm_of(op: str, portable: type[OnTiles], tensor: type[OnTensorCores]) -> Algorithm:
    def candidates(problem: Convolution, device: DeviceInfo) -> Iterator[Sliding]:
        yield from portable.offered(problem, device)
        yield from tensor.offered(problem, device)

    return Algorithm(op, portable.strategy, GPU_KINDS, candidates)


ALGORITHMS = tuple(
    algorithm_of("conv2d", *forms)
    for forms in ((ImplicitComplex, TensorImplicitComplex), (Implicit, TensorImplicit))
)
