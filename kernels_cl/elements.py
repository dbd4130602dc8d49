"""What scans, sorts and scatters share. `elements.h` is the other half."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from costmodels import DeviceInfo
from kernels_cl.algorithm import Problem
from kernels_cl.dtypes import HALF_TYPES
from kernels_cl.kernel import Kernel, kernel_at
from kernels_cl.operand import ceil_div

FOLDS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum, "last": None}
_GROUPS_PER_THREAD = 8


class OnElements(Problem):
    """Its elements are float32, float64 or int64. Other types are widened to those."""

    @property
    def element_type(self) -> str:
        return next(iter(self.operands.values())).dtype

    @property
    def dtype(self) -> str:
        """Integers are calibrated with float32."""
        return "float64" if self.element_type == "float64" else "float32"

    def kernel(self, source: Path, **defines: int) -> Kernel:
        integers = self.element_type == "int64"
        name = source.stem + "_int64" * integers
        return kernel_at(source, name, self.dtype, INTEGERS=int(integers), **defines)


class Grid(NamedTuple):
    groups: int
    items: int
    each: int
    """The tasks of a work-item."""

    @classmethod
    def of(cls, tasks: int, device: DeviceInfo) -> "Grid":
        if device.kind != "cpu":
            return cls(ceil_div(tasks, items_of(device)), items_of(device), 1)
        each = ceil_div(tasks, _GROUPS_PER_THREAD * device.compute_units)
        return cls(ceil_div(tasks, each), 1, each)


def items_of(gpu: DeviceInfo) -> int:
    return min(128, 1 << gpu.max_group_size.bit_length() - 1)


def part_counts(most: int, tasks: int, device: DeviceInfo, items: int = 1) -> list[int]:
    """Into how many parts each task might be cut to fill the device, if a part takes `items`."""
    lanes = device.compute_units * (1 if device.kind == "cpu" else 1024)
    wanted = lanes // (tasks * items)
    return sorted({1, *(max(1, min(most, wanted // share)) for share in (1, 16, 256))})


def types_of(dtype: str) -> Iterator[str]:
    """The elements that are verified under a type's name."""
    if dtype not in HALF_TYPES:
        yield from (dtype, "int64") if dtype == "float32" else (dtype,)


def drawn_type(rng: np.random.Generator, dtype: str) -> str:
    return "float64" if dtype == "float64" else "int64" if rng.random() < 0.4 else "float32"


def drawn_share(rng: np.random.Generator, whole: float) -> int:
    """From 1 to `whole`, evenly on a log scale, and often one of those two."""
    return max(1, round(whole ** np.clip(rng.uniform(-0.3, 1.3), 0, 1)))
