"""List scheduling of a program's independent branches onto the queues of one device."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from costmodels.dispatch import Dispatcher
from planner.choosing.menus import Choice, Option
from planner.choosing.places import Place
from planner.lowering import Program
from planner.scheduling.order import Slot, longest_paths

_WORTH_HAVING = 1.15
"""Launches that share a device are predicted less well than those that have it to themselves."""
_STRETCHES = (1.0, 1.6, 2.5, 4.0)
"""How much longer the critical path may get, for kernels that leave more room to the others."""
_DOUBT = 1.25
"""A kernel with few groups waits for memory, and other branches push its data out of the cache."""
_LONG = 100


class _Job(NamedTuple):
    """A step on one of its candidates."""

    option: Option
    doubt: float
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
    order: list[tuple[int, int, Option]]
    """The index, the queue and the candidate of each step."""
    state: _State


def on_queues(
    program: Program, choices: Sequence[Choice], place: Place
) -> tuple[list[Choice], list[Slot]]:
    """Each stretch between two points where all branches meet is scheduled on its own."""
    lister, state, slots, choices = _Lister(place), _State(0.0, 1), list[Slot](), list(choices)
    for steps in _stretches(program):
        index = {step: position for position, step in enumerate(steps)}
        after = tuple(tuple(index[n] for n in program.steps[s].after if n in index) for s in steps)
        ends = (not slots) + (len(slots) + len(steps) == len(choices))
        _, order, state = lister.best([choices[step] for step in steps], after, state, ends)
        for position, queue, option in order:
            slots.append(Slot(step := steps[position], 0, queue))
            choices[step] = choices[step]._replace(chosen=option)
    return choices, slots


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


class _Lister:
    def __init__(self, place: Place) -> None:
        self._queues, self._overheads = place.model.concurrent_queues(), place.overheads
        self._dispatch_s = place.overheads.dispatch_s
        self._jobs: dict[tuple[int, float], _Job] = {}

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

        indices, seconds, above = range(len(alone)), [job.seconds for job in alone], list[float]()
        for own_s, earlier in zip(seconds, after, strict=True):
            above.append(own_s + max((above[n] for n in earlier), default=0.0))
        below = longest_paths(seconds, after, indices)
        through = [a + b - own_s for a, b, own_s in zip(above, below, seconds, strict=True)]
        picks = [alone]
        for stretch in _STRETCHES[:: 2 if len(choices) > _LONG else 1]:
            deadline_s = stretch * max(through)
            limits = (own_s * deadline_s / s for own_s, s in zip(seconds, through, strict=True))
            if (jobs := list(map(self._leanest, offered, limits))) not in picks:
                picks.append(jobs)

        most, outcomes = min(self._queues, len(choices)), []
        for jobs, queues in itertools.product(picks, {most, most if len(choices) > _LONG else 2}):
            paths = longest_paths([job.seconds for job in jobs], after, indices)
            order = sorted(indices, key=paths.__getitem__, reverse=True)
            outcomes.append(self._listed(jobs, after, queues, state, order))
        best = min(outcomes, key=lambda outcome: (outcome.seconds, outcome.state.queues))
        pays = _WORTH_HAVING * (best.seconds + ends * self._overheads.fork_s / 2) < serial.seconds
        return best if pays and best.state.queues > 1 else serial

    def _job(self, option: Option, doubt: float = 1.0) -> _Job:
        if (key := (id(option), doubt)) not in self._jobs:
            costs = option.expected_costs
            busy_s = sum(cost.device_s * cost.fill for cost in costs)
            seconds = sum(cost.device_s + self._overheads.between_s for cost in costs) + 1e-12
            self._jobs[key] = _Job(option, doubt, doubt * seconds, doubt * busy_s, len(costs))
        return self._jobs[key]

    def _offered(self, choice: Choice) -> list[_Job]:
        """A guessed time is no ground to give up a known one."""
        others = (x for x in choice.allowed if not x.guessed and x is not choice.chosen)
        return [self._job(choice.chosen), *(self._job(each, _DOUBT) for each in others)]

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
        """Each step goes to the queue where it starts first, with a bias against events."""
        overheads, dispatcher, placed = self._overheads, Dispatcher(state.lead_s), []
        queue_of, last = [0] * len(jobs), [0] * len(jobs)
        for index in order:
            sources = {queue_of[n]: last[n] for n in sorted(after[index], key=last.__getitem__)}
            used, ways = len(dispatcher.latest), []
            for queue in range(min(queues, used + 1)):
                waits = [launch for other, launch in sources.items() if other != queue]
                # The stretch before this one has ended, on each of its queues.
                before = (
                    state.queues - (queue < state.queues) if queue == used and not sources else 0
                )
                start_s = dispatcher.start_s(overheads, queue, waits, 2 * before)
                bias_s = 2 * overheads.event_s * (len(waits) + before + (queue == used))
                ways.append((start_s + bias_s, queue, waits, before))
            _, queue, waits, before = min(ways)
            dispatcher.wait(overheads, waits, 2 * before)
            option, doubt, *_ = jobs[index]
            for cost in option.expected_costs:
                dispatcher.launch(overheads, queue, doubt * cost.device_s, waits, None, cost.fill)
            queue_of[index], last[index] = queue, dispatcher.latest[queue]
            placed.append((index, queue, option))
        used, host_s = len(dispatcher.latest), dispatcher.host_s
        device_s = max(span.end_s for span in dispatcher.spans()) + overheads.gap_s
        seconds = max(device_s, host_s + (used - 1) * 2 * overheads.event_s)
        return _Outcome(seconds, placed, _State(seconds - host_s, used))
