"""Pooling of any shape on any device, one output at a time."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from costmodels import DeviceInfo, Work
from kernels_cl.algorithm import GPU_KINDS, Algorithm, Candidate
from kernels_cl.kernel import Kernel, Launch, kernel_at
from kernels_cl.operand import ceil_div
from kernels_cl.pool2d.problem import Pool2d

_SOURCE = Path(__file__).with_suffix(".cl")
_GROUPS_PER_THREAD = 8


@dataclass(frozen=True, slots=True)
class Pixels(Candidate):
    strategy = "pixels"

    problem: Pool2d
    items: int
    run: int

    def work(self) -> tuple[Work, ...]:
        problem, (rows, columns) = self.problem, self.problem.axes
        taps, mean = rows.taps * columns.taps, problem.pooling != "max"
        is_last = self.items > 1 and problem.out.strides[1] == 1
        apart = problem.x.strides[1] if is_last else columns.stride * columns.pitch
        spread = min(8, max(0, abs(apart) - 1))
        each = (taps, rows.taps, 1, taps * spread, mean * (rows.taps + columns.taps), mean)
        counts = (self.run * n for n in each)
        return (problem.work(self._kernel().key, self._groups(), counts, problem.flops),)

    def launches(self) -> tuple[Launch, ...]:
        arguments = ("x", "out", self.problem.pack(), struct.pack("q", self.run))
        return (Launch(self._kernel(), self._groups(), self.items, arguments),)

    def _groups(self) -> int:
        return ceil_div(self.problem.out.size, self.items * self.run)

    def _kernel(self) -> Kernel:
        return kernel_at(_SOURCE, self.name, self.problem.dtype, ITEMS=self.items)


def _candidates(problem: Pool2d, device: DeviceInfo) -> Iterator[Pixels]:
    if device.kind == "cpu":
        groups = _GROUPS_PER_THREAD * device.compute_units
        yield Pixels(problem, 1, ceil_div(problem.out.size, groups))
    else:
        yield Pixels(problem, min(256, device.max_group_size), 1)


ALGORITHM = Algorithm(Pool2d.op, Pixels.strategy, ("cpu", *GPU_KINDS), _candidates)
