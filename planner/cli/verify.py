"""`clplan verify`."""

import typer

from planner.cli.options import (
    DeviceOption,
    DtypeOption,
    FormatOption,
    OpOption,
    Output,
    OutputOption,
)


def verify(
    device: DeviceOption = "auto",
    op: OpOption = None,
    dtype: DtypeOption = None,
    form: FormatOption = None,
    output: OutputOption = None,
) -> None:
    """Check every candidate against a float64 reference. Exits with 1 on a mismatch."""
    from planner.api import machine

    destination = Output(form, output)
    frame = machine.verify(device, op=op, dtype=dtype)
    checks, failed = frame["checks"].sum(), frame[frame["failures"] > 0]
    closing = f"{checks - failed['failures'].sum()} of {checks} checks passed."
    destination.write(frame, frame.drop(columns="first_failure"), closing)
    for device_id, failure in zip(failed["device"], failed["first_failure"], strict=True):
        typer.echo(f"mismatch: {device_id} {failure}", err=True)
    if len(failed):
        raise typer.Exit(1)
