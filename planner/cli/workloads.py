"""`clplan explain` and `clplan report`."""

from pathlib import Path
from typing import Annotated

import typer

from planner.cli.models import InputOption, ShapeOption, given_inputs, given_shapes
from planner.cli.options import (
    DeviceOption,
    EffortOption,
    FormatOption,
    Output,
    OutputOption,
    PrecisionOption,
)
from planner.common.paths import expanded

FileArgument = Annotated[
    Path, typer.Argument(help="An .onnx model, or a CSV workload with a problem in each row.")
]


def explain(
    file: FileArgument,
    shape: ShapeOption = None,
    device: DeviceOption = "auto",
    effort: EffortOption = "close_calls",
    precision: PrecisionOption = "fp32",
    form: FormatOption = None,
    output: OutputOption = None,
) -> None:
    """Show the kernel and the predicted time of each step of a model, or row of a workload."""
    from planner.onnx import opened
    from planner.reporting.frames import for_people, heading, overview
    from planner.workloads import file_reports
    from planner.workloads.plans import planned_rows

    file, destination = expanded(file), Output(form, output)
    options = {"device": device, "effort": effort, "precision": precision}
    if file_reports.is_model(file, shape):
        model = opened(file)
        destination.check_apart(model.files)
        plan, _ = file_reports.planned_model(model, given_shapes(shape, model), {}, **options)
        destination.write(plan.explain(), overview(plan._schedule), heading(plan._schedule))
    else:
        destination.check_apart([file])
        rows = planned_rows(file, progress=True, **options)
        frame = file_reports.joined(plan.explain() for _, plan in rows)
        closing = f"Planned for {' and '.join(frame['device'].unique())}."
        destination.write(frame, for_people(frame, "predicted_s", "decided_by"), closing)


def report(
    file: FileArgument,
    shape: ShapeOption = None,
    inputs: InputOption = None,
    device: DeviceOption = "auto",
    effort: EffortOption = "close_calls",
    precision: PrecisionOption = "fp32",
    exhaustive: Annotated[
        bool, typer.Option("--exhaustive", help="Also show what each pick lost against the best.")
    ] = False,
    form: FormatOption = None,
    output: OutputOption = None,
) -> None:
    """Measure each step of a model, or row of a workload, beside its prediction."""
    from planner.onnx import opened
    from planner.workloads import file_reports

    file, destination = expanded(file), Output(form, output, takes_html=True)
    shapes, arrays, sources = None, None, [file]
    if file_reports.is_model(file, shape or inputs):
        model = opened(file)
        shapes, (arrays, paths) = given_shapes(shape, model), given_inputs(inputs, model)
        sources = [*model.files, *paths]
        del model  # The report reads it again, and two would double the memory.
    destination.check_apart(sources)
    options = {"device": device, "effort": effort, "precision": precision}
    destination.write_report(
        file_reports.report(
            file, shapes=shapes, inputs=arrays, exhaustive=exhaustive, progress=True, **options
        )
    )
