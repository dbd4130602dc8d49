"""Kernels that fail are taken off their menus, and the scheduler is asked again."""

import logging
from collections.abc import Callable

from calibration.verdicts import from_outside, kernels_of
from calibration.vetting import failure_once_vetted, is_trusted
from kernels_cl.algorithm import Problem
from kernels_cl.errors import KernelError
from kernels_cl.needs import misfit_of
from planner.choosing.menus import Choice, Menu, Option, menu_for
from planner.choosing.places import Place
from planner.lowering.host_steps import Turns
from planner.scheduling.host_steps import Looping, loop_menu
from planner.scheduling.schedule import Schedule
from planner.scheduling.scheduler import rescheduled

_log = logging.getLogger("clplan.tuning")


def vetted(schedule: Schedule) -> Schedule:
    """None of its kernels has failed a check, or needs one and is unchecked.

    Tuning one step may have shown up a kernel that the model chose for another.
    """
    menus = list(map(_with_vetted_body, schedule.choices))
    if any(menu is not choice.menu for menu, choice in zip(menus, schedule.choices, strict=True)):
        schedule = rescheduled(schedule, menus, schedule.forks)
    for choice, place in schedule.placed:
        trial = choice.menu.problem, choice.chosen.candidate
        is_doubted = place.info.untested or from_outside(trial[1])
        if is_doubted and place.is_here and not is_trusted(place.info, *trial):
            failure_once_vetted(place.session(), *trial)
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


def _with_vetted_body(choice: Choice) -> Menu:
    way, problem = choice.chosen.candidate, choice.menu.problem
    if isinstance(way, Looping) and isinstance(problem, Turns):
        return choice.menu if (body := vetted(way.body)) is way.body else loop_menu(problem, body)
    return choice.menu


def _without(
    schedule: Schedule, failure_of: Callable[[Option, Problem, Place], str | None]
) -> Schedule | None:
    """None unless a kernel that was chosen has a failure, or its driver has had news of it."""
    menus, failed = [choice.menu for choice in schedule.choices], {}
    for choice, place in schedule.placed:
        menu, news = choice.menu, _news(choice, place)
        if why := news or failure_of(choice.chosen, menu.problem, place):
            if news or place.info.untested:
                menu = menu_for(choice.step, place, menu.pin, menu.room_bytes)
            failures = {
                x.name: each for x in menu.ranked if (each := failure_of(x, menu.problem, place))
            }
            menus[choice.step.number] = menu.without(failures)
            failed[choice.step.number] = choice.chosen.name, why
    if not failed:
        return None
    schedule = rescheduled(schedule, menus, schedule.forks)
    for step, (name, why) in failed.items():
        if (chosen := schedule.choices[step].chosen.name) != name:
            _log.warning("%s takes over from %s. %s", chosen, name, why)
    return schedule


def _news(choice: Choice, place: Place) -> str | None:
    """What the driver has said of the chosen kernels since they were ranked."""
    chosen = choice.chosen
    if place.needs.misfits and (misfit := misfit_of(chosen.candidate, place.info)):
        return f"It {misfit.reason}."
    priced = zip(chosen.work, chosen.costs, strict=False) if chosen.guessed else ()
    if any(x.kernel in place.needs.spill_bytes and place.launch_cost(x) != y for x, y in priced):
        return "It spills registers."
    return None
