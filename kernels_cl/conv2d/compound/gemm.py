"""Convolution as im2col and then a planned matmul, on any device."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from costmodels import DeviceInfo, Work
from kernels_cl.algorithm import GPU_KINDS, Algorithm
from kernels_cl.compound import Compound
from kernels_cl.conv2d.candidate import arguments, streaming_build, streaming_launch, streaming_work
from kernels_cl.conv2d.problem import BOTH_LAYOUTS, FEW_CHANNELS, Conv2d
from kernels_cl.conv2d.strategy import Conv2dStrategy
from kernels_cl.kernel import Launch
from kernels_cl.matmul.cpu_task import even_block, width_of
from kernels_cl.matmul.problem import Matmul
from kernels_cl.offers import applicable
from kernels_cl.operand import Operand, ceil_div

_SOURCE = Path(__file__).with_name("im2col.cl")
_INNER_SHARE = 8
"""Chunks leave one part in this many of the room to the matmul."""


@dataclass(frozen=True, slots=True)
class Gemm(Compound):
    """It works in chunks of `images` images and `rows` rows, which share one column buffer.

    All chunks are of one size, so the last along an axis overlaps the one before it.
    """

    strategy = Conv2dStrategy.GEMM.value
    layouts = BOTH_LAYOUTS

    problem: Conv2d
    device: DeviceInfo
    images: int
    rows: int

    @property
    def own_name(self) -> str:
        if self._in_place():
            return "pointwise"
        return "im2col" + f"_{self.images}x{self.rows}" * (self._chunks() > 1)

    def rejected(self) -> str | None:
        problem = self.problem
        in_planes = problem.channels <= FEW_CHANNELS and self.device.kind != "cpu"
        if problem.channels_last and not (problem.groups == 1 and (in_planes or self._in_place())):
            return "takes channels last only for a 1×1 window with no stride, padding or groups"
        return None

    def own_scratch(self) -> dict[str, int]:
        return {} if self._in_place() else {"columns": self._bytes(self.images, self.rows)}

    def within(self, scratch_bytes: int) -> Self | None:
        if self.problem.channels_last:
            return None
        images, _, rows, _ = self.problem.out.shape
        room = scratch_bytes - scratch_bytes // _INNER_SHARE
        if (most := room // self._bytes(1, rows)) > 0:
            return replace(self, images=even_block(images, ceil_div(images, most), 1))
        row_bytes = self._bytes(1, 2) - self._bytes(1, 1)
        if (most := (room - self._bytes(1, 0)) // row_bytes) > 0:
            return replace(self, images=1, rows=even_block(rows, ceil_div(rows, most), 1))
        return None

    def subproblem(self) -> Matmul:
        product = self._matmul(self._part(0, 0))
        if not self.problem.channels_last:
            return product
        # Pixels become rows, so that the weights are the packed operand.
        operands = product.b, product.a, product.out.but(layout="strided"), *product.addends
        x, w, out, *addends = (each.transpose((0, 1, 3, 2)) for each in operands)
        turned = Matmul.of(x, w, out, tuple(addends), product.epilogue)
        assert turned is not None, "two batch axes always merge into two"
        return turned

    def work(self) -> tuple[Work, ...]:
        if self._in_place():
            return self.solver.work()
        part = self._part(0, 0)
        x, size_bytes = part.axes[1], self._bytes(self.images, self.rows)
        elements = size_bytes / part.x.item_bytes
        jump, combs = x.step * x.pitch, elements / part.product.n * ceil_div(x.out, 8)
        totals = [elements, elements * (jump == 2), elements * (jump not in (1, 2)), combs]
        totals += (combs * self.rows, elements / part.taps)
        read = part.x.unique_bytes * self.rows / self.problem.out.shape[2]
        im2col = streaming_work(self._im2col(part), totals, size_bytes + read)
        return (im2col, *self.solver.work()) * self._chunks()

    def launches(self) -> tuple[Launch, ...]:
        x = "x" if self._in_place() else "columns"
        names = dict(zip("ab", (x, "w") if self.problem.channels_last else ("w", x), strict=True))
        if self._in_place():
            return tuple(each.renamed(names) for each in self.solver.launches())
        images, _, rows, _ = self.problem.out.shape
        launches = []
        for image in range(0, images, self.images):
            for row in range(0, rows, self.rows):
                part = self._part(min(image, images - self.images), min(row, rows - self.rows))
                inner = self.solver
                if image or row:
                    others = applicable(self._matmul(part), self.device)
                    inner = next(each for each in others if each.name == inner.name)
                launches.append(self._im2col(part))
                launches += (each.renamed(names) for each in inner.launches())
        return tuple(launches)

    def _in_place(self) -> Operand | None:
        """A 1×1 window that visits every pixel has the input itself for its columns."""
        problem, g = self.problem, self.problem.geometry
        plain = problem.taps == 1 and g.stride == (1, 1) and not any(g.padding)
        return problem.x_by_group if plain else None

    def _chunks(self) -> int:
        images, _, rows, _ = self.problem.out.shape
        return ceil_div(images, self.images) * ceil_div(rows, self.rows)

    def _part(self, image: int, row: int) -> Conv2d:
        if self._chunks() == 1:
            return self.problem
        return self.problem.part(range(image, image + self.images), range(row, row + self.rows))

    def _pitch(self, rows: int) -> int:
        spill = width_of(self.problem.product, self.device) if self.device.kind == "cpu" else 0
        return rows * self.problem.out.shape[3] + spill

    def _bytes(self, images: int, rows: int) -> int:
        x = self.problem.x
        return images * x.shape[1] * self.problem.taps * self._pitch(rows) * x.item_bytes

    def _matmul(self, part: Conv2d) -> Matmul:
        out, *addends = part.results(part.groups)
        (images, groups, m, n), k = out.shape, part.channels * part.taps
        weights = part.w.but(shape=(images, groups, m, k), strides=(0, m * k, k, 1))
        columns = self._in_place()
        if columns is None:
            columns = Operand.dense(out.dtype, (images, groups, k, self._pitch(self.rows)))
            columns = columns.but(shape=(images, groups, k, n))
        return Matmul(weights, columns, out, tuple(addends), part.epilogue, part.precision)

    def _im2col(self, part: Conv2d) -> Launch:
        p, channels = part.product, part.x.shape[1]
        kernel = streaming_build(_SOURCE, "im2col", p, self.device)
        if self.device.kind == "cpu":
            share = min(channels, ceil_div(4096, p.n))
            count = part.images * ceil_div(channels, share) * part.w.shape[2]
        else:
            share, items = min(channels, 4), dict(kernel.defines)["ITEMS"]
            count = ceil_div(part.images * p.n, items) * items * ceil_div(channels, share)
        sizes = (struct.pack("i", value) for value in (self._pitch(self.rows), share))
        given = (*arguments(part, p, w=None, results=False), "columns", *sizes)
        return streaming_launch(kernel, count, given)


def _candidates(problem: Conv2d, device: DeviceInfo) -> Iterator[Gemm]:
    yield Gemm(problem, device, problem.images, problem.out.shape[2])


ALGORITHM = Algorithm("conv2d", Gemm.strategy, ("cpu", *GPU_KINDS), _candidates)
