"""One launch of a generated kernel: how it shares its space out. `sweep.cl` is the other half."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Self

from costmodels import DeviceInfo, Work
from kernels_cl.dtypes import arithmetic_of
from kernels_cl.faults import EXPONENTS, index_bounds
from kernels_cl.generated.caches import (
    CPU_CACHES,
    GPU_CACHES,
    LINE_BYTES,
    Loop,
    Stream,
    Traffic,
    traffic,
)
from kernels_cl.generated.census import WINDOW, census_of
from kernels_cl.generated.expression import Expression, Term, bounded, structure
from kernels_cl.generated.problem import Generated
from kernels_cl.generated.source import family_key, kernel_for, scalar_arguments
from kernels_cl.kernel import Kernel, Launch
from kernels_cl.operand import ceil_div, merge_axes
from kernels_cl.parts import MAX_PART

RANK = 8
_REVISION = 0
_GROUPS_PER_THREAD = 16
_STEP_WAIT = 16
"""About as many operations as take as long as a step's wait for its loads."""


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
    return max(2, device.vector_bytes // census_of(problem.expression).widest_bytes)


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
        groups, items = self._groups()[0], items_on(self.device)
        width, operands = width_of(problem, self.device), list(problem.operands.values())
        census = census_of(problem.expression, items == 1 and not problem.per_row)
        lines = math.prod(others) * (rows if self.along else ceil_div(rows, width))
        steps = ceil_div(length, width) if self.along else length
        vectors, starts = lines * steps / groups, lines * self.parts / groups if items == 1 else 1
        lanes = length if self.along else rows
        ragged = (lanes % width > 0) / max(1, ceil_div(lanes, width))

        # Each pass goes through the row, but for the last where there is one result.
        passes = census.passes[:-1] if problem.per_row else census.passes
        slots = [slot % len(operands) for each in passes for slot in each.slots]
        gathered = {x for x, by in census.taken if any(map(self._lane_stride, by))}
        whole = near = far = leaps = 0.0
        for slot in slots:
            stride, item_bytes = abs(self._lane_stride(slot)), operands[slot].item_bytes
            if slot in gathered:
                continue
            if stride == 0 or self._aligned(slot):
                whole, near = whole + 1, near + ragged * stride
            elif stride * item_bytes < LINE_BYTES:
                near += 1
            else:
                far += 1
            leaps += not self.along and abs(self.axes.strides[slot][0]) * item_bytes > LINE_BYTES
        inner, outer = self._traffic(slots, gathered, width, items)

        # What is the same along a row is computed once for it.
        shares = [(each, vectors) for each in passes] + [(census.once, starts * items)]
        simple, chain, timed = (sum(n * x.costs[i] for x, n in shares) for i in range(3))
        # The longer a loop's body, the fewer of its waits for memory overlap.
        exposed = min(1.0, max(each.length for each in passes) / WINDOW)
        loop = ceil_div(ceil_div(steps, self.parts), self.team) * starts
        counts = (
            loop * sum(1 + each.length / _STEP_WAIT for each in passes),
            *(vectors * each for each in (whole, near, far, leaps)),
            vectors * sum(slot in gathered for slot in slots),
            vectors * sum(x in slots for x, _ in census.taken),
            *(simple, chain, timed),
            *(each * len(passes) * (items == 1 and not self._plain) for each in (vectors, starts)),
            *(each / groups for each in (*inner, outer.runs)),
            *(each.runs / groups * exposed for each in (inner, outer)),
            starts * len(passes),
            starts * census.folds * (self.along + math.log2(self.team)),
            self.tasks / groups * (len(others) + 1),
        )
        if items == 1:
            # A core waits longer for lines that the shared cache lacks, and converts by calls.
            uncached = min(1.0, problem.unique_bytes / (self.device.cache_bytes or 1))
            repeated = sum(not self._lane_stride(slot) for slot in slots)
            roundings = sum(n * x.roundings for x, n in shares)
            counts += (outer.runs / groups * uncached, vectors * repeated, roundings)
        calls = tuple((name, n * count) for x, n in shares for name, count in x.calls)
        form = "" if not census.folds else "/rows" if self.along else "/columns"
        key = family_key(problem.op, problem.dtype, items, _REVISION) + form
        flops = problem.points * sum(each.flops for each in passes)
        arithmetic = arithmetic_of(problem.dtype)
        sizes = problem.unique_bytes, outer.size_bytes
        return Work(key, groups, counts, flops, arithmetic, *sizes, calls)

    def _traffic(
        self, slots: list[int], gathered: set[int], width: int, items: int
    ) -> list[Traffic]:
        """What misses the innermost cache, and the next. On a GPU, each work-group starts
        with nothing in the first, and the second is the device's."""
        (length, rows, *others), strip = self.axes.lengths, self.strip
        part = max(1, min(self.part_length, length))
        lanes = max(1, min(rows, strip if items > 1 else 1 if self.along else width))
        loops = [Loop(1, lanes), Loop(0, part), Loop(1, min(rows, strip) / lanes, lanes)]
        loops += [Loop(0, length / part, part), Loop(1, max(1, rows / strip), strip)]
        loops += (Loop(axis, each) for axis, each in enumerate(others, 2))
        operands, taken = list(self.problem.operands.values()), self._taken
        streams = [
            Stream(self.axes.strides[x], operands[x].item_bytes, slots.count(x))
            for x in sorted(set(slots) - taken)
        ]
        caches = GPU_CACHES if items > 1 else CPU_CACHES
        found = traffic(loops, streams, caches, 3 if items > 1 else len(loops))
        for slot in taken.intersection(slots):
            table = operands[slot]
            run = 1 if slot in gathered else min(part, table.shape[-2] if table.shape[1:] else 1)
            runs, run_bytes = self.problem.points / run, max(LINE_BYTES, run * table.item_bytes)
            for level, (size_bytes, before) in enumerate(found):
                missed = runs * max(
                    0.0, 1 - CPU_CACHES.capacities[level] / (table.unique_bytes or 1)
                )
                found[level] = Traffic(size_bytes + missed * run_bytes, before + missed)
        return found

    def launch(self, buffers: Sequence[str] | None = None) -> Launch:
        problem, (lengths, strides) = self.problem, self.axes.padded(RANK)
        items, width = items_on(self.device), width_of(problem, self.device)
        operands, (groups, share) = problem.operands.values(), self._groups()
        views = [
            n for each, own in zip(operands, strides, strict=True) for n in (each.offset, *own)
        ]
        aligned = sum(self._aligned(slot) << slot for slot in range(len(operands)))
        sweep = struct.pack(
            f"{len(views) + RANK + 3}q4I6i",
            *(*views, *lengths, self.part_length, self.part_stride, self.strip),
            *(self.parts, ceil_div(lengths[1], self.strip), self.tasks, share),
            *(
                len(self.axes.lengths),
                self.team.bit_length() - 1,
                self.along,
                aligned,
                self._plain,
                0,
            ),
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

    def moved(self, problem: Generated, launch: Launch) -> Launch | None:
        """Its launch, where only offsets differ, as they do when a cache is appended to."""
        old, (*others, packed) = self.problem, launch.arguments
        if problem.space != old.space or problem.expression != old.expression:
            return None
        sweep = bytearray(packed)  # type: ignore[arg-type]
        pairs = zip((*problem.inputs, problem.out), (*old.inputs, old.out), strict=True)
        for slot, (x, y) in enumerate(pairs):
            if (x.shape, x.strides) != (y.shape, y.strides):
                return None
            if (x.offset - y.offset) % 4 and self._lane_stride(slot) == 1:
                return None
            struct.pack_into("q", sweep, 8 * (1 + RANK) * slot, x.offset)
        arguments = (*others, bytes(sweep))
        return Launch(
            launch.kernel, launch.groups, launch.group_size, arguments, bounds=launch.bounds
        )

    @property
    def _taken(self) -> frozenset[int]:
        return frozenset(slot for slot, _ in census_of(self.problem.expression).taken)

    @property
    def _plain(self) -> bool:
        """Whether a CPU takes its quick way."""
        gains = self.along and census_of(self.problem.expression).gains_when_plain
        whole = gains and not self.axes.lengths[0] % width_of(self.problem, self.device)
        return whole and all(strides[0] in (0, 1) for strides in self.axes.strides)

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
