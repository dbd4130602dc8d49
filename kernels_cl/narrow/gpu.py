"""Products with narrow weights on a GPU: `narrow` for one row or a few, `widening` for many."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from costmodels import DeviceInfo, Work
from kernels_cl.algorithm import GPU_KINDS, Algorithm, Candidate
from kernels_cl.compound import Compound
from kernels_cl.dtypes import HALF_TYPES
from kernels_cl.kernel import Kernel, Launch
from kernels_cl.matmul import Matmul
from kernels_cl.matmul.tiled import group_too_large
from kernels_cl.narrow.packing import PANEL, STEP
from kernels_cl.narrow.problem import NarrowMatmul
from kernels_cl.operand import ceil_div, round_up

_SEATS = (8, 32, 64)
"""Into how many a team divides the terms of one row. One for a few rows has the second."""
_ITEMS = 256
"""For one row. A resident kernel has few groups on a unit, so they have to be large."""
_WIDENING_ITEMS = 64
_FEWEST_ROWS = 5
_WARPS, _PIECE, _RUN, _RUNS = (1, 2, 4, 8), 32, 256, 2
"""Those that share a panel on tensor cores, and the terms that each takes at a time."""
_GROUPS_PER_UNIT = 2


@dataclass(frozen=True, slots=True)
class InRegisters(Candidate):
    strategy = "narrow"

    problem: NarrowMatmul
    device: DeviceInfo
    rows: int
    seats: int

    @property
    def name(self) -> str:
        return self._kernel().name

    def rejected(self) -> str | None:
        return group_too_large(self._items(), 16 * self._items() * self.rows, self.device)

    def resized(self, problem: NarrowMatmul) -> "InRegisters":
        return replace(self, problem=problem)

    def work(self) -> tuple[Work, ...]:
        problem, groups, (m, k) = self.problem, self._groups(), self.problem.a.shape
        steps = round_up(ceil_div(k, STEP * self.seats), self._depth())
        flops = 2 * groups * steps * STEP * self.seats * self.rows * self._columns()
        work = problem.work(self._kernel().key, groups, (steps, k, problem.scales.shape[1]), flops)
        again = (ceil_div(m, self.rows) - 1) * problem.weight_bytes
        return (work._replace(moved_bytes=work.moved_bytes + again),)

    def launches(self) -> tuple[Launch, ...]:
        return (Launch(self._kernel(), self._groups(), self._items(), self.problem.arguments()),)

    def _groups(self) -> int:
        columns = ceil_div(PANEL * self.problem.codes.shape[0], self._columns())
        return ceil_div(self.problem.a.shape[0], self.rows) * columns

    def _items(self) -> int:
        return _ITEMS if self.rows == 1 and self.device.max_group_size >= _ITEMS else 4 * self.seats

    def _columns(self) -> int:
        return self._items() // (4 * self.seats) * PANEL

    def _kernel(self) -> Kernel:
        name = f"narrow_{self.rows}x{self._columns()}x{STEP * self.seats}"
        path = Path(__file__).with_name("narrow_gpu.cl")
        return self.problem.kernel(
            path, name, ITEMS=self._items(), ROWS=self.rows, SEATS=self.seats, DEPTH=self._depth()
        )

    def _depth(self) -> int:
        """As many steps as fill 32 registers with codes."""
        return self.problem.format.per_word // 2 if self.rows == 1 and self.device.is_roomy else 1


@dataclass(frozen=True, slots=True)
class OnTensorCores(Candidate):
    strategy = InRegisters.strategy

    problem: NarrowMatmul
    device: DeviceInfo
    warps: int

    @property
    def name(self) -> str:
        return f"narrow_mma_{self.warps}"

    def rejected(self) -> str | None:
        (rows, terms), block = self.problem.a.shape, self.problem.format.block
        if terms < _RUN or terms % _PIECE:
            return f"takes a multiple of {_PIECE} terms from {_RUN} on, not {terms}"
        if block < terms and block != _PIECE << self._block_bits():
            return f"takes blocks of {_PIECE} terms times a power of two, not {block}"
        return f"takes one row, not {rows}" if rows > 1 else None

    def resized(self, problem: NarrowMatmul) -> "OnTensorCores":
        return replace(self, problem=problem)

    def work(self) -> tuple[Work, ...]:
        problem, k, groups = self.problem, self.problem.a.shape[1], self._groups()
        steps, tiles = ceil_div(k, _RUNS * _RUN * self.warps), ceil_div(self._tiles(), groups)
        counts = tiles * steps, tiles, problem.out.size * k / groups
        return (problem.work(self._kernel().key, groups, counts, 0),)

    def launches(self) -> tuple[Launch, ...]:
        numbers = self.warps.bit_length() - 1, self._block_bits(), self._groups()
        own = (struct.pack("I", each) for each in numbers)
        arguments = (*self.problem.arguments(), *own)
        return (Launch(self._kernel(), self._groups(), _ITEMS, arguments),)

    def _groups(self) -> int:
        return min(self._tiles(), _GROUPS_PER_UNIT * self.device.compute_units)

    def _tiles(self) -> int:
        return ceil_div(self.problem.codes.shape[0] * self.warps, _WARPS[-1])

    def _block_bits(self) -> int:
        return (ceil_div(self.problem.format.block, _PIECE) - 1).bit_length()

    def _kernel(self) -> Kernel:
        path = Path(__file__).with_name("narrow_tensor.cl")
        return self.problem.kernel(path, "narrow_mma", ITEMS=_ITEMS, DEPTH=_RUNS)


@dataclass(frozen=True, slots=True)
class Widening(Compound):
    """Into scratch memory at each call, for any of the ordinary products, on tensor cores too."""

    strategy = "widening"

    problem: NarrowMatmul
    device: DeviceInfo

    @property
    def own_name(self) -> str:
        return self._kernel().name

    def rejected(self) -> str | None:
        if (rows := self.problem.a.shape[0]) < _FEWEST_ROWS:
            return f"suits at least {_FEWEST_ROWS} rows, not {rows}"
        return group_too_large(_WIDENING_ITEMS, 0, self.device)

    def own_scratch(self) -> dict[str, int]:
        problem = self.problem
        return {"wide": problem.codes.size * problem.format.per_word * problem.a.item_bytes}

    def subproblem(self) -> Matmul:
        return self.problem.wide

    def work(self) -> tuple[Work, ...]:
        moved, groups = self.problem.weight_bytes + self.own_scratch()["wide"], self._groups()
        own = Work(self._kernel().key, groups, (moved / groups,), 0, "float32", moved, moved)
        return own, *self.solver.work()

    def launches(self) -> tuple[Launch, ...]:
        arguments = "codes", "scales", "zeros", "wide", self.problem.layout()
        own = Launch(self._kernel(), self._groups(), _WIDENING_ITEMS, arguments)
        names = {"a": self.problem.factor, "b": "wide"}
        return own, *(each.renamed(names) for each in self.solver.launches())

    def _groups(self) -> int:
        panels, words, _ = self.problem.codes.shape
        return words * ceil_div(panels * PANEL, 4 * _WIDENING_ITEMS)

    def _kernel(self) -> Kernel:
        return self.problem.kernel(
            Path(__file__).with_name("widen.cl"), "widen", ITEMS=_WIDENING_ITEMS
        )


def _in_registers(problem: NarrowMatmul, device: DeviceInfo) -> Iterator[Candidate]:
    if device.tensor_cores and problem.dtype in HALF_TYPES and problem.format.bits == 4:
        fitting = [n for n in _WARPS if n == 1 or n * _RUN < problem.a.shape[1]]
        yield from (OnTensorCores(problem, device, warps) for warps in fitting[:-4:-1])
    yield from (InRegisters(problem, device, 1, seats) for seats in _SEATS)
    yield InRegisters(problem, device, 4 if device.is_roomy else 2, _SEATS[1])


ALGORITHMS = (
    Algorithm(NarrowMatmul.op, InRegisters.strategy, GPU_KINDS, _in_registers),
    Algorithm(NarrowMatmul.op, Widening.strategy, GPU_KINDS, lambda *given: [Widening(*given)]),
)
