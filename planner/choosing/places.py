"""The devices of this machine: naming them, calibrating them, and their cost models."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from calibration.store import cost_model_of
from costmodels import BackendCostModel, DeviceInfo, PlannerError, PlannerWarning
from costmodels.errors import unknown
from kernels_cl.home import home
from kernels_cl.host import HOST, host_device
from kernels_cl.runtime.discovery import survey
from kernels_cl.runtime.opencl import cl
from kernels_cl.runtime.session import Session, is_ours, session_of, session_on
from planner.scheduling.transfers import Place

if TYPE_CHECKING:
    from rich.progress import Progress

    from calibration.calibrate import Calibration

DeviceName = str | DeviceInfo | cl.CommandQueue
Devices = DeviceName | list[DeviceName] | tuple[DeviceName, ...]

_warned: set[tuple[Path, str]] = set()


class Target(NamedTuple):
    """A device to plan for. It has no context until a session is asked for."""

    info: DeviceInfo
    queue: cl.CommandQueue | None = None
    model: BackendCostModel | None = None
    """For a device that isn't here."""

    def place(self) -> Place:
        return Place(self.info, self.model or cost_model_of(self.info))

    @property
    def is_here(self) -> bool:
        if self.model is None or self.info.kind == HOST:
            return True
        return any(found.info == self.info for found in survey().working)

    def session(self) -> Session:
        if not self.is_here:
            raise PlannerError(
                f"The plan is for the cost model of {self.info}, which isn't a device of this "
                "machine. It explains, and can't run. Plan with a device of pl.devices() for that."
            )
        if self.info.kind == HOST:
            raise PlannerError("The host runs NumPy, and no kernels. Name an OpenCL device.")
        return session_of(self.info) if self.queue is None else session_on(self.queue)


def devices() -> list[DeviceInfo]:
    """The OpenCL devices that work. A CPU that several runtimes expose is listed once."""
    return [found.info for found in survey().require()]


def targets(device: object) -> list[Target]:
    """The devices that a value of the `device` option allows: one at least."""
    if isinstance(device, list | tuple) and device:
        return list(dict.fromkeys(target for each in device for target in targets(each)))
    if isinstance(device, cl.CommandQueue):
        session = session_on(device)
        return [Target(session.info, None if is_ours(session) else device)]
    name = device.id if isinstance(device, DeviceInfo) else device
    if name == HOST:
        return [Target(host_device())]
    working = survey().require()
    if isinstance(name, str):
        if name == "auto":
            found = [each for each in working if each.preferred and each.info.kind != "simulator"]
        else:
            found = [each for each in working if name in (each.info.id, each.info.kind)]
        if found:
            return [Target(each.info) for each in found]
    ids = [each.info.id for each in working]
    if name in ("auto", "cpu", "gpu"):
        raise PlannerError(
            f"No working OpenCL device suits device={name!r}. {' '.join(survey().failures)}"
            f"Install its OpenCL driver, or use one of: {', '.join(ids)}."
        )
    kinds = dict.fromkeys(each.info.kind for each in working)
    raise unknown(
        "device", device, ["auto", *kinds, *ids, HOST, "a pyopencl.CommandQueue", "a list"]
    )


def cost_model(device: Devices = "auto") -> BackendCostModel:
    """The cost model of a device: of the one with the best sgemm rate, where several suit."""
    models = [cost_model_of(target.info) for target in targets(device)]
    best = max(models, key=lambda m: (m.source() == "calibrated", m.ceiling_gflops("float32")))
    if best.source() == "uncalibrated":
        warn_uncalibrated(best.device())
    return best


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
        for target in targets(device):
            calibrate_target(target, listed(op), listed(dtype), force, bars, refit)
    return cost_model(device)


def listed(names: str | Sequence[str] | None) -> list[str] | None:
    return [names] if isinstance(names, str) else None if names is None else list(names)


def calibrate_target(
    target: Target,
    ops: list[str] | None,
    dtypes: list[str] | None,
    force: bool,
    bars: "Progress",
    refit: bool,
) -> "Calibration":
    from calibration.calibrate import calibrate_device
    from calibration.host import calibrate_host

    if target.info.kind == HOST:
        return calibrate_host(ops, dtypes, force, bars)
    return calibrate_device(target.session(), ops, dtypes, force, bars, refit)


def warn_uncalibrated(device_id: str) -> None:
    if (home(), device_id) not in _warned:
        _warned.add((home(), device_id))
        named = f" --device {HOST}" * (device_id == HOST)
        warnings.warn(
            f"{device_id} isn't calibrated for this work, so kernels are chosen and times are "
            f"predicted only roughly. Run `clplan calibrate{named}` once.",
            PlannerWarning,
            stacklevel=3,
        )
