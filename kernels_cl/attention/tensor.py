"""Attention on NVIDIA's tensor cores: keys and values are packed, and scores stay in registers."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from costmodels import DeviceInfo, Work
from kernels_cl.algorithm import GPU_KINDS, Algorithm
from kernels_cl.attention.gpu import KEYS, Blocks, GpuCandidate
from kernels_cl.attention.problem import Attention
from kernels_cl.attention.staged import staged_candidates
from kernels_cl.kernel import Kernel, Launch, kernel_at
from kernels_cl.tensor import tiles
from kernels_cl.tensor.tiles import HALF, SPLIT, TensorTile, kernel_of

_SOURCE = Path(__file__).with_suffix(".cl")
_SIZES: Mapping[int, tiles.Sizes] = {
    64: {HALF: ((128, KEYS), (64, KEYS)), SPLIT: ((128, KEYS), (64, KEYS))},
    128: {HALF: ((128, KEYS), (64, KEYS)), SPLIT: ((128, KEYS),)},
}
"""For heads up to so wide. Wider ones wouldn't fit the registers."""
_PACK_ITEMS = 4 * KEYS


@dataclass(frozen=True, slots=True)
class Tensor(GpuCandidate):
    strategy = "tensor"

    tile: TensorTile
    width: int

    @property
    def name(self) -> str:
        return self._kernel().name

    def rejected(self) -> str | None:
        return GpuCandidate.rejected(self) or self.tile.cant_pack(self._lines())

    def scratch(self) -> Mapping[str, int]:
        flags = {} if self.problem.reach is None else {"flags": Blocks(self.problem).count}
        return {"lines": self.tile.packed_bytes(self._lines()), **flags}

    def work(self) -> tuple[Work, ...]:
        p, blocks, tile, lines = self.problem, Blocks(self.problem), self.tile, self._lines()
        read, causal = blocks.read_by(self.rows, True), p.reach is not None
        by_row = p.mask is not None and p.mask.strides[-2] != 0
        masks = (self.busiest(read) * n for n in (1, p.mask is not None, by_row))
        counts = *masks, causal, p.unaligned_width > 0
        source_bytes = p.k.unique_bytes + p.v.unique_bytes
        steps = read * self._steps()
        main = tile.work(
            self.main_work(self._kernel(), self.tiles, counts, 0), 0, source_bytes, lines
        )
        main = main._replace(
            flops=self.tiles * steps * tile.step_flops,
            moved_bytes=main.moved_bytes + self.tiles * steps * tile.packed_bytes(KEYS),
        )
        moved, turned = source_bytes + tile.packed_bytes(lines), p.k.strides[-1] != 1
        key = self._packing().key
        return Work(key, blocks.count, (1, causal, turned), 0, "float32", moved, moved), main

    def launches(self) -> tuple[Launch, ...]:
        p, blocks = self.problem, Blocks(self.problem)
        flags = None if p.reach is None else "flags"
        pack = Launch(
            self._packing(), blocks.count, _PACK_ITEMS, (*blocks.arguments(flags), "lines")
        )
        arguments = (*p.arguments(), flags, blocks.place(), "lines")
        return pack, Launch(self._kernel(), self.tiles, 2 * self.rows, arguments)

    def _steps(self) -> int:
        """For each block."""
        return 2 * self.width // self.tile.k

    def _lines(self) -> int:
        return Blocks(self.problem).count * self._steps() * KEYS

    def _kernel(self) -> Kernel:
        """A stage is so short that wgmma needs more of them in flight."""
        wgmma = self.tile.instruction == "wgmma"
        stages, lead = (8, 5) if wgmma and self.tile.planes == 1 else (4, 3)
        sizes = {"WARPS": self.rows // 16, "BLOCKS": 1, "WIDTH": self.width}
        sizes |= {"STAGES": stages, "LEAD": lead}
        if (self.width, self.rows, self.tile.planes) == (64, 128, 1):  # Two fit a unit.
            sizes["REGISTERS"] = 128
        return kernel_of(self.tile, _SOURCE, f"d{self.width}_", **sizes)

    def _packing(self) -> Kernel:
        sizes = {"ITEMS": _PACK_ITEMS, "PLANES": self.tile.planes, "WIDTH": self.width}
        source = _SOURCE.with_name("tensor_pack.cl")
        return kernel_at(source, f"d{self.width}_pack", self.problem.dtype, **sizes)


def _candidates(problem: Attention, device: DeviceInfo) -> Iterator[GpuCandidate]:
    yield from staged_candidates(problem, device)
    if width := next((each for each in _SIZES if each >= max(problem.widths)), None):
        for tile in tiles.tiles_for(problem, device, _SIZES[width]):
            yield Tensor(problem, device, tile.m, tile, width)


ALGORITHM = Algorithm(Attention.op, Tensor.strategy, GPU_KINDS, _candidates)
