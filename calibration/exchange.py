"""Moves what was measured between machines of one kind, and clears it."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from calibration import files, store
from calibration.decisions import Decision, DecisionCache, Timing
from costmodels import DeviceInfo, PlannerError
from costmodels.profile import Profile
from kernels_cl.home import device_folder, home


def export_store(devices: Sequence[DeviceInfo], path: Path) -> list[DeviceInfo]:
    """Returns the devices that had something. Binaries stay behind: an import holds no code."""
    entries: dict[str, Any] = {}
    exported = []
    for device in devices:
        profile, cache = store.load_profile(device), DecisionCache(device)
        if profile is not None or cache.decisions():
            exported.append(device)
            entries[device.fingerprint] = {
                "name": device.with_driver,
                "profile": profile and profile.to_json(),
                "samples": store.samples_to_json(store.load_samples(device)),
                "decisions": cache.decisions()[::-1],
                "timings": cache.timings(),
            }
    if not entries:
        raise PlannerError("There is nothing to export. Run `clplan calibrate` first.")
    files.write(path, files.encode("export", entries))
    return exported


def import_store(devices: Sequence[DeviceInfo], path: Path) -> list[DeviceInfo]:
    """Replaces profiles and adds to decisions. The whole file is checked first."""
    try:
        entries = files.decode("export", files.read(path), path)
        names = [entry["name"] for entry in entries.values()]
        parsed = [
            (
                device,
                entry["profile"] and store.profile_from_json(entry["profile"], device),
                store.samples_from_json(entry["samples"]),
                [Decision.from_json(each) for each in entry["decisions"]],
                [Timing.from_json(each) for each in entry["timings"]],
            )
            for device in devices
            if (entry := entries.get(device.fingerprint))
        ]
    except files.DAMAGE as error:
        raise PlannerError(
            f"{path} isn't a whole clplan export ({error!r}). Make it with `clplan cache export`."
        ) from error
    if not parsed:
        raise PlannerError(
            f"{path} is for {'; '.join(names)}, and no device here is of that kind with that "
            "driver. Run `clplan calibrate` on this machine."
        )
    for device, profile, samples, decisions, timings in parsed:
        store.load_profile(device)  # Refuses to replace one of a newer version.
        if not DecisionCache(device).store(decisions, timings):
            raise PlannerError(f"Can't write to {home()}. Set CLPLAN_HOME to a writable folder.")
        if isinstance(profile, Profile):
            store.save_samples(device, samples)
            store.save_profile(profile)
    return [device for device, *_ in parsed]


def clear_store(device: DeviceInfo, decisions_only: bool) -> None:
    folder = device_folder(device)
    try:
        if decisions_only:
            for path in folder.glob(f"{DecisionCache(device).path.name}*"):
                path.unlink()
        elif folder.exists():
            shutil.rmtree(folder)
    except OSError as error:
        raise PlannerError(f"Can't clear {folder}: {error.strerror}. Check its owner.") from error
