"""The launch that packs `b` into panels for `blocked.py`."""

import struct
from functools import cache
from pathlib import Path
from typing import NamedTuple

from costmodels import DeviceInfo, Work
from kernels_cl.dtypes import ITEM_BYTES, arithmetic_of
from kernels_cl.kernel import Kernel, Launch
from kernels_cl.matmul.cpu_task import Blocking
from kernels_cl.matmul.product import Product
from kernels_cl.operand import ceil_div, round_up


class Panels(NamedTuple):
    """`b` in panels that are `vectors` vectors wide. A broadcast matrix is packed once."""

    product: Product
    device: DeviceInfo
    vectors: int
    width: int

    @property
    def bytes(self) -> int:
        outer, inner = self.product.distinct_b
        return max(1, outer * inner * self._matrix_reals()) * self.product.real_bytes

    @property
    def batch_steps(self) -> tuple[int, int]:
        """The reals from one packed matrix to the next, along each batch axis."""
        outer, inner = self.product.distinct_b
        return (outer > 1) * inner * self._matrix_reals(), (inner > 1) * self._matrix_reals()

    def work(self) -> tuple[Work, ...]:
        p = self.product
        if p.b_constant or not p.k:
            return ()
        groups = self._blocking().groups
        reals = self.bytes / p.real_bytes
        ragged = reals / self._matrix_reals() * p.k * (p.n % (self.vectors * self.width))
        counts = (reals / groups, reals / groups * (p.b.across != 1), ragged / groups)
        moved = self.bytes + reals * ITEM_BYTES[p.dtype]
        kernel = _kernel(p.dtype, self.width).key
        return (Work(kernel, groups, counts, 0, arithmetic_of(p.dtype), moved, moved),)

    def launches(self) -> tuple[Launch, ...]:
        p = self.product
        if not p.k:
            return ()
        blocking = self._blocking()
        vectors = struct.pack("i", self.vectors)
        arguments = (p.b_name, "panels", p.pack_of_b(), blocking.pack(), vectors)
        kernel = _kernel(p.dtype, self.width)
        return (Launch(kernel, blocking.groups, 1, arguments, once=p.b_constant),)

    def _matrix_reals(self) -> int:
        return round_up(self.product.n, self.vectors * self.width) * self.product.k

    def _blocking(self) -> Blocking:
        """Tasks are long along the axis that is contiguous in `b`."""
        p, columns = self.product, self.vectors * self.width
        block_k, block_n = (64, 16 * columns) if p.b.across == 1 else (1024, columns)
        outer, inner = self.product.distinct_b
        tasks = outer * inner * ceil_div(p.k, block_k) * ceil_div(p.n, block_n)
        return Blocking(0, block_n, block_k, tasks)


@cache
def _kernel(dtype: str, width: int) -> Kernel:
    return Kernel("pack", Path(__file__).with_suffix(".cl"), dtype, (("WIDTH", width),))
