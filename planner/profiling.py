"""Measures a plan's steps and candidates, for reports."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from calibration.timing import measure
from calibration.workbench import Workbench
from kernels_cl.runtime.executable import Executable
from kernels_cl.runtime.session import Session
from planner.schedule import Schedule
from planner.selection import Choice
from planner.staging import stage_inputs
from planner.tuning.sampler import Race
from planner.tuning.tuner import race_options

_ROUNDS = 5


def time_steps(schedule: Schedule, executable: Executable, arrays: Sequence[Any]) -> list[float]:
    """Each step as a call of its own, wait included, which is what its prediction is for.

    Each round goes through the steps in order, so that every one finds its real inputs.
    """
    inputs = stage_inputs(executable, arrays, ())
    given = [*inputs, *(executable.allocate(port) for port in executable.outputs)]

    def run(launches: slice) -> None:
        executable.fits(given)
        executable.run(given, launches)
        executable.session.queue.finish()

    runs, start = [], 0
    for choice in schedule.choices:
        runs.append(partial(run, slice(start, start + len(choice.chosen.work))))
        start += len(choice.chosen.work)
    with executable.lock:
        run(slice(None))
        return measure(runs, _ROUNDS)


def time_candidates(choices: Sequence[Choice], session: Session) -> list[Race]:
    bench = Workbench(session)
    return [race_options(bench, choice.step.problem, choice.ranked) for choice in choices]
