"""Measures a plan's steps and candidates, for reports."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from calibration.timing import bursts, measure, spread_of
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
_MOST_BURSTS = 1000
_REMATCHES = 3
_LEAST_LOSS = 0.01


class Recording(NamedTuple):
    spans: dict[int, Span]
    """When each step ran."""
    total_s: float
    """Of the call and the wait for it."""
    least_s: Mapping[int, float] = {}
    """Of each step, over this call and others like it."""


def time_steps(runner: Runner, ports: Sequence[Any], least_s: float = 0.0) -> list[list[float]]:
    """Bursts of each step as a call of its own, wait included, which is what it is predicted as.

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
        runs, deadline = [partial(run, task) for task in tasks], time.perf_counter() + least_s
        times = bursts(runs, _ROUNDS)
        while goes_on(times, deadline):
            for old, new in zip(times, bursts(runs, 1), strict=True):
                old += new
    return [each for _, each in sorted(zip(tasks, times, strict=True))]


def goes_on(times: Sequence[Sequence[float]], deadline: float) -> bool:
    """Whether these steps should get more bursts."""
    return bool(times) and len(times[0]) < _MOST_BURSTS and time.perf_counter() < deadline


def record_call(runner: Runner, ports: Sequence[Any]) -> Recording:
    """The quickest of a few."""
    with runner.lock:
        check(runner.run(ports, waited=True))
        runner.finish()
        recorder = runner.on([recording(x) if x else None for x in runner.stations])
        calls = [_recorded(recorder, ports) for _ in range(_ROUNDS)]
    least_s = {n: min(x.spans[n].end_s - x.spans[n].start_s for x in calls) for n in calls[0].spans}
    return min(calls, key=lambda each: each.total_s)._replace(least_s=least_s)


def _recorded(recorder: Runner, ports: Sequence[Any]) -> Recording:
    tasks, spans = recorder.schedule.ordering.tasks, dict[int, tuple[float, float]]()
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
        if own := launches[task.place][recorder.parts.get(task.step, slice(0))]:
            spans[task.step] = own[0][0], own[-1][1]
    return Recording(
        {n: Span(a - started_s, b - started_s) for n, (a, b) in spans.items()}, total_s
    )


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
    """The two are timed afresh, since the fastest of many timings is partly the luckiest. A loss
    counts only if it shows each time, and by more than the timings of either differ."""
    step, chosen = choice.step, choice.chosen
    menu = menu_for(step, place, None, choice.menu.room_bytes, every_way=True)
    name = race_options(bench, step.problem, menu.ranked).fastest() if menu.ranked[1:] else None
    if name != chosen.name and (best := menu.named(name or "")):
        races = [race_options(bench, step.problem, [chosen, best]) for _ in range(_REMATCHES)]
        ours = [each.seconds.get(chosen.name, 0.0) for each in races]
        theirs = [each.seconds.get(best.name, math.inf) for each in races]
        if min(ours) > max(theirs):
            loss = min(ours) / min(theirs) - 1
            if loss > max(_LEAST_LOSS, spread_of(ours), spread_of(theirs)):
                return best.name, loss
    return chosen.name, 0.0
