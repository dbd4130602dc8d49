"""Deciding by measurement: every candidate of a step, on scratch data."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from calibration.timing import measure
from calibration.workbench import Workbench
from kernels_cl.algorithm import Problem
from kernels_cl.errors import KernelError
from planner.selection import Choice, Option

_log = logging.getLogger("clplan.tuning")
_CONTENDER = 1.3
"""Candidates within this factor of the fastest first timing are timed further."""
_MORE_ROUNDS = 4


class Timings(NamedTuple):
    """Both by candidate name."""

    seconds: dict[str, float]
    failures: dict[str, str]
    """Why a candidate didn't build, didn't launch or was wrong."""


def time_options(bench: Workbench, problem: Problem, options: Sequence[Option]) -> Timings:
    bench.reserve(problem, [option.candidate for option in options])
    runs, failures = {}, {}
    for candidate, _, _ in options:
        try:
            runs[candidate.name] = bench.checked_runner(problem, candidate)
        except KernelError as error:
            _log.warning("%s is thrown out for %s: %s", candidate.name, problem, error)
            failures[candidate.name] = str(error)
    bench.session.save_binaries()
    seconds = dict(zip(runs, measure(list(runs.values()), 1, 0.0005), strict=True))
    limit_s = _CONTENDER * min(seconds.values(), default=0.0)
    close = [name for name in runs if seconds[name] <= limit_s]
    for name, again in zip(close, measure([runs[n] for n in close], _MORE_ROUNDS), strict=True):
        seconds[name] = min(seconds[name], again)
    return Timings(seconds, failures)


def choose_exhaustively(bench: Workbench, choices: Sequence[Choice]) -> list[Choice]:
    """A problem that comes up again is measured once."""
    timed: dict[tuple[Problem, str | None], Timings] = {}
    decided = []
    for choice in choices:
        if len(choice.allowed) > 1:
            case = choice.step.problem, choice.pin
            if case not in timed:
                timed[case] = time_options(bench, choice.step.problem, choice.allowed)
            seconds, failures = timed[case]
            choice = choice.without(failures)
            fastest = min(choice.allowed, key=lambda option: seconds[option.name])
            choice = replace(choice, chosen=fastest, settled_by="measured")
        decided.append(choice)
    return decided
