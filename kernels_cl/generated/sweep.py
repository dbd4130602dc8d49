"""One launch of a generated kernel: how it shares its space out. `sweep.cl` is the other half."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Self

from costmodels import DeviceInfo, Work
from kernels_cl.dtypes import ITEM_BYTES, arithmetic_of
from kernels_cl.faults import EXPONENTS, index_bounds
from kernels_cl.generated.evaluation import integer_way
from kernels_cl.generated.expression import (
    READS,
    Expression,
    Term,
    bounded,
    folds_of,
    stages,
    structure,
)
from kernels_cl.generated.functions import FUNCTIONS, Function
from kernels_cl.generated.problem import Generated
from kernels_cl.generated.source import family_key, kernel_for, scalar_arguments
from kernels_cl.kernel import Kernel, Launch
from kernels_cl.operand import ceil_div, merge_axes
from kernels_cl.parts import MAX_PART

RANK = 8
_REVISION = 0
_GROUPS_PER_THREAD = 16
_LINE_BYTES = 64


class Axes(NamedTuple):
    """The swept axis, the axis of rows, and the others from fastest to slowest."""

    lengths: list[int]
    strides: list[list[int]]
    """For each operand, with the result last."""

    @classmethod
    def of(cls, problem: Generated, axes: Sequence[int], leader: int) -> Self:
        """These axes of the space, merged, in the order in which operand `leader` has them."""
        given = [each.strides for each in problem.operands.values()]
        order = sorted(axes, key=lambda axis: -abs(given[leader][axis]) or -math.inf)
        shape = tuple(problem.space[axis] for axis in order)
        lengths, strides = merge_axes(shape, [tuple(each[n] for n in order) for each in given])
        return cls(lengths[::-1], [each[::-1] for each in strides])

    def padded(self, rank: int) -> Self:
        missing = max(0, rank - len(self.lengths))
        return type(self)(self.lengths + [1] * missing, [s + [0] * missing for s in self.strides])

    def with_rows(self, axis: int) -> Self:
        """With this axis as the axis of rows."""
        order = [0, axis, *(each for each in range(1, len(self.lengths)) if each != axis)]
        lengths, *strides = ([each[n] for n in order] for each in (self.lengths, *self.strides))
        return type(self)(lengths, strides)


def items_on(device: DeviceInfo) -> int:
    return 1 if device.kind == "cpu" else min(256, 1 << device.max_group_size.bit_length() - 1)


def width_of(problem: Generated, device: DeviceInfo) -> int:
    """On a CPU, no vector may be wider than a register."""
    if device.kind != "cpu":
        return 4
    return max(2, device.vector_bytes // _census(problem.expression).widest_bytes)


@dataclass(frozen=True, slots=True)
class Sweep:
    problem: Generated
    device: DeviceInfo
    axes: Axes
    along: bool
    team: int
    part_length: int
    strip: int
    """The rows of a task."""
    part_stride: int = 0
    """Where each part has a result of its own, how far apart those lie."""

    @property
    def parts(self) -> int:
        return ceil_div(self.axes.lengths[0], self.part_length) or 1

    @property
    def tasks(self) -> int:
        _, rows, *others = self.axes.lengths
        return self.parts * ceil_div(rows, self.strip) * math.prod(others)

    def rejected(self) -> str | None:
        if (rank := len(self.axes.lengths)) > RANK:
            return f"handles {RANK} axes that can't be merged, not {rank}"
        if self.part_length > MAX_PART:
            return f"takes {MAX_PART:,} terms in one pass, not {self.part_length:,}"
        return f"takes under 2³¹ tasks, not {self.tasks:,}" if self.tasks >= 2**31 else None

    def work(self) -> Work:
        problem, (length, rows, *others) = self.problem, self.axes.lengths
        groups, items, width = (
            self._groups()[0],
            items_on(self.device),
            width_of(problem, self.device),
        )
        census = _census(problem.expression, items == 1 and not problem.per_row)
        lines = math.prod(others) * (rows if self.along else ceil_div(rows, width))
        steps = ceil_div(length, width) if self.along else length
        vectors = lines * steps / groups
        ragged = (length % width > 0) / max(1, steps) if self.along else float(rows < width)

        # Each pass goes through the row, but for the last where there is one result.
        passes = census.passes[:-1] if problem.per_row else census.passes
        whole = near = far = moved = 0.0
        operands = list(problem.operands.values())
        for slots in (each.slots for each in passes):
            for slot in slots:
                operand, stride = operands[slot], abs(self._lane_stride(slot))
                moved += min(operand.unique_bytes, problem.points * operand.item_bytes)
                if stride == 0 or (self._aligned(slot) and slot not in census.taken):
                    whole, near = whole + 1, near + ragged * stride
                elif stride * operand.item_bytes < _LINE_BYTES:
                    near += 1
                else:
                    far += 1
        simple, divisions, transcendental = (
            sum(each.costs[n] for each in passes) for n in range(3)
        )
        loop = ceil_div(ceil_div(steps, self.parts), self.team) * len(passes)
        starts = lines * self.parts / groups if items == 1 else 1
        row_step = abs(self.axes.strides[0][0]) * operands[0].item_bytes
        counts = (
            loop * starts,
            *(vectors * each for each in (whole, near, far, simple, divisions, transcendental)),
            vectors * len(passes) * (not self.along and row_step > _LINE_BYTES),
            starts * len(passes),
            starts * census.folds * (self.along + math.log2(self.team)),
            self.tasks / groups * (len(others) + 1),
        )
        form = "" if not census.folds else "/rows" if self.along else "/columns"
        key = family_key(problem.op, problem.dtype, items, _REVISION) + form
        # A low count, since comparisons and selections can run beside the multiply-adds.
        flops = problem.points * (simple / 2 + 4 * divisions + 8 * transcendental)
        arithmetic = arithmetic_of(problem.dtype)
        return Work(key, groups, counts, flops, arithmetic, problem.unique_bytes, moved)

    def launch(self, buffers: Sequence[str] | None = None) -> Launch:
        problem, (lengths, strides) = self.problem, self.axes.padded(RANK)
        items, width = items_on(self.device), width_of(problem, self.device)
        operands, (groups, share) = problem.operands.values(), self._groups()
        views = [
            n for each, own in zip(operands, strides, strict=True) for n in (each.offset, *own)
        ]
        aligned = sum(self._aligned(slot) << slot for slot in range(len(operands)))
        sweep = struct.pack(
            f"{len(views) + RANK + 3}q4I4i",
            *(*views, *lengths, self.part_length, self.part_stride, self.strip),
            *(self.parts, ceil_div(lengths[1], self.strip), self.tasks, share),
            *(len(self.axes.lengths), self.team.bit_length() - 1, self.along, aligned),
        )
        inputs = problem.inputs
        taken = {n: (inputs[n].shape[-1], inputs[n].strides[-1]) for n in self._taken}
        scalars = scalar_arguments(problem.expression, taken)
        kernel, checked = _built(problem.expression, problem.dtype, problem.per_row, items, width)
        names = buffers or problem.operands
        bounds = tuple(
            index_bounds(taken[term.slot][0]) if term.op == "take" else EXPONENTS
            for term in checked
        )
        arguments = (*(None, bytes(4)) * bool(bounds), *names, *scalars, sweep)
        return Launch(kernel, groups, items, arguments, bounds=bounds)

    @property
    def _taken(self) -> frozenset[int]:
        return _census(self.problem.expression).taken

    def _groups(self) -> tuple[int, int]:
        """The work-groups, and the tasks of each."""
        if items_on(self.device) > 1:
            return self.tasks, 1
        share = ceil_div(self.tasks, _GROUPS_PER_THREAD * self.device.compute_units)
        return ceil_div(self.tasks, share), share

    def _lane_stride(self, slot: int) -> int:
        return self.axes.strides[slot][not self.along]

    def _aligned(self, slot: int) -> bool:
        """Whether a vector's lanes are neighbours, and on a GPU, start at a multiple of four."""
        if (stride := self._lane_stride(slot)) != 1 or self.device.kind == "cpu":
            return stride == 1
        strides, inputs = list(self.axes.strides[slot]), self.problem.inputs
        strides[not self.along] = self.part_stride if slot in (-1, len(inputs)) else 0
        offset = (*inputs, self.problem.out)[slot].offset
        return not any(each % 4 for each in (offset, *strides))


