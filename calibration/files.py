"""What all stored formats share: a name, a version, and the treatment of damage."""

import contextlib
import json
import warnings
from pathlib import Path
from typing import Any

from costmodels import PlannerError, PlannerWarning
from kernels_cl.home import write_atomically

VERSIONS = {"profile": 1, "samples": 1, "tuning cache": 1, "export": 1, "plan": 1}
"""tests/stored has a file of each version, which every later clplan must open."""
DAMAGE = (ValueError, KeyError, TypeError, AttributeError, IndexError)
"""What parsing raises on a file that isn't what it should be."""

_warned: set[Path] = set()


def encode(kind: str, content: Any) -> bytes:
    document = {"format": f"clplan {kind}", "version": VERSIONS[kind], "content": content}
    return json.dumps(document).encode()


def decode(kind: str, data: bytes, source: object) -> Any:
    document = json.loads(data)
    if document["format"] != f"clplan {kind}":
        raise ValueError(f"it isn't a clplan {kind} file")
    refuse_newer(kind, source, document["version"])
    return document["content"]


def refuse_newer(kind: str, source: object, version: int) -> None:
    if version > VERSIONS[kind]:
        raise PlannerError(
            f"{source} has format version {version}, and this clplan reads up to "
            f"{VERSIONS[kind]}. Upgrade clplan, or set CLPLAN_HOME to another folder."
        )


def read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise PlannerError(
            f"Can't read {path}: {error.strerror}. Check the path and its permissions."
        ) from error


def write(path: Path, data: bytes) -> None:
    try:
        write_atomically(path, data)
    except OSError as error:
        raise PlannerError(
            f"Can't write {path}: {error.strerror}. Use a folder that is writable and has room."
        ) from error


def set_aside(path: Path, error: Exception) -> None:
    """One warning, also where the file can't be moved and so is met again."""
    aside = path.with_suffix(".damaged")
    with contextlib.suppress(OSError):
        path.replace(aside)
    if path not in _warned:
        _warned.add(path)
        warnings.warn(
            f"{path} is damaged ({error!r}) and is set aside as {aside.name}. The rest of the "
            "store is kept, and `clplan calibrate` makes a lost profile again.",
            PlannerWarning,
            stacklevel=2,
        )
