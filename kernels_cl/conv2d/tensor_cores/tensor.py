"""Both implicit GEMMs on NVIDIA's tensor cores. The weights are packed, and the inputs gathered."""

import math
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Self

from costmodels import DeviceInfo, Work
from kernels_cl.conv2d.candidate import Sliding, arguments, streaming_work, weight_arguments
from kernels_cl.conv2d.problem import Convolution
from kernels_cl.conv2d.strategy import Conv2dStrategy
from kernels_cl.kernel import Kernel, Launch
from kernels_cl.matmul.combine import gpu_split_counts
from kernels_cl.operand import ceil_div, round_up
from kernels_cl.tensor import tiles
from kernels_cl.tensor.tiles import TensorTile, kernel_of

_SOURCE = Path(__file__).with_suffix(".cl")
_PACK_SOURCE = _SOURCE.with_name("tensor_pack.cl")


@dataclass(frozen=True, slots=True)
class OnTensorCores(Sliding):
    """A tile has `m` pixels and `n` output channels."""

    ragged: ClassVar[bool]
    sizes: ClassVar[tiles.Sizes]

    tile: TensorTile

    @classmethod
    def offered(cls, problem: Convolution, device: DeviceInfo) -> Iterator[Self]:
        for tile in tiles.tiles_for(problem, device, cls.sizes):
            yield (whole := cls(problem.product, device, 1, problem, tile))
            if whole.rejected() is None and tile.n < 2 * max(problem.product.m, 32):
                padded = problem.product.but(k=whole._steps() * tile.k)
                most = tiles.MOST_GROUPS_PER_UNIT
                counts = gpu_split_counts(padded, whole._groups(), tile.k, device, most)
                yield from (replace(whole, splits=splits) for splits in counts[1:])
                yield from whole.joined(counts, whole._steps())

    resized = Sliding.with_tile_for

    @property
    def name(self) -> str:
        return self.named(self.product, self._kernel().name)

    def rejected(self) -> str | None:
        if not self.ragged and (channels := self.problem.channels) % self.tile.k:
            return f"needs a multiple of {self.tile.k} input channels in a group, not {channels}"
        return self.tile.cant_pack(self._lines())

    def scratch(self) -> Mapping[str, int]:
        joining = self.tile.joining_scratch(self._groups(), self.splits) if self.joins else {}
        return {**Sliding.scratch(self), **joining, "lines": self.tile.packed_bytes(self._lines())}

    def work(self) -> tuple[Work, ...]:
        problem, p, tile, lines = self.problem, self.product, self.tile, self._lines()
        columns, longest = problem.axes[1], ceil_div(self._steps(), self.splits)
        steps = max(1.0, longest * problem.mean_terms / p.k)
        whole, stored = self.finishes, p.m / ceil_div(p.m, tile.n)
        counts = (
            longest,
            steps,
            steps * min(8, abs(columns.step * columns.pitch) - 1),
            steps * (problem.taps == 1),
            stored,
            stored * min(8, columns.phases - 1),
            stored * (whole and not p.bare),
            stored * whole * p.residuals,
            stored * (whole and p.epilogue.transcendental),
            self.joins,
            self.joins * self.splits,
        )
        plain = self.main_work(self._kernel().key, self._groups(), counts, 0, 0)
        w_bytes = problem.w.unique_bytes
        main = (tile.work(plain, steps, w_bytes, lines), *self.combine_work())
        if problem.w.constant:
            return main
        totals = (lines, problem.w.size * min(32, problem.taps))
        pack = streaming_work(self._pack(()), totals, w_bytes + tile.packed_bytes(lines))
        return (pack._replace(kernel=pack.kernel + "/transposed" * problem.transposed), *main)

    def launches(self) -> tuple[Launch, ...]:
        problem, p, tile = self.problem, self.product, self.tile
        columns, steps = (struct.pack("i", x) for x in (round_up(p.m, tile.n), self._steps()))
        pack = self._pack((*weight_arguments(problem, p), "lines", columns, steps))
        split_k = ceil_div(self._steps(), self.splits) * tile.k
        given = (*arguments(problem, p, "lines", "x", self.splits, split_k), self.counts, steps)
        main = Launch(self._kernel(), self._groups(), tile.items, given)
        return (pack, main, *self.combine_launches())

    def _pack(self, given: tuple[str | bytes | None, ...]) -> Launch:
        return self.tile.pack_launch(_PACK_SOURCE, self._lines(), given, self.problem.w.constant)

    def _steps(self) -> int:
        """Of the largest phase, with the channels padded to whole runs."""
        problem, k = self.problem, self.tile.k
        taps = math.prod(axis.phase_taps for axis in problem.axes)
        return ceil_div(round_up(problem.channels, k // 8) * taps, k)

    def _lines(self) -> int:
        slots = math.prod(min(axis.taps, axis.tap_step) for axis in self.problem.axes)
        return self.problem.groups * slots * self.tile.lines(self.product.m, self._steps())

    def _groups(self) -> int:
        problem, tile = self.problem, self.tile
        pixels = problem.images * problem.phase_pixels
        count = ceil_div(self.product.m, tile.n) * ceil_div(pixels, tile.m)
        return problem.groups * problem.phases * count * self.splits

    def _kernel(self) -> Kernel:
        prefix = "implicit_complex_" if self.ragged else "implicit_"
        return kernel_of(self.tile, _SOURCE, prefix, RAGGED=int(self.ragged))


@dataclass(frozen=True, slots=True)
class TensorImplicit(OnTensorCores):
    strategy = Conv2dStrategy.IMPLICIT_GEMM.value
    ragged = False
    sizes: ClassVar = {
        tiles.SPLIT: ((128, 128), (64, 64), (64, 32)),
        tiles.TF32: ((128, 256), (64, 128), (64, 64)),
        tiles.HALF: ((64, 128), (64, 32)),
    }


@dataclass(frozen=True, slots=True)
class TensorImplicitComplex(OnTensorCores):
    strategy = Conv2dStrategy.IMPLICIT_GEMM_COMPLEX.value
    ragged = True
    sizes: ClassVar = dict.fromkeys((tiles.SPLIT, tiles.TF32, tiles.HALF), ((64, 64),))
