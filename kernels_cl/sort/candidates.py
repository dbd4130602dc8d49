"""Three ways to sort runs, which are then merged."""

import math
import struct
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from costmodels import DeviceInfo, Work
from kernels_cl.algorithm import GPU_KINDS, Algorithm, Candidate
from kernels_cl.elements import Grid, items_of, part_counts
from kernels_cl.kernel import Kernel, Launch
from kernels_cl.operand import ceil_div
from kernels_cl.sort.problem import Sort

_FOLDER = Path(__file__).parent
_MOST_INSERTED = 128
_BLOCK = 1024
_CPU_CHUNK, _GPU_CHUNK = 2**12, 8
_SHORTEST_RADIX_RUN = 2**10
_BUFFERS = ("even_runs", "odd_runs")


@dataclass(frozen=True, slots=True)
class Runs(Candidate):
    """At level n, a run is of `span << n` elements."""

    problem: Sort
    device: DeviceInfo
    span: int

    @property
    def name(self) -> str:
        return self.strategy + f"_split{self._runs(0)}" * (self._merges > 0)

    def rejected(self) -> str | None:
        length = self.problem.x.shape[1]
        return f"takes rows of under 2³² elements, not {length:,}" if length >= 2**32 else None

    def scratch(self) -> Mapping[str, int]:
        sizes = [self._level_bytes(level) for level in range(self._merges)]
        return {name: max(sizes[n::2]) for n, name in enumerate(_BUFFERS) if sizes[n:]}

    def work(self) -> tuple[Work, ...]:
        p, (groups, _, each) = self.problem, self._grid()
        works = [p.work(self._kernel().key, groups, self._counts(each), p.flops)]
        for level in range(self._merges):
            (groups, _, each), held = self._merge_grid(level), self._held(level + 1)
            chunk, size_bytes = min(self._chunk, held), 2 * self._level_bytes(level)
            counts = each * chunk, each, each * math.log2(1 + held), size_bytes / groups
            sizes = size_bytes, size_bytes
            works.append(Work(self._merging().key, groups, counts, 0, p.dtype, *sizes))
        return tuple(works)

    def launches(self) -> tuple[Launch, ...]:
        launches = [self._launch(self._kernel(), self._grid(), 0, "spare", 0)]
        for level in range(self._merges):
            grid, source = self._merge_grid(level), _BUFFERS[level % 2]
            launches.append(self._launch(self._merging(), grid, level, source, level + 1))
        return tuple(launches)

    @abstractmethod
    def _counts(self, each: int) -> tuple[float, ...]:
        """Of the first launch, whose work-items take so many runs."""

    def _grid(self) -> Grid:
        return Grid.of(self.problem.x.shape[0] * self._runs(0), self.device)

    def _kernel(self) -> Kernel:
        sizes = {"ITEMS": self._grid().items, "BLOCK": _BLOCK}
        return self.problem.kernel(_FOLDER / f"sort_{self.strategy}.cl", **sizes)

    def _launch(self, kernel: Kernel, grid: Grid, level: int, source: str, made: int) -> Launch:
        p, x, scratch = self.problem, self.problem.x, self.scratch()
        runs = self.span << level, self._runs(level), self._held(level), self._chunk, grid.each
        sorting = struct.pack("12q", x.offset, *x.strides, *x.shape, p.keep, p.descending, *runs)
        buffers = (name if name in scratch else None for name in (source, _BUFFERS[made % 2]))
        out = "out" if made == self._merges else None
        return Launch(kernel, grid.groups, grid.items, ("x", *buffers, out, sorting))

    @property
    def _merges(self) -> int:
        return (self._runs(0) - 1).bit_length()

    @property
    def _chunk(self) -> int:
        return _CPU_CHUNK if self.device.kind == "cpu" else _GPU_CHUNK

    def _runs(self, level: int) -> int:
        return ceil_div(self.problem.x.shape[1], self.span << level)

    def _held(self, level: int) -> int:
        return min(self.problem.keep, self.span << level)

    def _level_bytes(self, level: int) -> int:
        x = self.problem.x
        return x.shape[0] * self._runs(level) * self._held(level) * 2 * x.item_bytes

    def _merge_grid(self, level: int) -> Grid:
        chunks = ceil_div(self._held(level + 1), self._chunk)
        return Grid.of(self.problem.x.shape[0] * self._runs(level + 1) * chunks, self.device)

    def _merging(self) -> Kernel:
        return self.problem.kernel(_FOLDER / "sort_merge.cl", ITEMS=Grid.of(1, self.device).items)


@dataclass(frozen=True, slots=True)
class Insertion(Runs):
    strategy = "insertion"

    @classmethod
    def offered(cls, problem: Sort, device: DeviceInfo) -> Iterator[Self]:
        for span in _spans(problem, 16 * problem.keep, device):
            yield cls(problem, device, span)

    def rejected(self) -> str | None:
        if self.problem.keep > _MOST_INSERTED:
            return f"keeps {_MOST_INSERTED} of a row at most, not {self.problem.keep:,}"
        return Runs.rejected(self)

    def scratch(self) -> Mapping[str, int]:
        return {_BUFFERS[0]: self._level_bytes(0), **Runs.scratch(self)}

    def _counts(self, each: int) -> tuple[float, ...]:
        held = self._held(0)
        inserted = each * held * (1 + math.log(self.span / held))
        return each * self.span, inserted, inserted * held, each


@dataclass(frozen=True, slots=True)
class Radix(Runs):
    strategy = "radix"

    @classmethod
    def offered(cls, problem: Sort, device: DeviceInfo) -> Iterator[Self]:
        for span in _spans(problem, _SHORTEST_RADIX_RUN, device):
            yield cls(problem, device, span)

    def scratch(self) -> Mapping[str, int]:
        spare_bytes = self._grid().groups * 4 * self.span * self.problem.x.item_bytes
        return {"spare": spare_bytes, **Runs.scratch(self)}

    def _counts(self, each: int) -> tuple[float, ...]:
        return each * self.span, each, each * self._held(0), each * self.span * math.log2(self.span)


@dataclass(frozen=True, slots=True)
class Bitonic(Runs):
    strategy = "bitonic"

    @classmethod
    def offered(cls, problem: Sort, device: DeviceInfo) -> Iterator[Self]:
        yield cls(problem, device, min(_BLOCK, 1 << (problem.x.shape[1] - 1).bit_length()))

    def _counts(self, each: int) -> tuple[float, ...]:
        sizes = self.span.bit_length() - 1
        return 1 + sizes * (sizes + 1) / 2, self._held(0) / self.span

    def _grid(self) -> Grid:
        runs = self.problem.x.shape[0] * self._runs(0)
        return Grid(ceil_div(runs, _BLOCK // self.span), items_of(self.device), 1)


def _spans(problem: Sort, shortest: int, device: DeviceInfo) -> list[int]:
    rows, length = problem.x.shape
    counts = part_counts(length // shortest, rows, device)
    return list(dict.fromkeys(ceil_div(length, each) for each in counts))


ALGORITHMS = (
    Algorithm(Sort.op, Radix.strategy, ("cpu",), Radix.offered),
    Algorithm(Sort.op, Bitonic.strategy, GPU_KINDS, Bitonic.offered),
    Algorithm(Sort.op, Insertion.strategy, ("cpu", *GPU_KINDS), Insertion.offered),
)
