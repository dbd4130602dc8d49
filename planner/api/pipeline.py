"""From a traced graph to a schedule: passes, lowering and scheduling, and then the close calls."""

import contextlib
import os
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from calibration.machines import is_local
from costmodels import PlannerError
from kernels_cl.registry import operations
from planner.api.checks import vetted
from planner.api.options import BUDGETS_S, Options
from planner.choosing.journal import Journal
from planner.choosing.places import Place
from planner.choosing.tuner import Tuner
from planner.execution.weights import Weights
from planner.ir.graph import Graph, Node
from planner.ir.sizes import Sizes, for_all_sizes
from planner.ir.stages import as_one
from planner.lowering import lower
from planner.passes import OptimizationPass
from planner.passes.channels import with_channels_last
from planner.scheduling.estimator import Estimator
from planner.scheduling.placement import splits
from planner.scheduling.schedule import Schedule
from planner.scheduling.scheduler import rescheduled

_WORTH_SPLITTING = 1.1
"""Transfers and devices that work at once are predicted less well than one device is."""


class Way(NamedTuple):
    """To run a program."""

    graph: Graph
    """After the passes."""
    schedule: Schedule


class Setting(NamedTuple):
    """All that a plan rests on beside its source."""

    options: Options
    allowed: Sequence[Place]
    homes: Sequence[Place]
    """The devices that its inputs and outputs may be on."""
    on_host: Sequence[bool]
    """Which of the arguments' arrays are NumPy's."""
    weights: Weights
    log: str | os.PathLike[str] | None = None
    shares: bool = False
    """Whether other plans may have the same weights."""

    @property
    def best_home(self) -> Place:
        """For a plan that has to settle on one before it knows its sizes."""
        return max(self.homes, key=lambda place: place.merit)

    def at(self, home: Place) -> "Setting":
        """For the sizes of one plan, which all start and end on one device."""
        allowed = self.allowed if self.options.spread else [home]
        return self._replace(allowed=allowed, homes=[home], shares=True)

    def pipeline(self, sizes: Sizes | None = None) -> "Pipeline":
        return Pipeline(self, sizes or {})

    def way(self, graph: Graph, journal: Journal, measuring: bool = True) -> Way:
        options = self.options if measuring else replace(self.options, effort="estimate")
        pipeline = self._replace(options=options).pipeline()
        return pipeline.settled(pipeline.estimated(graph), journal)


