"""The last word on a schedule's kernels: none has failed a check, or is unchecked from outside."""

import logging
from collections.abc import Sequence

from calibration.verdicts import from_outside, kernels_of, verdicts_of
from kernels_cl.host import HOST
from planner.choosing.menus import Choice
from planner.choosing.places import Target
from planner.scheduling.schedule import Schedule

_log = logging.getLogger("clplan.tuning")


def vetted(schedule: Schedule, targets: Sequence[Target]) -> Schedule:
    """Tuning one step may have shown up a kernel that the model chose for another."""
    doubts = [bool(verdicts_of(target.info).failed) for target in targets]
    choices, changed = list(schedule.choices), False
    for task in schedule.tasks:
        choice, target = choices[task.step], targets[task.place]
        suspect = doubts[task.place] or from_outside(choice.chosen.candidate)
        while suspect and target.info.kind != HOST and (why := _failure_of(choice, target)):
            _log.warning(
                "%s is thrown out for %s: %s", choice.chosen.name, choice.step.problem, why
            )
            choice = choices[task.step] = choice.without({choice.chosen.name: why})
            changed = True
    return schedule.with_choices(choices) if changed else schedule


def _failure_of(choice: Choice, target: Target) -> str | None:
    known, candidate = verdicts_of(target.info), choice.chosen.candidate
    unchecked = from_outside(candidate) and kernels_of(candidate) not in known.passed
    if unchecked and target.is_here and not known.failure_of(candidate):
        from calibration.verify import vet  # It is slow to import.

        vet(target.session(), choice.step.problem, candidate)
    return verdicts_of(target.info).failure_of(candidate)
