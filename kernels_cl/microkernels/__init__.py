"""The kernels that microbenchmarks launch."""

import struct
from dataclasses import dataclass
from pathlib import Path

from costmodels import DeviceInfo
from kernels_cl.kernel import Kernel, Launch
from kernels_cl.operand import ITEM_BYTES

BUFFERS = ("a", "b", "bias", "residual", "out")
_CHAINS = 12
"""Enough to hide a multiply-add's latency, and few enough for 16 vector registers."""


@dataclass(frozen=True)
class Microkernels:
    """Launches on `BUFFERS`. One arithmetic group keeps one unit busy."""

    device: DeviceInfo

    @property
    def small_bytes(self) -> int:
        """A size for them that suits up to eight groups for each unit."""
        return max(64 * _CHAINS, 8 * self.device.compute_units * self._items(1024) * 64)

    def empty(self) -> Launch:
        """A group for each unit, since waking a CPU's threads is part of a launch's cost."""
        return self.arithmetic("float32", self.device.compute_units, 0)

    def arithmetic(self, dtype: str, groups: int, rounds: int) -> Launch:
        items = self._items(512)
        defines = (("ITEMS", items), ("WIDTH", self._width(dtype)), ("CHAINS", _CHAINS))
        kernel = Kernel("arithmetic", Path(__file__).with_name("arithmetic.cl"), dtype, defines)
        return Launch(kernel, groups, items, (*BUFFERS, struct.pack("i", rounds)))

    def arithmetic_flops(self, dtype: str, groups: int, rounds: int) -> int:
        return 2 * groups * self._items(512) * self._width(dtype) * _CHAINS * rounds

    def stream(self, size_bytes: int, passes: int) -> tuple[Launch, int]:
        """A launch that reads about `size_bytes` at each pass, and how many it really reads."""
        items, width = self._items(256), max(4, self._width("float32"))
        groups = self.device.compute_units * (1 if self.device.kind == "cpu" else 8)
        groups = max(1, min(groups, size_bytes // (16 * width * items)))
        # Whole cache lines for each quarter of a stretch, and not a power of two of them.
        count = groups * 32 * (max(1, size_bytes // (4 * width * groups * 32) - 1) | 1)
        defines = (("ITEMS", items), ("WIDTH", width))
        kernel = Kernel("stream", Path(__file__).with_name("stream.cl"), "float32", defines)
        arguments = ("a", "out", struct.pack("i", count), struct.pack("i", passes))
        return Launch(kernel, groups, items, arguments), count * 4 * width

    def _items(self, on_gpu: int) -> int:
        return 1 if self.device.kind == "cpu" else min(on_gpu, self.device.max_group_size)

    def _width(self, dtype: str) -> int:
        on_cpu = max(1, self.device.vector_bytes // ITEM_BYTES[dtype])
        return on_cpu if self.device.kind == "cpu" else 1
