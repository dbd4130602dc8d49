"""A plan for each row of a workload."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from costmodels import PlannerError
from planner.api.entry_points import plan
from planner.api.plans import Plan
from planner.ir.graph import Spec, named
from planner.workloads.reader import read_workload
from planner.workloads.rows import Row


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
