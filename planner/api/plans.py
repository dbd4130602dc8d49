"""`Plan`: what users hold, call and question."""

import html
import os
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from calibration import files
from costmodels import BackendCostModel, PlannerError
from kernels_cl.errors import KernelError
from kernels_cl.host import HOST
from kernels_cl.runtime.environment import check_process
from kernels_cl.runtime.executable import Executable
from kernels_cl.runtime.memories import return_freed_memory
from kernels_cl.runtime.session import Session
from planner.api.checks import recovered
from planner.api.options import Options
from planner.api.pipeline import Way
from planner.api.saved_plans import dumps
from planner.choosing.journal import Event
from planner.execution import calls
from planner.execution.arguments import check_call, in_order
from planner.execution.runner import Runner
from planner.ir.graph import Graph
from planner.ir.layouts import plain
from planner.reporting import frames
from planner.reporting.chrome_trace import chrome_trace
from planner.reporting.measurements import (
    losses,
    record_call,
    time_call,
    time_candidates,
    time_steps,
)
from planner.reporting.report import Call, Report
from planner.reporting.text import as_html, as_text

if TYPE_CHECKING:
    import pandas as pd

_T = TypeVar("_T")
_SEVERAL = (tuple, list)
_LARGE_BYTES = 2**25


class Plan:
    """A program with its kernels chosen. `planner.plan` makes one.

    It takes device memory and loads its kernels at the first call. Threads may share it.
    """

    def __init__(self, source: Graph, options: Options, way: Way, events: list[Event]) -> None:
        self.events = events
        """A `TuningStep` for each candidate that was measured, and any `ShortCircuit`."""
        self._source, self._options = source, options
        """The graph from before the passes, from which it is planned for another device."""
        self._graph, schedule = way
        self._schedule = schedule
        self._returns_tuple = schedule.program.returns_tuple
        self._inputs = len(schedule.program.inputs)
        self._runner: Runner | None = None
        self._executable: Executable | None = None
        """Set where one OpenCL device runs all of it, so that a call can go straight there."""
        self._lock = threading.Lock()

    def __del__(self) -> None:
        if self.peak_bytes > _LARGE_BYTES and not sys.is_finalizing():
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
        return self._graph.input_names

    @property
    def output_names(self) -> tuple[str, ...]:
        """Of a model, in the order in which a call returns them."""
        return self._graph.output_names

    def __call__(self, /, *arrays: Any, out: Any = None, **by_name: Any) -> Any:
        """NumPy arrays for NumPy arrays. Given device arrays, returns such without waiting.

        The caller owns the results. `out` takes an array, or a tuple of them, to write into.
        """
        if by_name or len(arrays) != self._inputs:
            if out is not None and "out" in self.input_names[len(arrays) :]:
                by_name["out"], out = out, None
            arrays = in_order(self.input_names, arrays, by_name)
        if out is not None and not isinstance(out, _SEVERAL):
            out = (out,)
        executable = self._executable
        results = (executable and executable.call(arrays, out)) or self._staged_call(arrays, out)
        return tuple(results) if self._returns_tuple else results[0]

    def put(self, array: NDArray[Any]) -> Any:
        """A copy of a NumPy array on the device that the plan takes its inputs on."""
        if not isinstance(array, np.ndarray | np.generic):
            raise PlannerError(f"put takes a NumPy array, not a {type(array).__name__}.")
        array = plain(array)
        if (home := self._schedule.places[0]).info.kind == HOST:
            return np.array(array, order="K")
        return calls.put(home.session(), array)

    def finish(self) -> None:
        """Wait for everything that has been enqueued on the plan's devices.

        It raises a fault of this plan's calls, such as an index out of range, if nothing else has.
        """
        check_process()
        if (executable := self._executable) is None:
            for session in filter(None, self._sessions()):
                session.finish()
            return
        if executable.flags is not None:
            executable.flags.report()
        executable.session.finish()

    def explain(self) -> "pd.DataFrame":
        """One row for each step: its kernel, its predicted time and what that rests on."""
        return frames.explain(self._schedule)

    def profile(self, /, *arrays: Any, **by_name: Any) -> "pd.DataFrame":
        """`explain`, with the time that each step takes on these arrays beside the prediction."""
        arrays = in_order(self.input_names, arrays, by_name)
        check_call(self._schedule.program, self.input_names, arrays, None)
        measured_s = self._on_working_kernels(lambda runner: time_steps(runner, arrays))
        return frames.profile(self._schedule, measured_s)

    def report(self, /, *arrays: Any, exhaustive: bool = False, **by_name: Any) -> Report:
        """`profile`, with its summary. `exhaustive` adds what each pick lost against the best."""
        arrays = in_order(self.input_names, arrays, by_name)
        steps, models = self._measured(arrays, exhaustive)
        call_s = self._on_working_kernels(lambda runner: time_call(runner, arrays))
        return Report(steps, "Predicted against measured", models, Call(self._schedule, call_s))

    def trace(self, path: str | os.PathLike[str], *arrays: Any, **by_name: Any) -> None:
        """Write the predicted timeline and that of a call on these arrays, for Perfetto."""
        if not isinstance(path, str | os.PathLike):
            raise PlannerError(f"trace takes a path first, not a {type(path).__name__}.")
        arrays = in_order(self.input_names, arrays, by_name)
        check_call(self._schedule.program, self.input_names, arrays, None)
        measured = self._on_working_kernels(lambda runner: record_call(runner, arrays))
        files.write(Path(path), chrome_trace(self._schedule, *measured))

    def candidates(self, step: int | None = None, measure: bool = False) -> "pd.DataFrame":
        """One row for each candidate of a step or of all. `measure` times them on scratch data."""
        placed = self._schedule.placed
        if step is not None:
            if step not in range(len(placed)):
                raise PlannerError(
                    f"There is no step {step!r}: the plan has {len(placed)}, numbered from 0."
                )
            placed = placed[step : step + 1]
        timings = time_candidates(placed) if measure else None
        return frames.candidates([choice for choice, _ in placed], timings)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the plan and its constants to one file, for `planner.load`."""
        files.write(Path(path), self._dumps())

    def __repr__(self) -> str:
        table = [as_text(frames.overview(self._schedule))] if self._schedule.choices else []
        return "\n".join([frames.heading(self._schedule), *table])

    def _repr_html_(self) -> str:
        heading = html.escape(frames.heading(self._schedule)).replace("\n", "<br>")
        return f"<p>{heading}</p>{as_html(frames.overview(self._schedule))}"

    def _dumps(self) -> bytes:
        return dumps(self._source, self._graph, self._options, self._schedule)

    def _measured(
        self, arrays: Sequence[Any], exhaustive: bool
    ) -> tuple["pd.DataFrame", dict[str, BackendCostModel]]:
        """A report's steps, and the cost model of each device."""
        steps = self.profile(*arrays)
        if exhaustive:
            found = losses(self._schedule)
            steps = steps.assign(best_kernel=[x for x, _ in found], loss=[x for _, x in found])
        return steps, {place.info.id: place.model for place in self._schedule.places}

    def _staged_call(self, arrays: Sequence[Any], out: Sequence[Any] | None) -> list[Any]:
        program, executable = self._schedule.program, self._executable
        usual = out is None and len(arrays) == self._inputs and not program.index_limits
        if usual and executable and (results := calls.call_directly(executable, arrays)):
            return results
        check_call(program, self.input_names, arrays, out)
        return self._on_working_kernels(lambda bound: calls.call(bound, arrays, out))

    def _sessions(self) -> list[Session | None]:
        return [
            None if each.info.kind == HOST else each.session() for each in self._schedule.places
        ]

    def _on_working_kernels(self, use: Callable[[Runner], _T]) -> _T:
        """At the first use, a kernel that fails to build or launch gives way to the next."""
        check_process()
        with self._lock:
            while self._runner is None:
                try:
                    runner = Runner(self._schedule, self._sessions())
                    result = use(runner)
                except KernelError as error:
                    self._schedule = recovered(self._schedule, error)
                else:
                    self._runner, self._executable = runner, runner.sole
                    for station in filter(None, runner.stations):
                        station.session.save_binaries()
                    return result
        return use(self._runner)
