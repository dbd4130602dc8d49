"""Depthwise convolution on a CPU, for images with their channels last."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from costmodels import Work
from kernels_cl.conv2d.candidate import Sliding, arguments, cpu_launch
from kernels_cl.conv2d.geometry import Axis
from kernels_cl.conv2d.problem import BOTH_LAYOUTS
from kernels_cl.conv2d.strategy import Conv2dStrategy
from kernels_cl.kernel import Kernel, Launch, kernel_at
from kernels_cl.matmul.cpu_task import even_block
from kernels_cl.matmul.pack import Panels
from kernels_cl.matmul.product import Matrix
from kernels_cl.operand import ceil_div

_SOURCE = Path(__file__).with_suffix(".cl")
_PIXELS, _VECTORS = 4, 2
_TASKS_PER_THREAD = 4


@dataclass(frozen=True, slots=True)
class CpuDepthwise(Sliding):
    strategy = Conv2dStrategy.DIRECT.value
    layouts = BOTH_LAYOUTS

    width: int

    @property
    def name(self) -> str:
        return f"depthwise_last_{_VECTORS * self.width}"

    def rejected(self) -> str | None:
        problem = self.problem
        is_depthwise = problem.reads_channels_last and (problem.channels, self.product.m) == (1, 1)
        if not is_depthwise or problem.groups % self.width:
            return f"needs a group for each channel, and a multiple of {self.width} of them"
        return None

    def scratch(self) -> Mapping[str, int]:
        return {"panels": self._panels().bytes}

    def work(self) -> tuple[Work, ...]:
        problem, p = self.problem, self.product
        (y, x), tasks = problem.axes, ceil_div(self._rows(), self._share())
        across = ceil_div(x.out, _PIXELS)
        tiles = self._rows() * across * ceil_div(problem.groups, _VECTORS * self.width)
        rows = tiles * _taps_inside(y)
        terms, at_edge = rows * x.taps, min(1, 2 * bool(x.pad) / across)
        extras = (1, len(p.addends) > 1, p.epilogue.transcendental)
        totals = (terms, terms * at_edge, rows, self._rows(), *(tiles * each for each in extras))
        flops = 2 * terms * _PIXELS * _VECTORS * self.width
        counts = [total / tasks for total in totals]
        main = self.main_work(self._kernel().key, tasks, counts, flops, problem.x.size)
        return (*self._panels().work(), main)

    def launches(self) -> tuple[Launch, ...]:
        given = arguments(self.problem, self.problem.ungrouped, w=None)
        given += ("panels", struct.pack("i", self._share()))
        main = cpu_launch(self._kernel(), ceil_div(self._rows(), self._share()), given)
        return (*(launch.renamed({"b": "w"}) for launch in self._panels().launches()), main)

    def _rows(self) -> int:
        return self.problem.images * self.problem.out.shape[2]

    def _share(self) -> int:
        return even_block(self._rows(), _TASKS_PER_THREAD * self.device.compute_units, 1)

    def _kernel(self) -> Kernel:
        sizes = {"WIDTH": self.width, "PIXELS": _PIXELS, "VECTORS": _VECTORS}
        return kernel_at(_SOURCE, self.name, self.product.dtype, **sizes)

    def _panels(self) -> Panels:
        """The weights, with a column for each channel, are the `b` that matmul packs."""
        p, w = self.problem.ungrouped, self.problem.w
        weights = Matrix(w.offset, 0, 0, 1, self.problem.taps)
        product = p.but(n=p.m, b=weights, b_constant=w.constant)
        return Panels(product, self.device, 1, self.width)


def _taps_inside(axis: Axis) -> float:
    """For the mean output."""
    return sum(len(range(axis.out)[axis.joined_by(tap)[1]]) for tap in range(axis.taps)) / axis.out
