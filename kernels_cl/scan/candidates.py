"""A work-item or a work-group for each line, or for each of its parts."""

import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from costmodels import DeviceInfo, Work
from kernels_cl.algorithm import GPU_KINDS, Algorithm, Candidate
from kernels_cl.elements import FOLDS, Grid, items_of, part_counts
from kernels_cl.kernel import Kernel, Launch
from kernels_cl.operand import ceil_div
from kernels_cl.scan.problem import Scan

_FOLDER = Path(__file__).parent
_CPU_COLUMNS = 128
_TERMS = 8
_SHORTEST_PART = 64
_MOST_PARTS = 1024


@dataclass(frozen=True, slots=True)
class Lines(Candidate):
    strategy = "item"

    problem: Scan
    device: DeviceInfo
    parts: int = 1

    @classmethod
    def offered(cls, problem: Scan, device: DeviceInfo) -> Iterator[Self]:
        length, whole = problem.x.shape[1], cls(problem, device)
        is_long = problem.x.shape[2] == 1 and length >= items_of(device) * _TERMS
        if is_long and device.kind != "cpu" and whole._step == 1:
            return  # A team reads such a line in whole runs, and work-items would thrash the cache.
        most = min(_MOST_PARTS, length // max(_SHORTEST_PART, whole._step))
        counts = part_counts(most, whole._tasks, device, ceil_div(whole._step, _TERMS))
        for parts in dict.fromkeys(ceil_div(length, ceil_div(length, n)) for n in counts):
            yield cls(problem, device, parts)

    @property
    def name(self) -> str:
        return self.strategy + f"_split{self.parts}" * (self.parts > 1)

    def scratch(self) -> Mapping[str, int]:
        x = self.problem.x
        size_bytes = x.shape[0] * self.parts * x.shape[2] * x.item_bytes
        return {"totals": size_bytes} if self.parts > 1 else {}

    def work(self) -> tuple[Work, ...]:
        x, (groups, _, each) = self.problem.x, self._grid()
        steps, terms = each * ceil_div(self._part_length, self._step), x.size / groups
        apart = abs(x.strides[2 if x.shape[2] > 1 and self._step == 1 else 1]) > 1
        counts = steps, terms, terms * apart, terms * (x.shape[2] > 1), each, each * self.parts
        key = self._kernel().key
        totals, scan = (
            self.problem.work(key, groups, (*counts, terms * n), x.size) for n in (0, 1)
        )
        totals = totals._replace(unique_bytes=x.unique_bytes, moved_bytes=x.unique_bytes)
        return (totals, scan)[self.parts == 1 :]

    def launches(self) -> tuple[Launch, ...]:
        x, (groups, items, each) = self.problem.x, self._grid()
        rest = self.parts, self._part_length, each, list(FOLDS).index(self.problem.fold)
        scan = struct.pack("11q", x.offset, *x.strides, *x.shape, *rest)
        passes = [("totals", None), ("totals", "out")] if self.parts > 1 else [(None, "out")]
        return tuple(Launch(self._kernel(), groups, items, ("x", *to, scan)) for to in passes)

    @property
    def _part_length(self) -> int:
        return ceil_div(self.problem.x.shape[1], self.parts)

    @property
    def _step(self) -> int:
        """The terms of a line that it takes at once."""
        return 1

    @property
    def _columns(self) -> int:
        return _CPU_COLUMNS if self.device.kind == "cpu" else 1

    @property
    def _tasks(self) -> int:
        outer, _, inner = self.problem.x.shape
        return outer * self.parts * ceil_div(inner, self._columns)

    def _grid(self) -> Grid:
        return Grid.of(self._tasks, self.device)

    def _kernel(self) -> Kernel:
        sizes = {"ITEMS": self._grid().items, "COLUMNS": self._columns}
        return self.problem.kernel(_FOLDER / "scan_lines.cl", **sizes)


@dataclass(frozen=True, slots=True)
class Teams(Lines):
    strategy = "group"

    def rejected(self) -> str | None:
        return f"takes under 2³¹ lines, not {self._tasks:,}" if self._tasks >= 2**31 else None

    @property
    def _step(self) -> int:
        return items_of(self.device) * _TERMS

    @property
    def _columns(self) -> int:
        return 1

    def _grid(self) -> Grid:
        return Grid(self._tasks, items_of(self.device), 1)

    def _kernel(self) -> Kernel:
        sizes = {"ITEMS": items_of(self.device), "TERMS": _TERMS}
        return self.problem.kernel(_FOLDER / "scan_teams.cl", **sizes)


ALGORITHMS = (
    Algorithm(Scan.op, Lines.strategy, ("cpu", *GPU_KINDS), Lines.offered),
    Algorithm(Scan.op, Teams.strategy, GPU_KINDS, Teams.offered),
)
