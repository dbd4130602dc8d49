"""`clplan sweep`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from costmodels import PlannerError
from planner.cli.models import ShapeOption, given_shapes
from planner.cli.options import FormatOption, Output, OutputOption, PrecisionOption
from planner.common.paths import expanded


def sweep(
    model: Annotated[Path, typer.Argument(help="An ONNX file.")],
    over: Annotated[
        list[str] | None, typer.Option(help="An open size's values: batch=1,8,64. May be repeated.")
    ] = None,
    shape: ShapeOption = None,
    device: Annotated[
        list[str] | None,
        typer.Option(help="One here, h100, h200, an export or a data sheet. May be repeated."),
    ] = None,
    precision: PrecisionOption = "fp32",
    measure: Annotated[
        bool, typer.Option("--measure", help="Also run it on the devices that are here.")
    ] = False,
    form: FormatOption = None,
    output: OutputOption = None,
) -> None:
    """Predict a model's latency, throughput and memory over sizes and devices."""
    from planner.api.entry_points import setting_for
    from planner.api.plans import time_way
    from planner.api.sweeping import combinations, swept
    from planner.onnx import opened, source_in

    destination, values = Output(form, output, takes_html=True), _values(over or [])
    setting = setting_for((), (*device,) if device else "auto", precision=precision)
    read = opened(expanded(model))
    destination.check_apart(read.files, *device or ())
    source = source_in(read, given_shapes(shape, read), leave_open=True)
    points = combinations(source.signature, values)
    frame = swept(source, setting, setting.allowed, points, time_way if measure else None)
    destination.write_sweep(frame, model.name)


def _values(texts: list[str]) -> dict[str, list[int]]:
    found: dict[str, list[int]] = {}
    for text in texts:
        name, _, values = (each.strip() for each in text.rpartition("="))
        words = values.strip("[]()").replace(",", " ").split()
        if not (name and words and all(re.fullmatch(r"0|[1-9][0-9]{0,18}", x) for x in words)):
            raise PlannerError(
                f"--over got {text!r}. Give a size and its values, with no comma for thousands: "
                "batch=1,8,64."
            )
        found.setdefault(name, []).extend(map(int, words))
    return found
