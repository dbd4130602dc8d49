"""Runs one schedule at other sizes: the same kernels and buffers, with new grids and scalars."""

import copy
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from calibration.verdicts import from_outside
from calibration.vetting import failure_once_vetted
from kernels_cl.algorithm import Candidate
from kernels_cl.needs import may_misfit, misfit_of
from kernels_cl.needs import needs_of as kernel_needs_of
from kernels_cl.offers import same_for
from planner.choosing.menus import Choice, Menu
from planner.execution.buffers import Arena, Buffers, Wanted, needs_of
from planner.execution.runner import Fit, Runner
from planner.execution.weights import Weights
from planner.lowering import Program, Step
from planner.scheduling.schedule import Schedule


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
        self._sizes, self._sized = schedule.program.sizes, self._needs
        """Those of the values at the size that came last, and what they need."""
        alike: dict[tuple[int, int], dict[int, Mapping[str, str]]] = {}
        for step, choice in zip(schedule.program.steps, schedule.choices, strict=True):
            own = alike.setdefault((id(step.problem), id(choice.chosen)), {})
            own[step.number] = schedule.memory.names[step.number]
        firsts = ((schedule.choices[min(steps)], steps) for steps in alike.values())
        self._anchored = [Fit(x.step.problem, x.chosen.candidate, own) for x, own in firsts]
        self._fits = list(self._anchored)
        """For each group of steps, at the size that came last."""
        self._kernel_needs = kernel_needs_of(schedule.places[0].info)
        self.held: Buffers | None = None
        self._buffers: Buffers | None = None

    def runner(self, program: Program, arena: Arena, spare: Runner | None) -> Runner | None:
        """None if a step has no kernel at this size that makes do with the same buffers. `spare`
        is one of its own that won't run again."""
        if program.sizes is not self._sizes:
            self._sizes, self._sized = program.sizes, dict(self._needs)
            for own, name in self._shared.items():
                self._sized[name] = max(self._sized[name], program.sizes[own])
        schedule, needs = self.schedule, dict(self._sized)
        for number, anchored in enumerate(self._anchored):
            step = program.steps[next(iter(anchored.steps))]
            fit = self._fits[number]
            if step.problem is not fit.problem and step.problem != fit.problem:
                if (found := fit.moved(step.problem) or self._fitted(step, anchored)) is None:
                    return None
                fit = self._fits[number] = found
            for role, size_bytes in fit.scratch.items():
                for names in fit.steps.values() if size_bytes > anchored.scratch[role] else ():
                    needs[names[role]] = max(needs[names[role]], size_bytes)

        session = schedule.places[0].session()
        if self.held is None:
            self.held = self._wanted.fetched(session, self._weights)
        taken = arena.take(needs, session)
        if self._buffers is None or any(self._buffers[x] is not taken[x] for x in taken):
            self._buffers = Buffers(self.held | taken)
            self._buffers.stored = self.held.stored
        sized, fits = replace(schedule, program=program), tuple(self._fits)
        home = spare.home if spare and spare.home and spare.home.buffers is self._buffers else None
        stretched = spare.stretched(sized, fits) if spare and home else None
        return stretched or Runner(sized, [session], [self._buffers], arena.commons, fits, home)

    def compare(self, other: Program, is_telling: bool) -> None:
        """Finds which scalars stay the same, from the program at another size. Unless that
        `is_telling`, it shows only which steps have no open size at all."""
        for anchored in self._anchored:
            step = other.steps[next(iter(anchored.steps))]
            if step.problem is not anchored.problem:
                far = self._fitted(step, anchored) if is_telling else None
                anchored.others = (copy.copy(anchored), far) if far else None

    def has_kernel(self, key: str) -> bool:
        lists = (fit.packing + fit.launches for fit in self._anchored + self._fits)
        return any(launch.kernel.key == key for launches in lists for launch in launches)

    def release(self, weights: bool, unless: "Stretchable") -> None:
        """Lets go of the arena's buffers."""
        if self is not unless:
            self._buffers, self.held = None, None if weights else self.held

    def _fitted(self, step: Step, anchored: Fit) -> Fit | None:
        if step.problem == anchored.problem:
            return anchored
        for candidate in self._candidates(step):
            if candidate.scratch().keys() <= anchored.scratch.keys():
                fit = Fit(step.problem, candidate, anchored.steps)
                if fit.packing == anchored.packing:
                    fit.others = anchored.others
                    return fit
        return None

    def _candidates(self, step: Step) -> Iterator[Candidate]:
        choice = self.schedule.choices[step.number]
        place, chosen = self.schedule.places[0], choice.chosen.candidate

        def is_checked(other: Candidate) -> bool:
            if may_misfit(place.info, self._kernel_needs) and misfit_of(other, place.info):
                return False
            if place.info.untested:
                return not failure_once_vetted(place.session(), step.problem, other)
            if not from_outside(other):
                return other.name == chosen.name or not place.verdicts.failure_of(
                    other, step.problem
                )
            return place.verdicts.vouch_for(step.problem, other)

        if (same := same_for(step.problem, place.measured, chosen)) and is_checked(same):
            yield same
        yield from filter(is_checked, (x.candidate for x in self._menu_for(step, choice).allowed))
