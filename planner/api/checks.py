"""Kernels that fail are taken off their menus, and the scheduler is asked again."""

import logging
from collections.abc import Callable

from calibration.verdicts import from_outside, kernels_of, verdicts_of
from calibration.verify import failure_once_vetted
from kernels_cl.algorithm import Candidate, Problem
from kernels_cl.errors import KernelError
from planner.choosing.menus import Option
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
            _check_once(choice.menu.problem, choice.chosen.candidate, place)
    known = {place.info.id: place.verdicts for place in schedule.places}
    other = _without(
        schedule, lambda x, problem, place: known[place.info.id].failure_of(x.candidate, problem)
    )
    return schedule if other is None else vetted(other)


def recovered(schedule: Schedule, error: KernelError) -> Schedule:
    """Without the kernel that failed to build or to launch."""

    def failure_of(option: Option, problem: Problem, place: Place) -> str | None:
        return str(error) if error.kernel_key in kernels_of(option.candidate) else None

    if (other := _without(schedule, failure_of)) is None:
        raise error
    return vetted(other)


def _check_once(problem: Problem, candidate: Candidate, place: Place) -> None:
    if not verdicts_of(place.info).vouch_for(problem, candidate):
        failure_once_vetted(place.session(), problem, candidate)


def _without(
    schedule: Schedule, failure_of: Callable[[Option, Problem, Place], str | None]
) -> Schedule | None:
    """None unless a kernel that was chosen has a failure."""
    menus, failed = [choice.menu for choice in schedule.choices], {}
    for choice, place in schedule.placed:
        problem = choice.menu.problem
        if why := failure_of(choice.chosen, problem, place):
            failures = {
                x.name: each for x in choice.menu.ranked if (each := failure_of(x, problem, place))
            }
            menus[choice.step.number] = choice.menu.without(failures)
            failed[choice.step.number] = choice.chosen.name, why
    if not failed:
        return None
    schedule = rescheduled(schedule, menus, schedule.forks)
    for step, (name, why) in failed.items():
        _log.warning("%s takes over from %s. %s", schedule.choices[step].chosen.name, name, why)
    return schedule