class Pipeline:
    """For one graph. If that has open sizes, it is priced at `sizes`."""

    def __init__(self, setting: Setting, sizes: Sizes) -> None:
        options, allowed, self._homes, self._on_host = setting[:4]
        self._options = options
        self._weights = setting.weights if setting.shares or sizes else None
        ids = {place.info.id for place in allowed} if options.spread else set()
        self._devices = {key: pin for key, pin in options.pins.items() if pin in ids}
        pins = {key: pin for key, pin in options.pins.items() if key not in self._devices}
        rest = options.memory_limit, options.effort == "exhaustive", options.precision, sizes
        self.estimators = {place: Estimator(place, pins, *rest) for place in allowed}

    def on_each(self, graph: Graph) -> dict[Place, Way | PlannerError]:
        """By the model, all on one device. The passes that need no prices run once."""
        passes, found = self._options.passes, dict[Place, Way | PlannerError]()
        shared = next((n for n, each in enumerate(passes) if each.uses_model), len(passes))
        graph = _applied(passes[:shared], as_one(graph) if graph.found else graph, None)
        for estimator in map(self.estimators.__getitem__, self._homes):
            try:
                own = _applied(passes[shared:], graph, estimator)
                own = _with_bodies(passes, own, estimator)
                own = self._weights.shared(own) if self._weights else own
                found[estimator.place] = Way(own, estimator.schedule(own))
            except PlannerError as error:
                found[estimator.place] = error.with_traceback(None)
        return found

    def singles(self, graph: Graph) -> list[Way]:
        found = self.on_each(graph).values()
        if not (ways := [each for each in found if isinstance(each, Way)]):
            raise PlannerError(" ".join(map(str, found)))
        return ways

    def estimated(self, graph: Graph) -> list[Way]:
        """By the model alone: the best split, if it beats the best single device, and then that."""
        best = min(self.singles(graph), key=self._rank)
        if not (self._options.spread and (len(self.estimators) > 1 or self._devices)):
            return [best]

        graph = with_channels_last(best.graph, ())
        program = lower(graph, in_place=False, precision=self._options.precision)
        found = splits(program, self.estimators, self._homes, self._devices, self._rank(best)[0])
        split = min((Way(graph, each) for each in found), key=self._rank, default=None)
        if self._devices and split is None:
            raise PlannerError(
                f"The pins {self._devices} can't apply: a device can't run its step, or the pieces "
                "of one concatenation would be written on two. Change or remove them."
            )
        if self._devices and split is not None:
            return [split]
        return [split, best] if split and self._beats(split, best, _WORTH_SPLITTING) else [best]

    def settled(self, ways: Sequence[Way], journal: Journal) -> Way:
        """The first, with its close calls measured. A split that has lost its lead gives way."""
        effort, budget_s = self._options.effort, self._options.tune_budget
        deadline = time.perf_counter() + (BUDGETS_S[effort] if budget_s is None else budget_s)
        for way in ways:
            graph, schedule = way
            if effort != "estimate" and all(each.given is None for each in schedule.places):
                schedule = _tuned(schedule, journal, deadline, effort == "exhaustive")
            if way is ways[-1] or self._beats(Way(graph, schedule), ways[-1], 1.0):
                break
        schedule = vetted(schedule)
        for choice in schedule.choices:
            journal.decided(choice)
        self.warn_of_guesses(schedule)
        return Way(graph, schedule)

    def total_s(self, schedule: Schedule) -> float:
        """With the transfers of NumPy arguments and results."""
        return schedule.prediction.predicted_s + schedule.boundary_s(self._on_host)

    def warn_of_guesses(self, schedule: Schedule) -> None:
        for choice, place in schedule.placed:
            # A transfer has no work, and its guess may be the other device's.
            if choice.chosen.work and choice.chosen.prediction.source == "uncalibrated":
                (operation,) = operations([choice.step.problem.op])
                place.warn_uncalibrated(operation.name * operation.is_from_outside)
        for place in self.estimators if self._options.spread else ():
            if place.model.source() == "uncalibrated":
                place.warn_uncalibrated()

    def _rank(self, way: Way) -> tuple[bool, float]:
        return is_guess(way.schedule), self.total_s(way.schedule)

    def _beats(self, first: Way, second: Way, margin: float) -> bool:
        guessed, total_s = self._rank(first)
        return (guessed, margin * total_s) < self._rank(second)


def is_guess(schedule: Schedule) -> bool:
    """Such a time never beats a calibrated one. An absent machine has no better to offer."""
    is_ours = any(is_local(place.info.id) for place in schedule.places)
    return is_ours and schedule.prediction.source == "uncalibrated"


def _applied(passes: Sequence[OptimizationPass], graph: Graph, prices: Estimator | None) -> Graph:
    for each in passes:
        is_ours = type(each).__module__.startswith("planner.")
        with contextlib.nullcontext() if is_ours else for_all_sizes():
            try:
                result: object = each.apply(replace(graph, estimator=prices))
            except AttributeError as error:
                if prices is None and error.obj is None and error.name in ("seconds", "device"):
                    raise PlannerError(
                        f"{each!r} asks for prices. Set its uses_model = True."
                    ) from error
                raise
        if not isinstance(result, Graph):
            raise PlannerError(f"The pass {each!r} returned {result!r}. `apply` must give a graph.")
        graph = replace(result, successors=None) if result.successors else result
    return replace(graph, estimator=None, successors=None)


def _with_bodies(passes: Sequence[OptimizationPass], graph: Graph, prices: Estimator) -> Graph:
    """With the passes applied inside each loop too."""

    def improved(old: Node, node: Node) -> Node:
        if node.op != "loop":
            return node
        body = _with_bodies(passes, _applied(passes, node.attributes.body, prices), prices)
        return replace(node, attributes=node.attributes.around(replace(body, parallel=False)))

    return graph.rewritten(improved) if graph.has("loop") else graph


def _tuned(schedule: Schedule, journal: Journal, deadline: float, exhaustive: bool) -> Schedule:
    """A candidate is timed alone, so the contenders are those of one queue."""
    menus, forks = [choice.menu for choice in schedule.choices], schedule.forks
    serial = rescheduled(schedule, menus, parallel=False) if forks else schedule
    before = list(menus)
    for place in serial.places:
        own = [choice for choice, where in serial.placed if where == place]
        corrected = Tuner(place, journal, deadline).corrected(own, exhaustive)
        for choice, menu in zip(own, corrected, strict=True):
            menus[choice.step.number] = menu
    return schedule if menus == before else rescheduled(schedule, menus, forks)
