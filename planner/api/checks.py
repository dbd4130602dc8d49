"""Kernels that fail are taken off their menus, and the scheduler is asked again."""

import logging
from collections.abc import Callable

from calibration.verdicts import from_outside, kernels_of, verdicts_of
from kernels_cl.errors import KernelError
from planner.choosing.menus import Choice, Option
from planner.choosing.places import Place
from planner.scheduling.schedule import Schedule
from planner.scheduling.scheduler import rescheduled

_log = logging.getLogger("clplan.tuning")


def vetted(schedule: Schedule) -> Schedule:
    """None of its kernels has failed a check, or is from outside and unchecked.

    Tuning one step may have shown up a kernel that the model chose for another.
    """
    for choice, place in schedule.placed:
        if from_outside(choice.chosen.candidate) and place.is_here:
            _check_once(choice, place)
    known = {place.info.id: place.verdicts for place in schedule.places}
    other = _without(schedule, lambda x, place: known[place.info.id].failure_of(x.candidate))
    return schedule if other is None else vetted(other)


def recovered(schedule: Schedule, error: KernelError) -> Schedule:
    """Without the kernel that failed to build or to launch."""

    def failure_of(option: Option, place: Place) -> str | None:
        return str(error) if error.kernel_key in kernels_of(option.candidate) else None

    if (other := _without(schedule, failure_of)) is None:
        raise error
    return vetted(other)


def _check_once(choice: Choice, place: Place) -> None:
    known, problem, candidate = (
        verdicts_of(place.info),
        choice.menu.problem,
        choice.chosen.candidate,
    )
    if not known.vouch_for(problem, candidate) and not known.failure_of(candidate):
        from calibration.verify import vet  # It is slow to import.

        vet(place.session(), problem, candidate)


def _without(
    schedule: Schedule, failure_of: Callable[[Option, Place], str | None]
) -> Schedule | None:
    """None unless a kernel that was chosen has a failure."""
    menus, failed = [choice.menu for choice in schedule.choices], {}
    for choice, place in schedule.placed:
        if why := failure_of(choice.chosen, place):
            failures = {x.name: each for x in choice.menu.ranked if (each := failure_of(x, place))}
            menus[choice.step.number] = choice.menu.without(failures)
            failed[choice.step.number] = choice.chosen.name, why
    if not failed:
        return None
    schedule = rescheduled(schedule, menus, schedule.forks)
    for step, (name, why) in failed.items():
        _log.warning("%s takes over from %s. %s", schedule.choices[step].chosen.name, name, why)
    return schedule
