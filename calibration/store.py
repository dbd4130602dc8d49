"""A device's profile, and the samples behind it, on disk."""

import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from calibration import files
from costmodels import BackendCostModel, DeviceInfo, Work
from costmodels.calibrated import CalibratedCostModel
from costmodels.profile import Profile
from costmodels.reported import ReportedCostModel
from costmodels.work import Sample
from kernels_cl.home import device_folder

Samples = dict[str, dict[int, Sample]]
"""By the name of a set of coefficients, then by the number of the draw."""

_T = TypeVar("_T")
_models: dict[tuple[Path, str], tuple[object, BackendCostModel]] = {}
_lock = threading.Lock()


def cost_model_of(device: DeviceInfo) -> BackendCostModel:
    """The profile is read again whenever its file has changed."""
    path = device_folder(device) / "profile.json"
    try:
        status = path.stat()
        stamp: object = (status.st_mtime_ns, status.st_ino, status.st_size)
    except OSError:
        stamp = None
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


def save_samples(device: DeviceInfo, samples: Samples) -> None:
    _save(device, "samples", samples_to_json(samples))


def profile_from_json(data: Any, device: DeviceInfo) -> Profile:
    profile = Profile.from_json(data)
    if profile.device.fingerprint != device.fingerprint:
        raise ValueError(f"it describes another device, {profile.device.name}")
    return replace(profile, device=device)


def samples_to_json(samples: Samples) -> Any:
    return {
        key: [(n, x.problem, x.timings_s, *x.work[1:], *x.roundtrips_s) for n, x in drawn.items()]
        for key, drawn in samples.items()
    }


def samples_from_json(data: Any) -> Samples:
    def sample(key: str, problem: str, timings_s: Any, *rest: Any) -> Sample:
        fields = len(Work._fields) - 1
        work, roundtrips_s = Work.from_json((key, *rest[:fields])), rest[fields:]
        return Sample(work, tuple(map(float, timings_s)), problem, tuple(map(float, roundtrips_s)))

    return {
        key: {int(draw): sample(key, *row) for draw, *row in rows} for key, rows in data.items()
    }


def _save(device: DeviceInfo, kind: str, content: Any) -> None:
    files.write(device_folder(device) / f"{kind}.json", files.encode(kind, content))


def _load(device: DeviceInfo, kind: str, parse: Callable[[Any], _T]) -> _T | None:
    path = device_folder(device) / f"{kind}.json"
    if not path.is_file():
        return None
    try:
        return parse(files.decode(kind, files.read(path), path))
    except files.DAMAGE as error:
        files.set_aside(path, error)
        return None
