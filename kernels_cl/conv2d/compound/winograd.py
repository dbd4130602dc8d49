"""Winograd's convolution: three transforms around a planned, batched matmul, on any device.

The last transform sums a tile directly where `winograd_guard.h` finds it at risk.
"""

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple

from costmodels import DeviceInfo, Work
from kernels_cl.algorithm import GPU_KINDS, Algorithm
from kernels_cl.compound import Compound
from kernels_cl.conv2d.candidate import (
    arguments,
    streaming_build,
    streaming_items,
    streaming_launch,
    streaming_work,
    weight_arguments,
)
from kernels_cl.conv2d.problem import BOTH_LAYOUTS, Conv2d
from kernels_cl.conv2d.strategy import Conv2dStrategy
from kernels_cl.dtypes import arithmetic_of
from kernels_cl.kernel import Launch
from kernels_cl.matmul.cpu_task import width_of
from kernels_cl.matmul.problem import MAX_LENGTH, Matmul
from kernels_cl.operand import Operand, ceil_div, round_up

STAGES = ("filters", "inputs", "outputs")
"""Each names its buffer too."""

_GPU_SOURCE = Path(__file__).with_suffix(".cl")
_CPU_SOURCE = _GPU_SOURCE.with_name("cpu_winograd.cl")
_MAX_CHANNELS = 4096
"""The error grows with the root of the channels. Here it is 6e-6 in float32, on random data."""
_CPU_CHANNELS = 64
_CPU_RUN = 16
_GPU_ACROSS = 16
"""The tiles of a work-group."""


class Planes(NamedTuple):
    """A buffer of matrices, one for each element of a transformed square."""

    rows: int
    pitch: int
    plane: int


