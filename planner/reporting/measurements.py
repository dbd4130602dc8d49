"""Measures a plan's steps and candidates, for reports."""

import math
import time
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from calibration.timing import measure
from calibration.workbench import Workbench, host_runner
from costmodels.simulation import Span
from kernels_cl.host import HOST
from kernels_cl.runtime.recording import recording, spans_of
from kernels_cl.runtime.results import check
from planner.choosing.menus import Choice, menu_for
from planner.choosing.places import Place
from planner.choosing.race import Race
from planner.choosing.tuner import race_options
from planner.execution.runner import Runner
from planner.scheduling.order import Task
from planner.scheduling.schedule import Schedule

_ROUNDS = 5
_WARM_UPS = 2


def time_steps(runner: Runner, ports: Sequence[Any]) -> list[float]:
    """Each step as a call of its own, wait included, which is what its prediction is for.

    Each round goes through the steps in order, so that every one finds its real inputs.
    """
    tasks = runner.schedule.ordering.tasks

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


def record_call(runner: Runner, ports: Sequence[Any]) -> tuple[dict[int, Span], float]:
    """When each step of one call ran, and how long the call and the wait for it took."""
    tasks = runner.schedule.ordering.tasks
    spans: dict[int, tuple[float, float]] = {}
    with runner.lock:
        check(runner.run(ports, waited=True))
        runner.finish()
        recorder = runner.on([recording(x) if x else None for x in runner.stations])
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


def time_call(runner: Runner, ports: Sequence[Any]) -> float:
    def run() -> None:
        check(runner.run(ports, waited=True))
        runner.finish()

    with runner.lock:
        return measure([run], _ROUNDS)[0]


def losses(schedule: Schedule) -> list[tuple[str, float]]:
    """For each step, its fastest candidate, and the share by which the chosen one takes longer."""
    benches, found, keys = _benches(schedule.places), {}, []
    for choice, place in schedule.placed:
        keys.append(key := (choice.menu.problem, choice.chosen.name, place))
        if key not in found:
            timed = choice.chosen.work and place in benches
            found[key] = _loss(choice, place, benches[place]) if timed else (key[1], 0.0)
    return [found[key] for key in keys]


def time_candidates(placed: Sequence[tuple[Choice, Place]]) -> list[Race]:
    benches, races = _benches({place for _, place in placed}), []
    for (_, menu, chosen, _), place in placed:
        if not chosen.work:
            races.append(Race())
        elif place in benches:
            races.append(race_options(benches[place], menu.problem, menu.ranked))
        else:
            races.append(Race({chosen.name: measure([host_runner(menu.problem)])}))
    return races


def _benches(places: Iterable[Place]) -> dict[Place, Workbench]:
    return {place: Workbench(place.session()) for place in places if place.info.kind != HOST}


def _loss(choice: Choice, place: Place, bench: Workbench) -> tuple[str, float]:
    """The two are timed afresh, since the fastest of many timings is partly the luckiest."""
    step, chosen = choice.step, choice.chosen
    menu = menu_for(step, place, None, choice.menu.room_bytes, every_way=True)
    name = race_options(bench, step.problem, menu.ranked).fastest() if menu.ranked[1:] else None
    if name != chosen.name and (best := menu.named(name or "")):
        seconds = race_options(bench, step.problem, [chosen, best]).seconds
        if (loss := seconds.get(chosen.name, 0.0) / seconds.get(best.name, math.inf) - 1) > 0:
            return best.name, loss
    return chosen.name, 0.0
