"""The one place where each step's kernel is decided.

It goes by the menus' expected times. Whatever learns more, by measuring or from a kernel that
fails, corrects a menu and asks here again.
"""

import contextlib
from collections.abc import Sequence

from costmodels import PlannerError
from planner.choosing.menus import Choice, Menu, fastest, menu_for
from planner.choosing.places import Place
from planner.lowering import Program
from planner.scheduling.launch_budget import within_budget
from planner.scheduling.memory import assign, excess_bytes
from planner.scheduling.order import Slot, ordered
from planner.scheduling.queues import on_queues
from planner.scheduling.residence import may_stay, staying
from planner.scheduling.schedule import Schedule

_WORTH_QUEUES = 1.1


def scheduled(
    program: Program,
    places: Sequence[Place],
    menus: Sequence[Menu],
    memory_limit: int | None,
    parallel: bool = False,
    slots: Sequence[Slot] = (),
) -> Schedule:
    """Each step takes its fastest candidate, unless the whole gains by another: one with fewer
    launches, with less scratch memory, that can be part of a resident kernel, or that leaves more
    of the device to other queues.

    With several places, `slots` says where each step runs.
    """
    pairs = zip(program.steps, menus, strict=True)
    choices = [Choice(step, menu, fastest(menu.allowed)) for step, menu in pairs]
    if len(places) == 1:
        choices, slots = within_budget(choices, program.order, places[0].overheads), ()
    try:
        serial = Schedule.of(program, places, choices, slots, memory_limit)
    except PlannerError:
        choices = _within_memory(program, places, choices, slots, memory_limit)
        serial = Schedule.of(program, places, choices, slots, memory_limit)
    if not serial.openers and len(places) == 1 and may_stay(choices, places[0]):
        with contextlib.suppress(PlannerError):
            if others := staying(choices):
                resident = Schedule.of(program, places, others, slots, memory_limit)
                if resident.openers and _expected_s(resident) < _expected_s(serial):
                    serial = resident
    if parallel and len(places) == 1 and places[0].model.concurrent_queues() > 1:
        choices, slots = on_queues(program, choices, places[0])
        # Branches that run at once can't share memory, which may then not suffice.
        with contextlib.suppress(PlannerError):
            if any(slot.queue for slot in slots):
                forked = Schedule.of(program, places, choices, slots, memory_limit)
                if _WORTH_QUEUES * _expected_s(forked) < _expected_s(serial):
                    return forked
    return serial


def rescheduled(schedule: Schedule, menus: Sequence[Menu], parallel: bool) -> Schedule:
    """With each step on the same device."""
    limit = schedule.memory_limit
    return scheduled(schedule.program, schedule.places, menus, limit, parallel, schedule.slots)


def _expected_s(schedule: Schedule) -> float:
    tuned = any(choice.menu.winner for choice in schedule.choices)
    return (schedule.timeline(expected=True) if tuned else schedule).prediction.predicted_s


def _within_memory(
    program: Program,
    places: Sequence[Place],
    choices: Sequence[Choice],
    slots: Sequence[Slot],
    memory_limit: int | None,
) -> list[Choice]:
    """The step with the most scratch memory gives way, until the whole fits or none can."""
    choices, tasks = list(choices), ordered(program, slots).tasks
    devices = [each.info for each in places]
    while (excess := excess_bytes(assign(program, choices, tasks), devices, memory_limit)) > 0:
        hungry = sorted(tasks, key=lambda task: -choices[task.step].chosen.scratch_bytes)
        found = (_thriftier(choices[task.step], places[task.place], excess) for task in hungry)
        if (choice := next(filter(None, found), None)) is None:
            break
        choices[choice.step.number] = choice
    return choices


def _thriftier(choice: Choice, place: Place, excess: int) -> Choice | None:
    taken, failures = choice.chosen.scratch_bytes, {x.name: why for x, why in choice.menu.rejected}
    for room_bytes in (max(taken - excess, taken // 2), taken - 1) if taken else ():
        with contextlib.suppress(PlannerError):
            menu = menu_for(choice.step, place, choice.menu.pin, room_bytes).without(failures)
            return Choice(choice.step, menu, fastest(menu.allowed))
    return None
