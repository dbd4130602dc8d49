"""The folder that holds profiles, decisions and binaries."""

import os
import tempfile
import warnings
from functools import lru_cache
from pathlib import Path

import platformdirs

from costmodels import DeviceInfo, PlannerWarning
from kernels_cl.atomic import write_atomically

_VARIABLES = "CLPLAN_HOME", "XDG_CACHE_HOME", "HOME"
_warned: set[Path] = set()


def home() -> Path:
    """`CLPLAN_HOME`, or the user's cache folder."""
    return _folder(tuple(map(os.environ.get, _VARIABLES)))


def device_folder(device: DeviceInfo) -> Path:
    return _folder(tuple(map(os.environ.get, _VARIABLES)), "devices", device.fingerprint)


@lru_cache(64)
def _folder(variables: tuple[str | None, ...], *parts: str) -> Path:
    """Each problem's candidates ask for it."""
    chosen = variables[0]
    base = Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("clplan")
    return base.joinpath(*parts)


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
