"""Reductions on a GPU: a work-item or a team of them for each output, in one pass or two."""

import math
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from costmodels import DeviceInfo
from kernels_cl.algorithm import GPU_KINDS, Algorithm
from kernels_cl.operand import Operand, ceil_div
from kernels_cl.parts import whole_parts
from kernels_cl.reduce.passes import Group, Item, Pass, TwoPass
from kernels_cl.reduce.problem import Reduce, along_rows, in_fours

_MOST_TERMS = 2**16
"""Past this, one work-item's loop lasts so long that a display's watchdog could end it."""
_GROUPS_PER_UNIT = (2, 4, 8, 16, 32)


def _items(device: DeviceInfo) -> int:
    return min(256, 1 << device.max_group_size.bit_length() - 1)


@dataclass(frozen=True, slots=True)
class ItemPass(Pass):
    source = Path(__file__).with_name("item.cl")

    @property
    def name(self) -> str:
        return "item"

    def rejected(self) -> str | None:
        length = self.x.shape[1]
        return (
            f"suits at most {_MOST_TERMS:,} terms, not {length:,}" if length > _MOST_TERMS else None
        )

    def defines(self) -> Mapping[str, int]:
        return {"ITEMS": _items(self.device)}

    def grid(self) -> tuple[int, int, Sequence[bytes]]:
        return ceil_div(self.results, _items(self.device)), _items(self.device), ()

    def counts(self, groups: int) -> tuple[str, Sequence[float], float]:
        _, length, inner = self.x.shape
        steps, items = ceil_div(length, 8), self.results / groups
        # The cache lines that a load of 32 neighbours touches.
        lines = min(32, ceil_div(32, inner), 1 + length) if inner < 32 else 1
        loads = length * items
        counts = (steps, loads, loads * lines, loads * (lines > 8), items)
        return "", counts, 8 * steps * _items(self.device)


@dataclass(frozen=True, slots=True)
class GroupPass(Pass):
    source = Path(__file__).with_name("group.cl")

    team: int

    @property
    def name(self) -> str:
        return f"group_{self.team}"

    def defines(self) -> Mapping[str, int]:
        return {"ITEMS": _items(self.device)}

    def grid(self) -> tuple[int, int, Sequence[bytes]]:
        (outer, _, inner), items = self.x.shape, _items(self.device)
        teams, rows = items // self.team, along_rows(self.x)
        layers = outer * self.parts
        groups = ceil_div(layers, teams) if rows else layers * ceil_div(inner, 4 * teams)
        return groups, items, [struct.pack("i", n) for n in (self.team, rows, in_fours(self.x))]

    def counts(self, groups: int) -> tuple[str, Sequence[float], float]:
        x, items, rows = self.x, _items(self.device), along_rows(self.x)
        steps = ceil_div(self.part_length, self.team * (16 if rows else 4))
        # How many neighbouring work-items read neighbouring fours.
        run = self.team if rows else items // self.team
        whole_rows = not rows and 4 * run >= x.shape[2]
        loaded = x.size / groups
        counts = (
            steps,
            loaded,
            loaded / run * (not whole_rows),
            loaded * (not in_fours(x)),
            math.log2(self.team),
            self.results / groups,
        )
        return "/rows" if rows else "/columns", counts, 16 * steps * items


def _teams(x: Operand, device: DeviceInfo) -> list[int]:
    """Team sizes that leave few work-items idle, largest first."""
    items, (_, length, inner) = _items(device), x.shape
    if along_rows(x):
        sizes = [items >> shift for shift in (0, 1, 2, 3, 5, 7) if items >> shift > 1]
        most = length // 4
    else:
        fours = 1 << (ceil_div(inner, 4) - 1).bit_length()
        sizes = sorted({max(2, items // min(fours, run)) for run in (2, 8, 32, 128)}, reverse=True)
        most = length
    return [size for size in sizes if size <= most] or sizes[-1:]


def _item(problem: Reduce, device: DeviceInfo) -> Iterator[Item]:
    yield Item(problem, ItemPass(problem.x, problem.reduction, device, 1))


def _group(problem: Reduce, device: DeviceInfo) -> Iterator[Group]:
    for index, team in enumerate(_teams(problem.x, device)):
        if index == 0 or problem.x.shape[1] <= _MOST_TERMS * team:
            yield Group(problem, GroupPass(problem.x, problem.reduction, device, 1, team))


def _two_pass(problem: Reduce, device: DeviceInfo) -> Iterator[TwoPass]:
    x, length = problem.x, problem.x.shape[1]

    def second(partial: Operand) -> Pass:
        return GroupPass(partial, problem.reduction, device, 1, _teams(partial, device)[0])

    teams = _teams(x, device)
    for team in teams[:1] if along_rows(x) else teams[-3:-1] or teams:
        groups = GroupPass(x, problem.reduction, device, 1, team).grid()[0]
        steps = length // (team * (16 if along_rows(x) else 4))
        wanted = (min(steps, each * device.compute_units // groups) for each in _GROUPS_PER_UNIT)
        for parts in sorted({whole_parts(length, each) for each in wanted} - {1}):
            yield TwoPass.of(problem, GroupPass(x, problem.reduction, device, parts, team), second)


ALGORITHMS = (
    Algorithm("reduce", Group.strategy, GPU_KINDS, _group),
    Algorithm("reduce", Item.strategy, GPU_KINDS, _item),
    Algorithm("reduce", TwoPass.strategy, GPU_KINDS, _two_pass),
)
