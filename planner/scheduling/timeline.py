"""Predicts when each step of a schedule runs, with the host dispatching launches in turn."""

import os
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from costmodels import BackendCostModel, Prediction
from costmodels.simulation import Activity, Span, simulate
from costmodels.work import LaunchCost
from kernels_cl.host import HOST
from kernels_cl.runtime.executable import FORK
from planner.choosing.menus import Choice
from planner.scheduling.memory import Memory
from planner.scheduling.order import Ordering, Task
from planner.scheduling.transfers import Place, Transfer, transfer_cost

_CORES = "cores"


class Timeline(NamedTuple):
    spans: dict[int, Span]
    """By step, from the start of the call."""
    prediction: Prediction


def cold_starts(
    places: Sequence[Place], choices: Sequence[Choice], tasks: Sequence[Task], memory: Memory
) -> dict[int, float]:
    """What each step waits for weights that the rest of the program has pushed out of the cache.

    Calibration repeats one launch, which finds them there.
    """
    waits_s = {}
    for task in (each for each in tasks if memory.weight_bytes[each.step]):
        model, works = places[task.place].model, choices[task.step].chosen.work
        whole, own = memory.peaks.get(task.place, 0), max(work.unique_bytes for work in works)
        if (share := model.uncached_share(whole) - model.uncached_share(own)) > 0:
            waits_s[task.step] = 1e-9 * share * memory.weight_bytes[task.step] / model.memory_bw()
    return waits_s


def predicted(
    places: Sequence[Place],
    choices: Sequence[Choice],
    ordering: Ordering,
    ports: int,
    memory: Memory,
) -> Prediction:
    """One queue has a closed form, which is quicker."""
    alone = len(places) == 1 and places[0].info.kind != HOST
    if alone and not any(task.queue for task in ordering.tasks):
        works = [work for task in ordering.tasks for work in choices[task.step].chosen.work]
        model = places[0].model
        total_s, low_s, high_s, *_ = prediction = model.predict(works)
        added_s = _call_s(model, ports) - 1e-9 * model.call_overhead_ns()
        added_s += sum(cold_starts(places, choices, ordering.tasks, memory).values())
        scale = 1 + added_s / (total_s or 1)
        return prediction._replace(
            predicted_s=scale * total_s, low_s=scale * low_s, high_s=scale * high_s
        )
    return timeline(places, choices, ordering, ports, memory).prediction


def timeline(
    places: Sequence[Place],
    choices: Sequence[Choice],
    ordering: Ordering,
    ports: int,
    memory: Memory,
) -> Timeline:
    """`ports` counts a call's inputs and outputs."""
    home, cold_s = places[0].model, cold_starts(places, choices, ordering.tasks, memory)
    event_s, half_fork_s = 1e-9 * home.event_overhead_ns(), 0.5e-9 * home.fork_overhead_ns()
    awaited = {step for task in ordering.tasks for step in task.waits}.union(ordering.tails)
    activities: list[Activity] = []
    costs: list[LaunchCost] = []
    ranges: dict[int, range] = {}
    latest: dict[Hashable, int] = {}
    """The last activity of each lane. That of the host is the last that it waited for."""
    host_s = half_fork_s * any(FORK in task.waits for task in ordering.tasks)

    def add(
        lane: Hashable,
        cost: LaunchCost,
        after: list[tuple[int, float]],
        resource: Hashable = None,
        share: float = 0.0,
    ) -> None:
        since = [(latest[HOST], host_s)] if HOST in latest else []
        latest[lane] = len(activities)
        activities.append(Activity(lane, cost.device_s, (*after, *since), host_s, resource, share))
        costs.append(cost)

    for task in ordering.tasks:
        choice, place, first = choices[task.step], places[task.place], len(activities)
        (info, model), problem, lane = place, choice.step.problem, (task.place, task.queue)
        dispatch_s, gap_s = 1e-9 * model.dispatch_overhead_ns(), 1e-9 * model.launch_gap_ns()
        if isinstance(problem, Transfer):
            drained = [
                (latest[each], 0.0) for each in (lane, (problem.source, 0)) if each in latest
            ]
            add(HOST, transfer_cost(problem.size_bytes, places[problem.source], place), drained)
            host_s = 0.0
        elif info.kind == HOST:
            cost = model.launch_cost(choice.chosen.work[0])
            threads = model.num_threads() if cost.bound == "compute" else 1
            add(HOST, cost, [], _CORES, threads / _cores(places))
            host_s = dispatch_s
        else:
            host_s += len(task.waits) * event_s
            after = [(ranges[step][-1], gap_s) for step in task.waits if step != FORK]
            on_cores = len(places) > 1 and info.kind == "cpu"
            resource, size = (
                (_CORES, _cores(places)) if on_cores else (task.place, info.compute_units)
            )
            for work in choice.chosen.work:
                after += [(latest[lane], gap_s)] if lane in latest else []
                cost = model.launch_cost(work)
                cost = cost._replace(device_s=cost.device_s + cold_s.pop(task.step, 0.0))
                add(lane, cost, after, resource, cost.fill * info.compute_units / size)
                host_s, after = host_s + dispatch_s, []
            host_s += event_s * (task.step in awaited)
        ranges[task.step] = range(first, len(activities))

    spans = simulate(activities)
    end_s = max((span.end_s for span in spans), default=0.0)
    dispatch_s = 1e-9 * home.dispatch_overhead_ns()
    if ordering.tails:
        end_s = max(end_s, host_s - dispatch_s + len(ordering.tails) * event_s) + half_fork_s
    call_s, roundtrip_s = _call_s(home, ports), 1e-9 * home.roundtrip_overhead_ns()
    # Half of a roundtrip passes before the first launch starts, and half after the last has ended.
    origin_s = call_s + roundtrip_s / 2
    steps = {
        step: Span(origin_s + spans[own[0]].start_s, origin_s + spans[own[-1]].end_s)
        for step, own in ranges.items()
    }
    total_s = call_s + end_s + roundtrip_s
    return Timeline(steps, Prediction.of(total_s, costs, dispatch_s) if costs else home.predict(()))


def _call_s(model: BackendCostModel, ports: int) -> float:
    """It is measured for two inputs and an output, and grows with further arrays."""
    return 1e-9 * model.call_overhead_ns() * max(1, ports / 3)


def _cores(places: Sequence[Place]) -> int:
    """All CPU devices and NumPy run on the same cores."""
    return max(os.cpu_count() or 1, *(p.info.compute_units * p.shares_memory for p in places))
