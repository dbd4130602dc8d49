"""From a traced graph to a schedule: on which devices, with which kernels, on which queues."""

import contextlib
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from costmodels import PlannerError
from planner.api.checks import vetted
from planner.choosing.journal import Journal
from planner.choosing.menus import Choice, Pins, check_pins, pin_for
from planner.choosing.places import Target, warn_uncalibrated
from planner.choosing.tuner import Tuner
from planner.ir.graph import Graph
from planner.lowering import Program, lower
from planner.passes import AutoParallelization, OptimizationPass
from planner.passes.channels import with_channels_last
from planner.scheduling.estimator import Estimator
from planner.scheduling.memory import limit_bytes, scratch_rooms
from planner.scheduling.placement import placed, split
from planner.scheduling.schedule import Schedule
from planner.scheduling.transfers import Transfer

EFFORTS = ("estimate", "close_calls", "exhaustive")
_BUDGETS_S = {"close_calls": 2.0, "exhaustive": math.inf}
_WORTH_SPLITTING = 1.1
"""Transfers and devices that work at once are predicted less well than one device is."""


@dataclass(frozen=True)
class Options:
    effort: str
    tune_budget: float | None
    pins: Pins
    memory_limit: int | None
    parallel: bool
    spread: bool
    """Whether the program may be split between the devices."""
    precision: str = "fp32"


class Decided(NamedTuple):
    graph: Graph
    schedule: Schedule
    targets: tuple[Target, ...]
    """One for each of the schedule's places."""
    total_s: float
    """With the transfers of NumPy arguments and results."""

    @property
    def rank(self) -> tuple[bool, float]:
        """A guessed time never beats a calibrated one."""
        return self.schedule.prediction.source == "uncalibrated", self.total_s


