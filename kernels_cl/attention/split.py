"""Attention for few queries on any GPU, as in decoding: work-groups share the keys out."""

import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from costmodels import DeviceInfo, Work
from kernels_cl.algorithm import GPU_KINDS, Algorithm
from kernels_cl.attention.gpu import GpuCandidate
from kernels_cl.attention.problem import MAX_WIDTH, Attention
from kernels_cl.dtypes import ITEM_BYTES, arithmetic_of
from kernels_cl.kernel import Kernel, Launch, kernel_at
from kernels_cl.matmul.tiled import group_too_large
from kernels_cl.operand import ceil_div

_SOURCE = Path(__file__).with_suffix(".cl")
_ROWS = (1, 4)
_GROUPS_PER_UNIT = (1, 2, 4, 8)
_MERGING_ITEMS = MAX_WIDTH // 4
"""No fewer can load a query."""
_FEWEST_MEMBERS = 8


@dataclass(frozen=True, slots=True)
class Split(GpuCandidate):
    strategy = "split"

    splits: int = 1

    @property
    def name(self) -> str:
        return f"rows_{self.rows}" + f"_split{self.splits}" * (self.splits > 1)

    @property
    def items(self) -> int:
        most = min(256 if self.device.is_roomy else 128, self.device.max_group_size)
        return max(_MERGING_ITEMS, 1 << most.bit_length() - 1)

    @property
    def depth(self) -> int:
        """As many keys and values as fit 32 registers of a work-item, or fewer where it has few."""
        registers = 32 // (1 + (self.rows > 1)) // (2 - self.device.is_roomy)
        return max(1, registers // (2 * ITEM_BYTES[self.problem.dtype]))

    @property
    def teams(self) -> int:
        return max(1, self.items // max(_FEWEST_MEMBERS, ceil_div(max(self.problem.widths), 4)))

    def rejected(self) -> str | None:
        return GpuCandidate.rejected(self) or group_too_large(self.items, 0, self.device)

    def scratch(self) -> Mapping[str, int]:
        return {"partial": self._partial_bytes()} if self.splits > 1 else {}

    def work(self) -> tuple[Work, ...]:
        p, (width, outs) = self.problem, self.problem.widths
        share, rows = ceil_div(p.keys, self.splits), min(self.rows, p.queries)
        rounds = ceil_div(share, self.depth * self.teams)
        loads = share * (width + outs), share * p.unaligned_width
        counts = rounds, *loads, rounds * width, rounds * (p.mask is not None), rows * self.teams
        groups = self.tiles * self.splits
        main = self.main_work(self._kernel(), groups, counts, share * (width + outs))
        if self.splits == 1:
            return (main,)
        size_bytes, steps = self._partial_bytes(), self.splits * ceil_div(outs, _MERGING_ITEMS)
        key, groups = self._merging().key, p.batches * p.queries
        return main, Work(key, groups, (steps,), 0, main.arithmetic, size_bytes, size_bytes)

    def launches(self) -> tuple[Launch, ...]:
        p, partial = self.problem, "partial" if self.splits > 1 else None
        arguments = (*p.arguments(), partial, struct.pack("i", self.splits))
        main = Launch(self._kernel(), self.tiles * self.splits, self.items, arguments)
        if self.splits == 1:
            return (main,)
        return main, Launch(self._merging(), p.batches * p.queries, _MERGING_ITEMS, arguments)

    def _partial_bytes(self) -> int:
        p = self.problem
        reals = p.batches * p.queries * self.splits * (p.widths[1] + 2)
        return reals * ITEM_BYTES[arithmetic_of(p.dtype)]

    def _kernel(self) -> Kernel:
        sizes = {"ROWS": self.rows, "ITEMS": self.items, "DEPTH": self.depth}
        sizes["FEWEST_MEMBERS"] = _FEWEST_MEMBERS
        return kernel_at(_SOURCE, f"split_{self.rows}", self.problem.dtype, **sizes)

    def _merging(self) -> Kernel:
        source = _SOURCE.with_name("merge.cl")
        return kernel_at(source, "merge", self.problem.dtype, ITEMS=_MERGING_ITEMS)


def _candidates(problem: Attention, device: DeviceInfo) -> Iterator[Split]:
    """With the splits that fill the device, down to a round of keys for each."""
    for rows in _ROWS[problem.queries > _ROWS[-1] :]:
        whole = Split(problem, device, rows)
        most = ceil_div(problem.keys, whole.depth * whole.teams)
        wanted = (n * device.compute_units // max(1, whole.tiles) for n in _GROUPS_PER_UNIT)
        for splits in sorted({1, *(max(1, min(each, most)) for each in wanted)}):
            yield replace(whole, splits=splits)


ALGORITHM = Algorithm(Attention.op, Split.strategy, GPU_KINDS, _candidates)
