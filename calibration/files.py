"""What all stored formats share: a name, a version, their paths, and the treatment of damage."""

import errno
import itertools
import json
import os
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from calibration.migrations import MIGRATIONS
from costmodels import PlannerError, PlannerWarning
from costmodels.stored import DamagedError, parsed
from kernels_cl.atomic import write_atomically

VERSIONS = {"profile": 1, "samples": 2, "tuning cache": 2, "export": 2, "plan": 2, "checks": 1}
"""tests/stored has a file of each version, which every later clplan must open."""
DAMAGE = (ValueError, KeyError, TypeError, AttributeError, IndexError)
"""What using unchecked content raises. A bug does too, so it is no ground to move a file."""
_IRREPLACEABLE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY)
"""The folder takes no new file, or the file is a mount point, as in a container."""

_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]

_warned: set[Path] = set()


@dataclass(frozen=True)
class _Document:
    format: str
    version: int
    content: Any = None


def encode(kind: str, content: Any) -> bytes:
    document = {"format": f"clplan {kind}", "version": VERSIONS[kind], "content": content}
    return json.dumps(document).encode()


def decode(kind: str, data: bytes, source: object) -> Any:
    return content_of(kind, from_json(data), source)


def content_of(kind: str, data: Any, source: object) -> Any:
    """Of a file whose JSON has been read, at the newest version."""
    document = parsed(data, _Document)
    if document.format != f"clplan {kind}":
        raise DamagedError(f"it isn't a clplan {kind} file")
    refuse_newer(kind, source, document.version)
    content = document.content
    for version in range(max(1, document.version), VERSIONS[kind]):
        content = MIGRATIONS[kind, version](content)
    return content


def from_json(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise DamagedError(str(error)) from error


def refuse_newer(kind: str, source: object, version: int) -> None:
    if version > VERSIONS[kind]:
        raise PlannerError(
            f"{source} has format version {version}, and this clplan reads up to "
            f"{VERSIONS[kind]}. Upgrade clplan, or set CLPLAN_HOME to another folder."
        )


def expanded(path: str | os.PathLike[str]) -> Path:
    """`Path.expanduser` would raise on a name such as `~old.plan`."""
    if "\0" in str(path):
        raise PlannerError(f"The path {str(path)!r} has a null character. Leave it out.")
    return Path(os.path.expanduser(path))


def stamp(path: Path) -> tuple[int, int, int] | None:
    """It changes with the file. None where there is none."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_ino, status.st_size


def read(path: Path) -> bytes:
    try:
        return expanded(path).read_bytes()
    except OSError as error:
        raise PlannerError(
            f"Can't read {path}: {error.strerror}. Check the path and its permissions."
        ) from error


def text_of(data: bytes) -> str | None:
    """As editors and spreadsheets save it. None if it is no text."""
    from charset_normalizer import from_bytes  # Slow to import.

    best = from_bytes(data, cp_isolation=_ENCODINGS, threshold=1).best()
    return None if best is None or "\0" in str(best) else str(best).lstrip("\ufeff")


def write(path: Path, data: bytes) -> None:
    """To a path of the user's: where `open` would write, but all of the data or none."""
    path = expanded(path)
    try:
        if (descriptor := descriptor_of(path)) is not None:
            for stream in filter(None, (sys.stdout, sys.stderr)):
                stream.flush()
            with open(descriptor, "wb", closefd=False) as file:
                file.write(data)
        elif path.is_file():
            _replace(path, data)
        elif path.exists():
            path.write_bytes(data)  # A device or a pipe.
        else:
            target = Path(os.path.realpath(path))
            if target.is_symlink():
                raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
            write_atomically(target, data)
    except OSError as error:
        raise PlannerError(
            f"Can't write {path}: {error.strerror}. Name a file that you may write, on a disk "
            "with room."
        ) from error


def descriptor_of(path: Path) -> int | None:
    """That of /dev/stdout and its like. If it leads to a file, that is open at some position."""
    seen = set()
    while (path := Path(os.path.realpath(path.parent), path.name)) not in seen:
        seen.add(path)
        if str(path.parent) == os.path.realpath("/dev/fd") and path.name.isdecimal():
            return int(path.name)
        if os.path.islink(path):
            path = path.parent / path.readlink()
    return None


def _replace(path: Path, data: bytes) -> None:
    os.close(os.open(path, os.O_WRONLY))  # Renaming wouldn't mind a read-only file.
    try:
        write_atomically(path.resolve(), data)
    except OSError as error:
        if error.errno not in _IRREPLACEABLE:
            raise
        _overwrite(path, data)


def _overwrite(path: Path, data: bytes) -> None:
    """The file grows first, so that a full disk leaves it as it was."""
    size = path.stat().st_size
    try:
        with path.open("ab") as file:
            file.write(data[size:])
    except BaseException:
        os.truncate(path, size)
        raise
    with path.open("r+b") as file:
        file.write(data)
        file.truncate()


def set_aside(path: Path, error: Exception) -> None:
    """Under a name that is free. A file that can't be moved is met again, and costs one warning."""
    endings = itertools.chain([".damaged"], (f".{n}.damaged" for n in itertools.count(2)))
    aside = next(each for each in map(path.with_suffix, endings) if not os.path.lexists(each))
    try:
        path.rename(aside)
        fate = f"set aside as {aside.name}"
    except OSError:
        if path in _warned:
            return
        _warned.add(path)
        fate = "passed over"
    warnings.warn(
        f"{path} is damaged ({error}) and is {fate}. The rest of the store is kept, and "
        "`clplan calibrate` makes a lost profile again.",
        PlannerWarning,
        stacklevel=2,
    )
