"""List scheduling of a program's independent branches onto the queues of one device."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from costmodels import BackendCostModel
from costmodels.simulation import Activity, simulate
from planner.choosing.menus import Choice, Option
from planner.ir.graph import Slot
from planner.lowering import Program

_WORTH_HAVING = 1.15
"""Launches that share a device are predicted less well than those that have it to themselves."""
_STRETCHES = (1.0, 1.6, 2.5, 4.0)
"""How much longer the critical path may get, for kernels that leave more room to the others."""
_DOUBT = 1.25
"""A kernel with few groups waits for memory, and other branches push its data out of the cache."""
_LONG = 100


class _Job(NamedTuple):
    """A step on one of its candidates."""

    kernel: str
    seconds: float
    busy_s: float
    """Its time on a device that it filled."""
    launches: int


class _State(NamedTuple):
    """Between two stretches of the program."""

    lead_s: float
    """How much work the device has left when the host has dispatched all before."""
    queues: int


class _Outcome(NamedTuple):
    seconds: float
    order: list[tuple[int, int, str]]
    """The index, the queue and the kernel of each step."""
    state: _State


def slots_on_queues(
    program: Program, choices: Sequence[Choice], model: BackendCostModel
) -> tuple[Slot, ...]:
    """Each stretch between two points where all branches meet is scheduled on its own."""
    scheduler, state, slots = _Scheduler(model), _State(0.0, 1), list[Slot]()
    for steps in _stretches(program):
        index = {step: position for position, step in enumerate(steps)}
        after = tuple(tuple(index[n] for n in program.steps[s].after if n in index) for s in steps)
        ends = (not slots) + (len(slots) + len(steps) == len(choices))
        _, order, state = scheduler.best([choices[step] for step in steps], after, state, ends)
        slots += (Slot(steps[position], 0, queue, kernel) for position, queue, kernel in order)
    return tuple(slots)


def _stretches(program: Program) -> Iterator[Sequence[int]]:
    """Runs of steps, each of which depends on all the steps before its run."""
    ancestors: dict[int, int] = {}
    positions = {step: position for position, step in enumerate(program.order)}
    follows = []
    for step in program.order:
        bits = 0
        for earlier in program.steps[step].after:
            bits |= ancestors[earlier] | 1 << positions[earlier]
        ancestors[step] = bits
        follows.append((~bits & (bits + 1)).bit_length() - 1)
    least = list(itertools.accumulate(reversed(follows), min))[::-1]
    cuts = [position for position, count in enumerate(least) if count == position]
    return (program.order[start:end] for start, end in itertools.pairwise([*cuts, len(follows)]))


class _Scheduler:
    def __init__(self, model: BackendCostModel) -> None:
        self._model = model
        self._dispatch_s = 1e-9 * model.dispatch_overhead_ns()
        self._gap_s = 1e-9 * model.launch_gap_ns()
        self._event_s = 2e-9 * model.event_overhead_ns()
        """A wait, and the flush before it."""
        self._fork_s = 1e-9 * model.fork_overhead_ns()
        self._jobs: dict[int, _Job] = {}

    def best(
        self, choices: Sequence[Choice], after: Sequence[Sequence[int]], state: _State, ends: int
    ) -> _Outcome:
        """`ends` counts the ends of the program in the stretch, where a call forks or joins."""
        alone = [self._job(choice.chosen) for choice in choices]
        serial = self._listed(alone, after, 1, state, range(len(alone)))
        if len(choices) == 1:
            return serial
        offered = [self._offered(choice) for choice in choices]
        least_busy_s = sum(min(job.busy_s for job in jobs) for jobs in offered)
        least_host_s = self._dispatch_s * sum(min(job.launches for job in jobs) for jobs in offered)
        if _WORTH_HAVING * max(least_busy_s, least_host_s - state.lead_s) > serial.seconds:
            return serial

        below, above = _paths(alone, after)
        through = [a + b - job.seconds for a, b, job in zip(above, below, alone, strict=True)]
        picks = {tuple(alone): None}
        for stretch in _STRETCHES[:: 2 if len(choices) > _LONG else 1]:
            deadline_s = stretch * max(through)
            limits = (job.seconds * deadline_s / s for job, s in zip(alone, through, strict=True))
            picks[tuple(map(self._leanest, offered, limits))] = None

        most = min(self._model.concurrent_queues(), len(choices))
        outcomes = []
        for jobs, queues in itertools.product(picks, {most, most if len(choices) > _LONG else 2}):
            rank = _paths(jobs, after)[0]
            order = sorted(range(len(jobs)), key=lambda index: -rank[index])
            outcomes.append(self._listed(jobs, after, queues, state, order))
        best = min(outcomes, key=lambda outcome: (outcome.seconds, outcome.state.queues))
        pays = _WORTH_HAVING * (best.seconds + ends * self._fork_s / 2) < serial.seconds
        return best if pays and best.state.queues > 1 else serial

    def _job(self, option: Option) -> _Job:
        if id(option) not in self._jobs:
            costs = list(map(self._model.launch_cost, option.work))
            busy_s = sum(cost.device_s * cost.fill for cost in costs)
            seconds = sum(cost.device_s + self._gap_s for cost in costs) + 1e-12
            self._jobs[id(option)] = _Job(option.name, seconds, busy_s, len(costs))
        return self._jobs[id(option)]

    def _offered(self, choice: Choice) -> list[_Job]:
        """A guessed time is no ground to give up a calibrated one."""
        known = (each for each in choice.allowed if each.prediction.source != "uncalibrated")
        others = (self._job(each) for each in known if each is not choice.chosen)
        doubted = (x._replace(seconds=_DOUBT * x.seconds, busy_s=_DOUBT * x.busy_s) for x in others)
        return [self._job(choice.chosen), *doubted]

    def _leanest(self, jobs: Sequence[_Job], limit_s: float) -> _Job:
        """Of those that are fast enough, the one that asks least of the device and of the host."""
        quick = (job for job in jobs if job is jobs[0] or job.seconds <= limit_s)
        return min(
            quick, key=lambda job: job.busy_s + job.launches * self._dispatch_s + job.seconds / 16
        )

    def _listed(
        self,
        jobs: Sequence[_Job],
        after: Sequence[Sequence[int]],
        queues: int,
        state: _State,
        order: Sequence[int],
    ) -> _Outcome:
        """Each step goes to the queue where it starts first. Times count from the end of the work
        before, and a simulation then adds what the steps take from each other."""
        host_s, free_s = -state.lead_s, list[float]()
        queue_of, end_s, position = [0] * len(jobs), [0.0] * len(jobs), [0] * len(jobs)
        activities, placed = list[Activity](), list[tuple[int, int, str]]()
        for index in order:
            job, earlier = jobs[index], after[index]
            ready_s = max((end_s[n] for n in earlier), default=0.0)
            sources, options = {queue_of[n] for n in earlier}, []
            for queue in range(min(queues, len(free_s) + 1)):
                opens = queue == len(free_s)
                waits = len(sources - {queue})
                if opens and not sources:
                    waits = state.queues - (queue < state.queues)
                released_s = host_s + waits * self._event_s
                start_s = max(released_s, ready_s, 0.0 if opens else free_s[queue])
                options.append(
                    (start_s + (waits + opens) * self._event_s, queue, start_s, released_s)
                )
            _, queue, start_s, released_s = min(options)
            host_s = released_s + job.launches * self._dispatch_s
            # Its last launch can't start before the host has got to it.
            spread_s = (job.launches - 1) * self._dispatch_s + job.seconds / job.launches
            released_s += max(0.0, spread_s - job.seconds)
            end_s[index] = max(start_s, released_s) + job.seconds
            free_s[queue : queue + 1] = [end_s[index]]
            queue_of[index], position[index] = queue, len(placed)
            placed.append((index, queue, job.kernel))
            follows = tuple((position[n], 0.0) for n in earlier)
            share = job.busy_s / job.seconds
            activities.append(Activity(queue, job.seconds, follows, released_s, None, share))
        device_s = max(span.end_s for span in simulate(activities)) if free_s[1:] else free_s[0]
        seconds = max(device_s, host_s + (len(free_s) - 1) * self._event_s)
        return _Outcome(seconds, placed, _State(seconds - host_s, len(free_s)))


def _paths(jobs: Sequence[_Job], after: Sequence[Sequence[int]]) -> tuple[list[float], list[float]]:
    """For each step, the longest path that starts with it, and the longest that ends with it."""
    below, above = [job.seconds for job in jobs], list[float]()
    for job, earlier in zip(jobs, after, strict=True):
        above.append(job.seconds + max((above[n] for n in earlier), default=0.0))
    for index in reversed(range(len(jobs))):
        for n in after[index]:
            below[n] = max(below[n], jobs[n].seconds + below[index])
    return below, above
