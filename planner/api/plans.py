"""`Plan`: what users hold, call and question."""

import html
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import optree
from numpy.typing import NDArray

from calibration import files
from costmodels import PlannerError
from kernels_cl.host import HOST
from kernels_cl.operand import Shape
from kernels_cl.runtime.memories import return_freed_memory
from planner.api.advice import Program
from planner.api.engines import Call, Engine, Fixed
from planner.api.families import Family
from planner.api.inlining import inlined
from planner.api.pipeline import Setting, Way
from planner.api.reports import Measure, Subject, report_of_call
from planner.api.saved_plans import dumps
from planner.api.sources import Source
from planner.api.staged import Staged, open_engine
from planner.api.sweeping import combinations, swept
from planner.choosing.journal import Journal
from planner.choosing.places import Devices, Place, places_of
from planner.common.paths import check_apart
from planner.execution import calls
from planner.execution.arguments import check_array, check_call
from planner.execution.runner import Runner
from planner.execution.state import State
from planner.execution.weights import Weights
from planner.ir.calculations import numbers_of
from planner.ir.graph import Graph
from planner.ir.layouts import plain
from planner.ir.sizes import Sizes
from planner.ir.stages import as_one
from planner.reporting import frames, reasons
from planner.reporting.chrome_trace import chrome_trace
from planner.reporting.current import current
from planner.reporting.measurements import (
    record_call,
    time_call,
    time_candidates,
    time_steps,
)
from planner.reporting.report import Report
from planner.reporting.text import as_html, as_text
from planner.scheduling.schedule import Schedule
from planner.tracing import Traced
from planner.tracing.traced import tracing

if TYPE_CHECKING:
    import pandas as pd

_T = TypeVar("_T")
_SEVERAL = (tuple, list)
_LARGE_BYTES = 2**25


