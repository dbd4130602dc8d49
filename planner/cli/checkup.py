"""`clplan checkup`."""

import json
import platform
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from costmodels import DeviceInfo, PlannerError
from planner import __version__
from planner.cli.options import DeviceOption, DtypeOption, OpOption

if TYPE_CHECKING:
    import pandas as pd


def checkup(
    file: Annotated[Path, typer.Argument(help="Where to write it, in JSON.")],
    device: DeviceOption = "auto",
    op: OpOption = None,
    dtype: DtypeOption = None,
) -> None:
    """Verify, calibrate and benchmark a device, for a bug report. It has none of your programs."""
    from calibration import exchange, files
    from kernels_cl.registry import work_for
    from planner.choosing.places import places_here

    exchange.check_outside_store(file)
    devices = [place.info for place in places_here(device)]
    for each in devices:
        work_for(each, op, dtype)  # A wrong name is the user's error, and no finding.
    document = {"format": "clplan checkup", "clplan": __version__, "system": platform.platform()}
    found = [_examined(each, op, dtype) for each in devices]
    files.write(file, json.dumps({**document, "devices": found}, indent=1).encode())
    typer.echo(f"Wrote {file}. Nothing was sent.", err=True)


def _examined(device: DeviceInfo, op: list[str] | None, dtype: list[str] | None) -> dict[str, Any]:
    """A part that fails has its error for a result, and the others go on."""
    from calibration import store
    from calibration.families import families_of
    from kernels_cl.needs import needs_of
    from kernels_cl.registry import work_for
    from planner.api import machine
    from planner.cli.demo_programs import demonstrate

    families = families_of([x for x in work_for(device) if not x[0].is_from_outside], device)
    ours = {key for x in families for key, each in x.builds.items() if each.launch.kernel.is_ours}

    def profile() -> Any:
        machine.calibrate(device, op=op, dtype=dtype)
        whole = store.load_profile(device)
        assert whole is not None, "it was just calibrated"
        kernels = {key: each for key, each in whole.kernels.items() if key in ours}
        return replace(whole, kernels=kernels, borrowed=()).to_json()

    needs = needs_of(device)
    return {
        "device": asdict(device),
        "verify": _tried(lambda: _rows(machine.verify(device, op=op, dtype=dtype))),
        "profile": _tried(profile),
        "benchmark": _tried(lambda: _rows(demonstrate(device.id)[1])),
        "misfits": {key: each.reason for key, each in needs.misfits.items() if key in ours},
        "spill_bytes": {key: each for key, each in needs.spill_bytes.items() if key in ours},
    }


def _tried(part: Callable[[], Any]) -> Any:
    try:
        return part()
    except PlannerError as error:
        return {"error": str(error)}


def _rows(frame: "pd.DataFrame") -> Any:
    return json.loads(frame.to_json(orient="records"))
