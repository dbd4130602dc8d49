"""The commands about this machine: `devices`, `calibrate` and `verify`."""

import shlex
from pathlib import Path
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
from planner.common.paths import expanded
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
    file: Annotated[
        Path | None, typer.Argument(help="An .onnx model or a workload: only what that needs.")
    ] = None,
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
    from kernels_cl.registry import work_for
    from planner.api.machine import calibrate_place
    from planner.choosing.places import places_here
    from planner.workloads.needs import needed_by

    for place in places_here(device):
        work = work_for(place.info, op, dtype)
        if file is not None:
            needed = needed_by(expanded(file), place)
            work = [(each, kind) for each, kind in work if (each.name, kind) in needed]
            names = ", ".join(f"{each.name} {kind}" for each, kind in work) or "no such kernel"
            typer.echo(f"On {place.info.id}, {file.name} needs {names}.", err=True)
            if not work:
                continue
        try:
            with progress_bars() as bars:
                outcome = calibrate_place(place, work, force, bars, refit)
        except KeyboardInterrupt:
            again = ["clplan", "calibrate", *[str(file)] * (file is not None)]
            again += ["--device", device] * (device != "auto")
            typer.echo(f"Stopped. `{shlex.join(again)}` goes on from here.", err=True)
            raise typer.Exit(130) from None
        typer.echo(f"{place.info}\n{_describe(outcome)}")


def refresh(
    device: DeviceOption = "auto",
    like: Annotated[
        str | None, typer.Option(help="A bundled profile or an export, for a device without one.")
    ] = None,
) -> None:
    """Time the overheads and two fixed loads again, and rescale predictions. Choices stay."""
    from planner.api.machine import refresh_place
    from planner.choosing.places import places_here

    for place in places_here(device):
        profile = refresh_place(place, like)
        then, drift = profile.figures, profile.drift
        now = drift.overheads if drift else then
        lines = {
            "dispatch overhead": format_seconds(now.dispatch_ns / 1e9),
            "roundtrip overhead": format_seconds(now.roundtrip_ns / 1e9),
        }
        if drift:
            lines["dispatch overhead"] += f", from {format_seconds(then.dispatch_ns / 1e9)}"
            lines["roundtrip overhead"] += f", from {format_seconds(then.roundtrip_ns / 1e9)}"
            lines["arithmetic"] = f"{drift.arithmetic:.2f} times as fast as in its profile"
            lines["memory"] = f"{drift.memory:.2f} times as fast"
        if profile.borrowed:
            lines["borrowed models"] = f"{len(profile.borrowed)}, until `clplan calibrate`"
        typer.echo(f"{place.info}\n{_listed(lines)}")


def _listed(lines: dict[str, str]) -> str:
    return "\n".join(f"  {name:<20}{value}" for name, value in lines.items())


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
    return _listed(lines)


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
