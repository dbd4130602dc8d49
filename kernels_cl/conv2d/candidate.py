"""What the candidates that slide over the image themselves have in common."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from costmodels import DeviceInfo, Work
from kernels_cl.conv2d.problem import Convolution
from kernels_cl.dtypes import arithmetic_of
from kernels_cl.epilogue import Epilogue, addend_arguments
from kernels_cl.kernel import MAX_CPU_GROUPS, Kernel, Launch, kernel_at
from kernels_cl.matmul.combine import SplitCandidate
from kernels_cl.matmul.cpu_task import width_of
from kernels_cl.matmul.product import Product
from kernels_cl.operand import ceil_div

Arguments = tuple[str | bytes | None, ...]


@dataclass(frozen=True, slots=True)
class Sliding(SplitCandidate):
    """`product` is that of the problem."""

    problem: Convolution

    def with_tile_for(self, problem: Convolution) -> Self | None:
        """`resized`, where a tile and splits are all that it has. Those follow from the weights."""
        if problem.w != self.problem.w or problem.product.results > self.product.results:
            return None
        return replace(self, product=problem.product, problem=problem)

    def main_work(
        self, key: str, groups: int, counts: Sequence[float], flops: float, loaded: float
    ) -> Work:
        """A kernel that serves both operations, or both layouts, is fitted for each."""
        key += "/transposed" * self.problem.transposed + "/last" * self.problem.channels_last
        return self.product.work(key, groups, tuple(counts), flops, loaded, self.splits)


def arguments(
    problem: Convolution,
    product: Product,
    w: str | None = "w",
    x: str | None = "x",
    splits: int = 1,
    split_k: int = 0,
    results: bool = True,
) -> Arguments:
    """What `CONV_ARGUMENTS` declares. A launch without `results` gets no pointers to them."""
    addends = len(product.addends)
    return (
        *(w, x, *addend_arguments(addends * results)),
        *("out" if results else None, "partial" if splits > 1 else None),
        *(product.pack(splits, split_k), product.epilogue.pack(product.dtype, addends)),
        problem.windows,
    )


def weight_arguments(problem: Convolution, p: Product) -> Arguments:
    """Those of a launch that only rearranges the weights. They are the same for all images, so
    that sizes can share its result."""
    product = struct.pack("5q160xi4xi4xi20x", *p.a, p.m, p.k, p.inner_batches)
    return ("w", *[None] * 5, product, Epilogue().pack(p.dtype, 0), problem.windows_of_weights)


def cpu_launch(kernel: Kernel, tasks: int, given: Arguments, once: bool = False) -> Launch:
    return Launch(kernel, min(tasks, MAX_CPU_GROUPS), 1, given, once)


def streaming_build(
    source: Path, name: str, product: Product, device: DeviceInfo, **defines: int
) -> Kernel:
    """A kernel that only moves data: with vectors on a CPU, and work-items otherwise."""
    if device.kind == "cpu":
        return kernel_at(
            source, f"cpu_{name}", product.dtype, WIDTH=width_of(product, device), **defines
        )
    return kernel_at(source, name, product.dtype, ITEMS=streaming_items(device), **defines)


def streaming_items(device: DeviceInfo) -> int:
    return min(128, 1 << device.max_group_size.bit_length() - 1)


def streaming_launch(kernel: Kernel, count: int, given: Arguments, once: bool = False) -> Launch:
    """`count` is of a CPU's tasks, or of a GPU's work-items."""
    if items := dict(kernel.defines).get("ITEMS"):
        return Launch(kernel, ceil_div(count, items), items, given, once)
    return cpu_launch(kernel, count, given, once)


def streaming_work(launch: Launch, totals: Sequence[float], moved_bytes: float) -> Work:
    """Of a launch that only moves data. `totals` are the counts of all its groups together."""
    counts = tuple(total / launch.groups for total in totals)
    kernel = launch.kernel
    arithmetic = arithmetic_of(kernel.dtype)
    return Work(kernel.key, launch.groups, counts, 0, arithmetic, moved_bytes, moved_bytes)
