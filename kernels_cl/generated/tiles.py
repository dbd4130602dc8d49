"""Elementwise expressions, in tiles of two axes: the result's fastest, and one more."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from costmodels import DeviceInfo, Work
from kernels_cl.algorithm import GPU_KINDS, Algorithm, Candidate, Problem
from kernels_cl.generated.miniatures import miniatures_of
from kernels_cl.generated.problem import Elementwise
from kernels_cl.generated.sweep import Axes, Sweep, items_on, width_of
from kernels_cl.kernel import Launch
from kernels_cl.operand import ceil_div, round_up

_TURNED = 32
"""The length of a tile where an input is transposed: its lines stay in cache over the rows."""
_SMALL_PLANE = 256
_CPU_TASK = 2**12, 2**17
"""The least and the most elements of a task."""
_GROUPS_PER_UNIT = 16
_MOST_STEPS = 4


@dataclass(frozen=True, slots=True)
class OneSweep(Candidate):
    # OpenCL allows its built-in functions several units in the last place.
    error_bounds: ClassVar[Mapping[str, float]] = {
        "float16": 1e-3,
        "bfloat16": 8e-3,
        "float32": 2e-6,
        "float64": 1e-14,
    }

    sweep: Sweep

    def rejected(self) -> str | None:
        return self.sweep.rejected()

    def miniatures(self) -> Iterator[Problem]:
        return miniatures_of(self.sweep.problem)

    def work(self) -> tuple[Work, ...]:
        return (self.sweep.work(),)

    def launches(self) -> tuple[Launch, ...]:
        return (self.sweep.launch(),)


@dataclass(frozen=True, slots=True)
class Tiles(OneSweep):
    strategy = "tiles"

    @property
    def name(self) -> str:
        return "tiles" if self.sweep.along else "tiles_across"

    def moved(self, problem: Elementwise, launches: Sequence[Launch]) -> list[Launch] | None:
        launch = self.sweep.moved(problem, launches[0])
        return [launch] if launch else None


def _candidates(problem: Elementwise, device: DeviceInfo) -> Iterator[Tiles]:
    axes = Axes.of(problem, range(len(problem.space)), -1).padded(2)
    lengths = axes.lengths
    turned = next((each for each in axes.strides if abs(each[0]) > 1 and 1 in each), None)
    if turned is not None:
        axes = axes.with_rows(turned.index(1))
    elif lengths[0] * lengths[1] < _SMALL_PLANE:
        axes = axes.with_rows(max(range(1, len(lengths)), key=lengths.__getitem__))
    tile = _cpu_tile if items_on(device) == 1 else _gpu_tile
    is_turned = turned is not None and axes.lengths[1] >= width_of(problem, device)
    yield Tiles(Sweep(problem, device, axes, True, *tile(problem, device, axes, is_turned)))
    # Short rows leave lanes unused, which lanes that lie across the rows don't.
    width, (length, *others) = width_of(problem, device), axes.lengths
    if items_on(device) == 1 and length % width and length < 2 * width <= max(others):
        axes = axes.with_rows(
            1 if axes.lengths[1] >= 2 * width else axes.lengths.index(max(others))
        )
        _, _, strip = _cpu_tile(problem, device, axes, False)
        yield Tiles(Sweep(problem, device, axes, False, 1, length, round_up(strip, width)))


def _cpu_tile(
    problem: Elementwise, device: DeviceInfo, axes: Axes, turned: bool
) -> tuple[int, int, int]:
    (length, rows, *_), width = axes.lengths, width_of(problem, device)
    each = min(max(problem.points // (4 * device.compute_units), _CPU_TASK[0]), _CPU_TASK[1])
    part = min(length, _TURNED if turned else each)
    part = round_up(ceil_div(length, ceil_div(length, part)), width)
    return 1, part, ceil_div(rows, ceil_div(rows, max(1, each // part)))


def _gpu_tile(
    problem: Elementwise, device: DeviceInfo, axes: Axes, turned: bool
) -> tuple[int, int, int]:
    """The team that leaves the fewest items idle, of those that read whole lines."""
    (length, rows, *others), items = axes.lengths, items_on(device)
    vectors = ceil_div(length, 4)

    def padded(team: int) -> int:
        return round_up(vectors, team) * round_up(rows, items // team)

    teams = [items >> shift for shift in range(items.bit_length())]
    least = min(_TURNED // 4, items, 1 << (vectors - 1).bit_length())
    team = least if turned else min((each for each in teams if each >= least), key=padded)
    groups, along = padded(team) * math.prod(others) // items, ceil_div(vectors, team)
    steps = min(max(1, groups // (_GROUPS_PER_UNIT * device.compute_units)), _MOST_STEPS)
    return team, 4 * team * ceil_div(along, ceil_div(along, steps)), items // team


ALGORITHM = Algorithm(Elementwise.op, Tiles.strategy, ("cpu", *GPU_KINDS), _candidates)
