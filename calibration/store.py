"""A device's profile, and the samples behind it, on disk."""

import contextlib
import json
import threading
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from costmodels import BackendCostModel, DeviceInfo, PlannerError, PlannerWarning, Work
from costmodels.calibrated import CalibratedCostModel
from costmodels.profile import Profile
from costmodels.reported import ReportedCostModel
from costmodels.work import Sample
from kernels_cl.home import device_folder, write_atomically

FORMAT_VERSION = 1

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
    def parse(data: Any) -> Profile:
        profile = Profile.from_json(data)
        if profile.device.fingerprint != device.fingerprint:
            raise ValueError(f"it describes another device, {profile.device.name}")
        return replace(profile, device=device)

    return _load(device, "profile", parse)


def save_profile(profile: Profile) -> None:
    _save(profile.device, "profile", profile.to_json())


def load_samples(device: DeviceInfo) -> Samples:
    def parse(data: Any) -> Samples:
        return {
            key: {
                int(draw): Sample(Work(key, groups, tuple(counts), *rest), tuple(timings_s))
                for draw, timings_s, groups, counts, *rest in rows
            }
            for key, rows in data.items()
        }

    return _load(device, "samples", parse) or {}


def save_samples(device: DeviceInfo, samples: Samples) -> None:
    rows = {
        key: [(draw, sample.timings_s, *sample.work[1:]) for draw, sample in drawn.items()]
        for key, drawn in samples.items()
    }
    _save(device, "samples", rows)


def _save(device: DeviceInfo, kind: str, content: Any) -> None:
    document = {"format": f"clplan {kind}", "version": FORMAT_VERSION, "content": content}
    path = device_folder(device) / f"{kind}.json"
    try:
        write_atomically(path, json.dumps(document).encode())
    except OSError as error:
        raise PlannerError(
            f"Can't write {path}: {error}. Set CLPLAN_HOME to a writable folder."
        ) from error


def _load(device: DeviceInfo, kind: str, parse: Callable[[Any], _T]) -> _T | None:
    path = device_folder(device) / f"{kind}.json"
    try:
        text = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise PlannerError(
            f"Can't read {path}: {error}. Mend its permissions, or set CLPLAN_HOME."
        ) from error
    try:
        document = json.loads(text)
        if document["format"] != f"clplan {kind}":
            raise ValueError(f"it isn't a clplan {kind} file")
        if document["version"] > FORMAT_VERSION:
            raise PlannerError(
                f"{path} has format version {document['version']}, and this clplan reads up to "
                f"{FORMAT_VERSION}. Upgrade clplan, or set CLPLAN_HOME to another folder."
            )
        return parse(document["content"])
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        aside = path.with_suffix(".damaged")
        with contextlib.suppress(OSError):
            path.replace(aside)
        warnings.warn(
            f"{path} is damaged ({error!r}) and is set aside as {aside.name}. "
            "Run `clplan calibrate` to make it again.",
            PlannerWarning,
            stacklevel=2,
        )
        return None
