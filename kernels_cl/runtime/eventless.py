"""Launches that make no event. pyopencl always asks for one, which costs NVIDIA's driver about
1.5 µs on the host and 2 µs on the device, for each launch."""

import contextlib
import ctypes
from collections.abc import Callable
from functools import cache, lru_cache, partial

import pyopencl as cl
from pyopencl import _cl

_handle, _size = lru_cache(64)(ctypes.c_void_p), lru_cache(1024)(ctypes.c_size_t * 1)


def submitter(
    queue: cl.CommandQueue, kernel: cl.Kernel, items: int, group_size: int
) -> Callable[[], int] | None:
    """It gives OpenCL's status, and is good while the caller keeps the queue and the kernel.

    None where the library that pyopencl calls can't be found, so that pyopencl has to launch.
    """
    enqueue = driver_function("clEnqueueNDRangeKernel")
    if enqueue is None:
        return None
    handles = _handle(queue.int_ptr), ctypes.c_void_p(kernel.int_ptr)
    return partial(enqueue, *handles, 1, None, _size(items), _size(group_size), 0, None, None)


@cache
def driver_function(name: str) -> Callable[..., int] | None:
    """In the dynamic linker's order: what was preloaded, and then what pyopencl links to."""
    for library in (None, _cl.__file__):
        with contextlib.suppress(OSError, AttributeError, TypeError):
            function: Callable[..., int] = getattr(ctypes.CDLL(library), name)
            return function
    return None
