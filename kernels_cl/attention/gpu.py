"""What the GPU's candidates share. `blocks.h` is the other half."""

import struct
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from costmodels import DeviceInfo, Work
from kernels_cl.algorithm import Candidate
from kernels_cl.attention.problem import BATCH_AXES, ERROR_BOUNDS, MAX_LENGTH, Attention
from kernels_cl.kernel import Kernel, Launch, kernel_at
from kernels_cl.operand import Operand, ceil_div

KEYS = 64
"""In a block."""
_FLAGGING, _FLAGGING_ITEMS = Path(__file__).with_name("flags.cl"), 128


@dataclass(frozen=True, slots=True)
class GpuCandidate(Candidate):
    """A work-group takes `rows` queries."""

    error_bounds = ERROR_BOUNDS

    problem: Attention
    device: DeviceInfo
    rows: int

    @property
    def tiles(self) -> int:
        return self.problem.batches * ceil_div(self.problem.queries, self.rows)

    def rejected(self) -> str | None:
        if self.tiles > (most := MAX_LENGTH // 512):
            return f"takes up to {most * self.rows:,} queries in all"
        return self.problem.too_large()

    def resized(self, problem: Attention) -> Self:
        return replace(self, problem=problem)

    def busiest(self, read: float) -> float:
        """The blocks of an average tile of the busiest unit, where that of all reads so many. Under
        a causal mask the longest tiles start first, and the others fill the units evenly."""
        p, units = self.problem, self.device.compute_units
        if p.reach is None or not self.tiles:
            return read
        longest = min(p.keys, max(0, p.queries + p.reach)) / KEYS
        return max(read * self.tiles / units, longest, read) / ceil_div(self.tiles, units)

    def main_work(self, kernel: Kernel, groups: int, counts: object, terms: float) -> Work:
        """A work-group multiplies its queries by so many terms of keys and values."""
        p = self.problem
        work = p.work(kernel.key, groups, counts, 2 * groups * self.rows * terms)
        return work._replace(moved_bytes=work.moved_bytes + groups * terms * p.q.item_bytes)


@dataclass(frozen=True, slots=True)
class Blocks:
    """Of keys and values, counted once where batches share them."""

    problem: Attention

    @property
    def each(self) -> int:
        return ceil_div(self.problem.keys, KEYS)

    @property
    def count(self) -> int:
        return self._batches().size * self.each

    def read_by(self, rows: int, skipping: bool) -> float:
        """A tile of so many queries, on average."""
        is_cut = skipping and self.problem.reach is not None
        return min(self.each, self.problem.seen(rows) / KEYS + 0.5) if is_cut else self.each

    def place(self) -> bytes:
        """The `Place` of each batch's first block."""
        strides = self._batches().broadcast_to(self.problem.q.shape[:BATCH_AXES]).strides
        return struct.pack("6q", 0, *(self.each * stride for stride in strides), 0, 0)

    def arguments(self, flags: str | None) -> tuple[str | bytes | None, ...]:
        """The first ones of a launch with a work-group for each."""
        return "k", "v", flags, self.problem.packed(self._batches().shape)

    def flagging(self) -> Launch:
        """The launch that writes `flags`."""
        return Launch(self._kernel(), self.count, _FLAGGING_ITEMS, self.arguments("flags"))

    def flagging_work(self) -> Work:
        p = self.problem
        width = p.widths[1] + p.widths[0] * p.softmax.adds
        size_bytes = self.count * KEYS * width * p.q.item_bytes
        return Work(self._kernel().key, self.count, (width,), 0, "float32", size_bytes, size_bytes)

    def _kernel(self) -> Kernel:
        return kernel_at(_FLAGGING, "flags", self.problem.dtype, ITEMS=_FLAGGING_ITEMS)

    def _batches(self) -> Operand:
        p = self.problem
        axes = zip(p.k.shape[:BATCH_AXES], p.k.strides, p.v.strides, strict=False)
        return Operand.dense("uint8", [length if k or v else 1 for length, k, v in axes])