class Decider:
    """For one plan. `homes` are the devices that its inputs and outputs may be on."""

    def __init__(
        self,
        options: Options,
        allowed: Sequence[Target],
        homes: Sequence[Target],
        on_host: Sequence[bool],
    ) -> None:
        self._options, self._homes, self._on_host = options, homes, on_host
        ids = {target.info.id for target in allowed} if options.spread else set()
        self._devices = {key: pin for key, pin in options.pins.items() if pin in ids}
        pins = {key: pin for key, pin in options.pins.items() if key not in self._devices}
        exhaustive = options.effort == "exhaustive"
        self._estimators = {
            target: Estimator(
                target.place(), pins, options.memory_limit, exhaustive, options.precision
            )
            for target in allowed
        }

    def fastest(self, graph: Graph, passes: Sequence[OptimizationPass]) -> list[Decided]:
        """By the model alone: the best split, if it beats the best single device, and then that."""
        shared = next((n for n, each in enumerate(passes) if each.uses_model), len(passes))
        graph, singles, errors = _applied(passes[:shared], graph), [], []
        for target in self._homes:
            estimator = self._estimators[target]
            try:
                own = _applied(passes[shared:], replace(graph, estimator=estimator))
                singles.append(self._alone(own, target))
            except PlannerError as error:
                errors.append(error)
        if not singles:
            raise errors[0] if len(errors) == 1 else PlannerError(" ".join(map(str, errors)))
        best = min(singles, key=lambda each: each.rank)
        if not (self._options.spread and (len(self._estimators) > 1 or self._devices)):
            return [best]
        found = min(self._splits(best), key=lambda each: each.rank, default=None)
        if self._devices and found is None:
            raise PlannerError(
                f"The pins {self._devices} can't apply: a device can't run its step, or the pieces "
                "of one concatenation would be written on two. Change or remove them."
            )
        if self._devices and found is not None:
            return [found]
        return [found, best] if found and self._beats(found, best, _WORTH_SPLITTING) else [best]

    def settled(self, ways: Sequence[Decided], journal: Journal) -> Decided:
        """The first, with its close calls measured. A split that has lost its lead gives way."""
        budget_s = self._options.tune_budget
        if budget_s is None:
            budget_s = _BUDGETS_S.get(self._options.effort, 0.0)
        deadline = time.perf_counter() + budget_s
        for way in ways:
            decided = (
                way if self._options.effort == "estimate" else self._tuned(way, journal, deadline)
            )
            if way is ways[-1] or self._beats(decided, ways[-1], 1.0):
                break
        decided = decided._replace(schedule=vetted(decided.schedule, decided.targets))
        for choice in decided.schedule.choices:
            journal.decided(choice)
        self.warn_of_guesses(decided)
        return decided

    def warn_of_guesses(self, decided: Decided) -> None:
        schedule = decided.schedule
        for task in schedule.ordering.tasks:
            choice = schedule.choices[task.step]
            # A transfer's guess may be the other device's.
            guessed = choice.chosen.prediction.source == "uncalibrated"
            guessed &= decided.targets[task.place].model is None
            if guessed and not isinstance(choice.step.problem, Transfer):
                warn_uncalibrated(schedule.places[task.place].info.id)
        for target, estimator in self._estimators.items() if self._options.spread else ():
            if estimator.place.model.source() == "uncalibrated":
                warn_uncalibrated(target.info.id)

    def _alone(self, graph: Graph, target: Target) -> Decided:
        return self._decided(graph, self._estimators[target].schedule(graph), (target,))

    def _decided(self, graph: Graph, schedule: Schedule, targets: tuple[Target, ...]) -> Decided:
        total_s = schedule.prediction.predicted_s + schedule.boundary_s(self._on_host)
        return Decided(replace(graph, estimator=None), schedule, targets, total_s)

    @staticmethod
    def _beats(first: Decided, second: Decided, margin: float) -> bool:
        return (first.rank[0], margin * first.total_s) < second.rank

    def _splits(self, single: Decided) -> Iterator[Decided]:
        """One for each device that the inputs and outputs may be on."""
        graph = with_channels_last(replace(single.graph, slots=()), ())
        program = lower(graph, in_place=False, precision=self._options.precision)
        check_pins(self._devices, program.steps)
        choices = {target: self._offers(program, target, single) for target in self._estimators}
        for home in self._homes:
            targets = (home, *(each for each in self._estimators if each != home))
            places = [self._estimators[target].place for target in targets]
            offers = [
                {n: choices[x][step] for n, x in enumerate(targets) if step in choices[x]}
                for step in range(len(program.steps))
            ]
            if not all(offers):
                return
            placement = placed(program, places, offers)
            if len(set(placement)) < 2 and not self._devices:
                continue
            used = sorted({0, *placement})
            chosen = [each[place] for each, place in zip(offers, placement, strict=True)]
            where, limit = list(map(used.index, placement)), self._options.memory_limit
            with contextlib.suppress(PlannerError):  # Its copies pass the limit on memory.
                if schedule := split(program, [places[n] for n in used], chosen, where, limit):
                    yield self._decided(graph, schedule, tuple(targets[n] for n in used))

    def _offers(self, program: Program, target: Target, single: Decided) -> Mapping[int, Choice]:
        """The steps that this device can run, and may. It takes none on a guess."""
        estimator, offers = self._estimators[target], {}
        rooms = scratch_rooms(program, limit_bytes(target.info, self._options.memory_limit))
        for step, room_bytes in zip(program.steps, rooms, strict=True):
            wanted = pin_for(step, self._devices)
            with contextlib.suppress(PlannerError):
                choice = estimator.choice(step, pin_for(step, estimator.pins), room_bytes)
                guessed = choice.chosen.prediction.source == "uncalibrated" and not single.rank[0]
                if wanted == target.info.id or (wanted is None and not guessed):
                    offers[step.number] = choice
        return offers

    def _tuned(self, decided: Decided, journal: Journal, deadline: float) -> Decided:
        """Kernels are settled as if each ran alone. The scheduler then has the last word."""
        graph, schedule, targets, _ = decided
        estimator = self._estimators[targets[0]]
        alone = len(targets) == 1 and not self._devices
        if alone:
            schedule = estimator.schedule(replace(graph, slots=()))
        choices, exhaustive = list(schedule.choices), self._options.effort == "exhaustive"
        for number, (target, place) in enumerate(zip(targets, schedule.places, strict=True)):
            own = [choices[task.step] for task in schedule.tasks if task.place == number]
            budget_s = deadline - time.perf_counter()
            tuner = Tuner(target.info, target.session, place.model, journal, budget_s)
            for choice in tuner.settle(own, exhaustive):
                choices[choice.step.number] = choice
        if not alone:
            return self._decided(graph, schedule.with_choices(choices), targets)
        estimator.settle(graph, schedule.program, choices)
        if graph.slots:
            graph = AutoParallelization().apply(replace(graph, estimator=estimator))
        return self._alone(graph, targets[0])


def _applied(passes: Sequence[OptimizationPass], graph: Graph) -> Graph:
    estimator = graph.estimator
    for each in passes:
        result: object = each.apply(graph)
        if not isinstance(result, Graph):
            raise PlannerError(f"The pass {each!r} returned {result!r}. `apply` must give a graph.")
        if result is not graph:
            changed = (result.nodes, result.outputs) != (graph.nodes, graph.outputs)
            graph = replace(result, estimator=estimator, slots=() if changed else result.slots)
    return graph
