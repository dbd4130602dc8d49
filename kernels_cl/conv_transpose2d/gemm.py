"""Transposed convolution as a planned matmul and then col2im, on any device."""

import struct
from dataclasses import dataclass
from pathlib import Path

from costmodels import DeviceInfo, Work
from kernels_cl.compound import Compound
from kernels_cl.conv2d.candidate import arguments, streaming_build, streaming_launch, streaming_work
from kernels_cl.conv2d.cpu.cpu_blocks import at_most
from kernels_cl.conv_transpose2d.problem import ConvTranspose2d
from kernels_cl.dtypes import HALF_TYPES
from kernels_cl.kernel import Launch
from kernels_cl.matmul.problem import Matmul
from kernels_cl.operand import Operand, ceil_div

_SOURCE = Path(__file__).with_name("col2im.cl")
_GPU_CHANNELS = 8
_CPU_BLOCK = 4096


@dataclass(frozen=True, slots=True)
class Gemm(Compound):
    """The matmul multiplies each input by each tap once, whatever the stride or dilation."""

    strategy = "gemm"

    problem: ConvTranspose2d
    device: DeviceInfo

    @property
    def own_name(self) -> str:
        return "col2im"

    def rejected(self) -> str | None:
        problem = self.problem
        if problem.dtype in HALF_TYPES:
            return f"would round the parts of each sum to {problem.dtype}"
        if problem.by_group(problem.x, problem.groups) is None:
            return "needs an input whose rows follow each other in memory"
        return None

    def own_scratch(self) -> dict[str, int]:
        return {"columns": self._columns().buffer_bytes}

    def subproblem(self) -> Matmul:
        problem, columns = self.problem, self._columns()
        images, groups, rows, _ = columns.shape
        shape, strides = (
            (images, groups, rows, problem.channels),
            (0, problem.w.size // groups, 1, rows),
        )
        x = problem.by_group(problem.x, groups)
        assert x is not None, "it would have been rejected"
        # With one pixel in an image, the batch merges into the columns of one product.
        weights = problem.w.but(shape=shape, strides=strides)
        if columns.shape[3] == 1:
            weights = weights.but(shape=(1, *shape[1:]))
            x, columns = (each.transpose((3, 1, 2, 0)) for each in (x, columns))
        return Matmul(weights, x, columns, precision=problem.precision)

    def work(self) -> tuple[Work, ...]:
        problem, p, columns = self.problem, self.problem.product, self._columns()
        x = problem.axes[1]
        totals = (
            p.results * problem.mean_terms / problem.channels,
            p.results,
            p.results * min(x.tap_step, x.taps),
            columns.size,
            columns.size * (x.stride > 2 or x.length < 8),
            columns.size / x.length,
            p.results * len(p.addends),
            p.results * p.epilogue.transcendental,
        )
        moved = columns.buffer_bytes + problem.out.unique_bytes
        return (*self.solver.work(), streaming_work(self._col2im(), totals, moved))

    def launches(self) -> tuple[Launch, ...]:
        names = {"a": "w", "b": "x", "out": "columns"}
        return (*(launch.renamed(names) for launch in self.solver.launches()), self._col2im())

    def _columns(self) -> Operand:
        problem = self.problem
        images, _, rows, columns = problem.x.shape
        shape = (images, problem.groups, problem.product.m * problem.taps, rows * columns)
        return Operand.dense(problem.dtype, shape)

    def _col2im(self) -> Launch:
        problem, p = self.problem, self.problem.ungrouped
        images, channels, rows, columns = problem.out.shape
        given = (*arguments(problem, p, w=None, x=None), "columns")
        if self.device.kind != "cpu":
            kernel = streaming_build(_SOURCE, "col2im", p, self.device, CHANNELS=_GPU_CHANNELS)
            return streaming_launch(kernel, images * ceil_div(channels, _GPU_CHANNELS) * p.n, given)
        kernel = streaming_build(_SOURCE, "col2im", p, self.device, BLOCK_REALS=_CPU_BLOCK)
        wide = at_most(columns, _CPU_BLOCK)
        high = at_most(rows, _CPU_BLOCK // wide)
        share = at_most(channels, min(_CPU_BLOCK // (high * wide), 16))
        tasks = images * ceil_div(channels, share) * ceil_div(rows, high) * ceil_div(columns, wide)
        return streaming_launch(
            kernel, tasks, (*given, struct.pack("4i", high, wide, share, tasks))
        )
