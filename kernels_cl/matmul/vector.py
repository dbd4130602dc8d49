"""A matrix times one vector on a GPU, as in generating text."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from costmodels import DeviceInfo, Work
from kernels_cl.algorithm import GPU_KINDS, Algorithm, Candidate
from kernels_cl.dtypes import ITEM_BYTES
from kernels_cl.kernel import Kernel, Launch, kernel_at
from kernels_cl.matmul.problem import Matmul
from kernels_cl.matmul.product import Product
from kernels_cl.matmul.tiled import group_too_large
from kernels_cl.operand import ceil_div

_SOURCE = Path(__file__).with_suffix(".cl")
_ITEMS, _ROWS, _DEPTH = 256, 4, 2
_LANES = (16, 32, 64, 128, 256)


@dataclass(frozen=True, slots=True)
class Vector(Candidate):
    strategy = "vector"

    product: Product
    device: DeviceInfo
    lanes: int

    @property
    def name(self) -> str:
        return f"vector_{self.lanes}"

    def rejected(self) -> str | None:
        p, run = self.product, _run_of(self.product)
        steps = (p.k, *p.a[:4], *p.b[:3])
        if p.a.across != 1 or p.b.down != 1 or not p.k or any(n % run for n in steps):
            return f"needs both operands along k, in aligned runs of {run}"
        return group_too_large(_ITEMS, 0, self.device)

    def work(self) -> tuple[Work, ...]:
        p, rows = self.product, self._rows()
        steps, groups = ceil_div(p.k, _run_of(p) * _DEPTH * self.lanes), self._groups()
        terms = p.k * p.m / ceil_div(p.m, rows)
        counts = steps, terms, self.lanes, p.epilogue.transcendental
        loaded = groups * terms * (1 + 1 / rows)
        return (p.work(self._kernel().key, groups, counts, 2 * groups * terms, loaded, 1),)

    def launches(self) -> tuple[Launch, ...]:
        arguments = (*self.product.arguments(1, 0), struct.pack("i", self.lanes))
        return (Launch(self._kernel(), self._groups(), _ITEMS, arguments),)

    def _rows(self) -> int:
        return _ROWS * _ITEMS // self.lanes

    def _groups(self) -> int:
        return self.product.batches * ceil_div(self.product.m, self._rows())

    def _kernel(self) -> Kernel:
        sizes = {"ITEMS": _ITEMS, "ROWS": _ROWS, "DEPTH": _DEPTH}
        return kernel_at(_SOURCE, self.strategy, self.product.dtype, **sizes)


def _run_of(p: Product) -> int:
    return 16 // ITEM_BYTES[p.dtype]


def _candidates(problem: Matmul, device: DeviceInfo) -> Iterator[Vector]:
    """With the lanes that take a row in one step, or in up to four."""
    if (p := problem.tall).n == 1 and p.dtype != "float64":
        fitting = [n for n in _LANES if n == _LANES[0] or n * _run_of(p) < p.k]
        yield from (Vector(p, device, lanes) for lanes in fitting[:-4:-1])


ALGORITHM = Algorithm("matmul", Vector.strategy, GPU_KINDS, _candidates)
