"""Three ways to keep two work-items from writing one row: owners, copies, and sorting."""

import math
import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from costmodels import DeviceInfo, Work
from kernels_cl.algorithm import GPU_KINDS, Algorithm, Candidate
from kernels_cl.compound import Compound
from kernels_cl.elements import FOLDS, Grid, part_counts
from kernels_cl.kernel import Kernel, Launch
from kernels_cl.operand import Operand, ceil_div
from kernels_cl.scatter.problem import Scatter
from kernels_cl.sort import Sort

_FOLDER = Path(__file__).parent
_SHORTEST_PART = 32


@dataclass(frozen=True, slots=True)
class Owners(Candidate):
    """Each task reads every index, and takes those of its own range of rows."""

    strategy = "owners"

    problem: Scatter
    device: DeviceInfo
    parts: int = 1
    ranges: int = 1

    @property
    def name(self) -> str:
        splits = self.parts * self.ranges
        return self.strategy + f"_split{splits}" * (splits > 1)

    def scratch(self) -> Mapping[str, int]:
        base = self.problem.base
        return {"copies": self.parts * base.size * base.item_bytes} if self.parts > 1 else {}

    def work(self) -> tuple[Work, ...]:
        p, (groups, _, each) = self.problem, self._grid()
        read = each * ceil_div(p.index.size, self.parts)
        terms = read * self._columns / self.ranges
        filled = each * self._columns * ceil_div(p.base.shape[0], self.ranges)
        counts = read, terms, filled, read * (self.ranges > 1), terms * math.log2(1 + p.base.size)
        main = p.work(_kernel(p, self.device, "owned").key, groups, counts, p.flops)
        if self.parts == 1:
            return (main,)
        (groups, _, each), size_bytes = Grid.of(p.base.size, self.device), self.scratch()["copies"]
        key, counts_of_join = _kernel(p, self.device, "join").key, (each * self.parts, each)
        return main, Work(key, groups, counts_of_join, 0, p.dtype, size_bytes, size_bytes)

    def launches(self) -> tuple[Launch, ...]:
        p, own = self.problem, "copies" if self.parts > 1 else None
        grids = {"owned": self._grid(), "join": Grid.of(p.base.size, self.device)}
        cuts = self.parts, self.ranges, self._columns
        both = [_launch(p, self.device, name, grid, own, cuts) for name, grid in grids.items()]
        return tuple(both[: 1 + (self.parts > 1)])

    @property
    def _columns(self) -> int:
        return self.problem.base.shape[1] if self.device.kind == "cpu" else 1

    def _grid(self) -> Grid:
        blocks = self.problem.base.shape[1] // self._columns
        return Grid.of(self.parts * self.ranges * blocks, self.device)


@dataclass(frozen=True, slots=True)
class Histogram(Owners):
    """Each task folds a part of the indices into a copy of the result."""

    strategy = "histogram"


@dataclass(frozen=True, slots=True)
class Sorted(Compound):
    strategy = "sorted"

    problem: Scatter
    device: DeviceInfo

    @property
    def own_name(self) -> str:
        return self.strategy

    def subproblem(self) -> Sort:
        index = self.problem.index
        return Sort(
            Operand("int64", (1, index.size), (0, *index.strides), index.offset), index.size
        )

    def own_scratch(self) -> dict[str, int]:
        return {"order": 8 * self.problem.index.size}

    def work(self) -> tuple[Work, ...]:
        p = self.problem
        (groups, _, each), count = Grid.of(p.base.size, self.device), p.index.size
        counts = each * (1 + count / p.base.shape[0]), each * math.log2(1 + count), each
        last = p.work(_kernel(p, self.device, "sorted").key, groups, counts, p.flops)
        return (*self.solver.work(), last)

    def launches(self) -> tuple[Launch, ...]:
        sorting = (each.renamed({"x": "index", "out": "order"}) for each in self.solver.launches())
        grid = Grid.of(self.problem.base.size, self.device)
        return (*sorting, _launch(self.problem, self.device, "sorted", grid, "order", (1, 1, 1)))


def _kernel(problem: Scatter, device: DeviceInfo, name: str) -> Kernel:
    return problem.kernel(_FOLDER / f"scatter_{name}.cl", ITEMS=Grid.of(1, device).items)


def _launch(
    p: Scatter, device: DeviceInfo, name: str, grid: Grid, own: str | None, cuts: tuple[int, ...]
) -> Launch:
    places = (n for each in (p.base, p.index, p.terms) for n in (each.offset, *each.strides))
    rest = *p.base.shape, p.index.size, *cuts, grid.each, list(FOLDS).index(p.fold)
    arguments = "base", "index", "terms", own, "out", struct.pack("16q", *places, *rest)
    return Launch(_kernel(p, device, name), grid.groups, grid.items, arguments)


def _owners(problem: Scatter, device: DeviceInfo) -> Iterator[Owners]:
    tasks = 1 if device.kind == "cpu" else problem.base.shape[1]
    for ranges in part_counts(problem.base.shape[0], tasks, device):
        yield Owners(problem, device, ranges=ranges)


def _histograms(problem: Scatter, device: DeviceInfo) -> Iterator[Histogram]:
    """With no copy that is larger than its part."""
    tasks = 1 if device.kind == "cpu" else problem.base.shape[1]
    most = problem.index.size // max(_SHORTEST_PART, problem.base.shape[0])
    for parts in part_counts(most, tasks, device)[1:] if problem.fold != "last" else ():
        yield Histogram(problem, device, parts=parts)


ALGORITHMS = (
    Algorithm(Scatter.op, Owners.strategy, ("cpu", *GPU_KINDS), _owners),
    Algorithm(Scatter.op, Histogram.strategy, ("cpu", *GPU_KINDS), _histograms),
    Algorithm(Scatter.op, Sorted.strategy, GPU_KINDS, lambda *given: [Sorted(*given)]),
)
