"""Spends a plan's tuning budget: on the close calls, or on every candidate."""

import math
import time
from collections.abc import Callable, Sequence
from functools import cached_property, partial

from calibration.decisions import Decision, DecisionCache, Timing
from calibration.timing import Clock
from calibration.workbench import Workbench
from kernels_cl.algorithm import Problem
from kernels_cl.dtypes import arithmetic_of
from planner.choosing.cached import bucket_key, identity, kernels_of, recall
from planner.choosing.close_calls import close_calls
from planner.choosing.journal import Journal
from planner.choosing.menus import Choice, Menu, Option, fastest
from planner.choosing.places import Place
from planner.choosing.race import Race, race

_NEAR_LIMIT = 1.05
_RUNS_PER_TURN = 3
"""A candidate's first turn is a checked run, a warm-up and a timed run."""
_FILL_PASSES = 10
"""Making scratch data costs about this many passes over it, most of that in page faults."""


def race_options(
    bench: Workbench,
    problem: Problem,
    options: Sequence[Option],
    deadline: float = math.inf,
    unbeatable_s: float = 0.0,
    clock: Clock = time.perf_counter,
    retired: Callable[[str, Race], object] = lambda name, result: None,
) -> Race:
    bench.reserve(problem, [option.candidate for option in options])
    entrants = {
        x.name: partial(bench.checked_runner, problem, x.candidate, max(x.costs).device_s)
        for x in options
    }
    result = race(entrants, deadline, unbeatable_s, clock, retired)
    bench.session.save_binaries()
    return result


class Tuner:
    """For one plan on one device. It opens a session only if something has to be measured."""

    def __init__(
        self, place: Place, journal: Journal, deadline: float, clock: Clock = time.perf_counter
    ) -> None:
        self._place, self._model = place, place.model
        self._journal = journal
        self._cache = DecisionCache(place.info)
        self._deadline, self._clock = deadline, clock

    def corrected(self, choices: Sequence[Choice], exhaustive: bool) -> list[Menu]:
        """Each step's menu, with what is known of the rivals of the model's choice.

        Steps with one problem are settled together, the largest expected saving first.
        """
        alike: dict[object, list[int]] = {}
        for index, choice in enumerate(choices):
            if len(allowed := choice.allowed) > 1:
                contest = choice.menu.problem, choice.menu.pin, *(each.name for each in allowed)
                alike.setdefault(contest, []).append(index)
        queue, menus = [], [choice.menu for choice in choices]
        for indices in alike.values():
            choice = choices[indices[0]]
            calls = close_calls(choice.chosen, choice.allowed, self._model)
            saving_s = len(indices) * max((saving for _, saving in calls), default=0.0)
            queue.append((saving_s, choice, indices, [option for option, _ in calls]))
        for _, choice, indices, rivals in sorted(queue, key=lambda entry: -entry[0]):
            if exhaustive:
                rivals = [option for option in choice.allowed if option is not choice.chosen]
            menu = None if exhaustive else self._recalled(choice, rivals)
            if menu := menu or (self._measured(choice, rivals, exhaustive) if rivals else None):
                for index in indices:
                    menus[index] = menu
        return menus

    @cached_property
    def _bench(self) -> Workbench:
        return Workbench(self._place.session())

    def _recalled(self, choice: Choice, rivals: Sequence[Option]) -> Menu | None:
        """With the timings of the race too, so that the scheduler decides as it did then."""
        decision = recall(choice, rivals, self._cache.decisions(bucket_key(choice)), self._model)
        if decision is None:
            return None
        stored = {x.launches: x.wall_s for x in self._cache.timings(str(choice.menu.problem))}
        timings_s = {x.name: stored[x.work] for x in choice.allowed if stored.get(x.work)}
        return choice.menu.won_by(decision.winner, choice.chosen, timings_s, "cache")

    def _measured(self, choice: Choice, rivals: Sequence[Option], exhaustive: bool) -> Menu:
        """Where every entrant fails, the model's next in line is tried, and so on."""
        problem = choice.menu.problem
        entrants, tried = [choice.chosen, *rivals], list[Option]()
        unbeatable_s = 0.0 if exhaustive else _NEAR_LIMIT * self._limit_s(choice)
        while self._affordable(problem, entrants[:2]):
            limits = self._deadline, unbeatable_s, self._clock
            retired = partial(self._journal.retired, choice)
            result = race_options(self._bench, problem, entrants, *limits, retired)
            tried += entrants
            choice = choice._replace(menu=choice.menu.without(result.failures))
            leader = choice.menu.named(choice.chosen.name) or fastest(choice.allowed)
            name = result.fastest() if exhaustive else result.winner(leader.name)
            if name is None and result.failures:
                entrants = [leader]
                continue
            compared = result.complete or len(result.bursts) + len(result.failures) > 1
            if name is None or not compared:
                break
            timed = {each: x for each, x in result.seconds.items() if math.isfinite(x)}
            timings = [
                Timing(str(problem), x.work, timed[x.name]) for x in entrants if x.name in timed
            ]
            kernels = tuple(sorted(kernels_of(tried)))
            decision = Decision(bucket_key(choice), identity(choice), str(problem), name, kernels)
            self._cache.store([decision] if result.complete else [], timings)
            return choice.menu.won_by(name, leader, timed, "measured")
        return choice.menu

    def _affordable(self, problem: Problem, options: Sequence[Option]) -> bool:
        """Whether these would each get a turn. A race that can't compare two only wastes time."""
        fill_s = _FILL_PASSES * 1e-9 * problem.unique_bytes / self._model.memory_bw()
        runs_s = _RUNS_PER_TURN * sum(option.prediction.predicted_s for option in options)
        return self._clock() + fill_s + runs_s < self._deadline

    def _limit_s(self, choice: Choice) -> float:
        """The least that the calibrated device allows. A guessed limit stops nothing."""
        model, problem = self._model, choice.menu.problem
        if model.source() != "calibrated":
            return 0.0
        compute_ns = problem.flops / model.ceiling_gflops(arithmetic_of(problem.dtype))
        # Winograd and tensor cores pass that ceiling.
        for option in choice.allowed:
            own_ns = sum(each.flops / model.ceiling_gflops(each.arithmetic) for each in option.work)
            compute_ns = min(compute_ns, own_ns)
        memory_ns = problem.unique_bytes / model.bandwidth(problem.unique_bytes)
        return 1e-9 * (model.roundtrip_overhead_ns() + max(compute_ns, memory_ns))
