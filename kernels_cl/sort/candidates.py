"""Three ways to sort runs, which are then merged."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from costmodels import DeviceInfo, Work
from kernels_cl.algorithm import GPU_KINDS, Algorithm, Candidate
from kernels_cl.elements import Grid, part_counts
from kernels_cl.kernel import Kernel, Launch
from kernels_cl.operand import ceil_div
from kernels_cl.sort.problem import RUN_BUFFERS, Sort
from kernels_cl.sort.select import Select

_FOLDER = Path(__file__).parent
_MOST_INSERTED = 128
_CHUNK = 2**12
_SHORTEST_RADIX_RUN = 2**10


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
        return self.problem.too_long()

    def scratch(self) -> Mapping[str, int]:
        sizes = [self._level_bytes(level) for level in range(self._merges)]
        return {name: max(sizes[n::2]) for n, name in enumerate(RUN_BUFFERS) if sizes[n:]}

    def work(self) -> tuple[Work, ...]:
        p, (groups, _, each) = self.problem, self._grid()
        works = [p.work(self._kernel().key, groups, self._counts(each), p.flops)]
        for level in range(self._merges):
            (groups, _, each), size_bytes = self._merge_grid(level), 2 * self._level_bytes(level)
            counts = *self._merge_counts(level, each), size_bytes / groups
            sizes = size_bytes, size_bytes
            works.append(Work(self._merging().key, groups, counts, 0, p.dtype, *sizes))
        return tuple(works)

    def launches(self) -> tuple[Launch, ...]:
        launches = [self._launch(self._kernel(), self._grid(), 0, "spare", 0)]
        for level in range(self._merges):
            grid, source = self._merge_grid(level), RUN_BUFFERS[level % 2]
            launches.append(self._launch(self._merging(), grid, level, source, level + 1))
        return tuple(launches)

    @abstractmethod
    def _counts(self, each: int) -> tuple[float, ...]:
        """Of the first launch, whose work-items take so many runs."""

    def _merge_counts(self, level: int, each: int) -> tuple[float, ...]:
        held = self._held(level + 1)
        return each * min(self._chunk, held), each, each * math.log2(1 + held)

    def _grid(self) -> Grid:
        return self._grid_of(self.problem.x.shape[0] * self._runs(0))

    def _grid_of(self, tasks: int) -> Grid:
        return Grid.of(tasks, self.device)

    def _kernel(self) -> Kernel:
        return self.problem.kernel(_FOLDER / f"sort_{self.strategy}.cl", **self._sizes())

    def _sizes(self) -> dict[str, int]:
        return {"ITEMS": Grid.of(1, self.device).items}

    def _launch(self, kernel: Kernel, grid: Grid, level: int, source: str, made: int) -> Launch:
        runs = self.span << level, self._runs(level), self._held(level), self._chunk, grid.each
        scratch, sorting = self.scratch(), self.problem.pack(self.problem.x.shape[1], *runs)
        buffers = (name if name in scratch else None for name in (source, RUN_BUFFERS[made % 2]))
        out = "out" if made == self._merges else None
        return Launch(kernel, grid.groups, grid.items, ("x", *buffers, out, sorting))

    @property
    def _merges(self) -> int:
        return (self._runs(0) - 1).bit_length()

    @property
    def _chunk(self) -> int:
        """The entries that a task of a merger makes."""
        return _CHUNK

    def _runs(self, level: int) -> int:
        return ceil_div(self.problem.x.shape[1], self.span << level)

    def _held(self, level: int) -> int:
        return min(self.problem.keep, self.span << level)

    def _level_bytes(self, level: int) -> int:
        x = self.problem.x
        return x.shape[0] * self._runs(level) * self._held(level) * 2 * x.item_bytes

    def _merge_grid(self, level: int) -> Grid:
        chunks = ceil_div(self._held(level + 1), self._chunk)
        return self._grid_of(self.problem.x.shape[0] * self._runs(level + 1) * chunks)

    def _merging(self) -> Kernel:
        return self.problem.kernel(_FOLDER / "sort_merge.cl", **self._sizes())


@dataclass(frozen=True, slots=True)
class Insertion(Runs):
    strategy = "insertion"

    @classmethod
    def offered(cls, problem: Sort, device: DeviceInfo) -> Iterator[Self]:
        shortest = 16 * problem.keep if device.kind == "cpu" else problem.x.shape[1]
        return (cls(problem, device, span) for span in _spans(problem, shortest, device))

    def rejected(self) -> str | None:
        if self.problem.keep > _MOST_INSERTED:
            return f"keeps {_MOST_INSERTED} of a row at most, not {self.problem.keep:,}"
        return Runs.rejected(self)

    def scratch(self) -> Mapping[str, int]:
        return {RUN_BUFFERS[0]: self._level_bytes(0), **Runs.scratch(self)}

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
class Blocks(Runs):
    strategy = "blocks"

    @classmethod
    def offered(cls, problem: Sort, device: DeviceInfo) -> Iterator[Self]:
        items, terms = _team(problem, device)
        whole = 1 << (problem.x.shape[1] - 1).bit_length()
        yield cls(problem, device, max(terms, min(items * terms, whole)))

    def _counts(self, each: int) -> tuple[float, ...]:
        rounds = math.log2(self.span)
        return 1 + rounds, rounds**2, self._held(0) / self.span

    def _merge_counts(self, level: int, each: int) -> tuple[float, ...]:
        return math.log2(1 + self._held(level)), min(self._chunk, self._held(level + 1))

    @property
    def _chunk(self) -> int:
        return math.prod(_team(self.problem, self.device))

    def _grid(self) -> Grid:
        runs = self.problem.x.shape[0] * self._runs(0)
        return self._grid_of(ceil_div(runs, self._chunk // self.span))

    def _grid_of(self, tasks: int) -> Grid:
        return Grid(tasks, _team(self.problem, self.device)[0], 1)

    def _sizes(self) -> dict[str, int]:
        return dict(zip(("ITEMS", "TERMS"), _team(self.problem, self.device), strict=True))

    def _merging(self) -> Kernel:
        return self.problem.kernel(_FOLDER / "sort_merge_blocks.cl", **self._sizes())


def _team(problem: Sort, device: DeviceInfo) -> tuple[int, int]:
    """The work-items of a block, and the entries of each."""
    return min(256, 1 << device.max_group_size.bit_length() - 1), 32 // problem.x.item_bytes


def _spans(problem: Sort, shortest: int, device: DeviceInfo) -> list[int]:
    rows, length = problem.x.shape
    counts = part_counts(length // shortest, rows, device)
    return list(dict.fromkeys(ceil_div(length, each) for each in counts))


ALGORITHMS = (
    Algorithm(Sort.op, Radix.strategy, ("cpu",), Radix.offered),
    Algorithm(Sort.op, Blocks.strategy, GPU_KINDS, Blocks.offered),
    Algorithm(Sort.op, Select.strategy, GPU_KINDS, Select.offered),
    Algorithm(Sort.op, Insertion.strategy, ("cpu", *GPU_KINDS), Insertion.offered),
)
