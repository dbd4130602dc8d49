"""`clplan explain` and `clplan report`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from calibration.timing import measure
from costmodels import PlannerError
from planner.api import plan
from planner.cli import models
from planner.cli.models import InputOption, ShapeOption
from planner.cli.options import DeviceOption, EffortOption, FormatOption, Output, OutputOption
from planner.graph import Spec
from planner.plans import Plan
from planner.units import format_seconds
from planner.workloads import Row, read_workload

if TYPE_CHECKING:
    import pandas as pd

_STEP_COLUMNS = ("step", "name", "key", "kernel", "predicted_s")
FileArgument = Annotated[
    Path, typer.Argument(help="An .onnx model, or a CSV workload with a problem in each row.")
]


def explain(
    file: FileArgument,
    shape: ShapeOption = None,
    device: DeviceOption = "auto",
    effort: EffortOption = "close_calls",
    form: FormatOption = None,
    output: OutputOption = None,
) -> None:
    """Show the kernel and the predicted time of each step of a model, or row of a workload."""
    destination = Output(form, output)
    shown = ["key", "device", "kernel", "predicted_s", "bound", "decided_by", "source"]
    if _is_model(file, shape):
        whole, _ = models.planned(file, shape, None, device=device, effort=effort)
        destination.write(whole.explain(), _STEP_COLUMNS, heading(whole))
    else:
        destination.write(_table(file, device, effort, lambda _, each: each.explain()), shown)


def report(
    file: FileArgument,
    shape: ShapeOption = None,
    inputs: InputOption = None,
    device: DeviceOption = "auto",
    effort: EffortOption = "close_calls",
    form: FormatOption = None,
    output: OutputOption = None,
) -> None:
    """Run each step of a model, or row of a workload, and show predicted beside measured time."""
    destination = Output(form, output)
    shown = ["key", "device", "kernel", "predicted_s", "measured_s", "error", "gflops"]
    if _is_model(file, shape or inputs):
        whole, arrays = models.planned(file, shape, inputs, device=device, effort=effort)
        frame = whole.profile(*arrays)
        closing = f"{accuracy(frame)}\n{whole_call(whole, arrays)}"
        destination.write(frame, [*_STEP_COLUMNS, *shown[-3:]], closing)
    else:
        frame = _table(file, device, effort, lambda row, each: each.profile(*row.arrays()))
        destination.write(frame, shown, accuracy(frame))


def _is_model(file: Path, model_options: object) -> bool:
    if model_options and file.suffix.lower() != ".onnx":
        raise PlannerError(f"--shape and --input are for models, and {file} doesn't end in .onnx.")
    return file.suffix.lower() == ".onnx"


def heading(whole: Plan) -> str:
    return "\n".join(str(whole).splitlines()[:2])


def whole_call(whole: Plan, arrays: Sequence[Any]) -> str:
    """Steps that are timed alone each wait, so their times don't add up to this."""
    given = list(map(whole.put, arrays))

    def run() -> None:
        whole(*given)
        whole.finish()

    (seconds,) = measure([run], rounds=5)
    return (
        f"A whole call is predicted at {format_seconds(whole.predicted_s)}, and takes "
        f"{format_seconds(seconds)}."
    )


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
