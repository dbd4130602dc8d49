"""Products with narrow weights on a CPU: `narrow` for one row or a few, `widening` for many, and
`integers` where the other factor holds those too."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from costmodels import DeviceInfo, Work
from kernels_cl.algorithm import Algorithm, Candidate
from kernels_cl.kernel import Kernel, Launch
from kernels_cl.matmul.blocked import Tile
from kernels_cl.matmul.cpu_task import Blocking, blocks_for_threads, even_block, width_of
from kernels_cl.narrow.problem import NarrowMatmul
from kernels_cl.operand import ceil_div

_SOURCE = Path(__file__).with_name("narrow_cpu.cl")
_DEPTH, _MAX_ROWS = 128, 384
_AHEAD = 32
_INTEGER_TILES = {8: Tile(5, 2, 8), 16: Tile(6, 4, 16)}
_BYTE_TILE = Tile(3, 3, 8)
_MOST_HELD = 2**17
"""The elements of `a` that a task holds as integers."""
_MOST_TILES = 8
"""Each tile of rows widens the weights again."""


@dataclass(frozen=True, slots=True)
class InRegisters(Candidate):
    strategy = "narrow"

    problem: NarrowMatmul
    device: DeviceInfo
    tile: Tile

    @property
    def name(self) -> str:
        return self._kernel().name

    def rejected(self) -> str | None:
        rows, most = self.problem.a.shape[0], _MOST_TILES * self.tile.rows
        return f"suits at most {most} rows, not {rows}" if rows > most else None

    def resized(self, problem: NarrowMatmul) -> "InRegisters":
        return replace(self, problem=problem)

    def work(self) -> tuple[Work, ...]:
        problem, tile, blocking = self.problem, self.tile, self._blocking()
        (m, k), n, groups = problem.a.shape, problem.out.shape[1], blocking.groups
        strips = ceil_div(n, tile.columns) / groups
        tiles, widened = strips * ceil_div(m, tile.rows), strips * ceil_div(m, blocking.block_m)
        results = m * n / groups
        counts = (
            *(tiles * k, tiles * problem.scales.shape[1], widened * k),
            *(results, results * len(problem.addends), results * problem.epilogue.transcendental),
        )
        flops = 2 * groups * tiles * k * tile.rows * tile.columns
        return (problem.work(self._kernel().key, groups, counts, flops),)

    def launches(self) -> tuple[Launch, ...]:
        blocking = self._blocking()
        arguments = (*self.problem.arguments(), blocking.pack())
        return (Launch(self._kernel(), blocking.groups, 1, arguments),)

    def _most_rows(self) -> int:
        """Of a task."""
        return _MAX_ROWS

    def _blocking(self) -> Blocking:
        (m, n), tile, device = self.problem.out.shape, self.tile, self.device
        blocks_m = ceil_div(m, self._most_rows())
        blocks_n = blocks_for_threads(1, blocks_m, ceil_div(n, tile.columns), device)
        blocks_m = blocks_for_threads(blocks_m, blocks_n, ceil_div(m, tile.rows), device)
        block_m, block_n = even_block(m, blocks_m, tile.rows), even_block(n, blocks_n, tile.columns)
        return Blocking(block_m, block_n, 0, ceil_div(m, block_m) * ceil_div(n, block_n))

    def _kernel(self, **more: int) -> Kernel:
        rows, vectors, width = self.tile
        name = f"{self.strategy}_{rows}x{self.tile.columns}" + "_bytes" * (more.get("TERMS") == 4)
        defines = {"TILE_M": rows, "VECTORS": vectors, "WIDTH": width, "AHEAD": _AHEAD}
        return self.problem.kernel(_SOURCE, name, **defines, **more)


@dataclass(frozen=True, slots=True)
class Widening(InRegisters):
    strategy = "widening"

    def rejected(self) -> None:
        return None

    def _kernel(self, **more: int) -> Kernel:
        return InRegisters._kernel(self, DEPTH=_DEPTH, MAX_ROWS=_MAX_ROWS)


@dataclass(frozen=True, slots=True)
class Integers(InRegisters):
    strategy = "integers"

    terms: int = 2
    """In each lane."""

    def rejected(self) -> str | None:
        if not self._most_rows():
            return f"takes at most {_MOST_HELD // self.tile.rows:,} terms"
        return None

    def work(self) -> tuple[Work, ...]:
        (work,), (m, k) = InRegisters.work(self), self.problem.a.shape
        held = min(self._blocking().block_m, m) * k
        return (work._replace(per_group=(*work.per_group, held), flops=0),)

    def _most_rows(self) -> int:
        fitting = min(_MAX_ROWS, _MOST_HELD // self.problem.a.shape[1])
        return fitting // self.tile.rows * self.tile.rows

    def _kernel(self, **more: int) -> Kernel:
        depth = _DEPTH * (3 if self.tile.width == 8 else 2)
        sizes = {"DEPTH": depth * self.terms // 2, "MAX_ROWS": _MAX_ROWS, "HELD": _MOST_HELD}
        return InRegisters._kernel(self, TERMS=self.terms, **sizes)


def _registers(problem: NarrowMatmul, device: DeviceInfo) -> tuple[bool, int]:
    """Whether there are many, and the lanes of each."""
    is_rich = device.product_registers(problem.dtype)[1] >= 32
    return is_rich, width_of(problem.wide.straight, device)


def _in_registers(problem: NarrowMatmul, device: DeviceInfo) -> Iterator[Candidate]:
    is_rich, width = _registers(problem, device)
    yield InRegisters(problem, device, Tile(1, 2, width))
    if problem.dtype == "float32":
        yield InRegisters(problem, device, Tile(4, 1 + is_rich, width))


def _widening(problem: NarrowMatmul, device: DeviceInfo) -> Iterator[Candidate]:
    is_rich, width = _registers(problem, device)
    yield Widening(problem, device, Tile(6, 4 if is_rich else 2, width))


def _integers(problem: NarrowMatmul, device: DeviceInfo) -> Iterator[Candidate]:
    bits, block, whole, small = problem.format
    is_plain = (bits, problem.dtype) == (8, "float32") and block >= problem.a.shape[1]
    if whole and is_plain and (tile := _INTEGER_TILES.get(_registers(problem, device)[1])):
        if small and tile.width == _BYTE_TILE.width:
            yield Integers(problem, device, _BYTE_TILE, 4)
        yield Integers(problem, device, tile)


ALGORITHMS = (
    Algorithm(NarrowMatmul.op, InRegisters.strategy, ("cpu",), _in_registers),
    Algorithm(NarrowMatmul.op, Widening.strategy, ("cpu",), _widening),
    Algorithm(NarrowMatmul.op, Integers.strategy, ("cpu",), _integers),
)
