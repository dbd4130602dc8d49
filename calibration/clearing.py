"""Tells clplan's own files in the store from the user's, and deletes only the former."""

import contextlib
import os
import re
from pathlib import Path

from calibration.locking import LOCK
from costmodels import DeviceInfo, PlannerError
from kernels_cl import needs
from kernels_cl.atomic import clear_leftovers
from kernels_cl.home import device_folder, home
from kernels_cl.runtime import binaries

_DECISIONS = [f"tuning.sqlite{end}" for end in ("", "-journal", "-wal", "-shm")]
_NAMES = [
    *_DECISIONS,
    "profile.json",
    "samples.json",
    "draft.json",
    "checks.json",
    needs.FILE,
    LOCK,
]
_DAMAGED = re.compile(r"(profile|samples|draft|checks|tuning)(\.\d+)?\.damaged")


def own_files(folder: Path) -> list[Path]:
    """Those that a device's folder has, or may get. None is reached through a linked folder."""
    found = [folder / name for name in _NAMES]
    found += (each for each in folder.glob("*") if _DAMAGED.fullmatch(each.name))
    if not (folder / "binaries").is_symlink():
        found += (each for each in folder.glob("binaries/*") if binaries.NAME.fullmatch(each.name))
    return [each for each in found if not os.path.isdir(each)]


def is_own(path: Path) -> bool:
    """Whether writing to this path would write a file of the store, of any device."""
    own = [each for folder in home().glob("devices/*/") for each in own_files(folder)]
    own += home().glob("probes/*.json")
    if os.path.exists(path):
        return any(os.path.exists(each) and path.samefile(each) for each in own)
    return os.path.realpath(path) in map(os.path.realpath, own)


def clear_store(device: DeviceInfo, decisions_only: bool) -> None:
    folder = device_folder(device)
    try:
        if folder.is_symlink():
            raise PlannerError(
                f"{folder} is a link, and clplan deletes nothing through one. Remove the link, or "
                f"the files in {folder.readlink()}."
            )
        for path in [folder / name for name in _DECISIONS] if decisions_only else own_files(folder):
            path.unlink(missing_ok=True)
    except OSError as error:
        raise PlannerError(f"Can't clear {folder}: {error.strerror}. Check its owner.") from error
    for each in () if decisions_only else (folder / "binaries", folder):
        if not each.is_symlink():
            clear_leftovers(each)
            with contextlib.suppress(OSError):  # It stays if it holds a file of the user's.
                each.rmdir()
