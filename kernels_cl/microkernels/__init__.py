"""The kernels that microbenchmarks launch."""

import struct
from dataclasses import dataclass
from pathlib import Path

from costmodels import DeviceInfo
from kernels_cl.dtypes import ITEM_BYTES
from kernels_cl.generated.sweep import items_on
from kernels_cl.kernel import Kernel, Launch
from kernels_cl.tensor.tiles import HALF, TF32, TensorTile, kernel_of

BUFFERS = ("a", "b", "bias", "residual", "out")
_FOLDER = Path(__file__).parent
_CHAINS = 12
"""Enough to hide a multiply-add's latency, and few enough for 16 vector registers."""


@dataclass(frozen=True)
class Microkernels:
    """Launches on `BUFFERS`. One arithmetic group keeps one unit busy."""

    device: DeviceInfo

    @property
    def small_bytes(self) -> int:
        """A size for them that suits eight groups for each unit, and four of arithmetic."""
        item_bytes = max(16, self.device.vector_bytes)
        return max(4096, 8 * self.device.compute_units * self._items(256) * item_bytes)

    @property
    def arithmetics(self) -> list[str]:
        """The kinds that the device has, each with a ceiling of its own."""
        on_tensor_cores = [TF32, HALF] if self.device.tensor_cores else []
        return ["float32", *["float64"] * self.device.float64, *on_tensor_cores]

    def empty(self) -> Launch:
        """A group for each unit, since waking a CPU's threads is part of a launch's cost."""
        return self.arithmetic("float32", self.device.compute_units, 0)

    def arithmetic(self, kind: str, groups: int, rounds: int) -> Launch:
        if tile := self._tile(kind):
            items, kernel = tile.items, kernel_of(tile, _FOLDER / "tensor.cl", "arithmetic_")
        else:
            items = self._items(512)
            defines = (("ITEMS", items), ("WIDTH", self._width(kind)), ("CHAINS", _CHAINS))
            kernel = Kernel("arithmetic", _FOLDER / "arithmetic.cl", kind, defines)
        return Launch(kernel, groups, items, (*BUFFERS, struct.pack("i", rounds)))

    def arithmetic_flops(self, kind: str, groups: int, rounds: int) -> int:
        if tile := self._tile(kind):
            return groups * tile.step_flops * rounds
        return 2 * groups * self._items(512) * self._width(kind) * _CHAINS * rounds

    def stream(self, size_bytes: int, passes: int) -> tuple[Launch, int]:
        """A launch that reads about `size_bytes` at each pass, and how many it really reads."""
        items, width = self._items(256), max(4, self._width("float32"))
        groups = self.device.compute_units * (1 if self.device.kind == "cpu" else 8)
        groups = max(1, min(groups, size_bytes // (16 * width * items)))
        # Whole cache lines for each quarter of a stretch, and not a power of two of them.
        count = groups * 32 * (max(1, size_bytes // (4 * width * groups * 32) - 1) | 1)
        defines = (("ITEMS", items), ("WIDTH", width))
        kernel = Kernel("stream", _FOLDER / "stream.cl", "float32", defines)
        arguments = ("a", "out", struct.pack("i", count), struct.pack("i", passes))
        return Launch(kernel, groups, items, arguments), count * 4 * width

    def _tile(self, kind: str) -> TensorTile | None:
        return (
            TensorTile(self.device.tensor_cores, kind, 256, 128) if kind in (TF32, HALF) else None
        )

    def _items(self, on_gpu: int) -> int:
        most = self.device.max_group_size if self.device.is_roomy else items_on(self.device)
        return 1 if self.device.kind == "cpu" else min(on_gpu, most)

    def _width(self, dtype: str) -> int:
        on_cpu = max(1, self.device.vector_bytes // ITEM_BYTES[dtype])
        return on_cpu if self.device.kind == "cpu" else 1
