"""This machine's devices: listing, calibrating and verifying them, and their cost models."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from costmodels import BackendCostModel, DeviceInfo
from kernels_cl.host import HOST
from kernels_cl.registry import operations, types_for
from kernels_cl.runtime.discovery import survey
from planner.choosing.places import Devices, Place, places_of

if TYPE_CHECKING:
    import pandas as pd
    from rich.progress import Progress

    from calibration.calibrate import Calibration

_KEYS = ["device", "op", "dtype", "strategy"]


def devices() -> list[DeviceInfo]:
    """The OpenCL devices that work. A CPU that several runtimes expose is listed once."""
    return [found.info for found in survey().require()]


def cost_model(device: Devices = "auto") -> BackendCostModel:
    """The cost model of a device: of the one with the best sgemm rate, where several suit."""
    best = max(places_of(device), key=lambda place: place.merit)
    if best.model.source() == "uncalibrated":
        best.warn_uncalibrated()
    return best.model


def calibrate(
    device: Devices = "auto",
    *,
    op: str | Sequence[str] | None = None,
    dtype: str | Sequence[str] | None = None,
    force: bool = False,
    refit: bool = False,
    progress: bool = True,
) -> BackendCostModel:
    """Measure what is missing or stale on every device that `device` allows, and store it.

    `op` and `dtype` narrow the kernels, and `force` measures them again. `refit` folds the timings
    of tuning into the fit. Returns what `cost_model(device)` gives from then on.
    """
    # SciPy and rich take longer to import than everything else.
    from calibration.progress import progress_bars

    with progress_bars(progress) as bars:
        for place in places_of(device):
            calibrate_place(place, listed(op), listed(dtype), force, bars, refit)
    return cost_model(device)


def listed(names: str | Sequence[str] | None) -> list[str] | None:
    return [names] if isinstance(names, str) else None if names is None else list(names)


def calibrate_place(
    place: Place,
    ops: list[str] | None,
    dtypes: list[str] | None,
    force: bool,
    bars: "Progress",
    refit: bool,
) -> "Calibration":
    from calibration.calibrate import calibrate_device
    from calibration.host import calibrate_host

    if place.info.kind == HOST:
        return calibrate_host(ops, dtypes, force, bars)
    return calibrate_device(place.session(), ops, dtypes, force, bars, refit)


def verify(
    device: Devices = "auto",
    *,
    op: str | Sequence[str] | None = None,
    dtype: str | Sequence[str] | None = None,
    progress: bool = True,
) -> "pd.DataFrame":
    """Check every candidate on awkward problems, on every device that `device` allows.

    A row for each device, operation, type and strategy counts `checks` and `failures`, and gives
    the `worst_error` and the `first_failure`, if there is one.
    """
    import pandas as pd

    from calibration.progress import progress_bars
    from calibration.verify import verify_device

    rows = []
    with progress_bars(progress) as bars:
        for place in places_of(device):
            wanted = operations(listed(op)), types_for(place.info, listed(dtype))
            for each in verify_device(place.session(), *wanted, bars):
                problem, candidate = each.problem, each.candidate
                failure = each.failure and f"{candidate.name}, {problem}: {each.failure}"
                names = place.info.id, problem.op, problem.dtype, candidate.strategy
                rows.append((*names, each.error, failure))
    checks = pd.DataFrame(rows, columns=[*_KEYS, "error", "failure"])
    return checks.groupby(_KEYS, as_index=False).agg(
        checks=("error", "size"),
        failures=("failure", "count"),
        worst_error=("error", "max"),
        first_failure=("failure", "first"),
    )
