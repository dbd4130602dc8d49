"""A temporary folder that goes with its process or, if that is killed, with a later one."""

import atexit
import contextlib
import fcntl
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

_PREFIX = "clplan-"
_MARK = ".clplan-temporary"
"""Only a folder with this file is ever removed. It is written once the folder is locked."""


@cache
def own_folder() -> Path:
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
    atexit.register(_remove, folder, os.getpid())
    # Without locks, as on some network file systems, nobody can tell that it is abandoned.
    with contextlib.suppress(OSError):
        fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_EX)
        (folder / _MARK).touch()
    return folder


def remove_abandoned() -> None:
    """A lock ends with its process, however that ends."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            if (folder / _MARK).exists():
                stack.callback(os.close, lock := os.open(folder, os.O_RDONLY))
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)


def _remove(folder: Path, owner: int) -> None:
    """A forked child runs its parent's exit handlers too."""
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
