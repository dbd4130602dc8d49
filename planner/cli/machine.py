"""The commands about this machine: `devices`, `calibrate` and `verify`."""

from typing import TYPE_CHECKING, Annotated

import typer

from planner.cli.options import (
    DeviceOption,
    DtypeOption,
    FormatOption,
    OpOption,
    Output,
    OutputOption,
)
from planner.common.units import format_seconds

if TYPE_CHECKING:
    from calibration.calibrate import Calibration

_LARGE = 4096


def devices(form: FormatOption = None, output: OutputOption = None) -> None:
    """List the OpenCL devices that work."""
    import pandas as pd

    from calibration.store import cost_model_of
    from kernels_cl.runtime.discovery import survey
    from planner.api import machine

    destination = Output(form, output)
    rows = [
        {
            "id": info.id,
            "kind": info.kind,
            "name": info.name,
            "driver": info.driver,
            "compute_units": info.compute_units,
            "memory_bytes": info.memory_bytes,
            "float64": info.float64,
            "calibrated": cost_model_of(info).source() == "calibrated",
        }
        for info in machine.devices()
    ]
    for failure in survey().failures:
        typer.echo(f"warning: {failure} `clplan doctor` says more.", err=True)
    shown = ["id", "name", "compute_units", "memory_bytes", "calibrated"]
    frame = pd.DataFrame(rows)
    destination.write(frame, frame[shown].rename(columns={"compute_units": "units"}))


def calibrate(
    device: DeviceOption = "auto",
    op: OpOption = None,
    dtype: DtypeOption = None,
    force: Annotated[bool, typer.Option("--force", help="Measure again what isn't stale.")] = False,
    refit: Annotated[
        bool, typer.Option("--refit", help="Also learn from tuning's timings.")
    ] = False,
) -> None:
    """Measure every device and store its profile. Only what is missing or stale is done."""
    from calibration.progress import progress_bars
    from planner.api.machine import calibrate_place
    from planner.choosing.places import places_of

    for place in places_of(device):
        try:
            with progress_bars() as bars:
                outcome = calibrate_place(place, op, dtype, force, bars, refit)
        except KeyboardInterrupt:
            named = f" --device {device}" * (device != "auto")
            typer.echo(f"Stopped. `clplan calibrate{named}` goes on from here.", err=True)
            raise typer.Exit(130) from None
        typer.echo(f"{place.info}\n{_describe(outcome)}")


def _describe(outcome: "Calibration") -> str:
    model = outcome.model
    work = f"compiled {outcome.compiled} kernels and fitted {outcome.fitted} models"
    if outcome.learned:
        work += f", with {outcome.learned} samples from tuning,"
    lines = {
        "sgemm rate": f"{model.sgemm_gflops(_LARGE, _LARGE, _LARGE):,.0f} GFLOP/s",
        "dispatch overhead": format_seconds(model.dispatch_overhead_ns() / 1e9),
        "roundtrip overhead": format_seconds(model.roundtrip_overhead_ns() / 1e9),
        "memory bandwidth": f"{model.memory_bw():,.1f} GB/s",
        "threads": str(model.num_threads()),
        "held-out error": f"{outcome.held_out_error:.1%} (median)",
        "this run": f"{work} in {outcome.duration_s:.1f} s",
    }
    return "\n".join(f"  {name:<20}{value}" for name, value in lines.items())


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