@dataclass(frozen=True, slots=True)
class Winograd(Compound):
    """Transformed values are kept in the type of the arithmetic, so float16 takes float32."""

    strategy = Conv2dStrategy.WINOGRAD.value
    layouts = BOTH_LAYOUTS
    error_bounds: ClassVar = {"float32": 1e-5, "float64": 2e-14}

    problem: Conv2d
    device: DeviceInfo
    tile: int

    @property
    def own_name(self) -> str:
        return f"winograd_{self.tile}x{self.tile}"

    def rejected(self) -> str | None:
        problem, g = self.problem, self.problem.geometry
        if (problem.w.shape[2:], g.stride, g.dilation) != ((3, 3), (1, 1), (1, 1)):
            return (
                f"needs a 3×3 window with stride and dilation 1, not {problem.w.shape[2:]} with "
                f"{g.stride} and {g.dilation}"
            )
        if problem.channels > _MAX_CHANNELS:
            return f"is accurate for {_MAX_CHANNELS} channels in a group, not {problem.channels}"
        if problem.channels_last:
            counts = problem.x.shape[1], problem.out.shape[1]
            width = width_of(problem.product, self.device)
            if not self._on_cpu or math.gcd(*counts) % width:
                return f"takes channels last only on a CPU, and in multiples of {width}"
        if (largest := max(self._planes(stage).plane for stage in STAGES)) > MAX_LENGTH:
            return f"transforms {MAX_LENGTH:,} squares at most, not {largest:,}"
        return None

    def own_scratch(self) -> dict[str, int]:
        problem, inputs = self.problem, self._planes("inputs")
        reals = {stage: (self.tile + 2) ** 2 * self._planes(stage).plane for stage in STAGES}
        if not self._on_cpu:
            slots = problem.groups * ceil_div(problem.channels, self._group()[1]) * inputs.pitch
        elif problem.groups > 1:
            slots = inputs.rows * inputs.pitch
        else:
            slots = inputs.rows * ceil_div(inputs.pitch, _CPU_CHANNELS)
        reals["peaks"] = slots * ((self.tile // 2) ** 2 + 1)
        reals["norms"] = 2 * problem.out.shape[1] + width_of(problem.product, self.device)
        return {name: count * problem.product.real_bytes for name, count in reals.items()}

    def subproblem(self) -> Matmul:
        problem, p = self.problem, self.problem.product
        c, m, tiles = problem.channels, p.m, self._tiles()

        def matrices(stage: str, rows: int, columns: int) -> Operand:
            _, pitch, plane = self._planes(stage)
            group = columns if self._on_cpu else rows * pitch
            shape = ((self.tile + 2) ** 2, problem.groups, rows, columns)
            constant = stage == "filters" and problem.w.constant
            return Operand(
                arithmetic_of(p.dtype), shape, (plane, group, pitch, 1), constant=constant
            )

        if self._on_cpu:
            operands = ("inputs", tiles, c), ("filters", c, m), ("outputs", tiles, m)
        else:
            tiles = round_up(tiles, 4)
            operands = ("filters", m, c), ("inputs", c, tiles), ("outputs", m, tiles)
        a, b, out = (matrices(*each) for each in operands)
        return Matmul(a, b, out)

    def work(self) -> tuple[Work, ...]:
        filters = () if self.problem.w.constant else (self._work("filters"),)
        return (*filters, self._work("inputs"), *self.solver.work(), self._work("outputs"))

    def launches(self) -> tuple[Launch, ...]:
        a, b = ("inputs", "filters") if self._on_cpu else ("filters", "inputs")
        names = {"a": a, "b": b, "out": "outputs"}
        product = (launch.renamed(names) for launch in self.solver.launches())
        return (self._launch("filters"), self._launch("inputs"), *product, self._launch("outputs"))

    @property
    def _on_cpu(self) -> bool:
        return self.device.kind == "cpu"

    def _tiles(self) -> int:
        images, _, rows, columns = self.problem.out.shape
        return images * ceil_div(rows, self.tile) * ceil_div(columns, self.tile)

    def _group(self) -> tuple[int, int]:
        """The tiles and the channels of a GPU's work-group."""
        across = min(_GPU_ACROSS, streaming_items(self.device))
        return across, streaming_items(self.device) // across

    def _planes(self, stage: str) -> Planes:
        problem = self.problem
        channels = (problem.x if stage == "inputs" else problem.out).shape[1]
        others = problem.channels if stage == "filters" else self._tiles()
        if not self._on_cpu:
            pitch = others if stage == "filters" else round_up(others, 8)
            return Planes(channels, pitch, channels * pitch)
        # Planes lie an odd number of cache lines apart, which spreads them over the cache's sets.
        pitch = round_up(channels, width_of(problem.product, self.device))
        return Planes(others, pitch, (ceil_div(others * pitch, 16) | 1) * 16)

    def _launch(self, stage: str) -> Launch:
        problem, planes = self.problem, self._planes(stage)
        name, sizes = f"{self.own_name}_{stage}", {"TILE": self.tile, "STAGE": STAGES.index(stage)}
        if self._on_cpu:
            source, sizes = _CPU_SOURCE, sizes | {"CHANNELS": _CPU_CHANNELS, "RUN": _CPU_RUN}
            row = planes.rows if stage == "filters" else ceil_div(problem.out.shape[3], self.tile)
            count = planes.rows // row * ceil_div(row, _CPU_RUN)
            count *= ceil_div(planes.pitch, _CPU_CHANNELS)
        else:
            across, down = self._group()
            source, sizes, groups = _GPU_SOURCE, sizes | {"ACROSS": across}, planes.rows
            if stage != "filters":
                groups = problem.groups * ceil_div(planes.rows // problem.groups, down)
                groups *= ceil_div(planes.pitch, across)
            count = groups * across * down
        if stage == "filters":
            given = weight_arguments(problem, problem.ungrouped)
        elif stage == "inputs":
            given = arguments(problem, problem.product, None, results=False)
        else:
            given = arguments(problem, problem.ungrouped)
        given += (
            stage,
            None if stage == "filters" else "peaks",
            None if stage == "inputs" else "norms",
            struct.pack("q4i", planes.plane, planes.pitch, count * self._on_cpu, problem.groups, 0),
        )
        kernel = streaming_build(source, name, problem.product, self.device, **sizes)
        return streaming_launch(kernel, count, given, stage == "filters" and problem.w.constant)

    def _work(self, stage: str) -> Work:
        problem, p, planes = self.problem, self.problem.product, self._planes(stage)
        squares, width = planes.rows * planes.pitch, problem.out.shape[3]
        totals = [float(squares), squares / math.sqrt(planes.pitch)]
        if stage != "filters":
            totals.append(squares / ceil_div(width, self.tile))
        if stage == "outputs":
            extras = (len(p.addends), p.epilogue.transcendental, width % 4 != 0, problem.channels)
            totals += (squares * extra for extra in extras)
        operand = {"filters": problem.w, "inputs": problem.x, "outputs": problem.out}[stage]
        moved = operand.unique_bytes + squares * (self.tile + 2) ** 2 * p.real_bytes
        work = streaming_work(self._launch(stage), totals, moved)
        apart = problem.channels_last and stage != "filters"
        return work._replace(kernel=work.kernel + "/last" * apart)


def _candidates(problem: Conv2d, device: DeviceInfo) -> Iterator[Winograd]:
    for tile in (4, 2) if problem.dtype == "float32" else (4,):
        yield Winograd(problem, device, tile)


ALGORITHM = Algorithm("conv2d", Winograd.strategy, ("cpu", *GPU_KINDS), _candidates)
