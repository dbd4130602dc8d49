"""What runs a plan: one schedule, or for open sizes, one for each size that is planned alone."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from kernels_cl.errors import KernelError
from kernels_cl.runtime.environment import check_process
from kernels_cl.runtime.executable import Executable
from planner.api.checks import recovered
from planner.api.pipeline import Setting, Way
from planner.api.sources import Source
from planner.choosing.journal import Journal
from planner.choosing.places import Place
from planner.execution import calls
from planner.execution.arguments import check_call
from planner.execution.buffers import Arena, runner_for
from planner.execution.runner import Runner
from planner.execution.state import State
from planner.execution.weights import Weights
from planner.ir.calculations import numbers_of
from planner.ir.graph import Graph
from planner.ir.sizes import Sizes

T = TypeVar("T")
_Result_co = TypeVar("_Result_co", covariant=True)

_KEPT_SIZES = 32


class Action(Protocol[_Result_co]):
    def __call__(self, runner: Runner, graph: Graph, /) -> _Result_co: ...


class Call(NamedTuple):
    """The action that gives a call's results, and the graph that they are from."""

    arrays: Sequence[Any]
    numbers: Sequence[Any]
    out: Sequence[Any] | None
    sizes: dict[str, int]
    state: State

    def __call__(self, runner: Runner, graph: Graph) -> tuple[Sequence[Any], Graph]:
        program, session = runner.schedule.program, runner.sessions[0]
        check_call(program, self.arrays, self.out)
        inputs = [*self.arrays, *numbers_of(graph, self.numbers, self.sizes)]
        if not program.carried:
            return calls.call(runner, inputs, self.out), graph
        results = calls.call(runner, inputs, self.out, ports := self.state.ports(program, session))
        self.state.commit(program, session, ports)
        return results, graph


class Engine(Protocol):
    home: Place
    """Where calls start and end."""

    def directly(self, arrays: Sequence[Any], out: Sequence[Any] | None) -> Sequence[Any] | None:
        """The results of a call that needs no checks and no copies. None for any other."""

    def use(self, sizes: Sizes, action: Action[T]) -> T:
        """At the first use, a kernel that fails to build or launch gives way to the next."""

    def finish(self) -> None: ...


class Fixed:
    def __init__(self, way: Way, weights: Weights, arena: Arena | None = None) -> None:
        self.graph, self.schedule = way
        self.home = self.schedule.places[0]
        self.executable: Executable | None = None
        """Set where one OpenCL device runs all of it, so that a call can go straight there."""
        self._weights, self._arena = weights, arena or Arena()
        self._runner: Runner | None = None
        self._lock = threading.Lock()

    def directly(self, arrays: Sequence[Any], out: Sequence[Any] | None) -> Sequence[Any] | None:
        executable, program = self.executable, self.schedule.program
        return calls.call_directly(executable, program, arrays, out) if executable else None

    def use(self, sizes: Sizes, action: Action[T]) -> T:
        check_process()
        with self._lock:
            while (runner := self._runner) is None:
                try:
                    runner = runner_for(self.schedule, self._weights, self._arena)
                    result = action(runner, self.graph)
                except KernelError as error:
                    self.schedule = recovered(self.schedule, error)
                else:
                    self._runner, self.executable = runner, runner.sole
                    runner.save_binaries()
                    return result
        return action(runner, self.graph)

    def finish(self) -> None:
        finish(self._arena, self.schedule.places)


class EachAlone:
    """Each size is planned by the model when it comes. They share weights and an arena."""

    def __init__(self, source: Source, setting: Setting, arena: Arena | None = None) -> None:
        self._source, self._setting, self._arena = source, setting, arena or Arena(sizes_vary=True)
        (self.home,) = setting.homes
        self._kept: OrderedDict[tuple[int, ...], Engine] = OrderedDict()

    def directly(self, arrays: Sequence[Any], out: Sequence[Any] | None) -> None:
        return None

    def use(self, sizes: Sizes, action: Action[T]) -> T:
        check_process()
        key = tuple(sizes.values())
        with self._arena.commons.lock:
            if key not in self._kept:
                engine = self._engine_for(self._source.at(sizes))
                if self._setting.options.memory_limit is not None:
                    self._kept.clear()
                    self._arena.clear()
                self._kept[key] = engine
            self._kept.move_to_end(key)
            if len(self._kept) > _KEPT_SIZES:
                self._kept.popitem(last=False)
            return self._kept[key].use({}, action)

    def finish(self) -> None:
        finish(self._arena, self._setting.allowed)

    def _engine_for(self, source: Source) -> Engine:
        assert source.graph is not None, "every size was given"
        way = self._setting.way(source.graph, Journal(), measuring=False)
        return Fixed(way, self._setting.weights, self._arena)


def finish(arena: Arena, places: Sequence[Place]) -> None:
    check_process()
    arena.commons.report()
    for place in places:
        if session := place.session_if_any():
            session.finish()
