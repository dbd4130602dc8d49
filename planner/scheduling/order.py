"""The order of steps: their critical paths, and the events by which one waits for another."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kernels_cl.runtime.executable import FORK
from planner.lowering import Program


class Slot(NamedTuple):
    """Where a step runs. Slots are listed in the order of dispatch."""

    step: int
    place: int = 0
    queue: int = 0


class Task(NamedTuple):
    step: int
    place: int
    queue: int
    waits: tuple[int, ...]
    """Steps on other queues, or `FORK`."""
    clock: tuple[int, ...]
    """For each queue, the position of the last task that has surely ended when this one starts."""


class Ordering(NamedTuple):
    """A transfer waits for both of its devices, so several devices need no events."""

    tasks: tuple[Task, ...]
    """In the order of dispatch."""
    tails: tuple[int, ...]
    """Steps on other queues, which the main queue waits for at the end of a call."""


def ordered(program: Program, slots: Sequence[Slot]) -> Ordering:
    """A wait that others imply is left out."""
    slots = slots or [Slot(step) for step in program.order]
    queues = 1 + max((slot.queue for slot in slots), default=0)
    if queues == 1:
        return Ordering(tuple(Task(*slot, (), (n - 1,)) for n, slot in enumerate(slots)), ())

    positions = {slot.step: position for position, slot in enumerate(slots)}
    clocks = [[-1] * queues for _ in range(queues)]
    tasks: list[Task] = []
    for position, (step, place, queue) in enumerate(slots):
        clock, waits = clocks[queue], []
        for earlier in sorted(map(positions.__getitem__, program.steps[step].after), reverse=True):
            if earlier > clock[tasks[earlier].queue]:
                waits.append(tasks[earlier].step)
                clock[:] = map(max, clock, tasks[earlier].clock)
                clock[tasks[earlier].queue] = earlier
        if queue and max(clock) < 0:
            waits.append(FORK)
        tasks.append(Task(step, place, queue, tuple(waits), tuple(clock)))
        clock[queue] = position

    lasts = [clocks[queue][queue] for queue in range(queues)]
    covered = [max(c[q] for other, c in enumerate(clocks) if other != q) for q in range(queues)]
    tails = (tasks[lasts[q]].step for q in range(1, queues) if lasts[q] > covered[q])
    return Ordering(tuple(tasks), tuple(tails))


def longest_paths(
    seconds: Sequence[float], after: Sequence[Iterable[int]], order: Sequence[int]
) -> list[float]:
    """For each step, the longest path that starts with it, which is more than any reader's."""
    paths = list(seconds)
    for step in reversed(order):
        for earlier in after[step]:
            longer = math.nextafter(seconds[earlier] + paths[step], math.inf)
            paths[earlier] = max(paths[earlier], longer)
    return paths
