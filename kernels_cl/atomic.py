"""Replaces a file in one step, and clears what a killed writer left behind."""

import contextlib
import os
import re
import stat
import sys
import time
from pathlib import Path

if sys.platform != "win32":
    import fcntl

_SCRATCH = re.compile(r"\.(.+)\.[0-9a-f]{12}\.tmp")
_OURS = "clplan"
_ABANDONED_S = 3600
_ACL = "system.posix_acl_access"


def write_atomically(path: Path, data: bytes) -> None:
    """Replace `path`, so that a reader or a crash sees all of the old file or all of the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    clear_leftovers(path.parent, re.escape(path.name))
    scratch = path.with_name(f".{_OURS}.{os.urandom(6).hex()}.tmp")
    old = path.stat() if path.exists() else None
    mode = 0o666 if old is None else old.st_mode & 0o600
    try:
        with open(scratch, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if sys.platform != "win32":
                with contextlib.suppress(OSError):
                    fcntl.flock(file, fcntl.LOCK_EX)  # Tells `clear_leftovers` that it is in use.
                if old is not None:
                    _copy_access(path, old, file.fileno())
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
            if sys.platform == "win32":
                file.close()  # It renames no open file.
            scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def clear_leftovers(folder: Path, stems: str = ".+") -> None:
    """Delete the temporary files that no writer is using.

    Those that are named after their target are ours only if the pattern `stems` matches that name.
    """
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            match = _SCRATCH.fullmatch(entry.name)
            if match and re.fullmatch(f"{_OURS}|{stems}", match[1]):
                with contextlib.suppress(OSError):
                    if entry.is_file(follow_symlinks=False) and _abandoned(entry.path, match[1]):
                        os.unlink(entry.path)


def _abandoned(path: str, stem: str) -> bool:
    """A writer takes its lock before its first byte. Where no lock tells, the file's age does."""
    status = os.stat(path)
    if sys.platform != "win32" and stem == _OURS:
        try:
            with open(path, "rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError:
            pass
        else:
            if status.st_size:
                return True
    return time.time() > status.st_mtime + _ABANDONED_S


def _copy_access(path: Path, old: os.stat_result, descriptor: int) -> None:
    """As far as this user and file system allow. Nobody gains access by what they refuse."""
    mode = stat.S_IMODE(old.st_mode)
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            os.removexattr(descriptor, _ACL)  # The folder may have handed one down.
    try:
        os.fchown(descriptor, -1, old.st_gid)
    except OSError:
        mode &= ~0o070 | mode << 3  # Another group gets no more than everyone has.
    else:
        if sys.platform == "linux":
            with contextlib.suppress(OSError):
                os.setxattr(descriptor, _ACL, os.getxattr(path, _ACL))
    with contextlib.suppress(OSError):
        os.fchmod(descriptor, mode)
    with contextlib.suppress(OSError):
        os.fchown(descriptor, old.st_uid, -1)
