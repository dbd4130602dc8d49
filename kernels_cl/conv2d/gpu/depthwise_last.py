"""Depthwise convolution on a GPU, with the channels last."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from costmodels import DeviceInfo, Work
from kernels_cl.algorithm import GPU_KINDS, Algorithm
from kernels_cl.conv2d.candidate import Sliding, arguments, streaming_items
from kernels_cl.conv2d.gpu.reorder import Reordered, reordered
from kernels_cl.conv2d.problem import BOTH_LAYOUTS, Convolution
from kernels_cl.conv2d.strategy import Conv2dStrategy
from kernels_cl.kernel import Kernel, Launch, kernel_at
from kernels_cl.operand import Operand, ceil_div

_SOURCE = Path(__file__).with_suffix(".cl")
_RUNS = {0: 4, 3: 7, 5: 7, 7: 7}
"""The outputs of a work-item, by the width of the windows that the kernel is built for."""


@dataclass(frozen=True, slots=True)
class DepthwiseLast(Sliding):
    strategy = Conv2dStrategy.DIRECT.value
    layouts = BOTH_LAYOUTS

    @property
    def name(self) -> str:
        return _SOURCE.stem + f"_{self._taps()}" * bool(self._taps())

    def rejected(self) -> str | None:
        if (self.problem.channels, self.product.m) != (1, 1) or not self.problem.lies_in_runs(4):
            return "needs a group for each channel, and a multiple of 4 of them"
        return None

    def scratch(self) -> Mapping[str, int]:
        return {"reordered": self.problem.w.size * self.problem.w.item_bytes}

    def work(self) -> tuple[Work, ...]:
        problem, p, groups = self.problem, self.product, self._groups()
        (rows, columns), taps = problem.axes, problem.taps
        strided = taps * rows.stride * columns.stride
        counts = rows.taps, taps, strided, p.residuals, p.epilogue.transcendental
        terms = groups * streaming_items(self.device) * taps * 4 * _RUNS[self._taps()]
        main = self.main_work(self._kernel().key, groups, counts, 2 * terms, terms)
        return (*self._weights().work, main)

    def launches(self) -> tuple[Launch, ...]:
        given = arguments(self.problem, self.product, "reordered")
        main = Launch(self._kernel(), self._groups(), streaming_items(self.device), given)
        return self._weights().launch, main

    def _weights(self) -> Reordered:
        """By tap and then by channel, as those of one filter over all channels would be."""
        p, (channels, _, *window) = self.problem, self.problem.w.shape
        one = Operand.dense(p.dtype, (1, channels, *window))
        out = p.out.but(shape=(p.images, 1, *p.out.shape[2:]))
        w, geometry = p.w.but(shape=one.shape, strides=one.strides), replace(p.geometry, groups=1)
        return reordered(replace(p, w=w, out=out, geometry=geometry, addends=()), self.device)

    def _groups(self) -> int:
        images, channels, rows, columns = self.problem.out.shape
        items = images * channels // 4 * rows * ceil_div(columns, _RUNS[self._taps()])
        return ceil_div(items, streaming_items(self.device))

    def _taps(self) -> int:
        columns = self.problem.axes[1]
        return columns.taps * (columns.taps in _RUNS and columns.stride == columns.dilation == 1)

    def _kernel(self) -> Kernel:
        taps, items = self._taps(), streaming_items(self.device)
        sizes = {"ITEMS": items, "TAPS": taps, "RUN": _RUNS[taps]}
        return kernel_at(_SOURCE, self.name, self.product.dtype, **sizes)


def _candidates(problem: Convolution, device: DeviceInfo) -> Iterator[DepthwiseLast]:
    if problem.channels_last:
        yield DepthwiseLast(problem.product, device, 1, problem)


ALGORITHM = Algorithm("conv2d", DepthwiseLast.strategy, GPU_KINDS, _candidates)
