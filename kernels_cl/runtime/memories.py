"""Which memory a device array lies in, and how the host's goes back to the system."""

import ctypes
import sys
from typing import Any

import numpy as np
import pyopencl as cl
from pyopencl.array import Array

from kernels_cl.runtime.results import DeviceArray

HOST_MEMORY = 0
_trim = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def return_freed_memory() -> None:
    """glibc keeps freed blocks of up to 32 MiB for the process, and most weights are such."""
    if _trim is not None:
        _trim(0)


def place_of(array: Array) -> tuple[int, int]:
    """A number for the memory, and where the array's buffer starts in that."""
    if type(array) is DeviceArray and array.lease is not None:
        return array.lease.buffer.int_ptr, 0
    data: Any = array.base_data
    if data is None:
        return id(array), 0
    if not isinstance(data, cl.MemoryObjectHolder):
        return HOST_MEMORY, data.svm_ptr
    whole, start = data.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT), 0
    if whole is not None:
        data, start = whole, data.get_info(cl.mem_info.OFFSET)
    if data.get_info(cl.mem_info.FLAGS) & cl.mem_flags.USE_HOST_PTR:
        return HOST_MEMORY, data.get_host_array((1,), np.uint8).ctypes.data + start
    return data.int_ptr, start


def may_be_map_of(values: np.ndarray[Any, Any], array: Array) -> bool:
    """A map doesn't say which buffer it is of. No kernel may use one that is mapped, though."""
    base: Any = values
    while isinstance(base, np.ndarray):
        base = base.base
    if not isinstance(base, cl.MemoryMap) or not isinstance(array.base_data, cl.MemoryObjectHolder):
        return False
    return bool(array.base_data.get_info(cl.mem_info.MAP_COUNT))
