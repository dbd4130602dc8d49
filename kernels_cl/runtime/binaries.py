"""Compiled kernels in the store. Each has a checksum, since drivers crash on bad binaries."""

import hashlib
from pathlib import Path

from costmodels import DeviceInfo
from kernels_cl.home import device_folder, keep_if_possible
from kernels_cl.kernel import Kernel

_MAGIC = b"clplan binary 2\n"


def load(device: DeviceInfo, kernel: Kernel) -> bytes | None:
    """None where the file is missing, damaged or of another version: it is compiled again."""
    try:
        data = _path(device, kernel).read_bytes()
    except OSError:
        return None
    binary = data[len(_MAGIC) + hashlib.sha256().digest_size :]
    return binary if data == _wrapped(binary) else None


def save(device: DeviceInfo, kernel: Kernel, binary: bytes) -> None:
    keep_if_possible(_path(device, kernel), _wrapped(binary))


def _wrapped(binary: bytes) -> bytes:
    return _MAGIC + hashlib.sha256(binary).digest() + binary


def _path(device: DeviceInfo, kernel: Kernel) -> Path:
    return device_folder(device) / "binaries" / f"{kernel.key}.bin"
