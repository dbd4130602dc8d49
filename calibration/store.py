"""A device's profile, and the samples behind it, on disk."""

import os
import threading
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from calibration import files
from costmodels import BackendCostModel, DeviceInfo, PlannerError
from costmodels.calibrated import CalibratedCostModel
from costmodels.profile import Profile
from costmodels.reported import ReportedCostModel
from costmodels.stored import DamagedError, parsed
from costmodels.work import Sample
from kernels_cl.atomic import write_atomically
from kernels_cl.home import device_folder

Samples = dict[str, dict[int, Sample]]
"""By the name of a set of coefficients, then by the number of the draw."""

_DRAFT = "draft"
_ROUNDTRIPS = 10
"""Where they start in a sample's row. A new field of `Work` needs a new version of the format."""
_T = TypeVar("_T")
_models: dict[tuple[Path, str], tuple[object, BackendCostModel]] = {}
_lock = threading.Lock()


def cost_model_of(device: DeviceInfo) -> BackendCostModel:
    """The profile is read again whenever its file has changed."""
    path = _path(device, "profile")
    stamp = files.stamp(path)
    with _lock:
        known = _models.get((path, device.id))
        if known is None or known[0] != stamp:
            profile = load_profile(device)
            model = CalibratedCostModel(profile) if profile else ReportedCostModel(device)
            known = _models[path, device.id] = stamp, model
        return known[1]


def load_profile(device: DeviceInfo) -> Profile | None:
    return _load(device, "profile", lambda data: profile_from_json(data, device))


def save_profile(profile: Profile) -> None:
    _save(profile.device, "profile", profile.to_json())


def load_samples(device: DeviceInfo) -> Samples:
    return _load(device, "samples", samples_from_json) or {}


def save_samples(device: DeviceInfo, samples: Samples, draft: bool = False) -> None:
    _save(device, "samples", samples_to_json(samples), _DRAFT if draft else "samples")


def open_draft(device: DeviceInfo, keys: Collection[str], force: bool) -> Samples | None:
    """The samples of a forced calibration, which stay apart until they are whole.

    `force` starts a draft of `keys`. A run that has all keys of a stopped one goes on with that.
    """
    if force:
        save_samples(device, {key: {} for key in keys}, draft=True)
    draft = _load(device, "samples", samples_from_json, _DRAFT)
    return draft if draft and all(key in keys for key in draft) else None


def drop_draft(device: DeviceInfo) -> None:
    _path(device, _DRAFT).unlink(missing_ok=True)


def profile_from_json(data: Any, device: DeviceInfo) -> Profile:
    profile = Profile.from_json(data)
    if profile.device.fingerprint != device.fingerprint:
        raise DamagedError(f"it describes another device, {profile.device.name}")
    return replace(profile, device=device.with_units(profile.device.compute_units))


def samples_to_json(samples: Samples) -> Any:
    return {
        key: [(n, x.problem, x.timings_s, *x.work[1:], *x.roundtrips_s) for n, x in drawn.items()]
        for key, drawn in samples.items()
    }


def samples_from_json(data: Any) -> Samples:
    def numbered(key: str, row: list[Any]) -> tuple[int, Sample]:
        if len(row) < _ROUNDTRIPS:
            raise DamagedError(f"a sample of {key} is cut short")
        sample = (key, *row[3:_ROUNDTRIPS]), row[2], row[1], row[_ROUNDTRIPS:]
        return parsed((row[0], sample), tuple[int, Sample])

    by_key = parsed(data, dict[str, list[list[Any]]])
    return {key: dict(numbered(key, row) for row in rows) for key, rows in by_key.items()}


def _path(device: DeviceInfo, name: str) -> Path:
    return device_folder(device) / f"{name}.json"


def _save(device: DeviceInfo, kind: str, content: Any, name: str = "") -> None:
    path = _path(device, name or kind)
    try:
        write_atomically(path, files.encode(kind, content))
    except OSError as error:
        raise PlannerError(
            f"Can't write {path}: {error.strerror}. Set CLPLAN_HOME to a folder that is writable "
            "and has room."
        ) from error


def _load(device: DeviceInfo, kind: str, parse: Callable[[Any], _T], name: str = "") -> _T | None:
    path = _path(device, name or kind)
    if not os.path.isfile(path):
        return None
    try:
        return parse(files.decode(kind, files.read(path), path))
    except DamagedError as error:
        files.set_aside(path, error)
        return None
