"""Measures a plan's steps and candidates, for reports."""

import math
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from calibration.timing import measure
from calibration.workbench import Workbench, host_runner
from costmodels.simulation import Span
from kernels_cl.host import HOST
from kernels_cl.runtime.recording import recording, spans_of
from kernels_cl.runtime.results import check
from planner.choosing.menus import Choice, choose
from planner.choosing.places import Target
from planner.choosing.race import Race
from planner.choosing.tuner import race_options
from planner.execution.calls import staged
from planner.execution.runner import Runner
from planner.scheduling.order import Task
from planner.scheduling.schedule import Schedule
from planner.scheduling.transfers import Transfer

_ROUNDS = 5
_WARM_UPS = 2


def time_steps(runner: Runner, arrays: Sequence[Any]) -> list[float]:
    """Each step as a call of its own, wait included, which is what its prediction is for.

    Each round goes through the steps in order, so that every one finds its real inputs.
    """
    ports, tasks = staged(runner, arrays), runner.schedule.ordering.tasks

    def run(task: Task) -> None:
        station = runner.stations[task.place]
        if station is not None and not task.place:
            station.fits(ports)
        runner.run_step(task, ports)
        if station is not None:
            station.session.queue.finish()

    with runner.lock:
        check(runner.run(ports, waited=True))
        runner.finish()
        seconds = measure([partial(run, task) for task in tasks], _ROUNDS)
    return [each for _, each in sorted(zip(tasks, seconds, strict=True))]


def record_call(runner: Runner, arrays: Sequence[Any]) -> tuple[dict[int, Span], float]:
    """When each step of one call ran, and how long the call and the wait for it took."""
    ports, tasks = staged(runner, arrays), runner.schedule.ordering.tasks
    spans: dict[int, tuple[float, float]] = {}
    with runner.lock:
        check(runner.run(ports, waited=True))
        runner.finish()
        recorder = runner.on([station and recording(station) for station in runner.stations])
        for _ in range(1 + _WARM_UPS):
            started_s = time.perf_counter()
            if recorder.sole is not None:
                recorder.run(ports)
            else:
                for task in tasks:
                    before_s = time.perf_counter()
                    recorder.run_step(task, ports)
                    spans[task.step] = before_s, time.perf_counter()
            recorder.finish()
            total_s = time.perf_counter() - started_s
    launches = [spans_of(station) if station else [] for station in recorder.stations]
    for task in tasks:
        if own := launches[task.place][runner.parts.get(task.step, slice(0))]:
            spans[task.step] = own[0][0], own[-1][1]
    return {
        n: Span(start - started_s, end - started_s) for n, (start, end) in spans.items()
    }, total_s


def time_call(runner: Runner, arrays: Sequence[Any]) -> float:
    ports = staged(runner, arrays)

    def run() -> None:
        check(runner.run(ports, waited=True))
        runner.finish()

    with runner.lock:
        return measure([run], _ROUNDS)[0]


def losses(schedule: Schedule, targets: Sequence[Target]) -> list[tuple[str, float]]:
    """For each step, its fastest candidate, and the share by which the chosen one takes longer.

    The two are timed afresh, since the fastest of many timings is partly the luckiest.
    """
    benches = {x: Workbench(x.session()) for x in targets if x.info.kind != HOST}
    found: dict[object, tuple[str, float]] = {}
    keys = []
    for choice, task in zip(schedule.choices, schedule.tasks, strict=True):
        problem, chosen, bench = (
            choice.step.problem,
            choice.chosen,
            benches.get(targets[task.place]),
        )
        keys.append(key := (problem, chosen.name, task.place))
        if key in found:
            continue
        found[key] = chosen.name, 0.0
        if bench is not None and not isinstance(problem, Transfer):
            place = schedule.places[task.place]
            every = choose(choice.step, *place, None, choice.room_bytes, every_way=True).ranked
            fastest = race_options(bench, problem, every).fastest() if len(every) > 1 else None
            if best := [x for x in every if x.name == fastest != chosen.name]:
                seconds = race_options(bench, problem, [chosen, *best]).seconds
                if (
                    loss := seconds.get(chosen.name, 0.0) / seconds.get(best[0].name, math.inf) - 1
                ) > 0:
                    found[key] = best[0].name, loss
    return [found[key] for key in keys]


def time_candidates(choices: Sequence[Choice], targets: Sequence[Target]) -> list[Race]:
    """`targets` has the device of each choice."""
    benches = {x: Workbench(x.session()) for x in set(targets) if x.info.kind != HOST}
    races = []
    for choice, target in zip(choices, targets, strict=True):
        problem = choice.step.problem
        if isinstance(problem, Transfer):
            races.append(Race())
        elif target in benches:
            races.append(race_options(benches[target], problem, choice.ranked))
        else:
            races.append(Race({choice.chosen.name: measure([host_runner(problem)])}))
    return races
