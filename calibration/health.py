"""What works on this machine, what doesn't, and the command that mends it."""

import ctypes
import os
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import platformdirs

from calibration import files, microbenchmarks, store
from calibration.families import families_of
from calibration.spot_checks import spot_checks
from costmodels import DeviceInfo, PlannerError
from kernels_cl.home import home, is_writable
from kernels_cl.registry import work_for
from kernels_cl.runtime import intel
from kernels_cl.runtime.discovery import Attempt, attempts, remedy
from kernels_cl.runtime.probe import is_unknown_cpu
from kernels_cl.runtime.session import session_of

_VENDORS = "/etc/OpenCL/vendors"


class Finding(NamedTuple):
    status: Literal["ok", "note", "problem"]
    subject: str
    detail: str
    remedy: str = ""


def findings() -> list[Finding]:
    """A runtime that doesn't work is only a note where another gives the same kind of device."""
    tried = attempts(fresh=True)
    working = [each.found.info for each in tried if each.found]
    found = [*_registrations(), *(_runtime(each, working) for each in tried), *_folders()]
    if not tried:
        found.insert(
            0, Finding("problem", "runtimes", "No OpenCL runtime (ICD) was found.", remedy())
        )
    return found + [_profile(each) for each in working if each.kind != "simulator"]


def _registrations() -> Iterator[Finding]:
    """The loader passes over a driver that it can't open, and says nothing."""
    for file in sorted(Path(os.environ.get("OCL_ICD_VENDORS") or _VENDORS).glob("*.icd")):
        try:
            ctypes.CDLL(file.read_text(encoding="utf-8", errors="replace").strip())
        except (OSError, ValueError) as error:
            cure = f"Install that driver again, or remove its entry:\nsudo rm {file}"
            yield Finding("note", str(file), f"Its driver can't be loaded: {error}.", cure)
    if library := intel.library():
        try:
            ctypes.CDLL(library)
        except OSError as error:
            cure = shlex.join([*intel.INSTALL, "--force-reinstall"])
            yield Finding("note", "clplan[intel]", f"Its driver can't be loaded: {error}.", cure)


def _runtime(attempt: Attempt, working: list[DeviceInfo]) -> Finding:
    if attempt.found is not None:
        return _results(attempt.found.info, attempt.label)
    if attempt.failure is None:
        return Finding("note", attempt.label, "Not used: another runtime gives the same CPU.")
    spare = any(each.kind == attempt.kind for each in working)
    cause, cure = "", remedy() if attempt.kind == "cpu" else "Update or reinstall its driver."
    if is_unknown_cpu(attempt.failure):
        cause = " The runtime's compiler is older than this CPU, and doesn't know it."
    elif attempt.kind == "cpu" and (
        shutil.which("ld") is None or "link" in attempt.failure.lower()
    ):
        cause = " It needs a linker and the C development libraries."
        cure = "On Debian or Ubuntu:\nsudo apt-get install binutils gcc libc6-dev"
        cure += f"\nAnother runtime needs neither. {intel.advice()}" if intel.OFFERED else ""
    detail = f"Doesn't work: {attempt.failure}.{cause}"
    return Finding("note" if spare else "problem", attempt.label, detail, "" if spare else cure)


def _results(device: DeviceInfo, label: str) -> Finding:
    """A simulator is too slow to check."""
    checks = spot_checks(session_of(device)) if device.kind != "simulator" else []
    for each in (each for each in checks if each.failure):
        detail = f"{label} fails on {each.problem}: {each.failure}"
        cure = f"Update the driver. This lists what fails:\nclplan verify --device {device.id}"
        return Finding("problem", device.id, f"{detail.rstrip('.')}.", cure)
    caution = (
        " clplan's tests haven't run on this driver, so each kernel is checked before its use."
    )
    return Finding("ok", device.id, f"{label} works.{caution * device.untested}")


def _folders() -> Iterator[Finding]:
    if is_writable(home()):
        yield Finding("ok", "store", f"{home()} is writable.")
    else:
        detail = f"{home()} is read-only, so calibration and compiled kernels can't be kept."
        yield Finding("problem", "store", detail, "export CLPLAN_HOME=/a/writable/folder")
    if not is_writable(cache := platformdirs.user_cache_path()):
        detail = f"{cache} is read-only, so the drivers' own caches are off or elsewhere."
        yield Finding("note", "cache", detail, "export XDG_CACHE_HOME=/a/writable/folder")


def _profile(device: DeviceInfo) -> Finding:
    subject, command = f"{device.id} profile", f"clplan calibrate --device {device.id}"
    try:
        profile = store.load_profile(device)
    except PlannerError as error:
        return Finding("problem", subject, str(error))
    if profile is None:
        others = " and ".join(_drivers_with_profiles(device))
        why = f"The one here is stale: it is for {others}" if others else "There is none"
        return Finding("problem", subject, f"{why}, so predictions are rough.", command)
    if profile.borrowed:
        return Finding("note", subject, "It is borrowed from another device.", command)
    if profile.figures.measured_with != microbenchmarks.version(device):
        return Finding("problem", subject, "It is stale: another clplan measured it.", command)
    families = families_of(work_for(device), device)
    lacking = [each for each in families if each.builds.keys() - profile.kernels.keys()]
    if lacking:
        names = ", ".join(f"{each.operation.name} {each.dtype}" for each in lacking)
        return Finding("problem", subject, f"It is stale or incomplete for {names}.", command)
    if profile.busy:
        detail = f"The machine seemed busy while it was measured: {profile.busy}."
        return Finding("note", subject, detail, f"When it is idle: {command} --force")
    return Finding("ok", subject, f"It covers all {sum(len(x.builds) for x in families)} kernels.")


def _drivers_with_profiles(device: DeviceInfo) -> Iterator[str]:
    for path in sorted(home().glob("devices/*/profile.json")):
        try:
            other = files.decode("profile", files.read(path), path)["device"]
            if other["name"] == device.name:
                yield other["driver"]
        except (PlannerError, *files.DAMAGE):
            continue
