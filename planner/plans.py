"""`Plan`: what users hold, call and question."""

import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from pyopencl.array import Array

from calibration import files
from calibration.store import cost_model_of
from costmodels import PlannerError
from kernels_cl.errors import KernelError
from kernels_cl.runtime.environment import check_process
from kernels_cl.runtime.executable import Executable
from planner import reports, staging
from planner.binding import bind
from planner.machine import Target
from planner.profiling import time_candidates, time_steps
from planner.saving import Recipe, dumps
from planner.schedule import Schedule
from planner.tuning.events import Event

if TYPE_CHECKING:
    import pandas as pd

_T = TypeVar("_T")


class Plan:
    """A program with its kernels chosen. `planner.plan` makes one.

    It takes device memory and loads its kernels at the first call. Threads may share it.
    """

    def __init__(
        self, recipe: Recipe, schedule: Schedule, target: Target, events: list[Event]
    ) -> None:
        self.events = events
        """A `TuningStep` for each candidate that was measured, and any `ShortCircuit`."""
        self._recipe = recipe
        self._schedule = schedule
        self._target = target
        self._returns_tuple = schedule.program.returns_tuple
        self._inputs = len(schedule.program.inputs)
        self._outputs = len(schedule.program.outputs)
        self._executable: Executable | None = None
        self._lock = threading.Lock()

    @property
    def predicted_s(self) -> float:
        """One call with its inputs and outputs on the device, and the wait for it."""
        return self._schedule.prediction.predicted_s

    @property
    def peak_bytes(self) -> int:
        """The device memory of such a call: constants, scratch, inputs and outputs."""
        return self._schedule.memory.peak_bytes

    def __call__(self, *arrays: Any, out: Any = None) -> Any:
        """NumPy arrays for NumPy arrays. Given device arrays, returns such without waiting.

        The caller owns the results. `out` takes an array, or a tuple of them, to write into.
        """
        if out is not None and not isinstance(out, tuple | list):
            out = (out,)
        executable = self._executable
        if (
            executable is not None
            and len(arrays) == self._inputs > 0
            and (out is None or len(out) == self._outputs)
            and executable.fits(arrays if out is None else (*arrays, *out))
        ):
            results = out or [executable.allocate(port) for port in executable.outputs]
            executable.run((*arrays, *results))
        else:
            staging.check_call(self._schedule.program, arrays, out)
            results = self._on_working_kernels(lambda bound: staging.call(bound, arrays, out))
        return tuple(results) if self._returns_tuple else results[0]

    def put(self, array: NDArray[Any]) -> Array:
        """A copy of a NumPy array on the plan's device."""
        if not isinstance(array, np.ndarray | np.generic):
            raise PlannerError(f"put takes a NumPy array, not a {type(array).__name__}.")
        return staging.put(self._target.session(), np.asarray(array))

    def finish(self) -> None:
        """Wait for everything that has been enqueued on the plan's device."""
        check_process()
        executable = self._executable
        (self._target.session() if executable is None else executable.session).queue.finish()

    def explain(self) -> "pd.DataFrame":
        """One row for each step: its kernel, its predicted time and what that rests on."""
        return reports.explain(self._schedule)

    def profile(self, *arrays: Any) -> "pd.DataFrame":
        """`explain`, with the time that each step takes on these arrays beside the prediction."""
        staging.check_call(self._schedule.program, arrays, None)
        measured_s = self._on_working_kernels(
            lambda bound: time_steps(self._schedule, bound, arrays)
        )
        return reports.profile(self._schedule, measured_s)

    def candidates(self, step: int | None = None, measure: bool = False) -> "pd.DataFrame":
        """One row for each candidate of a step or of all. `measure` times them on scratch data."""
        choices = self._schedule.choices
        if step is not None:
            if step not in range(len(choices)):
                raise PlannerError(
                    f"There is no step {step!r}: the plan has {len(choices)}, numbered from 0."
                )
            choices = choices[step : step + 1]
        timings = time_candidates(choices, self._target.session()) if measure else None
        return reports.candidates(choices, timings)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the plan and its constants to one file, for `planner.load`."""
        files.write(Path(path), dumps(self._recipe, self._schedule))

    def __reduce__(self) -> tuple[Callable[[bytes], "Plan"], tuple[bytes]]:
        from planner.api import restore  # That module makes plans, and so imports this one.

        return restore, (dumps(self._recipe, self._schedule),)

    def __repr__(self) -> str:
        return reports.summary(self._schedule)

    def _on_working_kernels(self, use: Callable[[Executable], _T]) -> _T:
        """At the first use, a kernel that fails to build or launch gives way to the next."""
        check_process()
        with self._lock:
            while self._executable is None:
                try:
                    executable = bind(self._schedule, self._target.session())
                    result = use(executable)
                except KernelError as error:
                    self._schedule = self._schedule.without(error, cost_model_of(self._target.info))
                else:
                    executable.session.save_binaries()
                    self._executable = executable
                    return result
        return use(self._executable)
