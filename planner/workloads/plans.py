"""A plan for each row of a workload."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from costmodels import PlannerError
from planner.api.entry_points import plan
from planner.api.plans import Plan
from planner.api.reports import Subject
from planner.ir.graph import Spec, named
from planner.reporting.measurements import goes_on, time_steps
from planner.workloads.reader import read_workload
from planner.workloads.rows import Row

_PASSES = 3


def planned_rows(path: Path, progress: bool, **options: Any) -> Iterator[tuple[Row, Plan]]:
    """Every row is planned by the model before any is measured, so a bad one is found at once."""
    from calibration.progress import progress_bars  # rich is slow to import.

    def planned(row: Row, **overrides: Any) -> Plan:
        try:
            with named(row.name):
                return plan(row.function, *row.specs, **options | overrides)
        except PlannerError as error:
            raise PlannerError(f"{path}, line {row.line}: {error}") from error

    rows = read_workload(path)
    # A bad option is no row's fault.
    plan(lambda x: x, Spec(0), **{name: x for name, x in options.items() if name != "pin"})
    for row in rows:
        planned(row, effort="estimate", log=None)
    with progress_bars(progress) as bars:
        for row in bars.track(rows, description="rows"):
            yield row, planned(row)


def timed_rows(
    path: Path, progress: bool, seconds: float, **options: Any
) -> tuple[list[Subject], list[Any]]:
    """Each row's plan, and the bursts of its steps.

    The rows are timed in passes, so that a slow second can't take all of one row's timings. Only
    one row at a time has memory on the device.
    """
    from calibration.progress import progress_bars

    def timed(row: Row, own: Plan) -> Any:
        return own._measuring(row.arrays(), {})[1](time_steps)

    subjects, ways, bursts_s = [], [], []
    for row, own in planned_rows(path, progress, **options):
        bursts_s.append(timed(row, own))
        subjects.append(own._subject())
        ways.append((row, own._way()))
    deadline, passes = time.perf_counter() + seconds, 1
    with progress_bars(progress) as bars:
        task = bars.add_task("timing again", total=None)
        while passes < _PASSES or goes_on([x for own in bursts_s for x in own], deadline):
            for (row, way), (program, _), times in zip(ways, subjects, bursts_s, strict=True):
                again = Plan(program.source, program.setting._replace(log=None), way)
                for old, new in zip(times, timed(row, again), strict=True):
                    old += new
                bars.advance(task)
            passes += 1
        bars.update(task, total=(passes - 1) * len(ways))
    return subjects, bursts_s
