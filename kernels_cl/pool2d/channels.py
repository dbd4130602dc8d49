"""Pooling on a CPU for float32 images with their channels last."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from costmodels import DeviceInfo, Work
from kernels_cl.algorithm import Algorithm, Candidate
from kernels_cl.kernel import Kernel, Launch, kernel_at
from kernels_cl.operand import ceil_div
from kernels_cl.pool2d.problem import Pool2d

_SOURCE = Path(__file__).with_suffix(".cl")
_VECTORS = 4
_GROUPS_PER_THREAD = 4


@dataclass(frozen=True, slots=True)
class Channels(Candidate):
    strategy = "channels"

    problem: Pool2d
    width: int
    share: int

    def work(self) -> tuple[Work, ...]:
        problem, (rows, columns) = self.problem, self.problem.axes
        whole, rest = divmod(problem.x.shape[1], _VECTORS * self.width)
        taps, parts = (
            rows.taps * columns.taps,
            (whole, ceil_div(rest, self.width), rest % self.width),
        )
        each = (*(taps * n for n in parts), sum(parts), problem.pooling != "max", 1)
        counts = [self.share * columns.out * n for n in each]
        return (problem.work(self._kernel().key, self._groups(), counts, problem.flops),)

    def launches(self) -> tuple[Launch, ...]:
        arguments = ("x", "out", self.problem.pack(), struct.pack("q", self.share))
        return (Launch(self._kernel(), self._groups(), 1, arguments),)

    def _groups(self) -> int:
        images, _, rows, _ = self.problem.out.shape
        return ceil_div(images * rows, self.share)

    def _kernel(self) -> Kernel:
        return kernel_at(_SOURCE, self.name, self.problem.dtype, WIDTH=self.width)


def _candidates(problem: Pool2d, device: DeviceInfo) -> Iterator[Channels]:
    if problem.dtype == "float32" and problem.x.strides[1] == problem.out.strides[1] == 1:
        images, _, rows, _ = problem.out.shape
        share = ceil_div(images * rows, _GROUPS_PER_THREAD * device.compute_units)
        yield Channels(problem, max(2, device.vector_bytes // 4), share)


ALGORITHM = Algorithm(Pool2d.op, Channels.strategy, ("cpu",), _candidates)
