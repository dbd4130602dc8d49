"""Pooling on a CPU, down the window's rows first and then along its columns."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from costmodels import DeviceInfo, Work
from kernels_cl.algorithm import Algorithm, Candidate
from kernels_cl.kernel import Kernel, Launch, kernel_at
from kernels_cl.operand import ceil_div, round_up
from kernels_cl.pool2d.problem import Pool2d

_SOURCE = Path(__file__).with_suffix(".cl")
_LINE = 4096
_GROUPS_PER_THREAD = 4


@dataclass(frozen=True, slots=True)
class Separable(Candidate):
    strategy = "separable"

    problem: Pool2d
    width: int
    share: int

    def rejected(self) -> str | None:
        if self.problem.axes[1].pitch != 1:
            return "needs the columns of x to be contiguous"
        if self._used() > _LINE:
            return f"holds a padded row of {_LINE:,} elements, not {self._used():,}"
        return None

    def work(self) -> tuple[Work, ...]:
        problem, (rows, columns) = self.problem, self.problem.axes
        read, written = (ceil_div(each, self.width) for each in (columns.length, columns.out))
        each = (
            read * rows.taps,
            written * columns.taps,
            written * columns.taps * (columns.stride > 2),
            written * (problem.pooling != "max"),
            columns.out * (columns.out < self.width),
            1,
        )
        counts = [self.share * n for n in each]
        flops = self._groups() * self.width * (counts[0] + counts[1])
        return (problem.work(self._kernel().key, self._groups(), counts, flops),)

    def launches(self) -> tuple[Launch, ...]:
        sizes = struct.pack("q", self.share), struct.pack("i", self._used())
        return (
            Launch(self._kernel(), self._groups(), 1, ("x", "out", self.problem.pack(), *sizes)),
        )

    def _used(self) -> int:
        """As far as a whole vector of windows reaches, or a vector that starts in the image."""
        a, width = self.problem.axes[1], self.width
        reach = (max(a.out, width) + 1) * a.stride + a.taps * a.dilation
        return round_up(max(reach, a.pad + a.length, a.out) + width, width)

    def _groups(self) -> int:
        return ceil_div(self.problem.out.size // self.problem.out.shape[3], self.share)

    def _kernel(self) -> Kernel:
        return kernel_at(_SOURCE, self.name, self.problem.dtype, WIDTH=self.width, LINE=_LINE)


def _candidates(problem: Pool2d, device: DeviceInfo) -> Iterator[Separable]:
    width = max(2, device.vector_bytes // max(4, problem.x.item_bytes))
    rows = problem.out.size // problem.out.shape[3]
    yield Separable(problem, width, ceil_div(rows, _GROUPS_PER_THREAD * device.compute_units))


ALGORITHM = Algorithm(Pool2d.op, Separable.strategy, ("cpu",), _candidates)
