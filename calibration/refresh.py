"""Times a device's overheads and two fixed loads again, to say how it differs from its profile."""

import time
from dataclasses import replace

from calibration import machines, store
from calibration.locking import alone
from calibration.microbenchmarks import Microbenchmarks
from calibration.progress import progress_bars
from costmodels import BackendCostModel, DeviceInfo, PlannerError
from costmodels.calibrated import CalibratedCostModel
from costmodels.device import Factors
from costmodels.profile import Drift, Profile
from costmodels.scaling import drifted, scaled_profile
from kernels_cl.runtime.session import Session

_TIMING_S, _LEAST_ROUNDS = 0.8, 3


def drift_of(session: Session, profile: Profile) -> Drift:
    """Nothing is stored."""
    micro, rounds = Microbenchmarks(session.with_units(profile.device.compute_units)), 0
    micro.time_overheads()
    deadline = time.perf_counter() + _TIMING_S
    while (rounds := rounds + 1) < _LEAST_ROUNDS or time.perf_counter() < deadline:
        micro.time_overheads()
    return micro.drift_from(profile.figures)


def refresh_device(session: Session, like: BackendCostModel | None) -> Profile:
    """Stores the drift. A device with no profile of its own borrows that of `like`, or else the
    bundled one of its name."""
    device = session.info
    with progress_bars() as bars, alone(device, bars):
        profile = store.load_profile(device)
        has_own = profile is not None and bool(profile.kernels.keys() - profile.borrowed)
        if like is not None and has_own:
            raise PlannerError(
                f"{device} is calibrated, and borrowing the profile of {like.device()} would lose "
                "that. Refresh it without one, or run `clplan cache clear` first."
            )
        if profile is not None and profile.kernels and like is None:
            profile = replace(profile, drift=drift_of(session, profile))
        else:
            profile = _borrowed(like or _bundled_for(device), device)
            profile = drifted(replace(profile, drift=drift_of(session, profile)))
        store.save_profile(profile)
        session.save_binaries()
    return profile


def _bundled_for(device: DeviceInfo) -> BackendCostModel:
    for (model,) in map(machines.models_of, machines.bundled()):
        if model.info().name == device.name:
            return model
    raise PlannerError(
        f"{device} has no profile to refresh, and none is bundled for it. Run `clplan calibrate`, "
        "or name an export of a device that is like it."
    )


def _borrowed(like: BackendCostModel, device: DeviceInfo) -> Profile:
    """Its figures count as stale, so that a calibration measures them all."""
    theirs = like.info()
    alike = all(
        getattr(theirs, name) == getattr(device, name)
        for name in ("kind", "vector_bytes", "vector_registers", "tensor_cores")
    )
    if not isinstance(like, CalibratedCostModel) or not alike:
        raise PlannerError(
            f"{theirs} has no profile of the kernels that {device} runs. Name an export of a "
            "device of the same kind, with the same vectors or tensor cores."
        )
    ours, others = (each.reported_units or each.compute_units for each in (device, theirs))
    profile = scaled_profile(like.profile, Factors(ours / others))
    device = device.with_units(profile.device.compute_units)
    figures = replace(profile.figures, measured_with="")
    return replace(profile, device=device, figures=figures, borrowed=tuple(profile.kernels))
