"""Compiled kernels in the store. Each has a checksum, since drivers crash on bad binaries."""

import hashlib
import re
from pathlib import Path

from costmodels import DeviceInfo
from kernels_cl.home import device_folder, keep_if_possible
from kernels_cl.kernel import Kernel

NAME = re.compile(r"[^/\\\0]+\.[0-9a-f]{12}\.bin")
_MAGIC = b"clplan binary 2\n"


def load(device: DeviceInfo, kernel: Kernel) -> bytes | None:
    """None where the file is missing, damaged or of another version: it is compiled again."""
    return unwrapped(_read(folder_of(device) / f"{kernel.key}.bin"))


def save(device: DeviceInfo, kernel: Kernel, binary: bytes) -> None:
    keep_if_possible(folder_of(device) / f"{kernel.key}.bin", _wrapped(binary))


def stored(device: DeviceInfo) -> dict[str, bytes]:
    """The files that are whole, by their names."""
    paths = (path for path in sorted(folder_of(device).glob("*")) if NAME.fullmatch(path.name))
    return {path.name: data for path in paths if unwrapped(data := _read(path))}


def folder_of(device: DeviceInfo) -> Path:
    return device_folder(device) / "binaries"


def unwrapped(data: bytes) -> bytes | None:
    binary = data[len(_MAGIC) + hashlib.sha256().digest_size :]
    return binary if data == _wrapped(binary) else None


def _wrapped(binary: bytes) -> bytes:
    return _MAGIC + hashlib.sha256(binary).digest() + binary


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""
