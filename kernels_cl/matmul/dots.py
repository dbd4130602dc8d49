"""A matrix with contiguous rows times a vector or a few columns, on a CPU."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from costmodels import DeviceInfo, Work
from kernels_cl.algorithm import Algorithm
from kernels_cl.dtypes import tuned_as
from kernels_cl.kernel import Kernel, Launch
from kernels_cl.matmul.combine import SplitCandidate, cpu_split_counts
from kernels_cl.matmul.cpu_task import Blocking, blocks_for_threads, even_block, width_of
from kernels_cl.matmul.problem import Matmul
from kernels_cl.operand import ceil_div

_MAX_ROWS = 1024
_MAX_DEPTH = 8192
_COLUMNS = {"float32": (1, 2, 4), "float16": (1,), "float64": (1,)}


@dataclass(frozen=True, slots=True)
class Dots(SplitCandidate):
    strategy = "dots"

    rows: int
    columns: int

    @property
    def name(self) -> str:
        return self.product.candidate_name(f"dots_{self.rows}x{self.columns}", self.splits)

    def rejected(self) -> str | None:
        p = self.product
        if p.n > 4 * self.columns:
            return f"suits a shorter side of at most {4 * self.columns}, not {p.n}"
        if 2 * p.n <= self.columns:
            return f"would leave half of its {self.columns} columns unused"
        if p.a.across != 1:
            return "needs the larger operand to be contiguous along k"
        return None

    def streams(self) -> bool:
        return True

    def work(self) -> tuple[Work, ...]:
        p, blocking = self.product, self._blocking()
        groups = blocking.groups
        strips = p.batches * ceil_div(p.n, self.columns) / groups
        tiles = strips * ceil_div(p.m, self.rows)
        copied = strips * ceil_div(p.m, blocking.block_m) * p.k
        counts = (
            tiles * p.k,
            tiles * ceil_div(p.k, blocking.block_k),
            tiles * (p.k % width_of(p, self.device)),
            copied,
            copied * (p.b.down != 1),
            p.results / groups * len(p.addends),
            p.results / groups * p.epilogue.transcendental,
            blocking.tasks / groups,
        )
        flops = 2 * groups * tiles * p.k * self.rows * self.columns
        loaded = groups * (strips * p.m * p.k + copied * self.columns)
        main = p.work(self._kernel().key, groups, counts, flops, loaded, self.splits)
        return (main, *self.combine_work())

    def launches(self) -> tuple[Launch, ...]:
        p, blocking = self.product, self._blocking()
        arguments = (*p.arguments(self.splits, p.split_k(self.splits, 1)), blocking.pack())
        return (Launch(self._kernel(), blocking.groups, 1, arguments), *self.combine_launches())

    def _blocking(self) -> Blocking:
        p = self.product
        others = p.batches * self.splits * ceil_div(p.n, self.columns)
        blocks = ceil_div(p.m, _MAX_ROWS // self.rows * self.rows)
        blocks = blocks_for_threads(blocks, others, ceil_div(p.m, self.rows), self.device)
        block_m = even_block(p.m, blocks, self.rows)
        return Blocking(block_m, self.columns, _MAX_DEPTH, others * ceil_div(p.m, block_m))

    def _kernel(self) -> Kernel:
        p = self.product
        return _kernel(self.rows, self.columns, width_of(p, self.device), p.dtype)


@cache
def _kernel(rows: int, columns: int, width: int, dtype: str) -> Kernel:
    defines = {"ROWS": rows, "COLUMNS": columns, "WIDTH": width}
    defines |= {"MAX_ROWS": _MAX_ROWS, "MAX_DEPTH": _MAX_DEPTH}
    path = Path(__file__).with_suffix(".cl")
    return Kernel(f"dots_{rows}x{columns}", path, dtype, tuple(defines.items()))


def _candidates(problem: Matmul, device: DeviceInfo) -> Iterator[Dots]:
    p = problem.tall
    for columns in _COLUMNS[tuned_as(p.dtype)]:
        # The sums, a vector of each row and one of `b` all stay in registers.
        rows = min(4, (device.product_registers(p.dtype)[1] - 1) // (columns + 1))
        for splits in cpu_split_counts(p, device):
            yield Dots(p, device, splits, rows, columns)


ALGORITHM = Algorithm("matmul", Dots.strategy, ("cpu",), _candidates)
