"""The tiles of the tensor kernels, and their builds. `step.h` is the other half."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

from costmodels import DeviceInfo, Work
from kernels_cl.algorithm import Problem
from kernels_cl.dtypes import HALF_TYPES, tuned_as
from kernels_cl.kernel import Kernel, Launch, kernel_at
from kernels_cl.operand import ceil_div, round_up

SPLIT, TF32, HALF = "3xtf32", "tf32", "float16"
"""The modes: float32 accuracy from three TF32 products, one such product, and float16.
bfloat16 is one more, with the tiles of float16."""

Sizes = Mapping[str, Sequence[tuple[int, int]]]
"""The rows and columns of a kernel's tiles, by mode."""
Stages = Mapping[tuple[int, int], int]
"""Those of a staged kernel, each with its stages."""

_LINE_BYTES = 128
_MAX_LINES = 2**28
"""So that 32 bits count a packing launch's work-items, four to a line, and the terms."""
MOST_GROUPS_PER_UNIT = 4
"""For split-K. No more of these large groups fit a unit."""
_STAGES = 4
_LOCAL_BYTES, _REGISTERS = 224 * 2**10, 2**16
"""Of a unit that has wgmma."""
_PACK_ITEMS = 256
_WORDS = (*(f'"r"(a[{index}])' for index in range(4)), '"l"(b)')
"""The factors of a wgmma whose rows are in registers."""


