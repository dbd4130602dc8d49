"""Runs one schedule at other sizes: the same kernels and buffers, with new grids and scalars."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from kernels_cl.algorithm import Candidate, Problem
from kernels_cl.kernel import Launch
from kernels_cl.offers import same_for
from kernels_cl.runtime.executable import Executable
from planner.choosing.menus import Choice, Menu
from planner.execution.buffers import Arena, Buffers, Wanted, needs_of
from planner.execution.runner import Runner, at_calls
from planner.execution.weights import Weights
from planner.lowering import Program, Step
from planner.scheduling.schedule import Schedule


class _Fit(NamedTuple):
    """Of a kernel to a problem."""

    problem: Problem
    launches: tuple[Launch, ...]
    scratch: Mapping[str, int]


class Stretchable:
    """A schedule on one OpenCL device. Its steps with one problem and kernel are fitted once."""

    def __init__(
        self, schedule: Schedule, weights: Weights, menu_for: Callable[[Step, Choice], Menu]
    ) -> None:
        """`menu_for` ranks a step afresh, for a size that its kernel isn't offered at."""
        self.schedule, self._weights, self._menu_for = schedule, weights, menu_for
        self._needs, self._wanted = needs_of(schedule, 0), Wanted.of(schedule, 0, weights)
        self._shared = {
            own: name
            for step in schedule.program.steps
            for role, own in step.buffers.items()
            if (name := schedule.memory.names[step.number][role]) in self._needs
        }
        """The arena's name for each value of the program."""
        alike: dict[tuple[int, int], list[int]] = {}
        for step, choice in zip(schedule.program.steps, schedule.choices, strict=True):
            alike.setdefault((id(step.problem), id(choice.chosen)), []).append(step.number)
        self._groups, self._launches = list(alike.values()), dict[int, list[Launch]]()
        self._anchored = [_fit(schedule.choices[first]) for first, *_ in self._groups]
        self._fits = list(self._anchored)
        """For each group of steps, at the size that came last."""
        for steps, fit in zip(self._groups, self._fits, strict=True):
            self._launches |= {step: at_calls(fit.launches, schedule, step) for step in steps}
        self.held: Buffers | None = None
        self._buffers: Buffers | None = None

    def runner(self, program: Program, arena: Arena, spare: Executable | None) -> Runner | None:
        """None if a step has no kernel at this size that makes do with the same buffers."""
        schedule, needs = self.schedule, dict(self._needs)
        for number, steps in enumerate(self._groups):
            step, anchored = program.steps[steps[0]], self._anchored[number]
            if step.problem != (fit := self._fits[number]).problem:
                if (found := self._fitted(step, anchored)) is None:
                    return None
                self._launches |= {x: at_calls(found.launches, schedule, x) for x in steps}
                fit = self._fits[number] = found
            for role, size_bytes in fit.scratch.items():
                for each in steps if size_bytes > anchored.scratch[role] else ():
                    name = schedule.memory.names[each][role]
                    needs[name] = max(needs[name], size_bytes)
        for own, name in self._shared.items():
            if program.sizes[own] > needs[name]:
                needs[name] = program.sizes[own]

        session = schedule.places[0].session()
        if self.held is None:
            self.held = self._wanted.fetched(session, self._weights)
        taken = arena.take(needs, session)
        if self._buffers is None or any(self._buffers[x] is not taken[x] for x in taken):
            self._buffers = Buffers(self.held | taken)
            self._buffers.stored = self.held.stored
        spare = spare if spare is not None and spare.buffers is self._buffers else None
        sized = replace(schedule, program=program)
        return Runner(sized, [session], [self._buffers], arena.commons, self._launches, spare)

    def has_kernel(self, key: str) -> bool:
        fits = (*self._anchored, *self._fits)
        return any(launch.kernel.key == key for fit in fits for launch in fit.launches)

    def release(self, weights: bool, unless: "Stretchable") -> None:
        """Lets go of the arena's buffers."""
        if self is not unless:
            self._buffers, self.held = None, None if weights else self.held

    def _fitted(self, step: Step, anchored: _Fit) -> _Fit | None:
        if step.problem == anchored.problem:
            return anchored
        for candidate in self._candidates(step):
            launches, scratch = candidate.launches(), candidate.scratch()
            alike = [x for x in launches if x.once] == [x for x in anchored.launches if x.once]
            if alike and scratch.keys() <= anchored.scratch.keys():
                return _Fit(step.problem, launches, scratch)
        return None

    def _candidates(self, step: Step) -> Iterator[Candidate]:
        choice = self.schedule.choices[step.number]
        if same := same_for(step.problem, self.schedule.places[0].info, choice.chosen.candidate):
            yield same
        yield from (each.candidate for each in self._menu_for(step, choice).allowed)


def _fit(choice: Choice) -> _Fit:
    candidate = choice.chosen.candidate
    return _Fit(choice.step.problem, candidate.launches(), candidate.scratch())
