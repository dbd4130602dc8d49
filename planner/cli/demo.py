"""`clplan demo`."""

import typer

from planner.cli.options import DeviceOption, FormatOption, Output, OutputOption


def demo(
    device: DeviceOption = "auto", form: FormatOption = None, output: OutputOption = None
) -> None:
    """Calibrate what is needed, then plan, run and check a BERT layer's products and a ResNet."""
    from planner.cli.demo_programs import demonstrate

    destination = Output(form, output)
    heading, frame, closing = demonstrate(device)
    typer.echo(heading, err=True)
    shown = ["batch", "product", "kernel", "predicted_s", "measured_s", "error", "gflops"]
    destination.write(frame, frame[shown], closing)
