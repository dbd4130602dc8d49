"""The first few of each row on a GPU, by launches that each leave fewer entries."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from costmodels import DeviceInfo, Work
from kernels_cl.algorithm import Candidate
from kernels_cl.elements import items_of
from kernels_cl.kernel import Kernel, Launch
from kernels_cl.operand import ceil_div
from kernels_cl.sort.problem import RUN_BUFFERS, Sort

_SPANS = (2**12, 2**14, 2**16)
"""Later launches take the first."""


@dataclass(frozen=True, slots=True)
class Select(Candidate):
    strategy = "select"

    problem: Sort
    device: DeviceInfo
    runs: int

    @classmethod
    def offered(cls, problem: Sort, device: DeviceInfo) -> Iterator[Self]:
        """A longer span has to leave each unit a few groups, which hide each other's waits."""
        rows, length = problem.x.shape
        *fewer, most = sorted({ceil_div(length, span) for span in _SPANS})
        filling = (runs for runs in fewer if rows * runs >= 3 * device.compute_units)
        return (cls(problem, device, runs) for runs in (*filling, most))

    @property
    def name(self) -> str:
        return self.strategy + f"_split{self.runs}" * (self.runs > 1)

    def rejected(self) -> str | None:
        if (keep := self.problem.keep) > (most := items_of(self.device)):
            return f"keeps {most} of a row at most, not {keep:,}"
        if (groups := self.problem.x.shape[0] * self.runs) >= 2**31:
            return f"takes under 2³¹ runs, not {groups:,}"
        return self.problem.too_long()

    def scratch(self) -> Mapping[str, int]:
        x, later = self.problem.x, zip(RUN_BUFFERS, self._levels()[1:], strict=False)
        return {name: x.shape[0] * length * 2 * x.item_bytes for name, (length, _) in later}

    def work(self) -> tuple[Work, ...]:
        p, works = self.problem, []
        for level, (length, runs) in enumerate(self._levels()):
            groups, span = p.x.shape[0] * runs, length / runs
            counts = span, span * min(1, level), span * p.keep, p.keep, p.keep**2
            size_bytes = p.x.shape[0] * length * p.x.item_bytes * min(2, 1 + level)
            sizes = size_bytes, size_bytes
            works.append(Work(self._kernel().key, groups, counts, 0, p.dtype, *sizes))
        return tuple(works)

    def launches(self) -> tuple[Launch, ...]:
        p, launches = self.problem, []
        for level, (length, runs) in enumerate(self._levels()):
            source = RUN_BUFFERS[(level - 1) % 2] if level else None
            to = (RUN_BUFFERS[level % 2], None) if runs > 1 else (None, "out")
            sorting = p.pack(length, ceil_div(length, runs), runs, p.keep, 0, 0)
            grid = p.x.shape[0] * runs, items_of(self.device)
            launches.append(Launch(self._kernel(), *grid, ("x", source, *to, sorting)))
        return tuple(launches)

    def _levels(self) -> list[tuple[int, int]]:
        """The length of each launch's rows, and their runs."""
        levels = [(self.problem.x.shape[1], self.runs)]
        while (runs := levels[-1][1]) > 1:
            length = runs * self.problem.keep
            levels.append((length, ceil_div(length, _SPANS[0])))
        return levels

    def _kernel(self) -> Kernel:
        source = Path(__file__).with_name("sort_select.cl")
        return self.problem.kernel(source, ITEMS=items_of(self.device))