class Plan:
    """A program with its kernels chosen. `planner.plan` makes one.

    It takes device memory and loads its kernels at the first call. Threads may share it.
    """

    def __init__(self, source: Source, setting: Setting, way: Way | None = None) -> None:
        self._source = replace(source, graph=source.graph and source.graph.pruned())
        self._setting, self._signature = setting, source.signature
        self._is_large, journal = False, Journal(setting.log)
        self._engine: Engine
        self._shown: tuple[Schedule, Schedule] | None = None
        if source.graph is None or source.graph.found or self._signature.open_axes:
            self._source, self._engine = open_engine(self._source, setting, journal)
        else:
            self._engine = Fixed(way or setting.way(source.graph, journal), setting.weights)
            self._is_large = self._engine.schedule.memory.peak_bytes > _LARGE_BYTES
        self.events = journal.events
        """A `TuningStep` for each candidate that was measured, and any `ShortCircuit`."""
        self._state = State(len(self._signature.arrays) - len(self._signature.labels))
        self._plain_count = len(self._signature.given) if self._signature.is_flat else -1
        nodes = self._source.graph.nodes if self._source.graph else ()
        self._is_large |= sum(x.value.nbytes for x in nodes if x.value is not None) > _LARGE_BYTES

    def __del__(self) -> None:
        if getattr(self, "_is_large", False) and not sys.is_finalizing():
            vars(self).clear()
            return_freed_memory()

    @property
    def predicted_s(self) -> float:
        """One call with its inputs and outputs on the device, and the wait for it."""
        return self._schedule.prediction.predicted_s

    @property
    def peak_bytes(self) -> int:
        """The device memory of such a call: constants, scratch, inputs and outputs."""
        return self._schedule.memory.peak_bytes

    @property
    def input_names(self) -> tuple[str, ...]:
        """Of a model, in the order in which a call takes them. A function has none."""
        return self._source.input_names

    @property
    def output_names(self) -> tuple[str, ...]:
        """Of a model, in the order in which a call returns them."""
        return self._source.output_names

    def __call__(self, /, *args: Any, out: Any = None, **by_name: Any) -> Any:
        """NumPy arrays for NumPy arrays. Given device arrays, returns such without waiting.

        The caller owns the results. `out` takes arrays to write them into, nested as they are.
        """
        arrays: Sequence[Any] = args
        numbers: Sequence[Any] = ()
        if by_name or len(args) != self._plain_count:
            if out is not None and any(x.name == "out" for x in self._signature.given[len(args) :]):
                by_name["out"], out = out, None
            arrays, numbers = self._signature.flattened(args, by_name)
        graph = self._source.graph
        if out is not None:
            nested = graph is None or graph.nesting is not None
            out = (
                optree.tree_leaves(out) if nested else out if isinstance(out, _SEVERAL) else (out,)
            )
        results = None
        if not self._signature.carried:
            results = self._engine.directly(arrays, out) if self._plain_count >= 0 else None
        elif out is None and isinstance(self._engine, Family):
            results = self._engine.onward(arrays, self._state)
        if results is None or graph is None:
            results, graph = self._checked_call(arrays, numbers, out)
        if graph.nesting is not None:
            return graph.nesting.unflatten(results)
        return tuple(results) if graph.returns_tuple else results[0]

    def at(self, /, **sizes: int) -> "Plan":
        """The plan with these open sizes fixed. Once all are, its close calls are measured.

        It shares this plan's weights, and has a state of its own.
        """
        if not sizes:
            return self
        source = self._source.at({x: self._signature.size(x, size) for x, size in sizes.items()})
        return Plan(source, self._setting.at(self._engine.home))

    def sweep(
        self,
        over: Mapping[str, Any] | None = None,
        /,
        *,
        device: Devices | None = None,
        measure: bool = False,
        **sizes: Any,
    ) -> "pd.DataFrame":
        """A row for each combination of these values of the open sizes, on each device in turn.

        The model alone chooses the kernels. `measure` also runs those on devices that are here.
        """
        places = places_of(device) if device is not None else self._places()[:1]
        points = combinations(self._signature, {**(over or {}), **sizes})
        return swept(self._source, self._setting, places, points, time_way if measure else None)

    def reset(self, /, *values: Any, **by_name: Any) -> None:
        """Start the carried inputs again: with these first values, or else as zeros or empty."""
        first = self._signature.first_values(values, by_name)
        with self._state.lock:
            self._state.reset(first)

    def state(self) -> tuple[Any, ...]:
        """Copies of the carried inputs, as `reset` takes them. None for one that hasn't started."""
        with self._state.lock:
            rest = iter(self._state.values())
        found = [[next(rest) for _ in each.leaves] for each in self._signature.carried]
        pairs = zip(self._signature.carried, found, strict=True)
        return tuple(
            None if own and own[0] is None else x.nesting.unflatten(own) for x, own in pairs
        )

    def put(self, array: NDArray[Any]) -> Any:
        """A copy of a NumPy array on the device that the plan takes its inputs on."""
        if not isinstance(array, np.ndarray | np.generic):
            raise PlannerError(f"put takes a NumPy array, not a {type(array).__name__}.")
        array = plain(array)
        if (home := self._engine.home).info.kind == HOST:
            return np.array(array, order="K")
        return calls.put(home.session(), array)

    def finish(self) -> None:
        """Wait for everything that has been enqueued on the plan's devices.

        It raises a fault of this plan's calls, such as an index out of range, if nothing else has.
        """
        self._engine.finish()

    def explain(self) -> "pd.DataFrame":
        """One row for each step: its kernel, its predicted time and what that rests on."""
        return frames.explain(self._schedule)

    def profile(self, /, *args: Any, **by_name: Any) -> "pd.DataFrame":
        """`explain`, with the time that each step takes on these arrays beside the prediction."""
        plan, measure = self._measuring(args, by_name)
        bursts_s = measure(time_steps)
        return frames.profile(plan._schedule, bursts_s)

    def report(self, /, *args: Any, exhaustive: bool = False, **by_name: Any) -> Report:
        """Where a call's time goes, what would save some, and `profile` with its summary.

        `exhaustive` adds what each pick lost against the best.
        """
        plan, measure = self._measuring(args, by_name)
        larger = partial(self._source.larger, plan._signature)
        return report_of_call("A plan's report", plan._subject, measure, exhaustive, larger)

    def trace(self, path: str | os.PathLike[str], *args: Any, **by_name: Any) -> None:
        """Write the predicted timeline and that of a call on these arrays, for Perfetto."""
        if not isinstance(path, str | os.PathLike):
            raise PlannerError(f"trace takes a path first, not a {type(path).__name__}.")
        check_apart("A trace in ", path, self._source.files)
        plan, measure = self._measuring(args, by_name)
        measured = measure(record_call)
        files.write(Path(path), chrome_trace(plan._schedule, measured.spans, measured.total_s))

    def candidates(self, step: int | None = None, measure: bool = False) -> "pd.DataFrame":
        """One row for each candidate of a step or of all. `measure` times them on scratch data."""
        placed = self._schedule.placed
        if step is not None:
            placed = [placed[self._number_of(step)]]
        return frames.candidates(placed, time_candidates(placed) if measure else None)

    def why(self, step: int) -> str:
        """A step's kernel and its runner-up, with their terms and odds, and what decided."""
        return reasons.why(self._schedule, self._number_of(step))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the plan and its constants to one file, for `planner.load`."""
        check_apart("Saving to ", path, self._source.files)
        files.write(Path(path), self._dumps())

    def __repr__(self) -> str:
        if not self._is_priced:
            alone = ", each planned on its own" * (self._source.retrace is not None)
            what = self._how_to_fix() if self._signature.open_axes else "those that values decide"
            return f"Plan on {self._engine.home.info}\nopen sizes{alone}: {what}"
        table = [as_text(frames.overview(self._schedule))] if self._schedule.choices else []
        return "\n".join([frames.heading(self._schedule), *table])

    def _repr_html_(self) -> str:
        fixed = self._is_priced
        text = frames.heading(self._schedule) if fixed else repr(self)
        table = as_html(frames.overview(self._schedule)) if fixed else ""
        return "<p>{}</p>{}".format(html.escape(text).replace("\n", "<br>"), table)

    @property
    def _is_priced(self) -> bool:
        return not (self._signature.open_axes or self._source.retrace)

    @cached_property
    def _at_bounds(self) -> "Plan":
        assert self._source.graph is not None, "its arguments' sizes are fixed"
        return self._as_one(self._source.graph, None)

    def _as_one(self, graph: Graph, sizes: Sizes | None) -> "Plan":
        """What is priced and timed in place of a plan with stages."""
        source = replace(self._source, graph=as_one(graph, sizes), retrace=None)
        setting = self._setting.at(self._engine.home)
        return Plan(source, setting, setting.way(source.graph or graph, Journal(), measuring=False))

    @property
    def _schedule(self) -> Schedule:
        if isinstance(self._engine, Staged) and not self._signature.open_axes:
            return self._at_bounds._schedule
        if not isinstance(self._engine, Fixed):
            raise PlannerError(f"That depends on the plan's open sizes: {self._how_to_fix()}.")
        if self._shown is None or self._shown[0] is not self._engine.schedule:
            self._shown = self._engine.schedule, current(self._engine.schedule)
        return self._shown[1]

    def _number_of(self, step: int) -> int:
        if step not in range(count := len(self._schedule.choices)):
            raise PlannerError(f"There is no step {step!r}: the plan has {count}, numbered from 0.")
        return int(step)

    def _how_to_fix(self) -> str:
        names = list(self._signature.open_axes)
        given = (f"{x}=..." if x.isidentifier() else f"**{{{x!r}: ...}}" for x in names)
        return f"{', '.join(names)}. plan.at({', '.join(given)}) gives a fixed plan"

    def _way(self) -> Way | None:
        engine = self._engine
        return Way(engine.graph, engine.schedule) if isinstance(engine, Fixed) else None

    def _dumps(self) -> bytes:
        way = self._way()
        places = way.schedule.places if way else self._places()
        with self._state.lock:
            return dumps(self._source, self._setting.options, places, way, self._state.values())

    def _places(self) -> list[Place]:
        home = self._engine.home
        return list(dict.fromkeys([home, *self._setting.at(home).allowed]))

    def _takes(self, shapes: Sequence[Shape]) -> bool:
        try:
            self._source.check(self._signature.sizes_in(shapes))
        except PlannerError:
            return False
        return True

    def _sizes_of(self, arrays: Sequence[Any]) -> dict[str, int]:
        """It raises for a wrong call, before a device is touched."""
        for leaf, array in zip(self._signature.arrays, arrays, strict=False):
            check_array(f"argument {leaf.label}", array, leaf.dtype)
        sizes = self._signature.sizes_in([*(each.shape for each in arrays), *self._state.shapes])
        self._source.check(sizes)
        return sizes

    def _checked_call(
        self, arrays: Sequence[Any], numbers: Sequence[Any], out: Sequence[Any] | None
    ) -> tuple[Sequence[Any], Graph]:
        recorder, state = tracing.get(None), self._state
        if recorder and any(isinstance(each, Traced) for each in (*arrays, *numbers)):
            if out is not None:
                raise PlannerError("A plan takes no out= inside a traced function. Use its result.")
            return recorder.ruled(inlined, recorder, self._source, arrays, numbers)  # type: ignore[no-any-return]

        with state.lock:
            sizes = self._sizes_of(arrays)
            return self._engine.use(sizes, Call(arrays, numbers, out, dict(sizes), state))

    def _measuring(self, args: Sequence[Any], by_name: Mapping[str, Any]) -> tuple["Plan", Measure]:
        """The plan at this call's sizes, and what runs a measurement on it. That reads the state
        and doesn't change it."""
        arrays, numbers = self._signature.flattened(args, by_name)
        with self._state.lock:
            plan = self.at(**self._sizes_of(arrays))
            if isinstance(plan._engine, Staged):
                call = Call(arrays, numbers, None, {}, self._state)
                plan = plan._as_one(plan._engine.use({}, call)[1], call.sizes)
        check_call(plan._schedule.program, arrays, None)

        def measure(how: Callable[[Runner, Sequence[Any]], _T]) -> _T:
            def action(runner: Runner, graph: Graph) -> _T:
                program, session = runner.schedule.program, runner.sessions[0]
                inputs = [*arrays, *numbers_of(graph, numbers, {})]
                return how(
                    runner, calls.staged(runner, inputs, self._state.ports(program, session))
                )

            with self._state.lock:
                plan._signature.sizes_in([*(each.shape for each in arrays), *self._state.shapes])
                return plan._engine.use({}, action)

        return plan, measure

    def _subject(self) -> Subject:
        """It holds none of the plan's memory on a device."""
        setting = self._setting._replace(weights=Weights())
        return Subject(Program(self._source, setting, self._engine.home), self._schedule)


def time_way(source: Source, setting: Setting, way: Way) -> float:
    """A call on made-up arrays."""
    _, measure = Plan(source, setting, way)._measuring(source.signature.made_up(), {})
    return float(measure(time_call))
