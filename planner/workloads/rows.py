"""A row of a workload for each operation: its arguments, and the function to plan."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from kernels_cl.reduce.problem import REDUCTIONS
from planner.api.operations import convolutions
from planner.ir.graph import Spec
from planner.workloads.cells import Cells

OUTPUT_PADS = ("output_pad_h", "output_pad_w")
_PERIOD = 1_000_003


@dataclass(frozen=True)
class Row(ABC):
    op: ClassVar[str]
    required: ClassVar[tuple[str, ...]]
    """The columns that it can't do without."""
    optional: ClassVar[tuple[str, ...]]

    line: int
    dtype: str
    name: str = field(default="", kw_only=True)

    @classmethod
    @abstractmethod
    def of(cls, line: int, dtype: str, cells: Cells) -> Self: ...

    @property
    @abstractmethod
    def specs(self) -> tuple[Spec, ...]: ...

    @abstractmethod
    def function(self, *arrays: Any) -> Any: ...

    def arrays(self) -> list[NDArray[Any]]:
        """Random arguments. Large ones repeat, since drawing them would outlast the work."""
        rng = np.random.default_rng(self.line)
        sizes = [min(_PERIOD, math.prod(spec.shape)) for spec in self.specs]
        periods = [(rng.random(size, np.float32) - 0.5).astype(self.dtype) for size in sizes]
        return [np.resize(each, spec.shape) for each, spec in zip(periods, self.specs, strict=True)]


@dataclass(frozen=True)
class MatmulRow(Row):
    """C (m × n) = A (m × k) times B (k × n). A transposed operand is stored transposed."""

    op = "matmul"
    required = ("m", "n", "k")
    optional = ("trans_a", "trans_b")

    m: int
    n: int
    k: int
    trans_a: bool
    trans_b: bool

    @classmethod
    def of(cls, line: int, dtype: str, cells: Cells) -> Self:
        m, n, k = map(cells.size, cls.required)
        return cls(line, dtype, m, n, k, cells.flag("trans_a"), cells.flag("trans_b"))

    @property
    def specs(self) -> tuple[Spec, ...]:
        a = (self.k, self.m) if self.trans_a else (self.m, self.k)
        b = (self.n, self.k) if self.trans_b else (self.k, self.n)
        return Spec(a, self.dtype), Spec(b, self.dtype)

    def function(self, *arrays: Any) -> Any:
        a, b = arrays
        return (a.T if self.trans_a else a) @ (b.T if self.trans_b else b)


@dataclass(frozen=True)
class Conv2dRow(Row):
    op = "conv2d"
    required = ("in_channels", "height", "width", "out_channels", "kernel_h", "kernel_w")
    optional: ClassVar[tuple[str, ...]] = (
        *("batch", "groups", "stride_h", "stride_w"),
        *("pad_h", "pad_w", "dilation_h", "dilation_w"),
    )

    x: tuple[int, ...]
    out_channels: int
    window: tuple[int, int]
    options: dict[str, Any]

    @classmethod
    def of(cls, line: int, dtype: str, cells: Cells) -> Self:
        x = (cells.size("batch", 1), *map(cells.size, cls.required[:3]))
        row = cls(
            line, dtype, x, cells.size("out_channels"), cells.pair("kernel"), cls._options(cells)
        )
        channels, groups = (x[1], row.out_channels), row.options["groups"]
        if any(count % groups for count in channels):
            cells.refuse("groups", f"a divisor of both channel counts, {channels}")
        return row

    @classmethod
    def _options(cls, cells: Cells) -> dict[str, Any]:
        steps = {"stride": cells.pair("stride", 1), "dilation": cells.pair("dilation", 1)}
        return {**steps, "padding": cells.pair("pad", 0, 0), "groups": cells.size("groups", 1)}

    @property
    def specs(self) -> tuple[Spec, ...]:
        w = (self.out_channels, self.x[1] // self.options["groups"], *self.window)
        return Spec(self.x, self.dtype), Spec(w, self.dtype)

    def function(self, *arrays: Any) -> Any:
        return convolutions.conv2d(*arrays, **self.options)


@dataclass(frozen=True)
class ConvTranspose2dRow(Conv2dRow):
    op = "conv_transpose2d"
    optional = (*Conv2dRow.optional, *OUTPUT_PADS)

    @classmethod
    def _options(cls, cells: Cells) -> dict[str, Any]:
        return {**super()._options(cells), "output_padding": cells.pair("output_pad", 0, 0)}

    @property
    def specs(self) -> tuple[Spec, ...]:
        w = (self.x[1], self.out_channels // self.options["groups"], *self.window)
        return Spec(self.x, self.dtype), Spec(w, self.dtype)

    def function(self, *arrays: Any) -> Any:
        return convolutions.conv_transpose2d(*arrays, **self.options)


@dataclass(frozen=True)
class ReduceRow(Row):
    """The input is (outer, length, inner), reduced along the middle axis."""

    op = "reduce"
    required = ("length",)
    optional = ("outer", "inner", "reduction")

    reduction: str
    x: tuple[int, int, int]

    @classmethod
    def of(cls, line: int, dtype: str, cells: Cells) -> Self:
        x = cells.size("outer", 1), cells.size("length"), cells.size("inner", 1)
        return cls(line, dtype, cells.one_of("reduction", REDUCTIONS), x)

    @property
    def specs(self) -> tuple[Spec, ...]:
        return (Spec(self.x, self.dtype),)

    def function(self, *arrays: Any) -> Any:
        return getattr(np, self.reduction)(*arrays, axis=1)
