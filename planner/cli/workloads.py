"""`clplan explain` and `clplan report`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from costmodels import PlannerError
from planner.api import plan
from planner.cli.options import DeviceOption, FormatOption, Output, OutputOption
from planner.graph import Spec
from planner.plans import Plan
from planner.workloads import Row, read_workload

if TYPE_CHECKING:
    import pandas as pd

WorkloadArgument = Annotated[Path, typer.Argument(help="A CSV file with a problem in each row.")]
EffortOption = Annotated[str, typer.Option(help="estimate, close_calls or exhaustive.")]


def explain(
    workload: WorkloadArgument,
    device: DeviceOption = "auto",
    effort: EffortOption = "close_calls",
    form: FormatOption = None,
    output: OutputOption = None,
) -> None:
    """Show the kernel and the predicted time of each row of a workload."""
    destination = Output(form, output)
    frame = _table(workload, device, effort, lambda _, planned: planned.explain())
    shown = ["key", "device", "kernel", "predicted_s", "bound", "decided_by", "source"]
    destination.write(frame, shown)


def report(
    workload: WorkloadArgument,
    device: DeviceOption = "auto",
    effort: EffortOption = "close_calls",
    form: FormatOption = None,
    output: OutputOption = None,
) -> None:
    """Run each row of a workload, and show its predicted time beside its measured time."""
    destination = Output(form, output)
    frame = _table(workload, device, effort, lambda row, planned: planned.profile(*row.arrays()))
    shown = ["key", "device", "kernel", "predicted_s", "measured_s", "error", "gflops"]
    destination.write(frame, shown, accuracy(frame))


def accuracy(profile: "pd.DataFrame") -> str:
    inside = profile["measured_s"].between(profile["low_s"], profile["high_s"])
    return (
        f"Median error {profile['error'].abs().median():.1%}. "
        f"{inside.sum()} of {len(profile)} measurements are inside their 90% interval."
    )


def _table(
    path: Path, device: str, effort: str, describe: Callable[[Row, Plan], "pd.DataFrame"]
) -> "pd.DataFrame":
    """Every row is planned before any is run, so that a bad one is found at once."""
    import pandas as pd

    from calibration.progress import progress_bars

    def planned(row: Row, effort: str) -> Plan:
        try:
            return plan(row.function, *row.specs, device=device, effort=effort)
        except PlannerError as error:
            raise PlannerError(f"{path}, line {row.line}: {error}") from error

    rows = read_workload(path)
    plan(lambda x: x, Spec(0), device=device, effort=effort)  # A bad option is no row's fault.
    for row in rows:
        planned(row, "estimate")
    with progress_bars() as bars:
        frames = [
            describe(row, planned(row, effort)) for row in bars.track(rows, description="rows")
        ]
    return pd.concat(frames, ignore_index=True)
