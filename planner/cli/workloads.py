"""`clplan explain` and `clplan report`."""

from pathlib import Path
from typing import Annotated, Any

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
    why: Annotated[bool, typer.Option("--why", help="Also say why each kernel won.")] = False,
    form: FormatOption = None,
    output: OutputOption = None,
) -> None:
    """Show the kernel and the predicted time of each step of a model, or row of a workload."""
    from planner.api.reports import explained
    from planner.onnx import opened
    from planner.reporting import frames
    from planner.reporting.page import program_page
    from planner.workloads import file_reports
    from planner.workloads.plans import planned_rows

    file, destination = expanded(file), Output(form, output, takes_html=True)
    options, larger = {"device": device, "effort": effort, "precision": precision}, None
    if file_reports.is_model(file, shape):
        model = opened(file)
        destination.check_apart(model.files, device)
        plans = [file_reports.planned_model(model, given_shapes(shape, model), {}, **options)[0]]
        larger = file_reports.larger_of(plans[0])
    else:
        destination.check_apart([file], device)
        plans = [plan for _, plan in planned_rows(file, progress=True, **options)]
    frame = frames.joined(plan.explain() for plan in plans)
    if why:
        frame["why"] = [plan.why(n) for plan in plans for n in range(len(plan._schedule.choices))]
    if larger:
        shown, closing = frames.overview(plans[0]._schedule), frames.heading(plans[0]._schedule)
    else:
        shown = frames.for_people(frame, "predicted_s", "decided_by")
        closing = f"Planned for {' and '.join(frame['device'].unique())}."

    def page() -> str:
        steps = frames.for_people(frame, "predicted_s", "low_s", "high_s", "bound", "decided_by")
        breakdown = explained(file.name, [plan._subject() for plan in plans], larger)
        return program_page(breakdown, steps, reasons=list(frame.get("why", ())))

    destination.write(frame, shown, "\n\n".join([closing, *frame.get("why", ())]), page)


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
    seconds: Annotated[
        float | None, typer.Option(help="How long to time for: 3, or 20 for CSV and JSON.")
    ] = None,
    form: FormatOption = None,
    output: OutputOption = None,
) -> None:
    """Measure each step of a model, or row of a workload, beside its prediction."""
    from planner.api import reports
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
    options: dict[str, Any] = {"device": device, "effort": effort, "precision": precision}
    options["seconds"] = reports.KEPT_S if seconds is None and destination.is_data else seconds
    destination.write_report(
        file_reports.report(
            file, shapes=shapes, inputs=arrays, exhaustive=exhaustive, progress=True, **options
        )
    )
