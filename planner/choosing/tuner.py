"""Spends a plan's tuning budget: on the close calls, or on every candidate."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial

from calibration.decisions import Decision, DecisionCache, Timing
from calibration.timing import Clock
from calibration.workbench import Workbench
from costmodels import BackendCostModel, DeviceInfo
from kernels_cl.algorithm import Problem
from kernels_cl.operand import arithmetic_of
from kernels_cl.runtime.session import Session
from planner.choosing.cached import bucket_key, identity, kernels_of, recall
from planner.choosing.close_calls import close_calls
from planner.choosing.journal import Journal
from planner.choosing.menus import Choice, Option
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
) -> Race:
    bench.reserve(problem, [option.candidate for option in options])
    entrants = {
        each.name: partial(bench.checked_runner, problem, each.candidate) for each in options
    }
    result = race(entrants, deadline, unbeatable_s, clock)
    bench.session.save_binaries()
    return result


def _contest(choice: Choice) -> object:
    """Equal for steps that choose between the same candidates for the same problem."""
    return choice.step.problem, choice.pin, tuple(option.name for option in choice.allowed)


class Tuner:
    """For one plan. It opens a session only if something has to be measured."""

    def __init__(
        self,
        device: DeviceInfo,
        session: Callable[[], Session],
        model: BackendCostModel,
        journal: Journal,
        budget_s: float,
        clock: Clock = time.perf_counter,
    ) -> None:
        self._session = session
        self._model = model
        self._journal = journal
        self._cache = DecisionCache(device)
        self._clock = clock
        self._deadline = clock() + budget_s

    def settle(self, choices: Sequence[Choice], exhaustive: bool) -> list[Choice]:
        """Steps with one problem are settled together, the largest expected saving first."""
        alike: dict[object, list[Choice]] = {}
        for choice in choices:
            alike.setdefault(_contest(choice), []).append(choice)
        queue = []
        for contest, (first, *rest) in alike.items():
            calls = close_calls(first.chosen, first.allowed, self._model)
            saving_s = (1 + len(rest)) * max((saving for _, saving in calls), default=0.0)
            queue.append((saving_s, contest, first, [option for option, _ in calls]))
        settled = {}
        for _, contest, choice, rivals in sorted(queue, key=lambda entry: -entry[0]):
            if len(choice.allowed) > 1:
                choice = (
                    self._exhaustive(choice) if exhaustive else self._close_call(choice, rivals)
                )
            settled[contest] = choice
        return [replace(settled[_contest(c)], step=c.step) for c in choices]

    @cached_property
    def _bench(self) -> Workbench:
        return Workbench(self._session())

    def _close_call(self, choice: Choice, rivals: Sequence[Option]) -> Choice:
        stored = self._cache.decisions(bucket_key(choice))
        if (recalled := recall(choice, rivals, stored, self._model)) is not None:
            return recalled
        return self._measured(choice, rivals, exhaustive=False) if rivals else choice

    def _exhaustive(self, choice: Choice) -> Choice:
        others = [option for option in choice.allowed if option is not choice.chosen]
        return self._measured(choice, others, exhaustive=True)

    def _measured(self, choice: Choice, rivals: Sequence[Option], exhaustive: bool) -> Choice:
        """Where every entrant fails, the model's next in line is tried, and so on."""
        problem = choice.step.problem
        entrants, tried = [choice.chosen, *rivals], list[Option]()
        unbeatable_s = 0.0 if exhaustive else _NEAR_LIMIT * self._limit_s(choice)
        while self._affordable(problem, entrants[:2]):
            result = race_options(
                self._bench, problem, entrants, self._deadline, unbeatable_s, self._clock
            )
            self._journal.raced(choice, result)
            tried += entrants
            choice = choice.without(result.failures)
            name = result.fastest() if exhaustive else result.winner(choice.chosen.name)
            if name is None and result.failures:
                entrants = [choice.chosen]
                continue
            compared = result.complete or len(result.bursts) + len(result.failures) > 1
            if name is None or not compared:
                break
            by_name = {option.name: option for option in entrants}
            timings = [
                Timing(str(problem), by_name[each].work, seconds)
                for each, seconds in result.seconds.items()
                if math.isfinite(seconds)
            ]
            kernels = tuple(sorted(kernels_of(tried)))
            decision = Decision(bucket_key(choice), identity(choice), str(problem), name, kernels)
            self._cache.store([decision] if result.complete else [], timings)
            return replace(choice, chosen=by_name[name], settled_by="measured")
        return choice

    def _affordable(self, problem: Problem, options: Sequence[Option]) -> bool:
        """Whether these would each get a turn. A race that can't compare two only wastes time."""
        fill_s = _FILL_PASSES * 1e-9 * problem.unique_bytes / self._model.memory_bw()
        runs_s = _RUNS_PER_TURN * sum(option.prediction.predicted_s for option in options)
        return self._clock() + fill_s + runs_s < self._deadline

    def _limit_s(self, choice: Choice) -> float:
        """The least that the calibrated device allows. A guessed limit stops nothing."""
        model, problem = self._model, choice.step.problem
        if model.source() != "calibrated":
            return 0.0
        compute_ns = problem.flops / model.ceiling_gflops(arithmetic_of(problem.dtype))
        # Winograd and tensor cores pass that ceiling.
        for option in choice.allowed:
            own_ns = sum(each.flops / model.ceiling_gflops(each.arithmetic) for each in option.work)
            compute_ns = min(compute_ns, own_ns)
        memory_ns = problem.unique_bytes / model.bandwidth(problem.unique_bytes)
        return 1e-9 * (model.roundtrip_overhead_ns() + max(compute_ns, memory_ns))
