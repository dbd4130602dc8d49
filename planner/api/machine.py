"""This machine's devices: listing, calibrating and verifying them, and their cost models."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from costmodels import BackendCostModel, DeviceInfo, PlannerError
from costmodels.profile import Profile
from kernels_cl.algorithm import Operation
from kernels_cl.host import HOST
from kernels_cl.registry import operations, types_for, work_for
from kernels_cl.runtime.discovery import survey
from planner.choosing.places import Devices, Place, places_here, places_of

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
        for place in places_here(device):
            work = work_for(place.info, listed(op), listed(dtype))
            calibrate_place(place, work, force, bars, refit)
    return cost_model(device)


def refresh(device: Devices = "auto", like: Devices | None = None) -> BackendCostModel:
    """Time the overheads and two fixed loads again, on every device that `device` allows.

    Later plans predict by that, and choose as before. A device that isn't calibrated borrows the
    profile of `like`, or the bundled one of its name. Returns the figures as they are now.
    """
    for place in places_here(device):
        refresh_place(place, like)
    return cost_model(device).refreshed()


def refresh_place(place: Place, like: Devices | None) -> Profile:
    from calibration.refresh import refresh_device

    others = [] if like is None else places_of(like)
    lender = max(others, key=lambda each: each.info.kind == place.info.kind, default=None)
    return refresh_device(place.session(), lender.model if lender else None)


def listed(names: str | Sequence[str] | None) -> list[str] | None:
    """An operation of the user's own may be given as its function."""
    several = names if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    return None if names is None else [getattr(each, "__name__", str(each)) for each in several]


def calibrate_place(
    place: Place,
    work: Sequence[tuple[Operation, str]],
    force: bool,
    bars: "Progress",
    refit: bool,
) -> "Calibration":
    from calibration.calibrate import calibrate_device
    from calibration.host import calibrate_host

    if place.info.kind == HOST:
        return calibrate_host(work, force, bars)
    return calibrate_device(place.session(), work, force, bars, refit)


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
        for place in places_here(device):
            wanted = operations(listed(op)), types_for(place.info, listed(dtype))
            for each in verify_device(place.session(), *wanted, bars):
                problem, candidate = each.problem, each.candidate
                failure = each.failure and f"{candidate.name}, {problem}: {each.failure}"
                names = place.info.id, problem.op, problem.dtype, candidate.strategy
                rows.append((*names, each.error, failure))
    if not rows:
        raise PlannerError("No kernel applies to those operations and types, so none was checked.")
    checks = pd.DataFrame(rows, columns=[*_KEYS, "error", "failure"])
    return checks.groupby(_KEYS, as_index=False).agg(
        checks=("error", "size"),
        failures=("failure", "count"),
        worst_error=("error", "max"),
        first_failure=("failure", "first"),
    )
