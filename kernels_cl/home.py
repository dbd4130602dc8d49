"""The folder that holds profiles, decisions and binaries."""

import os
import tempfile
import warnings
from pathlib import Path

import platformdirs

from costmodels import DeviceInfo, PlannerWarning
from kernels_cl.atomic import write_atomically

_warned: set[Path] = set()


def home() -> Path:
    """`CLPLAN_HOME`, or the user's cache folder."""
    chosen = os.environ.get("CLPLAN_HOME")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("clplan")


def device_folder(device: DeviceInfo) -> Path:
    return home() / "devices" / device.fingerprint


def keep_if_possible(path: Path, data: bytes) -> None:
    """Store something that can be made again. A read-only or full store costs one warning."""
    try:
        write_atomically(path, data)
    except OSError as error:
        warn_unwritable(error)


def warn_unwritable(error: Exception) -> None:
    if home() not in _warned:
        _warned.add(home())
        warnings.warn(
            f"Can't write to the store {home()} ({error}), so later runs will repeat this run's "
            "compiling and measuring. Set CLPLAN_HOME to a writable folder.",
            PlannerWarning,
            stacklevel=2,
        )


def is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder):
            return True
    except OSError:
        return False
