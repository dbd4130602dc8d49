"""Moves what was measured between machines of one kind."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from calibration import files, microbenchmarks, store, verdicts
from calibration.clearing import is_own
from calibration.decisions import KEPT_TIMINGS, Decision, DecisionCache, Timing
from calibration.locking import alone
from calibration.progress import progress_bars
from calibration.verdicts import Verdicts
from costmodels import DeviceInfo, PlannerError
from costmodels.profile import Profile
from costmodels.stored import DamagedError, parsed
from kernels_cl.runtime import binaries


@dataclass(frozen=True)
class _Entry:
    """An export has one for each fingerprint."""

    name: str
    profile: Any
    samples: Any
    decisions: list[Decision]
    timings: list[Timing]
    checks: Any = None
    binaries: dict[str, bytes] = field(default_factory=dict)
    """By the names of their files. JSON has them in Base64."""


class _Measured(NamedTuple):
    profile: Profile | None
    samples: store.Samples
    decisions: list[Decision]
    """Oldest first, as the timings are."""
    timings: list[Timing]
    checks: Verdicts
    binaries: dict[str, bytes]


def export_store(
    devices: Sequence[DeviceInfo], path: Path, bare: bool = False, with_binaries: bool = False
) -> dict[DeviceInfo, int]:
    """Returns the devices that had something, each with the number of its binaries in the file.

    A `bare` export has no samples, decisions or timings.
    """
    check_outside_store(path)
    entries: dict[str, Any] = {}
    exported = {}
    for device in devices:
        profile, samples, decisions, timings, checks, _ = _stored(device)
        compiled = binaries.stored(device) if with_binaries else {}
        if bare:
            samples, decisions, timings = {}, [], []
        if profile is not None or decisions or compiled:
            exported[device] = len(compiled)
            content = profile and profile.to_json(), store.samples_to_json(samples)
            code = msgspec.to_builtins(checks), msgspec.to_builtins(compiled)
            entry = _Entry(device.with_driver, *content, decisions, timings, *code)
            entries[device.fingerprint] = vars(entry)
    if not entries:
        raise PlannerError("There is nothing to export. Run `clplan calibrate` first.")
    files.write(path, files.encode("export", entries))
    return exported


def check_outside_store(path: Path) -> None:
    if is_own(files.expanded(path)):
        raise PlannerError(
            f"{path} is one of the store's own files, which the export would destroy. "
            "Name another file."
        )


def import_store(
    devices: Sequence[DeviceInfo], path: Path, with_binaries: bool = False
) -> dict[DeviceInfo, int]:
    """Adds to the store. The whole file is checked first. Returns what `export_store` did.

    Binaries are code, which the next plan would run. So they are taken only when asked for.
    """
    exported = _read(devices, path)
    if with_binaries and not any(theirs.binaries for theirs in exported.values()):
        raise PlannerError(
            f"{path} has no binaries for this machine. Write it with `clplan cache export "
            "--binaries`, or import it without that option."
        )
    for device in exported:
        _stored(device)  # Refuses a file of a newer version, before any device is changed.
    for device, theirs in exported.items():
        with progress_bars() as bars, alone(device, bars):
            _merge(device, _stored(device), theirs)
            _take_binaries(device, theirs.binaries if with_binaries else {})
    return {device: len(theirs.binaries) for device, theirs in exported.items()}


def _stored(device: DeviceInfo) -> _Measured:
    cache = DecisionCache(device, needed=True)
    profile, samples = store.load_profile(device), store.load_samples(device)
    tuned = cache.decisions()[::-1], cache.timings()
    return _Measured(profile, samples, *tuned, verdicts.verdicts_of(device), {})


def _read(devices: Sequence[DeviceInfo], path: Path) -> dict[DeviceInfo, _Measured]:
    try:
        entries = parsed(files.decode("export", files.read(path), path), dict[str, _Entry])
        exported = {
            device: _checked(entries[device.fingerprint], device)
            for device in devices
            if device.fingerprint in entries
        }
    except (DamagedError, UnicodeError, RecursionError) as error:
        raise PlannerError(
            f"{path} isn't a whole clplan export ({error}). Make it with `clplan cache export`."
        ) from error
    if not exported:
        names = "; ".join(entry.name for entry in entries.values())
        raise PlannerError(
            f"{path} is for {names or 'no device'}, and no device here is of that kind with that "
            "driver. Run `clplan calibrate` on this machine."
        )
    return exported


def _checked(entry: _Entry, device: DeviceInfo) -> _Measured:
    # JSON can hold half of a surrogate pair, and SQLite can't.
    json.dumps([entry.decisions, entry.timings], ensure_ascii=False).encode()
    profile = None if entry.profile is None else store.profile_from_json(entry.profile, device)
    for name, data in entry.binaries.items():
        if not (name.isprintable() and binaries.NAME.fullmatch(name) and binaries.unwrapped(data)):
            raise DamagedError(f"its binary {name!r} is damaged")
    samples, checks = store.samples_from_json(entry.samples), parsed(entry.checks or {}, Verdicts)
    return _Measured(profile, samples, entry.decisions, entry.timings, checks, entry.binaries)


def _take_binaries(device: DeviceInfo, theirs: Mapping[str, bytes]) -> None:
    for name in theirs.keys() - binaries.stored(device).keys() if theirs else ():
        files.write(binaries.folder_of(device) / name, theirs[name])


def _merge(device: DeviceInfo, ours: _Measured, theirs: _Measured) -> None:
    """Of two models or decisions, the export's is taken. A kernel's samples follow its model."""
    known = set(ours.timings)
    fresh = [each for each in reversed(theirs.timings) if each not in known]
    fitting = fresh[: max(0, KEPT_TIMINGS - len(known))]
    DecisionCache(device, needed=True).store(theirs.decisions, fitting[::-1])

    samples = dict(ours.samples)
    for key, drawn in theirs.samples.items():
        here, modelled = samples.get(key, {}), theirs.profile and key in theirs.profile.kernels
        samples[key] = here | drawn if modelled else drawn | here
    if samples != ours.samples:
        store.save_samples(device, samples)
    verdicts.merge(device, theirs.checks)
    if theirs.profile:
        store.save_profile(_joined(ours.profile or theirs.profile, theirs.profile))


def _joined(ours: Profile, theirs: Profile) -> Profile:
    """Coefficients are relative to figures. So of figures that aren't stale, those stay that most
    of the models were fitted to."""
    current = microbenchmarks.version(ours.device)
    left = replace(ours, kernels={k: x for k, x in ours.kernels.items() if k not in theirs.kernels})
    main, other = sorted(
        (theirs, left),
        key=lambda each: (each.figures.measured_with == current, len(each.kernels)),
        reverse=True,
    )
    rated = main if main.sgemm else other
    return replace(
        main,
        kernels={**ours.kernels, **theirs.kernels},
        borrowed=(*(key for key in ours.borrowed if key in left.kernels), *theirs.borrowed),
        sgemm=rated.sgemm,
        throttling=rated.throttling,
        busy=main.busy or (other.busy if other.kernels else None),
    )
