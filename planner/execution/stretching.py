"""Runs one schedule at other sizes: the same kernels and buffers, with new grids and scalars."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from kernels_cl.algorithm import Candidate, Problem
from kernels_cl.kernel import Launch
from kernels_cl.offers import same_for
from kernels_cl.runtime.executable import Executable
from planner.choosing.menus import Choice, Menu
from planner.execution.buffers import Arena, Buffers, needs_of, weights_of
from planner.execution.runner import Runner, at_calls
from planner.execution.weights import Weights
from planner.lowering import Program, Step
from planner.scheduling.drafts import packing_of
from planner.scheduling.schedule import Schedule


class _Fit(NamedTuple):
    """Of a kernel to a problem."""

    problem: Problem
    launches: tuple[Launch, ...]
    scratch: Mapping[str, int]


class Stretchable:
    """A schedule on one OpenCL device. Its steps with one problem and kernel are fitted once."""

    def __init__(self, schedule: Schedule, menu_for: Callable[[Step, Choice], Menu]) -> None:
        """`menu_for` ranks a step afresh, for a size that its kernel isn't offered at."""
        self.schedule, self._menu_for = schedule, menu_for
        self._needs = needs_of(schedule, 0)
        self._shared = {
            own: name
            for step in schedule.program.steps
            for role, own in step.buffers.items()
            if (name := schedule.memory.names[step.number][role]) in self._needs
        }
        """The arena's name for each value of the program."""
        self._packings: dict[int, tuple[Launch, ...]] = {}
        self._last: dict[int, tuple[_Fit, list[Launch]]] = {}
        self.weights: Buffers | None = None
        self._buffers: Buffers | None = None

    def runner(
        self, program: Program, weights: Weights, arena: Arena, spare: Executable | None
    ) -> Runner | None:
        """None if a step has no kernel at this size that makes do with the same buffers."""
        schedule, needs = self.schedule, dict(self._needs)
        fits: dict[tuple[int, int], _Fit | None] = {}
        for step, choice in zip(program.steps, schedule.choices, strict=True):
            last, key = self._last.get(step.number), (id(step.problem), id(choice.chosen))
            if key not in fits:
                same = last is not None and last[0].problem == step.problem
                fits[key] = last[0] if last and same else self._fitted(step, choice)
            if (fit := fits[key]) is None:
                return None
            if last is None or last[0] is not fit:
                self._last[step.number] = fit, at_calls(fit.launches, schedule, step.number)
            for role, size_bytes in fit.scratch.items():
                if size_bytes > needs.get(
                    name := schedule.memory.names[step.number][role], size_bytes
                ):
                    needs[name] = size_bytes
        for own, name in self._shared.items():
            needs[name] = max(needs[name], program.sizes[own])

        session = schedule.places[0].session()
        if self.weights is None:
            self.weights = weights_of(schedule, 0, session, weights)
        taken = arena.take(needs, session)
        if self._buffers is None or any(self._buffers[x] is not taken[x] for x in taken):
            self._buffers = Buffers(self.weights | taken)
            self._buffers.stored = self.weights.stored
        launches = {step: own for step, (_, own) in self._last.items()}
        spare = spare if spare is not None and spare.buffers is self._buffers else None
        sized = replace(schedule, program=program)
        return Runner(sized, [session], [self._buffers], arena.commons, launches, spare)

    def release(self, weights: bool, unless: "Stretchable") -> None:
        """Lets go of the arena's buffers."""
        if self is not unless:
            self._buffers, self.weights = None, None if weights else self.weights

    def _fitted(self, step: Step, choice: Choice) -> _Fit | None:
        chosen, device = choice.chosen.candidate, self.schedule.places[0].info
        same = (
            chosen
            if step.problem == choice.step.problem
            else same_for(step.problem, device, chosen)
        )
        if fit := same and self._in_place_of(chosen, same, step.problem):
            return fit
        others = (each.candidate for each in self._menu_for(step, choice).allowed)
        return next(
            filter(None, (self._in_place_of(chosen, x, step.problem) for x in others)), None
        )

    def _in_place_of(self, chosen: Candidate, other: Candidate, problem: Problem) -> _Fit | None:
        if id(chosen) not in self._packings:
            self._packings[id(chosen)] = packing_of(chosen)
        launches, scratch = other.launches(), other.scratch()
        alike = tuple(each for each in launches if each.once) == self._packings[id(chosen)]
        fits = alike and scratch.keys() <= chosen.scratch().keys()
        return _Fit(problem, launches, scratch) if fits else None
