"""How CPU kernels share a product out between threads. `cpu_task.h` is the other half."""

import struct
from typing import NamedTuple

from costmodels import DeviceInfo
from kernels_cl.kernel import MAX_CPU_GROUPS
from kernels_cl.matmul.product import Product
from kernels_cl.operand import ceil_div, round_up


class Blocking(NamedTuple):
    block_m: int
    block_n: int
    block_k: int
    tasks: int

    @property
    def groups(self) -> int:
        return min(self.tasks, MAX_CPU_GROUPS)

    def pack(self) -> bytes:
        return struct.pack("4i", *self)


def width_of(product: Product, device: DeviceInfo) -> int:
    """The reals in one vector register. Two at least, since OpenCL has no vector of one."""
    return max(2, device.product_registers(product.dtype)[0] // product.real_bytes)


def even_block(length: int, blocks: int, step: int) -> int:
    """The smallest multiple of `step` that covers `length` in `blocks` blocks."""
    return round_up(ceil_div(length, blocks), step) or step


def blocks_for_threads(blocks: int, others: int, most: int, device: DeviceInfo) -> int:
    """Raise the blocks along one axis, to `most` at the most, until all threads get as many tasks.

    `others` is the number of tasks for each block.
    """
    threads = device.compute_units
    if blocks * others >= 16 * threads:
        return blocks
    return min(most, max(blocks, round_up(blocks * others, threads) // others))
