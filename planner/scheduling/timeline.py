"""Predicts when each step of a schedule runs, by following the host as it dispatches them."""

import os
from collections.abc import Container, Sequence
from typing import NamedTuple

from costmodels import Prediction
from costmodels.dispatch import Dispatcher, resident_spans
from costmodels.simulation import Span
from costmodels.work import LaunchCost
from kernels_cl.host import HOST
from kernels_cl.runtime.executable import FORK
from planner.choosing.menus import Choice
from planner.choosing.places import Place
from planner.lowering import Program
from planner.lowering.host_steps import Turns, Wait
from planner.scheduling.memory import Memory
from planner.scheduling.order import Ordering
from planner.scheduling.transfers import Transfer

_CORES = "cores"


class Timeline(NamedTuple):
    spans: dict[int, Span]
    """By step, from the start of the call."""
    prediction: Prediction


def timeline(
    program: Program,
    places: Sequence[Place],
    choices: Sequence[Choice],
    ordering: Ordering,
    memory: Memory,
    expected: bool = False,
    openers: Container[int] = (),
) -> Timeline:
    home, forks = places[0].overheads, any(FORK in task.waits for task in ordering.tasks)
    dispatcher, costs, launches = Dispatcher(), list[LaunchCost](), dict[int, range]()
    dispatcher.host_s = home.fork_s / 2 * forks
    cold_s: dict[int, float] = {}
    opens: list[bool] = []
    # All CPU devices and NumPy run on the same cores.
    cores = max(os.cpu_count() or 1, *(x.info.compute_units * x.is_on_cores for x in places))
    for task in ordering.tasks:
        choice, place, queue = choices[task.step], places[task.place], (task.place, task.queue)
        first, *others = choice.chosen.expected_costs if expected else choice.chosen.costs
        problem, overheads, units = (
            choice.menu.problem,
            place.overheads,
            place.measured.compute_units,
        )
        if isinstance(problem, Transfer):
            dispatcher.block(first.device_s, (queue, (problem.source, 0)), None, 0.0)
        elif isinstance(problem, Turns | Wait):
            dispatcher.block(first.device_s, (queue,), None, 0.0)
        elif place.info.kind == HOST:
            threads = place.model.num_threads() if first.bound == "compute" else 1
            dispatcher.block(first.device_s, (), _CORES, threads / cores)
            dispatcher.host_s = overheads.dispatch_s
        else:
            if weight_bytes := _weight_bytes(choice, memory):
                if (key := id(choice.chosen)) not in cold_s:
                    peak_bytes = memory.peaks.get(task.place, 0)
                    cold_s[key] = _cold_s(choice, place, peak_bytes, bool(openers))
                first = first._replace(device_s=first.device_s + weight_bytes * cold_s[key])
            waits = [launches[step][-1] for step in task.waits if step != FORK]
            dispatcher.wait(overheads, waits, FORK in task.waits)
            on_cores = len(places) > 1 and place.info.kind == "cpu"
            resource, size = (_CORES, cores) if on_cores else (task.place, units)
            for cost in (first, *others):
                share = cost.fill * units / size
                dispatcher.launch(overheads, queue, cost.device_s, waits, resource, share)
        launches[task.step] = range(len(costs), len(costs) + 1 + len(others))
        costs += first, *others
        opens += task.step in openers, *[True] * len(others)
    if not costs:
        return Timeline({}, places[0].model.predict(()))

    spans = resident_spans(home, costs, opens) if openers else dispatcher.spans()
    end_s = max(span.end_s for span in spans)
    if ordering.tails:
        dispatcher.wait(home, [launches[step][-1] for step in ordering.tails])
        end_s = max(end_s, dispatcher.host_s - home.dispatch_s) + home.fork_s / 2
    # A call's cost is measured for two inputs and an output, and grows with further arrays.
    # Those that are carried stay bound.
    call_s = home.call_s * max(1, (program.ports - 2 * program.carried) / 3)
    # Half of a roundtrip passes before the first launch starts, and half after the last has ended.
    origin_s = call_s + home.roundtrip_s / 2
    steps = {
        step: Span(origin_s + spans[own[0]].start_s, origin_s + spans[own[-1]].end_s)
        for step, own in launches.items()
    }
    total_s = call_s + end_s + home.roundtrip_s
    if places[0].info.kind != HOST and any(choice.menu.problem.may_fault for choice in choices):
        total_s += 1e-9 * places[0].model.flags_overhead_ns()
    between_s = home.meeting_s if openers else home.dispatch_s
    return Timeline(steps, Prediction.of(total_s, costs, between_s, home.swing_s))


def _weight_bytes(choice: Choice, memory: Memory) -> float:
    """A gather reads only a part of its table."""
    whole = memory.weight_bytes[choice.step.number]
    gathers = whole and choice.menu.problem.may_fault
    return min(whole, choice.chosen.work[0].unique_bytes) if gathers else whole


def _cold_s(choice: Choice, place: Place, peak_bytes: int, is_resident: bool) -> float:
    """What a step waits for each byte of weights that the rest has pushed out of the cache.

    Calibration repeats one launch, which finds them there. A resident kernel's meetings were timed
    with the wait for such bytes, which leaves what memory is slower than the cache.
    """
    model, own = place.model, max(work.unique_bytes for work in choice.chosen.work)
    share = model.uncached_share(peak_bytes) - model.uncached_share(own)
    return 1e-9 * max(share, 0.0) * (1 / model.memory_bw() - is_resident / model.bandwidth(0))