@dataclass(frozen=True)
class TensorTile:
    """`m` rows come from registers, and `n` columns from the packed operand."""

    instruction: str
    mode: str
    m: int
    n: int

    @cached_property
    def name(self) -> str:
        return f"{self.instruction}_{self.mode}_{self.m}x{self.n}"

    @property
    def dtype(self) -> str:
        return self.mode if self.mode in HALF_TYPES else "float32"

    @property
    def arithmetic(self) -> str:
        return HALF if self.mode in HALF_TYPES else TF32

    @property
    def k(self) -> int:
        return 64 if self.mode in HALF_TYPES else 32

    @property
    def planes(self) -> int:
        return 2 if self.mode == SPLIT else 1

    @property
    def blocks(self) -> int:
        """With mma, each warp reads a whole stage for itself, so it takes more rows if they fit."""
        roomy = self.m >= 128 and self.n == 64 and self.planes == 1
        return 2 if self.instruction == "mma" and roomy else 1

    @property
    def items(self) -> int:
        return 2 * self.m // self.blocks

    @property
    def step_flops(self) -> int:
        return 2 * self.m * self.n * self.k * (2 * self.planes - 1)

    def lines(self, columns: int, steps: int) -> int:
        return steps * round_up(columns, self.n)

    def cant_pack(self, lines: int) -> str | None:
        if not 0 < lines <= _MAX_LINES:
            return f"packs 1 to {_MAX_LINES:,} lines of {self.k} terms, not {lines:,}"
        return None

    def packed_bytes(self, lines: int) -> int:
        return lines * self.planes * _LINE_BYTES

    def joining_scratch(self, groups: int, splits: int) -> dict[str, int]:
        return {"partial": 4 * groups * self.m * self.n, "counts": 8 * groups // splits}

    def work(self, plain: Work, steps: float, source_bytes: float, lines: int) -> Work:
        """`plain` counts no loads, and has `source_bytes` in its working set for the lines."""
        loaded = plain.groups * steps * (self.m + self.planes * self.n) * _LINE_BYTES
        return plain._replace(
            flops=plain.groups * steps * self.step_flops,
            arithmetic=self.arithmetic,
            unique_bytes=plain.unique_bytes - source_bytes + self.packed_bytes(lines),
            moved_bytes=plain.moved_bytes + loaded,
        )

    def pack_launch(
        self, source: Path, lines: int, arguments: tuple[str | bytes | None, ...], once: bool
    ) -> Launch:
        name = f"{source.stem}_{self.mode}"
        kernel = kernel_at(source, name, self.dtype, ITEMS=_PACK_ITEMS, PLANES=self.planes)
        return Launch(kernel, ceil_div(4 * lines, _PACK_ITEMS), _PACK_ITEMS, arguments, once)


def tiles_for(problem: Problem, device: DeviceInfo, sizes: Sizes) -> Iterator[TensorTile]:
    """None for float64, or on a device without tensor cores."""
    if device.tensor_cores and problem.dtype != "float64":
        float32 = TF32 if problem.precision == "tf32" else SPLIT
        yield from tiles_of(
            device.tensor_cores, float32 if problem.dtype == "float32" else problem.dtype, sizes
        )


def tiles_of(instruction: str, mode: str, sizes: Sizes) -> list[TensorTile]:
    """With mma, the registers hold the sums of half as many columns as they do with wgmma."""
    widest = (256 if instruction == "wgmma" else 128) // (2 if mode == SPLIT else 1)
    return [_tile(instruction, mode, m, min(n, widest)) for m, n in sizes[tuned_as(mode)]]


@cache
def kernel_of(tile: TensorTile, source: Path, prefix: str = "", **more: int) -> Kernel:
    wgmma = tile.instruction == "wgmma"
    defines = {"WGMMA": int(wgmma), "WARPS": tile.items // 32, "BLOCKS": tile.blocks}
    defines |= {"TILE_N": tile.n, "PLANES": tile.planes, "STAGES": _STAGES, **more}
    forms = {"wgmma": _from_registers(tile), "staged wgmma": _from_memory(tile)} if wgmma else {}
    if wgmma and "WIDTH" in more and tile.mode in HALF_TYPES:
        forms["turned wgmma"] = _wgmma(replace(tile, n=more["WIDTH"]), [*_WORDS, '"r"(1)'], ", 1")
    return Kernel(
        prefix + tile.name,
        source,
        tile.dtype,
        tuple(defines.items()),
        pasted=tuple(forms.items()),
        ptx_target="sm_90a" * wgmma,
    )


def staged_kernel(tile: TensorTile, source: Path, prefix: str, sizes: Stages) -> Kernel:
    """Two groups share a unit if their stages fit. One then multiplies while the other stores."""
    stages = sizes[tile.m, tile.n]
    sharing = 1 + (2 * stages * (tile.m + tile.n) * _LINE_BYTES < _LOCAL_BYTES)
    registers = min(255, _REGISTERS // (sharing * tile.items))
    overlap = int(sharing == 1 or stages > 3)
    return kernel_of(tile, source, prefix, STAGES=stages, OVERLAP=overlap, REGISTERS=registers)


def staged_tiles(problem: Problem, device: DeviceInfo, sizes: Stages) -> list[TensorTile]:
    """Of `staged.h`."""
    is_offered = device.tensor_cores == "wgmma" and problem.dtype in HALF_TYPES
    return [_tile("wgmma", problem.dtype, *each) for each in sizes if is_offered]


_tile = cache(TensorTile)


def _from_registers(tile: TensorTile) -> str:
    """The body of `multiply_lines` in `ptx.h`."""
    return _wgmma(tile, [*_WORDS, '"r"(add)'], ", 0" * (tile.mode in HALF_TYPES))


def _from_memory(tile: TensorTile) -> str:
    """That of `multiply_blocks`."""
    inputs, ways = ['"l"(a)', '"l"(b)', '"r"(1)'], range(4 * (tile.mode in HALF_TYPES))
    forms = (_wgmma(tile, inputs, f", {n % 2}, {n // 2}") for n in ways)
    return " ".join(f"if (turned == {n}) {form}" for n, form in enumerate(forms))


def _wgmma(tile: TensorTile, inputs: Sequence[str], layouts: str) -> str:
    """The instruction names each register."""
    count = tile.n // 2
    names = [f"%{index}" for index in range(count + len(inputs))]
    sums, (*a, b, add) = ", ".join(names[:count]), names[count:]
    rows = f"{{{', '.join(a)}}}" if a[1:] else a[0]
    factor = {HALF: "f16", "bfloat16": "bf16"}.get(tile.mode, TF32)
    instruction = (
        f"{{ .reg .pred p; setp.ne.b32 p, {add}, 0; wgmma.mma_async.sync.aligned.m64n{tile.n}"
        f"k{tile.k // 4}.f32.{factor}.{factor} {{{sums}}}, {rows}, {b}, p, 1, 1{layouts}; }}"
    )
    outputs = ", ".join(f'"+f"(d[{index}])' for index in range(count))
    return f'asm volatile(HOPPER("{instruction}") : {outputs} : {", ".join(inputs)});'
