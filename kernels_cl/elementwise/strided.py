"""Elementwise work over any strides, on any device."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from costmodels import DeviceInfo, Work
from kernels_cl.algorithm import Algorithm, Candidate
from kernels_cl.elementwise.problem import Elementwise
from kernels_cl.epilogue import addend_arguments
from kernels_cl.kernel import MAX_CPU_GROUPS, Kernel, Launch
from kernels_cl.operand import arithmetic_of, ceil_div, merge_axes

_RANK = 8
_MAX_GPU_GROUPS = 2**20


@dataclass(frozen=True, slots=True)
class Strided(Candidate):
    strategy = "strided"

    problem: Elementwise
    items: int
    run: int
    max_groups: int

    @property
    def name(self) -> str:
        return self.strategy

    def rejected(self) -> str | None:
        rank = len(self._axes()[0])
        return f"handles {_RANK} axes that can't be merged, not {rank}" if rank > _RANK else None

    def work(self) -> tuple[Work, ...]:
        problem, groups = self.problem, self._groups()
        lengths, strides = self._axes()
        each = problem.out.size / groups
        counts = (
            each,
            each * len(lengths) / min(self.run, lengths[0]),
            each * len(problem.addends),
            each * any(abs(steps[0]) > 1 for steps in strides),
            each * (problem.epilogue.activation != "identity"),
            each * problem.epilogue.transcendental,
        )
        moved = sum(operand.size * operand.item_bytes for operand in problem.operands.values())
        key, arithmetic = self._kernel().key, arithmetic_of(problem.dtype)
        return (Work(key, groups, counts, problem.flops, arithmetic, problem.unique_bytes, moved),)

    def launches(self) -> tuple[Launch, ...]:
        problem = self.problem
        lengths, strides = self._axes()
        padding = [0] * (_RANK - len(lengths))
        views = {
            name: [operand.offset, *steps, *padding]
            for (name, operand), steps in zip(problem.operands.items(), strides, strict=True)
        }
        absent = [0] * (1 + _RANK)
        layout = struct.pack(
            f"{5 * (1 + _RANK)}q2i",
            *(n for name in ("x", "bias", "residual", "out") for n in views.get(name, absent)),
            *(problem.out.size, *lengths, *padding, len(lengths), problem.x.item_bytes),
        )
        addends = len(problem.addends)
        epilogue = problem.epilogue.pack(problem.dtype, addends)
        arguments = ("x", *addend_arguments(addends), "out", layout, epilogue)
        return (Launch(self._kernel(), self._groups(), self.items, arguments),)

    def _axes(self) -> tuple[list[int], list[list[int]]]:
        """Lengths and each operand's strides, fastest axis first. A scalar has one axis."""
        operands = self.problem.operands.values()
        lengths, strides = merge_axes(self.problem.out.shape, [each.strides for each in operands])
        return lengths[::-1] or [1], [steps[::-1] or [0] for steps in strides]

    def _groups(self) -> int:
        return min(self.max_groups, ceil_div(self.problem.out.size, self.items * self.run))

    def _kernel(self) -> Kernel:
        return _kernel(self.problem.dtype, self.items, self.run)


@cache
def _kernel(dtype: str, items: int, run: int) -> Kernel:
    defines = (("ITEMS", items), ("RUN", run))
    return Kernel("strided", Path(__file__).with_suffix(".cl"), dtype, defines)


def _candidates(problem: Elementwise, device: DeviceInfo) -> Iterator[Strided]:
    if device.kind == "cpu":
        yield Strided(problem, 1, 4096, MAX_CPU_GROUPS)
    else:
        yield Strided(problem, min(256, device.max_group_size), 1, _MAX_GPU_GROUPS)


ALGORITHM = Algorithm("elementwise", Strided.strategy, ("cpu", "gpu", "accelerator"), _candidates)
