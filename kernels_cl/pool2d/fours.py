"""Pooling on a GPU for images with their channels last."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from costmodels import DeviceInfo, Work
from kernels_cl.algorithm import GPU_KINDS, Algorithm, Candidate
from kernels_cl.conv2d.problem import has_channels_last
from kernels_cl.kernel import Kernel, Launch, kernel_at
from kernels_cl.operand import Operand, ceil_div
from kernels_cl.pool2d.problem import Pool2d

_SOURCE = Path(__file__).with_suffix(".cl")
_ITEMS = 256


@dataclass(frozen=True, slots=True)
class Fours(Candidate):
    strategy = "fours"

    problem: Pool2d

    def work(self) -> tuple[Work, ...]:
        problem, (rows, columns) = self.problem, self.problem.axes
        counts = rows.taps * columns.taps, rows.taps, problem.pooling != "max"
        return (problem.work(self._kernel().key, self._groups(), counts, problem.flops),)

    def launches(self) -> tuple[Launch, ...]:
        return (Launch(self._kernel(), self._groups(), _ITEMS, ("x", "out", self.problem.pack())),)

    def _groups(self) -> int:
        return ceil_div(self.problem.out.size, 4 * _ITEMS)

    def _kernel(self) -> Kernel:
        return kernel_at(_SOURCE, self.name, self.problem.dtype, ITEMS=_ITEMS)


def _lies_in_fours(x: Operand) -> bool:
    steps = (x.strides[axis] for axis in (0, 2, 3))
    return (
        x.strides[1] == 1 and 0 < x.size < 2**31 and not math.gcd(x.offset, x.shape[1], *steps) % 4
    )


def _candidates(problem: Pool2d, device: DeviceInfo) -> Iterator[Fours]:
    if has_channels_last(device, problem.dtype) and all(
        map(_lies_in_fours, problem.operands.values())
    ):
        yield Fours(problem)


ALGORITHM = Algorithm(Pool2d.op, Fours.strategy, GPU_KINDS, _candidates)