@lru_cache(1024)
def _built(expression: Expression, *form: Any) -> tuple[Kernel, list[Term]]:
    """With the terms whose bounds it checks."""
    return kernel_for(structure(expression), *form), [expression[n] for n in bounded(expression)]


class _Pass(NamedTuple):
    slots: tuple[int, ...]
    """The operands that it moves, where -1 is the result."""
    costs: tuple[float, ...]


class _Census(NamedTuple):
    passes: tuple[_Pass, ...]
    folds: int
    taken: frozenset[int]
    widest_bytes: int


@lru_cache(1024)
def _census(expression: Expression, parks: bool = False) -> _Census:
    passes, other = [], Function("")
    for stage in stages(expression, parks):
        terms = [expression[number] for number in stage.inside]
        functions = [FUNCTIONS.get(term.op, other) for term in terms if term.op != "load"]
        folding = sum(10 if expression[n].op.startswith("arg") else 3 for n in stage.folds)
        costs = (
            folding + sum(each.simple for each in functions),
            sum(each.divisions for each in functions),
            sum(each.transcendental for each in functions),
        )
        slots = [term.slot for term in terms if term.op in READS]
        slots += [-1] * ((not stage.folds) + (stage.parked is not None))
        passes.append(_Pass(tuple(slots), costs))
    types = {term.dtype for term in expression}
    types |= {integer_way(term.dtype) for term in expression if term.op == "cast"}
    return _Census(
        tuple(passes),
        len(folds_of(expression)),
        frozenset(term.slot for term in expression if term.op == "take"),
        max(4, *map(ITEM_BYTES.__getitem__, types)),
    )
