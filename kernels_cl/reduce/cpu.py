"""Reductions on a CPU: a vector lane or whole vectors for each output, in one pass or two."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from costmodels import DeviceInfo
from kernels_cl.algorithm import Algorithm
from kernels_cl.matmul.cpu_task import blocks_for_threads, even_block
from kernels_cl.operand import Operand, ceil_div
from kernels_cl.parts import whole_parts
from kernels_cl.reduce.passes import Group, Item, Pass, TwoPass
from kernels_cl.reduce.problem import Reduce, along_rows

_STRIP = 256
"""Vectors of outputs whose running results stay in the first-level cache."""
_GROUPS_PER_THREAD = 16
_GATHERED_TERMS = 1024
_LEAST_PART = 1024


@dataclass(frozen=True, slots=True)
class CpuPass(Pass):
    @property
    def width(self) -> int:
        return max(2, self.device.vector_bytes // max(4, self.x.item_bytes))

    def shared(self, tasks: int) -> tuple[int, bytes]:
        """The work-groups, and how many neighbouring tasks each takes."""
        share = ceil_div(tasks, _GROUPS_PER_THREAD * self.device.compute_units)
        return ceil_div(tasks, share), struct.pack("q", share)


@dataclass(frozen=True, slots=True)
class LanePass(CpuPass):
    source = Path(__file__).with_name("cpu_item.cl")

    @property
    def name(self) -> str:
        return f"lanes_{self.width}"

    def rejected(self) -> str | None:
        length = self.x.shape[1]
        if self.x.strides[1] == 1 and length > _GATHERED_TERMS:
            return f"suits contiguous rows of at most {_GATHERED_TERMS:,} terms, not {length:,}"
        return Pass.rejected(self)

    def defines(self) -> Mapping[str, int]:
        return {"WIDTH": self.width, "STRIP": _STRIP}

    def grid(self) -> tuple[int, int, Sequence[bytes]]:
        groups, share = self.shared(self._tasks())
        return groups, 1, (struct.pack("i", self._strip()), share)

    def counts(self, groups: int) -> tuple[str, Sequence[float], float]:
        outer, length, inner = self.x.shape
        vectors = outer * ceil_div(inner, self.width) / groups
        steps, tasks = ceil_div(length, 8), self._tasks() / groups
        gathered = inner > 1 and self.x.strides[2] != 1
        counts = (
            vectors * steps,
            vectors * length * gathered,
            vectors * (length % 8),
            tasks * steps / self.parts,
            tasks * length / self.parts * (inner > self._strip()),
            self.results / groups,
            tasks,
        )
        return "", counts, 8 * self.width * vectors * steps

    def _strip(self) -> int:
        outer, _, inner = self.x.shape
        strips, vectors = ceil_div(inner, _STRIP * self.width), ceil_div(inner, self.width)
        strips = blocks_for_threads(strips, outer * self.parts, ceil_div(vectors, 2), self.device)
        return even_block(inner, strips, 2 * self.width)

    def _tasks(self) -> int:
        return self.x.shape[0] * self.parts * ceil_div(self.x.shape[2], self._strip())


@dataclass(frozen=True, slots=True)
class RowPass(CpuPass):
    source = Path(__file__).with_name("cpu_group.cl")

    @property
    def name(self) -> str:
        return f"rows_{self.width}"

    def rejected(self) -> str | None:
        if not along_rows(self.x):
            return "needs the terms of each output to be contiguous"
        return Pass.rejected(self)

    def defines(self) -> Mapping[str, int]:
        return {"WIDTH": self.width}

    def grid(self) -> tuple[int, int, Sequence[bytes]]:
        groups, share = self.shared(self.results)
        return groups, 1, (share,)

    def counts(self, groups: int) -> tuple[str, Sequence[float], float]:
        rows, block = self.results / groups, 8 * self.width
        tail = ceil_div(self.part_length % block, self.width)
        counts = (rows * (self.part_length // block), rows * tail, rows)
        return "", counts, rows * (self.part_length + block)


def _item(problem: Reduce, device: DeviceInfo) -> Iterator[Item]:
    x = problem.x
    lanes = x.transpose((2, 1, 0)) if x.shape[2] == 1 else x
    yield Item(problem, LanePass(lanes, problem.reduction, device, 1))


def _group(problem: Reduce, device: DeviceInfo) -> Iterator[Group]:
    yield Group(problem, RowPass(problem.x, problem.reduction, device, 1))


def _two_pass(problem: Reduce, device: DeviceInfo) -> Iterator[TwoPass]:
    def natural(x: Operand, parts: int = 1) -> Pass:
        return (RowPass if along_rows(x) else LanePass)(x, problem.reduction, device, parts)

    (outer, length, inner), threads = problem.x.shape, device.compute_units
    few = outer < 4 * threads
    parts = whole_parts(length, min(4 * threads, length // 32, length * inner // _LEAST_PART) * few)
    if parts > 1:
        yield TwoPass.of(problem, natural(problem.x, parts), natural)


ALGORITHMS = (
    Algorithm("reduce", Group.strategy, ("cpu",), _group),
    Algorithm("reduce", Item.strategy, ("cpu",), _item),
    Algorithm("reduce", TwoPass.strategy, ("cpu",), _two_pass),
)
